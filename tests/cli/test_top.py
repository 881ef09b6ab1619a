"""The values and the text of prof-top's tables."""

import csv
import io
import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.tables.flat import build_line_table
from proftools.analysis.tables.trees import (
    build_caller_table,
    build_descendant_table,
    select_top_branches,
)
from proftools.writers.common.text import measure_terminal_width
from proftools.writers.table.layout import (
    build_module_column,
    build_name_column,
    build_percent_column,
    format_table,
)
from proftools.writers.table.terminal import Terminal
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
    run_command,
    run_expecting_error,
    run_top_json,
)
from tests.helpers.random_profiles import (
    LABELED_PERF_TEXT,
    build_stack_profile,
    find_match_indices,
    random_stacks,
)

GPROF_CYCLE = DATA / "text" / "gprof_cycle.gprof.txt"
FOLDED_TEXT = b"main;parse;malloc 6\nmain;parse 1\nmain;render;malloc 2\nmain;render;malloc;brk 1\n"


def get_costs_by_path(records):
    path, costs_by_path = "", {}
    for record in records:
        path = path[: record["depth"]] + record["name"]
        costs_by_path[path] = record["self"], record["total"]
    return costs_by_path


@given(random_stacks)
def test_descendants_random_stacks_match_paths_below_outermost_call(stacks):
    stacks = [*stacks, ("B", 1)]
    self_costs, total = Counter(), Counter()
    for stack, weight in stacks:
        if "B" in stack:
            subpath = stack[stack.index("B") :]
            self_costs[subpath] += weight
            total.update({subpath[: end + 1]: weight for end in range(len(subpath))})
    costs_by_path = get_costs_by_path(
        build_descendant_table(build_stack_profile(stacks), "B", threshold=0)
    )
    assert costs_by_path == {path: (self_costs[path], total[path]) for path in total}


@given(random_stacks, st.integers(1, 4))
def test_callers_random_stacks_count_once_per_sample(stacks, levels):
    stacks = [*stacks, ("B", 1)]
    self_costs, total = Counter(), Counter()
    for stack, weight in stacks:
        callchains = {end: stack[end::-1][: levels + 1] for end in find_match_indices(stack, "B")}
        paths = {end: {c[: n + 1] for n in range(len(c))} for end, c in callchains.items()}
        total.update(dict.fromkeys(set().union(*paths.values()), weight))
        self_costs.update(dict.fromkeys(paths.get(len(stack) - 1, ()), weight))
    costs_by_path = get_costs_by_path(
        build_caller_table(build_stack_profile(stacks), "B", levels, threshold=0)
    )
    assert costs_by_path == {path: (self_costs[path], total[path]) for path in total}


@given(random_stacks, st.integers(1, 9))
def test_select_top_branches_limit_keeps_largest_connected_rows(stacks, limit):
    profile = build_stack_profile([*stacks, ("B", 1)])
    all_rows = get_costs_by_path(build_descendant_table(profile, "B", threshold=0))
    kept_rows = get_costs_by_path(
        select_top_branches(build_descendant_table(profile, "B", threshold=0), limit)
    )
    assert kept_rows.items() <= all_rows.items()
    assert (
        sorted(t for _, t in kept_rows.values()) == sorted(t for _, t in all_rows.values())[-limit:]
    )


@given(random_stacks)
def test_line_table_random_stacks_count_once_per_sample(stacks):
    rows = [row for row in build_line_table(build_stack_profile(stacks)) if row["line"]]
    assert {row["name"]: (row["self"], row["total"]) for row in rows} == {
        name: (sum(w for s, w in stacks if s.endswith(name)), total)
        for name in "ABCD"
        if (total := sum(w for s, w in stacks if name in s))
    }


def test_descendants_text_output_draws_tree():
    assert run_command(
        "prof-top", "--descendants", "main", stdin=FOLDED_TEXT
    ).stdout.decode().split("\n") == [
        "standard input: 10 in total",
        " self%  self   total%  total  function and its descendants",
        " 0.00%     0  100.00%     10  main",
        "10.00%     1   70.00%      7  ├ parse",
        "60.00%     6   60.00%      6  │ └ malloc",
        " 0.00%     0   30.00%      3  └ render",
        "20.00%     2   30.00%      3    └ malloc",
        "10.00%     1   10.00%      1      └ brk",
        "",
    ]


def test_descendants_arcs_with_cycle_sum_to_total():
    top = run_top_json(GPROF_CYCLE, "--descendants", "main")
    assert top["estimated"]
    assert [
        tuple(r[k] for k in ("name", "self", "total", "calls")) for r in top["descendants"]
    ] == [
        ("main", 0, 0.13, None),
        ("parse_expr", pytest.approx(0.04), 0.1, 1),
        ("parse_term", pytest.approx(0.01), 0.06, 10),
        ("read_token", 0.05, 0.05, 10),
        ("parse_expr", None, None, 9),
        ("maybe_log", 0.03, 0.03, 1),
    ]


def test_descendants_deep_tree_has_bounded_indentation():
    chain = ";".join(f"f{number}" for number in range(3000))
    lines = run_command(
        "prof-top", "--descendants", "f0", stdin=f"{chain} 1\n".encode()
    ).stdout.split(b"\n")
    assert len(lines) == 3003
    assert b"(2999)" in lines[-2]
    assert len(lines[-2]) < 150


def test_function_table_gprof_shows_calls_and_time_per_call():
    rows = [
        line.split() for line in run_command("prof-top", GPROF_CYCLE).stdout.decode().split("\n")
    ]
    assert rows[1][-4:] == ["self/call", "total/call", "cycle", "function"]
    assert rows[5][-7:] == ["10", "1", "ms", "6", "ms", "1", "parse_term"]


