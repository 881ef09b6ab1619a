"""Flat tables of functions and of source lines."""

from collections.abc import Hashable
from typing import Literal, TypedDict

from proftools.analysis.tables import TableRow
from proftools.arrays.interner import Interner
from proftools.errors import OptionError
from proftools.graph.costs import compute_costs, compute_group_costs
from proftools.graph.thresholds import compute_cutoff, limit_rows
from proftools.model.frames import Frame, get_function_key
from proftools.model.profile import ProfileData
lazy from proftools.analysis.filters.grouping import require_lines

SortKey = Literal["self", "total", "calls"]
SORT_KEYS: tuple[SortKey, ...] = ("self", "total", "calls")


class FunctionRow(TypedDict):
    """A function. Call counts are None where the input has none, as is `cycle` outside one."""

    name: str
    module: str | None
    self: float
    total: float
    calls: int | None
    recursive_calls: int | None
    cycle: int | None
    inlined: bool
    """Whether the function occurs only inlined into others."""


class LineRow(TypedDict):
    """A source line, or the code of one function that has no line."""

    name: str
    module: str | None
    file: str | None
    line: int | None
    self: float
    total: float
    inlined: bool


def build_function_table(
    profile: ProfileData,
    sort: SortKey = "self",
    threshold: float | None = None,
    limit: int | None = None,
) -> list[FunctionRow]:
    """Return up to `limit` functions whose total is at least `threshold` percent, by `sort`."""
    costs = compute_costs(profile)
    cutoff = compute_cutoff(threshold, profile.metric.total)
    recursive_call_counts = costs.recursive_call_counts
    rows: list[FunctionRow] = [
        {
            "name": frame.name,
            "module": frame.module,
            "self": costs.self_costs[index],
            "total": costs.total_costs[index],
            "calls": costs.call_counts[index],
            "recursive_calls": recursive_call_counts[index] if recursive_call_counts else None,
            "cycle": costs.cycles[index] if costs.cycles else None,
            "inlined": frame.inlined,
        }
        for index, frame in enumerate(costs.functions)
        if costs.total_costs[index] >= cutoff and frame.kind != "elided"
    ]
    return limit_rows(_sort_rows(rows, sort), limit)


def build_line_table(
    profile: ProfileData,
    sort: SortKey = "total",
    threshold: float | None = None,
    limit: int | None = None,
) -> list[LineRow]:
    """Return up to `limit` source lines whose total is at least `threshold` percent, by `sort`.

    A line's total is the cost while it was on the stack. Code without lines has one row for each
    function that has self cost there.
    """
    require_lines(profile, "--lines")
    line_ids = Interner[Hashable]()
    line_by_frame = [line_ids[_get_line_key(profile, frame)] for frame in profile.frames]
    # Templates and macros put several functions on one line. The largest total names the row.
    frame_indices = range(len(profile.frames))
    _, frame_totals = compute_group_costs(profile, frame_indices, len(frame_indices))
    frame_by_line = {
        line_by_frame[index]: profile.frames[index]
        for index in sorted(frame_indices, key=frame_totals.__getitem__)
    }
    cutoff = compute_cutoff(threshold, profile.metric.total)
    self_costs, totals = compute_group_costs(profile, line_by_frame, len(line_ids))
    rows: list[LineRow] = []
    for line_id, (self_cost, total) in enumerate(zip(self_costs, totals, strict=True)):
        frame = frame_by_line[line_id]
        has_cost = total if frame.line else self_cost
        if frame.kind != "elided" and total >= cutoff and has_cost:
            rows.append(
                {
                    "name": frame.name,
                    "module": frame.module,
                    "file": frame.file,
                    "line": frame.line or None,
                    "self": self_cost,
                    "total": total,
                    "inlined": frame.inlined,
                }
            )
    rows.sort(key=lambda row: (row["file"] or "", row["line"] or 0))
    return limit_rows(_sort_rows(rows, sort), limit)


def _get_line_key(profile: ProfileData, frame: Frame) -> Hashable:
    """Return a key that is equal for the frames that share a row of the line table."""
    if not frame.line:
        return get_function_key(frame)
    if profile.has_stacks:
        return frame.module, frame.file, frame.line
    # Without stacks, the totals of two functions on one line overlap by an unknown amount.
    return get_function_key(frame), frame.file, frame.line


def _sort_rows[Row: TableRow](rows: list[Row], sort: SortKey) -> list[Row]:
    """Sort `rows` by descending `sort`, then by the other sort keys, name and module."""
    if sort not in SORT_KEYS:
        raise OptionError("sort", f"must be one of {', '.join(SORT_KEYS)}, got {sort!r}")
    second_key, third_key = (key for key in SORT_KEYS if key != sort)
    return sorted(
        rows,
        key=lambda row: (
            -(row.get(sort) or 0),
            -(row.get(second_key) or 0),
            -(row.get(third_key) or 0),
            row["name"],
            row["module"] or "",
        ),
    )
