"""Every output gives a function the same self cost and total, on random call graphs."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from proftools.analysis.diff.compare import compare_profiles
from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.tables.flat import build_function_table
from proftools.analysis.tables.trees import build_caller_table, build_descendant_table
from proftools.graph.call_graph import build_call_graph
from proftools.graph.costs import compute_costs
from proftools.graph.stack_estimation import estimate_stacks
from proftools.graph.thresholds import Thresholds
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.writers.flamegraph.layout import compute_flame_layout
from proftools.writers.html.event_costs import encode_function_costs
from proftools.writers.html.function_table import FunctionTable
from tests.helpers.commands import get_folded_stacks, read_from_bytes, write_to_bytes

# Estimated stacks are not split below 1/20,000 of the total.
RELATIVE_TOLERANCE = 1e-3


def build_profile(self_costs, arcs):
    """Return a profile with only call counts. `arcs` maps (caller, callee) to a count."""
    functions = range(len(self_costs))
    calls = [sum(n for (a, b), n in arcs.items() if a != b == f) or None for f in functions]
    callers, callees = [a for a, _ in arcs], [b for _, b in arcs]
    body = Arcs(callers, callees, list(arcs.values()), calls, (ArcCosts(self_costs),))
    metric = Metric("cost", "events", sum(self_costs), estimated=True)
    return ProfileData([Frame(f"f{function}") for function in functions], (metric,), body)


def generate_profile(seed, has_cycles):
    generator = random.Random(seed)
    function_count = generator.randint(2, 25)
    self_costs = [generator.choice([0, generator.randint(1, 10**7)]) for _ in range(function_count)]
    self_costs[-1] += 10**6
    arcs = {}
    for _ in range(generator.randint(1, 3 * function_count)):
        pair = [generator.randrange(function_count) for _ in range(2)]
        arcs[tuple(pair if has_cycles else sorted(pair))] = generator.choice([1, 2, 7, 1000])
    return build_profile(self_costs, arcs)


def get_table_costs(profile):
    return {row["name"]: (row["self"], row["total"]) for row in build_function_table(profile)}


def sum_stack_costs(stacks):
    self_costs, totals = Counter(), Counter()
    for stack, weight in stacks.items():
        frames = stack.split(";")
        self_costs[frames[-1]] += weight
        totals.update(dict.fromkeys(frames, weight))
    return {name: (self_costs[name], total) for name, total in totals.items()}


def get_graph_costs(profile):
    nodes = build_call_graph(profile, Thresholds(0, 0)).nodes.values()
    return {node["name"]: (node["self"], node["total"]) for node in nodes}


def get_flame_costs(profile):
    flame = compute_flame_layout(estimate_stacks(profile), 0)
    self_costs, totals = Counter(), Counter()
    for box in flame.rectangles[1:]:
        children = [
            child.weight
            for child in flame.rectangles
            if child.depth == box.depth + 1 and box.start <= child.start < box.start + box.weight
        ]
        totals[flame.frames[box.label].name] += box.weight
        self_costs[flame.frames[box.label].name] += box.weight - sum(children)
    return {name: (self_costs[name], total) for name, total in totals.items()}


def get_diff_costs(profile):
    changes = compare_profiles(profile, profile).rank_functions()
    assert all(change.total_change.before == change.total_change.after for change in changes)
    return {
        change.frame.name: (change.self_change.after, change.total_change.after)
        for change in changes
    }


def get_report_costs(profile):
    functions = FunctionTable(profile.frames)
    costs = encode_function_costs(compute_costs(profile), functions)
    indices = zip(profile.frames, functions.find_indices(profile.frames), strict=True)
    return {frame.name: (costs["self"][index], costs["total"][index]) for frame, index in indices}


def get_tree_costs(profile, build_table):
    rows = (build_table(profile, frame.name)[0] for frame in profile.frames)
    return {row["name"]: (row["self"], row["total"]) for row in rows}


OUTPUTS = {
    "graph": get_graph_costs,
    "folded": lambda profile: sum_stack_costs(get_folded_stacks(profile)),
    "flame": get_flame_costs,
    "pprof": lambda profile: get_table_costs(read_from_bytes(write_to_bytes(profile, "pprof"))),
    "callgrind": lambda profile: get_table_costs(
        read_from_bytes(write_to_bytes(profile, "callgrind"))
    ),
    "callgrind_folded": lambda p: sum_stack_costs(
        get_folded_stacks(read_from_bytes(write_to_bytes(p, "callgrind")))
    ),
    "speedscope": lambda profile: get_table_costs(
        read_from_bytes(write_to_bytes(profile, "speedscope"))
    ),
    "diff": get_diff_costs,
    "report": get_report_costs,
    "callers": lambda profile: get_tree_costs(profile, build_caller_table),
    "descendants": lambda profile: get_tree_costs(profile, build_descendant_table),
}


def assert_costs_match(actual, profile):
    expected = get_table_costs(profile)
    tolerance = RELATIVE_TOLERANCE * profile.metric.total
    for name in expected.keys() | actual.keys():
        assert actual.get(name, (0, 0)) == pytest.approx(expected[name], abs=tolerance), name


@pytest.mark.parametrize("has_cycles", [False, True])
@pytest.mark.parametrize("output", OUTPUTS)
def test_output_random_call_graph_matches_table(output, has_cycles):
    for seed in range(12):
        profile = generate_profile(seed, has_cycles)
        assert_costs_match(OUTPUTS[output](profile), profile)


@pytest.mark.parametrize("has_cycles", [False, True])
def test_edges_random_call_graph_conserve_cost(has_cycles):
    for seed in range(60):
        profile = generate_profile(seed, has_cycles)
        costs, tolerance = compute_costs(profile), RELATIVE_TOLERANCE * profile.metric.total
        assert sum(costs.self_costs) == profile.metric.total
        assert max(costs.total_costs) <= profile.metric.total * (1 + 1e-9)
        stack_arc_costs, totals = Counter(), list(costs.self_costs)
        for stack, weight in get_folded_stacks(profile).items():
            stack_arc_costs.update(dict.fromkeys(pairwise(stack.split(";")), weight))
        for edge in costs.compute_edges(range(len(totals))):
            cost = edge.cost or 0
            assert cost <= costs.total_costs[edge.callee]
            pair = f"f{edge.caller}", f"f{edge.callee}"
            assert stack_arc_costs[pair] == pytest.approx(cost, abs=tolerance)
            totals[edge.caller] += cost
        assert totals == pytest.approx(costs.total_costs, abs=0.01)


def test_estimated_stacks_many_small_callees_do_not_favor_first_caller():
    leaves = range(2, 30_002)
    callers, callees = [0, 1] * len(leaves), [leaf for leaf in leaves for _ in range(2)]
    self_costs = [0, 0, *[1] * len(leaves)]
    calls = [None] * len(self_costs)
    body = Arcs(callers, callees, [3, 2] * len(leaves), calls, (ArcCosts(self_costs),))
    frames = [Frame(f"f{function}") for function in range(len(self_costs))]
    costs = sum_stack_costs(
        get_folded_stacks(ProfileData(frames, (Metric("cost", "events", 30_000),), body))
    )
    assert (costs["f0"][1], costs["f1"][1]) == pytest.approx((18_000, 12_000), abs=2)


def test_estimated_stacks_measured_cycle_totals_are_reproduced():
    stacks = {"main;a;b;a;c": 600, "main;a;c": 300, "main;a;b": 100}
    profile = read_from_bytes(
        "".join(f"{stack} {weight}\n" for stack, weight in stacks.items()), "folded"
    )
    arcs_only = read_from_bytes(write_to_bytes(profile, "callgrind"))
    assert get_table_costs(arcs_only) == sum_stack_costs(stacks)
    assert sum_stack_costs(get_folded_stacks(arcs_only)) == sum_stack_costs(stacks)


@pytest.mark.parametrize("name", "abc")
@pytest.mark.parametrize("action", ["focus", "ignore", "hide", "root", "leaf", "prune_from"])
def test_filter_measured_cycle_matches_real_stacks(action, name):
    # The arcs determine these stacks uniquely, so the estimate must be exact.
    profile = read_from_bytes("top;a;b;a;c 600\ntop;a;c 300\ntop;a;b 100\ntop;e 50\n", "folded")
    arcs_only = read_from_bytes(write_to_bytes(profile, "callgrind"))
    filters = Filters(**{action: [name]})
    expected, actual = (
        {key: costs for key, costs in get_table_costs(filtered).items() if any(costs)}
        for filtered in (apply_filters(profile, filters), apply_filters(arcs_only, filters))
    )
    assert actual == expected


def test_call_graph_rare_back_edge_has_small_weight():
    profile = build_profile([0, 0, 1000], {(0, 1): 997, (1, 2): 1000, (2, 1): 3})
    graph = build_call_graph(profile, Thresholds(0, 0))
    (back_edge,) = (edge for edge in graph.edges.values() if edge["cost"] is None)
    assert back_edge["weight"] == pytest.approx(3)


def test_costs_recursion_reports_recursive_calls_and_cycles():
    profile = build_profile([0, 1, 1, 8], {(0, 1): 1, (1, 2): 2, (2, 1): 1, (2, 3): 1, (3, 3): 176})
    nodes = {node["name"]: node for node in build_call_graph(profile).nodes.values()}
    assert {name: node["total"] for name, node in nodes.items()} == {
        "f0": 10,
        "f1": 10,
        "f2": 9,
        "f3": 8,
    }
    assert [nodes[f"f{index}"]["cycle"] for index in range(4)] == [None, 1, 1, None]
    assert (nodes["f3"]["calls"], nodes["f3"]["recursive_calls"]) == (1, 176)


def test_estimated_stacks_large_measured_cycle_totals_are_within_one_percent():
    rng = random.Random(9)
    callees = [rng.sample(range(150), 3) for _ in range(150)]
    stacks = Counter()
    for _ in range(400):
        path = [0]
        while len(path) < 30 and rng.random() < 0.9:
            path.append(rng.choice(callees[path[-1]]))
        stacks[";".join(["main", *(f"f{function}" for function in path)])] += 1000
    text = "".join(f"{stack} {weight}\n" for stack, weight in stacks.items())
    arcs_only = read_from_bytes(write_to_bytes(read_from_bytes(text, "folded"), "callgrind"))
    actual = sum_stack_costs(get_folded_stacks(arcs_only))
    for name, costs in sum_stack_costs(stacks).items():
        assert actual.get(name, (0, 0)) == pytest.approx(costs, abs=stacks.total() / 100)
