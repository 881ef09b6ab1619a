"""Attribution of the intervals of each thread to stacks.

The durations are exact. A stack is exact if it was sampled at the context switch or read by a poll
during the wait, and is otherwise inferred from the thread's neighboring stacks.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import mark_run_starts, sum_by_group
from proftools.arrays.ragged import sum_rows
from proftools.arrays.types import IntArray
from proftools.formats.perf_waits import classify_wait_stacks
from proftools.model.frames import group_functions
from proftools.model.profile import ProfileData
from proftools.model.waits import WaitReason
from proftools.record.samples import WAIT_REASONS, SampleState
from proftools.record.state_samples import StateSamples, concatenate_state_samples
from proftools.record.wall.inference import Waits, find_source_waits
from proftools.record.wall.intervals import Intervals
from proftools.record.wall.neighbors import (
    NOT_FOUND,
    Events,
    find_following,
    find_nearest,
    find_preceding,
)

# A thread that runs for less than this between two waits is taken to stay in their common caller.
_MAX_BRIEF_RUN_NS = 250_000
_OTHER_REASON_ID = WAIT_REASONS.index(WaitReason.OTHER)


class StackEvidence(NamedTuple):
    """The stacks of a recording. `period` is the weight of each of `cpu_samples`."""

    cpu_samples: StateSamples
    switch_samples: StateSamples
    """The stacks that the kernel sampled just before a context switch."""
    polled_waits: StateSamples
    period: int
    samples_kernel: bool


def attribute_intervals(
    profile: ProfileData, intervals: Intervals, rows: StateSamples, evidence: StackEvidence
) -> StateSamples:
    """Return weighted samples with the stacks of `profile` that cover all of `intervals`.

    `rows` has one sample with an empty stack for each interval, and is modified.
    """
    attribution = _Attribution(profile, intervals, rows, evidence)
    attribution.assign_observed_stacks()
    attribution.infer_blocked_stacks()
    attribution.infer_runnable_stacks()
    return attribution.build_samples()


class _Attribution:
    """Fills in the stack, the depth and the reason of `rows`, one for each of `intervals`."""

    def __init__(
        self,
        profile: ProfileData,
        intervals: Intervals,
        rows: StateSamples,
        evidence: StackEvidence,
    ) -> None:
        self._profile, self._intervals, self._rows = profile, intervals, rows
        self._evidence = evidence
        self._starts = Events(intervals.tid, intervals.start)
        self._durations = intervals.end - intervals.start - intervals.wakeup_latency
        self._is_blocked = intervals.state == SampleState.BLOCKED
        self._is_running = intervals.state == SampleState.RUNNING
        self._has_stack = np.zeros(len(intervals.tid), bool)
        is_user_frame = np.array([frame.kind != "kernel" for frame in profile.frames], bool)
        stacks = profile.stacks
        self._user_depths = sum_rows(is_user_frame[stacks.frame_ids], stacks.offsets)

    def _set_stacks(self, indices: IntArray, stack_ids: IntArray, depths: IntArray) -> None:
        self._rows.stack[indices], self._rows.depth[indices] = stack_ids, depths
        self._has_stack[indices] = True

    def assign_observed_stacks(self) -> None:
        """Give each wait the stack from its context switch, or else from a poll."""
        rows, polled = self._rows, self._evidence.polled_waits
        indices = find_preceding(self._starts, Events(polled.tid, polled.time))
        is_valid = (indices != NOT_FOUND) & self._is_blocked[indices]
        indices, polled = indices[is_valid], polled.take(is_valid)
        self._set_stacks(indices, polled.stack, polled.depth)
        rows.reason[indices] = polled.reason

        samples = self._evidence.switch_samples
        indices = find_following(self._starts, Events(samples.tid, samples.time))
        is_valid = (indices != NOT_FOUND) & ~self._is_running[indices]
        indices, stack_ids = indices[is_valid], samples.stack[is_valid]
        self._set_stacks(indices, stack_ids, self._user_depths[stack_ids])
        self._classify_switch_stacks(indices[self._is_blocked[indices]])

    def _classify_switch_stacks(self, indices: IntArray) -> None:
        """Set the reasons of the blocked intervals at `indices`, whose stacks have kernel frames.

        A poll sees the system call's arguments, so its reason for the same stack takes precedence.
        """
        rows = self._rows
        events = Events(rows.stack[indices], self._intervals.start[indices])
        is_known = rows.reason[indices] != _OTHER_REASON_ID
        known_indices = indices[is_known]
        sources = find_nearest(events.take(is_known), events)
        stack_ids, inverse = np.unique(events.group, return_inverse=True)
        reasons = classify_wait_stacks(self._profile, stack_ids)
        reason_ids = np.array(list(map(WAIT_REASONS.index, reasons)), np.int64)[inverse]
        source_indices = known_indices[sources[sources != NOT_FOUND]]
        reason_ids[sources != NOT_FOUND] = rows.reason[source_indices]
        rows.reason[indices] = reason_ids

    def infer_blocked_stacks(self) -> None:
        """Give each unobserved wait the stack and the reason of an observed one."""
        rows, indices = self._rows, np.flatnonzero(self._is_blocked)
        columns = *self._starts, self._durations, rows.stack, self._has_stack
        sources = find_source_waits(
            Waits(*(column[indices] for column in columns)), self._evidence.period
        )
        indices, sources = indices[sources != NOT_FOUND], indices[sources[sources != NOT_FOUND]]
        self._set_stacks(indices, rows.stack[sources], rows.depth[sources])
        rows.reason[indices] = rows.reason[sources]

    def infer_runnable_stacks(self) -> None:
        """Give stacks to the preempted intervals without one, and to the unsampled CPU time."""
        rows, cpu_samples = self._rows, self._evidence.cpu_samples
        rows.state[self._is_running] = SampleState.IN_KERNEL
        self._durations[self._is_running] = self._compute_unsampled_times()[self._is_running]
        self._assign_common_callers()
        is_pending = ~self._is_blocked & ~self._has_stack & (self._durations > 0)
        # The first interval of a new thread precedes all of its code.
        is_pending &= self._is_running | ~mark_run_starts(self._intervals.tid)
        if self._evidence.samples_kernel:
            rows.state[is_pending & self._is_running] = SampleState.UNSAMPLED
        else:
            # The kernel drops its own samples, which the nearest user-mode one does not represent.
            is_pending &= ~self._is_running
        indices = np.flatnonzero(is_pending)
        sources = find_nearest(
            Events(cpu_samples.tid, cpu_samples.time), self._starts.take(indices)
        )
        indices = indices[sources != NOT_FOUND]
        stack_ids = cpu_samples.stack[sources[sources != NOT_FOUND]]
        full_depths, user_depths = self._profile.stacks.depths, self._user_depths
        depths = np.where(self._is_running[indices], full_depths[stack_ids], user_depths[stack_ids])
        self._set_stacks(indices, stack_ids, depths)

    def _compute_unsampled_times(self) -> IntArray:
        """Return for each interval the CPU time that no CPU sample represents."""
        cpu_samples, tids = self._evidence.cpu_samples, self._intervals.tid
        running_indices = np.flatnonzero(self._is_running)
        sources = find_preceding(
            self._starts.take(running_indices), Events(cpu_samples.tid, cpu_samples.time)
        )
        sampled_indices = running_indices[sources[sources != NOT_FOUND]]
        sample_counts = np.bincount(sampled_indices, minlength=len(tids))
        times: IntArray = self._durations * self._is_running - sample_counts * self._evidence.period
        for start, end in pairwise([*np.flatnonzero(mark_run_starts(tids)).tolist(), len(tids)]):
            # A sample also represents time in earlier intervals, so only a lasting deficit counts.
            deficits = np.minimum.accumulate(np.cumsum(times[start:end])[::-1])[::-1]
            times[start:end] = np.diff(np.maximum(deficits, 0), prepend=0)
        return times

    def _assign_common_callers(self) -> None:
        """Give each interval in a brief run the callers that the two waits around it share."""
        rows, intervals = self._rows, self._intervals
        indices = np.flatnonzero(~self._is_blocked & ~self._has_stack & (self._durations > 0))
        waits = np.flatnonzero(self._is_blocked)
        positions = np.searchsorted(waits, indices)
        is_enclosed = (positions > 0) & (positions < len(waits))
        indices, positions = indices[is_enclosed], positions[is_enclosed]
        previous, following = waits[positions - 1], waits[positions]
        run_times = np.cumsum((intervals.end - intervals.start) * self._is_running)
        is_brief = run_times[following] - run_times[previous] < _MAX_BRIEF_RUN_NS
        is_brief &= intervals.tid[previous] == intervals.tid[following]
        indices, previous, following = indices[is_brief], previous[is_brief], following[is_brief]
        depths = _count_common_functions(self._profile, rows.stack[previous], rows.stack[following])
        depths = np.minimum(depths, rows.depth[previous])
        self._set_stacks(indices, rows.stack[previous], depths)

    def _limit_cpu_samples(self) -> StateSamples:
        """Return the CPU samples, scaled down in each thread where they exceed its running time.

        The sampling clock also runs during a context switch, which the records count as waiting.
        """
        samples, intervals = self._evidence.cpu_samples, self._intervals
        tids, inverse = np.unique(np.append(samples.tid, intervals.tid), return_inverse=True)
        sample_threads, interval_threads = np.split(inverse, [len(samples.tid)])
        run_times = (intervals.end - intervals.start) * self._is_running
        run_totals = sum_by_group(interval_threads, run_times, len(tids))
        sampled_totals = sum_by_group(sample_threads, samples.weight, len(tids))
        factors = np.minimum(run_totals / np.maximum(sampled_totals, 1), 1)
        return samples._replace(weight=(samples.weight * factors[sample_threads]).astype(np.int64))

    def build_samples(self) -> StateSamples:
        """Return the CPU samples and the intervals, each with the time at which it ends."""
        latencies, ends = self._intervals.wakeup_latency, self._intervals.end
        rows = self._rows._replace(time=ends - latencies, weight=self._durations)
        wakeups = rows._replace(
            state=np.full_like(rows.state, SampleState.RUNNABLE), time=ends, weight=latencies
        )
        parts = (self._limit_cpu_samples(), rows, wakeups)
        return concatenate_state_samples([part.take(part.weight > 0) for part in parts])


def _count_common_functions(
    profile: ProfileData, first_ids: IntArray, second_ids: IntArray
) -> IntArray:
    """Return the number of leading functions that each pair of stacks of `profile` shares."""
    stacks = profile.stacks
    functions = np.array(group_functions(profile.frames)[1], np.int32)[stacks.frame_ids]
    pairs, inverse = np.unique(
        first_ids.astype(np.int64) * len(stacks) + second_ids, return_inverse=True
    )
    offsets, depths = stacks.offsets.tolist(), stacks.depths.tolist()
    counts = []
    for pair in pairs.tolist():
        first_id, second_id = divmod(pair, len(stacks))
        depth = min(depths[first_id], depths[second_id])
        first, second = (functions[offsets[index] :][:depth] for index in (first_id, second_id))
        counts.append(np.logical_and.accumulate(first == second).sum())
    common_counts: IntArray = np.array(counts, np.int64)[inverse]
    return common_counts
