"""The geometry of a flame graph, shared by the writers that draw one."""

from functools import partial
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from proftools.analysis.stack_paths import SortedPaths, build_sorted_paths, rank_labels
from proftools.arrays.columns import iterate_groups
from proftools.arrays.front_coding import FrontCodedRows, front_code_rows
from proftools.arrays.types import IntArray, WeightArray
from proftools.errors import UnsupportedError
from proftools.model.frames import NO_FRAMES, Frame
from proftools.model.profile import ProfileData

ROOT = Frame("all", kind="marker")
# Rows that cover less than this fraction of the width may be drawn at a reduced height.
_MIN_ROW_COVERAGE = 0.1
_MIN_FULL_HEIGHT_ROWS = 16
_MAX_FULL_HEIGHT_ROWS = 200


class FrameRect(NamedTuple):
    """The rectangle of one frame. `start` and `weight` are in the unit of the profile."""

    label: int
    """Index into `FlameLayout.frames`."""
    depth: int
    start: float
    weight: float
    """The width. With a baseline each stack takes the larger of its two weights."""
    before: float | None = None
    """The weight in the baseline, if the profile has one."""
    after: float | None = None
    """The weight in the active metric, if there is a baseline."""


class FlameLayout(NamedTuple):
    """The rectangles of a flame graph, and the frames that they display."""

    frames: list[Frame]
    rectangles: list[FrameRect]
    """Ordered by depth, then from left to right. The first is the root."""
    labels: list[int]
    """The distinct labels of the rectangles, sorted."""
    has_omitted_frames: bool
    """Whether frames were omitted because they are below the minimum width."""
    paths: SortedPaths
    """All paths from left to right, including the frames that have no rectangle."""
    front_coded_paths: FrontCodedRows
    """The same paths in the same order."""
    labeled_frames: list[tuple[Frame, int]]
    """Each frame of the profile with its label, which equally named frames share."""
    in_time_order: bool
    """Whether there is a path for each sample. Otherwise the paths are sorted and distinct."""

    def find_used_labels(self) -> list[int]:
        """Return the sorted labels of the root and of the paths that have weight."""
        paths, weights = self.front_coded_paths, self.paths.weights[0]
        if not weights.all():
            keys = list(compress(self.paths.keys, weights.tolist()))
            paths = front_code_rows(keys, self.paths.dtype)
        label_mask = np.zeros(len(self.frames), bool)
        label_mask[paths.suffixes.values] = label_mask[self.rectangles[0].label] = True
        used_labels: list[int] = np.flatnonzero(label_mask).tolist()
        return used_labels

    @property
    def total(self) -> float:
        """The weight of the root."""
        return self.rectangles[0].weight

    @property
    def has_baseline(self) -> bool:
        """Whether the layout compares two profiles."""
        return self.rectangles[0].before is not None

    def compute_row_offsets(self, min_label_fraction: float = 0) -> list[float]:
        """Return the offset of each row from the root, and the total height, in rows.

        The rows of a deep, narrow stack get a reduced height, so that the image is not mostly
        empty. So do rows whose rectangles are all below `min_label_fraction` of the width.
        """
        coverage = [0.0] * (self.rectangles[-1].depth + 1)
        for rectangle in self.rectangles:
            coverage[rectangle.depth] += rectangle.weight
        coverage = [weight / self.total for weight in coverage]
        wide_row_count = sum(fraction >= _MIN_ROW_COVERAGE for fraction in coverage)
        full_row_count = min(
            max(wide_row_count, _MIN_FULL_HEIGHT_ROWS, round(2 * sum(coverage[:wide_row_count]))),
            _MAX_FULL_HEIGHT_ROWS,
        )
        if min_label_fraction:
            depths = (
                rectangle.depth
                for rectangle in self.rectangles
                if rectangle.weight >= min_label_fraction * self.total
            )
            full_row_count = min(full_row_count, max(depths, default=0) + 1)
        height_scale = min(1, max(4, full_row_count / 4) / max(1, len(coverage) - full_row_count))
        if height_scale > 0.7:
            height_scale = 1
        return [
            min(row, full_row_count) + max(0, row - full_row_count) * height_scale
            for row in range(len(coverage) + 1)
        ]


