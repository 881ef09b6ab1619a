"""The significance test detects a slowdown, and has few false positives."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.diff.compare import compare_profiles
from proftools.analysis.diff.significance import SampleCounts, compute_p_value
from proftools.arrays.columns import make_constant_array
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Samples, build_stacks_from_lists
from tests.helpers.comparisons import count_false_positives, replace_samples


@given(st.integers(0, 150), st.integers(0, 150), st.sampled_from([0.5, 0.2, 0.9]))
def test_p_value_random_counts_tightly_bounds_binomial(before, after, probability):
    samples = before + after
    probabilities = [
        math.comb(samples, k) * probability**k * (1 - probability) ** (samples - k)
        for k in range(samples + 1)
    ]

    def compute_exact_p_value(offset):
        return min(
            1,
            2 * sum(probabilities[max(0, after - offset) :]),
            2 * sum(probabilities[: after + 1 + offset]),
        )

    assert compute_exact_p_value(0) * (1 - 1e-9) <= compute_p_value(
        SampleCounts(before, after), probability
    )
    assert compute_p_value(SampleCounts(before, after), probability) <= compute_exact_p_value(1) * (
        1 + 1e-9
    )


def build_uniform_profile(functions, samples, sigma=0):
    """Build `functions` of equal cost, the worst case for noise. `sigma` varies the periods."""
    random = np.random.default_rng(functions)
    frames = [Frame(f"f{index}") for index in range(functions + 1)]
    stacks = build_stacks_from_lists([(functions, index) for index in range(functions)], [])
    weights = np.rint(1000 * random.lognormal(0, sigma, samples)).astype(np.int64) + 1
    stack = random.integers(functions, size=samples)
    column = Samples(
        stack, make_constant_array(0, samples), weights, None, make_constant_array(1, samples)
    )
    return replace_samples(ProfileData(frames, (Metric("cycles", "events", 0),), stacks), column)


@pytest.mark.fuzz
@pytest.mark.parametrize(
    ("functions", "sigma", "normalize"),
    [(3, 0, False), (60, 0, False), (1000, 0, False), (60, 0, True), (60, 2, False)],
)
def test_compare_many_functions_has_few_false_positives(functions, sigma, normalize):
    assert (
        count_false_positives(
            build_uniform_profile(functions, 100 * functions, sigma), 60, normalize=normalize
        )
        <= 3
    )


def test_compare_many_small_functions_detects_large_change():
    baseline = build_uniform_profile(5000, 5000)

    def add_samples_to_first_function(count):
        stack = np.append(baseline.samples.stack, np.zeros(count, np.int64))
        columns = (make_constant_array(value, len(stack)) for value in (0, 1000))
        return replace_samples(
            baseline, Samples(stack, *columns, None, make_constant_array(1, len(stack)))
        )

    top = compare_profiles(
        add_samples_to_first_function(400), add_samples_to_first_function(520)
    ).functions[0]
    assert (top.frame.name, top.self_change.noise) == ("f0", False)
