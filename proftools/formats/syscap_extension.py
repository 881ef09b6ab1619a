"""The JSON file that proftools embeds in a Sysprof capture, and that Sysprof ignores.

`syscap_schema` defines the stored keys. It is imported lazily, so that reading a capture without
this file does not import msgspec.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from sys import intern
from typing import NamedTuple, cast

from proftools.formats.validation import (
    INTEGER_LIMIT,
    check_indices,
    check_integer_range,
    check_length,
    check_range,
)
from proftools.model.frames import Frame, FrameKind
from proftools.model.stacks import Thread
from proftools.model.units import Unit
lazy from proftools.formats.syscap_schema import (
    StoredExtension,
    StoredFrames,
    StoredFunction,
    StoredThread,
    StoredVersion,
)
lazy from proftools.formats.typed_json import convert_document, encode_json, parse_json

EXTENSION_FILE = "__proftools__.json"
VERSION = 1

_PERIOD_LIMIT = 1 << 63


class NewerVersionError(ValueError):
    """The extension's version is higher than `VERSION`."""


class FrameColumns(NamedTuple):
    """The frames, as columns because a recording has far more of them than it has functions."""

    synthetic_address: Sequence[int]
    """The synthetic address that represents each frame in the samples, in ascending order."""
    function_index: Sequence[int]
    """Indices into `Extension.functions`."""
    line: Sequence[int | None]
    address: Sequence[int | None]


class Extension(NamedTuple):
    """The properties of a profile that the capture format cannot express."""

    event: str
    unit: Unit | None
    period: float
    """The weight of each sample."""
    estimated: bool
    has_timestamps: bool
    """False if the samples' timestamps are synthetic."""
    has_sample_counts: bool
    """False if the samples were generated from weights without sample counts."""
    lost_sample_count: int
    truncated: bool
    """Whether the profile that was written came from a truncated input."""
    metadata: Mapping[str, str]
    functions: Sequence[Frame]
    """Frames without a line and an address."""
    frames: FrameColumns
    outer_frames: Mapping[int, Sequence[int]]
    """For each address that ends a deep stack, the addresses that it replaces, outermost first."""
    threads: Mapping[tuple[int, int], Thread]
    """Keyed by the pid and tid in the samples."""
    counter_texts: Sequence[tuple[str, str, str]]
    """The category, name and description of each counter, which Sysprof's fields may truncate."""
    mark_texts: Mapping[int, tuple[str, str, str]]
    """The group, name and message of each truncated mark, keyed by its index in the file."""


def encode_extension(extension: Extension) -> bytes:
    """Serialize `extension` as the content of `EXTENSION_FILE`."""
    frames = extension.frames
    stored = StoredExtension(
        version=VERSION,
        event=extension.event,
        unit=extension.unit,
        period=extension.period,
        estimated=extension.estimated,
        timed=extension.has_timestamps,
        counted=extension.has_sample_counts,
        lost=extension.lost_sample_count,
        truncated=extension.truncated,
        details=dict(extension.metadata),
        functions=list(map(_encode_function, extension.functions)),
        frames=StoredFrames(
            frames.synthetic_address, frames.function_index, frames.line, frames.address
        ),
        outer_frames=list(extension.outer_frames.items()),
        threads=[
            (pid, tid, StoredThread(thread.name, thread.pid, thread.tid, thread.process))
            for (pid, tid), thread in extension.threads.items()
        ],
        counter_texts=extension.counter_texts,
        mark_texts=list(extension.mark_texts.items()),
    )
    return encode_json(stored)


def decode_extension(data: bytes) -> Extension:
    """Parse `data`, the content of `EXTENSION_FILE`. Raise ValueError if it is invalid."""
    try:
        document = parse_json(data)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    version = convert_document(document, StoredVersion).version
    if version > VERSION:
        raise NewerVersionError(version)
    stored = convert_document(document, StoredExtension)
    _check_extension(stored)
    frames = stored.frames
    return Extension(
        event=stored.event,
        unit=stored.unit,
        period=stored.period,
        estimated=stored.estimated,
        has_timestamps=stored.timed,
        has_sample_counts=stored.counted,
        lost_sample_count=max(0, stored.lost),
        truncated=stored.truncated,
        metadata=stored.details,
        functions=list(map(_decode_function, stored.functions)),
        frames=FrameColumns(frames.at, frames.function, frames.line, frames.address),
        outer_frames=dict(stored.outer_frames),
        threads={
            (pid, tid): Thread(thread.name, thread.pid, thread.tid, thread.process)
            for pid, tid, thread in stored.threads
        },
        counter_texts=stored.counter_texts,
        mark_texts=dict(stored.mark_texts),
    )


def _encode_function(function: Frame) -> StoredFunction:
    # msgspec omits a value only if it is the same object as the default, so normalize each one.
    return StoredFunction(
        name=function.name,
        module=function.module,
        kind=cast(FrameKind, intern(function.kind)),
        inlined=bool(function.inlined),
        named=bool(function.is_symbolized),
        file=function.file,
        identity=int(function.disambiguator),
        spelling=function.raw_name,
    )


def _decode_function(stored: StoredFunction) -> Frame:
    return Frame(
        name=stored.name,
        module=stored.module,
        kind=stored.kind,
        inlined=stored.inlined,
        is_symbolized=stored.named,
        file=stored.file,
        disambiguator=stored.identity,
        raw_name=stored.spelling,
    )


def _check_extension(stored: StoredExtension) -> None:
    """Raise ValueError if a number in `stored` is out of range or refers to a missing entry."""
    if not 0 < stored.period < _PERIOD_LIMIT:
        raise ValueError(f"period must be between 0 and 2**63, got {stored.period}")
    check_integer_range("lost", [stored.lost])
    check_integer_range("functions.identity", [function.identity for function in stored.functions])
    check_integer_range("threads.pid", [thread.pid for _, _, thread in stored.threads])
    check_integer_range("threads.tid", [thread.tid for _, _, thread in stored.threads])
    frames = stored.frames
    check_length("frames.function", frames.function, len(frames.at))
    check_length("frames.line", frames.line, len(frames.at))
    check_length("frames.address", frames.address, len(frames.at))
    check_range("frames.at", frames.at, 0, INTEGER_LIMIT)
    check_indices("frames.function", frames.function, len(stored.functions))
    check_integer_range("frames.line", frames.line)
    check_integer_range("frames.address", frames.address)
    if outer_frames := dict(stored.outer_frames):
        unknown_addresses = set(chain(outer_frames, *outer_frames.values())).difference(frames.at)
        if unknown_addresses:
            raise ValueError(
                f"outer_frames has the address {min(unknown_addresses)}, which is not in frames.at"
            )
