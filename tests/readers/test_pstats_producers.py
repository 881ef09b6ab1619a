"""The pstats reader, on the dialects of cProfile, pyinstrument, yappi and profiling.sampling."""

import marshal
import subprocess
import sys

import pytest

from tests.helpers.arc_profiles import (
    get_values,
)
from tests.helpers.commands import get_folded_stacks, read_from_bytes

MAIN, FIB = ("a.py", 1, "main"), ("a.py", 5, "fib")


@pytest.mark.parametrize("counts", [(1, 177), (177, 1)], ids=["cProfile", "old yappi"])
def test_pstats_call_counts_in_either_order(counts):
    callers = {MAIN: (1, 1, 0.0, 1.0), FIB: (176, 0, 1.0, 1.0)}
    profile = read_from_bytes(
        marshal.dumps({MAIN: (1, 1, 0.0, 1.0, {}), FIB: (*counts, 1.0, 1.0, callers)})
    )
    assert get_values(profile, "call_counts") == {"main": 1, "fib": 1}
    assert get_values(profile, "recursive_call_counts")["fib"] == 176


def test_pstats_from_pyinstrument_has_no_calls_and_bounded_arcs():
    callers = {MAIN: (-1, -1, 0.0, 0.75), FIB: (-1, -1, 0.75, 9.0)}
    stats = {MAIN: (-1, -1, 0.25, 1.0, {}), FIB: (-1, -1, 0.75, 0.75, callers)}
    profile = read_from_bytes(marshal.dumps(stats))
    assert get_values(profile, "call_counts") == {"main": None, "fib": None}
    assert get_values(profile, "total_costs") == {"main": 1.0, "fib": 0.75}
    assert profile.body.costs[0].arc_costs == [0.75, 0.75]


def test_pstats_from_yappi_shows_omitted_built_ins_as_callee():
    callers = {MAIN: (1, 1, 0.0, 1.0), FIB: (176, 0, 0.25, 1.0)}
    stats = {MAIN: (1, 1, 0.5, 1.5, {}), FIB: (1, 177, 0.25, 1.0, callers)}
    profile = read_from_bytes(marshal.dumps(stats))
    assert profile.metric.total == 1.5
    assert get_folded_stacks(profile) == {
        "main": 500_000,
        "main;fib": 250_000,
        "main;fib;[unattributed]": 750_000,
    }


def test_pstats_omitted_cost_in_cycle_goes_to_member_that_lacks_it():
    run, module = ("~", 0, "exec"), ("<string>", 1, "<module>")
    stats = {
        run: (1, 2, 1.0, 8.0, {module: (1, 1, 0.5, 0.5)}),
        module: (1, 1, 2.5, 7.5, {run: (1, 1, 2.5, 7.5)}),
    }
    profile = read_from_bytes(marshal.dumps(stats))
    assert profile.metric.total == 8
    assert (profile.body.callers[-1], profile.body.costs[0].arc_costs[-1]) == (1, 4.5)
    assert profile.frames[1].name == "<module>"


def test_pstats_overlapping_thread_totals_add_no_cost():
    run = ("~", 0, "exec")
    stats = {
        run: (1, 1, 1.0, 4.0, {}),
        MAIN: (1, 1, 2.0, 3.0, {run: (1, 1, 2.0, 3.0)}),
        FIB: (1, 1, 1.0, 3.0, {MAIN: (1, 1, 1.0, 1.0)}),
    }
    assert read_from_bytes(marshal.dumps(stats)).metric.total == 4


SAMPLED_STACKS = {
    (("main", 2), ("spin", 10)): 30,
    (("main", 2), ("spin", 11)): 20,
    (("main", 3), ("fib", 20), ("fib", 21), ("fib", 20), ("spin", 10)): 7,
    (("main", 3), ("fib", 21), ("fib", 21), ("fib", 22)): 13,
}


def export_sampled_stacks(path, stacks=SAMPLED_STACKS):
    """Write `stacks` with the collector of profiling.sampling."""
    script = f"""
import sys, types
from profiling.sampling.pstats_collector import PstatsCollector
collector = PstatsCollector(1000)
for stack, weight in {stacks!r}.items():
    frames = [types.SimpleNamespace(filename="a.py", funcname=n, location=l) for n, l in stack]
    collector._process_frames(frames[::-1], weight)
collector.export(sys.argv[1])
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
    return path.read_bytes()


@pytest.mark.parametrize("has_marker", [True, False])
def test_pstats_sampled_lines_merge_into_functions(tmp_path, has_marker):
    stats = marshal.loads(export_sampled_stacks(tmp_path / "sampled.pstats"))
    if not has_marker:
        del stats["__sampled__",]
    profile = read_from_bytes(marshal.dumps(stats))
    assert get_values(profile, "self_costs") == pytest.approx(
        {"main": 0, "spin": 0.057, "fib": 0.013}
    )
    assert get_values(profile, "total_costs") == pytest.approx(
        {"main": 0.07, "spin": 0.057, "fib": 0.02}
    )
    assert {*get_values(profile, "call_counts").values(), *profile.body.arc_call_counts} == {None}
    assert {frame.line for frame in profile.frames if frame.name == "spin"} == {10, 11}
    assert profile.sample_count == 70


def test_pstats_sampled_cycle_members_have_exact_totals(tmp_path):
    stacks = {
        (("main", 1), ("even", 3), ("odd", 7), ("even", 4), ("odd", 7), ("even", 5)): 10,
        (("main", 1), ("even", 5)): 5,
        (("main", 2),): 5,
    }
    profile = read_from_bytes(export_sampled_stacks(tmp_path / "cycle.pstats", stacks))
    assert get_values(profile, "total_costs") == pytest.approx(
        {"main": 0.02, "even": 0.015, "odd": 0.01}
    )
