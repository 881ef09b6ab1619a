"""Route the cost of one cycle from the members that incur it to the members that are entered."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf, isclose
from typing import NamedTuple

lazy import networkx as nx

from proftools.model.profile import Arcs

# Network simplex takes about a second at this size. Larger cycles route along a subset of arcs.
_MAX_ROUTED_ARCS = 5000
# Network simplex needs integers, so the cycle's cost is scaled to this many units.
_FLOW_UNITS = 1 << 50
# Penalties per unit of flow above an arc's expected cost and above a member's measured total.
_ARC_PENALTY = 100
_TOTAL_PENALTY = 10_000
# The penalty per unit of flow through a member whose total is 0. It falls as the total rises.
_SMALL_TOTAL_PENALTY = 50
_MAX_CACHED_FLOWS = 16

type Routing = tuple[list[int], Mapping[int, float]]
"""The members with callers first, and the cost of the arcs that carry any, by arc index."""


@dataclass(frozen=True)
class Cycle:
    """A strongly connected component. `supply` and `demand` have equal sums."""

    arcs: Arcs
    inner_arcs: Sequence[int]
    """Indices of the arcs between two different members."""
    supply: Mapping[int, float]
    """Each member's self cost plus the cost of its calls out of the cycle."""
    demand: Mapping[int, float]
    """For each entry member, the cost of the calls into it from outside the cycle."""
    measured_totals: Sequence[float] | None
    """Totals by function, if the input's totals include the other members."""


class _NetworkEdge(NamedTuple):
    """An edge of the flow network. `weight` is the penalty for each unit of flow."""

    source: int
    target: int
    weight: int
    capacity: float = inf
    arc: int | None = None
    """The index of the arc that the edge represents, if any."""


def route_cycle(cycle: Cycle) -> Routing:
    """Return an acyclic flow that moves `cycle.supply` to `cycle.demand`."""
    stated = cycle.arcs.costs[0].arc_costs
    stated_costs: dict[int, float] = {}
    if stated:
        stated_costs = {arc: cost for arc in cycle.inner_arcs if (cost := stated[arc]) is not None}
    if stated_costs and (order := _sort_if_acyclic_flow(cycle, stated_costs)):
        return order, stated_costs
    order = _sort_breadth_first(cycle)
    estimated_costs = _split_by_calls(cycle, order)
    if not any(cycle.demand.values()):
        return order, estimated_costs
    if not stated_costs and not cycle.measured_totals and _is_balanced(cycle, estimated_costs):
        return order, estimated_costs
    return _solve_min_cost_flow(cycle, order, stated_costs or estimated_costs)


def _build_graph(cycle: Cycle, arc_indices: Iterable[int]) -> nx.DiGraph[int]:
    """Return the graph of the members of `cycle` and the arcs at `arc_indices`."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(cycle.supply)
    graph.add_edges_from((cycle.arcs.callers[arc], cycle.arcs.callees[arc]) for arc in arc_indices)
    return graph


def _sort_if_acyclic_flow(cycle: Cycle, costs: Mapping[int, float]) -> list[int] | None:
    """Return a topological order if `costs` is already an acyclic flow, as after a filter."""
    callers, callees = cycle.arcs.callers, cycle.arcs.callees
    order = list(nx.dfs_postorder_nodes(_build_graph(cycle, costs)))[::-1]
    rank = {member: index for index, member in enumerate(order)}
    if all(rank[callers[arc]] < rank[callees[arc]] for arc in costs) and _is_balanced(cycle, costs):
        return order
    return None


def _is_balanced(cycle: Cycle, costs: Mapping[int, float]) -> bool:
    """Return whether each member's in-flow equals its out-flow with these inner arc `costs`."""
    balance = {member: cost - cycle.demand.get(member, 0) for member, cost in cycle.supply.items()}
    for arc, cost in costs.items():
        balance[cycle.arcs.callers[arc]] += cost
        balance[cycle.arcs.callees[arc]] -= cost
    tolerance = 1e-9 * abs(sum(cycle.supply.values()))
    return all(isclose(error, 0, abs_tol=tolerance) for error in balance.values())


def _sort_breadth_first(cycle: Cycle) -> list[int]:
    """Return the members in breadth-first order from the entry with the largest net demand."""
    supply, demand = cycle.supply, cycle.demand
    start = max(demand, key=lambda entry: (demand[entry] > 0, demand[entry] - supply[entry]))
    layers = nx.bfs_layers(_build_graph(cycle, cycle.inner_arcs), start)
    return [member for layer in layers for member in sorted(layer)]


