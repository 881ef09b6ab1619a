"""Add recursion to estimated stacks, so that cycle members reach their measured totals.

If A calls B, B calls A and that A calls C, then B's total includes C. An acyclic flow yields only
A;C. Inserting the loop gives A;B;A;C, which changes no self cost and no total but B's.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import log2
from typing import Any

lazy import networkx as nx

from proftools.graph.propagation import AcyclicFlow
from proftools.model.profile import Arcs

# A deficit below this fraction of the profile is ignored: 0.6 px of a 1,200 px flame graph.
_MIN_DEFICIT_FRACTION = 1 / 2000
# These bound the time. Past them, a member stays narrower in the stacks than its measured total.
_MAX_BALANCED_MEMBERS = 10
_MAX_LOOP_SEARCHES = 10_000
_MAX_FAILED_SEARCHES_PER_MEMBER = 50

type WeightedStack = tuple[list[int], int]
type _Segment = tuple[int, ...]
"""The consecutive frames of a stack that belong to one cycle."""
type _SegmentKey = tuple[_Segment, _Segment]
"""A segment as it was originally, and with the loops inserted so far."""


def insert_recursion(
    stacks: list[WeightedStack], arcs: Arcs, flow: AcyclicFlow, scale: float
) -> list[WeightedStack]:
    """Return `stacks` with loops inserted. `scale` converts the costs in `arcs` to weights."""
    totals = arcs.costs[0].total_costs or ()
    min_deficit = max(1, int(sum(weight for _, weight in stacks) * _MIN_DEFICIT_FRACTION))
    for members in flow.cycles:
        deficits = {m: round((totals[m] - flow.totals[m]) * scale) for m in sorted(members)}
        if members <= flow.measured_members and max(deficits.values()) >= min_deficit:
            graph = _build_cycle_graph(arcs, members)
            stacks = _LoopInserter(graph, deficits, min_deficit).rewrite_stacks(stacks, totals)
    return stacks


def _build_cycle_graph(arcs: Arcs, members: set[int]) -> nx.DiGraph[int]:
    """Return the calls among `members`. An edge's `length` falls as its cost rises."""
    totals, costs = arcs.costs[0].total_costs or (), arcs.costs[0].arc_costs or ()
    max_total = max(totals[member] for member in members)
    graph: nx.DiGraph[int] = nx.DiGraph()
    for caller, callee, cost in zip(arcs.callers, arcs.callees, costs, strict=True):
        if caller != callee and caller in members and callee in members:
            fraction = min(1, max(1e-9, (cost or 0) / max_total))
            graph.add_edge(caller, callee, length=1 - log2(fraction))
    return graph


