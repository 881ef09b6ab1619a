"""Conventions for perf's events and threads, shared by the readers of its text and its records."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proftools.model.profile import Metric, ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples, Thread
from proftools.model.units import Unit

OFF_CPU_EVENT = "offcpu-time"
"""The event of `perf record --off-cpu`, whose period is nanoseconds asleep."""


def is_clock_event(name: str) -> bool:
    """Return whether the event `name` measures time on a CPU."""
    return re.match(r"(?:cpu|task)-clock\b", name) is not None


def build_event_metric(name: str, samples: Samples, has_period: bool) -> Metric:
    """Return the metric of the event `name`. Without `has_period`, its unit is samples."""
    if not has_period:
        return Metric(name, "samples", samples.total)
    is_time = is_clock_event(name) or name.partition(":")[0] == OFF_CPU_EVENT
    return Metric(name, "nanoseconds" if is_time else "events", samples.total)


def append_metric(
    profile: ProfileData, name: str, unit: Unit | None, samples: Samples
) -> ProfileData:
    """Return `profile` with one more metric, whose `samples` refer to its stacks and threads."""
    body = replace(profile.stacks, samples=(*profile.stacks.samples, samples))
    metrics = (*profile.metrics, Metric(name, unit, samples.total))
    return replace(profile, metrics=metrics, body=body)


def concatenate_samples(tables: Sequence[Samples]) -> Samples:
    """Return the rows of all `tables`, in time order if all of them have times."""
    times = [table.time for table in tables if table.time is not None]
    counts = [table.count for table in tables if table.count is not None]
    samples = Samples(
        np.concatenate([table.stack for table in tables]),
        np.concatenate([table.thread for table in tables]),
        promote_on_overflow(np.concatenate([table.weight for table in tables])),
        np.concatenate(times) if len(times) == len(tables) else None,
        np.concatenate(counts) if len(counts) == len(tables) else None,
    )
    if samples.time is None:
        return samples
    return samples.take(np.argsort(samples.time, kind="stable"))


def select_default_event(samples: Sequence[Samples]) -> int:
    """Return the index in `samples` of the event with the most samples, the first on a tie."""
    return max(range(len(samples)), key=lambda event_index: samples[event_index].sample_count)


def assign_process_names(threads: Sequence[Thread]) -> list[Thread]:
    """Return `threads` with each process named after the last name of its main thread."""
    name_by_pid = {thread.pid: thread.name for thread in threads if thread.pid == thread.tid}
    named_threads = []
    for thread in threads:
        if thread.pid == thread.tid:
            process_name = thread.name
        else:
            process_name = name_by_pid.get(thread.pid, thread.name)
        named_threads.append(thread._replace(process=process_name))
    return named_threads
