"""Stacks prepared for output: as sorted paths of labels, and without unused entries.

Folded text, flame graphs and the report share the sorted paths. Unused frames and stacks are
removed so that an exported file does not disclose what the filters dropped.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.columns import (
    DEFAULT_SLICE_LENGTH,
    iterate_slices,
    mark_run_starts,
    sum_by_group,
)
from proftools.arrays.interner import Interner
from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import IntArray, WeightArray
from proftools.model.stacks import Samples, Stacks


class SortedPaths(NamedTuple):
    """Paths of labels, in which path `i` is the bytes `keys[i]`, an array of type `dtype`.

    The labels are big-endian, so sorting the bytes sorts the paths.
    """

    keys: list[bytes]
    dtype: np.dtype[Any]
    weights: list[WeightArray]
    """One column for each requested metric."""

    def get_columns(self, start: int = 0, stop: int | None = None) -> RaggedArray:
        """Return the labels of the paths from index `start` up to `stop`."""
        keys = self.keys[start:stop]
        lengths = np.fromiter(map(len, keys), np.int64, len(keys)) // self.dtype.itemsize
        return RaggedArray(np.frombuffer(b"".join(keys), self.dtype), lengths_to_offsets(lengths))


def rank_labels(labels: Iterable[Any]) -> tuple[IntArray, list[Any]]:
    """Return each label's index among the sorted distinct `labels`, and those labels."""
    label_ids = Interner[Any]()
    ids = np.array(label_ids.intern_all(labels), np.int32)
    sorted_labels = sorted(label_ids)
    id_by_rank = np.fromiter(map(label_ids.__getitem__, sorted_labels), np.int32)
    rank_by_id = np.empty(len(id_by_rank), np.int64)
    rank_by_id[id_by_rank] = np.arange(len(id_by_rank))
    return rank_by_id.take(ids), sorted_labels


def sort_stacks(stacks: Stacks, labels: IntArray) -> tuple[SortedPaths, IntArray]:
    """Return the distinct paths of `stacks` under the frame `labels`, and each stack's path index.

    The paths have no thread roots and no weights.
    """
    dtype = _choose_label_dtype(labels)
    labels, no_roots = labels.astype(dtype), np.full((1, 2), -1)
    blocks = _encode_paths(
        stacks, np.arange(len(stacks)), no_roots, labels, labels, leaf_first=False
    )
    path_by_stack, keys = rank_labels(chain.from_iterable(blocks))
    return SortedPaths(keys, dtype, []), path_by_stack


def build_sorted_paths(
    stacks: Stacks,
    metric_indices: Sequence[int],
    *,
    inner: IntArray,
    leaf: IntArray,
    thread: IntArray,
    lone_thread: IntArray,
    leaf_first: bool = False,
    in_time_order: bool = False,
) -> SortedPaths:
    """Label the `stacks`, sum the weights of equal paths, and sort the paths by their labels.

    `inner` and `leaf` hold each frame's label as a caller and as a leaf. `thread` holds each
    thread's root label (-1 for none), and `lone_thread` its label for an empty stack.
    `leaf_first` reverses each path. `in_time_order` gives one path per sample of the first
    metric, sorted by timestamp.
    """
    dtype = _choose_label_dtype(inner, leaf, thread, lone_thread)
    roots, root_by_thread = np.unique(
        np.column_stack((thread, lone_thread)), axis=0, return_inverse=True
    )
    tables = [stacks.samples[index] for index in metric_indices]
    pairs, pair_columns = _intern_stack_root_pairs(tables, root_by_thread.ravel(), len(roots))
    blocks = _encode_paths(
        stacks, pairs, roots, inner.astype(dtype), leaf.astype(dtype), leaf_first=leaf_first
    )
    path_by_pair, keys = rank_labels(chain.from_iterable(blocks))
    if in_time_order:
        samples, pair_by_sample = tables[0], pair_columns[0]
        order = np.arange(len(samples))
        if samples.time is not None:
            order = np.argsort(samples.time, kind="stable")
        keys = [keys[path] for path in path_by_pair.take(pair_by_sample[order]).tolist()]
        return SortedPaths(keys, dtype, [samples.weight[order]])
    weights = []
    for samples, pair_by_sample in zip(tables, pair_columns, strict=True):
        pair_weights = sum_by_group(pair_by_sample, samples.weight, len(pairs))
        weights.append(sum_by_group(path_by_pair, pair_weights, len(keys)))
    return SortedPaths(keys, dtype, weights)


