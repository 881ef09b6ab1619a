"""Select the edges of a call graph to draw. Nodes are numbered by descending total."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

lazy import networkx as nx

from proftools.model.costs import Edge

type EdgeTable = dict[tuple[int, int], dict[str, Any]]
"""The attributes of each edge, by caller and callee."""

# Layout time and image width grow with the number of edges outside a spanning forest.
_MAX_EXTRA_EDGES = 50


def compute_edge_weights(
    edges: Sequence[Edge], totals: Sequence[float], cutoff: float
) -> EdgeTable:
    """Return the attributes of `edges`, sorted by caller and callee.

    An edge's `weight` is its cost or, if that is unknown, an estimate from the nodes' `totals`.
    A residual cost below `cutoff` is removed from a direct call.
    """
    call_counts: Counter[int] = Counter()
    for edge in edges:
        call_counts[edge.callee] += edge.call_count or 0
    table: EdgeTable = {}
    for edge in sorted(edges, key=lambda edge: (edge.caller, edge.callee)):
        caller, callee, residual_cost = edge.caller, edge.callee, edge.residual_cost
        cost = edge.recursive_cost if edge.cost is None else edge.cost
        is_partly_direct = residual_cost and cost and cost > residual_cost
        if cost and is_partly_direct and (residual_cost < cutoff or caller == callee):
            cost, residual_cost = cost - residual_cost, 0
        if residual_cost and caller == callee:
            continue
        weight = cost
        if weight is None:
            weight = min(totals[caller], totals[callee])
            if edge.call_count:
                # A rare back edge must not look as hot as the functions that it joins.
                weight = min(weight, totals[callee] * edge.call_count / call_counts[callee])
            if residual_cost:
                weight = min(weight, residual_cost)
        table[caller, callee] = {
            "cost": cost,
            "calls": edge.call_count,
            "bridged": bool(residual_cost),
            "weight": weight,
        }
    return table


def trim_low_frequency_edges(edges: EdgeTable, cutoff: float, *, keep_connected: bool) -> EdgeTable:
    """Return the `edges` whose weight is at least `cutoff`.

    With `keep_connected`, a node that would lose all its in-edges keeps the heaviest one.
    """
    kept = {pair for pair, edge in edges.items() if edge["weight"] >= cutoff}
    if keep_connected:
        connected = {callee for caller, callee in kept if caller != callee}
        candidates = [
            (edge["weight"], -caller, callee)
            for (caller, callee), edge in edges.items()
            if caller != callee and callee not in connected and edge["weight"]
        ]
        heaviest_caller = {callee: -negated for _, negated, callee in sorted(candidates)}
        kept.update((caller, callee) for callee, caller in heaviest_caller.items())
    return {pair: edge for pair, edge in edges.items() if pair in kept}


def build_max_weight_forest(
    node_count: int, edges: Mapping[tuple[int, int], dict[str, Any]]
) -> dict[int, int]:
    """Return each node's parent in a spanning forest that greedily takes the heaviest `edges`.

    A root is its own parent. Every key follows its parent.
    """
    out_edges = defaultdict(list)
    for (caller, callee), edge in edges.items():
        out_edges[caller].append((-edge["weight"], caller, callee))
    called = {callee for caller, callee in edges if caller != callee}
    parents: dict[int, int] = {}
    for root in sorted(range(node_count), key=called.__contains__):
        heap: list[tuple[float, int, int]] = [(0, root, root)]
        while heap:
            _, caller, callee = heapq.heappop(heap)
            if callee not in parents:
                parents[callee] = caller
                for out_edge in out_edges[callee]:
                    heapq.heappush(heap, out_edge)
    return parents


def remove_redundant_edges(graph: nx.DiGraph[int]) -> None:
    """Remove each residual edge that has under 10% of its callee's total and repeats a path."""
    candidates = [
        (edge["weight"], caller, callee)
        for (caller, callee), edge in _find_extra_edges(graph).items()
        if edge["bridged"] and edge["weight"] < graph.nodes[callee]["total"] / 10
    ]
    if not candidates:
        return
    # Searching a copy preserves the order of the edges in `graph`.
    remaining: nx.DiGraph[int] = nx.DiGraph()
    remaining.add_edges_from(graph.edges)
    for _, caller, callee in sorted(candidates):
        remaining.remove_edge(caller, callee)
        if nx.has_path(remaining, caller, callee):
            graph.remove_edge(caller, callee)
        else:
            remaining.add_edge(caller, callee)


def limit_extra_edges(graph: nx.DiGraph[int]) -> None:
    """Remove all edges but a spanning forest and the `_MAX_EXTRA_EDGES` heaviest others."""
    extra_edges = _find_extra_edges(graph)
    ranked = sorted(extra_edges, key=lambda pair: -extra_edges[pair]["weight"])
    graph.remove_edges_from(ranked[_MAX_EXTRA_EDGES:])


def _find_extra_edges(graph: nx.DiGraph[int]) -> EdgeTable:
    """Return the edges of `graph` that are outside its spanning forest."""
    edges = {(caller, callee): edge for caller, callee, edge in graph.edges(data=True)}
    parents = build_max_weight_forest(len(graph), edges)
    return {
        (caller, callee): edge
        for (caller, callee), edge in edges.items()
        if caller == callee or parents[callee] != caller
    }
