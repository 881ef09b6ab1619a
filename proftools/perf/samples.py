"""The result of decoding a recording: columns of samples whose addresses are not yet symbolized."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.growable import ConstantOrGrowableArray, GrowableArray
from proftools.arrays.ragged import RaggedArray
from proftools.arrays.types import BoolArray, IntArray
from proftools.perf.attr import EventAttr
from proftools.symbols.address_space.mappings import Mapping, ProcessMaps
from proftools.symbols.address_space.task_names import TaskNames


class RawSamples(NamedTuple):
    """Columns with one row per sample, in order of arrival."""

    callchain: IntArray
    """A row index into `Recording.callchains`."""
    pid: IntArray
    tid: IntArray
    time: IntArray
    """Nanoseconds, or the record's sequence number if the recording has no timestamps."""
    weight: IntArray
    in_user: BoolArray
    """Whether the CPU was in user mode."""

    def take(self, rows: IntArray | slice) -> RawSamples:
        """Return the samples at `rows`."""
        return RawSamples(*(column[rows] for column in self))


class ContextSwitches(NamedTuple):
    """Columns with one row each time a thread was switched in or out, in time order."""

    pid: IntArray
    tid: IntArray
    time: IntArray
    is_switch_out: BoolArray
    is_preempted: BoolArray


SAMPLE_DTYPES = (np.int32, np.int32, np.int32, np.int64, np.int64, np.bool_)
SWITCH_DTYPES = (np.int32, np.int32, np.int64, np.bool_, np.bool_)


class GrowableTable:
    """Growable columns of equal length."""

    def __init__(self, dtypes: Sequence[type[np.generic]]) -> None:
        """Create a column for each of `dtypes`. A constant int64 column ends up read-only."""
        # The periods of a clock event are all equal, and would be a quarter of the memory.
        self._columns = [
            ConstantOrGrowableArray(dtype) if dtype is np.int64 else GrowableArray(dtype)
            for dtype in dtypes
        ]
        self.row_count = 0

    def extend(self, columns: Sequence[Any]) -> None:
        """Append one array of `columns` to each column."""
        self.row_count += len(columns[0])
        for column, values in zip(self._columns, columns, strict=True):
            column.extend(values)

    def finish(self) -> list[Any]:
        """Return the columns as arrays."""
        return [column.finish() for column in self._columns]


class RecordedEvent(NamedTuple):
    """A perf event and its samples."""

    name: str
    attr: EventAttr
    samples: RawSamples


@dataclass(frozen=True)
class Recording:
    """Everything that `RecordDecoder` extracted from a stream of records."""

    callchains: RaggedArray
    """Rows of uint64 addresses, leaf first, with context markers."""
    events: list[RecordedEvent]
    context_switches: ContextSwitches
    process_maps: ProcessMaps
    task_names: TaskNames
    dynamic_kernel_symbols: list[Mapping]
    has_timestamps: bool
    lost_sample_count: int
    notes: tuple[str, ...]
