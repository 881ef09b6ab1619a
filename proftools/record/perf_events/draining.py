"""Copying of records out of the ring buffers.

This module may run in a subinterpreter, so it imports only the standard library.
"""

import mmap
import select
import struct
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

# Indices of data_head and data_tail in the first page, as 64-bit words.
DATA_HEAD_INDEX, _DATA_TAIL_INDEX = 128, 129
_POLL_TIMEOUT_MS = 50
# The type and the size in a record's header, as one little-endian word.
_TYPE_MASK, _SIZE_SHIFT = (1 << 32) - 1, 48
_RECORD_SAMPLE = 9
_WORD = struct.Struct("Q")


class RoundQueue(Protocol):
    """Receives rounds, each of which has the records of one pass over all ring buffers."""

    def full(self) -> bool: ...
    def put(self, records: bytes, /) -> None: ...


def drain_rings(
    rings: Sequence[tuple[int, int]], stack_bytes: int, stop_descriptor: int, queue: RoundQueue
) -> None:
    """Put the records of `rings` into `queue`, until `stop_descriptor` is readable.

    Each ring is a descriptor and a size. `stack_bytes` is the size of a sample's stack copy, or 0.
    The first round is empty, and signals that reading has started.
    """
    with ExitStack() as cleanup:
        mappings = [_RingMapping(descriptor, size, cleanup) for descriptor, size in rings]
        poller = select.poll()
        for descriptor in (stop_descriptor, *(descriptor for descriptor, _ in rings)):
            poller.register(descriptor, select.POLLIN)
        queue.put(b"")
        is_stopping = False
        while not is_stopping:
            is_stopping = stop_descriptor in dict(poller.poll(_POLL_TIMEOUT_MS))
            if queue.full() and not is_stopping:
                # The ring buffers fill, and the kernel counts the lost records.
                continue
            if records := b"".join([mapping.read_records(stack_bytes) for mapping in mappings]):
                queue.put(records)


class _RingMapping:
    """A mapping of the ring buffer of `descriptor`, which has `size` bytes after its first page."""

    def __init__(self, descriptor: int, size: int, cleanup: ExitStack) -> None:
        self._size = size
        mapped = cleanup.enter_context(mmap.mmap(descriptor, mmap.PAGESIZE + size, trackfd=False))
        self._bytes = cleanup.enter_context(memoryview(mapped))
        # This view accesses head and tail atomically.
        self._words = cleanup.enter_context(self._bytes.cast("Q"))
        self._barrier_lock = threading.Lock()
        self._barrier_lock.acquire()

    def read_records(self, stack_bytes: int) -> bytes:
        """Consume and return the new records, whose stack copies have `stack_bytes`, or 0."""
        head, tail = self._words[DATA_HEAD_INDEX], self._words[_DATA_TAIL_INDEX]
        self._order_memory_accesses()
        start = mmap.PAGESIZE + tail % self._size
        end = start + head - tail
        view = self._bytes[start:end]
        if wrapped := self._bytes[mmap.PAGESIZE : max(0, end - self._size)]:
            view = memoryview(b"".join((view, wrapped)))
        records = trim_stack_copies(view, stack_bytes) if stack_bytes else bytes(view)
        self._order_memory_accesses()
        self._words[_DATA_TAIL_INDEX] = head
        return records

    def _order_memory_accesses(self) -> None:
        """Act as a memory barrier, which AArch64 needs between the records and head or tail.

        Python has no barrier, but a release followed by an acquire orders all accesses there.
        """
        self._barrier_lock.release()
        self._barrier_lock.acquire()


def trim_stack_copies(records: memoryview, stack_bytes: int) -> bytes:
    """Return `records` without the unused part of each stack copy of `stack_bytes`.

    The kernel always reserves that size, of which a shallow stack uses a small fraction.
    """
    parts: list[bytes | memoryview] = []
    words = records.cast("Q")
    # These are indices into `words`. A sample ends with: u64 size, the stack, u64 used size.
    start = copied_end = 0
    word_count, stack_words = len(words), stack_bytes // 8
    while start < word_count:
        header = words[start]
        end = start + (header >> _SIZE_SHIFT) // 8
        size_index = end - stack_words - 2
        if (
            size_index > start
            and header & _TYPE_MASK == _RECORD_SAMPLE
            and words[size_index] == stack_bytes
        ):
            # A size of 0 would mean that the used size is absent.
            used_words = max(1, (words[end - 1] + 7) // 8)
            header -= 8 * (stack_words - used_words) << _SIZE_SHIFT
            parts += (
                words[copied_end:start],
                _WORD.pack(header),
                words[start + 1 : size_index],
                _WORD.pack(8 * used_words),
                words[size_index + 1 : size_index + 1 + used_words],
            )
            copied_end = end - 1
        start = end
    return b"".join((*parts, words[copied_end:]))
