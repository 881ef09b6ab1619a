"""Propagate self costs to callers as one acyclic flow.

Totals, edges, estimated stacks, filters and exports of a profile without stacks all use this flow.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proftools.graph.arc_cycles import find_cycles
from proftools.graph.cycle_routing import Cycle, route_cycle
from proftools.model.profile import Arcs
from proftools.model.units import round_significant

# gprof prints costs with two decimals.
_REPORT_RESOLUTION = 0.01
# Arc costs are refitted while a total differs from the input's by this fraction of the profile.
_MAX_TOTAL_ERROR = 0.009
_RELATIVE_TOLERANCE = 1e-9
_MAX_FACTOR = 1e6
_MAX_FIT_ITERATIONS = 100
_MAX_FIT_ARC_VISITS = 500_000


class AcyclicFlow(NamedTuple):
    """A flow in which each function's total is its self cost plus the cost of its out-arcs."""

    order: list[int]
    """The functions, callers first."""
    arc_costs: list[float | None]
    """The cost of each arc. None for a self arc and for an arc that closes a cycle."""
    totals: list[float]
    root_costs: dict[int, float]
    """The part of a called function's total that has no caller."""
    cycles: list[set[int]]
    """The members of each cycle, callers first."""
    measured_members: set[int]
    """The cycle members whose total in the input includes the other members."""
    has_rounded_input: bool
    """Whether the input's arc costs are rounded call ratios, so `arc_costs` is more precise."""


