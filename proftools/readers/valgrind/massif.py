"""Reader for Valgrind's massif, which writes snapshots of the heap.

time_unit: i
snapshot=28
time=2508153
mem_heap_B=1050000
heap_tree=peak
n1: 1050000 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n1: 1050000 0x1091AD: leak (app.c:9)
  n0: 1050000 0x109282: main (app.c:26)

A tree is inverted, so a node's children are its callers, and its size includes theirs.
"""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from proftools.model.frames import TRUNCATED_ROOT, Frame
from proftools.model.memory import HEAP_SIZE, CounterClock, make_memory_counter
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.model.units import format_weight
from proftools.readers.common.builder import check_expanded_size, convert_to_weights
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.heap_builder import HeapProfileBuilder
from proftools.readers.common.lines import LineReader, decode_pasted_line
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.valgrind.frames import FrameParser

_TREE_LINE = re.compile(rb"n(\d{1,9}): (\d{1,18}) (.*)")
_FIELD_LINE = re.compile(rb"(snapshot|time|mem_\w++)=(\d{1,18})|heap_tree=(\w++)")
_BELOW_THRESHOLD = re.compile(r"in \d++ places?, (?:all )?below ")
_BELOW_THRESHOLD_FRAME = Frame("[below massif's threshold]", kind="other")
# The clock of each `time_unit`, and the factor to the unit of a counter's times.
_CLOCK_BY_TIME_UNIT: frozendict[str, tuple[CounterClock, int]] = frozendict(
    ms=("time", 1_000_000), i=("instructions executed", 1), B=("bytes allocated and freed", 1)
)
_MAX_TIME = 1 << 62


class _TreeLine(NamedTuple):
    child_count: int
    size: int
    label: bytes


@dataclass
class _Snapshot:
    time: int = 0
    heap_bytes: int | None = None
    tree_type: bytes | None = None
    tree: list[_TreeLine] = field(default_factory=list)
    missing_line_count: int = 0
    """The number of nodes that the lines in `tree` announce, but that have not been read."""

    @property
    def is_complete(self) -> bool:
        return self.tree_type is not None and not self.missing_line_count


class _MassifParser:
    """Keeps the size of every snapshot, but the trees of only the largest and the current one."""

    def __init__(self, source: InputStream) -> None:
        self.lines = LineReader(source)
        self.headers: dict[str, str] = {}
        self.times: list[int] = []
        self.heap_sizes: list[int] = []
        self.largest: _Snapshot | None = None
        self.current: _Snapshot | None = None
        self._source = source

    def parse_line(self, line_number: int, line: bytes) -> None:
        """Parse `line`, which has no surrounding whitespace."""
        snapshot = self.current
        if snapshot and snapshot.missing_line_count and (match := _TREE_LINE.fullmatch(line)):
            snapshot.tree.append(_TreeLine(int(match[1]), int(match[2]), match[3]))
            snapshot.missing_line_count += int(match[1]) - 1
        elif line.startswith((b"desc:", b"cmd:", b"time_unit:")):
            if snapshot:
                raise self._source.make_error(
                    f"has a second recording from line {line_number}; pass each as its own file"
                )
            key, _, value = decode_name(line).partition(":")
            self.headers[key] = value.strip()
        elif (match := _FIELD_LINE.fullmatch(line)) and match[1] == b"snapshot":
            if snapshot and not snapshot.is_complete:
                raise self._source.make_error(
                    f"has an incomplete snapshot before line {line_number}; run massif again"
                )
            self.finish_snapshot()
            self.current = _Snapshot()
        elif match and snapshot:
            if match[1] == b"time":
                snapshot.time = int(match[2])
            elif match[1] == b"mem_heap_B":
                snapshot.heap_bytes = int(match[2])
            elif match[3]:
                snapshot.tree_type, snapshot.tree = match[3], []
                snapshot.missing_line_count = int(match[3] != b"empty")
        elif line and not line.startswith(b"#"):
            self.lines.report_unparsed(line_number, line)

    def finish_snapshot(self) -> None:
        """Record the current snapshot, if it is complete."""
        snapshot = self.current
        if snapshot is None or not snapshot.is_complete:
            return
        self.times.append(snapshot.time)
        self.heap_sizes.append(snapshot.heap_bytes or 0)
        if snapshot.tree and (not self.largest or _rank(snapshot) > _rank(self.largest)):
            self.largest = snapshot


