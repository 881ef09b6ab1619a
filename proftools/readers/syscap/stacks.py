"""Conversion of a Sysprof capture's callchains to stacks of frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.arrays.growable import GrowableArray
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.heap import trim_heap
from proftools.arrays.parallel import prefetch_items
from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.errors import InputError
from proftools.model.frames import Frame, intern_frame_lists
from proftools.model.stacks import FrameExpansion, Stacks
from proftools.readers.syscap.compressed_array import CompressedArray
from proftools.readers.syscap.decoder import DecodedCapture
from proftools.readers.syscap.digest_interner import DigestInterner
from proftools.symbols.address_space.callchains import (
    ENTRY_SPACE,
    KERNEL_SPACE,
    USER,
    LocationTable,
    intern_locations,
)

# The id of the first location, the synthetic frame at the transition into the kernel.
_KERNEL_ENTRY_ID = 0
# With fewer blocks, the freed memory is too small to be worth returning.
_MIN_TRIM_BLOCKS = 16


class LocationFrames(NamedTuple):
    """The result of symbolizing a table of locations."""

    frame_lists: Sequence[Sequence[Frame]]
    """Each list has the outermost frame first."""
    list_ids: IntArray
    """The index into `frame_lists` for each location."""


class _LocationBlock(NamedTuple):
    """Consecutive stacks, as concatenated location ids and the depth of each stack."""

    location_ids: CompressedArray
    depths: IntArray
    has_kernel_entry: bool


def build_stacks(
    capture: DecodedCapture,
    view_by_row: IntArray,
    symbolize: Callable[[LocationTable], LocationFrames],
) -> tuple[list[Frame], Stacks, IntArray]:
    """Return the frames, the distinct stacks without samples, and the stack id of each capture row.

    The locations passed to `symbolize` have ids from `view_by_row` in their `space` column.
    """
    locations, blocks, stack_by_row = _collect_locations(capture, view_by_row)
    frame_lists, list_ids = symbolize(locations)
    if len(blocks) >= _MIN_TRIM_BLOCKS:
        trim_heap()
    has_kernel_entry = any(block.has_kernel_entry for block in blocks)
    if not has_kernel_entry:
        # Expansion is fastest if no list is empty, so the unused entry borrows another's list.
        list_ids[_KERNEL_ENTRY_ID] = list_ids[-1]
    used_list_ids = list_ids if has_kernel_entry else list_ids[_KERNEL_ENTRY_ID + 1 :]
    use_counts = np.bincount(used_list_ids, minlength=len(frame_lists)).tolist()
    frames, frame_id_lists = intern_frame_lists(
        frame_list if use_count else ()
        for frame_list, use_count in zip(frame_lists, use_counts, strict=True)
    )
    expansion = FrameExpansion(frame_id_lists, list_ids)
    stacks, stack_ids = _deduplicate_stacks(prefetch_items(_expand_blocks(blocks, expansion)))
    return frames, Stacks(*stacks, (), ()), stack_ids[stack_by_row]


def _collect_locations(
    capture: DecodedCapture, view_by_row: IntArray
) -> tuple[LocationTable, deque[_LocationBlock], IntArray]:
    """Return the distinct locations of `capture`, stacks of their ids, and each row's stack."""
    # The key is an address and a context: twice the view id, plus 1 for a return address.
    location_table = ColumnHashTable(np.uint64, np.int32)
    location_table.add(np.array([USER], np.uint64), np.array([2 * ENTRY_SPACE], np.int32))
    blocks: deque[_LocationBlock] = deque()
    stack_by_row, stack_count = np.empty(len(view_by_row), np.int32), 0
    for block in capture.callchains.drain_blocks(capture.rows.callchain):
        stack_table = ColumnHashTable(np.int32, np.int32)
        callchain_indices = capture.rows.callchain[block.rows] - block.first_id
        stack_by_row[block.rows] = stack_count + stack_table.add(
            callchain_indices, view_by_row[block.rows]
        )
        locations, local_ids, offsets = intern_locations(
            block.callchains.values, block.callchains.offsets, stack_table, keep_markers=True
        )
        global_ids = location_table.add(
            locations.address, 2 * locations.space + locations.is_return_address
        )
        global_ids = global_ids.astype(np.min_scalar_type(global_ids.max(initial=0)))
        # A kernel thread has no user frames, so the kernel entry is inserted as its root.
        starts, depths = offsets[:-1], np.diff(offsets)
        has_kernel_root = depths > 0
        root_ids = local_ids[starts[has_kernel_root]]
        has_kernel_root[has_kernel_root] = locations.space[root_ids] == KERNEL_SPACE
        location_ids = np.insert(global_ids[local_ids], starts[has_kernel_root], _KERNEL_ENTRY_ID)
        has_kernel_entry = bool((location_ids == _KERNEL_ENTRY_ID).any())
        blocks.append(
            _LocationBlock(
                CompressedArray(location_ids), depths + has_kernel_root, has_kernel_entry
            )
        )
        stack_count += len(depths)
    addresses, contexts = location_table.get_key_columns()
    return (
        LocationTable(addresses, contexts >> 1, (contexts & 1).astype(bool)),
        blocks,
        stack_by_row,
    )


def _deduplicate_stacks(blocks: Iterable[RaggedArray]) -> tuple[RaggedArray, IntArray]:
    """Return the distinct stacks in `blocks`, and the index into them of each stack in `blocks`."""
    interner = DigestInterner()
    frame_ids, depths, stack_ids = (GrowableArray(np.int32) for _ in range(3))
    for block in blocks:
        block_depths, byte_offsets = block.lengths, block.offsets * block.values.itemsize
        if (max_depth := block_depths.max(initial=0)) > limits.MAX_STACK_DEPTH:
            raise InputError(
                f"a stack of {max_depth:,} frames is deeper than the limit of "
                f"{limits.MAX_STACK_DEPTH:,}; write the capture again with --depth"
            )
        ids, new_rows = interner.intern(block.values.data, byte_offsets[:-1], byte_offsets[1:])
        is_new = np.zeros(block.row_count, bool)
        is_new[new_rows] = True
        frame_ids.extend(block.values[np.repeat(is_new, block_depths)])
        depths.extend(block_depths[new_rows])
        stack_ids.extend(ids)
    return RaggedArray(frame_ids.finish(), lengths_to_offsets(depths.finish())), stack_ids.finish()


def _expand_blocks(
    blocks: deque[_LocationBlock], expansion: FrameExpansion
) -> Iterator[RaggedArray]:
    """Remove each of `blocks` in turn, to free its memory, and yield its stacks of frame ids."""
    while blocks:
        block = blocks.popleft()
        location_ids = block.location_ids.decompress()
        offsets = expansion.compute_offsets(location_ids, block.depths)
        if offsets[-1] > limits.MAX_SYSCAP_FRAMES_PER_BLOCK:
            raise InputError(
                f"a capture's deep stacks expand to {offsets[-1]:,} frames, more than the limit of "
                f"{limits.MAX_SYSCAP_FRAMES_PER_BLOCK:,} frames; "
                "write it again with --depth or as pprof"
            )
        yield RaggedArray(expansion.expand_entries(location_ids), offsets)
