"""Conversion of the tables of `perf report --stdio` to a profile."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from proftools.arrays.interner import Interner
from proftools.formats.perf import is_clock_event
from proftools.model.frames import TRUNCATED_ROOT, Frame
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.model.stacks import Thread
from proftools.model.units import Unit, round_significant
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.unattributed import UNATTRIBUTED, add_unattributed_frame
from proftools.readers.perf_report.parser import EventTable, PerfReportParser, Row, build_frame

# Percentages are printed with two decimals.
_ROUNDING_ERROR = 0.005001
_FLAT_ONLY_NOTE = (
    "only the report's rows are used, not its call graphs; for stacks, run perf report with "
    "--no-children -g folded,0,caller,period, or pass the perf.data file"
)
_PROPORTIONAL_NOTE = (
    "the values of the call chains do not add up to their rows, so each row is divided among "
    "them in proportion; for exact stacks, use -g folded,0,caller,period"
)


def read_perf_report(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`: as stacks if it has `-g folded` lines, and otherwise as a flat profile."""
    parser = PerfReportParser(source)
    parser.parse_input()
    tables = [table for table in parser.tables if table.rows]
    if not tables:
        raise source.make_error(
            "has no rows with a percentage and a symbol; run: perf report --stdio --sort symbol"
        )
    for table in tables:
        _check_percentages(source, table)
    rows = [row for table in tables for row in table.rows]
    has_folded_lines = any(row.folded_lines for row in rows)
    # With a Children column, a sample is listed under every function of its stack.
    if has_folded_lines and all(row.total_percentage is None for row in rows):
        profile = _build_stack_profile(source, tables)
    else:
        profile = _build_flat_profile(tables)
        if has_folded_lines or any(table.has_graph_lines for table in tables):
            profile = profile.with_notes(_FLAT_ONLY_NOTE)
    profile = replace(profile, lost_sample_count=parser.lost_sample_count)
    return profile.with_notes(*parser.lines.format_notes("a row of perf report"))


def _check_percentages(source: InputStream, table: EventTable) -> None:
    percentage = sum(row.self_percentage for row in table.rows)
    if percentage > 100 + _ROUNDING_ERROR * len(table.rows):
        raise source.make_error(
            f"has self costs that add up to {percentage:.2f}%; put each report in its own file"
        )


def _get_total_and_unit(table: EventTable) -> tuple[float, Unit | None]:
    """Return the total of `table`. Without a header, its weights are the percentages."""
    if not table.event_count:
        return 100, None
    return table.event_count, "nanoseconds" if is_clock_event(table.name) else "events"


def _compute_period(table: EventTable) -> float | None:
    """Return the mean weight of a sample, if the rows of `table` have sample counts."""
    sample_count = sum(row.sample_count or 0 for row in table.rows)
    percentage = sum(row.self_percentage for row in table.rows)
    total, _ = _get_total_and_unit(table)
    return (
        total * min(percentage, 100) / 100 / sample_count if sample_count and percentage else None
    )


def _compute_percent_weight(table: EventTable) -> float:
    """Return the weight of 1%, reduced if rounding made the rows of `table` exceed 100%."""
    total, _ = _get_total_and_unit(table)
    return total / max(100, sum(row.self_percentage for row in table.rows))


def _build_flat_profile(tables: list[EventTable]) -> ProfileData:
    """Return a profile without arcs, in which the rows of one function are summed."""
    frame_ids = Interner[Frame]()
    ids_by_table = [[frame_ids[row.frame] for row in table.rows] for table in tables]
    metrics, costs, remainders = [], [], []
    for table, ids in zip(tables, ids_by_table, strict=True):
        total, unit = _get_total_and_unit(table)
        percent_weight = _compute_percent_weight(table)
        self_costs, total_costs = [0.0] * len(frame_ids), [0.0] * len(frame_ids)
        for frame_id, row in zip(ids, table.rows, strict=True):
            self_costs[frame_id] += row.self_percentage * percent_weight
            # The totals of different addresses without a symbol may share samples.
            has_total = row.total_percentage is not None and row.frame.is_symbolized
            percentage = row.total_percentage if has_total else row.self_percentage
            total_costs[frame_id] += (percentage or 0) * percent_weight
        total_costs = [min(cost, total) for cost in total_costs]
        metrics.append(Metric(table.name, unit, total, period=_compute_period(table)))
        costs.append(ArcCosts(self_costs, total_costs, []))
        remainders.append(max(0, round_significant(total) - round_significant(sum(self_costs))))
    arcs = Arcs([], [], [], [None] * len(frame_ids), tuple(costs))
    frames, arcs = add_unattributed_frame(list(frame_ids), arcs, remainders)
    return ProfileData(frames, tuple(metrics), arcs)


