"""Classifying a line of `perf script` text, and finding the columns of a header's fields.

Lines are classified by their shape, which is their text with every digit replaced by 0. Millions
of headers have a few dozen shapes, so these patterns run once for each shape, and numpy extracts
the fields.
"""

import re
from typing import NamedTuple

from proftools.readers.perf_script.normalization import contains_header

# The kinds of line. Their order matters: HEADER, FRAME and SOURCE_LINE make up a sample.
BLANK, HEADER, FRAME, SOURCE_LINE, COMMENT, LOST, IGNORED, UNKNOWN = range(8)
MAX_SHAPE_BYTES = 256
# perf prints a space, then an address that is padded to 16 columns.
_ADDRESS_WIDTH = 16
_PERIOD_WIDTH = 10
_MAX_TIMESTAMP_END = 128

#   pool 1 io  4120/4131 [003]  812.016000:  250000 cpu-clock:
# A thread's name may contain spaces and digits, so the fields are matched from the right.
# Off-CPU samples have the placeholder time 18446744069.414584.
TIMESTAMP = re.compile(rb"(?:^| )(\d{1,11})[.,](\d{6}|\d{9}):(?= |$)")
_LOOSE_TIMESTAMP = rb"(?:^| )(\d{1,11})[.,](\d{1,9}):(?= |$)"
THREAD_IDS = re.compile(rb"(?:^| +)(?:(-?\d+)/ *)?(-?\d+)$")
# The fields between the thread and the time: -F cpu, misc and tod.
_AFTER_THREAD = re.compile(
    rb"(?: *\[-?\d{2,}\])?(?:(?<=[\d\]]) +[KUHGgMESp]{1,3})?(?: *\d{4}-\d\d-\d\d [\d:.]+)? *$"
)
# The padding of an address distinguishes it from a period.
_PERIOD_AND_EVENT = re.compile(
    rb"(?: +(\d{1,20})(?= +\S+:(?: |$)| *$)| {1,10}(\d{1,13})(?= ))?(?: +(\S+):(?= |$))?"
)
_LEADING_ADDRESS = rb"\s*([0-9a-f]{1,16})(?:\s|$)"
# Registers, instruction bytes, branches, source code and namespaces, below a sample.
_EXTRA_FIELDS = rb"\s+(?:ABI:|ilen:|insn:|0x\w+/0x|\[\d+/\w+: )|\|\d+ "
_SOURCE_LOCATION = rb"  (?=\S).*(?::\d+|:\?|\]|\+\d+|\(inlined\)) *$"


class Dialect(NamedTuple):
    """The fields that were selected with `perf script -F`, as inferred from the first samples."""

    has_times: bool
    has_callchains: bool
    """Samples have frame lines below them, as after `perf record -g`."""
    has_thread_ids: bool = True
    is_headerless: bool = False
    is_double_spaced: bool = False
    """Blank lines also occur within samples, as after pasting, and so do not end them."""
    has_mixed_times: bool = False
    """Only some headers have a time, because texts with different fields were concatenated."""


class LineLayout(NamedTuple):
    """A line's kind and, for a header, the columns of its fields. A missing field is empty."""

    kind: int
    thread_start: int = 0
    thread_end: int = 0
    seconds_start: int = 0
    seconds_end: int = 0
    fraction_start: int = 0
    fraction_end: int = 0
    period_start: int = 0
    period_end: int = 0
    event_start: int = 0
    event_end: int = 0
    tail_start: int = 0
    """The tail follows the event. It has the event's fields or, without -g, the only frame."""


class TailFrame(NamedTuple):
    """The columns of the frame in a header's tail. All are 0 if it has none."""

    address_start: int = 0
    address_end: int = 0
    frame_end: int = 0


