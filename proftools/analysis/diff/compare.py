"""Comparison of two profiles, or of two sets of runs, function by function."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from proftools.analysis.diff.completeness import find_missing_data
from proftools.analysis.diff.matching import match_profiles
from proftools.analysis.diff.result import Diff, LazyChanges, Method, Run
from proftools.analysis.diff.scaling import convert_to_common_unit, scale_profile
from proftools.analysis.diff.significance import (
    DEFAULT_CONFIDENCE,
    compute_effective_period,
    compute_sampling,
    infer_period,
)
from proftools.analysis.diff.tabulation import (
    compare_runs,
    compare_single_runs,
    compute_filtered_total,
)
from proftools.analysis.filters import Filters, apply_filters, select_event
from proftools.analysis.filters.apply import apply_filters_leniently
from proftools.analysis.waits import label_waits_of_runs
from proftools.errors import OptionError, UnsupportedError, UsageError
from proftools.model.memory import UNIT_BY_MEMORY_EVENT
from proftools.model.profile import ProfileData
from proftools.model.units import SECONDS_PER_UNIT
lazy from proftools.analysis.diff.runs import (
    RunCompactor,
    average_runs,
    describe_outliers,
    summarize_notes,
)
lazy from proftools.analysis.diff.variation import build_design

type Runs = ProfileData | Iterable[ProfileData]


def compare_profiles(
    before: Runs,
    after: Runs,
    *,
    filters: Filters = Filters(),
    normalize: bool = False,
    strip_hex: bool = False,
    exact_names: bool = False,
    confidence: float = DEFAULT_CONFIDENCE,
    period: float | None = None,
    paired: bool = False,
) -> Diff:
    """Compare `before` with `after`. Each is one profile or several runs, in comparable units.

    The keywords are the flags of prof-diff. If the sides differ by noise only, `confidence`
    percent of comparisons find no significant change.
    """
    validate_test_options(confidence, period)
    profiles, before_count, missing_data = _collect_runs(before, after, filters)
    after_count = len(profiles) - before_count
    if paired and (before_count != after_count or before_count == 1):
        raise OptionError(
            "paired",
            "requires the same number of runs on each side, at least 2, "
            f"got {before_count} and {after_count}",
        )
    sides = slice(before_count), slice(before_count, None)
    match_runs = partial(
        match_profiles,
        strip_hex=strip_hex,
        exact_names=exact_names,
        side_by_profile=[0] * before_count + [1] * after_count,
    )
    empty_sources = [profile.source for profile in profiles if not profile.metric.total]
    filters = replace(filters, event=None)
    profiles, notes = _assign_periods(convert_to_common_unit(profiles), period)
    if filters != Filters():
        if not filters.needs_lines:
            # A filter must see a function under the same name in all profiles.
            profiles = match_runs(profiles)
        missing_data += _filter_in_place(profiles, sides, filters)
        profiles = convert_to_common_unit(profiles)
    profiles = label_waits_of_runs(match_runs(profiles))
    if normalize:
        profiles = _normalize_runs(profiles, before_count)
    if len(profiles) == 2:
        notes = [f"{run.source}: {note}" for run in profiles for note in run.notes] + notes
        diff = _build_single_run_diff(profiles[0], profiles[1], confidence)
    else:
        notes = summarize_notes(profiles) + notes
        diff = _build_multi_run_diff(profiles, sides, confidence, is_paired=paired)
    old_name, new_name = diff.before.metric.name, diff.after.metric.name
    if old_name and new_name and old_name != new_name:
        notes.append(f"comparing {old_name} with {new_name}")
    total_change = diff.total_change
    for profile, cost in ((diff.before, total_change.before), (diff.after, total_change.after)):
        if not cost:
            empty_sources.append(profile.source)
    return replace(
        diff,
        normalized=normalize,
        notes=tuple(dict.fromkeys([*notes, *diff.outliers])),
        missing_data=tuple(missing_data),
        missing_costs=tuple(
            f"{source} has no cost to compare; record a longer run, or relax any filter"
            for source in dict.fromkeys(empty_sources)
        ),
    )


def validate_test_options(confidence: float, period: float | None) -> None:
    """Raise OptionError if `confidence` or `period` is out of range."""
    if not 50 <= confidence < 100:
        raise OptionError("confidence", f"must be at least 50 and below 100, got {confidence:g}")
    if period is not None and not 0 < period < math.inf:
        raise OptionError("period", f"must be finite and greater than 0, got {period:g}")


def _collect_runs(
    before: Runs, after: Runs, filters: Filters
) -> tuple[list[ProfileData], int, list[str]]:
    """Return the runs of both sides, the number of those `before`, and the missing data."""
    profiles: list[ProfileData] = []
    run_counts: list[int] = []
    missing_data = []
    compactor = None
    for name, runs in (("before", before), ("after", after)):
        for profile in [runs] if isinstance(runs, ProfileData) else runs:
            missing_data += find_missing_data(profile)
            if filters.event is not None:
                profile = select_event(profile, filters.event)
            if len(profiles) == 2:
                # A single pair stays complete, because its test needs the weight of each sample.
                compactor = RunCompactor(keep_times=filters.time is not None)
                profiles = list(map(compactor.compact_run, profiles))
            profiles.append(compactor.compact_run(profile) if compactor else profile)
        run_counts.append(len(profiles) - sum(run_counts))
        if not run_counts[-1]:
            raise UsageError(f"{name} must have at least one profile, got none")
    return profiles, run_counts[0], missing_data


def _build_single_run_diff(before: ProfileData, after: ProfileData, confidence: float) -> Diff:
    method: Method = "untested"
    if compute_sampling(before) and compute_sampling(after):
        method = "sampling"
    elif _is_deterministic(before) and _is_deterministic(after):
        method = "exact"
    compare = partial(compare_single_runs, before, after, method, alpha=1 - confidence / 100)
    total_change = compare(total_only=True).total
    return Diff(
        before=before,
        after=after,
        total_change=total_change,
        changes=LazyChanges(compare),
        confidence=confidence,
        method=method,
        before_runs=(Run(before.source, total_change.before),),
        after_runs=(Run(after.source, total_change.after),),
    )


def _is_deterministic(profile: ProfileData) -> bool:
    """Return whether `profile` counts every event, like callgrind's instructions or allocations."""
    metric = profile.metric
    is_measured = metric.unit in SECONDS_PER_UNIT or compute_sampling(profile) is not None
    counts_allocations = metric.name in UNIT_BY_MEMORY_EVENT and not metric.estimated
    return (profile.format == "callgrind" or counts_allocations) and not is_measured


