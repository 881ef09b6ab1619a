"""The reader for gprof's text report, in the GNU and BSD layouts."""

import re
from collections import Counter
from itertools import compress

from proftools.model.frames import Frame, get_function_key, is_profiler
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.model.units import Unit
from proftools.readers.common.lines import check_line_lengths
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.unattributed import add_unattributed_frame
from proftools.readers.gprof.call_graph import (
    PRIMARY_LINE,
    is_call_graph_complete,
    parse_arcs,
    parse_entries,
)
from proftools.readers.gprof.flat_profile import (
    FlatProfile,
    add_flat_rows,
    find_flat_headings,
    parse_flat_profile,
)
from proftools.readers.gprof.report import MAX_ROUNDING_ERROR, Report, parse_decimal
from proftools.readers.gprof.rounding import reconcile_self_times

_TRUNCATED_NOTE = "the report is truncated, so functions or calls are missing"
_COLOR_CODE_PATTERN = r"\x1b\[[\d;]*+[mK]"
_COLOR_RESET_PATTERN = r"\x1b\[(?:0*+|39|49)[;m]"
_NUMBER_PATTERN = r"\d{1,18}+(?:[.,]\d++)?"
# granularity: each sample hit covers 4 byte(s) for 7.68% of 0.13 seconds
_GRANULARITY_PATTERN = rf"granularity:.*? (?:({_NUMBER_PATTERN})% of|Time:) ({_NUMBER_PATTERN}) "
_GRANULARITY_SEARCH_LENGTH = 999
# A smaller percentage has too few digits to give the sampling period.
_MIN_PERIOD_PERCENT = 0.1
# heavy (basic.c:12 @ 11c9) with -l; heavy (basic.c:12) with --inline-file-names.
_LOCATION_PATTERN = r"(.+) \(([^()]+):(\d{1,9})(?: @ ([0-9a-f]+))?\)"


