"""The individual samples of a profile, as columns for pandas."""

from itertools import pairwise
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from proftools.analysis.filters.samples import find_time_span
from proftools.model.profile import ProfileData

_NANOSECONDS_PER_SECOND = 1e9


class SampleColumns(TypedDict):
    """Arrays with one entry per sample. An unknown time is NaN, and other unknown values None."""

    time: NDArray[np.float64]
    """Seconds since the first sample."""
    thread: NDArray[np.object_]
    """The name of the thread."""
    pid: NDArray[np.object_]
    tid: NDArray[np.object_]
    stack: NDArray[np.object_]
    """A tuple of function names, starting at the root."""
    weight: NDArray[Any]


def build_sample_columns(profile: ProfileData) -> SampleColumns:
    """Return the samples of the active metric of `profile`, in the order of the input."""
    stacks, samples = profile.stacks, profile.samples
    times = np.full(len(samples), np.nan)
    if samples.time is not None and (span := find_time_span(profile)):
        first_time, _ = span
        times = (samples.time - first_time) / _NANOSECONDS_PER_SECOND
    names = np.array([frame.name for frame in profile.frames], object)[stacks.frame_ids]
    # Samples with the same stack share one tuple.
    rows = (tuple(names[start:end]) for start, end in pairwise(stacks.offsets.tolist()))
    threads = stacks.threads
    return SampleColumns(
        time=times,
        thread=np.array([thread.name for thread in threads], object)[samples.thread],
        pid=np.array([thread.pid for thread in threads], object)[samples.thread],
        tid=np.array([thread.tid for thread in threads], object)[samples.thread],
        stack=np.fromiter(rows, object, len(stacks))[samples.stack],
        weight=np.array(samples.weight),
    )
