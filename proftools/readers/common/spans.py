"""Conversion of spans, which are nested time intervals on one thread, to samples."""

import math
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_slices, make_constant_array
from proftools.arrays.types import IntArray
from proftools.model.stacks import Samples
from proftools.readers.common.call_tree import ROOT_NODE, CallTree

_SPANS_PER_BLOCK = 1 << 16


class Spans(NamedTuple):
    """The spans of one thread, in any order. Times are nanoseconds, and no end precedes its start.

    Of two spans with the same interval, the earlier row is the parent.
    """

    starts: IntArray
    ends: IntArray
    frame_ids: IntArray


class NestedSpans(NamedTuple):
    """The result of `nest_spans`: sorted spans that nest properly, with their call tree nodes."""

    starts: IntArray
    ends: IntArray
    nodes: IntArray
    shortened_span_count: int
    """The number of spans that overlapped another without nesting, and were shortened."""


def nest_spans(tree: CallTree, spans: Spans) -> NestedSpans:
    """Nest `spans` by their times, and add their stacks to `tree`. `spans` is sorted in place.

    If a span starts inside another and outlasts it, the smaller of two repairs is made: the first
    span ends where the second starts, or the second ends with the first.
    """
    order = np.lexsort((-spans.ends, spans.starts))
    for column in spans:
        column[:] = column[order]
    del order
    nodes, shortened_span_count = array("i"), 0
    add_child = tree.add_child
    node, node_end, node_row = ROOT_NODE, math.inf, -1
    ancestors: list[tuple[int, float, int]] = []
    for rows in iterate_slices(len(spans.starts), _SPANS_PER_BLOCK):
        block = zip(*(column[rows].tolist() for column in spans), strict=True)
        for row, (start, end, frame_id) in enumerate(block, rows.start):
            while node_end <= start:
                node, node_end, node_row = ancestors.pop()
            while end > node_end:
                shortened_span_count += 1
                if node_end - start < end - node_end:
                    spans.ends[node_row] = start
                    node, node_end, node_row = ancestors.pop()
                else:
                    spans.ends[row] = end = node_end
            ancestors.append((node, node_end, node_row))
            node, node_end, node_row = add_child(node, frame_id), end, row
            nodes.append(node)
    node_column = np.frombuffer(nodes, np.int32)
    return NestedSpans(spans.starts, spans.ends, node_column, shortened_span_count)


def iterate_span_samples(tree: CallTree, spans: NestedSpans, thread: int) -> Iterator[Samples]:
    """Yield samples of `thread` for each interval with a constant, nonempty stack of `spans`.

    The `stack` column has nodes of `tree`, and the weight is the duration of the interval.
    """
    parents = np.frombuffer(tree.parents, np.int32)
    open_rows, times, nodes = np.zeros(0, np.int64), spans.starts[:0], spans.nodes[:0]
    for block in iterate_slices(len(spans.starts), _SPANS_PER_BLOCK):
        opened_rows = np.flatnonzero(spans.ends[block] > spans.starts[block]) + block.start
        open_rows = np.concatenate((open_rows, opened_rows))
        is_closed = np.ones(len(open_rows), bool)
        if block.stop < len(spans.starts):
            is_closed = spans.ends[open_rows] <= spans.starts[block.stop]
        closed_rows, open_rows = open_rows[is_closed][::-1], open_rows[~is_closed]
        # Each start makes its span's node current, and each end its parent. At equal times, ends
        # come first, from the innermost span outwards, and the last change remains in effect.
        times = np.concatenate((times[-1:], spans.ends[closed_rows], spans.starts[opened_rows]))
        nodes = np.concatenate(
            (nodes[-1:], parents[spans.nodes[closed_rows]], spans.nodes[opened_rows])
        )
        order = np.argsort(times, kind="stable")
        times, nodes = times[order], nodes[order]
        durations = np.diff(times)
        rows = np.flatnonzero((durations > 0) & (nodes[:-1] != ROOT_NODE))
        threads = make_constant_array(thread, len(rows))
        yield Samples(nodes[rows], threads, durations[rows], times[rows])
