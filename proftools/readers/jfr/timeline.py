"""The counters and marks of a JFR recording: CPU load, heap size and garbage collections."""

import math
from collections import defaultdict
from typing import NamedTuple

from proftools.model.memory import HEAP_SIZE, make_memory_counter
from proftools.model.profile import Counter, Mark
from proftools.readers.jfr.chunk import Chunk


class _Series(NamedTuple):
    type_name: str
    field_name: str
    counter: Counter
    """The counter without its points."""
    factor: int = 1


_CPU_UNIT = "Percent of all CPUs"
_SERIES = (
    _Series("jdk.CPULoad", "jvmUser", Counter("CPU", "JVM user", _CPU_UNIT, (), ()), 100),
    _Series("jdk.CPULoad", "jvmSystem", Counter("CPU", "JVM system", _CPU_UNIT, (), ()), 100),
    _Series("jdk.GCHeapSummary", "heapUsed", make_memory_counter(HEAP_SIZE, (), ())),
)


class Timeline:
    """A collector for the counters and marks of all chunks."""

    def __init__(self) -> None:
        self._points: dict[_Series, list[tuple[int, float]]] = defaultdict(list)
        self._marks: list[Mark] = []

    def add_chunk(self, chunk: Chunk) -> None:
        """Add the events of `chunk`."""
        for series in _SERIES:
            events = chunk.iterate_events(series.type_name)
            for time, event in zip(_read_times(chunk, series.type_name), events, strict=True):
                value = event.get(series.field_name)
                if isinstance(value, int | float) and math.isfinite(value):
                    self._points[series].append((time, float(value * series.factor)))
        type_name = "jdk.GarbageCollection"
        if chunk.has_events(type_name):
            columns = chunk.read_columns(type_name, ("duration", "name", "cause"))
            for start, duration, name_key, cause_key in zip(
                _read_times(chunk, type_name),
                chunk.convert_durations(columns["duration"]).tolist(),
                columns["name"].tolist(),
                columns["cause"].tolist(),
                strict=True,
            ):
                name = chunk.get_text(name_key, "jdk.types.GCName")
                cause = chunk.get_text(cause_key, "jdk.types.GCCause")
                self._marks.append(Mark(start, max(duration, 0), "GC", name, cause))

    def build_counters(self) -> tuple[Counter, ...]:
        """Return each series that has values, in time order."""
        counters = []
        for series, points in self._points.items():
            times, values = zip(*sorted(points), strict=True)
            counters.append(series.counter._replace(times=times, values=values))
        return tuple(counters)

    def build_marks(self) -> tuple[Mark, ...]:
        """Return the garbage collections in time order."""
        return tuple(sorted(self._marks))


def _read_times(chunk: Chunk, type_name: str) -> list[int]:
    if not chunk.has_events(type_name):
        return []
    ticks = chunk.read_columns(type_name, ("startTime",))["startTime"]
    times: list[int] = chunk.convert_times(ticks).tolist()
    return times
