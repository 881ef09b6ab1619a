"""Searches for the closest event in time within a group, such as a thread."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.types import BoolArray, IntArray

NOT_FOUND = -1


class Events(NamedTuple):
    """The group and the time of each event, in any order."""

    group: IntArray
    time: IntArray

    def take(self, rows: IntArray | BoolArray) -> Events:
        return Events(self.group[rows], self.time[rows])


def find_preceding(sources: Events, queries: Events) -> IntArray:
    """Return for each of `queries` the index of the last of `sources` in its group up to its time.

    The index is `NOT_FOUND` if there is none.
    """
    indices: IntArray = np.full(len(queries.time), NOT_FOUND)
    source_count = len(sources.time)
    if source_count == 0 or len(indices) == 0:
        return indices
    groups, times = map(np.concatenate, zip(sources, queries, strict=True))
    # The sort is stable, so a source precedes a query with the same time.
    order = np.lexsort((times, groups))
    is_source = order < source_count
    positions = np.maximum.accumulate(np.where(is_source, np.arange(len(order)), 0))
    candidates, rows = order[positions[~is_source]], order[~is_source]
    is_match = (candidates < source_count) & (groups[candidates] == groups[rows])
    indices[rows[is_match] - source_count] = candidates[is_match]
    return indices


def find_following(sources: Events, queries: Events) -> IntArray:
    """Search as `find_preceding` does, but for the first of `sources` from the query's time on."""
    return find_preceding(
        Events(sources.group, -sources.time), Events(queries.group, -queries.time)
    )


def find_nearest(sources: Events, queries: Events) -> IntArray:
    """Return the closer of the results of `find_preceding` and `find_following`."""
    preceding, following = find_preceding(sources, queries), find_following(sources, queries)
    if len(sources.time) == 0:
        return preceding
    is_closer = sources.time[following] - queries.time < queries.time - sources.time[preceding]
    use_following = (following != NOT_FOUND) & (is_closer | (preceding == NOT_FOUND))
    indices: IntArray = np.where(use_following, following, preceding)
    return indices
