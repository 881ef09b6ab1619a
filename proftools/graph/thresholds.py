"""Percentage thresholds and row limits."""

from typing import NamedTuple

from proftools.errors import OptionError, UsageError


class Thresholds(NamedTuple):
    """Minimum percentages of the profile's total. None selects the output's default."""

    node: float | None = None
    edge: float | None = None


def compute_cutoff(percentage: float | None, total: float) -> float:
    """Return the minimum weight that passes a threshold of `percentage` of `total`."""
    if percentage is None:
        return 0
    if not 0 <= percentage <= 100:
        raise UsageError(f"a threshold must be a percentage from 0 to 100, got {percentage:g}")
    # Exactly 7% passes a threshold of 7, although 0.07 * 100 is not 7 in floating point.
    return percentage / 100 * total * (1 - 1e-12)


def limit_rows[T](rows: list[T], limit: int | None) -> list[T]:
    """Return the first `limit` of `rows`, or all of them if `limit` is None."""
    if limit is not None and limit < 0:
        raise OptionError("limit", f"must be a number of rows, 0 or more, got {limit}")
    return rows[:limit]
