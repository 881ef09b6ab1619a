"""Significance tests that separate a change in cost from sampling noise.

Under the null hypothesis, each sample that contains a function falls in either profile with a
probability set by the sampling rates. Given their number, the count in the second profile is
therefore binomially distributed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
lazy from statistics import NormalDist

lazy import numpy as np

from proftools.analysis.diff.change import Change
from proftools.analysis.diff.scaling import MAX_INTEGER_WEIGHT
from proftools.model.profile import ProfileData
from proftools.model.units import round_significant

DEFAULT_CONFIDENCE = 95.0
# The period of perf's clocks is at least 10,000 ns, and few stacks have that many samples.
_MIN_CLOCK_PERIOD = 10_000
# A few round numbers have a large common divisor without being multiples of any period.
_MIN_INFERRED_SAMPLES = 200


class Sampling(NamedTuple):
    """The distribution of a profile's sample weights."""

    period: float
    """The mean weight of a sample."""
    squared_weights: ProfileData | None = None
    """The profile with each sample's weight squared, or None if all weights are equal."""


class SampleCounts(NamedTuple):
    """Two costs as effective numbers of samples of equal weight."""

    before: float
    after: float


def compute_sampling(profile: ProfileData) -> Sampling | None:
    """Return the sampling of `profile`, or None if its number of samples is unknown."""
    metric = profile.metric
    if not profile.has_stacks or profile.samples.count is None or not profile.samples.total:
        period = metric.period or (1 if metric.unit == "samples" else None)
        return Sampling(period) if period else None
    samples = profile.samples
    assert samples.count is not None
    periods = samples.weight / samples.count.clip(1)
    mean_period = samples.total / max(1, int(samples.count.sum()))
    if periods.max() <= periods.min() * (1 + 1e-9):
        return Sampling(mean_period)
    body = replace(profile.stacks, samples=(replace(samples, weight=periods * samples.weight),))
    return Sampling(mean_period, profile.with_single_metric(metric, body))


def compute_effective_period(profile: ProfileData) -> float | None:
    """Return the cost-weighted mean weight of a sample of `profile`, or None if it is unknown."""
    sampling = compute_sampling(profile)
    if sampling is None:
        return None
    if sampling.squared_weights is None:
        return sampling.period
    return sampling.squared_weights.samples.total / profile.samples.total


def infer_period(profiles: Sequence[ProfileData]) -> float | None:
    """Infer the weight of a sample from the counts of `profiles`, which have no unit.

    Counts of 250000, 750000 and 90250000 are samples times 250000; 1, 3 and 4 are samples.
    Return None if the counts are sums of varying periods.
    """
    weights = np.concatenate([profile.samples.weight for profile in profiles])
    weights = weights[weights > 0]
    if not len(weights) or weights.max() >= float(MAX_INTEGER_WEIGHT) or (weights % 1).any():
        return None
    divisor = int(np.gcd.reduce(weights.astype(np.int64)))
    if divisor >= _MIN_CLOCK_PERIOD and weights.sum() / divisor >= _MIN_INFERRED_SAMPLES:
        return divisor
    return 1 if np.median(weights) < _MIN_CLOCK_PERIOD else None


def compute_effective_counts(
    before: float, after: float, squared_weight_sum: float, period_ratio: float
) -> SampleCounts:
    """Convert the costs `before` and `after` to sample counts, which unequal weights reduce.

    A sample of the second profile weighs `period_ratio` times one of the first.
    `squared_weight_sum` is that of the first profile, plus that of the second divided by
    `period_ratio`.
    """
    if squared_weight_sum <= 0 or before + after <= 0:
        return SampleCounts(0, 0)
    period = squared_weight_sum / (before + after)
    return SampleCounts(max(0, before) / period, max(0, after) / period / period_ratio)


