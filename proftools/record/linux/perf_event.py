"""Event attributes and targets for perf_event_open(2)."""

import ctypes
import struct
import time
from enum import IntFlag
from typing import NamedTuple

from proftools.record.linux.syscalls import PERF_EVENT_OPEN, invoke_syscall

CPU_CLOCK, CONTEXT_SWITCHES, DUMMY = 0, 3, 9
READ_TIMES, READ_LOST = 0b11, 1 << 4
IOCTL_ENABLE, IOCTL_DISABLE, IOCTL_SET_OUTPUT = 0x2400, 0x2401, 0x2405
IOCTL_ID = 0x80082407

_FLAG_PID_CGROUP, _FLAG_FD_CLOEXEC = 4, 8
_ATTR_STRUCT = struct.Struct("<IIQQQQQIIQQQQIi")


class AttrFlag(IntFlag):
    """The bit fields of struct perf_event_attr."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HYPERVISOR = 1 << 6
    EXCLUDE_IDLE = 1 << 7
    MMAP = 1 << 8
    COMM = 1 << 9
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21
    EXCLUDE_CALLCHAIN_USER = 1 << 22
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26


# Recent kernels deny an unprivileged user who excludes the kernel but not its callchains.
USER_ONLY = (
    AttrFlag.EXCLUDE_KERNEL | AttrFlag.EXCLUDE_HYPERVISOR | AttrFlag.EXCLUDE_CALLCHAIN_KERNEL
)


class PerfEventAttr(NamedTuple):
    """The fields of struct perf_event_attr that the recorder sets."""

    type: int
    config: int
    flags: AttrFlag
    period: int = 0
    sample_type: int = 0
    read_format: int = 0
    watermark: int = 0
    register_mask: int = 0
    stack_bytes: int = 0

    def pack(self) -> bytes:
        """Serialize the struct, with timestamps on the monotonic clock."""
        head = (
            self.type,
            _ATTR_STRUCT.size,
            self.config,
            self.period,
            self.sample_type,
            self.read_format,
        )
        tail = (self.register_mask, self.stack_bytes, time.CLOCK_MONOTONIC)
        return _ATTR_STRUCT.pack(
            *head, self.flags | AttrFlag.USE_CLOCKID, self.watermark, 0, 0, 0, 0, *tail
        )


class PerfEventTarget(NamedTuple):
    """What an event monitors: `id` is a thread id, a cgroup's descriptor, or -1 for all."""

    id: int
    is_cgroup: bool = False

    @property
    def is_thread(self) -> bool:
        return self.id >= 0 and not self.is_cgroup


ALL_PROCESSES = PerfEventTarget(-1)
CALLING_THREAD = PerfEventTarget(0)
ANY_CPU = -1


def open_event(attr: PerfEventAttr, target: PerfEventTarget, cpu: int) -> int:
    """Open the event `attr` for `target` on `cpu`, and return its descriptor."""
    flags = _FLAG_FD_CLOEXEC | (_FLAG_PID_CGROUP if target.is_cgroup else 0)
    packed = ctypes.create_string_buffer(attr.pack())
    return invoke_syscall(PERF_EVENT_OPEN, packed, target.id, cpu, -1, flags)
