"""Filters on stacks, compared with reference implementations."""

import pickle
from collections import Counter
from dataclasses import replace
from itertools import groupby
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.filters import Filters, apply_filters
from proftools.errors import NoMatchError, OptionError, UnsupportedError, UsageError
from proftools.model import stacks as stacks_module
from proftools.model.frames import Frame
from proftools.model.profile import Counter as CounterSeries
from proftools.model.profile import Mark, Metric, ProfileData
from proftools.model.stacks import build_stacks_from_lists
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
)
from tests.helpers.random_profiles import (
    LABELED_PERF_TEXT,
    NAMES,
    REFERENCE_FILTERS,
    build_stack_profile,
    random_names,
    random_stacks,
    trim_to_leaf,
    trim_to_root,
    truncate_stack,
)


def sum_stack_weights(profile, metric=0):
    """Return {stack: weight} for `metric`, with `.` for an elided frame."""
    body, weights = profile.stacks, Counter()
    names = ["." if frame.kind == "elided" else frame.name for frame in profile.frames]
    for index, weight in enumerate(body.sum_stack_weights(metric).tolist()):
        frame_ids = body.frame_ids[body.offsets[index] : body.offsets[index + 1]]
        weights["".join(names[frame] for frame in frame_ids)] += weight
    return +weights


def check_filter(stacks, reference, **filters):
    """Assert that `filters` transform `stacks` as `reference` does, for both metrics."""
    expected = Counter()
    for stack, weight in stacks:
        if (kept := reference(stack)) is not None:
            expected[kept] += weight
    before = build_stack_profile(stacks)
    for block_size in (5, 1 << 18):
        with mock.patch.object(stacks_module, "_BLOCK_FRAMES", block_size):
            after = apply_filters(before, Filters(**filters), strict=False)
        assert sum_stack_weights(after) == expected
        assert sum_stack_weights(after, 1) == {
            stack: 3 * weight for stack, weight in expected.items()
        }
        assert after.metrics == before.metrics
    assert sum_stack_weights(before) == sum_stack_weights(build_stack_profile(stacks))


def collapse_cycles(stack):
    kept = ""
    for name in stack:
        kept = kept.partition(name)[0] + name
    return kept


@pytest.mark.parametrize("field", REFERENCE_FILTERS)
@given(random_stacks, random_names)
def test_filter_random_stacks_matches_reference(field, stacks, names):
    check_filter(
        stacks, lambda stack: REFERENCE_FILTERS[field](stack, names), **{field: f"[{names}]"}
    )


@given(random_stacks, random_names, st.integers(0, 4))
def test_depth_random_stacks_matches_reference(stacks, names, depth):
    check_filter(
        stacks, lambda stack: trim_to_root(stack, names, depth), root=list(names), depth=depth
    )
    check_filter(
        stacks, lambda stack: trim_to_leaf(stack, names, depth), leaf=list(names), depth=depth
    )
    check_filter(stacks, lambda stack: truncate_stack(stack, depth + 1), depth=depth)
    check_filter(stacks, lambda stack: stack, depth=10**30)


@given(random_stacks)
def test_fold_recursion_random_stacks_matches_reference(stacks):
    check_filter(stacks, collapse_cycles, fold_recursion=True)
    check_filter(
        stacks, lambda stack: "".join(name for name, _ in groupby(stack)), fold_direct=True
    )


@given(random_stacks)
def test_filter_module_file_or_kernel_matches_reference(stacks):
    check_filter(stacks, lambda stack: REFERENCE_FILTERS["hide"](stack, "CD"), hide="^libx")
    check_filter(stacks, lambda stack: REFERENCE_FILTERS["hide"](stack, "E"), hide="kernel")
    check_filter(stacks, lambda stack: REFERENCE_FILTERS["focus"](stack, "B"), focus=r"two\.c")
    check_filter(stacks, lambda stack: REFERENCE_FILTERS["show"](stack, "AB"), path="src/")
    check_filter(
        stacks, lambda stack: REFERENCE_FILTERS["show"](stack, "ACD"), path=["/lib", "one"]
    )
    check_filter(stacks, lambda stack: None if "E" in stack else stack, only="user")
    check_filter(stacks, lambda stack: stack if "E" in stack else None, only="kernel")


