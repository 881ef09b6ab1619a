"""Grouping the parsed lines of `perf script` text into samples."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.interning import StackInterner
from proftools.arrays.ragged import RaggedArray
from proftools.arrays.types import IntArray
from proftools.model.sample_builders import AggregatingSampleBuilder, SampleBuilder
from proftools.readers.perf_script.frames import FrameTable
from proftools.readers.perf_script.layout import BLANK, FRAME, HEADER, SOURCE_LINE, Dialect
from proftools.readers.perf_script.scanner import has_callchain

NO_FRAME = -1
# The event of frames that have no header. They are counted, reported and omitted.
NO_EVENT = -1
# The rows of `ParsedLines.headers`.
THREAD_ROW, EVENT_ROW, WEIGHT_ROW, TIME_ROW = range(4)
# Stacks are interned in batches of this many lines, because each batch has a fixed cost.
_BATCH_LINES = 1 << 18


class ParsedLines(NamedTuple):
    """Consecutive lines as columns of integers."""

    kinds: IntArray
    ids: IntArray
    """The frame id of a frame or of a header that ends in one; a source line's location id."""
    addresses: IntArray
    """The address of each frame, or 0 while no address is needed."""
    headers: IntArray
    """A row for each of thread, event, weight and time, and a column for each header."""

    def select(self, lines: slice | IntArray, headers: slice) -> ParsedLines:
        """Return the given `lines`, and the columns `headers` that belong to them."""
        return ParsedLines(
            self.kinds[lines], self.ids[lines], self.addresses[lines], self.headers[:, headers]
        )


