"""Properties that hold for every interchange format."""

import marshal
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import build_stacks_from_lists
from tests.helpers.commands import (
    read_from_bytes,
    write_to_bytes,
)


@pytest.mark.parametrize("output_format", ["pprof", "callgrind", "speedscope"])
def test_write_unused_frames_are_omitted(output_format):
    profile = read_from_bytes("main;secret 1\nmain 2\n")
    filtered = replace(profile.stacks, samples=(profile.samples.take(np.array([1])),))
    restored = read_from_bytes(write_to_bytes(replace(profile, body=filtered), output_format))
    assert [frame.name for frame in restored.frames] == ["main"]


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.integers(1, 999)),
        min_size=1,
    ),
    st.sampled_from([1, 8]),
    st.sampled_from(["pprof", "callgrind", "speedscope"]),
)
def test_round_trip_keeps_self_and_total_costs(samples, divisor, output_format):
    frames = [
        Frame("f", "a"),
        Frame("f", "b"),
        Frame("f", "b", disambiguator=1),
        Frame("(1) x"),
        Frame("g'2"),
    ]
    weights = [weight if divisor == 1 else weight / divisor for _, weight in samples]
    body = build_stacks_from_lists([stack for stack, _ in samples], weights)
    profile = ProfileData(frames, (Metric("", None, sum(weights)),), body)

    def get_cost_rows(profile):
        costs = compute_costs(profile)
        return sorted(
            zip(
                ((function.name, function.module or "") for function in costs.functions),
                costs.self_costs,
                costs.total_costs,
                strict=True,
            )
        )

    assert get_cost_rows(read_from_bytes(write_to_bytes(profile, output_format))) == get_cost_rows(
        profile
    )


@pytest.mark.parametrize("output_format", ["pprof", "speedscope", "folded"])
def test_round_trip_weights_above_64_bits_keep_total(output_format):
    profile = read_from_bytes(marshal.dumps({("app.py", 1, "main"): (1, 1, 1e30, 1e30, {})}))
    total = read_from_bytes(write_to_bytes(profile, output_format)).metric.total
    assert total == pytest.approx(1e30 if output_format == "pprof" else 1e36)
