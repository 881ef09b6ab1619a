"""Parser for heaptrack's lines, in which all numbers are hexadecimal.

v 10400 3             the versions of heaptrack and of the format
s 4 main              a string, after its length
i 55c2b4d241d4 1 2 3 7   an address, its module, and triples of function, file and line
t 8 7                 a trace, which is an address and the trace of its caller
a c350 9              a kind of allocation, which is a size and a trace
+ 1                   an allocation of that kind; `-` is a free
c c52                 milliseconds since the start

Strings, addresses and traces count from 1, where 0 means none. Kinds count from 0.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proftools.arrays.growable import GrowableArray
from proftools.arrays.interning import extract_slices
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.names import decode_name
from proftools.readers.common.chunks import Chunk
from proftools.readers.common.lines import UnparsedLines
from proftools.readers.common.source import InputStream
from proftools.readers.heaptrack.replay import EventBlock, HeapReplay

_SUPPORTED_VERSIONS = range(1, 4)
_FIRST_VERSION_WITH_STRING_LENGTHS = 3
_MAX_DIGITS = 15
_MAX_MILLISECONDS = 1 << 40
_NANOSECONDS_PER_MILLISECOND = 1_000_000
_DIGIT_VALUES = np.array([b"0123456789abcdef".find(byte) for byte in range(256)], np.int8)
_NUMBERS = re.compile(rb"(?: [\da-f]{1,16})++\s*+")
_ALLOCATE, _FREE, _SPACE = b"+- "


class Location(NamedTuple):
    """A source location, in which `function` and `file` are indices of strings."""

    function: int
    file: int = 0
    line: int = 0


class Address(NamedTuple):
    """An instruction in the module whose name has the string index `module`."""

    module: int
    locations: Sequence[Location]
    """The innermost inlined function comes first."""


class HeaptrackParser:
    """Collects the tables of a heaptrack file and replays its events. Errors are ValueError."""

    def __init__(self, source: InputStream, *, keep_times: bool) -> None:
        self.replay = HeapReplay(keep_times=keep_times)
        self.strings = [""]
        self.addresses = [Address(0, ())]
        self.trace_addresses = GrowableArray(np.int32)
        """The address of each trace, starting with trace 1."""
        self.trace_parents = GrowableArray(np.int32)
        self.suppressions: list[str] = []
        self.command: str | None = None
        self.resident_times: list[int] = []
        self.resident_sizes: list[int] = []
        self.version: int | None = None
        self.has_trailer = False
        self.unparsed_lines = UnparsedLines()
        self._source = source
        self._page_bytes = 0
        self._trace_count = 0

    def parse_chunk(self, chunk: Chunk) -> None:
        """Parse the complete lines in `chunk`."""
        tags = chunk.buffer.take(chunk.starts)
        is_event = (tags == _ALLOCATE) | (tags == _FREE)
        other_rows = np.flatnonzero(~is_event)
        other_tags = tags[other_rows]
        has_fields = chunk.buffer.take(chunk.starts[other_rows] + 1) == _SPACE
        trace_rows, kind_rows, tick_rows, resident_rows = (
            other_rows[has_fields & (other_tags == tag)] for tag in b"tacR"
        )
        text_rows = other_rows[~(has_fields & np.isin(other_tags, list(b"tacR")))]
        text_rows = text_rows[chunk.starts[text_rows] < chunk.ends[text_rows]]
        lines = extract_slices(chunk.buffer, chunk.starts[text_rows], chunk.ends[text_rows])
        for row, line in zip(text_rows.tolist(), lines, strict=True):
            self._parse_text_line(chunk.first_line_number + row, line)
        self._parse_traces(chunk, trace_rows)
        sizes, traces = _parse_fields(chunk, kind_rows, 2)
        _check_rows(chunk, kind_rows, traces <= self._trace_count, "refers to an undefined trace")
        self.replay.add_kinds(sizes, traces)

        event_rows = np.flatnonzero(is_event)
        (kinds,) = _parse_fields(chunk, event_rows, 1)
        is_defined = kinds < self.replay.kind_count
        _check_rows(chunk, event_rows, is_defined, "refers to an undefined allocation")
        (milliseconds,) = _parse_fields(chunk, tick_rows, 1)
        _check_rows(chunk, tick_rows, milliseconds < _MAX_MILLISECONDS, "has too large a time")
        known_times = np.append(self.replay.times[-1], milliseconds * _NANOSECONDS_PER_MILLISECOND)
        known_times = np.maximum.accumulate(known_times)
        times = known_times[1:]
        (page_counts,) = _parse_fields(chunk, resident_rows, 1)
        self.resident_times += known_times[np.searchsorted(tick_rows, resident_rows)].tolist()
        self.resident_sizes += [
            min(count * self._page_bytes, 1 << 62) for count in page_counts.tolist()
        ]
        tick_positions = np.searchsorted(event_rows, tick_rows)
        self.replay.replay_block(
            EventBlock(kinds, tags.take(event_rows) == _ALLOCATE, tick_positions, times)
        )

    def _parse_traces(self, chunk: Chunk, rows: IntArray) -> None:
        addresses, parents = _parse_fields(chunk, rows, 2)
        _check_rows(chunk, rows, addresses < len(self.addresses), "refers to an undefined address")
        is_defined = parents <= self._trace_count + np.arange(len(rows))
        _check_rows(chunk, rows, is_defined, "refers to an undefined trace")
        self.trace_addresses.extend(addresses)
        self.trace_parents.extend(parents)
        self._trace_count += len(rows)

    def _parse_text_line(self, line_number: int, line: bytes) -> None:
        """Parse a `line` of one of the rare types."""
        match line[:2]:
            case b"s ":
                text = line[2:]
                if (self.version or 0) >= _FIRST_VERSION_WITH_STRING_LENGTHS:
                    text = text.partition(b" ")[2]
                self.strings.append(decode_name(text.rstrip()))
            case b"i ":
                self._parse_address(line_number, line)
            case b"v ":
                self._parse_version(line_number, line)
            case b"X ":
                self.command = decode_name(line[2:].strip())
            case b"I ":
                self._page_bytes = _parse_numbers(line_number, line)[0]
            case b"S ":
                if pattern := decode_name(line[2:].strip()).partition("leak:")[2]:
                    self.suppressions.append(pattern)
            case b"x " | b"m " if not self.strings[1:]:
                raise self._source.make_error(
                    "is a raw heaptrack recording, which has no names; on the machine that "
                    "recorded it, run: zstd -dc FILE | heaptrack_interpret > FILE.heaptrack"
                )
            case _ if line.startswith(b"#"):
                self.has_trailer |= line.startswith(b"# strings:")
            case _ if line.strip() not in (b"", b"A"):
                self.unparsed_lines.add(line_number, line)

    def _parse_address(self, line_number: int, line: bytes) -> None:
        module, *fields = _parse_numbers(line_number, line)[1:] or [0]
        locations = [Location(*fields[start : start + 3]) for start in range(0, len(fields), 3)]
        if max([module, *fields[::3], *fields[1::3]]) >= len(self.strings):
            raise _make_line_error(line_number, line, "refers to an undefined string")
        self.addresses.append(Address(module, locations))

    def _parse_version(self, line_number: int, line: bytes) -> None:
        if self.version is not None:
            raise self._source.make_error(
                f"has a second recording from line {line_number}; pass each as its own file"
            )
        self.version = [*_parse_numbers(line_number, line), 0][1]
        if self.version not in _SUPPORTED_VERSIONS:
            raise self._source.make_error(
                f"has version {self.version} of heaptrack's format, and versions 1 to 3 are read; "
                "convert it with: heaptrack_print FILE -F FILE.folded"
            )


def _parse_numbers(line_number: int, line: bytes) -> list[int]:
    """Return the numbers after the first letter of `line`."""
    if not _NUMBERS.fullmatch(line, 1):
        raise _make_line_error(line_number, line, "must consist of hexadecimal numbers")
    return [int(field, 16) for field in line[1:].split()]


def _parse_fields(chunk: Chunk, rows: IntArray, field_count: int) -> list[IntArray]:
    """Return a column for each of the `field_count` numbers in the lines at `rows` of `chunk`."""
    positions = chunk.starts.take(rows) + 1
    is_valid = np.ones(len(rows), bool)
    columns = []
    for _ in range(field_count):
        is_valid &= chunk.buffer.take(positions) == _SPACE
        positions += 1
        values = _DIGIT_VALUES.take(chunk.buffer.take(positions)).astype(np.int64)
        is_valid &= values >= 0
        positions += 1
        for _ in range(_MAX_DIGITS - 1):
            digits = _DIGIT_VALUES.take(chunk.buffer.take(positions, mode="clip"))
            is_digit = digits >= 0
            if not is_digit.any():
                break
            values <<= is_digit.view(np.int8) * np.int8(4)
            values |= digits * is_digit
            positions += is_digit
        columns.append(values)
    ends = chunk.ends.take(rows)
    padded = np.flatnonzero(positions != ends)
    remainders = extract_slices(chunk.buffer, positions[padded], ends[padded])
    is_valid[padded] &= np.array([remainder.isspace() for remainder in remainders], bool)
    expected = "1 hexadecimal number" if field_count == 1 else f"{field_count} hexadecimal numbers"
    _check_rows(chunk, rows, is_valid, f"must have {expected}")
    return columns


def _check_rows(chunk: Chunk, rows: IntArray, is_valid: BoolArray, problem: str) -> None:
    """Raise ValueError with `problem` for the first of `rows` for which `is_valid` is false."""
    if not is_valid.all():
        row = int(rows[is_valid.argmin()])
        raise _make_line_error(chunk.first_line_number + row, chunk.get_line(row), problem)


def _make_line_error(line_number: int, line: bytes, problem: str) -> ValueError:
    return ValueError(f"line {line_number} {problem}: {decode_name(line[:60])!r}")
