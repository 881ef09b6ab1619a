"""The public functions: loading, merging, comparing, charting, recording and converting."""

import os
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple, Unpack

lazy from matplotlib.axes import Axes

from proftools import limits
from proftools.analysis.filters import Filters
from proftools.api.comparison import Comparison
from proftools.api.keywords import FilterKeywords, Paths, RecordKeywords
from proftools.api.output import is_binary_stream
from proftools.api.profile import Profile
from proftools.errors import UsageError
from proftools.graph.thresholds import Thresholds
from proftools.model.options import build_options
from proftools.model.profile import ProfileData
from proftools.pipeline.load import (
    LoadOptions,
    Path,
    ProgressCallback,
    load_profile,
    merge_and_filter,
)
from proftools.readers.common.source import ReadOptions
from proftools.writers.chart.options import TrendChartKeywords
lazy from proftools import batch
lazy from proftools.analysis.diff.compare import compare_profiles
lazy from proftools.analysis.diff.significance import DEFAULT_CONFIDENCE
lazy from proftools.pipeline.memory_recording import record_memory
lazy from proftools.record.options import RecordOptions
lazy from proftools.record.recorder import record_profile
lazy from proftools.record.summary import RecordSummary
lazy from proftools.writers.chart import writer as chart_writer

type CaptureSummary = RecordSummary


class Capture(NamedTuple):
    """The result of a recording."""

    profile: Profile
    status: int
    """The exit status of the program."""
    summary: CaptureSummary
    """The elapsed time, the sample counts and the resource usage."""


def load(
    *files: Path | BinaryIO,
    format: str | None = None,
    binary: Path | None = None,
    symbol_dirs: Paths = (),
    sysroot: Path | None = None,
    lines: bool = False,
    addresses: bool = False,
    inline: bool | None = None,
    debuginfod: bool = False,
    **filters: Unpack[FilterKeywords],
) -> Profile:
    """Read `files`, which are paths or binary streams, sum them, and apply `filters`."""
    filter_options = build_options(Filters, filters, "load")
    if not files:
        raise UsageError("load requires at least one file")
    for file in files:
        if not isinstance(file, str | os.PathLike) and not is_binary_stream(file):
            raise UsageError(
                "load takes paths, or streams opened with 'rb', each as one argument; "
                f"got {type(file).__name__}"
            )
    read_options = _build_read_options(binary, symbol_dirs, sysroot)._replace(
        lines=lines, addresses=addresses, inline=inline, debuginfod=debuginfod
    )
    options = LoadOptions(format=format, read_options=read_options, filters=filter_options)
    return Profile(load_profile(files, options))


def merge(*profiles: Profile) -> Profile:
    """Return the sum of `profiles`, whose units must be compatible."""
    if not profiles:
        raise UsageError("merge requires at least one profile")
    return Profile(merge_and_filter([_require_profile(profile, "merge") for profile in profiles]))


def diff(
    before: Profile | Iterable[Profile],
    after: Profile | Iterable[Profile],
    *,
    normalize: bool = False,
    strip_hex: bool = False,
    exact_names: bool = False,
    confidence: float | None = None,
    period: float | None = None,
    paired: bool = False,
    **filters: Unpack[FilterKeywords],
) -> Comparison:
    """Compare `before` with `after`, each a profile or several runs, with prof-diff's flags."""
    result = compare_profiles(
        _require_runs(before),
        _require_runs(after),
        filters=build_options(Filters, filters, "diff"),
        normalize=normalize,
        strip_hex=strip_hex,
        exact_names=exact_names,
        confidence=DEFAULT_CONFIDENCE if confidence is None else confidence,
        period=period,
        paired=paired,
    )
    return Comparison(result)


def trend_chart(
    profiles: Iterable[Profile], ax: Axes | None = None, **options: Unpack[TrendChartKeywords]
) -> Axes:
    """Draw the top functions across `profiles` on `ax`, or on a new figure, and return the Axes."""
    return chart_writer.trend_chart(profiles, ax=ax, **options)


def capture(command: Sequence[Path] = (), **options: Unpack[RecordKeywords]) -> Capture:
    """Run and record `command`, or record the running processes `pids`, as prof-record does."""
    record_options = build_options(RecordOptions, {"command": command, **options}, "capture")
    record = record_memory if record_options.memory else record_profile
    result = record(record_options)
    return Capture(Profile(result.profile), result.status, result.summary)


def convert(
    inputs: Paths,
    out_dir: Path,
    to: str | Sequence[str] = "flame",
    *,
    format: str | None = None,
    node_threshold: float | None = None,
    edge_threshold: float | None = None,
    binary: Path | None = None,
    symbol_dirs: Paths = (),
    sysroot: Path | None = None,
    lines: bool = False,
    inline: bool | None = None,
    debuginfod: bool = False,
    merge: bool = False,
    allow_partial: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    unpack_limit: int = limits.MAX_EXTRACTED_BYTES,
    progress: ProgressCallback | None = None,
    **filters: Unpack[FilterKeywords],
) -> batch.BatchSummary:
    """Convert the files, directories and archives `inputs` to the formats `to` in `out_dir`."""
    return batch.convert(
        inputs,
        out_dir,
        to,
        format=format,
        options=_build_read_options(binary, symbol_dirs, sysroot)._replace(
            lines=lines, inline=inline, debuginfod=debuginfod
        ),
        filters=build_options(Filters, filters, "convert"),
        thresholds=Thresholds(node_threshold, edge_threshold),
        merge=merge,
        allow_partial=allow_partial,
        jobs=jobs,
        scheduler=scheduler,
        unpack_limit=unpack_limit,
        progress=progress,
    )


def _require_profile(value: object, function_name: str) -> ProfileData:
    """Return the data of `value`: a `Profile`, or the sum from `batch.merge_inputs`."""
    if isinstance(value, Profile):
        return value.data
    if isinstance(value, ProfileData):
        return value
    raise UsageError(
        f"{function_name} takes profiles, got {type(value).__name__}; load each with proftools.load"
    )


def _require_runs(value: object) -> ProfileData | Iterable[ProfileData]:
    """Return the data of `value`, which is one side of a comparison."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return (_require_profile(run, "diff") for run in value)
    return _require_profile(value, "diff")


def _build_read_options(
    binary: Path | None, symbol_dirs: Paths, sysroot: Path | None
) -> ReadOptions:
    directories = [symbol_dirs] if isinstance(symbol_dirs, str | os.PathLike) else symbol_dirs
    return ReadOptions(
        binary=None if binary is None else os.fspath(binary),
        symbol_dirs=tuple(os.fspath(directory) for directory in directories),
        sysroot=None if sysroot is None else os.fspath(sysroot),
    )
