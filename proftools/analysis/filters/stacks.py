"""Frame filters for profiles with stacks.

The examples apply to the stack A;B;C;B;D, root first. A position is an index into
`Stacks.frame_ids`, and a `frame_mask` has one entry for each frame of the profile.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from proftools.analysis.filters.steps import Step
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.stacks import Stacks


def filter_stacks(stacks: Stacks, steps: Iterable[Step], elided_frame: int) -> Stacks:
    """Apply `steps` in order. `elided_frame` is the id of the frame for removed callees."""
    for action, matches, depth in steps:
        frame_mask = np.array(matches, bool)
        if action == "focus":
            stacks = _select_stacks(stacks, find_outermost_matches(stacks, frame_mask) >= 0)
        elif action == "ignore":
            stacks = _select_stacks(stacks, find_outermost_matches(stacks, frame_mask) < 0)
        elif action == "hide":
            stacks = _hide_frames(stacks, frame_mask, elided_frame, keep_empty_stacks=True)
        elif action == "show":
            stacks = _hide_frames(stacks, ~frame_mask, elided_frame, keep_empty_stacks=False)
        elif action == "root":
            stacks = _trim_to_root(stacks, frame_mask, depth, elided_frame)
        elif action == "leaf":
            stacks = _trim_to_leaf(stacks, frame_mask, depth, elided_frame)
        elif action == "depth":
            starts = stacks.offsets[:-1]
            ends = starts + _clamp_depth(stacks, depth or 0) + 1
            stacks = _trim_and_elide(stacks, starts, ends, elided_frame)
        else:
            stacks = _prune_callees(stacks, frame_mask)
    return stacks


def find_outermost_matches(stacks: Stacks, frame_mask: BoolArray) -> IntArray:
    """Return the position of each stack's outermost frame in `frame_mask`, or -1."""
    return _find_matches(stacks, frame_mask, innermost=False)


def find_all_matches(stacks: Stacks, frame_mask: BoolArray) -> IntArray:
    """Return the positions of all frames in `frame_mask`."""
    return np.flatnonzero(_build_position_mask(stacks, frame_mask))


def _build_position_mask(stacks: Stacks, frame_mask: BoolArray) -> BoolArray:
    # `take` first widens its indices to 64 bits, so it is applied to one block at a time.
    blocks = (frame_mask.take(frame_ids) for _, frame_ids, _ in stacks.iterate_blocks())
    return np.concatenate([frame_mask[:0], *blocks])


def _find_matches(
    stacks: Stacks, frame_mask: BoolArray, *, innermost: bool, max_gap: int | None = None
) -> IntArray:
    """Return the position of each stack's outermost or `innermost` match, or -1.

    With `max_gap`, the search continues from that match to the next one for as long as they are
    at most `max_gap` positions apart.
    """
    result = np.full(len(stacks), -1, np.int64)
    for block, frame_ids, depths in stacks.iterate_blocks():
        positions = np.flatnonzero(frame_mask.take(frame_ids))
        bounds = np.searchsorted(positions, lengths_to_offsets(depths))
        rows = np.flatnonzero(np.diff(bounds))
        first_match, last_match = bounds[rows], bounds[rows + 1] - 1
        selected = last_match if innermost else first_match
        if max_gap is not None:
            gaps = np.flatnonzero(np.diff(positions) > max_gap)
            run_ends = np.concatenate(([-1], gaps, [len(positions)]))
            runs = np.searchsorted(run_ends, selected)
            if innermost:
                selected = np.maximum(run_ends[runs - 1] + 1, first_match)
            else:
                selected = np.minimum(run_ends[runs], last_match)
        result[rows + block.start] = positions[selected] + stacks.offsets[block.start]
    return result


def _select_stacks(stacks: Stacks, stack_mask: BoolArray) -> Stacks:
    """Keep the samples whose stack is in `stack_mask`."""
    if stack_mask.all():
        return stacks
    tables = tuple(samples.take(stack_mask[samples.stack]) for samples in stacks.samples)
    return replace(stacks, samples=tables)


def _hide_frames(
    stacks: Stacks, frame_mask: BoolArray, elided_frame: int, *, keep_empty_stacks: bool
) -> Stacks:
    """Remove the frames in `frame_mask`, moving a hidden leaf's cost to its caller.

    Hiding B gives A;C;D. Samples that lose all their frames are dropped. Those that had none
    are kept if `keep_empty_stacks`.
    """
    visible_mask = ~frame_mask
    visible_mask[elided_frame] = True
    result = stacks.keep_positions(_build_position_mask(stacks, visible_mask))
    stack_mask = result.depths > (result.get_leaf_frames() == elided_frame)
    if keep_empty_stacks:
        stack_mask |= stacks.depths == 0
    return _select_stacks(result, stack_mask)


def _trim_to_root(
    stacks: Stacks, frame_mask: BoolArray, depth: int | None, elided_frame: int
) -> Stacks:
    """Start each stack at its outermost match, and drop the samples without one.

    The root B gives B;C;B;D, or B;C;[elided] with a `depth` of 1.
    """
    starts, ends = find_outermost_matches(stacks, frame_mask), stacks.offsets[1:]
    has_match = starts >= 0
    if depth is not None:
        depth = _clamp_depth(stacks, depth)
        last_roots = _find_matches(stacks, frame_mask, innermost=False, max_gap=depth)
        ends = np.where(has_match, last_roots + depth + 1, ends)
    trimmed = _trim_and_elide(stacks, np.where(has_match, starts, ends), ends, elided_frame)
    return _select_stacks(trimmed, has_match)


