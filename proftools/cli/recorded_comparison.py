"""Recording two commands alternately, for prof-diff to compare."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
lazy import glob
lazy import tempfile

from proftools.analysis.diff.significance import DEFAULT_CONFIDENCE
from proftools.cli.comparison import SIDES, load_comparison
from proftools.cli.console import Console
from proftools.cli.inputs import build_filters
from proftools.cli.parser import Parser, parse_positive_integer
from proftools.errors import InputError, OptionError, OutputError, UsageError
from proftools.pipeline.destination import make_write_error
from proftools.pipeline.save import OutputSpec, save_output
from proftools.writers.options import SyscapOptions
from proftools.writers.registry import get_output_format
lazy from proftools.analysis.diff.compare import validate_test_options
lazy from proftools.analysis.diff.result import Diff
lazy from proftools.record.linux import procfs
lazy from proftools.record.options import RecordOptions
lazy from proftools.record.recorder import check_platform, record_profile

_DEFAULT_RUN_COUNT = 10
_RECORDING_OPTIONS = ("repeat", "keep_captures", "frequency", "wall")


def add_recording_flags(parser: Parser) -> None:
    """Add the flags that record the runs of a comparison to `parser`."""
    add = parser.add_argument_group(
        "recording", "CMD is split like shell words, and is run without a shell."
    ).add_argument
    for side in SIDES:
        add(f"--{side}-command", metavar="CMD", help=f"record this command as the runs {side}")
    add(
        "--repeat",
        type=parse_positive_integer,
        metavar="N",
        help=f"record each command N times, alternately (default: {_DEFAULT_RUN_COUNT})",
    )
    add("--keep-captures", metavar="DIR", help="keep the recordings in this directory")
    add(
        "-F",
        "--frequency",
        type=parse_positive_integer,
        metavar="HZ",
        help="the samples per second (default: that of prof-record)",
    )
    add("--wall", action="store_true", help="sample elapsed time, which includes waiting")


def load_or_record_comparison(args: Namespace, console: Console) -> Diff:
    """Compare the commands of `args` if there are any, and otherwise its files."""
    if args.before_command is None and args.after_command is None:
        for option in _RECORDING_OPTIONS:
            if getattr(args, option):
                raise OptionError(option, "requires --before-command and --after-command")
        return load_comparison(args, console)
    options_by_side = _build_record_options(args)
    run_count = args.repeat or _DEFAULT_RUN_COUNT
    with _open_capture_directory(args.keep_captures) as directory:
        paths = _record_alternately(options_by_side, run_count, directory, console)
        file_args = Namespace(**vars(args), **paths)
        if run_count > 1:
            file_args.paired = True
        return load_comparison(file_args, console, use_base_names=not args.keep_captures)


def _build_record_options(args: Namespace) -> dict[str, RecordOptions]:
    """Return the options for each side. Invalid flags raise now, before any time is spent."""
    if args.files or any(side in args for side in SIDES):
        raise UsageError("profiles cannot be compared with commands; give only one of the two")
    for option in ("format", "binary", "sysroot", "symbol_dirs", "period"):
        if getattr(args, option, None):
            raise OptionError(option, "does not apply to recorded commands; omit it")
    if getattr(args, "fail_on", None) == "calls":
        raise OptionError("fail_on", "calls needs call counts, which a recording lacks")
    build_filters(args)
    validate_test_options(getattr(args, "confidence", DEFAULT_CONFIDENCE), None)
    commands = {}
    for side in SIDES:
        text = getattr(args, f"{side}_command") or ""
        try:
            commands[side] = shlex.split(text)
        except ValueError as error:
            raise OptionError(
                f"{side}_command", f"cannot be split into words ({error}), got {text!r}"
            ) from None
        if not commands[side]:
            raise OptionError(f"{side}_command", "must name a program; give both commands")
    check_platform()
    environment = procfs.read_initial_environment() or dict(os.environ)
    return {
        side: RecordOptions(
            command=command, frequency=args.frequency, wall=args.wall, environment=environment
        )
        for side, command in commands.items()
    }


@contextmanager
def _open_capture_directory(path: str | None) -> Iterator[str]:
    """Provide the directory `path`, which must hold no earlier runs, or else a temporary one."""
    if not path:
        with tempfile.TemporaryDirectory(prefix="prof-diff-") as directory:
            yield directory
        return
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise make_write_error(path, error) from error
    for side in SIDES:
        if names := sorted(glob.glob(f"{side}-*.syscap", root_dir=path)):
            raise OutputError(
                f"{path} already contains {names[0]}; delete the earlier runs, "
                "or choose another directory with --keep-captures"
            )
    yield path


def _record_alternately(
    options_by_side: dict[str, RecordOptions], run_count: int, directory: str, console: Console
) -> dict[str, list[str]]:
    """Record `run_count` runs of each side into `directory`, and return their paths by side."""
    spec = OutputSpec(format=get_output_format("syscap"), options=SyscapOptions(redact=False))
    paths: dict[str, list[str]] = {side: [] for side in SIDES}
    with console.show_progress("recording", "pair") as report_progress:
        for run_number in range(1, run_count + 1):
            # Reversing every other pair cancels linear drift and any advantage of running second.
            for side in SIDES if run_number % 2 else reversed(SIDES):
                options = options_by_side[side]
                with _redirect_standard_streams():
                    result = record_profile(options, adopt_orphans=True)
                if result.interrupted:
                    raise KeyboardInterrupt
                if result.status:
                    raise InputError(
                        f"--{side}-command ({options.command[0]}) exited with status "
                        f"{result.status} in run {run_number} of {run_count}; fix it and try again"
                    )
                if not result.summary.samples:
                    raise InputError(
                        f"--{side}-command ({options.command[0]}) gave no samples in run "
                        f"{run_number}; run it for longer, raise -F, or use --wall"
                    )
                console.print_notes(f"{side}-{run_number}: {note}" for note in result.profile.notes)
                paths[side].append(os.path.join(directory, f"{side}-{run_number}.syscap"))
                save_output(result.profile, paths[side][-1], spec)
            report_progress(run_number, run_count)
    return paths


@contextmanager
def _redirect_standard_streams() -> Iterator[None]:
    """Give every run the same empty input, and keep its output out of the comparison's."""
    with ExitStack() as restore, open(os.devnull, "rb") as empty_input:
        for source, target in ((empty_input.fileno(), 0), (2, 1)):
            saved_descriptor = os.dup(target)
            restore.callback(os.close, saved_descriptor)
            restore.callback(os.dup2, saved_descriptor, target)
            os.dup2(source, target)
        yield
