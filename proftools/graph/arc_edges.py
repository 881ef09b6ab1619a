"""Compute the edges among a subset of the functions in a profile of arcs."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from proftools.graph.propagation import AcyclicFlow
from proftools.model.costs import Edge
from proftools.model.profile import Arcs


class ArcEdgeBuilder:
    """Builds edges from the `arcs` and `flow` that `resolve_arcs` returns."""

    def __init__(self, arcs: Arcs, flow: AcyclicFlow) -> None:
        self._arcs, self._flow = arcs, flow
        self._arc_costs = arcs.costs[0].arc_costs or ()
        self._totals = arcs.costs[0].total_costs or ()
        self._sorted_callers: dict[int, list[int]] = {}

    @cached_property
    def _in_arcs(self) -> list[list[int]]:
        in_arcs: list[list[int]] = [[] for _ in self._totals]
        for arc, callee in enumerate(self._arcs.callees):
            in_arcs[callee].append(arc)
        return in_arcs

    def compute_edges(self, functions: Collection[int]) -> list[Edge]:
        """Return the calls among `functions`, and residual edges for paths through others."""
        arcs, totals = self._arcs, self._totals
        visible = set(functions)
        ancestors: dict[int, int | None] = {function: function for function in visible}
        edges: dict[tuple[int, int], Edge] = {}
        residual_costs: dict[tuple[int, int], float] = defaultdict(float)
        for arc in sorted(arc for callee in visible for arc in self._in_arcs[callee]):
            caller, callee = arcs.callers[arc], arcs.callees[arc]
            if caller in visible:
                edges[caller, callee] = self._build_edge(arc, edges.get((caller, callee)))
            elif (ancestor := self._find_visible_ancestor(caller, ancestors)) is not None:
                residual_costs[ancestor, callee] += self._estimate_arc_cost(arc)
        for (caller, callee), cost in residual_costs.items():
            if cost and totals[caller] and totals[callee] and (caller, callee) not in edges:
                # The ancestor is a heuristic choice, so the edge has no `cost`.
                residual_cost = min(cost, totals[caller], totals[callee])
                edges[caller, callee] = Edge(caller, callee, None, residual_cost=residual_cost)
        return list(edges.values())

    def _estimate_arc_cost(self, arc: int) -> float:
        """Return the cost of `arc` or, if it has none, the callee's total split by call counts."""
        if (cost := self._arc_costs[arc]) is not None:
            return cost
        callee, call_count = self._arcs.callees[arc], self._arcs.arc_call_counts[arc] or 1
        callee_call_count = max(call_count, self._arcs.function_call_counts[callee] or 0)
        return self._totals[callee] * call_count / callee_call_count

    def _build_edge(self, arc: int, parallel_edge: Edge | None) -> Edge:
        """Return the edge for `arc` plus `parallel_edge`, capped at the totals of both ends."""
        caller, callee = self._arcs.callers[arc], self._arcs.callees[arc]
        cost, call_count = self._arc_costs[arc], self._arcs.arc_call_counts[arc]
        if parallel_edge:
            if cost is not None:
                cost += parallel_edge.cost or parallel_edge.recursive_cost or 0
            if call_count is not None:
                call_count += parallel_edge.call_count or 0
        if cost:
            cost = min(cost, self._totals[caller], self._totals[callee])
        if self._flow.arc_costs[arc] is None:
            return Edge(caller, callee, None, call_count, recursive_cost=cost)
        return Edge(caller, callee, cost, call_count)

    def _find_visible_ancestor(self, function: int, ancestors: dict[int, int | None]) -> int | None:
        """Follow the heaviest callers of `function` up to the first visible function.

        `ancestors` maps each visible function to itself, and caches the result for all others.
        """
        pending, visited, ancestor = [function], set(), None
        while pending and ancestor is None:
            current = pending.pop()
            if current in ancestors:
                ancestor = ancestors[current]
            elif current not in visited:
                visited.add(current)
                pending += self._sort_callers(current)
        for omitted in visited:
            ancestors[omitted] = ancestor
        return ancestor

    def _sort_callers(self, function: int) -> list[int]:
        """Return the callers of `function` in ascending order of cost, then of call count."""
        if function not in self._sorted_callers:
            costs, counts = self._arc_costs, self._arcs.arc_call_counts
            in_arcs = sorted(
                self._in_arcs[function], key=lambda arc: (costs[arc] or 0, counts[arc] or 0)
            )
            self._sorted_callers[function] = [self._arcs.callers[arc] for arc in in_arcs]
        return self._sorted_callers[function]
