"""An editable flow of cost along arcs, in which every total is a self cost plus out-arc costs.

Each function's cost is split among its callers in fixed proportions, as in `stack_estimation`.
Filters and grouping use the flow to get results for those stacks without listing them.
"""

from collections import defaultdict
from collections.abc import Sequence

from proftools.graph.arc_costs import resolve_arcs
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import ArcCosts, Arcs
from proftools.model.units import round_significant

# A group that is on the path of a smaller fraction of a function's cost is ignored.
_MIN_FRACTION = 1e-5
_MIN_DEFICIT_FRACTION = 0.005

type Link = tuple[int, int]
"""The indices of a calling frame and a called frame."""


class CostFlow:
    """The flow of one metric. Links join frames, which may be lines; totals are by function."""

    def __init__(self, frames: Sequence[Frame], arcs: Arcs, metric_index: int) -> None:
        functions, self.function_arcs, flow = resolve_arcs(frames, arcs, metric_index)
        self.acyclic_flow = flow
        self.measured_totals: list[float] | None = None
        """Totals by function that replace the sums of link costs, where recursion matters."""
        self.function_by_frame = group_functions(frames)[1]
        self.retained_functions = set(range(len(functions)))
        """The functions that no filter has removed."""
        self.self_costs = list(arcs.costs[metric_index].self_costs)
        self.function_call_counts = list(arcs.function_call_counts)
        self.link_costs: dict[Link, float | None] = {}
        """The cost of each link. None for a link that closes a cycle."""
        self.link_call_counts: dict[Link, int | None] = {}
        self.order = flow.order
        """The functions, callers first."""
        links = zip(arcs.callers, arcs.callees, strict=True)
        for link, cost, call_count in zip(links, flow.arc_costs, arcs.arc_call_counts, strict=True):
            self.add_link(link, cost, call_count)

    def add_link(self, link: Link, cost: float | None, call_count: int | None = None) -> None:
        """Add `cost` and `call_count` to `link`, creating the link if necessary."""
        if link in self.link_costs:
            cost = _add_optional(self.link_costs[link], cost)
            call_count = _add_optional(self.link_call_counts[link], call_count)
        self.link_costs[link], self.link_call_counts[link] = cost, call_count

    def has_measured_recursion(self) -> bool:
        """Return whether a cycle member's measured total exceeds its total in the acyclic flow."""
        costs, flow = self.function_arcs.costs[0], self.acyclic_flow
        totals, min_deficit = costs.total_costs or (), _MIN_DEFICIT_FRACTION * sum(costs.self_costs)
        return min_deficit > 0 and any(
            totals[member] - flow.totals[member] > min_deficit for member in flow.measured_members
        )

    def compute_totals(self) -> list[float]:
        """Return each function's self cost plus the cost of its outgoing links."""
        function_by_frame = self.function_by_frame
        totals: list[float] = [0] * len(self.order)
        for function, self_cost in zip(function_by_frame, self.self_costs, strict=True):
            totals[function] += self_cost
        for (caller, _), cost in self.link_costs.items():
            if cost:
                totals[function_by_frame[caller]] += cost
        return totals

    def list_in_edges(self) -> dict[int, list[tuple[int, float]]]:
        """Return, for each function, the frames that call it and the cost of those calls."""
        in_edges: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for (caller, callee), cost in self.link_costs.items():
            if cost is not None:
                in_edges[self.function_by_frame[callee]].append((caller, cost))
        return in_edges


def _add_optional[N: (int, float)](first: N | None, second: N | None) -> N | None:
    """Return the sum of the values that are not None, or None if both are."""
    if first is None:
        return second
    if second is None:
        return first
    return first + second


def convert_flows_to_arcs(
    frames: Sequence[Frame], flows: Sequence[CostFlow], selected_flow: CostFlow
) -> tuple[list[Frame], Arcs]:
    """Return the `frames` that remain in any of `flows`, and arcs with one metric per flow.

    The functions' call counts come from `selected_flow`.
    """
    function_by_frame = selected_flow.function_by_frame
    call_counts = {link: flow.link_call_counts[link] for flow in flows for link in flow.link_costs}
    functions = {function for flow in flows for function in flow.retained_functions}
    functions.update([function_by_frame[callee] for _, callee in call_counts])
    kept = [frame for frame, function in enumerate(function_by_frame) if function in functions]
    metric_costs = []
    for flow in flows:
        self_costs = [round_significant(flow.self_costs[frame]) for frame in kept]
        frame_totals = None
        if len(kept) == len(functions):  # Only whole functions have totals; lines do not.
            totals = flow.measured_totals or flow.compute_totals()
            frame_totals = [
                round_significant(totals[flow.function_by_frame[frame]]) for frame in kept
            ]
        link_costs = (flow.link_costs.get(link, 0) for link in call_counts)
        arc_costs = [round_significant(cost) if cost else cost for cost in link_costs]
        metric_costs.append(ArcCosts(self_costs, frame_totals, arc_costs))
    new_indices = {frame: index for index, frame in enumerate(kept)}
    return [frames[frame] for frame in kept], Arcs(
        [new_indices[caller] for caller, _ in call_counts],
        [new_indices[callee] for _, callee in call_counts],
        list(call_counts.values()),
        [selected_flow.function_call_counts[frame] for frame in kept],
        tuple(metric_costs),
    )


def compute_group_totals(
    frames: Sequence[Frame], arcs: Arcs, metric_index: int, group_by_frame: Sequence[int]
) -> list[float]:
    """Return, for each group, the cost of the call paths that contain it, once per path."""
    flow = CostFlow(frames, arcs, metric_index)
    totals, in_edges = flow.compute_totals(), flow.list_in_edges()
    # For each function, the fraction of its cost that has each group among its ancestors.
    ancestor_fractions: dict[int, dict[int, float]] = {}

    def compute_path_fractions(frame: int) -> dict[int, float]:
        return ancestor_fractions[flow.function_by_frame[frame]] | {group_by_frame[frame]: 1}

    for function in flow.order:
        fractions: dict[int, float] = defaultdict(float)
        for caller, cost in in_edges[function]:
            for group, fraction in compute_path_fractions(caller).items():
                fractions[group] += fraction * cost / (totals[function] or 1)
        ancestor_fractions[function] = {
            group: fraction for group, fraction in fractions.items() if fraction > _MIN_FRACTION
        }
    group_totals: list[float] = [0] * (max(group_by_frame, default=-1) + 1)
    for frame, self_cost in enumerate(flow.self_costs):
        for group, fraction in compute_path_fractions(frame).items():
            group_totals[group] += self_cost * fraction
    return list(map(round_significant, group_totals))
