"""Classification of a blocked thread's system call by what it waits for."""

import os
from collections.abc import Sequence
from contextlib import suppress

from proftools.model.waits import WaitReason
from proftools.record.linux import procfs, syscalls
from proftools.record.linux.syscall_numbers import SYSCALL_NAMES
from proftools.record.polling.descriptors import UINT32_MASK, Descriptor, FileType

_NO_SYSCALL = -1
# The system calls that can block, by what determines their reason.
_SYSCALLS_BY_REASON = frozendict(
    {
        WaitReason.LOCK: ("semop", "fcntl", "flock", "semtimedop", "futex_waitv", "futex_wait"),
        WaitReason.SLEEP: (
            "pause", "nanosleep", "rt_sigtimedwait", "rt_sigsuspend", "clock_nanosleep"
        ),
        WaitReason.CHILD: ("clone", "vfork", "wait4", "waitid", "clone3"),
        WaitReason.PIPE_OR_SOCKET: (
            "connect", "accept", "sendto", "recvfrom", "sendmsg", "recvmsg", "epoll_wait",
            "epoll_pwait", "accept4", "recvmmsg", "sendmmsg", "epoll_pwait2",
        ),
        WaitReason.DISK: (
            "msync", "fsync", "fdatasync", "ftruncate", "sync", "io_getevents", "getdents64",
            "sync_file_range", "fallocate", "syncfs", "copy_file_range",
        ),
    }
)  # fmt: skip
_REASON_BY_SYSCALL = frozendict(
    {name: reason for reason, names in _SYSCALLS_BY_REASON.items() for name in names}
)
# The first argument of these is a descriptor.
_TRANSFER_SYSCALLS = (
    "read", "write", "pread64", "pwrite64", "readv", "writev", "sendfile", "splice", "preadv",
    "pwritev", "preadv2", "pwritev2",
)  # fmt: skip
_COUNT_ARGUMENT_BY_SYSCALL = frozendict(poll=1, ppoll=1, select=0, pselect6=0)
_REASON_BY_FILE_TYPE = frozendict(
    {
        FileType.REGULAR: WaitReason.DISK,
        FileType.PIPE: WaitReason.PIPE_OR_SOCKET,
        FileType.STREAM_SOCKET: WaitReason.PIPE_OR_SOCKET,
        FileType.TERMINAL: WaitReason.TERMINAL,
    }
)
_FUTEX_PRIVATE_FLAG = 128
# The size of glibc's struct pthread, rounded up.
_THREAD_DESCRIPTOR_BYTES = 2560
# The value of its field joinstate, in recent versions, is one of a few small constants.
_MAX_JOIN_STATE = 3


def classify_wait(pid: int, tid: int, syscall_line: bytes) -> WaitReason:
    """Return what thread `tid` of `pid` waits for, given its /proc/PID/syscall line."""
    number, *arguments = (int(field, 0) for field in syscall_line.split())
    with suppress(OSError):
        # A 32-bit program numbers its system calls differently.
        if number != _NO_SYSCALL and not procfs.is_32_bit(tid):
            reason = _classify_syscall(pid, tid, SYSCALL_NAMES.get(number, ""), arguments)
            if reason != WaitReason.OTHER:
                return reason
    # An uninterruptible sleep is a major page fault or a file system operation.
    stat = procfs.read_stat(pid, tid)
    return WaitReason.DISK if stat and stat.state == "D" else WaitReason.OTHER


def _classify_syscall(pid: int, tid: int, name: str, arguments: Sequence[int]) -> WaitReason:
    if name == "restart_syscall":
        name = _identify_restarted_syscall(tid)
    if name == "futex":
        return WaitReason.CHILD if _is_join(pid, tid, arguments) else WaitReason.LOCK
    if name in _TRANSFER_SYSCALLS:
        file_type = Descriptor(tid, arguments[0]).get_type()
        if file_type in _REASON_BY_FILE_TYPE:
            return _REASON_BY_FILE_TYPE[file_type]
        target = os.readlink(f"/proc/{tid}/fd/{arguments[0] & UINT32_MASK}")
        if target.startswith(("socket:", "anon_inode:[eventfd]")):
            return WaitReason.PIPE_OR_SOCKET
        return WaitReason.SLEEP if target == "anon_inode:[timerfd]" else WaitReason.OTHER
    if name in _COUNT_ARGUMENT_BY_SYSCALL:
        descriptor_count = arguments[_COUNT_ARGUMENT_BY_SYSCALL[name]] & UINT32_MASK
        return WaitReason.PIPE_OR_SOCKET if descriptor_count else WaitReason.SLEEP
    return _REASON_BY_SYSCALL.get(name, WaitReason.OTHER)


def _identify_restarted_syscall(tid: int) -> str:
    """Return the call that thread `tid` has resumed after a stop, or "" if it is unknown.

    The kernel resumes futex, poll and the sleep calls in restart_syscall, with their arguments.
    """
    kernel_function = procfs.read_file(f"/proc/{tid}/wchan").decode()
    if kernel_function in ("", "0"):
        return ""
    return next((name for name in ("futex", "poll") if name in kernel_function), "nanosleep")


def _is_join(pid: int, tid: int, futex_arguments: Sequence[int]) -> bool:
    """Return whether thread `tid` of `pid` is in pthread_join, given its `futex_arguments`.

    glibc waits on a shared futex in the descriptor of the joined thread. Its value is the id of
    that thread or, in recent versions, a state.
    """
    address, operation, value = (
        futex_arguments[0],
        futex_arguments[1],
        futex_arguments[2] & UINT32_MASK,
    )
    if operation & _FUTEX_PRIVATE_FLAG:
        return False
    if value != pid and os.path.exists(f"/proc/{pid}/task/{value}"):
        return True
    if 0 < value <= _MAX_JOIN_STATE:
        for other_tid in set(procfs.list_threads(pid)) - {tid}:
            # The descriptor also contains the head of the thread's robust list.
            with suppress(OSError):
                if abs(address - syscalls.get_robust_list(other_tid)) < _THREAD_DESCRIPTOR_BYTES:
                    return True
    return False
