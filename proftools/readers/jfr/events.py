"""The JFR events that have stacks: the metric that each belongs to, and its weight."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proftools.arrays.types import BoolArray, IntArray
from proftools.model.units import Unit
from proftools.readers.jfr.chunk import Chunk
from proftools.readers.jfr.constants import THREAD_TYPE
from proftools.readers.jfr.settings import Settings

# In order of preference for the default event. The first `allocated-*` with samples is renamed
# to `allocated`. They describe the same bytes, or different heaps, so they are never added.
METRIC_UNITS: frozendict[str, Unit] = frozendict(
    {
        "cpu-time": "nanoseconds",
        "cpu": "nanoseconds",
        "samples": "samples",
        "wall": "nanoseconds",
        "allocated-sampled": "bytes",
        "allocated-tlab": "bytes",
        "allocated-native": "bytes",
        "allocations": "objects",
        "lock": "nanoseconds",
        "native": "nanoseconds",
        "native-samples": "samples",
        "park": "nanoseconds",
        "monitor-wait": "nanoseconds",
        "sleep": "nanoseconds",
    }
)


class _WeightedEvent(NamedTuple):
    """An event type that stores its own weight."""

    type_name: str
    metric: str
    weight_field: str
    class_field: str = ""


_WEIGHTED_EVENTS = (
    _WeightedEvent("jdk.CPUTimeSample", "cpu-time", "samplingPeriod"),
    _WeightedEvent("jdk.ObjectAllocationSample", "allocated-sampled", "weight", "objectClass"),
    _WeightedEvent("jdk.ObjectAllocationInNewTLAB", "allocated-tlab", "tlabSize", "objectClass"),
    _WeightedEvent(
        "jdk.ObjectAllocationOutsideTLAB", "allocated-tlab", "allocationSize", "objectClass"
    ),
    _WeightedEvent("profiler.Malloc", "allocated-native", "size"),
    _WeightedEvent("jdk.JavaMonitorEnter", "lock", "duration", "monitorClass"),
    _WeightedEvent("jdk.ThreadPark", "park", "duration", "parkedClass"),
    _WeightedEvent("jdk.JavaMonitorWait", "monitor-wait", "duration", "monitorClass"),
    _WeightedEvent("jdk.ThreadSleep", "sleep", "duration"),
)
_COMMON_FIELDS = ("startTime", "stackTrace", "eventThread", "sampledThread")


class EventTable(NamedTuple):
    """Events of one metric as columns. Stacks, threads and classes are constant keys."""

    metric: str
    ticks: IntArray
    stack_keys: IntArray
    thread_keys: IntArray
    class_keys: IntArray
    weights: IntArray
    counts: IntArray
    is_waiting: BoolArray

    def take(self, rows: BoolArray) -> EventTable:
        """Return the events selected by `rows`."""
        return self._replace(
            **{name: getattr(self, name)[rows] for name in self._fields if name != "metric"}
        )

    def weigh_by_period(self, metric: str, period: int) -> EventTable:
        """Return the events as samples of `metric` that weigh `period` each."""
        if int(self.counts.max(initial=0)) * period >= 1 << 63:
            raise ValueError(f"a sample count times the period {period} exceeds 64 bits")
        return self._replace(metric=metric, weights=self.counts * period)


def iterate_event_tables(chunk: Chunk, settings: Settings) -> Iterator[EventTable]:
    """Yield the events of `chunk` that have stacks."""
    yield from _iterate_periodic_samples(chunk, settings)
    for event in _WEIGHTED_EVENTS:
        if not chunk.has_events(event.type_name):
            continue
        table, columns = _read_table(chunk, event.type_name, event.weight_field, event.class_field)
        weights = columns[event.weight_field]
        if METRIC_UNITS[event.metric] == "nanoseconds":
            weights = chunk.convert_durations(weights)
        table = table._replace(
            metric=event.metric,
            weights=np.maximum(weights, 0),
            class_keys=columns.get(event.class_field, table.class_keys),
        )
        yield table
        if event.type_name == "profiler.Malloc" and settings.records_every_malloc:
            yield table.weigh_by_period("allocations", 1)


def _iterate_periodic_samples(chunk: Chunk, settings: Settings) -> Iterator[EventTable]:
    if chunk.has_events("jdk.ExecutionSample"):
        table, columns = _read_table(chunk, "jdk.ExecutionSample", "state")
        states = columns.get("state", np.zeros_like(table.ticks))
        # async-profiler 2 stores wall-clock samples in this type, and gives only them a state.
        is_wall = np.full(len(states), settings.profiler_event == "wall")
        if settings.has_wall_option:
            is_wall |= ~_mark_state(chunk, states, "STATE_DEFAULT")
        wall_table = table._replace(is_waiting=_mark_state(chunk, states, "STATE_SLEEPING"))
        yield wall_table.take(is_wall).weigh_by_period("wall", settings.wall_period)
        period = settings.cpu_period
        yield table.take(~is_wall).weigh_by_period("cpu" if period else "samples", period or 1)
    if chunk.has_events("profiler.WallClockSample"):
        table, columns = _read_table(chunk, "profiler.WallClockSample", "state", "samples")
        table = table._replace(
            counts=np.maximum(columns["samples"], 0),
            is_waiting=_mark_state(chunk, columns["state"], "STATE_SLEEPING"),
        )
        yield table.weigh_by_period("wall", settings.wall_period)
    if chunk.has_events("jdk.NativeMethodSample"):
        table, _ = _read_table(chunk, "jdk.NativeMethodSample")
        period = settings.get_period("jdk.NativeMethodSample")
        yield table.weigh_by_period("native" if period else "native-samples", period or 1)


def _read_table(
    chunk: Chunk, type_name: str, *field_names: str
) -> tuple[EventTable, dict[str, IntArray]]:
    """Return the events of `type_name` with weight 1, and columns that include `field_names`."""
    columns = chunk.read_columns(type_name, {*_COMMON_FIELDS, *field_names})
    ticks = columns["startTime"]
    zeros, ones = np.zeros_like(ticks), np.ones_like(ticks)
    thread_keys = columns.get("sampledThread", columns.get("eventThread", zeros))
    stack_keys = columns.get("stackTrace", zeros)
    is_waiting = np.zeros(len(ticks), bool)
    return EventTable("", ticks, stack_keys, thread_keys, zeros, ones, ones, is_waiting), columns


def _mark_state(chunk: Chunk, states: IntArray, name: str) -> BoolArray:
    """Return whether each of the thread state keys `states` is called `name`."""
    keys = [
        key for key in set(states.tolist()) if chunk.get_text(key, "jdk.types.ThreadState") == name
    ]
    is_match: BoolArray = np.isin(states, keys)
    return is_match


class FirstAllocationFinder:
    """A finder for allocation samples whose weight includes bytes from before the recording.

    The JDK weighs a sample by the bytes since the thread's previous sample, or since its start.
    """

    def __init__(self) -> None:
        self._known_threads: set[int] = set()

    def add_started_threads(self, chunk: Chunk) -> None:
        """Exempt the threads that started in `chunk`, which allocated nothing before."""
        if not chunk.has_events("jdk.ThreadStart"):
            return
        columns = chunk.read_columns("jdk.ThreadStart", ("thread", "parentThread"))
        if "parentThread" in columns:
            # The main thread has an event too, long after it started, but no other parent.
            threads, parents = columns["thread"], columns["parentThread"]
            self._known_threads.update(threads[(parents != 0) & (parents != threads)].tolist())

    def mark_first_samples(self, chunk: Chunk, table: EventTable) -> BoolArray:
        """Return whether each row of `table` is the first sample of an older platform thread."""
        is_first = np.zeros(len(table.ticks), bool)
        order = np.argsort(table.ticks, kind="stable")
        keys, indices = np.unique(table.thread_keys[order], return_index=True)
        for key, row in zip(keys.tolist(), order[indices].tolist(), strict=True):
            if key not in self._known_threads:
                is_first[row] = not chunk.get_constant(THREAD_TYPE, key).get("virtual")
                self._known_threads.add(key)
        return is_first
