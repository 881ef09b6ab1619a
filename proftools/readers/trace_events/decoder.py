"""Classification of trace events, one block at a time."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum, auto
from operator import attrgetter

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.formats.typed_json import decode_json
from proftools.model.frames import Frame
from proftools.model.stacks import Thread
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import ReadOptions
from proftools.readers.common.times import MICROSECOND, convert_to_nanoseconds
from proftools.readers.trace_events.samples import EmbeddedProfiles
from proftools.readers.trace_events.schema import Arguments, SpanArguments, TaskId, TraceEvent
from proftools.readers.trace_events.spans import END_EVENT, NO_NAME, OPEN_END, ThreadEvents
from proftools.readers.trace_events.timeline import TIMELINE_PHASES, Timeline

type _EventKey = tuple[str, str | int | None, str | None, TaskId, TaskId]

_get_event_key = attrgetter("ph", "name", "cat", "pid", "tid")


class _Role(IntEnum):
    """What the decoder does with an event. The span events come first."""

    COMPLETE = auto()
    BEGIN = auto()
    END = auto()
    IGNORED = auto()
    METADATA = auto()
    PROFILE = auto()
    TIMELINE = auto()


_ROLE_BY_PHASE = frozendict(X=_Role.COMPLETE, B=_Role.BEGIN, E=_Role.END, M=_Role.METADATA)


class _EventKinds(dict[_EventKey, int]):
    """The row in `table` for each combination of phase, name, category, pid and tid.

    Looking up a new key classifies it through `decoder`, and appends its row.
    """

    def __init__(self, decoder: EventDecoder) -> None:
        self.table = array("i")
        """Rows of role, frame id, thread id, and whether the arguments must be inspected."""
        self._decoder = decoder

    def __missing__(self, key: _EventKey) -> int:
        self.table.extend(self._decoder.classify_event(key))
        row = self[key] = len(self)
        return row


class EventDecoder:
    """A collector that sorts events into spans, samples, timeline entries and thread names."""

    def __init__(self, builder: ProfileBuilder, options: ReadOptions) -> None:
        self.thread_ids: Interner[tuple[TaskId, TaskId]] = Interner()
        self.events_by_thread: dict[int, ThreadEvents] = defaultdict(ThreadEvents)
        self._name_by_frame: dict[int, int] = {}
        self.profiles = EmbeddedProfiles(keep_lines=options.lines)
        self.timeline = Timeline()
        self.has_exact_calls = True
        """False if a sampler derived the spans, so that a span is not a call."""
        self._builder = builder
        self._options = options
        self._event_count = 0
        self._kinds = _EventKinds(self)
        self._name_ids: Interner[str] = Interner({"": NO_NAME})
        self._frame_by_arguments: dict[tuple[object, bytes], int] = {}
        self._process_names: dict[int | str | None, str] = {}
        self._thread_names: dict[tuple[int | str | None, int | str | None], str] = {}

    def classify_event(self, key: _EventKey) -> tuple[int, int, int, bool]:
        """Return the row of `_EventKinds.table` for the events with `key`."""
        phase, name_value, category, pid, tid = key
        name = "" if name_value is None else str(name_value)
        role = _ROLE_BY_PHASE.get(phase, _Role.IGNORED)
        if role <= _Role.END:
            frame_id = self._intern_span_frame(name, Frame(name, category or None, "other"))
            thread_id = self.thread_ids[_normalize_id(pid), _normalize_id(tid)]
            is_py_spy = category == "py-spy" and role != _Role.END
            return role, frame_id, thread_id, is_py_spy or name.startswith("Total ")
        if phase in ("P", "I") and name in ("Profile", "ProfileChunk", "CpuProfile"):
            role = _Role.PROFILE
        elif phase in TIMELINE_PHASES and self._options.times:
            role = _Role.TIMELINE
        return role, 0, 0, role != _Role.IGNORED

    def add_events(self, events: Sequence[TraceEvent]) -> None:
        """Process the next block of `events`."""
        kinds = np.fromiter(
            map(self._kinds.__getitem__, map(_get_event_key, events)), np.int32, len(events)
        )
        table = np.frombuffer(self._kinds.table, np.int32).reshape(-1, 4)
        roles, frame_ids, thread_ids, has_arguments = table[kinds].T
        starts = self._convert_times("ts", [event.ts or 0.0 for event in events])
        for row in np.flatnonzero(has_arguments).tolist():
            event, index, role = events[row], self._event_count + row, roles.item(row)
            if role == _Role.TIMELINE:
                self.timeline.add_event(event, index, starts.item(row))
            elif role == _Role.PROFILE:
                self.profiles.add_event(event, index)
            elif role == _Role.METADATA:
                self._add_metadata(event, index)
            elif event.cat == "py-spy":
                frame_ids[row] = self._intern_py_spy_frame(event, index)
            elif b'"avg ms"' in bytes(event.args):
                # Clang repeats the sum of each kind of span as a span on a thread of its own.
                roles[row] = _Role.IGNORED
        durations = self._convert_times(
            "dur", [event.dur if event.dur is not None else event.tdur or 0.0 for event in events]
        )
        ends = starts + durations
        # Chromium's tools write a duration of -1 for a span that has not ended.
        ends[(roles == _Role.BEGIN) | (durations < 0)] = OPEN_END
        ends[roles == _Role.END] = END_EVENT
        span_rows = np.flatnonzero(roles <= _Role.END)
        for thread_id, indices in iterate_groups(thread_ids[span_rows]):
            rows = span_rows[indices]
            self.events_by_thread[thread_id].extend(starts[rows], ends[rows], frame_ids[rows])
        self._event_count += len(events)

    def build_name_column(self) -> IntArray:
        """Return the name id of each frame, by which an end event finds its begin event."""
        names = np.full(max(self._name_by_frame, default=0) + 1, NO_NAME, np.int32)
        names[list(self._name_by_frame)] = list(self._name_by_frame.values())
        return names

    def get_thread(self, pid: TaskId, tid: TaskId) -> int:
        """Return the builder's index for the thread `tid` of process `pid`, with their names."""
        pid, tid = _normalize_id(pid), _normalize_id(tid)
        thread = Thread(
            self._thread_names.get((pid, tid), tid if isinstance(tid, str) else None),
            pid if isinstance(pid, int) else None,
            tid if isinstance(tid, int) else None,
            self._process_names.get(pid, pid if isinstance(pid, str) else None),
        )
        return self._builder.intern_thread(thread)

    def _convert_times(self, key: str, values: list[float | str]) -> IntArray:
        """Convert `values`, the microseconds under `key` in the current block, to nanoseconds."""
        try:
            return convert_to_nanoseconds(key, np.array(values, np.float64), MICROSECOND)
        except ValueError:
            for index, value in enumerate(values, self._event_count):
                name = f"$.traceEvents[{index}].{key}"
                try:
                    number = float(value)
                except ValueError:
                    raise ValueError(f"{name} must be a number, got {value!r}") from None
                convert_to_nanoseconds(name, [number], MICROSECOND)
            raise

    def _intern_span_frame(self, name: str, frame: Frame) -> int:
        frame_id = self._builder.intern_frame(frame if name else frame._replace(name="(unnamed)"))
        self._name_by_frame[frame_id] = self._name_ids[name]
        return frame_id

    def _intern_py_spy_frame(self, event: TraceEvent, index: int) -> int:
        """Return the frame id for `event`, at `index`, whose arguments have its file and line."""
        self.has_exact_calls = False
        key = event.name, bytes(event.args)
        if key not in self._frame_by_arguments:
            json_path = f"$.traceEvents[{index}].args"
            arguments = decode_json(event.args, SpanArguments | None, json_path) or SpanArguments()
            name, file = str(event.name or ""), arguments.filename or None
            line = arguments.line if self._options.lines else None
            frame = Frame(name, file, "other", file=file, line=line or None)
            self._frame_by_arguments[key] = self._intern_span_frame(name, frame)
        return self._frame_by_arguments[key]

    def _add_metadata(self, event: TraceEvent, index: int) -> None:
        """Store the name of a thread or a process, if `event` at `index` has one."""
        if event.name not in ("thread_name", "process_name"):
            return
        arguments = decode_json(event.args, Arguments, f"$.traceEvents[{index}].args")
        name = arguments.get("name") if isinstance(arguments, dict) else None
        if not name or not isinstance(name, str):
            return
        if event.name == "process_name":
            self._process_names[_normalize_id(event.pid)] = name
        else:
            self._thread_names[_normalize_id(event.pid), _normalize_id(event.tid)] = name


def _normalize_id(value: TaskId) -> int | str | None:
    """Return the pid or tid `value` as an integer if it is one in 64 bits, and else as text."""
    if value is None:
        return None
    text = str(value).removesuffix(".0")
    is_integer = text.isascii() and text.removeprefix("-").isdigit() and len(text) <= 18
    return int(text) if is_integer else text
