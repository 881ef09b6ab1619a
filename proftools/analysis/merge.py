"""Merging of several profiles into their sum."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

lazy import numpy as np

from proftools.arrays.interner import Interner
from proftools.errors import UnsupportedError
from proftools.graph.arc_costs import aggregate_function_arcs, regroup_arcs
from proftools.graph.stack_estimation import estimate_stacks
from proftools.model.frames import Frame, deduplicate_frames, group_functions
from proftools.model.memory import get_canonical_event_name
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.model.units import SECONDS_PER_UNIT, get_conversion_factor, select_finest_unit
lazy from proftools.arrays.interning import StackInterner
lazy from proftools.arrays.ragged import lengths_to_offsets
lazy from proftools.arrays.types import IntArray
lazy from proftools.model.stacks import Samples, Stacks, Thread

# Longer text after the colon is the name of a tracepoint, as in `sched:sched_switch`.
_MAX_MODIFIER_LENGTH = 4
# Small inputs are interned together, up to this many frame ids, because each call has a fixed cost.
_MIN_BATCH_ENTRIES = 1 << 18


class _MergedMetric(NamedTuple):
    """A metric of the sum, with its index and unit conversion factor in each input."""

    metric: Metric
    indices: list[int]
    factors: list[int]


def merge_profiles(profiles: Sequence[ProfileData]) -> ProfileData:
    """Sum the active metrics of `profiles`, and any other metrics that all of them have."""
    first = profiles[0]
    if len(profiles) == 1:
        return first
    inputs = profiles
    if any(profile.has_stacks for profile in profiles):
        inputs = [estimate_stacks(profile) for profile in profiles]
    merged = [_merge_metric(inputs, [profile.metric_index for profile in inputs])]
    if first.has_stacks:
        names_by_input = [[metric.name for metric in profile.metrics] for profile in inputs]
        for metric in first.metrics:
            if metric is not first.metric and all(metric.name in names for names in names_by_input):
                indices = [names.index(metric.name) for names in names_by_input]
                merged.append(_merge_metric(inputs, indices))
    body: Stacks | Arcs
    if inputs[0].has_stacks:
        frames, body = _merge_stacks(inputs, merged)
    else:
        frames, body = _merge_arcs(inputs, merged[0])
    baselines = [profile.baseline_index for profile in inputs]
    notes = [f"{profile.source}: {note}" for profile in inputs for note in profile.notes]
    if len(events := _collect_event_names(profile.metric for profile in inputs)) > 1:
        notes.append(f"adding up different events: {', '.join(sorted(events))}")
    return replace(
        first,
        frames=frames,
        metrics=tuple(entry.metric for entry in merged),
        body=body,
        metric_index=0,
        baseline_index=next(
            (i for i, entry in enumerate(merged) if entry.indices == baselines), None
        ),
        notes=tuple(dict.fromkeys(notes)),
        source=f"{first.source} and {len(inputs) - 1} more",
        format="+".join(dict.fromkeys(profile.format for profile in inputs)),
        lost_sample_count=sum(profile.lost_sample_count for profile in profiles),
        truncated=any(profile.truncated for profile in profiles),
        counters=tuple(chain.from_iterable(profile.counters for profile in inputs)),
        marks=tuple(chain.from_iterable(profile.marks for profile in inputs)),
    )


def can_compare_metrics(first: Metric, second: Metric) -> bool:
    """Return whether `first` and `second` both measure time, or the same event."""
    if get_conversion_factor(first.unit, second.unit) is None:
        return False
    if first.unit in SECONDS_PER_UNIT or first.name == second.name:
        return True
    has_tracepoint = any(
        len(metric.name.partition(":")[2]) > _MAX_MODIFIER_LENGTH for metric in (first, second)
    )
    return not has_tracepoint and len(_collect_event_names((first, second))) <= 1


def describe_metric(metric: Metric) -> str:
    """Return the name and unit of `metric` for a message, such as `cycles in events`."""
    unit = metric.unit or "counts without a unit"
    return unit if metric.name in ("", unit) else f"{metric.name} in {unit}"


def _collect_event_names(metrics: Iterable[Metric]) -> set[str]:
    """Return the specific event names of `metrics`, without perf's modifiers."""
    names = {get_canonical_event_name(metric.name.partition(":")[0]) for metric in metrics}
    return names - {"", "samples", "time"}


def _merge_metric(profiles: Sequence[ProfileData], indices: list[int]) -> _MergedMetric:
    """Sum the metrics at `indices`, one per profile, in the finest of their units."""
    metrics = [profile.metrics[index] for profile, index in zip(profiles, indices, strict=True)]
    for profile, metric in zip(profiles, metrics, strict=True):
        if not can_compare_metrics(metrics[0], metric):
            advice = "pass them separately"
            if len(profiles[0].metrics) > 1 or len(profile.metrics) > 1:
                advice += ", or use --event"
            raise UnsupportedError(
                f"{profiles[0].source} measures {describe_metric(metrics[0])} and {profile.source} "
                f"measures {describe_metric(metric)}, which cannot be added; {advice}"
            )
    unit = select_finest_unit(metric.unit for metric in metrics)
    factors = [int(get_conversion_factor(metric.unit, unit) or 1) for metric in metrics]
    terms = list(zip(metrics, factors, strict=True))
    periods = {metric.period and metric.period * factor for metric, factor in terms}
    merged = next(metric for metric in metrics if metric.unit == unit)._replace(
        total=sum(metric.total * factor for metric, factor in terms),
        estimated=any(metric.estimated for metric in metrics),
        period=periods.pop() if len(periods) == 1 else None,
    )
    return _MergedMetric(merged, indices, factors)


