"""The tables that proftools adds to other tools' formats, with one JSON array per column.

    {"name": ["main", "parse"], "line": [7, null]}

The structs' field names are the stored keys. They, their order and the default values in this
module are part of users' files and never change, whatever the model calls its fields.

An empty column is not written. An optional column is empty if all its values are the default.
The `decode_*` functions raise ValueError if a table is invalid.
"""

from collections.abc import Sequence

from msgspec import Struct

from proftools.formats.typed_json import Number
from proftools.formats.validation import (
    NUMBER_LIMIT,
    check_integer_range,
    check_length,
    check_range,
)
from proftools.model.frames import Frame, FrameKind
from proftools.model.profile import Counter, Mark, Metric
from proftools.model.stacks import Label, Thread
from proftools.model.units import Unit

_MIN_PERIOD = 1e-18


def _omit_default_column[Value](values: list[Value], default: Value) -> list[Value]:
    """Return `values`, or an empty column if all of them equal `default`."""
    return [] if values.count(default) == len(values) else values


def _fill_omitted_column[Value](
    name: str, values: Sequence[Value], default: Value, row_count: int
) -> Sequence[Value]:
    """Return `row_count` rows of the column `name`: its `values`, or `default` if it has none."""
    if not values:
        return [default] * row_count
    check_length(name, values, row_count)
    return values


class FrameTable(Struct, omit_defaults=True):
    """The stored form of a list of `Frame`."""

    name: Sequence[str] = []
    module: Sequence[str | None] = []
    kind: Sequence[FrameKind] = []
    inlined: Sequence[bool] = []
    named: Sequence[bool] = []
    file: Sequence[str | None] = []
    line: Sequence[int | None] = []
    address: Sequence[int | None] = []
    identity: Sequence[int] = []
    spelling: Sequence[str | None] = []


def encode_frames(frames: Sequence[Frame]) -> FrameTable:
    """Convert `frames` to columns."""
    return FrameTable(
        name=[frame.name for frame in frames],
        module=_omit_default_column([frame.module for frame in frames], default=None),
        kind=_omit_default_column([frame.kind for frame in frames], default="native"),
        inlined=_omit_default_column([frame.inlined for frame in frames], default=False),
        named=_omit_default_column([frame.is_symbolized for frame in frames], default=True),
        file=_omit_default_column([frame.file for frame in frames], default=None),
        line=_omit_default_column([frame.line for frame in frames], default=None),
        address=_omit_default_column([frame.address for frame in frames], default=None),
        identity=_omit_default_column([frame.disambiguator for frame in frames], default=0),
        spelling=_omit_default_column([frame.raw_name for frame in frames], default=None),
    )


def decode_frames(table: FrameTable) -> list[Frame]:
    """Convert the rows of `table` to frames."""
    check_integer_range("frames.line", table.line)
    check_integer_range("frames.address", table.address)
    check_integer_range("frames.identity", table.identity)
    row_count = len(table.name)
    # The columns are in the order of the fields of `Frame`.
    rows = zip(
        table.name,
        _fill_omitted_column("frames.module", table.module, None, row_count),
        _fill_omitted_column("frames.kind", table.kind, "native", row_count),
        _fill_omitted_column("frames.inlined", table.inlined, default=False, row_count=row_count),
        _fill_omitted_column("frames.named", table.named, default=True, row_count=row_count),
        _fill_omitted_column("frames.file", table.file, None, row_count),
        _fill_omitted_column("frames.line", table.line, None, row_count),
        _fill_omitted_column("frames.address", table.address, None, row_count),
        _fill_omitted_column("frames.identity", table.identity, 0, row_count),
        _fill_omitted_column("frames.spelling", table.spelling, None, row_count),
        strict=True,
    )
    return list(map(Frame._make, rows))


class MetricTable(Struct, omit_defaults=True):
    """The stored form of a non-empty list of `Metric`."""

    name: Sequence[str]
    unit: Sequence[Unit | None]
    total: Sequence[Number]
    estimated: Sequence[bool] = []
    period: Sequence[Number | None] = []


def encode_metrics(metrics: Sequence[Metric]) -> MetricTable:
    """Convert `metrics` to columns."""
    return MetricTable(
        name=[metric.name for metric in metrics],
        unit=[metric.unit for metric in metrics],
        total=[metric.total for metric in metrics],
        estimated=_omit_default_column([metric.estimated for metric in metrics], default=False),
        period=_omit_default_column([metric.period for metric in metrics], default=None),
    )


