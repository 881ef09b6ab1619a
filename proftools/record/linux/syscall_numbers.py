"""The numbers of the system calls that the recorder invokes or recognizes."""

from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.symbols.unwind.architectures import AARCH64

_X86_64_NUMBERS = frozendict(
    read=0, write=1, poll=7, pread64=17, pwrite64=18, readv=19, writev=20, select=23, msync=26,
    pause=34, nanosleep=35, sendfile=40, connect=42, accept=43, sendto=44, recvfrom=45, sendmsg=46,
    recvmsg=47, getsockopt=55, clone=56, vfork=58, wait4=61, semop=65, fcntl=72, flock=73, fsync=74,
    fdatasync=75, ftruncate=77, ptrace=101, rt_sigtimedwait=128, rt_sigsuspend=130, prctl=157,
    sync=162, futex=202, io_getevents=208, getdents64=217, semtimedop=220, clock_nanosleep=230,
    epoll_wait=232, waitid=247, pselect6=270, ppoll=271, get_robust_list=274, splice=275,
    sync_file_range=277, epoll_pwait=281, fallocate=285, accept4=288, preadv=295, pwritev=296,
    perf_event_open=298, recvmmsg=299, syncfs=306, sendmmsg=307, sched_setattr=314,
    copy_file_range=326, preadv2=327, pwritev2=328, pidfd_open=434, clone3=435, pidfd_getfd=438,
    epoll_pwait2=441, futex_waitv=449, futex_wait=455, restart_syscall=219,
)  # fmt: skip
# AArch64 lacks the calls that have a more general successor, such as poll and vfork.
_AARCH64_NUMBERS = frozendict(
    io_getevents=4, epoll_pwait=22, fcntl=25, flock=32, ftruncate=46, fallocate=47, getdents64=61,
    read=63, write=64, readv=65, writev=66, pread64=67, pwrite64=68, preadv=69, pwritev=70,
    sendfile=71, pselect6=72, ppoll=73, splice=76, sync=81, fsync=82, fdatasync=83,
    sync_file_range=84, waitid=95, futex=98, get_robust_list=100, nanosleep=101,
    clock_nanosleep=115, ptrace=117, rt_sigsuspend=133, rt_sigtimedwait=137, prctl=167,
    semtimedop=192, semop=193, accept=202, connect=203, sendto=206, recvfrom=207, getsockopt=209,
    sendmsg=211, recvmsg=212, clone=220, msync=227, perf_event_open=241, accept4=242, recvmmsg=243,
    wait4=260, syncfs=267, sendmmsg=269, sched_setattr=274, copy_file_range=285, preadv2=286,
    pwritev2=287, pidfd_open=434, clone3=435, pidfd_getfd=438, epoll_pwait2=441, futex_waitv=449,
    futex_wait=455, restart_syscall=128,
)  # fmt: skip

SYSCALL_NUMBERS = _AARCH64_NUMBERS if HOST_ARCHITECTURE is AARCH64 else _X86_64_NUMBERS
"""The numbers on this machine, by name."""
SYSCALL_NAMES = frozendict({number: name for name, number in SYSCALL_NUMBERS.items()})
