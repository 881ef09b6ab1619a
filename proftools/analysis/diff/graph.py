"""The call graph of a comparison of two profiles."""

from proftools.analysis.diff.result import Change, Diff, FunctionChange
from proftools.analysis.diff.significance import classify_changes, compute_effective_period
from proftools.analysis.merge import merge_profiles
from proftools.graph.call_graph import CallGraph, build_call_graph
from proftools.graph.costs import compute_costs
from proftools.graph.thresholds import Thresholds
from proftools.model.costs import Edge
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData

# This many of the largest significant changes take priority under the node limit.
_MAX_PINNED_FUNCTIONS = 20


def build_diff_graph(diff: Diff, thresholds: Thresholds = Thresholds()) -> CallGraph:
    """Build the call graph of the sum of both profiles of `diff`, with their changes.

    Each node gains `change`, a `FunctionChange`. Each edge gains `change`, a `Change` or None, and
    `both_calls`, its two call counts or None. The graph gains `diff` and `largest_change`.
    """
    changed_functions = [row.frame for row in diff.functions if row.self_change.is_significant]
    pinned_functions = frozenset(changed_functions[:_MAX_PINNED_FUNCTIONS])
    merged = merge_profiles([diff.before, diff.after])
    graph = build_call_graph(merged, thresholds, pinned_functions)
    change_by_frame = {row.frame: row for row in diff.functions}
    largest_change: float = 0
    for node in graph.nodes.values():
        node["change"] = row = change_by_frame.get(node["frame"], FunctionChange(node["frame"]))
        largest_change = max(
            largest_change, abs(row.self_change.delta), abs(row.total_change.delta)
        )
    _add_edge_changes(graph, diff)
    _classify_edge_changes(graph, diff)
    graph.graph.update(diff=diff, largest_change=largest_change or 1, estimated=diff.estimated)
    return graph


def _add_edge_changes(graph: CallGraph, diff: Diff) -> None:
    """Set `change` and `both_calls` on each edge of `graph`."""
    node_by_frame = {node["frame"]: node_id for node_id, node in graph.nodes.items()}
    old_edges = _compute_edges(diff.before, node_by_frame)
    new_edges = _compute_edges(diff.after, node_by_frame)
    for (caller, callee), edge in graph.edges.items():
        default = Edge(caller, callee, cost=0, call_count=0)
        old, new = (edges.get((caller, callee), default) for edges in (old_edges, new_edges))
        edge["change"] = edge["both_calls"] = None
        if edge["cost"] is not None and old.cost is not None and new.cost is not None:
            if edge["bridged"]:
                edge["change"] = Change(old.cost, new.cost)
            else:
                edge["change"] = Change(old.cost - old.residual_cost, new.cost - new.residual_cost)
        if edge["calls"] is not None:
            edge["both_calls"] = old.call_count, new.call_count


def _classify_edge_changes(graph: CallGraph, diff: Diff) -> None:
    """Set `noise` in the `change` of each edge of `graph` that has one."""
    callees = [callee for (_, callee), edge in graph.edges.items() if edge["change"]]
    edges = [edge for edge in graph.edges.values() if edge["change"]]
    noise_flags = classify_changes(
        [(edge["change"].before, edge["change"].after) for edge in edges],
        compute_effective_period(diff.before),
        compute_effective_period(diff.after),
        diff.confidence,
    )
    for edge, callee, is_noise in zip(edges, callees, noise_flags, strict=True):
        if diff.method == "runs":
            # Only functions have costs per run, so a call is significant only if its callee is.
            is_noise = is_noise or not graph.nodes[callee]["change"].total_change.is_significant
        edge["change"] = edge["change"]._replace(noise=is_noise)


def _compute_edges(
    profile: ProfileData, node_by_frame: dict[Frame, int]
) -> dict[tuple[int, int], Edge]:
    """Return the edges of `profile` among the frames of `node_by_frame`, keyed by node ids."""
    costs = compute_costs(profile)
    node_by_function = {
        index: node_by_frame[frame]
        for index, frame in enumerate(costs.functions)
        if frame in node_by_frame
    }
    edges = costs.compute_edges(node_by_function) if node_by_function else []
    return {(node_by_function[edge.caller], node_by_function[edge.callee]): edge for edge in edges}
