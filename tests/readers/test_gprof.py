"""The gprof reader, on stored and generated reports."""

import random
import re

import pytest

from proftools.errors import InputError
from proftools.graph.call_graph import build_call_graph
from tests.helpers.arc_profiles import get_function_values, get_values
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    run_command,
)

CYCLE_REPORT = (DATA / "text" / "gprof_cycle.gprof.txt").read_text()


def test_gprof_flat_profile_ending_inside_row_is_truncated():
    flat = CYCLE_REPORT[: CYCLE_REPORT.index("  7.70")]
    # A complete `gprof -b -p` report can end like this too.
    assert not read_from_bytes(flat).truncated
    assert get_function_values(read_from_bytes(flat))["[unattributed]"] == (0.01, 0.01, None)
    for ending in ("  7.7", "  7.70      0.13     0.01       10     1."):
        profile = read_from_bytes(flat + ending)
        assert profile.truncated
        assert get_function_values(profile) == get_function_values(read_from_bytes(flat))


def test_prof_fold_gprof_input_has_integer_microseconds():
    result = run_command("prof-fold", stdin=CYCLE_REPORT.encode())
    assert result.stdout.decode().splitlines() == [
        "main;maybe_log 30000",
        "main;parse_expr 40000",
        "main;parse_expr;parse_term 10000",
        "main;parse_expr;parse_term;read_token 50000",
    ]
    assert b"microseconds, and the stacks are estimated" in result.stderr


def test_gprof_over_10000_entries_gives_complete_stack():
    size = 10_050
    entries = "".join(
        (f"  0.00  0.01  1/1  f{i - 1} [{i - 1}]\n" if i > 1 else "")
        + f"{f'[{i}]':6.6} 100.0 {'0.01 0.00' if i == size else '0.00 0.01'} 1 f{i} [{i}]\n"
        + "-" * 47
        + "\n"
        for i in range(1, size + 1)
    )
    profile = read_from_bytes("index % time    self  children    called     name\n" + entries)
    assert get_folded_stacks(profile) == {";".join(f"f{i}" for i in range(1, size + 1)): 10_000}


def test_gprof_truncated_call_graph_keeps_self_times():
    expected = {
        name: row[0]
        for name, row in get_function_values(read_from_bytes(CYCLE_REPORT)).items()
        if row[0]
    }
    for size in range(
        CYCLE_REPORT.index("granularity") + 20, CYCLE_REPORT.index("[6]     23.1") + 40, 7
    ):
        profile = read_from_bytes(CYCLE_REPORT[:size])
        assert {
            name: row[0] for name, row in get_function_values(profile).items() if row[0]
        } == expected, size
        assert profile.truncated, size


def test_gprof_translated_report_gives_same_values():
    german = re.sub(r"(\d)\.(\d)", r"\1,\2", CYCLE_REPORT).replace(
        "<cycle 1 as a whole>", "<Zyklus 1 als Ganzes>"
    )
    assert get_function_values(
        read_from_bytes(german.replace("<cycle", "<Zyklus"))
    ) == get_function_values(read_from_bytes(CYCLE_REPORT))


def test_gprof_concatenated_reports_are_rejected():
    with pytest.raises(InputError, match="several reports"):
        read_from_bytes(CYCLE_REPORT + CYCLE_REPORT)


def test_gprof_report_without_time_shows_call_counts():
    path = DATA / "text" / "gprof_no_time.gprof.txt"
    result = run_command("prof2dot", path)
    assert "check_row\\n40×" in result.stdout.decode()
    assert b"100.00%" not in result.stdout
    assert b"no time accumulated" in result.stderr
    assert b"check_row (40 calls" in run_command("flamegraph", path).stdout


@pytest.mark.parametrize(("valid", "malformed"), [("as 0.01 ", "as 0.00. "), ("7.68%", "2.8.%")])
def test_gprof_malformed_sampling_period_is_ignored(valid, malformed):
    assert get_function_values(
        read_from_bytes(CYCLE_REPORT.replace(valid, malformed))
    ) == get_function_values(read_from_bytes(CYCLE_REPORT))


