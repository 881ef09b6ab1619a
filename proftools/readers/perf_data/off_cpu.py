"""Reconstruction of each thread's waits from a recording's context switches.

A wait starts when a thread is switched out, and ends at the next evidence that it runs. Its stack
is that of the `sched:sched_switch` or `context-switches` sample that was taken at the switch.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from proftools.arrays.columns import make_constant_array, sum_by_group
from proftools.arrays.types import BoolArray, IntArray
from proftools.formats.perf import assign_process_names
from proftools.formats.perf_waits import NO_STACK, add_wait_metrics, find_clock_samples
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.perf.raw_fields import SCHED_SWITCH_EVENT, SchedSwitches
from proftools.perf.samples import ContextSwitches
from proftools.symbols.address_space.task_names import TaskNames

_SWITCH_EVENT = re.compile(rf"(?:{SCHED_SWITCH_EVENT}|context-switches|cs)(?:$|[:/])")
# The low byte of `prev_state` is 0 for a runnable thread. X and Z mark one that has exited.
_STATE_MASK, _EXITED_STATES = 0xFF, 0x30
_MAX_INEXACT_FRACTION = 0.05


class SchedulerLog(NamedTuple):
    """What a recording states about scheduling, apart from its samples."""

    switches: ContextSwitches
    tracepoints: SchedSwitches
    exits: list[tuple[int, int]]
    """The tid and the time of each thread's exit."""
    task_names: TaskNames


class _Kind(IntEnum):
    """The kinds of observation, in the order that they take at equal times."""

    SWITCH_IN = 0
    SAMPLE = 1
    SWITCH_SAMPLE = 2
    BLOCKED = 3
    PREEMPTED = 4
    EXIT = 5


class _Observations(NamedTuple):
    """Columns with one row each time that the state of a thread is known."""

    kind: IntArray
    tid: IntArray
    time: IntArray
    pid: IntArray
    stack: IntArray
    cpu_time: IntArray
    """The period of a clock sample, and otherwise 0."""


def _make_observations(
    kind: ArrayLike,
    tids: IntArray,
    times: IntArray,
    pids: ArrayLike = -1,
    stack_ids: ArrayLike = NO_STACK,
    cpu_times: ArrayLike = 0,
) -> _Observations:
    columns = (kind, tids, times, pids, stack_ids, cpu_times)
    return _Observations(*(np.broadcast_to(c, len(tids)).astype(np.int64) for c in columns))


def add_switch_metrics(profile: ProfileData, log: SchedulerLog) -> ProfileData:
    """Add the off-CPU and wall-clock metrics that `log` and the samples of `profile` imply."""
    if len(log.switches.time) == 0 and _has_skipped_switches(profile):
        return profile.with_notes(
            "off-CPU time is unknown, because only some switches were sampled; "
            "record with --switch-events, and without -F or -c"
        )
    on_cpu = find_clock_samples(profile)
    rows = all_rows = _merge_observations(profile, log)
    if len(log.switches.time) or on_cpu is None:
        # A hardware event can be sampled during a switch, so it must not end the wait.
        rows = _Observations(*(column[all_rows.kind != _Kind.SAMPLE] for column in all_rows))
    starts = np.flatnonzero(np.isin(rows.kind, (_Kind.BLOCKED, _Kind.PREEMPTED)))
    if len(starts) == 0:
        return profile
    # These have an entry after the last row, which also serves as index -1.
    tids, kinds = np.append(rows.tid, -1), np.append(rows.kind, _Kind.EXIT)
    previous_kinds = np.where(tids[starts - 1] == tids[starts], kinds[starts - 1], _Kind.SAMPLE)
    has_end = tids[starts + 1] == tids[starts]
    # A thread that never runs again waits until the recording ends, unless it has exited.
    has_exited = np.isin(tids[starts], rows.tid[rows.kind == _Kind.EXIT])
    is_wait = (previous_kinds != _Kind.EXIT) & (has_end | ~has_exited)
    starts, previous_kinds, has_end = starts[is_wait], previous_kinds[is_wait], has_end[is_wait]
    end_times = np.where(has_end, rows.time.take(starts + 1, mode="clip"), all_rows.time.max())
    durations = end_times - rows.time[starts]
    if not durations.any():
        return profile

    is_inexact = has_end & (kinds[starts + 1] != _Kind.SWITCH_IN)
    if durations[is_inexact].sum() > _MAX_INEXACT_FRACTION * durations.sum():
        advice = "record with --switch-events"
        if on_cpu is None:
            return profile.with_notes(
                f"off-CPU time is unknown, because the ends of the waits are missing; {advice}"
            )
        durations = _subtract_cpu_time(rows, starts, durations, is_inexact)
        profile = profile.with_notes(f"off-CPU time is estimated from the samples; {advice}")
    elif on_cpu is None:
        on_cpu = _convert_cycles_to_time(profile, all_rows, rows.tid[starts], end_times, durations)

    stack_ids = np.where(previous_kinds == _Kind.SWITCH_SAMPLE, rows.stack[starts - 1], NO_STACK)
    if 2 * durations[stack_ids == NO_STACK].sum() > durations.sum():
        profile = profile.with_notes(
            f"most off-CPU time has no stack; record with -g -e {SCHED_SWITCH_EVENT}, "
            "and without -F or -c"
        )
    profile, thread_ids = _intern_threads(profile, rows, starts, log.task_names)
    counts = make_constant_array(1, len(starts))
    waits = Samples(stack_ids, thread_ids, durations, rows.time[starts], counts)
    return add_wait_metrics(profile, waits, rows.kind[starts] == _Kind.PREEMPTED, on_cpu)


