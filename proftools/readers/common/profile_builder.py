"""Construction of a `ProfileData` from frames, call tree nodes and samples.

builder = ProfileBuilder(source)
cpu_time = builder.add_metric("cpu", "nanoseconds")
node = builder.add_stack([Frame("main"), Frame("parse")])
cpu_time.add_sample(node, 1_000_000, builder.intern_thread(Thread("worker")), count=1)
profile = builder.build()
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.sample_builders import AggregatingSampleBuilder, promote_on_overflow
from proftools.model.stacks import Samples, Stacks, Thread
from proftools.model.units import Unit
from proftools.readers.common.builder import build_tree_paths, convert_to_weights
from proftools.readers.common.call_tree import ROOT_NODE, CallTree
from proftools.readers.common.source import InputStream

_ROWS_PER_BLOCK = 1 << 16


class MetricBuilder:
    """The samples of one metric. Their `stack` column has nodes of the builder's call tree.

    The metric has times, or sample counts, only if all of its samples have them.
    """

    def __init__(self, metric: Metric, *, keep_times: bool) -> None:
        self.metric = metric
        self._aggregator = None if keep_times else AggregatingSampleBuilder()
        self._has_counts = True
        self._rows: list[tuple[int, int, float, int | None, int | None]] = []
        self._blocks: list[Samples] = []

    def add_sample(
        self,
        node: int,
        weight: float,
        thread: int = 0,
        *,
        time: int | None = None,
        count: int | None = None,
    ) -> None:
        """Add `weight` to `node` and `thread`, at `time` in nanoseconds, from `count` samples.

        A negative `weight` raises ValueError, and a `time` or `count` above 64 bits raises
        OverflowError, at the latest in `ProfileBuilder.build`.
        """
        self._rows.append((node, thread, weight, time, count))
        if len(self._rows) == _ROWS_PER_BLOCK:
            self._flush_rows()

    def add_samples(self, samples: Samples) -> None:
        """Add the columns `samples`, whose weights must not be negative."""
        self._flush_rows()
        if not len(samples):
            return
        if self._aggregator is None:
            self._blocks.append(samples)
            return
        self._has_counts &= samples.count is not None
        counts = 0 if samples.count is None else samples.count
        self._aggregator.extend(samples.stack, samples.thread, samples.weight, count=counts)

    def _flush_rows(self) -> None:
        if not self._rows:
            return
        nodes, threads, weights, times, counts = zip(*self._rows, strict=True)
        self._rows.clear()
        self.add_samples(
            Samples(
                np.array(nodes, np.int32),
                np.array(threads, np.int32),
                convert_to_weights("weights", weights),
                None if None in times else np.array(times, np.int64),
                None if None in counts else np.array(counts, np.int64),
            )
        )

    def finish(self) -> Samples:
        """Return all samples as one table, and release the blocks."""
        self._flush_rows()
        if self._aggregator is not None:
            sums = self._aggregator.finish()
            return sums if self._has_counts else replace(sums, count=None)
        blocks, self._blocks = self._blocks, []
        if not blocks:
            return Samples(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int64))
        columns: list[Any] = [
            [getattr(block, name) for block in blocks]
            for name in ("stack", "thread", "weight", "time", "count")
        ]
        del blocks
        for index, parts in enumerate(columns):
            if any(part is None for part in parts):
                columns[index] = None
            else:
                columns[index] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        samples = Samples(*columns)
        return replace(samples, weight=promote_on_overflow(samples.weight))


class ProfileBuilder:
    """A builder for a profile with stacks, which is read from `source`.

    Unless `keep_times`, samples with the same stack and thread are summed to save memory.
    """

    def __init__(self, source: InputStream, *, keep_times: bool = True) -> None:
        self._keep_times = keep_times
        self.tree = CallTree()
        """The stacks. Its frame ids come from `intern_frame`."""
        self._source = source
        self._frame_ids: Interner[Frame] = Interner()
        self._thread_ids: Interner[Thread] = Interner()
        self._metrics: list[MetricBuilder] = []

    def intern_frame(self, frame: Frame) -> int:
        """Return the id of `frame`."""
        return self._frame_ids[frame]

    def intern_thread(self, thread: Thread) -> int:
        """Return the index of `thread`. If no thread is interned, index 0 is an unnamed one."""
        return self._thread_ids[thread]

    def add_stack(self, frames: Iterable[Frame], parent: int = ROOT_NODE) -> int:
        """Return the node of the stack `parent` followed by `frames`, outermost first."""
        return self.tree.add_stack(map(self._frame_ids.__getitem__, frames), parent)

    def add_metric(
        self, name: str, unit: Unit | None, period: float | None = None
    ) -> MetricBuilder:
        """Add a metric. `period` is the weight of one sample, if the samples have no counts."""
        metric = Metric(name, unit, 0, period=period)
        self._metrics.append(MetricBuilder(metric, keep_times=self._keep_times))
        return self._metrics[-1]

    def build(self) -> ProfileData:
        """Return the profile, after which the builder cannot be used.

        Metrics without samples are omitted, unless all are empty. The first metric with a nonzero
        total is active. Frames that occur in no sample are omitted.
        """
        self.tree.release_index()
        tables = [(builder.metric, builder.finish()) for builder in self._metrics]
        tables = [(metric, table) for metric, table in tables if len(table)] or tables[:1]
        is_sampled = np.zeros(len(self.tree.parents), bool)
        for _, table in tables:
            is_sampled[table.stack] = True
        frame_ids, offsets = build_tree_paths(
            self._source, self.tree.parents, self.tree.frame_ids, np.flatnonzero(is_sampled)
        )
        frames = _remove_unused_frames(list(self._frame_ids), frame_ids)
        stack_by_node = np.cumsum(is_sampled, dtype=np.int32) - 1
        samples = tuple(replace(table, stack=stack_by_node[table.stack]) for _, table in tables)
        metrics = tuple(metric._replace(total=table.total) for metric, table in tables)
        stacks = Stacks(frame_ids, offsets, list(self._thread_ids) or [Thread()], samples)
        metric_index = next((index for index, metric in enumerate(metrics) if metric.total), 0)
        return ProfileData(frames, metrics, stacks, metric_index)


def _remove_unused_frames(frames: list[Frame], frame_ids: IntArray) -> list[Frame]:
    """Return the `frames` that occur in `frame_ids`, and renumber `frame_ids` in place."""
    is_used = np.zeros(len(frames), bool)
    for rows in iterate_slices(len(frame_ids)):
        is_used[frame_ids[rows]] = True
    if not is_used.all():
        new_ids = np.cumsum(is_used, dtype=np.int32) - 1
        for rows in iterate_slices(len(frame_ids)):
            frame_ids[rows] = new_ids[frame_ids[rows]]
    return [frames[index] for index in np.flatnonzero(is_used).tolist()]
