"""The filter flags of the commands, on stacks and on arcs."""

import os
import subprocess

import pytest

import proftools
from proftools.analysis.filters import Filters, apply_filters
from tests.helpers.commands import (
    DATA,
    ROOT,
    get_folded_stacks,
    parse_folded,
    read_from_bytes,
    require_programs,
    run_command,
    run_expecting_error,
    run_top_json,
)
from tests.helpers.random_profiles import (
    LABELED_PERF_TEXT,
    format_perf_sample,
)


@pytest.fixture
def recording_paths(tmp_path):
    """Write a recording of 4 s, and one of 8 s that was made an hour later."""
    samples = ((3700, 16), (3701, 32), (3705, 64), (3708, 128))
    (tmp_path / "first.txt").write_text(LABELED_PERF_TEXT)
    (tmp_path / "later.txt").write_text(
        "".join(format_perf_sample("app", "30/30", *sample) for sample in samples)
    )
    return tmp_path / "first.txt", tmp_path / "later.txt"


@pytest.mark.parametrize(
    ("spec", "weight"),
    [("1-2", 2 + 32), ("60%-", 8 + 64 + 128), ("5-", 64 + 128), ("3701,3706", 32 + 64)],
)
def test_time_several_inputs_uses_separate_origins(recording_paths, spec, weight):
    top = run_top_json(*recording_paths, "--time", spec)
    assert (top["functions"][0]["self"], top["total"]) == (weight, 255)
    assert proftools.load(*recording_paths, time=spec).data.samples.total == weight
    merged = run_command(
        "prof-convert", *recording_paths, "--merge", "--to", "folded", "--time", spec
    )
    assert sum(parse_folded(merged.stdout).values()) == weight


def test_time_without_samples_fails_only_if_all_inputs_are_empty(recording_paths):
    notes = [
        note for note in proftools.load(*recording_paths, time="5-").notes if "record " not in note
    ]
    assert len(notes) == 1 and notes[0].endswith("first.txt lasts 4 s")
    assert "--time 9- contains no samples" in run_expecting_error(
        "prof-top", *recording_paths, "--time", "9-"
    )


FOLDED_TEXT = b"main;parse_line;malloc 3\nmain;render;malloc 1\n"


@pytest.mark.parametrize("flag", ["--focus", "--show", "--show-from", "-z", "-l"])
def test_selecting_filter_without_match_fails_with_suggestion(flag):
    assert "did you mean parse_line?" in run_expecting_error(
        "prof2dot", flag, "prase_line", stdin=FOLDED_TEXT
    )


@pytest.mark.parametrize("flag", ["--ignore", "--hide", "--prune-from"])
def test_removing_filter_without_match_prints_note(flag):
    result = run_command("prof-fold", flag, "maloc", stdin=FOLDED_TEXT)
    assert result.stdout == FOLDED_TEXT
    assert b"did you mean malloc?" in result.stderr


def test_label_filter_folded_input_fails_naming_flag():
    for flag, value in (("--thread", "main"), ("--time", "0-1"), ("--group-by", "module")):
        assert flag in run_expecting_error("prof-top", flag, value, stdin=FOLDED_TEXT)


def test_leaf_elided_callees_preserves_self_costs():
    assert get_folded_stacks(
        apply_filters(read_from_bytes(FOLDED_TEXT), Filters(leaf="render"))
    ) == {"main;render;[elided]": 1}
    top = run_top_json("-l", "render", stdin=FOLDED_TEXT)
    assert [(f["name"], f["self"], f["total"]) for f in top["functions"]] == [
        ("main", 0, 1),
        ("render", 0, 1),
    ]
    assert top["total"] == 4


def test_hide_every_command_removes_function():
    path = DATA / "text" / "mutual_recursion.perf.txt"
    name = run_top_json(path)["functions"][0]["name"]
    for command in ("prof2dot", "prof-fold", "flamegraph", "prof-top"):
        assert name.encode() in run_command(command, path).stdout
        assert name.encode() not in run_command(command, path, "--hide", f"^{name}$").stdout


CYCLE_REPORT = DATA / "text" / "gprof_cycle.gprof.txt"
NO_TIME_REPORT = DATA / "text" / "gprof_no_time.gprof.txt"


def test_root_functions_without_time_remain_in_graph():
    dot = run_command("prof2dot", NO_TIME_REPORT, "-z", "scan_table").stdout.decode()
    assert "check_row" in dot
    assert "40×" in dot
    assert "Showing 2 functions" in dot


@pytest.mark.parametrize(
    "arguments",
    [("--thread", "1"), ("--process", "a"), ("--time", "0-1"), ("--group-by", "module")],
)
def test_sample_filter_arc_input_fails_naming_flag(arguments):
    assert arguments[0] in run_expecting_error("prof-top", CYCLE_REPORT, *arguments)


def test_top_filtered_arcs_omits_cost_per_call():
    assert b"/call" in run_command("prof-top", CYCLE_REPORT).stdout
    text = run_command("prof-top", CYCLE_REPORT, "--focus", "read_token").stdout
    assert b"/call" not in text
    assert b"estimated" in text


def test_top_arc_input_does_not_import_numpy():
    def list_imported_modules(*args):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        modules = run_command("prof-top", CYCLE_REPORT, *args, env=environment).stderr.split()
        assert b"proftools.errors" in modules
        return modules

    assert b"numpy" not in list_imported_modules()
    assert b"numpy" not in list_imported_modules(
        "-z", "main", "--hide", "term", "--descendants", "main"
    )
    assert b"numpy" not in list_imported_modules(
        "--info", "--fold-recursion", "--group-by", "function"
    )


def test_root_real_gprof_report_preserves_call_counts(tmp_path):
    subprocess.run(
        [require_programs("gcc", "gprof"), "-pg", ROOT / "examples/app.c"], cwd=tmp_path, check=True
    )
    subprocess.run(["./a.out", "30"], cwd=tmp_path, check=True, capture_output=True)
    report = subprocess.check_output(["gprof", "a.out"], cwd=tmp_path)
    all_rows = {row["name"]: row for row in run_top_json(stdin=report)["functions"]}
    filtered_rows = {
        row["name"]: row for row in run_top_json("-z", "parse", stdin=report)["functions"]
    }
    calls = {name: row["calls"] for name, row in filtered_rows.items()}
    assert calls == {"parse": 30, "parse_line": 600_000, "checksum": 600_000}
    assert filtered_rows["parse"]["total"] == pytest.approx(all_rows["parse"]["total"], abs=0.02)
    callers = run_top_json("--callers", "checksum", stdin=report)["callers"]
    assert {row["name"]: row["calls"] for row in callers} == {
        "checksum": 1_200_000,
        "parse_line": 600_000,
        "render": 600_000,
    }
