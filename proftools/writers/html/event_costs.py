"""The costs of an entire event, where the page cannot compute them from stacks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from proftools.analysis.tables.flat import build_line_table
from proftools.analysis.tables.info import describe_profile
from proftools.model.costs import FunctionCosts
from proftools.model.names import escape_control_characters
from proftools.model.profile import ProfileData
from proftools.model.units import SECONDS_PER_UNIT, Unit, choose_display_scale, format_weight
from proftools.writers.common.payload import JsonObject
from proftools.writers.html.function_table import FunctionTable

_MIN_REPORTED_UNSYMBOLIZED_PERCENT = 0.05


def _convert_to_floats(values: Sequence[float | None]) -> NDArray[np.float64]:
    """Return `values` as an array in which NaN stands for None."""
    return np.array(values, np.float64)


def encode_function_costs(costs: FunctionCosts, functions: FunctionTable) -> JsonObject:
    """Return `costs` as columns that are parallel to `functions`."""
    indices = functions.find_indices(costs.functions)
    is_known = indices >= 0

    def build_column(values: Sequence[float | None]) -> NDArray[np.float64]:
        column = np.full(len(functions), np.nan)
        column[indices[is_known]] = _convert_to_floats(values)[is_known]
        return column

    recursive_calls, cycles = costs.recursive_call_counts or (), costs.cycles or ()
    has_calls = any(count is not None for count in costs.call_counts) or any(recursive_calls)
    return {
        "self": build_column(costs.self_costs),
        "total": build_column(costs.total_costs),
        "calls": build_column(costs.call_counts) if has_calls else None,
        "recursiveCalls": build_column(recursive_calls) if any(recursive_calls) else None,
        "cycles": build_column(cycles) if any(cycles) else None,
    }


def encode_arcs(costs: FunctionCosts, functions: FunctionTable) -> JsonObject:
    """Return the edges of `costs` as the `ArcTable` of assets/types.d.ts."""
    indices = functions.find_indices(costs.functions)
    edges = costs.compute_edges(np.flatnonzero(indices >= 0).tolist())
    return {
        "caller": indices[[edge.caller for edge in edges]],
        "callee": indices[[edge.callee for edge in edges]],
        "cost": _convert_to_floats([edge.cost for edge in edges]),
        "calls": _convert_to_floats([edge.call_count for edge in edges]),
    }


def encode_line_rows(profile: ProfileData, functions: FunctionTable) -> list[JsonObject]:
    """Return the source lines of `profile` that have cost, by descending self cost."""
    if not any(frame.line and frame.file for frame in profile.frames):
        return []
    # A row identifies its function only by name, which two static functions may share.
    indices = functions.find_indices(profile.frames).tolist()
    frames = [
        frame._replace(name=str(index))
        for frame, index in zip(profile.frames, indices, strict=True)
    ]
    return [
        {
            "fn": int(row["name"]),
            "file": functions.index_by_file[row["file"]],
            "line": row["line"],
            "self": row["self"],
            "total": row["total"],
        }
        for row in build_line_table(replace(profile, frames=frames), sort="self")
        if row["file"] and row["line"] and (row["self"] or row["total"])
    ]


def list_display_scales(unit: Unit | None) -> list[tuple[float, str]]:
    """Return each factor and symbol with which `format_weight` shows `unit`, the largest first."""
    scales = (choose_display_scale(2.0**power, unit) for power in range(64, -40, -1))
    return list(dict.fromkeys(scales))


def get_unit_title(unit: Unit | None) -> str:
    """Return the noun for values in `unit`, as in the column title `Self time`."""
    if unit in SECONDS_PER_UNIT:
        return "time"
    return "size" if unit == "bytes" else "count"


def build_statistics(profile: ProfileData, duration_seconds: float | None) -> list[tuple[str, str]]:
    """Return the titles and values at the top of the summary."""
    metric, info = profile.metric, describe_profile(profile)
    total_title = "Total"
    if metric.name not in ("", metric.unit):
        total_title += f" {escape_control_characters(metric.name)}"
    statistics = [(total_title, format_weight(metric.total, metric.unit))]
    if duration_seconds:
        statistics.append(("Duration", format_weight(duration_seconds, "seconds")))
    thread_ids = {(row["pid"], row["tid"]) for row in info["threads"] if row["tid"] is not None}
    counts = {
        "Samples": info["samples"] if metric.unit != "samples" else None,
        "Lost samples": info["lost"],
        "Processes": len(info["processes"]),
        "Threads": len(thread_ids),
        "Functions": info["functions"],
    }
    statistics += [(title, f"{count:,}") for title, count in counts.items() if count]
    if info["unknown_percent"] >= _MIN_REPORTED_UNSYMBOLIZED_PERCENT:
        statistics.append(("Without symbols", f"{info['unknown_percent']:.1f}%"))
    return statistics
