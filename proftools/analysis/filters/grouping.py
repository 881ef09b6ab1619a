"""Grouping of frames by function, source line, file or module."""

from collections.abc import Callable
from dataclasses import replace

from proftools.analysis.advice import MissingLinesError, explain_missing_lines
from proftools.errors import UnsupportedError
from proftools.graph.arc_costs import aggregate_function_arcs, regroup_arcs
from proftools.model.frames import Frame, get_base_name, group_functions, make_unknown_frame
from proftools.model.names import strip_arguments
from proftools.model.profile import ArcCosts, Arcs, ProfileData
lazy from proftools.analysis.filters.stacks import collapse_direct_recursion
lazy from proftools.graph.cost_flow import compute_group_totals

_KIND_SUFFIXES = ("", "_[k]", "_[j]", "_[w]", "_[i]")
_SYNTHETIC_KINDS = ("marker", "waiting", "elided")


def require_lines(profile: ProfileData, flag: str) -> None:
    """Raise `MissingLinesError`, naming `flag`, unless some frame has a source line."""
    if not any(frame.file and frame.line for frame in profile.frames):
        raise MissingLinesError(
            f"{flag} needs source lines, and none are known for {profile.source}; "
            + explain_missing_lines(profile)
        )


def group_frames(profile: ProfileData, grouping: str) -> ProfileData:
    """Replace each frame by its group. Calls within one file or module become one frame."""
    has_files = any(frame.file for frame in profile.frames)
    if grouping == "line" or (grouping == "file" and not has_files):
        require_lines(profile, f"--group-by {grouping}")
    if grouping == "module" and not any(frame.module for frame in profile.frames):
        raise UnsupportedError(
            f"--group-by module needs modules, and {profile.source} names none; "
            "use a recording from prof-record or perf"
        )
    make_group_frame = _GROUP_FRAME_FACTORIES[grouping]
    groups, group_by_frame = group_functions(
        [
            frame if frame.kind in _SYNTHETIC_KINDS else make_group_frame(frame)
            for frame in profile.frames
        ]
    )
    if isinstance(profile.body, Arcs):
        return _group_arcs(profile, profile.body, groups, group_by_frame, grouping)
    stacks = profile.body.remap_frames(group_by_frame)
    if grouping in ("file", "module"):
        stacks = collapse_direct_recursion(stacks, range(len(groups)))
    return replace(profile, frames=groups, body=stacks)


def _make_function_frame(frame: Frame) -> Frame:
    raw_name = frame.raw_name
    # A raw name with a line, offset or JIT tier describes only one part of the function.
    if raw_name is not None and raw_name.removeprefix(frame.name) not in _KIND_SUFFIXES:
        raw_name = None
    return frame._replace(line=None, address=None, raw_name=raw_name)


def _make_line_frame(frame: Frame) -> Frame:
    if not (frame.file and frame.line):
        return _make_function_frame(frame)
    name = f"{strip_arguments(frame.name)} {get_base_name(frame.file)}:{frame.line}"
    return frame._replace(name=name, address=None, raw_name=None)


def _make_file_frame(frame: Frame) -> Frame:
    if not frame.file:
        return make_unknown_frame(frame.module, frame.kind)
    return Frame(frame.file, frame.module, frame.kind, file=frame.file)


def _make_module_frame(frame: Frame) -> Frame:
    if not frame.module:
        return make_unknown_frame(None, frame.kind)
    return Frame(get_base_name(frame.module), frame.module, frame.kind)


_GROUP_FRAME_FACTORIES: frozendict[str, Callable[[Frame], Frame]] = frozendict(
    function=_make_function_frame,
    line=_make_line_frame,
    file=_make_file_frame,
    module=_make_module_frame,
)


def _group_arcs(
    profile: ProfileData,
    arcs: Arcs,
    groups: list[Frame],
    group_by_frame: list[int],
    grouping: str,
) -> ProfileData:
    """Return `profile` with `groups` as its frames, and the `arcs` between those groups."""
    if grouping == "line":
        raise UnsupportedError(
            f"--group-by line needs stacks, and {profile.source} has only calls; "
            "use prof-top --lines"
        )
    arcs_by_metric = [
        aggregate_function_arcs(profile.frames, arcs, index)[1]
        for index in range(len(profile.metrics))
    ]
    function_costs = tuple(metric_arcs.costs[0] for metric_arcs in arcs_by_metric)
    if grouping == "function":
        return replace(
            profile, frames=groups, body=replace(arcs_by_metric[0], costs=function_costs)
        )

    external_arcs = [
        arc
        for arc, (caller, callee) in enumerate(zip(arcs.callers, arcs.callees, strict=True))
        if group_by_frame[caller] != group_by_frame[callee]
    ]
    call_counts: list[int | None] = [None] * len(arcs.function_call_counts)
    for arc in external_arcs:
        if (count := arcs.arc_call_counts[arc]) is not None:
            call_counts[arcs.callees[arc]] = (call_counts[arcs.callees[arc]] or 0) + count
    body = Arcs(
        [arcs.callers[arc] for arc in external_arcs],
        [arcs.callees[arc] for arc in external_arcs],
        [arcs.arc_call_counts[arc] for arc in external_arcs],
        call_counts,
        tuple(
            ArcCosts(costs.self_costs, None, [(resolved.arc_costs or ())[i] for i in external_arcs])
            for costs, resolved in zip(arcs.costs, function_costs, strict=True)
        ),
    )
    body = regroup_arcs(body, group_by_frame, len(groups))
    # Groups form cycles far more often than functions, so totals come from the function graph.
    group_costs = tuple(
        replace(
            costs, total_costs=compute_group_totals(profile.frames, arcs, index, group_by_frame)
        )
        for index, costs in enumerate(body.costs)
    )
    metrics = tuple(metric._replace(estimated=True) for metric in profile.metrics)
    return replace(profile, frames=groups, metrics=metrics, body=replace(body, costs=group_costs))
