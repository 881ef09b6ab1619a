"""CPU, memory and storage usage over time, and the totals of a recording, read from /proc."""

import resource
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from proftools.model.profile import Counter
from proftools.record.linux import procfs
from proftools.record.summary import ResourceUsage

_CPUCLOCK_SCHED = 2
_TOTAL_COUNT = 6
_STORAGE_TOTALS = slice(4, 6)
_RUSAGE_BLOCK_BYTES = 512


class UsageSnapshot(NamedTuple):
    """The cumulative usage of a process at one time. Memory is in bytes."""

    totals: list[float]
    """Total, user and system CPU seconds, page faults, and bytes read from and written to storage.

    Reaped children are included.
    """
    rss: int
    peak_rss: int
    self_system_time: float = 0
    parent_pid: int | None = None


class ProcessUsageReader:
    """Reads the usage of the processes that `list_pids` returns."""

    def __init__(self, list_pids: Callable[[], list[int]]) -> None:
        self._list_pids = list_pids
        self._storage_bytes: dict[int, list[int]] = {}

    def read(self) -> dict[int, UsageSnapshot]:
        pids = self._list_pids()
        self._storage_bytes = {pid: self._read_storage_bytes(pid) for pid in pids}
        files = [(pid, procfs.read_stat(pid), _read_memory_status(pid)) for pid in pids]
        # Read the clocks last: reading a file releases the GIL, which can cause a long delay.
        return {
            pid: _build_snapshot(pid, stat, status, self._storage_bytes[pid])
            for pid, stat, status in files
            if stat
        }

    def _read_storage_bytes(self, pid: int) -> list[int]:
        """Return the bytes that process `pid` has read from and written to storage."""
        if fields := procfs.read_key_values(f"/proc/{pid}/io"):
            return [int(fields["read_bytes"]), int(fields["write_bytes"])]
        # Only root may read the file of a process that has exited.
        return self._storage_bytes.get(pid, [0, 0])

    def count_context_switches(self, pids: Iterable[int]) -> dict[int, int]:
        """Return the context switch count of each thread of `pids`, by thread id."""
        statuses = (
            (tid, procfs.read_status(tid)) for pid in pids for tid in procfs.list_threads(pid)
        )
        keys = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        return {tid: sum(int(status.get(key, 0)) for key in keys) for tid, status in statuses}


def _read_memory_status(pid: int) -> dict[str, str]:
    status = procfs.read_status(pid)
    return status if "VmRSS" in status else procfs.read_status(procfs.find_live_thread(pid))


def _build_snapshot(
    pid: int, stat: procfs.ProcStat, status: dict[str, str], storage_bytes: list[int]
) -> UsageSnapshot:
    try:
        # The clock of clock_getcpuclockid(3) is more precise than the 10 ms ticks of `stat`.
        cpu = time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED) + stat.children_time
    except OSError:
        cpu = stat.user + stat.system
    rss, peak_rss = (procfs.parse_kilobytes(status.get(name, "0")) for name in ("VmRSS", "VmHWM"))
    totals = [cpu, stat.user, stat.system, stat.faults, *storage_bytes]
    return UsageSnapshot(totals, rss, peak_rss, stat.self_system_time, stat.parent_pid)


class SystemUsageReader:
    """Reads the usage of the whole system, reported as one process with id 0."""

    def read(self) -> dict[int, UsageSnapshot]:
        memory = procfs.read_key_values("/proc/meminfo")
        vmstat = procfs.read_key_values("/proc/vmstat")
        faults = int(vmstat.get("pgfault", 0))
        storage_bytes = [
            procfs.parse_kilobytes(vmstat.get(key, "0")) for key in ("pgpgin", "pgpgout")
        ]
        ticks = procfs.read_key_values("/proc/stat")["cpu"].split()
        user, nice, system, _, _, interrupts, soft_interrupts = map(
            procfs.convert_ticks_to_seconds, ticks[:7]
        )
        user, system = user + nice, system + interrupts + soft_interrupts
        used = procfs.parse_kilobytes(memory["MemTotal"]) - procfs.parse_kilobytes(
            memory["MemAvailable"]
        )
        return {0: UsageSnapshot([user + system, user, system, faults, *storage_bytes], used, used)}

    def count_context_switches(self, pids: Iterable[int]) -> dict[int, int]:
        return {0: int(procfs.read_key_values("/proc/stat")["ctxt"])}


_SNAPSHOT_INTERVAL_NS = 100_000_000
# Reading many processes is slow, so snapshots may use only 1/50 of a CPU.
_COST_FACTOR = 50


class KernelTime(NamedTuple):
    """The `seconds` that process `pid` spent in the kernel in the interval ending at `time`."""

    pid: int
    time: int
    seconds: float