def find_timestamp(line: bytes) -> re.Match[bytes] | None:
    """Return the match of the timestamp in `line`, with groups for the seconds and fraction."""
    if line.startswith(b"\t"):
        return None
    match = TIMESTAMP.search(line, 0, _MAX_TIMESTAMP_END)
    if match or line.startswith(b"#"):
        return match
    return re.search(_LOOSE_TIMESTAMP, line[:_MAX_TIMESTAMP_END])


def classify_record(line: bytes) -> int | None:
    """Return LOST or IGNORED if `line` is a task, mmap or other non-sample record.

    The record's type replaces the event name. A thread's name may look like one.
    """
    if b"PERF_RECORD_" not in line:
        return None
    timestamp = find_timestamp(line)
    start = timestamp.end() - 1 if timestamp else 0
    record = re.search(rb"(?:^|[:\d\]] +)PERF_RECORD_(LOST)?", line[start:])
    if not record:
        return None
    return LOST if record[1] else IGNORED


def is_frame(line: bytes) -> bool:
    """Return whether `line` is a frame. Old versions of perf, and pasting, omit its tab."""
    if line.lstrip(b" ").startswith(b"\t"):
        return True
    # A truncated shape has lost the module that ends a frame.
    is_truncated = len(line) >= MAX_SHAPE_BYTES or re.search(rb"[^\d]: $", line[23:])
    if is_truncated and re.match(rb"\s*[0-9a-f]+ [^\s\d\[]", line):
        return True
    pattern = rb"\s*(?:[0-9a-f]{6,} +[^\s\d\[]|[0-9a-f]+ .*\) *$)| {4,}[0-9a-f]+ +[^\s\d]"
    return bool(re.match(pattern, line)) and not line.rstrip().endswith(b":")


def _find_padded_addresses(line: bytes) -> list[re.Match[bytes]]:
    """Return the hexadecimal words of `line` that are padded like addresses, not like ids."""
    matches = re.finditer(rb"(?<! ) ++[0-9a-f]{1,16}+(?= |$)", line)
    return [match for match in matches if len(match[0]) > _ADDRESS_WIDTH]


def is_single_line_sample(line: bytes) -> bool:
    """Return whether `line` is a sample without a callchain, as recorded without -g.

    Its address follows the other fields or, if there are none, one space.
    """
    if line.startswith(b"\t"):
        return False
    end = find_tail_frame(line).address_end
    return end == _ADDRESS_WIDTH + 1 or len(line[:end].split()) > 1


def parse_layout(line: bytes, dialect: Dialect) -> LineLayout:
    """Return the kind and the field columns of `line`, or of its shape, in `dialect`."""
    if not line.strip():
        return LineLayout(HEADER if dialect.is_headerless else BLANK)
    if (kind := classify_record(line)) is not None:
        return LineLayout(kind)
    if (dialect.has_times or dialect.has_mixed_times) and (timestamp := find_timestamp(line)):
        return _parse_header(line, timestamp.start(), timestamp.end())._replace(
            seconds_start=timestamp.start(1),
            seconds_end=timestamp.end(1),
            fraction_start=timestamp.start(2),
            fraction_end=timestamp.end(2),
        )
    if line.startswith(b"#"):
        return LineLayout(COMMENT)
    if re.match(_EXTRA_FIELDS, line):
        return LineLayout(IGNORED)
    if re.match(_SOURCE_LOCATION, line) and not is_frame(line):
        return LineLayout(SOURCE_LINE)
    if (dialect.has_callchains or dialect.has_times) and is_frame(line):
        return LineLayout(FRAME if re.match(_LEADING_ADDRESS, line) else UNKNOWN)
    if dialect.has_mixed_times:
        layout = _parse_untimed_header(line, dialect)
        # A message between the two texts has no period, thread id or event.
        has_event = layout.thread_end and layout.event_end
        is_header = layout.period_end or has_event or THREAD_IDS.search(line[: layout.thread_end])
        return layout if is_header else LineLayout(UNKNOWN)
    if dialect.has_times or dialect.is_headerless or TIMESTAMP.search(line, 0, _MAX_TIMESTAMP_END):
        return LineLayout(UNKNOWN)
    return _parse_untimed_header(line, dialect)


