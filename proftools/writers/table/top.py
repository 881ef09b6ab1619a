"""The output of prof-top as text, Markdown, JSON or CSV."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple

from proftools.analysis.tables import TableRow
from proftools.model.profile import ProfileData
from proftools.model.units import compute_percentage
from proftools.writers.options import TableOptions
from proftools.writers.table import views
from proftools.writers.table.data import write_csv, write_json
from proftools.writers.table.layout import Row
from proftools.writers.table.terminal import MIN_ROW_COUNT, Terminal, write_lines
lazy from proftools.writers.table.markdown import DEFAULT_ROW_COUNT, write_markdown

# The summary, the headings, the count of omitted rows, and the prompts before and after.
_RESERVED_LINES = 6
# A blank line, the headings and the count of omitted rows.
_LINES_PER_EXTRA_TABLE = 3
_IDLE_THREADS_KEY = "idle_threads"


def _take_first_rows(rows: Sequence[TableRow], limit: int | None) -> Sequence[TableRow]:
    return rows[:limit]


class Table(NamedTuple):
    """The rows of one table, and how to format them as text."""

    key: str
    """The key of the rows in JSON output."""
    rows: Sequence[TableRow]
    format_rows: Callable[[Sequence[Row], ProfileData, Terminal], list[str]]
    select_rows: Callable[[Any, int | None], Sequence[TableRow]] | None = _take_first_rows
    """Selects at most the given number of rows. None for a listing, which is always complete."""
    estimated: bool = False


class ProfileTables(NamedTuple):
    """The tables of one view of `profile`."""

    profile: ProfileData
    tables: list[Table]
    is_filtered: bool


class ProfileInfo(NamedTuple):
    """The description of a recording."""

    info: TableRow


def write_top_output(
    output: ProfileTables | ProfileInfo, out: BinaryIO, table_format: str, options: TableOptions
) -> None:
    """Write `output` to `out` in `table_format`: text, markdown, json or csv."""
    if isinstance(output, ProfileInfo):
        _write_info(output.info, out, table_format, options)
    else:
        _write_tables(output, out, table_format, options)


def _write_tables(
    output: ProfileTables, out: BinaryIO, table_format: str, options: TableOptions
) -> None:
    """Write the tables of `output` to `out`. CSV holds the last one, or both of waits."""
    profile, tables, is_filtered = output
    metric = profile.metric
    is_estimated = metric.estimated or any(table.estimated for table in tables)
    terminal = Terminal(is_markdown=table_format == "markdown")
    if table_format == "text":
        terminal = Terminal.from_stream(out)
    limit = options.limit or None
    if limit is None and options.fit_screen:
        limit = _divide_screen_rows(terminal, tables)
        if terminal.is_markdown:
            limit = DEFAULT_ROW_COUNT
    rows_by_key = {
        table.key: table.select_rows(table.rows, limit) if table.select_rows else table.rows
        for table in tables
    }
    if table_format == "json":
        metadata = {"unit": metric.unit, "total": metric.total, "estimated": is_estimated}
        write_json(
            out, {**metadata, "event": metric.name, "samples": profile.sample_count, **rows_by_key}
        )
    elif table_format == "csv" and tables[-1].key == _IDLE_THREADS_KEY:
        write_csv(
            out,
            [
                {**row, "idle": key == _IDLE_THREADS_KEY, "unit": metric.unit}
                for key, rows in rows_by_key.items()
                for row in rows
            ],
        )
    elif table_format == "csv":
        write_csv(
            out,
            [
                _add_summary_columns(row, profile, is_estimated=is_estimated)
                for row in rows_by_key[tables[-1].key]
            ],
        )
    else:
        lines = terminal.wrap(
            views.format_summary(profile, is_estimated=is_estimated, is_filtered=is_filtered), "dim"
        )
        for index, table in enumerate(table for table in tables if table.rows):
            if index:
                lines.append("")
            lines += table.format_rows(rows_by_key[table.key], profile, terminal)
            lines += views.format_omitted_rows(
                len(table.rows) - len(rows_by_key[table.key]), terminal
            )
        if terminal.is_markdown:
            write_markdown(out, lines)
        else:
            write_lines(out, lines)


def _divide_screen_rows(terminal: Terminal, tables: list[Table]) -> int | None:
    """Return the row limit with which all `tables` fit `terminal`, or None for no limit."""
    row_counts = sorted(len(table.rows) for table in tables if table.rows)
    extra_lines = _LINES_PER_EXTRA_TABLE * max(0, len(row_counts) - 1)
    available = terminal.count_available_rows(_RESERVED_LINES + extra_lines)
    if available is None:
        return None
    # Short tables keep all their rows, and the long ones divide the remainder equally.
    while len(row_counts) > 1 and row_counts[0] * len(row_counts) <= available:
        available -= row_counts.pop(0)
    return max(1, available // max(1, len(row_counts)))


def _write_info(info: TableRow, out: BinaryIO, table_format: str, options: TableOptions) -> None:
    """Write the description `info` of a recording to `out`."""
    if table_format == "json":
        write_json(out, info)
    elif table_format == "csv":
        metadata = {key: value for key, value in info.items() if not isinstance(value, list | dict)}
        metadata = {**info["details"], **metadata}
        rows = [{"kind": "fact", "name": name, "value": value} for name, value in metadata.items()]
        for key, kind in (("events", "event"), ("processes", "process"), ("threads", "thread")):
            rows += [{"kind": kind, "unit": info["unit"], **row} for row in info[key]]
        rows += [
            {"kind": "label", "name": label["key"], "unit": info["unit"], **label}
            for label in info["labels"]
        ]
        write_csv(out, rows, ("kind", "name", "value", "pid", "tid", "total", "unit", "samples"))
    else:
        terminal = Terminal.from_stream(out)
        default_limit = MIN_ROW_COUNT if options.fit_screen and terminal.height else None
        write_lines(out, views.format_info(info, terminal, options.limit or default_limit))


def _add_summary_columns(row: TableRow, profile: ProfileData, *, is_estimated: bool) -> TableRow:
    """Add the percentages, unit and estimate flag to `row`, since CSV has no summary line."""
    percentages = {
        f"{key}_percent": row[key] and round(compute_percentage(row[key], profile.metric.total), 4)
        for key in ("self", "total")
    }
    columns = {**row, **percentages, "unit": profile.metric.unit, "estimated": is_estimated}
    # This column comes last, so that programs that read the others by position keep working.
    if "inlined" in columns:
        columns["inlined"] = columns.pop("inlined")
    return columns
