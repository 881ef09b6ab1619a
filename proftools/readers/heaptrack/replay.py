"""Replay of heaptrack's allocations and frees, in blocks, to compute the cost of each trace."""

from array import array
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import mark_run_starts, sum_by_group
from proftools.arrays.types import BoolArray, IntArray

_NO_ALLOCATION = -1
_MAX_ALLOCATED_BYTES = 2.0**62
_FINEST_RESOLUTION = 1_000_000
_MAX_TIMED_ROWS = 1 << 19
_MIN_ROWS_PER_TRACE = 8


class EventBlock(NamedTuple):
    """Consecutive allocations and frees, and the timestamps between them."""

    kinds: IntArray
    """For each event, the index of its pair of size and trace."""
    is_allocation: BoolArray
    tick_positions: IntArray
    """The number of events before each timestamp."""
    tick_times: IntArray


class TraceCosts(NamedTuple):
    """The rows of one event."""

    traces: IntArray
    weights: IntArray
    times: IntArray | None = None


class _TimedRows(NamedTuple):
    """Rows in the order of their times."""

    traces: IntArray
    weights: IntArray
    times: IntArray


class _CostAccumulator:
    """Sums weights by trace and, if `keep_times`, by time.

    Times become coarser when there are too many rows, so that the memory use stays bounded.
    """

    def __init__(self, *, keep_times: bool) -> None:
        self.resolution = _FINEST_RESOLUTION
        """Times are rounded down to a multiple of this many nanoseconds."""
        self._keep_times = keep_times
        self._sums = array("q")
        self._blocks: list[_TimedRows] = []
        self._row_count, self._max_row_count = 0, _MAX_TIMED_ROWS

    def add_weights(
        self, traces: IntArray, weights: IntArray, positions: IntArray, intervals: EventBlock
    ) -> None:
        """Add `weights` to `traces`, for the events at `positions` in the block `intervals`.

        `intervals` must have a timestamp at position 0.
        """
        if not self._keep_times:
            np.add.at(_extend_with_zeros(self._sums, traces), traces, weights)
            return
        ticks = np.searchsorted(intervals.tick_positions, positions, "right") - 1
        rows = _TimedRows(traces, weights, intervals.tick_times[ticks])
        self._blocks.append(_merge_rows(rows, self.resolution))
        self._row_count += len(self._blocks[-1].traces)
        if self._row_count > self._max_row_count:
            self._coarsen_times()

    def _merge_blocks(self) -> _TimedRows:
        rows = _TimedRows(*map(np.concatenate, zip(*self._blocks, strict=True)))
        self._blocks.clear()
        return _merge_rows(rows, self.resolution)

    def _coarsen_times(self) -> None:
        """Double `resolution` until there is room for further rows."""
        rows = self._merge_blocks()
        trace_count = np.count_nonzero(np.bincount(rows.traces))
        self._max_row_count = max(_MAX_TIMED_ROWS, _MIN_ROWS_PER_TRACE * int(trace_count))
        while 4 * len(rows.traces) > 3 * self._max_row_count:
            self.resolution *= 2
            rows = _merge_rows(rows, self.resolution)
        self._blocks, self._row_count = [rows], len(rows.traces)

    def finish(self) -> TraceCosts:
        """Return the sums."""
        if self._blocks:
            return TraceCosts(*self._merge_blocks())
        return TraceCosts(np.arange(len(self._sums)), np.array(self._sums, np.int64))


def _merge_rows(rows: _TimedRows, resolution: int) -> _TimedRows:
    """Round the times of `rows` down to `resolution`, and sum the rows that are then equal."""
    times = rows.times // resolution * resolution
    is_new_time = mark_run_starts(times)
    keys, groups = np.unique((np.cumsum(is_new_time) - 1) << 32 | rows.traces, return_inverse=True)
    weights = sum_by_group(groups, rows.weights, len(keys))
    return _TimedRows((keys & 0xFFFFFFFF).astype(np.int32), weights, times[is_new_time][keys >> 32])


