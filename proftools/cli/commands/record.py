"""prof-record: record a program or running processes."""

import os
import signal
import sys
from argparse import (
    REMAINDER,
    Action,
    ArgumentError,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from proftools.analysis.diagnostics import add_quality_notes
from proftools.cli.console import Console
from proftools.cli.outputs import add_output_flags
from proftools.cli.parser import Parser, parse_percentage, parse_positive_integer
from proftools.cli.recording_output import (
    DEFAULT_OUTPUT_STEM,
    build_stale_run_notes,
    expand_runs,
    save_recording,
    validate_output,
)
from proftools.model.options import select_options
from proftools.record.events import DEFAULT_EVENT
from proftools.record.linux import procfs
from proftools.record.options import (
    DEFAULT_FREQUENCY,
    DEFAULT_STACK_BYTES,
    LaunchError,
    RecordOptions,
)
from proftools.record.recorder import check_platform, record_profile
from proftools.writers.registry import OutputFormat, list_output_formats
lazy from proftools.pipeline.memory_recording import record_memory
lazy from proftools.record.polling import pending_calls
lazy from proftools.record.process.signals import catch_signals


class _RecordParser(Parser):
    def parse_arguments(self, argv: Sequence[str]) -> Namespace:
        """Parse `argv`, whose options end at the name of the program."""
        args = self.parse_args(argv)
        if args.command[:1] == ["--"]:
            del args.command[0]
        return args


class _EventAction(Action):
    """Stores an event name. `-e` is also the edge threshold, and no event name is a number."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None
    ) -> None:
        if flag == "-e" and not value[:1].isalpha():
            try:
                args.edge_threshold = parse_percentage(value)
            except ArgumentTypeError as error:
                raise ArgumentError(None, f"argument -e: {error}") from None
        elif args.event not in (DEFAULT_EVENT, value):
            raise ArgumentError(self, f"a recording has one event, got {args.event} and {value}")
        else:
            args.event = value


def _parse_process_ids(text: str) -> list[int]:
    return [parse_positive_integer(field) for field in text.split(",")]


def build_parser() -> Parser:
    """Return the parser of prof-record's arguments. Each `dest` is a field of `RecordOptions`."""
    parser = _RecordParser(
        "prof-record",
        "Record where a program spends its time. The program needs no special build.",
        """
        prof-record -- ./app args
        prof-record -o flame.svg -- ./app
        prof-record --wall -o waits.html -- ./app
        prof-record --memory -o heap.html -- ./app
        prof-record -e page-faults -- ./app
        prof-record --repeat 5 -o before.syscap -- ./app
        prof-record -p 4120 --duration 10
        """,
    )
    parser.usage = "prof-record [options] -- PROGRAM [ARG...]\n       prof-record [options] -p PID"
    parser.add_argument(
        "command", nargs=REMAINDER, metavar="PROGRAM", help="the program to run, and its arguments"
    )
    add = parser.add_argument_group("target").add_argument
    add(
        "-p",
        "--pid",
        dest="pids",
        type=_parse_process_ids,
        action="extend",
        default=[],
        metavar="PID",
        help="record a running process (repeatable, or separated by commas)",
    )
    add("-a", "--all-cpus", dest="system", action="store_true", help="record the entire system")
    add("--cgroup", metavar="DIR", help="record the processes of a cgroup")
    add(
        "--duration",
        type=float,
        metavar="SECONDS",
        help="stop after this time; a PROGRAM is sent SIGTERM",
    )
    add(
        "--repeat",
        type=parse_positive_integer,
        metavar="N",
        help="run PROGRAM N times, and write one numbered file per run: capture-1.syscap",
    )
    # The resolve handler lets --event take -e from --edge-thres.
    add = parser.add_argument_group("sampling", conflict_handler="resolve").add_argument
    add_output_flags(
        parser,
        f"the output file; its suffix selects the format (default: {DEFAULT_OUTPUT_STEM}.syscap)",
    )
    add("--wall", action="store_true", help="sample elapsed time, which includes waiting")
    add(
        "--memory",
        action="store_true",
        help="trace every heap allocation with heaptrack, or else with Valgrind's DHAT; "
        f"-e then selects the event to show, and the default output is {DEFAULT_OUTPUT_STEM}.pb.gz",
    )
    add(
        "-F",
        "--frequency",
        type=parse_positive_integer,
        metavar="HZ",
        help=f"the samples per second (default: {DEFAULT_FREQUENCY})",
    )
    add(
        "-e",
        "--event",
        action=_EventAction,
        default=DEFAULT_EVENT,
        help="the software or hardware event to sample, as perf names it, such as page-faults "
        f"or cycles (default: {DEFAULT_EVENT}); -e with a number means --edge-thres",
    )
    add(
        "-c",
        "--period",
        type=parse_positive_integer,
        metavar="N",
        help="take a sample every N events, for an event that is not a clock",
    )
    add(
        "--inline",
        action=BooleanOptionalAction,
        help="give inlined functions frames of their own (the default, except with --memory), "
        "or count them in their callers",
    )
    add(
        "--call-graph",
        choices=("dwarf", "fp"),
        default="dwarf",
        help="unwind with DWARF information or follow frame pointers (default: dwarf)",
    )
    add(
        "--stack-size",
        dest="stack_bytes",
        type=parse_positive_integer,
        metavar="BYTES",
        help=f"the bytes of each stack to copy for unwinding (default: {DEFAULT_STACK_BYTES})",
    )
    format_names = list_output_formats()
    parser.add_argument(
        "--to",
        choices=format_names,
        metavar="FORMAT",
        help=f"the output format: {', '.join(format_names)} (default: that of the suffix of -o)",
    )
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Record and write the profile, and return the exit status of the program."""
    if sys.stderr is None:
        # print would fall back to standard output, which belongs to the program.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    check_platform()
    environment = procfs.read_initial_environment() or dict(os.environ)
    options = select_options(RecordOptions, {**vars(args), "environment": environment})
    runs = expand_runs(args)
    output_formats = [validate_output(run_args) for run_args in runs]
    for run_number, (run_args, output_format) in enumerate(
        zip(runs, output_formats, strict=True), 1
    ):
        status = _record_run(options, output_format, run_args, console)
        if status:
            if run_number < len(runs):
                console.print_message(
                    f"stopped after run {run_number} of {len(runs)}, which ended with "
                    f"status {status}"
                )
            return status
    console.print_notes(build_stale_run_notes(args))
    return 0


def _record_run(
    options: RecordOptions, output_format: OutputFormat, args: Namespace, console: Console
) -> int:
    """Record once, write `args.output`, and return the exit status of the program."""
    try:
        if options.memory:
            result = record_memory(options)
        else:
            result = record_profile(options, adopt_orphans=True)
    except LaunchError as error:
        console.print_message(str(error))
        return error.status
    # A second Ctrl-C must not discard the recording.
    with catch_signals(lambda _: None):
        save_result = save_recording(result, output_format, args, console)
    console.print_notes(add_quality_notes(result.profile).notes)
    if not args.quiet:
        # After SIGHUP there is no terminal to write to.
        with suppress(OSError):
            lines = result.summary.format_lines(result.profile.metrics if options.memory else ())
            print(*lines, sep="\n", file=sys.stderr)
    if not (args.quiet and save_result.is_written):
        console.print_message(save_result.message)
    _finish_pending_calls(console)
    if result.interrupted:
        # A shell leaves a loop or a script only if its child was killed by SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return result.status


def _finish_pending_calls(console: Console) -> None:
    """Wait for the system calls that ptrace is still completing for the recorded process."""
    if pending_calls.has_pending_calls():
        with catch_signals(lambda _: pending_calls.cancel_pending_calls()):
            console.print_message(
                "waiting for a blocked system call of the recorded process to return; "
                "Ctrl-C makes it return a short count"
            )
            pending_calls.wait_for_pending_calls()
