"""Real perf.data files, compared with perf's own results. See data/perf_data/README.md."""

import gzip

import pytest

from proftools.graph.costs import compute_costs
from proftools.perf import records, stack_copies
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes

FIXTURE_DIRECTORY = DATA / "perf_data"
PERIOD = 1_000_000
STACKS = (
    "tiny;_start;main;heavy;spin",
    "tiny;_start;main;light;spin",
    "tiny;_start;main;recurse;recurse;recurse;recurse;spin",
)


def read_recording(name, symbol_dirs=(str(FIXTURE_DIRECTORY),)):
    data = (FIXTURE_DIRECTORY / f"{name}.perf.data.gz").read_bytes()
    return read_from_bytes(data, symbol_dirs=symbol_dirs)


@pytest.mark.parametrize(
    "name, sample_counts", [("frame-pointers", (92, 31, 30)), ("stack-copies", (73, 24, 25))]
)
def test_stacks_of_real_recording_match_perf_script(name, sample_counts):
    expected = {stack: PERIOD * count for stack, count in zip(STACKS, sample_counts, strict=True)}
    assert get_folded_stacks(read_recording(name)) == expected


@pytest.mark.parametrize("name", ["frame-pointers", "stack-copies"])
@pytest.mark.parametrize("window_bytes", [251, 4096, 20_000])
@pytest.mark.parametrize("kept_fraction", [1, 0.6])
def test_recording_in_small_windows_gives_same_profile(
    monkeypatch, name, window_bytes, kept_fraction
):
    data = gzip.decompress((FIXTURE_DIRECTORY / f"{name}.perf.data.gz").read_bytes())
    data = data[: int(kept_fraction * len(data))]
    expected = read_from_bytes(data, symbol_dirs=(str(FIXTURE_DIRECTORY),))
    monkeypatch.setattr(records, "BATCH_BYTES", window_bytes)
    monkeypatch.setattr(stack_copies.UnwindQueue, "batch_bytes", window_bytes)
    actual = read_from_bytes(data, symbol_dirs=(str(FIXTURE_DIRECTORY),))
    assert get_folded_stacks(actual) == get_folded_stacks(expected)
    assert actual.notes == expected.notes


@pytest.mark.parametrize(
    "name, sample_count, event_count, child_percentages",
    [
        ("frame-pointers", 153, 153_000_000, {"heavy": 60.13, "light": 20.26, "recurse": 19.61}),
        ("stack-copies", 122, 122_000_000, {"heavy": 59.84, "light": 19.67, "recurse": 20.49}),
    ],
)
def test_costs_of_real_recording_match_perf_report(
    name, sample_count, event_count, child_percentages
):
    profile = read_recording(name)
    metric = profile.metric
    assert (metric.name, metric.unit, metric.total) == ("cpu-clock:u", "nanoseconds", event_count)
    assert (profile.sample_count, profile.lost_sample_count) == (sample_count, 0)
    costs = compute_costs(profile)
    names = [function.name for function in costs.functions]
    self_costs = {name: cost for name, cost in zip(names, costs.self_costs, strict=True) if cost}
    assert self_costs == {"spin": event_count}
    percentages = {
        name: round(100 * total / event_count, 2)
        for name, total in zip(names, costs.total_costs, strict=True)
    }
    assert percentages == {"_start": 100, "main": 100, "spin": 100} | child_percentages


@pytest.mark.parametrize("name", ["frame-pointers", "stack-copies"])
def test_real_recording_without_executable_reports_its_path(name):
    profile = read_recording(name, symbol_dirs=())
    assert "spin" not in {frame.name for frame in profile.frames}
    assert any("/opt/example/tiny" in note for note in profile.notes)
    assert profile.metadata == {"architecture": "x86_64"}


@pytest.mark.parametrize(
    "name, interrupted, sample_counts",
    [
        # The frame pointers do not include a leaf function that a signal has interrupted.
        ("aarch64-frame-pointers", "", (23, 29, 24)),
        ("aarch64-stack-copies", "raise_signal;", (47, 49, 47)),
    ],
)
def test_aarch64_recording_with_pointer_authentication_has_complete_stacks(
    name, interrupted, sample_counts
):
    callers = (
        "recurse;recurse;recurse",
        "use_variable_array",
        f"{interrupted}return_from_signal;handle_signal",
    )
    assert get_folded_stacks(read_recording(name)) == {
        f"aarch64;_start;main;{caller};call_leaf;spin_in_leaf": 10_000_000 * count
        for caller, count in zip(callers, sample_counts, strict=True)
    }
