"""The keyword arguments of the API, for type checkers and editors.

Each TypedDict mirrors the fields of options dataclasses, which hold the defaults and the
documentation. A test keeps the two in agreement.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict

from proftools.pipeline.load import Path
from proftools.writers.chart.options import FlameKeywords, RankedChartKeywords
lazy from proftools.analysis.filters.time_range import TimeSpec

type Patterns = str | Sequence[str] | None
type Identifiers = str | int | Sequence[str | int] | None
type TimeRange = TimeSpec | None


class FilterKeywords(TypedDict, total=False):
    """The fields of `Filters`."""

    event: str | None
    focus: Patterns
    ignore: Patterns
    hide: Patterns
    show: Patterns
    show_from: Patterns
    prune_from: Patterns
    root: Patterns
    leaf: Patterns
    depth: int | None
    path: Patterns
    process: Identifiers
    thread: Identifiers
    label: Patterns
    time: TimeRange
    only: Literal["user", "kernel"] | None
    fold_recursion: bool
    fold_direct: bool
    group_by: str | None
    count_samples: bool
    relative: bool


class AnnotateKeywords(TypedDict, total=False):
    """The fields of `AnnotateOptions` that say where files are searched."""

    source_dirs: Sequence[str]
    symbol_dirs: Sequence[str]
    sysroot: str | None
    input_paths: Sequence[str]


class RecordKeywords(TypedDict, total=False):
    """The fields of `RecordOptions`, apart from the command."""

    pids: Sequence[int]
    system: bool
    cgroup: Path | None
    duration: float | None
    frequency: int | None
    event: str
    period: int | None
    inline: bool | None
    memory: bool
    wall: bool
    call_graph: Literal["dwarf", "fp"]
    stack_bytes: int | None
    environment: Mapping[str, str] | None


class DotKeywords(TypedDict, total=False):
    """The fields of `DotStyle`."""

    colour_map: str
    skew: float
    colour_by_self: bool
    strip: bool
    full_names: bool
    show_samples: bool
    node_labels: Sequence[str]
    time_format: str | None


class FoldedKeywords(TypedDict, total=False):
    """The fields of `FoldedOptions`."""

    pid: bool
    tid: bool
    kernel: bool
    jit: bool
    addresses: bool
    lines: bool


class ChartKeywords(RankedChartKeywords, FlameKeywords, total=False):
    """The keyword arguments of any chart of one profile."""


class CommonOutputKeywords(ChartKeywords, DotKeywords, FoldedKeywords, total=False):
    """The options of the writers that take both a profile and a comparison."""

    image: Literal["svg", "png", "pdf", "ps"]
    dpi: float


class ProfileOutputKeywords(CommonOutputKeywords, AnnotateKeywords, total=False):
    """The options of every writer of a profile. A writer rejects those of the others."""

    kind: str
    redact: bool
    source: bool
    instructions: bool


class ComparisonOutputKeywords(CommonOutputKeywords, total=False):
    """The options of every writer of a comparison. A writer rejects those of the others."""

    tolerance: float
    only: Literal["slower", "faster"] | None
    hide_noise: bool


type Paths = Path | Iterable[Path]
