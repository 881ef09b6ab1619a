"""Vectorized interning of byte slices, such as lines and stacks."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proftools import limits
from proftools.arrays.columns import iterate_groups
from proftools.arrays.growable import GrowableArray
from proftools.arrays.hash_table import ColumnHashTable, KeyColumns
from proftools.arrays.interner import Interner
from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import ByteArray, IntArray
from proftools.errors import InputError

BUFFER_PADDING_BYTES = 1 << 12
"""The padding after a buffer's last slice. With less, the buffer may have to be copied."""

MAX_ROW_WIDTH = 256
# A short slice is padded to the next of these widths, whose last byte holds the slice's length.
_ROW_WIDTHS = np.array([8, 16, 32, 48, 64, 96, 128, 160, 192, MAX_ROW_WIDTH])
_LONG_CLASS = len(_ROW_WIDTHS)
# Each size class has a fixed cost, so a dictionary is faster until a batch has this many slices.
_MIN_VECTORIZED_SLICES = 2000
# Long stacks are mostly distinct, and a dictionary inserts them twice as fast as numpy.
_MAX_VECTORIZED_STACK_BYTES = 64


def gather_fixed_width(buffer: NDArray[Any], starts: IntArray, width: int) -> ByteArray:
    """Return a matrix of the `width` bytes at each of `starts`, zero-padded past `buffer`."""
    if len(starts) == 0 or width == 0:
        return np.zeros((len(starts), width), np.uint8)
    if starts.max() + width > buffer.nbytes:
        buffer = np.concatenate((buffer.view(np.uint8), np.zeros(width, np.uint8)))
    # Item `i` of this view is the `width` bytes at offset `i`, which indexing copies in one step.
    windows: NDArray[np.void] = np.ndarray(
        buffer.nbytes - width + 1, f"V{width}", buffer.data, strides=1
    )
    matrix: ByteArray = windows[starts].view(np.uint8).reshape(len(starts), width)
    return matrix


def extract_slices(buffer: NDArray[Any], starts: IntArray, ends: IntArray) -> list[bytes]:
    """Return a copy of the bytes of `buffer` from each of `starts` up to its entry of `ends`."""
    view = buffer.view(np.uint8).data
    bounds = zip(starts.tolist(), ends.tolist(), strict=True)
    return [view[start:end].tobytes() for start, end in bounds]


