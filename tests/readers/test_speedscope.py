"""Reading speedscope's JSON."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.errors import InputError
from proftools.pipeline.load import read_profile
from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.format_fixtures import FORMAT_DATA, get_function_costs


def build_document(*profiles):
    frames = [{"name": name} for name in ("main", "parse", "half \ud800")]
    return json.dumps({"shared": {"frames": frames}, "profiles": profiles})


def build_evented_profile(*events):
    events = [{"type": kind, "frame": frame, "at": time} for kind, frame, time in events]
    return {"type": "evented", "name": "one", "unit": "milliseconds", "events": events}


def build_sampled_input(samples, count):
    frames = json.dumps([{"name": name} for name in ("a", "b", ',"samples":[[9]]')])
    return (
        f'{{"shared":{{"frames":{frames}}},\n"profiles":[{{"type":"sampled",\n'
        f'"samples":{samples},\n"weights":{[1] * count}}}]}}'
    ).encode()


def test_read_events_become_stacks():
    closed = build_evented_profile(
        ("O", 0, 0), ("O", 1, 2), ("C", 1, 5.5), ("C", 0, 6), ("O", 1, 9), ("C", 1, 10)
    )
    assert get_folded_stacks(read_from_bytes(build_document(closed))) == {
        "main": 2500,
        "main;parse": 3500,
        "parse": 1000,
    }
    assert (
        "never closed"
        in read_from_bytes(build_document(build_evented_profile(("O", 0, 0), ("O", 1, 2)))).notes[0]
    )
    with pytest.raises(InputError, match="event 2 closes frame 0, which is not the innermost"):
        read_from_bytes(
            build_document(build_evented_profile(("O", 0, 0), ("O", 1, 2), ("C", 0, 3)))
        )


def test_read_profiles_become_threads_and_units_become_metrics():
    def build_sampled_input(name, unit, stack, weight):
        return {
            "type": "sampled",
            "name": name,
            "unit": unit,
            "samples": [stack],
            "weights": [weight],
        }

    profile = read_from_bytes(
        build_document(
            build_sampled_input('Process 7 Thread 0x1F "Main"', "none", [0, 1.0], 2),
            build_sampled_input("pool", "none", [2], 3),
            build_sampled_input("heap", "bytes", [0], 64),
        )
    )
    assert get_folded_stacks(profile, tid=True) == {
        "Main-7/31;main;parse": 2,
        "pool-?/?;half \\ud800": 3,
    }
    assert (profile.metrics[1].name, profile.metrics[1].unit, profile.metrics[1].total) == (
        "bytes",
        "bytes",
        64,
    )


def test_detect_long_single_line_succeeds():
    text = build_document(build_evented_profile(("O", 0, 0), ("C", 0, 1))) + " " * (1 << 23)
    assert read_from_bytes(text).metric.total == 1000


def test_read_py_spy_file_has_costs_and_modules():
    profile = read_profile(FORMAT_DATA / "py_spy.speedscope.json")
    assert (profile.metric.unit, profile.metric.total) == ("seconds", pytest.approx(0.29))
    assert get_function_costs(profile)["fib"][:2] == pytest.approx((0.29, 0.29))
    assert {frame.module for frame in profile.frames} == {"py.py"}


@given(st.lists(st.lists(st.integers(0, 2), max_size=4), min_size=1), st.sampled_from([None, 1]))
def test_read_stacks_are_independent_of_block_boundaries(stacks, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("proftools.readers.speedscope._BLOCK_CHARACTERS", 3)
        profile = read_from_bytes(
            build_sampled_input(json.dumps(stacks, indent=indent), len(stacks))
        )
    body = profile.stacks
    actual = [body.frame_ids[body.offsets[n] : body.offsets[n + 1]] for n in profile.samples.stack]
    assert [stack.tolist() for stack in actual] == stacks
    assert profile.frames[2].name == ',"samples":[[9]]'


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ("[[0],\n[3]]", "does not exist"),
        ("[[0],\n[99999999999]]", "does not exist"),
        ("[[0],\n[[1]]]", r"expected int, got \[1\] at \$.profiles\[0\].samples\[1\]\[0\]"),
        ("[[0],\n[1],]", "not JSON at line 4"),
        ("[[0],\n[1]] x", "not JSON at line 4, column 6"),
    ],
)
def test_read_invalid_stacks_reports_location(samples, expected):
    with pytest.raises(InputError, match=expected):
        read_from_bytes(build_sampled_input(samples, 2))


def test_read_stack_above_depth_limit_reports_line():
    profile = {"type": "sampled", "weights": [1], "samples": [[0] * 1_000_001]}
    document = {"shared": {"frames": [{"name": "f"}]}, "profiles": [profile]}
    with pytest.raises(InputError, match="at line 1 that is deeper than the limit"):
        read_from_bytes(json.dumps(document))


def test_read_invalid_values_in_unused_fields_are_ignored():
    document = json.loads(build_sampled_input("[[0]]", 1))
    document["profiles"][0]["endValue"] = float("nan")
    document["shared"]["frames"][0]["line"] = "12"
    assert get_folded_stacks(read_from_bytes(json.dumps(document))) == {"a": 1}
    with pytest.raises(InputError, match=r"got '12' at the line of \$.shared.frames\[0\]"):
        read_from_bytes(json.dumps(document), lines=True)
