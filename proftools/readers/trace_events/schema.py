"""The fields of trace-event JSON that the reader uses."""

from typing import Any

from msgspec import Raw, Struct

from proftools.readers.common.v8_samples import ProfileNode

type TaskId = int | float | str | None
"""A process or thread id. PyTorch writes names here, and Hermes writes numbers as strings."""


class TraceEvent(Struct, gc=False):
    """An entry of `traceEvents`. Times are in microseconds."""

    ph: str = ""
    """The phase, which is the kind of the event."""
    name: str | int | None = None
    cat: str | None = None
    pid: TaskId = None
    tid: TaskId = None
    ts: float | str | None = 0.0
    dur: float | str | None = None
    tdur: float | str | None = None
    """The CPU time of a span, which serves as its duration if `dur` is absent."""
    id: TaskId = None
    id2: Raw = Raw()
    args: Raw = Raw(b"null")


class CpuProfileChunk(Struct, rename="camel"):
    """The value of `cpuProfile`: a part of a V8 profile or, in older traces, all of it."""

    nodes: list[ProfileNode] = []
    samples: list[int] = []
    time_deltas: list[float] = []
    start_time: float | None = None
    end_time: float | None = None


class ProfileEventData(Struct, rename="camel"):
    """The value of `args.data` in the events `Profile`, `ProfileChunk` and `CpuProfile`."""

    cpu_profile: CpuProfileChunk | None = None
    time_deltas: list[float] = []
    lines: list[int] = []
    start_time: float | None = None
    end_time: float | None = None


class ProfileEventArguments(Struct):
    """The `args` of the events that carry V8 samples."""

    data: ProfileEventData | None = None


class SpanArguments(Struct, frozen=True):
    """The `args` of py-spy's spans."""

    filename: str | None = None
    line: int | None = None


class StackFrame(Struct):
    """A value of the top-level `stackFrames`, which is a parent-linked tree."""

    name: str = ""
    category: str | None = None
    parent: int | str | None = None


class StackSample(Struct, gc=False):
    """An entry of the top-level `samples`."""

    ts: float | str
    sf: int | str
    """A key of `stackFrames`."""
    pid: TaskId = None
    tid: TaskId = None


type Arguments = dict[str, Any] | list[Any] | None
