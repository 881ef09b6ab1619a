"""The summary of a profile: its events, processes, threads and metadata."""

from dataclasses import replace
from typing import TypedDict

from proftools.graph.costs import compute_costs, compute_filtered_totals
from proftools.model.build_ids import BUILD_IDS_KEY
from proftools.model.profile import ProfileData
from proftools.model.units import Unit, compute_percentage
lazy from proftools.analysis.filters.samples import find_time_span
lazy from proftools.analysis.labels import remove_labels, sum_label_weights
lazy from proftools.arrays.columns import sum_by_group
lazy from proftools.model.stacks import Thread


class EventRow(TypedDict):
    """A metric. `shown` is true for the active one."""

    name: str
    unit: Unit | None
    total: float
    samples: int | None
    shown: bool


class ProcessRow(TypedDict):
    """A process, with its number of `threads` and its cost in the active metric."""

    pid: int
    name: str | None
    threads: int
    total: float
    samples: int | None


class ThreadRow(TypedDict):
    """A thread, with its cost in the active metric."""

    pid: int | None
    tid: int | None
    name: str | None
    process: str | None
    total: float
    samples: int | None


class LabelRow(TypedDict):
    """A label, with the cost of its samples in the active metric."""

    key: str
    value: str | int
    total: float


class ProfileInfo(TypedDict):
    """The summary of a profile. `duration` is in seconds, and `lost` counts samples."""

    source: str
    format: str
    unit: Unit | None
    total: float
    estimated: bool
    stacks: bool
    samples: int | None
    duration: float | None
    lost: int
    unknown_percent: float
    functions: int
    details: dict[str, str]
    events: list[EventRow]
    processes: list[ProcessRow]
    threads: list[ThreadRow]
    labels: list[LabelRow]


def describe_profile(profile: ProfileData) -> ProfileInfo:
    """Return the summary of `profile`, with processes and threads by descending total."""
    threads = _build_thread_rows(remove_labels(profile)) if profile.has_stacks else []
    costs = compute_costs(profile)
    unsymbolized_cost = sum(
        self_cost
        for frame, self_cost in zip(costs.functions, costs.self_costs, strict=True)
        if not frame.is_symbolized
    )
    return ProfileInfo(
        source=profile.source,
        format=profile.format,
        unit=profile.metric.unit,
        total=profile.metric.total,
        estimated=profile.metric.estimated,
        stacks=profile.has_stacks,
        samples=profile.sample_count,
        duration=compute_duration_seconds(profile),
        lost=profile.lost_sample_count,
        unknown_percent=compute_percentage(unsymbolized_cost, sum(costs.self_costs)),
        functions=sum(frame.kind != "elided" for frame in costs.functions),
        details={key: value for key, value in profile.metadata.items() if key != BUILD_IDS_KEY},
        events=_build_event_rows(profile),
        processes=_build_process_rows(threads),
        threads=threads,
        labels=_build_label_rows(profile) if profile.has_stacks else [],
    )


def _build_label_rows(profile: ProfileData) -> list[LabelRow]:
    """Return the labels of `profile` by key, and then by descending total."""
    rows = [
        LabelRow(key=label.key, value=label.value, total=total)
        for label, total in sum_label_weights(profile).items()
    ]
    return sorted(rows, key=lambda row: (row["key"], -row["total"], str(row["value"])))


def compute_duration_seconds(profile: ProfileData) -> float | None:
    """Return the time from the first to the last sample of `profile`, in any event, if known."""
    span = find_time_span(profile) if profile.has_stacks else None
    if span is None:
        return None
    first_time, last_time = span
    return (last_time - first_time) / 1e9


def _build_event_rows(profile: ProfileData) -> list[EventRow]:
    if profile.has_stacks:
        # The sample counts are filtered, so the totals must be too.
        totals = compute_filtered_totals(profile)
    else:
        totals = [metric.total for metric in profile.metrics]
    return [
        EventRow(
            name=metric.name,
            unit=metric.unit,
            total=totals[index],
            samples=replace(profile, metric_index=index).sample_count,
            shown=index == profile.metric_index,
        )
        for index, metric in enumerate(profile.metrics)
    ]


def _build_thread_rows(profile: ProfileData) -> list[ThreadRow]:
    samples, threads = profile.samples, profile.stacks.threads
    totals = profile.stacks.sum_thread_weights(profile.metric_index).tolist()
    sample_counts: list[int | None] = [None] * len(threads)
    if samples.count is not None:
        sample_counts = sum_by_group(samples.thread, samples.count, len(threads)).tolist()
    rows = [
        ThreadRow(
            pid=thread.pid,
            tid=thread.tid,
            name=thread.name,
            process=thread.process,
            total=total,
            samples=sample_count,
        )
        for thread, total, sample_count in zip(threads, totals, sample_counts, strict=True)
        if (total or sample_count) and thread != Thread()
    ]
    return sorted(rows, key=lambda row: -row["total"])


def _build_process_rows(thread_rows: list[ThreadRow]) -> list[ProcessRow]:
    threads_by_pid: dict[int, list[ThreadRow]] = {}
    for thread in thread_rows:
        if thread["pid"] is not None:
            threads_by_pid.setdefault(thread["pid"], []).append(thread)
    rows = []
    for pid, threads in threads_by_pid.items():
        sample_count = None
        if threads[0]["samples"] is not None:
            sample_count = sum(thread["samples"] or 0 for thread in threads)
        rows.append(
            ProcessRow(
                pid=pid,
                name=threads[0]["process"] or threads[0]["name"],
                threads=len({thread["tid"] for thread in threads}),
                total=sum(thread["total"] for thread in threads),
                samples=sample_count,
            )
        )
    return sorted(rows, key=lambda row: -row["total"])
