"""The output of prof-record: validated before a run that may be hard to repeat, and never lost."""

import errno
import os
import stat
import sys
from argparse import Namespace
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from proftools.cli.console import Console
from proftools.cli.outputs import (
    build_thresholds,
    check_terminal_output,
    choose_format,
    emit_output,
)
from proftools.errors import OutputError, ProftoolsError, UsageError
from proftools.model.memory import is_memory_metric
from proftools.pipeline.destination import make_write_error, open_atomic
from proftools.pipeline.existing_files import check_replaceable
from proftools.pipeline.save import OutputSpec, save_output
from proftools.record.recorder import RecordResult
from proftools.writers.options import SyscapOptions
from proftools.writers.registry import OutputFormat, get_output_format, list_output_formats

DEFAULT_OUTPUT_STEM = "capture"
_MIN_BLOCKED_SECONDS = 0.1
# A capture is private to its owner, and --annotate needs its paths.
_CAPTURE_OPTIONS = SyscapOptions(redact=False)


class SaveResult(NamedTuple):
    """A line that says what was done with a recording, and whether a file was written."""

    message: str
    is_written: bool


class _DryRun(Exception):
    """Raised to leave `open_atomic` without replacing the file."""


def expand_runs(args: Namespace) -> list[Namespace]:
    """Return the arguments of each run. With `args.repeat`, their output paths are numbered."""
    if args.output is None:
        default_format = get_output_format(args.to or _get_capture_format(args))
        args.output = DEFAULT_OUTPUT_STEM + default_format.suffixes[0]
    if args.repeat is None:
        return [args]
    if not args.command:
        raise UsageError("--repeat requires a PROGRAM to run; name one after --")
    is_special_file = os.path.exists(args.output) and not os.path.isfile(args.output)
    if args.output == "-" or is_special_file or not os.path.basename(args.output):
        raise UsageError(f"--repeat cannot number the output '{args.output}'; name a file with -o")
    return [
        Namespace(**{**vars(args), "output": _format_run_path(args.output, run_number)})
        for run_number in range(1, args.repeat + 1)
    ]


def _get_capture_format(args: Namespace) -> str:
    """Return the format that keeps all of a recording. A syscap file has only one event."""
    return "pprof" if args.memory else "syscap"


def _format_run_path(path: str, run_number: int) -> str:
    """Insert `run_number` before the format suffix of `path`: `cpu-2.pb.gz` for `cpu.pb.gz`."""
    suffixes = [
        suffix
        for name in list_output_formats()
        for suffix in get_output_format(name).suffixes
        if path.lower().endswith(suffix)
    ]
    stem_length = len(path) - len(max([os.path.splitext(path)[1], *suffixes], key=len))
    return f"{path[:stem_length]}-{run_number}{path[stem_length:]}"


def build_stale_run_notes(args: Namespace) -> list[str]:
    """Return a note if an earlier series left more numbered files than `args.repeat` replaced."""
    if args.repeat is None:
        return []
    next_path = _format_run_path(args.output, args.repeat + 1)
    if not os.path.exists(next_path):
        return []
    return [f"{next_path} and any higher numbers are from an earlier series; do not mix them in"]


def validate_output(args: Namespace) -> OutputFormat:
    """Return the output format, or raise an error now if the output could not be written later."""
    if args.output == "-" and args.command:
        raise UsageError("standard output belongs to the program; name a file with -o")
    # Neither the program nor a file among its arguments may be overwritten.
    args.files = args.command
    output_format = choose_format(args, _get_capture_format(args))
    if args.to:
        output_format = get_output_format(args.to)
    if args.memory and output_format.name == "syscap":
        raise UsageError("a syscap file cannot hold the events of --memory; write FILE.pb.gz")
    if args.output == "-":
        if sys.stdout is None:
            raise OutputError("standard output is closed; name a file with -o")
        check_terminal_output(output_format)
    elif os.path.exists(args.output) and not os.path.isfile(args.output):
        # Opening and closing a pipe as a test would end its reader's input.
        if os.path.isdir(args.output) or not os.access(args.output, os.W_OK):
            raise OutputError(f"cannot write {args.output}; name a file with -o")
    elif not os.path.basename(args.output):
        raise OutputError(f"cannot write '{args.output}'; name a file with -o")
    else:
        try:
            _check_rename_allowed(args.output)
            check_replaceable(args.output, output_format)
            with suppress(_DryRun), open_atomic(args.output):
                raise _DryRun
        except OSError as error:
            raise make_write_error(args.output, error) from error
    return output_format


