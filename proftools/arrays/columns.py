"""Grouping, summing and slicing of one-dimensional arrays."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from proftools.arrays.types import BoolArray, IntArray, WeightArray

DEFAULT_SLICE_LENGTH = 1 << 18


def make_constant_array(value: int, length: int) -> IntArray:
    """Return a read-only array that repeats `value` `length` times without allocating memory."""
    return np.broadcast_to(np.int64(value), length)


def iterate_slices(length: int, slice_length: int = DEFAULT_SLICE_LENGTH) -> Iterator[slice]:
    """Yield slices of `slice_length` that cover `length` rows, to bound temporary memory."""
    return (slice(start, start + slice_length) for start in range(0, length, slice_length))


def iterate_groups(labels: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each distinct value of `labels` in ascending order, with the indices that have it."""
    if len(labels) == 0:
        return
    if labels.min() == labels.max():
        yield int(labels[0]), np.arange(len(labels))
    else:
        order = np.argsort(labels, kind="stable")
        sorted_labels = labels.take(order)
        starts = np.flatnonzero(mark_run_starts(sorted_labels)).tolist()
        for start, end in pairwise([*starts, len(order)]):
            yield int(sorted_labels[start]), order[start:end]


def mark_run_starts(values: IntArray) -> BoolArray:
    """Return a mask of the `values` that differ from their predecessor, including the first."""
    is_run_start = np.ones(len(values), bool)
    is_run_start[1:] = values[1:] != values[:-1]
    return is_run_start


def sum_by_group(groups: IntArray, weights: WeightArray, group_count: int) -> WeightArray:
    """Sum `weights` by their index in `groups`, which must be below `group_count`.

    Integer sums stay exact, whereas `np.bincount` converts them to floats.
    """
    sums = np.zeros(group_count, weights.dtype)
    for rows in iterate_slices(len(groups)):
        np.add.at(sums, groups[rows], np.ascontiguousarray(weights[rows]))
    return sums


def round_preserving_sum(weights: WeightArray, scale: float = 1) -> IntArray:
    """Round `weights` times `scale` to integers, carrying each remainder to preserve the sum."""
    cumulative_sums = np.rint(np.cumsum(weights) * float(scale))
    rounded: IntArray = np.diff(cumulative_sums, prepend=0).astype(np.int64)
    return rounded
