"""The entry point of the recorder. This module can be imported on any operating system."""

import os
import struct
import sys
from contextlib import ExitStack
from typing import NamedTuple

from proftools.errors import UnsupportedError
from proftools.model.profile import ProfileData
from proftools.record.options import RecordOptions
from proftools.record.summary import RecordSummary
lazy from proftools.record.process.child import ChildProcess
lazy from proftools.record.session import RecordingSession


class RecordResult(NamedTuple):
    profile: ProfileData
    status: int
    """The command's exit status, 128 + N if signal N ended it, or 0 without a command."""
    summary: RecordSummary
    interrupted: bool = False
    """Whether SIGINT terminated the command."""


def check_platform() -> None:
    """Raise UnsupportedError unless this is x86-64 or AArch64 Linux with /proc mounted."""
    machine = os.uname().machine if hasattr(os, "uname") else "this machine"
    if sys.platform != "linux" or machine not in ("x86_64", "aarch64") or struct.calcsize("P") != 8:
        raise UnsupportedError(
            f"recording needs Linux on x86_64 or aarch64, not {sys.platform} on {machine}; "
            "record with the system's own profiler, and convert its output"
        )
    if not os.path.exists("/proc/self/stat"):
        raise UnsupportedError("recording needs the /proc file system; mount it")


def record_profile(options: RecordOptions, *, adopt_orphans: bool = False) -> RecordResult:
    """Record the target of `options` until it exits or the duration expires.

    In the main thread, signals such as SIGINT are forwarded to the command. Without a command they
    end the recording. Set `adopt_orphans` only if this process starts no other children.
    """
    check_platform()
    try:
        return _run_session(options, adopt_orphans)
    except OSError as error:
        raise UnsupportedError(
            f"cannot record: {error.strerror or error}; check the limits that ulimit -a shows"
        ) from error


def _run_session(options: RecordOptions, adopt_orphans: bool) -> RecordResult:
    """Fork the command of `options`, if there is one, and run a RecordingSession."""
    with ExitStack() as cleanup:
        child = None
        if options.command:
            # Fork before this process changes its state or imports more modules.
            environment = os.environ if options.environment is None else options.environment
            child = ChildProcess([os.fspath(argument) for argument in options.command], environment)
            cleanup.callback(child.close)
        session = RecordingSession(options, child, cleanup, adopt_orphans)
        profile, status, summary = session.run()
        return RecordResult(profile, status, summary, child is not None and child.is_interrupted)
