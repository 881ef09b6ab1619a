"""V8's CPU profile, which is a `.cpuprofile` file or is embedded in trace events in chunks."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

import numpy as np
from msgspec import Struct

from proftools.arrays.columns import make_constant_array, sum_by_group
from proftools.arrays.growable import GrowableArray
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.interner import Interner
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.model.frames import TRUNCATED_ROOT, Frame
from proftools.model.stacks import Samples
from proftools.readers.common.call_tree import NO_FRAME, ROOT_NODE
from proftools.readers.common.profile_builder import MetricBuilder, ProfileBuilder
from proftools.readers.common.script_frames import make_script_frame
from proftools.readers.common.times import (
    MICROSECOND,
    convert_to_nanoseconds,
    iterate_sample_durations,
)

_NO_PARENT = -1


class CallFrame(Struct, rename="camel", frozen=True, gc=False):
    """A function. Its line and column are 0-based, or -1 if unknown."""

    function_name: str = ""
    url: str | None = None
    line_number: int = -1
    column_number: int = -1


class LineTicks(Struct, gc=False):
    """The number of a node's samples that were taken in a 1-based line."""

    line: int
    ticks: int


class ProfileNode(Struct, rename="camel", gc=False):
    """A node of the call tree. Files link nodes with `children`, and trace chunks with `parent`."""

    id: int
    call_frame: CallFrame
    hit_count: int = 0
    parent: int = _NO_PARENT
    children: Sequence[int] = ()
    position_ticks: Sequence[LineTicks] = ()


class V8Profile:
    """The nodes and samples of one thread, collected as columns from blocks in any order."""

    def __init__(self, *, keep_lines: bool) -> None:
        self.start_time = 0.0
        """Microseconds."""
        self.end_time: float | None = None
        self.sample_count = 0
        self.time_delta_count = 0
        self._keep_lines = keep_lines
        self._call_frame_ids: Interner[CallFrame] = Interner()
        self._nodes = GrowableArray(np.int64)
        """Rows of node id, call frame id, parent id and hit count."""
        self._edges = GrowableArray(np.int32)
        """Rows of parent id and child id."""
        self._line_ticks = GrowableArray(np.int32)
        """Rows of node id, line and tick count."""
        self._sample_ids = GrowableArray(np.int32)
        self._sample_lines = GrowableArray(np.int32)
        self._time_deltas = GrowableArray(np.int64)

    def add_nodes(self, nodes: Sequence[ProfileNode]) -> None:
        """Append `nodes` to the call tree."""
        ids = np.fromiter(map(attrgetter("id"), nodes), np.int32)
        call_frames = map(attrgetter("call_frame"), nodes)
        columns = (
            ids,
            np.fromiter(map(self._call_frame_ids.__getitem__, call_frames), np.int32),
            np.fromiter(map(attrgetter("parent"), nodes), np.int32),
            np.fromiter(map(attrgetter("hit_count"), nodes), np.int32).clip(0),
        )
        self._nodes.extend(np.column_stack(columns).ravel())
        children = [node.children for node in nodes]
        parent_ids = np.repeat(ids, np.fromiter(map(len, children), np.int64))
        child_ids = np.fromiter(chain.from_iterable(children), np.int32)
        self._edges.extend(np.column_stack((parent_ids, child_ids)).ravel())
        if self._keep_lines:
            rows = [
                (node.id, entry.line, entry.ticks)
                for node in nodes
                for entry in node.position_ticks
                if entry.ticks > 0
            ]
            self._line_ticks.extend(np.array(rows, np.int32).ravel())

    def add_samples(self, node_ids: Sequence[int], lines: Sequence[int] = ()) -> None:
        """Append samples of the `node_ids`, with their 1-based `lines` if those are known."""
        self.sample_count += len(node_ids)
        self._sample_ids.extend(np.fromiter(node_ids, np.int32, len(node_ids)))
        if self._keep_lines:
            has_lines = len(lines) == len(node_ids)
            self._sample_lines.extend(
                np.array(lines, np.int32) if has_lines else np.zeros(len(node_ids))
            )

    def add_time_deltas(self, deltas: Sequence[float]) -> None:
        """Append the microseconds that passed before each sample, which may be negative."""
        self.time_delta_count += len(deltas)
        self._time_deltas.extend(convert_to_nanoseconds("timeDeltas", deltas, MICROSECOND))

    def convert(
        self, builder: ProfileBuilder, metric: MetricBuilder, thread: int, *, use_hit_counts: bool
    ) -> int | None:
        """Add the stacks to `builder` and the samples of `thread` to `metric`.

        A sample weighs the nanoseconds until the next one, or 1 if there are no timestamps.
        `use_hit_counts` counts each node's hits instead of the samples. Return the id of a node
        that has samples and is not defined, or None. Such samples get the stack `[cut]`.
        """
        tree = _NodeTable(builder, self._nodes.finish().reshape(-1, 4), list(self._call_frame_ids))
        tree.link(self._edges.finish().reshape(-1, 2), keep_lines=self._keep_lines)
        line_ticks = self._line_ticks.finish().reshape(-1, 3)
        if use_hit_counts:
            rows, lines, counts = tree.split_hit_counts(line_ticks)
            threads = make_constant_array(thread, len(rows))
            metric.add_samples(Samples(tree.get_nodes(rows, lines), threads, counts, None, counts))
            return None
        sample_ids = self._sample_ids.finish()
        rows = tree.find_rows(sample_ids)
        undefined_ids = sample_ids[rows == tree.undefined_row]
        lines = self._sample_lines.finish()
        if len(line_ticks):
            lines = tree.distribute_lines(rows, line_ticks)
        del sample_ids, self._sample_ids
        nodes = tree.get_nodes(rows, lines)
        del rows, lines
        self._add_sample_rows(nodes, metric, thread)
        return int(undefined_ids[0]) if len(undefined_ids) else None

    def _add_sample_rows(self, nodes: IntArray, metric: MetricBuilder, thread: int) -> None:
        """Add one sample of `thread` to `metric` for each of the call tree `nodes`."""
        threads, ones = make_constant_array(thread, len(nodes)), make_constant_array(1, len(nodes))
        if self.time_delta_count != len(nodes):
            metric.add_samples(Samples(nodes, threads, ones, None, ones))
            return
        start_time, end_time = convert_to_nanoseconds(
            "startTime and endTime", [self.start_time, self.end_time or 0], MICROSECOND
        ).tolist()
        times = self._time_deltas.finish()
        if abs(start_time) + sum(map(_sum_magnitudes, np.array_split(times, 64))) >= 2.0**62:
            raise ValueError("startTime plus the sum of timeDeltas exceeds 2**62 nanoseconds")
        times[:1] += start_time
        np.cumsum(times, out=times)
        for rows, durations in iterate_sample_durations(times, end_time if self.end_time else None):
            block = slice(len(rows))
            metric.add_samples(
                Samples(nodes[rows], threads[block], durations, times[rows], ones[block])
            )


