"""The load path: open each input, detect its format, read it, then merge and filter."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import BinaryIO, Literal, NamedTuple

from proftools.analysis.diagnostics import add_quality_notes
from proftools.analysis.filters import (
    Filters,
    apply_filters,
    apply_per_input_filters,
    get_remaining_filters,
)
from proftools.arrays.heap import trim_heap
from proftools.errors import InputError, NotAProfileError, make_open_error
from proftools.model.profile import ProfileData
from proftools.pipeline.applicability import (
    can_honor_inline,
    check_options_apply,
    check_paths_exist,
    make_inline_error,
)
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.registry import InputFormat, detect_format, get_input_format
lazy from proftools.analysis.inlining import remove_inlined_frames
lazy from proftools.analysis.merge import merge_profiles
lazy from proftools.analysis.snapshots import check_addable, remove_inactive_peak
lazy from proftools.analysis.waits import select_wait_event


class NamedStream(NamedTuple):
    """A binary stream, and the name that messages use for it."""

    stream: BinaryIO
    name: str


# After reading this much, the freed buffers would add noticeably to the peak memory of a writer.
_MIN_TRIM_BYTES = 200 << 20

type Path = str | os.PathLike[str]
type Input = Path | BinaryIO | NamedStream
type ProgressCallback = Callable[[int, int | None], None]
type ProgressFactory = Callable[[str], AbstractContextManager[ProgressCallback | None]]


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """How inputs are read and filtered."""

    format: str | None = None
    """The name of the input format. The default is to detect it."""
    read_options: ReadOptions = field(default_factory=ReadOptions)
    """What the user requested. An option that applies to no input is rejected."""
    filters: Filters = field(default_factory=Filters)
    source_view: Literal["lines", "source", "instructions"] | None = None
    """The source-level view that the profile is loaded for. It implies lines and inlined frames."""
    prefer_waits: bool = False
    """Whether the default event is one that has waits, if the input has such an event."""
    show_progress: ProgressFactory = lambda name: nullcontext()
    """Given the name of an input, provides the callback that reports progress in reading it."""

    def resolve_read_options(self) -> ReadOptions:
        """Return `read_options` together with what `filters` and `source_view` require."""
        options = self.read_options
        if self.filters.needs_lines:
            options = options._replace(lines=True)
        if self.filters.time is not None:
            options = options._replace(times=True)
        if self.source_view is not None:
            # Inlined code has both its own line and the line that calls it.
            options = options._replace(lines=True, inline=options.inline is not False)
        if self.source_view == "instructions":
            options = options._replace(addresses=True)
        return options


def add_report_read_options(options: ReadOptions, filters: Filters, *, is_sum: bool) -> ReadOptions:
    """Return `options` with the source lines and inlined frames that an HTML report shows.

    Inlined frames would change what frame `filters` match, and a sum does not track their origin.
    """
    sample_filters = replace(
        filters, event=None, process=None, thread=None, label=None, time=None, relative=False
    )
    return options._replace(lines=True, optional_inline=sample_filters == Filters() and not is_sum)


def load_profile(inputs: Sequence[Input], options: LoadOptions) -> ProfileData:
    """Read `inputs`, and return their filtered sum."""
    return merge_and_filter(list(read_profiles(inputs, options)), options.filters)


def read_profiles(inputs: Sequence[Input], options: LoadOptions) -> Iterator[ProfileData]:
    """Yield each profile among `inputs`, unfiltered. Executables among them serve gmon.out files.

    After the last profile, raises UsageError if a requested option had no effect on any input.
    """
    requested, resolved = options.read_options, options.resolve_read_options()
    check_paths_exist(requested)
    format_names = set()
    is_inline_honored = requested.inline is None
    for profile_input, executable in pair_with_executables(inputs, requested.binary):
        with options.show_progress(_get_input_name(profile_input)) as progress:
            read_options = resolved._replace(binary=executable, progress=progress)
            profile = read_profile(profile_input, options.format, read_options)
        requested = requested._replace(binary=executable or requested.binary)
        format_names.add(profile.format)
        is_inline_honored |= can_honor_inline(profile, inline=bool(requested.inline))
        yield select_wait_event(profile) if options.prefer_waits else profile
    if options.source_view in ("source", "instructions"):
        # An annotation also searches these directories for sources, whatever the format.
        requested = requested._replace(symbol_dirs=(), sysroot=None)
    check_options_apply(
        requested._replace(inline=resolved.inline, lines=resolved.lines), format_names
    )
    if not is_inline_honored:
        raise make_inline_error(format_names, inline=bool(requested.inline))


def read_profile(
    profile_input: Input,
    format_name: str | None = None,
    options: ReadOptions = ReadOptions(),
    name: str | None = None,
) -> ProfileData:
    """Read one input without filtering it. Messages call it `name`, or else by its path."""
    input_format = get_input_format(format_name) if format_name else None
    name = os.fsencode(name or _get_input_name(profile_input)).decode(errors="backslashreplace")
    with ExitStack() as cleanup:
        path = None
        if isinstance(profile_input, NamedStream):
            stream = profile_input.stream
        elif isinstance(profile_input, str | os.PathLike):
            path = os.fspath(profile_input)
            if os.path.isfile(os.path.join(path, "data.0")):
                # perf record --threads writes a directory.
                path = os.path.join(path, "data")
            stream = cleanup.enter_context(_open_input(path))
        else:
            stream = profile_input
        source = InputStream(stream, name, path, options.progress)
        input_format = input_format or _detect_format_or_gmon(source, options)
        profile = replace(input_format.read(source, options), source=name, format=input_format.name)
    if source.position >= _MIN_TRIM_BYTES:
        trim_heap()
    if source.is_truncated:
        profile = profile.with_truncation(
            "the compressed data is truncated; showing what it contains"
        )
    if options.inline is False:
        profile = remove_inlined_frames(profile)
    profile = _select_nonzero_metric(profile)
    return add_quality_notes(profile)


def _get_input_name(profile_input: Input) -> str:
    if isinstance(profile_input, NamedStream):
        return profile_input.name
    return _get_path(profile_input) or "the input"


def _get_path(profile_input: Input) -> str:
    """Return the path of `profile_input`, or an empty string for a stream."""
    return os.fspath(profile_input) if isinstance(profile_input, str | os.PathLike) else ""


def _open_input(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except IsADirectoryError:
        advice = "name a file in it, or use prof-convert DIRECTORY --out-dir OUTPUT"
        raise InputError(f"{path} is a directory; {advice}") from None
    except OSError as error:
        raise make_open_error(path, error) from error


def _detect_format_or_gmon(source: InputStream, options: ReadOptions) -> InputFormat:
    """Detect the format. With an executable, unknown binary data is an old BSD gmon.out."""
    try:
        return detect_format(source)
    except NotAProfileError:
        head = source.peek(32)
        if options.binary and b"\0" in head and not is_executable_header(head):
            return get_input_format("gmon")
        raise


def _select_nonzero_metric(profile: ProfileData) -> ProfileData:
    """If the default metric's total is 0, select the nearest one with cost, preferring its unit."""
    default = profile.metric
    candidates = [index for index, metric in enumerate(profile.metrics) if metric.total]
    if default.total or profile.baseline_index is not None or not candidates:
        return profile
    metric_index = min(
        candidates,
        key=lambda index: (
            profile.metrics[index].unit != default.unit,
            abs(index - profile.metric_index),
        ),
    )
    note = f"the default event, {default.name}, has a total of 0"
    return replace(profile, metric_index=metric_index).with_notes(note)


