"""Conversion of irregular polls into sample counts, bounded by the kernel's time totals."""


class TimeAccumulator:
    """Accumulates a thread's time in one state: running, blocked or runnable.

    Attributing to each poll the time since the previous one is unbiased for short and long
    intervals, but on a loaded machine the polls correlate with the thread's state. The sum is
    therefore kept within one `period` of the kernel's total, measured from `start`.
    """

    def __init__(self, period: int, start: int) -> None:
        self._period = period
        self._start = start
        self._accumulated = 0

    def add_time(self, elapsed: int, total: int) -> int:
        """Add a poll that represents `elapsed` nanoseconds, and return the number of new samples.

        `total` is the kernel's total.
        """
        outstanding = total - self._start - self._accumulated
        minimum = outstanding - self._period
        previous_count = self._count_samples()
        self._accumulated += max(0, min(max(elapsed, minimum), outstanding + self._period))
        return self._count_samples() - previous_count

    def add_remainder(self, total: int) -> int:
        """Add all of the kernel's `total` that no poll has added, and return the new samples."""
        return self.add_time(max(0, total - self._start - self._accumulated), total)

    def _count_samples(self) -> int:
        return (self._accumulated + self._period // 2) // self._period