class UsageMonitor:
    """Takes periodic snapshots with `reader`. `usage` is available after `finish`."""

    def __init__(self, reader: ProcessUsageReader | SystemUsageReader) -> None:
        self._reader = reader
        self._snapshots: dict[int, UsageSnapshot] = {}
        self._exited_totals = [0.0] * _TOTAL_COUNT
        self._peak_rss: int | None = None
        self._times: list[int] = []
        self._cpu_percentages: list[float] = []
        self._rss_values: list[float] = []
        self._read_bytes: list[float] = []
        self._written_bytes: list[float] = []
        self._kernel_times: list[KernelTime] = []

    def start(self) -> None:
        self._snapshots = self._reader.read()
        self._initial_totals = self._compute_totals()
        self._initial_switches = self._reader.count_context_switches(self._snapshots)
        self._initial_pids = set(self._snapshots)
        self._start_time = self._last_time = time.monotonic_ns()
        self._last_cpu = self._initial_totals[0]
        self._next_snapshot_time = self._start_time

    def take_snapshot_if_due(self) -> float:
        """Take a snapshot if one is due, and return the seconds until the next."""
        if time.monotonic_ns() >= self._next_snapshot_time:
            self.take_snapshot()
        return max(0, self._next_snapshot_time - time.monotonic_ns()) / 1e9

    def finish(self) -> None:
        self.take_snapshot()
        if not self._times:
            self._add_counter_values(time.monotonic_ns())
        self.usage = self._compute_usage()

    def take_snapshot(self) -> None:
        """Update the totals and counters, and schedule the next snapshot."""
        start_cpu_time = time.thread_time_ns()
        previous, self._snapshots = self._snapshots, self._reader.read()
        now = time.monotonic_ns()
        for pid, snapshot in previous.items():
            # A parent's totals include the children that it reaps. Others are summed here.
            if pid not in self._snapshots and snapshot.parent_pid not in previous:
                self._exited_totals = _sum_columns([self._exited_totals, snapshot.totals])
        for pid, snapshot in self._snapshots.items():
            previous_time = previous[pid].self_system_time if pid in previous else 0
            if snapshot.self_system_time > previous_time:
                self._kernel_times.append(
                    KernelTime(pid, now, snapshot.self_system_time - previous_time)
                )
            self._peak_rss = max(self._peak_rss or 0, snapshot.peak_rss) or None
        if now - self._last_time >= _SNAPSHOT_INTERVAL_NS // 2:
            self._add_counter_values(now)
        # Early snapshots are frequent, to capture the memory of a short-lived program.
        interval = min(
            _SNAPSHOT_INTERVAL_NS, max(now - self._start_time, _SNAPSHOT_INTERVAL_NS // 50)
        )
        self._next_snapshot_time = now + max(
            interval, _COST_FACTOR * (time.thread_time_ns() - start_cpu_time)
        )

    def _add_counter_values(self, now: int) -> None:
        """Append the CPU percentage, the RSS and the storage totals at `now` to the counters."""
        totals = self._compute_totals()
        cpu = max(totals[0], self._last_cpu)
        for values, total, initial_total in zip(
            (self._read_bytes, self._written_bytes),
            totals[_STORAGE_TOTALS],
            self._initial_totals[_STORAGE_TOTALS],
            strict=True,
        ):
            values.append(max([total - initial_total, 0, *values[-1:]]))
        rss = sum(snapshot.rss for snapshot in self._snapshots.values())
        self._times.append(now)
        self._cpu_percentages.append(100e9 * (cpu - self._last_cpu) / (now - self._last_time))
        # An exited process reports an RSS of 0, so repeat the last value.
        self._rss_values.append(
            rss or (self._rss_values[-1] if self._rss_values else self._peak_rss or 0)
        )
        self._last_time, self._last_cpu = now, cpu

    def _compute_totals(self) -> list[float]:
        return _sum_columns(
            [self._exited_totals, *(snapshot.totals for snapshot in self._snapshots.values())]
        )

    def build_counters(self) -> tuple[Counter, ...]:
        return (
            Counter("CPU", "CPU use", "Percent of one CPU", self._times, self._cpu_percentages),
            Counter("Memory", "Resident memory", "Bytes", self._times, self._rss_values),
            Counter("Storage", "Read", "Bytes so far", self._times, self._read_bytes),
            Counter("Storage", "Written", "Bytes so far", self._times, self._written_bytes),
        )

    def get_kernel_times(self, total: float) -> list[KernelTime]:
        """Return the kernel time of each process between snapshots.

        The remainder of `total` seconds belongs to processes too short-lived to appear in a
        snapshot, and is attributed to the first process.
        """
        remainder = total - sum(row.seconds for row in self._kernel_times)
        if remainder <= 0 or not self._initial_pids:
            return self._kernel_times
        return [
            *self._kernel_times,
            KernelTime(min(self._initial_pids), self._last_time, remainder),
        ]

    def _compute_usage(self) -> ResourceUsage:
        """Return the usage between the first snapshot and the last."""
        pairs = zip(self._compute_totals(), self._initial_totals, strict=True)
        _, user, system, faults, read_bytes, written_bytes = (
            max(0.0, last - first) for last, first in pairs
        )
        switches = None
        if self._initial_pids <= self._snapshots.keys():
            counts = self._reader.count_context_switches(self._snapshots).items()
            switches = sum(count - self._initial_switches.get(tid, 0) for tid, count in counts)
        return ResourceUsage(
            user,
            system,
            switches,
            round(faults),
            self._peak_rss,
            round(read_bytes),
            round(written_bytes),
        )

    def convert_rusage(self, rusage: resource.struct_rusage, inherited_rss: int) -> ResourceUsage:
        """Convert a child's `rusage`, which includes its short-lived descendants.

        `inherited_rss` is an upper bound on the child's RSS before exec.
        """
        # ru_maxrss includes the forked interpreter, which hides the peak of a smaller program.
        peak_rss = rusage.ru_maxrss << 10
        return ResourceUsage(
            rusage.ru_utime,
            rusage.ru_stime,
            rusage.ru_nvcsw + rusage.ru_nivcsw,
            rusage.ru_minflt + rusage.ru_majflt,
            peak_rss if peak_rss > inherited_rss else self._peak_rss,
            rusage.ru_inblock * _RUSAGE_BLOCK_BYTES,
            rusage.ru_oublock * _RUSAGE_BLOCK_BYTES,
        )


def _sum_columns(rows: list[list[float]]) -> list[float]:
    return [sum(column) for column in zip(*rows, strict=True)]