def _build_stack_profile(source: InputStream, tables: list[EventTable]) -> ProfileData:
    builder = ProfileBuilder(source)
    rows = [row for table in tables for row in table.rows]
    frames_by_name = defaultdict(set)
    for row in rows:
        frames_by_name[row.frame.name].add(row.frame)
    # A call chain has only names. A name that occurs in one module is that module's function.
    frame_by_name = {
        name: min(frames) for name, frames in frames_by_name.items() if len(frames) == 1
    }
    is_leaf_first = _infer_leaf_first(rows)
    is_estimated = False
    for table in tables:
        total, unit = _get_total_and_unit(table)
        value_weight = _find_value_weight(table)
        metric = builder.add_metric(table.name, unit, _infer_period(table, value_weight))
        if value_weight is None:
            is_estimated = True
            metric.metric = metric.metric._replace(estimated=True)
        remainder = total
        for row, names, weight in _iterate_chains(table, value_weight):
            frames = [TRUNCATED_ROOT, row.frame]
            if names:
                names = names[::-1] if is_leaf_first else names
                frames = [frame_by_name.get(name) or build_frame(name, None) for name in names]
                if frames[-1].name == row.frame.name or not frames[-1].is_symbolized:
                    frames[-1] = row.frame
            thread_index = builder.intern_thread(Thread(row.command, process=row.command))
            metric.add_sample(builder.add_stack(frames), weight, thread_index)
            remainder -= weight
        if remainder > total * 1e-9:
            thread_index = builder.intern_thread(Thread())
            metric.add_sample(builder.add_stack([UNATTRIBUTED]), remainder, thread_index)
    profile = builder.build()
    return profile.with_notes(_PROPORTIONAL_NOTE) if is_estimated else profile


def _infer_leaf_first(rows: list[Row]) -> bool:
    """Return whether the call chains start with their row's function, as in callee order."""
    votes = 0
    for row in rows:
        for line in row.folded_lines:
            votes += (line.names[0] == row.frame.name) - (line.names[-1] == row.frame.name)
    return votes > 0


def _find_value_weight(table: EventTable) -> float | None:
    """Return the weight of a call chain's value of 1, or None if the rows contradict every one."""
    lines = [line for row in table.rows for line in row.folded_lines]
    if all(line.is_percentage for line in lines):
        percentage = max(100, sum(line.value for line in lines))
        return min(_compute_percent_weight(table), _get_total_and_unit(table)[0] / percentage)
    value_sum = sum(line.value for line in lines)
    for row in table.rows:
        percentage = 100 * sum(line.value for line in row.folded_lines) / (value_sum or 1)
        if abs(percentage - row.self_percentage) > _ROUNDING_ERROR:
            return None
    return _get_total_and_unit(table)[0] / (value_sum or 1)


def _infer_period(table: EventTable, value_weight: float | None) -> float | None:
    """Return the weight of a sample. Integer values that are not periods are sample counts."""
    has_integers = any(not line.is_percentage for row in table.rows for line in row.folded_lines)
    if has_integers and table.event_count and value_weight not in (None, 1):
        return value_weight
    return _compute_period(table)


def _iterate_chains(
    table: EventTable, value_weight: float | None
) -> Iterator[tuple[Row, list[str], float]]:
    """Yield the row, names and weight of each call chain. Omitted chains have no names."""
    percent_weight = _compute_percent_weight(table)
    for row in table.rows:
        lines = row.folded_lines
        row_weight = row.self_percentage * percent_weight
        value_sum = sum(line.value for line in lines)
        scale = value_weight
        if scale is None or (value_sum * scale > row_weight and lines[0].is_percentage):
            scale = row_weight / (value_sum or 1)
        for line in lines:
            yield row, line.names, line.value * scale
        omitted_weight = row_weight - value_sum * scale
        tolerance = _ROUNDING_ERROR * percent_weight * (len(lines) + 1) if lines else 0
        if omitted_weight > tolerance:
            yield row, [], omitted_weight
