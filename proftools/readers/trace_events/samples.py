"""The samples in a trace: V8 profiles in events, or the top-level `stackFrames` and `samples`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from proftools.arrays.columns import iterate_groups, make_constant_array
from proftools.arrays.growable import GrowableArray
from proftools.arrays.interner import Interner
from proftools.formats.typed_json import decode_json
from proftools.formats.validation import check_length
from proftools.model.frames import Frame
from proftools.model.stacks import Samples
from proftools.readers.common.profile_builder import MetricBuilder, ProfileBuilder
from proftools.readers.common.script_frames import make_script_frame
from proftools.readers.common.times import (
    MICROSECOND,
    convert_to_nanoseconds,
    iterate_sample_durations,
)
from proftools.readers.common.v8_samples import V8Profile
from proftools.readers.trace_events.schema import (
    ProfileEventArguments,
    StackFrame,
    StackSample,
    TaskId,
    TraceEvent,
)

type ThreadLookup = Callable[[TaskId, TaskId], int]
"""Returns the builder's thread index for a pid and a tid."""

# Hermes: render(http://localhost:8081/index.bundle:418:4)
_HERMES_FRAME = re.compile(r"([^(]*+)\((.*):(\d{1,9}):(\d{1,9})\)")


@dataclass
class _ThreadProfile:
    profile: V8Profile
    tid: TaskId


class EmbeddedProfiles:
    """The V8 profiles of a trace. Each has one `Profile` event and many `ProfileChunk` events."""

    def __init__(self, *, keep_lines: bool) -> None:
        self._keep_lines = keep_lines
        self._profiles: dict[tuple[TaskId, object], _ThreadProfile] = {}

    def add_event(self, event: TraceEvent, index: int) -> None:
        """Add `event`, which is at `index` in the file."""
        json_path = f"$.traceEvents[{index}].args"
        arguments = decode_json(event.args, ProfileEventArguments | None, json_path)
        if arguments is None or (data := arguments.data) is None:
            return
        # Ids are unique only within a process. A `CpuProfile` event is a profile by itself.
        key = event.pid, (index,) if event.name == "CpuProfile" else event.id
        if key not in self._profiles:
            self._profiles[key] = _ThreadProfile(V8Profile(keep_lines=self._keep_lines), event.tid)
        profile = self._profiles[key].profile
        if event.name == "Profile":
            # The thread of a chunk is the sampler, not the thread that was sampled.
            self._profiles[key].tid = event.tid
        chunk = data.cpu_profile
        for times in filter(None, (data, chunk)):
            profile.start_time = times.start_time or profile.start_time
            profile.end_time = times.end_time or profile.end_time
        if chunk is not None:
            deltas = data.time_deltas or chunk.time_deltas
            check_length(f"timeDeltas in {json_path}", deltas, len(chunk.samples))
            if chunk.nodes:
                profile.add_nodes(chunk.nodes)
            profile.add_samples(chunk.samples, data.lines)
            profile.add_time_deltas(deltas)

    def convert(
        self, builder: ProfileBuilder, metric: MetricBuilder, get_thread: ThreadLookup
    ) -> list[str]:
        """Add the stacks to `builder` and the samples to `metric`, and return notes."""
        notes = []
        for (pid, _), entry in self._profiles.items():
            if entry.profile.sample_count:
                thread = get_thread(pid, entry.tid)
                if entry.profile.convert(builder, metric, thread, use_hit_counts=False) is not None:
                    notes.append(
                        "the trace lacks the stacks of some samples, which show as [cut]; "
                        "record for a shorter time or with fewer categories"
                    )
        return notes


class StackFrameSamples:
    """The top-level `stackFrames` and `samples` of a trace, as Hermes writes them."""

    def __init__(self) -> None:
        self.stack_frames: dict[str, StackFrame] = {}
        self._frame_keys: Interner[int | str] = Interner()
        self._thread_keys: Interner[tuple[TaskId, TaskId]] = Interner()
        self._rows = GrowableArray(np.int64)
        """Rows of time, index into `_frame_keys` and index into `_thread_keys`."""

    def add_samples(self, samples: Sequence[StackSample]) -> None:
        """Append `samples`."""
        times = [float(sample.ts) for sample in samples]
        columns = (
            convert_to_nanoseconds("ts in $.samples", times, MICROSECOND),
            [self._frame_keys[sample.sf] for sample in samples],
            [self._thread_keys[sample.pid, sample.tid] for sample in samples],
        )
        self._rows.extend(np.column_stack(columns).ravel())

    def convert(
        self,
        builder: ProfileBuilder,
        metric: MetricBuilder,
        get_thread: ThreadLookup,
        *,
        keep_lines: bool,
    ) -> None:
        """Add the stacks to `builder` and the samples to `metric`."""
        row_by_key = {key: row for row, key in enumerate(self.stack_frames)}

        def find_row(key: int | str) -> int:
            if str(key) not in row_by_key:
                raise ValueError(f"$.stackFrames has no entry {key!r}")
            return row_by_key[str(key)]

        entries = self.stack_frames.values()
        parents = [-1 if entry.parent is None else find_row(entry.parent) for entry in entries]
        frames = [_parse_stack_frame(entry, keep_lines=keep_lines) for entry in entries]
        nodes = builder.tree.add_nodes(
            np.array(parents, np.int32), np.fromiter(map(builder.intern_frame, frames), np.int32)
        )[np.fromiter(map(find_row, self._frame_keys), np.int32)]
        times, frame_keys, thread_keys = self._rows.finish().reshape(-1, 3).T
        thread_ids = list(self._thread_keys)
        for thread_key, thread_rows in iterate_groups(thread_keys):
            thread = get_thread(*thread_ids[thread_key])
            for indices, durations in iterate_sample_durations(times[thread_rows]):
                rows = thread_rows[indices]
                threads, ones = (make_constant_array(value, len(rows)) for value in (thread, 1))
                metric.add_samples(
                    Samples(nodes[frame_keys[rows]], threads, durations, times[rows], ones)
                )


def _parse_stack_frame(entry: StackFrame, *, keep_lines: bool) -> Frame:
    """Return the frame for `entry`, with its line if `keep_lines`."""
    match = _HERMES_FRAME.fullmatch(entry.name)
    if match is None:
        return Frame(entry.name or "(anonymous)", entry.category or None, "other")
    # The position is that of the call, so it does not identify the function.
    frame = make_script_frame(match[1], match[2], None, None)
    return frame._replace(line=int(match[3])) if keep_lines else frame
