"""The row for cost that an input includes in its total but attributes to no function."""

from dataclasses import replace

from proftools.graph.arc_cycles import find_cycles
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, ProfileData

UNATTRIBUTED = Frame("[unattributed]", kind="other")
# A shortfall below this fraction of the total is the producer's rounding.
_MIN_OMITTED_FRACTION = 1e-3


def add_unattributed_frame(
    frames: list[Frame], arcs: Arcs, cost_by_metric: list[float]
) -> tuple[list[Frame], Arcs]:
    """Append a frame without arcs whose self costs are `cost_by_metric`, unless all are 0."""
    if not any(cost_by_metric):
        return frames, arcs
    costs = tuple(
        ArcCosts(
            [*metric_costs.self_costs, cost],
            metric_costs.total_costs and [*metric_costs.total_costs, cost],
            metric_costs.arc_costs,
        )
        for metric_costs, cost in zip(arcs.costs, cost_by_metric, strict=True)
    )
    return [*frames, UNATTRIBUTED], replace(
        arcs, function_call_counts=[*arcs.function_call_counts, None], costs=costs
    )


def add_omitted_callees(profile: ProfileData) -> ProfileData:
    """Add arcs to `[unattributed]` where a total exceeds the self cost plus the callees' cost.

    By default, yappi omits built-in functions but includes their time in their callers' totals.
    cProfile keeps only one of several code objects that have the same file, line and name.
    `profile` must have one metric, with a cost for each arc.
    """
    arcs = profile.body
    assert isinstance(arcs, Arcs)
    omitted_costs = _compute_omitted_costs(arcs)
    omitted_sum = sum(omitted_costs.values())
    if omitted_sum <= profile.metric.total * _MIN_OMITTED_FRACTION:
        return profile
    frames, arcs = add_unattributed_frame(list(profile.frames), arcs, [omitted_sum])
    (metric_costs,) = arcs.costs
    arc_costs = [*(metric_costs.arc_costs or ()), *omitted_costs.values()]
    body = Arcs(
        [*arcs.callers, *omitted_costs],
        [*arcs.callees, *[len(frames) - 1] * len(omitted_costs)],
        [*arcs.arc_call_counts, *[None] * len(omitted_costs)],
        arcs.function_call_counts,
        (replace(metric_costs, arc_costs=arc_costs),),
    )
    metric = profile.metric._replace(total=profile.metric.total + omitted_sum)
    return replace(profile, frames=frames, metrics=(metric,), body=body)


def _compute_omitted_costs(arcs: Arcs) -> dict[int, float]:
    """Return the omitted cost by function.

    Arc costs inside a cycle can overlap, so the cycle's omitted cost is computed in total. Any
    part that no member's values explain goes to the member with the largest total.
    """
    (metric_costs,) = arcs.costs
    components, component_by_function = find_cycles(arcs)
    entry_costs: list[float] = [0] * len(metric_costs.self_costs)
    exit_costs, inner_costs = entry_costs.copy(), entry_costs.copy()
    for caller, callee, cost in zip(
        arcs.callers, arcs.callees, metric_costs.arc_costs or (), strict=True
    ):
        if component_by_function[caller] != component_by_function[callee]:
            exit_costs[caller] += cost or 0
            entry_costs[callee] += cost or 0
        elif caller != callee:
            inner_costs[caller] += cost or 0
    totals = metric_costs.total_costs or entry_costs
    omitted_costs: dict[int, float] = {}
    for component in components:
        members = sorted(component)
        entry = max(members, key=totals.__getitem__)
        total = max(totals[entry], sum(entry_costs[member] for member in members))
        remainder = total - sum(
            metric_costs.self_costs[member] + exit_costs[member] for member in members
        )
        min_cost = total * _MIN_OMITTED_FRACTION
        for member in members:
            listed_cost = metric_costs.self_costs[member] + exit_costs[member] + inner_costs[member]
            if (cost := min(remainder, totals[member] - listed_cost)) > min_cost:
                omitted_costs[member] = cost
                remainder -= cost
        if remainder > min_cost:
            omitted_costs[entry] = omitted_costs.get(entry, 0) + remainder
    return omitted_costs
