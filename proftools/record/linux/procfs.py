"""Readers for /proc. A process can exit at any time, after which its files read as empty."""

import os
import re
from functools import cache
from typing import NamedTuple

from proftools.model.names import decode_name


class ProcStat(NamedTuple):
    """Fields of /proc/PID/stat. Times are in seconds."""

    name: str
    state: str
    parent_pid: int
    thread_count: int
    faults: int
    """`faults`, `user` and `system` include the children that the process has reaped."""
    user: float
    system: float
    self_system_time: float
    children_time: float
    virtual_size: int
    exec_addresses: tuple[bytes, ...]
    """startcode, endcode and startstack, which change with each exec."""
    start_time: float
    """The time since boot at which the thread started, rounded down to a clock tick."""

    @property
    def has_memory(self) -> bool:
        """False once the thread exits. It uses vsize, since a tiny program's rss can be 0."""
        return self.virtual_size > 0

    @property
    def has_exited(self) -> bool:
        # An exited main thread is a zombie while other threads still run.
        return self.state in "ZX" and self.thread_count <= 1


def read_file(path: str) -> bytes:
    """Return the content of `path`, or no bytes if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def read_integers(path: str) -> list[int]:
    return [int(field) for field in read_file(path).split()]


def read_key_values(path: str) -> dict[str, str]:
    """Parse the file at `path`, whose lines are `key value` or `key: value`."""
    rows = re.findall(r"(?m)^([^\s:]+):?[ \t]*(.*)", read_file(path).decode(errors="replace"))
    return dict(rows)


def parse_kilobytes(value: str) -> int:
    """Convert a `value` such as `13484 kB` to bytes."""
    return int(value.split()[0]) << 10


def parse_cpu_list(text: str) -> list[int]:
    """Expand a `text` such as `0-3,8,10-11`."""
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return [cpu for bounds in ranges for cpu in range(int(bounds[0]), int(bounds[-1]) + 1)]


def convert_ticks_to_seconds(ticks: str | bytes) -> float:
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def list_numeric_entries(directory: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(directory) if name.isdigit()]
    except OSError:
        return []


def list_threads(pid: int) -> list[int]:
    return list_numeric_entries(f"/proc/{pid}/task")


def find_live_thread(pid: int) -> int:
    """Return the id of a live thread of process `pid`, preferring the main thread.

    An exited main thread shows no memory or files, and cannot be traced.
    """
    if (stat := read_stat(pid)) and not stat.has_memory:
        for tid in list_threads(pid):
            if (stat := read_stat(pid, tid)) and stat.has_memory:
                return tid
    return pid


@cache
def _has_children_file() -> bool:
    """Return whether the kernel was built with CONFIG_PROC_CHILDREN."""
    return os.path.exists("/proc/thread-self/children")


def list_children(pid: int, tid: int) -> list[int]:
    """Return the ids of the child processes of thread `tid` in process `pid`."""
    if _has_children_file():
        return read_integers(f"/proc/{pid}/task/{tid}/children")
    candidates = list_numeric_entries("/proc") if tid == pid else []
    return [
        candidate
        for candidate in candidates
        if (stat := read_stat(candidate)) and stat.parent_pid == pid
    ]


def read_sysctl(name: str) -> int | None:
    """Return the value of a sysctl `name` such as `kernel.perf_event_paranoid`, or None."""
    return next(iter(read_integers("/proc/sys/" + name.replace(".", "/"))), None)


def read_status(tid: int) -> dict[str, str]:
    return read_key_values(f"/proc/{tid}/status")


def read_stat(pid: int, tid: int | None = None) -> ProcStat | None:
    """Parse the stat file of process `pid` or of its thread `tid`. Return None if it is gone."""
    #   4120 (pool (1) io) S 4100 ...
    # The name may contain any character, so it extends to the last parenthesis.
    text = read_file(f"/proc/{pid}/stat" if tid is None else f"/proc/{pid}/task/{tid}/stat")
    head, _, rest = text.rpartition(b")")
    if not head:
        return None
    # Padded so that the indices are the field numbers of proc(5).
    fields = [b""] * 3 + rest.split()
    user, system, children_user, children_system = map(convert_ticks_to_seconds, fields[14:18])
    return ProcStat(
        name=decode_name(head.partition(b"(")[2]),
        state=fields[3].decode(),
        parent_pid=int(fields[4]),
        thread_count=int(fields[20]),
        faults=sum(map(int, fields[10:14])),
        user=user + children_user,
        system=system + children_system,
        self_system_time=system,
        children_time=children_user + children_system,
        virtual_size=int(fields[23]),
        exec_addresses=tuple(fields[26:29]),
        start_time=convert_ticks_to_seconds(fields[22]),
    )


def read_code_mappings(tid: int) -> list[tuple[int, int, int, str, int]]:
    """Return the start, end, file offset, path and inode of each executable mapping of `tid`."""
    #   7f1c2a026000-7f1c2a17b000 r-xp 00026000 fe:00 1234     /usr/lib/libc.so.6
    mappings = []
    for line in read_file(f"/proc/{tid}/maps").split(b"\n"):
        fields = line.split(None, 5)
        if len(fields) >= 5 and b"x" in fields[1]:
            start, end = (int(field, 16) for field in fields[0].split(b"-"))
            path = decode_name(fields[5].replace(rb"\012", b"\n")) if len(fields) > 5 else ""
            mappings.append((start, end, int(fields[2], 16), path, int(fields[4])))
    return mappings


def read_memory(tid: int, address: int, size: int) -> bytes:
    """Read `size` bytes at `address` in thread `tid`, or as many as are mapped."""
    try:
        # Reopen each time: an open descriptor keeps the address space from before an exec.
        descriptor = os.open(f"/proc/{tid}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)
    except OSError, OverflowError:
        return b""


def is_32_bit(tid: int) -> bool:
    """Return whether thread `tid` runs an ELFCLASS32 executable. Raises OSError."""
    with open(f"/proc/{tid}/exe", "rb", buffering=0) as file:
        return file.read(5) == b"\x7fELF\x01"


def read_initial_environment() -> dict[str, str] | None:
    """Return the environment that this process started with, before locale coercion."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None
    parts = (entry.partition("=") for entry in entries)
    return {name: value for name, equals, value in parts if name and equals}
