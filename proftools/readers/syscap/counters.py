"""The counters of a Sysprof capture: time series such as CPU load or memory use."""

import collections
import struct
from typing import Literal, NamedTuple

import numpy as np

from proftools.formats import syscap
from proftools.model.names import decode_c_string
from proftools.model.profile import Counter
from proftools.readers.syscap.records import RecordReader, SyscapRecord

type _CounterKey = tuple[int, int | None, int | None]
"""A counter id, a pid and a CPU. None matches any pid or CPU."""

_COUNT_FIELD_BYTES = 8
_TYPE_DOUBLE = 1


class _CounterDefinition(NamedTuple):
    pid: int
    category: str
    name: str
    description: str
    is_double: bool


class CounterCollector:
    """Matches counter values with their definitions.

    Counter ids are meant to be global, but a profiled program reuses the recorder's ids. So a
    value belongs to the definition from the same process and CPU, if there is one.
    """

    def __init__(self, reader: RecordReader) -> None:
        self._reader = reader
        self._definitions: list[_CounterDefinition] = []
        self._latest_index_by_key: dict[_CounterKey, int] = {}
        # For each key and the definition current at the time: alternating times and raw values.
        self._readings: dict[tuple[_CounterKey, int | None], list[int]] = collections.defaultdict(
            list
        )
        slot_count = syscap.COUNTER_GROUP_SLOTS
        self._group_struct = struct.Struct(f"{reader.byte_order}{slot_count}I{slot_count}q")

    def parse_definitions(self, record: SyscapRecord) -> None:
        """Store the definitions in a COUNTER_DEFINITIONS `record`."""
        count, data = self._reader.unpack_body(syscap.ARRAY_HEADER, record)
        layout = struct.Struct("<" + syscap.COUNTER_DEFINITION)
        size = count * layout.size
        self._reader.check_body_size(record, _COUNT_FIELD_BYTES + size)
        endianness: Literal["little", "big"] = "little" if self._reader.byte_order == "<" else "big"
        for *texts, raw_id, value_type in layout.iter_unpack(data[:size]):
            category, name, description = map(decode_c_string, texts)
            counter_id = int.from_bytes(raw_id, endianness)
            for key in _list_matching_keys((counter_id, record.pid, record.cpu)):
                self._latest_index_by_key[key] = len(self._definitions)
            is_double = value_type == _TYPE_DOUBLE
            self._definitions.append(
                _CounterDefinition(record.pid, category, name, description, is_double)
            )

    def parse_values(self, record: SyscapRecord) -> None:
        """Store the values in a COUNTER_VALUES `record`."""
        count, data = self._reader.unpack_body(syscap.ARRAY_HEADER, record)
        size, slot_count = count * self._group_struct.size, syscap.COUNTER_GROUP_SLOTS
        self._reader.check_body_size(record, _COUNT_FIELD_BYTES + size)
        for group in self._group_struct.iter_unpack(data[:size]):
            for counter_id, value in zip(group[:slot_count], group[slot_count:], strict=True):
                # Id 0 marks an unused slot.
                if counter_id:
                    key = counter_id, record.pid, record.cpu
                    self._readings[key, self._latest_index_by_key.get(key)] += record.time, value

    def build_counters(self) -> list[Counter]:
        """Return one counter per definition, in file order."""
        readings_by_definition: list[list[int]] = [[] for _ in self._definitions]
        for (key, current_index), readings in self._readings.items():
            fallback_indices = map(self._latest_index_by_key.get, _list_matching_keys(key))
            for index in (current_index, *fallback_indices):
                if index is not None:
                    readings_by_definition[index] += readings
                    break
        pids_by_name = collections.defaultdict(set)
        for definition in self._definitions:
            pids_by_name[definition.category, definition.name].add(definition.pid)
        counters = []
        for definition, readings in zip(self._definitions, readings_by_definition, strict=True):
            pairs = np.array(readings, np.int64).reshape(-1, 2)
            times, values = pairs[np.argsort(pairs[:, 0], kind="stable")].T.copy()
            if definition.is_double:
                values = values.view(np.float64)
            category, name = definition.category, definition.name
            if len(pids_by_name[category, name]) > 1:
                name += f" (process {definition.pid})"
            counters.append(
                Counter(category, name, definition.description, times.tolist(), values.tolist())
            )
        return counters


def _list_matching_keys(key: _CounterKey) -> list[_CounterKey]:
    """Return `key` and its more general forms, the most specific first."""
    counter_id, pid, _ = key
    return [key, (counter_id, pid, None), (counter_id, None, None)]
