"""Explanations of why the kernel denied perf_event_open or ptrace."""

import errno
import os

from proftools.record.linux import procfs

_PARANOID_SYSCTL, _PTRACE_SCOPE_SYSCTL = "kernel.perf_event_paranoid", "kernel.yama.ptrace_scope"


def _has_seccomp_filter() -> bool:
    return procfs.read_status(os.getpid()).get("Seccomp") == "2"


def explain_perf_open_error(error: OSError, is_per_cpu: bool) -> str:
    """Describe the cause of `error`. With `is_per_cpu`, more privilege was required."""
    level, max_level = procfs.read_sysctl(_PARANOID_SYSCTL), 0 if is_per_cpu else 2
    if error.errno == errno.EMFILE:
        return "perf_event_open needs more open files than ulimit -n allows"
    if error.errno in (errno.EPERM, errno.ENOSYS) and _has_seccomp_filter():
        return "perf_event_open is denied (by a seccomp filter, as in most containers)"
    if isinstance(error, PermissionError) and level is not None and level > max_level:
        return (
            f"perf_event_open is denied ({_PARANOID_SYSCTL} is {level}, "
            f"and {max_level} would allow it)"
        )
    return f"perf_event_open failed ({error.strerror})"


def explain_ptrace_error(pid: int, is_child: bool) -> str:
    """Describe why process `pid` cannot be traced, and the next step.

    `is_child` is whether the recorder started the process.
    """
    status, scope = (
        procfs.read_status(procfs.find_live_thread(pid)),
        procfs.read_sysctl(_PTRACE_SCOPE_SYSCTL) or 0,
    )
    if (tracer := status.get("TracerPid", "0")) != "0":
        return f"process {pid} is already traced by process {tracer}; detach that first"
    if os.geteuid() != 0 and set(status.get("Uid", "").split()) != {str(os.geteuid())}:
        return f"process {pid} belongs to another user; record it as that user or as root"
    if scope == 1 and not is_child:
        return f"{_PTRACE_SCOPE_SYSCTL} is 1; start the program with prof-record, or record as root"
    if scope > 1:
        return f"{_PTRACE_SCOPE_SYSCTL} is {scope}; lower it to {1 if is_child else 0}"
    if _has_seccomp_filter():
        return "a seccomp filter denies ptrace; allow it or perf_event_open in the container"
    return f"ptrace is denied for process {pid}; record with the capability CAP_SYS_PTRACE"
