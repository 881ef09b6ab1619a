"""Compute exact costs from stacks. A function or an edge counts once per sample that has it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from proftools.arrays.columns import mark_run_starts, sum_by_group
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import IntArray, WeightArray
from proftools.model.costs import Edge, FunctionCosts
from proftools.model.frames import Frame, group_functions
from proftools.model.stacks import Stacks


def compute_stack_costs(
    frames: Sequence[Frame], stacks: Stacks, metric_index: int
) -> FunctionCosts:
    """Return the costs of the functions in `frames` that have a nonzero total."""
    functions, function_indices = group_functions(frames)
    function_by_frame = np.array(function_indices, np.int32)
    weights = stacks.sum_stack_weights(metric_index)
    totals = _sum_totals(stacks, function_by_frame, weights, len(functions))
    self_costs = _sum_self_costs(stacks, function_by_frame, weights, len(functions))
    sampled = np.flatnonzero(totals)
    return FunctionCosts(
        [functions[function] for function in sampled.tolist()],
        self_costs[sampled].tolist(),
        totals[sampled].tolist(),
        [None] * len(sampled),
        partial(_compute_edges, stacks, weights, function_by_frame, sampled),
    )


def compute_stack_group_costs(
    stacks: Stacks, metric_index: int, group_by_frame: Sequence[int], group_count: int
) -> tuple[list[float], list[float]]:
    """Return the self cost and the total of each group of frames."""
    groups, weights = np.array(group_by_frame, np.int32), stacks.sum_stack_weights(metric_index)
    return (
        _sum_self_costs(stacks, groups, weights, group_count).tolist(),
        _sum_totals(stacks, groups, weights, group_count).tolist(),
    )


def _sum_self_costs(
    stacks: Stacks, group_by_frame: IntArray, weights: WeightArray, group_count: int
) -> WeightArray:
    """Return, for each group, the summed `weights` of the stacks whose leaf is in it."""
    leaves = stacks.get_leaf_frames()
    has_leaf = leaves >= 0
    return sum_by_group(group_by_frame[leaves[has_leaf]], weights[has_leaf], group_count)


def _sum_totals(
    stacks: Stacks, group_by_frame: IntArray, weights: WeightArray, group_count: int
) -> WeightArray:
    """Return, for each group, the summed `weights` of the stacks that have a frame in it."""
    totals = np.zeros(group_count, weights.dtype)
    # A key packs (stack, group), so removing duplicate keys counts a group once per stack.
    bits = group_count.bit_length()
    for block, frame_ids, depths in stacks.iterate_blocks():
        rows: IntArray = np.arange(len(depths), dtype=_choose_key_type(len(depths) << bits))
        keys = np.repeat(rows << bits, depths) | group_by_frame.take(frame_ids)
        keys.sort()
        keys = keys[mark_run_starts(keys)]
        np.add.at(totals, keys & ((1 << bits) - 1), weights[block].take(keys >> bits))
    return totals


def _choose_key_type(max_key: int) -> type[np.int32] | type[np.int64]:
    # 32-bit keys sort twice as fast.
    return np.int32 if max_key < 1 << 31 else np.int64


def _compute_edges(
    stacks: Stacks,
    weights: WeightArray,
    function_by_frame: IntArray,
    sampled_functions: IntArray,
    visible_indices: Collection[int],
) -> list[Edge]:
    """Return the edges among `visible_indices`, which are indices into `sampled_functions`."""
    indices = sorted(visible_indices)
    node_by_function = np.full(function_by_frame.max(initial=0) + 1, -1, np.int32)
    node_by_function[sampled_functions[indices]] = np.arange(len(indices))
    node_by_frame = node_by_function[function_by_frame]
    # A key packs (stack, caller, callee, is residual), so a stack's direct call sorts first.
    node_bits = len(indices).bit_length()
    edge_bits = 2 * node_bits + 1
    block_keys, block_sums = [np.zeros(0, np.int64)], [weights[:0]]
    for block, frame_ids, depths in stacks.iterate_blocks():
        nodes = node_by_frame.take(frame_ids)
        positions = np.flatnonzero(nodes >= 0)
        nodes = nodes.take(positions).astype(np.int64)
        rows = np.repeat(np.arange(len(depths)), depths).take(positions)
        keys = (rows[1:] << node_bits | nodes[:-1]) << node_bits | nodes[1:]
        keys = keys << 1 | (np.diff(positions) > 1)
        keys = keys[rows[1:] == rows[:-1]].astype(_choose_key_type(len(depths) << edge_bits))
        keys.sort()
        keys = keys[mark_run_starts(keys >> 1)].astype(np.int64)
        keys, sums = _sum_by_key(keys & ((1 << edge_bits) - 1), weights[block][keys >> edge_bits])
        block_keys.append(keys)
        block_sums.append(sums)
    keys, sums = _sum_by_key(np.concatenate(block_keys), np.concatenate(block_sums))
    pairs, costs = _sum_by_key(keys >> 1, sums)
    residuals = sum_by_group(np.searchsorted(pairs, keys >> 1), sums * (keys & 1), len(pairs))
    node_mask = (1 << node_bits) - 1
    return [
        Edge(indices[pair >> node_bits], indices[pair & node_mask], cost, None, residual_cost)
        for pair, cost, residual_cost in zip(
            pairs.tolist(), costs.tolist(), residuals.tolist(), strict=True
        )
    ]


def _sum_by_key(keys: IntArray, weights: WeightArray) -> tuple[IntArray, WeightArray]:
    """Return the sorted distinct `keys` whose `weights` have a nonzero sum, and those sums."""
    key_range = int(keys.max(initial=0)) + 1
    if key_range <= 8 * len(keys):
        sums = sum_by_group(keys, weights, key_range)
        distinct = np.flatnonzero(sums)
        return distinct, sums[distinct]
    distinct, groups = np.unique(keys, return_inverse=True)
    sums = sum_by_group(groups, weights, len(distinct))
    return distinct[sums != 0], sums[sums != 0]


def compute_outermost_call_costs(
    stacks: Stacks, function_by_frame: Sequence[int], metric_index: int
) -> tuple[dict[int, float], dict[tuple[int, int], float]]:
    """Return self costs by frame, and call costs by (caller, callee) that sum to callees' totals.

    Only the outermost call of a function in a stack has cost: A;B;A;C charges -1 -> A, A -> B and
    A -> C, and lists B -> A at 0. The last frame of `function_by_frame` represents an empty stack.
    """
    weights = stacks.sum_stack_weights(metric_index)
    functions, frame_count = np.array(function_by_frame, np.int64), len(function_by_frame)
    radix = frame_count + 1
    self_costs = sum_by_group(stacks.get_leaf_frames() % frame_count, weights, frame_count)
    call_costs: dict[tuple[int, int], float] = defaultdict(int)
    if self_costs[-1]:
        call_costs[-1, function_by_frame[-1]] = self_costs[-1].item()
    for block, frame_ids, depths in stacks.iterate_blocks():
        callees, rows = functions[frame_ids], np.repeat(np.arange(len(depths)), depths)
        callers = np.roll(callees, 1)
        callers[lengths_to_offsets(depths)[:-1][depths > 0]] = -1
        is_outermost = np.zeros(len(callees), bool)
        is_outermost[np.unique(rows * radix + callees, return_index=True)[1]] = True
        call_weights = weights[block][rows]
        has_weight = call_weights > 0
        keys = ((callers + 1) * radix + callees)[has_weight]
        pairs, pair_by_call = np.unique(keys, return_inverse=True)
        sums = sum_by_group(pair_by_call, (call_weights * is_outermost)[has_weight], len(pairs))
        for pair, cost in zip(pairs.tolist(), sums.tolist(), strict=True):
            call_costs[pair // radix - 1, pair % radix] += cost
    leaves = np.flatnonzero(self_costs)
    return dict(zip(leaves.tolist(), self_costs[leaves].tolist(), strict=True)), call_costs
