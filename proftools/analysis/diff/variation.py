"""Significance tests that separate a change in cost from the variation between runs.

Each test is a t-test on the mean cost per run. An outlier run is excluded from the mean but, as in
Yuen's test, it stays in the variance with its costs clipped to the range of the other runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proftools.analysis.diff.change import Change
from proftools.analysis.diff.student_t import FloatArray, compute_critical_values
from proftools.arrays.types import BoolArray
from proftools.model.units import round_significant

_RUNS_PER_OUTLIER = 5
"""At most one in this many runs is an outlier. More would be a property of the program."""
_MIN_OUTLIER_SCORE = 5
"""The distance from the median, in standard deviations estimated from the median deviation."""
_MIN_OUTLIER_FRACTION = 0.05
_NORMAL_MEDIAN_DEVIATION = 0.6745
_MIN_ALPHA = 1e-30


class RunDesign(NamedTuple):
    """How the runs of both sides enter the tests."""

    before_mask: BoolArray
    """Selects the runs that are included in the mean."""
    after_mask: BoolArray
    is_paired: bool = False
    """Whether the runs with the same index were recorded consecutively."""


def build_design(
    before_totals: Sequence[float], after_totals: Sequence[float], period: float, *, is_paired: bool
) -> RunDesign:
    """Exclude the runs, or the pairs of runs, whose total is an outlier.

    `period` is the weight of a sample, or 0 if it is unknown.
    """
    before, after = np.array(before_totals, float), np.array(after_totals, float)
    if is_paired:
        mask = _select_inliers(after - before, float(np.median(before)), period)
        return RunDesign(mask, mask, is_paired=True)
    return RunDesign(
        _select_inliers(before, float(np.median(before)), period),
        _select_inliers(after, float(np.median(after)), period),
    )


def _select_inliers(values: FloatArray, median_total: float, period: float) -> BoolArray:
    deviations = np.abs(values - np.median(values))
    spread = max(float(np.median(deviations)) / _NORMAL_MEDIAN_DEVIATION, period)
    mask: BoolArray = deviations <= max(
        _MIN_OUTLIER_SCORE * spread, _MIN_OUTLIER_FRACTION * median_total
    )
    if np.count_nonzero(~mask) > len(values) // _RUNS_PER_OUTLIER:
        mask[:] = True
    return mask


def compare_run_values(
    before_runs: Sequence[Sequence[float]],
    after_runs: Sequence[Sequence[float]],
    design: RunDesign,
    period: float,
    alpha: float,
) -> list[Change]:
    """Test each column of the runs, with a family-wise error rate of at most `alpha`.

    `alpha` is divided in proportion to the columns' costs (a weighted Bonferroni correction).
    `period` is the weight of a sample, or 0 if it is unknown.
    """
    before, after = np.array(before_runs, float), np.array(after_runs, float)
    before_means = before[design.before_mask].mean(axis=0)
    after_means = after[design.after_mask].mean(axis=0)
    # Equal sample counts do not prove equal costs: each is only known to within half a sample.
    min_variance = (period / 2) ** 2
    if design.is_paired:
        variance, count = _compute_variance(after - before, design.before_mask, 2 * min_variance)
        errors, degrees = np.sqrt(variance / count), np.full(len(variance), count - 1.0)
    else:
        errors, degrees = _compute_unpaired_errors(before, after, design, min_variance)
    weights = np.abs(before_means) + np.abs(after_means)
    levels = (alpha * weights / (weights.sum() or 1)).clip(_MIN_ALPHA)
    margins = np.where(weights > 0, compute_critical_values(levels, degrees) * errors, 0)
    changes = []
    for index, (old, new, margin, error, level) in enumerate(
        np.column_stack((before_means, after_means, margins, errors, levels)).tolist()
    ):
        old, new = round_significant(old), round_significant(new)
        changes.append(
            Change(
                old,
                new,
                noise=abs(Change(old, new).delta) <= margin,
                margin=margin,
                standard_error=error,
                alpha=level,
                before_runs=tuple(run[index] for run in before_runs),
                after_runs=tuple(run[index] for run in after_runs),
            )
        )
    return changes


def _compute_variance(
    runs: FloatArray, mask: BoolArray, min_variance: float
) -> tuple[FloatArray, int]:
    """Return the winsorized variance of each column of `runs`, and the number of included runs."""
    included = runs[mask]
    minimum = included.min(axis=0)
    # Subtracting the minimum makes the variance of equal values exactly 0.
    clipped = runs.clip(minimum, included.max(axis=0)) - minimum
    variance = clipped.var(axis=0) * len(runs) / max(1, len(included) - 1)
    return variance.clip(min_variance), len(included)


def _compute_unpaired_errors(
    before: FloatArray, after: FloatArray, design: RunDesign, min_variance: float
) -> tuple[FloatArray, FloatArray]:
    """Return the standard error of each difference of means, and its degrees of freedom.

    With equal run counts this is Welch's test. With unequal counts that test has too many false
    positives on skewed costs, so the pooled error is a lower bound, and the smaller side limits
    the degrees of freedom.
    """
    old_variance, old_count = _compute_variance(before, design.before_mask, min_variance)
    new_variance, new_count = _compute_variance(after, design.after_mask, min_variance)
    old_degrees, new_degrees = old_count - 1, new_count - 1
    old_term, new_term = old_variance / old_count, new_variance / new_count
    pooled = (old_variance * old_degrees + new_variance * new_degrees) / (old_degrees + new_degrees)
    errors = np.sqrt(np.maximum(old_term + new_term, pooled * (1 / old_count + 1 / new_count)))
    if not old_degrees or not new_degrees:
        return errors, np.ones(len(errors))
    old_fraction = old_term / np.where(errors > 0, old_term + new_term, 1)
    degrees = 1 / (old_fraction**2 / old_degrees + (1 - old_fraction) ** 2 / new_degrees)
    return errors, np.minimum(degrees, 2 * min(old_degrees, new_degrees))
