"""Filter the costs of arcs through estimated stacks, where recursion matters.

An acyclic flow cannot represent A;B;A;C, so focusing on B would lose C's cost although B's
measured total includes it.
"""

from collections import defaultdict
from collections.abc import Sequence

from proftools.analysis.filters.stacks import filter_stacks
from proftools.analysis.filters.steps import Step
from proftools.graph.cost_flow import CostFlow, Link
from proftools.graph.stack_costs import compute_outermost_call_costs
from proftools.graph.stack_estimation import list_stacks
from proftools.model.profile import Arcs
from proftools.model.stacks import build_stacks_from_lists

# Fractional costs are scaled so that their sum is this integer.
_WEIGHT_SUM = 1 << 40


def refilter_costs(
    flow: CostFlow, arcs: Arcs, metric_index: int, steps: Sequence[Step], elided_frame: int
) -> None:
    """Replace the costs in `flow`, which `steps` have filtered, by those of filtered stacks."""
    function_by_frame = flow.function_by_frame
    frames_by_function: dict[int, list[int]] = defaultdict(list)
    for frame, function in enumerate(function_by_frame):
        frames_by_function[function].append(frame)
    self_costs, call_costs = _filter_estimated_stacks(flow, steps, elided_frame)

    frame_costs = arcs.costs[metric_index].self_costs
    for function, frames in frames_by_function.items():
        cost = self_costs.get(function, 0)
        original_cost = sum(frame_costs[frame] for frame in frames)
        for frame in frames:
            flow.self_costs[frame] = (
                cost * frame_costs[frame] / original_cost if original_cost else 0
            )
        if not original_cost:
            flow.self_costs[frames[0]] = cost

    counts: dict[tuple[int, int], dict[Link, int | None]] = defaultdict(dict)
    for caller, callee, count in zip(arcs.callers, arcs.callees, arcs.arc_call_counts, strict=True):
        counts[function_by_frame[caller], function_by_frame[callee]][caller, callee] = count
    flow.link_costs = dict.fromkeys(flow.link_costs, 0)
    flow.measured_totals = totals = [0.0] * len(frames_by_function)
    for (caller, callee), cost in call_costs.items():
        totals[callee] += cost
        flow.retained_functions.add(callee)
        if caller < 0:
            continue
        links = counts.get((caller, callee))
        if not links:
            links = {(frames_by_function[caller][0], frames_by_function[callee][0]): None}
        link, count = next(iter(links.items()))
        if link not in flow.link_costs:
            flow.link_call_counts[link] = count
            if count and caller != callee:
                _, callee_frame = link
                call_count = (flow.function_call_counts[callee_frame] or 0) + count
                max_call_count = arcs.function_call_counts[callee_frame] or call_count
                flow.function_call_counts[callee_frame] = min(call_count, max_call_count)
        flow.link_costs[link] = cost


def _filter_estimated_stacks(
    flow: CostFlow, steps: Sequence[Step], elided_frame: int
) -> tuple[dict[int, float], dict[tuple[int, int], float]]:
    """Return the filtered self costs by function, and the call costs by caller and callee."""
    self_costs = flow.function_arcs.costs[0].self_costs
    scale = 1 if all(cost == int(cost) for cost in self_costs) else _WEIGHT_SUM / sum(self_costs)
    paths = list_stacks(flow.function_arcs, flow.acyclic_flow, scale, "the profile")
    stacks = build_stacks_from_lists((path for path, _ in paths), [weight for _, weight in paths])
    function_steps = []
    for step in steps:
        matches = [False] * len(self_costs)
        for function, is_match in zip(flow.function_by_frame, step.matches, strict=True):
            matches[function] |= is_match
        function_steps.append(step._replace(matches=matches))
    stacks = filter_stacks(stacks, function_steps, flow.function_by_frame[elided_frame])
    # The extra function represents an empty stack, which no step produces.
    leaf_weights, call_weights = compute_outermost_call_costs(stacks, range(len(self_costs) + 1), 0)
    return (
        {function: weight / scale for function, weight in leaf_weights.items()},
        {pair: weight / scale for pair, weight in call_weights.items()},
    )
