"""A comparison as a table, Markdown, JSON or CSV."""

from collections.abc import Sequence
from typing import Any, BinaryIO

from proftools.analysis.diff.result import Diff, FunctionChange, SortKey, Verdict
from proftools.graph.thresholds import limit_rows
from proftools.model.frames import Frame
from proftools.model.memory import describe_estimate
from proftools.model.units import Unit, format_count, get_symbol_unit
from proftools.writers.common.diff_text import (
    NOISE_MARK,
    describe_noise,
    format_diff_summary,
    format_interval,
    format_noise_mark,
    format_relative_change,
    format_signed_weight,
    format_status,
)
from proftools.writers.common.verdict_text import describe_method
from proftools.writers.options import DiffTableOptions
from proftools.writers.table.data import write_csv, write_json
from proftools.writers.table.layout import (
    Column,
    Row,
    build_module_column,
    build_name_column,
    build_weight_column,
    format_table,
)
from proftools.writers.table.terminal import Terminal, TextStyle, write_lines
lazy from proftools.writers.table.diff_markdown import write_diff_markdown
lazy from proftools.writers.table.markdown import DEFAULT_ROW_COUNT

# The heading, the lines below the table and the next prompt.
_RESERVED_LINES = 11


def write_diff_table(
    diff: Diff,
    out: BinaryIO,
    table_format: str,
    threshold: float | None,
    options: DiffTableOptions,
) -> None:
    """Write the functions of `diff` above `threshold` to `out` as text, markdown, json or csv."""
    if table_format == "markdown":
        rows = diff.rank_functions(options.sort, threshold, hide_noise=options.hide_noise)
        # A caller without self cost would fill a row of the short table with zeros.
        rows = [row for row in rows if row.calls_delta or _has_cost(row, options.sort)]
        limit = DEFAULT_ROW_COUNT if options.limit is None else options.limit
        write_diff_markdown(diff, limit_rows(rows, limit), out, options.sort)
        return
    rows = diff.rank_functions(options.sort, threshold, options.limit, options.hide_noise)
    if table_format == "text":
        _write_as_text(diff, rows, out, options.sort, fit_height=options.limit is None)
    elif table_format == "json":
        _write_as_json(diff, rows, out)
    else:
        _write_as_csv(diff, rows, out)


def _has_cost(row: FunctionChange, sort: SortKey) -> bool:
    """Return whether the `sort` cost of `row` is nonzero on either side."""
    change = row.get_change(sort)
    return bool(change.before or change.after)


def _write_as_json(diff: Diff, rows: Sequence[FunctionChange], out: BinaryIO) -> None:
    metadata = {
        "before": diff.before.source,
        "after": diff.after.source,
        "unit": diff.after.metric.unit,
        "total_before": diff.total_change.before,
        "total_after": diff.total_change.after,
        "total_noise": diff.total_change.noise,
        "confidence": diff.confidence,
        "normalized": diff.normalized,
        "estimated": diff.estimated,
        "total_interval": diff.total_change.interval,
        "method": diff.method,
        "paired": diff.is_paired,
        "before_runs": [run._asdict() for run in diff.before_runs],
        "after_runs": [run._asdict() for run in diff.after_runs],
        "verdict": diff.verdict and _build_verdict_record(diff.verdict),
    }
    write_json(out, {**metadata, "functions": [row.to_row() for row in rows]})


def _build_verdict_record(verdict: Verdict) -> dict[str, Any]:
    return {
        "outcome": verdict.outcome,
        "limit": verdict.limit,
        "fail_on": verdict.fail_on,
        "function": verdict.function and verdict.function.name,
        "percent": verdict.change.percent,
        "percent_interval": verdict.change.percent_interval,
        "excludes_regression": verdict.excludes_regression,
        "required_runs": verdict.required_runs,
    }


def _write_as_csv(diff: Diff, rows: Sequence[FunctionChange], out: BinaryIO) -> None:
    metadata = {"unit": diff.after.metric.unit, "estimated": diff.estimated}
    keys = list(FunctionChange(Frame("")).to_row())
    # The intervals come last, so that a script that selects columns by number keeps working.
    index = keys.index("self_change_low")
    keys[index:index] = metadata
    write_csv(out, [row.to_row() | metadata for row in rows], keys)