def _trim_to_leaf(
    stacks: Stacks, frame_mask: BoolArray, depth: int | None, elided_frame: int
) -> Stacks:
    """End each stack at its innermost match, and drop the samples without one.

    The leaf B gives A;B;C;B;[elided], or C;B;[elided] with a `depth` of 1.
    """
    leaves, starts = _find_matches(stacks, frame_mask, innermost=True), stacks.offsets[:-1]
    has_match = leaves >= 0
    if depth is not None:
        depth = _clamp_depth(stacks, depth)
        first_leaves = _find_matches(stacks, frame_mask, innermost=True, max_gap=depth)
        starts = np.maximum(starts, first_leaves - depth)
    ends = np.where(has_match, leaves + 1, stacks.offsets[1:])
    trimmed = _trim_and_elide(stacks, np.where(has_match, starts, ends), ends, elided_frame)
    return _select_stacks(trimmed, has_match)


def _prune_callees(stacks: Stacks, frame_mask: BoolArray) -> Stacks:
    """Remove the frames below each stack's innermost match.

    Pruning from B gives A;B;C;B, so D's cost becomes B's self cost.
    """
    leaves = _find_matches(stacks, frame_mask, innermost=True)
    return stacks.trim(stacks.offsets[:-1], np.where(leaves >= 0, leaves + 1, stacks.offsets[1:]))


def _clamp_depth(stacks: Stacks, depth: int) -> int:
    """Limit `depth` so that adding it to a position cannot overflow."""
    return min(depth, len(stacks.frame_ids))


def _trim_and_elide(stacks: Stacks, starts: IntArray, ends: IntArray, elided_frame: int) -> Stacks:
    """Keep the positions from `starts` to `ends`, and replace later frames by `elided_frame`."""
    is_truncated = ends < stacks.offsets[1:]
    trimmed = stacks.trim(starts, np.minimum(ends + 1, stacks.offsets[1:]))
    trimmed.frame_ids[trimmed.offsets[1:][is_truncated] - 1] = elided_frame
    return trimmed


def collapse_direct_recursion(stacks: Stacks, group_by_frame: Sequence[int]) -> Stacks:
    """Keep the last of each run of frames of one group: A;B;B;C becomes A;B;C."""
    group_ids = np.array(group_by_frame, np.int32)
    position_mask = np.ones(len(stacks.frame_ids), bool)
    for block, frame_ids, _ in stacks.iterate_blocks():
        groups, start = group_ids.take(frame_ids), stacks.offsets[block.start]
        is_run_end = groups[1:] != groups[:-1]
        position_mask[start : start + len(is_run_end)] = is_run_end
    position_mask[stacks.offsets[1:][stacks.depths > 0] - 1] = True
    return stacks.keep_positions(position_mask)


def collapse_recursion(stacks: Stacks, group_by_frame: Sequence[int]) -> Stacks:
    """Skip from each function's outermost call to its innermost: A;B;C;B;D becomes A;B;D.

    The leaf is preserved, and every remaining call occurs in the original stack.
    """
    group_ids = np.array(group_by_frame, np.int32)
    masks = [
        _mark_positions_outside_cycles(group_ids.take(frame_ids), depths)
        for _, frame_ids, depths in stacks.iterate_blocks()
    ]
    return stacks.keep_positions(np.concatenate([np.zeros(0, bool), *masks]))


def _mark_positions_outside_cycles(groups: IntArray, depths: IntArray) -> BoolArray:
    """Return which entries of `groups`, a block of stacks of the given `depths`, are kept."""
    size, offsets = len(groups), lengths_to_offsets(depths)
    if size == 0:
        return np.zeros(0, bool)
    # Sorting by group and then by position makes a function's calls in one stack adjacent.
    position_bits = size.bit_length()
    key_type = np.uint32 if int(groups.max()) << position_bits < 1 << 32 else np.uint64
    keys: IntArray = groups.astype(key_type)
    keys <<= position_bits
    positions = np.arange(size, dtype=key_type)
    keys |= positions
    keys.sort()
    sorted_positions = (keys & (1 << position_bits) - 1).astype(np.intp)
    distance_to_end: IntArray = np.repeat(offsets[1:].astype(key_type), depths)
    distance_to_end -= positions
    # The next key is a later call in the same stack if it is nearer than that stack's end.
    repeats = np.flatnonzero(np.diff(keys) < distance_to_end.take(sorted_positions[:-1]))
    if len(repeats) == 0:
        return np.ones(size, bool)
    run_ends = np.append(np.flatnonzero(np.diff(repeats) > 1), len(repeats) - 1)
    innermost_calls = np.zeros(size, np.int32)
    innermost_calls[sorted_positions.take(repeats)] = np.repeat(
        sorted_positions[repeats[run_ends] + 1], np.diff(run_ends, prepend=-1)
    )
    # All stacks are traversed in parallel, one cycle per iteration.
    cycle_starts = np.append(np.flatnonzero(innermost_calls > 0), size)
    is_boundary = np.zeros(size, bool)
    cursors, ends = offsets[:-1], offsets[1:]
    while len(cursors):
        cursors = cycle_starts[np.searchsorted(cycle_starts, cursors)]
        is_in_stack = cursors < ends
        cursors, ends = cursors[is_in_stack], ends[is_in_stack]
        is_boundary[cursors] = True
        cursors = innermost_calls[cursors]
        is_boundary[cursors] = True
    is_in_cycle: BoolArray = np.logical_xor.accumulate(is_boundary)
    return ~is_in_cycle
