"""Recording of a command's memory: run a heap profiler, then read its file."""

import os
import shlex
import signal
from dataclasses import replace
from tempfile import TemporaryDirectory

from proftools.analysis.filters.apply import select_event
from proftools.errors import UnsupportedError
from proftools.model.frames import get_base_name
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.record.events import DEFAULT_EVENT
from proftools.record.heap_tracers import trace_heap
from proftools.record.options import RecordOptions
from proftools.record.recorder import RecordResult, check_platform

_SIGNAL_STATUSES = range(129, 128 + signal.NSIG)


def record_memory(options: RecordOptions) -> RecordResult:
    """Record every allocation of the command of `options`."""
    check_platform()
    command = [os.fspath(argument) for argument in options.command]
    program = get_base_name(command[0])
    try:
        with TemporaryDirectory(prefix="proftools-") as directory:
            path, format_name, result = trace_heap(options, directory)
            read_options = ReadOptions(lines=True, inline=options.keeps_inlined_frames)
            profile = read_profile(path, format_name, read_options, program)
    except OSError as error:
        raise UnsupportedError(
            f"cannot record: {error.strerror or error}; set TMPDIR to a writable directory"
        ) from error
    profile = replace(profile, metadata={"program": program, "command": shlex.join(command)})
    if result.status in _SIGNAL_STATUSES:
        profile = profile.with_notes(
            "the program was terminated, so leaked is the memory that was live at that time"
        )
    if any(metric.name == options.event for metric in profile.metrics):
        profile = select_event(profile, options.event)
    elif options.event != DEFAULT_EVENT:
        profile = profile.with_notes(f"DHAT does not measure {options.event}; install heaptrack")
    allocation_count = int(select_event(profile, "allocations").metric.total)
    summary = result.summary._replace(samples=allocation_count)
    return RecordResult(profile, result.status, summary, result.interrupted)
