"""Storage for the samples that the recorder takes itself, without perf events."""

from array import array
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.model.waits import WaitReason

_COLUMN_COUNT = 7
_CALLCHAIN_COLUMN = 5
NO_SNAPSHOT = 0
"""The snapshot id of a sample without a callchain."""
WAIT_REASONS = tuple(WaitReason)
"""The reason column holds indices into this."""


class SampleState(IntEnum):
    """The state of a sampled thread."""

    RUNNING = 0
    BLOCKED = 1
    RUNNABLE = 2
    """Waiting for a CPU."""
    IN_KERNEL = 3
    """Running in the kernel, which this user may not sample."""
    UNSAMPLED = 4
    """Running between two context switches, for longer than the CPU samples account for."""


class SchedulerReadings(NamedTuple):
    """Columns with the kernel's totals for a thread in nanoseconds, ordered by tid and time."""

    pid: IntArray
    tid: IntArray
    time: IntArray
    running: IntArray
    runnable: IntArray


class SampleLog:
    """An append-only table of samples, each of which represents `period` nanoseconds."""

    def __init__(self, period: int) -> None:
        self.period = period
        self.callchains: Interner[tuple[int, ...]] = Interner()
        self._rows, self._polled_waits, self._readings = array("q"), array("q"), array("q")
        self._callchain_id_by_snapshot = array("q", [self.callchains[()]])

    def add_callchains(self, callchains: Iterable[Sequence[int]]) -> None:
        """Store the `callchains` of the next snapshots, whose ids are consecutive from 1."""
        self._callchain_id_by_snapshot.extend(
            self.callchains[tuple(callchain)] for callchain in callchains
        )

    def add_samples(
        self,
        state: SampleState,
        pid: int,
        tid: int,
        time: int,
        count: int,
        snapshot_id: int = NO_SNAPSHOT,
        reason: WaitReason = WaitReason.OTHER,
    ) -> None:
        """Append `count` identical samples, the last of which was taken at `time`.

        The callchain of `snapshot_id` may be added later. `reason` applies only to BLOCKED.
        """
        if count > 0:
            reason_id = WAIT_REASONS.index(reason)
            self._rows.extend((state, pid, tid, time, count, snapshot_id, reason_id))

    def add_polled_wait(
        self, pid: int, tid: int, time: int, snapshot_id: int, reason: WaitReason
    ) -> None:
        """Record that thread `tid` was blocked at `time`, however short that wait was."""
        reason_id = WAIT_REASONS.index(reason)
        self._polled_waits.extend((SampleState.BLOCKED, pid, tid, time, 0, snapshot_id, reason_id))

    def add_reading(self, pid: int, tid: int, time: int, running: int, runnable: int) -> None:
        """Append a row of `SchedulerReadings`."""
        self._readings.extend((pid, tid, time, running, runnable))

    def get_readings(self) -> SchedulerReadings:
        rows = np.array(self._readings, np.int64).reshape(-1, len(SchedulerReadings._fields))
        tids = SchedulerReadings(*rows.T).tid
        return SchedulerReadings(*rows[np.argsort(tids, kind="stable")].T)

    def get_samples(self) -> IntArray:
        """Return the columns: state, pid, tid, time, count, callchain id and reason id."""
        return self._convert_to_columns(self._rows)

    def get_polled_waits(self) -> IntArray:
        """Return the columns of `get_samples` for the rows of `add_polled_wait`."""
        return self._convert_to_columns(self._polled_waits)

    def _convert_to_columns(self, rows: array[int]) -> IntArray:
        columns: IntArray = np.array(rows, np.int64).reshape(-1, _COLUMN_COUNT).T
        callchain_ids = np.array(self._callchain_id_by_snapshot)
        columns[_CALLCHAIN_COLUMN] = callchain_ids[columns[_CALLCHAIN_COLUMN]]
        return columns
