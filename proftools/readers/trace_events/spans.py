"""The complete (`X`), begin (`B`) and end (`E`) events of one thread."""

from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.growable import GrowableArray
from proftools.arrays.types import IntArray
from proftools.model.units import format_count
from proftools.readers.common.spans import Spans

OPEN_END = np.iinfo(np.int64).max
"""The end time of a begin event, or of a complete event with a negative duration."""
END_EVENT = np.iinfo(np.int64).min
"""The end time that identifies an end event."""
NO_NAME = 0
"""The name id of an event without a name."""

_EVENTS_PER_BLOCK = 1 << 16


@dataclass
class SpanRepairs:
    """The number of events that were inconsistent, by cause."""

    unmatched_end_count: int = 0
    unclosed_count: int = 0
    overlap_count: int = 0

    def build_notes(self) -> list[str]:
        """Return one note for each cause that occurred."""
        templates = (
            (self.unmatched_end_count, "end event", "ignored {} without a begin event"),
            (self.unclosed_count, "span", "closed {} without an end event"),
            (self.overlap_count, "span", "shortened {} that overlapped another without nesting"),
        )
        return [text.format(format_count(count, noun)) for count, noun, text in templates if count]


class ThreadEvents:
    """The span events of one thread, as columns in the order of the file."""

    def __init__(self) -> None:
        self._starts = GrowableArray(np.int64)
        self._ends = GrowableArray(np.int64)
        self._frame_ids = GrowableArray(np.int32)

    def extend(self, starts: IntArray, ends: IntArray, frame_ids: IntArray) -> None:
        """Append events. `ends` has `OPEN_END` and `END_EVENT` for begin and end events."""
        self._starts.extend(starts)
        self._ends.extend(ends)
        self._frame_ids.extend(frame_ids)

    def match_events(self, name_by_frame: IntArray, repairs: SpanRepairs) -> Spans:
        """Pair the begin and end events, count the `repairs`, and return all spans.

        An end event closes the innermost span with its name in `name_by_frame`, and all spans
        inside that one. Spans that stay open end with the thread's last event.
        """
        starts, ends = self._starts.finish(), self._ends.finish()
        frame_ids = self._frame_ids.finish()
        is_end_event = ends == END_EVENT
        rows = np.flatnonzero(is_end_event | (ends == OPEN_END))
        if not len(rows):
            return Spans(starts, ends, frame_ids)
        last_time = max(starts.max(), ends.max(where=ends != OPEN_END, initial=END_EVENT))
        rows = rows[np.argsort(starts[rows], kind="stable")]
        matcher = _EventMatcher(repairs)
        for block in iterate_slices(len(rows), _EVENTS_PER_BLOCK):
            block_rows = rows[block]
            names = name_by_frame[frame_ids[block_rows]]
            columns = starts[block_rows], names, is_end_event[block_rows]
            closed_rows, end_times = matcher.match(block_rows, *columns)
            ends[closed_rows] = end_times
        repairs.unclosed_count += len(matcher.open_spans)
        ends[ends == OPEN_END] = last_time
        is_span = ~is_end_event
        return Spans(starts[is_span], ends[is_span], frame_ids[is_span])


class _EventMatcher:
    """The stack of open spans of one thread."""

    def __init__(self, repairs: SpanRepairs) -> None:
        self.open_spans: list[tuple[int, int]] = []
        """The row and the name id of each."""
        self._repairs = repairs
        self._open_counts: Counter[int] = Counter()
        self._unmatched_time: int | None = None
        self._unmatched_name = NO_NAME

    def match(self, *columns: IntArray) -> tuple[IntArray, IntArray]:
        """Return the rows and end times of the spans that a block of sorted events closes.

        `columns` are each event's row, time and name id, and whether it is an end event.
        """
        closed_rows, end_times = array("q"), array("q")
        open_spans, open_counts = self.open_spans, self._open_counts
        for row, time, name, is_end in zip(*(column.tolist() for column in columns), strict=True):
            if not is_end:
                if time == self._unmatched_time and name == self._unmatched_name:
                    # An unstable sort put the end of an empty span before its begin.
                    self._unmatched_time = None
                    self._repairs.unmatched_end_count -= 1
                    closed_rows.append(row)
                    end_times.append(time)
                else:
                    open_spans.append((row, name))
                    open_counts[name] += 1
            elif open_counts[name] or (name == NO_NAME and open_spans):
                while True:
                    open_row, open_name = open_spans.pop()
                    open_counts[open_name] -= 1
                    closed_rows.append(open_row)
                    end_times.append(time)
                    if name in (open_name, NO_NAME):
                        break
                    self._repairs.unclosed_count += 1
            else:
                self._unmatched_time, self._unmatched_name = time, name
                self._repairs.unmatched_end_count += 1
        return np.frombuffer(closed_rows, np.int64), np.frombuffer(end_times, np.int64)
