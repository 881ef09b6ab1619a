"""Thresholds and residual edges of the call graph."""

import networkx as nx
import pytest

from proftools.graph.call_graph import build_call_graph
from proftools.graph.thresholds import Thresholds
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
    write_to_bytes,
)

SHARED_CALLEE = """index % time    self  children    called     name
[1]    100.0    0.00    0.10                 main [1]
-----------------------------------------------
                0.05    0.00       1/2           left [3]
                0.05    0.00       1/2           right [4]
[2]    100.0    0.10    0.00       2         work [2]
-----------------------------------------------
                0.00    0.05       1/1           main [1]
[3]     50.0    0.00    0.05       1         left [3]
-----------------------------------------------
                0.00    0.05       1/1           main [1]
[4]     50.0    0.00    0.05       1         right [4]
-----------------------------------------------
"""


def get_edges_by_name(graph):
    name = {index: node["name"] for index, node in graph.nodes.items()}
    return {(name[a], name[b]): (e["cost"], e["bridged"]) for (a, b), e in graph.edges.items()}


def test_call_graph_omitted_functions_leave_residual_edge():
    text = "main;work 600\n" + "".join(f"main;small{i};alloc 4\n" for i in range(100))
    graph = build_call_graph(read_from_bytes(text))
    assert get_edges_by_name(graph) == {
        ("main", "work"): (600, False),
        ("main", "alloc"): (400, True),
    }
    dot = write_to_bytes(read_from_bytes(text), "dot").decode()
    assert "style=dotted" in dot
    assert "Omitted: 100 functions below 0.5%" in dot
    assert len(build_call_graph(read_from_bytes(text), Thresholds(0, 0))) == 103


def test_call_graph_all_in_edges_below_default_threshold_keeps_heaviest():
    text = "".join(f"main;f{i} 2000\nmain;f{i};lock {9 + (i == 3)}\n" for i in range(10))
    in_edges = [
        {pair: edge for pair, edge in get_edges_by_name(graph).items() if pair[1] == "lock"}
        for graph in (
            build_call_graph(read_from_bytes(text), Thresholds(0.4, edge)) for edge in (None, 0.1)
        )
    ]
    assert in_edges == [{("f3", "lock"): (10, False)}, {}]


def test_call_graph_residual_edge_from_arcs_has_no_cost():
    graph = build_call_graph(read_from_bytes(SHARED_CALLEE), Thresholds(70))
    assert get_edges_by_name(graph) == {("main", "work"): (None, True)}


def test_call_graph_edges_inside_cycle_pass_threshold():
    graph = build_call_graph(
        read_from_bytes((DATA / "text" / "gprof_cycle.gprof.txt").read_bytes())
    )
    assert get_edges_by_name(graph)["parse_expr", "parse_term"] == (0.06, False)
    assert get_edges_by_name(graph)["parse_term", "parse_expr"] == (None, False)


def test_call_graph_from_stacks_is_networkx_digraph():
    graph = build_call_graph(read_from_bytes("main;parse;scan 2\nmain;parse 1\nmain 1\n"))
    assert isinstance(graph, nx.DiGraph)
    names = [graph.nodes[node]["name"] for node in nx.topological_sort(graph)]
    assert names == ["main", "parse", "scan"]


@pytest.mark.parametrize(("residual_count", "is_kept"), [(5, False), (50, True)])
def test_call_graph_redundant_residual_edge_is_kept_only_if_significant(residual_count, is_kept):
    text = "main;work;alloc 800\n"
    text += "".join(f"main;small{index};alloc 4\n" for index in range(residual_count))
    edges = get_edges_by_name(build_call_graph(read_from_bytes(text), Thresholds(1)))
    assert (("main", "alloc") in edges) == is_kept