@pytest.mark.parametrize(
    ("grouping", "names", "collapses"),
    [
        ("function", NAMES, False),
        ("line", ["A one.c:1", "B two.c:2", "C three.c:3", "D three.c:4", "E"], False),
        ("file", ["src/one.c", "src/two.c", "x/three.c", "x/three.c", "[ext4]"], True),
        ("module", ["app", "app", "libx.so", "libx.so", "[ext4]"], True),
    ],
)
@given(random_stacks)
def test_group_by_random_stacks_matches_reference(grouping, names, collapses, stacks):
    def filter_stack(stack):
        renamed = [names[NAMES.index(name)] for name in stack]
        return "".join([name for name, _ in groupby(renamed)] if collapses else renamed)

    check_filter(stacks, filter_stack, group_by=grouping)


@given(random_stacks, st.dictionaries(st.sampled_from(list(REFERENCE_FILTERS)), random_names))
def test_filters_combined_apply_in_documented_order(stacks, names_by_field):
    order = ("focus", "ignore", "root", "leaf", "hide", "show", "show_from", "prune_from")

    def filter_stack(stack):
        for field in filter(names_by_field.__contains__, order):
            if field in ("hide", "show"):
                elided = "." if stack.endswith(".") else ""
                stack = REFERENCE_FILTERS[field](stack.rstrip("."), names_by_field[field])
                stack = stack and stack + elided
            else:
                stack = REFERENCE_FILTERS[field](stack, names_by_field[field])
            if stack is None:
                break
        return stack

    check_filter(
        stacks, filter_stack, **{field: list(names) for field, names in names_by_field.items()}
    )


def test_fold_recursion_very_deep_stack_collapses_cycles():
    profile = build_stack_profile([("A" + "BCD" * 100_000 + "E", 1)])
    assert sum_stack_weights(apply_filters(profile, Filters(fold_recursion=True))) == {"ABCDE": 1}


def test_fold_recursion_keys_over_32_bits_collapses_cycles():
    frame_ids = [*range(70_000), 69_990, 5, 69_999]
    frames = [Frame(f"f{index}") for index in range(70_000)]
    profile = ProfileData(frames, (Metric("", None, 1),), build_stacks_from_lists([frame_ids], [1]))
    kept = apply_filters(profile, Filters(fold_recursion=True)).stacks.frame_ids
    assert kept.tolist() == [0, 1, 2, 3, 4, 5, 69_999]


def test_relative_several_metrics_updates_every_total():
    profile = apply_filters(
        build_stack_profile([("AB", 1), ("AC", 3)]), Filters(focus="B", relative=True)
    )
    assert [metric.total for metric in profile.metrics] == [1, 3]


def test_filters_pickled_stay_equal_and_preserve_profile_class():
    class CustomProfile(ProfileData):
        pass

    filters = Filters(focus=["A", "B"], process=7, time=(1, None))
    assert {pickle.loads(pickle.dumps(filters))} == {replace(filters, focus=("A", "B"))}
    profile = CustomProfile(**vars(build_stack_profile([("AB", 1)])))
    assert type(apply_filters(profile, Filters(leaf="A", group_by="module"))) is CustomProfile


def test_needs_lines_file_or_line_filter_returns_true():
    for filters in (Filters(group_by="file"), Filters(path="src"), Filters(hide=r"vector\.h$")):
        assert filters.needs_lines
    for filters in (Filters(group_by="module"), Filters(hide="libc.so.6"), Filters(focus="a.cold")):
        assert not filters.needs_lines


