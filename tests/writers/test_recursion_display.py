"""Recursive calls and cycles in tables and DOT graphs."""

import csv
import io
import re

import pytest

import proftools
from tests.helpers.commands import DATA, run_command, run_top_json

# main calls fib once, fib calls itself 66 times, and even and odd call each other.
RECURSION = DATA / "formats" / "recursion.callgrind"
CYCLE = DATA / "text" / "gprof_cycle.gprof.txt"


def index_by_name(rows):
    return {row["name"]: row for row in rows}


def test_function_table_recursive_function_shows_both_counts():
    text = run_command("prof-top", RECURSION).stdout.decode()
    assert re.search(r" 1\+66 .* fib\n", text)
    assert re.search(r" 1 +rec +even\n", text)


def test_records_recursive_function_have_recursive_calls_and_cycle():
    rows = run_top_json(RECURSION)["functions"]
    assert rows == proftools.load(RECURSION).functions()
    rows = index_by_name(rows)
    assert (rows["fib"]["calls"], rows["fib"]["recursive_calls"]) == (1, 66)
    assert {name for name, row in rows.items() if row["cycle"] == 1} == {"even", "odd"}
    table = csv.DictReader(io.StringIO(run_command("prof-top", RECURSION, "--csv").stdout.decode()))
    assert index_by_name(table)["fib"]["recursive_calls"] == "66"


def test_records_with_stacks_have_null_recursion_keys():
    (row,) = run_top_json(stdin=b"f;f 1\n")["functions"]
    assert (row["recursive_calls"], row["cycle"]) == (None, None)


def test_dot_recursion_is_marked_and_explained():
    dot = run_command("prof2dot", RECURSION, "-n0", "-e0").stdout.decode()
    assert "1+66×" in dot
    assert set(re.findall(r"\\n(\w+)\\n<cycle 1>", dot)) == {"even", "odd"}
    assert "mutually recursive" in dot


@pytest.mark.parametrize("path", [RECURSION, CYCLE])
def test_tree_root_equals_function_row(path):
    profile = proftools.load(path)
    for row in profile.functions():
        for tree in (profile.callers(row["name"]), profile.descendants(row["name"])):
            assert tree[0] == {"depth": 0, **row}


def test_line_table_two_functions_on_one_line_stays_within_total():
    profile = proftools.load(DATA / "formats" / "cprofile.pstats", lines=True)
    rows = index_by_name(profile.lines())
    for function in profile.functions():
        assert rows[function["name"]]["total"] == pytest.approx(function["total"])
