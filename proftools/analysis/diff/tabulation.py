"""The costs of each function in each run, arranged as columns and tested for changes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from proftools.analysis.diff.change import Change
from proftools.analysis.diff.result import Changes, FunctionChange, FunctionStatus, Method
from proftools.analysis.diff.significance import Sampling, compare_sampled_costs, compute_sampling
from proftools.arrays.interner import Interner
from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import Arcs, ProfileData
from proftools.model.units import round_significant
lazy from proftools.analysis.diff.variation import RunDesign, compare_run_values

# The rounded rows of a gprof report may differ from its total by this fraction.
_ROUNDING_TOLERANCE = 0.005
_FAMILY_COUNT = 3
"""The profile total, the self costs and the totals divide the significance level equally."""


class _RunValues(NamedTuple):
    """The values of one run. Each list has an entry for every function of the comparison."""

    profile_total: float
    self_costs: list[float]
    total_costs: list[float]
    call_counts: list[int | None]
    """0 for a function that is absent from a run that counts calls."""

    @property
    def families(self) -> tuple[list[float], ...]:
        return [self.profile_total], self.self_costs, self.total_costs


type _ColumnTest = Callable[[list[list[float]], list[list[float]]], list[Change]]


def compute_filtered_total(profile: ProfileData) -> float:
    """Return the cost that remains in `profile` after any filters."""
    if not isinstance(profile.body, Arcs):
        return profile.samples.total
    self_cost_sum = sum(profile.body.costs[profile.metric_index].self_costs)
    total = profile.metric.total
    return (
        total if math.isclose(self_cost_sum, total, rel_tol=_ROUNDING_TOLERANCE) else self_cost_sum
    )


def compare_single_runs(
    before: ProfileData,
    after: ProfileData,
    method: Method,
    alpha: float,
    *,
    total_only: bool = False,
) -> Changes:
    """Compare two matched profiles. If `method` is `sampling`, test at the level `alpha`.

    If `total_only`, the result has no functions and no calls.
    """
    frame_ids = Interner[Frame]()

    def collect_values(*profiles: ProfileData) -> list[_RunValues]:
        if total_only:
            return [_RunValues(compute_filtered_total(profile), [], [], []) for profile in profiles]
        return _collect_values(profiles, frame_ids)

    old, new = collect_values(before, after)
    costs = [list(zip(*pair, strict=True)) for pair in zip(old.families, new.families, strict=True)]
    old_sampling, new_sampling = compute_sampling(before), compute_sampling(after)
    if old_sampling is not None and new_sampling is not None:
        ratio = new_sampling.period / old_sampling.period
        old_squares = _sum_squared_weights(old_sampling, old, collect_values)
        new_squares = _sum_squared_weights(new_sampling, new, collect_values)
        families = [
            compare_sampled_costs(
                pairs, list(zip(*squares, strict=True)), ratio, alpha / _FAMILY_COUNT
            )
            for pairs, *squares in zip(costs, old_squares, new_squares, strict=True)
        ]
    else:
        margin = 0 if method == "exact" else None
        families = [
            [Change(round_significant(a), round_significant(b), margin=margin) for a, b in pairs]
            for pairs in costs
        ]
    return _build_changes(list(frame_ids), families, [old], [new], _compare_exact_counts)


def compare_runs(
    before: Sequence[ProfileData],
    after: Sequence[ProfileData],
    design: RunDesign,
    period: float,
    alpha: float,
) -> Changes:
    """Compare the matched runs of two sides, and test by their variation at the level `alpha`."""
    frame_ids = Interner[Frame]()
    values = _collect_values([*before, *after], frame_ids)
    old, new = values[: len(before)], values[len(before) :]
    level = alpha / _FAMILY_COUNT
    families = [
        compare_run_values(
            [run.families[family] for run in old],
            [run.families[family] for run in new],
            design,
            period,
            level,
        )
        for family in range(_FAMILY_COUNT)
    ]

    def compare_counts(old_runs: list[list[float]], new_runs: list[list[float]]) -> list[Change]:
        return compare_run_values(old_runs, new_runs, design, 0, level)

    return _build_changes(list(frame_ids), families, old, new, compare_counts)


def _collect_values(
    profiles: Sequence[ProfileData], frame_ids: Interner[Frame]
) -> list[_RunValues]:
    """Return the values of `profiles`, adding each function with cost or calls to `frame_ids`."""
    tables = []
    for profile in profiles:
        costs = compute_costs(profile)
        ids = [
            frame_ids[frame] if (total or call_count) and frame.kind != "elided" else None
            for frame, total, call_count in zip(
                costs.functions, costs.total_costs, costs.call_counts, strict=True
            )
        ]
        tables.append((ids, costs.self_costs, costs.total_costs, costs.call_counts))
    count, runs = len(frame_ids), []
    for profile, table in zip(profiles, tables, strict=True):
        counts_calls = any(call_count is not None for call_count in table[-1])
        run = _RunValues(
            compute_filtered_total(profile),
            [0] * count,
            [0] * count,
            [0 if counts_calls else None] * count,
        )
        for index, self_cost, total, call_count in zip(*table, strict=True):
            if index is not None:
                run.self_costs[index], run.total_costs[index] = self_cost, total
                run.call_counts[index] = call_count
        runs.append(run)
    return runs


def _sum_squared_weights(
    sampling: Sampling,
    values: _RunValues,
    collect_values: Callable[[ProfileData], list[_RunValues]],
) -> Sequence[list[float]]:
    """Return the sum of the squared sample weights of each entry of `values.families`."""
    if sampling.squared_weights is None:
        return [[cost * sampling.period for cost in family] for family in values.families]
    return collect_values(sampling.squared_weights)[0].families


def _compare_exact_counts(old_runs: list[list[float]], new_runs: list[list[float]]) -> list[Change]:
    return [Change(old, new, margin=0) for old, new in zip(*old_runs, *new_runs, strict=True)]


def _build_changes(
    frames: list[Frame],
    families: list[list[Change]],
    old: list[_RunValues],
    new: list[_RunValues],
    compare_counts: _ColumnTest,
) -> Changes:
    """Combine the tested `families` with the call counts into one row for each of `frames`."""
    (profile_change,), self_changes, total_changes = families
    old_calls, new_calls = _average_call_counts(old), _average_call_counts(new)
    call_changes: Sequence[Change | None] = [None] * len(frames)
    call_sum_change = None
    if all(any(count is not None for count in side) for side in (old_calls, new_calls)):
        old_counts, new_counts = (
            [[float(count or 0) for count in run.call_counts] for run in side]
            for side in (old, new)
        )
        call_changes = compare_counts(old_counts, new_counts)
        (call_sum_change,) = compare_counts(
            [[sum(run)] for run in old_counts], [[sum(run)] for run in new_counts]
        )
    functions = []
    for frame, self_change, total_change, calls_before, calls_after, calls_change in zip(
        frames, self_changes, total_changes, old_calls, new_calls, call_changes, strict=True
    ):
        if calls_before is None or calls_after is None or calls_change is None:
            calls_change = None
        else:
            calls_before, calls_after = round(calls_change.before), round(calls_change.after)
        is_in_before = bool(total_change.before or calls_before)
        is_in_after = bool(total_change.after or calls_after)
        status: FunctionStatus | None = None
        if is_in_before != is_in_after:
            status = "new" if is_in_after else "removed"
        functions.append(
            FunctionChange(
                frame, self_change, total_change, calls_before, calls_after, status, calls_change
            )
        )
    functions.sort(
        key=lambda row: (
            -abs(row.self_change.delta),
            -abs(row.total_change.delta),
            -abs(row.calls_delta or 0),
            -row.total_change.after,
            row.frame.name,
            row.frame.module or "",
        )
    )
    return Changes(profile_change, functions, call_sum_change)


def _average_call_counts(runs: list[_RunValues]) -> list[int | None]:
    """Return the mean call count of each function, or None if one of `runs` does not count it."""
    return [
        None if None in counts else round(sum(counts) / len(runs))
        for counts in zip(*(run.call_counts for run in runs), strict=True)
    ]