def _write_as_text(
    diff: Diff, rows: Sequence[FunctionChange], out: BinaryIO, sort: SortKey, *, fit_height: bool
) -> None:
    """Write `rows` as aligned text. `fit_height` limits them to the terminal's height."""
    terminal = Terminal.from_stream(out)
    if fit_height:
        rows = rows[: terminal.count_available_rows(_RESERVED_LINES)]
    records = [
        {
            **row.to_row(),
            "self": row.self_change,
            "total": row.total_change,
            "status": format_status(row),
        }
        for row in rows
    ]
    unit = diff.after.metric.unit
    cost_columns = {
        "self": _build_cost_columns(records, "self", unit, values_priority=3, percent_priority=1),
        "total": _build_cost_columns(records, "total", unit, values_priority=5, percent_priority=2),
    }
    if diff.method == "runs":
        interval_column = Column(
            f"{diff.confidence:g}% interval",
            lambda row: format_interval(row[sort], get_symbol_unit(unit)),
            drop_priority=1,
        )
        cost_columns[sort].insert(2, interval_column)
    columns = [
        *cost_columns["self"],
        *cost_columns["total"],
        Column("calls", _format_call_counts, drop_priority=4),
        Column("", lambda row: row["status"], is_left_aligned=True, style=lambda _: "yellow"),
        # The name comes last, so that one of 10,000 characters does not pad every row.
        build_module_column(drop_priority=6),
        build_name_column(),
    ]
    notes = []
    if any(
        format_noise_mark(row.self_change) or format_noise_mark(row.total_change) for row in rows
    ):
        notes.append(
            f"{NOISE_MARK} is within {describe_noise(diff)}, at {diff.confidence:g}% confidence."
        )
    if diff.estimated:
        notes.append(f"Totals are {describe_estimate(diff.after.metric)}.")
    if omitted_count := len(diff.functions) - len(rows):
        notes.append(f"Not shown: {format_count(omitted_count, 'function')}.")
    lines = [
        *terminal.wrap(f"{diff.before.source} → {diff.after.source}"),
        *terminal.wrap(format_diff_summary(diff), "bold"),
        *terminal.wrap(describe_method(diff), "dim"),
        "",
        *format_table(records, columns, terminal),
    ]
    if notes:
        lines += ["", *terminal.wrap(" ".join(notes), "dim")]
    write_lines(out, lines)


def _build_cost_columns(
    records: Sequence[Row],
    key: str,
    unit: Unit | None,
    *,
    values_priority: int,
    percent_priority: int,
) -> list[Column]:
    """Return the delta, percentage and before/after columns for `key` (self or total)."""
    format_before = build_weight_column("", f"{key}_before", unit).format_cell
    format_after = build_weight_column("", f"{key}_after", unit).format_cell
    # Values without a noise mark are padded to align with those that have one.
    padding = "  " if any(format_noise_mark(row[key]) for row in records) else ""
    width = max(map(len, ["after", *map(format_after, records)]))

    def choose_style(row: Row) -> TextStyle:
        if not row[key].is_significant:
            return "dim"
        return "red" if row[key].delta > 0 else "cyan"

    def format_delta(row: Row) -> str:
        return format_signed_weight(row[key].delta, get_symbol_unit(unit)) + (
            format_noise_mark(row[key]) or padding
        )

    def format_percent(row: Row) -> str:
        return format_relative_change(row[key]) if row[key].delta else ""

    def format_values(row: Row) -> str:
        return f"{format_before(row)} → {format_after(row):>{width}}"

    return [
        Column(f"{key} change", format_delta, style=choose_style),
        Column("%", format_percent, style=choose_style, drop_priority=percent_priority),
        Column(f"before → {'after':>{width}}", format_values, drop_priority=values_priority),
    ]


def _format_call_counts(row: Row) -> str:
    """Format the call counts of `row` as `3 → 5`, or as one number if they are equal."""
    before, after = row["calls_before"], row["calls_after"]
    if before == after:
        return "" if before is None else f"{before:,}"
    return " → ".join("?" if calls is None else f"{calls:,}" for calls in (before, after))
