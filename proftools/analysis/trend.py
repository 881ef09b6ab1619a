"""The cost of each function across a sequence of profiles."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from proftools.analysis.diff.matching import match_functions, match_profiles
from proftools.analysis.diff.result import SortKey, validate_sort_key
from proftools.analysis.diff.scaling import require_comparable
from proftools.analysis.diff.significance import compute_effective_period, infer_period
from proftools.analysis.waits import label_waits_of_runs
from proftools.errors import UnsupportedError
from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import Arcs, Metric, ProfileData
from proftools.model.units import get_conversion_factor


class Trend(NamedTuple):
    """Each list has one entry for each profile."""

    sources: list[str]
    metric: Metric
    """The metric of the first profile, marked as estimated if that of any profile is."""
    totals: list[float]
    costs: dict[Frame, list[float]]
    """The costs of each function, by descending maximum."""
    sample_counts: dict[Frame, float]
    """The largest number of samples in each function's cost. It is infinite if unknown."""


def build_trend(profiles: Iterable[ProfileData], sort: SortKey = "self") -> Trend:
    """Collect the self or total costs (`sort`) of the functions that match across `profiles`.

    Only one profile's samples are held in memory at a time.
    """
    validate_sort_key(sort)
    summaries: list[ProfileData] = []
    cost_columns: list[list[float]] = []
    totals = []
    periods = []
    empty_body = Arcs((), (), (), (), ())
    for profile in profiles:
        first = summaries[0] if summaries else profile
        require_comparable(first, profile)
        factor = get_conversion_factor(profile.metric.unit, first.metric.unit) or 1
        # Clones are merged before totals are computed, because totals are not additive.
        costs = compute_costs(label_waits_of_runs(match_profiles([profile]))[0])
        column = costs.self_costs if sort == "self" else costs.total_costs
        cost_columns.append([cost * factor for cost in column])
        periods.append(_find_period(profile) * factor)
        totals.append(profile.metric.total * factor)
        summaries.append(
            ProfileData(costs.functions, (profile.metric,), empty_body, source=profile.source)
        )
    if len(summaries) < 2:
        raise UnsupportedError(
            f"a trend needs two captures or more, got {len(summaries)}; "
            "pass them in chronological order"
        )
    costs_by_function: dict[Frame, list[float]] = {}
    matched_frames = match_functions([summary.frames for summary in summaries])
    for index, (frames, column) in enumerate(zip(matched_frames, cost_columns, strict=True)):
        for frame, cost in zip(frames, column, strict=True):
            if cost and frame.kind not in ("elided", "marker"):
                costs_by_function.setdefault(frame, [0] * len(summaries))[index] += cost
    sample_counts = {
        frame: max(
            cost / period if period else math.inf
            for cost, period in zip(column, periods, strict=True)
            if cost
        )
        for frame, column in costs_by_function.items()
    }
    estimated = any(summary.metric.estimated for summary in summaries)
    return Trend(
        [summary.source for summary in summaries],
        summaries[0].metric._replace(estimated=estimated),
        totals,
        dict(sorted(costs_by_function.items(), key=lambda item: (-max(item[1]), item[0].name))),
        sample_counts,
    )


def _find_period(profile: ProfileData) -> float:
    """Return the weight of a sample of `profile`, or 0 if it is unknown."""
    period = compute_effective_period(profile)
    if period is None and profile.has_stacks and profile.metric.unit is None:
        period = infer_period([profile])
    return period or 0
