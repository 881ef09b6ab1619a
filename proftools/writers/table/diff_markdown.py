"""A comparison as Markdown: the verdict, and then a short table."""

from collections.abc import Sequence
from typing import BinaryIO

from proftools.analysis.diff.result import Diff, FunctionChange, SortKey
from proftools.model.memory import describe_estimate
from proftools.model.units import format_count, get_symbol_unit
from proftools.writers.common.diff_text import (
    NOISE_MARK,
    describe_noise,
    format_before_after,
    format_diff_summary,
    format_interval,
    format_noise_mark,
    format_relative_change,
    format_signed_weight,
    format_status,
)
from proftools.writers.common.verdict_text import (
    describe_method,
    format_verdict,
)
from proftools.writers.table.markdown import (
    escape_prose,
    format_markdown_table,
    quote_code,
    write_markdown,
)


def write_diff_markdown(
    diff: Diff, rows: Sequence[FunctionChange], out: BinaryIO, sort: SortKey
) -> None:
    """Write the verdict of `diff`, and the changes in the `sort` cost of `rows`, to `out`."""
    lines = []
    if diff.verdict is not None:
        outcome, _, explanation = format_verdict(diff, quote_code).partition(" ")
        lines += [f"**{outcome}** {explanation}", ""]
    if diff.verdict is None or diff.verdict.fail_on != "total":
        lines += [escape_prose(format_diff_summary(diff)), ""]
    sources = f"{quote_code(diff.before.source)} → {quote_code(diff.after.source)}"
    lines += [f"{sources}. {describe_method(diff)}", ""]
    warnings = (*diff.missing_data, *diff.outliers)
    lines += [f"- {escape_prose(message)}." for message in warnings]
    lines += _format_changes(diff, rows, sort)
    notes = []
    if any(format_noise_mark(row.get_change(sort)) for row in rows):
        notes.append(f"{NOISE_MARK} marks a change within {describe_noise(diff)}.")
    if diff.estimated and sort == "total":
        notes.append(f"Totals are {describe_estimate(diff.after.metric)}.")
    if omitted_count := len(diff.functions) - len(rows):
        notes.append(f"Not shown: {format_count(omitted_count, 'function')}.")
    write_markdown(out, [*lines, " ".join(notes)])


def _format_changes(diff: Diff, rows: Sequence[FunctionChange], sort: SortKey) -> list[str]:
    """Return the lines of the table of `rows`, without its empty columns."""
    if not rows:
        return [""]
    unit = get_symbol_unit(diff.after.metric.unit)
    changes = [row.get_change(sort) for row in rows]
    columns = {
        "function": [quote_code(row.frame.name) for row in rows],
        f"{sort} change": [
            format_signed_weight(change.delta, unit) + format_noise_mark(change)
            for change in changes
        ],
        "%": [format_status(row) or format_relative_change(row.get_change(sort)) for row in rows],
        f"{diff.confidence:g}% interval": [format_interval(change, unit) for change in changes],
        "before → after": [format_before_after(change, unit) for change in changes],
        "calls": [
            f"{row.calls_before:,} → {row.calls_after:,}" if row.calls_delta else "" for row in rows
        ],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    return format_markdown_table(
        list(columns),
        [heading == "function" for heading in columns],
        zip(*columns.values(), strict=True),
    )
