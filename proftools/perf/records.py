"""Splitting of a byte stream into perf records, and decompression of compressed records.

Each record starts with a header: u32 type, u16 flags called `misc`, u16 size including the header.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from compression import zstd
from typing import NamedTuple

import numpy as np

from proftools.arrays.interning import BUFFER_PADDING_BYTES, gather_fixed_width
from proftools.arrays.types import ByteArray, IntArray
from proftools.errors import InputError

# Record types (PERF_RECORD_*). Those from 64 up are written by perf itself, not by the kernel.
MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2, LOST_SAMPLES = 1, 2, 3, 4, 7, 9, 10, 13
SWITCH, SWITCH_CPU_WIDE, KSYMBOL, CALLCHAIN_DEFERRED = 14, 15, 17, 22
ATTR, TRACING_DATA, BUILD_ID, FINISHED_ROUND, AUXTRACE_INFO, AUXTRACE = 64, 66, 67, 68, 70, 71
EVENT_UPDATE, FEATURE, COMPRESSED, COMPRESSED2 = 78, 80, 81, 83

# The CPU mode in the low bits of `misc`.
MODE_MASK = 7
MODE_UNKNOWN, MODE_KERNEL, MODE_USER, MODE_HYPERVISOR, MODE_GUEST_KERNEL, MODE_GUEST_USER = range(6)

HEADER_BYTES = 8
MAX_RECORD_BYTES = 1 << 16
BATCH_BYTES = 4 << 20

# These records are followed by a payload that their size excludes. Their body starts with the
# payload's length, in this `struct` format.
_PAYLOAD_LENGTH_FORMATS = frozendict({TRACING_DATA: "I", AUXTRACE: "Q"})
_MAX_RECORD_TYPE = 0xFFFF
# Following the headers of records this large on average is faster than scanning their bytes.
_LARGE_RECORD_BYTES = 2048


class CorruptRecordingError(InputError):
    """A malformed recording. The reader prefixes the message with the input's name."""

    def __init__(self, offset: int, problem: str, *, is_decompressed: bool = False) -> None:
        location = f"byte {offset:,}"
        if is_decompressed:
            location += " of its decompressed records"
        super().__init__(
            f"is corrupt at {location}: {problem}; record it again or get another copy"
        )


class RecordBatch(NamedTuple):
    """Complete records in one buffer, with their headers as columns."""

    buffer: ByteArray
    byte_order: str
    starts: IntArray
    """The offset of each record in `buffer`."""
    types: IntArray
    misc_flags: IntArray
    sizes: IntArray
    stream_offset: int
    """The offset of `buffer` in its stream."""
    is_decompressed: bool

    def take(self, rows: IntArray) -> RecordBatch:
        """Return a batch of the records at `rows`, which shares the buffer."""
        return self._replace(
            starts=self.starts[rows],
            types=self.types[rows],
            misc_flags=self.misc_flags[rows],
            sizes=self.sizes[rows],
        )

    def gather_integers(self, offsets: IntArray, count: int = 1, type_code: str = "u8") -> IntArray:
        """Return a matrix of the `count` integers at each of `offsets`, in native byte order."""
        dtype = np.dtype(self.byte_order + type_code)
        values = gather_fixed_width(self.buffer, offsets, dtype.itemsize * count).view(dtype)
        return values.astype(type_code, copy=False)

    def get_body(self, row: int) -> bytes:
        """Return the record at `row` without its header."""
        start = int(self.starts[row])
        return self.buffer[start + HEADER_BYTES : start + int(self.sizes[row])].tobytes()

    def make_error(self, row: int, problem: str) -> CorruptRecordingError:
        """Return an error that reports `problem` at the offset of the record at `row`."""
        offset = self.stream_offset + int(self.starts[row])
        return CorruptRecordingError(offset, problem, is_decompressed=self.is_decompressed)


