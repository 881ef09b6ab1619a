"""Storage of a recording's callchains as raw addresses, including deferred user callchains."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from proftools.arrays.growable import GrowableArray
from proftools.arrays.interning import BytesInterner
from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import ByteArray, IntArray
from proftools.perf import attr, records
from proftools.perf.records import HEADER_BYTES, RecordBatch
from proftools.perf.sample_fields import SampleFields
from proftools.symbols.address_space.callchains import (
    GUEST_KERNEL,
    GUEST_USER,
    HYPERVISOR,
    KERNEL,
    TRUNCATION_MARKER,
    USER,
    USER_DEFERRED,
)

_MARKER_BY_MODE = np.full(records.MODE_MASK + 1, USER, np.uint64)
_MARKER_BY_MODE[records.MODE_KERNEL] = KERNEL
_MARKER_BY_MODE[records.MODE_HYPERVISOR] = HYPERVISOR
_MARKER_BY_MODE[records.MODE_GUEST_KERNEL] = GUEST_KERNEL
_MARKER_BY_MODE[records.MODE_GUEST_USER] = GUEST_USER

_NEW_FRACTION_THRESHOLD = 0.6
_BYPASS_FACTOR = 12
_MAX_BYPASS_BYTES = 96 << 20
# Symbolization needs memory for each callchain, so a short one counts as this size.
_MIN_CALLCHAIN_BYTES = 256


class CallchainTable:
    """Assigns ids to callchains inside record buffers, and copies only the new callchains.

    If few callchains repeat, as under a JIT, deduplication costs more time and memory than it
    saves. So if over 60% of a batch's bytes are new, the table bypasses deduplication for 12
    times that many bytes, until the bypassed callchains need 96 MiB.
    """

    def __init__(self, byte_order: str) -> None:
        self._dtype = np.dtype(byte_order + "u8")
        self._interner = BytesInterner()
        self._id_by_slice, self._offsets = GrowableArray(np.int32), GrowableArray(np.int64)
        self._offsets.extend(np.zeros(1))
        self._data, self._used_bytes = np.empty(1 << 20, np.uint8), 0
        self._callchain_count = self._bypass_budget = self._bypass_memory_bytes = 0

    def add_slices(self, buffer: ByteArray, starts: IntArray, ends: IntArray) -> IntArray:
        """Return the id of each `buffer[starts[i]:ends[i]]`. Slices must be sorted and disjoint."""
        size = int((ends - starts).sum())
        memory_bytes = self._bypass_memory_bytes + max(size, _MIN_CALLCHAIN_BYTES * len(starts))
        if 0 < size <= self._bypass_budget and memory_bytes <= _MAX_BYPASS_BYTES:
            self._bypass_budget -= size
            self._bypass_memory_bytes = memory_bytes
            return self._append_slices(buffer, starts, ends)
        slice_ids, new_indices = self._interner.intern(buffer, starts, ends)
        previous_bytes = self._used_bytes
        self._id_by_slice.extend(
            self._append_slices(buffer, starts[new_indices], ends[new_indices])
        )
        new_bytes = self._used_bytes - previous_bytes
        if new_bytes > _NEW_FRACTION_THRESHOLD * size:
            self._bypass_budget += _BYPASS_FACTOR * new_bytes
        callchain_ids: IntArray = self._id_by_slice.finish().take(slice_ids)
        return callchain_ids

    def _append_slices(self, buffer: ByteArray, starts: IntArray, ends: IntArray) -> IntArray:
        """Copy the slices of `buffer` without deduplication, and return their new ids."""
        self._offsets.extend((self._used_bytes + np.cumsum(ends - starts)) // 8)
        item_size = 1 if (starts & 7).any() else 8
        # The runs alternate between gaps and slices.
        run_lengths = np.diff(np.column_stack((starts, ends)).ravel() // item_size, prepend=0)
        mask = np.repeat(np.tile([False, True], len(starts)), run_lengths)
        new_data = buffer[: item_size * len(mask)].view(f"u{item_size}")[mask].view(np.uint8)
        start, self._used_bytes = self._used_bytes, self._used_bytes + len(new_data)
        if self._used_bytes > len(self._data):
            # Pages are not committed until they are written, and a large block gets huge pages.
            old_data = self._data
            self._data = np.empty(2 * self._used_bytes + _MAX_BYPASS_BYTES, np.uint8)
            self._data[:start] = old_data[:start]
        self._data[start : self._used_bytes] = new_data
        self._callchain_count += len(starts)
        return np.arange(self._callchain_count - len(starts), self._callchain_count)

    def add_lists(self, callchains: Sequence[Sequence[int]]) -> IntArray:
        """Return the id of each list of addresses in `callchains`."""
        offsets = lengths_to_offsets(np.fromiter(map(len, callchains), np.int64, len(callchains)))
        addresses = np.fromiter(chain.from_iterable(callchains), np.uint64)
        return self.add_rows(RaggedArray(addresses, offsets))

    def add_rows(self, callchains: RaggedArray) -> IntArray:
        """Return the id of each row of uint64 addresses in `callchains`."""
        buffer = callchains.values.astype(self._dtype, copy=False).view(np.uint8)
        offsets = 8 * callchains.offsets
        return self.add_slices(buffer, offsets[:-1], offsets[1:])

    def add_leaves(self, modes: IntArray, addresses: IntArray) -> IntArray:
        """Return the id of a one-frame callchain for each of `addresses` in its CPU mode."""
        entries = np.column_stack((_MARKER_BY_MODE[modes], addresses.view(np.uint64)))
        buffer = entries.astype(self._dtype).view(np.uint8).ravel()
        starts = 16 * np.arange(len(modes))
        return self.add_slices(buffer, starts, starts + 16)

    def get_addresses(self, callchain_id: int) -> list[int]:
        """Return the addresses of the callchain `callchain_id`."""
        start, end = self._offsets.finish()[callchain_id : callchain_id + 2].tolist()
        addresses: list[int] = self._data[8 * start : 8 * end].view(self._dtype).tolist()
        return addresses

    def finish(self) -> RaggedArray:
        """Return all callchains as rows of uint64 addresses. Nothing can be added afterward."""
        addresses, offsets = (
            self._data[: self._used_bytes].view(self._dtype),
            self._offsets.finish(),
        )
        del self._interner, self._data, self._offsets, self._id_by_slice
        return RaggedArray(addresses.astype(np.uint64, copy=False), offsets)


class DeferredSamples(NamedTuple):
    """The samples of a batch whose user callchain arrives in a later record."""

    rows: IntArray
    cookies: IntArray


def intern_recorded_callchains(
    samples: SampleFields, table: CallchainTable
) -> tuple[IntArray, DeferredSamples]:
    """Add the callchains of `samples` to `table`. Return their ids and the deferred samples."""
    starts, ends = samples.callchain_starts, samples.callchain_ends
    # A deferred callchain ends with the marker USER_DEFERRED and a cookie.
    markers, cookies = samples.batch.gather_integers(np.maximum(ends - 16, 0), 2).T
    deferred_rows = np.flatnonzero((markers == np.uint64(USER_DEFERRED)) & (ends - starts >= 16))
    # A callchain of one entry is either a lone context marker or the sampled address itself.
    is_empty = (ends - starts <= 8) & samples.attr.has_fields(attr.IP)
    if len(deferred_rows):
        ends = ends.copy()
        ends[deferred_rows] -= 16
    ids = np.empty(len(starts), np.int32)
    ids[~is_empty] = table.add_slices(samples.batch.buffer, starts[~is_empty], ends[~is_empty])
    if is_empty.any():
        ids[is_empty] = table.add_leaves(
            samples.modes[is_empty], samples.get_field(attr.IP)[is_empty]
        )
    return ids, DeferredSamples(deferred_rows, cookies[deferred_rows])


class DeferredCallchains:
    """Joins samples with the user callchains that newer kernels emit later, matched by a cookie."""

    def __init__(self, table: CallchainTable) -> None:
        self._table = table
        self._callchain_id_by_cookie: dict[int, int] = {}
        self._pending_by_event: dict[int, tuple[array[int], array[int]]] = {}

    def add_samples(self, event_index: int, rows: IntArray, cookies: IntArray) -> None:
        """Register the samples at `rows` of an event as waiting for `cookies`."""
        pending_rows, pending_cookies = self._pending_by_event.setdefault(
            event_index, (array("q"), array("Q"))
        )
        pending_rows.extend(rows.tolist())
        pending_cookies.extend(cookies.tolist())

    def add_records(self, batch: RecordBatch) -> None:
        """Store the user callchains of a `batch` of CALLCHAIN_DEFERRED records."""
        # u64 cookie, u64 depth, addresses
        addresses_offset = HEADER_BYTES + 16
        cookies, depths = batch.gather_integers(batch.starts + HEADER_BYTES, 2).T
        is_overrun = depths.astype(float) * 8 + addresses_offset > batch.sizes
        if is_overrun.any():
            row = int(is_overrun.argmax())
            raise batch.make_error(
                row,
                f"a deferred callchain of {depths[row]:,} entries exceeds "
                f"its record of {batch.sizes[row]:,} bytes",
            )
        starts = batch.starts + addresses_offset
        ids = self._table.add_slices(batch.buffer, starts, starts + 8 * depths.view(np.int64))
        self._callchain_id_by_cookie.update(zip(cookies.tolist(), ids.tolist(), strict=True))

    def join_callchains(self, event_index: int, callchain_ids: IntArray) -> None:
        """Complete an event's `callchain_ids` in place. An unmatched cookie truncates the stack."""
        if event_index not in self._pending_by_event:
            return
        rows, cookies = self._pending_by_event.pop(event_index)
        user_ids = [self._callchain_id_by_cookie.get(cookie, -1) for cookie in cookies]
        pairs, inverse = np.unique([callchain_ids[rows], user_ids], axis=1, return_inverse=True)
        joined = []
        for kernel_id, user_id in pairs.T.tolist():
            user_part = (
                [USER, *self._table.get_addresses(user_id)] if user_id >= 0 else [TRUNCATION_MARKER]
            )
            joined.append(self._table.get_addresses(kernel_id) + user_part)
        callchain_ids[rows] = self._table.add_lists(joined)[inverse.ravel()]
