"""Parsing of the RAW field of the two events that describe waits."""

from typing import NamedTuple, override

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.types import IntArray
from proftools.perf import attr
from proftools.perf.attr import EventAttr
from proftools.perf.records import MODE_USER, RecordBatch
from proftools.perf.sample_fields import SampleFields

SCHED_SWITCH_EVENT = "sched:sched_switch"
SCHED_SWITCH_DTYPES = (np.int32, np.int64, np.int32, np.int32, np.int32)

_SIZE_BYTES = 4
# u32 pid, u32 tid, u64 period, u64 depth
_OFF_CPU_HEADER_BYTES = 24


class SchedSwitches(NamedTuple):
    """Columns with one row for each `sched:sched_switch` sample."""

    tid: IntArray
    time: IntArray
    previous_pid: IntArray
    """The thread `tid` as the initial PID namespace numbers it, like `next_pid`."""
    previous_state: IntArray
    next_pid: IntArray


class _SchedSwitchLayout(NamedTuple):
    previous_pid: int
    previous_state: int
    state_type: str
    next_pid: int


# By the size of the raw data: 64-bit kernels, those with lazy preemption fields, 32-bit kernels.
_SCHED_SWITCH_LAYOUTS = frozendict(
    {
        68: _SchedSwitchLayout(24, 32, "i8", 56),
        76: _SchedSwitchLayout(28, 40, "i8", 64),
        60: _SchedSwitchLayout(24, 32, "i4", 52),
    }
)


def _locate_raw_data(samples: SampleFields) -> tuple[IntArray, IntArray]:
    """Return the offset and the size of each sample's raw data, which follows its callchain."""
    batch, starts = samples.batch, samples.callchain_ends + _SIZE_BYTES
    sizes = batch.gather_integers(samples.callchain_ends, 1, "u4")[:, 0].astype(np.int64)
    is_overrun = starts + sizes > batch.starts + batch.sizes
    if is_overrun.any():
        row = int(is_overrun.argmax())
        raise batch.make_error(
            row, f"a sample of {batch.sizes[row]:,} bytes is too short for its raw data"
        )
    return starts, sizes


def parse_sched_switches(samples: SampleFields, times: IntArray) -> list[SchedSwitches]:
    """Return the fields of those `samples` whose raw data has a known layout."""
    starts, sizes = _locate_raw_data(samples)
    gather_integers, tables = samples.batch.gather_integers, []
    for size, rows in iterate_groups(sizes):
        if layout := _SCHED_SWITCH_LAYOUTS.get(size):
            table = SchedSwitches(
                samples.tids[rows],
                times[rows],
                gather_integers(starts[rows] + layout.previous_pid, 1, "i4")[:, 0],
                gather_integers(starts[rows] + layout.previous_state, 1, layout.state_type)[:, 0],
                gather_integers(starts[rows] + layout.next_pid, 1, "i4")[:, 0],
            )
            tables.append(table)
    return tables


class OffCpuFields(SampleFields):
    """Samples of `perf record --off-cpu` whose thread, period and callchain are in the raw data.

    The regular fields describe the task in whose context the BPF program wrote the sample.
    """

    def __init__(self, batch: RecordBatch, event_attr: EventAttr) -> None:
        super().__init__(batch, event_attr)
        starts, sizes = _locate_raw_data(self)
        self.pids, self.tids = batch.gather_integers(starts, 2, "i4").T
        self._periods, depths = batch.gather_integers(starts + 8, 2, "i8").T
        is_overrun = (depths < 0) | (depths > (sizes - _OFF_CPU_HEADER_BYTES) // 8)
        if is_overrun.any():
            row = int(is_overrun.argmax())
            raise batch.make_error(
                row,
                f"an off-CPU callchain of {depths[row]:,} entries exceeds "
                f"its raw data of {sizes[row]:,} bytes",
            )
        self.modes = np.full_like(self.modes, MODE_USER)
        self.callchain_starts = starts + _OFF_CPU_HEADER_BYTES
        self.callchain_ends = self.callchain_starts + 8 * depths

    @override
    def get_field(self, field: int, default: int = 0) -> IntArray:
        if field == attr.PERIOD:
            periods: IntArray = self._periods
            return periods
        return super().get_field(field, default)
