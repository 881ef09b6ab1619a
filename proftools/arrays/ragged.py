"""Ragged arrays: rows of different lengths, stored as one array of values and their offsets."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from proftools.arrays.types import BoolArray, IntArray


class RaggedArray(NamedTuple):
    """Rows of integers, in which row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: IntArray
    offsets: IntArray

    @property
    def row_count(self) -> int:
        """The number of rows, including empty ones."""
        return len(self.offsets) - 1

    @property
    def lengths(self) -> IntArray:
        """The length of each row."""
        return np.diff(self.offsets)


def lengths_to_offsets(lengths: IntArray | BoolArray) -> IntArray:
    """Return the start of each row of `lengths`, then the end: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Concatenate ranges: `starts` [7, 2] and `lengths` [2, 3] give [7, 8, 2, 3, 4]."""
    offsets = lengths_to_offsets(lengths)
    indices: IntArray = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return indices


def sum_rows(values: BoolArray | IntArray, offsets: IntArray) -> IntArray:
    """Return the sum of each row `values[offsets[i]:offsets[i + 1]]`, or 0 if it is empty."""
    sums = np.zeros(len(offsets) - 1, np.int64)
    is_nonempty = offsets[1:] > offsets[:-1]
    sums[is_nonempty] = np.add.reduceat(
        values[: offsets[-1]], offsets[:-1][is_nonempty], dtype=np.int32
    )
    return sums


def flatten_lists(lists: Iterable[Sequence[int]]) -> RaggedArray:
    """Convert `lists` of 32-bit integers to a ragged array with one row for each list."""
    lists = list(lists)
    offsets = lengths_to_offsets(np.fromiter(map(len, lists), np.int64, len(lists)))
    values = np.fromiter(chain.from_iterable(lists), np.int32, int(offsets[-1]))
    return RaggedArray(values, offsets)
