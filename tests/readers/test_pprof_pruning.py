"""The drop_frames and keep_frames patterns of pprof files, and the units of their counts."""

import pytest

from proftools.errors import InputError
from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.pprof_builder import build_pprof


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        ("main;load;malloc;mmap", "main;load"),
        ("main;tc_new(unsigned long);main", "main"),
        ("malloc;main;malloc", "malloc;main"),
        ("main;tc_kept;work", "main;tc_kept;work"),
        ("main;my_malloc", "main;my_malloc"),
    ],
)
def test_drop_frames_removes_outermost_match_and_its_callees(stack, expected):
    data = build_pprof([(stack, 3, {})], drop_frames=r"malloc|tc_\w+", keep_frames="tc_kept")
    assert get_folded_stacks(read_from_bytes(data)) == {expected: 3}


def test_drop_frames_with_exponential_backtracking_terminates():
    stack = "main;" + "a" * 200
    data = build_pprof([(stack, 3, {})], drop_frames="(a+)+b")
    assert get_folded_stacks(read_from_bytes(data)) == {stack: 3}


def test_invalid_drop_frames_is_rejected_with_its_value():
    with pytest.raises(InputError, match=r"'malloc\(' is not valid"):
        read_from_bytes(build_pprof([("main", 3, {})], drop_frames="malloc("))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("alloc_objects", "objects"), ("contentions", "contentions"), ("faults", "events")],
)
def test_count_unit_follows_sample_type(name, expected):
    data = build_pprof([("main", 3, {})], sample_type=(name, "count"))
    assert read_from_bytes(data).metric.unit == expected