def test_gprof_arcs_rounded_to_zero_are_restored_from_call_counts():
    text = """index % time    self  children    called     name
[1]    100.0    0.99    0.01                 main [1]
-----------------------------------------------
                0.00    0.00       4/10          main [1]
                0.00    0.00       3/10          left [3]
                0.00    0.00       3/10          right [4]
[2]      1.0    0.01    0.00      10         lock [2]
-----------------------------------------------
                0.00    0.00       1/1           main [1]
[3]      0.0    0.00    0.00       1         left [3]
-----------------------------------------------
                0.00    0.00       1/1           main [1]
[4]      0.0    0.00    0.00       1         right [4]
-----------------------------------------------
"""
    assert build_call_graph(read_from_bytes(text)).edges[0, 1]["cost"] == pytest.approx(0.004)
    stacks = {"main": 990_000, "main;lock": 4000, "main;left;lock": 3000, "main;right;lock": 3000}
    assert get_folded_stacks(read_from_bytes(text)) == stacks


FLAT_REPORT = CYCLE_REPORT[: CYCLE_REPORT.index("Call graph")].rstrip() + "\n"
FLAT_HEADER = FLAT_REPORT[: FLAT_REPORT.index(" 38.52")]
GRAPH_REPORT = CYCLE_REPORT[CYCLE_REPORT.index("granularity") :]


def format_flat_report(times):
    rows, cumulative = [], 0
    for name, time in sorted(times.items(), key=lambda item: -item[1]):
        cumulative += time
        rows.append(
            f"{100 * time / sum(times.values()):6.2f} {cumulative:9.2f} {time:8.2f}  {name}\n"
        )
    return FLAT_HEADER + "".join(rows)


@pytest.mark.parametrize("seed", range(30))
def test_gprof_fractional_ticks_sum_to_total(seed):
    rng = random.Random(seed)
    times = dict.fromkeys((f"f{index}" for index in range(rng.choice([2, 10, 200]))), 0)
    for _ in range(rng.choice([3, 50, 1000])):
        for name in (names := rng.choices(list(times), k=rng.choice([1, 2, 3]))):
            times[name] += 0.01 / len(names)
    profile = read_from_bytes(format_flat_report(times))
    self_times = get_values(profile, "self_costs")
    assert profile.metric.total == pytest.approx(sum(times.values()))
    assert sum(self_times.values()) == pytest.approx(profile.metric.total)
    assert {name: self_times[name] for name in times} == pytest.approx(times, abs=0.00501)
    assert not profile.truncated


def test_gprof_half_ticks_are_recovered_from_percentages():
    times = {"add_tax": 0.05} | {f"step{index}": 0.005 for index in range(10)}
    profile = read_from_bytes(format_flat_report(times))
    assert get_values(profile, "self_costs") == get_values(profile, "total_costs") == times
    assert sum(get_folded_stacks(profile).values()) == 100_000


@pytest.mark.parametrize("text", [FLAT_REPORT + FLAT_REPORT, CYCLE_REPORT + FLAT_REPORT])
def test_gprof_two_flat_profiles_are_rejected(text):
    with pytest.raises(InputError, match="has 2 flat profiles"):
        read_from_bytes(text)


@pytest.mark.parametrize(
    "report", [CYCLE_REPORT, FLAT_REPORT, GRAPH_REPORT], ids=["full", "-p", "-q"]
)
@pytest.mark.parametrize(
    "template",
    ["  1.00  250.00  12.50 warm-up\nCall graph built\n{}", "{}\n  1.00  250.00  12.50 warm-up\n"],
    ids=["above", "below"],
)
def test_gprof_program_output_is_ignored(report, template):
    expected, profile = read_from_bytes(report), read_from_bytes(template.format(report))
    assert get_values(profile, "self_costs") == get_values(expected, "self_costs")
    assert (profile.metric, profile.notes) == (expected.metric, expected.notes)


def test_gprof_color_codes_are_ignored():
    colored = re.sub(r"\d+\.\d+|parse_\w+", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", CYCLE_REPORT)
    assert get_folded_stacks(read_from_bytes(colored)) == get_folded_stacks(
        read_from_bytes(CYCLE_REPORT)
    )