def _choose_label_dtype(*label_arrays: IntArray) -> np.dtype[Any]:
    max_label = max(int(labels.max(initial=0)) for labels in label_arrays)
    return np.dtype(">u2" if max_label < 1 << 16 else ">u4")


def _encode_paths(
    stacks: Stacks,
    pairs: IntArray,
    roots: IntArray,
    inner_labels: IntArray,
    leaf_labels: IntArray,
    *,
    leaf_first: bool,
) -> Iterator[list[bytes]]:
    """Yield blocks of the path bytes of the sorted `pairs`, which are `stack * len(roots) + root`.

    Each row of `roots` is the label of a thread and its label for an empty stack, or -1.
    """
    label_size, root_count = inner_labels.dtype.itemsize, len(roots)
    root_keys, empty_keys = (
        [label.to_bytes(label_size, "big") if label >= 0 else b"" for label in column]
        for column in roots.T.tolist()
    )
    for block, frame_ids, depths in stacks.iterate_blocks():
        labels, offsets = inner_labels.take(frame_ids), lengths_to_offsets(depths)
        leaf_positions = offsets[1:][depths > 0] - 1
        labels[leaf_positions] = leaf_labels.take(frame_ids.take(leaf_positions))
        first, stop = np.searchsorted(pairs, (block.start * root_count, block.stop * root_count))
        stack_ids, root_ids = np.divmod(pairs[first:stop] - block.start * root_count, root_count)
        starts, ends = offsets[stack_ids] * label_size, offsets[stack_ids + 1] * label_size
        if leaf_first:
            starts, ends, labels = labels.nbytes - ends, labels.nbytes - starts, labels[::-1]
        data = labels.tobytes()
        rows = zip(root_ids.tolist(), starts.tolist(), ends.tolist(), strict=True)
        if leaf_first:
            yield [
                data[start:end] + root_keys[root] if start < end else empty_keys[root]
                for root, start, end in rows
            ]
        else:
            yield [
                root_keys[root] + data[start:end] if start < end else empty_keys[root]
                for root, start, end in rows
            ]


def _intern_stack_root_pairs(
    tables: list[Samples], root_by_thread: IntArray, root_count: int
) -> tuple[IntArray, list[IntArray]]:
    """Return the sorted distinct `stack * root_count + root`, and each sample's index into them."""

    def compute_pairs(samples: Samples, rows: slice) -> IntArray:
        pairs: IntArray = samples.stack[rows].astype(np.int64) * root_count
        pairs += root_by_thread.take(samples.thread[rows])
        return pairs

    distinct_pairs: IntArray = np.zeros(0, np.int64)
    for samples in tables:
        # Each step sorts the pairs found so far again, so there is a fixed number of steps.
        for rows in iterate_slices(len(samples), max(DEFAULT_SLICE_LENGTH, len(samples) // 8)):
            pairs = np.sort(np.concatenate((distinct_pairs, compute_pairs(samples, rows))))
            distinct_pairs = pairs[mark_run_starts(pairs)]
    pair_columns: list[IntArray] = [np.empty(len(samples), np.int32) for samples in tables]
    for samples, pair_by_sample in zip(tables, pair_columns, strict=True):
        for rows in iterate_slices(len(samples)):
            pair_by_sample[rows] = np.searchsorted(distinct_pairs, compute_pairs(samples, rows))
    return distinct_pairs, pair_columns


def find_used_frames(stacks: Stacks, stack_ids: IntArray) -> tuple[list[int], IntArray]:
    """Return the ids of the frames in the stacks `stack_ids`, and each frame's index among them."""
    stack_mask = np.zeros(len(stacks), bool)
    stack_mask[stack_ids] = True
    frame_mask = np.zeros(stacks.frame_ids.max(initial=0) + 1, bool)
    for block, frame_ids, depths in stacks.iterate_blocks():
        frame_mask[frame_ids[np.repeat(stack_mask[block], depths)]] = True
    return np.flatnonzero(frame_mask).tolist(), np.cumsum(frame_mask, dtype=np.int32) - 1


def clear_unused_stacks(stacks: Stacks) -> Stacks:
    """Empty the `stacks` that no sample refers to, such as those that a filter dropped."""
    stack_mask = np.zeros(len(stacks), bool)
    for samples in stacks.samples:
        stack_mask[samples.stack[samples.weight != 0]] = True
    if stack_mask.all():
        return stacks
    return stacks.keep_positions(np.repeat(stack_mask, stacks.depths))
