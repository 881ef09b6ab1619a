"""Recursive calls and cycles in the report."""

import pytest

import proftools
from tests.helpers.commands import DATA
from tests.helpers.report_page import format_percent, get_rows, locate_row, open_report, show_view

# main calls fib once, fib calls itself 66 times, and even and odd call each other.
RECURSION = DATA / "formats" / "recursion.callgrind"
CYCLE = DATA / "text" / "gprof_cycle.gprof.txt"


def index_by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.mark.parametrize("path", [RECURSION, CYCLE])
def test_report_descendants_root_equals_function_row(page, tmp_path, path):
    profile = proftools.load(path)
    open_report(page, tmp_path, profile)
    show_view(page, "functions")
    listed_rows = index_by_name(get_rows(page, "function-list"))
    for row in profile.functions():
        locate_row(page, "function-list", row["name"]).click()
        root, listed_row = get_rows(page, "descendants")[0], listed_rows[row["name"]]
        expected_total = format_percent(row["total"], profile.metric.total)
        assert root["≈ Total"] == listed_row.get("Total", listed_row.get("≈ Total"))
        assert root["≈ Total"] == expected_total
        assert root["Calls"] == listed_row["Calls"]
        assert root["Cycle"] == listed_row["Cycle"] == str(row["cycle"] or "")
