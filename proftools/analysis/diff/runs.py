"""The runs on one side of a comparison: their compact form, their mean and their outliers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from proftools.analysis.diff.overlay import ensure_stacks
from proftools.analysis.diff.result import Run
from proftools.analysis.diff.scaling import scale_profile
from proftools.analysis.merge import merge_profiles
from proftools.arrays.columns import sum_by_group
from proftools.model.frames import Frame
from proftools.model.profile import Arcs, ProfileData
from proftools.model.stacks import Samples
from proftools.model.units import Unit, format_count, format_weight


class RunCompactor:
    """Reduces runs to what a comparison uses, so that many of them fit in memory."""

    def __init__(self, *, keep_times: bool) -> None:
        self._keep_times = keep_times
        self._frames: dict[Frame, Frame] = {}

    def compact_run(self, profile: ProfileData) -> ProfileData:
        """Return the active metric of `profile`, sharing its frames with the earlier runs."""
        frames = [self._frames.setdefault(frame, frame) for frame in profile.frames]
        profile = replace(scale_profile(profile, 1), frames=frames, counters=(), marks=())
        if not profile.has_stacks or self._keep_times:
            return profile
        samples = _aggregate_samples(profile.samples, len(profile.stacks.threads))
        return replace(profile, body=replace(profile.stacks, samples=(samples,)))


def _aggregate_samples(samples: Samples, thread_count: int) -> Samples:
    """Sum `samples` by stack and thread."""
    keys, rows = np.unique(
        samples.stack.astype(np.int64) * thread_count + samples.thread, return_inverse=True
    )
    return Samples(
        (keys // thread_count).astype(np.int32),
        (keys % thread_count).astype(np.int32),
        sum_by_group(rows, samples.weight, len(keys)),
        count=None if samples.count is None else sum_by_group(rows, samples.count, len(keys)),
    )


def average_runs(profiles: Sequence[ProfileData], runs: Sequence[Run]) -> ProfileData:
    """Return the mean of the `profiles` whose entry in `runs` is not excluded."""
    included = [profile for profile, run in zip(profiles, runs, strict=True) if not run.is_excluded]
    if any(profile.has_stacks for profile in included):
        included = list(map(ensure_stacks, included))
    mean = scale_profile(merge_profiles(included), 1 / len(included))
    if isinstance(mean.body, Arcs):
        arc_counts, function_counts = (
            [count and round(count / len(included)) for count in counts]
            for counts in (mean.body.arc_call_counts, mean.body.function_call_counts)
        )
        body = replace(mean.body, arc_call_counts=arc_counts, function_call_counts=function_counts)
        mean = replace(mean, body=body)
    if len(profiles) == 1:
        return mean
    return replace(mean, source=f"{profiles[0].source} and {len(profiles) - 1} more")


def summarize_notes(profiles: Sequence[ProfileData]) -> list[str]:
    """Return the notes of `profiles`, with one for all those that differ only in numbers."""
    notes_by_pattern: dict[str, list[str]] = {}
    for profile in profiles:
        for note in profile.notes:
            pattern = re.sub(r"\d[\d.,]*", "0", note)
            notes_by_pattern.setdefault(pattern, []).append(f"{profile.source}: {note}")
    return [
        f"{first} (and {format_count(len(others), 'similar note')})" if others else first
        for first, *others in notes_by_pattern.values()
    ]


def describe_outliers(
    before: Sequence[Run], after: Sequence[Run], unit: Unit | None, *, is_paired: bool
) -> tuple[str, ...]:
    """Return a message for each excluded run, or pair of runs, of `before` and `after`."""
    if is_paired:
        return tuple(
            f"the pair {old.source} ({format_weight(old.total, unit)}) and {new.source} "
            f"({format_weight(new.total, unit)}) is an outlier, and is excluded from the means"
            for old, new in zip(before, after, strict=True)
            if old.is_excluded
        )
    return tuple(
        f"{run.source} is an outlier ({format_weight(run.total, unit)}; the median is "
        f"{format_weight(median(other.total for other in side), unit)}), "
        "and is excluded from the means"
        for side in (before, after)
        for run in side
        if run.is_excluded
    )