@pytest.mark.parametrize(
    "keywords",
    [{"focus": ""}, {"depth": -1}, {"only": "x"}, {"time": "3"}, {"time": "2-1"}, {"time": "-"}],
)
def test_filters_invalid_value_raises_option_error(keywords):
    with pytest.raises(OptionError) as error:
        Filters(**keywords)
    assert [error.value.option] == list(keywords)


def test_pattern_copied_name_matches_literally():
    profile = read_from_bytes(
        "main;[libc.so.6] 1\nmain;V::operator[](int) 2\nmain;f(int) 4\nmain;b 8\n"
    )
    for filters, weight in (
        (Filters(focus="[libc.so.6]"), 1),
        (Filters(root="[libc.so.6]"), 1),
        (Filters(focus="operator[]"), 2),
        (Filters(focus="f(int)"), 4),
        (Filters(leaf="f"), 4),
    ):
        assert apply_filters(profile, filters).samples.total == weight


@pytest.mark.parametrize(
    ("filters", "weight"),
    [
        ({"process": 10}, 7),
        ({"process": "app"}, 7),
        ({"process": "^app"}, 15),
        ({"thread": "worker"}, 6),
        ({"thread": [11, "app2"]}, 10),
        ({"time": "1-2"}, 2),
        ({"time": "1000-2001ms"}, 6),
        ({"time": "2s-"}, 12),
        ({"time": (None, 1.5)}, 3),
        ({"time": "60-100%"}, 8),
        ({"time": "101,103"}, 6),
        ({"time": ",101.5"}, 3),
        ({"time": "0-999999999999999999"}, 15),
        ({"time": "0-2", "thread": "worker"}, 2),
    ],
)
def test_filter_process_thread_or_time_selects_samples(filters, weight):
    assert (
        apply_filters(read_from_bytes(LABELED_PERF_TEXT), Filters(**filters)).samples.total
        == weight
    )


def test_time_range_clips_counters_and_marks():
    times = np.array([100, 101, 103, 105]) * 10**9
    marks = tuple(Mark(time, 1, "", str(time)) for time in times.tolist())
    counter = CounterSeries("", "", "", times, [0, 1, 2, 3])
    profile = replace(read_from_bytes(LABELED_PERF_TEXT), counters=(counter,), marks=marks)
    clipped = apply_filters(profile, Filters(time="0.5-3"))
    assert (clipped.counters[0].values, clipped.marks) == ([1], marks[1:2])
    assert apply_filters(profile, Filters(time="0.5-")).counters[0].values == [1, 2, 3]


@pytest.mark.parametrize(
    ("filters", "error", "message"),
    [
        ({"thread": "wroker 1"}, NoMatchError, "did you mean worker 1"),
        ({"process": 11}, NoMatchError, "--process 11 matches no process"),
        ({"time": "50-60"}, NoMatchError, "lasts 4 s"),
        ({"only": "kernel"}, NoMatchError, "no kernel frames"),
        ({"hide": "f"}, NoMatchError, "leave nothing"),
        ({"focus": "(f"}, UsageError, "regular expression"),
        ({"group_by": "line"}, UnsupportedError, "needs source lines"),
    ],
)
def test_filter_inapplicable_raises_with_cause(filters, error, message):
    with pytest.raises(error, match=message):
        apply_filters(read_from_bytes(LABELED_PERF_TEXT), Filters(**filters))


@pytest.mark.parametrize("spec", ["5-", "5-9000"])
def test_time_start_past_end_is_not_absolute_timestamp(spec):
    profile = read_from_bytes("app 1 8120.500000: 1 cycles:\n\t1 work (/app)\n\n")
    with pytest.raises(NoMatchError, match="contains no samples"):
        apply_filters(profile, Filters(time=spec))
    assert get_folded_stacks(apply_filters(profile, Filters(time="8120-"))) == {"app;work": 1}
