"""Construction of `Stacks` from the lists and call trees of other tools' formats."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from proftools import limits
from proftools.arrays.columns import iterate_slices, sum_by_group
from proftools.arrays.interning import StackInterner
from proftools.arrays.ragged import RaggedArray, flatten_lists, lengths_to_offsets
from proftools.arrays.types import IntArray, WeightArray
from proftools.formats.validation import NUMBER_LIMIT, check_indices, check_range
from proftools.model.frames import Frame, deduplicate_frames
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples, Stacks, Thread
from proftools.readers.common.source import InputStream

_INTEGER_WEIGHT_LIMIT = 2.0**62
_PATHS_PER_BLOCK = 1 << 13


def convert_to_weights(name: str, values: Sequence[float], factor: int = 1) -> WeightArray:
    """Return `values` times `factor`, as integers if all products are integers.

    Raise ValueError, naming the column `name`, if a value is negative or out of range.
    """
    check_range(name, values, 0, NUMBER_LIMIT)
    weights = np.array(values, np.float64) * factor
    if (weights % 1).any() or weights.max(initial=0) >= _INTEGER_WEIGHT_LIMIT:
        return weights
    if factor == 1:
        # Floats would round integers above 2**53.
        return promote_on_overflow(np.array(values, np.int64))
    return promote_on_overflow(weights.astype(np.int64))


def flatten_index_lists(name: str, rows: Sequence[Sequence[int]], entry_count: int) -> RaggedArray:
    """Flatten `rows`, the column `name`, after checking its indices against `entry_count`."""
    check_indices(name, list(chain.from_iterable(rows)), entry_count)
    return flatten_lists(rows)


def reverse_rows(rows: RaggedArray) -> RaggedArray:
    """Reverse each of `rows`: [1, 2 | 3, 4, 5] becomes [2, 1 | 5, 4, 3]."""
    source_indices = np.repeat(rows.offsets[:-1] + rows.offsets[1:] - 1, rows.lengths)
    source_indices -= np.arange(len(rows.values))
    return RaggedArray(rows.values[source_indices], rows.offsets)


def check_expanded_size(source: InputStream, frame_count: int) -> None:
    """Raise InputError if `frame_count`, summed over the stacks of `source`, exceeds the limit."""
    if frame_count > limits.MAX_EXPANDED_FRAMES:
        raise source.make_error(
            f"has stacks of more than {limits.MAX_EXPANDED_FRAMES:,} frames in total, which is "
            f"the limit (it has {frame_count:,}); profile a shorter run"
        )


def compute_tree_depths(parents: IntArray) -> IntArray:
    """Return the number of ancestors of each node, where a negative entry of `parents` is a root.

    The nodes may be in any order. Raise ValueError if `parents` has a cycle.
    """
    depths = (parents >= 0).astype(np.int64)
    ancestors = parents.astype(np.int64)
    pending = np.flatnonzero(ancestors >= 0)
    # Pointer jumping: each iteration doubles the distance to the known ancestor.
    for _ in range(len(parents).bit_length()):
        depths[pending] += depths[ancestors[pending]]
        ancestors[pending] = ancestors[ancestors[pending]]
        pending = pending[ancestors[pending] >= 0]
    if len(pending):
        raise ValueError(f"the ancestors of the node at index {pending[0]} form a cycle")
    return depths


def compute_self_weights(parents: IntArray, total_weights: WeightArray) -> WeightArray:
    """Subtract from each of `total_weights` those of the node's children, down to at least 0.

    A negative entry of `parents` is a root.
    """
    has_parent = parents >= 0
    child_weights = sum_by_group(parents[has_parent], total_weights[has_parent], len(parents))
    self_weights: WeightArray = np.maximum(total_weights - child_weights, 0)
    return self_weights


def build_tree_paths(
    source: InputStream, parents: Sequence[int], frame_ids: Sequence[int], nodes: IntArray
) -> RaggedArray:
    """Return the frame ids on the path from the root of a call tree to each of `nodes`.

    `parents` and `frame_ids` are indexed by node. Node 0 is the root and has no frame. `source` is
    named in errors.
    """
    parent_by_node, frame_by_node = np.array(parents), np.array(frame_ids)
    parent_by_node[0] = -1
    offsets = lengths_to_offsets(compute_tree_depths(parent_by_node)[nodes])
    check_expanded_size(source, int(offsets[-1]))
    path_frames = np.empty(offsets[-1], np.int32)
    # Fill a cache-sized block of paths in parallel, from their leaves to the root.
    for rows in iterate_slices(len(nodes), _PATHS_PER_BLOCK):
        block_nodes, positions = nodes[rows], offsets[1:][rows]
        while len(block_nodes):
            is_below_root = block_nodes > 0
            block_nodes, positions = block_nodes[is_below_root], positions[is_below_root] - 1
            path_frames[positions] = frame_by_node[block_nodes]
            block_nodes = parent_by_node[block_nodes]
    return RaggedArray(path_frames, offsets)


def intern_stacks(
    frames: Sequence[Frame],
    paths: RaggedArray,
    threads: Sequence[Thread],
    samples: Sequence[Samples],
) -> tuple[list[Frame], Stacks]:
    """Deduplicate `frames` and `paths`, and return the distinct frames and a profile body.

    `paths` contains indices into `frames`. `samples` has one table per metric, whose stacks and
    threads are indices into `paths` and `threads`.
    """
    distinct_frames, new_frame_ids = deduplicate_frames(frames)
    frame_id_map = np.array(new_frame_ids, np.int32)
    interner = StackInterner()
    stack_id_blocks = [
        interner.add(frame_id_map[frame_ids], lengths_to_offsets(depths))
        for _, frame_ids, depths in Stacks(*paths, (), ()).iterate_blocks()
    ]
    stack_by_path = np.concatenate([np.empty(0, np.int32), *stack_id_blocks])
    tables = tuple(replace(table, stack=stack_by_path[table.stack]) for table in samples)
    return distinct_frames, Stacks(*interner.finish(), threads or [Thread()], tables)
