"""The output of DTrace for an aggregation such as `@[execname, stack(), ustack()] = count()`.

bash
            genunix`pread+0x1c
            unix`sys_syscall+0x17d

            libc.so.1`__pread+0xa
            bash`main+0x2f
             42
"""

import re

from proftools.model.frames import Frame, FrameKind, make_unknown_frame
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.readers.common.aggregations import MAX_KEYS, TRUNCATED_NOTE, Aggregations, Entry
from proftools.readers.common.lines import LineReader, check_stack_depth
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.tracer_symbols import parse_symbol

_ADDRESS = re.compile(rb"0x[\da-fA-F]{1,16}")
_MODULE_SEPARATOR = re.compile(rb"(?<! )`(?!\s)")
# The heading that dtrace prints when a probe fires, and the line under it.
_PROBE = re.compile(rb"CPU\s++ID\s++FUNCTION:NAME|\d++\s++\d++\s++[^\s:]*+:.*")
_KERNEL_MODULES = re.compile(r"(?:gen)?unix|mach_kernel|vmlinux|kernel(?:\..*)?")
# dtrace indents frames by 14 and other keys by less, and ends a count in column 17.
_FRAME_INDENT = b" " * 14
_COUNT_WIDTH = 16
_MAX_DIGITS = 20


def read_dtrace(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the stacks and counts of a DTrace aggregation from `source`."""
    lines, aggregations = LineReader(source), Aggregations(lambda text: _parse_frame(text, options))
    parser = _DTraceParser(lines, aggregations)
    get_frame_id, frame_ids = aggregations.frame_id_by_line.get, parser.frame_ids
    line_number = 0
    for block in lines.read_blocks():
        for line_number, line in block:
            if (frame_id := get_frame_id(line)) is not None:
                frame_ids.append(frame_id)
            else:
                parser.parse_line(line_number, line)
        check_stack_depth(source, line_number, len(frame_ids))
    is_truncated = parser.finish()
    if not parser.entries:
        raise source.make_error(
            "contains no stacks with counts; aggregate with: @[ustack()] = count()"
        )
    profile = aggregations.build_profile(
        {"": parser.entries}, lines.format_notes("a frame or a count")
    )
    return profile.with_truncation(TRUNCATED_NOTE) if is_truncated else profile


class _DTraceParser:
    """Collects the entries of an aggregation from its lines."""

    def __init__(self, lines: LineReader, aggregations: Aggregations) -> None:
        self.entries: list[Entry] = []
        self.frame_ids: list[int] = []
        """The frames of the current entry, as printed."""
        self._lines, self._aggregations = lines, aggregations
        self._key_lines: list[list[str]] = []
        self._stack_starts: set[int] = set()
        self._frame_indent = 0
        self._follows_separator = False
        self._last_line_shape: list[bool] = []
        """Which fields are numbers, in the last line of an entry that has keys after its stack."""

    def parse_line(self, line_number: int, line: bytes) -> None:
        """Parse a `line` that is not a known frame."""
        if not (text := line.strip()):
            self._stack_starts.add(len(self.frame_ids))
        elif _is_number(text):
            end_column = len(line.rstrip().expandtabs())
            if end_column >= _COUNT_WIDTH or (self.frame_ids and end_column > self._frame_indent):
                self._add_entry([text.decode()])
            else:
                self._add_keys([text.decode()])
        elif (b"`" in text and _MODULE_SEPARATOR.search(text)) or _ADDRESS.fullmatch(text):
            self._add_frame(line)
        elif _PROBE.fullmatch(text):
            self._add_stackless_entries()
            self._key_lines, self._follows_separator = [], True
        else:
            self._parse_keys(line_number, line)

    def _parse_keys(self, line_number: int, line: bytes) -> None:
        """Parse a `line` that has keys, a frame without a module, or unrelated text."""
        fields = re.split(r"\s\s+|\t", decode_name(line.strip()), maxsplit=MAX_KEYS)
        if self.frame_ids and len(fields) > 1 and _is_number(fields[-1].encode()):
            # `@[ustack(), execname]` prints the name and the value on one line.
            self._last_line_shape = list(map(str.isdecimal, fields))
            self._add_stackless_entries()
            self._add_entry(fields)
        elif line[: len(_FRAME_INDENT)].expandtabs().startswith(_FRAME_INDENT):
            # jstack() and ustack helpers give frames without a module.
            self._add_frame(line)
        elif line.startswith(b"  "):
            self._add_keys(fields)
        elif self.entries:
            self._lines.report_unparsed(line_number, line)
            self._follows_separator = True
        else:
            # Text above the first stack is not part of it.
            self.frame_ids.clear()
            self._key_lines = []

    def _add_frame(self, line: bytes) -> None:
        self._frame_indent = len(line) - len(line.lstrip())
        self.frame_ids.append(self._aggregations.add_frame(line))

    def _add_keys(self, fields: list[str]) -> None:
        self._key_lines.append(fields)
        self._stack_starts.add(len(self.frame_ids))

    def _add_stackless_entries(self) -> None:
        """Move the pending key lines that have the shape of an entry's last line to `entries`."""
        labels: list[str] = []
        for fields in self._key_lines:
            labels += fields
            is_last_line = list(map(str.isdecimal, fields)) == self._last_line_shape
            if is_last_line and _is_number(fields[-1].encode()):
                self.entries.append(
                    Entry(tuple(labels[:-1]), (), int(labels[-1]), self._follows_separator)
                )
                labels, self._follows_separator = [], False
        self._key_lines = [labels] if labels else []

    def _add_entry(self, fields: list[str]) -> None:
        """End the current entry with the `fields` of its last line: any keys, then the value."""
        labels = tuple(label for line in (*self._key_lines, fields[:-1]) for label in line)
        self.entries.append(
            Entry(labels, self._join_stacks(), int(fields[-1]), self._follows_separator)
        )
        self.frame_ids.clear()
        self._key_lines, self._stack_starts, self._follows_separator = [], set(), False

    def _join_stacks(self) -> tuple[int, ...]:
        """Return the current frames leaf first. Kernel frames and their callees are marked."""
        frame_ids, frames = self.frame_ids, self._aggregations.frames
        kernel_end = len(frame_ids)
        while kernel_end and frames[frame_ids[kernel_end - 1]].kind != "kernel":
            kernel_end -= 1
        # `@[ustack(), stack()]` prints the user stack first. Double-spaced text has more starts.
        starts = [start for start in self._stack_starts if start > 0]
        kernel_start = starts[0] if len(starts) == 1 and starts[0] < kernel_end else 0
        kernel = map(self._aggregations.mark_as_kernel, frame_ids[kernel_start:kernel_end])
        return (*kernel, *frame_ids[:kernel_start], *frame_ids[kernel_end:])

    def finish(self) -> bool:
        """Add the last entries, and return whether the text ends inside one."""
        self._add_stackless_entries()
        has_keys = bool(self.entries and self.entries[-1].labels)
        return bool(self.frame_ids or (self._key_lines and has_keys))


def _is_number(text: bytes) -> bool:
    return text.isdigit() and len(text) <= _MAX_DIGITS


def _parse_frame(text: bytes, options: ReadOptions) -> Frame:
    """Parse `text`, such as ``libc.so.1`__pread+0xa``, an address or a JIT frame."""
    library, backtick, symbol = text.partition(b"`")
    module = decode_name(library) if backtick and library else None
    symbol = symbol if backtick else text
    kind: FrameKind = "kernel" if module and _KERNEL_MODULES.fullmatch(module) else "native"
    if _ADDRESS.fullmatch(symbol) or not symbol:
        return make_unknown_frame(
            module, kind, int(symbol, 16) if options.addresses and symbol else None
        )
    return parse_symbol(Frame(decode_name(symbol), module, kind if backtick else "jit"))
