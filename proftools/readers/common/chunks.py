"""The numpy line reader: chunks of complete lines, and vectorized parsing of their slices."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from proftools import limits
from proftools.arrays.columns import iterate_slices
from proftools.arrays.interning import (
    BUFFER_PADDING_BYTES,
    MAX_ROW_WIDTH,
    BytesInterner,
    extract_slices,
    gather_fixed_width,
)
from proftools.arrays.types import ByteArray, IntArray
from proftools.readers.common.lines import UnparsedLines, check_line_length
from proftools.readers.common.source import InputStream
lazy from proftools.arrays.parallel import map_in_threads

# Each numpy call releases the GIL to another thread, so a few large calls are the fastest.
CHUNK_BYTES = 10 << 20
_CHUNK_LINES = 100_000
# Each scanner has separate tables, so more threads would use more memory and repeat work.
_SCANNER_COUNT = 2
# A step of this size fits in the CPU cache.
_SCAN_BYTES = 1 << 20
_MAX_CACHE_ENTRIES = 1 << 19
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)
_LINE_FEED, _CARRIAGE_RETURN = b"\n\r"
# CRLF text that was converted to CRLF a second time has two CRs before each LF.
_MAX_CARRIAGE_RETURNS = 2


class Chunk(NamedTuple):
    """Complete lines. Line `i` is `buffer[starts[i]:ends[i]]`, without its terminator."""

    buffer: ByteArray
    starts: IntArray
    ends: IntArray
    first_line_number: int
    is_unterminated: bool = False
    """Whether the chunk is only the input's last line, which has no terminator."""

    @property
    def is_blank(self) -> bool:
        """Whether every line is empty."""
        return bool(self.starts[0] == self.ends[0]) and np.array_equal(self.starts, self.ends)

    def get_line(self, index: int) -> bytes:
        return self.buffer[self.starts[index] : self.ends[index]].tobytes()

    def report_lines(self, indices: IntArray, unparsed_lines: UnparsedLines) -> None:
        """Add the lines at `indices` to `unparsed_lines`."""
        if len(indices):
            first = int(indices[0])
            unparsed_lines.add(self.first_line_number + first, self.get_line(first), len(indices))


def find_byte(text: ByteArray, value: int) -> IntArray:
    """Return the offsets in `text` of the byte `value`."""
    steps = iterate_slices(len(text), _SCAN_BYTES)
    offsets = [(text[step] == value).nonzero()[0] + step.start for step in steps]
    return np.concatenate([np.zeros(0, np.int64), *offsets])


def read_chunks(source: InputStream) -> Iterator[Chunk]:
    """Yield the lines of `source`, which end in LF, CRLF or CR, as non-empty chunks."""
    partial_line, line_number, read_size = np.zeros(0, np.uint8), 1, CHUNK_BYTES >> 7
    mean_line_bytes = CHUNK_BYTES
    is_last_read = False
    while not is_last_read:
        # Chunks grow, so that all threads start early and long lines are rarely copied. They stop
        # one byte past the line limit, so a line that exceeds it always stays in `partial_line`.
        preferred_size = min(CHUNK_BYTES, 4 * read_size + 1, _CHUNK_LINES * mean_line_bytes)
        read_size = max(1, len(partial_line), preferred_size)
        read_size = min(read_size, limits.MAX_LINE_BYTES + 1 - len(partial_line))
        buffer = np.empty(len(partial_line) + read_size + BUFFER_PADDING_BYTES, np.uint8)
        buffer[: len(partial_line)] = partial_line
        read_count = source.read_into(buffer.data[len(partial_line) : -BUFFER_PADDING_BYTES])
        is_last_read = read_count < read_size
        size = len(partial_line) + read_count
        buffer[size : size + BUFFER_PADDING_BYTES] = 0
        terminators, ends = _find_line_ends(buffer, size, is_last_read=is_last_read)
        consumed_bytes = int(terminators[-1]) + 1 if len(ends) else 0
        partial_line = buffer[consumed_bytes:size]
        if len(ends):
            yield Chunk(buffer, np.concatenate(([0], terminators[:-1] + 1)), ends, line_number)
            line_number += len(ends)
            mean_line_bytes = consumed_bytes // len(ends)
        check_line_length(source, line_number, len(partial_line))
    # A crash can leave NUL bytes at the end of a file.
    if last_line := partial_line.tobytes().rstrip(b"\0"):
        buffer = np.frombuffer(last_line + bytes(BUFFER_PADDING_BYTES), np.uint8)
        starts, ends = np.array([0]), np.array([len(last_line)])
        yield Chunk(buffer, starts, ends, line_number, is_unterminated=True)


def scan_chunks[Result](
    chunks: Iterator[Chunk], create_scanner: Callable[[], Callable[[Chunk], Result]]
) -> Iterator[Result]:
    """Yield the result for each of `chunks` in order, from one scanner in each of several threads.

    Threads start at the second chunk, so that a small input does not pay for them.
    """
    scanners = [create_scanner() for _ in range(_SCANNER_COUNT)]
    if first_chunk := next(chunks, None):
        yield scanners[0](first_chunk)
    if second_chunk := next(chunks, None):
        yield from map_in_threads(chain([second_chunk], chunks), scanners)