def _build_multi_run_diff(
    profiles: list[ProfileData], sides: tuple[slice, slice], confidence: float, *, is_paired: bool
) -> Diff:
    before, after = (profiles[side] for side in sides)
    period = max(compute_effective_period(profile) or 0 for profile in profiles)
    totals = [compute_filtered_total(profile) for profile in profiles]
    design = build_design(totals[sides[0]], totals[sides[1]], period, is_paired=is_paired)
    changes = compare_runs(before, after, design, period, alpha=1 - confidence / 100)
    runs = [
        Run(profile.source, total, not is_included)
        for profile, total, is_included in zip(
            profiles, totals, [*design.before_mask, *design.after_mask], strict=True
        )
    ]
    before_runs, after_runs = (tuple(runs[side]) for side in sides)
    unit = profiles[0].metric.unit
    return Diff(
        before=average_runs(before, before_runs),
        after=average_runs(after, after_runs),
        total_change=changes.total,
        changes=LazyChanges(changes),
        confidence=confidence,
        method="runs",
        before_runs=before_runs,
        after_runs=after_runs,
        is_paired=is_paired,
        outliers=describe_outliers(before_runs, after_runs, unit, is_paired=is_paired),
    )


def _with_period(profile: ProfileData, period: float | None) -> ProfileData:
    return profile.with_metric(profile.metric._replace(period=period))


def _assign_periods(
    profiles: list[ProfileData], period: float | None
) -> tuple[list[ProfileData], list[str]]:
    """Set `period`, or an inferred one, on the `profiles` without sample counts. Return notes."""
    uncounted = [profile for profile in profiles if compute_sampling(profile) is None]
    if not uncounted:
        if period is not None:
            raise OptionError(
                "period",
                f"{period:g} has no effect, because all profiles count their samples; omit it",
            )
        return profiles, []
    notes = []
    if period is None and all(p.has_stacks and p.metric.unit is None for p in profiles):
        period = infer_period(uncounted)
        result = (
            f"a sample is assumed to weigh {period:,}" if period else "significance is not tested"
        )
        notes.append(f"the counts have no unit, and {result}; --period sets the weight of a sample")
    return [_with_period(p, period) if p in uncounted else p for p in profiles], notes


def _filter_in_place(
    profiles: list[ProfileData], sides: tuple[slice, slice], filters: Filters
) -> list[str]:
    """Filter `profiles`, and return a message for each filter that matches in no run of a side.

    A match in only some profiles is a change, so a filter raises only if it empties all of them.
    """
    last_profile = profiles[-1]
    messages_by_run = []
    for index, profile in enumerate(profiles):
        filtered, messages = apply_filters_leniently(profile, filters)
        if not compute_filtered_total(filtered):
            # An empty profile has no samples from which to compute its period.
            filtered = _with_period(filtered, compute_effective_period(profile))
        profiles[index] = filtered
        # The text before the source names the filter and its pattern.
        messages_by_run.append(
            {message.partition(f" {profile.source}")[0]: message for message in messages}
        )
    if not any(map(compute_filtered_total, profiles)):
        apply_filters(last_profile, filters, strict=True)
    return [
        message
        for side in sides
        for key, message in messages_by_run[side][0].items()
        if all(key in run_messages for run_messages in messages_by_run[side])
    ]


def _normalize_runs(profiles: list[ProfileData], before_count: int) -> list[ProfileData]:
    """Scale each of `profiles` to the mean total of those after the first `before_count`."""
    for profile in profiles:
        if not profile.metric.total:
            raise UnsupportedError(f"{profile.source} has a total of 0; omit --normalize")
    after_totals = [profile.metric.total for profile in profiles[before_count:]]
    mean_total = sum(after_totals) / len(after_totals)
    return [scale_profile(profile, mean_total / profile.metric.total) for profile in profiles]
