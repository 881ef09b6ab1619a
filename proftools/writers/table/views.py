"""The text form of each of prof-top's tables."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from proftools.graph.costs import compute_filtered_totals
from proftools.model.frames import get_base_name
from proftools.model.names import escape_control_characters, truncate_middle
from proftools.model.profile import UNFILTERED_CALL_COUNTS, Metric, ProfileData
from proftools.model.units import compute_percentage, format_count, format_weight, get_symbol_unit
from proftools.writers.table.layout import (
    Column,
    Row,
    build_calls_column,
    build_count_column,
    build_module_column,
    build_name_column,
    build_percent_column,
    build_text_column,
    build_weight_column,
    format_table,
)
from proftools.writers.table.terminal import Terminal, TextStyle

_TAB_WIDTH = 4
_INLINED_SUFFIX = " (inlined)"
_MAX_INDENT_LEVELS = 40
_MAX_LOCATION_WIDTH = 28
_SUFFIX_BY_MEMORY_EVENT = frozendict(
    peak=" at the peak",
    leaked=" leaked",
    allocated=" allocated",
    allocations=" allocated",
    temporary=" that were temporary",
)


def format_summary(profile: ProfileData, *, is_estimated: bool, is_filtered: bool) -> str:
    """Format the total of `profile`, as in `perf.data: 2.3 s of cpu-clock in 9,332 samples`."""
    metric, count = profile.metric, profile.sample_count
    if not metric.total:
        return f"{profile.source}: no {metric.name or 'cost'} recorded"
    text = f"{profile.source}: {format_weight(metric.total, metric.unit)}"
    if metric.name in _SUFFIX_BY_MEMORY_EVENT:
        text += _SUFFIX_BY_MEMORY_EVENT[metric.name]
    elif metric.name not in ("", "time", metric.unit):
        text += f" of {metric.name}"
    elif metric.unit is None:
        text += " in total"
    filtered_total = (
        compute_filtered_totals(profile)[profile.metric_index] if is_filtered else metric.total
    )
    if filtered_total < metric.total * 0.99995:
        text += f"; the filters keep {compute_percentage(filtered_total, metric.total):.2f}%"
        count = count if profile.has_stacks else None
    if count is not None and metric.unit != "samples":
        text += f" in {format_count(count, 'record' if metric.unit == 'bytes' else 'sample')}"
    if is_estimated:
        text += "; totals are estimated"
    return text


def format_function_table(
    rows: Sequence[Row], profile: ProfileData, terminal: Terminal, title: str
) -> list[str]:
    """Format the flat profile `rows`. `title` is the heading of the name column."""
    columns = [*_build_cost_columns(profile), build_calls_column()]
    if profile.metric.total and UNFILTERED_CALL_COUNTS not in profile.metadata.items():
        columns += [
            _build_per_call_column(profile, "self", 6),
            _build_per_call_column(profile, "total", 2),
        ]
    columns.append(build_count_column("cycle", "cycle"))
    if title != "module":
        columns.append(build_module_column())
    return format_table(rows, [*columns, _mark_inlined(build_name_column(title))], terminal)


def format_event_table(
    rows: Sequence[Row],
    profile: ProfileData,
    terminal: Terminal,
    *,
    metrics: Sequence[Metric],
    cost: str,
    title: str,
) -> list[str]:
    """Format the `cost`, self or total, of each of `metrics`. `title` heads the name column."""
    columns = []
    if profile.metric in metrics:
        columns.append(build_percent_column(f"{cost}%", cost, profile.metric.total))
    for index, metric in enumerate(metrics):
        priority = 0 if metric == profile.metric else index + 1
        key = f"{metric.name}_{cost}"
        columns.append(build_weight_column(metric.name, key, metric.unit, priority))
    if title != "module":
        columns.append(build_module_column(drop_priority=len(metrics) + 1))
    return format_table(rows, [*columns, _mark_inlined(build_name_column(title))], terminal)


def format_wait_table(
    rows: Sequence[Row], profile: ProfileData, terminal: Terminal, title: str
) -> list[str]:
    """Format `rows`, which hold wait times. `title` is the heading of the name column."""
    columns = [
        build_percent_column("share", "total", profile.metric.total),
        build_weight_column("waited", "total", profile.metric.unit),
        Column("for", itemgetter("reason"), is_left_aligned=True, style=lambda _: "cyan"),
        build_count_column("threads", "threads")._replace(drop_priority=1),
        build_module_column(drop_priority=2),
        build_name_column(title),
    ]
    return format_table(rows, columns, terminal)


def format_tree_table(
    rows: Sequence[Row], profile: ProfileData, terminal: Terminal, title: str
) -> list[str]:
    """Format the call tree `rows`. Beyond the maximum indentation, a row shows its depth."""
    rows = [
        {**row, "branch": branch}
        for row, branch in zip(rows, _build_tree_prefixes(rows), strict=True)
    ]
    max_levels = _MAX_INDENT_LEVELS if terminal.width is None else terminal.width // 8

    def format_prefix(row: Row) -> str:
        branch: str = row["branch"]
        if row["depth"] <= max_levels:
            return branch
        depth_label = f"({row['depth']})"
        return depth_label + branch[len(depth_label) - 2 * max_levels :]

    columns = [
        *_build_cost_columns(profile),
        build_calls_column(),
        build_count_column("cycle", "cycle"),
        build_module_column(drop_priority=5),
    ]
    return format_table(
        rows, [*columns, _mark_inlined(build_name_column(title, format_prefix))], terminal
    )


def format_line_table(rows: Sequence[Row], profile: ProfileData, terminal: Terminal) -> list[str]:
    """Format `rows`, which hold the costs of source lines."""

    def format_location(row: Row) -> str:
        return _format_location(row) or truncate_middle(
            get_base_name(row["module"] or ""), _MAX_LOCATION_WIDTH
        )

    location_column = Column(
        "line",
        format_location,
        is_left_aligned=True,
        style=lambda row: "cyan" if row["line"] else "dim",
    )
    return format_table(
        rows,
        [*_build_cost_columns(profile), location_column, _mark_inlined(build_name_column())],
        terminal,
    )


def format_source_table(rows: Sequence[Row], profile: ProfileData, terminal: Terminal) -> list[str]:
    """Format the annotated source `rows` under their file names, marking omitted lines."""
    empty_row = {"self": None, "total": None, "line": None}
    display_rows: list[Row] = []
    for file, lines in groupby(rows, lambda row: row["file"]):
        if file is None:
            display_rows += [{**row, "text": "(no line known)"} for row in lines]
            continue
        display_rows.append({**empty_row, "text": file, "is_file_name": True})
        for row in lines:
            if display_rows[-1]["line"] not in (None, row["line"] - 1):
                display_rows.append({**empty_row, "text": "⋮"})
            display_rows.append(_clear_zero_costs(row))

    def format_text(row: Row) -> str:
        if row.get("is_file_name") and terminal.width is not None:
            return truncate_middle(
                row["text"], max(_MAX_LOCATION_WIDTH, terminal.width - _MAX_LOCATION_WIDTH)
            )
        return str(row["text"] or "").expandtabs(_TAB_WIDTH)

    def choose_style(row: Row) -> TextStyle | None:
        if row.get("is_file_name"):
            return "cyan"
        return None if row["total"] else "dim"

    line_column = Column("line", lambda row: str(row["line"] or ""), style=lambda _: "dim")
    source = build_text_column("source", format_text)._replace(style=choose_style)
    return format_table(
        display_rows, [*_build_percent_columns(profile), line_column, source], terminal
    )


def format_instruction_table(
    rows: Sequence[Row],
    profile: ProfileData,
    terminal: Terminal,
    indices: Sequence[int] | None = None,
) -> list[str]:
    """Format the disassembly `rows` at `indices`, by default all, marking omitted ones.

    A location is shown only where it changes.
    """
    indices = range(len(rows)) if indices is None else indices
    gap_row = {"self": None, "total": None, "location": "", "address": None, "text": "⋮"}
    display_rows: list[Row] = []
    previous_location = ""
    for position, index in enumerate(indices):
        if position and indices[position - 1] != index - 1:
            display_rows.append(gap_row)
            previous_location = ""
        location = _format_location(rows[index])
        new_location = "" if location == previous_location else location
        display_rows.append({**_clear_zero_costs(rows[index]), "location": new_location})
        previous_location = location
    columns = [
        *_build_percent_columns(profile),
        Column(
            "line",
            lambda row: row["location"],
            is_left_aligned=True,
            style=lambda _: "cyan",
            drop_priority=1,
        ),
        Column(
            "address",
            lambda row: "" if row is gap_row else f"{row['address']:x}",
            style=lambda _: "dim",
        ),
        build_text_column("instruction", lambda row: row["text"].expandtabs()),
    ]
    lines = format_table(display_rows, columns, terminal)
    if omitted_count := len(rows) - len(indices):
        omitted = format_count(omitted_count, "more instruction")
        lines += terminal.wrap(f"… {omitted}; see them with --all", "dim")
    return lines


def format_info(info: Row, terminal: Terminal, limit: int | None) -> list[str]:
    """Format the recording's `info`, with at most `limit` rows in each table."""
    fields = {
        "source": info["source"],
        "format": f"{info['format']}, {'with' if info['stacks'] else 'without'} stacks",
        **info["details"],
        "duration": info["duration"] and format_weight(info["duration"], "seconds"),
        "samples": None if info["samples"] is None else f"{info['samples']:,}",
        "lost samples": None if info["samples"] is None else f"{info['lost']:,}",
        "functions": f"{info['functions']:,}",
        "unknown symbols": f"{info['unknown_percent']:.2f}% of the self cost",
    }
    width = max(map(len, fields)) + 2
    value_terminal = terminal._replace(width=terminal.width and max(terminal.width - width, width))
    lines = [
        terminal.apply_style((label if index == 0 else "").ljust(width), "bold") + line
        for label, value in fields.items()
        if value
        for index, line in enumerate(value_terminal.wrap(value))
    ]
    samples = build_count_column("samples", "samples")
    events = [{**event, "name": (event["name"] or "(unnamed)")} for event in info["events"]]
    total = Column("total", lambda event: format_weight(event["total"], event["unit"]))
    marker = Column(
        "",
        lambda event: "shown" if event["shown"] and len(events) > 1 else "",
        is_left_aligned=True,
    )
    lines += [
        "",
        *format_table(events, [total, samples, _build_label_column("event"), marker], terminal),
    ]
    cost_columns = [
        build_percent_column("share", "total", info["total"]),
        build_weight_column("total", "total", info["unit"], drop_priority=2),
        samples,
    ]
    for key, columns in (
        (
            "processes",
            [
                _build_id_column("pid"),
                build_count_column("threads", "threads"),
                _build_label_column("process"),
            ],
        ),
        (
            "threads",
            [_build_id_column("pid"), _build_id_column("tid"), _build_label_column("thread")],
        ),
    ):
        if rows := info[key]:
            lines += ["", *format_table(rows[:limit], [*cost_columns, *columns], terminal)]
            lines += format_omitted_rows(len(rows) - len(rows[:limit]), terminal)
    for key, labels in groupby(info["labels"], itemgetter("key")):
        rows = [{**label, "name": str(label["value"])} for label in labels]
        columns = [
            *cost_columns[:2],
            _build_label_column(f"label {escape_control_characters(key)}"),
        ]
        lines += ["", *format_table(rows[:limit], columns, terminal)]
        lines += format_omitted_rows(len(rows) - len(rows[:limit]), terminal)
    return lines


