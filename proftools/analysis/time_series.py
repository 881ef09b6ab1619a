"""The timeline of a profile: self costs in bins of equal duration, with counters and marks."""

import math
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import sum_by_group
from proftools.errors import OptionError, UnsupportedError
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import Counter, Mark, ProfileData

# With fewer samples, the fractions within a bin are mostly sampling noise.
_MIN_SAMPLES_PER_BIN = 40
_MIN_BINS = 8
_NANOSECONDS_PER_SECOND = 1e9
# A timestamp further from the samples than both this and their duration is on another clock.
_MAX_CLOCK_DISTANCE_NANOSECONDS = 60 * 10**9


class CounterTrack(NamedTuple):
    """A counter, downsampled to the mean time and the mean value of each bin."""

    category: str
    name: str
    description: str
    times: list[float]
    values: list[float]


class MarkSpan(NamedTuple):
    """A mark, clipped to the timeline."""

    start: float
    end: float
    group: str
    name: str
    message: str


class Timeline(NamedTuple):
    """Binned costs. Times are seconds from `origin`; bin `i` is `edges[i]` up to `edges[i + 1]`."""

    origin: int
    """The start of the timeline, in nanoseconds on the samples' clock."""
    edges: list[float]
    functions: list[Frame]
    """The functions with the largest self costs, in descending order."""
    weights: list[list[float]]
    """For each function, its self cost in each bin."""
    other_weights: list[float]
    """The remaining cost in each bin."""
    counters: list[CounterTrack]
    marks: list[MarkSpan]

    @property
    def totals(self) -> list[float]:
        """The total cost in each bin."""
        return [sum(column) for column in zip(*self.weights, self.other_weights, strict=True)]


def has_timeline(profile: ProfileData) -> bool:
    """Return whether the samples of `profile` have at least two different timestamps."""
    times = profile.samples.time if profile.has_stacks else None
    return times is not None and len(times) > 0 and bool(times.min() < times.max())


def build_timeline(
    profile: ProfileData, limit: int = 8, max_bins: int = 200, *, widen: bool = False
) -> Timeline:
    """Divide the self cost of the top `limit` functions into at most `max_bins` bins.

    A bin lasts 1, 2 or 5 times 10ⁿ ns. The timeline spans the samples and, with `widen`, the
    counters and marks around them.
    """
    if limit < 0:
        raise OptionError("limit", f"must be at least 0, got {limit}")
    if max_bins < 2:
        raise OptionError("max_bins", f"must be at least 2, got {max_bins}")
    _require_timeline(profile)
    samples = profile.samples
    assert samples.time is not None
    origin, end = int(samples.time.min()), int(samples.time.max())
    if widen:
        origin, end = _extend_time_span(profile, origin, end)
    duration = end - origin
    target_bin_count = min(max_bins, max(_MIN_BINS, len(samples) // _MIN_SAMPLES_PER_BIN))
    bin_width = _round_bin_width(duration / target_bin_count)
    bin_count = -(-duration // bin_width)
    bin_by_sample = np.minimum((samples.time - origin) // bin_width, bin_count - 1)

    functions, function_by_frame = group_functions(profile.frames)
    # An empty stack's leaf is -1, which selects the extra entry at the end.
    leaf_by_stack = np.array([*function_by_frame, len(functions)])[profile.stacks.get_leaf_frames()]
    leaf_by_sample = leaf_by_stack[samples.stack]
    self_costs = sum_by_group(leaf_by_sample, samples.weight, len(functions) + 1).tolist()
    sampled = [index for index in range(len(functions)) if self_costs[index] > 0]
    top = sorted(sampled, key=lambda index: (-self_costs[index], functions[index].name))[:limit]
    row_by_function = np.full(len(self_costs), len(top))
    row_by_function[top] = np.arange(len(top))
    cell_by_sample = row_by_function[leaf_by_sample] * bin_count + bin_by_sample
    cells = sum_by_group(cell_by_sample, samples.weight, (len(top) + 1) * bin_count)
    *weights, other_weights = cells.reshape(-1, bin_count).tolist()

    edges = np.minimum(np.arange(bin_count + 1) * bin_width, duration)
    tracks = (
        downsample_counter(counter, origin, duration, max_bins) for counter in profile.counters
    )
    return Timeline(
        origin,
        (edges / _NANOSECONDS_PER_SECOND).tolist(),
        [functions[index] for index in top],
        weights,
        other_weights,
        [track for track in tracks if track.times],
        clip_marks(profile.marks, origin, duration),
    )


def _require_timeline(profile: ProfileData) -> None:
    """Raise `UnsupportedError` unless `has_timeline(profile)`."""
    if has_timeline(profile):
        return
    if profile.has_stacks and profile.samples.time is not None:
        raise UnsupportedError(
            f"the samples of {profile.source} span no time, so it has no timeline; "
            "it needs samples with at least two different timestamps"
        )
    raise UnsupportedError(
        f"{profile.source} has no timestamps, so it has no timeline; "
        "use a capture from prof-record, perf or Sysprof"
    )


def _extend_time_span(profile: ProfileData, start: int, end: int) -> tuple[int, int]:
    """Extend `start` and `end` to the marks and counter values that are on the same clock."""
    times = [time for mark in profile.marks for time in (mark.start, mark.start + mark.duration)]
    for counter in profile.counters:
        times += counter.times
    margin = max(end - start, _MAX_CLOCK_DISTANCE_NANOSECONDS)
    times = [start, end, *(time for time in times if start - margin <= time <= end + margin)]
    return min(times), max(times)


def _round_bin_width(min_width: float) -> int:
    """Round `min_width` up to 1, 2 or 5 times a power of ten."""
    power: int = 10 ** math.floor(math.log10(max(1, min_width)))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= min_width)


def downsample_counter(
    counter: Counter, origin: int, duration: int, bin_count: int
) -> CounterTrack:
    """Average the finite values of `counter` in `bin_count` bins over `duration` from `origin`."""
    times = np.asarray(counter.times, np.int64) - origin
    values = np.asarray(counter.values, np.float64)
    is_valid = (times >= 0) & (times <= duration) & np.isfinite(values)
    times, values = times[is_valid], values[is_valid]
    bin_width = -(-duration // bin_count)
    bin_by_value = np.minimum(times // bin_width, bin_count - 1)
    value_counts = np.bincount(bin_by_value)
    has_values = value_counts > 0
    mean_times, mean_values = (
        (np.bincount(bin_by_value, column)[has_values] / value_counts[has_values]).tolist()
        for column in (times / _NANOSECONDS_PER_SECOND, values)
    )
    return CounterTrack(
        counter.category, counter.name, counter.description, mean_times, mean_values
    )


def clip_marks(marks: tuple[Mark, ...], origin: int, duration: int) -> list[MarkSpan]:
    """Return the parts of `marks` within `duration` nanoseconds from `origin`, by start time."""
    spans = []
    for mark in sorted(marks):
        offset = mark.start - origin
        start, end = max(0, offset), min(duration, offset + max(0, mark.duration))
        if start <= end:
            start_seconds, end_seconds = (time / _NANOSECONDS_PER_SECOND for time in (start, end))
            spans.append(MarkSpan(start_seconds, end_seconds, mark.group, mark.name, mark.message))
    return spans
