"""The extension field that makes the pprof files that we write lossless.

The field contains a JSON document and, for a profile with stacks, one table of binary columns per
metric. The structs' field names are keys in users' files and never change.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from proftools.arrays.types import IntArray
from proftools.formats.stored_tables import (
    CounterTable,
    FrameTable,
    MarkTable,
    MetricTable,
    ThreadTable,
    encode_counters,
    encode_frames,
    encode_marks,
    encode_metrics,
    encode_threads,
)
from proftools.formats.typed_json import Number, convert_document, encode_json, parse_json
from proftools.formats.validation import (
    INTEGER_LIMIT,
    NUMBER_LIMIT,
    check_indices,
    check_length,
    check_range,
)
from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs, ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples

_SAMPLE_COUNT_LIMIT = 1 << 62


class StoredArcCosts(Struct):
    """The stored form of `ArcCosts`."""

    own: Sequence[Number]
    total: Sequence[Number] | None
    arcs: Sequence[Number | None] | None


class StoredArcs(Struct):
    """The stored form of `Arcs`."""

    callers: Sequence[int]
    callees: Sequence[int]
    counts: Sequence[int | None]
    calls: Sequence[int | None]
    costs: Sequence[StoredArcCosts]


class PprofExtension(Struct, kw_only=True):
    """The JSON document. It has either `arcs` or `threads`."""

    frames: FrameTable
    metrics: MetricTable
    active: int
    baseline: int | None
    lost: int = 0
    truncated: bool = False
    details: dict[str, str]
    counters: CounterTable
    marks: MarkTable
    arcs: StoredArcs | UnsetType = UNSET
    threads: ThreadTable | UnsetType = UNSET


def encode_pprof_extension(profile: ProfileData, frames: Sequence[Frame]) -> bytes:
    """Serialize the JSON document for `profile`, with `frames` as its frame table."""
    extension = PprofExtension(
        frames=encode_frames(frames),
        metrics=encode_metrics(profile.metrics),
        active=profile.metric_index,
        baseline=profile.baseline_index,
        lost=profile.lost_sample_count,
        truncated=profile.truncated,
        details=dict(profile.metadata),
        counters=encode_counters(profile.counters),
        marks=encode_marks(profile.marks),
    )
    if isinstance(profile.body, Arcs):
        extension.arcs = _encode_arcs(profile.body)
    else:
        extension.threads = encode_threads(profile.body.threads)
    return encode_json(extension)


def decode_pprof_extension(data: bytes) -> PprofExtension:
    """Parse the JSON document in `data`, or raise ValueError."""
    extension = convert_document(parse_json(data), PprofExtension)
    metric_count = len(extension.metrics.name)
    check_indices("active", [extension.active], metric_count)
    if extension.baseline is not None:
        check_indices("baseline", [extension.baseline], metric_count)
    return extension


def _encode_arcs(arcs: Arcs) -> StoredArcs:
    return StoredArcs(
        callers=arcs.callers,
        callees=arcs.callees,
        counts=arcs.arc_call_counts,
        calls=arcs.function_call_counts,
        costs=[
            StoredArcCosts(own=costs.self_costs, total=costs.total_costs, arcs=costs.arc_costs)
            for costs in arcs.costs
        ],
    )


def decode_arcs(stored: StoredArcs, frame_count: int, metric_count: int) -> Arcs:
    """Convert `stored` to the body of a profile with `frame_count` frames and `metric_count`."""

    def check_column(
        name: str, values: Sequence[float | None] | None, length: int, limit: float
    ) -> None:
        if values is not None:
            check_length(f"arcs.{name}", values, length)
            check_range(f"arcs.{name}", values, 0, limit)

    arc_count = len(stored.callers)
    check_indices("arcs.callers", stored.callers, frame_count)
    check_indices("arcs.callees", stored.callees, frame_count)
    check_length("arcs.callees", stored.callees, arc_count)
    check_length("arcs.costs", stored.costs, metric_count)
    check_column("counts", stored.counts, arc_count, INTEGER_LIMIT)
    check_column("calls", stored.calls, frame_count, INTEGER_LIMIT)
    for index, costs in enumerate(stored.costs):
        check_column(f"costs[{index}].own", costs.own, frame_count, NUMBER_LIMIT)
        check_column(f"costs[{index}].total", costs.total, frame_count, NUMBER_LIMIT)
        check_column(f"costs[{index}].arcs", costs.arcs, arc_count, NUMBER_LIMIT)
    return Arcs(
        stored.callers,
        stored.callees,
        stored.counts,
        stored.calls,
        tuple(ArcCosts(costs.own, costs.total, costs.arcs) for costs in stored.costs),
    )


def encode_sample_table(table: Any, samples: Samples, sample_indices: IntArray) -> None:
    """Fill the `Rows` message `table` with `samples` and their pprof `sample_indices`."""
    table.sample = sample_indices.astype("<i4").tobytes()
    table.thread = samples.thread.astype("<i4").tobytes()
    table.fractional = samples.weight.dtype.kind == "f"
    table.weight = samples.weight.astype("<f8" if table.fractional else "<i8").tobytes()
    if samples.time is not None:
        table.timed = True
        table.time = samples.time.astype("<i8").tobytes()
    if samples.count is not None:
        table.counted = True
        table.count = samples.count.astype("<i8").tobytes()


def decode_sample_table(table: Any, sample_count: int, thread_count: int) -> Samples:
    """Convert the `Rows` message `table` to samples whose stacks are indices of pprof samples.

    Raise ValueError unless the indices are below `sample_count` and `thread_count`.
    """
    sample_indices = np.frombuffer(table.sample, "<i4")
    thread_indices = np.frombuffer(table.thread, "<i4")
    weights = np.frombuffer(table.weight, "<f8" if table.fractional else "<i8")
    times = np.frombuffer(table.time, "<i8") if table.timed else None
    counts = np.frombuffer(table.count, "<i8") if table.counted else None
    if times is not None:
        check_length("rows.time", times, len(sample_indices))
    for name, column, limit in (
        ("rows.sample", sample_indices, sample_count),
        ("rows.thread", thread_indices, thread_count),
        ("rows.weight", weights, NUMBER_LIMIT),
        ("rows.count", counts, _SAMPLE_COUNT_LIMIT),
    ):
        if column is not None:
            check_length(name, column, len(sample_indices))
            if not ((column >= 0) & (column < limit)).all():
                check_range(name, column.tolist(), 0, limit)
    return Samples(sample_indices, thread_indices, promote_on_overflow(weights), times, counts)
