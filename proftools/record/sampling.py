"""Selection and control of the samplers that the kernel permits."""

import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from proftools.errors import OptionError, UnsupportedError
from proftools.model.profile import ProfileData
from proftools.model.units import format_count, format_weight
from proftools.perf.decoder import RecordDecoder
from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux import procfs, syscalls
from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.record.linux.perf_event import ALL_PROCESSES, PerfEventTarget
from proftools.record.live_modules import LiveModules, VersionedProcessMaps
from proftools.record.options import COARSE_PERIOD_FACTOR, DEFAULT_STACK_BYTES, RecordOptions
from proftools.record.perf_events.sampler import PerfSampler
from proftools.record.permissions import explain_perf_open_error, explain_ptrace_error
from proftools.record.polling.ptrace import Tracer, check_tracing
from proftools.record.polling.sampler import ThreadPoller
from proftools.record.polling.stack_reader import StackReader, read_mappings
from proftools.record.polling.time_accumulator import TimeAccumulator
from proftools.record.process.signals import deliver_pending_signals
from proftools.record.process.targets import ProcessTree, SystemWideTarget
from proftools.record.profile_builder import ProfileBuilder
from proftools.record.resource_usage import KernelTime
from proftools.record.samples import SampleLog, SampleState
from proftools.record.state_samples import UNSAMPLED_KERNEL
from proftools.record.worker import WorkerThread
from proftools.symbols.kernel import read_running_vdso
from proftools.symbols.unwind.architectures import X86_64
from proftools.symbols.unwind.factory import create_unwinder

_DECODE_INTERVAL_NS = 50_000_000
_POLLING_BATCH_SAMPLE_COUNT = 1024
_DETACH_TIMEOUT_NS = 1_000_000_000
_NO_EVENT_ERRORS = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL)
_KERNEL_NOTE_FRACTION = 0.05
_DELAY_NOTE_NS = 250_000_000