def compare_sampled_costs(
    costs: Sequence[tuple[float, float]],
    squared_weights: Sequence[tuple[float, float]],
    period_ratio: float,
    alpha: float,
) -> list[Change]:
    """Test each pair of `costs`, with a family-wise error rate of at most `alpha`.

    `squared_weights` has the sum of the squared sample weights of each cost. The intervals are
    normal approximations, adjusted where they would contradict the binomial test.
    """
    counts = [
        compute_effective_counts(before, after, old + new / period_ratio, period_ratio)
        for (before, after), (old, new) in zip(costs, squared_weights, strict=True)
    ]
    alpha_per_sample = alpha / (sum(map(sum, counts)) or 1)
    noise_flags = compute_noise_flags(counts, period_ratio, alpha)
    changes = []
    for (before, after), squares, pair, is_noise in zip(
        costs, squared_weights, counts, noise_flags, strict=True
    ):
        level = alpha_per_sample * sum(pair) or alpha
        error = math.sqrt(max(0, sum(squares)))
        margin = compute_normal_critical_value(level) * error
        margin = (max if is_noise else min)(margin, abs(after - before))
        changes.append(
            Change(
                round_significant(before), round_significant(after), is_noise, margin, error, level
            )
        )
    return changes


@lru_cache(maxsize=4096)
def compute_normal_critical_value(alpha: float) -> float:
    """Return the z for which P(|Z| > z) is `alpha`."""
    return -NormalDist().inv_cdf(alpha / 2)


def classify_changes(
    costs: Sequence[tuple[float, float]],
    period_before: float | None,
    period_after: float | None,
    confidence: float = DEFAULT_CONFIDENCE,
) -> Sequence[bool | None]:
    """Return whether each pair of `costs` differs by noise only, or None for an unknown period."""
    if not period_before or not period_after:
        return [None] * len(costs)
    counts = [
        SampleCounts(max(0, before) / period_before, max(0, after) / period_after)
        for before, after in costs
    ]
    return compute_noise_flags(counts, period_after / period_before, 1 - confidence / 100)


def compute_noise_flags(
    counts: Sequence[SampleCounts], period_ratio: float, alpha: float
) -> list[bool]:
    """Return whether each of `counts` is noise, with a family-wise error rate of at most `alpha`.

    This is a weighted Bonferroni correction. `alpha` is divided in proportion to the sample
    counts, so that many small functions neither cause false positives nor hide the change in a
    large one.
    """
    alpha_per_sample = alpha / (sum(map(sum, counts)) or 1)
    expected_fraction = 1 / (1 + period_ratio)
    noise_flags = {
        pair: compute_p_value(pair, expected_fraction) >= min(alpha, alpha_per_sample * sum(pair))
        for pair in set(counts)
    }
    return [noise_flags[pair] for pair in counts]


def compute_p_value(counts: SampleCounts, expected_fraction: float) -> float:
    """Return an upper bound on the two-sided binomial p-value of `counts`.

    `expected_fraction` is the probability that a sample belongs to `counts.after`.
    """
    sample_count = counts.before + counts.after
    successes, probability = counts.after, expected_fraction
    if successes < sample_count * expected_fraction:
        successes, probability = counts.before, 1 - expected_fraction
    if successes <= sample_count * probability:
        return 1.0
    # The Chernoff bound is exact if one count is 0. The Zubkov-Serov bound is tight elsewhere.
    tail = math.exp(-sample_count * _compute_kl_divergence(successes / sample_count, probability))
    if successes - 1 > sample_count * probability:
        divergence = _compute_kl_divergence((successes - 1) / sample_count, probability)
        tail = min(tail, math.erfc((sample_count * divergence) ** 0.5) / 2)
    return min(1.0, 2 * tail)


def _compute_kl_divergence(observed: float, expected: float) -> float:
    """Return the KL divergence of Bernoulli(`observed`) from Bernoulli(`expected`)."""
    pairs = ((observed, expected), (1 - observed, 1 - expected))
    return max(0.0, sum(p * math.log(p / max(q, 1e-300)) for p, q in pairs if p > 0))
