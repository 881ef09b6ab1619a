"""One chunk of a JFR file: a header and a sequence of events, which define their own types.

Each event starts with its size and its type id. Checkpoint events hold the constant pools, to
which other events refer by key. An event is decoded only if its type is requested by name.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.types import IntArray
from proftools.readers.common.byte_cursor import ByteCursor
from proftools.readers.jfr.metadata import read_schema
from proftools.readers.jfr.values import STRING_TYPE, Record, Schema

HEADER = struct.Struct(">4sHHQQQqqqqB3x")

_METADATA_TYPE_ID = 0
_CHECKPOINT_TYPE_ID = 1
_CONTINUATION_BIT = 0x80
_PAYLOAD_MASK = 0x7F
# Keys are unsigned in the pools, and signed in numpy columns.
_KEY_MASK = (1 << 64) - 1
_NANOSECOND_LIMIT = 2.0**62


class ChunkHeader(NamedTuple):
    """The fields of `HEADER`. Offsets count from the start of the chunk."""

    magic: bytes
    major_version: int
    minor_version: int
    size: int
    checkpoint_offset: int
    metadata_offset: int
    start_nanoseconds: int
    duration_nanoseconds: int
    start_ticks: int
    ticks_per_second: int
    state: int
    """0 once the writer has finished the chunk."""


class Chunk:
    """The events in `data`, which is at `file_offset` and ends early if `is_truncated`."""

    def __init__(
        self, header: ChunkHeader, data: bytes, file_offset: int, *, is_truncated: bool
    ) -> None:
        self.is_truncated = is_truncated
        self._header = header
        self._data = data
        self._file_offset = file_offset
        self._pools: dict[str, dict[int, Any]] = defaultdict(dict)
        offsets_by_type_id = self._index_events()
        self.schema = Schema({}, {})
        if metadata_offsets := offsets_by_type_id.get(_METADATA_TYPE_ID):
            # A truncated chunk may have only an earlier version of the metadata.
            offset = header.metadata_offset
            if is_truncated and offset not in metadata_offsets:
                offset = metadata_offsets[-1]
            with self._open_cursor(offset, "metadata") as cursor:
                self.schema = read_schema(cursor)
            for offset in offsets_by_type_id[_CHECKPOINT_TYPE_ID]:
                with self._open_cursor(offset, "checkpoint") as cursor:
                    self._read_checkpoint(cursor)
        elif not is_truncated:
            raise ValueError(f"the chunk at offset {file_offset} has no metadata")
        self._offsets_by_type = {
            name: offsets_by_type_id[type_id]
            for type_id, name in self.schema.type_names.items()
            if type_id > _CHECKPOINT_TYPE_ID and type_id in offsets_by_type_id
        }

    @contextmanager
    def _open_cursor(self, offset: int, description: str) -> Iterator[ByteCursor]:
        """Provide a cursor at `offset`, and add that location to decoding errors."""
        try:
            yield ByteCursor(self._data, offset)
        except (ValueError, LookupError) as error:
            problem = f"undefined name or id {error}" if isinstance(error, KeyError) else error
            location = f"{description} at offset {self._file_offset + offset}"
            raise ValueError(f"{location}: {problem}") from error

    def _index_events(self) -> dict[int, array[int]]:
        """Return the offsets of the complete events of each type id."""
        offsets_by_type_id: dict[int, array[int]] = defaultdict(partial(array, "q"))
        data, offset, end = self._data, HEADER.size, len(self._data)
        cursor = ByteCursor(data)
        while offset < end:
            cursor.offset = offset
            try:
                size, type_id = cursor.read_varint(), cursor.read_varint()
            except IndexError:
                size = type_id = 0
            if not cursor.offset < offset + size <= end:
                if self.is_truncated:
                    break
                raise ValueError(
                    f"event at offset {self._file_offset + offset}: "
                    f"size must be between 3 and {end - offset}, got {size}"
                )
            offsets_by_type_id[type_id].append(offset)
            offset += size
        return offsets_by_type_id

    def _read_checkpoint(self, cursor: ByteCursor) -> None:
        start = cursor.offset
        end = start + cursor.read_varint()
        # Skip the type id, start time, duration, distance to the previous checkpoint, and flags.
        for _ in range(4):
            cursor.read_varint()
        cursor.read_byte()
        for _ in range(cursor.read_count()):
            type_name = self.schema.type_names[cursor.read_varint()]
            pool = self._pools[type_name]
            for _ in range(cursor.read_count()):
                key = cursor.read_varint()
                pool.setdefault(key, self.schema.read_value(cursor, type_name))
        if cursor.offset > end:
            raise ValueError(f"its constants exceed its size of {end - start} bytes")

    def get_constant(self, type_name: str, key: object) -> Record:
        """Return the constant `key` of `type_name`, or an empty record if it is undefined."""
        constant = self._pools[type_name].get(key & _KEY_MASK) if isinstance(key, int) else None
        return constant if isinstance(constant, dict) else {}

    def get_text(self, value: object, type_name: str = STRING_TYPE) -> str:
        """Return the text of `value`: a string, or the key of a constant that wraps one string."""
        if isinstance(value, int) and type_name != STRING_TYPE:
            value = next(iter(self.get_constant(type_name, value).values()), None)
        if isinstance(value, int):
            value = self._pools[STRING_TYPE].get(value)
        return value if isinstance(value, str) else ""

    def has_events(self, type_name: str) -> bool:
        """Return whether the chunk contains an event of `type_name`."""
        return type_name in self._offsets_by_type

    def iterate_events(self, type_name: str) -> Iterator[Record]:
        """Yield each event of `type_name`. For frequent events, `read_columns` is faster."""
        for offset in self._offsets_by_type.get(type_name, ()):
            with self._open_cursor(offset, type_name) as cursor:
                cursor.read_varint()
                cursor.read_varint()
                event = self.schema.read_value(cursor, type_name)
            if isinstance(event, dict):
                yield event

    def read_columns(self, type_name: str, names: Collection[str]) -> dict[str, IntArray]:
        """Return those of the integer fields `names` that the events of `type_name` have."""
        starts = np.array(self._offsets_by_type.get(type_name, ()), np.int64)
        data = np.frombuffer(self._data, np.uint8)
        offsets = starts.copy()
        ends = starts + _read_varints(data, offsets)
        _read_varints(data, offsets)
        columns = {}
        for field in self.schema.fields.get(type_name, ()):
            if field.is_varint:
                values = _read_varints(data, offsets)
                if field.name in names:
                    columns[field.name] = values
            elif field.type_name == "boolean" and not field.is_array:
                offsets += 1
            else:
                for index, offset in enumerate(offsets.tolist()):
                    with self._open_cursor(offset, type_name) as cursor:
                        self.schema.read_field(cursor, field)
                    offsets[index] = cursor.offset
            if (offsets > ends).any():
                offset = self._file_offset + starts[offsets > ends][0]
                raise ValueError(f"{type_name} at offset {offset} ends before {field.name}")
        return columns

    def convert_durations(self, ticks: IntArray) -> IntArray:
        """Convert `ticks` to nanoseconds."""
        nanoseconds = np.rint(ticks * (1e9 / self._header.ticks_per_second))
        if (np.abs(nanoseconds) >= _NANOSECOND_LIMIT).any():
            raise ValueError(f"the chunk at offset {self._file_offset} has a time above 2**62 ns")
        durations: IntArray = nanoseconds.astype(np.int64)
        return durations

    def convert_times(self, ticks: IntArray) -> IntArray:
        """Convert the timestamps `ticks` to nanoseconds since the Unix epoch."""
        header = self._header
        return self.convert_durations(ticks - header.start_ticks) + header.start_nanoseconds


def _read_varints(data: IntArray, offsets: IntArray) -> IntArray:
    """Return the varint at each of `offsets` as a signed integer, and advance `offsets`."""
    values = np.zeros(len(offsets), np.int64)
    rows = np.arange(len(offsets))
    for shift in range(0, 63, 7):
        current_bytes = data.take(offsets[rows], mode="clip").astype(np.int64)
        offsets[rows] += 1
        values[rows] |= (current_bytes if shift == 56 else current_bytes & _PAYLOAD_MASK) << shift
        rows = rows[current_bytes >= _CONTINUATION_BIT]
        if not len(rows):
            break
    return values
