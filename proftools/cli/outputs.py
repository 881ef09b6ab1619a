"""The output flags, and writing to the file or standard output that they select."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO

from proftools.cli.console import Console
from proftools.cli.inputs import enlarge_pipe_buffer
from proftools.cli.parser import Parser, parse_percentage
from proftools.errors import OptionError, OutputError, UsageError
from proftools.graph.thresholds import Thresholds
from proftools.model.options import list_option_names
from proftools.pipeline.destination import make_write_error, open_atomic, open_in_place
from proftools.pipeline.existing_files import check_replaceable
from proftools.pipeline.save import OutputSpec, save_output, write_output
from proftools.writers.registry import OutputFormat, Subject, find_output_format, get_output_format

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1


def add_output_flags(parser: Parser, output_help: str) -> None:
    """Add `-o`, which `output_help` describes, and the thresholds to `parser`."""
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help=output_help)
    add(
        "-n",
        "--node-thres",
        dest="node_threshold",
        type=parse_percentage,
        metavar="PERCENT",
        help="omit the functions below this percentage of the total",
    )
    add(
        "-e",
        "--edge-thres",
        dest="edge_threshold",
        type=parse_percentage,
        metavar="PERCENT",
        help="omit the calls below this percentage of the total",
    )


def build_thresholds(args: Namespace) -> Thresholds:
    """Return the thresholds that `-n` and `-e` set."""
    return Thresholds(args.node_threshold, args.edge_threshold)


def choose_format(
    args: Namespace, default: str, subject: Subject = Subject.PROFILE, preferred: str = "flame"
) -> OutputFormat:
    """Return the format that the suffix of `-o` selects, or else the one called `default`."""
    if is_file_output(args) and (match := find_output_format(args.output, subject, preferred)):
        return match
    return get_output_format(default, subject)


def build_spec(
    args: Namespace,
    output_format: OutputFormat,
    keywords: Mapping[str, Any] = frozendict(),
    subject: Subject = Subject.PROFILE,
    image_format: str | None = None,
) -> OutputSpec:
    """Describe an output whose writer options are `keywords`. Reject those that have no effect."""
    options_type = output_format.get_writer(subject).get_options_type()
    reject_options(set(keywords) - set(list_option_names(options_type)), output_format)
    return OutputSpec(
        format=output_format,
        subject=subject,
        options=options_type(**keywords),
        thresholds=build_thresholds(args),
        image_format=image_format,
    )


def reject_options(names: set[str] | Mapping[str, Any], output_format: OutputFormat) -> None:
    """Raise OptionError if there are `names`, which have no effect on `output_format`."""
    if names:
        raise OptionError(min(names), f"does not apply to {output_format.name} output; omit it")


def is_file_output(args: Namespace) -> bool:
    """Return whether `-o` names a file. Raises UsageError if that file is also an input."""
    if args.output in (None, "-"):
        return False
    if os.path.isfile(args.output):
        output_status = os.stat(args.output)
        if any(os.path.samestat(status, output_status) for status in _iterate_input_status(args)):
            raise UsageError(f"{args.output} is also an input; choose another name with -o")
    return True


def _iterate_input_status(args: Namespace) -> Iterator[os.stat_result]:
    """Yield the status of each file that is read, including a redirected standard input."""
    option_paths = [getattr(args, name, None) for name in ("binary", "nameattr")]
    paths = [path for name in ("files", "before", "after") for path in getattr(args, name, ())]
    for path in [*(paths or ["-"]), *option_paths]:
        if path is not None:
            with suppress(OSError):
                yield os.stat(_STDIN_DESCRIPTOR if path == "-" else path)


def check_output(args: Namespace, output_format: OutputFormat) -> None:
    """Raise an error if `-o` names a file that `output_format` must not replace."""
    if is_file_output(args):
        check_replaceable(args.output, output_format)


def check_terminal_output(output_format: OutputFormat) -> None:
    """Raise OutputError if `output_format` is binary and standard output is a terminal."""
    if output_format.is_binary and sys.stdout.isatty():
        raise OutputError(f"{output_format.name} output is binary; name a file with -o, or pipe it")


def emit_output(value: object, spec: OutputSpec, args: Namespace, console: Console) -> None:
    """Write `value` to the file of `-o` or to standard output, and print the writer's notes."""
    if is_file_output(args):
        notes = save_output(value, args.output, spec)
    else:
        check_terminal_output(spec.format)
        if spec.format.is_image:
            spec = replace(spec, image_format="svg")
        with _open_standard_output() as out:
            notes = write_output(value, out, spec)
    console.print_notes(notes)


@contextmanager
def open_text_output(args: Namespace) -> Iterator[BinaryIO]:
    """Open the file of `-o`, or standard output, for text that is in no output format."""
    if is_file_output(args):
        check_replaceable(args.output, None)
        with open_atomic(args.output) as out:
            yield out
    else:
        with _open_standard_output() as out:
            yield out


@contextmanager
def _open_standard_output() -> Iterator[BinaryIO]:
    try:
        enlarge_pipe_buffer(_STDOUT_DESCRIPTOR)
        with open_in_place(_STDOUT_DESCRIPTOR) as out:
            yield out
    except BrokenPipeError:
        raise
    except OSError as error:
        raise make_write_error("to standard output", error) from error
