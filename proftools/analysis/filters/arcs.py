"""Frame filters for profiles with arcs only, which do not record the stack of each cost.

The filters act on the flow of cost instead of estimated stacks, which preserves call counts and
functions without cost.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import islice

lazy import networkx as nx

from proftools.analysis.filters.steps import Step
from proftools.graph.arc_costs import resolve_arcs, select_arcs
from proftools.graph.cost_flow import CostFlow, convert_flows_to_arcs
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs
lazy from proftools.analysis.filters.recursive_arcs import refilter_costs

# A hidden function's cost goes to at most this many visible ancestors, or to all direct callers.
_MAX_VISIBLE_ANCESTORS = 64
_ROUNDING_TOLERANCE = 1e-9

type _PathRule = Callable[[bool, bool], bool]
"""Whether to keep a path, given whether it has a match above a call and a match below it."""

_PATH_RULES: frozendict[str, _PathRule] = frozendict(
    focus=lambda above, below: above or below,
    ignore=lambda above, below: not (above or below),
    root=lambda above, _: above,
    leaf=lambda _, below: below,
    prune_from=lambda above, below: below or not above,
)


def filter_arcs(
    frames: Sequence[Frame],
    arcs: Arcs,
    metric_index: int,
    steps: Sequence[Step],
    elided_frame: int,
) -> tuple[list[Frame], Arcs]:
    """Apply `steps` in order to every metric, and return the remaining frames and arcs.

    `elided_frame` is the index of the frame that replaces removed callees. Call counts are
    taken from the flow of `metric_index`.
    """
    arcs = _pad_arcs(arcs, len(frames))
    flows = [_FilteredFlow(frames, arcs, index, elided_frame) for index in range(len(arcs.costs))]
    for index, flow in enumerate(flows):
        for step in steps:
            flow.apply_step(step)
        if flow.has_measured_recursion():
            refilter_costs(flow, arcs, index, steps, elided_frame)
    return convert_flows_to_arcs(frames, flows, flows[metric_index])


def remove_recursive_arcs(
    frames: Sequence[Frame], arcs: Arcs, metric_index: int, *, direct_only: bool
) -> Arcs:
    """Remove the self-calls from `arcs` and, unless `direct_only`, all back edges."""
    _, function_arcs, flow = resolve_arcs(frames, arcs, metric_index)
    if direct_only:
        calls = zip(function_arcs.callers, function_arcs.callees, strict=True)
        keep_flags = [caller != callee for caller, callee in calls]
    else:
        keep_flags = [cost is not None for cost in flow.arc_costs]
    return select_arcs(arcs, [arc for arc, keep in enumerate(keep_flags) if keep])


def _pad_arcs(arcs: Arcs, frame_count: int) -> Arcs:
    """Extend the per-frame columns of `arcs` to `frame_count` entries."""
    padding = frame_count - len(arcs.function_call_counts)
    zeros = [0] * padding
    padded_costs = []
    for costs in arcs.costs:
        total_costs = costs.total_costs
        if total_costs:
            total_costs = [*total_costs, *zeros]
        padded_costs.append(ArcCosts([*costs.self_costs, *zeros], total_costs, costs.arc_costs))
    call_counts = [*arcs.function_call_counts, *[None] * padding]
    return replace(arcs, function_call_counts=call_counts, costs=tuple(padded_costs))


def _find_reachable(
    graph: nx.Graph[int], sources: set[int], max_depth: int | None = None
) -> set[int]:
    """Return `sources` and the nodes of `graph` within `max_depth` edges of one of them."""
    layers = nx.bfs_layers(graph, [source for source in sources if source in graph])
    layer_count = None if max_depth is None else min(max_depth, len(graph)) + 1
    return sources.union(*islice(layers, layer_count))


class _FilteredFlow(CostFlow):
    """The cost flow of one metric, which each step modifies in place."""

    def __init__(
        self, frames: Sequence[Frame], arcs: Arcs, metric_index: int, elided_frame: int
    ) -> None:
        super().__init__(frames, arcs, metric_index)
        self.elided_frame = elided_frame
        # Any function may come to call the elided frame, so it is last in topological order.
        elided_function = self.function_by_frame[elided_frame]
        self.retained_functions.remove(elided_function)
        self.order.remove(elided_function)
        self.order.append(elided_function)

    def apply_step(self, step: Step) -> None:
        """Apply one filter `step` to the functions that are still present."""
        matches = {
            self.function_by_frame[frame] for frame, match in enumerate(step.matches) if match
        }
        matches &= self.retained_functions
        if step.action == "hide":
            self._hide_functions(matches)
        elif step.action == "show":
            self._hide_functions(self.retained_functions - matches)
        elif step.action == "depth":
            callees = {
                self.function_by_frame[callee]
                for (_, callee), cost in self.link_costs.items()
                if cost is not None
            }
            self._limit_callee_depth(self.retained_functions - callees, step.depth)
        elif step.action == "root":
            self._select_paths(matches, _PATH_RULES["root"], keep_call_counts=matches)
            self._limit_callee_depth(matches, step.depth)
        else:
            removed_costs = self._select_paths(matches, _PATH_RULES[step.action])
            self._attribute_removed_costs(removed_costs, matches, step.action)
            if step.action == "leaf":
                self._limit_caller_depth(matches, step.depth)
        self.self_costs[self.elided_frame] = sum(
            cost or 0
            for (_, callee), cost in self.link_costs.items()
            if callee == self.elided_frame
        )

    def _build_graph(self) -> nx.DiGraph[int]:
        """Return the graph of the present functions and the remaining calls."""
        function_by_frame = self.function_by_frame
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(self.retained_functions)
        graph.add_edges_from(
            (function_by_frame[caller], function_by_frame[callee])
            for caller, callee in self.link_costs
        )
        return graph

    def _compute_match_fractions(
        self, matches: set[int], totals: list[float], *, above: bool
    ) -> list[float]:
        """Return the fraction of each function's total whose paths contain one of `matches`.

        The match is at or above the function if `above`, and otherwise at or below it.
        """
        function_by_frame = self.function_by_frame
        successors: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for (caller, callee), cost in self.link_costs.items():
            if cost:
                source, target = (caller, callee) if above else (callee, caller)
                successors[function_by_frame[source]].append((function_by_frame[target], cost))
        fractions, matched_costs = [0.0] * len(totals), [0.0] * len(totals)
        for function in self.order if above else reversed(self.order):
            fraction = matched_costs[function] / (totals[function] or 1)
            if function in matches or fraction > 1 - _ROUNDING_TOLERANCE:
                fraction = 1
            if fraction:
                fractions[function] = fraction
                for successor, cost in successors[function]:
                    matched_costs[successor] += fraction * cost
        return fractions

    def _select_paths(
        self, matches: set[int], rule: _PathRule, keep_call_counts: Collection[int] = ()
    ) -> dict[int, float]:
        """Keep the paths that `rule` accepts, and return the callee cost that each frame lost.

        Removed calls are subtracted from their callee's count, unless it is in `keep_call_counts`.
        """
        function_by_frame, totals = self.function_by_frame, self.compute_totals()
        graph = self._build_graph()
        kept_without_match, kept_with_match = self._compute_kept_fractions(
            graph, matches, rule, totals
        )
        fractions_below, ancestors = [0.0] * len(totals), matches
        if any(len({rule(above, below) for below in (False, True)}) > 1 for above in (False, True)):
            fractions_below = self._compute_match_fractions(matches, totals, above=False)
            ancestors = _find_reachable(graph.reverse(copy=False), matches)

        present = set()
        for frame, function in enumerate(function_by_frame):
            fraction = None
            if function in self.retained_functions:
                kept_fractions = kept_with_match if function in matches else kept_without_match
                fraction = kept_fractions[function]
            self.self_costs[frame] *= fraction or 0
            if fraction is not None:
                present.add(function)

        removed_costs: dict[int, float] = defaultdict(float)
        old_costs, self.link_costs = self.link_costs, {}
        for link, cost in old_costs.items():
            caller_frame, callee_frame = link
            caller, callee = function_by_frame[caller_frame], function_by_frame[callee_frame]
            without_match, with_match = kept_without_match[caller], kept_with_match[caller]
            if (without_match is not None and callee not in matches) or (
                with_match is not None and callee in ancestors
            ):
                below = fractions_below[callee]
                fraction = (without_match or 0) * (1 - below) + (with_match or 0) * below
                self.link_costs[link] = cost and cost * fraction
                present.add(caller)
            else:
                fraction = 0
                call_count = self.function_call_counts[callee_frame]
                if call_count and callee not in keep_call_counts and caller != callee:
                    self.function_call_counts[callee_frame] = max(
                        0, call_count - (self.link_call_counts[link] or 0)
                    )
            if cost:
                removed_costs[caller_frame] += cost * (1 - fraction)
        self.retained_functions = present
        return removed_costs

    def _compute_kept_fractions(
        self, graph: nx.DiGraph[int], matches: set[int], rule: _PathRule, totals: list[float]
    ) -> list[list[float | None]]:
        """Return the fraction of each function's paths that `rule` keeps, in two lists.

        The first list is for paths without a match below the function, and the second for paths
        with one. None means that no path is kept, and 0 that only paths without cost are.
        """
        fractions_above = self._compute_match_fractions(matches, totals, above=True)
        descendants = _find_reachable(graph, matches)
        # These functions are on some path that has no match above them.
        unmatched = {
            function
            for function in graph
            if function not in descendants or (totals[function] and fractions_above[function] < 1)
        }
        unmatched = _find_reachable(nx.restricted_view(graph, matches, []), unmatched)
        result = []
        for below in (False, True):
            keeps_unmatched, keeps_matched = (rule(above, below) for above in (False, True))
            fractions: list[float | None] = [None] * len(fractions_above)
            for function, matched_fraction in enumerate(fractions_above):
                if (keeps_unmatched and function in unmatched) or (
                    keeps_matched and function in descendants
                ):
                    unmatched_part = 1 - matched_fraction if keeps_unmatched else 0.0
                    matched_part = matched_fraction if keeps_matched else 0
                    fractions[function] = unmatched_part + matched_part
            result.append(fractions)
        return result

    def _attribute_removed_costs(
        self, removed_costs: dict[int, float], matches: set[int], action: str
    ) -> None:
        """Turn the cost removed below each of `matches` into self cost or an elided callee."""
        for frame, cost in removed_costs.items():
            if cost and self.function_by_frame[frame] in matches:
                if action == "prune_from":
                    self.self_costs[frame] += cost
                elif action == "leaf":
                    self.add_link((frame, self.elided_frame), cost)

    def _limit_callee_depth(self, roots: set[int], depth: int | None) -> None:
        """Replace the functions more than `depth` calls below `roots` by the elided frame."""
        if depth is None:
            return
        too_deep = self.retained_functions - _find_reachable(self._build_graph(), roots, depth)
        self._select_paths(too_deep, lambda above, _: not above, keep_call_counts=roots)
        for caller, callee in list(self.link_costs):
            if self.function_by_frame[callee] in too_deep and (
                cost := self.link_costs.pop((caller, callee))
            ):
                self.add_link((caller, self.elided_frame), cost)

    def _limit_caller_depth(self, leaves: set[int], depth: int | None) -> None:
        """Remove the functions that are more than `depth` calls above `leaves`."""
        if depth is None:
            return
        kept = _find_reachable(self._build_graph().reverse(copy=False), leaves, depth)
        self._select_paths(
            self.retained_functions - kept, lambda _, below: not below, keep_call_counts=kept
        )
        self.link_costs = {
            (caller, callee): cost
            for (caller, callee), cost in self.link_costs.items()
            if self.function_by_frame[caller] in kept
        }
        self.retained_functions &= kept

    def _hide_functions(self, hidden: set[int]) -> None:
        """Move the self costs and the calls of the `hidden` functions to visible ancestors."""
        ancestors_by_function = self._find_visible_ancestors(hidden)
        for frame, function in enumerate(self.function_by_frame):
            if function in hidden:
                self_cost, self.self_costs[frame] = self.self_costs[frame], 0
                for ancestor, fraction in ancestors_by_function[function].items():
                    self.self_costs[ancestor] += self_cost * fraction
        old_costs, old_counts = self.link_costs, self.link_call_counts
        self.link_costs, self.link_call_counts = {}, {}
        for (caller, callee), cost in old_costs.items():
            if self.function_by_frame[callee] in hidden:
                continue
            if self.function_by_frame[caller] not in hidden:
                self.add_link((caller, callee), cost, old_counts[caller, callee])
            elif cost is not None:
                for ancestor, fraction in ancestors_by_function[
                    self.function_by_frame[caller]
                ].items():
                    self.add_link((ancestor, callee), cost * fraction)
        self.retained_functions -= hidden

    def _find_visible_ancestors(self, hidden: set[int]) -> dict[int, dict[int, float]]:
        """Map each `hidden` function to the nearest visible frames above it and their fractions."""
        totals, in_edges = self.compute_totals(), self.list_in_edges()
        ancestors_by_function: dict[int, dict[int, float]] = {}
        for function in filter(hidden.__contains__, self.order):
            fractions: dict[int, float] = defaultdict(float)
            for caller, cost in in_edges[function]:
                caller_fraction = cost / (totals[function] or 1)
                ancestors = ancestors_by_function.get(self.function_by_frame[caller], {caller: 1.0})
                for ancestor, fraction in ancestors.items():
                    fractions[ancestor] += caller_fraction * fraction
            max_count = max(_MAX_VISIBLE_ANCESTORS, len(in_edges[function]))
            if len(fractions) > max_count:
                largest = heapq.nlargest(max_count, fractions, fractions.__getitem__)
                scale = sum(fractions.values()) / (sum(map(fractions.__getitem__, largest)) or 1)
                fractions = {ancestor: fractions[ancestor] * scale for ancestor in largest}
            ancestors_by_function[function] = fractions
        return ancestors_by_function
