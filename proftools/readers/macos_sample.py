"""Reader for the report of macOS's `sample` tool, whose counts include each frame's callees.

Call graph:
    825 Thread_15758523   DispatchQueue_1: com.apple.main-thread  (serial)
    + 825 start  (in libdyld.dylib) + 1  [0x7fff737cf3d5]
    +   825 main  (in app) + 41  [0x10384b549]  main.c:12

Total number in stack (recursive counted multiple, when >=5):
"""

import re
from dataclasses import dataclass, replace
from functools import cache

from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.model.waits import WaitReason, make_wait_frame
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.lines import LineReader, check_stack_depth, decode_pasted_line
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.tracer_symbols import parse_symbol

_HEADER = re.compile(r"Analysis of sampling (.+) \(pid (\d{1,10})\)")
_TREE_LINE = re.compile(r"([ +!:|]*+)(\d{1,18}) (.+)")
_THREAD = re.compile(r"Thread_(\d{1,18})(?:: (.+))?")
_SOURCE_LOCATION = re.compile(r"([^\]]+):(\d{1,9})")
_TREE_END_PREFIXES = ("Total number in stack", "Sort by top of stack", "Binary Images:")
_KERNEL_LIBRARY = "libsystem_kernel.dylib"
# `sample` also samples blocked threads, which are in one of these system calls.
_WAIT_REASON_BY_SYSTEM_CALL = frozendict(
    {
        **dict.fromkeys(
            ("__psynch_cvwait", "__psynch_mutexwait", "__psynch_rw_rdlock", "__psynch_rw_wrlock"),
            WaitReason.LOCK,
        ),
        **dict.fromkeys(("__ulock_wait", "__ulock_wait2", "semaphore_wait_trap"), WaitReason.LOCK),
        **dict.fromkeys(("__semwait_signal", "mach_wait_until"), WaitReason.SLEEP),
        **dict.fromkeys(("__accept", "__recvfrom"), WaitReason.PIPE_OR_SOCKET),
        "__wait4": WaitReason.CHILD,
        **dict.fromkeys(("mach_msg_trap", "mach_msg2_trap", "__sigwait"), WaitReason.OTHER),
        **dict.fromkeys(("kevent", "__select", "poll", "__workq_kernreturn"), WaitReason.OTHER),
    }
)


@dataclass(slots=True)
class _OpenNode:
    """A line of the tree whose children may still follow."""

    indentation: int
    line_number: int
    node: int
    frame: Frame | None
    self_count: int
    """The line's count, minus those of its children so far."""


def read_macos_sample(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the call graph in `source`, with source lines if `options` requests them."""
    lines = LineReader(source)
    parser = _SampleParser(source, lines, keeps_lines=options.lines)
    for block in lines.read_blocks():
        for line_number, line in block:
            parser.parse_line(line_number, decode_pasted_line(line).rstrip())
    parser.close_nodes(0)
    profile = parser.builder.build()
    if not profile.metric.total:
        raise source.make_error("has no samples under `Call graph:`; run sample again")
    profile = replace(profile, notes=lines.format_notes("a frame with a count"))
    if parser.is_inside_tree:
        return profile.with_truncation("the report is truncated in its call graph")
    return profile


class _SampleParser:
    """Converts the inclusive counts of the indented tree to self counts."""

    def __init__(self, source: InputStream, lines: LineReader, *, keeps_lines: bool) -> None:
        self.builder = ProfileBuilder(source)
        self.is_inside_tree = False
        self._source = source
        self._lines = lines
        self._keeps_lines = keeps_lines
        self._metric = self.builder.add_metric("wall", "samples")
        self._process = Thread()
        self._thread_index = 0
        self._open_nodes: list[_OpenNode] = []
        self._get_frame = cache(self._parse_frame)

    def parse_line(self, line_number: int, text: str) -> None:
        """Consume `text`, which is at `line_number`."""
        if text.startswith(_TREE_END_PREFIXES):
            self.is_inside_tree = False
        elif text == "Call graph:":
            self.close_nodes(0)
            self.is_inside_tree = True
        elif not self.is_inside_tree:
            if header := _HEADER.match(text):
                self._process = Thread(pid=int(header[2]), process=header[1])
        elif text and not self._lines.is_unterminated:
            if match := _TREE_LINE.fullmatch(text):
                self._open_node(line_number, len(match[1]), int(match[2]), match[3])
            else:
                self._lines.report_unparsed(line_number, text.encode())

    def _open_node(self, line_number: int, indentation: int, count: int, text: str) -> None:
        self.close_nodes(indentation)
        if not self._open_nodes:
            self._thread_index = self.builder.intern_thread(self._parse_thread(text))
            self._open_nodes.append(_OpenNode(indentation, line_number, ROOT_NODE, None, count))
            return
        parent, frame = self._open_nodes[-1], self._get_frame(text)
        parent.self_count -= count
        if parent.self_count < 0:
            raise self._source.make_error(
                f"line {line_number} has a count of {count}, which exceeds what remains of its "
                f"caller on line {parent.line_number}; save the report with its indentation"
            )
        node = self.builder.tree.add_child(parent.node, self.builder.intern_frame(frame))
        self._open_nodes.append(_OpenNode(indentation, line_number, node, frame, count))
        check_stack_depth(self._source, line_number, len(self._open_nodes))

    def close_nodes(self, indentation: int) -> None:
        """Add the self count of each open node that is indented by at least `indentation`."""
        while self._open_nodes and self._open_nodes[-1].indentation >= indentation:
            closed = self._open_nodes.pop()
            if not closed.self_count:
                continue
            node = closed.node
            if closed.frame and closed.frame.module == _KERNEL_LIBRARY:
                reason = _WAIT_REASON_BY_SYSTEM_CALL.get(closed.frame.name)
                node = self.builder.add_stack([make_wait_frame(reason)], node) if reason else node
            count = closed.self_count
            self._metric.add_sample(node, count, self._thread_index, count=count)

    def _parse_thread(self, text: str) -> Thread:
        """Parse `Thread_42`, `Thread_42: NAME` or `Thread_42   DispatchQueue_1: ...`."""
        label = text.partition("   ")[0]
        if match := _THREAD.fullmatch(label):
            return self._process._replace(name=match[2] or label, tid=int(match[1]))
        return self._process._replace(name=label)

    def _parse_frame(self, text: str) -> Frame:
        """Parse `NAME  (in MODULE) + OFFSET  [ADDRESS]  FILE:LINE`, whose last part is optional."""
        name, separator, rest = text.partition("  (in ")
        module = rest.partition(") ")[0].removesuffix(")") if separator else None
        name = name.partition("  [0x")[0]
        if name == "???":
            return make_unknown_frame(module)
        frame = parse_symbol(Frame(name, module))
        if location := _SOURCE_LOCATION.fullmatch(rest.partition("]  ")[2]):
            line = int(location[2]) if self._keeps_lines else 0
            frame = frame._replace(file=location[1], line=line or None)
        return frame