def format_omitted_rows(row_count: int, terminal: Terminal) -> list[str]:
    """Return the note that `row_count` rows were omitted, or no line if it is 0."""
    if not row_count:
        return []
    return terminal.wrap(
        f"… {format_count(row_count, 'more row')}; see them with --limit N or --all", "dim"
    )


def _mark_inlined(column: Column) -> Column:
    """Return the name `column` with a suffix on inlined functions, which shortening keeps."""

    def get_suffix(row: Row) -> str:
        return _INLINED_SUFFIX if row.get("inlined") else ""

    def shorten_cells(rows: Sequence[Row], width: int) -> list[str]:
        assert column.shorten
        if not any(map(get_suffix, rows)) or width < 2 * len(_INLINED_SUFFIX):
            return column.shorten(rows, width)
        cells = column.shorten(rows, width - len(_INLINED_SUFFIX))
        return [cell + get_suffix(row) for cell, row in zip(cells, rows, strict=True)]

    return column._replace(
        format_cell=lambda row: column.format_cell(row) + get_suffix(row), shorten=shorten_cells
    )


def _build_percent_columns(profile: ProfileData) -> list[Column]:
    return [build_percent_column(f"{key}%", key, profile.metric.total) for key in ("self", "total")]


def _build_cost_columns(profile: ProfileData) -> list[Column]:
    """Return the self and total columns, or none if `profile` has no cost."""
    if not profile.metric.total:
        return []
    self_column, total = _build_percent_columns(profile)
    unit = profile.metric.unit
    return [
        self_column,
        build_weight_column("self", "self", unit, drop_priority=3),
        total,
        build_weight_column("total", "total", unit, drop_priority=4),
    ]


