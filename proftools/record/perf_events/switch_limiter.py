"""Limits on the recording of context switches, which can occur a million times per second.

Above them, polling estimates the waits, at a cost that does not depend on their number.
"""

from typing import NamedTuple


class SwitchLimit(NamedTuple):
    """A sustained rate, the count by which a burst may exceed it, and a limit on the total."""

    count_per_second: int
    burst_count: int
    max_total_count: float


RECORD_LIMIT = SwitchLimit(100_000, 50_000, 1_000_000)
"""A wait has two records. Each costs the program about 0.5 microseconds, and stays in memory."""
STACK_LIMIT = SwitchLimit(2000, 4000, float("inf"))
"""Each stack copy slows the program and must be unwound."""


class SwitchLimiter:
    """A token bucket that enforces `limit` from `start_time` on."""

    def __init__(self, limit: SwitchLimit, start_time: int) -> None:
        self._limit, self._last_time = limit, start_time
        self._token_count = float(limit.burst_count)
        self.total_count = 0
        self.is_exceeded = False
        """Whether the limit has ever been exceeded."""

    def add_count(self, count: int, end_time: int) -> None:
        """Record `count` switch records or stack copies between the last call and `end_time`."""
        limit, elapsed = self._limit, max(0, end_time - self._last_time)
        # Applying the cap last keeps a late call from turning a steady rate into a burst.
        refill_count = limit.count_per_second * elapsed / 1e9
        self._token_count = min(limit.burst_count, self._token_count + refill_count - count)
        self._last_time += elapsed
        self.total_count += count
        self.is_exceeded |= self._token_count < 0 or self.total_count > limit.max_total_count
