"""Assembly of perf event samples and polled samples into one symbolized profile."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.arrays.ragged import lengths_to_offsets, sum_rows
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.build_ids import encode_build_ids
from proftools.model.frames import TRUNCATED_ROOT
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import build_stacks_from_lists
from proftools.model.units import compute_percentage
from proftools.model.waits import WaitReason
from proftools.perf.attr import TID, TIME
from proftools.perf.decoder import RecordDecoder
from proftools.perf.samples import RawSamples, Recording
from proftools.perf.stack_copies import build_depth_limit_notes, build_truncation_notes
from proftools.perf.symbolize import build_profile
from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux.perf_event import CPU_CLOCK, AttrFlag, PerfEventAttr
from proftools.record.live_modules import LiveModules
from proftools.record.options import COARSE_PERIOD_FACTOR, RecordOptions
from proftools.record.perf_events.sampler import PerfSampler
from proftools.record.samples import WAIT_REASONS, SampleLog, SampleState
from proftools.record.state_samples import (
    StateSamples,
    append_state_frames,
    concatenate_state_samples,
)
from proftools.record.wall.attribution import StackEvidence, attribute_intervals
from proftools.record.wall.cutoff import append_estimates
from proftools.record.wall.intervals import Intervals, SwitchLog, build_intervals
from proftools.record.wall.neighbors import NOT_FOUND, Events, find_following, find_preceding
from proftools.record.wall.resampling import resample_profile, split_rows_over_time

# Idle threads have samples too, so a larger wall-clock capture gets a longer default period.
_MAX_FINE_SAMPLE_COUNT = 100_000
_CPU_EVENT_INDEX, _SWITCH_EVENT_INDEX = 0, 1


class _RawPart(NamedTuple):
    """Samples that are not yet symbolized, with the `state` and the `reason` id of each or all."""

    samples: RawSamples
    state: IntArray | int = SampleState.RUNNING
    reason: IntArray | int = WAIT_REASONS.index(WaitReason.OTHER)


class ProfileBuilder:
    """Merges the samples of `decoder` and `log`, and symbolizes them with `modules`.

    `perf` is the sampler that supplied the records of `decoder`, if there is one.
    """

    def __init__(
        self,
        options: RecordOptions,
        decoder: RecordDecoder,
        log: SampleLog,
        modules: LiveModules,
        perf: PerfSampler | None,
    ) -> None:
        self._options, self._log, self._modules, self._perf = options, log, modules, perf
        # The log's callchains enter the decoder's table as the samples of an additional event.
        attr = PerfEventAttr(
            TYPE_SOFTWARE, CPU_CLOCK, AttrFlag.SAMPLE_ID_ALL, log.period, TID | TIME
        )
        decoder.add_samples(decoder.add_event(attr.pack()), list(log.callchains), 0, 0, 0, 0)
        self._recording: Recording = decoder.finish()
        self._exits = decoder.sideband.exits
        # Until a command's first mapping, its execve is freeing the memory of the forked recorder.
        self._start_time = max(modules.first_mapping_time or 0, perf.start_time if perf else 0)

    def build_profile(self) -> ProfileData:
        """Return the profile, with notes on its stacks."""
        event, period = self._options.sampling_event, self._log.period
        metric = Metric(
            "wall-clock" if self._options.wall else event.name,
            "nanoseconds" if event.is_clock else "events",
            total=0,
            period=period,
        )
        intervals = self._build_intervals()
        parts = self._list_interval_parts(intervals) if intervals else []
        if not intervals or (self._perf and self._perf.switch_cutoff_time):
            parts += self._list_estimate_parts()
        if not any(len(part.samples.time) for part in parts):
            lost_count = self._recording.lost_sample_count
            body = build_stacks_from_lists([], [])
            return ProfileData([], (metric,), body, lost_sample_count=lost_count)
        symbolized, tables = self._symbolize_parts(parts)
        profile = append_state_frames(
            symbolized, self._combine_tables(symbolized, tables, intervals)
        )
        samples = replace(profile.samples, count=profile.samples.weight // period)
        if self._options.wall:
            if self._options.frequency is None and samples.total > _MAX_FINE_SAMPLE_COUNT * period:
                period *= COARSE_PERIOD_FACTOR
            samples = resample_profile(profile, period)
        body = replace(profile.stacks, samples=(split_rows_over_time(samples, period),))
        metrics = (metric._replace(total=samples.total, period=period),)
        profile = replace(profile, metrics=metrics, body=body)
        notes = (
            *_build_truncation_notes(profile),
            *_build_depth_notes(symbolized, self._perf.max_frames if self._perf else None),
            *self._modules.symbolizer.notes,
        )
        metadata = encode_build_ids(self._modules.symbolizer.build_ids)
        return replace(profile, notes=notes, metadata=metadata)

    def _build_intervals(self) -> Intervals | None:
        """Return the intervals of all threads, or None without a complete set of switch records."""
        if not (self._perf and self._perf.has_all_switches):
            return None
        log = SwitchLog(
            self._recording.context_switches,
            self._perf.forks,
            self._exits,
            self._log.get_readings(),
            self._start_time,
            self._perf.switch_end_time,
        )
        intervals = build_intervals(log)
        return intervals if len(intervals.tid) else None

    def _get_event_samples(self, index: int) -> RawSamples:
        """Return the samples of the perf event at `index`, or none if it was not opened."""
        *sampled_events, log_event = self._recording.events
        if index >= len(sampled_events):
            return log_event.samples.take(slice(0))
        samples = sampled_events[index].samples
        return samples.take(np.flatnonzero(samples.time >= self._start_time))

    def _convert_log_columns(self, columns: IntArray) -> _RawPart:
        """Return the part for `columns`, which have the layout of `SampleLog.get_samples`."""
        states, pids, tids, times, counts, logged_ids, reason_ids = columns
        callchain_ids = self._recording.events[-1].samples.callchain[logged_ids]
        # The empty callchain has id 0.
        samples = RawSamples(
            callchain_ids, pids, tids, times, counts * self._log.period, logged_ids > 0
        )
        return _RawPart(samples, states, reason_ids)

    def _list_estimate_parts(self) -> list[_RawPart]:
        """Return the CPU samples, and the samples that polls have estimated."""
        return [
            _RawPart(self._get_event_samples(_CPU_EVENT_INDEX)),
            self._convert_log_columns(self._log.get_samples()),
        ]

    def _list_interval_parts(self, intervals: Intervals) -> list[_RawPart]:
        """Return the CPU samples, switch samples, polled waits and a sample for each interval."""
        zeros = np.zeros_like(intervals.start)
        reason_ids = zeros + WAIT_REASONS.index(WaitReason.OTHER)
        state, pid, tid, start = intervals.state, intervals.pid, intervals.tid, intervals.start
        return [
            _RawPart(self._get_event_samples(_CPU_EVENT_INDEX)),
            _RawPart(self._get_event_samples(_SWITCH_EVENT_INDEX)),
            self._convert_log_columns(self._log.get_polled_waits()),
            self._convert_log_columns(np.array([state, pid, tid, start, zeros, zeros, reason_ids])),
        ]

    def _combine_tables(
        self, profile: ProfileData, tables: list[StateSamples], intervals: Intervals | None
    ) -> StateSamples:
        """Return the weighted samples for `tables`, which are the symbolized parts."""
        if not (self._perf and intervals):
            return _assign_runnable_stacks(concatenate_state_samples(tables))
        cpu_samples, switch_samples, polled_waits, rows, *estimate_tables = tables
        end_time = self._perf.switch_end_time
        evidence = StackEvidence(
            cpu_samples.take(cpu_samples.time <= end_time),
            switch_samples,
            polled_waits.take(polled_waits.time <= end_time),
            self._log.period,
            self._perf.samples_kernel,
        )
        exact = attribute_intervals(profile, intervals, rows, evidence)
        if not estimate_tables:
            return exact
        estimates = _assign_runnable_stacks(concatenate_state_samples(estimate_tables))
        return append_estimates(exact, estimates, self._log.get_readings(), end_time)

    def _symbolize_parts(self, parts: list[_RawPart]) -> tuple[ProfileData, list[StateSamples]]:
        """Return a profile with the stacks of `parts`, and the samples of each part."""
        log_event = self._recording.events[-1]
        tables = [part.samples for part in parts]
        raw = RawSamples(
            *(
                np.concatenate(columns, dtype=template.dtype)
                for template, *columns in zip(log_event.samples, *tables, strict=True)
            )
        )
        tids = raw.tid.astype(np.int64)
        recording = replace(self._recording, events=[log_event._replace(samples=raw)])
        profile = build_profile(recording, self._modules.symbolizer, self._modules.get_module)
        stack_ids, thread_ids = profile.samples.stack, profile.samples.thread
        depths = profile.stacks.depths[stack_ids]
        offsets = lengths_to_offsets(np.array([len(table.time) for table in tables]))
        return profile, [
            StateSamples(
                stack_ids[start:end].copy(),
                depths[start:end],
                np.full(end - start, part.state, np.int8),
                np.full(end - start, part.reason, np.int8),
                thread_ids[start:end],
                tids[start:end],
                raw.time[start:end],
                raw.weight[start:end],
            )
            for part, (start, end) in zip(parts, pairwise(offsets.tolist()), strict=True)
        ]


def _assign_runnable_stacks(samples: StateSamples) -> StateSamples:
    """Give each RUNNABLE sample without a stack its thread's previous stack, or else the next."""
    events, with_stack = Events(samples.tid, samples.time), np.flatnonzero(samples.depth)
    for find_source in (find_preceding, find_following):
        rows = np.flatnonzero((samples.state == SampleState.RUNNABLE) & (samples.depth == 0))
        sources = find_source(events.take(with_stack), events.take(rows))
        rows, sources = rows[sources != NOT_FOUND], sources[sources != NOT_FOUND]
        sources = with_stack[sources]
        samples.stack[rows], samples.depth[rows] = samples.stack[sources], samples.depth[sources]
    return samples


