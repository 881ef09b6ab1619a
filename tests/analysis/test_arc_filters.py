"""Filters on profiles that have arcs but no stacks."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.tables.flat import build_function_table, build_line_table
from proftools.analysis.tables.trees import build_descendant_table
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.pipeline.load import read_profile
from tests.helpers.commands import (
    DATA,
)
from tests.helpers.random_profiles import NAMES, REFERENCE_FILTERS, random_names

CYCLE_REPORT = DATA / "text" / "gprof_cycle.gprof.txt"
random_call = st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES))
random_calls = st.dictionaries(random_call, st.integers(1, 9), max_size=12)
acyclic_calls = random_calls.map(
    lambda calls: {call: count for call, count in calls.items() if call[0] < call[1]}
)
random_costs = st.lists(st.integers(0, 50), min_size=5, max_size=5)


def build_arc_profile(calls, self_costs):
    callers, callees = ([NAMES.index(pair[end]) for pair in calls] for end in (0, 1))
    call_counts = [
        sum(count for (caller, callee), count in calls.items() if caller != callee == name) or None
        for name in NAMES
    ]
    costs = ArcCosts(self_costs), ArcCosts([2 * cost for cost in self_costs])
    metrics = Metric("one", None, sum(self_costs)), Metric("two", None, 2 * sum(self_costs))
    body = Arcs(callers, callees, list(calls.values()), call_counts, costs)
    return ProfileData([Frame(name) for name in NAMES], metrics, body)


def iterate_weighted_paths(calls, self_costs):
    """Yield each path with its part of the leaf's self cost, divided by call counts."""
    pending = list(zip(NAMES, self_costs, strict=True))
    while pending:
        path, weight = pending.pop()
        callers = {caller: count for (caller, callee), count in calls.items() if callee == path[0]}
        pending += [
            (caller + path, weight * count / sum(callers.values()))
            for caller, count in callers.items()
        ]
        if not callers:
            yield path, weight


def get_row_values(profile, *keys):
    return {row["name"]: tuple(row[key] for key in keys) for row in build_function_table(profile)}


@pytest.mark.parametrize("field", REFERENCE_FILTERS)
@given(acyclic_calls, random_costs, random_names)
def test_filter_acyclic_arcs_matches_reference_on_all_paths(field, calls, self_costs, names):
    expected_self_costs, totals = Counter(), Counter()
    for path, weight in iterate_weighted_paths(calls, self_costs):
        if kept := REFERENCE_FILTERS[field](path, names):
            expected_self_costs[kept[-1]] += weight
            totals.update(dict.fromkeys(kept.rstrip("."), weight))
    after = apply_filters(
        build_arc_profile(calls, self_costs), Filters(**{field: list(names)}), strict=False
    )
    for metric, factor in enumerate((1, 2)):
        values = get_row_values(replace(after, metric_index=metric), "self", "total")
        # Functions without cost stay exactly where a kept path contains them.
        assert values.keys() == totals.keys()
        for name, pair in values.items():
            assert pair == pytest.approx(
                (factor * expected_self_costs[name], factor * totals[name]), abs=1e-9
            )
    assert after.metric.estimated


@given(
    random_calls,
    random_costs,
    st.dictionaries(st.sampled_from(list(REFERENCE_FILTERS)), random_names.map(list), max_size=3),
    st.none() | st.integers(0, 2),
    st.booleans(),
)
def test_filters_combined_with_cycles_never_increase_cost(
    calls, self_costs, names_by_field, depth, fold
):
    filters = Filters(**names_by_field, depth=depth, fold_recursion=fold)
    after = apply_filters(build_arc_profile(calls, self_costs), filters, strict=False)
    rows = build_function_table(after)
    assert sum(after.body.costs[0].self_costs) <= sum(self_costs) + 1e-9
    for row in rows:
        assert 0 <= row["self"] <= row["total"] + 1e-9 <= sum(self_costs) + 2e-9
        assert build_descendant_table(after, row["name"])[0]["self"] == pytest.approx(row["self"])
    if not names_by_field:
        assert sum(after.body.costs[0].self_costs) == pytest.approx(sum(self_costs))


@given(random_calls, random_costs, random_names)
def test_focus_and_ignore_with_cycles_sum_to_total(calls, self_costs, names):
    parts = [Filters(focus=list(names)), Filters(ignore=list(names))]
    kept = [
        apply_filters(build_arc_profile(calls, self_costs), part, strict=False) for part in parts
    ]
    assert sum(sum(part.body.costs[0].self_costs) for part in kept) == pytest.approx(
        sum(self_costs)
    )


DIAMOND = build_arc_profile(
    {("A", "B"): 1, ("A", "C"): 1, ("B", "D"): 3, ("C", "D"): 1}, [0, 1, 2, 8, 0]
)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"root": "B"}, {"B": (1, 7, 1), "D": (6, 6, 3)}),
        ({"root": "A", "depth": 1}, {"A": (0, 11, None), "B": (1, 7, 1), "C": (2, 4, 1)}),
        ({"leaf": "C"}, {"A": (0, 4, None), "C": (2, 4, 1)}),
        ({"leaf": "D", "depth": 1}, {"B": (0, 6, 1), "C": (0, 2, 1), "D": (8, 8, 4)}),
        ({"root": "C", "leaf": "D"}, {"C": (0, 2, 1), "D": (2, 2, 1)}),
        ({"depth": 0}, {"A": (0, 11, None), "E": (0, 0, None)}),
    ],
)
def test_root_leaf_or_depth_preserves_calls_and_self_costs(filters, expected):
    assert (
        get_row_values(apply_filters(DIAMOND, Filters(**filters)), "self", "total", "calls")
        == expected
    )


def test_hide_library_attributes_cost_to_calling_lines():
    frames = [
        Frame("main", "app", file="app.c", line=1),
        Frame("main", "app", file="app.c", line=2),
        Frame("malloc", "libc"),
    ]
    body = Arcs([0, 1], [2, 2], [1, 1], [None, None, 2], (ArcCosts([1, 0, 8], None, [2, 6]),))
    profile = ProfileData(frames, (Metric("Ir", "events", 9),), body)
    rows = build_line_table(apply_filters(profile, Filters(hide="libc")))
    assert [(row["line"], row["self"]) for row in rows] == [(2, 6), (1, 3)]
    by_module = apply_filters(profile, Filters(group_by="module"))
    assert get_row_values(by_module, "self", "total", "calls") == {
        "app": (1, 9, None),
        "libc": (8, 8, 2),
    }


@given(acyclic_calls, random_costs, st.lists(st.sampled_from("xyz"), min_size=5, max_size=5))
def test_group_by_module_repeated_on_path_counts_once(calls, self_costs, modules):
    module_by_name, totals = dict(zip(NAMES, modules, strict=True)), Counter()
    for path, weight in iterate_weighted_paths(calls, self_costs):
        totals.update({module_by_name[name]: weight for name in path})
    profile = replace(
        build_arc_profile(calls, self_costs),
        frames=[Frame(*pair) for pair in module_by_name.items()],
    )
    rows = build_function_table(apply_filters(profile, Filters(group_by="module")))
    assert {row["name"]: row["total"] for row in rows} == pytest.approx(dict(totals))


def test_root_inside_cycle_preserves_call_count():
    after = apply_filters(read_profile(CYCLE_REPORT), Filters(root="parse_term", depth=0))
    assert get_row_values(after, "self", "total", "calls") == {"parse_term": (0.01, 0.06, 10)}
