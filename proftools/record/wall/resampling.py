"""Conversion of weighted intervals to samples of equal weight, which a capture requires."""

import numpy as np

from proftools.analysis.stack_paths import sort_stacks
from proftools.arrays.columns import round_preserving_sum
from proftools.arrays.ragged import concatenate_ranges
from proftools.model.frames import group_functions
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples

_TIMELINE_BIN_COUNT = 2000


def resample_profile(profile: ProfileData, period: int) -> Samples:
    """Return the samples of `profile` with weights that are multiples of `period`.

    The time of each input row is its end. Remainders are carried along the sorted stacks of each
    thread, so the total of a call path in a thread changes by less than one `period`.
    """
    samples = profile.samples
    assert samples.time is not None
    function_ids = np.array(group_functions(profile.frames)[1], np.int64)
    _, path_ids = sort_stacks(profile.stacks, function_ids)
    order = np.lexsort((samples.time, samples.stack, path_ids[samples.stack], samples.thread))
    counts = np.empty(len(samples), np.int64)
    counts[order] = round_preserving_sum(samples.weight[order], 1 / period)
    rounded = Samples(samples.stack, samples.thread, counts * period, samples.time, counts)
    return rounded.take(counts > 0)


def split_rows_over_time(samples: Samples, period: int) -> Samples:
    """Split each row of several `period`s across the preceding interval, for timelines."""
    assert samples.time is not None
    counts = samples.weight // period
    if counts.max(initial=1) == 1:
        return samples.take(np.argsort(samples.time, kind="stable"))
    period_count = max(int(np.ptp(samples.time)) // period, int(counts.max()))
    max_count = max(1, period_count // _TIMELINE_BIN_COUNT)
    part_counts = -(-counts // max_count)
    rows = np.repeat(np.arange(len(counts)), part_counts)
    remaining = counts[rows] - max_count * concatenate_ranges(
        np.zeros_like(part_counts), part_counts
    )
    times, counts = samples.time[rows] - (remaining - 1) * period, np.minimum(remaining, max_count)
    split_samples = Samples(
        samples.stack[rows], samples.thread[rows], counts * period, times, counts
    )
    return split_samples.take(np.argsort(times, kind="stable"))
