"""Division of each thread's lifetime into intervals: running, blocked or runnable."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import mark_run_starts, sum_by_group
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.perf.samples import ContextSwitches
from proftools.record.samples import SampleState, SchedulerReadings
from proftools.record.wall.neighbors import NOT_FOUND, Events, find_following

_EXITED = -1


class SwitchLog(NamedTuple):
    """What is known about the scheduling of the threads from `start_time` to `end_time`."""

    switches: ContextSwitches
    forks: list[tuple[int, int, int]]
    """The pid, the tid and the start time of each new thread."""
    exits: list[tuple[int, int]]
    """The tid and the time of each thread's exit."""
    readings: SchedulerReadings
    start_time: int
    end_time: int


class Intervals(NamedTuple):
    """Columns with one row per interval, ordered by tid and then by time."""

    pid: IntArray
    tid: IntArray
    start: IntArray
    end: IntArray
    state: IntArray
    """RUNNING, BLOCKED or RUNNABLE of `SampleState`."""
    wakeup_latency: IntArray
    """The nanoseconds at the end of a BLOCKED interval that the thread spent on a run queue."""


def build_intervals(log: SwitchLog) -> Intervals:
    """Return the intervals of all threads in `log`."""
    transitions = _list_transitions(log)
    transitions = _sort_transitions(_infer_initial_states(transitions, log), transitions)
    pids, tids, starts, states = transitions
    is_last = np.roll(mark_run_starts(tids), -1)
    ends = np.where(is_last, log.end_time, np.roll(starts, -1))
    # A thread that calls exec takes over the id of its process, and its own id gets no exit record.
    rows = np.flatnonzero(is_last & (states == SampleState.RUNNING))
    readings = log.readings
    last_time_by_tid = dict(zip(readings.tid.tolist(), readings.time.tolist(), strict=True))
    ends[rows] = [last_time_by_tid.get(tid, 0) for tid in tids[rows].tolist()]
    starts, ends = (np.clip(times, log.start_time, log.end_time) for times in (starts, ends))
    rows = np.flatnonzero((states != _EXITED) & (ends > starts))
    intervals = Intervals(
        pids[rows], tids[rows], starts[rows], ends[rows], states[rows], np.zeros_like(rows)
    )
    return intervals._replace(wakeup_latency=_compute_wakeup_latencies(intervals, readings))


def _list_transitions(log: SwitchLog) -> IntArray:
    """Return the pid, the tid, the time and the new state of each record in `log`, as rows."""
    switches = log.switches
    out_states = np.where(switches.is_preempted, SampleState.RUNNABLE, SampleState.BLOCKED)
    states = np.where(switches.is_switch_out, out_states, SampleState.RUNNING)
    others = [
        *((*fork, SampleState.RUNNABLE) for fork in log.forks),
        *((tid, tid, time, _EXITED) for tid, time in log.exits),
    ]
    return _sort_transitions(
        np.array([switches.pid, switches.tid, switches.time, states], np.int64),
        np.array(others, np.int64).reshape(-1, 4).T,
    )


def _sort_transitions(*parts: IntArray) -> IntArray:
    """Merge `parts` by tid and time. A thread with two sets of events repeats each transition."""
    transitions = np.concatenate(parts, axis=1)
    _, tids, times, states = transitions
    order = np.lexsort((times, tids))
    is_change = mark_run_starts(tids[order]) | mark_run_starts(states[order])
    changes: IntArray = transitions[:, order[is_change]]
    return changes


def _infer_initial_states(transitions: IntArray, log: SwitchLog) -> IntArray:
    """Return a transition at time 0 for each thread that is older than the records of `log`."""
    readings = log.readings
    pid_by_tid = dict(zip(readings.tid.tolist(), readings.pid.tolist(), strict=True))
    run_time_by_tid: dict[int, int] = {}
    state_by_tid: dict[int, SampleState] = {}
    # The switch records can end long before the readings and the exits do.
    rows = np.flatnonzero((readings.time <= log.end_time) | mark_run_starts(readings.tid))
    for tid, run_time in zip(
        readings.tid[rows].tolist(), readings.running[rows].tolist(), strict=True
    ):
        has_run = run_time > run_time_by_tid.setdefault(tid, run_time)
        state_by_tid[tid] = SampleState.RUNNING if has_run else SampleState.BLOCKED
    forks = {(tid, time) for _, tid, time in log.forks}
    for pid, tid, time, state in transitions[:, mark_run_starts(transitions[1])].T.tolist():
        pid_by_tid.setdefault(tid, pid)
        if (tid, time) in forks:
            state_by_tid.pop(tid, None)
        elif state == SampleState.RUNNING:
            state_by_tid[tid] = SampleState.BLOCKED
        elif state != _EXITED or time <= log.end_time:
            state_by_tid[tid] = SampleState.RUNNING
    states = [(pid_by_tid[tid], tid, 0, state) for tid, state in state_by_tid.items()]
    columns: IntArray = np.array(states, np.int64).reshape(-1, 4).T
    return columns


def _compute_wakeup_latencies(intervals: Intervals, readings: SchedulerReadings) -> IntArray:
    """Return the run queue time at the end of each of `intervals`.

    No record marks a wakeup, but the kernel adds the run queue time to the thread's total when the
    thread is switched in. An increase between two `readings` that preemptions do not explain is
    divided among the blocked intervals that ended between them.
    """
    latencies: IntArray = np.zeros(len(intervals.tid), np.int64)
    rows = np.flatnonzero(intervals.state != SampleState.RUNNING)
    reading_ids = find_following(
        Events(readings.tid, readings.time), Events(intervals.tid, intervals.end).take(rows)
    )
    rows = rows[reading_ids != NOT_FOUND]
    reading_ids, windows = np.unique(reading_ids[reading_ids != NOT_FOUND], return_inverse=True)
    is_first = mark_run_starts(readings.tid[reading_ids])
    previous_ids = np.where(is_first, np.maximum(reading_ids - 1, 0), np.roll(reading_ids, 1))
    increases = readings.runnable[reading_ids] - readings.runnable[previous_ids]
    increases[readings.tid[reading_ids] != readings.tid[previous_ids]] = 0
    durations = intervals.end[rows] - intervals.start[rows]
    blocked = np.where(intervals.state[rows] == SampleState.BLOCKED, durations, 0)
    preempted_sums = sum_by_group(windows, durations - blocked, len(reading_ids))
    latencies[rows] = _take_from_longest(blocked, windows, increases - preempted_sums)
    return latencies


def _take_from_longest(durations: IntArray, groups: IntArray, totals: IntArray) -> IntArray:
    """Return the excess of `durations` over a cap for each group, which makes its sum `totals`.

    Most wakeups have almost no latency, and a few have a whole timeslice of another thread.
    """
    order = np.lexsort((-durations, groups))
    sorted_groups, offsets = groups[order], lengths_to_offsets(durations[order])
    first_rows = np.searchsorted(sorted_groups, sorted_groups)
    sums, counts = offsets[1:] - offsets[first_rows], np.arange(len(order)) + 1 - first_rows
    caps = np.zeros(len(totals), np.int64)
    np.maximum.at(caps, sorted_groups, (sums - totals[sorted_groups]) // counts)
    excesses: IntArray = np.maximum(durations - caps[groups], 0)
    return excesses