def _check_rename_allowed(path: str) -> None:
    """Raise the errors that would otherwise appear only when the file at `path` is replaced."""
    try:
        file_status = os.stat(path)
    except FileNotFoundError:
        return
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            if os.path.samestat(file_status, os.fstat(descriptor)):
                raise UsageError(f"{path} is in use as a standard stream; name another with -o")
    directory_status = os.stat(os.path.dirname(os.path.realpath(path)))
    owners = (0, file_status.st_uid, directory_status.st_uid)
    if directory_status.st_mode & stat.S_ISVTX and os.geteuid() not in owners:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))


def save_recording(
    result: RecordResult, output_format: OutputFormat, args: Namespace, console: Console
) -> SaveResult:
    """Write `result` to `args.output`, and keep an existing file there as `NAME.old`."""
    output_exists = os.path.isfile(args.output)
    is_capture = output_format.name == "syscap"
    is_empty = not (result.summary.samples or is_memory_metric(result.profile.metric))
    if is_empty and (output_exists or not is_capture):
        advice = _get_sampling_advice(result, args)
        message = f"no samples, so {args.output} was not written; {advice}"
        return SaveResult(message, is_written=False)
    spec = OutputSpec(
        format=output_format,
        options=_CAPTURE_OPTIONS if is_capture else None,
        thresholds=build_thresholds(args),
    )
    backup_path = None
    try:
        if output_exists:
            backup_path = _rename_previous_output(args.output)
        emit_output(result.profile, spec, args, console)
    except BrokenPipeError:
        raise
    except (ProftoolsError, OSError) as error:
        if backup_path:
            os.replace(backup_path, os.path.realpath(args.output))
        cause = make_write_error(args.output, error) if isinstance(error, OSError) else error
        raise _save_fallback_capture(result, cause) from error
    message = f"wrote {'standard output' if args.output == '-' else args.output}"
    if backup_path:
        message += f"; the previous one is now {backup_path}"
    return SaveResult(message, is_written=True)


def _get_sampling_advice(result: RecordResult, args: Namespace) -> str:
    """Return the next step after a recording without samples."""
    summary = result.summary
    if summary.lost:
        advice = (
            "raise -c" if result.profile.metric.unit == "events" else "lower -F or --stack-size"
        )
        return f"all {summary.lost:,} were lost, so {advice}"
    if result.profile.metric.unit == "events":
        return "record a longer run, or lower -c"
    supports_wall = not (args.wall or args.system or args.cgroup)
    is_blocked = summary.usage.user + summary.usage.system < summary.elapsed / 2
    if supports_wall and is_blocked and summary.elapsed >= _MIN_BLOCKED_SECONDS:
        return f"the program was blocked for most of {summary.elapsed:.1f} s, so use --wall"
    return "record a longer run, or raise -F"


def _rename_previous_output(path: str) -> str:
    """Rename the file at `path` to `NAME.old`, and return that path."""
    target = os.path.realpath(path) if os.path.islink(path) else path
    backup_path = f"{target}.old"
    try:
        os.rename(target, backup_path)
    except OSError as error:
        raise make_write_error(backup_path, error) from error
    return backup_path


def _save_fallback_capture(result: RecordResult, error: ProftoolsError) -> ProftoolsError:
    """Save `result` as a capture after `error` in its output. Return the error to report."""
    spec = OutputSpec(format=get_output_format("syscap"), options=_CAPTURE_OPTIONS)
    if is_memory_metric(result.profile.metric):
        spec = OutputSpec(format=get_output_format("pprof"))
    for directory in ("", os.environ.get("TMPDIR") or "/tmp"):
        path = _find_unused_path(os.path.join(directory, "rescued"), spec.format.suffixes[0])
        with suppress(ProftoolsError, OSError):
            save_output(result.profile, path, spec)
            return OutputError(f"{error} (the recording is in {path})")
    return error


def _find_unused_path(stem: str, suffix: str) -> str:
    """Return the first of `STEM.SUFFIX`, `STEM2.SUFFIX` and so on that does not exist."""
    paths = (f"{stem}{number if number > 1 else ''}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))