class _PaddedRowTable:
    """The distinct slices that are shorter than `width`, as the rows of a matrix."""

    def __init__(self, width: int) -> None:
        self._keys, self._width = ColumnHashTable((np.int64, width // 8)), width
        # Row `i` keeps the first `i` bytes of a slice.
        self._masks = (np.tri(width, k=-1, dtype=np.uint8) * np.uint8(255)).view(np.int64)

    def assign_ids(
        self, buffer: NDArray[Any], starts: IntArray, lengths: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return this table's id for each slice of `buffer`, and the first index of each new id."""

        def gather_keys(rows: slice) -> KeyColumns:
            padded_rows = gather_fixed_width(buffer, starts[rows], self._width)
            words = padded_rows.view(np.int64)
            words &= self._masks.take(lengths[rows], axis=0)
            padded_rows[:, -1] = lengths[rows]
            return [words]

        return self._keys.assign_ids(len(starts), gather_keys)


class _DictionaryTable:
    """The distinct slices of any length, with the interface of `_PaddedRowTable`."""

    def __init__(self) -> None:
        self.keys = Interner[bytes]()

    def assign_ids(
        self, buffer: NDArray[Any], starts: IntArray, lengths: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return this table's id for each slice of `buffer`, and the first index of each new id."""
        last_known_id = len(self.keys) - 1
        ids = np.array(self.keys.intern_all(extract_slices(buffer, starts, starts + lengths)))
        max_ids = np.maximum.accumulate(np.append(last_known_id, ids))
        return ids, (ids > max_ids[:-1]).nonzero()[0]


class BytesInterner:
    """A table that assigns ids to distinct byte slices, from 0 in order of first appearance.

    Slices shorter than `max_row_width`, one of `_ROW_WIDTHS`, are compared in numpy, which takes
    less time per slice but more per byte than the dictionary that holds the others.
    """

    def __init__(self, max_row_width: int = MAX_ROW_WIDTH) -> None:
        self._max_row_width = max_row_width
        self._initial_table: _DictionaryTable | None = _DictionaryTable()
        """The table of all slices, until the first large batch arrives."""
        self._tables: dict[int, tuple[_PaddedRowTable | _DictionaryTable, GrowableArray]] = {}
        """For each size class, its table and the interner's id for each id of that table."""
        self._id_count = 0

    def __len__(self) -> int:
        return len(self._initial_table.keys) if self._initial_table else self._id_count

    def intern(
        self, buffer: NDArray[Any], starts: IntArray, ends: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the id of each slice of `buffer`, and the first index of each new id.

        Slice `i` has the bytes from offset `starts[i]` up to `ends[i]`.
        """
        lengths = ends - starts
        if len(lengths) == 0:
            return np.zeros(0, np.int32), np.zeros(0, np.int64)
        if self._initial_table:
            if len(lengths) < _MIN_VECTORIZED_SLICES:
                ids, new_indices = self._initial_table.assign_ids(buffer, starts, lengths)
                return ids.astype(np.int32), new_indices
            self._add_initial_keys(list(self._initial_table.keys))
            self._initial_table = None
        return self._assign_ids(buffer, starts, lengths)

    def _add_initial_keys(self, keys: list[bytes]) -> None:
        """Add the distinct `keys` to the tables of their size classes, with ids in that order."""
        lengths = np.fromiter(map(len, keys), np.int64, len(keys))
        buffer = np.frombuffer(b"".join(keys), np.uint8)
        self._assign_ids(buffer, lengths_to_offsets(lengths)[:-1], lengths)

    def _assign_ids(
        self, buffer: NDArray[Any], starts: IntArray, lengths: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Intern each slice in the table of its size class."""
        lookups = []
        size_classes = _list_size_classes(self._max_row_width).take(lengths, mode="clip")
        for size_class, rows in iterate_groups(size_classes):
            if size_class not in self._tables:
                self._tables[size_class] = _create_table(size_class), GrowableArray(np.int32)
            table, id_by_key = self._tables[size_class]
            key_ids, new_keys = table.assign_ids(buffer, starts.take(rows), lengths.take(rows))
            lookups.append((id_by_key, rows, key_ids, rows.take(new_keys)))
        new_rows_by_class = [new_rows for *_, new_rows in lookups]
        new_indices = np.sort(np.concatenate([np.zeros(0, np.int64), *new_rows_by_class]))
        ids = np.empty(len(lengths), np.int32)
        ids[new_indices] = np.arange(self._id_count, self._id_count + len(new_indices))
        self._id_count += len(new_indices)
        for id_by_key, rows, key_ids, new_rows in lookups:
            id_by_key.extend(ids.take(new_rows))
            ids[rows] = id_by_key.finish().take(key_ids)
        return ids, new_indices


@cache
def _list_size_classes(max_row_width: int) -> ByteArray:
    """Return the size class of each slice length up to `max_row_width`, which is long."""
    size_classes = np.searchsorted(_ROW_WIDTHS, np.arange(max_row_width), "right")
    class_by_length: ByteArray = np.append(size_classes, _LONG_CLASS).astype(np.uint8)
    return class_by_length


def _create_table(size_class: int) -> _PaddedRowTable | _DictionaryTable:
    if size_class == _LONG_CLASS:
        return _DictionaryTable()
    return _PaddedRowTable(int(_ROW_WIDTHS[size_class]))


class StackInterner:
    """A table that assigns ids to distinct stacks, which are added in batches."""

    def __init__(self) -> None:
        # Until a frame id exceeds them, 16-bit ids halve the bytes to hash, compare and store.
        self._reset_storage(np.uint16)

    def _reset_storage(self, id_type: type[np.integer[Any]]) -> None:
        self._table, self._id_type = BytesInterner(_MAX_VECTORIZED_STACK_BYTES), id_type
        self._frame_ids, self._depths = GrowableArray(id_type), GrowableArray(np.int32)

    def add(self, frame_ids: IntArray, offsets: IntArray) -> IntArray:
        """Return the id of each stack `frame_ids[offsets[i]:offsets[i + 1]]`, storing new ones."""
        depths = np.diff(offsets)
        if (max_depth := depths.max(initial=0)) > limits.MAX_STACK_DEPTH:
            raise InputError(
                f"a stack of {max_depth:,} frames is deeper than the limit of "
                f"{limits.MAX_STACK_DEPTH:,}; "
                "check that the input is a profile, or record with a lower depth"
            )
        frame_ids = frame_ids[offsets[0] : offsets[-1]]
        if frame_ids.max(initial=0) > np.iinfo(self._id_type).max:
            previous_stacks = self.finish()
            self._reset_storage(np.int32)
            self.add(*previous_stacks)
        frame_ids = np.ascontiguousarray(frame_ids, self._id_type)
        byte_offsets = (offsets - offsets[0]) * frame_ids.itemsize
        ids, new_indices = self._table.intern(frame_ids, byte_offsets[:-1], byte_offsets[1:])
        is_new = np.zeros(len(ids), bool)
        is_new[new_indices] = True
        self._frame_ids.extend(frame_ids[np.repeat(is_new, depths)])
        self._depths.extend(depths[new_indices])
        return ids

    def finish(self) -> RaggedArray:
        """Return the distinct stacks, indexed by id. No stack can be added afterwards."""
        frame_ids, depths = self._frame_ids.finish(), self._depths.finish()
        del self._table, self._frame_ids
        return RaggedArray(frame_ids.astype(np.int32, copy=False), lengths_to_offsets(depths))
