"""Splitting the text after each folded line's last semicolon into a name and a count."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.types import BoolArray, ByteArray, IntArray
from proftools.readers.common.chunks import parse_decimals

MAX_INTEGER_DIGITS = 18
_IS_SPACE = np.isin(np.arange(256), list(b" \t\r\v\f"))
_IS_DIGIT = np.isin(np.arange(256), list(b"0123456789"))
_INITIAL_WINDOW_BYTES = 16


class LeafFields(NamedTuple):
    """The offsets of the fields of `read 300` in each line. The last word is always the count."""

    name_starts: IntArray
    name_ends: IntArray
    count_starts: IntArray
    count_ends: IntArray
    is_integer: BoolArray
    """Whether the count is an unsigned integer that fits in `integer_counts`."""
    integer_counts: IntArray


def split_leaf_and_count(buffer: ByteArray, starts: IntArray, ends: IntArray) -> LeafFields:
    """Split each `buffer[starts[i]:ends[i]]` before its last word."""
    count_ends = _strip_trailing(_IS_SPACE, buffer, starts, ends)
    digit_starts = _strip_trailing(_IS_DIGIT, buffer, starts, count_ends)
    count_starts = _strip_trailing(~_IS_SPACE, buffer, starts, digit_starts)
    digit_counts = count_ends - digit_starts
    is_integer = count_starts == digit_starts
    is_integer &= (digit_counts > 0) & (digit_counts <= MAX_INTEGER_DIGITS)
    counts = parse_decimals(buffer, digit_starts, np.where(is_integer, count_ends, digit_starts))
    name_ends = _strip_trailing(_IS_SPACE, buffer, starts, count_starts)
    return LeafFields(starts, name_ends, count_starts, count_ends, is_integer, counts)


def _strip_trailing(
    is_stripped: BoolArray, buffer: ByteArray, starts: IntArray, ends: IntArray
) -> IntArray:
    """Return `ends` moved back over the bytes whose entry in the table `is_stripped` is True."""
    ends, width = ends.copy(), _INITIAL_WINDOW_BYTES
    rows = np.flatnonzero((ends > starts) & is_stripped.take(buffer.take(ends - 1)))
    while len(rows):
        window_starts = np.maximum(starts.take(rows), ends.take(rows) - width)
        is_kept = ~is_stripped.take(gather_fixed_width(buffer, window_starts, width))
        is_kept &= np.arange(width) < (ends.take(rows) - window_starts)[:, None]
        is_finished = is_kept.any(axis=1)
        kept_lengths = np.where(is_finished, width - is_kept[:, ::-1].argmax(axis=1), 0)
        ends[rows] = window_starts + kept_lengths
        rows = rows[~is_finished & (window_starts > starts.take(rows))]
        width *= 2
    return ends
