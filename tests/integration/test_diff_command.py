"""prof-diff and prof2dot --compare: outputs, exit status and usage errors."""

import csv
import io
import json
import os
import re
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

from proftools.analysis.diff.compare import compare_profiles
from tests.helpers.commands import (
    DATA,
    build_command,
    read_from_bytes,
    require_programs,
    run_command,
    run_expecting_error,
)
from tests.helpers.comparisons import (
    AFTER_TEXT,
    BEFORE_TEXT,
    build_perf_text,
    render_diff,
    write_profile_pair,
)

GPROF_REPORT = DATA / "text" / "gprof_cycle.gprof.txt"
SVG = "{http://www.w3.org/2000/svg}"


def test_diff_changed_new_and_removed_functions_reports_costs(tmp_path):
    document = json.loads(run_command("prof-diff", "--json", *write_profile_pair(tmp_path)).stdout)
    keys = ("name", "self_before", "self_after", "total_before", "total_after", "status")
    assert [tuple(row[key] for key in keys) for row in document["functions"]] == [
        ("parse", 6000, 10500, 6000, 10500, None),
        ("old", 1000, 0, 1000, 0, "removed"),
        ("fresh", 0, 500, 0, 500, "new"),
        ("main", 0, 0, 10000, 14000, None),
        ("render", 3000, 3000, 3000, 3000, None),
    ]
    text = run_command("prof-diff", *write_profile_pair(tmp_path)).stdout.decode()
    assert "Total: 10,000 → 14,000 (+40.0%, beyond sampling noise)" in text
    assert re.search(r"\+4,000 +\+40.0% +10,000 → 14,000 +main", text)


def test_strip_hex_different_addresses_merges_frames(tmp_path):
    paths = write_profile_pair(tmp_path, "m;0x7f10 2\nm;0x7f18 1\n", "m;0x5e00 4\n")
    assert run_command("prof-diff", "-s", "--to", "folded", *paths).stdout == b"m;0x... 3 4\n"


def test_compare_different_units_converts_time_and_rejects_others(tmp_path):
    report = read_from_bytes(GPROF_REPORT.read_bytes())
    diff = compare_profiles(report, read_from_bytes(build_perf_text({"main": 4}, 250_000_000)))
    assert diff.after.metric.unit == "nanoseconds"
    assert (diff.total_change.before, diff.total_change.after) == pytest.approx(
        (report.metric.total * 1e9, 1e9)
    )
    assert "estimated from call counts" in render_diff(diff, "flame")
    assert "estimated from call counts" in render_diff(diff, "dot")
    line = run_expecting_error(
        "prof-diff",
        *write_profile_pair(
            tmp_path, build_perf_text({"f": 1}, 9), build_perf_text({"f": 1}, 9, "cycles")
        ),
    )
    assert "cpu-clock in nanoseconds" in line and "cycles in events" in line


@pytest.mark.parametrize(
    ("before", "after", "flags", "status"),
    [
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "39"], 3),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "40"], 0),
        (AFTER_TEXT, BEFORE_TEXT, ["--fail-over", "0"], 0),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "70", "--focus", "parse"], 3),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "1", "--focus", "render"], 0),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "500", "--focus", "fresh"], 1),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "1", "--focus", "old"], 1),
        (BEFORE_TEXT, AFTER_TEXT, ["--fail-over", "1", "--focus", "nowhere"], 1),
        ("m;f 10\n", "m;f 15\n", ["--fail-over", "10"], 4),
        ("m;f 10\n", "m;f 15\n", ["--fail-over", "10", "--period", "0.01"], 3),
        ("m;f 100000\n", "m;f 150000\n", ["--fail-over", "10"], 3),
        pytest.param(
            build_perf_text({"f": 9, "g": 1}, 9),
            build_perf_text({"f": 9, "g": 3}, 9),
            ["--fail-over", "1", "--focus", "^g"],
            4,
            id="two-sample difference",
        ),
        ("m;f.isra.0 900\n", "m;f 900\n", ["--fail-over", "1", "--focus", "^f$"], 0),
    ],
)
def test_fail_over_exit_status(tmp_path, before, after, flags, status):
    run_command("prof-diff", *write_profile_pair(tmp_path, before, after), *flags, status=status)


