"""Conversion of the Firefox Profiler's markers and counters."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from proftools.formats.typed_json import convert_document
from proftools.formats.validation import NUMBER_LIMIT, check_length, check_range
from proftools.model.profile import Counter, Mark
from proftools.readers.common.times import MILLISECOND, convert_to_nanoseconds
from proftools.readers.firefox.columns import convert_times, get_entry, get_optional_value
from proftools.readers.firefox.gecko import get_group_samples
from proftools.readers.firefox.schema import (
    Category,
    CounterSamples,
    MarkerTable,
    ProcessedCounter,
)

_PHASE_INTERVAL, _PHASE_START, _PHASE_END = 1, 2, 3


def convert_markers(
    table: MarkerTable, strings: Sequence[str], categories: Sequence[Category], json_path: str
) -> list[Mark]:
    """Convert one thread's `table`, at `json_path`. A start without an end has no duration."""
    row_count = len(table.name)
    columns = []
    for name, times in (("startTime", table.start_time or table.time), ("endTime", table.end_time)):
        values = [time or 0 for time in times] or [0] * row_count
        check_length(f"{json_path}.{name}", values, row_count)
        columns.append(convert_to_nanoseconds(f"{json_path}.{name}", values, MILLISECOND).tolist())
    marks: list[Mark] = []
    open_indices: dict[str, list[int]] = defaultdict(list)
    for row, (start, end) in enumerate(zip(*columns, strict=True)):
        name = get_entry(f"{json_path}.name", strings, table.name[row])
        phase = get_optional_value(table.phase, row)
        if phase == _PHASE_END:
            if open_indices[name]:
                index = open_indices[name].pop()
                marks[index] = marks[index]._replace(duration=max(0, end - marks[index].start))
            continue
        if phase == _PHASE_START:
            open_indices[name].append(len(marks))
        category = get_optional_value(table.category, row)
        is_known = category is not None and category < len(categories)
        group = categories[category or 0].name if is_known else ""
        data = table.data[row] if row < len(table.data) else None
        message = data.name if data and isinstance(data.name, str) else ""
        duration = max(0, end - start) if phase == _PHASE_INTERVAL else 0
        marks.append(Mark(start, duration, group, name, message))
    return marks


def convert_counter(counter: ProcessedCounter, json_path: str) -> Counter:
    """Convert `counter`, which is at `json_path`. Changes are accumulated to absolute values."""
    samples = counter.samples or convert_document(
        get_group_samples(counter.sample_groups), CounterSamples, f"{json_path}.sampleGroups"
    )
    values = samples.count
    check_range(f"{json_path}.samples.count", values, -NUMBER_LIMIT, NUMBER_LIMIT)
    is_accumulated = counter.category == "Memory"
    if counter.display is not None:
        is_accumulated = counter.display.graph_type == "line-accumulated"
    if is_accumulated:
        values = list(accumulate(values))
    times = convert_times(f"{json_path}.samples", samples, len(values)).tolist()
    return Counter(counter.category, counter.name, counter.description, times, values)
