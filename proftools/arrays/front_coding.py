"""Front coding: each row is stored as the suffix that it adds to a prefix of the previous one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import IntArray

_FIRST_WINDOW_LENGTH = 64
_ROWS_PER_BLOCK = 1 << 12


class FrontCodedRows(NamedTuple):
    """The rows A B C, A B D and A E have the prefix lengths 0, 2, 1 and suffixes A B C, D, E."""

    prefix_lengths: IntArray
    suffixes: RaggedArray


def front_code_rows(rows: Sequence[bytes], dtype: np.dtype[Any]) -> FrontCodedRows:
    """Front-code `rows`, each of which holds the bytes of an array of `dtype`."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // dtype.itemsize
    prefix_lengths = np.zeros(len(rows), np.int32)
    suffix_blocks = [np.zeros(0, dtype)]
    for block in iterate_slices(len(rows), _ROWS_PER_BLOCK):
        previous_row = rows[block.start - 1] if block.start else b""
        values = np.frombuffer(b"".join([previous_row, *rows[block]]), dtype)
        offsets = lengths_to_offsets(np.append(len(previous_row) // dtype.itemsize, lengths[block]))
        prefix_lengths[block] = _compare_consecutive_rows(values, offsets)
        starts = offsets[1:-1] + prefix_lengths[block]
        suffix_blocks.append(values.take(concatenate_ranges(starts, offsets[2:] - starts)))
    suffixes = RaggedArray(
        np.concatenate(suffix_blocks, dtype=dtype), lengths_to_offsets(lengths - prefix_lengths)
    )
    return FrontCodedRows(prefix_lengths, suffixes)


def _compare_consecutive_rows(values: IntArray, offsets: IntArray) -> IntArray:
    """Return the prefix length for each row except the first, comparing windows that double."""
    lengths = np.diff(offsets)
    prefix_lengths: IntArray = np.minimum(lengths[:-1], lengths[1:])
    column, window_length = 0, _FIRST_WINDOW_LENGTH
    pending = np.flatnonzero(prefix_lengths)
    item_size = values.itemsize
    while len(pending):
        previous, current = (
            gather_fixed_width(values, (starts + column) * item_size, window_length * item_size)
            for starts in (offsets[pending], offsets[pending + 1])
        )
        is_unequal = previous.view(f"u{item_size}") != current.view(f"u{item_size}")
        columns = is_unequal.argmax(axis=1)
        has_difference = is_unequal[np.arange(len(pending)), columns]
        # A window may extend beyond its row, where a difference has no effect.
        np.minimum.at(prefix_lengths, pending[has_difference], column + columns[has_difference])
        column, window_length = column + window_length, 2 * window_length
        pending = pending[prefix_lengths[pending] > column]
    return prefix_lengths