def _build_per_call_column(profile: ProfileData, key: str, drop_priority: int) -> Column:
    """Show `row[key]` divided by the call count."""
    symbol_unit = get_symbol_unit(profile.metric.unit)

    def format_cell(row: Row) -> str:
        return (
            format_weight(row[key] / row["calls"], symbol_unit) if row["calls"] and row[key] else ""
        )

    return Column(f"{key}/call", format_cell, drop_priority=drop_priority)


def _build_tree_prefixes(rows: Sequence[Row]) -> list[str]:
    """Return the box-drawing prefix of each of `rows`, with two characters per level.

    Iterating backward shows which ancestors have a later sibling.
    """
    branches: list[str] = []
    has_later_sibling: list[bool] = []
    for row in reversed(rows):
        depth = row["depth"]
        del has_later_sibling[depth:]
        has_later_sibling += [False] * (depth - len(has_later_sibling))
        indent = "".join(
            "│ " if has_sibling else "  "
            for has_sibling in has_later_sibling[-_MAX_INDENT_LEVELS:-1]
        )
        if depth:
            branches.append(indent + ("├ " if has_later_sibling[-1] else "└ "))
            has_later_sibling[-1] = True
        else:
            branches.append("")
    return branches[::-1]


def _format_location(row: Row) -> str:
    if not (row["file"] and row["line"]):
        return ""
    return truncate_middle(f"{get_base_name(row['file'])}:{row['line']}", _MAX_LOCATION_WIDTH)


def _clear_zero_costs(row: Row) -> Row:
    return {**row, "self": row["self"] or None, "total": row["total"] or None}


def _build_id_column(key: str) -> Column:
    return Column(key, lambda row: "" if row[key] is None else str(row[key]))


def _build_label_column(heading: str) -> Column:
    return build_text_column(heading, lambda row: row["name"] or "")
