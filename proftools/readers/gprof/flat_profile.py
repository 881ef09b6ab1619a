"""The flat profile of a gprof report, which has one row for each function."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from proftools.readers.gprof.report import (
    COUNT_PATTERN,
    MAX_ROUNDING_ERROR,
    TIME_PATTERN,
    Report,
    parse_decimal,
    strip_cycle_suffix,
)

#   %   cumulative   self              self     total
_HEADING = re.compile(r"cumulative +self\b")
# The same line in a translated report, or in one that counts cycles.
_GENERIC_HEADING_PATTERN = r"\n *+%(?: ++[^\s\d]++){3,5} *+\n"
#  38.52      0.05     0.05       10     5.01     5.01  read_token
_ROW = re.compile(
    rf"\n *+(\d{{1,9}}+(?:[.,]\d++)?) ++({TIME_PATTERN}) ++({TIME_PATTERN}) ++"
    rf"(?:({COUNT_PATTERN}) ++(?:[\d.,]++ ++({TIME_PATTERN}) ++)?)?(\S.*)",
    re.ASCII,
)
_SECONDS_BY_PREFIX = frozendict({"": 1.0, "K": 1e3, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12})
# gprof prints `Ts/call` when no call has any time.
_TERASECOND = 1e12
# Rows whose percentages sum to this value are a complete table.
_COMPLETE_PERCENT = 99
# A function's total is derived from its time per call if the error is below this fraction.
_MAX_TOTAL_ERROR_FRACTION = 1 / 200


@dataclass
class FlatProfile:
    """The rows of a flat profile, as columns."""

    names: list[str]
    percentages: list[float]
    self_times: list[float]
    call_counts: list[str]
    """The printed counts, which are empty for a function that does not count its calls."""
    totals_per_call: list[str]
    """The printed times, which may be empty."""
    cumulative_time: float
    """The cumulative time in the last row."""
    percent_step: float
    """The resolution of `percentages`: 0.01 in the GNU layout and 0.1 in the BSD layout."""
    per_call_seconds: float
    """The unit of `totals_per_call`."""
    is_truncated: bool

    @cached_property
    def listed_time(self) -> float:
        """The time of all rows: the last cumulative time, unless rows were deleted or sorted."""
        row_sum = sum(self.self_times)
        nonzero_count = sum(map(any, zip(self.self_times, self.percentages, strict=True)))
        if abs(self.cumulative_time - row_sum) <= MAX_ROUNDING_ERROR * (nonzero_count + 1):
            return self.cumulative_time
        return round(row_sum, 2)

    @cached_property
    def total_time(self) -> float:
        """The time that the percentages refer to.

        gprof lists no row for ticks outside all functions, nor for half of those in a narrow bin.
        """
        listed_percent = sum(self.percentages)
        if 0 < listed_percent < _COMPLETE_PERCENT - self.percent_step / 2 * len(self.names):
            return round(self.listed_time * 100 / listed_percent, 2)
        return self.listed_time


def find_flat_headings(text: str) -> Iterator[int]:
    """Yield the offset of each English flat profile heading in `text`."""
    # str.find scans several times as fast as a regular expression.
    offset = -1
    while (offset := text.find("cumulative", offset + 1)) >= 0:
        if _HEADING.match(text, offset):
            yield offset


def parse_flat_profile(text: str, *, ends_input: bool, has_call_graph: bool) -> FlatProfile:
    """Parse the rows in `text`, ignoring the program's output above and below them.

    The table can be truncated only if `ends_input`. If `has_call_graph`, it needs a heading.
    """
    if heading := _HEADING.search(text) or re.search(_GENERIC_HEADING_PATTERN, text):
        text = text[heading.start() :]
    elif has_call_graph:
        text = ""
    rows = _ROW.findall(text)
    percentages = [parse_decimal(row[0]) for row in rows]
    self_times = [parse_decimal(row[2]) for row in rows]
    cumulative_times = [parse_decimal(row[1]) for row in rows]
    row_count = _count_table_rows(percentages, self_times, cumulative_times)
    names = [row[5].rstrip() for row in rows[:row_count]]
    # The BSD layout appends the entry's index to each name.
    if names and re.search(r" [\[(]\d+[\])]$", names[0]):
        names = [strip_cycle_suffix(name.rpartition(" ")[0]) for name in names]
    last_line = text[text.rfind("\n") + 1 :]
    is_truncated = ends_input and "Index by" not in text and _is_numeric(last_line)
    if is_truncated and names and _is_numeric(names[-1]):
        names.pop()
        row_count -= 1
    unit = re.search(r" (\w?)s/call", text)
    flat = FlatProfile(
        names=names,
        percentages=percentages[:row_count],
        self_times=self_times[:row_count],
        call_counts=[row[3] for row in rows[:row_count]],
        totals_per_call=[row[4] for row in rows[:row_count]],
        cumulative_time=cumulative_times[row_count - 1] if row_count else 0.0,
        percent_step=0.01 if rows and re.search(r"[.,]\d\d", rows[0][0]) else 0.1,
        per_call_seconds=_SECONDS_BY_PREFIX.get(unit[1], _TERASECOND) if unit else 1.0,
        is_truncated=is_truncated,
    )
    ends_with_row = ends_input and _ROW.match("\n" + text.rstrip().rpartition("\n")[2])
    if ends_with_row and _has_unlisted_callees(flat):
        flat.is_truncated = True
    return flat


def _is_numeric(text: str) -> bool:
    return re.fullmatch(r" *+\d[\d., ]*+", text) is not None


def _count_table_rows(
    percentages: list[float], self_times: list[float], cumulative_times: list[float]
) -> int:
    """Count the table's rows. A complete table ends at a row that breaks gprof's sort order."""
    listed_percent = 0.0
    for row, percent in enumerate(percentages):
        if listed_percent >= _COMPLETE_PERCENT and (
            self_times[row] > self_times[row - 1]
            or cumulative_times[row] < cumulative_times[row - 1]
        ):
            return row
        listed_percent += percent
    return len(percentages)


def _has_unlisted_callees(flat: FlatProfile) -> bool:
    """Return whether a total in `flat` includes time that no row lists, so rows are missing.

    Percentages below 100 prove nothing alone: a complete table omits ticks outside all functions.
    """
    if flat.total_time == flat.listed_time:
        return False
    min_totals = (
        int(call_count) * (parse_decimal(per_call) - MAX_ROUNDING_ERROR) * flat.per_call_seconds
        for call_count, per_call in zip(flat.call_counts, flat.totals_per_call, strict=True)
        if per_call
    )
    # Only a function with counted calls propagates time to its callers.
    max_callee_time = sum(
        self_time + MAX_ROUNDING_ERROR
        for self_time, call_count in zip(flat.self_times, flat.call_counts, strict=True)
        if call_count
    )
    return max(min_totals, default=0) > max_callee_time


def add_flat_rows(report: Report, flat: FlatProfile, rows: list[int], total: float) -> None:
    """Copy the self times of `rows` from `flat` to `report`, adding functions that it lacks.

    `total` is the time of the profile, which determines the precision that a total needs.
    """
    listed_percent = sum(flat.percentages)
    seconds_per_percent = flat.listed_time / listed_percent if listed_percent else 0.0
    is_percent_finer = 0 < seconds_per_percent * flat.percent_step < MAX_ROUNDING_ERROR
    max_total_error = max(MAX_ROUNDING_ERROR, total * _MAX_TOTAL_ERROR_FRACTION)
    for row, function in zip(rows, _match_rows(report, flat, rows), strict=True):
        if function is None:
            function = report.add_function(flat.names[row])
        report.self_times[function] = function_total = flat.self_times[row]
        if is_percent_finer and (percent := flat.percentages[row]):
            report.self_time_estimates[function] = round(percent * seconds_per_percent, 4)
        if function < report.entry_count:
            continue
        call_count = int(flat.call_counts[row] or 0)
        report.call_counts[function] = call_count or None
        # The time per call has two decimals, so it gives a total only for few calls.
        per_call, scale = flat.totals_per_call[row], flat.per_call_seconds * call_count
        if per_call and MAX_ROUNDING_ERROR * scale <= max_total_error:
            function_total = max(function_total, round(parse_decimal(per_call) * scale, 2))
        report.total_times[function] = max(function_total, report.total_times[function])


def _match_rows(report: Report, flat: FlatProfile, rows: list[int]) -> list[int | None]:
    """Return the function in `report` for each of `rows`, or None if it has none.

    Functions with the same name are distinguished by call count, and then by self time.
    """
    row_names = [flat.names[row] for row in rows]
    function_by_name = dict(zip(report.names, range(len(report.names)), strict=True))
    matches = list(map(function_by_name.get, row_names))
    duplicate_names = _find_duplicates(row_names) | _find_duplicates(report.names)
    if not duplicate_names:
        return matches
    unmatched = {
        function: (name, report.call_counts[function], report.self_times[function])
        for function, name in enumerate(report.names)
        if name in duplicate_names
    }
    row_keys = {}
    for index, (row, name) in enumerate(zip(rows, row_names, strict=True)):
        if name in duplicate_names:
            matches[index] = None
            row_keys[index] = name, int(flat.call_counts[row] or 0) or None, flat.self_times[row]
    for key_length in (3, 2, 1):
        candidates = defaultdict(list)
        for function, key in reversed(unmatched.items()):
            candidates[key[:key_length]].append(function)
        for index, key in row_keys.items():
            if matches[index] is None and (functions := candidates.get(key[:key_length])):
                matches[index] = function = functions.pop()
                del unmatched[function]
    return matches


def _find_duplicates(names: list[str]) -> set[str]:
    if len(set(names)) == len(names):
        return set()
    return {name for name, count in Counter(names).items() if count > 1}
