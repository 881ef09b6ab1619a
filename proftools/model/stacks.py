"""The body of a sampled profile: stacks, threads and samples, stored as numpy columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from proftools.arrays.columns import (
    make_constant_array,
    sum_by_group,
)
from proftools.arrays.ragged import concatenate_ranges, flatten_lists, lengths_to_offsets, sum_rows
from proftools.arrays.types import BoolArray, IntArray, WeightArray

_BLOCK_FRAMES = 1 << 18


class Label(NamedTuple):
    """A key and a value that a program attached to its samples, as in pprof."""

    key: str
    value: str | int
    unit: str = ""
    """The unit of a numeric value."""


class Thread(NamedTuple):
    """The thread of a sample. A thread that changes its name has one instance for each name."""

    name: str | None = None
    pid: int | None = None
    tid: int | None = None
    process: str | None = None
    """The name of the process, where it is known."""
    labels: tuple[Label, ...] = ()
    """A thread has one instance for each set of labels. See `analysis.labels.remove_labels`."""


@dataclass(frozen=True)
class Samples:
    """The samples of one metric as columns, in the order of the input."""

    stack: IntArray
    thread: IntArray
    weight: WeightArray
    time: IntArray | None = None
    """Nanoseconds."""
    count: IntArray | None = None
    """The number of recorded samples in each row, or None if the input does not state it."""

    def __len__(self) -> int:
        return len(self.stack)

    def take(self, rows: BoolArray | IntArray) -> Samples:
        """Return the samples selected by `rows`, which is a mask or an array of indices."""

        def select_rows(column: Any) -> Any:
            return None if column is None else column[rows]

        return Samples(
            *map(select_rows, (self.stack, self.thread, self.weight, self.time, self.count))
        )

    @property
    def sample_count(self) -> int:
        """The number of recorded samples, or the number of rows if that is unknown."""
        return len(self) if self.count is None else int(self.count.sum())

    @property
    def total(self) -> float:
        total: float = self.weight.sum().item()
        return total


@dataclass(frozen=True)
class Stacks:
    """Stack `i` is `frame_ids[offsets[i]:offsets[i + 1]]`, root first. It may be empty.

    Readers store each distinct stack once. After a transform two may be equal or unused.
    """

    frame_ids: IntArray
    offsets: IntArray
    threads: Sequence[Thread]
    samples: tuple[Samples, ...]
    """One for each metric of the profile."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def depths(self) -> IntArray:
        return np.diff(self.offsets)

    def sum_stack_weights(self, metric_index: int) -> WeightArray:
        """Return the total weight of each stack for the metric at `metric_index`."""
        samples = self.samples[metric_index]
        return sum_by_group(samples.stack, samples.weight, len(self))

    def sum_thread_weights(self, metric_index: int) -> WeightArray:
        """Return the total weight of each thread for the metric at `metric_index`."""
        samples = self.samples[metric_index]
        return sum_by_group(samples.thread, samples.weight, len(self.threads))

    def get_leaf_frames(self) -> IntArray:
        """Return the innermost frame id of each stack, or -1 for an empty stack."""
        leaves = np.full(len(self), -1, np.int32)
        is_nonempty = self.depths > 0
        leaves[is_nonempty] = self.frame_ids[self.offsets[1:][is_nonempty] - 1]
        return leaves

    def iterate_blocks(self) -> Iterator[tuple[slice, IntArray, IntArray]]:
        """Yield cache-sized blocks of stacks, as their slice, their frame ids and their depths."""
        boundaries = np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], _BLOCK_FRAMES))
        for start, end in pairwise(sorted({0, *boundaries.tolist(), len(self)})):
            offsets = self.offsets[start : end + 1]
            yield slice(start, end), self.frame_ids[offsets[0] : offsets[-1]], np.diff(offsets)

    def remap_frames(self, new_ids: Sequence[int] | IntArray) -> Stacks:
        """Replace frame `i` by frame `new_ids[i]` everywhere."""
        return replace(self, frame_ids=np.asarray(new_ids, np.int32)[self.frame_ids])

    def expand_frames(self, replacements: Sequence[Sequence[int]]) -> Stacks:
        """Replace frame `i` by the frames `replacements[i]`, outermost first, or by none.

        With B -> [X, Y], A;B;C becomes A;X;Y;C.
        """
        expansion = FrameExpansion(replacements)
        if expansion.is_one_to_one:
            return replace(self, frame_ids=expansion.expand_entries(self.frame_ids))
        frame_ids, depths = [self.frame_ids[:0]], [self.offsets[:0]]
        for _, old_frame_ids, old_depths in self.iterate_blocks():
            frame_ids.append(expansion.expand_entries(old_frame_ids))
            depths.append(np.diff(expansion.compute_offsets(old_frame_ids, old_depths)))
        offsets = lengths_to_offsets(np.concatenate(depths))
        return replace(self, frame_ids=np.concatenate(frame_ids), offsets=offsets)

    def keep_positions(self, mask: BoolArray) -> Stacks:
        """Keep only the entries of `frame_ids` that `mask` selects."""
        offsets = lengths_to_offsets(sum_rows(mask, self.offsets))
        return replace(self, frame_ids=self.frame_ids[mask], offsets=offsets)

    def trim(self, starts: IntArray, ends: IntArray) -> Stacks:
        """Reduce stack `i` to the entries of `frame_ids` from `starts[i]` up to `ends[i]`."""
        run_lengths = np.column_stack(
            (starts - self.offsets[:-1], ends - starts, self.offsets[1:] - ends)
        )
        mask = np.repeat(np.tile([False, True, False], len(self)), run_lengths.ravel())
        return replace(
            self, frame_ids=self.frame_ids[mask], offsets=lengths_to_offsets(ends - starts)
        )


class FrameExpansion:
    """A mapping from each stack entry to a sequence of frame ids, which may be empty.

    Entry `i` maps to `replacements[replacement_by_entry[i]]`, by default to `replacements[i]`.
    """

    def __init__(
        self,
        replacements: Iterable[Sequence[int]],
        replacement_by_entry: IntArray | slice = slice(None),
    ) -> None:
        self._frame_ids, offsets = flatten_lists(replacements)
        self._starts, self._lengths = (
            offsets[:-1][replacement_by_entry],
            np.diff(offsets)[replacement_by_entry],
        )
        self.is_one_to_one = bool((self._lengths == 1).all())
        if self.is_one_to_one:
            self._frame_ids = self._frame_ids[self._starts]

    def expand_entries(self, entries: IntArray) -> IntArray:
        """Return the concatenated frame ids that replace `entries`."""
        if not self.is_one_to_one:
            entries = concatenate_ranges(self._starts[entries], self._lengths[entries])
        return self._frame_ids.take(entries)

    def compute_offsets(self, entries: IntArray, depths: IntArray) -> IntArray:
        """Return the offsets in `expand_entries(entries)` of stacks with the original `depths`."""
        offsets = lengths_to_offsets(depths)
        return (
            offsets if self.is_one_to_one else lengths_to_offsets(self._lengths[entries])[offsets]
        )


def build_stacks_from_lists(stacks: Iterable[Sequence[int]], *weights: Sequence[float]) -> Stacks:
    """Build `stacks` without threads or times, with one list of `weights` for each metric."""
    frame_ids, offsets = flatten_lists(stacks)
    rows = np.arange(len(offsets) - 1, dtype=np.int32)
    columns = (np.array(column) if len(column) else np.zeros(0, np.int64) for column in weights)
    samples = tuple(Samples(rows, make_constant_array(0, len(rows)), column) for column in columns)
    return Stacks(frame_ids, offsets, [Thread()], samples)