class SampleAssembler:
    """Builds the stacks and the samples of each event from lines in input order."""

    def __init__(
        self,
        frame_table: FrameTable,
        dialect: Dialect,
        thread: int,
        event: int,
        *,
        keep_times: bool,
    ) -> None:
        """Attribute any frames above the first header to `thread` and `event`."""
        self._frame_table = frame_table
        self._dialect = dialect
        self._keep_times = keep_times
        self.stacks = StackInterner()
        self.builders_by_event: dict[int, SampleBuilder | AggregatingSampleBuilder] = {}
        self.orphan_frame_count = 0
        """The number of frames that have no header."""
        self.last_root_id = NO_FRAME
        self.earlier_root_ids: set[int] = set()
        """The outermost frames of all samples except the last."""
        # The lines that are not yet part of a sample. They always start with a header.
        self._pending = [
            ParsedLines(
                np.array([HEADER], np.int8),
                np.array([NO_FRAME], np.int32),
                np.zeros(1, np.uint64),
                np.array([[thread, event, 1, 0]]).T,
            )
        ]

    def add_lines(self, lines: ParsedLines) -> None:
        """Append `lines`, and convert the pending lines to samples once they fill a batch."""
        if not ((lines.kinds > BLANK) & (lines.kinds <= SOURCE_LINE)).any():
            # Of text between samples, only the first line and whether any is blank matter.
            lines = lines.select(np.array([0, lines.kinds.argmin()]), slice(None))
        self._pending.append(lines)
        if lines.headers.size and sum(len(part.kinds) for part in self._pending) > _BATCH_LINES:
            lines = self._concatenate_pending()
            # The last sample may continue in the next chunk.
            last_header = np.flatnonzero(lines.kinds == HEADER)[-1]
            self._pending = [lines.select(slice(last_header, None), slice(-1, None))]
            self._add_samples(lines.select(slice(last_header), slice(-1)))

    def flush(self) -> None:
        """Convert the remaining lines to samples, at the end of the input."""
        self._add_samples(self._concatenate_pending())

    def _concatenate_pending(self) -> ParsedLines:
        return ParsedLines(
            *(np.concatenate(parts, -1) for parts in zip(*self._pending, strict=True))
        )

    def _add_samples(self, lines: ParsedLines) -> None:
        """Add a sample for each header in `lines`, which must end at the end of a sample."""
        if not lines.headers.size:
            return
        frame_ids, offsets = self._collect_frames(lines)
        # perf prints the leaf first. Reversing the entire batch puts each root first.
        stack_ids = self.stacks.add(frame_ids[::-1], len(frame_ids) - offsets[::-1])[::-1]
        events, depths = lines.headers[EVENT_ROW], np.diff(offsets)
        self._record_roots(frame_ids[offsets[1:][depths > 0] - 1], last_depth=int(depths[-1]))
        self.orphan_frame_count += int(depths[events == NO_EVENT].sum())
        if self._dialect.is_headerless:
            events = np.where(depths > 0, events, NO_EVENT)
        has_times = self._keep_times and self._dialect.has_times
        builder_type = SampleBuilder if self._keep_times else AggregatingSampleBuilder
        for event in np.flatnonzero(np.bincount(events + 1)[1:]).tolist():
            has_event = events == event
            headers = lines.headers if has_event.all() else lines.headers[:, has_event]
            if event not in self.builders_by_event:
                self.builders_by_event[event] = builder_type()
            self.builders_by_event[event].extend(
                stack_ids[has_event],
                headers[THREAD_ROW],
                headers[WEIGHT_ROW],
                headers[TIME_ROW] if has_times else None,
            )

    def _record_roots(self, root_ids: IntArray, last_depth: int) -> None:
        """Record `root_ids`, the roots of a batch whose last stack has `last_depth` frames."""
        if self.last_root_id != NO_FRAME:
            self.earlier_root_ids.add(self.last_root_id)
        self.last_root_id = NO_FRAME
        if last_depth:
            self.last_root_id, root_ids = int(root_ids[-1]), root_ids[:-1]
        # The first call of np.unique would import numpy.ma, which is slow.
        self.earlier_root_ids.update(np.flatnonzero(np.bincount(root_ids)).tolist())

    def _collect_frames(self, lines: ParsedLines) -> RaggedArray:
        """Return a row of frame ids, leaf first, for each sample in `lines`."""
        kinds, table = lines.kinds, self._frame_table
        header_lines = np.flatnonzero(kinds == HEADER)
        is_frame = kinds == FRAME
        if not self._dialect.is_double_spaced:
            orphan_lines = _find_orphan_frames(kinds)
            is_frame[orphan_lines] = False
            self.orphan_frame_count += len(orphan_lines)
        has_tail_frame = lines.ids.take(header_lines) != NO_FRAME
        is_frame[header_lines] = has_tail_frame & ~has_callchain(kinds, header_lines, self._dialect)
        frame_lines = np.flatnonzero(is_frame)
        offsets = np.append(np.searchsorted(frame_lines, header_lines), len(frame_lines))
        frame_ids = lines.ids.take(frame_lines)
        if len(location_lines := np.flatnonzero(kinds == SOURCE_LINE)):
            location_lines = location_lines[is_frame[location_lines - 1]]
            indices = np.searchsorted(frame_lines, location_lines - 1)
            frame_ids[indices] = table.apply_locations(
                frame_ids[indices], lines.ids[location_lines]
            )
        stacks = RaggedArray(frame_ids, offsets)
        if table.needs_addresses:
            return table.merge_addresses(stacks, lines.addresses.take(frame_lines))
        return stacks


def _find_orphan_frames(kinds: IntArray) -> IntArray:
    """Return the indices of the frames that follow a blank line in `kinds` without a header."""
    if not ((kinds[:-1] == BLANK) & (kinds[1:] > HEADER)).any():
        return np.zeros(0, np.int64)
    boundaries, frame_lines = np.flatnonzero(kinds <= HEADER), np.flatnonzero(kinds == FRAME)
    previous_boundaries = boundaries[np.searchsorted(boundaries, frame_lines) - 1]
    orphan_lines: IntArray = frame_lines[kinds[previous_boundaries] == BLANK]
    return orphan_lines
