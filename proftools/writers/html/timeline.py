"""The samples of a report with their times, and its counters and marks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.analysis.filters.samples import find_time_span
from proftools.analysis.time_series import CounterTrack, MarkSpan, clip_marks, downsample_counter
from proftools.arrays.columns import mark_run_starts
from proftools.arrays.types import IntArray
from proftools.model.counter_units import infer_counter_unit
from proftools.model.memory import find_heap_counter, get_counter_clock
from proftools.model.names import escape_control_characters, truncate_middle
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples
from proftools.model.units import format_weight
from proftools.writers.common.payload import JsonObject
from proftools.writers.html.event_costs import list_display_scales

_MIN_RESOLUTION_NANOSECONDS = 1000
_MIN_TICKS = 1000
_MAX_TICKS = np.iinfo(np.int32).max
_MAX_COUNTER_POINTS = 1000
_MAX_MARK_LANES = 30
_MARK_TEXT_WIDTH = 200


class TimeGrid(NamedTuple):
    """The timestamps of a report, in nanoseconds. Times are rounded down to `resolution`."""

    origin: int
    """The first sample of the unfiltered recording, from which --time counts."""
    start: int
    """An offset from `origin`, as is the exclusive `end`."""
    end: int
    resolution: int


def choose_time_grid(profile: ProfileData, path_by_stack: IntArray) -> TimeGrid | None:
    """Return the finest grid on which the samples fit a report, or None if they span no time."""
    span = find_time_span(profile) if profile.has_stacks else None
    if span is None or span[0] == span[1]:
        return None
    origin = span[0] if profile.time_origin is None else profile.time_origin
    first, last = span[0] - origin, span[1] - origin
    resolution = _MIN_RESOLUTION_NANOSECONDS if last - first > 10**6 else 1
    while (last - first) // resolution >= _MAX_TICKS:
        resolution *= 10
    large_tables = [
        samples for samples in profile.stacks.samples if len(samples) > limits.MAX_REPORT_SAMPLES
    ]
    while True:
        end = last - last % resolution + resolution
        grid = TimeGrid(origin, first - first % resolution, end, resolution)
        if (last - first) // resolution < _MIN_TICKS or all(
            len(encode_samples(samples, path_by_stack, grid)["path"]) <= limits.MAX_REPORT_SAMPLES
            for samples in large_tables
        ):
            return grid
        resolution *= 10


def encode_samples(
    samples: Samples, path_by_stack: IntArray, grid: TimeGrid | None, scale: float = 1
) -> JsonObject:
    """Sort `samples` by time, and sum those with equal time, thread and path.

    The weights are multiplied by `scale`.
    """
    paths, ticks = path_by_stack[samples.stack], np.zeros(len(samples), np.int64)
    has_times = False
    if grid is not None and samples.time is not None:
        ticks, has_times = (samples.time - grid.origin - grid.start) // grid.resolution, True
    keys = samples.thread.astype(np.int64) * len(path_by_stack) + paths
    order = np.lexsort((keys, ticks))
    run_starts = np.flatnonzero(mark_run_starts(keys[order]) | mark_run_starts(ticks[order]))
    rows = order[run_starts]
    return {
        "path": paths[rows].astype(np.int32),
        "thread": samples.thread[rows].astype(np.int32),
        "weight": np.add.reduceat(samples.weight[order].astype(np.float64), run_starts) * scale,
        "timeDelta": np.diff(ticks[rows], prepend=0).astype(np.int32) if has_times else None,
    }


def encode_timeline(profile: ProfileData, grid: TimeGrid) -> tuple[JsonObject, list[str]]:
    """Return the `TimelineData` of assets/types.d.ts, and notes on what it omits."""
    first_timestamp, duration = grid.origin + grid.start, grid.end - grid.start
    tracks = (
        downsample_counter(counter, first_timestamp, duration, _MAX_COUNTER_POINTS)
        for counter in profile.counters
        if get_counter_clock(counter) == "time"
    )
    marks = clip_marks(profile.marks, first_timestamp, duration)
    lanes = _build_mark_lanes(marks, grid.start)
    omissions = [f"Times have a resolution of {format_weight(grid.resolution, 'nanoseconds')}."]
    if (drawn_count := sum(len(lane["spans"]) for lane in lanes)) < len(marks):
        omissions.append(f"Of {len(marks):,} marks, only the {drawn_count:,} longest are drawn.")
    timeline = {
        "start": grid.start,
        "end": grid.end,
        "resolution": grid.resolution,
        "counters": [_encode_counter(track, grid.start) for track in tracks if track.times],
        "marks": lanes,
    }
    return timeline, omissions


def _encode_counter(track: CounterTrack, start: int) -> JsonObject:
    """Encode `track`, whose times are seconds from `start`."""
    name = track.name
    if track.category.lower() not in name.lower():
        name = f"{track.category} · {name}"
    unit = infer_counter_unit(track.category, track.name, track.description)
    scales = list_display_scales("bytes" if unit == "bytes" else None)
    if unit is not None and unit != "bytes":
        scales = [(1.0, unit)]
    # A description that is only the unit would contradict a scaled value, as in `9 MiB (Bytes)`.
    description = "" if track.description.lower() == unit else track.description
    return {
        "name": escape_control_characters(name),
        "description": escape_control_characters(description),
        "scales": scales,
        "times": np.array(track.times) * 1e9 + start,
        "values": np.array(track.values, np.float64),
    }


def encode_heap_size(profile: ProfileData) -> JsonObject | None:
    """Return the heap size on its own clock, which needs no timestamps of samples, or None."""
    counter = find_heap_counter(profile)
    if counter is None:
        return None
    times, sizes = np.array(counter.times, np.float64), np.array(counter.values, np.float64)
    # Each bin keeps its maximum, so that the peak is exact.
    bins = (times - times[0]) * _MAX_COUNTER_POINTS // (times[-1] - times[0] or 1)
    starts = np.flatnonzero(mark_run_starts(bins))
    clock = get_counter_clock(counter)
    extent = format_weight(times[-1] - times[0], "nanoseconds" if clock == "time" else None)
    if clock != "time":
        extent += f" {clock}"
    return {
        "times": times[starts] - times[0],
        "sizes": np.maximum.reduceat(sizes, starts),
        "caption": escape_control_characters(
            f"at most {format_weight(float(sizes.max()), 'bytes')}, over {extent}"
        ),
    }


def _build_mark_lanes(marks: Sequence[MarkSpan], start: int) -> list[JsonObject]:
    """Return a lane for each name among `marks`, or for each group if there are too many names."""
    has_few_names = len({(mark.group, mark.name) for mark in marks}) <= _MAX_MARK_LANES
    has_few_groups = len({mark.group for mark in marks}) <= _MAX_MARK_LANES
    marks_by_lane: dict[str, list[MarkSpan]] = defaultdict(list)
    for mark in marks:
        name = ""
        if has_few_names:
            name = f"{mark.group} · {mark.name}"
        elif has_few_groups:
            name = mark.group
        marks_by_lane[name.strip(" ·") or "marks"].append(mark)
    lanes = []
    for name, lane_marks in sorted(marks_by_lane.items()):
        lane_marks.sort(key=lambda mark: mark.start - mark.end)
        spans = [
            (round(mark.start * 1e9) + start, round(mark.end * 1e9) + start, _format_mark(mark))
            for mark in sorted(lane_marks[: limits.MAX_REPORT_MARKS // len(marks_by_lane)])
        ]
        lanes.append(
            {"name": escape_control_characters(name), "count": len(lane_marks), "spans": spans}
        )
    return lanes


def _format_mark(mark: MarkSpan) -> str:
    text = f"{mark.name}: {mark.message}".strip(": ")
    return escape_control_characters(truncate_middle(text, _MARK_TEXT_WIDTH))
