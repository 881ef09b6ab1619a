"""Compute costs from arcs: the input's totals where it has them, else propagated self costs."""

from collections.abc import Sequence
from dataclasses import replace

from proftools.graph.arc_edges import ArcEdgeBuilder
from proftools.graph.line_totals import add_function_totals
from proftools.graph.propagation import AcyclicFlow, propagate_costs
from proftools.model.costs import FunctionCosts
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import ArcCosts, Arcs
from proftools.model.units import round_significant


def compute_arc_costs(frames: Sequence[Frame], arcs: Arcs, metric_index: int) -> FunctionCosts:
    """Return the costs, call counts and cycle number of each function in `frames`."""
    functions, arcs, flow = resolve_arcs(frames, arcs, metric_index)
    recursive_call_counts: list[int | None] = [
        None if count is None else 0 for count in arcs.function_call_counts
    ]
    for caller, callee, count in zip(arcs.callers, arcs.callees, arcs.arc_call_counts, strict=True):
        if caller == callee and count is not None:
            recursive_call_counts[caller] = (recursive_call_counts[caller] or 0) + count
    cycle_numbers: list[int | None] = [None] * len(functions)
    for cycle_number, members in enumerate(flow.cycles, 1):
        for function in members:
            cycle_numbers[function] = cycle_number
    return FunctionCosts(
        functions,
        arcs.costs[0].self_costs,
        arcs.costs[0].total_costs or (),
        arcs.function_call_counts,
        ArcEdgeBuilder(arcs, flow).compute_edges,
        recursive_call_counts,
        cycle_numbers,
    )


def compute_arc_group_costs(
    frames: Sequence[Frame],
    arcs: Arcs,
    metric_index: int,
    group_by_frame: Sequence[int],
    group_count: int,
) -> tuple[list[float], list[float]]:
    """Return each group's self cost, and its total: that plus the cost of its frames' calls."""
    self_costs = _sum_by_group(group_by_frame, arcs.costs[metric_index].self_costs, group_count)
    totals = self_costs.copy()
    _, function_arcs = aggregate_function_arcs(frames, arcs, metric_index)
    for arc, cost in enumerate(function_arcs.costs[0].arc_costs or ()):
        if cost and function_arcs.callers[arc] != function_arcs.callees[arc]:
            totals[group_by_frame[arcs.callers[arc]]] += cost
    return self_costs, totals


def aggregate_function_arcs(
    frames: Sequence[Frame], arcs: Arcs, metric_index: int
) -> tuple[list[Frame], Arcs]:
    """Return the functions and arcs of `resolve_arcs`."""
    functions, arcs, _ = resolve_arcs(frames, arcs, metric_index)
    return functions, arcs


def resolve_arcs(
    frames: Sequence[Frame], arcs: Arcs, metric_index: int
) -> tuple[list[Frame], Arcs, AcyclicFlow]:
    """Aggregate `arcs` by function, and fill in the totals and arc costs of one metric.

    Values that the input measured are kept. All others come from the returned flow.
    """
    functions, function_by_frame = group_functions(frames)
    arcs = replace(arcs, costs=(arcs.costs[metric_index],))
    if len(functions) < len(frames):
        merged = regroup_arcs(arcs, function_by_frame, len(functions))
        arcs = add_function_totals(frames, arcs, function_by_frame, merged)
    stated, flow = arcs.costs[0], propagate_costs(arcs)
    arc_costs = _merge_arc_costs(arcs, flow)
    totals = list(stated.total_costs or stated.self_costs)
    if not stated.total_costs:
        for caller, callee, cost in zip(arcs.callers, arcs.callees, arc_costs, strict=True):
            if cost and caller != callee:
                totals[caller] += cost
    for members in flow.cycles:
        for member in members - flow.measured_members:
            totals[member] = round_significant(flow.totals[member])
    return functions, replace(arcs, costs=(ArcCosts(stated.self_costs, totals, arc_costs),)), flow


def _merge_arc_costs(arcs: Arcs, flow: AcyclicFlow) -> list[float | None]:
    """Return each arc's measured cost in `arcs` if it has one, and else its cost in `flow`."""
    costs = flow.arc_costs.copy()
    cycle_by_member = {m: index for index, members in enumerate(flow.cycles) for m in members}
    for arc, cost in enumerate(arcs.costs[0].arc_costs or ()):
        if cost is None:
            continue
        caller, callee = arcs.callers[arc], arcs.callees[arc]
        if caller in cycle_by_member and cycle_by_member[caller] == cycle_by_member.get(callee):
            if caller in flow.measured_members:
                costs[arc] = cost
        elif caller == callee or not flow.has_rounded_input:
            costs[arc] = cost
    return costs


def regroup_arcs(arcs: Arcs, group_by_frame: Sequence[int], group_count: int) -> Arcs:
    """Merge the frames of `arcs` into groups. Totals are not additive, so they become None."""
    call_counts: list[int | None] = [None] * group_count
    for group, count in zip(group_by_frame, arcs.function_call_counts, strict=True):
        if count is not None:
            call_counts[group] = (call_counts[group] or 0) + count
    callers = [group_by_frame[frame] for frame in arcs.callers]
    callees = [group_by_frame[frame] for frame in arcs.callees]
    metric_costs = tuple(
        ArcCosts(
            _sum_by_group(group_by_frame, costs.self_costs, group_count), None, costs.arc_costs
        )
        for costs in arcs.costs
    )
    return Arcs(callers, callees, arcs.arc_call_counts, call_counts, metric_costs)


def select_arcs(arcs: Arcs, indices: Sequence[int]) -> Arcs:
    """Return the arcs at `indices`, between the same frames."""

    def select_rows[T](column: Sequence[T]) -> list[T]:
        return [column[arc] for arc in indices]

    metric_costs = tuple(
        replace(costs, arc_costs=select_rows(costs.arc_costs)) if costs.arc_costs else costs
        for costs in arcs.costs
    )
    return Arcs(
        select_rows(arcs.callers),
        select_rows(arcs.callees),
        select_rows(arcs.arc_call_counts),
        arcs.function_call_counts,
        metric_costs,
    )


def _sum_by_group(groups: Sequence[int], values: Sequence[float], group_count: int) -> list[float]:
    """Return the sum of `values` for each group, without importing numpy."""
    sums: list[float] = [0] * group_count
    for group, value in zip(groups, values, strict=True):
        sums[group] += value
    return sums
