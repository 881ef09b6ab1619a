"""The tests on several runs: agreement with SciPy, and error rates in seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from proftools.analysis.diff.student_t import compute_critical_values
from proftools.analysis.diff.variation import build_design, compare_run_values

ALPHA = 0.05


def compare_columns(before, after, *, is_paired=False, period=0, alpha=ALPHA):
    design = build_design(before.sum(axis=1), after.sum(axis=1), period, is_paired=is_paired)
    return compare_run_values(before.tolist(), after.tolist(), design, period, alpha)


def simulate_runs(random, means, run_count, variation, distribution):
    """Return sample counts by run and function, with `variation` in each run and each function."""
    shape = (run_count, len(means))
    if distribution == "skewed":
        run_noise = random.exponential(size=(run_count, 1)) - 1
        function_noise = random.exponential(size=shape) - 1
    else:
        run_noise, function_noise = random.normal(size=(run_count, 1)), random.normal(size=shape)
    factors = (1 + variation * run_noise).clip(0.05) * (1 + variation * function_noise).clip(0.05)
    if distribution == "outliers":
        factors *= np.where(random.random((run_count, 1)) < 0.1, 2, 1)
        factors *= np.where(random.random(shape) < 0.02, 3, 1)
    return random.poisson(means * factors)


def test_critical_values_match_scipy():
    alpha, degrees = (
        grid.ravel()
        for grid in np.meshgrid([0.5, 0.05, 1e-3, 1e-8, 1e-30], [1, 1.5, 2, 3.7, 9, 38, 2000])
    )
    expected = stats.t.isf(alpha / 2, degrees)
    assert compute_critical_values(alpha, degrees) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("run_count", [2, 3, 4, 10, 30])
@pytest.mark.parametrize("is_paired", [False, True])
def test_interval_without_outliers_matches_scipy(run_count, is_paired):
    random = np.random.default_rng(run_count)
    before, after = random.uniform(95, 105, run_count), random.uniform(95, 125, run_count)
    (change,) = compare_columns(before[:, None], after[:, None], is_paired=is_paired)
    if is_paired:
        expected = stats.ttest_rel(after, before)
    else:
        expected = stats.ttest_ind(after, before, equal_var=False)
    assert change.delta + change.margin == pytest.approx(expected.confidence_interval().high)
    assert change.noise == (expected.pvalue >= ALPHA)


def test_interval_outlier_at_each_end_matches_yuen_test():
    before = np.array([10, 98, 99, 100, 100.5, 101, 102, 103, 97, 400])
    after = np.array([20, 108, 106, 110, 111, 113, 112, 109, 115, 300])
    (change,) = compare_columns(before[:, None], after[:, None])
    expected = stats.ttest_ind(after, before, equal_var=False, trim=0.1).confidence_interval()
    assert change.interval == pytest.approx(tuple(expected))


def test_interval_unequal_run_counts_contains_welch_and_student_intervals():
    random = np.random.default_rng(1)
    for before_spread, after_spread in ((1, 10), (10, 1)):
        before = 100 + before_spread * random.random(20)
        after = 100 + after_spread * random.random(3)
        (change,) = compare_columns(before[:, None], after[:, None])
        for equal_var in (False, True):
            high = stats.ttest_ind(after, before, equal_var=equal_var).confidence_interval().high
            assert change.interval[1] >= high - 1e-9


@pytest.mark.parametrize("distribution", ["normal", "skewed", "outliers"])
@pytest.mark.parametrize("variation", [0, 0.05, 0.2])
def test_total_unchanged_has_few_false_positives(variation, distribution):
    random, means = np.random.default_rng(1), np.array([5000])
    for counts, is_paired in (((10, 10), False), ((10, 10), True), ((3, 12), False)):
        trial_count, false_positive_count = 150, 0
        for _ in range(trial_count):
            runs = [
                simulate_runs(random, means, count, variation, distribution) for count in counts
            ]
            (change,) = compare_columns(*runs, is_paired=is_paired, period=1, alpha=ALPHA / 3)
            false_positive_count += change.is_significant
        assert false_positive_count <= ALPHA * trial_count, (counts, is_paired)


@pytest.mark.parametrize("distribution", ["normal", "skewed", "outliers"])
@pytest.mark.parametrize("variation", [0, 0.05, 0.2])
def test_thousand_unchanged_functions_have_few_false_positives(variation, distribution):
    random, means = np.random.default_rng(1), 2000 / np.arange(1, 1001)
    trial_count, false_positive_count = 60, 0
    for trial in range(trial_count):
        counts = ((10, 10), (5, 5), (3, 12))[trial % 3]
        runs = [simulate_runs(random, means, count, variation, distribution) for count in counts]
        changes = compare_columns(*runs, period=1, alpha=ALPHA / 3)
        false_positive_count += any(change.is_significant for change in changes)
    assert false_positive_count <= ALPHA * trial_count


def test_total_ten_percent_regression_is_detected():
    random, means = np.random.default_rng(1), np.array([20_000])
    detected_count = 0
    for _ in range(100):
        before = simulate_runs(random, means, 10, 0.03, "normal")
        after = simulate_runs(random, means * 1.1, 10, 0.03, "normal")
        (change,) = compare_columns(before, after, period=1, alpha=ALPHA / 3)
        detected_count += change.is_significant and change.percent > 5
    assert detected_count >= 90
