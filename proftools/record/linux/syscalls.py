"""System calls that Python does not wrap."""

import ctypes
import os
import struct
from contextlib import suppress

from proftools.record.linux.syscall_numbers import SYSCALL_NUMBERS

GETSOCKOPT = SYSCALL_NUMBERS["getsockopt"]
PTRACE = SYSCALL_NUMBERS["ptrace"]
PRCTL = SYSCALL_NUMBERS["prctl"]
PERF_EVENT_OPEN = SYSCALL_NUMBERS["perf_event_open"]
PIDFD_OPEN = SYSCALL_NUMBERS["pidfd_open"]
PIDFD_GETFD = SYSCALL_NUMBERS["pidfd_getfd"]
GET_ROBUST_LIST = SYSCALL_NUMBERS["get_robust_list"]
SCHED_SETATTR = SYSCALL_NUMBERS["sched_setattr"]

# size, policy, flags, nice, priority, runtime, deadline, period
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_MIN_TIMESLICE_NS = 100_000

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def invoke_syscall(number: int, *arguments: int | ctypes.Array[ctypes.c_char]) -> int:
    """Invoke system call `number` with `arguments`. Raise OSError if it fails."""
    # ctypes passes an untyped integer as 32 bits, leaving the rest of the register undefined.
    values = [
        ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments
    ]
    result: int = _syscall(ctypes.c_long(number), *values)
    if result == -1:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def open_pidfd(pid: int) -> int:
    """Call pidfd_open(2). `os.pidfd_open` is missing if Python was built with old headers."""
    return invoke_syscall(PIDFD_OPEN, pid, 0)


def get_robust_list(tid: int) -> int:
    """Return the address of the robust futex list of thread `tid`, or 0. Raises OSError."""
    head, size = ctypes.create_string_buffer(8), ctypes.create_string_buffer(8)
    invoke_syscall(GET_ROBUST_LIST, tid, head, size)
    return int.from_bytes(head.raw, "little")


def request_short_timeslice() -> None:
    """Make the calling thread run sooner after a wakeup, without a larger share of the CPU.

    This needs no privilege, and has no effect before Linux 6.12.
    """
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            fields = (
                os.SCHED_OTHER,
                0,
                os.getpriority(os.PRIO_PROCESS, 0),
                0,
                _MIN_TIMESLICE_NS,
                0,
                0,
            )
            attr = ctypes.create_string_buffer(_SCHED_ATTR.pack(_SCHED_ATTR.size, *fields))
            invoke_syscall(SCHED_SETATTR, 0, attr, 0)