def _parse_untimed_header(line: bytes, dialect: Dialect) -> LineLayout:
    """Return the layout of `line` as a header without a timestamp, or of an unknown line."""
    event = re.search(rb"(?<=[\d\]]) +\S+:(?= |$)", line)
    if not event:
        event = re.search(rb"(?:^| +)\S+:(?= |$)", line)
    addresses = _find_padded_addresses(line)
    if not (event or addresses or dialect.has_callchains):
        return LineLayout(UNKNOWN)
    starts = [match.start() for match in (event, *addresses) if match]
    end = len(line[: min(starts, default=len(line))].rstrip())
    layout = _parse_header(line, end, end)
    # A period is padded to ten columns, and a thread id to at most seven.
    period = re.search(rb"(?:^ *+|(?<! ) ++)(\d{1,20})$", line[:end])
    if not period or period.span() == (0, _ADDRESS_WIDTH):
        return layout
    min_width = _PERIOD_WIDTH if period.start() == 0 else _PERIOD_WIDTH + 1
    if len(period[0]) < min_width:
        return layout
    thread_end = _parse_header(line, period.start(), end).thread_end
    return layout._replace(thread_end=thread_end, period_start=period.start(1), period_end=end)


def _parse_header(line: bytes, time_start: int, time_end: int) -> LineLayout:
    """Find the thread before `time_start` in `line`, and the period and event after `time_end`."""
    after_thread = _AFTER_THREAD.search(line, 0, time_start)
    # At the start of a line, the space before the event is missing.
    padding = b" " if time_end == 0 else b""
    fields = _PERIOD_AND_EVENT.match(padding + line, time_end)
    assert after_thread and fields
    period_start, period_end = max(fields.span(1), fields.span(2))
    tail_start = fields.end()
    if fields[2] and period_end - time_end >= _ADDRESS_WIDTH:
        # The number is an address that has only decimal digits.
        period_start, period_end, tail_start = 0, 0, time_end

    def remove_padding(column: int) -> int:
        return max(0, column - len(padding))

    return LineLayout(
        HEADER,
        thread_end=after_thread.start(),
        period_start=remove_padding(period_start),
        period_end=remove_padding(period_end),
        event_start=remove_padding(fields.start(3)),
        event_end=remove_padding(fields.end(3)),
        tail_start=remove_padding(tail_start),
    )


def find_leading_address(line: bytes) -> tuple[int, int]:
    """Return the start and end columns of the address in the frame `line`, or (0, 0)."""
    match = re.match(_LEADING_ADDRESS, line)
    return match.span(1) if match else (0, 0)


def find_tail_frame(tail: bytes) -> TailFrame:
    """Return the columns of the sampled frame in `tail`, the end of a header."""
    addresses = _find_padded_addresses(tail)
    if not addresses and not re.match(rb" +[0-9a-f]{3,16} [^\s=]", tail):
        return TailFrame()
    with_symbol = [match for match in addresses if re.match(rb" [^\s\d]", tail[match.end() :][:2])]
    if len(with_symbol) > 1 and contains_header(tail):
        # Keep the appended sample in the frame's text, where the reader finds it.
        return TailFrame(with_symbol[0].start(), with_symbol[0].end(), len(tail))
    column = (with_symbol or addresses)[-1].start() if addresses else 0
    start, end = find_leading_address(tail[column:])
    # Registers or instruction bytes may follow the module.
    module_start, module_end = max(tail.rfind(b" (/"), tail.rfind(b" ([")), tail.rfind(b")")
    if column < module_start < module_end:
        frame_end = module_end + 1
    elif extra_field := re.compile(rb" (?:ABI:\d|ilen:|insn:)").search(tail, column):
        frame_end = extra_field.start()
    else:
        frame_end = len(tail)
    return TailFrame(column + start, column + end, frame_end)
