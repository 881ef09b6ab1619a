"""Timestamps of JSON formats, and the weighting of samples by the time between them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from proftools.arrays.types import IntArray, WeightArray

MICROSECOND = 1_000
MILLISECOND = 1_000_000

# The sum or difference of two such values fits in 64 bits. Unix times do until the year 2116.
_NANOSECOND_LIMIT = 2.0**62
_SAMPLES_PER_BLOCK = 1 << 18


def convert_to_nanoseconds(name: str, values: Sequence[float] | WeightArray, unit: int) -> IntArray:
    """Convert `values`, the column `name` in multiples of `unit` nanoseconds, to integers.

    Raise ValueError if a value is out of range.
    """
    floats = np.asarray(values, np.float64)
    is_valid = np.abs(floats) < _NANOSECOND_LIMIT / unit
    if not is_valid.all():
        raise ValueError(
            f"{name} must be a number of magnitude below {_NANOSECOND_LIMIT / unit:.3g}, "
            f"got {floats[~is_valid][0]}"
        )
    # A single multiplication would round Unix times to multiples of 256 nanoseconds.
    integers = np.floor(floats)
    fractions = np.rint((floats - integers) * unit)
    nanoseconds: IntArray = integers.astype(np.int64) * unit + fractions.astype(np.int64)
    return nanoseconds


def iterate_sample_durations(
    times: IntArray, end_time: int | None = None
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield blocks of indices into `times` in time order, each with the time to the next sample.

    The last sample lasts until `end_time` or, if that is unknown or earlier, for a median interval.
    """
    if not len(times):
        return
    # Late samples are rare, so most blocks can be sorted separately, which saves memory.
    starts = np.arange(0, len(times), _SAMPLES_PER_BLOCK)
    max_up_to = np.maximum.accumulate(np.maximum.reduceat(times, starts))
    min_from = np.minimum.accumulate(np.minimum.reduceat(times, starts)[::-1])[::-1]
    boundaries = starts[1:][max_up_to[:-1] <= min_from[1:]].tolist()
    for start, end in pairwise([0, *boundaries, len(times)]):
        rows = np.argsort(times[start:end], kind="stable") + start
        durations = np.diff(times[rows], append=times[rows[-1]])
        if end < len(times):
            durations[-1] = min_from[end // _SAMPLES_PER_BLOCK] - times[rows[-1]]
        elif end_time is not None and end_time >= times[rows[-1]]:
            durations[-1] = end_time - times[rows[-1]]
        elif len(rows) > 1:
            durations[-1] = np.sort(durations[:-1])[len(rows) // 2 - 1]
        yield rows, durations
