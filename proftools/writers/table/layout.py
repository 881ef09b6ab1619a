"""Table columns, and their layout as aligned text that fits a terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from proftools.model.frames import Frame, classify_module, get_base_name
from proftools.model.names import escape_control_characters, shorten_names, truncate_middle
from proftools.model.units import Unit, compute_percentage, format_weight, get_symbol_unit
from proftools.writers.common.text import measure_terminal_width, truncate_end
from proftools.writers.table.terminal import Terminal, TextStyle
lazy from proftools.writers.table.markdown import format_markdown_table, quote_code

_COLUMN_GAP = "  "
# Optional columns are dropped before a flexible column becomes narrower than this.
_PREFERRED_FLEXIBLE_WIDTH = 30
_MIN_FLEXIBLE_WIDTH = 8
type Row = Mapping[str, Any]
_MAX_MODULE_WIDTH = 20
_HOT_PERCENT, _WARM_PERCENT = 20, 5


class Column(NamedTuple):
    """The heading, cell text and appearance of one table column."""

    heading: str
    format_cell: Callable[[Row], str]
    is_left_aligned: bool = False
    style: Callable[[Row], TextStyle | None] | None = None
    drop_priority: int = 0
    """If the table is too wide, columns with a priority above 0 are dropped, the highest first."""
    shorten: Callable[[Sequence[Row], int], list[str]] | None = None
    """Returns the cells of the given rows within the given width. Makes the column flexible."""


def format_table(rows: Sequence[Row], columns: Iterable[Column], terminal: Terminal) -> list[str]:
    """Return a heading line and a line for each of `rows`. Empty `columns` are omitted."""
    column_cells = [
        (column, [escape_control_characters(column.format_cell(row)) for row in rows])
        for column in columns
    ]
    column_cells = [(column, cells) for column, cells in column_cells if any(cells)]
    if terminal.is_markdown:
        return _format_as_markdown(column_cells)
    if terminal.width is not None:
        column_cells = _fit_columns(rows, column_cells, terminal.width)
    rendered_columns = []
    for position, (column, cells) in enumerate(column_cells, 1):
        width = _measure_column(column, cells)
        styles: list[TextStyle | None] = [
            "bold",
            *(column.style and column.style(row) for row in rows),
        ]
        texts = []
        for text, style in zip([column.heading, *cells], styles, strict=True):
            is_last = column.is_left_aligned and position == len(column_cells)
            padding = "" if is_last else " " * (width - measure_terminal_width(text))
            text = terminal.apply_style(text, style)
            texts.append(text + padding if column.is_left_aligned else padding + text)
        rendered_columns.append(texts)
    return [_COLUMN_GAP.join(cells).rstrip() for cells in zip(*rendered_columns, strict=True)]


def _format_as_markdown(column_cells: list[tuple[Column, list[str]]]) -> list[str]:
    """Return a Markdown table. The left-aligned columns hold text from the profile."""
    cell_columns = [
        list(map(quote_code, cells)) if column.is_left_aligned else cells
        for column, cells in column_cells
    ]
    return format_markdown_table(
        [column.heading for column, _ in column_cells],
        [column.is_left_aligned for column, _ in column_cells],
        zip(*cell_columns, strict=True),
    )


def _measure_column(column: Column, cells: list[str]) -> int:
    return max(map(measure_terminal_width, [column.heading, *cells]))


def _fit_columns(
    rows: Sequence[Row], column_cells: list[tuple[Column, list[str]]], available_width: int
) -> list[tuple[Column, list[str]]]:
    """Drop optional columns and shorten flexible ones until they fit `available_width`."""
    measured_columns = [
        (column, cells, _measure_column(column, cells)) for column, cells in column_cells
    ]
    while True:
        flexible_widths = [width for column, _, width in measured_columns if column.shorten]
        fixed_width = sum(width for column, _, width in measured_columns if not column.shorten)
        remaining_width = (
            available_width - fixed_width - len(_COLUMN_GAP) * (len(measured_columns) - 1)
        )
        first_to_drop = max(
            measured_columns, key=lambda entry: entry[0].drop_priority, default=None
        )
        fits = remaining_width >= sum(
            min(width, _PREFERRED_FLEXIBLE_WIDTH) for width in flexible_widths
        )
        if fits or first_to_drop is None or not first_to_drop[0].drop_priority:
            break
        measured_columns.remove(first_to_drop)
    # Narrow flexible columns keep their width, and the wide ones divide the remainder equally.
    max_width = available_width
    for index, width in enumerate(sorted(flexible_widths)):
        if width > (equal_width := remaining_width // (len(flexible_widths) - index)):
            max_width = max(equal_width, _MIN_FLEXIBLE_WIDTH)
            break
        remaining_width -= width
    return [
        (
            column,
            [
                truncate_end(cell, max_width, measure_terminal_width)
                for cell in column.shorten(rows, max_width)
            ],
        )
        if column.shorten and width > max_width
        else (column, cells)
        for column, cells, width in measured_columns
    ]


def build_weight_column(
    heading: str, key: str, unit: Unit | None, drop_priority: int = 0
) -> Column:
    """Show `row[key]` in `unit`. Counts have no unit symbol, so the summary should name it."""

    def format_cell(row: Row) -> str:
        value = row[key]
        if value is None:
            return ""
        return format_weight(value, get_symbol_unit(unit) if value else None)

    return Column(heading, format_cell, drop_priority=drop_priority)


def build_percent_column(heading: str, key: str, total: float) -> Column:
    """Show `row[key]` as a percentage of `total`, highlighted if it is large."""

    def format_cell(row: Row) -> str:
        if row[key] is None or not total:
            return ""
        return f"{compute_percentage(row[key], total):.2f}%"

    def choose_style(row: Row) -> TextStyle | None:
        percent = abs(compute_percentage(row[key] or 0, total))
        if percent >= _WARM_PERCENT:
            return "red" if percent >= _HOT_PERCENT else "yellow"
        return None if percent else "dim"

    return Column(heading, format_cell, style=choose_style)


def build_count_column(heading: str, key: str) -> Column:
    """Show the integer `row[key]` with thousands separators."""
    return Column(heading, lambda row: "" if row[key] is None else f"{row[key]:,}")


def build_calls_column() -> Column:
    """Show calls as gprof does: `1+176` is 1 call from other functions and 176 recursive calls."""

    def format_cell(row: Row) -> str:
        if row["recursive_calls"]:
            return f"{row['calls'] or 0:,}+{row['recursive_calls']:,}"
        return "" if row["calls"] is None else f"{row['calls']:,}"

    return Column("calls", format_cell)


def build_name_column(
    heading: str = "function", prefix: Callable[[Row], str] = lambda _: ""
) -> Column:
    """Show `row["name"]` after `prefix(row)`, abbreviated if the column is narrow."""

    def shorten_cells(rows: Sequence[Row], width: int) -> list[str]:
        prefixes = [truncate_middle(prefix(row), max(1, width // 2)) for row in rows]
        cells = [""] * len(rows)
        for indent in set(map(len, prefixes)):
            row_indices = [index for index, text in enumerate(prefixes) if len(text) == indent]
            frames = [
                Frame(rows[index]["name"], kind=classify_module(rows[index].get("module")))
                for index in row_indices
            ]
            for index, name in zip(row_indices, shorten_names(frames, width - indent), strict=True):
                cells[index] = prefixes[index] + name
        return cells

    return Column(
        heading, lambda row: prefix(row) + row["name"], is_left_aligned=True, shorten=shorten_cells
    )


def build_module_column(drop_priority: int = 1) -> Column:
    """Show the base name of `row["module"]`."""

    def format_cell(row: Row) -> str:
        return truncate_middle(get_base_name(row["module"] or ""), _MAX_MODULE_WIDTH)

    return Column(
        "module",
        format_cell,
        is_left_aligned=True,
        style=lambda _: "dim",
        drop_priority=drop_priority,
    )


def build_text_column(heading: str, cell: Callable[[Row], str]) -> Column:
    """Show the text that `cell` returns, truncated at its end if the column is narrow."""

    def shorten_cells(rows: Sequence[Row], width: int) -> list[str]:
        return [
            truncate_end(escape_control_characters(cell(row)), width, measure_terminal_width)
            for row in rows
        ]

    return Column(heading, cell, is_left_aligned=True, shorten=shorten_cells)
