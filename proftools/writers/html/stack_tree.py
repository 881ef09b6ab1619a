"""All stacks of a report as one prefix tree, thinned if it would be too large."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.analysis.stack_paths import sort_stacks
from proftools.arrays.ragged import concatenate_ranges
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.frames import Frame
from proftools.model.stacks import Stacks
from proftools.model.units import compute_percentage, format_count
from proftools.writers.common.payload import JsonObject, encode_paths

THINNED_FRAME = Frame("[thinned]", kind="marker")
"""The placeholder for the middle of a stack that was shortened to limit the report's size."""

# The number of frames that remain at each end of a thinned stack. Each is tried in turn.
_KEPT_FRAME_COUNTS = (32, 16, 8, 4, 2, 1)


class StackTree(NamedTuple):
    """The encoded paths of a profile's stacks."""

    encoded_paths: JsonObject
    path_by_stack: IntArray
    thinned_mask: BoolArray
    """The stacks that have `THINNED_FRAME` in place of their middle."""
    kept_frame_count: int = 0

    def describe_thinning(self, stacks: Stacks, metric_index: int) -> list[str]:
        """Return a note on the thinned `stacks`, or none if they have no cost in the metric."""
        if not self.kept_frame_count:
            return []
        weights = stacks.sum_stack_weights(metric_index)
        thinned_weights = weights[self.thinned_mask]
        if not thinned_weights.any():
            return []
        stack_count = format_count(int(np.count_nonzero(thinned_weights)), "low-weight stack")
        percentage = compute_percentage(float(thinned_weights.sum()), float(weights.sum()))
        return [
            f"To limit the file's size, {stack_count} with {percentage:.3g}% of the cost have "
            f"[thinned] in place of all but {format_count(self.kept_frame_count, 'frame')} at each "
            "end. Self costs and the totals of the entire recording are exact; other values may "
            "be low by that percentage."
        ]


def build_stack_tree(stacks: Stacks, labels: IntArray) -> StackTree:
    """Encode `stacks`. `labels` has an entry for each frame, and a last one for `THINNED_FRAME`."""
    paths, path_by_stack = sort_stacks(stacks, labels)
    tree = StackTree(encode_paths(paths), path_by_stack, np.zeros(len(stacks), bool))
    for kept_frame_count in _KEPT_FRAME_COUNTS:
        if len(tree.encoded_paths["labels"]) <= limits.MAX_REPORT_TREE_NODES:
            break
        thinned_mask = _mark_low_weight_stacks(stacks) & (stacks.depths > 2 * kept_frame_count + 1)
        thinned_stacks = _thin_stacks(stacks, thinned_mask, kept_frame_count, len(labels) - 1)
        paths, path_by_stack = sort_stacks(thinned_stacks, labels)
        tree = StackTree(encode_paths(paths), path_by_stack, thinned_mask, kept_frame_count)
    return tree


def _mark_low_weight_stacks(stacks: Stacks) -> BoolArray:
    """Return a mask of all `stacks` except the heaviest ones, which may fill half of the tree."""
    weights = [stacks.sum_stack_weights(index) for index in range(len(stacks.samples))]
    fractions = np.max([column / (column.sum() or 1) for column in weights], axis=0)
    order = np.argsort(-fractions, kind="stable")
    mask = np.empty(len(stacks), bool)
    mask[order] = np.cumsum(stacks.depths[order]) > limits.MAX_REPORT_TREE_NODES // 2
    return mask


def _thin_stacks(
    stacks: Stacks, stack_mask: BoolArray, kept_frame_count: int, placeholder_id: int
) -> Stacks:
    """Shorten the stacks in `stack_mask`. With one kept frame, A;B;C;D becomes A;[thinned];D."""
    middle_starts = stacks.offsets[:-1][stack_mask] + kept_frame_count
    frame_ids = stacks.frame_ids.copy()
    frame_ids[middle_starts] = placeholder_id
    position_mask = np.ones(len(frame_ids), bool)
    removed_counts = stacks.depths[stack_mask] - 2 * kept_frame_count - 1
    position_mask[concatenate_ranges(middle_starts + 1, removed_counts)] = False
    return replace(stacks, frame_ids=frame_ids).keep_positions(position_mask)