def test_callers_ambiguous_short_name_lists_other_matches():
    profile = "m;ns::f<int>(int) 1\nm;ns::f<long>(long) 5\nm;far 9\n"
    assert build_caller_table(read_from_bytes(profile), "f")[0]["name"] == "ns::f<long>(long)"
    assert build_caller_table(read_from_bytes(profile), "ns::f#2")[0]["name"] == "ns::f<int>(int)"
    assert b"'f#2'" in run_command("prof-top", "--callers", "f", stdin=profile.encode()).stderr


@pytest.mark.parametrize(
    ("argv", "status", "expected"),
    [
        (["--callers", "maloc"], 1, "did you mean malloc?"),
        (["--callers", "main#2"], 1, "from 1 to 1"),
        (["--lines"], 1, "needs source lines"),
        (["--annotate", "main"], 1, "no source lines"),
        (["--annotate", "main", "--asm"], 1, "no addresses"),
        (["--sort", "calls"], 1, "counts no calls"),
        (["--hide", "main", "-n", "95"], 1, "lower -n"),
        (["--asm"], 2, "requires --annotate"),
        (["--source-dir", "."], 2, "requires --annotate"),
        (["--lines", "--info"], 2, "not allowed with"),
        (["--info", "-o", "x.svg"], 2, "cannot hold"),
    ],
)
def test_top_invalid_request_prints_one_line(argv, status, expected, tmp_path):
    assert expected in run_expecting_error(
        "prof-top", *argv, stdin=FOLDED_TEXT, status=status, cwd=tmp_path
    )


def test_info_perf_text_lists_processes_threads_and_events():
    info = run_top_json("--info", stdin=LABELED_PERF_TEXT.encode())
    assert (info["format"], info["samples"], info["duration"], info["lost"]) == ("perf", 4, 4, 0)
    assert [(p["pid"], p["name"], p["threads"], p["total"]) for p in info["processes"]] == [
        (20, "app2", 1, 8),
        (10, "app", 3, 7),
    ]
    text = run_command("prof-top", "--info", stdin=LABELED_PERF_TEXT.encode()).stdout.decode()
    assert re.search(r"26.67% +4 ns +1 +10 +12 +worker 2", text)
    table = run_command(
        "prof-top", "--info", "--csv", stdin=LABELED_PERF_TEXT.encode()
    ).stdout.decode()
    assert "thread,worker 2,,10,12,4,nanoseconds,1" in table
    events = run_top_json("--info", DATA / "text" / "two_events.perf.txt")["events"]
    assert sorted(event["shown"] for event in events) == [False, True]
    assert run_top_json("--info", DATA / "text" / "unknown_symbols.perf.txt")["unknown_percent"] > 0


def test_info_filtered_event_total_matches_its_samples():
    info = run_top_json("--info", "--process=app2", stdin=LABELED_PERF_TEXT.encode())
    assert [(event["total"], event["samples"]) for event in info["events"]] == [(8, 1)]
    assert info["total"] == 15


@pytest.mark.parametrize("view", ["--callers", "--descendants", "--annotate"])
def test_top_empty_function_name_is_rejected(view):
    assert "empty" in run_expecting_error("prof-top", view, "", stdin=FOLDED_TEXT, status=2)


@pytest.mark.parametrize("flag", ["--hide", "--callers"])
def test_top_posix_character_class_is_rejected(flag):
    assert "Python" in run_expecting_error(
        "prof-top", flag, "^[[:alpha:]]+$", stdin=FOLDED_TEXT, status=2
    )


def test_top_special_names_are_escaped_in_csv_and_exact_in_json(tmp_path):
    names = ["=cmd|'x'!A1", "-[View draw]", "@x", "+y", 'a,"b"', "e\x1b[2J"]
    text = "".join(f"m;{name} {9 - number}\n" for number, name in enumerate(names)).encode()
    run_command("prof-top", "-o", tmp_path / "t.csv", stdin=text)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text())))
    assert [row["name"] for row in rows[:6]] == [
        *(f"'{name}" for name in names[:4]),
        'a,"b"',
        r"e\x1b[2J",
    ]
    run_command("prof-top", "-o", tmp_path / "t.json", stdin=text)
    assert [
        f["name"] for f in json.loads((tmp_path / "t.json").read_text())["functions"][:6]
    ] == names


@given(st.lists(st.text(max_size=90), min_size=1, max_size=5), st.integers(20, 100))
def test_table_layout_random_names_fit_width(names, width):
    rows = [{"name": name, "module": f"/{name}", "self": 1} for name in names]
    columns = [build_percent_column("self%", "self", 1), build_module_column(), build_name_column()]
    for line in format_table(rows, columns, Terminal(width)):
        assert measure_terminal_width(line) <= width
        assert not re.search("[\x00-\x1f\x7f-\x9f]", line)


def test_top_image_output_keeps_limit_and_sort(tmp_path):
    run_command(
        "prof-top", "--limit", "2", "--sort", "total", "-o", tmp_path / "top.svg", stdin=FOLDED_TEXT
    )
    svg_text = (tmp_path / "top.svg").read_text()
    assert ">main<" in svg_text and ">malloc<" in svg_text and ">brk<" not in svg_text
    argv = ("--limit", "2", "-o", tmp_path / "top.folded")
    assert "--limit does not apply" in run_expecting_error(
        "prof-top", *argv, stdin=FOLDED_TEXT, status=2
    )
