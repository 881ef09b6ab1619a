"""The memory events and the heap size of a capture that has Sysprof's allocation records."""

from dataclasses import replace

import numpy as np

from proftools.arrays.types import IntArray
from proftools.model.memory import HEAP_SIZE, make_memory_counter
from proftools.model.profile import Counter
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples
from proftools.readers.syscap.decoder import FREE_SIZE, DecodedCapture

_MAX_COUNTER_POINTS = 10_000
_NO_SUCCESSOR = -1


def build_memory_events(
    capture: DecodedCapture, rows: Samples
) -> tuple[dict[str, Samples], Counter]:
    """Return the samples of each memory event among the `rows` of `capture`, and the heap size.

    A block lives until the next record with its process and address.
    """
    first_row, sizes = capture.sample_count, capture.allocation_sizes
    pids, times = capture.rows.pid[first_row:], capture.rows.time[first_row:]
    successors = _link_records(np.lexsort((times, capture.allocation_addresses, pids)), pids)
    has_successor = successors != _NO_SUCCESSOR
    has_successor &= capture.allocation_addresses[successors] == capture.allocation_addresses
    is_allocation = sizes != FREE_SIZE
    is_block = (sizes > 0) & (capture.allocation_addresses != 0)
    is_released = is_block & has_successor

    deltas = np.where(is_block, sizes, 0).astype(np.float64)
    deltas[successors[is_released]] -= sizes[is_released]
    order = np.argsort(times, kind="stable")
    heap_sizes = np.cumsum(deltas[order])
    is_before_peak = np.zeros(len(sizes), bool)
    is_before_peak[order[: heap_sizes.argmax() + 1]] = True
    is_freed_next = successors == _link_records(np.lexsort((times, pids)), pids)

    ones = np.ones_like(sizes)
    selections = {
        "allocated": (is_allocation, sizes),
        "leaked": (is_block & ~has_successor, sizes),
        "peak": (is_block & is_before_peak & ~(has_successor & is_before_peak[successors]), sizes),
        "allocations": (is_allocation, ones),
        "temporary": (is_released & is_freed_next & ~is_allocation[successors], ones),
    }
    samples_by_event = {
        event: replace(
            rows.take(first_row + np.flatnonzero(mask)), weight=promote_on_overflow(weights[mask])
        )
        for event, (mask, weights) in selections.items()
    }
    starts = np.arange(0, len(order), len(order) // _MAX_COUNTER_POINTS + 1)
    maxima = np.maximum.reduceat(heap_sizes, starts)
    counter = make_memory_counter(HEAP_SIZE, times[order[starts]].tolist(), maxima.tolist())
    return samples_by_event, counter


def _link_records(order: IntArray, pids: IntArray) -> IntArray:
    """Return the index of the record that follows each one in `order`, if both have one pid."""
    successors: IntArray = np.full(len(order), _NO_SUCCESSOR)
    is_same_process = pids[order[1:]] == pids[order[:-1]]
    successors[order[:-1][is_same_process]] = order[1:][is_same_process]
    return successors