def compute_flame_layout(
    profile: ProfileData,
    min_fraction: float,
    *,
    leaf_first: bool = False,
    in_time_order: bool = False,
) -> FlameLayout:
    """Lay out the frames of `profile` that have at least `min_fraction` of its weight.

    Siblings are sorted by name unless `in_time_order` is set. `leaf_first` reverses the stacks.
    """
    stacks = profile.stacks
    threads = [Frame(thread.name or "", kind="marker") for thread in stacks.threads]
    candidates = [ROOT, NO_FRAMES, *threads, *profile.frames]
    labels, sorted_keys = rank_labels(
        [(frame.name, frame.kind, frame.inlined) for frame in candidates]
    )
    frames = [ROOT] * len(sorted_keys)
    for label, frame in zip(labels.tolist(), candidates, strict=True):
        frames[label] = frame
    has_name = np.array([bool(thread.name) for thread in threads])
    thread, frame_labels = labels[2 : 2 + len(threads)], labels[2 + len(threads) :]
    has_baseline = profile.baseline_index is not None and not in_time_order
    metric_indices = [profile.metric_index]
    if has_baseline:
        metric_indices.insert(0, profile.baseline_index or 0)
    paths = build_sorted_paths(
        stacks,
        metric_indices,
        inner=frame_labels,
        leaf=frame_labels,
        thread=np.where(has_name, thread, -1),
        lone_thread=np.where(has_name, thread, labels[1]),
        leaf_first=leaf_first,
        in_time_order=in_time_order,
    )
    if has_baseline:
        # Use the larger weight as the width, so that removed functions remain visible.
        paths = paths._replace(weights=[np.maximum(*paths.weights), *paths.weights])
    if not paths.weights[0].any():
        raise UnsupportedError(f"{profile.source} has no cost to draw: its total is 0")
    front_coded_paths = front_code_rows(paths.keys, paths.dtype)
    boxes, has_omitted_frames = _build_rectangles(
        front_coded_paths, paths.weights, int(labels[0]), min_fraction
    )
    return FlameLayout(
        frames,
        boxes,
        sorted({rectangle.label for rectangle in boxes}),
        has_omitted_frames,
        paths,
        front_coded_paths,
        list(zip(profile.frames, frame_labels.tolist(), strict=True)),
        in_time_order,
    )


def _compute_prefix_sums(weights: WeightArray) -> WeightArray:
    return np.concatenate((np.zeros(1, weights.dtype), np.cumsum(weights)))


def _build_rectangles(
    paths: FrontCodedRows, weight_columns: list[WeightArray], root_label: int, min_fraction: float
) -> tuple[list[FrameRect], bool]:
    """Group `paths` into rectangles, one depth at a time, and report whether any was omitted.

    A rectangle is a range of paths. One below `min_fraction` is not split at greater depths.
    """
    prefix_lengths, suffixes = paths
    prefix_sums = [_compute_prefix_sums(weights) for weights in weight_columns]
    min_weight = prefix_sums[0][-1] * min_fraction

    def make_rectangles(
        label: IntArray, depth: int, first: IntArray, last: IntArray
    ) -> list[FrameRect]:
        weights = [(sums[last] - sums[first]).tolist() for sums in prefix_sums]
        missing_fields = [repeat(None)] * (3 - len(weights))
        starts = prefix_sums[0][first].tolist()
        fields = zip(label.tolist(), repeat(depth), starts, *weights, *missing_fields, strict=False)
        # `tuple.__new__` is three times as fast as the constructor of a NamedTuple.
        return list(map(partial(tuple.__new__, FrameRect), fields))

    depths = prefix_lengths + suffixes.lengths
    # A path that shares `depth` labels with the previous one starts a rectangle at that depth.
    branches_by_depth = dict(iterate_groups(prefix_lengths))
    first, last = np.array([0]), np.array([len(depths)])
    boxes = make_rectangles(np.array([root_label]), 0, first, last)
    has_omitted_frames = False
    for depth in range(int(depths.max())):
        if len(first) == 0:
            break
        if (branches := branches_by_depth.get(depth)) is not None:
            first, last = _split_ranges(first, last, branches)
        has_frame = depths[first] > depth
        first, last = first[has_frame], last[has_frame]
        weight = prefix_sums[0][last] - prefix_sums[0][first]
        is_visible = (weight >= min_weight) & (weight > 0)
        has_omitted_frames = has_omitted_frames or bool(weight[~is_visible].any())
        first, last = first[is_visible], last[is_visible]
        labels = suffixes.values[suffixes.offsets[first] + depth - prefix_lengths[first]]
        boxes += make_rectangles(labels, depth + 1, first, last)
    return boxes, has_omitted_frames


def _split_ranges(starts: IntArray, ends: IntArray, indices: IntArray) -> tuple[IntArray, IntArray]:
    """Split the sorted, disjoint ranges from `starts` to `ends` at the `indices` inside them."""
    indices = indices[np.searchsorted(starts, indices) > np.searchsorted(ends, indices, "right")]
    return np.sort(np.concatenate((starts, indices))), np.sort(np.concatenate((indices, ends)))
