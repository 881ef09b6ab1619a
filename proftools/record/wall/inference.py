"""Inference of the stacks of the waits that no poll has observed, from those that one has."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.types import BoolArray, IntArray
from proftools.record.wall.neighbors import (
    NOT_FOUND,
    Events,
    find_following,
    find_nearest,
    find_preceding,
)

# Waits are classified by the binary logarithm of their duration, which has at most this many bits.
_CLASS_BITS = 6
# Waits below this fraction of the poll interval are rarely observed, and form one class.
_SHORT_WAIT_FRACTION = 0.25
# The histogram of a stack's durations, and the count that is added to each of its bins.
_BINS_PER_OCTAVE, _BIN_COUNT, _PRIOR_COUNT = 3, 192, 0.1
# The gain in log-likelihood above which the durations overrule the nearest observation.
_MIN_LIKELIHOOD_GAIN = 8


class Waits(NamedTuple):
    """Columns with one row per wait, ordered by tid and then by time."""

    tid: IntArray
    time: IntArray
    duration: IntArray
    stack: IntArray
    is_observed: BoolArray


def find_source_waits(waits: Waits, poll_interval: int) -> IntArray:
    """Return for each of `waits` the observed wait whose stack it gets, or `NOT_FOUND`.

    That is a neighbor of similar duration in the same thread. A poll is more likely to observe a
    longer wait, so a neighbor of any duration would move time from short waits to long ones.
    """
    classes = np.maximum(np.frexp(waits.duration / (_SHORT_WAIT_FRACTION * poll_interval))[1], 0)
    observed = np.flatnonzero(waits.is_observed)
    sources: IntArray = np.where(waits.is_observed, np.arange(len(classes)), NOT_FOUND)
    if len(observed) == 0:
        return sources
    enclosing = np.full((2, len(sources)), NOT_FOUND)
    # Each pass doubles the width of a class, and the last has a single class.
    for shift in range(_CLASS_BITS + 1):
        rows = np.flatnonzero(sources == NOT_FOUND)
        events = Events(waits.tid << _CLASS_BITS | classes >> shift, waits.time)
        candidates, queries = events.take(observed), events.take(rows)
        pairs = np.array([find_preceding(candidates, queries), find_following(candidates, queries)])
        # An observation on only one side may be from another phase of the program.
        is_enclosed = (pairs != NOT_FOUND).all(axis=0)
        rows = rows[is_enclosed]
        enclosing[:, rows] = previous, following = observed[pairs[:, is_enclosed]]
        is_earlier = 2 * waits.time[rows] <= waits.time[previous] + waits.time[following]
        sources[rows] = np.where(is_earlier, previous, following)
    rows, events = np.flatnonzero(sources == NOT_FOUND), Events(waits.tid, waits.time)
    nearest = find_nearest(events.take(observed), events.take(rows))
    sources[rows[nearest != NOT_FOUND]] = observed[nearest[nearest != NOT_FOUND]]
    _move_phase_boundaries(waits, sources, *enclosing)
    return sources


def _move_phase_boundaries(
    waits: Waits, sources: IntArray, previous: IntArray, following: IntArray
) -> None:
    """Correct `sources` between two observations of different stacks, where durations show how.

    `previous` and `following` are the observations around each wait. The boundary between them
    moves from the midpoint to where the durations best fit the histograms of the two stacks.
    """
    bins = (_BINS_PER_OCTAVE * np.log2(np.maximum(waits.duration, 1))).astype(np.int64)
    has_source = sources != NOT_FOUND
    stack_ids = waits.stack.astype(np.int64)
    keys = np.sort(stack_ids[sources[has_source]] * _BIN_COUNT + bins[has_source])
    rows = np.flatnonzero((previous != NOT_FOUND) & (stack_ids[previous] != stack_ids[following]))

    def compute_log_likelihoods(observations: IntArray) -> np.ndarray:
        first_keys = stack_ids[observations[rows]] * _BIN_COUNT
        bin_keys = first_keys + bins[rows]
        counts = np.searchsorted(keys, bin_keys + 1) - np.searchsorted(keys, bin_keys)
        totals = np.searchsorted(keys, first_keys + _BIN_COUNT) - np.searchsorted(keys, first_keys)
        probabilities = (counts + _PRIOR_COUNT) / (totals + _PRIOR_COUNT * _BIN_COUNT)
        log_likelihoods: np.ndarray = np.log(probabilities)
        return log_likelihoods

    ratios = compute_log_likelihoods(previous) - compute_log_likelihoods(following)
    for _, members in iterate_groups(previous[rows] * len(sources) + following[rows]):
        gap = rows[members]
        likelihoods = np.concatenate(([0], np.cumsum(ratios[members])))
        midpoint, boundary = np.count_nonzero(sources[gap] < gap), likelihoods.argmax()
        if likelihoods[boundary] - likelihoods[midpoint] > _MIN_LIKELIHOOD_GAIN:
            sources[gap] = np.where(np.arange(len(gap)) < boundary, previous[gap], following[gap])
