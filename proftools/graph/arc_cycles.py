"""Find the cycles among arcs: sets of mutually recursive functions."""

from functools import lru_cache
from typing import NamedTuple

lazy import networkx as nx

from proftools.model.profile import Arcs


class Cycles(NamedTuple):
    """The strongly connected components. A function outside any cycle is a component of one."""

    components: list[set[int]]
    """The functions of each component. A component precedes every component that calls it."""
    component_by_function: list[int]
    """Each function's index in the list of components."""


def find_cycles(arcs: Arcs) -> Cycles:
    """Return the strongly connected components of `arcs`, callees first. They are read-only."""
    return _find_components(
        len(arcs.function_call_counts), tuple(arcs.callers), tuple(arcs.callees)
    )


# Each event of a profile, and each step of a comparison of two, has the same calls.
@lru_cache(maxsize=2)
def _find_components(
    function_count: int, callers: tuple[int, ...], callees: tuple[int, ...]
) -> Cycles:
    reversed_graph: nx.DiGraph[int] = nx.DiGraph()
    reversed_graph.add_nodes_from(range(function_count))
    reversed_graph.add_edges_from(zip(callees, callers, strict=True))
    # networkx yields a component after all those that it reaches, here its callers. Sorting the
    # condensation would give an equivalent order at twice the cost.
    components = list(nx.strongly_connected_components(reversed_graph))
    components.reverse()
    component_by_function = [0] * function_count
    for component, members in enumerate(components):
        for function in members:
            component_by_function[function] = component
    return Cycles(components, component_by_function)
