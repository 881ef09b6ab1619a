"""Filters on the process, thread, labels and timestamp of a sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from proftools.analysis.filters.matching import search_texts, suggest_names
from proftools.analysis.filters.time_range import TimeSpec, resolve_time_range
from proftools.analysis.labels import match_labels
from proftools.arrays.types import BoolArray
from proftools.errors import UnsupportedError
from proftools.model.memory import is_memory_metric
from proftools.model.profile import Counter, ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.model.units import format_weight


def select_threads(
    profile: ProfileData, label: Literal["process", "thread"], values: Sequence[str]
) -> tuple[ProfileData, list[str]]:
    """Keep the samples whose `label` matches one of `values`, which are ids, names or patterns.

    Also return a message for each value without a match.
    """
    threads = profile.stacks.threads
    if all(thread._replace(labels=()) == Thread() for thread in threads):
        raise UnsupportedError(
            f"--{label} needs samples that name their {label}, and {profile.source} has none; "
            "where the name is the outermost frame, as in folded stacks, use --focus"
        )
    if label == "process":
        names = [thread.process or thread.name or "" for thread in threads]
        task_ids = [thread.pid for thread in threads]
    else:
        names = [thread.name or "" for thread in threads]
        task_ids = [thread.tid for thread in threads]
    thread_mask, messages = np.zeros(len(threads), bool), []
    for value in values:
        if value.isdecimal():
            tasks = zip(task_ids, names, strict=True)
            matches = [value in (str(task_id), name) for task_id, name in tasks]
        else:
            matched_names = {value} & set(names) or search_texts(set(names) - {""}, value)
            matches = [name in matched_names for name in names]
        thread_mask |= matches
        if not any(matches):
            advice = "prof-top --info lists them"
            if not value.isdecimal():
                advice = suggest_names(value, names, advice)
            elif all(task_id is None for task_id in task_ids):
                advice = "it has no such ids: use a name, or perf script -F +pid,+tid"
            messages.append(f"--{label} {value} matches no {label} in {profile.source}; {advice}")
    return _select_samples(profile, lambda samples: thread_mask[samples.thread]), messages


def select_labels(profile: ProfileData, selectors: Sequence[str]) -> tuple[ProfileData, list[str]]:
    """Keep the samples that match `selectors`. Also return a message for each without a match."""
    thread_mask, messages = match_labels(profile, selectors)
    return _select_samples(profile, lambda samples: thread_mask[samples.thread]), messages


def find_time_span(profile: ProfileData) -> tuple[int, int] | None:
    """Return the first and the last timestamp of all metrics, or None without timestamps."""
    columns = [
        samples.time
        for samples in profile.stacks.samples
        if samples.time is not None and len(samples)
    ]
    if not columns:
        return None
    return min(int(times.min()) for times in columns), max(int(times.max()) for times in columns)


def select_time_range(profile: ProfileData, spec: TimeSpec) -> tuple[ProfileData, list[str]]:
    """Keep the samples, counter values and marks in the range `spec`.

    Also return a message if the range contains no samples.
    """
    span = find_time_span(profile)
    if span is not None and profile.samples.time is None and is_memory_metric(profile.metric):
        raise UnsupportedError(
            f"--time does not apply to {profile.metric.name}, which is the state at one moment; "
            "add --event allocated"
        )
    if span is None or profile.samples.time is None:
        raise UnsupportedError(
            f"--time needs samples with timestamps, and {profile.source} has none; "
            "use the original recording"
        )
    first_time, last_time = span
    start, end = resolve_time_range(spec, first_time, last_time)
    # Counters and marks may extend beyond the samples, and an open end keeps those too.
    open_start = start if start > first_time else -np.inf
    open_end = end if end <= last_time else np.inf

    def match_samples(samples: Samples) -> BoolArray:
        if samples.time is None:
            return np.zeros(len(samples), bool)
        return (samples.time >= start) & (samples.time < end)

    def clip_counter(counter: Counter) -> Counter:
        indices = [i for i, time in enumerate(counter.times) if open_start <= time < open_end]
        return counter._replace(
            times=[counter.times[i] for i in indices], values=[counter.values[i] for i in indices]
        )

    marks = tuple(
        mark
        for mark in profile.marks
        if mark.start < open_end and mark.start + mark.duration >= open_start
    )
    counters = tuple(map(clip_counter, profile.counters))
    profile = replace(_select_samples(profile, match_samples), counters=counters, marks=marks)
    if len(profile.samples):
        return profile, []
    duration = format_weight(last_time - first_time, "nanoseconds")
    return profile, [f"--time {spec} contains no samples; {profile.source} lasts {duration}"]


def _select_samples(
    profile: ProfileData, build_mask: Callable[[Samples], BoolArray]
) -> ProfileData:
    """Keep, for every metric, the samples for which `build_mask` is true."""
    tables = tuple(samples.take(build_mask(samples)) for samples in profile.stacks.samples)
    return replace(profile, body=replace(profile.stacks, samples=tables))
