"""Splitting of a Sysprof capture into batches of records."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.interning import BUFFER_PADDING_BYTES
from proftools.arrays.types import ByteArray, IntArray
from proftools.errors import InputError
from proftools.formats import syscap
from proftools.model.names import decode_c_string
from proftools.readers.common.source import InputStream

# Offsets of the fields in a record's header.
LENGTH_OFFSET, PID_OFFSET, TIME_OFFSET, TYPE_OFFSET = 0, 4, 8, 16

_BATCH_BYTES = 1 << 21
_MAX_RECORD_BYTES = 1 << 16


class SyscapRecord(NamedTuple):
    """One record, for the types that are rare enough to be parsed one at a time."""

    file_offset: int
    type: int
    cpu: int
    pid: int
    time: int
    body: bytes


class SyscapBatch(NamedTuple):
    """Complete records in one buffer."""

    buffer: ByteArray
    file_offset: int
    """The offset of `buffer` in the file."""
    starts: IntArray
    """The offset of each record in `buffer`."""
    byte_order: str

    def select_records(self, mask: IntArray) -> SyscapBatch:
        """Return a batch of the records in `mask`, which shares the buffer."""
        return self._replace(starts=self.starts[mask])

    def read_field(self, offset: int, type_code: str) -> IntArray:
        """Return the number of numpy type `type_code` at byte `offset` of each record."""
        dtype = np.dtype(self.byte_order + type_code)
        values: IntArray = self.buffer.view(dtype)[(self.starts + offset) // dtype.itemsize]
        return values.astype(type_code, copy=False)

    def iterate_records(self) -> Iterator[SyscapRecord]:
        """Yield each record with a copy of its body."""
        header, view = struct.Struct(self.byte_order + syscap.RECORD_HEADER), self.buffer.data
        for start in self.starts.tolist():
            length, cpu, pid, time, record_type = header.unpack_from(view, start)
            body = bytes(view[start + header.size : start + length])
            yield SyscapRecord(self.file_offset + start, record_type, cpu, pid, time, body)


class RecordReader:
    """Reads a capture's header and records, and reports corruption with its file offset."""

    def __init__(self, source: InputStream) -> None:
        self._source = source
        header = source.read(syscap.FILE_HEADER_BYTES)
        magic = header[:4]
        if syscap.MAGIC not in (int.from_bytes(magic, "little"), int.from_bytes(magic, "big")):
            raise source.make_error(
                f"is not a Sysprof capture: it starts with {magic!r}; omit -f to detect the format"
            )
        if len(header) < syscap.FILE_HEADER_BYTES:
            raise source.make_error(
                f"is truncated at byte {len(header)}, inside the capture's header; record it again"
            )
        is_little_endian = header[5] & 1
        self.byte_order = "<" if is_little_endian else ">"
        _, _, _, start_time, _, _ = struct.unpack(self.byte_order + syscap.FILE_HEADER, header)
        self.wall_clock_start = decode_c_string(start_time)
        self.truncation_offset: int | None = None
        """The offset at which the complete records end, if that is before the end of the file."""

    def make_error(self, offset: int, problem: str) -> InputError:
        """Return an error that reports `problem` at the file offset `offset`."""
        return self._source.make_error(
            f"is corrupt at byte {offset}: {problem}; record it again, "
            f"or keep the preceding part with: head -c {offset}"
        )

    def unpack_body(self, layout: str, record: SyscapRecord) -> tuple[Any, ...]:
        """Return the fields of the `struct` format `layout` in `record`, then the remainder."""
        size = struct.calcsize(self.byte_order + layout)
        self.check_body_size(record, size)
        return *struct.unpack_from(self.byte_order + layout, record.body), record.body[size:]

    def check_body_size(self, record: SyscapRecord, min_size: int) -> None:
        """Raise an error if the body of `record` has fewer than `min_size` bytes."""
        if min_size > len(record.body):
            type_name = syscap.RecordType(record.type).name.lower().replace("_", " ")
            raise self.make_error(
                record.file_offset,
                f"the {type_name} record needs at least {min_size:,} bytes of content, "
                f"got {len(record.body):,}",
            )

    def iterate_batches(self) -> Iterator[SyscapBatch]:
        """Yield all complete records, each batch in a new buffer, and set `truncation_offset`."""
        file_size = self._source.size or _BATCH_BYTES
        capacity = min(_BATCH_BYTES, file_size // 8 * 8 + _MAX_RECORD_BYTES)
        buffer = np.zeros(capacity + BUFFER_PADDING_BYTES, np.uint8)
        offset, size = syscap.FILE_HEADER_BYTES, 0
        while byte_count := self._source.read_into(buffer.data[size:capacity]):
            size += byte_count
            starts, end, invalid_length = self._find_record_starts(buffer, size)
            yield SyscapBatch(buffer, offset, starts, self.byte_order)
            if invalid_length is not None:
                # After a system crash, a file can end in zeroed blocks that were never written.
                if buffer[end:size].any() or not self._is_remainder_zero():
                    raise self.make_error(offset + end, f"invalid record length {invalid_length}")
                self.truncation_offset = offset + end
                return
            remainder, buffer = buffer[end:size], np.empty_like(buffer)
            buffer[: len(remainder)] = remainder
            offset, size = offset + end, size - end
        if size:
            self.truncation_offset = offset

    def _find_record_starts(self, buffer: ByteArray, size: int) -> tuple[IntArray, int, int | None]:
        """Return the offsets of the complete records in `buffer[:size]`, and where they end.

        The third value is the length field found at that end if it is invalid, and otherwise None.
        """
        # Records are aligned to 8 bytes, so the loop counts in 8-byte slots.
        slot_count = size // 8
        lengths = buffer[: 8 * slot_count].view(self.byte_order + "u2")[::4].astype(np.uint16)
        steps = (lengths >> 3).astype(np.int32)
        # An invalid length steps past the buffer, so the loop needs only one condition.
        is_invalid = (lengths < syscap.RECORD_HEADER_BYTES) | (lengths & 7 != 0)
        steps[is_invalid] = slot_count + 1
        step_view, starts, slot = steps.data, [], 0
        while slot < slot_count:
            starts.append(slot)
            slot += step_view[slot]
        invalid_length = None
        if slot > slot_count:
            slot = starts.pop()
            if is_invalid[slot]:
                invalid_length = int(lengths[slot])
        return 8 * np.array(starts, np.int64), 8 * slot, invalid_length

    def _is_remainder_zero(self) -> bool:
        """Consume the rest of the input, and return whether all its bytes are zero."""
        while chunk := self._source.read(_BATCH_BYTES):
            if chunk.count(0) < len(chunk):
                return False
        return True
