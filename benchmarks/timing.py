"""Timing shell commands: whole-process wall time, CPU time and peak memory."""

import os
import signal
import statistics
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# A command that takes longer than this is run only once.
_SINGLE_RUN_SECONDS = 8


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    timed_out: bool = False
    """The command reached the timeout, so it would have taken longer than `seconds`."""

    def format_usage(self) -> str:
        """Return the wall time, the CPU time and the peak memory as text."""
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def time_command(command: str, directory: Path, timeout: float) -> Timing | None:
    """Time `command` in `directory` for up to `timeout` seconds. Return None if it fails."""
    start = time.perf_counter()
    process = subprocess.Popen(
        # Without field separators, a path in a variable may hold spaces.
        ["bash", "-o", "pipefail", "-c", f"IFS=; {command}"],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    watchdog = threading.Timer(timeout, _kill_process_group, [process.pid])
    watchdog.start()
    try:
        # WNOWAIT leaves the shell unreaped, so its pid cannot be reused before the kill.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - start
    finally:
        watchdog.cancel()
        watchdog.join()
        _kill_process_group(process.pid)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if seconds >= timeout:
        return Timing(timeout, 0, 0, timed_out=True)
    # A peer may leave the end of its input unread, and its producer then dies of SIGPIPE.
    if process.returncode not in (0, 128 + signal.SIGPIPE):
        return None
    return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def _kill_process_group(group_id: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGKILL)


def time_interleaved(
    commands: list[str], directory: Path, run_count: int, timeout: float
) -> list[Timing | None]:
    """Return the median timing of each of `commands`. They alternate, so load affects all alike."""
    timings: list[list[Timing | None]] = [[] for _ in commands]
    for _ in range(run_count):
        for command, command_timings in zip(commands, timings, strict=True):
            if all(
                timing and timing.seconds < _SINGLE_RUN_SECONDS and not timing.timed_out
                for timing in command_timings
            ):
                command_timings.append(time_command(command, directory, timeout))
    return list(map(_compute_median, timings))


def _compute_median(timings: list[Timing | None]) -> Timing | None:
    if not timings[-1] or timings[-1].timed_out:
        return timings[-1]
    seconds, cpu_seconds, megabytes, _ = zip(*filter(None, timings), strict=True)
    return Timing(statistics.median(seconds), statistics.median(cpu_seconds), max(megabytes))
