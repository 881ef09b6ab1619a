"""The gprof reader, on the output of the installed gprof."""

import random
import re
import struct
import subprocess
from functools import cache

import pytest

from proftools.graph.costs import compute_costs
from tests.helpers.arc_profiles import BINS_OFFSET, PIE_DIRECTORY, get_function_values, get_values
from tests.helpers.commands import (
    ROOT,
    read_from_bytes,
    require_programs,
    run_command,
)

# The maximum error of a time that gprof rounded.
MAX_ROUNDING_ERROR = 0.00501


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gprof")
    compile_command = [
        require_programs("gcc", "gprof"),
        "-O0",
        "-g",
        "-pg",
        ROOT / "examples" / "app.c",
        "-o",
        "app",
    ]
    subprocess.run(compile_command, cwd=directory, check=True)
    subprocess.run(["./app", "20"], cwd=directory, check=True, capture_output=True)
    return directory / "app"


def make_gprof_runner(executable, choose_bins):
    """Return a function that runs gprof on real arcs, with ticks from `choose_bins`."""
    data = executable.with_name("gmon.out").read_bytes()
    (bins,) = struct.unpack_from("<I", data, BINS_OFFSET - 24)
    counts = [0] * bins
    for bin_index in choose_bins(bins):
        counts[bin_index] += 1
    data = data[:BINS_OFFSET] + struct.pack(f"<{bins}H", *counts) + data[BINS_OFFSET + 2 * bins :]

    @cache
    def run_with_options(*options):
        executable.with_name("ticks.out").write_bytes(data)
        return subprocess.check_output(
            ["gprof", *options, executable, executable.with_name("ticks.out")]
        )

    return run_with_options


@pytest.fixture(scope="module", params=range(14))
def run_gprof(executable, request):
    """Return a gprof runner for a random histogram, with varying tick and bin counts."""
    rng = random.Random(request.param)

    def choose_bins(bins):
        hot_bins = rng.sample(range(rng.choice([0, bins - 300]), bins), rng.choice([1, 4, 200]))
        return rng.choices(hot_bins, k=[0, 1, 3, 30, 200, 5000, 60_000][request.param % 7])

    return make_gprof_runner(executable, choose_bins)


def get_edge_call_counts(profile):
    costs = compute_costs(profile)
    names = [frame.name for frame in costs.functions]
    return {
        (names[e.caller], names[e.callee]): e.call_count
        for e in costs.compute_edges(range(len(names)))
    }


@pytest.mark.parametrize("options", ["-b", "-q", "-T", "-z", "--inline-file-names"])
def test_gprof_any_layout_gives_same_values(run_gprof, options):
    expected, actual = read_from_bytes(run_gprof()), read_from_bytes(run_gprof(options))
    assert get_function_values(actual).items() >= get_function_values(expected).items()
    assert get_function_values(expected)["parse_line"][2] == 400_000
    assert get_edge_call_counts(actual) == get_edge_call_counts(expected)
    assert actual.metric._replace(period=0.01) == expected.metric
    # -q and -T give the period as a percentage, which is too coarse for many ticks.
    assert actual.metric.period == 0.01 or (
        options in ("-q", "-T") and not 0 < expected.metric.total < 9
    )
    assert actual.notes == expected.notes


@pytest.mark.parametrize("options", ["-p", "-bp", "-bpT", "-bpz", "-bpl", "-bq", "-bl", "-bT"])
def test_gprof_complete_report_is_not_truncated(run_gprof, options):
    for text in (run_gprof(options), run_gprof(options).rstrip()):
        assert not read_from_bytes(text).truncated
        assert get_function_values(read_from_bytes(text))["parse_line"][2] == 400_000


