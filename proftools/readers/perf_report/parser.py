"""Parsing of `perf report --stdio` text into one table of rows for each event.

# Samples: 1K of event 'cpu-clock'
# Event count (approx.): 782000000
# Overhead  Command  Shared Object      Symbol
    26.66%  app      app                [.] checksum
309 main;parse;checksum

The header is optional, and a line of `-g folded` may follow a row.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from proftools.model.frames import Frame, make_unknown_frame
from proftools.readers.common.lines import LineReader, check_stack_depth, decode_pasted_line
from proftools.readers.common.source import InputStream

_PERCENTAGE = r"(\d{1,3}[.,]\d\d)%"
# The interactive browser puts + or - before a row, and a scroll bar after it.
_ROW = re.compile(
    rf"[+-]?\s*+{_PERCENTAGE}\s++(?:{_PERCENTAGE}\s++)?(.{{0,512}}?)\[([.kguH])\] (.+)"
)
_SCROLL_BAR_CHARACTERS = " \t▒◆"
_FOLDED_LINE = re.compile(rf"(?:{_PERCENTAGE}|(\d{{1,18}})) (\S.*)")
_EVENT_LINE = re.compile(r"Samples: +\S+ +of event(s?) '([^']*)'")
_EVENT_COUNT = re.compile(r"Event count \(approx\.\): (\d{1,18})")
_COLUMNS_LINE = re.compile(r"#?\s*+(?:Overhead|Children)\s")
_LOST_COUNT = re.compile(r"# Total Lost Samples: (\d{1,18})")
_GRAPH_LINE = re.compile(r"\s|-{2}|\|")
_ADDRESS = re.compile(r"0x[\da-f]+|0{16}")


class FoldedLine(NamedTuple):
    """A call chain below a row, in either order."""

    value: float
    is_percentage: bool
    names: list[str]


@dataclass
class Row:
    """One function in one command. The costs are percentages of the event's total."""

    frame: Frame
    command: str | None
    self_percentage: float
    total_percentage: float | None
    sample_count: int | None
    folded_lines: list[FoldedLine] = field(default_factory=list)


@dataclass
class EventTable:
    """The rows of one event."""

    name: str = ""
    event_count: int | None = None
    """The sum of the periods of all samples."""
    column_names: str | None = None
    rows: list[Row] = field(default_factory=list)
    has_graph_lines: bool = False


class PerfReportParser:
    """Parses the lines of `source` into `tables`."""

    def __init__(self, source: InputStream) -> None:
        self.tables = [EventTable()]
        self.lines = LineReader(source)
        self.lost_sample_count = 0
        self._source = source

    def parse_input(self) -> None:
        """Parse every line."""
        for block in self.lines.read_blocks():
            for line_number, line in block:
                text = decode_pasted_line(line).rstrip(_SCROLL_BAR_CHARACTERS)
                if text and not self._parse_line(line_number, text):
                    self.lines.report_unparsed(line_number, line)

    def _parse_line(self, line_number: int, text: str) -> bool:
        """Consume `text`, and return whether it is a line of a report."""
        table = self.tables[-1]
        if row := _ROW.fullmatch(text):
            table.rows.append(_build_row(row, table.column_names))
        elif table.rows and (folded := _FOLDED_LINE.fullmatch(text)):
            check_stack_depth(self._source, line_number, text.count(";") + 1)
            value = _parse_percentage(folded[1]) if folded[1] else int(folded[2])
            folded_line = FoldedLine(value, bool(folded[1]), folded[3].split(";"))
            table.rows[-1].folded_lines.append(folded_line)
        elif _COLUMNS_LINE.match(text):
            table.column_names = text
        elif text.startswith(("#", "Samples:")):
            self._parse_header(line_number, text)
        elif table.rows and _GRAPH_LINE.match(text):
            table.has_graph_lines = True
        else:
            return False
        return True

    def _parse_header(self, line_number: int, text: str) -> None:
        if event := _EVENT_LINE.search(text):
            if event[1]:
                raise self._source.make_error(
                    f"line {line_number} starts a table of several events ({event[2]}); "
                    "run perf report with --no-group"
                )
            self.tables.append(EventTable(event[2]))
        if event_count := _EVENT_COUNT.search(text):
            self.tables[-1].event_count = int(event_count[1])
        if lost_count := _LOST_COUNT.match(text):
            self.lost_sample_count += int(lost_count[1])


def _parse_percentage(text: str) -> float:
    return float(text.replace(",", "."))


def _build_row(match: re.Match[str], column_names: str | None) -> Row:
    """Build the row of `match`. Without `column_names`, perf's default columns are assumed."""
    first, second, middle, privilege, symbol = match.groups()
    fields = middle.split()
    has_samples = len(fields) > 2 if column_names is None else " Samples" in column_names
    sample_count = None
    if has_samples and fields and fields[0].isdecimal() and len(fields[0]) <= 18:
        sample_count = int(fields.pop(0))
    module = None
    if fields and (column_names is None or "Shared Object" in column_names):
        module = fields.pop()
    frame = build_frame(symbol.strip(), None if module == "[unknown]" else module)
    if privilege in "kg":
        frame = frame._replace(kind="kernel")
    return Row(
        frame=frame,
        command=" ".join(fields) or None,
        self_percentage=_parse_percentage(second or first),
        total_percentage=_parse_percentage(first) if second else None,
        sample_count=sample_count,
    )


def build_frame(symbol: str, module: str | None) -> Frame:
    """Return the frame of `symbol`, which is an address if perf found no name."""
    return make_unknown_frame(module) if _ADDRESS.fullmatch(symbol) else Frame(symbol, module)
