"""The data that the page of a report receives. assets/types.d.ts describes its fields."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from proftools.analysis.advice import explain_missing_lines
from proftools.analysis.inlining import remove_inlined_frames
from proftools.analysis.stack_paths import clear_unused_stacks, find_used_frames
from proftools.analysis.tables.info import compute_duration_seconds
from proftools.analysis.waits import find_idle_threads, has_waits
from proftools.errors import UnsupportedError
from proftools.graph.call_graph import build_call_graph
from proftools.graph.costs import compute_costs, compute_filtered_totals, fall_back_to_call_counts
from proftools.graph.stack_estimation import estimate_stacks
from proftools.graph.thresholds import Thresholds
from proftools.model.frames import Frame
from proftools.model.memory import describe_estimate
from proftools.model.names import escape_control_characters
from proftools.model.profile import ProfileData
from proftools.model.units import compute_percentage, format_count, get_conversion_factor
from proftools.writers.common.payload import JsonObject
from proftools.writers.dot.style import DotStyle
from proftools.writers.html.call_graphs import CallGraphRenderer
from proftools.writers.html.embedded_code import EmbeddedCode
from proftools.writers.html.event_costs import (
    build_statistics,
    encode_arcs,
    encode_function_costs,
    encode_line_rows,
    get_unit_title,
    list_display_scales,
)
from proftools.writers.html.event_profiles import EventExtractor
from proftools.writers.html.function_table import FrameTable, FunctionTable
from proftools.writers.html.privacy import REDACTION_NOTE, redact_for_report, strip_directories
from proftools.writers.html.stack_tree import THINNED_FRAME, StackTree, build_stack_tree
from proftools.writers.html.thread_groups import ThreadMenus
from proftools.writers.html.timeline import (
    TimeGrid,
    choose_time_grid,
    encode_heap_size,
    encode_samples,
    encode_timeline,
)

# From this percentage on, the kept cost is displayed as 100.00%.
_MIN_UNFILTERED_PERCENT = 99.995


def build_report_data(
    profile: ProfileData, code: EmbeddedCode, thresholds: Thresholds
) -> tuple[JsonObject, list[str]]:
    """Return the redacted data for the report of `profile`, and notes for the user.

    `thresholds` apply to the call graphs.
    """
    builder = _ReportBuilder(profile, code)
    with closing(CallGraphRenderer(builder.functions, DotStyle())) as renderer:
        data = builder.build_data(renderer, thresholds)
        renderer.wait_for_graphs()
    notes = [*code.notes, *builder.notes]
    if error := data["events"][data["defaultEvent"]]["graph"].get("error"):
        notes.append(f"the report has no call graph: {error}")
    return data, notes


class _ReportBuilder:
    def __init__(self, profile: ProfileData, code: EmbeddedCode) -> None:
        self._original_frames, self._code = profile.frames, code
        profile = replace(redact_for_report(profile), baseline_index=None)
        self._used_frame_ids: Sequence[int] = range(len(profile.frames))
        if not profile.has_stacks:
            profile = fall_back_to_call_counts(profile)
        elif not profile.samples.total:
            raise UnsupportedError(
                f"{profile.source} holds no cost to show: its total is 0; profile a longer run"
            )
        else:
            # The file must not disclose the names that a filter removed.
            profile = replace(profile, body=clear_unused_stacks(profile.stacks))
            stack_ids = np.arange(len(profile.stacks))
            self._used_frame_ids, _ = find_used_frames(profile.stacks, stack_ids)
        self._profile = profile
        used_frames = [profile.frames[frame_id] for frame_id in self._used_frame_ids]
        self.functions = FunctionTable([*used_frames, THINNED_FRAME])
        self._frame_table = FrameTable(self.functions)
        self._trees: list[StackTree] = []
        self._grid: TimeGrid | None = None
        self.notes: list[str] = []

    def build_data(self, renderer: CallGraphRenderer, thresholds: Thresholds) -> JsonObject:
        """Return the `Report` of assets/types.d.ts. Its call graphs are submitted to `renderer`."""
        profile = self._profile
        # The page opens with the functions that prof-top shows.
        displayed = remove_inlined_frames(profile) if profile.has_optional_inlining else profile
        totals = [metric.total for metric in profile.metrics]
        if profile.has_stacks:
            totals = compute_filtered_totals(profile)
        metric_indices = [index for index, total in enumerate(totals) if total]
        event_profiles = list(map(EventExtractor(displayed).extract_event, metric_indices))
        graphs = [
            renderer.submit_graph(partial(build_call_graph, event, thresholds))
            for event in event_profiles
        ]

        timeline, thread_groups, label_groups = None, [], []
        omissions = self._describe_code()
        if profile.has_stacks:
            tree = self._add_tree(profile, self._assign_instruction_ids())
            self._grid = choose_time_grid(profile, tree.path_by_stack)
            menus = ThreadMenus(profile)
            thread_groups, label_groups = menus.build_thread_groups(), menus.build_label_groups()
        if self._grid:
            timeline, timeline_omissions = encode_timeline(profile, self._grid)
            omissions += timeline_omissions
        omissions.append(REDACTION_NOTE)
        duration_seconds = compute_duration_seconds(profile)
        events = [
            {
                **self._encode_event(replace(displayed, metric_index=index), event, omissions),
                "statistics": build_statistics(event, duration_seconds),
                "graph": graph,
            }
            for index, event, graph in zip(metric_indices, event_profiles, graphs, strict=True)
        ]
        details = {"source": profile.source, "format": profile.format, **profile.metadata}
        return {
            **self.functions.encode_functions(),
            "frames": self._frame_table.encode_frames(),
            "trees": [tree.encoded_paths for tree in self._trees],
            "events": events,
            "defaultEvent": metric_indices.index(profile.metric_index),
            "defaultTransforms": [] if displayed is profile else ["merge-inlined"],
            "threadGroups": thread_groups,
            "labelGroups": label_groups,
            "timeline": timeline,
            "heapSize": encode_heap_size(profile),
            "details": [
                (key.capitalize(), escape_control_characters(value))
                for key, value in details.items()
                if value
            ],
            "sources": self._encode_sources(),
            "disassemblies": self._encode_disassemblies(),
        }

    def _add_tree(self, profile: ProfileData, instruction_ids: Sequence[int] = ()) -> StackTree:
        """Add the stacks of `profile`. `instruction_ids` is empty or parallel to its frames."""
        frames: list[Frame] = [*profile.frames, THINNED_FRAME]
        labels = self._frame_table.add_frames(frames, instruction_ids and [*instruction_ids, -1])
        self._trees.append(build_stack_tree(profile.stacks, labels))
        return self._trees[-1]

    def _encode_event(
        self, displayed: ProfileData, event: ProfileData, common_omissions: list[str]
    ) -> JsonObject:
        """Encode the active metric of `displayed`, which has the initially visible frames.

        `event` is that metric alone, from `EventExtractor`.
        """
        metric, has_stacks = displayed.metric, displayed.has_stacks
        stacked = estimate_stacks(displayed)
        # Recorded stacks serve every event, and those estimated from arcs only one.
        tree = self._trees[0] if has_stacks else self._add_tree(stacked)
        thinning_notes = tree.describe_thinning(stacked.stacks, stacked.metric_index)
        if thinning_notes and displayed.metric_index == self._profile.metric_index:
            self.notes.append(
                "low-weight stacks were shortened to limit the report's size; "
                "its summary has the details"
            )
        costs = compute_costs(event) if thinning_notes or not has_stacks else None
        scale = _get_weight_scale(stacked, displayed)
        idle_threads: list[int] = []
        if has_waits(event):
            idle_threads = np.flatnonzero(find_idle_threads(displayed)).tolist()
        notes = [*displayed.notes, *_build_estimation_notes(displayed)]
        return {
            "name": escape_control_characters(metric.name),
            "unit": metric.unit,
            "unitTitle": get_unit_title(metric.unit),
            "scales": list_display_scales(metric.unit),
            "total": metric.total,
            "estimated": metric.estimated,
            "hasOnlyCalls": metric.unit == "calls" and not has_stacks,
            "tree": len(self._trees) - 1,
            "samples": encode_samples(stacked.samples, tree.path_by_stack, self._grid, scale),
            "idleThreads": idle_threads,
            "costs": costs and encode_function_costs(costs, self.functions),
            "arcs": encode_arcs(costs, self.functions) if costs and not has_stacks else None,
            "arcLines": [] if has_stacks else encode_line_rows(displayed, self.functions),
            "notes": list(map(escape_control_characters, notes)),
            "omissions": [*_describe_filters(displayed), *thinning_notes, *common_omissions],
        }

    def _describe_code(self) -> list[str]:
        """Return sentences that say which source code and instructions the report contains."""
        sentences = ["This file contains no source code."]
        if file_count := len(self._encode_sources()):
            sentences = [
                f"This file contains the source code of {format_count(file_count, 'file')}."
            ]
        if function_count := len(self._code.disassemblies):
            sentences.append(
                f"It contains the instructions of {format_count(function_count, 'function')}."
            )
        if not any(frame.line and frame.file for frame in self._profile.frames):
            advice = escape_control_characters(explain_missing_lines(self._profile))
            sentences.append(f"There are no source lines; {advice}.")
        return sentences

    def _encode_sources(self) -> dict[int, list[str]]:
        """Return the lines of the embedded files, by file index."""
        if not self._code.lines_by_path:
            return {}
        path_by_file = {
            self._profile.frames[frame_id].file: self._original_frames[frame_id].file
            for frame_id in self._used_frame_ids
        }
        return {
            self.functions.index_by_file[file]: [
                escape_control_characters(line.expandtabs())
                for line in self._code.lines_by_path[path]
            ]
            for file, path in path_by_file.items()
            if file and path and path in self._code.lines_by_path
        }

    def _assign_instruction_ids(self) -> list[int]:
        """Return each frame's row in the concatenated disassemblies, or -1."""
        instruction_ids, first_id = [-1] * len(self._profile.frames), 0
        for instructions, row_by_frame in self._code.disassemblies:
            for frame_id, row in row_by_frame.items():
                instruction_ids[frame_id] = first_id + row
            first_id += len(instructions)
        return instruction_ids

    def _encode_disassemblies(self) -> list[JsonObject]:
        disassemblies, first_id = [], 0
        for instructions, row_by_frame in self._code.disassemblies:
            frames = (self._profile.frames[frame_id] for frame_id in row_by_frame)
            rows = [
                (
                    f"{address:x}",
                    escape_control_characters(text),
                    escape_control_characters(f"{strip_directories(file)}:{line}") if file else "",
                )
                for address, _, text, file, line in instructions
            ]
            functions = np.unique(self.functions.find_indices(frames)).tolist()
            disassemblies.append({"functions": functions, "firstId": first_id, "rows": rows})
            first_id += len(rows)
        return disassemblies


def _get_weight_scale(stacked: ProfileData, profile: ProfileData) -> float:
    """Return the factor from the integer weights of `stacked` to the unit of `profile`."""
    if stacked.metric.name != profile.metric.name:
        return profile.metric.total / (stacked.metric.total or 1)
    return get_conversion_factor(stacked.metric.unit, profile.metric.unit) or 1


def _describe_filters(profile: ProfileData) -> list[str]:
    """Return a sentence if filters removed cost. The rounded costs of arcs need not add up."""
    if not profile.has_stacks:
        return []
    percentage = compute_percentage(profile.samples.total, profile.metric.total)
    if percentage >= _MIN_UNFILTERED_PERCENT:
        return []
    return [f"Filters kept {percentage:.2f}% of the total, to which percentages refer."]


def _build_estimation_notes(profile: ProfileData) -> list[str]:
    if profile.has_stacks:
        return (
            [f"the costs are {describe_estimate(profile.metric)}"]
            if profile.metric.estimated
            else []
        )
    views = "callers, descendants and flame graphs"
    if profile.metric.estimated:
        views = f"totals, {views}"
    return [f"this profile has calls but no stacks, so {views} are estimates, marked ≈"]
