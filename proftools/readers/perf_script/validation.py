"""Checks on `perf script` text that span lines: stack depth, periods and consistent fields."""

from collections import Counter
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from proftools.arrays.types import BoolArray, IntArray
from proftools.model.stacks import Samples
from proftools.readers.common.chunks import Chunk
from proftools.readers.common.lines import check_stack_depth
from proftools.readers.common.source import InputStream
from proftools.readers.perf_script.layout import (
    BLANK,
    FRAME,
    HEADER,
    UNKNOWN,
    is_single_line_sample,
)

# More than 11 days of nanoseconds or 3 days of cycles.
_IMPLAUSIBLE_PERIOD = 10**15
# If a smaller fraction of the headers lacks a field, they are corrupt, not from another text.
_MAX_CORRUPT_FRACTION = 0.01
# Mean periods that differ by a larger factor suggest two different events.
_MAX_PERIOD_RATIO = 2
_CHECKED_LINES_PER_CHUNK = 100


class SampleValidator:
    """Raises InputError for text that would give wrong costs or use unbounded memory."""

    def __init__(self, source: InputStream) -> None:
        self._source = source
        self._open_stack_depth = 0
        self._header_counts: Counter[tuple[int, bool]] = Counter()
        """By event index and whether the header has a period."""
        self.notes: list[str] = []

    def check_depth(self, chunk: Chunk, kinds: IntArray) -> None:
        """Reject a stack in `chunk` that exceeds the depth limit, without waiting for its end."""
        is_header = kinds == HEADER
        header_indices = np.flatnonzero(is_header)
        end = header_indices[0] if len(header_indices) else len(kinds)
        self._open_stack_depth += int(np.count_nonzero(kinds[:end] == FRAME))
        check_stack_depth(
            self._source, chunk.first_line_number + int(end) - 1, self._open_stack_depth
        )
        if len(header_indices):
            self._open_stack_depth = int(np.count_nonzero(kinds[header_indices[-1] :] == FRAME))

    def check_periods(self, chunk: Chunk, kinds: IntArray, periods: IntArray) -> None:
        """Reject a period that overflowed, which is negative in `periods`; note a huge one."""
        for row in np.flatnonzero(periods.view(np.uint64) >= _IMPLAUSIBLE_PERIOD)[:1000].tolist():
            line_number = chunk.first_line_number + np.flatnonzero(kinds == HEADER)[row]
            if periods[row] < 0:
                raise self._source.make_error(
                    f"has a period of 2^63 or more in line {line_number}; delete that sample, or "
                    "count samples with perf script -F -period"
                )
            if not self.notes:
                self.notes.append(
                    f"the sample in line {line_number} has the implausible period {periods[row]} "
                    "and outweighs the others; count samples with perf script -F -period"
                )

    def check_unparsed_samples(self, chunk: Chunk, kinds: IntArray, previous_kind: int) -> None:
        """Reject consecutive samples whose headers do not have the fields of the first ones."""
        if line_number := find_unparsed_samples(chunk, kinds, previous_kind):
            self._reject_mixed_fields(f"the samples from line {line_number} differ from the others")

    def count_headers(self, events: IntArray, has_period: BoolArray) -> None:
        """Count the headers by their entries in `events` and `has_period`."""
        counts = np.bincount(2 * events + has_period)
        for key in np.flatnonzero(counts).tolist():
            event, period_flag = divmod(key, 2)
            self._header_counts[event, bool(period_flag)] += int(counts[key])

    def has_period(self, event: int) -> bool:
        return self._header_counts[event, True] > 0

    def check_periods_present(self, event_names: list[str]) -> None:
        """Reject samples of one event that cannot be added because only some have a period."""
        counts = self._header_counts
        for event, name in enumerate(event_names):
            if _is_mixed(counts[event, False], counts[event, True]):
                self._reject_mixed_fields(f"only some {name or 'of its'} samples have a period")

    def merge_unnamed_event(self, event_names: list[str], samples: dict[int, Samples]) -> None:
        """Move the `samples` that have no event name to the only named event, or reject them."""
        named_events = [event for event in samples if event_names[event]]
        unnamed_event = next((event for event in samples if not event_names[event]), None)
        if unnamed_event is None:
            return
        counts = {
            event: self._header_counts[event, False] + self._header_counts[event, True]
            for event in samples
        }
        if not _is_mixed(counts[unnamed_event], sum(counts[event] for event in named_events)):
            return
        event = named_events[0]
        low, high = sorted(
            samples[index].total / max(1, counts[index]) for index in (event, unnamed_event)
        )
        if (
            len(named_events) > 1
            or self.has_period(event) != self.has_period(unnamed_event)
            or high > _MAX_PERIOD_RATIO * low
        ):
            self._reject_mixed_fields("only some samples have an event name")
        samples[event] = _concatenate_samples(samples[event], samples.pop(unnamed_event))
        self.notes.append(f"samples without an event name are counted as {event_names[event]}")

    def _reject_mixed_fields(self, difference: str) -> NoReturn:
        raise self._source.make_error(
            f"joins perf script texts with different fields ({difference}); "
            "print all of them with the same -F fields"
        )


def find_unparsed_samples(chunk: Chunk, kinds: IntArray, previous_kind: int) -> int | None:
    """Return the line number of the first of two consecutive samples with unparsed headers.

    `previous_kind` is the kind of the line above `chunk`.
    """
    is_unknown = kinds == UNKNOWN
    if not is_unknown.any():
        return None
    after_blank = np.concatenate(([previous_kind], kinds[:-1])) == BLANK
    is_unparsed = is_unknown & after_blank & np.append(kinds[1:] == FRAME, [False])
    for index in np.flatnonzero(is_unknown)[:_CHECKED_LINES_PER_CHUNK].tolist():
        is_unparsed[index] |= is_single_line_sample(chunk.get_line(index)[:1024])
    indices = np.flatnonzero(is_unparsed | (kinds == HEADER))
    is_run = is_unparsed[indices[:-1]] & is_unparsed[indices[1:]]
    return chunk.first_line_number + int(indices[is_run.argmax()]) if is_run.any() else None


def _concatenate_samples(first: Samples, second: Samples) -> Samples:
    """Return the rows of `first` and `second`, in time order if they have times."""
    columns: dict[str, Any] = {}
    for field in fields(Samples):
        parts = getattr(first, field.name), getattr(second, field.name)
        columns[field.name] = None if parts[0] is None else np.concatenate(parts)
    merged = Samples(**columns)
    return merged if merged.time is None else merged.take(np.argsort(merged.time, kind="stable"))


def _is_mixed(missing_count: int, present_count: int) -> bool:
    """Return whether a field that `missing_count` headers lack shows a second text."""
    if not present_count:
        return False
    return missing_count > 1 or missing_count > _MAX_CORRUPT_FRACTION * present_count
