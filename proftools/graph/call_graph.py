"""Build the call graph of a profile as a `networkx.DiGraph`, trimmed to a readable size."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

lazy import networkx as nx

from proftools.errors import NoMatchError, UnsupportedError
from proftools.graph.costs import compute_costs, compute_filtered_totals, fall_back_to_call_counts
from proftools.graph.thresholds import Thresholds, compute_cutoff
from proftools.graph.trimming import (
    compute_edge_weights,
    limit_extra_edges,
    remove_redundant_edges,
    trim_low_frequency_edges,
)
from proftools.model.costs import Edge, FunctionCosts
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData
from proftools.model.units import compute_percentage
lazy from proftools.graph.exportable import ExportableDiGraph

NODE_THRESHOLD = 0.5
EDGE_THRESHOLD = 0.1
MAX_NODES = 80
# This many functions with the largest self costs are always among the `MAX_NODES`.
_PINNED_HOTSPOT_COUNT = 30

type CallGraph = nx.DiGraph[int]
"""Nodes are integers, from 0 for the largest total. docs/api.md lists the attributes."""


def build_call_graph(
    profile: ProfileData,
    thresholds: Thresholds = Thresholds(),
    pinned_functions: Collection[Frame] = (),
) -> CallGraph:
    """Return the functions and calls of `profile` that pass `thresholds`.

    Without a node threshold, the graph has at most `MAX_NODES` functions, and `pinned_functions`
    are the last to be omitted. Without either threshold, the number of edges is limited too.
    """
    profile = fall_back_to_call_counts(profile)
    metric, costs = profile.metric, compute_costs(profile)
    if not costs.functions:
        advice = _explain_missing_frames(profile)
        raise UnsupportedError(f"{profile.source} has no sample with a frame; {advice}")
    node_threshold = NODE_THRESHOLD if thresholds.node is None else thresholds.node
    edge_threshold = EDGE_THRESHOLD if thresholds.edge is None else thresholds.edge
    totals = costs.total_costs

    candidates = [index for index, frame in enumerate(costs.functions) if frame.kind != "elided"]
    node_cutoff = compute_cutoff(node_threshold, metric.total)
    functions = [function for function in candidates if totals[function] >= node_cutoff]
    if not functions and thresholds.node is None:
        node_threshold = 0
        functions = heapq.nlargest(MAX_NODES, candidates, totals.__getitem__)
    if not functions:
        max_percentage = compute_percentage(max(totals), metric.total)
        raise NoMatchError(
            f"no function reaches {node_threshold:g}% "
            f"(the heaviest has {max_percentage:.2f}%); lower -n"
        )
    above_threshold_count = len(functions)
    if thresholds.node is None and len(functions) > MAX_NODES:
        if not pinned_functions:
            functions = _drop_single_sample_functions(profile, costs, functions)
        functions = _select_top_nodes(costs, functions, pinned_functions)
    functions.sort(key=lambda function: (-totals[function], str(costs.functions[function])))

    graph: CallGraph = ExportableDiGraph(
        source=profile.source,
        event=metric.name,
        unit=metric.unit,
        total=metric.total,
        estimated=metric.estimated,
        samples=profile.sample_count,
        node_threshold=node_threshold,
        edge_threshold=edge_threshold,
        light_nodes=len(candidates) - above_threshold_count,
        crowded_out_nodes=above_threshold_count - len(functions),
    )
    graph.add_nodes_from(
        (node, _build_node_attributes(costs, function)) for node, function in enumerate(functions)
    )
    _add_edges(graph, costs, functions, thresholds)
    return graph


def _add_edges(
    graph: CallGraph, costs: FunctionCosts, functions: list[int], thresholds: Thresholds
) -> None:
    """Add the calls that pass `thresholds` to `graph`, whose nodes are indices into `functions`."""
    node_by_function = {function: node for node, function in enumerate(functions)}
    all_edges = [
        Edge(
            node_by_function[edge.caller],
            node_by_function[edge.callee],
            edge.cost,
            edge.call_count,
            edge.residual_cost,
            edge.recursive_cost,
        )
        for edge in costs.compute_edges(functions)
    ]
    totals = [costs.total_costs[function] for function in functions]
    cutoff = compute_cutoff(graph.graph["edge_threshold"], graph.graph["total"])
    edges = compute_edge_weights(all_edges, totals, cutoff)
    edges = trim_low_frequency_edges(edges, cutoff, keep_connected=thresholds.edge is None)
    graph.add_edges_from((caller, callee, edge) for (caller, callee), edge in edges.items())
    remove_redundant_edges(graph)
    if thresholds == Thresholds():
        limit_extra_edges(graph)
    graph.graph["dropped_edges"] = len(all_edges) - graph.number_of_edges()


def _explain_missing_frames(profile: ProfileData) -> str:
    """Return the next step for a `profile` that has cost but no function."""
    if not any(compute_filtered_totals(profile)):
        return "the filters removed every sample, so use fewer or wider filters"
    if profile.format == "perf":
        return "run perf script with the fields ip and sym"
    return "record with call stacks, and check that no filter hides every function"


def _build_node_attributes(costs: FunctionCosts, function: int) -> dict[str, Any]:
    frame, recursive_call_counts = costs.functions[function], costs.recursive_call_counts
    return {
        "name": frame.name,
        "module": frame.module,
        "frame": frame,
        "self": costs.self_costs[function],
        "total": costs.total_costs[function],
        "calls": costs.call_counts[function],
        "recursive_calls": recursive_call_counts[function] if recursive_call_counts else None,
        "cycle": costs.cycles[function] if costs.cycles else None,
    }


def _drop_single_sample_functions(
    profile: ProfileData, costs: FunctionCosts, functions: list[int]
) -> list[int]:
    """Return the `functions` that occur in more than one sample, unless too few do."""
    sample_weight = profile.metric.total / (profile.sample_count or math.inf)
    repeated = [f for f in functions if costs.total_costs[f] > 1.5 * sample_weight]
    return repeated if len(repeated) >= MAX_NODES // 4 else functions


def _select_top_nodes(
    costs: FunctionCosts, functions: list[int], pinned_functions: Collection[Frame]
) -> list[int]:
    """Return the `MAX_NODES` most informative `functions`.

    A function ranks high if it has self cost, or several significant callers or callees. A
    wrapper with one caller and one callee ranks lowest.
    """
    in_weights, out_weights = defaultdict(list), defaultdict(list)
    for edge in costs.compute_edges(functions):
        if edge.caller != edge.callee:
            in_weights[edge.callee].append(edge.cost or edge.residual_cost)
            out_weights[edge.caller].append(edge.cost or edge.residual_cost)
    hotspots = heapq.nlargest(_PINNED_HOTSPOT_COUNT, functions, costs.self_costs.__getitem__)
    pinned = {function for function in hotspots if costs.self_costs[function]}
    for function in functions:
        frame = costs.functions[function]
        if frame.name in ("main", "main.main") or frame in pinned_functions:
            pinned.add(function)

    def compute_rank(function: int) -> tuple[bool, float, str]:
        self_cost = costs.self_costs[function]
        in_entropy = _compute_entropy(in_weights[function]) if in_weights[function] else 1
        out_entropy = _compute_entropy([*out_weights[function], self_cost])
        score = (in_entropy + out_entropy) * costs.total_costs[function] + self_cost
        return function in pinned, score, costs.functions[function].name

    return heapq.nlargest(MAX_NODES, functions, compute_rank)


def _compute_entropy(weights: Iterable[float]) -> float:
    """Return the Shannon entropy, in bits, of the distribution of the positive `weights`."""
    weights = [weight for weight in weights if weight > 0]
    total = sum(weights)
    return -sum(weight / total * math.log2(weight / total) for weight in weights)
