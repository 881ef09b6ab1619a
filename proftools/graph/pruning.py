"""Apply the node and edge thresholds to stacks."""

from dataclasses import replace

lazy import numpy as np

from proftools.graph.costs import compute_costs
from proftools.graph.thresholds import Thresholds, compute_cutoff
from proftools.model.costs import FunctionCosts
from proftools.model.frames import Frame, get_function_key
from proftools.model.profile import ProfileData
lazy from proftools.model.stacks import Samples

PRUNED = Frame("[pruned]", kind="marker")


def prune_stacks(profile: ProfileData, thresholds: Thresholds) -> ProfileData:
    """Remove the functions and edges below `thresholds`, and move their cost to the caller.

    With B below the node threshold, A;B becomes A and A;B;C becomes A;C. With B->C below the edge
    threshold, A;B;C becomes A;B.
    """
    if profile.baseline_index is not None and any(thresholds):
        return _prune_comparison(profile, profile.baseline_index, thresholds)
    if cutoff := compute_cutoff(thresholds.node, profile.metric.total):
        profile = _remove_functions_below(profile, cutoff)
    if cutoff := compute_cutoff(thresholds.edge, profile.metric.total):
        profile = _truncate_at_edges_below(profile, cutoff)
    return profile


def _prune_comparison(
    profile: ProfileData, baseline_index: int, thresholds: Thresholds
) -> ProfileData:
    """Prune by the sum of both compared metrics, so that removed code stays visible."""
    metric_indices = (profile.metric_index, baseline_index)
    sides = [profile.stacks.samples[index] for index in metric_indices]
    combined = Samples(
        np.concatenate([side.stack for side in sides]),
        np.concatenate([side.thread for side in sides]),
        np.concatenate([side.weight for side in sides]),
    )
    total = sum(profile.metrics[index].total for index in metric_indices)
    summed = profile.with_single_metric(
        profile.metric._replace(total=total), replace(profile.stacks, samples=(combined,))
    )
    pruned = prune_stacks(summed, thresholds)
    body = replace(pruned.stacks, samples=profile.stacks.samples)
    return replace(profile, frames=pruned.frames, body=body)


def _map_frames_to_functions(profile: ProfileData, costs: FunctionCosts) -> list[int]:
    """Return each frame's index in `costs.functions`, or -1 if its function has no cost."""
    indices = {get_function_key(frame): index for index, frame in enumerate(costs.functions)}
    return [indices.get(get_function_key(frame), -1) for frame in profile.frames]


def _remove_functions_below(profile: ProfileData, cutoff: float) -> ProfileData:
    """Remove functions with a total below `cutoff`. A stack that loses all becomes `PRUNED`."""
    stacks, costs = profile.stacks, compute_costs(profile)
    frame_mask = [
        function >= 0 and costs.total_costs[function] >= cutoff
        for function in _map_frames_to_functions(profile, costs)
    ]
    position_mask = np.array(frame_mask, bool)[stacks.frame_ids]
    is_emptied = (stacks.keep_positions(position_mask).depths == 0) & (stacks.depths > 0)
    root_positions = stacks.offsets[:-1][is_emptied]
    frame_ids = stacks.frame_ids.copy()
    frame_ids[root_positions] = len(profile.frames)
    position_mask[root_positions] = True
    body = replace(stacks, frame_ids=frame_ids).keep_positions(position_mask)
    return replace(profile, frames=[*profile.frames, PRUNED], body=body)


def _truncate_at_edges_below(profile: ProfileData, cutoff: float) -> ProfileData:
    """End each stack at the caller of its first edge with a cost below `cutoff`."""
    stacks, costs = profile.stacks, compute_costs(profile)
    # An edge's key is `caller * radix + callee`. The last digit is for functions without cost.
    radix = len(costs.functions) + 1
    edges = costs.compute_edges(range(len(costs.functions)))
    kept_keys = [edge.caller * radix + edge.callee for edge in edges if (edge.cost or 0) >= cutoff]
    function_by_frame = np.array(_map_frames_to_functions(profile, costs), np.int64) % radix
    ends = stacks.offsets[1:].copy()
    for block, frame_ids, depths in stacks.iterate_blocks():
        functions = function_by_frame[frame_ids]
        stack_ids = np.repeat(np.arange(block.start, block.stop), depths)
        is_kept = np.isin(functions[:-1] * radix + functions[1:], kept_keys)
        positions = np.flatnonzero(~is_kept & (stack_ids[:-1] == stack_ids[1:])) + 1
        np.minimum.at(ends, stack_ids[positions], positions + stacks.offsets[block.start])
    return replace(profile, body=stacks.trim(stacks.offsets[:-1], ends))