def _sum_magnitudes(values: IntArray) -> float:
    return float(np.abs(values).sum(dtype=np.float64))


class _NodeTable:
    """The nodes of a `V8Profile`, one row per id, and their nodes in the builder's call tree."""

    def __init__(
        self, builder: ProfileBuilder, nodes: IntArray, call_frames: list[CallFrame]
    ) -> None:
        self._builder = builder
        self._call_frames = call_frames
        self._row_table = ColumnHashTable(np.int32)
        ids = nodes[:, 0].astype(np.int32)
        _, first_rows = self._row_table.assign_ids(len(ids), lambda rows: [ids[rows]])
        _, self._call_frame_ids, self._parent_ids, self._hit_counts = nodes[first_rows].T
        self.undefined_row = len(first_rows)
        """An additional row, which stands for every id that has no node."""

    def find_rows(self, ids: IntArray) -> IntArray:
        """Return the row of each of the node `ids`."""
        rows = self._row_table.add(ids.astype(np.int32, copy=False))
        return np.minimum(rows, self.undefined_row, out=rows)

    def link(self, edges: IntArray, *, keep_lines: bool) -> None:
        """Add all stacks to the call tree. `edges` has rows of parent id and child id."""
        parents = np.where(self._parent_ids == _NO_PARENT, -1, self.find_rows(self._parent_ids))
        parents = np.concatenate((parents, [-1]))
        parents[self.find_rows(edges[:, 1])] = self.find_rows(edges[:, 0])
        parents[self.undefined_row] = -1
        self._frames = [
            convert_call_frame(frame, keep_lines=keep_lines) for frame in self._call_frames
        ]
        frame_ids = np.array(
            [self._builder.intern_frame(frame) if frame else NO_FRAME for frame in self._frames],
            np.int32,
        )[self._call_frame_ids]
        frame_ids = np.concatenate((frame_ids, [self._builder.intern_frame(TRUNCATED_ROOT)]))
        self._nodes = self._builder.tree.add_nodes(parents, frame_ids)

    def get_nodes(self, rows: IntArray, lines: IntArray) -> IntArray:
        """Return the call tree node of each of `rows`, moved to its entry in `lines` if positive.

        `lines` may be empty.
        """
        nodes = self._nodes[rows]
        if not len(lines):
            return nodes
        has_line = (lines > 0) & (rows != self.undefined_row) & (nodes != ROOT_NODE)
        pairs = ColumnHashTable(np.int32, np.int32)
        pair_ids = pairs.add(rows[has_line].astype(np.int32), lines[has_line].astype(np.int32))
        line_nodes = []
        for row, line in zip(*(column.tolist() for column in pairs.get_key_columns()), strict=True):
            node, frame = int(self._nodes[row]), self._frames[self._call_frame_ids[row]]
            if frame is not None and frame.file:
                parent = self._builder.tree.parents[node]
                node = self._builder.add_stack([frame._replace(line=line)], parent)
            line_nodes.append(node)
        nodes[has_line] = np.array(line_nodes, np.int32)[pair_ids]
        return nodes

    def distribute_lines(self, rows: IntArray, line_ticks: IntArray) -> IntArray:
        """Return a line, or 0, for each sample of `rows`, in the proportions of `line_ticks`.

        V8 counts the ticks of each line of a node, but does not say which sample they belong to.
        """
        tick_rows = self.find_rows(line_ticks[:, 0])
        tick_order = np.argsort(tick_rows, kind="stable")
        ticks = line_ticks[:, 2].astype(np.int64)
        tick_counts = sum_by_group(tick_rows, ticks, self.undefined_row + 1)
        sample_counts = np.bincount(rows, minlength=self.undefined_row + 1)
        order = np.argsort(rows, kind="stable")
        order = order[tick_counts[rows[order]] > 0]
        sorted_rows = rows[order]
        sample_offsets = lengths_to_offsets(np.where(tick_counts > 0, sample_counts, 0))
        ranks = np.arange(len(order)) - sample_offsets[sorted_rows]
        fractions = (ranks + 0.5) / sample_counts[sorted_rows]
        tick_indices = (fractions * tick_counts[sorted_rows]).astype(np.int64)
        tick_indices += lengths_to_offsets(tick_counts)[sorted_rows]
        entries = np.searchsorted(np.cumsum(ticks[tick_order]), tick_indices, "right")
        lines = np.zeros(len(rows), np.int32)
        lines[order] = line_ticks[tick_order[entries], 1]
        return lines

    def split_hit_counts(self, line_ticks: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Return the columns row, line and count, whose counts sum to each node's hit count."""
        tick_rows, ticks = self.find_rows(line_ticks[:, 0]), line_ticks[:, 2].astype(np.int64)
        remainders = self._hit_counts - sum_by_group(tick_rows, ticks, self.undefined_row + 1)[:-1]
        is_consistent = remainders[tick_rows] >= 0
        rows = np.concatenate((np.arange(self.undefined_row), tick_rows[is_consistent]))
        lines = np.concatenate((np.zeros(self.undefined_row, int), line_ticks[is_consistent, 1]))
        counts = np.concatenate(
            (np.where(remainders >= 0, remainders, self._hit_counts), ticks[is_consistent])
        )
        return rows[counts > 0], lines[counts > 0], counts[counts > 0]


def convert_call_frame(call_frame: CallFrame, *, keep_lines: bool) -> Frame | None:
    """Return the frame of `call_frame`, at its first line if `keep_lines`, or None for the root."""
    name, url = call_frame.function_name, call_frame.url
    if name == "(root)" and not url:
        return None
    if name == "(idle)" and not url:
        return Frame(name, kind="waiting")
    line = call_frame.line_number + 1 if 0 <= call_frame.line_number < 1 << 31 else None
    frame = make_script_frame(name, url, line, call_frame.column_number + 1)
    return frame._replace(line=line) if keep_lines and frame.file else frame
