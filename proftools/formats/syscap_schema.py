"""The stored keys of the syscap extension. `syscap_extension` documents their meaning.

The structs' field names, order and defaults are part of users' files. A new key must be optional,
and any other change requires a new version, with structs beside these.
"""

from collections.abc import Sequence

from msgspec import Struct

from proftools.formats.typed_json import Number
from proftools.model.frames import FrameKind
from proftools.model.units import Unit


class StoredVersion(Struct):
    """The only key that every version has."""

    version: int


class StoredFunction(Struct, omit_defaults=True):
    """The stored form of a `Frame` without a line and an address."""

    name: str
    module: str | None = None
    kind: FrameKind = "native"
    inlined: bool = False
    named: bool = True
    file: str | None = None
    identity: int = 0
    spelling: str | None = None


class StoredFrames(Struct):
    """The stored form of `FrameColumns`."""

    at: Sequence[int]
    function: Sequence[int]
    line: Sequence[int | None]
    address: Sequence[int | None]


class StoredThread(Struct, omit_defaults=True):
    """The stored form of a `Thread`."""

    name: str | None = None
    pid: int | None = None
    tid: int | None = None
    process: str | None = None


class StoredExtension(Struct, kw_only=True):
    """Version 1 of the document. Mappings with integer keys are stored as lists of entries."""

    version: int
    event: str
    unit: Unit | None
    period: Number
    estimated: bool
    timed: bool
    counted: bool
    lost: int
    truncated: bool = False
    details: dict[str, str]
    functions: Sequence[StoredFunction]
    frames: StoredFrames
    outer_frames: Sequence[tuple[int, Sequence[int]]]
    threads: Sequence[tuple[int, int, StoredThread]]
    counter_texts: Sequence[tuple[str, str, str]]
    mark_texts: Sequence[tuple[int, tuple[str, str, str]]]
