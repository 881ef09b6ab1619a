"""Sampling by polling each thread: blocked time through /proc, and CPU time through ptrace.

A blocked thread is never stopped, since that would make calls such as epoll_wait fail.
"""

import random
import time
from typing import NamedTuple

from proftools.record.linux import procfs
from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.record.polling.blocked_time import BlockedTimeDivider, Wait
from proftools.record.polling.polled_thread import PolledThread, SchedStat
from proftools.record.polling.ptrace import Tracer
from proftools.record.polling.stack_reader import StackReader, StackSnapshot
from proftools.record.polling.syscall_restart import Registers
from proftools.record.polling.wait_reasons import classify_wait
from proftools.record.process.targets import ProcessTree
from proftools.record.samples import NO_SNAPSHOT, SampleLog, SampleState

_RESCAN_INTERVAL_NS = 100_000_000
_MAX_COPY_ATTEMPTS = 4
# The interval between polls is at least this multiple of a poll's CPU time, and preferably more.
_MIN_COST_FACTOR, _PREFERRED_COST_FACTOR = 2, 5
_COST_SMOOTHING = 1 / 16
_RUNNING = b"running\n"
_SP, _IP = HOST_ARCHITECTURE.stack_pointer, HOST_ARCHITECTURE.instruction_pointer


class _BlockedCopy(NamedTuple):
    """The state of a thread that was blocked at `time`."""

    syscall_line: bytes
    stack: bytes
    schedstat: SchedStat
    time: int


