"""The totals of functions whose stated totals are split over frames for their source lines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from proftools.graph.arc_cycles import find_cycles
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import ArcCosts, Arcs


def add_function_totals(
    frames: Sequence[Frame], frame_arcs: Arcs, function_by_frame: Sequence[int], arcs: Arcs
) -> Arcs:
    """Return `arcs`, which is `frame_arcs` aggregated by function, with totals for its metric.

    Recursion puts several lines of a function on one stack, so their totals cannot be added. The
    result is the smallest upper bound, which is exact outside cycles of several functions.
    """
    frame_totals, stated = frame_arcs.costs[0].total_costs, arcs.costs[0]
    if frame_totals is None or stated.arc_costs is None:
        return arcs
    frames_by_function = defaultdict(list)
    for frame, function in enumerate(function_by_frame):
        frames_by_function[function].append(frame)
    connected_frames = {*frame_arcs.callers, *frame_arcs.callees}
    totals = _compute_upper_bounds(arcs, stated.arc_costs)
    for function, members in frames_by_function.items():
        connected = [frame for frame in members if frame in connected_frames]
        if len(connected) == 1 and frames[connected[0]].line is None:
            # callgrind's frame for the whole function has its arcs and its total.
            totals[function] = max(stated.self_costs[function], frame_totals[connected[0]])
        else:
            line_totals = [frame_totals[frame] for frame in members]
            totals[function] = max(*line_totals, min(totals[function], sum(line_totals)))
    arc_costs = _limit_arc_costs(arcs, stated.arc_costs, totals)
    return replace(arcs, costs=(ArcCosts(stated.self_costs, totals, arc_costs),))


def has_inexact_totals(frames: Sequence[Frame], frame_arcs: Arcs) -> bool:
    """Return whether a function with several line `frames` is in a cycle with other functions."""
    functions, function_by_frame = group_functions(frames)
    callers = [function_by_frame[frame] for frame in frame_arcs.callers]
    callees = [function_by_frame[frame] for frame in frame_arcs.callees]
    cycles = find_cycles(
        Arcs(callers, callees, frame_arcs.arc_call_counts, [None] * len(functions), ())
    )
    return any(
        frame_count > 1 and len(cycles.components[cycles.component_by_function[function]]) > 1
        for function, frame_count in Counter(function_by_frame).items()
    )


def _compute_upper_bounds(arcs: Arcs, arc_costs: Sequence[float | None]) -> list[float]:
    """Bound each total by self cost plus out-arcs, for the function and for its whole cycle."""
    self_costs = arcs.costs[0].self_costs
    components, component_by_function = find_cycles(arcs)
    function_bounds = list(self_costs)
    component_bounds = [sum(self_costs[member] for member in members) for members in components]
    for caller, callee, cost in zip(arcs.callers, arcs.callees, arc_costs, strict=True):
        if cost and caller != callee:
            function_bounds[caller] += cost
            if component_by_function[caller] != component_by_function[callee]:
                component_bounds[component_by_function[caller]] += cost
    return [
        min(bound, component_bounds[component])
        for bound, component in zip(function_bounds, component_by_function, strict=True)
    ]


def _limit_arc_costs(
    arcs: Arcs, arc_costs: Sequence[float | None], totals: Sequence[float]
) -> list[float | None]:
    """Scale the arcs between two functions so that their sum exceeds neither function's total."""
    pairs = list(zip(arcs.callers, arcs.callees, strict=True))
    sum_by_pair: dict[tuple[int, int], float] = defaultdict(int)
    for pair, cost in zip(pairs, arc_costs, strict=True):
        sum_by_pair[pair] += cost or 0
    limited = list(arc_costs)
    for arc, (pair, cost) in enumerate(zip(pairs, arc_costs, strict=True)):
        limit = min(totals[pair[0]], totals[pair[1]])
        if cost and cost < sum_by_pair[pair] > limit:
            limited[arc] = cost * limit / sum_by_pair[pair]
    return limited
