"""The pstats files of cProfile, profile, profiling.sampling, pyinstrument and yappi."""

import re
from dataclasses import replace
from operator import itemgetter
from typing import Any

from proftools.formats.validation import check_numbers
from proftools.graph.line_totals import has_inexact_totals
from proftools.model.frames import Frame
from proftools.model.names import disambiguate_names
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.unattributed import add_omitted_callees
from proftools.readers.pstats.unmarshal import CodeObjectError, FunctionKey, StatsTable

_BUILT_IN_MODULE = "[built-in]"
_ADVICE = "write it with: python -m cProfile -o FILE SCRIPT"
_BUILT_IN_FILES = ("~", "<built-in>")
# A marshaled dictionary that is empty or whose first key is a tuple.
_FILE_START_PATTERN = rb"[{\xfb](?:[)\xa9(\xa8]|0?\Z)"
# pyinstrument counts no calls, and writes this for each count.
_UNKNOWN_COUNT = -1
_SELF_TIME_COLUMN, _TOTAL_TIME_COLUMN = 2, 3
_MAX_TOTAL_RATIO = 1.01
_MISSING_VALUES = (_UNKNOWN_COUNT, _UNKNOWN_COUNT, 0.0, 0.0)


def read_pstats(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the pstats file in `source`, whether it was traced or sampled."""
    if not re.match(_FILE_START_PATTERN, source.peek(3)):
        raise source.make_error("is not a pstats file; omit -f to detect its format")
    with translate_decode_errors(source, "pstats"):
        try:
            stats = StatsTable(source.read_all())
        except CodeObjectError:
            raise source.make_error(
                f"contains compiled code, which is never loaded; {_ADVICE}"
            ) from None
        if not stats.function_values:
            if stats.has_sampled_marker:
                raise source.make_error("has no samples; profile a longer run, or use --mode wall")
            problem = (
                "is truncated before its first function"
                if stats.is_truncated
                else "has no functions"
            )
            raise source.make_error(f"{problem}; {_ADVICE}")
        function_values = [
            stats.function_values.get(function, _MISSING_VALUES)
            for function in range(len(stats.function_ids))
        ]
        if _is_sampled(stats):
            profile = _build_sampled_profile(stats, function_values)
        else:
            profile = _build_function_profile(stats, function_values)
    if stats.is_truncated:
        return profile.with_truncation(
            "the file is truncated; showing the functions that it contains"
        )
    return profile


def _is_sampled(stats: StatsTable) -> bool:
    """Return whether profiling.sampling wrote `stats`.

    Its marker is the last key, which truncation and `pstats.Stats.dump_stats` both drop. Without
    the marker, only the sampler has entries with a total but a first count and self time of 0.
    """
    if stats.has_sampled_marker:
        return True
    if tuple in map(type, stats.arc_values):
        return False
    entries = stats.function_values.values()
    return any(entry[0] == entry[2] == 0 and entry[3] for entry in entries)


def _build_function_profile(
    stats: StatsTable, function_values: list[tuple[Any, ...]]
) -> ProfileData:
    """Build the profile of a file that has one entry per function."""
    call_counts = _get_call_counts(function_values)
    self_times, totals = (
        _get_times(function_values, _SELF_TIME_COLUMN),
        _get_times(function_values, _TOTAL_TIME_COLUMN),
    )
    # The profile module counts the calls along each arc. The other producers also time them.
    has_arc_times = set(map(type, stats.arc_values)) <= {tuple}
    counts: list[int | None]
    if has_arc_times:
        counts = _get_call_counts(stats.arc_values)
        # pyinstrument adds an arc's time once for each level of recursion.
        arc_times = zip(
            _get_times(stats.arc_values, _TOTAL_TIME_COLUMN), stats.callees, strict=True
        )
        arc_costs = [min(time, totals[callee]) for time, callee in arc_times]
    else:
        counts, arc_costs = check_numbers("calls", stats.arc_values, int, signed=False), None
    for caller, callee, count in zip(stats.callers, stats.callees, counts, strict=True):
        if caller == callee and count and (call_count := call_counts[callee]):
            call_counts[callee] = max(0, call_count - count)
    keys = list(stats.function_ids)
    # Functions with one name in one file are numbered in line order.
    disambiguators = disambiguate_names(
        [(file, name) for file, _, name in keys], _get_column(keys, 1)
    )
    body = Arcs(
        stats.callers,
        stats.callees,
        counts,
        call_counts,
        (ArcCosts(self_times, totals, arc_costs),),
    )
    metric = Metric("time", "seconds", sum(self_times), estimated=not has_arc_times)
    profile = ProfileData(
        list(map(_build_frame, keys, disambiguators, strict=True)), (metric,), body
    )
    if not has_arc_times or stats.is_truncated:
        return profile
    completed = add_omitted_callees(profile)
    # cProfile, which always lists built-ins, interleaves all threads on one stack. Its times
    # then overlap, so only a shortfall that the largest total confirms is omitted cost.
    has_built_ins = any(file in _BUILT_IN_FILES for file, _, _ in keys)
    if has_built_ins and completed.metric.total > max(totals) * _MAX_TOTAL_RATIO:
        return _cap_totals(profile, body)
    return completed


def _cap_totals(profile: ProfileData, arcs: Arcs) -> ProfileData:
    """Limit the totals and arc costs in `arcs`, which overlap, to the total of `profile`."""
    (costs,), limit = arcs.costs, profile.metric.total
    capped_costs = ArcCosts(
        costs.self_costs,
        [min(total, limit) for total in costs.total_costs or ()],
        [cost and min(cost, limit) for cost in costs.arc_costs or ()],
    )
    return replace(profile, body=replace(arcs, costs=(capped_costs,)))


def _build_sampled_profile(
    stats: StatsTable, function_values: list[tuple[Any, ...]]
) -> ProfileData:
    """Build the profile of a file that has one entry per executing line, and counts samples.

    {(file, line, name): (self samples, total samples, self, total, {caller: samples})}
    """
    self_times, totals = (
        _get_times(function_values, _SELF_TIME_COLUMN),
        _get_times(function_values, _TOTAL_TIME_COLUMN),
    )
    max_sample_count = max(check_numbers("samples", _get_column(function_values, 1), int))
    interval = float(f"{max(totals) / max(1, max_sample_count):.9g}")
    arc_costs: list[float | None] = []
    sample_counts = check_numbers("samples", stats.arc_values, int, signed=False)
    for caller, callee, count in zip(stats.callers, stats.callees, sample_counts, strict=True):
        # A sample counts an arc once for each level of recursion, but a line only once.
        cost = min(count * interval, totals[callee], totals[caller] or totals[callee])
        arc_costs.append(None if caller == callee else cost)
    body = Arcs(
        stats.callers,
        stats.callees,
        [None] * len(arc_costs),
        [None] * len(function_values),
        (ArcCosts(self_times, totals, arc_costs),),
    )
    frames = [_build_frame(key, 0) for key in stats.function_ids]
    estimated = has_inexact_totals(frames, body)
    metric = Metric("time", "seconds", sum(self_times), estimated, interval or None)
    return ProfileData(frames, (metric,), body)


def _get_call_counts(rows: list[Any]) -> list[int | None]:
    """Return the number of calls in each of `rows`, recursive calls included.

    The first two values are all calls and non-recursive calls, in an order that differs between
    functions and arcs, and between versions of yappi.
    """
    first, second = (check_numbers("calls", _get_column(rows, column), int) for column in (0, 1))
    counts = list(map(max, first, second, strict=True))
    if min(counts, default=0) < _UNKNOWN_COUNT:
        raise ValueError(f"a call count is {min(counts)}")
    return [None if count == _UNKNOWN_COUNT else count for count in counts]


def _get_column(rows: list[Any], column: int) -> list[Any]:
    return list(map(itemgetter(column), rows))


def _get_times(rows: list[Any], column: int) -> list[float]:
    """Return the times in `column` of `rows`, replacing negative values with 0.

    The profile module subtracts its overhead, which can leave a time just below zero.
    """
    return [
        time if time > 0 else 0.0
        for time in check_numbers("times", _get_column(rows, column), float)
    ]


def _build_frame(key: FunctionKey, disambiguator: int) -> Frame:
    """Build the frame for `key`. A function's module is its file."""
    file, line, name = key
    if not file or file in _BUILT_IN_FILES:
        return Frame(name, _BUILT_IN_MODULE if file else None, "other")
    return Frame(
        name,
        file,
        "other",
        file=file,
        line=line if line >= 0 else None,
        disambiguator=disambiguator,
    )