def _split_by_calls(cycle: Cycle, order: Sequence[int]) -> dict[int, float]:
    """Split each member's cost among its callers that precede it in `order`, by call counts."""
    arcs = cycle.arcs
    rank = {member: index for index, member in enumerate(order)}
    in_arcs = defaultdict(list)
    for arc in cycle.inner_arcs:
        if rank[arcs.callers[arc]] < rank[arcs.callees[arc]]:
            in_arcs[arcs.callees[arc]].append(arc)
    totals, costs = dict(cycle.supply), {}
    for member in reversed(order):
        remainder = max(0, totals[member] - cycle.demand.get(member, 0))
        call_count = sum(arcs.arc_call_counts[arc] or 1 for arc in in_arcs[member])
        for arc in in_arcs[member]:
            costs[arc] = remainder * (arcs.arc_call_counts[arc] or 1) / call_count
            totals[arcs.callers[arc]] += costs[arc]
    return costs


def _select_routed_arcs(
    cycle: Cycle, root: int, expected_costs: Mapping[int, float]
) -> Sequence[int]:
    """Return the heaviest inner arcs, plus spanning trees that keep them strongly connected."""
    if len(cycle.inner_arcs) <= _MAX_ROUTED_ARCS:
        return cycle.inner_arcs
    ranked = sorted(cycle.inner_arcs, key=lambda arc: -expected_costs.get(arc, 0))
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_edges_from(
        (cycle.arcs.callers[arc], cycle.arcs.callees[arc], {"arc": arc}) for arc in ranked
    )
    pairs = list(nx.bfs_edges(graph, root))
    pairs += [(caller, callee) for callee, caller in nx.bfs_edges(graph, root, reverse=True)]
    return sorted({*ranked[:_MAX_ROUTED_ARCS], *(graph.edges[pair]["arc"] for pair in pairs)})


def _solve_min_cost_flow(
    cycle: Cycle, order: Sequence[int], expected_costs: Mapping[int, float]
) -> Routing:
    """Find the flow that least exceeds `expected_costs` and the measured totals.

    All edge weights are positive, so the optimal flow is acyclic.
    """
    arcs, totals = cycle.arcs, cycle.measured_totals
    scale = _FLOW_UNITS / sum(cycle.demand.values())
    edges: list[_NetworkEdge] = []
    # To limit a member's total, it is split into an entry node and an exit node, `~member`.
    exit_nodes = {member: ~member if totals else member for member in order}
    balance: Counter[int] = Counter()
    for member, exit_node in exit_nodes.items():
        balance[member] -= round(cycle.demand.get(member, 0) * scale)
        # The extra unit connects a member without cost to a caller.
        balance[exit_node] += round(cycle.supply[member] * scale) + 1
        if totals:
            capacity = max(0, round(totals[member] * scale))
            # Prefer members with large totals: few stacks can contain the others.
            weight = round(_SMALL_TOTAL_PENALTY * max(0, 1 - capacity / _FLOW_UNITS))
            edges.append(_NetworkEdge(member, exit_node, weight, capacity))
            edges.append(_NetworkEdge(member, exit_node, _TOTAL_PENALTY))
    balance[order[0]] -= balance.total()
    for arc in _select_routed_arcs(cycle, order[0], expected_costs):
        source, target = exit_nodes[arcs.callers[arc]], arcs.callees[arc]
        penalty = max(2, _ARC_PENALTY - int(arcs.arc_call_counts[arc] or 0).bit_length())
        edges.append(_NetworkEdge(source, target, penalty, arc=arc))
        if (capacity := round(expected_costs.get(arc, 0) * scale)) > 0:
            edges.append(_NetworkEdge(source, target, 1, capacity, arc))

    flow_graph: nx.DiGraph[int] = nx.DiGraph()
    flow_graph.add_nodes_from(order)
    costs = {}
    for arc, units in _run_network_simplex(tuple(balance.items()), tuple(edges)).items():
        flow_graph.add_edge(arcs.callers[arc], arcs.callees[arc])
        if units > 4 * len(order):  # Anything less is extra units and rounding error.
            costs[arc] = units / scale
    rank = {member: index for index, member in enumerate(order)}
    return list(nx.lexicographical_topological_sort(flow_graph, rank.__getitem__)), costs


# A report or a comparison resolves the same arcs several times, and this is the slowest step.
@lru_cache(maxsize=_MAX_CACHED_FLOWS)
def _run_network_simplex(
    demands: tuple[tuple[int, int], ...], edges: tuple[_NetworkEdge, ...]
) -> Mapping[int, int]:
    """Return the units on each arc that has any, in the cheapest flow that meets `demands`."""
    graph: nx.MultiDiGraph[int] = nx.MultiDiGraph()
    graph.add_nodes_from((node, {"demand": units}) for node, units in demands)
    for key, edge in enumerate(edges):
        graph.add_edge(edge.source, edge.target, key, weight=edge.weight, capacity=edge.capacity)
    flow = nx.network_simplex(graph)[1]
    units_by_arc: Counter[int] = Counter()
    for key, edge in enumerate(edges):
        if edge.arc is not None:
            units_by_arc[edge.arc] += flow[edge.source][edge.target][key]
    return +units_by_arc
