"""The queue between the thread that reads the ring buffers and the one that decodes the records."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple
lazy from tempfile import TemporaryFile

_MAX_MEMORY_BYTES = 64 << 20
_MAX_FILE_BYTES = 4 << 30
_MERGED_ROUND_BYTES = 4 << 20


class _FileRange(NamedTuple):
    offset: int
    size: int


class Backlog:
    """A queue of rounds, each of which has the records of one pass over all ring buffers.

    Unwinding can be slower than sampling, so rounds that exceed the memory limit are stored in an
    unnamed temporary file. One thread may put while another one pops.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self._rounds: deque[bytes | _FileRange] = deque()
        self._files = cleanup.enter_context(ExitStack())
        self._descriptor: int | None = None
        self._file_offset, self._file_capacity = 0, _MAX_FILE_BYTES
        # Each of these totals is written by only one thread.
        self._pushed_memory_bytes = self._popped_memory_bytes = 0
        self._pushed_file_bytes = self._popped_file_bytes = 0

    @property
    def _is_memory_full(self) -> bool:
        return self._pushed_memory_bytes - self._popped_memory_bytes >= _MAX_MEMORY_BYTES

    def empty(self) -> bool:
        return not self._rounds

    def full(self) -> bool:
        """Return whether the next round would exceed the limits of both the memory and the file."""
        return self._is_memory_full and self._get_file_offset() >= self._file_capacity

    def _get_file_offset(self) -> int:
        """Return the offset for the next round, which is 0 again once the file has been read."""
        return self._file_offset if self._pushed_file_bytes > self._popped_file_bytes else 0

    def put(self, records: bytes, /) -> None:
        if self._is_memory_full and (file_range := self._write_round(records)):
            self._pushed_file_bytes += file_range.size
            self._rounds.append(file_range)
        else:
            self._pushed_memory_bytes += len(records)
            self._rounds.append(records)

    def _write_round(self, records: bytes) -> _FileRange | None:
        """Write `records` to the file. After a failure, return None and lower its capacity."""
        offset = self._get_file_offset()
        try:
            if self._descriptor is None:
                file = self._files.enter_context(TemporaryFile(prefix="proftools-"))  # noqa: SIM115
                self._descriptor = file.fileno()
            written_bytes = os.pwrite(self._descriptor, records, offset)
        except OSError:
            written_bytes = 0
        if written_bytes < len(records):
            self._file_capacity = offset
            return None
        self._file_offset = offset + written_bytes
        return _FileRange(offset, written_bytes)

    def pop_rounds(self) -> Iterator[list[bytes]]:
        """Remove the queued rounds, and yield them in groups, since decoding has a fixed cost."""
        chunks: list[bytes] = []
        byte_count = 0
        for remaining_count in reversed(range(len(self._rounds))):
            chunks.append(self._pop_round())
            byte_count += len(chunks[-1])
            if byte_count >= _MERGED_ROUND_BYTES or remaining_count == 0:
                yield chunks
                chunks, byte_count = [], 0

    def _pop_round(self) -> bytes:
        entry = self._rounds.popleft()
        if isinstance(entry, bytes):
            self._popped_memory_bytes += len(entry)
            return entry
        assert self._descriptor is not None
        records = os.pread(self._descriptor, entry.size, entry.offset)
        self._popped_file_bytes += entry.size
        return records