class ThreadPoller:
    """Samples the threads of `tree`: CPU time with a `tracer`, and blocked time if `wall`.

    To save CPU time, the interval between polls may grow from the period to `max_interval`.
    """

    def __init__(
        self,
        tree: ProcessTree,
        log: SampleLog,
        stack_reader: StackReader,
        tracer: Tracer | None,
        wall: bool,
        max_interval: int,
    ) -> None:
        self._max_interval = max_interval
        self._tree, self._log, self._stack_reader = tree, log, stack_reader
        self._tracer, self._wall = tracer, wall
        self._threads: dict[int, PolledThread] = {}
        self._last_pids = [b"", b""]
        self._last_scan_time = 0
        self._average_cost = 0.0
        self._pending_snapshots: list[
            tuple[PolledThread, StackSnapshot, dict[SampleState, int]]
        ] = []
        self.denied_pids: set[int] = set()
        """Processes with a thread that the recorder was denied access to."""
        self.skipped_32_bit_pids: set[int] = set()
        self.next_poll_time = 0
        """The monotonic time of the next poll. The first is due when the recording starts."""
        self.longest_delay = 0
        """The longest delay of a poll, in nanoseconds."""

    def start(self) -> None:
        self._scan_threads(are_new=False)

    def poll_threads(self) -> None:
        """Poll every thread once, and schedule the next poll."""
        start_time, start_cpu_time = time.monotonic_ns(), time.thread_time_ns()
        self.longest_delay = max(self.longest_delay, start_time - self.next_poll_time)
        if self._has_new_tasks() or start_time - self._last_scan_time > _RESCAN_INTERVAL_NS:
            self._scan_threads(are_new=True)
        for thread in list(self._threads.values()):
            self._poll_thread(thread)
            self._collect_stops()
        # An average, unlike the last cost, keeps the poll times independent of the threads' states.
        cost = time.thread_time_ns() - start_cpu_time
        self._average_cost += _COST_SMOOTHING * (cost - self._average_cost)
        interval = max(
            self._log.period,
            min(self._max_interval, _PREFERRED_COST_FACTOR * self._average_cost),
            _MIN_COST_FACTOR * self._average_cost,
        )
        # Jitter avoids lockstep with a periodic program.
        self.next_poll_time = start_time + round(interval * random.uniform(0.75, 1.25))

    def collect_until(self, deadline: int) -> None:
        """Sample and resume threads as they stop, until none is traced or `deadline` passes."""
        while (
            self._tracer
            and self._tracer.has_tracees
            and (remaining := deadline - time.monotonic_ns()) > 0
        ):
            self._tracer.wait_for_stop(remaining / 1e9)
            self._collect_stops()
        # Reading the mappings is slow, so it is deferred until the threads have resumed.
        for thread, snapshot, count_by_state in self._pending_snapshots:
            thread.last_snapshot_id = self._stack_reader.queue_snapshot(snapshot)
            for state, count in count_by_state.items():
                self._log.add_samples(
                    state, thread.pid, thread.tid, snapshot.time, count, thread.last_snapshot_id
                )
            # A thread that has been woken stops where it was blocked.
            reason = thread.reason_by_location.get(
                (snapshot.registers[_SP], snapshot.registers[_IP])
            )
            wait = Wait(snapshot.time, thread.last_snapshot_id, reason) if reason else None
            self._log_blocked_time(thread, wait)
        self._pending_snapshots.clear()
        self._stack_reader.update_stale_mappings()
        if self._stack_reader.is_queue_full:
            self._log.add_callchains(self._stack_reader.unwind_queued())

    def finish(self) -> None:
        """Log the pending samples and blocked intervals of all threads."""
        self.longest_delay = max(self.longest_delay, time.monotonic_ns() - self.next_poll_time)
        self.collect_until(0)
        for thread in list(self._threads.values()):
            self._remove_thread(thread)
        self._log.add_callchains(self._stack_reader.unwind_queued())

    def close(self) -> None:
        for thread in self._threads.values():
            thread.close()

    def _has_new_tasks(self) -> bool:
        """Return whether the kernel has allocated a pid within the last two polls.

        One poll is not enough, because a pid is allocated shortly before /proc lists its thread.
        """
        newest = procfs.read_file("/proc/loadavg").rpartition(b" ")[2]
        older, self._last_pids = self._last_pids[0], [self._last_pids[1], newest]
        return newest != older

    def _scan_threads(self, are_new: bool) -> None:
        previous_scan_time, self._last_scan_time = self._last_scan_time, time.monotonic_ns()
        for pid, tid in self._tree.list_threads():
            if tid not in self._threads:
                start_time = _estimate_start_time(pid, tid, previous_scan_time) if are_new else None
                self._threads[tid] = PolledThread(pid, tid, self._log.period, start_time)
        self._stack_reader.remove_other_processes({thread.pid for thread in self._threads.values()})

    def _log_reading(self, thread: PolledThread) -> None:
        """Log the totals from the last poll of `thread`, if they can complement switch records."""
        if not self._tracer and thread.is_sampled:
            running, runnable, _ = thread.schedstat
            self._log.add_reading(thread.pid, thread.tid, thread.last_poll_time, running, runnable)

    def _remove_thread(self, thread: PolledThread) -> None:
        self._log_reading(thread)
        self._log_blocked_time(thread, None)
        thread.close()
        del self._threads[thread.tid]

    def _poll_thread(self, thread: PolledThread) -> None:
        """Extend the blocked interval of `thread`, or sample it if it has run since."""
        now = time.monotonic_ns()
        schedstat = thread.read_schedstat()
        if schedstat is None:
            self._remove_thread(thread)
            return
        elapsed = now - thread.last_poll_time
        if not schedstat.can_follow(thread.schedstat, elapsed):
            # A thread that calls exec takes over the id of its process.
            self._remove_thread(thread)
            self._threads[thread.tid] = PolledThread(thread.pid, thread.tid, self._log.period)
            return
        if thread.is_blocked and schedstat == thread.schedstat:
            thread.blocked.extend_wait(now)
            thread.last_poll_time = now
            thread.blocked_total = thread.compute_blocked_total(schedstat, now)
            return
        thread.is_blocked = False
        self._sample_thread(thread, schedstat, elapsed, now)
        thread.last_poll_time, thread.schedstat = now, schedstat
        self._log_reading(thread)

    def _sample_thread(
        self, thread: PolledThread, schedstat: SchedStat, elapsed: int, now: int
    ) -> None:
        """Sample `thread` in its current state, `elapsed` nanoseconds after its last poll."""
        if self._wall:
            # Without a tracer, the previous stack may be that of a perf event sample.
            snapshot_id = thread.last_snapshot_id if self._tracer else NO_SNAPSHOT
            count = thread.add_runnable_time(schedstat)
            self._log.add_samples(
                SampleState.RUNNABLE, thread.pid, thread.tid, now, count, snapshot_id
            )
        try:
            syscall_line = thread.read("syscall")
            thread.is_sampled |= syscall_line == _RUNNING
            # After a new timeslice, at most `elapsed` of this total is time on the run queue.
            if syscall_line == _RUNNING and schedstat.timeslices != thread.schedstat.timeslices:
                thread.blocked_total = thread.compute_blocked_total(schedstat, now)
            if syscall_line != _RUNNING:
                self._sample_blocked_thread(thread, schedstat, syscall_line)
            elif self._tracer and schedstat.timeslices != thread.timeslices_at_stop:
                # With an unchanged timeslice count, it has not run since its last sample.
                self._request_sample(self._tracer, thread, elapsed, now)
        except PermissionError:
            # The kernel also denies access to a thread that is exiting.
            if (stat := procfs.read_stat(thread.pid, thread.tid)) and stat.has_memory:
                self.denied_pids.add(thread.pid)
        except OSError:
            pass

    def _request_sample(self, tracer: Tracer, thread: PolledThread, elapsed: int, now: int) -> None:
        """Make `tracer` stop `thread` for a sample that represents `elapsed` nanoseconds."""
        if tracer.is_completing_call(thread.tid):
            # The thread is sampled when the call returns.
            thread.pending_sample_ns += elapsed
        elif procfs.is_32_bit(thread.tid):
            # The tracer can repair only x86-64 system calls.
            self.skipped_32_bit_pids.add(thread.pid)
        else:
            tracer.request_stop(thread.pid, thread.tid)
            thread.stop_request_time = thread.stop_request_time or now
            thread.pending_sample_ns = elapsed

    def _sample_blocked_thread(
        self, thread: PolledThread, schedstat: SchedStat, syscall_line: bytes
    ) -> None:
        """Unwind and log the blocked `thread`, from the registers in `syscall_line`."""
        if not self._wall or not _parse_registers(syscall_line)[_SP]:
            # A zombie has no stack pointer, and its time must not extend its last wait.
            self._log_blocked_time(thread, None)
            thread.blocked = BlockedTimeDivider(self._log.period, thread.blocked_total)
            thread.is_blocked = True
            return
        copy = self._copy_blocked_stack(thread, schedstat, syscall_line)
        if copy is None:
            return
        registers = _parse_registers(copy.syscall_line)
        snapshot = self._stack_reader.capture_snapshot(
            thread.pid, thread.tid, registers, copy.stack
        )
        if snapshot is None:
            return
        reason = classify_wait(thread.pid, thread.tid, copy.syscall_line)
        wait = Wait(copy.time, self._stack_reader.queue_snapshot(snapshot), reason)
        thread.last_snapshot_id, thread.is_sampled, thread.is_blocked = wait.snapshot_id, True, True
        if self._tracer:
            thread.reason_by_location[registers[_SP], registers[_IP]] = reason
        else:
            self._log.add_polled_wait(thread.pid, thread.tid, *wait)
        thread.blocked_total = thread.compute_blocked_total(copy.schedstat, copy.time)
        self._log_blocked_time(thread, wait)

    def _log_blocked_time(self, thread: PolledThread, current_wait: Wait | None) -> None:
        """Log the blocked time of `thread` up to its `blocked_total`."""
        for wait, count in thread.blocked.add_checkpoint(thread.blocked_total, current_wait):
            self._log.add_samples(
                SampleState.BLOCKED,
                thread.pid,
                thread.tid,
                wait.time,
                count,
                wait.snapshot_id,
                wait.reason,
            )

    def _copy_blocked_stack(
        self, thread: PolledThread, schedstat: SchedStat, syscall_line: bytes
    ) -> _BlockedCopy | None:
        """Return a copy of the state in one blocked interval of `thread`.

        A copy is invalid if the thread has run meanwhile, which is common with short waits.
        """
        previous: SchedStat | None = schedstat
        for _ in range(_MAX_COPY_ATTEMPTS):
            stack, copy_time = None, time.monotonic_ns()
            if syscall_line != _RUNNING and (sp := _parse_registers(syscall_line)[_SP]):
                stack = self._stack_reader.copy_stack(thread.tid, sp)
            current = thread.read_schedstat()
            if stack is not None and current and current == previous:
                return _BlockedCopy(syscall_line, stack, current, copy_time)
            previous, syscall_line = current, thread.read("syscall")
        return None

    def _collect_stops(self) -> None:
        if self._tracer and self._tracer.has_tracees:
            self._tracer.collect_stops(self._capture_stopped_thread)

    def _capture_stopped_thread(self, tid: int, registers: Registers) -> None:
        """Copy the stack of the stopped thread `tid`, and queue it for unwinding."""
        thread = self._threads.get(tid)
        schedstat = thread and thread.read_schedstat()
        snapshot = thread and self._stack_reader.capture_snapshot(thread.pid, tid, registers)
        if not (thread and schedstat and snapshot):
            return
        now = time.monotonic_ns()
        thread.stopped_ns += min(
            now - (thread.stop_request_time or now),
            thread.blocked.compute_unassigned_time(thread.compute_blocked_total(schedstat, now)),
        )
        thread.blocked_total = thread.compute_blocked_total(schedstat, now)
        thread.stop_request_time, thread.timeslices_at_stop = 0, schedstat.timeslices
        count = thread.running.add_time(thread.pending_sample_ns, schedstat.running)
        count_by_state = {SampleState.RUNNING: count}
        if self._wall:
            # A thread that was waiting for a CPU stops before it executes another instruction.
            count_by_state[SampleState.RUNNABLE] = thread.add_runnable_time(schedstat)
        if count or self._wall:
            self._pending_snapshots.append((thread, snapshot, count_by_state))
        thread.pending_sample_ns = 0


def _parse_registers(syscall_line: bytes) -> Registers:
    """Return the registers of a blocked thread, of which `syscall_line` states two."""
    #   0 0x3 0x7ffc51b0 0x1 0x0 0x0 0x0 0x7ffc5198 0x7f3a94ed
    # The call and its arguments, or -1 outside one; then the stack and instruction pointers.
    registers: Registers = [None] * HOST_ARCHITECTURE.register_count
    registers[_SP], registers[_IP] = (int(field, 16) for field in syscall_line.split()[-2:])
    return registers


def _estimate_start_time(pid: int, tid: int, earliest: int) -> int:
    """Return the monotonic time at which thread `tid` started, which was after `earliest`.

    A delayed poll finds a thread long after its start, which /proc states to a clock tick.
    """
    now, stat = time.monotonic_ns(), procfs.read_stat(pid, tid)
    if stat is None:
        return now
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_time
    tick_start = time.monotonic_ns() - round(1e9 * age)
    tick_end = tick_start + round(1e9 * procfs.convert_ticks_to_seconds("1"))
    return max(earliest, (max(earliest, tick_start) + min(now, tick_end)) // 2)
