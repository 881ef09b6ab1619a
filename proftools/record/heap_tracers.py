"""Running a command under heaptrack or, without it, under Valgrind's DHAT."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from proftools.errors import UnsupportedError
from proftools.record.options import LaunchError, RecordOptions
from proftools.record.process.child import ChildProcess
from proftools.record.process.signals import SignalForwarder, block_sigchld, catch_signals
from proftools.record.summary import RecordSummary, ResourceUsage

_POLL_SECONDS = 0.02
_BLOCK_BYTES = 512
_MAX_SCRIPT_BYTES = 1 << 16
# Valgrind's maximum. DHAT's default is 12 frames.
_MAX_DHAT_FRAMES = 500


class _Heaptrack(NamedTuple):
    """The paths of the two parts of heaptrack that its launcher script connects."""

    preload_library: str
    interpreter: str


class CommandResult(NamedTuple):
    """How a command ended."""

    pid: int
    status: int
    summary: RecordSummary
    interrupted: bool


class HeapTrace(NamedTuple):
    """The file that a heap profiler wrote, and the result of the command."""

    path: str
    format: str
    result: CommandResult


def trace_heap(options: RecordOptions, directory: str) -> HeapTrace:
    """Run the command of `options` under a heap profiler that writes into `directory`."""
    if heaptrack := _find_heaptrack():
        return _run_heaptrack(heaptrack, options, directory)
    if valgrind := shutil.which("valgrind"):
        return _run_dhat(valgrind, options, directory)
    raise UnsupportedError(
        "recording memory needs heaptrack or valgrind, and neither is installed; install the "
        "package heaptrack, or see which code touches new memory with: prof-record -e page-faults"
    )


def _find_heaptrack() -> _Heaptrack | None:
    """Locate the parts of heaptrack, whose relative directories are stated in its script.

    The script itself would write to the command's standard output, open a window, swallow
    signals, and wait forever for a statically linked program.
    """
    script_path = shutil.which("heaptrack")
    if script_path is None:
        return None
    script_path = os.path.realpath(script_path)
    with open(script_path, "rb") as script:
        text = os.fsdecode(script.read(_MAX_SCRIPT_BYTES))
    directories = dict(re.findall(r'(?m)^(LIB|LIBEXEC)_REL_PATH="(.*)"', text))
    paths = [
        os.path.normpath(os.path.join(os.path.dirname(script_path), directories.get(key, ""), name))
        for key, name in (("LIB", "libheaptrack_preload.so"), ("LIBEXEC", "heaptrack_interpret"))
    ]
    return _Heaptrack(*paths) if all(map(os.path.isfile, paths)) else None


def _run_heaptrack(heaptrack: _Heaptrack, options: RecordOptions, directory: str) -> HeapTrace:
    pipe_path, output_path = (os.path.join(directory, name) for name in ("pipe", "heaptrack"))
    os.mkfifo(pipe_path)
    environment = {
        os.fsdecode(name): os.fsdecode(value) for name, value in _get_environment(options).items()
    }
    preloads = filter(None, (heaptrack.preload_library, environment.get("LD_PRELOAD")))
    environment |= {"LD_PRELOAD": ":".join(preloads), "DUMP_HEAPTRACK_OUTPUT": pipe_path}
    # This descriptor is a writer, so the interpreter sees the end only after it is closed.
    with open(pipe_path, "r+b", buffering=0) as keep_open:
        with open(pipe_path, "rb") as pipe, open(output_path, "wb") as output:
            # In its own session, the interpreter is not terminated by Ctrl-C.
            interpreter = subprocess.Popen(
                [heaptrack.interpreter],
                stdin=pipe,
                stdout=output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            command = [os.fspath(argument) for argument in options.command]
            result = _run_command(command, environment, options.duration)
        finally:
            keep_open.close()
            with catch_signals(lambda _: None):
                interpreter.wait()
    if interpreter.returncode:
        raise UnsupportedError(
            f"heaptrack_interpret ended with status {interpreter.returncode}; "
            f"check the free space in {os.path.dirname(directory)}, or run heaptrack itself"
        )
    with open(output_path, "rb") as output:
        if output.read(2) != b"v ":
            raise UnsupportedError(
                f"heaptrack recorded nothing of {command[0]}, which was killed early, is "
                "statically linked or is set-user-ID; use prof-record -e page-faults instead"
            )
    return HeapTrace(output_path, "heaptrack", result)


def _run_dhat(valgrind: str, options: RecordOptions, directory: str) -> HeapTrace:
    arguments = [os.fspath(argument) for argument in options.command]
    program = arguments[0]
    environment = _get_environment(options)
    if not shutil.which(program, path=os.pathsep.join(os.get_exec_path(environment))):
        raise LaunchError(f"cannot run {program}; check that it names an executable file", 127)
    # Each forked process writes its own file, with its id in place of %p.
    output_pattern = os.path.join(directory.replace("%", "%%"), "%p")
    flags = ["-q", "--tool=dhat", f"--num-callers={_MAX_DHAT_FRAMES}", "--fullpath-after="]
    command = [valgrind, *flags, f"--dhat-out-file={output_pattern}", "--"]
    result = _run_command([*command, *arguments], environment, options.duration)
    output_path = os.path.join(directory, str(result.pid))
    if not os.path.isfile(output_path):
        raise UnsupportedError(
            f"DHAT wrote no profile of {program}, which ended with status {result.status}; "
            "name the program itself instead of a script that executes it"
        )
    return HeapTrace(output_path, "dhat", result)


def _get_environment(options: RecordOptions) -> Mapping[str, str]:
    return os.environ if options.environment is None else options.environment


def _run_command(
    command: Sequence[str], environment: Mapping[str, str], duration: float | None
) -> CommandResult:
    """Run `command`, forward signals to it, and send it SIGTERM after `duration` seconds."""
    caught: deque[int] = deque()
    with ExitStack() as cleanup:
        child = cleanup.enter_context(closing(ChildProcess(command, environment)))
        cleanup.enter_context(block_sigchld())
        cleanup.enter_context(catch_signals(caught.append))
        forwarder = cleanup.enter_context(closing(SignalForwarder(child)))
        start_time = time.monotonic()
        child.release()
        while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            with suppress(ProcessLookupError):
                forwarder.forward_signals(caught)
            if duration is not None and time.monotonic() - start_time >= duration:
                child.send_signal(signal.SIGTERM)
                duration = None
            time.sleep(_POLL_SECONDS)
        elapsed = time.monotonic() - start_time
        status, rusage = child.wait()
    usage = ResourceUsage(
        user=rusage.ru_utime,
        system=rusage.ru_stime,
        context_switches=rusage.ru_nvcsw + rusage.ru_nivcsw,
        page_faults=rusage.ru_minflt + rusage.ru_majflt,
        peak_memory=None,
        read_bytes=rusage.ru_inblock * _BLOCK_BYTES,
        written_bytes=rusage.ru_oublock * _BLOCK_BYTES,
    )
    summary = RecordSummary(elapsed, usage, samples=0, lost=0, hardware={})
    return CommandResult(child.pid, status, summary, child.is_interrupted)