class RecordSplitter:
    """Splits a stream, given in chunks of any size, into batches of complete records."""

    def __init__(self, byte_order: str, offset: int = 0, *, is_decompressed: bool = False) -> None:
        self._byte_order, self._is_decompressed = byte_order, is_decompressed
        self.offset = offset
        """The stream offset of the first incomplete record."""
        self.has_zero_tail = False
        """Whether the stream ends in zeros, as a file can after a system crash."""
        self.remainder = b""
        """The start of an incomplete record, which the next chunk continues."""
        self._skip_bytes = 0
        self._has_large_records = False
        self._invalid_sizes = [struct.pack(byte_order + "H", size) for size in range(HEADER_BYTES)]

    @property
    def is_incomplete(self) -> bool:
        """Whether the stream so far ends inside a record, or in zeros."""
        return bool(self.remainder or self._skip_bytes or self.has_zero_tail)

    def split(self, *chunks: bytes | bytearray | memoryview) -> RecordBatch:
        """Append `chunks` to the stream, and return the records that are now complete."""
        padded = b"".join((self.remainder, *chunks, bytes(BUFFER_PADDING_BYTES)))
        return self.split_buffer(memoryview(padded), len(padded) - BUFFER_PADDING_BYTES)

    def split_buffer(self, padded: memoryview, size: int) -> RecordBatch:
        """Return the complete records in `padded[:size]`, which must start with `remainder`."""
        buffer = np.frombuffer(padded, np.uint8)
        if self.has_zero_tail:
            starts, end = np.zeros(0, np.int64), 0
        else:
            starts, end = self._find_record_starts(padded, size)
        next_header = padded[end : end + HEADER_BYTES]
        if end + HEADER_BYTES <= size and next_header[6:] in self._invalid_sizes:
            if any(next_header):
                # Include the invalid header, so that `_build_batch` reports it.
                starts = np.append(starts, end)
            else:
                self.has_zero_tail = True
        if self.has_zero_tail and buffer[end:size].any():
            raise CorruptRecordingError(self.offset + end, "a record has size 0")
        batch = self._build_batch(buffer, starts)
        self.remainder = b"" if self.has_zero_tail else bytes(padded[end:size])
        self._skip_bytes = max(0, end - size)
        self._has_large_records = size > _LARGE_RECORD_BYTES * len(starts)
        self.offset += min(end, size)
        return batch

    def _find_record_starts(self, data: memoryview, size: int) -> tuple[IntArray, int]:
        """Return the offsets of the complete records in `data[:size]`, and of the next record."""
        unpack_header = struct.Struct(self._byte_order + "I2xH").unpack_from
        candidates, run_ends = self._find_sample_candidates(data, size)
        # Indexing a memoryview is faster than indexing an array.
        candidate_view, run_end_view = candidates.data, run_ends.data
        is_sample = np.zeros(len(candidates), bool)
        single_starts = []
        offset = self._skip_bytes
        while offset + HEADER_BYTES <= size:
            record_type, record_size = unpack_header(data, offset)
            if record_size < HEADER_BYTES or offset + record_size > size:
                break
            if record_type == SAMPLE:
                first = bisect_left(candidate_view, offset)
                if candidate_view[first] == offset:
                    last = run_end_view[bisect_left(run_end_view, first)]
                    if last > first:
                        is_sample[first:last] = True
                        offset = candidate_view[last]
                        continue
            single_starts.append(offset)
            if length_format := _PAYLOAD_LENGTH_FORMATS.get(record_type):
                layout = self._byte_order + length_format
                record_size += struct.unpack_from(layout, data, offset + HEADER_BYTES)[0]
            offset += record_size
        starts = np.concatenate((np.array(single_starts, np.int64), candidates[is_sample]))
        return np.sort(starts, kind="stable"), offset

    def _find_sample_candidates(self, data: memoryview, size: int) -> tuple[IntArray, IntArray]:
        """Return the aligned offsets that resemble a sample header, and the indices that end a run.

        In a run, each candidate's size leads to the next candidate. If one of them is a record,
        all later ones are, so the caller can skip the run in one step. The last offset is a
        sentinel beyond `size`.
        """
        word_count = 0 if self._has_large_records else size // 8
        values = np.frombuffer(data, self._byte_order + "u4", word_count * 2)
        indices = np.flatnonzero(values[::2] == SAMPLE)
        sizes = values.view(self._byte_order + "u2")[4 * indices + 3]
        starts = np.append(8 * indices, size + MAX_RECORD_BYTES)
        return starts, np.flatnonzero(np.append(starts[:-1] + sizes != starts[1:], values=True))

    def _build_batch(self, buffer: ByteArray, starts: IntArray) -> RecordBatch:
        """Read and validate the headers at `starts` in `buffer`."""
        order = self._byte_order
        layout = [("type", order + "I"), ("misc", order + "H"), ("size", order + "H")]
        headers = gather_fixed_width(buffer, starts, HEADER_BYTES).view(layout)[:, 0]
        types, misc_flags, sizes = (headers[name].astype(np.int64) for name, _ in layout)
        batch = RecordBatch(
            buffer, order, starts, types, misc_flags, sizes, self.offset, self._is_decompressed
        )
        is_invalid = (sizes < HEADER_BYTES) | (types == 0) | (types > _MAX_RECORD_TYPE)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            problem = f"invalid record header with type {types[row]} and size {sizes[row]}"
            raise batch.make_error(row, problem)
        return batch


class RecordDecompressor:
    """Decompresses the one zstd stream that all compressed records form together.

    An inner record may span two compressed records.
    """

    def __init__(self, byte_order: str) -> None:
        self.splitter = RecordSplitter(byte_order, is_decompressed=True)
        self._stream: zstd.ZstdDecompressor | None = None

    def decompress_batch(self, compressed: RecordBatch) -> Iterator[RecordBatch]:
        """Yield the records inside `compressed`, in batches of about `BATCH_BYTES`."""
        pending = bytearray()
        for row in range(len(compressed.starts)):
            for chunk in self._decompress_record(compressed, row):
                pending += chunk
                if len(pending) >= BATCH_BYTES:
                    yield self.splitter.split(pending)
                    pending.clear()
        if pending:
            yield self.splitter.split(pending)

    def _decompress_record(self, compressed: RecordBatch, row: int) -> Iterator[bytes]:
        """Yield the content of the record at `row`, in chunks of at most `BATCH_BYTES`."""
        data = compressed.get_body(row)
        if compressed.types[row] == COMPRESSED2:
            # u64 length, zstd data, padding
            body_offsets = compressed.starts[row : row + 1] + HEADER_BYTES
            length = int(compressed.gather_integers(body_offsets)[0, 0])
            if length > len(data) - 8:
                problem = (
                    f"compressed length {length:,} exceeds a record body of {len(data):,} bytes"
                )
                raise compressed.make_error(row, problem)
            data = data[8 : 8 + length]
        while data or (self._stream and not self._stream.needs_input):
            if self._stream is None:
                self._stream = zstd.ZstdDecompressor()
            try:
                yield self._stream.decompress(data, BATCH_BYTES)
            except zstd.ZstdError as error:
                problem = f"its compressed records are invalid ({error})"
                raise compressed.make_error(row, problem) from None
            data = b""
            if self._stream.eof:
                data, self._stream = self._stream.unused_data, None
