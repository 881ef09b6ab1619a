"""The nodes of a function's tree of callers or descendants, from stacks or from arcs."""

from collections import defaultdict, deque
from typing import NamedTuple

lazy import numpy as np

from proftools.analysis.filters.matching import match_function
from proftools.model.costs import Edge, FunctionCosts
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import ProfileData
lazy from proftools.analysis.filters.stacks import find_all_matches, find_outermost_matches
lazy from proftools.arrays.columns import sum_by_group
lazy from proftools.arrays.types import BoolArray, IntArray

# Arcs can form very many paths, so a function is expanded again only where its cost exceeds this
# fraction of the root's total.
_MIN_REPEAT_FRACTION = 1e-3
# An edge's call count applies only to a node that represents all of its function's cost.
_MIN_COMPLETE_FRACTION = 0.9999


class TreeNode(NamedTuple):
    """An entry of a list in which each node follows its parent. The root's `parent` is -1."""

    parent: int
    depth: int
    function: Frame
    self_cost: float | None
    total: float | None
    call_count: int | None = None


def build_tree_from_stacks(
    profile: ProfileData, root: Frame, *, upward: bool, levels: int | None, cutoff: float
) -> list[TreeNode]:
    """Return up to `levels` of callers (if `upward`) or callees with a total of at least `cutoff`.

    A sample counts once in each node. The tree of callers starts at every call of `root`, and
    the tree of callees at its outermost call, which contains the others.
    """
    stacks = profile.stacks
    functions, function_ids = group_functions(profile.frames)
    function_by_frame = np.array(function_ids, np.int64)
    weights = stacks.sum_stack_weights(profile.metric_index)
    find_matches = find_all_matches if upward else find_outermost_matches
    # Each path being followed has a position in `frame_ids`, a stack id and a parent node.
    positions = find_matches(stacks, np.array(match_function(profile, root), bool))
    positions = positions[positions >= 0]
    stack_ids = np.searchsorted(stacks.offsets, positions, side="right") - 1
    has_weight = weights[stack_ids] != 0
    positions, stack_ids = positions[has_weight], stack_ids[has_weight]
    parents = np.zeros(len(positions), np.int64)

    root_self_cost = weights[stack_ids[positions + 1 == stacks.offsets[stack_ids + 1]]].sum()
    root_total = weights[stack_ids[_mark_first_occurrences(stack_ids)]].sum()
    nodes = [TreeNode(-1, 0, root, root_self_cost.item(), root_total.item())]
    depth = 0
    while len(positions) and depth != levels:
        depth += 1
        if upward:
            step, has_next = -1, positions > stacks.offsets[stack_ids]
        else:
            step, has_next = 1, positions + 1 < stacks.offsets[stack_ids + 1]
        positions = positions[has_next] + step
        stack_ids, parents = stack_ids[has_next], parents[has_next]
        keys = parents * len(functions) + function_by_frame[stacks.frame_ids[positions]]
        keys, branches = np.unique(keys, return_inverse=True)

        # In a tree of callers, the self cost is that of the root.
        measured_positions = positions + depth if upward else positions
        is_leaf = measured_positions + 1 == stacks.offsets[stack_ids + 1]
        self_costs = sum_by_group(branches[is_leaf], weights[stack_ids[is_leaf]], len(keys))
        unique_stack_ids, unique_branches = stack_ids, branches
        if upward:
            pairs = np.sort(stack_ids * len(keys) + branches)
            pairs = pairs[_mark_first_occurrences(pairs)]
            unique_stack_ids, unique_branches = np.divmod(pairs, len(keys))
        totals = sum_by_group(unique_branches, weights[unique_stack_ids], len(keys))

        above_cutoff = totals >= cutoff
        node_by_branch = len(nodes) + np.cumsum(above_cutoff) - 1
        columns = (column[above_cutoff].tolist() for column in (keys, self_costs, totals))
        for key, self_cost, total in zip(*columns, strict=True):
            parent, function = divmod(key, len(functions))
            nodes.append(TreeNode(parent, depth, functions[function], self_cost, total))
        is_kept = above_cutoff[branches]
        positions, stack_ids = positions[is_kept], stack_ids[is_kept]
        parents = node_by_branch[branches[is_kept]]
    return nodes


def _mark_first_occurrences(sorted_ids: IntArray) -> BoolArray:
    return np.diff(sorted_ids, prepend=-1) > 0


def build_tree_from_arcs(
    costs: FunctionCosts, root: int, *, upward: bool, levels: int | None, cutoff: float
) -> list[TreeNode]:
    """Return up to `levels` of callers (if `upward`) or callees with a total of at least `cutoff`.

    A node that represents a fraction of its function's total gets that fraction of each edge.
    """
    edges_by_function: dict[int, list[Edge]] = defaultdict(list)
    for edge in costs.compute_edges(range(len(costs.functions))):
        edges_by_function[edge.callee if upward else edge.caller].append(edge)
    self_costs, totals = costs.self_costs, costs.total_costs
    nodes = [
        TreeNode(
            -1, 0, costs.functions[root], self_costs[root], totals[root], costs.call_counts[root]
        )
    ]
    expanded = {root}
    repeat_cutoff = totals[root] * _MIN_REPEAT_FRACTION
    queue = deque([(0, root, 1.0)])
    while queue:
        parent, function, fraction = queue.popleft()
        depth = nodes[parent].depth + 1
        for edge in edges_by_function[function]:
            neighbor = edge.caller if upward else edge.callee
            cost = None if neighbor == function else edge.cost and edge.cost * fraction
            # A back edge has no cost, so the totals of its ends decide whether it is shown.
            weight = min(totals[neighbor], totals[function]) * fraction if cost is None else cost
            if weight < cutoff:
                continue
            measured = root if upward else neighbor
            self_cost = cost and cost * (self_costs[measured] / (totals[measured] or 1))
            call_count = None
            if fraction > _MIN_COMPLETE_FRACTION and (depth == 1 or not upward):
                call_count = edge.call_count
            frame = costs.functions[neighbor]
            nodes.append(TreeNode(parent, depth, frame, self_cost, cost, call_count))
            if depth == levels or cost is None:
                continue
            if neighbor not in expanded or cost > repeat_cutoff:
                expanded.add(neighbor)
                edge_fraction = _compute_edge_fraction(costs, neighbor, edge, fraction, weight)
                queue.append((len(nodes) - 1, neighbor, edge_fraction))
    return nodes


def _compute_edge_fraction(
    costs: FunctionCosts, function: int, edge: Edge, parent_fraction: float, weight: float
) -> float:
    """Return the fraction of `function` due to `edge`: by cost, or by calls if it has no cost."""
    if total := costs.total_costs[function]:
        return min(1, weight / total)
    return parent_fraction * min(1, (edge.call_count or 1) / (costs.call_counts[edge.callee] or 1))
