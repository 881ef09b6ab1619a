"""Serialization of the records of a Sysprof capture, in little-endian byte order."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.formats import syscap
from proftools.formats.syscap import RecordType
from proftools.model.profile import Counter, Mark

_FORMAT_VERSION = 1
_LITTLE_ENDIAN_FLAG = 1
_WORD_BYTES = 8
_CHUNK_BYTES = 16000
_MAX_TEXT_BYTES = 60000
_SAMPLE_HEADER_WORDS = 4
_UNKNOWN_CPU = -1
_UNKNOWN_CPU_BITS = (_UNKNOWN_CPU & 0xFFFF) << 16
# A group of counter values has eight ids and eight values. Only the first of each is used.
_DOUBLE_VALUE_GROUP = struct.Struct("<I28xd56x")
_INTEGER_VALUE_GROUP = struct.Struct("<I28xq56x")


def encode_c_string(text: str, max_bytes: int | None = None) -> bytes:
    """Encode `text` as NUL-terminated UTF-8, truncated to `max_bytes` at a character boundary."""
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    if max_bytes is not None and len(data) >= max_bytes:
        data = data[: max_bytes - 1].decode(errors="ignore").encode()
    return data + b"\0"


def pack_file_header(start_date: str, start_time: int, end_time: int) -> bytes:
    """Pack the file header. `start_date` is ISO 8601, and the times are nanoseconds."""
    return struct.pack(
        "<" + syscap.FILE_HEADER,
        syscap.MAGIC,
        _FORMAT_VERSION,
        _LITTLE_ENDIAN_FLAG,
        encode_c_string(start_date, 64),
        start_time,
        end_time,
    )


def _pack_record(record_type: RecordType, time: int, body: bytes = b"", pid: int = -1) -> bytes:
    """Pack a record header and `body`, padded to a multiple of the word size."""
    body += bytes(-len(body) % _WORD_BYTES)
    length = syscap.RECORD_HEADER_BYTES + len(body)
    return (
        struct.pack("<" + syscap.RECORD_HEADER, length, _UNKNOWN_CPU, pid, time, record_type) + body
    )


def pack_process(time: int, pid: int, name: str) -> bytes:
    """Pack the record that gives the process `pid` its `name`."""
    return _pack_record(RecordType.PROCESS, time, encode_c_string(name, _MAX_TEXT_BYTES), pid)


def pack_mapping(time: int, pid: int, start: int, end: int, offset: int, path: str) -> bytes:
    """Pack the record that maps `path`, from the file `offset`, at `start` to `end` in `pid`."""
    body = struct.pack("<" + syscap.MAP, start, end, offset, 0)
    return _pack_record(RecordType.MAP, time, body + encode_c_string(path, _MAX_TEXT_BYTES), pid)


def pack_embedded_file(time: int, path: str, data: bytes) -> Iterator[bytes]:
    """Yield the records that embed `data` as the file `path`."""
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        is_last = start + _CHUNK_BYTES >= len(data)
        header = struct.pack("<" + syscap.FILE_CHUNK, is_last, len(chunk), path.encode())
        yield _pack_record(RecordType.FILE_CHUNK, time, header + chunk)
    # After a chunk of a file other than the requested one, Sysprof 3.46 skips one record.
    yield _pack_record(RecordType.TIMESTAMP, time)


def _encode_mark_texts(mark: Mark) -> tuple[bytes, bytes, bytes]:
    return (
        encode_c_string(mark.group, 24),
        encode_c_string(mark.name, 40),
        encode_c_string(mark.message, _MAX_TEXT_BYTES),
    )


def is_mark_lossless(mark: Mark) -> bool:
    """Return whether a mark record can store the strings of `mark` unchanged."""
    stored_texts = [text[:-1].decode() for text in _encode_mark_texts(mark)]
    return stored_texts == [mark.group, mark.name, mark.message]


def pack_mark(mark: Mark) -> bytes:
    """Pack the record for `mark`, truncating strings that exceed their fields."""
    group, name, message = _encode_mark_texts(mark)
    body = struct.pack("<" + syscap.MARK, mark.duration, group, name) + message
    return _pack_record(RecordType.MARK, mark.start, body)


def pack_counters(time: int, counters: Sequence[Counter]) -> Iterator[bytes]:
    """Yield a definition record at `time` and the value records for each of `counters`."""
    array_header = struct.pack("<" + syscap.ARRAY_HEADER, 1)
    for counter_id, counter in enumerate(counters, 1):
        is_double = np.asarray(counter.values).dtype.kind != "i"
        definition = struct.pack(
            "<" + syscap.COUNTER_DEFINITION,
            encode_c_string(counter.category, 32),
            encode_c_string(counter.name, 32),
            encode_c_string(counter.description, 52),
            counter_id.to_bytes(3, "little"),
            is_double,
        )
        yield _pack_record(RecordType.COUNTER_DEFINITIONS, time, array_header + definition)
        value_group = _DOUBLE_VALUE_GROUP if is_double else _INTEGER_VALUE_GROUP
        for value_time, value in zip(counter.times, counter.values, strict=True):
            body = array_header + value_group.pack(counter_id, value)
            yield _pack_record(RecordType.COUNTER_VALUES, value_time, body)


def pack_samples(callchains: RaggedArray, pids: IntArray, tids: IntArray, times: IntArray) -> bytes:
    """Pack a sample record for each row of `callchains`, `pids`, `tids` and `times`."""
    depths = callchains.lengths
    word_offsets = lengths_to_offsets(depths + _SAMPLE_HEADER_WORDS)
    starts = word_offsets[:-1]
    words = np.empty(word_offsets[-1], "<i8")
    words[starts] = _WORD_BYTES * np.diff(word_offsets) | _UNKNOWN_CPU_BITS | pids << 32
    words[starts + 1] = times
    words[starts + 2] = RecordType.SAMPLE
    words[starts + 3] = depths | tids << 32
    address_indices = concatenate_ranges(starts + _SAMPLE_HEADER_WORDS, depths)
    words[address_indices] = callchains.values.view(np.int64)
    return words.tobytes()