def _build_truncation_notes(profile: ProfileData) -> list[str]:
    """Return a note on the weight of the truncated stacks in `profile`."""
    if TRUNCATED_ROOT not in profile.frames:
        return []
    stacks = profile.stacks
    is_truncated = stacks.depths > 0
    root_ids = stacks.frame_ids[stacks.offsets[:-1][is_truncated]]
    is_truncated[is_truncated] = root_ids == profile.frames.index(TRUNCATED_ROOT)
    advice = f"if they are deep, try --stack-size {limits.MAX_STACK_COPY_BYTES} or --call-graph fp"
    return build_truncation_notes(_compute_weight_percentage(profile, is_truncated), advice)


def _build_depth_notes(profile: ProfileData, max_frames: int | None) -> list[str]:
    """Return a note on the weight of the stacks in `profile` that reach `max_frames`."""
    if max_frames is None:
        return []
    is_physical = np.array([not frame.inlined for frame in profile.frames], bool)
    depths = sum_rows(is_physical[profile.stacks.frame_ids], profile.stacks.offsets)
    return build_depth_limit_notes(
        _compute_weight_percentage(profile, depths == max_frames), max_frames
    )


def _compute_weight_percentage(profile: ProfileData, stack_mask: BoolArray) -> float:
    """Return the percentage of the weight of `profile` in the stacks of `stack_mask`."""
    weights = profile.stacks.sum_stack_weights(0)
    return compute_percentage(float(weights[stack_mask].sum()), float(weights.sum()))
