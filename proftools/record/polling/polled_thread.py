"""The state that the poller keeps for each thread."""

import os
import time
from typing import NamedTuple

from proftools.model.waits import WaitReason
from proftools.record.polling.blocked_time import BlockedTimeDivider
from proftools.record.polling.time_accumulator import TimeAccumulator
from proftools.record.samples import NO_SNAPSHOT

# The kernel updates run time at each timer tick, and once per second on a tickless CPU.
_MAX_ACCOUNTING_LAG_NS = 1_000_000_000


class SchedStat(NamedTuple):
    """/proc/PID/task/TID/schedstat. It may omit the current timeslice or run queue wait."""

    running: int
    runnable: int
    timeslices: int

    def can_follow(self, previous: SchedStat, elapsed: int) -> bool:
        """Return whether `previous`, read `elapsed` nanoseconds ago, can be of the same thread."""
        run_time = self.running - previous.running
        is_monotonic = self.timeslices >= previous.timeslices and self.runnable >= previous.runnable
        return is_monotonic and 0 <= run_time <= elapsed + _MAX_ACCOUNTING_LAG_NS


class PolledThread:
    """The polling state of a thread.

    A `start_time` is given for a thread that started during the recording, and its time is
    accounted from then on.
    """

    def __init__(self, pid: int, tid: int, period: int, start_time: int | None = None) -> None:
        self.pid, self.tid = pid, tid
        self._descriptors: dict[str, int] = {}
        self.last_poll_time = time.monotonic_ns()
        self.schedstat = self.read_schedstat() or SchedStat(0, 0, 0)
        start = self.schedstat if start_time is None else SchedStat(0, 0, 0)
        self.running = TimeAccumulator(period, start.running)
        self.runnable = TimeAccumulator(period, start.runnable)
        self.stopped_ns = 0
        """Time in ptrace stops. The kernel counts it as blocked, but the thread was runnable."""
        self.blocked_total = self.compute_blocked_total(start, start_time or self.last_poll_time)
        """The total at the last poll, or a lower bound if the thread was running."""
        self.blocked = BlockedTimeDivider(period, self.blocked_total)
        self.is_blocked = False
        """Whether there is nothing to sample until the thread has run again."""
        self.last_snapshot_id = NO_SNAPSHOT
        self.reason_by_location: dict[tuple[int | None, int | None], WaitReason] = {}
        """The reasons of the observed waits, by their stack pointer and instruction pointer."""
        self.is_sampled = False
        """Whether a poll has found the thread running or has read its stack."""
        self.timeslices_at_stop = -1
        self.stop_request_time = 0
        self.pending_sample_ns = 0
        """The nanoseconds that the requested stop's sample will represent."""

    def read(self, name: str) -> bytes:
        """Read the thread's /proc file `name`, which is kept open. Raises OSError."""
        if name not in self._descriptors:
            self._descriptors[name] = os.open(
                f"/proc/{self.pid}/task/{self.tid}/{name}", os.O_RDONLY
            )
        return os.pread(self._descriptors[name], 256, 0)

    def read_schedstat(self) -> SchedStat | None:
        try:
            return SchedStat(*map(int, self.read("schedstat").split()))
        except OSError:
            return None

    def compute_blocked_total(self, schedstat: SchedStat, now: int) -> int:
        """Return the blocked time up to `now`, plus a constant and any that `schedstat` omits."""
        return now - schedstat.running - schedstat.runnable - self.stopped_ns

    def add_runnable_time(self, schedstat: SchedStat) -> int:
        """Account for the run queue time up to `schedstat`, and return the new sample count."""
        return self.runnable.add_remainder(schedstat.runnable + self.stopped_ns)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
