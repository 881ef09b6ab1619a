"""Reading callgrind files."""

import pytest

from proftools.errors import InputError
from proftools.graph.costs import compute_costs
from tests.helpers.commands import read_from_bytes
from tests.helpers.format_fixtures import get_edge_costs, get_function_costs, read_fixture


def test_read_recursion_levels_merge_with_exact_total():
    profile = read_from_bytes(read_fixture("recursion.callgrind"))
    assert [metric.name for metric in profile.metrics][:3] == ["Ir", "Dr", "Dw"]
    assert get_function_costs(profile) == {
        "(below main)": (3, 3158, None),
        "main": (11, 3155, 1),
        "even": (45, 1064, 3),
        "odd": (41, 936, 3),
        "fib": (1067, 1067, 1),
        "leaf": (1991, 1991, 7),
    }
    assert get_edge_costs(profile)["fib", "fib"] == (None, 66)
    assert get_edge_costs(profile)["even", "odd"] == (936, 3)
    assert profile.notes == ()


def test_read_lines_follow_relative_positions_and_inlined_files():
    text = """events: Ir
        fl=a.c
        fn=main
        10 1
        +2 2
        cfn=f
        calls=1 50
        -1 100
        * 4
        fi=a.h
        0x10 8
        fl=a.c
        fn=f
        50 100
    """
    profile = read_from_bytes(text, lines=True)
    frame_costs = zip(profile.frames, profile.body.costs[0].self_costs, strict=True)
    assert {(frame.file, frame.line): cost for frame, cost in frame_costs if cost} == {
        ("a.c", 10): 1,
        ("a.c", 12): 2,
        ("a.c", 11): 4,
        ("a.h", 16): 8,
        ("a.c", 50): 100,
    }
    assert get_function_costs(profile) == {"main": (15, 115, None), "f": (100, 100, 1)}


def test_read_xdebug_file_has_units_and_file_modules():
    profile = read_from_bytes(
        "version: 1\ncreator: xdebug 3.2.0\npositions: line\nevents: Time_(10ns) Memory_(bytes)\n"
        "fl=(1) php:internal\nfn=(1) php::strlen\n3 20 0\n\n"
        "fl=(2) a.php\nfn=(2) {main}\n1 5 64\ncfl=(1)\ncfn=(1)\ncalls=1 0 0\n3 20 0\n"
        "summary: 25 64\n"
    )
    assert [(metric.unit, metric.total) for metric in profile.metrics] == [
        ("nanoseconds", 250),
        ("bytes", 64),
    ]
    assert get_function_costs(profile) == {"php::strlen": (200, 200, 1), "{main}": (50, 250, None)}
    assert profile.frames[1].module == "a.php"


def test_read_multiple_parts_sums_costs_and_separates_statics():
    part = "events: {}\nob=app\nfl=a.c\nfn=f\n1 {}\nfl=b.c\nfn=f\n1 . 7\n"
    profile = read_from_bytes(part.format("Ir Dr", "1 2") + part.format("Dr Ir", "10 20"))
    assert [costs.self_costs for costs in profile.body.costs] == [[21, 7], [12, 7]]
    assert len(compute_costs(profile).functions) == 2


def test_read_invalid_lines_are_reported():
    profile = read_from_bytes("events: Ir\nfn=f\n1 5\n1 x\ntotals: 9\n")
    assert profile.metric.total == 9
    assert get_function_costs(profile) == {"f": (5, 5, None), "[unattributed]": (4, 4, None)}
    assert "first line 4: '1 x'" in profile.notes[0]
    assert "add up to 5, but totals: is 9" in profile.notes[1]
    with pytest.raises(InputError, match="line 3 is corrupt or uses an undefined name id"):
        read_from_bytes("events: Ir\nfn=f\nfn=(7)\n1 5\n")


def test_read_events_of_all_parts_count_toward_limit():
    parts = (" ".join(f"{letter}{n}" for n in range(130)) for letter in "ab")
    with pytest.raises(InputError, match="events, more than the limit of 256"):
        read_from_bytes("".join(f"events: {names}\nfn=main\n1 5\n" for names in parts))
