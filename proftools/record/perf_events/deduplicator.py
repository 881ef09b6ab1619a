"""Removal of duplicate samples from threads that have several events.

A thread that starts during attachment may inherit the events of all CPUs, some or none, and the
kernel does not report which. It therefore gets its own events too, and its children inherit both
sets.
"""

from collections.abc import Container

import numpy as np

from proftools.perf.attr import CPU, ID
from proftools.perf.records import FORK, SAMPLE, RecordBatch

DEDUPLICATION_FIELDS = ID | CPU
"""The sample fields required besides IP, TID and TIME. An inherited event has its parent's id."""

_RECORD_EXIT = 4
# Byte offsets in a sample. FORK and EXIT have the same time offset, and their own tid offset.
_TID_OFFSET, _TIME_OFFSET, _ID_OFFSET, _CPU_OFFSET, _TASK_TID_OFFSET = 20, 24, 32, 40, 16


class SampleDeduplicator:
    """Keeps the samples of one event per thread and CPU, and all samples of `exempt_ids`."""

    def __init__(self, exempt_ids: Container[int] = ()) -> None:
        self._exempt_ids = exempt_ids
        self._first_events: dict[int, dict[int, int]] = {}
        """The id of the first event that produced a sample, by thread id and CPU."""

    def drop_duplicates(self, batch: RecordBatch) -> RecordBatch:
        """Return `batch` without the samples of redundant events."""
        rows = np.flatnonzero(np.isin(batch.types, (SAMPLE, FORK, _RECORD_EXIT)))
        rows = rows[
            np.argsort(
                batch.gather_integers(batch.starts[rows] + _TIME_OFFSET)[:, 0], kind="stable"
            )
        ]
        starts, is_sample = batch.starts[rows], batch.types[rows] == SAMPLE
        tids = batch.gather_integers(
            starts + np.where(is_sample, _TID_OFFSET, _TASK_TID_OFFSET), 1, "u4"
        )[:, 0]
        events, cpus = (
            batch.gather_integers(starts + _ID_OFFSET)[:, 0],
            batch.gather_integers(starts + _CPU_OFFSET, 1, "u4")[:, 0],
        )
        keep = np.ones(len(batch.starts), bool)
        columns = (column.tolist() for column in (rows, is_sample, tids, events, cpus))
        for row, row_is_sample, tid, event, cpu in zip(*columns, strict=True):
            if not row_is_sample:
                # The thread id may be reused by a thread with other events.
                self._first_events.pop(tid, None)
            elif event not in self._exempt_ids:
                keep[row] = self._first_events.setdefault(tid, {}).setdefault(cpu, event) == event
        return batch.take(np.flatnonzero(keep))
