"""The counters and marks of a trace."""

from collections import defaultdict
from operator import attrgetter

from proftools.formats.typed_json import decode_json
from proftools.formats.validation import NUMBER_LIMIT
from proftools.model.profile import Counter, Mark
from proftools.readers.trace_events.schema import Arguments, TaskId, TraceEvent

COUNTER_PHASE = "C"
INSTANT_PHASES = ("I", "i", "R", "n")
ASYNC_BEGIN_PHASES = ("b", "S")
ASYNC_END_PHASES = ("e", "F")
TIMELINE_PHASES = (COUNTER_PHASE, *INSTANT_PHASES, *ASYNC_BEGIN_PHASES, *ASYNC_END_PHASES)


class Timeline:
    """A collector for counter, instant and asynchronous events."""

    def __init__(self) -> None:
        self._marks: list[Mark] = []
        self._async_events: dict[tuple[object, ...], list[tuple[int, bool, str]]] = defaultdict(
            list
        )
        self._points: dict[tuple[str, str, TaskId], list[tuple[int, float]]] = defaultdict(list)

    def add_event(self, event: TraceEvent, index: int, time: int) -> None:
        """Add `event`, which is at `index` in the file and at `time` in nanoseconds."""
        category, name = event.cat or "", str(event.name or "")
        if event.ph in INSTANT_PHASES:
            self._marks.append(Mark(time, 0, category, name))
        elif event.ph != COUNTER_PHASE:
            key = category, event.pid, event.id, bytes(event.id2)
            self._async_events[key].append((time, event.ph in ASYNC_END_PHASES, name))
        else:
            arguments = decode_json(event.args, Arguments, f"$.traceEvents[{index}].args")
            series = arguments if isinstance(arguments, dict) else {}
            if event.id is not None:
                name = f"{name} {event.id}"
            for series_name, value in series.items():
                if isinstance(value, int | float) and abs(value) < NUMBER_LIMIT:
                    full_name = name if series_name in ("value", name) else f"{name} {series_name}"
                    self._points[category, full_name, event.pid].append((time, float(value)))

    def build_counters(self) -> tuple[Counter, ...]:
        """Return one counter per series and process."""
        has_many_processes = len({pid for _, _, pid in self._points}) > 1
        counters = []
        for (category, name, pid), points in self._points.items():
            times, values = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            full_name = f"{name} (process {pid})" if has_many_processes else name
            counters.append(Counter(category, full_name, "", times, values))
        return tuple(counters)

    def build_marks(self) -> tuple[Mark, ...]:
        """Return the marks in time order. An asynchronous event without an end has no duration."""
        marks = list(self._marks)
        for key, events in self._async_events.items():
            category = str(key[0])
            open_starts: dict[str, list[int]] = defaultdict(list)
            for time, is_end, name in sorted(events, key=lambda event: event[0]):
                if not is_end:
                    open_starts[name].append(time)
                elif open_starts[name]:
                    start = open_starts[name].pop()
                    marks.append(Mark(start, time - start, category, name))
            for name, starts in open_starts.items():
                marks += (Mark(start, 0, category, name) for start in starts)
        return tuple(sorted(marks, key=attrgetter("start")))