def _has_skipped_switches(profile: ProfileData) -> bool:
    """Return whether a `sched:sched_switch` sample of `profile` represents several switches."""
    return any(
        metric.name.startswith(SCHED_SWITCH_EVENT) and samples.total > samples.sample_count
        for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True)
    )


def _merge_observations(profile: ProfileData, log: SchedulerLog) -> _Observations:
    """Return the observations of all threads except the idle task, by tid and then by time."""
    parts = [*_observe_samples(profile), *_observe_switches(log)]
    rows = _Observations(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((rows.kind, rows.time, rows.tid))
    order = order[rows.tid[order] > 0]
    return _Observations(*(column[order] for column in rows))


def _get_task_ids(profile: ProfileData, samples: Samples) -> tuple[IntArray, IntArray]:
    """Return the pid and the tid of each of `samples`."""
    ids = np.array([(thread.pid, thread.tid) for thread in profile.stacks.threads], np.int64)
    return ids[samples.thread, 0], ids[samples.thread, 1]


def _observe_samples(profile: ProfileData) -> Iterator[_Observations]:
    clock_samples = find_clock_samples(profile)
    for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True):
        if samples.time is not None:
            pids, tids = _get_task_ids(profile, samples)
            kind = _Kind.SWITCH_SAMPLE if _SWITCH_EVENT.match(metric.name) else _Kind.SAMPLE
            cpu_times = samples.weight if samples is clock_samples else 0
            yield _make_observations(kind, tids, samples.time, pids, samples.stack, cpu_times)


def _observe_switches(log: SchedulerLog) -> Iterator[_Observations]:
    switches, tracepoints = log.switches, log.tracepoints
    yield _make_observations(_Kind.EXIT, *np.array(log.exits, np.int64).reshape(-1, 2).T)
    if len(switches.time):
        out_kinds = np.where(switches.is_preempted, _Kind.PREEMPTED, _Kind.BLOCKED)
        kinds = np.where(switches.is_switch_out, out_kinds, _Kind.SWITCH_IN)
        yield _make_observations(kinds, switches.tid, switches.time, switches.pid)
        return
    states = tracepoints.previous_state & _STATE_MASK
    kinds = np.select(
        [states == 0, states & _EXITED_STATES != 0], [_Kind.PREEMPTED, _Kind.EXIT], _Kind.BLOCKED
    )
    yield _make_observations(kinds, tracepoints.tid, tracepoints.time)
    # In a container, the tracepoint's thread ids differ from those of the samples.
    is_alive = tracepoints.tid > 0
    global_ids, first_rows = np.unique(tracepoints.previous_pid[is_alive], return_index=True)
    is_known = np.isin(tracepoints.next_pid, global_ids)
    next_rows = first_rows[np.searchsorted(global_ids, tracepoints.next_pid[is_known])]
    next_tids = tracepoints.tid[is_alive][next_rows]
    yield _make_observations(_Kind.SWITCH_IN, next_tids, tracepoints.time[is_known])


