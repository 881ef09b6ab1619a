"""Conversion of kernel callchains, as perf and Sysprof store them, to stacks of location ids.

A callchain lists addresses leaf first. Context markers give the address space of those that follow:

    KERNEL, ffffffff816fa1a3, ffffffff8100013e, USER, 7f1c2e8f82ad, 55d0c0de11a3
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.parallel import prefetch_items
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.frames import KERNEL_ENTRY, TRUNCATED_ROOT, make_unknown_frame

# The kernel's `PERF_CONTEXT_*` values, which are small negative numbers stored as uint64.
HYPERVISOR = (1 << 64) - 32
KERNEL = (1 << 64) - 128
USER = (1 << 64) - 512
USER_DEFERRED = (1 << 64) - 640
GUEST = (1 << 64) - 2048
GUEST_KERNEL = (1 << 64) - 2176
GUEST_USER = (1 << 64) - 2560
TRUNCATION_MARKER = (1 << 64) - 4064
"""A marker defined by proftools, which ends a callchain whose root is missing."""
_MARKER_COUNT = 4095
_MIN_MARKER = np.uint64((1 << 64) - _MARKER_COUNT)

# The ids of address spaces that belong to no process. Those of processes are not negative.
KERNEL_SPACE, TRUNCATED_SPACE, ENTRY_SPACE, HYPERVISOR_SPACE, GUEST_SPACE = range(-1, -6, -1)
MARKER_FRAME_BY_SPACE = frozendict(
    {
        ENTRY_SPACE: KERNEL_ENTRY,
        TRUNCATED_SPACE: TRUNCATED_ROOT,
        HYPERVISOR_SPACE: make_unknown_frame("[hypervisor]", "kernel"),
        GUEST_SPACE: make_unknown_frame("[guest]", "other"),
    }
)
"""The one frame that represents all addresses of each space that cannot be symbolized."""
_PROCESS_SPACE, _NOT_A_MARKER = 0, 1

_FRAMES_PER_BLOCK = 1 << 17


def _build_marker_table() -> IntArray:
    """Return the space that each marker selects, indexed by the marker minus `_MIN_MARKER`."""
    # A corrupt frame pointer can yield any value, so undefined markers are treated as addresses.
    spaces = np.full(_MARKER_COUNT, _NOT_A_MARKER, np.int32)
    for marker, space in (
        (USER, _PROCESS_SPACE),
        (KERNEL, KERNEL_SPACE),
        (TRUNCATION_MARKER, TRUNCATED_SPACE),
        (HYPERVISOR, HYPERVISOR_SPACE),
        (GUEST, GUEST_SPACE),
        (GUEST_KERNEL, GUEST_SPACE),
        (GUEST_USER, GUEST_SPACE),
    ):
        spaces[marker - int(_MIN_MARKER)] = space
    return spaces


_SPACE_BY_MARKER = _build_marker_table()


class LocationTable(NamedTuple):
    """Distinct code locations, as columns."""

    address: IntArray
    space: IntArray
    """An id from `ProcessMaps.find_space_ids`, or one of the negative `*_SPACE` constants."""
    is_return_address: BoolArray
    """Whether the address is a return address, which is just after its call instruction."""


def intern_locations(
    values: IntArray,
    offsets: IntArray,
    chains_in_spaces: ColumnHashTable,
    keep_markers: bool = False,
) -> tuple[LocationTable, IntArray, IntArray]:
    """Return the distinct locations, the location ids of all stacks, and the stacks' offsets.

    Callchain `i` is the uint64 array `values[offsets[i]:offsets[i + 1]]`. There is one stack for
    each (callchain id, space id) key of `chains_in_spaces`. Stacks are root first and contain no
    context markers, but `keep_markers` adds a location in `ENTRY_SPACE` at each kernel entry.
    """
    callchain_ids, space_ids = chains_in_spaces.get_key_columns()
    starts = offsets[callchain_ids]
    lengths = offsets[callchain_ids + 1] - starts
    input_offsets = lengths_to_offsets(lengths)
    frame_count = input_offsets[-1]
    block_starts = np.searchsorted(input_offsets, np.arange(0, frame_count, _FRAMES_PER_BLOCK))
    location_ids, depths = np.empty(frame_count, np.int32), np.empty_like(lengths)

    def iterate_blocks() -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the addresses and contexts of each block of callchains, and fill in `depths`."""
        for first_row, end_row in pairwise(sorted({0, *block_starts.tolist(), len(lengths)})):
            # The rows are in reverse order, so reversing the whole block puts each root first.
            rows = np.arange(end_row - 1, first_row - 1, -1)
            addresses = values.take(concatenate_ranges(starts[rows], lengths[rows]))
            block_offsets = lengths_to_offsets(lengths[rows])
            contexts, removed = _compute_contexts(
                addresses, block_offsets, space_ids[rows], keep_markers=keep_markers
            )
            depths[rows] = lengths[rows] - np.diff(np.searchsorted(removed, block_offsets))
            keep_mask = np.ones(len(addresses), bool)
            keep_mask[removed] = False
            yield addresses[keep_mask], contexts[keep_mask]

    table, id_count = ColumnHashTable(np.uint64, np.int32), 0
    for addresses, contexts in prefetch_items(iterate_blocks()):
        location_ids[id_count : id_count + len(addresses)] = table.add(addresses, contexts)[::-1]
        id_count += len(addresses)
    addresses, contexts = table.get_key_columns()
    locations = LocationTable(addresses, contexts >> 1, (contexts & 1).astype(bool))
    return locations, location_ids[:id_count], lengths_to_offsets(depths)


def _compute_contexts(
    addresses: IntArray, offsets: IntArray, space_ids: IntArray, *, keep_markers: bool
) -> tuple[IntArray, IntArray]:
    """Return the context of each entry of `addresses`, and the indices of the markers to remove.

    A context is twice the space id, plus 1 for a return address. `offsets` delimits the
    callchains, and `space_ids` gives the user address space of each.
    """
    marker_indices = np.flatnonzero(addresses >= _MIN_MARKER)
    marker_spaces = _SPACE_BY_MARKER[addresses[marker_indices] - _MIN_MARKER]
    is_marker = marker_spaces != _NOT_A_MARKER
    marker_indices, marker_spaces = marker_indices[is_marker], marker_spaces[is_marker]
    marker_rows = np.searchsorted(offsets, marker_indices, "right") - 1
    is_user_marker = marker_spaces == _PROCESS_SPACE
    # A run of one space starts at each callchain, in the process's space, and at each marker.
    run_starts = np.insert(offsets[:-1], marker_rows + 1, marker_indices)
    selected_spaces = np.where(is_user_marker, space_ids[marker_rows], marker_spaces)
    run_spaces = np.insert(space_ids, marker_rows + 1, selected_spaces)
    run_lengths = np.diff(run_starts, append=len(addresses))
    contexts = np.repeat((2 * run_spaces + 1).astype(np.int32), run_lengths)
    # The first address of a run is an instruction pointer, not a return address.
    contexts[run_starts[run_lengths > 0]] &= ~1
    contexts[marker_indices[marker_indices + 1 < len(addresses)] + 1] &= ~1
    is_retained = marker_spaces == TRUNCATED_SPACE
    if keep_markers:
        is_kernel_entry = is_user_marker & (marker_indices > offsets[marker_rows])
        is_kernel_entry &= contexts[marker_indices - 1] >> 1 == KERNEL_SPACE
        contexts[marker_indices[is_kernel_entry]] = 2 * ENTRY_SPACE
        is_retained |= is_kernel_entry
    return contexts, marker_indices[~is_retained]
