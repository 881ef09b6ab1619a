"""Comparison of profiles: costs, function matching and noise."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.diff.compare import compare_profiles
from proftools.analysis.diff.matching import match_functions
from proftools.analysis.filters import Filters
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.writers.flamegraph.layout import compute_flame_layout
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
)
from tests.helpers.comparisons import AFTER_TEXT, BEFORE_TEXT, build_perf_text, render_diff


def get_rows_by_name(diff):
    return {row.frame.name: row.to_row() for row in diff.functions}


def test_normalize_different_totals_scales_baseline():
    diff = compare_profiles(
        read_from_bytes(BEFORE_TEXT), read_from_bytes(AFTER_TEXT), normalize=True
    )
    rows = get_rows_by_name(diff)
    assert (rows["render"]["self_before"], rows["render"]["self_change"]) == (4200, -1200)
    assert rows["main"]["total_change"] == 0
    assert not diff.total_change.is_significant


@pytest.mark.parametrize("period", [None, 100])
def test_compare_profiles_single_runs_defer_function_changes(period):
    before, after = read_from_bytes(BEFORE_TEXT), read_from_bytes(AFTER_TEXT)
    diff = compare_profiles(before, after, period=period)
    diff.build_overlay()
    assert callable(diff.changes.value)
    assert diff.changes.resolve().total == diff.total_change
    assert replace(diff, notes=()).functions is diff.functions


random_stack_weights = st.dictionaries(
    st.lists(st.sampled_from("abcde"), min_size=1, max_size=5).map(tuple),
    st.integers(1, 99),
    min_size=1,
    max_size=8,
)


def build_folded_profile(stacks):
    return read_from_bytes(
        "".join(f"{';'.join(stack)} {count}\n" for stack, count in stacks.items()), "folded"
    )


@given(random_stack_weights, random_stack_weights)
def test_compare_random_stacks_outputs_match_reference_counts(before, after):
    diff = compare_profiles(build_folded_profile(before), build_folded_profile(after))
    rows = get_rows_by_name(diff)
    assert set(rows) == {name for stack in (*before, *after) for name in stack}
    for side, stacks in (("before", before), ("after", after)):
        for name, row in rows.items():
            assert row[f"self_{side}"] == sum(
                count for stack, count in stacks.items() if stack[-1] == name
            )
            assert row[f"total_{side}"] == sum(
                count for stack, count in stacks.items() if name in stack
            )
    weights_by_stack = {
        stack: (before.get(stack, 0), after.get(stack, 0)) for stack in before | after
    }
    lines = [f"{';'.join(stack)} {a} {b}" for stack, (a, b) in weights_by_stack.items()]
    assert sorted(render_diff(diff, "folded").splitlines()) == sorted(lines)
    expected = Counter()
    for prefix in {stack[:depth] for stack in weights_by_stack for depth in range(len(stack) + 1)}:
        descendants = [
            pair for stack, pair in weights_by_stack.items() if stack[: len(prefix)] == prefix
        ]
        expected[
            len(prefix), sum(map(max, descendants)), *map(sum, zip(*descendants, strict=True))
        ] += 1
    boxes = compute_flame_layout(diff.build_overlay(), 0).rectangles
    assert Counter((b.depth, b.weight, b.before, b.after) for b in boxes) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected_name"),
    [
        ("by_field.constprop.0.isra.0", "by_field.isra.3", "by_field"),
        ("f.part.0.cold", "f", "f"),
        ("f.cold", "f.cold.1", "f"),
        ("f.lto_priv.0", "f.llvm.8817263545", "f"),
        ("ns::f(int) [clone .isra.0] [clone .cold]", "ns::f(int)", "ns::f(int)"),
        ("app::run::h0123456789abcdef", "app::run::hfedcba9876543210", "app::run"),
        ("app[1a2b3c4d5e6f7a8b]::run", "app[99aabbccddeeff0]::run", "app::run"),
        ("A$$Lambda$12/0x00007f10.run", "A$$Lambda$31/0x00007e88.run", "A$$Lambda.run"),
        ("JS:go /a/b/app.js:3:1", "JS:go /ci/app.js:9:1", "JS:go /ci/app.js:9:1"),
        ("[libz.so.1.2]", "[libz.so.1.3]", "[libz.so]"),
        ("f+0x10", "f+0x24", "f"),
    ],
)
def test_compare_build_specific_names_gives_one_row(before, after, expected_name):
    profiles = read_from_bytes(f"m;{before} 5\n"), read_from_bytes(f"m;{after} 8\n")
    rows = get_rows_by_name(compare_profiles(*profiles))
    assert set(rows) == {"m", expected_name}
    assert (rows[expected_name]["self_before"], rows[expected_name]["self_after"]) == (5, 8)
    assert set(get_rows_by_name(compare_profiles(*profiles, exact_names=True))) == {
        "m",
        before,
        after,
    }


@pytest.mark.parametrize(
    ("before", "after", "expected_name"),
    [
        ("JS:~go /a/b/app.js:3:1", "JS:*go /ci/app.js:9:1", "JS:go /ci/app.js:9:1"),
        ("go (/home/a/app.py:3)", "go (/ci/app.py:3)", "go"),
    ],
)
def test_compare_names_with_tier_or_location_gives_one_row(before, after, expected_name):
    rows = get_rows_by_name(
        compare_profiles(read_from_bytes(f"m;{before} 5\n"), read_from_bytes(f"m;{after} 8\n"))
    )
    assert set(rows) == {"m", expected_name}
    assert (rows[expected_name]["self_before"], rows[expected_name]["self_after"]) == (5, 8)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(int)", "f(long)"),
        ("v<int>::at", "v<char>::at"),
        ("main.func1", "main.func2"),
        ("os.path.part", "os.path"),
        ("hash::h1", "hash::h2"),
        ("0x7f10", "0x7f20"),
    ],
)
def test_compare_different_functions_gives_separate_rows(before, after):
    rows = get_rows_by_name(
        compare_profiles(read_from_bytes(f"m;{before} 5\n"), read_from_bytes(f"m;{after} 8\n"))
    )
    assert (rows[before]["status"], rows[after]["status"]) == ("removed", "new")


def test_match_functions_side_without_argument_lists_matches_all_overloads():
    def match_names(*names_by_side, **options):
        functions = [[Frame(name, "/app") for name in names] for names in names_by_side]
        return [[frame.name for frame in side] for side in match_functions(functions, **options)]

    before = ["A::f(int) const", "A::f(char)", "g(int)"]
    assert match_names(before, ["A::f", "g"]) == [["A::f", "A::f", "g"], ["A::f", "g"]]
    assert match_names(before, ["g"], exact_names=True) == [before, ["g"]]
    assert match_names(before, ["g", "g(int)"]) == [before, ["g", "g(int)"]]


def test_match_functions_duplicate_names_uses_module_then_file():
    def make_static_frame(module, file, disambiguator):
        return Frame("init", module, file=file, disambiguator=disambiguator)

    before = [
        make_static_frame("/old/app-1", "/old/src/a.c", 1),
        make_static_frame("/old/app-1", "/old/src/b.c", 2),
        Frame("init", "/lib/libz.so.1.2"),
    ]
    after = [
        Frame("init", "/usr/lib/libz.so.1.3"),
        make_static_frame("/ci/app-2", "/ci/src/b.c", 7),
        make_static_frame("/ci/app-2", "/ci/src/a.c", 8),
    ]
    old, new = match_functions([before, after])
    assert old == new[::-1]
    assert len(set(new)) == 3


def test_compare_call_into_clone_is_not_counted():
    def build_profile(names, arcs):
        return ProfileData(list(map(Frame, names)), (Metric("time", "seconds", 6),), arcs)

    split = Arcs([0, 1], [1, 2], [10, 4], [None, 10, 4], (ArcCosts([1, 2, 3]),))
    unsplit = Arcs([0], [1], [12], [None, 12], (ArcCosts([1, 5]),))
    row = get_rows_by_name(
        compare_profiles(
            build_profile(["m", "f", "f.part.0"], split), build_profile(["m", "f"], unsplit)
        )
    )["f"]
    assert (row["self_before"], row["total_before"], row["total_noise"]) == (5, 5, None)
    assert (row["calls_before"], row["calls_after"]) == (10, 12)


def test_overlay_renamed_executable_merges_stacks():
    before = read_from_bytes(build_perf_text({"main;f": 2}, 1000, comm="app-1", module="/a/app-1"))
    after = read_from_bytes(build_perf_text({"main;f": 3}, 1000, comm="app-2", module="/b/app-2"))
    assert render_diff(compare_profiles(before, after), "folded") == "app-2;main;f 2000 3000\n"


def test_normalize_folded_output_rounds_preserving_sum():
    before = read_from_bytes("".join(f"m;f{i} 1\n" for i in range(10)))
    lines = render_diff(
        compare_profiles(before, read_from_bytes("m;f0 7\n"), normalize=True), "folded"
    ).splitlines()
    assert sorted(int(line.split()[1]) for line in lines) == [0] * 3 + [1] * 7


def test_compare_one_profile_filtered_empty_writes_every_output():
    diff = compare_profiles(
        read_from_bytes(BEFORE_TEXT), read_from_bytes(AFTER_TEXT), filters=Filters(focus="old")
    )
    assert render_diff(diff, "folded") == "main;old 1000 0\n"
    assert "REMOVED" in render_diff(diff, "dot")
    assert "was 1,000: removed" in render_diff(diff, "flame")


def test_significance_any_period_depends_on_sample_count():
    def classify_noise(period, before, after):
        profiles = (
            read_from_bytes(build_perf_text({"main;f": count}, period)) for count in (before, after)
        )
        return get_rows_by_name(compare_profiles(*profiles))["f"]["self_noise"]

    assert classify_noise(10**9, 10, 14) is True
    assert classify_noise(1, 1000, 1400) is False
    sums = (
        read_from_bytes("m;f 2500000\nm;g 90250000\n"),
        read_from_bytes("m;f 3500000\nm;g 90250000\n"),
    )
    assert get_rows_by_name(compare_profiles(*sums))["f"]["self_noise"] is True
    uneven = (
        read_from_bytes("m;f 2500001\nm;g 250000\n"),
        read_from_bytes("m;f 3500000\nm;g 250000\n"),
    )
    assert get_rows_by_name(compare_profiles(*uneven))["f"]["self_noise"] is None


def test_compare_different_sampling_rates_reports_noise():
    diff = compare_profiles(
        read_from_bytes(build_perf_text({"f": 400}, 1000)),
        read_from_bytes(build_perf_text({"f": 1610}, 250)),
    )
    change = diff.total_change
    assert (change.before, change.after, change.noise) == (400_000, 402_500, True)


def test_diff_graph_over_node_limit_keeps_changed_function():
    common_stacks = "".join(f"m;common{i} 900\n" for i in range(100))
    dot = render_diff(
        compare_profiles(
            read_from_bytes(common_stacks + "m;x 400\n"),
            read_from_bytes(common_stacks + "m;x 900\n"),
        ),
        "dot",
    )
    assert "400 → 900" in dot


def test_compare_without_time_reports_call_counts():
    before = read_from_bytes((DATA / "text" / "gprof_no_time.gprof.txt").read_bytes())
    after = replace(
        before,
        body=replace(
            before.body,
            function_call_counts=[c and 2 * c for c in before.body.function_call_counts],
        ),
    )
    diff = compare_profiles(before, after)
    top = diff.functions[0].to_row()
    assert top["calls_after"] == 2 * top["calls_before"] > 0
    assert f"{top['calls_before']}× → {top['calls_after']}×" in render_diff(diff, "dot")
