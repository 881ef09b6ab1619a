"""Classifying the lines in a chunk of `perf script` text, and extracting their fields.

A scan does not depend on earlier chunks, so several scanners can run in parallel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.types import BoolArray, ByteArray, IntArray
from proftools.readers.common.chunks import (
    Chunk,
    InternedSlices,
    ParseCache,
    parse_decimals,
    parse_fractions,
    parse_hexadecimals,
)
from proftools.readers.perf_script.layout import (
    BLANK,
    FRAME,
    HEADER,
    MAX_SHAPE_BYTES,
    SOURCE_LINE,
    Dialect,
    LineLayout,
    TailFrame,
    find_leading_address,
    find_tail_frame,
    parse_layout,
)

# A frame starts with a tab, an address padded to 16 columns and a space, unless it was pasted or
# comes from an old version of perf. Such a frame is called aligned.
_SYMBOL_COLUMN = 18
_MAX_PERIOD_DIGITS = 19
# The starts of this many lines fit in the CPU cache.
_LINES_PER_STEP = 1 << 15
_SHAPE_PADDING_BYTES = 256
# In wider lines, the shape ends after the event, which is searched for from the next column on.
_MAX_UNTRIMMED_WIDTH = 96
_MIN_EVENT_END = 24

type Parser = Callable[[list[bytes]], list[int]]


class FieldParsers(NamedTuple):
    """Functions that convert texts to ids. They run only in the thread that resolves the values."""

    symbols: Parser
    locations: Parser
    threads: Parser
    events: Parser


class HeaderFields(NamedTuple):
    """Columns with a row for each header."""

    threads: InternedSlices
    events: InternedSlices
    has_period: BoolArray
    weights: IntArray
    times: IntArray


class ScannedChunk(NamedTuple):
    """A chunk with the kind and the fields of each line."""

    chunk: Chunk
    kinds: IntArray
    headers: HeaderFields
    aligned_lines: IntArray
    """The indices of the aligned frames, which are nearly all frames."""
    aligned_symbols: InternedSlices
    unaligned_lines: IntArray
    """The indices of the other lines with a frame, including headers that end in one."""
    unaligned_symbols: InternedSlices
    unaligned_addresses: IntArray
    location_lines: IntArray
    """The indices of the lines that give a source location."""
    locations: InternedSlices

    def parse_aligned_addresses(self) -> IntArray:
        """Return the address in each of `aligned_lines`."""
        starts = self.chunk.starts.take(self.aligned_lines)
        return parse_hexadecimals(self.chunk.buffer, starts + 1, starts + (_SYMBOL_COLUMN - 1))


def has_callchain(kinds: IntArray, header_lines: IntArray, dialect: Dialect) -> BoolArray:
    """Return whether each of `header_lines` has its frames below it, rather than in its tail."""
    next_kinds = kinds.take(header_lines + 1, mode="clip")
    result: BoolArray = (next_kinds == FRAME) | ((next_kinds == BLANK) & dialect.has_callchains)
    return result


class ChunkScanner:
    """Scans chunks of one dialect. Each thread needs its own instance."""

    def __init__(self, dialect: Dialect, parsers: FieldParsers, *, parse_times: bool) -> None:
        self._dialect = dialect
        self._parse_times = parse_times
        self._symbols = ParseCache(parsers.symbols)
        self._locations = ParseCache(parsers.locations)
        self._threads = ParseCache(parsers.threads)
        self._events = ParseCache(parsers.events)
        self._address_columns = ParseCache(
            lambda lines: list(map(find_leading_address, lines)), column_count=2
        )
        self._tail_frames = ParseCache(
            lambda tails: list(map(find_tail_frame, tails)), column_count=len(TailFrame._fields)
        )
        self._layouts = ParseCache(
            lambda shapes: [parse_layout(shape, dialect) for shape in shapes],
            column_count=len(LineLayout._fields),
        )

    def scan_chunk(self, chunk: Chunk) -> ScannedChunk:
        """Classify the lines of `chunk` and intern their fields."""
        if chunk.is_blank:
            # Consecutive empty lines are equivalent to one.
            chunk = chunk._replace(starts=chunk.starts[:1], ends=chunk.ends[:1])
        buffer, starts, ends = chunk.buffer, chunk.starts, chunk.ends
        is_aligned = _mark_aligned_frames(chunk)
        aligned_lines = np.flatnonzero(is_aligned)
        aligned_symbols = self._symbols.intern_slices(
            buffer, starts.take(aligned_lines) + _SYMBOL_COLUMN, ends.take(aligned_lines)
        )

        # This is several times faster than np.where or an indexed assignment.
        kinds = np.int8(BLANK) + np.int8(FRAME - BLANK) * is_aligned
        other_lines = np.flatnonzero(~is_aligned & ((ends > starts) | self._dialect.is_headerless))
        text, text_offsets, layouts = self._parse_layouts(chunk, other_lines)
        kinds[other_lines] = other_kinds = _get_column(layouts, "kind")
        frame_lines = other_lines[other_kinds == FRAME]
        location_lines = other_lines[other_kinds == SOURCE_LINE]
        is_header = other_kinds == HEADER
        header_lines = other_lines[is_header]
        if len(header_lines) < len(other_lines):
            text_offsets, layouts = text_offsets[is_header], layouts[is_header]
        unaligned_lines, (address_starts, address_ends, frame_ends) = self._find_unaligned_frames(
            chunk, kinds, frame_lines, header_lines, _get_column(layouts, "tail_start")
        )
        return ScannedChunk(
            chunk,
            kinds,
            self._extract_header_fields(text, text_offsets, layouts),
            aligned_lines,
            aligned_symbols,
            unaligned_lines,
            self._symbols.intern_slices(buffer, address_ends, frame_ends),
            parse_hexadecimals(buffer, address_starts, address_ends),
            location_lines,
            self._locations.intern_slices(buffer, starts[location_lines], ends[location_lines]),
        )

    def _find_unaligned_frames(
        self,
        chunk: Chunk,
        kinds: IntArray,
        frame_lines: IntArray,
        header_lines: IntArray,
        tail_columns: IntArray,
    ) -> tuple[IntArray, IntArray]:
        """Find the frames in `frame_lines` and in the tails of `header_lines`.

        Return their line indices, and a row of buffer offsets for each field of `TailFrame`.
        """
        buffer, starts, ends = chunk.buffer, chunk.starts, chunk.ends
        line_starts, line_ends = starts[frame_lines], ends[frame_lines]
        address_columns = self._address_columns.parse_slices(buffer, line_starts, line_ends).T
        frame_offsets = np.vstack((address_columns + line_starts, line_ends))

        candidates = np.flatnonzero(~has_callchain(kinds, header_lines, self._dialect))
        header_lines = header_lines[candidates]
        tail_starts = starts[header_lines] + tail_columns[candidates]
        tail_ends = np.maximum(tail_starts, ends[header_lines])
        columns = self._tail_frames.parse_slices(buffer, tail_starts, tail_ends).T
        has_frame = columns[TailFrame._fields.index("address_end")] > 0
        return (
            np.concatenate((frame_lines, header_lines[has_frame])),
            np.hstack((frame_offsets, (columns + tail_starts)[:, has_frame])),
        )

    def _parse_layouts(
        self, chunk: Chunk, line_indices: IntArray
    ) -> tuple[ByteArray, IntArray, IntArray]:
        """Return a compact copy of the lines `line_indices`, their offsets in it and layouts.

        The copy has only the start of each line, so that it fits in the CPU cache.
        """
        starts = chunk.starts.take(line_indices)
        lengths = np.minimum(chunk.ends.take(line_indices) - starts, MAX_SHAPE_BYTES)
        width = int(lengths.max(initial=1))
        # The extra rows allow reads of complete words past the last line.
        padding_rows = np.zeros(_SHAPE_PADDING_BYTES // width + 1, np.int64)
        text = gather_fixed_width(chunk.buffer, np.append(starts, padding_rows), width)
        # Subtracting each digit's value from its byte replaces it with "0".
        shapes = text - np.uint8(ord("0"))
        is_digit = shapes < 10
        shapes *= is_digit.view(np.uint8)
        np.subtract(text, shapes, out=shapes)
        if width > _MAX_UNTRIMMED_WIDTH and self._dialect.has_times:
            # The text after `event: ` differs from line to line and does not affect the layout.
            ends_event = text[:, _MIN_EVENT_END:-1] == ord(":")
            ends_event &= text[:, _MIN_EVENT_END + 1 :] == ord(" ")
            ends_event &= ~is_digit[:, _MIN_EVENT_END - 1 : -2]
            colons = ends_event[: len(line_indices)].argmax(axis=1)
            trimmed_lengths = np.minimum(lengths, colons + _MIN_EVENT_END + len(": "))
            lengths = np.where(colons > 0, trimmed_lengths, lengths)
        offsets = np.arange(len(line_indices)) * width
        layouts = self._layouts.parse_slices(shapes.ravel(), offsets, offsets + lengths)
        return text.ravel(), offsets, layouts

    def _extract_header_fields(
        self, text: ByteArray, offsets: IntArray, layouts: IntArray
    ) -> HeaderFields:
        """Extract the fields of the headers at `offsets` in `text`, which have `layouts`."""

        def get_span(field: str) -> tuple[IntArray, IntArray]:
            return (
                offsets + _get_column(layouts, f"{field}_start"),
                offsets + _get_column(layouts, f"{field}_end"),
            )

        period_starts, period_ends = get_span("period")
        has_period = period_ends > period_starts
        # A period that does not fit in int64 becomes negative.
        overflows = period_ends - period_starts > _MAX_PERIOD_DIGITS
        periods = parse_decimals(text, np.where(overflows, period_ends, period_starts), period_ends)
        periods[overflows] = -1
        times = np.zeros(len(offsets), np.int64)
        if self._parse_times:
            times = parse_decimals(text, *get_span("seconds")) * 1_000_000_000
            times += parse_fractions(text, *get_span("fraction"), digit_count=9)
        return HeaderFields(
            self._threads.intern_slices(text, *get_span("thread")),
            self._events.intern_slices(text, *get_span("event")),
            has_period,
            np.where(has_period, periods, 1),
            times,
        )


def _get_column(layouts: IntArray, field: str) -> IntArray:
    """Return the column of `layouts` that holds the `LineLayout` attribute `field`."""
    return layouts[:, LineLayout._fields.index(field)]


def _mark_aligned_frames(chunk: Chunk) -> BoolArray:
    """Return whether each line of `chunk` is a frame with perf's standard alignment."""
    is_aligned: BoolArray = chunk.ends - chunk.starts >= _SYMBOL_COLUMN
    for rows in iterate_slices(len(is_aligned), _LINES_PER_STEP):
        text = gather_fixed_width(chunk.buffer, chunk.starts[rows], _SYMBOL_COLUMN)
        # The first word must end in the last column of the address.
        is_visible = text.ravel() > ord(" ")
        ends_word = np.zeros(text.shape, bool)
        np.greater(is_visible[:-1], is_visible[1:], out=ends_word.ravel()[:-1])
        early_ends = ends_word[:, :16].view(np.uint64)
        ends_early = (early_ends[:, 0] | early_ends[:, 1]) != 0
        is_aligned[rows] &= (text[:, 0] == ord("\t")) & ~ends_early & ends_word[:, 16]
    return is_aligned
