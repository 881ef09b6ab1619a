"""Assigning the nodes of a call graph to ranks (rows) of limited width.

Graphviz puts a node as close to its callers as it can, so a function with 60 callees gives a rank
of 60 nodes. Here the nodes that exceed the width of a rank move to the next one.
"""

import heapq
from collections.abc import Mapping

import networkx as nx

from proftools.graph.call_graph import CallGraph
from proftools.graph.trimming import build_max_weight_forest

_MIN_RANK_WIDTH_POINTS = 2000
_NODE_GAP_POINTS = 50


def assign_ranks(graph: CallGraph, node_widths: Mapping[int, float]) -> dict[int, int]:
    """Return a rank for each node of `graph`, below its callers except along back edges.

    `node_widths` are in points.
    """
    dag = _remove_back_edges(graph)
    max_width = max(_MIN_RANK_WIDTH_POINTS, 180 * len(graph) ** 0.5)
    # Nodes that start long paths have priority, so that deferring the others adds no ranks.
    heights: dict[int, int] = {}
    for node in reversed(list(nx.topological_sort(dag))):
        heights[node] = 1 + max((heights[callee] for callee in dag.succ[node]), default=0)
    unranked_caller_counts = {node: len(dag.pred[node]) for node in dag}
    queue = [(-heights[node], node) for node in dag if not unranked_caller_counts[node]]
    heapq.heapify(queue)
    ranks: dict[int, int] = {}
    rank = 0
    while queue:
        members: list[int] = []
        width = 0.0
        while queue and (not members or width + node_widths[queue[0][1]] <= max_width):
            _, node = heapq.heappop(queue)
            members.append(node)
            width += node_widths[node] + _NODE_GAP_POINTS
        for node in members:
            ranks[node] = rank
            for callee in dag.succ[node]:
                unranked_caller_counts[callee] -= 1
                if not unranked_caller_counts[callee]:
                    heapq.heappush(queue, (-heights[callee], callee))
        rank += 1
    return ranks


def _remove_back_edges(graph: CallGraph) -> CallGraph:
    """Return an acyclic copy of `graph`, without the calls that return to a cycle's entry node."""
    forest = build_max_weight_forest(len(graph), graph.edges)
    visit_order = {node: index for index, node in enumerate(forest)}
    dag: CallGraph = nx.DiGraph()
    dag.add_nodes_from(graph)
    dag.add_edges_from((caller, callee) for caller, callee in graph.edges if caller != callee)
    while cycles := [nodes for nodes in nx.strongly_connected_components(dag) if len(nodes) > 1]:
        for members in cycles:
            entry = min(members, key=visit_order.__getitem__)
            dag.remove_edges_from([(node, entry) for node in dag.pred[entry] if node in members])
    return dag
