"""Conversion of profiles to a common unit and scale, so that their costs can be compared."""

from collections.abc import Sequence
from dataclasses import replace

from proftools.analysis.merge import can_compare_metrics, describe_metric
from proftools.errors import UnsupportedError
from proftools.model.profile import ArcCosts, Arcs, ProfileData
from proftools.model.units import get_conversion_factor, select_finest_unit

MAX_INTEGER_WEIGHT = 2**62
"""Weights below this fit an int64 with a margin for summation."""


def require_comparable(first: ProfileData, second: ProfileData) -> None:
    """Raise `UnsupportedError` unless `first` and `second` measure the same quantity."""
    if not can_compare_metrics(first.metric, second.metric):
        raise UnsupportedError(
            f"{first.source} measures {describe_metric(first.metric)} and {second.source} measures "
            f"{describe_metric(second.metric)}, which cannot be compared; record both the same "
            "way, or select an event that both have with --event"
        )


def convert_to_common_unit(profiles: Sequence[ProfileData]) -> list[ProfileData]:
    """Convert the active metrics of `profiles` to the finest of their units."""
    unit = select_finest_unit(profile.metric.unit for profile in profiles)
    converted = []
    for profile in profiles:
        require_comparable(profiles[0], profile)
        scaled = scale_profile(profile, get_conversion_factor(profile.metric.unit, unit) or 1)
        converted.append(scaled.with_metric(scaled.metric._replace(unit=unit)))
    return converted


def scale_profile(profile: ProfileData, factor: float) -> ProfileData:
    """Return `profile` with only its active metric, and every weight multiplied by `factor`."""
    body, metric = profile.body, profile.metric
    if factor == int(factor) and metric.total * factor < MAX_INTEGER_WEIGHT:
        factor = int(factor)
    if isinstance(body, Arcs):
        body = replace(body, costs=(_scale_arc_costs(body.costs[profile.metric_index], factor),))
    else:
        samples = profile.samples
        if factor != 1:
            samples = replace(samples, weight=samples.weight * factor)
        body = replace(body, samples=(samples,))
    period = metric.period or (1 if metric.unit == "samples" else None)
    metric = metric._replace(total=metric.total * factor, period=period and period * factor)
    return profile.with_single_metric(metric, body)


def _scale_arc_costs(costs: ArcCosts, factor: float) -> ArcCosts:
    if factor == 1:
        return costs
    return ArcCosts(
        [cost and cost * factor for cost in costs.self_costs],
        costs.total_costs and [cost and cost * factor for cost in costs.total_costs],
        costs.arc_costs and [cost and cost * factor for cost in costs.arc_costs],
    )
