"""The reader for the files of callgrind, cachegrind, Xdebug, yappi and many converters."""

from dataclasses import replace
from typing import Any

from proftools.formats.extension import EXTENSION_KEY, restore_data_loss
from proftools.model.frames import Frame, classify_module
from proftools.model.names import decode_name, disambiguate_names
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.model.units import parse_unit
from proftools.readers.callgrind.cachegrind import merge_inlined_files
from proftools.readers.callgrind.parser import CallgrindParser, FunctionKey, unpack_event_costs
from proftools.readers.callgrind.recursion import (
    get_base_function_name,
    merge_recursion_levels,
    sum_selected,
)
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.unattributed import add_omitted_callees, add_unattributed_frame
lazy from proftools.formats.callgrind import decode_callgrind_extension

_UNKNOWN_NAMES = (b"", b"???")


def read_callgrind(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the callgrind file in `source`, with a frame per line if `options.lines` is set."""
    parser = CallgrindParser(source, options)
    parser.parse()
    if not parser.events:
        raise source.make_error(
            "is not a callgrind file (it has no events: line); omit -f to detect its format"
        )
    if not parser.function_ids:
        raise source.make_error("has no functions; check when callgrind collects and dumps")
    with translate_decode_errors(source, "callgrind"):
        profile = _build_profile(parser)
    if parser.is_truncated:
        return profile.with_truncation(
            "the file is truncated; showing the functions that it contains"
        )
    return profile


def _build_profile(parser: CallgrindParser) -> ProfileData:
    """Build the profile from the results of `parser`."""
    keys = list(map(FunctionKey._make, parser.function_ids))
    arcs = _build_arcs(parser)
    unattributed_costs, total_notes = _compare_stated_total(parser, arcs)
    notes = (*parser.lines.format_notes("callgrind data"), *total_notes)
    metrics, scales = _build_metrics(parser.events, arcs, unattributed_costs)
    new_indices = list(range(len(keys)))
    extension, baseline_index = None, None
    if header := parser.headers.get(EXTENSION_KEY.encode()):
        extension = decode_callgrind_extension(header, len(parser.events))
        baseline_index = extension.baseline_index
        scales = [(1, divisor) for divisor in extension.scales]
        metrics = list(extension.metrics)
        if parser.is_truncated:
            metrics = [
                metric._replace(total=sum(costs.self_costs) / divisor)
                for metric, costs, divisor in zip(
                    metrics, arcs.costs, extension.scales, strict=True
                )
            ]
        keys, arcs, new_indices = _remove_root(
            keys, arcs, has_call_counts=extension.has_call_counts, is_truncated=parser.is_truncated
        )
    elif any(map(get_base_function_name, keys)):
        keys, arcs, new_indices = merge_recursion_levels(keys, arcs)
    frames, arcs = (
        _build_frames(keys),
        replace(arcs, function_call_counts=_count_incoming_calls(arcs, len(keys))),
    )
    if parser.is_cachegrind:
        frames, arcs, new_indices = merge_inlined_files(frames, arcs)
    if parser.self_costs_by_line:
        arcs = _split_by_line(frames, arcs, parser, new_indices)
    frames, arcs = add_unattributed_frame(frames, arcs, unattributed_costs)
    scaled = (_scale_costs(costs, *scale) for costs, scale in zip(arcs.costs, scales, strict=True))
    metadata = {"command": decode_name(parser.headers[b"cmd"])} if b"cmd" in parser.headers else {}
    body = replace(arcs, costs=tuple(scaled))
    profile = ProfileData(
        frames, tuple(metrics), body, baseline_index=baseline_index, notes=notes, metadata=metadata
    )
    if extension is not None:
        return restore_data_loss(
            profile, lost_sample_count=extension.lost_sample_count, truncated=extension.truncated
        )
    if parser.is_yappi and len(parser.events) == 1:
        return add_omitted_callees(profile)
    metric_index = next((index for index, metric in enumerate(metrics) if metric.total), 0)
    return replace(profile, metric_index=metric_index)


def _build_arcs(parser: CallgrindParser) -> Arcs:
    """Unpack the costs in `parser` into one column per event, without function call counts."""
    event_count = len(parser.events)
    self_costs = [
        parser.self_costs.get(function, 0) for function in range(len(parser.function_ids))
    ]
    arc_costs = [cost for _, cost in parser.arcs.values()]
    return Arcs(
        callers=[caller for caller, _ in parser.arcs],
        callees=[callee for _, callee in parser.arcs],
        arc_call_counts=[count for count, _ in parser.arcs.values()],
        function_call_counts=[],
        costs=tuple(
            ArcCosts(
                unpack_event_costs(self_costs, event, event_count),
                arc_costs=unpack_event_costs(arc_costs, event, event_count),
            )
            for event in range(event_count)
        ),
    )


def _compare_stated_total(parser: CallgrindParser, arcs: Arcs) -> tuple[list[float], list[str]]:
    """Return each event's excess of `totals:` over the self costs in `arcs`, and any notes."""
    unattributed_costs: list[float] = [0] * len(arcs.costs)
    notes = []
    if parser.stated_total and not parser.is_truncated:
        for event, costs in enumerate(arcs.costs):
            (stated_total,) = unpack_event_costs([parser.stated_total], event, len(arcs.costs))
            cost_sum = sum(costs.self_costs)
            if event == 0 and stated_total != cost_sum:
                notes.append(f"the costs add up to {cost_sum:,}, but totals: is {stated_total:,}")
            unattributed_costs[event] = max(0, stated_total - cost_sum)
    return unattributed_costs, notes


def _build_metrics(
    events: list[str], arcs: Arcs, unattributed_costs: list[float]
) -> tuple[list[Metric], list[tuple[int, float]]]:
    """Return a metric for each of `events`, and the factor and divisor that convert to its unit."""
    metrics = []
    scales: list[tuple[int, float]] = []
    for name, costs, unattributed_cost in zip(events, arcs.costs, unattributed_costs, strict=True):
        # Xdebug has Time_(10ns), and pprof cpu(ms).
        unit, factor = parse_unit(name.rstrip(")").rpartition("(")[2], "events")
        metrics.append(Metric(name, unit, (sum(costs.self_costs) + unattributed_cost) * factor))
        scales.append((factor, 1))
    return metrics, scales


def _scale_costs(costs: ArcCosts, factor: int, divisor: float) -> ArcCosts:
    """Multiply `costs` by `factor` or divide them by `divisor`. One of the two must be 1."""

    def scale_column(column: Any) -> Any:
        return column and [
            cost and (cost * factor if divisor == 1 else cost / divisor) for cost in column
        ]

    if factor == divisor:
        return costs
    return ArcCosts(
        scale_column(costs.self_costs),
        scale_column(costs.total_costs),
        scale_column(costs.arc_costs),
    )


def _count_incoming_calls(arcs: Arcs, function_count: int) -> list[int | None]:
    """Return the number of calls that each function gets from other functions in `arcs`."""
    call_counts: list[int | None] = [None] * function_count
    for caller, callee, count in zip(arcs.callers, arcs.callees, arcs.arc_call_counts, strict=True):
        if count is not None and caller != callee:
            call_counts[callee] = (call_counts[callee] or 0) + count
    return call_counts


def _remove_root(
    keys: list[FunctionKey], arcs: Arcs, *, has_call_counts: bool, is_truncated: bool
) -> tuple[list[FunctionKey], Arcs, list[int]]:
    """Remove the synthetic root, which is the first of `keys` in a file that proftools wrote.

    In such a file, a function's total is the sum of its in-arcs. Return the remaining keys, their
    arcs, and the new index of each of `keys`, which is -1 for the root.
    """
    all_arcs = range(len(arcs.callers))
    kept_arcs = [arc for arc in all_arcs if arcs.callers[arc] and arcs.callees[arc]]
    costs = tuple(
        ArcCosts(
            metric_costs.self_costs[1:],
            None
            if is_truncated
            else sum_selected(list(arcs.callees), metric_costs.arc_costs, all_arcs, len(keys))[1:],
            [(metric_costs.arc_costs or ())[arc] for arc in kept_arcs],
        )
        for metric_costs in arcs.costs
    )
    callers, callees = (
        [ends[arc] - 1 for arc in kept_arcs] for ends in (arcs.callers, arcs.callees)
    )
    counts = [arcs.arc_call_counts[arc] if has_call_counts else None for arc in kept_arcs]
    return keys[1:], Arcs(callers, callees, counts, [], costs), list(range(-1, len(keys) - 1))


def _build_frames(keys: list[FunctionKey]) -> list[Frame]:
    """Build a frame for each of `keys`, numbering duplicate names in an object by their files."""
    decoded_paths = {
        text: None if text in _UNKNOWN_NAMES else decode_name(text)
        for key in keys
        for text in (key.binary, key.file)
    }
    # Profilers of scripts name no object, and a script's module is its file.
    names = [(binary or file, name) for binary, file, name in keys]
    frames = []
    for (binary, file, name), disambiguator in zip(
        keys, disambiguate_names(names, keys), strict=True
    ):
        kind = classify_module(decoded_paths[binary]) if decoded_paths[binary] else "other"
        module, path = (
            decoded_paths[binary or file],
            None if file.startswith(b"???") else decoded_paths[file],
        )
        frames.append(
            Frame(decode_name(name) or "???", module, kind, file=path, disambiguator=disambiguator)
        )
    return frames


def _split_by_line(
    frames: list[Frame], arcs: Arcs, parser: CallgrindParser, new_indices: list[int]
) -> Arcs:
    """Append a frame for each source line to `frames`, and move the line's self cost to it.

    `new_indices` maps the function ids of `parser` to indices into `frames`.
    """
    locations = [
        location
        for location, cost in parser.self_costs_by_line.items()
        if cost and new_indices[location[0]] >= 0
    ]
    functions = [new_indices[function] for function, _, _ in locations]
    frames += [
        frames[function]._replace(file=decode_name(file), line=line)
        for function, (_, file, line) in zip(functions, locations, strict=True)
    ]
    packed, costs = [parser.self_costs_by_line[location] for location in locations], []
    for event, metric_costs in enumerate(arcs.costs):
        line_costs, self_costs = (
            unpack_event_costs(packed, event, len(arcs.costs)),
            list(metric_costs.self_costs),
        )
        for function, cost in zip(functions, line_costs, strict=True):
            self_costs[function] -= cost
        costs.append(
            ArcCosts(
                self_costs + line_costs,
                metric_costs.total_costs and [*metric_costs.total_costs, *line_costs],
                metric_costs.arc_costs,
            )
        )
    return replace(
        arcs,
        function_call_counts=[*arcs.function_call_counts, *[None] * len(locations)],
        costs=tuple(costs),
    )
