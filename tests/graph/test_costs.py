"""Costs, thresholds and estimated stacks, compared with reference implementations."""

from collections import Counter
from itertools import pairwise

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools import limits
from proftools.analysis.merge import merge_profiles
from proftools.errors import UnsupportedError
from proftools.graph.arc_cycles import find_cycles
from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes
from tests.helpers.stacks import STACKS, build_folded_profile


def build_arc_profile(self_costs, arcs):
    callers, callees, counts = zip(*arcs, strict=True) if arcs else ((), (), ())
    body = Arcs(callers, callees, counts, [None] * len(self_costs), (ArcCosts(self_costs),))
    frames = [Frame(f"f{i}") for i in range(len(self_costs))]
    return ProfileData(frames, (Metric("cost", "events", sum(self_costs), estimated=True),), body)


def sum_once_per_sample(stacks, extract_keys):
    totals = Counter()
    for stack, weight in stacks.items():
        totals.update(dict.fromkeys(extract_keys(stack), weight))
    return totals


@given(STACKS, st.sets(st.sampled_from("abcde")))
def test_costs_recursive_stacks_count_once_per_sample(stacks, dropped):
    costs = compute_costs(build_folded_profile(stacks))
    names = [frame.name for frame in costs.functions]
    assert dict(zip(names, costs.total_costs, strict=True)) == sum_once_per_sample(stacks, set)
    self_costs = Counter(dict(zip(names, costs.self_costs, strict=True)))
    assert self_costs == sum_once_per_sample(stacks, lambda stack: stack[-1:])
    edges = costs.compute_edges([i for i, name in enumerate(names) if name not in dropped])
    bridged = sum_once_per_sample(stacks, lambda s: pairwise(f for f in s if f not in dropped))
    direct = sum_once_per_sample(stacks, pairwise)
    assert {(names[e.caller], names[e.callee]): (e.cost, e.residual_cost) for e in edges} == {
        pair: (cost, cost - direct[pair]) for pair, cost in bridged.items()
    }


@given(STACKS, st.integers(1, 100))
def test_prune_stacks_node_threshold_moves_cost_to_caller(stacks, threshold):
    totals, expected = sum_once_per_sample(stacks, set), Counter()
    for stack, weight in stacks.items():
        kept = [f for f in stack if 100 * totals[f] >= threshold * sum(stacks.values())]
        expected[";".join(kept) or "[pruned]"] += weight
    assert get_folded_stacks(build_folded_profile(stacks), threshold) == expected


@given(STACKS, st.integers(1, 100))
def test_prune_stacks_edge_threshold_truncates_stacks(stacks, threshold):
    totals, expected = sum_once_per_sample(stacks, pairwise), Counter()
    for stack, weight in stacks.items():
        above_threshold = [
            100 * totals[pair] >= threshold * sum(stacks.values()) for pair in pairwise(stack)
        ]
        expected[";".join(stack[: [*above_threshold, False].index(False) + 1])] += weight
    assert get_folded_stacks(build_folded_profile(stacks), None, threshold) == expected


def test_propagation_cycle_member_total_includes_called_members():
    profile = build_arc_profile(
        [0, 0, 4, 8, 20], [(0, 2, 3), (1, 3, 1), (2, 3, 9), (3, 2, 9), (3, 4, 1)]
    )
    assert compute_costs(profile).total_costs == [24, 8, 24, 28, 20]


@given(
    st.lists(st.integers(0, 10**6), min_size=6, max_size=6).filter(any),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 99)), max_size=14),
)
def test_estimated_stacks_random_arcs_conserve_self_costs_and_follow_arcs(self_costs, arcs):
    known = {(f"f{caller}", f"f{callee}") for caller, callee, _ in arcs}
    actual = Counter()
    for stack, weight in get_folded_stacks(build_arc_profile(self_costs, arcs)).items():
        path = stack.split(";")
        assert set(pairwise(path)) <= known
        assert weight == int(weight)
        actual[path[-1]] += weight
    assert actual == {f"f{i}": cost for i, cost in enumerate(self_costs) if cost}


