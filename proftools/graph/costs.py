"""Compute the costs of a profile with stacks or arcs, and substitute counts for its metric."""

from collections.abc import Sequence
from dataclasses import replace

from proftools.errors import UnsupportedError
from proftools.model.costs import FunctionCosts
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
lazy from proftools.graph.arc_costs import compute_arc_costs, compute_arc_group_costs
lazy from proftools.graph.stack_costs import compute_stack_costs, compute_stack_group_costs


def compute_costs(profile: ProfileData) -> FunctionCosts:
    """Return the costs of each function in the selected metric of `profile`.

    With stacks they are exact. With arcs they are the input's, or else propagated by call counts.
    """
    if isinstance(profile.body, Arcs):
        return compute_arc_costs(profile.frames, profile.body, profile.metric_index)
    return compute_stack_costs(profile.frames, profile.body, profile.metric_index)


def compute_group_costs(
    profile: ProfileData, group_by_frame: Sequence[int], group_count: int
) -> tuple[list[float], list[float]]:
    """Return the self costs and the totals of groups of frames, such as lines or instructions."""
    body, metric_index = profile.body, profile.metric_index
    if isinstance(body, Arcs):
        return compute_arc_group_costs(
            profile.frames, body, metric_index, group_by_frame, group_count
        )
    return compute_stack_group_costs(body, metric_index, group_by_frame, group_count)


def compute_filtered_totals(profile: ProfileData) -> list[float]:
    """Return the sum of each metric's self costs, which filters reduce below `Metric.total`."""
    if isinstance(profile.body, Arcs):
        return [sum(costs.self_costs) for costs in profile.body.costs]
    return [samples.total for samples in profile.body.samples]


def use_call_counts_as_costs(profile: ProfileData) -> ProfileData:
    """Return `profile` with call counts as self costs, for a run too short to be sampled."""
    arcs = profile.body
    if not isinstance(arcs, Arcs) or not any(arcs.function_call_counts):
        advice = "profile a longer run"
        if any(metric.total for metric in profile.metrics):
            names = ", ".join(metric.name for metric in profile.metrics if metric.total)
            advice = f"choose an event that has cost: {names}"
        raise UnsupportedError(f"{profile.source} holds no cost to show: its total is 0; {advice}")
    call_counts = [count or 0 for count in arcs.function_call_counts]
    body = replace(arcs, costs=(ArcCosts(call_counts),))
    metric = Metric("calls", "calls", sum(call_counts), estimated=True)
    return profile.with_single_metric(metric, body)


def fall_back_to_call_counts(profile: ProfileData) -> ProfileData:
    """Return `profile`, with call counts as its costs if its total is 0."""
    return profile if profile.metric.total else use_call_counts_as_costs(profile)


def use_sample_counts_as_costs(profile: ProfileData) -> ProfileData | None:
    """Return `profile` with a weight of 1 per sample, or None if the sample count is unknown."""
    sample_count, period, body = profile.sample_count, profile.metric.period or 1, profile.body
    if sample_count is None:
        return None
    if isinstance(body, Arcs):
        self_costs = [cost / period for cost in body.costs[profile.metric_index].self_costs]
        body = replace(body, costs=(ArcCosts(self_costs),))
    else:
        samples = profile.samples
        counts = samples.weight / period if samples.count is None else samples.count
        body = replace(body, samples=(replace(samples, weight=counts),))
    metric = Metric(
        profile.metric.name, "samples", sample_count, profile.metric.estimated, period=1
    )
    return profile.with_single_metric(metric, body)