def test_gprof_flat_profile_has_self_times_and_calls(run_gprof):
    expected, flat = (
        get_function_values(read_from_bytes(run_gprof())),
        read_from_bytes(run_gprof("-p")),
    )
    # Only the flat profile's percentages include the ticks outside all functions.
    rows = {
        name: row for name, row in get_function_values(flat).items() if name != "[unattributed]"
    }
    assert sum(row[0] for row in get_function_values(flat).values()) == pytest.approx(
        flat.metric.total
    )
    assert {name: row[::2] for name, row in rows.items() if row[0] or row[2]} == {
        name: row[::2] for name, row in expected.items() if row[0] or row[2]
    }
    # A total is the time of a call, as rounded, times the calls.
    per_call = 1 if b"  s/call" in run_gprof("-p") else 0.001
    error = MAX_ROUNDING_ERROR * (3 + 20 * per_call)
    assert get_function_values(flat)["parse"][1] == pytest.approx(expected["parse"][1], abs=error)
    assert any("no call graph" in note for note in flat.notes)
    assert not any("rows are missing" in note for note in flat.notes)


def test_gprof_ticks_outside_functions_are_not_truncation(executable):
    run_gprof = make_gprof_runner(executable, lambda bins: [0] * 100 + [bins - 30] * 100)
    for options in ("-p", "-bp", "-bpT"):
        (note,) = read_from_bytes(run_gprof(options)).notes
        assert "no call graph" in note


def test_gprof_line_costs_sum_to_function_costs(run_gprof):
    expected, by_line = (
        get_function_values(read_from_bytes(run_gprof())),
        read_from_bytes(run_gprof("-l")),
    )
    assert {frame.file for frame in by_line.frames if frame.name == "checksum"} == {"app.c"}
    assert [frame.name for frame in compute_costs(by_line).functions].count("render") == 1
    for name in ("parse", "checksum", "render"):
        lines = sum(frame.name == name for frame in by_line.frames)
        self_time, _, calls = get_function_values(by_line)[name]
        assert self_time == pytest.approx(expected[name][0], abs=MAX_ROUNDING_ERROR * (lines + 1))
        assert calls == expected[name][2]
    if "main" in expected:
        error = MAX_ROUNDING_ERROR * (len(by_line.frames) + 2)
        assert get_function_values(by_line)["main"][1] == pytest.approx(
            expected["main"][1], abs=error
        )


def test_prof2dot_gprof_pipeline_renders_graph(executable):
    run_gprof = make_gprof_runner(executable, range)
    dot = run_command("prof2dot", stdin=run_gprof()).stdout
    svg = subprocess.run(
        [require_programs("dot"), "-Tsvg"], input=dot, capture_output=True, check=True
    )
    assert svg.stderr == b""
    assert ">400000×<" in svg.stdout.decode()
    assert b"estimated from call counts" in svg.stdout


def run_gprof_on_fixture(*options):
    paths = PIE_DIRECTORY / "prog", PIE_DIRECTORY / "gmon.out"
    return subprocess.check_output([require_programs("gprof"), "-b", *options, *paths])


@pytest.mark.parametrize("options", [("-F", "shared"), ("-E", "shared"), ("-e", "heavy")])
def test_gprof_partial_call_graph_keeps_total_and_self_times(options):
    expected, profile = (
        read_from_bytes(run_gprof_on_fixture()),
        read_from_bytes(run_gprof_on_fixture(*options)),
    )
    self_times = {name: time for name, time in get_values(profile, "self_costs").items() if time}
    assert self_times.items() <= get_values(expected, "self_costs").items()
    assert sum(self_times.values()) == pytest.approx(0.35)
    assert (profile.metric.total, profile.truncated) == (0.35, False)


def test_gprof_omitted_entry_becomes_unattributed_row():
    profile = read_from_bytes(run_gprof_on_fixture("-q", "-e", "heavy"))
    self_times = get_values(profile, "self_costs")
    assert self_times["[unattributed]"] == 0.13
    assert sum(self_times.values()) == pytest.approx(0.35)


@pytest.mark.parametrize("options", [(), ("-l",), ("-T",), ("-q",)])
def test_gprof_recursive_calls_are_excluded_from_calls(options):
    profile = read_from_bytes(run_gprof_on_fixture(*options))
    assert get_values(profile, "call_counts")["factorial"] == 1
    assert get_values(profile, "recursive_call_counts")["factorial"] == 9


def test_gprof_recursive_calls_without_arc_line_become_self_arc():
    text = re.sub(rb"\n +9 +factorial \[8\]", b"", run_gprof_on_fixture())
    assert text.count(b"factorial [8]") == 2
    assert get_values(read_from_bytes(text), "recursive_call_counts")["factorial"] == 9