def test_estimated_stacks_two_callers_split_cost_by_call_counts():
    assert get_folded_stacks(build_arc_profile([0, 0, 8], [(0, 2, 3), (1, 2, 1)])) == {
        "f0;f2": 6,
        "f1;f2": 2,
    }


@pytest.mark.parametrize("hot_function", [2, 3])
def test_cycle_cost_is_split_between_entry_callers(hot_function):
    self_costs = [0, 0, 0, 0]
    self_costs[hot_function] = 100
    stacks = get_folded_stacks(
        build_arc_profile(self_costs, [(0, 2, 1), (1, 3, 1), (2, 3, 30), (3, 2, 30)])
    )
    assert {stack[:2]: weight for stack, weight in stacks.items()} == {"f0": 50, "f1": 50}


@given(
    st.lists(st.integers(0, 9), min_size=5, max_size=5).filter(any),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 99)), max_size=6),
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 9)), min_size=1, max_size=4),
)
def test_estimated_stacks_random_cycle_splits_cost_by_entry_calls(self_costs, extra_arcs, entries):
    ring = [(member, (member + 1) % 5, 7) for member in range(5)]
    in_edges = [(5 + i, member, calls) for i, (member, calls) in enumerate(entries)]
    self_costs = [cost * 10**6 for cost in self_costs] + [0] * len(entries)
    actual = Counter()
    for stack, weight in get_folded_stacks(
        build_arc_profile(self_costs, ring + extra_arcs + in_edges)
    ).items():
        actual[stack[:2]] += weight
    per_call = sum(self_costs) / sum(calls for _, calls in entries)
    expected = {f"f{caller}": per_call * calls for caller, _, calls in in_edges}
    # Weights below 1/20,000 of the total are not split.
    assert actual == pytest.approx(expected, abs=sum(self_costs) / 2000)


def test_estimated_stacks_over_frame_limit_are_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ESTIMATED_FRAMES", 1000)
    with pytest.raises(UnsupportedError, match="more than 1,000 frames"):
        get_folded_stacks(build_arc_profile([1] * 50, [(i, i + 1, 1) for i in range(49)]))


@given(STACKS, STACKS)
def test_merge_random_profiles_adds_stack_weights(first, second):
    merged = merge_profiles([build_folded_profile(first), build_folded_profile(second)])
    assert get_folded_stacks(merged) == get_folded_stacks(
        build_folded_profile(Counter(first) + Counter(second))
    )
    assert merged.metric.total == sum(first.values()) + sum(second.values())


def test_merge_different_units_converts_time_and_rejects_others():
    names = ("gprof_cycle.gprof.txt", "crlf.perf.txt", "uneven_periods.perf.txt")
    gprof, clock, faults = (read_from_bytes((DATA / "text" / name).read_bytes()) for name in names)
    assert merge_profiles([gprof, clock]).metric[1:4] == ("nanoseconds", 133_000_000, True)
    assert compute_costs(merge_profiles([gprof, gprof])).total_costs == [
        2 * x for x in compute_costs(gprof).total_costs
    ]
    with pytest.raises(UnsupportedError, match="page-faults in events"):
        merge_profiles([clock, faults])


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30))
def test_find_cycles_random_arcs_returns_components_callees_first(pairs):
    callers, callees = [a for a, _ in pairs], [b for _, b in pairs]
    members, component_by_function = find_cycles(
        Arcs(callers, callees, [1] * len(pairs), [1] * 12, ())
    )
    graph = nx.DiGraph(pairs)
    graph.add_nodes_from(range(12))
    expected = {
        frozenset({node} | (nx.descendants(graph, node) & nx.ancestors(graph, node)))
        for node in graph
    }
    assert sorted(map(sorted, members)) == sorted(map(sorted, expected))
    assert all(function in members[index] for function, index in enumerate(component_by_function))
    assert all(
        component_by_function[callee] <= component_by_function[caller] for caller, callee in pairs
    )
