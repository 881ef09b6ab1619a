"""The call graph of a gprof report.

Each function has an entry: its callers, its primary line, its callees, and a separator line.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, pairwise

from proftools.readers.common.source import InputStream
from proftools.readers.gprof.report import (
    COUNT_PATTERN,
    MAX_ROUNDING_ERROR,
    TIME_PATTERN,
    Report,
    parse_decimal,
)

type Entries = list[re.Match[str]]
"""For each function, the match of its primary line. `pos` and `endpos` delimit its entry."""

_TIMES_PATTERN = rf"{TIME_PATTERN} ++{TIME_PATTERN}"
_NAME_AND_INDEX_PATTERN = r"(.*) [\[(](\d++)[\])]"
#                 0.10    0.00      99/100         cheap_caller [3]
#                                  100             odd <cycle 1> [7]
_ARC_LINE = re.compile(
    rf"\n *+((?:{_TIMES_PATTERN} ++|){COUNT_PATTERN})(?:[/+]\d++|) ++{_NAME_AND_INDEX_PATTERN}",
    re.ASCII,
)
# [6]     12.5    0.02    0.00       1+1664078 fib [6]
# From entry 10000 on, the first index loses its bracket, so the last one is used.
PRIMARY_LINE = re.compile(
    rf"\n *+\[\d++\]? *+[\d.,]++ ++({_TIMES_PATTERN}) ++"
    rf"(?:({COUNT_PATTERN})(?:\+({COUNT_PATTERN})|) ++|){_NAME_AND_INDEX_PATTERN}",
    re.ASCII,
)
_SEPARATOR = re.compile(r"\n *+-----++")
# <cycle 1 as a whole>, in any language
_CYCLE_NAME_PATTERN = r"<[^<>]* \d+ [^<>]*>"
_MAX_CYCLE_NAME_LENGTH = 98
# An arc has two times, and each is printed as 0.00 up to MAX_ROUNDING_ERROR.
_MAX_ZERO_ARC_TIME = 2 * MAX_ROUNDING_ERROR


@lru_cache(maxsize=4096)
def _parse_times(text: str) -> tuple[float, float]:
    """Return the self time and the total for `text`, the `self` and `children` columns."""
    self_time, children_time = map(parse_decimal, text.split())
    return self_time, round(self_time + children_time, 6)


@lru_cache(maxsize=1 << 14)
def _parse_arc_values(text: str) -> tuple[float | None, int]:
    """Return the time and the call count for `text`. An arc inside a cycle has no time."""
    times, _, call_count = text.rpartition(" ")
    return _parse_times(times)[1] if times else None, int(call_count)


def parse_entries(source: InputStream, text: str, report: Report) -> Entries:
    """Add the function of each entry in `text` to the empty `report`, and return the entries."""
    entries = []
    function_by_index = report.function_by_entry_index
    separator_offsets = map(re.Match.start, _SEPARATOR.finditer(text))
    for start, end in pairwise([0, *separator_offsets, len(text)]):
        if not (entry := PRIMARY_LINE.search(text, start, end)):
            continue
        times, call_count, recursive_call_count, name, index = entry.groups()
        if name.startswith("<") and _is_cycle_name(name):
            continue
        if index in function_by_index:
            raise source.make_error(
                f"has entry [{index}] twice; "
                "if it contains several reports, pass each as a separate file"
            )
        self_time, total_time = _parse_times(times)
        function_by_index[index] = function = report.add_function(
            name, self_time, total_time, int(call_count) if call_count else None
        )
        if recursive_call_count:
            report.recursive_call_counts[function] = int(recursive_call_count)
        entries.append(entry)
    report.entry_count = len(entries)
    if entries and PRIMARY_LINE.search(text, entries[0].end(), entries[0].endpos):
        raise source.make_error(
            "has no dashed lines between its call graph entries; save gprof's unmodified output"
        )
    return entries


def _is_cycle_name(name: str) -> bool:
    if len(name) > _MAX_CYCLE_NAME_LENGTH:
        return False
    return re.fullmatch(_CYCLE_NAME_PATTERN, name.rstrip()) is not None


def is_call_graph_complete(text: str, entries: Entries, report: Report) -> bool:
    """Return whether `text` ends after a complete entry, and every callee has one of `entries`."""
    if text.rfind("Index by") >= 0:
        return True
    last_separator = text.rfind("\n-----")
    tail = text[last_separator + 1 :] if last_separator >= 0 else _SEPARATOR.split(text)[-1]
    if PRIMARY_LINE.search(_SEPARATOR.split(tail)[-1]):
        return False
    if re.search(r"\n +\d[\d./ ]*(?:\S.*)?\Z", tail):
        return False
    callee_lines = "".join(text[entry.end() : entry.endpos] for entry in entries)
    callee_indices = re.findall(r" \[(\d+)\] *$", callee_lines, re.MULTILINE)
    return bool(entries) and report.function_by_entry_index.keys() >= set(callee_indices)


def parse_arcs(entries: Entries, report: Report, *, may_lack_entries: bool) -> None:
    """Add the arcs of `entries` to `report`.

    gprof prints each arc twice: above its callee and below its caller. The second copy is read
    only if `may_lack_entries`, for the callees that have no entry.
    """
    caller_lines = (_ARC_LINE.findall(entry.string, entry.pos, entry.start()) for entry in entries)
    _add_arc_lines(report, caller_lines, report.callees, report.callers)
    if may_lack_entries:
        entry_indices = {entry.groups()[-1] for entry in entries}
        callee_lines = (
            [
                line
                for line in _ARC_LINE.findall(entry.string, entry.end(), entry.endpos)
                if line[-1] not in entry_indices
            ]
            for entry in entries
        )
        _add_arc_lines(report, callee_lines, report.callers, report.callees)
    _add_missing_self_arcs(report)
    _restore_rounded_arcs(report)
    if len(report.names) > report.entry_count:
        _infer_missing_totals(report)


def _add_arc_lines(
    report: Report,
    lines_by_entry: Iterable[list[tuple[str, str, str]]],
    entry_column: list[int],
    line_column: list[int],
) -> None:
    """Add an arc to `report` for each match of `_ARC_LINE` in `lines_by_entry`.

    The entry's function is appended to `entry_column`, and the line's function to `line_column`.
    """
    function_by_index = report.function_by_entry_index
    arc_times, arc_call_counts = report.arc_times, report.arc_call_counts
    for function, lines in enumerate(lines_by_entry):
        for values, name, index in lines:
            if (line_function := function_by_index.get(index)) is None:
                line_function = function_by_index[index] = report.add_function(name)
            time, call_count = _parse_arc_values(values)
            entry_column.append(function)
            line_column.append(line_function)
            arc_times.append(time)
            arc_call_counts.append(call_count)


def _add_missing_self_arcs(report: Report) -> None:
    """Add a self arc for each entry whose recursive calls appear only in its `1+176`."""
    if not (missing := dict(report.recursive_call_counts)):
        return
    for caller, callee in zip(report.callers, report.callees, strict=True):
        if caller == callee:
            missing.pop(caller, None)
    report.callers += missing
    report.callees += missing
    report.arc_call_counts += missing.values()
    report.arc_times += [None] * len(missing)


def _restore_rounded_arcs(report: Report) -> None:
    """Distribute a function's total by call counts, as gprof did, if all its in-arcs show 0.00."""
    unpropagated = set(compress(range(len(report.names)), report.total_times))
    in_arcs = [arc for arc, callee in enumerate(report.callees) if callee in unpropagated]
    unpropagated -= {
        report.callees[arc]
        for arc in in_arcs
        if report.arc_times[arc] != 0 and report.callers[arc] != report.callees[arc]
    }
    for arc in in_arcs:
        callee = report.callees[arc]
        call_count = report.call_counts[callee]
        if callee in unpropagated and report.arc_times[arc] == 0 and call_count:
            fraction = min(1, report.arc_call_counts[arc] / call_count)
            report.arc_times[arc] = min(_MAX_ZERO_ARC_TIME, report.total_times[callee] * fraction)


def _infer_missing_totals(report: Report) -> None:
    """Set the total of each function without an entry to the lower bound that its arcs give."""
    out_times, in_times = [0.0] * len(report.names), [0.0] * len(report.names)
    for caller, callee, time in zip(report.callers, report.callees, report.arc_times, strict=True):
        out_times[caller] += time or 0
        in_times[callee] += time or 0
    for function in range(report.entry_count, len(report.names)):
        report.total_times[function] = round(max(out_times[function], in_times[function]), 2)
