"""The data that the page of a comparison receives. assets/types.d.ts describes its fields."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from proftools.analysis.diff.result import Change, Diff, FunctionChange
from proftools.graph.call_graph import CallGraph
from proftools.model.frames import Frame, get_function_key
from proftools.model.memory import describe_estimate
from proftools.model.names import escape_control_characters
from proftools.model.profile import ProfileData
from proftools.model.units import Unit, get_symbol_unit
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
from proftools.writers.common.payload import JsonObject
from proftools.writers.common.redaction import redact_text
from proftools.writers.common.verdict_text import describe_method, format_verdict
from proftools.writers.dot.style import DiffDotStyle
from proftools.writers.flamegraph.layout import FlameLayout, compute_flame_layout
from proftools.writers.flamegraph.search_data import encode_weighted_paths
from proftools.writers.flamegraph.style import FlameChanges, FlameStyle
from proftools.writers.html.call_graphs import CallGraphRenderer
from proftools.writers.html.function_table import FunctionTable
from proftools.writers.html.privacy import redact_note, redact_report_frames

# Narrower frames are omitted from the flame graph. Its search still counts them.
_MIN_FLAME_FRACTION = 1e-4

type _Cell = tuple[str, float, str]
"""The text, the sort key and the CSS class."""


class ComparisonViews(NamedTuple):
    """A comparison, with the inputs of its flame graph and its call graph."""

    diff: Diff
    overlay: ProfileData
    flame_style: FlameStyle
    build_graph: Callable[[], CallGraph]


class _RedactedFunctionTable(FunctionTable):
    """A table of redacted `frames`, in which the original frames are looked up."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.redacted_frames = redact_report_frames(frames)
        super().__init__(self.redacted_frames)
        indices = super().find_indices(self.redacted_frames).tolist()
        self._index_by_key = dict(zip(map(get_function_key, frames), indices, strict=True))


def build_comparison_data(views: ComparisonViews) -> JsonObject:
    """Return the redacted data for the page of `views`."""
    diff = views.diff
    layout = compute_flame_layout(views.overlay, _MIN_FLAME_FRACTION)
    # The labels of the flame graph include its root and the thread names.
    used_labels = layout.find_used_labels()
    rows = diff.rank_functions()
    frames = [*(row.frame for row in rows), *(layout.frames[label] for label in used_labels)]
    functions = _RedactedFunctionTable(frames)
    with closing(CallGraphRenderer(functions, DiffDotStyle())) as renderer:
        graph = renderer.submit_graph(views.build_graph)
        indices = functions.find_indices(row.frame for row in rows).tolist()
        comparison = {
            **_describe_comparison(diff),
            "columns": _list_columns(diff),
            "rows": [
                _encode_row(row, index, diff) for row, index in zip(rows, indices, strict=True)
            ],
            "flame": _encode_flame_graph(views, layout, functions),
            "graph": graph,
        }
        renderer.wait_for_graphs()
    if "svg" in graph:
        # The page shows only nodes and edges, and the legend and tooltips contain paths.
        graph["svg"] = _strip_annotations(graph["svg"])
    return {
        **functions.encode_functions(),
        "frames": {
            "fn": functions.find_indices(frames),
            "file": np.array(
                [
                    functions.index_by_file.get(frame.file or "", -1)
                    for frame in functions.redacted_frames
                ],
                np.int32,
            ),
        },
        "comparison": comparison,
        "events": [],
        "defaultEvent": 0,
        "defaultTransforms": [],
        "threadGroups": [],
        "labelGroups": [],
        "timeline": None,
    }


def _strip_annotations(svg: str) -> str:
    """Remove the tooltips from Graphviz's `svg`, and the text before its first node."""
    first_node = svg.index('class="node"')
    header = re.sub(r"<text\b.*?</text>", "", svg[:first_node])
    return re.sub(r' xlink:title="[^"]*"', "", header + svg[first_node:])


