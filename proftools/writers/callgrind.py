"""Writer for the callgrind format, which KCachegrind and callgrind_annotate read.

Both compute a function's total as the sum of its incoming calls. Therefore a recursive call gets
only the cost that no outer call includes, and a synthetic root calls each function without callers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple

from proftools.formats.callgrind import CallgrindExtension, encode_callgrind_extension
from proftools.formats.extension import EXTENSION_KEY, list_estimate_comments
from proftools.formats.integer_scale import IntegerScale, choose_integer_scale
from proftools.graph.arc_costs import aggregate_function_arcs
from proftools.graph.arc_cycles import find_cycles
from proftools.model.frames import NO_FRAMES, Frame, group_functions
from proftools.model.names import escape_control_characters
from proftools.model.profile import Arcs, ProfileData
from proftools.writers.common.redaction import redact_profile
lazy from proftools.graph.stack_costs import compute_outermost_call_costs

type _Call = tuple[int, int]
"""The indices of the calling and the called function."""

_ROOT_INDEX = -1
_ROOT_FRAME = Frame("[all stacks]", kind="marker")
_UNKNOWN_NAME = "???"
# A smaller remainder of a function's total is floating-point error.
_MIN_ROOT_COST = 1e-9


class _EventCosts(NamedTuple):
    """The costs of one metric."""

    self_costs: dict[int, float]
    """By frame. The frame index `len(profile.frames)` represents the empty stack."""
    call_costs: dict[_Call, float]


def write_callgrind(profile: ProfileData, out: BinaryIO) -> list[str]:
    """Write each metric of `profile` to `out` as an event, the selected one first.

    Return no notes.
    """
    profile = redact_profile(profile)
    frames = [*profile.frames, NO_FRAMES]
    functions, function_by_frame = group_functions(frames)
    metric_order = sorted(
        range(len(profile.metrics)), key=lambda index: index != profile.metric_index
    )
    call_counts: dict[_Call, int] = defaultdict(int)
    body = profile.body
    if isinstance(body, Arcs):
        event_costs = [_compute_arc_costs(profile.frames, body, index) for index in metric_order]
        for caller, callee, count in zip(
            body.callers, body.callees, body.arc_call_counts, strict=True
        ):
            call_counts[function_by_frame[caller], function_by_frame[callee]] += count or 0
    else:
        event_costs = [
            _EventCosts(*compute_outermost_call_costs(body, function_by_frame, index))
            for index in metric_order
        ]
    metrics = tuple(profile.metrics[index] for index in metric_order)
    scales = [
        choose_integer_scale(metric, [*costs.self_costs.values(), *costs.call_costs.values()])
        for metric, costs in zip(metrics, event_costs, strict=True)
    ]
    baseline_index = profile.baseline_index
    extension = CallgrindExtension(
        metrics=metrics,
        scales=[scale.factor for scale in scales],
        baseline_index=None if baseline_index is None else metric_order.index(baseline_index),
        has_call_counts=any(call_counts.values()),
        lost_sample_count=profile.lost_sample_count,
        truncated=profile.truncated,
    )
    self_costs = _round_costs([costs.self_costs for costs in event_costs], scales)
    call_costs = _round_costs([costs.call_costs for costs in event_costs], scales)
    totals = [sum(row[index] for row in self_costs.values()) for index in range(len(scales))]
    lines = [
        *_format_header(extension, profile.metadata.get("program"), scales, totals),
        *_format_body(frames, functions, function_by_frame, self_costs, call_costs, call_counts),
        "",
        f"totals: {_format_costs(totals)}",
        "",
    ]
    out.write("\n".join(lines).encode())
    return []


def _compute_arc_costs(frames: Sequence[Frame], arcs: Arcs, metric_index: int) -> _EventCosts:
    """Distribute each function's total in the metric `metric_index` over its incoming `arcs`."""
    self_costs = dict(enumerate(arcs.costs[metric_index].self_costs))
    _, arcs = aggregate_function_arcs(frames, arcs, metric_index)
    arc_costs = arcs.costs[0].arc_costs or ()
    remaining_costs = list(arcs.costs[0].total_costs or ())
    component_by_function = find_cycles(arcs).component_by_function
    call_costs: dict[_Call, float] = defaultdict(int)
    recursive_arcs = []
    for caller, callee, cost in zip(arcs.callers, arcs.callees, arc_costs, strict=True):
        if component_by_function[caller] == component_by_function[callee]:
            recursive_arcs.append((caller, callee, 0 if caller == callee else cost))
        else:
            call_costs[caller, callee] += cost or 0
            remaining_costs[callee] -= cost or 0
    for caller, callee, cost in recursive_arcs:
        available_cost = remaining_costs[callee]
        assigned_cost = max(0, available_cost if cost is None else min(cost, available_cost))
        call_costs[caller, callee] += assigned_cost
        remaining_costs[callee] -= assigned_cost
    called_functions = set(arcs.callees)
    for function, cost in enumerate(remaining_costs):
        if cost > _MIN_ROOT_COST or function not in called_functions:
            call_costs[_ROOT_INDEX, function] = cost
    return _EventCosts(self_costs, call_costs)