def decode_metrics(table: MetricTable) -> tuple[Metric, ...]:
    """Convert the rows of `table` to metrics."""
    row_count = len(table.name)
    if not row_count:
        raise ValueError("metrics.name must list at least one metric, got []")
    check_length("metrics.unit", table.unit, row_count)
    check_length("metrics.total", table.total, row_count)
    check_range("metrics.total", table.total, 0, NUMBER_LIMIT)
    check_range("metrics.period", table.period, _MIN_PERIOD, NUMBER_LIMIT)
    estimated = _fill_omitted_column(
        "metrics.estimated", table.estimated, default=False, row_count=row_count
    )
    periods = _fill_omitted_column("metrics.period", table.period, None, row_count)
    return tuple(map(Metric, table.name, table.unit, table.total, estimated, periods, strict=True))


class ThreadTable(Struct, omit_defaults=True):
    """The stored form of a list of `Thread`. `name` is always written, to give the row count."""

    name: Sequence[str | None] = []
    pid: Sequence[int | None] = []
    tid: Sequence[int | None] = []
    process: Sequence[str | None] = []
    labels: Sequence[Sequence[tuple[str, str | int, str]]] = []
    """The key, value and unit of each label."""


def encode_threads(threads: Sequence[Thread]) -> ThreadTable:
    """Convert `threads` to columns."""
    return ThreadTable(
        name=[thread.name for thread in threads],
        pid=_omit_default_column([thread.pid for thread in threads], default=None),
        tid=_omit_default_column([thread.tid for thread in threads], default=None),
        process=_omit_default_column([thread.process for thread in threads], default=None),
        labels=_omit_default_column([thread.labels for thread in threads], default=()),
    )


def decode_threads(table: ThreadTable) -> list[Thread]:
    """Convert the rows of `table` to threads."""
    check_integer_range("threads.pid", table.pid)
    check_integer_range("threads.tid", table.tid)
    row_count = len(table.name)
    pids = _fill_omitted_column("threads.pid", table.pid, None, row_count)
    tids = _fill_omitted_column("threads.tid", table.tid, None, row_count)
    process_names = _fill_omitted_column("threads.process", table.process, None, row_count)
    label_rows = _fill_omitted_column("threads.labels", table.labels, (), row_count)
    labels = [tuple(map(Label._make, row)) for row in label_rows]
    numbers = [label.value for row in labels for label in row if isinstance(label.value, int)]
    check_range("threads.labels", numbers, -(1 << 63), 1 << 63)
    return list(map(Thread, table.name, pids, tids, process_names, labels, strict=True))


class CounterTable(Struct, omit_defaults=True):
    """The stored form of a list of `Counter`."""

    category: Sequence[str] = []
    name: Sequence[str] = []
    description: Sequence[str] = []
    times: Sequence[Sequence[int]] = []
    values: Sequence[Sequence[Number]] = []


def encode_counters(counters: Sequence[Counter]) -> CounterTable:
    """Convert `counters` to columns."""
    return CounterTable(
        category=[counter.category for counter in counters],
        name=[counter.name for counter in counters],
        description=[counter.description for counter in counters],
        times=[counter.times for counter in counters],
        values=[counter.values for counter in counters],
    )


def decode_counters(table: CounterTable) -> tuple[Counter, ...]:
    """Convert the rows of `table` to counters."""
    row_count = len(table.category)
    check_length("counters.name", table.name, row_count)
    check_length("counters.description", table.description, row_count)
    check_length("counters.times", table.times, row_count)
    check_length("counters.values", table.values, row_count)
    for index, (times, values) in enumerate(zip(table.times, table.values, strict=True)):
        check_length(f"counters.values[{index}]", values, len(times))
        check_integer_range(f"counters.times[{index}]", times)
        check_range(f"counters.values[{index}]", values, -NUMBER_LIMIT, NUMBER_LIMIT)
    return tuple(
        map(
            Counter,
            table.category,
            table.name,
            table.description,
            table.times,
            table.values,
            strict=True,
        )
    )


class MarkTable(Struct, omit_defaults=True):
    """The stored form of a list of `Mark`."""

    start: Sequence[int] = []
    duration: Sequence[int] = []
    group: Sequence[str] = []
    name: Sequence[str] = []
    message: Sequence[str] = []


def encode_marks(marks: Sequence[Mark]) -> MarkTable:
    """Convert `marks` to columns."""
    return MarkTable(
        start=[mark.start for mark in marks],
        duration=[mark.duration for mark in marks],
        group=[mark.group for mark in marks],
        name=[mark.name for mark in marks],
        message=_omit_default_column([mark.message for mark in marks], default=""),
    )


def decode_marks(table: MarkTable) -> tuple[Mark, ...]:
    """Convert the rows of `table` to marks."""
    row_count = len(table.start)
    check_length("marks.duration", table.duration, row_count)
    check_length("marks.group", table.group, row_count)
    check_length("marks.name", table.name, row_count)
    check_integer_range("marks.start", table.start)
    check_integer_range("marks.duration", table.duration)
    messages = _fill_omitted_column("marks.message", table.message, "", row_count)
    return tuple(
        map(Mark, table.start, table.duration, table.group, table.name, messages, strict=True)
    )