class HeapReplay:
    """The state of a heap. Its memory use does not grow with the number of events."""

    def __init__(self, *, keep_times: bool) -> None:
        self.times = [0]
        """Nanoseconds."""
        self.heap_sizes = [0]
        """For each of `times`, the largest heap size since the previous one."""
        self._size_by_kind = array("q")
        self._trace_by_kind = array("q")
        self._live_bytes_by_trace = array("q")
        self._peak_bytes_by_trace: IntArray = np.zeros(0, np.int64)
        self._live_bytes = self._peak_bytes = self._interval_peak_bytes = 0
        self._allocated_bytes = 0.0
        self._last_allocation = _NO_ALLOCATION
        self._allocated = _CostAccumulator(keep_times=keep_times)
        self._allocations = _CostAccumulator(keep_times=keep_times)
        self._temporary = _CostAccumulator(keep_times=keep_times)

    @property
    def kind_count(self) -> int:
        return len(self._size_by_kind)

    @property
    def coarsened_resolution(self) -> int | None:
        """The nanoseconds to which the times of allocations were rounded, if they were."""
        resolution = max(self._allocations.resolution, self._temporary.resolution)
        return resolution if resolution > _FINEST_RESOLUTION else None

    def add_kinds(self, sizes: IntArray, traces: IntArray) -> None:
        """Define further kinds of allocation, which have `sizes` and `traces`."""
        self._size_by_kind.frombytes(sizes.tobytes())
        self._trace_by_kind.frombytes(traces.tobytes())

    def replay_block(self, block: EventBlock) -> None:
        """Apply the events in `block`. Raise ValueError if the sizes overflow."""
        sizes = np.frombuffer(self._size_by_kind, np.int64).take(block.kinds)
        traces = np.frombuffer(self._trace_by_kind, np.int64).take(block.kinds)
        self._allocated_bytes += sizes.sum(dtype=np.float64)
        if self._allocated_bytes > _MAX_ALLOCATED_BYTES:
            raise ValueError("the sizes of its allocations add up to more than 2**62 bytes")
        self._count_allocations(block, traces, sizes)
        deltas = np.where(block.is_allocation, sizes, -sizes)
        heap_sizes = np.cumulative_sum(deltas, include_initial=True) + self._live_bytes
        self._live_bytes = int(heap_sizes[-1])
        self._sample_heap_size(block, heap_sizes)

        live_bytes = _extend_with_zeros(self._live_bytes_by_trace, traces)
        peak_position = int(heap_sizes.argmax())
        np.add.at(live_bytes, traces[:peak_position], deltas[:peak_position])
        if heap_sizes[peak_position] > self._peak_bytes:
            self._peak_bytes = int(heap_sizes[peak_position])
            self._peak_bytes_by_trace = live_bytes.copy()
        np.add.at(live_bytes, traces[peak_position:], deltas[peak_position:])

    def _count_allocations(self, block: EventBlock, traces: IntArray, sizes: IntArray) -> None:
        """Add the events of `block`, which have `traces` and `sizes`, to the cumulative costs."""
        intervals = block._replace(
            tick_positions=np.append(0, block.tick_positions),
            tick_times=np.append(self.times[-1], block.tick_times),
        )
        rows = np.flatnonzero(block.is_allocation)
        self._allocated.add_weights(traces[rows], sizes[rows], rows, intervals)
        self._allocations.add_weights(traces[rows], np.ones_like(rows), rows, intervals)
        # The file has no addresses, so a free directly after an allocation of its kind frees that.
        previous = np.append(
            self._last_allocation, np.where(block.is_allocation, block.kinds, _NO_ALLOCATION)
        )
        self._last_allocation = int(previous[-1])
        rows = np.flatnonzero(~block.is_allocation & (previous[:-1] == block.kinds))
        self._temporary.add_weights(traces[rows], np.ones_like(rows), rows, intervals)

    def _sample_heap_size(self, block: EventBlock, heap_sizes: IntArray) -> None:
        """Record the largest of `heap_sizes` before each timestamp of `block`."""
        maxima = np.maximum(
            np.maximum.reduceat(heap_sizes, np.append(0, block.tick_positions)),
            heap_sizes[np.append(block.tick_positions, -1)],
        ).tolist()
        maxima[0] = max(maxima[0], self._interval_peak_bytes)
        self._interval_peak_bytes = maxima.pop()
        self.times += block.tick_times.tolist()
        self.heap_sizes += maxima

    def finish(self) -> dict[str, TraceCosts]:
        """Return the costs of each event. Raise ValueError if more was freed than allocated."""
        for size in dict.fromkeys((self._interval_peak_bytes, self._live_bytes)):
            self.times.append(self.times[-1])
            self.heap_sizes.append(size)
        costs = {}
        live_bytes = np.array(self._live_bytes_by_trace, np.int64)
        for event, sizes in (("peak", self._peak_bytes_by_trace), ("leaked", live_bytes)):
            if sizes.min(initial=0) < 0:
                raise ValueError(f"trace {sizes.argmin():x} frees more than it allocated")
            costs[event] = TraceCosts(np.arange(len(sizes)), sizes)
        return costs | {
            "allocated": self._allocated.finish(),
            "allocations": self._allocations.finish(),
            "temporary": self._temporary.finish(),
        }


def _extend_with_zeros(values: array[int], indices: IntArray) -> IntArray:
    """Extend `values` to include `indices`, and return a writable view of it."""
    missing_count = int(indices.max(initial=0)) + 1 - len(values)
    values.frombytes(bytes(values.itemsize * max(0, missing_count)))
    view: IntArray = np.frombuffer(values, np.int64)
    return view