def _find_line_ends(
    buffer: ByteArray, size: int, *, is_last_read: bool
) -> tuple[IntArray, IntArray]:
    """Return the offsets of each line's last terminator byte and of its end in `buffer[:size]`."""
    text = buffer[:size]
    terminators = find_byte(text, _LINE_FEED)
    # A string search uses memchr, which is three times as fast as a comparison of arrays.
    if size == 0 or np.strings.find(text.view(f"S{size}"), b"\r")[0] < 0:
        return terminators, terminators

    ends = terminators.copy()
    for _ in range(_MAX_CARRIAGE_RETURNS):
        ends -= (ends > 0) & (buffer.take(ends - 1) == _CARRIAGE_RETURN)
    # The LF that follows the last CRs of the buffer may not have been read yet.
    decided_size = size if is_last_read else max(0, size - _MAX_CARRIAGE_RETURNS)
    returns = find_byte(text[:decided_size], _CARRIAGE_RETURN)
    following = buffer.take(returns + 1)
    is_lone = following != _LINE_FEED
    is_lone &= (following != _CARRIAGE_RETURN) | (buffer.take(returns + 2) != _LINE_FEED)
    if not is_lone.any():
        return terminators, ends
    return np.sort(np.append(terminators, returns[is_lone])), np.sort(
        np.append(ends, returns[is_lone])
    )


class InternedSlices(NamedTuple):
    """The ids of some slices in a `ParseCache`, and the text of those that it has yet to parse."""

    cache: ParseCache
    ids: IntArray
    first_new_id: int
    new_texts: list[bytes]

    def resolve_values(self) -> IntArray:
        """Return each slice's parsed value. Call this once, in the order of interning."""
        values_by_id = self.cache.parse_new_entries(self.first_new_id, self.new_texts)
        return values_by_id.take(self.ids, axis=0)


class ParseCache:
    """Maps slices of text to integers, calling `parse` only once for each distinct slice.

    `intern_slices` may run in a different thread from `parse`. A full cache is cleared, so that
    lines that never repeat cost time but no memory.
    """

    def __init__(
        self,
        parse: Callable[[list[bytes]], Sequence[int] | Sequence[Sequence[int]]],
        column_count: int | None = None,
        max_row_width: int = MAX_ROW_WIDTH,
    ) -> None:
        """Wrap `parse`, which returns one integer, or `column_count` of them, for each text.

        `max_row_width` is passed to `BytesInterner`.
        """
        self._max_row_width = max_row_width
        self._parse = parse
        self._interner = BytesInterner(max_row_width)
        self._values = np.zeros(0 if column_count is None else (0, column_count), np.int32)

    def intern_slices(self, buffer: ByteArray, starts: IntArray, ends: IntArray) -> InternedSlices:
        """Assign an id to each `buffer[starts[i]:ends[i]]` without parsing it."""
        if len(self._interner) > _MAX_CACHE_ENTRIES:
            self._interner = BytesInterner(self._max_row_width)
        first_new_id = len(self._interner)
        ids, new_indices = self._interner.intern(buffer, starts, ends)
        new_texts = extract_slices(buffer, starts[new_indices], ends[new_indices])
        return InternedSlices(self, ids, first_new_id, new_texts)

    def parse_new_entries(self, first_new_id: int, new_texts: list[bytes]) -> IntArray:
        """Parse `new_texts`, whose ids start at `first_new_id`, and return all values by id."""
        if new_texts:
            new_values = np.array(self._parse(new_texts), np.int32)
            self._values = np.concatenate((self._values[:first_new_id], new_values))
        return self._values

    def parse_slices(self, buffer: ByteArray, starts: IntArray, ends: IntArray) -> IntArray:
        """Return the parsed value of each `buffer[starts[i]:ends[i]]`."""
        return self.intern_slices(buffer, starts, ends).resolve_values()


def parse_decimals(buffer: ByteArray, starts: IntArray, ends: IntArray) -> IntArray:
    """Parse each `buffer[starts[i]:ends[i]]` of up to 18 digits. An empty slice gives 0."""
    values = np.zeros(len(starts), np.int64)
    while (lengths := np.minimum(ends - starts, 8)).any():
        # Load eight digits, shift out the bytes after them, then combine groups of 2, 4 and 8.
        word = gather_fixed_width(buffer, starts, 8).view("<i8")[:, 0] << (64 - 8 * lengths)
        word &= 0x0F0F0F0F0F0F0F0F
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
        word = (word * 10000 + (word >> 32)) & 0xFFFFFFFF
        values = values * _POWERS_OF_TEN.take(lengths) + word
        starts = starts + lengths
    return values


def parse_hexadecimals(buffer: ByteArray, starts: IntArray, ends: IntArray) -> IntArray:
    """Parse each `buffer[starts[i]:ends[i]]` of up to 16 hex digits as uint64. A space is 0."""
    text = gather_fixed_width(buffer, starts, 16)
    digits = (text & 15) + 9 * (text >> 6)
    digits &= 15
    values: IntArray = (digits[:, ::2] << 4 | digits[:, 1::2]).view(">u8")[:, 0].astype(np.uint64)
    values >>= (4 * (16 - (ends - starts))).astype(np.uint64)
    return values


def parse_fractions(
    buffer: ByteArray, starts: IntArray, ends: IntArray, digit_count: int
) -> IntArray:
    """Parse slices of the digits after a decimal point, in units of `10 ** -digit_count`."""
    ends = np.minimum(ends, starts + digit_count)
    scale: IntArray = _POWERS_OF_TEN.take(digit_count - (ends - starts))
    return np.multiply(parse_decimals(buffer, starts, ends), scale, out=scale)