def _merge_stacks(
    profiles: Sequence[ProfileData], metrics: Sequence[_MergedMetric]
) -> tuple[list[Frame], Stacks]:
    """Concatenate the samples of `metrics`, with equal frames, stacks and threads stored once."""
    frames, frame_ids = deduplicate_frames([f for profile in profiles for f in profile.frames])
    thread_interner, stack_interner = Interner[Thread](), StackInterner()
    tables_by_metric: list[list[Samples]] = [[] for _ in metrics]
    stack_id_columns = _intern_stacks(profiles, frame_ids, stack_interner)
    for input_index, stack_ids in enumerate(stack_id_columns):
        stacks = profiles[input_index].stacks
        thread_ids = np.array([thread_interner[thread] for thread in stacks.threads], np.int32)
        for tables, metric in zip(tables_by_metric, metrics, strict=True):
            samples = stacks.samples[metric.indices[input_index]]
            tables.append(
                replace(
                    samples,
                    stack=stack_ids[samples.stack],
                    thread=thread_ids[samples.thread],
                    weight=samples.weight * metric.factors[input_index],
                )
            )
    merged_samples = tuple(map(_concatenate_samples, tables_by_metric))
    return frames, Stacks(*stack_interner.finish(), list(thread_interner), merged_samples)


def _intern_stacks(
    profiles: Sequence[ProfileData], frame_ids: Sequence[int], interner: StackInterner
) -> Iterator[IntArray]:
    """Add the stacks of each of `profiles` to `interner`, and yield their ids.

    `frame_ids` has the new id of each frame of the concatenated `profiles`.
    """
    batch: list[Stacks] = []
    frame_offset = entry_count = 0
    for profile in profiles:
        frame_count = len(profile.frames)
        batch.append(
            profile.stacks.remap_frames(frame_ids[frame_offset : frame_offset + frame_count])
        )
        frame_offset += frame_count
        entry_count += len(batch[-1].frame_ids)
        if entry_count < _MIN_BATCH_ENTRIES and profile is not profiles[-1]:
            continue
        stack_ids = interner.add(
            np.concatenate([stacks.frame_ids for stacks in batch]),
            lengths_to_offsets(np.concatenate([stacks.depths for stacks in batch])),
        )
        yield from np.split(stack_ids, np.cumsum([len(stacks) for stacks in batch[:-1]], dtype=int))
        batch, entry_count = [], 0


def _concatenate_samples(tables: list[Samples]) -> Samples:
    return Samples(
        np.concatenate([samples.stack for samples in tables]),
        np.concatenate([samples.thread for samples in tables]),
        np.concatenate([samples.weight for samples in tables]),
        _concatenate_optional_columns([samples.time for samples in tables]),
        _concatenate_optional_columns([samples.count for samples in tables]),
    )


def _concatenate_optional_columns(columns: list[IntArray | None]) -> IntArray | None:
    """Concatenate `columns`, or return None if any of them is None."""
    arrays = [column for column in columns if column is not None]
    return np.concatenate(arrays) if len(arrays) == len(columns) else None


def _merge_arcs(profiles: Sequence[ProfileData], metric: _MergedMetric) -> tuple[list[Frame], Arcs]:
    """Sum the arcs and costs of `metric` by function."""
    frames: list[Frame] = []
    callers: list[int] = []
    callees: list[int] = []
    arc_call_counts: list[int | None] = []
    function_call_counts: list[int | None] = []
    self_costs: list[float] = []
    total_costs: list[float] = []
    arc_costs: list[float | None] = []
    has_arc_costs = False
    for profile, index, factor in zip(profiles, metric.indices, metric.factors, strict=True):
        assert isinstance(profile.body, Arcs)
        has_arc_costs |= bool(profile.body.costs[0].arc_costs)
        functions, arcs = aggregate_function_arcs(profile.frames, profile.body, index)
        costs = arcs.costs[0]
        callers += [len(frames) + caller for caller in arcs.callers]
        callees += [len(frames) + callee for callee in arcs.callees]
        frames += functions
        arc_call_counts += arcs.arc_call_counts
        function_call_counts += arcs.function_call_counts
        self_costs += [cost * factor for cost in costs.self_costs]
        total_costs += [cost * factor for cost in costs.total_costs or ()]
        arc_costs += [cost and cost * factor for cost in costs.arc_costs or ()]
    functions, function_by_frame = group_functions(frames)
    arcs = Arcs(callers, callees, arc_call_counts, function_call_counts, (ArcCosts(self_costs),))
    if not has_arc_costs:
        # As in gprof, raw counts are summed first and costs are propagated afterwards.
        return functions, regroup_arcs(arcs, function_by_frame, len(functions))
    # Totals of separate runs are additive, so `regroup_arcs` sums them as a second self cost.
    arcs = replace(arcs, costs=(ArcCosts(self_costs), ArcCosts(total_costs)))
    arcs = regroup_arcs(arcs, function_by_frame, len(functions))
    summed_self_costs, summed_totals = (costs.self_costs for costs in arcs.costs)
    return functions, replace(arcs, costs=(ArcCosts(summed_self_costs, summed_totals, arc_costs),))
