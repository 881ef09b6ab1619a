"""Reader for the default text of bcc's `profile` and `offcputime` tools.

Sampling at 49 Hertz of all threads by user + kernel stack... Hit Ctrl-C to end.

    vfs_read
    --
    read
    main
    -                cat (4100)
        30
"""

import re
from functools import cache

from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.model.units import Unit
from proftools.readers.common.aggregations import TRUNCATED_NOTE
from proftools.readers.common.lines import LineReader, NumberedLines, check_stack_depth
from proftools.readers.common.profile_builder import MetricBuilder, ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.tracer_symbols import (
    KERNEL_ENTRY_POINTS,
    MIN_KERNEL_ADDRESS,
    parse_symbol,
)

_HEADER = re.compile(rb"(?:(Sampling) (?:at|every)|Tracing off-CPU time \(us\)) ")
_TASK_LINE = re.compile(rb"-[ \t]++(.*) \((\d{1,10})\)")
_VALUE_LINE = re.compile(rb"\d{1,18}")
_ADDRESS_PREFIX = re.compile(rb"([\da-f]{16}) ")
# Some versions print the repr of a bytes object.
_BYTES_REPR = re.compile(rb"b'(.*)'")
_STACK_DELIMITER = b"--"
_KERNEL_SUFFIX = "_[k]"


def read_bcc(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the stacks that `profile` or `offcputime` printed to `source`."""
    lines = LineReader(source)
    parser = _BccParser(source, lines)
    for block in lines.read_blocks():
        parser.parse_block(block)
    if not parser.entry_count:
        raise source.make_error("contains no stack with a count; let the tool finish printing")
    profile = parser.builder.build().with_notes(*lines.format_notes("part of a stack"))
    return profile.with_truncation(TRUNCATED_NOTE) if parser.is_inside_entry else profile


class _BccParser:
    """Collects entries, each of which is frames from leaf to root, a task line and a value."""

    def __init__(self, source: InputStream, lines: LineReader) -> None:
        self.builder = ProfileBuilder(source)
        self.entry_count = 0
        self._source = source
        self._lines = lines
        self._metric_by_name: dict[str, MetricBuilder] = {}
        self._event: tuple[str, Unit | None] = "", None
        self._frame_lines: list[bytes] = []
        self._task: re.Match[bytes] | None = None
        self._known_frame_lines: set[bytes] = set()
        self._frame_table = _FrameTable(self.builder)

    @property
    def is_inside_entry(self) -> bool:
        """Whether the last entry lacks its value."""
        return bool(self._frame_lines or self._task)

    def parse_block(self, block: NumberedLines) -> None:
        """Consume the lines of `block`."""
        line_number = 0
        for line_number, line in block:
            if line in self._known_frame_lines and not self._task:
                self._frame_lines.append(line)
            else:
                self._parse_line(line_number, line)
        check_stack_depth(self._source, line_number, len(self._frame_lines))

    def _parse_line(self, line_number: int, line: bytes) -> None:
        text = line.strip()
        if not text:
            return
        if header := _HEADER.match(text):
            self._event = ("cpu", "samples") if header[1] else ("off-cpu", "microseconds")
            self._frame_lines, self._task = [], None
        elif self._task and _VALUE_LINE.fullmatch(text):
            # Without its newline, the value may have lost digits.
            if not self._lines.is_unterminated:
                self._add_entry(self._task, int(text))
        elif self._task or not line[:1].isspace():
            self._lines.report_unparsed(line_number, line)
            self._frame_lines, self._task = [], None
        elif task := _TASK_LINE.fullmatch(text):
            self._task = task
            check_stack_depth(self._source, line_number, len(self._frame_lines))
        else:
            self._frame_lines.append(line)
            self._known_frame_lines.add(line)

    def _add_entry(self, task: re.Match[bytes], value: int) -> None:
        event_name, unit = self._event
        if event_name not in self._metric_by_name:
            self._metric_by_name[event_name] = self.builder.add_metric(event_name, unit)
        name, task_id = decode_name(_strip_bytes_repr(task[1])), int(task[2])
        # offcputime prints the thread id, and profile prints the process id.
        if event_name == "off-cpu":
            thread = Thread(name, tid=task_id)
        else:
            thread = Thread(name, pid=task_id, process=name)
        self._metric_by_name[event_name].add_sample(
            self.builder.tree.add_stack(self._frame_table.parse_stack(self._frame_lines)),
            value,
            self.builder.intern_thread(thread),
            count=value if unit == "samples" else None,
        )
        self.entry_count += 1
        self._frame_lines, self._task = [], None


class _FrameTable:
    """Converts the frame lines of entries to frame ids of `builder`, parsing each line once."""

    def __init__(self, builder: ProfileBuilder) -> None:
        self._builder = builder
        self._frame_by_line: dict[bytes, Frame] = {}
        self._delimiter_lines: set[bytes] = set()
        self._kernel_lines: set[bytes] = set()
        self._kernel_root_lines: set[bytes] = set()
        """The lines that show that all frames above them are kernel code."""
        self._get_user_id = cache(self._intern_user_frame)
        self._get_kernel_id = cache(self._intern_kernel_frame)

    def parse_stack(self, lines: list[bytes]) -> list[int]:
        """Return the frame ids of `lines`, which are leaf first, with the root first."""
        for line in set(lines).difference(self._frame_by_line):
            self._parse_line(line)
        kernel_depth = max(
            (index for index, line in enumerate(lines, 1) if line in self._kernel_root_lines),
            default=0,
        )
        kernel = [line for line in lines[:kernel_depth] if line not in self._delimiter_lines]
        # Versions that print addresses put the user stack first.
        kernel += filter(self._kernel_lines.__contains__, lines[kernel_depth:])
        user = [line for line in lines[kernel_depth:] if line not in self._kernel_lines]
        return [*map(self._get_user_id, user[::-1]), *map(self._get_kernel_id, kernel[::-1])]

    def _parse_line(self, line: bytes) -> None:
        text = line.strip()
        frame = self._frame_by_line[line] = _parse_frame(text)
        if text == _STACK_DELIMITER:
            self._delimiter_lines.add(line)
            self._kernel_root_lines.add(line)
        elif frame.address is None and KERNEL_ENTRY_POINTS.match(frame.name):
            self._kernel_root_lines.add(line)
        elif frame.kind == "kernel":
            self._kernel_lines.add(line)

    def _intern_user_frame(self, line: bytes) -> int:
        return self._builder.intern_frame(self._frame_by_line[line]._replace(address=None))

    def _intern_kernel_frame(self, line: bytes) -> int:
        frame = self._frame_by_line[line]
        return self._builder.intern_frame(frame._replace(kind="kernel", address=None))


def _parse_frame(text: bytes) -> Frame:
    """Parse `text`, such as `vfs_read`, `vfs_read_[k]` or `ffffffff811a3b2c vfs_read`."""
    address = None
    if prefix := _ADDRESS_PREFIX.match(text):
        address, text = int(prefix[1], 16), text[prefix.end() :]
    name = decode_name(_strip_bytes_repr(text))
    is_kernel = name.endswith(_KERNEL_SUFFIX) or (address or 0) >= MIN_KERNEL_ADDRESS
    name = name.removesuffix(_KERNEL_SUFFIX)
    frame = make_unknown_frame(None) if name == "[unknown]" else parse_symbol(Frame(name))
    return frame._replace(kind="kernel" if is_kernel else frame.kind, address=address)


def _strip_bytes_repr(text: bytes) -> bytes:
    match = _BYTES_REPR.fullmatch(text)
    return match[1] if match else text