def _rank(snapshot: _Snapshot) -> tuple[bool, int]:
    return snapshot.tree_type == b"peak", snapshot.tree[0].size


def read_massif(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the peak snapshot of `source`. No snapshot is taken at exit, so leaks are unknown."""
    parser = _MassifParser(source)
    is_truncated = False
    for block in parser.lines.read_blocks():
        for line_number, line in block:
            if parser.lines.is_unterminated and not line.endswith((b")", b"=empty")):
                is_truncated = True
            else:
                parser.parse_line(line_number, decode_pasted_line(line).strip().encode())
    parser.finish_snapshot()
    peak, last = parser.largest, parser.current
    if peak is None or last is None:
        raise source.make_error(
            "has no complete snapshot with a heap tree; run massif again with --detailed-freq=1"
        )
    is_truncated |= not last.is_complete
    builder, frame_parser = HeapProfileBuilder(source), FrameParser(options)
    sizes = _convert_tree(source, peak.tree, builder, frame_parser)
    weights = convert_to_weights("peak", list(sizes.values()))
    builder.add_event("peak", np.array(list(sizes), np.int32), weights)

    time_unit = parser.headers.get("time_unit", "i")
    if time_unit not in _CLOCK_BY_TIME_UNIT:
        raise source.make_error(f"has the unknown time_unit {time_unit[:20]!r}; run massif again")
    clock, factor = _CLOCK_BY_TIME_UNIT[time_unit]
    times = [min(time * factor, _MAX_TIME) for time in parser.times]
    profile = replace(
        frame_parser.rank_files(builder.build()),
        counters=(make_memory_counter(HEAP_SIZE, times, parser.heap_sizes, clock),),
        metadata={"command": parser.headers["cmd"]} if "cmd" in parser.headers else {},
        notes=parser.lines.format_notes("massif data"),
    )
    if peak.tree_type != b"peak" and max(parser.heap_sizes) > peak.tree[0].size:
        profile = profile.with_notes(
            "peak is the largest snapshot with a tree, but the heap reached "
            f"{format_weight(max(parser.heap_sizes), 'bytes')}; run massif with --detailed-freq=1"
        )
    if is_truncated:
        return profile.with_truncation("the last snapshot is truncated, and was omitted")
    return profile


@dataclass
class _OpenNode:
    """A node of a tree, with the children and the bytes that no later line has accounted for."""

    child_count: int
    size: int


def _convert_tree(
    source: InputStream,
    tree: list[_TreeLine],
    builder: HeapProfileBuilder,
    frame_parser: FrameParser,
) -> dict[int, int]:
    """Add the stacks of `tree` to `builder`, and return the bytes of each of their nodes."""
    sizes: dict[int, int] = {}
    path: list[_OpenNode] = []
    labels: list[str] = []
    frame_count = 0
    for child_count, size, label in tree:
        if path:
            path[-1].child_count -= 1
            path[-1].size -= size
        path.append(_OpenNode(child_count, size))
        labels.append(decode_name(label))
        while path and not path[-1].child_count:
            if (self_size := path.pop().size) > 0:
                frame_count += len(labels)
                check_expanded_size(source, frame_count)
                # The first label is the allocator.
                if len(labels) > 1 and _BELOW_THRESHOLD.match(labels[-1]):
                    callees = frame_parser.parse_stack(labels[1:-1])
                    frames = [TRUNCATED_ROOT, *callees] if callees else [_BELOW_THRESHOLD_FRAME]
                else:
                    frames = frame_parser.parse_stack(labels[1:])
                node = builder.add_stack(frames, ROOT_NODE)
                sizes[node] = sizes.get(node, 0) + self_size
            labels.pop()
    return sizes