def _describe_comparison(diff: Diff) -> JsonObject:
    """Return the verdict of `diff`, the sentences that qualify it, and its notes."""
    sentences = [format_diff_summary(diff), describe_method(diff)]
    if diff.verdict is not None:
        sentences.insert(0, format_verdict(diff, redact_text))
    if diff.total_change.noise is not None:
        sentences.append(
            f"{NOISE_MARK} marks a change within {describe_noise(diff)}, "
            f"at {diff.confidence:g}% confidence."
        )
    if diff.estimated:
        sentences.append(f"Totals are {describe_estimate(diff.after.metric)}.")
    runs = (*diff.before_runs, *diff.after_runs)
    input_paths = [diff.before.source, diff.after.source, *(run.source for run in runs)]
    notes = dict.fromkeys((*diff.notes, *diff.outliers, *diff.missing_data))
    return {
        "outcome": diff.verdict and diff.verdict.outcome,
        "verdict": [escape_control_characters(redact_text(sentence)) for sentence in sentences],
        "notes": [escape_control_characters(redact_note(note, input_paths)) for note in notes],
    }


def _has_intervals(diff: Diff) -> bool:
    return any(row.self_change.margin or row.total_change.margin for row in diff.functions)


def _has_calls(diff: Diff) -> bool:
    return diff.calls_change is not None or any(row.calls_change for row in diff.functions)


def _list_columns(diff: Diff) -> list[JsonObject]:
    """Return the title and the width in pixels of each cell of `_encode_row`. 0 hides one."""
    columns = []
    for cost in ("Self", "Total"):
        columns += [(f"{cost} change", 100), (f"{cost} %", 78)]
        columns.append(
            (f"{cost} {diff.confidence:g}% interval", 140 if _has_intervals(diff) else 0)
        )
        columns.append((f"{cost} before → after", 140))
    columns += [("Calls", 130 if _has_calls(diff) else 0), ("Status", 72)]
    return [{"title": title, "width": width} for title, width in columns]


def _build_change_cells(change: Change, unit: Unit | None) -> list[_Cell]:
    css_class = "muted"
    if change.is_significant:
        css_class = "increase" if change.delta > 0 else "decrease"
    delta = format_signed_weight(change.delta, unit) + format_noise_mark(change)
    percent = format_relative_change(change) if change.delta else ""
    return [
        (delta, change.delta, css_class),
        (percent, change.percent or 0, css_class),
        (format_interval(change, unit), (change.interval or (0,))[0], "muted"),
        (
            format_before_after(change, unit) if change.before or change.after else "",
            change.after,
            "",
        ),
    ]


def _encode_row(row: FunctionChange, function_index: int, diff: Diff) -> JsonObject:
    unit = get_symbol_unit(diff.after.metric.unit)
    counts = (row.calls_before, row.calls_after)
    calls = " → ".join(dict.fromkeys(f"{count:,}" for count in counts if count is not None))
    status = format_status(row)
    cells = [
        *_build_change_cells(row.self_change, unit),
        *_build_change_cells(row.total_change, unit),
        (calls, row.calls_delta or 0, ""),
        (status, len(status), ""),
    ]
    total, self_cost = (
        format_before_after(change, unit) for change in (row.total_change, row.self_change)
    )
    return {"fn": function_index, "cells": cells, "summary": f"total {total}, self {self_cost}"}


def _encode_flame_graph(
    views: ComparisonViews, layout: FlameLayout, functions: FunctionTable
) -> JsonObject:
    """Encode the rectangles of `layout` with the colors and changes of the SVG flame graph."""
    overlay = views.overlay
    changes = FlameChanges(overlay, layout, views.flame_style)
    unit = get_symbol_unit(overlay.metric.unit)
    function_by_label = functions.find_indices(layout.frames)
    labels, depths, starts, weights, _, _ = zip(*layout.rectangles, strict=True)
    return {
        "fn": function_by_label[list(labels)],
        "depth": np.array(depths, np.int32),
        "start": np.array(starts, np.float64),
        "weight": np.array(weights, np.float64),
        "colors": changes.choose_fills(),
        "descriptions": [
            f"{format_before_after(change, unit)} ({changes.describe_change(index)})"
            for index, change in enumerate(changes.changes)
        ],
        "legend": list(changes.build_legend().items()),
        "functionByLabel": function_by_label,
        "paths": encode_weighted_paths(layout),
        "totals": [overlay.metrics[overlay.baseline_index or 0].total, overlay.metric.total],
    }
