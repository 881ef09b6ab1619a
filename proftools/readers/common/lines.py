"""Reading text line by line, the limits on lines and stacks, and reporting of unparsed lines."""

import re
from collections.abc import Generator, Iterator

from proftools import limits
from proftools.model.names import decode_name
from proftools.readers.common.source import InputStream

TRUNCATED_LINE_NOTE = "the text is truncated in its last line, which was omitted"

_CHUNK_BYTES = 1 << 20
_COLOR_CODE = re.compile(rb"\x1b\[[\d;]*+[mK]")
_QUOTED_BYTES = 60
_MANY_NEWLINES = b"\n" * 64
_BLANK_LINE_RUN = re.compile(_MANY_NEWLINES + b"+")

type NumberedLines = Iterator[tuple[int, bytes]]


def decode_pasted_line(line: bytes) -> str:
    """Decode `line` without the color codes and no-break spaces that terminals and browsers add."""
    if b"\x1b" in line:
        line = _COLOR_CODE.sub(b"", line)
    return decode_name(line).replace("\N{NO-BREAK SPACE}", " ")


def check_line_length(source: InputStream, line_number: int, length: int) -> None:
    """Raise InputError if `length`, the size of line `line_number`, exceeds the limit."""
    if length > limits.MAX_LINE_BYTES:
        raise source.make_error(
            f"line {line_number} is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB; "
            "check that this is a text profile"
        )


def check_line_lengths(source: InputStream, text: str) -> None:
    """Raise InputError if a line of `text`, the contents of `source`, exceeds the limit."""
    start = 0
    while len(text) - start > limits.MAX_LINE_BYTES:
        end = text.rfind("\n", start, start + limits.MAX_LINE_BYTES + 1)
        if end < 0:
            check_line_length(source, text.count("\n", 0, start) + 1, len(text) - start)
        start = end + 1


def check_stack_depth(source: InputStream, line_number: int, frame_count: int) -> None:
    """Raise InputError if `frame_count`, counted up to `line_number`, exceeds the limit."""
    if frame_count > limits.MAX_STACK_DEPTH:
        raise source.make_error(
            f"has a stack at line {line_number} that is deeper than the limit of "
            f"{limits.MAX_STACK_DEPTH:,} frames; record with a lower maximum stack depth"
        )


class UnparsedLines:
    """The number of lines that a reader could not parse, and the first of them."""

    def __init__(self) -> None:
        self._count = 0
        self._first_line = b""
        self._first_line_number = 0

    def add(self, line_number: int, line: bytes, count: int = 1) -> None:
        """Record `count` unparsed lines, of which the first is `line` at `line_number`."""
        if not self._count or line_number < self._first_line_number:
            self._first_line_number = line_number
            self._first_line = line.strip()[:_QUOTED_BYTES]
        self._count += count

    def format_notes(self, expected: str) -> tuple[str, ...]:
        """Return a note that the lines are not `expected`, or no note if there are none."""
        if not self._count:
            return ()
        subject = "1 line that is" if self._count == 1 else f"{self._count:,} lines that are"
        return (
            f"skipped {subject} not {expected}, "
            f"first line {self._first_line_number}: {decode_name(self._first_line)!r}",
        )


class LineReader:
    """Streams the lines of a text, which end in LF, CRLF or CR, and counts the unparsed ones."""

    def __init__(self, source: InputStream) -> None:
        self._source = source
        self.is_unterminated = False
        """Whether the current line is the last one and has no line terminator."""
        self._unparsed_lines = UnparsedLines()

    def read_blocks(self) -> Iterator[NumberedLines]:
        """Yield blocks of (line number, line without its terminator).

        Of a long run of empty lines, only the first is included.
        """
        # Latin-1 preserves every byte. Parsers match bytes, and decode each distinct name once.
        stream = self._source.open_text("latin-1")
        partial_line, line_number = b"", 1
        while text := stream.read(_choose_read_size(len(partial_line))):
            data = partial_line + text.encode("latin-1")
            end = data.rfind(b"\n") + 1
            partial_line = data[end:]
            line_number = yield from _split_blocks(data[:end], line_number)
            check_line_length(self._source, line_number, len(partial_line))
        self.is_unterminated = True
        # A crash can leave NUL bytes at the end of a file.
        yield enumerate(partial_line.rstrip(b"\0").splitlines(), line_number)

    def report_unparsed(self, line_number: int, line: bytes, count: int = 1) -> None:
        """Record `count` unparsed lines, of which the first is `line` at `line_number`."""
        self._unparsed_lines.add(line_number, line, count)

    def format_notes(self, expected: str) -> tuple[str, ...]:
        """Return a note that the skipped lines are not `expected`, if there are any."""
        return self._unparsed_lines.format_notes(expected)


def _choose_read_size(pending_bytes: int) -> int:
    """Double an incomplete line of `pending_bytes`, but stop one byte past the line limit."""
    return min(max(_CHUNK_BYTES, pending_bytes), limits.MAX_LINE_BYTES + 1 - pending_bytes)


def _split_blocks(data: bytes, line_number: int) -> Generator[NumberedLines, None, int]:
    """Yield the lines of `data`, numbered from `line_number`, and return the next line number."""
    start = 0
    while (run_start := data.find(_MANY_NEWLINES, start)) >= 0:
        run = _BLANK_LINE_RUN.match(data, run_start)
        assert run
        # The first newline ends the preceding line, and the second ends an empty line.
        yield enumerate(data[start : run_start + 2].splitlines(), line_number)
        line_number += data.count(b"\n", start, run.end())
        start = run.end()
    lines = data[start:].splitlines()
    yield enumerate(lines, line_number)
    return line_number + len(lines)
