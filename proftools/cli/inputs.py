"""The input and filter flags, and loading the profiles that they describe."""

import sys
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal
lazy import fcntl

from proftools.analysis.diagnostics import build_other_events_notes
from proftools.analysis.filters import Filters
from proftools.analysis.filters.options import GROUPINGS, PRIVILEGE_LEVELS
from proftools.cli.console import Console
from proftools.cli.parser import Parser
from proftools.errors import UsageError
from proftools.model.options import select_options
from proftools.model.profile import ProfileData
from proftools.pipeline.load import Input, LoadOptions, NamedStream, load_profile, read_profiles
from proftools.readers.common.source import ReadOptions
from proftools.readers.registry import list_input_formats

_PIPE_BUFFER_BYTES = 1 << 20
_REPEATABLE_FILTERS = (
    (("--focus",), "REGEX", "keep the samples that have a matching frame"),
    (("--ignore",), "REGEX", "drop the samples that have a matching frame"),
    (("--hide",), "REGEX", "remove matching frames, and move their cost to their callers"),
    (("--show",), "REGEX", "remove all frames that do not match"),
    (("--show-from",), "REGEX", "start each stack at its outermost matching frame"),
    (("--prune-from",), "REGEX", "end each stack at its innermost matching frame"),
    (("-z", "--root"), "GLOB", "keep this function and its descendants"),
    (("-l", "--leaf"), "GLOB", "keep this function and its ancestors"),
    (("-p", "--path"), "PREFIX", "keep the functions whose file or module has this prefix"),
    (("--process",), "PID|NAME", "keep the samples of this process"),
    (("--thread",), "TID|NAME", "keep the samples of this thread"),
    (("--label",), "KEY=VALUE", "keep the samples that have this pprof label"),
)


def add_input_flags(
    parser: Parser, files_help: str = "the profiles to sum (default: standard input)"
) -> None:
    """Add the input files, the flags that control reading, and the filters to `parser`."""
    parser.add_argument("files", nargs="*", metavar="FILE", help=files_help)
    add = parser.add_argument_group("input").add_argument
    add(
        "-f",
        "--format",
        metavar="NAME",
        help=f"the input format: {', '.join(list_input_formats())} (default: detect it)",
    )
    add("--binary", metavar="FILE", help="the executable that wrote a gmon.out")
    add(
        "--symbol-dir",
        dest="symbol_dirs",
        action="append",
        default=[],
        metavar="DIR",
        help="search this directory for binaries and debug files (repeatable)",
    )
    add("--sysroot", metavar="DIR", help="a copy of the recording machine's file system")
    add(
        "--debuginfod",
        action="store_true",
        help="download missing binaries and debug files from the servers in DEBUGINFOD_URLS",
    )
    add(
        "--inline",
        action=BooleanOptionalAction,
        help="show inlined functions as frames, or count them in the function that contains them "
        "(default: as recorded, and shown for perf's DWARF stacks)",
    )
    _add_filter_flags(parser)


def _add_filter_flags(parser: Parser) -> None:
    add = parser.add_argument_group(
        "filters", "REGEX is searched in function names, modules and source files."
    ).add_argument
    for flags, metavar, help_text in _REPEATABLE_FILTERS:
        add(*flags, action="append", metavar=metavar, help=help_text)
    add("--depth", type=int, metavar="N", help="keep N levels below --root or above --leaf")
    add(
        "--time",
        metavar="START-END",
        help="keep this range, counted from the first sample: 1.5-3, 200ms- or 10%%-50%%",
    )
    add("--event", "--event-filter", metavar="NAME", help="select the event to show")
    add("--only", choices=PRIVILEGE_LEVELS, help="keep the samples taken in user or kernel mode")
    add("--fold-recursion", action="store_true", help="show each function once in a stack")
    add("--fold-direct", action="store_true", help="collapse only direct recursion")
    add(
        "--group-by",
        metavar="UNIT",
        help=f"aggregate by {', '.join(GROUPINGS)}, or split by label:KEY (default: function)",
    )
    add("--count-samples", action="store_true", help="weigh each sample as 1, not by its period")
    add("--relative", action="store_true", help="make percentages relative to the filtered total")


def build_filters(args: Namespace) -> Filters:
    """Return the filters that `args` set."""
    return select_options(Filters, vars(args))


def build_read_options(args: Namespace) -> ReadOptions:
    """Return the read options that the flags of `add_input_flags` set."""
    return ReadOptions(
        binary=args.binary,
        symbol_dirs=tuple(args.symbol_dirs),
        sysroot=args.sysroot,
        debuginfod=args.debuginfod,
        inline=args.inline,
    )


def load_inputs(
    args: Namespace,
    console: Console,
    read_options: ReadOptions | None = None,
    source_view: Literal["lines", "source", "instructions"] | None = None,
    *,
    prefer_waits: bool = False,
    list_other_events: bool = True,
) -> ProfileData:
    """Return the filtered sum of `args.files`, and print its notes.

    `read_options` replaces `build_read_options(args)` for a command that sets further fields.
    """
    options = _build_load_options(args, console, read_options, source_view)
    with _open_inputs(args, console) as inputs:
        profile = load_profile(inputs, replace(options, prefer_waits=prefer_waits))
    console.print_notes(profile.notes)
    if list_other_events:
        print_other_events(profile, args, console)
    return profile


def read_inputs(args: Namespace, console: Console) -> Iterator[ProfileData]:
    """Yield each profile of `args.files`, unfiltered."""
    with _open_inputs(args, console) as inputs:
        yield from read_profiles(inputs, _build_load_options(args, console))


def print_other_events(profile: ProfileData, args: Namespace, console: Console) -> None:
    """Name the events of `profile` that are not shown, unless the user selected one."""
    if not args.event:
        console.print_notes(build_other_events_notes(profile))


def _build_load_options(
    args: Namespace,
    console: Console,
    read_options: ReadOptions | None = None,
    source_view: Literal["lines", "source", "instructions"] | None = None,
) -> LoadOptions:
    return LoadOptions(
        format=args.format,
        read_options=read_options or build_read_options(args),
        filters=build_filters(args),
        source_view=source_view,
        show_progress=console.show_progress,
    )


@contextmanager
def _open_inputs(args: Namespace, console: Console) -> Iterator[list[Input]]:
    """Provide `args.files`, with standard input in place of `-` or of an empty list."""
    paths = args.files or ["-"]
    if paths.count("-") > 1:
        raise UsageError("standard input can be read only once; name a file for the other profile")
    if "-" not in paths:
        yield paths
        return
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(f"no input; name a file or pipe one in, or see {console.command} --help")
    # Unbuffered, because a thread that waits on a buffered stream would block the exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
        enlarge_pipe_buffer(stream.fileno())
        yield [NamedStream(stream, "standard input") if path == "-" else path for path in paths]


def enlarge_pipe_buffer(descriptor: int) -> None:
    """Enlarge the buffer if `descriptor` is a pipe, which reduces context switches."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)