def propagate_costs(arcs: Arcs) -> AcyclicFlow:
    """Compute the flow of the first metric. `arcs` must be aggregated by function."""
    propagator = _Propagator(arcs)
    caller_factors = [1.0] * len(arcs.function_call_counts)
    flow = propagator.propagate(caller_factors)
    self_costs, stated_totals = arcs.costs[0].self_costs, arcs.costs[0].total_costs
    if not stated_totals:
        return flow

    # Call ratios and rounded costs miss the stated totals. Iterative proportional fitting helps.
    members = set[int]().union(*flow.cycles)
    fitted = [function for function in flow.order if function not in members]

    def compute_error(candidate: AcyclicFlow) -> float:
        return max((abs(candidate.totals[f] - stated_totals[f]) for f in fitted), default=0)

    initial_flow, best_factors, best_error = flow, None, compute_error(flow)
    max_error = _MAX_TOTAL_ERROR * sum(self_costs)
    for _ in range(min(_MAX_FIT_ITERATIONS, _MAX_FIT_ARC_VISITS // (len(arcs.callers) + 1))):
        if best_error <= max_error or max_error <= 0:
            break
        for function in fitted:
            if abs(flow.totals[function] - stated_totals[function]) > 0.9 * max_error:
                expected = max(0, stated_totals[function] - self_costs[function]) + max_error
                actual = max(0, flow.totals[function] - self_costs[function]) + max_error
                # `max_error` damps the ratio, and squaring it speeds up convergence again.
                factor = caller_factors[function] * (expected / actual) ** 2
                caller_factors[function] = max(1 / _MAX_FACTOR, min(factor, _MAX_FACTOR))
        # The routing inside cycles is slow, and affects no total outside them.
        flow = propagator.propagate(caller_factors, route_cycles=False)
        if (error := compute_error(flow)) < best_error:
            best_factors, best_error = caller_factors.copy(), error
    return propagator.propagate(best_factors) if best_factors else initial_flow


class _Propagator:
    """Visits the strongly connected components of `arcs`, callees first."""

    def __init__(self, arcs: Arcs) -> None:
        self._arcs, self._stated = arcs, arcs.costs[0]
        self._components, component_by_function = find_cycles(arcs)
        self._entry_arcs: list[list[int]] = [[] for _ in self._components]
        self._inner_arcs: dict[int, list[int]] = defaultdict(list)
        self._initial_costs: list[float | None] = [0] * len(arcs.callers)
        for arc, (caller, callee) in enumerate(zip(arcs.callers, arcs.callees, strict=True)):
            component = component_by_function[callee]
            if component_by_function[caller] != component:
                self._entry_arcs[component].append(arc)
            else:
                self._initial_costs[arc] = None
                if caller != callee:
                    self._inner_arcs[component].append(arc)
        self._is_rounded = _has_rounded_costs(arcs)

    def propagate(
        self, caller_factors: Sequence[float], *, route_cycles: bool = True
    ) -> AcyclicFlow:
        """Compute the flow, with each caller's arcs weighted by its factor.

        Unless `route_cycles`, the result is valid only for the functions outside cycles.
        """
        callers, totals = self._arcs.callers, list(self._stated.self_costs)
        arc_costs = self._initial_costs.copy()
        flow = AcyclicFlow([], arc_costs, totals, {}, [], set(), self._is_rounded)
        for component, members in enumerate(self._components):
            entry_arcs, root_cost = self._entry_arcs[component], 0.0
            if (cost := sum([totals[member] for member in members])) > 0:
                parts, root_cost = self._split_cost(component, cost, caller_factors)
                for arc, part in zip(entry_arcs, parts, strict=True):
                    arc_costs[arc] = part
                    totals[callers[arc]] += part
            if len(members) == 1:
                flow.order.extend(members)
                if root_cost and entry_arcs:
                    flow.root_costs[flow.order[-1]] = root_cost
            elif route_cycles:
                self._add_cycle(flow, component, root_cost)
        flow.order.reverse()
        flow.cycles.reverse()
        return flow

    def _split_cost(
        self, component: int, cost: float, caller_factors: Sequence[float]
    ) -> tuple[list[float], float]:
        """Split a component's `cost` into a part for each entry arc and a part without a caller."""
        entry_arcs = self._entry_arcs[component]
        if not entry_arcs:
            return [], cost
        counts, callers, stated = (
            self._arcs.arc_call_counts,
            self._arcs.callers,
            self._stated.arc_costs,
        )
        weights: list[float] = [1 if (n := counts[arc]) is None else n for arc in entry_arcs]
        root_cost = 0.0
        if stated and not self._is_rounded_call_ratio(entry_arcs, cost):
            parts = [max(0, stated[arc] or 0) for arc in entry_arcs]
            remainder = cost - sum(parts)
            unknown = [index for index, arc in enumerate(entry_arcs) if stated[arc] is None]
            if remainder > 0 and unknown:
                extra_parts = _split_proportionally(remainder, [weights[i] for i in unknown])
                for index, part in zip(unknown, extra_parts, strict=True):
                    parts[index] = part
            elif remainder > 0:
                root_cost = min(remainder, self._get_max_total(component) - sum(parts))
                if root_cost <= _RELATIVE_TOLERANCE * cost:
                    root_cost = 0
                elif root_cost == remainder:
                    return parts, root_cost
            if any(parts):
                weights = parts
        weights = [
            weight * caller_factors[callers[arc]]
            for weight, arc in zip(weights, entry_arcs, strict=True)
        ]
        return _split_proportionally(cost - root_cost, weights), root_cost

    def _is_rounded_call_ratio(self, entry_arcs: Sequence[int], cost: float) -> bool:
        """Return whether the stated costs of `entry_arcs` are `cost` split by calls and rounded."""
        if not self._is_rounded:
            return False
        stated, counts = self._stated.arc_costs or (), self._arcs.arc_call_counts
        if cost < _REPORT_RESOLUTION:
            return True
        estimates = _split_proportionally(cost, [counts[arc] or 0 for arc in entry_arcs])
        # The self costs below these arcs are rounded too, so the error grows with `cost`.
        tolerance = 2 * _REPORT_RESOLUTION
        return all(
            abs((stated[arc] or 0) - estimate) <= tolerance + estimate / 4
            for arc, estimate in zip(entry_arcs, estimates, strict=True)
        )

    def _get_max_total(self, component: int) -> float:
        """Return an upper bound on the component's total, according to the stated totals."""
        if not self._stated.total_costs:
            return math.inf
        members = self._components[component]
        if len(members) > 1 and not self._has_inclusive_totals(component):
            return 0  # gprof charges a whole cycle to its entry arcs.
        return sum([self._stated.total_costs[member] for member in members])

    def _has_inclusive_totals(self, component: int) -> bool:
        """Return False for gprof's cycles: no arc has a cost, and totals exclude other members."""
        stated = self._stated.arc_costs
        return not stated or any(stated[arc] is not None for arc in self._inner_arcs[component])

    def _add_cycle(self, flow: AcyclicFlow, component: int, root_cost: float) -> None:
        """Extend `flow` by the arcs inside a cycle, whose entry arcs already have their costs."""
        arcs, stated = self._arcs, self._stated
        members, inner_arcs = self._components[component], self._inner_arcs[component]
        supply = {member: flow.totals[member] for member in sorted(members)}
        demand: dict[int, float] = defaultdict(float)
        for arc in self._entry_arcs[component]:
            demand[arcs.callees[arc]] += flow.arc_costs[arc] or 0
        measured_totals = stated.total_costs if self._has_inclusive_totals(component) else None
        if root_cost or not demand:
            cycle = Cycle(arcs, inner_arcs, supply, demand, measured_totals)
            roots = self._find_root_members(component, cycle, root_cost)
            parts = _split_proportionally(root_cost, list(roots.values()))
            for member, part in zip(roots, parts, strict=True):
                flow.root_costs[member] = part
                demand[member] += part
        order, costs = route_cycle(Cycle(arcs, inner_arcs, supply, demand, measured_totals))
        rank = {member: index for index, member in enumerate(order)}
        for arc in inner_arcs:
            if rank[arcs.callers[arc]] < rank[arcs.callees[arc]]:
                flow.arc_costs[arc] = cost = round_significant(costs.get(arc, 0))
                flow.totals[arcs.callers[arc]] += cost
        flow.order.extend(reversed(order))
        flow.cycles.append(members)
        if measured_totals:
            flow.measured_members.update(members)

    def _find_root_members(
        self, component: int, cycle: Cycle, root_cost: float
    ) -> dict[int, float]:
        """Return the members among which `root_cost` is split, with their relative weights."""
        arcs, stated = self._arcs, self._stated.arc_costs
        totals = dict(cycle.supply)
        if cycle.measured_totals:
            totals = {member: cycle.measured_totals[member] for member in totals}
        elif stated:
            for arc in cycle.inner_arcs:
                totals[arcs.callers[arc]] += stated[arc] or 0
        if stated and self._has_inclusive_totals(component):
            # If no arc's cost overlaps another's, a root's total exceeds its in-arcs' costs.
            surplus = {m: total - cycle.demand.get(m, 0) for m, total in totals.items()}
            for arc in cycle.inner_arcs:
                surplus[arcs.callees[arc]] -= stated[arc] or 0
            roots = {member: cost for member, cost in surplus.items() if cost > 0}
            if roots and math.isclose(sum(roots.values()), root_cost, rel_tol=0.01):
                return roots
        # Otherwise, prefer a member that has more calls than its in-arcs account for.
        root_calls = {member: arcs.function_call_counts[member] or 0 for member in totals}
        for arc in (*cycle.inner_arcs, *self._entry_arcs[component]):
            root_calls[arcs.callees[arc]] -= arcs.arc_call_counts[arc] or 0
        candidates = [member for member in totals if root_calls[member] > 0]
        if cycle.measured_totals:
            candidates = [member for member in candidates if totals[member] >= root_cost / 2]
        return {max(candidates or totals, key=totals.__getitem__): 1}


def _has_rounded_costs(arcs: Arcs) -> bool:
    """Return whether `arcs` has costs with two decimals that do not add up to its totals."""
    stated = arcs.costs[0]
    if not stated.total_costs or not stated.arc_costs or None in arcs.arc_call_counts:
        return False
    if not any(cost and cost % 1 and cost == round(cost, 2) for cost in set(stated.arc_costs)):
        return False
    sums = list(stated.self_costs)
    for caller, cost in zip(arcs.callers, stated.arc_costs, strict=True):
        if cost:
            sums[caller] += cost
    return not all(map(math.isclose, sums, stated.total_costs, strict=True))


def _split_proportionally(cost: float, weights: Sequence[float]) -> list[float]:
    """Split `cost` in proportion to `weights`, or equally if they are all 0."""
    if len(weights) == 1:
        return [cost]
    if weight_sum := sum(weights):
        return [cost * weight / weight_sum for weight in weights]
    return [cost / len(weights)] * len(weights)
