"""The callgrind reader, on the dialects of cachegrind, Xdebug and yappi."""

import pytest

from tests.helpers.arc_profiles import get_values
from tests.helpers.commands import DATA, read_from_bytes

CACHEGRIND = """cmd: ./app
events: Ir
fl=stl_algo.h
fn=sort_rows
1800 50
fl=app.cc
fn=sort_rows
10 10
fn=parse
40 40
summary: 100
"""


@pytest.mark.parametrize("lines", [False, True])
def test_cachegrind_inlined_files_are_one_function(lines):
    profile = read_from_bytes(CACHEGRIND, lines=lines)
    assert get_values(profile, "self_costs") == {"sort_rows": 60, "parse": 40}
    assert get_values(profile, "total_costs") == {"sort_rows": 60, "parse": 40}
    assert (profile.frames[0].file, profile.truncated) == ("app.cc", False)
    assert (("stl_algo.h", 1800) in [(frame.file, frame.line) for frame in profile.frames]) == lines


@pytest.mark.parametrize(
    "text",
    [CACHEGRIND, "creator: xdebug 3.2.0\nevents: Time\nfn=main\n1 5\nsummary: 5\n"],
    ids=["cachegrind", "xdebug"],
)
def test_callgrind_missing_summary_is_truncation(text):
    assert not read_from_bytes(text).truncated
    assert read_from_bytes(text[: text.index("summary")]).truncated


def test_callgrind_first_event_without_cost_is_not_selected():
    assert read_from_bytes("events: Dr Ir\nfn=main\n1 0 5\n").metric.name == "Ir"


def test_callgrind_from_yappi_has_one_row_per_function():
    profile = read_from_bytes(
        "version: 1\ncreator: yappi\nevents: Ticks\n\n"
        "fl=(0) a.py\nfl=(1) b.py\n\nfn=(0) main a.py:1\nfn=(1) parse b.py:5\n\n"
        "fl=(0)\nfn=(0)\n1 10\ncfl=(1)\ncfn=(1)\ncalls=2 0\n0 90\n\nfl=(1)\nfn=(1)\n5 30\n"
    )
    totals = {"main a.py:1": 100, "parse b.py:5": 90, "[unattributed]": 60}
    assert (get_values(profile, "total_costs"), profile.metric.total) == (totals, 100)


def test_callgrind_lines_option_keeps_function_totals():
    data = (DATA / "formats" / "recursion.callgrind").read_bytes()
    assert get_values(read_from_bytes(data, lines=True), "total_costs") == get_values(
        read_from_bytes(data), "total_costs"
    )