class SamplingController:
    """Samples CPU time with perf events, or else ptrace, and blocked threads through /proc."""

    def __init__(
        self, options: RecordOptions, target: ProcessTree | SystemWideTarget, cleanup: ExitStack
    ) -> None:
        self._options, self._target = options, target
        self._modules, self._log = (
            LiveModules(inline=options.keeps_inlined_frames),
            SampleLog(options.effective_period),
        )
        self._unwinder = create_unwinder(self._modules.symbolizer, self._modules.get_module)
        self._decoder = RecordDecoder(self._unwinder)
        self._notes: list[str] = []
        self._perf: PerfSampler | None = None
        self._poller: ThreadPoller | None = None
        self._tracer: Tracer | None = None
        self.hardware_counts: dict[str, int] = {}
        try:
            self._perf = PerfSampler(options, _create_target_lister(target, cleanup), cleanup)
        except OSError as error:
            if options.sampling_event.type != TYPE_SOFTWARE and error.errno in _NO_EVENT_ERRORS:
                raise OptionError(
                    "event",
                    f"{options.event} cannot be sampled on this machine (most virtual machines "
                    "have no hardware counters); use a software event such as cpu-clock",
                ) from None
            if options.cgroup is not None and error.errno in (errno.EBADF, errno.ENOENT):
                raise UnsupportedError(
                    f"perf events cannot monitor {os.fspath(options.cgroup)}; specify a "
                    "directory of cgroup v2, or of the cgroup v1 perf_event controller"
                ) from None
            self._check_ptrace_fallback(explain_perf_open_error(error, options.is_per_cpu))
        else:
            self._perf.declare_events(self._decoder)
            spaces = VersionedProcessMaps(self._modules)
            self._decoder.process_maps = self._decoder.sideband.process_maps = spaces
        self.deferred_signals = () if self._perf else (signal.SIGTSTP,)
        """Signals to block during `run`: SIGTSTP must not leave a tracee stopped."""
        if isinstance(target, ProcessTree) and (options.wall or not self._perf):
            self._poller = cleanup.enter_context(closing(self._create_poller(target)))
            # Unwinding runs between polls, and must not delay them.
            self._decoder.unwind_queue.batch_sample_count = _POLLING_BATCH_SAMPLE_COUNT

    def _check_ptrace_fallback(self, cause: str) -> None:
        """Raise UnsupportedError unless ptrace is usable. `cause` is why perf events are not."""
        if not self._options.sampling_event.is_clock:
            raise OptionError("event", f"{self._options.event} cannot be sampled: {cause}; omit it")
        if isinstance(self._target, SystemWideTarget):
            raise UnsupportedError(f"{cause}; record as root, or specify a program to record")
        if HOST_ARCHITECTURE is not X86_64:
            # On AArch64, the result of a call replaces its first argument, so a call that a stop
            # has interrupted cannot be repeated.
            raise UnsupportedError(
                f"cannot record: {cause}, and sampling through ptrace needs x86-64; "
                "allow perf_event_open, or record as root"
            )
        for pid in self._target.root_pids:
            try:
                WorkerThread(partial(check_tracing, procfs.find_live_thread(pid))).join()
            except OSError:
                reason = explain_ptrace_error(pid, bool(self._options.command))
                raise UnsupportedError(f"cannot record: {cause}, and {reason}") from None
        self._notes.append(f"{cause}, so sampling through ptrace, without kernel stacks")

    def _create_poller(self, tree: ProcessTree) -> ThreadPoller:
        """Create a poller for `tree`, with a tracer if perf events are unavailable."""
        for pid in tree.root_pids:
            if not procfs.read_file(f"/proc/{procfs.find_live_thread(pid)}/syscall"):
                reason = explain_ptrace_error(pid, bool(self._options.command))
                raise UnsupportedError(f"cannot read the stacks of blocked threads: {reason}")
            if not procfs.read_file(f"/proc/{pid}/schedstat"):
                raise UnsupportedError(
                    "this kernel has no /proc/PID/schedstat; use one built with CONFIG_SCHED_INFO"
                )
        # The first ELF file imports pyelftools, which would otherwise delay the first polls.
        read_running_vdso()
        stack_bytes = self._options.stack_bytes or DEFAULT_STACK_BYTES
        decoder = None if self._perf else self._decoder
        stack_reader = StackReader(self._modules, self._unwinder, stack_bytes, decoder)
        self._tracer = None if self._perf else Tracer()
        wall, max_interval = self._options.wall, self._log.period
        if wall and self._options.frequency is None:
            max_interval *= COARSE_PERIOD_FACTOR
        return ThreadPoller(tree, self._log, stack_reader, self._tracer, wall, max_interval)

    def start(self) -> None:
        """Start collecting records. Call this before the command is released."""
        if self._perf:
            self._perf.start()
            # Records report only changes. Reading /proc after they start leaves no gap.
            if self._options.is_per_cpu or self._options.pids:
                for pid in self._target.list_pids():
                    self._load_process_state(pid)
        if self._poller:
            self._poller.next_poll_time = time.monotonic_ns()

    def _load_process_state(self, pid: int) -> None:
        """Give the decoder the current thread names and mappings of process `pid`."""
        for tid in procfs.list_threads(pid):
            if stat := procfs.read_stat(pid, tid):
                self._decoder.task_names.set_name(0, tid, stat.name)
        for mapping in read_mappings(pid, procfs.find_live_thread(pid)):
            self._decoder.process_maps.add_mapping(0, pid, mapping)

    def run(self, stop: threading.Event) -> None:
        """Sample until `stop` is set. The same thread must then call `release_tracees`."""
        poller = self._poller
        if self._tracer:
            # Without switch records, a late poll moves time between waits, and a late tracer keeps
            # a thread stopped. With them, preempting the program would only hide its short waits.
            syscalls.request_short_timeslice()
        if poller:
            poller.start()
        next_decode_time = 0
        while not stop.is_set():
            if poller and signal.sigpending().intersection(self.deferred_signals):
                poller.collect_until(time.monotonic_ns() + _DETACH_TIMEOUT_NS)
                deliver_pending_signals(*self.deferred_signals)
            now = time.monotonic_ns()
            if poller and now >= poller.next_poll_time:
                poller.poll_threads()
                poller.collect_until(poller.next_poll_time)
            if self._perf:
                self._perf.limit_switch_stacks()
            if now >= next_decode_time:
                self._decode_records()
                next_decode_time = now + _DECODE_INTERVAL_NS
            wake_time = min(next_decode_time, poller.next_poll_time) if poller else next_decode_time
            stop.wait(max(0, wake_time - time.monotonic_ns()) / 1e9)
        if poller:
            poller.finish()

    def release_tracees(self, cancel: threading.Event) -> None:
        """Detach from all threads once their system calls return, or early if `cancel` is set."""
        if self._tracer:
            self._tracer.drain(cancel)

    def _decode_records(self) -> None:
        """Decode the records that have been read from the ring buffers."""
        if self._perf:
            self._perf.decode_records(self._decoder)

    def stop(self, start_time: int, end_time: int) -> None:
        """End the recording from `start_time` to `end_time`, and read the hardware counters."""
        if self._perf:
            self._perf.stop(start_time, end_time)
            self.hardware_counts = self._perf.hardware_counters.read_counts()

    @property
    def longest_delay(self) -> float | None:
        """The longest delay of a poll in seconds, or None if only perf events sample."""
        return self._poller.longest_delay / 1e9 if self._poller else None

    def build_profile(self, kernel_times: Sequence[KernelTime]) -> ProfileData:
        """Build the profile and its notes. `kernel_times` replaces any denied kernel samples."""
        self._decode_records()
        kernel_ns, event = 0, self._options.sampling_event
        if self._perf and not self._perf.samples_kernel:
            if event.is_clock:
                kernel_ns = self._add_kernel_time(kernel_times)
            else:
                self._notes.append(
                    f"{event.name} in the kernel are not sampled; to include them, record as "
                    "root or with kernel.perf_event_paranoid at 1"
                )
        builder = ProfileBuilder(self._options, self._decoder, self._log, self._modules, self._perf)
        profile = builder.build_profile()
        if kernel_ns > _KERNEL_NOTE_FRACTION * profile.metric.total:
            self._notes.append(
                f"{format_weight(kernel_ns, 'nanoseconds')} in the kernel shows as "
                f"{UNSAMPLED_KERNEL.name} without callers; to see them, record as root or with "
                "kernel.perf_event_paranoid at 1"
            )
        if self._poller and self._poller.denied_pids:
            self._notes.append(
                f"could not sample {format_count(len(self._poller.denied_pids), 'program')} "
                "at times: already traced, setuid, or owned by another user; record as root"
            )
        if self._poller and (pids := self._poller.skipped_32_bit_pids):
            self._notes.append(
                f"the CPU time of {format_count(len(pids), '32-bit program')} is missing, because "
                "ptrace samples only 64-bit programs; allow perf_event_open"
            )
        needs_polls = not (self._perf and self._perf.has_all_switch_stacks)
        if needs_polls and self._poller and (delay := self._poller.longest_delay) > _DELAY_NOTE_NS:
            self._notes.append(
                f"the recorder was delayed by {format_weight(delay, 'nanoseconds')}, so that "
                "time may be missing or have the wrong stacks; reduce the machine's load"
            )
        # LOST records also count the records of context switches.
        lost_count = self._perf.read_lost_count() if self._perf else None
        if lost_count is None:
            lost_count = profile.lost_sample_count
        return replace(profile, lost_sample_count=lost_count, notes=(*self._notes, *profile.notes))

    def _add_kernel_time(self, kernel_times: Sequence[KernelTime]) -> int:
        """Log `kernel_times` as samples, and return their total in nanoseconds.

        The kernel drops an unprivileged user's kernel-mode samples, but still counts the time.
        """
        accumulator, total = TimeAccumulator(self._log.period, 0), 0
        for pid, timestamp, seconds in kernel_times:
            total += (duration := round(seconds * 1e9))
            self._log.add_samples(
                SampleState.IN_KERNEL, pid, pid, timestamp, accumulator.add_time(duration, total)
            )
        return total


def _create_target_lister(
    target: ProcessTree | SystemWideTarget, cleanup: ExitStack
) -> Callable[[], list[PerfEventTarget]]:
    """Return a function that lists the current perf event targets of `target`."""
    if isinstance(target, ProcessTree):
        # Listing processes is slow, so short-lived threads are listed afterwards.
        return lambda: [
            PerfEventTarget(tid) for pid in target.list_pids() for tid in procfs.list_threads(pid)
        ]
    if target.cgroup is None:
        return lambda: [ALL_PROCESSES]
    cgroup_descriptor = os.open(target.cgroup, os.O_RDONLY)
    cleanup.callback(os.close, cgroup_descriptor)
    return lambda: [PerfEventTarget(cgroup_descriptor, is_cgroup=True)]
