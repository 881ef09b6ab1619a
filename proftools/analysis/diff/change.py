"""The change of one cost, with its confidence interval."""

import math
from typing import NamedTuple

from proftools.model.units import round_significant


class Change(NamedTuple):
    """A cost before and after. With several runs, each is the mean per run."""

    before: float
    after: float
    noise: bool | None = None
    """Whether noise explains the difference, or None if that was not tested."""
    margin: float | None = None
    """Half the width of the confidence interval of `delta`, or None if it is unknown."""
    standard_error: float = 0
    alpha: float = 0
    """The significance level of this test, after the correction for multiple tests."""
    before_runs: tuple[float, ...] = ()
    """The cost in each run, including outliers. It is empty with one run on each side."""
    after_runs: tuple[float, ...] = ()

    @property
    def delta(self) -> float:
        """The difference `after - before`, without floating-point error."""
        if math.isclose(self.before, self.after, rel_tol=1e-12):
            return 0
        return round_significant(self.after - self.before)

    @property
    def percent(self) -> float | None:
        """The growth as a percentage of `before`, or None for growth from 0."""
        if not self.before:
            return None if self.after else 0.0
        return round_significant(100 * self.delta / self.before)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The confidence interval of `delta`, or None if it is unknown."""
        if self.margin is None:
            return None
        # A cost cannot fall below 0.
        low = max(self.delta - self.margin, min(self.delta, -self.before))
        return round_significant(low), round_significant(self.delta + self.margin)

    @property
    def percent_interval(self) -> tuple[float, float] | None:
        """`interval` as percentages of `before`, or None if it is unknown or `before` is 0."""
        if self.interval is None or not self.before:
            return None
        low, high = (round_significant(100 * bound / self.before) for bound in self.interval)
        return low, high

    @property
    def is_significant(self) -> bool:
        """Whether there is a difference that noise is not known to explain."""
        return bool(self.delta) and not self.noise
