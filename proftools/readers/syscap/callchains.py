"""Storage of the distinct callchains in a Sysprof capture's samples and allocations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.arrays.columns import iterate_groups
from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.readers.syscap.compressed_array import CompressedArray
from proftools.readers.syscap.digest_interner import DigestInterner
from proftools.readers.syscap.records import SyscapBatch


class CallchainBlock(NamedTuple):
    """Callchains with consecutive ids."""

    first_id: int
    callchains: RaggedArray
    """Row `i` holds the addresses of callchain `first_id + i`, leaf first."""
    rows: IntArray
    """The indices of the samples that have one of these callchains."""


class _StoredBlock(NamedTuple):
    first_id: int
    addresses: CompressedArray
    depths: IntArray


class CallchainStore:
    """Assigns ids to distinct callchains, and stores them in blocks of compressed addresses."""

    def __init__(self, byte_order: str) -> None:
        self._dtype = np.dtype(byte_order + "u8")
        self._blocks: list[_StoredBlock] = []
        self._callchain_count = 0
        self._interner = DigestInterner()
        self._start_block()

    def add_callchains(self, batch: SyscapBatch, offset: int, depths: IntArray) -> IntArray:
        """Return the id of each record's callchain: `depths[i]` addresses at byte `offset`."""
        if self._block_entry_count > limits.SYSCAP_BLOCK_ENTRIES:
            self._finish_block()
        starts = batch.starts + offset
        ids, new_indices = self._interner.intern(batch.buffer.data, starts, starts + 8 * depths)
        entry_indices = concatenate_ranges(starts[new_indices] // 8, depths[new_indices])
        addresses = batch.buffer.view(self._dtype)[entry_indices].astype(np.uint64, copy=False)
        self._addresses.append(addresses)
        self._depths.append(depths[new_indices].astype(np.uint16))
        self._callchain_count += len(new_indices)
        self._block_entry_count += len(addresses)
        return ids

    def close(self) -> None:
        """Free the interner. Nothing can be added afterward."""
        self._finish_block()
        del self._interner

    def drain_blocks(self, callchain_ids: IntArray) -> Iterator[CallchainBlock]:
        """Yield and release the blocks that contain `callchain_ids`, the id of each sample."""
        first_ids = [block.first_id for block in self._blocks]
        block_indices = np.searchsorted(first_ids, callchain_ids, "right") - 1
        block_indices = block_indices.astype(np.min_scalar_type(len(first_ids)))
        block_by_index = dict(enumerate(self._blocks))
        self._blocks.clear()
        for block_index, rows in iterate_groups(block_indices):
            first_id, addresses, depths = block_by_index.pop(block_index)
            callchains = RaggedArray(addresses.decompress(), lengths_to_offsets(depths))
            yield CallchainBlock(first_id, callchains, rows)

    def _start_block(self) -> None:
        self._addresses: list[IntArray] = []
        self._depths: list[IntArray] = []
        self._block_first_id, self._block_entry_count = self._callchain_count, 0

    def _finish_block(self) -> None:
        """Store the current block, if it is not empty."""
        if self._callchain_count > self._block_first_id:
            addresses = CompressedArray(np.concatenate(self._addresses))
            depths = np.concatenate(self._depths)
            self._blocks.append(_StoredBlock(self._block_first_id, addresses, depths))
            self._start_block()
