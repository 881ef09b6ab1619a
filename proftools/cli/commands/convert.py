"""prof-convert: convert one profile, or the profiles in directories and archives."""

import os
from argparse import Namespace
from contextlib import suppress
from typing import Any
lazy import logging

from proftools import limits
from proftools.analysis.diagnostics import get_missing_lines_notes
from proftools.cli.console import Console
from proftools.cli.inputs import (
    add_input_flags,
    build_filters,
    build_read_options,
    load_inputs,
    print_other_events,
)
from proftools.cli.outputs import (
    add_output_flags,
    build_spec,
    build_thresholds,
    check_output,
    emit_output,
)
from proftools.cli.parser import Parser, parse_positive_integer
from proftools.errors import InputError, OptionError, UsageError
from proftools.model.profile import ProfileData
from proftools.pipeline.load import add_report_read_options
from proftools.pipeline.save import OutputSpec, writes_all_events
from proftools.readers.common.source import ReadOptions
from proftools.writers.registry import (
    OutputFormat,
    find_output_format,
    get_output_format,
    list_output_formats,
)
lazy from proftools import batch
lazy from proftools.batch.running_total import PARTIAL_SUM_ERROR

_GIB = 1 << 30


def build_parser() -> Parser:
    """Return the parser of prof-convert's arguments."""
    parser = Parser(
        "prof-convert",
        "Convert a profile to any format, or directories and archives to a linked site.",
        """
        prof-convert perf.data -o report.html
        prof-convert gmon.out --binary ./app --to graph -o graph.svg
        prof-convert captures/ nightly.tar.gz --to graph,flame,html --out-dir site/
        prof-convert captures/ --merge -o all.pb.gz
        """,
    )
    parser.add_argument(
        "--to",
        metavar="FORMAT",
        help=f"the output format: {', '.join(list_output_formats())}; --out-dir takes several, "
        "separated by commas (default: that of the suffix of -o, or flame with --out-dir)",
    )
    parser.add_argument(
        "--lines", action="store_true", help="look up source lines, even in a large capture"
    )
    add = parser.add_argument_group("HTML report").add_argument
    add("--source", action="store_true", help="embed the source files that have cost")
    add(
        "--source-dir",
        dest="source_dirs",
        action="append",
        metavar="DIR",
        help="with --source, search this directory for source files; repeatable",
    )
    add(
        "--asm",
        dest="instructions",
        action="store_true",
        help="embed the instructions of the heaviest functions",
    )
    add = parser.add_argument_group("batch conversion").add_argument
    add("--out-dir", metavar="DIR", help="convert each capture in the inputs into this directory")
    add("--merge", action="store_true", help="sum all captures into one profile")
    add(
        "--allow-partial",
        action="store_true",
        help="with --merge, write the sum even if some inputs fail",
    )
    add(
        "-j",
        "--jobs",
        type=parse_positive_integer,
        metavar="N",
        help="the number of worker processes (default: one per core)",
    )
    add("--scheduler", metavar="ADDRESS", help="run the jobs on this Dask cluster")
    add(
        "--unpack-limit",
        type=parse_positive_integer,
        metavar="GIB",
        help="the maximum extracted size of an archive "
        f"(default: {limits.MAX_EXTRACTED_BYTES // _GIB})",
    )
    add_output_flags(parser, "the output file; without --to, its suffix selects the format")
    add_input_flags(parser)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Convert the inputs, and return 1 if any of a batch failed."""
    if args.scheduler:
        # Dask logs a traceback for each lost connection, which the command reports in one line.
        logging.disable()
    if args.allow_partial and not args.merge:
        raise UsageError("--allow-partial requires --merge")
    if args.out_dir is not None:
        if keywords := _get_code_keywords(args):
            raise OptionError(min(keywords), "applies to a single report; use -o, not --out-dir")
        return _convert_to_directory(args, console)
    if "," in (args.to or ""):
        raise UsageError(f"several formats ({args.to}) require --out-dir")
    output_format = get_output_format(args.to) if args.to else find_output_format(args.output or "")
    if output_format is None:
        raise UsageError(
            "name a format with --to, a file such as x.svg with -o, or a directory with --out-dir"
        )
    read_options = build_read_options(args)._replace(
        lines=args.lines, quick_lines=output_format.stores_lines, times=output_format.uses_times
    )
    if output_format.name == "html":
        is_sum = args.merge or len(args.files) > 1
        read_options = add_report_read_options(read_options, build_filters(args), is_sum=is_sum)
        read_options = read_options._replace(addresses=args.instructions)
    spec = _build_output_spec(args, output_format)
    if args.merge:
        return _convert_sum(spec, read_options, args, console)
    if args.scheduler or args.jobs or args.unpack_limit:
        raise UsageError("-j, --scheduler and --unpack-limit require --out-dir or --merge")
    profile = load_inputs(args, console, read_options, list_other_events=False)
    _print_omissions(profile, spec, args, console)
    emit_output(profile, spec, args, console)
    return 0


def _print_omissions(
    profile: ProfileData, spec: OutputSpec, args: Namespace, console: Console
) -> None:
    """Print notes on the events and the requested source lines that the output lacks."""
    if not writes_all_events(profile, spec):
        print_other_events(profile, args, console)
    console.print_notes(get_missing_lines_notes(profile, args.lines))


def _get_code_keywords(args: Namespace) -> dict[str, Any]:
    """Return the writer options in `args` that embed code in a report."""
    names = ("source", "source_dirs", "instructions")
    return {name: value for name in names if (value := getattr(args, name))}


def _build_output_spec(args: Namespace, output_format: OutputFormat) -> OutputSpec:
    keywords = _get_code_keywords(args)
    if keywords and output_format.name == "html":
        read_options = build_read_options(args)
        keywords.update(
            symbol_dirs=read_options.symbol_dirs,
            sysroot=read_options.sysroot,
            input_paths=args.files,
        )
    return build_spec(args, output_format, keywords)


def _get_unpack_limit(args: Namespace) -> int:
    return args.unpack_limit * _GIB if args.unpack_limit else limits.MAX_EXTRACTED_BYTES


def _convert_to_directory(args: Namespace, console: Console) -> int:
    if args.output or not args.out_dir:
        raise UsageError("name either a file with -o or a directory with --out-dir")
    with console.show_progress("converting", unit=" files") as progress:
        summary = batch.convert(
            args.files,
            args.out_dir,
            args.to or "flame",
            format=args.format,
            options=build_read_options(args)._replace(lines=args.lines),
            filters=build_filters(args),
            thresholds=build_thresholds(args),
            merge=args.merge,
            allow_partial=args.allow_partial,
            jobs=args.jobs,
            scheduler=args.scheduler,
            unpack_limit=_get_unpack_limit(args),
            progress=progress,
        )
    index_path = os.path.join(args.out_dir, "index.html")
    return _report_summary(summary, f"{summary}; see {index_path}", console)


def _convert_sum(
    spec: OutputSpec, read_options: ReadOptions, args: Namespace, console: Console
) -> int:
    check_output(args, spec.format)
    with console.show_progress("merging", unit=" files") as progress:
        profile, summary = batch.merge_inputs(
            args.files,
            format=args.format,
            options=read_options,
            filters=build_filters(args),
            jobs=args.jobs,
            scheduler=args.scheduler,
            unpack_limit=_get_unpack_limit(args),
            progress=progress,
            output_path=args.output,
        )
    if summary.failures and not args.allow_partial:
        _print_failures(summary, console)
        raise InputError(PARTIAL_SUM_ERROR)
    console.print_notes(profile.notes)
    _print_omissions(profile, spec, args, console)
    # A reader that closes the pipe early must not hide the failures.
    with suppress(BrokenPipeError):
        emit_output(profile, spec, args, console)
    return _report_summary(summary, str(summary), console)


def _print_failures(summary: batch.BatchSummary, console: Console) -> None:
    for failure in summary.failures:
        console.print_message(failure.reason or failure.input)


def _report_summary(summary: batch.BatchSummary, message: str, console: Console) -> int:
    """Print the failures of `summary` and `message`, and return the exit status."""
    _print_failures(summary, console)
    if summary.failures or not console.quiet:
        console.print_message(message)
    return 1 if summary.failures else 0