class _LoopInserter:
    """Greedily covers `deficits`, the weight that each member of one cycle still lacks."""

    def __init__(self, graph: nx.DiGraph[int], deficits: dict[int, int], min_deficit: int) -> None:
        self._graph, self._deficits, self._min_deficit = graph, deficits, min_deficit
        self._reversed_graph = graph.reverse()
        self._weights: dict[_SegmentKey, int] = {}
        self._keys_by_member: dict[int, list[_SegmentKey]] = defaultdict(list)
        self._remaining_searches = _MAX_LOOP_SEARCHES

    def rewrite_stacks(
        self, stacks: Iterable[WeightedStack], totals: Sequence[float]
    ) -> list[WeightedStack]:
        """Return `stacks` with loops for each member, in descending order of `totals`."""
        result: list[WeightedStack] = []
        groups: dict[_Segment, list[tuple[list[int], list[int], int]]] = defaultdict(list)
        members = self._deficits
        for frames, weight in stacks:
            if indices := [index for index, frame in enumerate(frames) if frame in members]:
                start, end = indices[0], indices[-1] + 1
                groups[tuple(frames[start:end])].append((frames[:start], frames[end:], weight))
            else:
                result.append((frames, weight))
        for segment, group in groups.items():
            self._add_weight((segment, segment), sum(weight for _, _, weight in group))
        for member in sorted(members, key=lambda member: -totals[member]):
            if members[member] >= self._min_deficit:
                self._cover_deficit(member)
        self._balance_errors()
        for (original, segment), remaining in self._weights.items():
            while remaining:
                prefix, suffix, weight = groups[original].pop()
                part = min(weight, remaining)
                result.append(([*prefix, *segment, *suffix], part))
                remaining -= part
                if part < weight:
                    groups[original].append((prefix, suffix, weight - part))
        return result

    def _add_weight(self, key: _SegmentKey, weight: int) -> None:
        if key not in self._weights:
            self._weights[key] = 0
            for member in set(key[1]):
                self._keys_by_member[member].append(key)
        self._weights[key] += weight

    def _balance_errors(self) -> None:
        """Reduce the largest deficits by letting other members exceed their totals a little.

        A loop may have to pass through a member that has no deficit left.
        """
        deficits = self._deficits
        for member in heapq.nlargest(_MAX_BALANCED_MEMBERS, deficits, deficits.__getitem__):
            excess = deficits[member] // 3
            if excess < 2 * self._min_deficit:
                continue
            others = deficits.keys() - {member}
            for function in others:
                deficits[function] += excess
            self._cover_deficit(member)
            for function in others:
                deficits[function] -= excess

    def _cover_deficit(self, member: int) -> None:
        """Insert `member` into the nearest segments, until it has no deficit left."""
        deficits = self._deficits
        failed_keys: set[_SegmentKey] = set()
        candidates = self._iterate_candidates(member, failed_keys)
        while (
            deficits[member] >= self._min_deficit
            and self._remaining_searches
            and len(failed_keys) < _MAX_FAILED_SEARCHES_PER_MEMBER
            and (candidate := next(candidates, None))
        ):
            self._remaining_searches -= 1
            key, descent = candidate
            original, segment = key
            if not (extended := self._extend_segment(segment, descent)):
                failed_keys.add(key)
                continue
            added = set(extended).difference(segment)
            part = min(self._weights[key], *(deficits[function] for function in added))
            for function in added:
                deficits[function] -= part
            self._weights[key] -= part
            self._add_weight((original, extended), part)
            if not all(deficits[function] for function in added):
                # The paths of later candidates may pass through a function without a deficit.
                candidates = self._iterate_candidates(member, failed_keys)

    def _iterate_candidates(
        self, member: int, failed_keys: set[_SegmentKey]
    ) -> Iterator[tuple[_SegmentKey, list[int]]]:
        """Yield the segments that lack `member`, nearest first, each with its call path to it.

        A path adds only functions with a deficit. A segment repeats until it has no weight left or
        is in `failed_keys`.
        """
        weights = self._weights

        def get_length(source: int, _target: int, edge: Mapping[str, Any]) -> float | None:
            return edge["length"] if self._deficits[source] > 0 else None

        paths = nx.single_source_dijkstra_path(self._reversed_graph, member, weight=get_length)
        # A loop has to return to its segment. This test is much cheaper than a failed search.
        reachable = set(
            nx.single_source_dijkstra_path_length(self._graph, member, weight=get_length)
        )
        visited = set(self._keys_by_member[member])
        for caller, path in paths.items():
            keys = [key for key in self._keys_by_member[caller] if key not in visited]
            visited.update(keys)
            keys = [key for key in keys if weights[key] and not reachable.isdisjoint(key[1])]
            for key in sorted(keys, key=weights.__getitem__, reverse=True):
                while weights[key] and key not in failed_keys and member not in key[1]:
                    yield key, path[::-1]

    def _extend_segment(self, segment: Sequence[int], descent: Sequence[int]) -> _Segment | None:
        """Return `segment` with a loop that starts with `descent`, a path from one of its frames.

        The loop adds only functions with a deficit. Return None if there is no such loop.
        """
        present = {*segment, *descent}

        def get_length(_caller: int, callee: int, edge: Mapping[str, Any]) -> float | None:
            if callee in present:
                return 0.01
            return edge["length"] if self._deficits[callee] > 0 else None

        index = segment.index(descent[0])
        # The loop rejoins the segment at the next frame if it can, and otherwise where it left.
        for rejoin_index in range(min(index + 1, len(segment) - 1), index - 1, -1):
            with suppress(nx.NetworkXNoPath):
                _, ascent = nx.bidirectional_dijkstra(
                    self._graph, descent[-1], segment[rejoin_index], get_length
                )
                return (*segment[:index], *descent, *ascent[1:], *segment[rejoin_index + 1 :])
        return None
