"""Tables of a function's callers and descendants, with rows in depth-first order.

The first row is the function itself, at depth 0. If a name matches several functions, the one
with the largest total is used.
"""

import heapq
from collections import defaultdict
from typing import TypedDict

from proftools.analysis.filters.matching import rank_matches
from proftools.analysis.tables import TableRow
from proftools.analysis.tables.tree_nodes import (
    TreeNode,
    build_tree_from_arcs,
    build_tree_from_stacks,
)
from proftools.errors import OptionError
from proftools.graph.costs import compute_costs
from proftools.graph.thresholds import compute_cutoff
from proftools.model.costs import FunctionCosts
from proftools.model.frames import get_function_key
from proftools.model.profile import ProfileData

DEFAULT_TREE_THRESHOLD = 0.5
"""The percentage of the function's total that a branch needs if no threshold is given."""


class TreeRow(TypedDict):
    """A node of the tree. The costs are None for a back edge of a profile without stacks."""

    depth: int
    name: str
    module: str | None
    self: float | None
    total: float | None
    calls: int | None
    recursive_calls: int | None
    cycle: int | None
    inlined: bool


def build_caller_table(
    profile: ProfileData,
    function: str,
    levels: int | None = 1,
    threshold: float | None = None,
    costs: FunctionCosts | None = None,
) -> list[TreeRow]:
    """Return up to `levels` of callers of `function`, each with the cost of `function` under it.

    `threshold` is a percentage of the profile's total. Passing `costs` avoids recomputing them.
    """
    return _build_tree_table(profile, function, levels, threshold, costs, upward=True)


def build_descendant_table(
    profile: ProfileData,
    function: str,
    levels: int | None = None,
    threshold: float | None = None,
    costs: FunctionCosts | None = None,
) -> list[TreeRow]:
    """Return up to `levels` of callees under the outermost call of `function`.

    `threshold` is a percentage of the profile's total. Passing `costs` avoids recomputing them.
    """
    return _build_tree_table(profile, function, levels, threshold, costs, upward=False)


def select_top_branches[Row: TableRow](rows: list[Row], limit: int | None) -> list[Row]:
    """Return the `limit` rows of a tree with the largest totals, each with its ancestors."""
    if limit is None or len(rows) <= limit:
        return rows
    path_totals: list[float] = []
    ranks = []
    for index, row in enumerate(rows):
        del path_totals[row["depth"] :]
        total = row["total"] or 0
        if path_totals:
            total = min(total, path_totals[-1])
        path_totals.append(total)
        ranks.append((-total, row["depth"], index))
    indices = sorted(index for _, _, index in heapq.nsmallest(limit, ranks))
    return [rows[index] for index in indices]


def _build_tree_table(
    profile: ProfileData,
    query: str,
    levels: int | None,
    threshold: float | None,
    costs: FunctionCosts | None,
    *,
    upward: bool,
) -> list[TreeRow]:
    if levels is not None and levels < 1:
        raise OptionError("levels", f"must be at least 1, got {levels}")
    costs = costs or compute_costs(profile)
    root = rank_matches(costs, query)[0]
    cutoff = compute_cutoff(threshold, profile.metric.total)
    if threshold is None and levels != 1:
        cutoff = compute_cutoff(DEFAULT_TREE_THRESHOLD, costs.total_costs[root])
    if profile.has_stacks:
        frame = costs.functions[root]
        nodes = build_tree_from_stacks(profile, frame, upward=upward, levels=levels, cutoff=cutoff)
    else:
        nodes = build_tree_from_arcs(costs, root, upward=upward, levels=levels, cutoff=cutoff)
    return _flatten_tree(nodes, costs, root)


def _flatten_tree(nodes: list[TreeNode], costs: FunctionCosts, root: int) -> list[TreeRow]:
    """Flatten `nodes` depth first. Below `root`, a row is one arc and has no recursive calls."""
    cycle_by_function = dict(
        zip(map(get_function_key, costs.functions), costs.cycles or (), strict=False)
    )
    children: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        if node.function.kind != "elided":
            children[node.parent].append(index)

    def get_sort_key(index: int) -> tuple[float, int, str]:
        node = nodes[index]
        return -(node.total or 0), -(node.call_count or 0), str(node.function)

    rows: list[TreeRow] = []
    pending = [0]
    while pending:
        index = pending.pop()
        node = nodes[index]
        rows.append(
            {
                "depth": node.depth,
                "name": node.function.name,
                "module": node.function.module,
                "self": node.self_cost,
                "total": node.total,
                "calls": node.call_count,
                "recursive_calls": None,
                "cycle": cycle_by_function.get(get_function_key(node.function)),
                "inlined": node.function.inlined,
            }
        )
        pending += sorted(children.get(index, ()), key=get_sort_key, reverse=True)
    if costs.recursive_call_counts:
        rows[0]["recursive_calls"] = costs.recursive_call_counts[root]
    return rows