def test_fail_over_closed_pipe_preserves_exit_status(tmp_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    argv = build_command("prof-diff", *write_profile_pair(tmp_path), "--fail-over", "10", "-q")
    assert subprocess.run(argv, stdout=write_fd, stderr=write_fd).returncode == 3
    os.close(write_fd)


def parse_flamegraph_frames(svg):
    frames = ElementTree.fromstring(svg).find(f"{SVG}g[@id='frames']")
    return {g[0].text.split(" (")[0]: {"title": g[0].text, **g[1].attrib} for g in frames}


def get_color_direction(box):
    """Return 1 if the fill of `box` is red, -1 if it is blue, and 0 if it is neutral."""
    red, _, blue = bytes.fromhex(box["fill"][1:])
    return (red > blue) - (red < blue)


def test_flamegraph_two_counts_marks_removed_and_increased_frames(tmp_path):
    text = run_command("prof-diff", "--to", "folded", *write_profile_pair(tmp_path)).stdout
    boxes = parse_flamegraph_frames(run_command("flamegraph", stdin=text).stdout)
    assert boxes["old"]["title"] == "old (0, 0.00%; -7.14%) was 1,000: removed"
    assert float(boxes["old"]["width"]) == pytest.approx(1180 / 15, abs=0.01)
    assert [name for name, box in boxes.items() if "stroke-dasharray" in box] == ["old"]
    assert [get_color_direction(boxes[name]) for name in ("main", "render", "old")] == [1, 0, -1]
    swapped = parse_flamegraph_frames(run_command("flamegraph", "--negate", stdin=text).stdout)
    assert [name for name, box in swapped.items() if "stroke-dasharray" in box] == ["fresh"]
    assert get_color_direction(swapped["main"]) == -1


def parse_dot(dot):
    result = subprocess.run(
        [require_programs("dot"), "-Tjson0"], input=dot, capture_output=True, check=True
    )
    graph = json.loads(result.stdout)
    nodes = {node["label"].split("\\n")[0]: node for node in graph["objects"]}
    return {name: {"fill": node["fillcolor"], **node} for name, node in nodes.items()}, graph[
        "edges"
    ]


def test_prof2dot_compare_output_equals_prof_diff(tmp_path):
    dot = run_command(
        "prof2dot", "--compare", "--compare-color-by-difference", *write_profile_pair(tmp_path)
    ).stdout
    assert dot == run_command("prof-diff", "--to", "dot", *write_profile_pair(tmp_path)).stdout
    nodes, edges = parse_dot(dot)
    assert "10,000 → 14,000  +40.0%" in nodes["main"]["label"]
    assert {name: get_color_direction(node) for name, node in nodes.items()} == {
        "main": 1, "parse": 1, "fresh": 1, "render": 0, "old": -1,
    }  # fmt: skip
    assert {edge["label"].strip() for edge in edges} == {"+4,500", "-1,000", "+500", ""}


@pytest.mark.parametrize(
    ("flags", "marked"),
    [
        (["--compare-only-slower"], {"main", "parse", "fresh"}),
        (["--compare-only-faster"], {"old"}),
        (["--compare-tolerance", "10"], {"main", "parse"}),
    ],
)
def test_prof2dot_compare_flags_select_marked_nodes(tmp_path, flags, marked):
    nodes, _ = parse_dot(
        run_command("prof2dot", "--compare", *write_profile_pair(tmp_path), *flags).stdout
    )
    assert {name for name, node in nodes.items() if get_color_direction(node)} == marked
    assert {name for name, node in nodes.items() if "→" in node["label"]} == marked


def test_diff_special_characters_are_escaped(tmp_path):
    paths = write_profile_pair(tmp_path, "m;=cmd()\x1b[2J<b> 5\n", "m;g 5\n")
    assert b"\x1b" not in run_command("prof-diff", *paths).stdout
    rows = csv.DictReader(io.StringIO(run_command("prof-diff", "--csv", *paths).stdout.decode()))
    assert "'=cmd()\\x1b[2J<b>" in [row["name"] for row in rows]
    assert "=cmd()\\x1b[2J<b>" in parse_flamegraph_frames(
        run_command("prof-diff", "--to", "flame", *paths).stdout
    )


def test_diff_invalid_arguments_exit_with_usage_error(tmp_path):
    before, after = write_profile_pair(tmp_path)
    assert "two profiles" in run_expecting_error("prof-diff", before, status=2)
    assert "only once" in run_expecting_error("prof-diff", "-", "-", status=2)
    assert "also an input" in run_expecting_error(
        "prof-diff", before, after, "-o", before, status=2
    )
    assert before.read_text() == BEFORE_TEXT
    assert "pprof" in run_expecting_error(
        "prof-diff", before, after, "-o", tmp_path / "x.pb.gz", status=2
    )
    assert "confidence" in run_expecting_error(
        "prof-diff", before, after, "--confidence", "100", status=2
    )


def test_diff_gprof_reports_does_not_import_numpy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for command in (["prof-diff"], ["prof2dot", "--compare"]):
        modules = run_command(*command, GPROF_REPORT, GPROF_REPORT, env=environment).stderr.split()
        assert b"proftools.errors" in modules
        assert b"numpy" not in modules


def test_diff_output_is_executable_or_stdin_is_rejected(tmp_path):
    first, second, executable = (tmp_path / name for name in ("a.folded", "b.folded", "app"))
    for path in (first, second, executable):
        path.write_text("main 1\n")
    message = run_expecting_error(
        "prof-diff", first, second, "--binary", executable, "-o", executable, status=2
    )
    with first.open("rb") as stdin:
        argv = build_command("prof-diff", "-", second, "-o", first)
        redirected = subprocess.run(argv, stdin=stdin, capture_output=True, text=True, check=False)
    assert "is also an input" in message
    assert "is also an input" in redirected.stderr
    assert first.read_text() == executable.read_text() == "main 1\n"


def test_fail_over_normalized_total_is_rejected(tmp_path):
    before, after = tmp_path / "a.folded", tmp_path / "b.folded"
    before.write_text("main;a 1000\nmain;b 1000\n")
    after.write_text("main;a 3000\nmain;b 1000\n")
    arguments = ("prof-diff", "-q", before, after, "--normalize", "--fail-over", "10")
    assert "makes the totals equal" in run_expecting_error(*arguments, status=2)
    assert "makes the totals equal" in run_expecting_error(
        *arguments, "--focus", "^a$", "--relative", status=2
    )
    run_command(*arguments, "--focus", "^a$", status=3)
    assert "percentage of at least 0, got 'x'" in run_expecting_error(
        *arguments[:-1], "x", status=2
    )


@pytest.mark.parametrize("flag", ["--limit=3", "--sort=total", "--hide-noise"])
def test_diff_flamegraph_with_table_flag_is_rejected(flag):
    assert "does not apply" in run_expecting_error(
        "prof-diff", "a", "b", "--to", "flame", flag, status=2
    )