def _subtract_cpu_time(
    rows: _Observations, starts: IntArray, durations: IntArray, is_inexact: BoolArray
) -> IntArray:
    """Shorten the inexact `durations`, each of which includes some time on a CPU.

    A thread runs for one period between two clock samples, and waits for the rest of that time.
    """
    clock_rows = np.flatnonzero(rows.cpu_time)
    # Interval `i` is between the clock samples `i - 1` and `i`.
    intervals, interval_count = np.searchsorted(clock_rows, starts), len(clock_rows) + 1
    waited = np.diff(rows.time[clock_rows]) - rows.cpu_time[clock_rows[1:]]
    is_same_thread = np.diff(rows.tid[clock_rows]) == 0
    limits = np.concatenate(([np.inf], np.where(is_same_thread, waited, np.inf), [np.inf]))
    exact_sums = sum_by_group(intervals, durations * ~is_inexact, interval_count)
    inexact_sums = sum_by_group(intervals, durations * is_inexact, interval_count)
    factors = np.clip((limits - exact_sums) / np.maximum(inexact_sums, 1), 0, 1)
    shortened: IntArray = (durations * factors[intervals]).astype(np.int64)
    return np.where(is_inexact, shortened, durations)


def _convert_cycles_to_time(
    profile: ProfileData,
    rows: _Observations,
    wait_tids: IntArray,
    wait_ends: IntArray,
    durations: IntArray,
) -> Samples | None:
    """Distribute each thread's time on a CPU over its cycles samples, if `profile` has those."""
    tables = [
        samples
        for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True)
        if re.search(r"(?:^|/)(?:cpu-)?cycles(?:$|[:/])", metric.name)
    ]
    if not tables:
        return None
    samples = max(tables, key=len)
    tids, first_rows = np.unique(rows.tid, return_index=True)
    end_times = np.maximum.reduceat(rows.time, first_rows)
    wait_threads = np.searchsorted(tids, wait_tids)
    np.maximum.at(end_times, wait_threads, wait_ends)
    run_times = end_times - rows.time[first_rows] - sum_by_group(wait_threads, durations, len(tids))
    samples = samples.take(_get_task_ids(profile, samples)[1] > 0)
    threads = np.searchsorted(tids, _get_task_ids(profile, samples)[1])
    cycles = np.maximum(sum_by_group(threads, samples.weight, len(tids)), 1)
    weights = np.rint(samples.weight * (run_times / cycles)[threads]).astype(np.int64)
    return replace(samples, weight=weights)


def _intern_threads(
    profile: ProfileData, rows: _Observations, starts: IntArray, task_names: TaskNames
) -> tuple[ProfileData, IntArray]:
    """Return the thread id of each of the `starts` rows, adding the threads without samples."""
    tids = rows.tid[starts]
    # A tracepoint has no pid, but it directly follows its own sample.
    pids = np.where(rows.pid[starts] < 0, rows.pid[starts - 1], rows.pid[starts])
    name_ids = task_names.find_name_ids(tids, rows.time[starts])
    _, first_rows, inverse = np.unique(
        tids << 32 | name_ids, return_index=True, return_inverse=True
    )
    threads = [thread._replace(process=None) for thread in profile.stacks.threads]
    id_by_thread = {thread: index for index, thread in enumerate(threads)}
    thread_ids = []
    for row in first_rows.tolist():
        name = task_names.names_by_id[name_ids[row]] or f":{tids[row]}"
        thread = Thread(name, int(pids[row]), int(tids[row]))
        if thread not in id_by_thread:
            id_by_thread[thread] = len(threads)
            threads.append(thread)
        thread_ids.append(id_by_thread[thread])
    body = replace(profile.stacks, threads=assign_process_names(threads))
    return replace(profile, body=body), np.array(thread_ids, np.int32)[inverse]