def is_executable_header(head: bytes) -> bool:
    """Return whether a file that starts with `head` is an ELF file."""
    return head.startswith(b"\x7fELF")


def is_executable_file(path: str) -> bool:
    """Return whether `path` is a regular ELF file. A pipe is not examined, to keep its data."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return is_executable_header(file.read(4))
    return False


def pair_with_executables(
    inputs: Sequence[Input], default_executable: str | None
) -> list[tuple[Input, str | None]]:
    """Pair each profile among `inputs` with its executable, as in `gprof ./app gmon.out`.

    An executable applies to the profiles after it. One in the last position applies to the
    profiles that have none.
    """
    paths = list(map(_get_path, inputs))
    executables = set(filter(is_executable_file, paths))
    if executables.issuperset(paths):
        # Reading an executable as a profile gives the error that says what is missing.
        return [(profile_input, default_executable) for profile_input in inputs]
    executable = paths[-1] if paths[-1] in executables else default_executable
    pairs = []
    for profile_input, path in zip(inputs, paths, strict=True):
        if path in executables:
            executable = path
        else:
            pairs.append((profile_input, executable))
    return pairs


def merge_and_filter(profiles: Sequence[ProfileData], filters: Filters = Filters()) -> ProfileData:
    """Return the sum of one or more `profiles`, with `filters` applied."""
    if len(profiles) == 1:
        return apply_filters(profiles[0], filters)
    terms = [apply_per_input_filters(profile, filters) for profile in profiles]
    for term in terms:
        check_addable(term)
    merged = merge_profiles(list(map(remove_inactive_peak, terms)))
    return apply_filters(merged, get_remaining_filters(merged, filters))