def _round_costs[Key: (int, tuple[int, int])](
    columns: list[dict[Key, float]], scales: list[IntegerScale]
) -> dict[Key, tuple[int, ...]]:
    """Return a row of integers for each key in `columns`, applying each column's `scales` entry.

    Rounding the cumulative sums preserves each column's total.
    """
    keys = sorted({key for column in columns for key in column})
    integer_columns = []
    for column, scale in zip(columns, scales, strict=True):
        sums = accumulate((column.get(key, 0) * scale.factor for key in keys), initial=0)
        integer_columns.append([end - start for start, end in pairwise(map(round, sums))])
    return dict(zip(keys, zip(*integer_columns, strict=True), strict=True))


def _format_header(
    extension: CallgrindExtension,
    command: str | None,
    scales: list[IntegerScale],
    totals: list[int],
) -> Iterator[str]:
    """Yield the header lines. `scales` and `totals` have an entry per metric of `extension`."""
    yield from ("# callgrind format", "version: 1", "creator: proftools")
    yield f"# {EXTENSION_KEY}: {encode_callgrind_extension(extension)}"
    if command:
        yield f"cmd: {escape_control_characters(command)}"
    for comment in list_estimate_comments(extension.metrics):
        yield f"desc: {comment}"
    if not extension.has_call_counts:
        yield "desc: Calls: not counted, each is written as 1"
    yield "positions: line"
    yield from _format_event_lines(scales)
    summary = [
        max(round(metric.total * scale.factor), total)
        for metric, scale, total in zip(extension.metrics, scales, totals, strict=True)
    ]
    yield f"summary: {_format_costs(summary)}"


def _format_event_lines(scales: list[IntegerScale]) -> Iterator[str]:
    """Yield an `event:` line for each of `scales`, then the `events:` line.

    An event's short name is a unique identifier. Its long name has the metric's name and unit.
    """
    short_names: list[str] = []
    for scale in scales:
        short_name = re.sub(r"[^A-Za-z0-9]+", "_", scale.name or scale.unit or "samples").strip("_")
        while not short_name[:1].isalpha() or short_name in short_names:
            short_name = f"e{short_name}"
        short_names.append(short_name)
        long_name = escape_control_characters(scale.name or short_name)
        if scale.unit:
            long_name += f" ({scale.unit})"
        yield f"event: {short_name} : {long_name}"
    yield f"events: {' '.join(short_names)}"


def _format_costs(costs: Iterable[int]) -> str:
    return " ".join(map(str, costs))


class _NameCompressor(dict[str, str]):
    """Callgrind's name compression: a lookup gives `(1) name` the first time, and then `(1)`."""

    def __missing__(self, name: str) -> str:
        self[name] = f"({len(self) + 1})"
        return f"{self[name]} {name}"


def _format_body(
    frames: Sequence[Frame],
    functions: Sequence[Frame],
    function_by_frame: Sequence[int],
    self_costs: dict[int, tuple[int, ...]],
    call_costs: dict[_Call, tuple[int, ...]],
    call_counts: dict[_Call, int],
) -> Iterator[str]:
    """Yield a block for each of `functions` that occurs in `self_costs` or `call_costs`."""
    frames_by_function: dict[int, list[int]] = defaultdict(list)
    callees_by_function: dict[int, list[int]] = defaultdict(list)
    for frame_id, costs in self_costs.items():
        # The lookup also registers a function without cost, which gets an empty block.
        function_frames = frames_by_function[function_by_frame[frame_id]]
        if any(costs):
            function_frames.append(frame_id)
    for caller, callee in call_costs:
        callees_by_function[caller].append(callee)
    functions = [*functions, _ROOT_FRAME]
    callees = (callee for _, callee in call_costs)
    indices = sorted({_ROOT_INDEX, *frames_by_function, *callees_by_function, *callees})
    unique_names = _assign_unique_names(functions[index] for index in indices)
    names_by_function = dict(zip(indices, unique_names, strict=True))
    modules, files, names = _NameCompressor(), _NameCompressor(), _NameCompressor()
    for function, (module, file, name) in names_by_function.items():
        yield f"\nob={modules[module]}\nfl={files[file]}\nfn={names[name]}"
        for frame_id in frames_by_function[function]:
            frame = frames[frame_id]
            # callgrind_annotate would list a line of another file as a separate function.
            line = frame.line if frame.file == functions[function].file else None
            yield f"{max(0, line or 0)} {_format_costs(self_costs[frame_id])}"
        for callee in callees_by_function[function]:
            module, file, name = names_by_function[callee]
            yield f"cob={modules[module]}\ncfi={files[file]}\ncfn={names[name]}"
            # After calls=0, callgrind_annotate would add the cost to the caller's self cost.
            yield f"calls={call_counts.get((function, callee)) or 1} 0"
            yield f"0 {_format_costs(call_costs[function, callee])}"


def _assign_unique_names(functions: Iterable[Frame]) -> Iterator[tuple[str, str, str]]:
    """Yield the module, file and name to write for each of `functions`.

    callgrind_annotate identifies a function by file and name only, so a duplicate gets a numbered
    placeholder file such as `???2`.
    """
    occurrences: dict[tuple[str, str], int] = defaultdict(int)
    for function in functions:
        module, file, name = (
            escape_control_characters(text or "").strip() or _UNKNOWN_NAME
            for text in (function.module, function.file, function.name)
        )
        occurrences[file, name] += 1
        if occurrences[file, name] > 1:
            if file != _UNKNOWN_NAME:
                occurrences[_UNKNOWN_NAME, name] += 1
            file = f"{_UNKNOWN_NAME}{occurrences[_UNKNOWN_NAME, name]}"
        yield module, file, name
