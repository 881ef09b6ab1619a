"""Estimated stacks from arcs, for the outputs that need stacks."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from proftools import limits
from proftools.errors import UnsupportedError
from proftools.graph.arc_costs import resolve_arcs
from proftools.graph.propagation import AcyclicFlow
from proftools.graph.stack_recursion import WeightedStack, insert_recursion
from proftools.model.profile import Arcs, ProfileData
lazy from proftools.model.stacks import build_stacks_from_lists

# Smaller weights are not split proportionally: 0.06 px of a 1,200 px flame graph.
_MIN_SPLIT_FRACTION = 1 / 20_000
# The caller of a stack's outermost frame.
_ROOT = -1


type _Piece = list[int]
"""A weight, followed by the functions of a partial stack from the leaf upward."""


def estimate_stacks(profile: ProfileData) -> ProfileData:
    """Return `profile` with stacks that split each function's self cost among its call paths.

    If A calls C three times and B calls it once, 8 s in C become A;C 6 s and B;C 2 s. Self costs
    are conserved exactly as integers, so seconds are converted to microseconds.
    """
    if not isinstance(profile.body, Arcs):
        return profile
    functions, arcs, flow = resolve_arcs(profile.frames, profile.body, profile.metric_index)
    metric = profile.metric
    if metric.unit == "seconds":
        metric = metric._replace(unit="microseconds")
        scale = 1_000_000
    elif all(cost == int(cost) for cost in arcs.costs[0].self_costs):
        scale = 1
    else:
        metric = metric._replace(name=f"{metric.name} / 1000")
        scale = 1000
    stacks = list_stacks(arcs, flow, scale, profile.source)
    metric = metric._replace(
        total=round(metric.total * scale),
        estimated=bool(arcs.callers),
        period=metric.period * scale if metric.period else metric.period,
    )
    # Larger sums would overflow an int64 array.
    weight_type = int if sum(weight for _, weight in stacks) < 1 << 62 else float
    body = build_stacks_from_lists(
        (frames for frames, _ in stacks), [weight_type(weight) for _, weight in stacks]
    )
    return replace(profile.with_single_metric(metric, body), frames=functions)


def list_stacks(arcs: Arcs, flow: AcyclicFlow, scale: float, source: str) -> list[WeightedStack]:
    """Return the estimated stacks of resolved `arcs`, with costs multiplied by `scale`."""
    weights = [round(cost * scale) for cost in arcs.costs[0].self_costs]
    stacks = insert_recursion(list(_decompose_flow(weights, arcs, flow, source)), arcs, flow, scale)
    _check_frame_count(sum(len(frames) for frames, _ in stacks), source)
    return stacks


def _check_frame_count(frame_count: int, source: str) -> None:
    """Reject the input `source` if its stacks have more frames than the limit."""
    if frame_count > limits.MAX_ESTIMATED_FRAMES:
        raise UnsupportedError(
            f"the calls in {source} make stacks of more than "
            f"{limits.MAX_ESTIMATED_FRAMES:,} frames in all; use prof2dot or prof-top"
        )


def _decompose_flow(
    weights: Sequence[int], arcs: Arcs, flow: AcyclicFlow, source: str
) -> Iterator[WeightedStack]:
    """Decompose `flow` into stacks that conserve the self `weights` and each arc's cost."""
    caller_costs: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for caller, callee, cost in zip(arcs.callers, arcs.callees, flow.arc_costs, strict=True):
        if cost and cost > 0:
            caller_costs[callee][caller] += cost
    for function, cost in flow.root_costs.items():
        if cost > 0:
            caller_costs[function][_ROOT] = cost
    min_weight = max(1, int(sum(weights) * _MIN_SPLIT_FRACTION))
    pending: dict[int, list[_Piece]] = defaultdict(list)
    shortfalls: dict[int, float] = defaultdict(float)
    frame_count = 0
    for function in reversed(flow.order):
        pieces = pending.pop(function, [])
        if weights[function] > 0:
            pieces.append([weights[function]])
        if not pieces:
            continue
        for piece in pieces:
            piece.append(function)
        frame_count += len(pieces)
        _check_frame_count(frame_count, source)
        costs = caller_costs[function]
        if len(costs) <= 1:
            pending[next(iter(costs), _ROOT)] += pieces
            continue
        # Splitting a piece copies its frames.
        frame_count += _assign_pieces(pieces, costs, min_weight, pending, shortfalls)
    stack_weights: dict[tuple[int, ...], int] = defaultdict(int)
    for piece in pending[_ROOT]:
        stack_weights[tuple(piece[:0:-1])] += piece[0]
    for frames, weight in stack_weights.items():
        yield list(frames), weight


def _assign_pieces(
    pieces: list[_Piece],
    costs: dict[int, float],
    min_weight: int,
    pending: dict[int, list[_Piece]],
    shortfalls: dict[int, float],
) -> int:
    """Add `pieces` to the callers' lists in `pending`, and return the number of frames copied.

    Parts of at least `min_weight` are proportional to `costs`. A smaller piece goes to the caller
    with the most remaining capacity. `shortfalls` carries each caller's error over to its next
    callee, so that the errors do not accumulate.
    """
    cost_sum, total_weight = sum(costs.values()), sum([piece[0] for piece in pieces])
    fractions = [(caller, cost / cost_sum) for caller, cost in costs.items()]
    fractions.sort(key=itemgetter(1), reverse=True)
    for caller, fraction in fractions:
        shortfalls[caller] += total_weight * fraction
    copied_frame_count = 0
    for piece in [piece for piece in pieces if piece[0] >= min_weight]:
        weight = piece[0]
        for caller, fraction in fractions:
            if (part := min(piece[0], int(weight * fraction))) < min_weight:
                break
            pending[caller].append([part, *piece[1:]])
            shortfalls[caller] -= part
            piece[0] -= part
            if piece[0]:
                copied_frame_count += len(piece) - 1
    heap = [(-shortfalls[caller], caller) for caller in costs]
    heapq.heapify(heap)
    for piece in pieces:
        weight = piece[0]
        while weight:
            surplus, caller = heap[0]
            # Nearly all pieces pass the first test, which spares them two calls.
            if weight <= min_weight or weight <= (capacity := round(-surplus)):
                piece[0] = weight
                pending[caller].append(piece)
                heapq.heapreplace(heap, (surplus + weight, caller))
                break
            part = max(min_weight, capacity)
            pending[caller].append([part, *piece[1:]])
            heapq.heapreplace(heap, (surplus + part, caller))
            weight -= part
            copied_frame_count += len(piece) - 1
    shortfalls.update((caller, -surplus) for surplus, caller in heap)
    return copied_frame_count
