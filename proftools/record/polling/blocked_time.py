"""Division of a thread's blocked time among the waits that polls have observed."""

from collections.abc import Iterator
from typing import NamedTuple

from proftools.model.waits import WaitReason
from proftools.record.polling.time_accumulator import TimeAccumulator


class Wait(NamedTuple):
    """A wait that a poll last observed at `time`."""

    time: int
    snapshot_id: int
    reason: WaitReason


class BlockedTimeDivider:
    """Divides the growth of a thread's blocked total, from `start`, into samples of `period`.

    The kernel's totals are complete only while a thread is blocked or stopped. Each such poll is a
    checkpoint, and the blocked time between two of them goes to the waits that they observed.
    """

    def __init__(self, period: int, start: int) -> None:
        self._accumulator, self._total = TimeAccumulator(period, start), start
        self._last_wait: Wait | None = None
        self._was_waiting = False
        self._confirmed_time = 0

    def extend_wait(self, now: int) -> None:
        """Record that the thread has not run between its last observation and `now`."""
        if self._last_wait:
            self._confirmed_time += now - self._last_wait.time
            self._last_wait = self._last_wait._replace(time=now)

    def add_checkpoint(self, total: int, wait: Wait | None) -> Iterator[tuple[Wait, int]]:
        """Yield each wait with its new sample count, given the kernel's blocked `total`.

        `wait` is the one that the thread is in or is returning from, if any.
        """
        if self._was_waiting and self._last_wait and wait:
            # The first wait ended and the second began at unknown times after the last poll.
            boundary = total - self.compute_unassigned_time(total) // 2
            yield self._last_wait, self._accumulator.add_remainder(boundary)
        self._last_wait = wait or self._last_wait
        if self._last_wait:
            yield self._last_wait, self._accumulator.add_remainder(total)
            self._total = max(self._total, total)
        self._was_waiting, self._confirmed_time = wait is not None, 0

    def compute_unassigned_time(self, total: int) -> int:
        """Return the part of the kernel's blocked `total` that no wait is known to have taken."""
        return max(0, total - self._total - self._confirmed_time)
