"""Continuation of the exact intervals with estimates, after the switch records were disabled."""

import numpy as np

from proftools.arrays.columns import iterate_groups, sum_by_group
from proftools.arrays.types import IntArray
from proftools.record.samples import SampleState, SchedulerReadings
from proftools.record.state_samples import StateSamples, concatenate_state_samples
from proftools.record.wall.neighbors import NOT_FOUND, Events, find_nearest, find_preceding


def append_estimates(
    exact: StateSamples, estimates: StateSamples, readings: SchedulerReadings, cutoff_time: int
) -> StateSamples:
    """Return `exact`, which ends at `cutoff_time`, and the part of `estimates` after that time.

    The time of each row is its end, and `estimates` covers the whole recording. The waits of
    `exact` that have no stack get one from `estimates`.
    """
    observed = estimates.take((estimates.state == SampleState.BLOCKED) & (estimates.depth > 0))
    _copy_wait_stacks(observed, exact)
    remaining_times = np.maximum(estimates.time - cutoff_time, 0)
    weights = np.minimum(estimates.weight, remaining_times)
    # A row of kernel time is a sum over threads, so only its total can be divided at the cutoff.
    is_kernel = estimates.state == SampleState.IN_KERNEL
    kernel_weights = np.where(remaining_times > 0, estimates.weight, 0)[is_kernel]
    exact_kernel_time = exact.weight[exact.state == SampleState.IN_KERNEL].sum()
    missing_time = max(0, estimates.weight[is_kernel].sum() - exact_kernel_time)
    weights[is_kernel] = kernel_weights * min(1, missing_time / max(1, kernel_weights.sum()))
    later = estimates._replace(weight=weights).take(weights > 0)
    blocked_totals = readings.time - readings.running - readings.runnable
    for state, totals in (
        (SampleState.BLOCKED, blocked_totals),
        (SampleState.RUNNABLE, readings.runnable),
    ):
        targets, increases = _compute_increases(readings, totals, cutoff_time)
        later = _scale_state(later, exact.take(exact.state == state), state, targets, increases)
    return concatenate_state_samples([exact, later.take(later.weight > 0)])


def _copy_wait_stacks(observed: StateSamples, samples: StateSamples) -> None:
    """Give each wait in `samples` without a stack that of the nearest one in `observed`."""
    rows = np.flatnonzero((samples.state == SampleState.BLOCKED) & (samples.depth == 0))
    sources = find_nearest(
        Events(observed.tid, observed.time), Events(samples.tid, samples.time).take(rows)
    )
    rows, matches = rows[sources != NOT_FOUND], observed.take(sources[sources != NOT_FOUND])
    samples.stack[rows], samples.depth[rows] = matches.stack, matches.depth
    samples.reason[rows] = matches.reason


def _compute_increases(
    readings: SchedulerReadings, totals: IntArray, cutoff_time: int
) -> tuple[Events, IntArray]:
    """Return each thread's last reading, and the increase of its `totals` from `cutoff_time` on.

    A thread is omitted unless it has readings on both sides of that time.
    """
    last_rows, increases = [], []
    for _, rows in iterate_groups(readings.tid):
        times = readings.time[rows]
        if times[0] <= cutoff_time < times[-1]:
            last_rows.append(rows[-1])
            increases.append(totals[rows[-1]] - np.interp(cutoff_time, times, totals[rows]))
    last_readings = Events(readings.tid, readings.time).take(np.array(last_rows, np.int64))
    return last_readings, np.maximum(np.array(increases, np.int64), 0)


def _scale_state(
    samples: StateSamples,
    earlier: StateSamples,
    state: SampleState,
    targets: Events,
    totals: IntArray,
) -> StateSamples:
    """Return `samples`, with the time in `state` of each thread in `targets` scaled to `totals`.

    Polls can miss all very short waits. The thread's last row in `earlier` then gets the time.
    """
    sources = find_preceding(Events(earlier.tid, earlier.time), targets)
    times = targets.time[sources != NOT_FOUND]
    defaults = earlier.take(sources[sources != NOT_FOUND])
    defaults = defaults._replace(time=times, weight=np.ones_like(times))
    samples = concatenate_state_samples([samples, defaults])
    rows = np.flatnonzero((samples.state == state) & np.isin(samples.tid, targets.group))
    indices = np.searchsorted(targets.group, samples.tid[rows])
    sums = sum_by_group(indices, samples.weight[rows], len(totals))
    samples.weight[rows] = np.rint(samples.weight[rows] * (totals / np.maximum(sums, 1))[indices])
    return samples
