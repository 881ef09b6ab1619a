"""A vectorized hash table, in which every operation processes columns of keys.

Inputs are repetitive: millions of lines, addresses and stacks have few distinct values. Callers
assign ids with this table, and then run Python code only for the new keys.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from proftools.arrays.columns import iterate_slices
from proftools.arrays.types import IntArray

type KeyColumns = Sequence[NDArray[Any]]
"""Columns of equal length. Each row across them is one key."""

_EMPTY_SLOT = -1
_SLOTS_PER_KEY = 8
# Keys are looked up in blocks that stay in the CPU's cache.
_BLOCK_BYTES = 1 << 21
_SCRATCH_BYTES_PER_KEY = 24
_MAX_SPARSE_SLOTS = 1 << 18
# 2**64 divided by the golden ratio, for Fibonacci hashing.
_FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15


class ColumnHashTable:
    """A hash table that assigns ids to distinct keys, from 0 in order of first appearance.

    It uses linear probing and compares complete keys, so a hash collision never merges two keys.
    """

    def __init__(self, *dtypes: DTypeLike) -> None:
        """Create a table whose key columns have the integer `dtypes`.

        A type such as `(np.int64, 5)` declares a column with five integers per key.
        """
        self._key_count = 0
        self._columns = [np.zeros(1, dtype) for dtype in dtypes]
        self._slots = np.full(2, _EMPTY_SLOT, np.int32)
        # Random multipliers prevent crafted collisions. Ids do not depend on them.
        self._multipliers = [
            np.frombuffer(os.urandom(8 * column.size), np.int64) | 1 for column in self._columns
        ]
        key_bytes = sum(column.nbytes for column in self._columns) + _SCRATCH_BYTES_PER_KEY
        self._block_length = max(1, _BLOCK_BYTES // key_bytes)

    def __len__(self) -> int:
        return self._key_count

    def get_key_columns(self) -> list[NDArray[Any]]:
        """Return copies of the columns of distinct keys, indexed by id."""
        return [column[: self._key_count].copy() for column in self._columns]

    def add(self, *keys: NDArray[Any]) -> IntArray:
        """Return the id of each row of the columns `keys`, inserting the new ones."""
        return self.assign_ids(len(keys[0]), lambda rows: [column[rows] for column in keys])[0]

    def assign_ids(
        self, key_count: int, get_keys: Callable[[slice], KeyColumns]
    ) -> tuple[IntArray, IntArray]:
        """Return the id of each of `key_count` keys, and the first row of each new id.

        `get_keys` builds the key columns for one block of rows at a time.
        """
        ids, new_row_blocks = np.empty(key_count, np.int32), [np.zeros(0, np.int64)]
        for rows in iterate_slices(key_count, self._block_length):
            keys, block_ids = get_keys(rows), ids[rows]
            hashes = self._compute_hashes(keys)
            self._slots.take(self._compute_home_slots(hashes), out=block_ids, mode="wrap")
            missed = self._find_mismatches(block_ids, keys)
            if len(missed):
                block_ids[missed], new_indices = self._insert_keys(
                    [column.take(missed, axis=0) for column in keys], hashes.take(missed)
                )
                new_row_blocks.append(missed.take(new_indices) + rows.start)
        return ids, np.concatenate(new_row_blocks)

    def _compute_hashes(self, keys: KeyColumns) -> IntArray:
        """Return a uint64 hash of each of `keys`, whose high bits are the most random."""
        combined, *other_products = (
            np.vecdot(column, multiplier)
            if column.ndim == 2
            else np.multiply(column, multiplier, dtype=np.int64, casting="unsafe")
            for column, multiplier in zip(keys, self._multipliers, strict=True)
        )
        for product in other_products:
            combined += product
        hashes: IntArray = combined.view(np.uint64)
        hashes ^= hashes >> 29
        hashes *= _FIBONACCI_MULTIPLIER
        return hashes

    def _compute_home_slots(self, hashes: IntArray) -> IntArray:
        """Return the first slot of the probe sequence of each of `hashes`."""
        slots: IntArray = (hashes >> (65 - len(self._slots).bit_length())).view(np.int64)
        return slots

    def _find_mismatches(self, ids: IntArray, keys: KeyColumns) -> IntArray:
        """Return the indices at which `keys` differ from the stored keys with the given `ids`."""
        is_mismatch, ids = ids == _EMPTY_SLOT, ids.astype(np.intp)
        for stored_column, column in zip(self._columns, keys, strict=True):
            unequal = stored_column.take(ids, axis=0, mode="wrap") != column
            if column.ndim == 1:
                is_mismatch |= unequal
            else:
                # For rows that mostly match, this is many times faster than `any` along an axis.
                is_mismatch[unequal.ravel().nonzero()[0] // column.shape[1]] = True
        indices: IntArray = is_mismatch.nonzero()[0]
        return indices

    def _insert_keys(self, keys: KeyColumns, hashes: IntArray) -> tuple[IntArray, IntArray]:
        """Probe for `keys` that are not in their home slots, inserting the new ones.

        Return the id of each key, and the index of the first occurrence of each new key.
        """
        key_count, first_new_id = len(keys[0]), self._key_count
        self._reserve_capacity(key_count)
        # Assign provisional ids. Equal keys share a probe sequence, so the first takes the slot.
        self._store_keys(keys)
        slots = self._compute_home_slots(hashes)
        pending, probe_slots, pending_keys = np.arange(key_count), slots, keys
        while len(pending):
            free_indices = (self._slots.take(probe_slots) == _EMPTY_SLOT).nonzero()[0][::-1]
            self._slots[probe_slots[free_indices]] = pending[free_indices] + first_new_id
            collisions = self._find_mismatches(self._slots.take(probe_slots), pending_keys)
            pending, probe_slots = (
                pending[collisions],
                (probe_slots[collisions] + 1) & (len(self._slots) - 1),
            )
            pending_keys = [column.take(collisions, axis=0) for column in pending_keys]
            slots[pending] = probe_slots
        new_indices = (
            self._slots.take(slots) == np.arange(first_new_id, first_new_id + key_count)
        ).nonzero()[0]
        if len(new_indices) < key_count:
            self._store_keys([column.take(new_indices, axis=0) for column in keys])
            self._slots[slots[new_indices]] = np.arange(
                first_new_id, first_new_id + len(new_indices)
            )
        self._key_count += len(new_indices)
        return self._slots.take(slots), new_indices

    def _store_keys(self, keys: KeyColumns) -> None:
        """Write `keys` after the stored keys, without counting them as stored."""
        for stored_column, column in zip(self._columns, keys, strict=True):
            stored_column[self._key_count : self._key_count + len(column)] = column

    def _reserve_capacity(self, new_key_count: int) -> None:
        """Grow the key columns and the slots to fit `new_key_count` more keys."""
        capacity = self._key_count + new_key_count
        if capacity > len(self._columns[0]):
            for column in self._columns:
                # Resizing in place lets the allocator remap pages instead of copying them.
                column.resize((capacity + self._key_count // 8, *column.shape[1:]), refcheck=False)
        # A low load factor avoids most second probes, so keep it while the table is small.
        min_slot_count = max(min(_SLOTS_PER_KEY * self._key_count, _MAX_SPARSE_SLOTS), 2 * capacity)
        if min_slot_count > len(self._slots):
            self._slots = np.full(2 << min_slot_count.bit_length(), _EMPTY_SLOT, np.int32)
            for rows in iterate_slices(self._key_count):
                self._rehash_keys(
                    rows.start, [column[: self._key_count][rows] for column in self._columns]
                )

    def _rehash_keys(self, first_id: int, keys: KeyColumns) -> None:
        """Assign free slots to the distinct `keys`, whose ids start at `first_id`."""
        # The last write wins, so reversing gives the home slot to the oldest, most frequent key.
        slots = self._compute_home_slots(self._compute_hashes(keys))[::-1]
        ids = np.arange(first_id, first_id + len(slots))[::-1]
        while len(ids):
            is_free = self._slots[slots] == _EMPTY_SLOT
            self._slots[slots[is_free]] = ids[is_free]
            has_collided = self._slots[slots] != ids
            ids, slots = ids[has_collided], (slots[has_collided] + 1) & (len(self._slots) - 1)