def read_gprof(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the report in `source`, which has a flat profile, a call graph, or both."""
    text = _read_normalized_text(source)
    report = Report()
    flat_text, graph_text, flat, is_truncated = _parse_sections(source, text, report)
    granularity = re.search(_GRANULARITY_PATTERN, graph_text[:_GRANULARITY_SEARCH_LENGTH])
    rows, notes = list(range(len(flat.names))), []
    is_graph_partial = False
    if granularity:
        # The call graph's total excludes the profiler's functions.
        timed_rows = compress(rows, flat.self_times)
        profiler_rows = {row for row in timed_rows if is_profiler(flat.names[row])}
        rows = [row for row in rows if row not in profiler_rows]
        flat_time = round(flat.listed_time - sum(flat.self_times[row] for row in profiler_rows), 2)
        total = parse_decimal(granularity[2])
        is_graph_partial = flat_time - total > MAX_ROUNDING_ERROR * (len(profiler_rows) + 1) + 1e-9
        if is_graph_partial:
            notes.append(
                f"the call graph covers {total:g} of {flat_time:g} seconds, so totals lack the "
                "calls that it omits; run gprof without -F and -E"
            )
            total = flat_time
    else:
        total = flat.listed_time if rows else round(sum(report.self_times), 2)
    add_flat_rows(report, flat, rows, total)
    if not report.names:
        raise source.make_error(_explain_empty_report(text))
    if not report.entry_count and not is_truncated:
        advice = "run gprof without -p"
        if not any(report.call_counts):
            advice = f"compile with -pg and {advice}"
        notes.append(f"the report has no call graph; {advice}")

    unattributed_time = reconcile_self_times(report, total)
    if unattributed_time < 0:
        total, unattributed_time = round(total - unattributed_time, 6), 0.0
    if not granularity and flat.total_time > total:
        unattributed_time = round(unattributed_time + flat.total_time - total, 6)
        total = flat.total_time
    frames, arcs = _build_arcs(report, total, is_graph_partial=is_graph_partial)
    frames, arcs = add_unattributed_frame(frames, arcs, [unattributed_time])
    name, unit = _parse_metric_name_and_unit(flat_text)
    is_estimated = bool(report.callers) or report.total_times != report.self_times
    metric = Metric(name, unit, total, is_estimated, _parse_period(flat_text, granularity))
    profile = ProfileData(frames, (metric,), arcs, notes=tuple(notes))
    return profile.with_truncation(_TRUNCATED_NOTE) if is_truncated else profile


def _read_normalized_text(source: InputStream) -> str:
    """Return the text of `source` with plain spaces and no color codes."""
    text = source.read_text()
    check_line_lengths(source, text)
    # Colored output always resets its colors. Without a reset, an escape is part of a name.
    if "\x1b" in text and re.search(_COLOR_RESET_PATTERN, text):
        text = re.sub(_COLOR_CODE_PATTERN, "", text)
    # Web pages turn spaces into no-break spaces, and editors turn them into tabs.
    text = text.replace("\xa0", " ").replace("\t", " ").replace("\f", "")
    # The patterns for lines start with a newline. Prepending one copies the text, so skip that if
    # the first line is the title.
    return text if text.startswith("Flat profile:\n") else "\n" + text


def _parse_sections(
    source: InputStream, text: str, report: Report
) -> tuple[str, str, FlatProfile, bool]:
    """Parse `text`, adding its call graph to `report`.

    Return the text of the flat profile and of the call graph, the parsed flat profile, and whether
    the report is truncated.
    """
    flat_offsets = list(find_flat_headings(text))
    if len(flat_offsets) > 1:
        raise source.make_error(
            f"has {len(flat_offsets)} flat profiles; "
            "if it contains several reports, pass each as a separate file"
        )
    graph_offset = _find_call_graph(text)
    if graph_offset is None:
        flat_text, graph_text = text, ""
    elif flat_offsets and flat_offsets[0] >= graph_offset:
        # The BSD layout prints the call graph first.
        flat_text, graph_text = text[flat_offsets[0] :], text[graph_offset : flat_offsets[0]]
    else:
        flat_text, graph_text = text[:graph_offset], text[graph_offset:]
    flat = parse_flat_profile(
        flat_text, ends_input=text.endswith(flat_text), has_call_graph=bool(graph_text)
    )
    entries = parse_entries(source, graph_text, report)
    if graph_text:
        is_graph_truncated = text.endswith(graph_text) and not is_call_graph_complete(
            graph_text, entries, report
        )
    else:
        is_graph_truncated = "Call graph" in flat_text[flat_text.find("cumulative") + 1 :]
    # After `gprof -e`, a function that was called may have no entry.
    called_names = set(compress(flat.names, flat.call_counts))
    has_all_entries = bool(flat.names) and not called_names.difference(report.names)
    parse_arcs(entries, report, may_lack_entries=is_graph_truncated or not has_all_entries)
    return flat_text, graph_text, flat, is_graph_truncated or flat.is_truncated


def _find_call_graph(text: str) -> int | None:
    """Return the offset in `text` of the newline that starts the call graph, if it has one."""
    heading = re.search(r"index +% *(?:time)? +self\b", text)
    first_line = heading or PRIMARY_LINE.search(text)
    if not first_line:
        return None
    granularity_offset = text.rfind("granularity:", 0, first_line.start())
    if granularity_offset >= 0:
        return text.rfind("\n", 0, granularity_offset)
    if heading:
        return text.rfind("\n", 0, heading.start())
    return 0


def _explain_empty_report(text: str) -> str:
    """Return the error message for a `text` that lists no function."""
    if not re.search(r"Flat profile|cumulative +self|granularity:|index +%", text):
        return "is not a gprof report; omit -f to detect its format"
    if re.search(r"no time (?:accumulated|propagated)", text):
        return (
            "is a gprof report without functions; compile and link with -pg, run the program, "
            "then run gprof PROGRAM gmon.out"
        )
    return (
        "lists no functions below its heading; save the complete output of gprof PROGRAM gmon.out"
    )


def _build_arcs(
    report: Report, total: float, *, is_graph_partial: bool
) -> tuple[list[Frame], Arcs]:
    """Convert `report` to frames and arcs, limiting each function's total to `total`."""
    frames, has_line_frames = _build_frames(report)
    if has_line_frames:
        _exclude_recursive_calls(report, frames)
    # gprof propagates no time to callers with -l, and only part of it with -F and -E.
    if has_line_frames or is_graph_partial:
        costs = ArcCosts(report.self_times)
    else:
        total_times = [total if time > total else time for time in report.total_times]
        costs = ArcCosts(report.self_times, total_times, report.arc_times)
    return frames, Arcs(
        report.callers, report.callees, report.arc_call_counts, report.call_counts, (costs,)
    )


def _build_frames(report: Report) -> tuple[list[Frame], bool]:
    """Return the frames of `report`, and whether they are source lines, as with `gprof -l`."""
    frames = list(map(Frame, report.names))
    addresses = {}
    for index, name in enumerate(report.names):
        if name.endswith(")") and (match := re.fullmatch(_LOCATION_PATTERN, name)):
            frames[index] = Frame(match[1], file=match[2], line=int(match[3]))
            if match[4]:
                addresses[index] = int(match[4], 16)
    if len({frame.name for frame in frames}) < len(frames):
        _disambiguate_frames(frames, addresses, report.call_counts)
    return frames, bool(addresses)


def _disambiguate_frames(
    frames: list[Frame], addresses: dict[int, int], call_counts: list[int | None]
) -> None:
    """Assign disambiguators to same-name functions in `frames`, in the order of `addresses`."""
    function_counts: Counter[str] = Counter()
    previous_name = None
    for index in sorted(range(len(frames)), key=lambda index: addresses.get(index, -1)):
        name = frames[index].name
        # The lines of one function are adjacent, and only the first is called.
        if index not in addresses or name != previous_name or call_counts[index]:
            function_counts[name] += 1
        if function_counts[name] > 1:
            frames[index] = frames[index]._replace(disambiguator=function_counts[name] - 1)
        previous_name = name if index in addresses else None


def _exclude_recursive_calls(report: Report, frames: list[Frame]) -> None:
    """Subtract the calls between lines of one function, which `gprof -l` counts as external."""
    arcs = zip(report.callers, report.callees, report.arc_call_counts, strict=True)
    for caller, callee, count in arcs:
        call_count = report.call_counts[callee]
        is_recursive = get_function_key(frames[caller]) == get_function_key(frames[callee])
        if is_recursive and caller != callee and call_count:
            report.call_counts[callee] = max(0, call_count - count)


def _parse_metric_name_and_unit(flat_text: str) -> tuple[str, Unit | None]:
    """Return what `flat_text` measures. Embedded targets count cycles, some in thousands."""
    if match := re.search(r"% +cycles +cycles +calls.*\n *(\(\w\))?", flat_text):
        return f"cycles {match[1] or ''}".rstrip(), None
    return "time", "seconds"


def _parse_period(flat_text: str, granularity: re.Match[str] | None) -> float | None:
    """Return the sampling period that `flat_text` states, or else that `granularity` implies."""
    if match := re.search(rf"Each sample counts as ({_NUMBER_PATTERN}(?:e-\d\d?)?) ", flat_text):
        return parse_decimal(match[1]) or None
    if not granularity or not granularity[1]:
        return None
    percent, total = map(parse_decimal, granularity.groups())
    if percent < _MIN_PERIOD_PERCENT:
        return None
    return float(f"{percent / 100 * total:.1g}")
