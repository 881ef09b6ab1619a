"""The life cycle of one recording."""

import math
import os
import resource
import select
import shlex
import signal
import threading
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from proftools.model.profile import ProfileData
from proftools.record.linux import procfs, syscalls
from proftools.record.options import RecordOptions
from proftools.record.polling.pending_calls import register_worker
from proftools.record.process.child import ChildProcess
from proftools.record.process.signals import (
    SignalForwarder,
    block_sigchld,
    block_signals,
    catch_signals,
)
from proftools.record.process.targets import (
    ProcessTree,
    Subreaper,
    SystemWideTarget,
    resolve_process_ids,
)
from proftools.record.resource_usage import ProcessUsageReader, SystemUsageReader, UsageMonitor
from proftools.record.sampling import SamplingController
from proftools.record.summary import RecordSummary, ResourceUsage
from proftools.record.worker import WorkerThread

_POLL_SECONDS = 0.05
_DETACH_TIMEOUT_SECONDS = 0.5
_MIN_UNSAMPLED_SECONDS, _MIN_UNSAMPLED_FRACTION = 0.1, 0.15


class RecordingSession:
    """Coordinates the samplers, the usage monitor and the signals of one recording."""

    def __init__(
        self,
        options: RecordOptions,
        child: ChildProcess | None,
        cleanup: ExitStack,
        adopt_orphans: bool,
    ) -> None:
        self._options, self._child = options, child
        self._root_pids = [child.pid] if child else resolve_process_ids(options.pids)
        self._caught_signals: deque[int] = deque()
        self._is_timed_out = False
        cleanup.enter_context(catch_signals(self._caught_signals.append))
        _raise_open_file_limit(cleanup)
        cleanup.enter_context(block_sigchld())
        target: ProcessTree | SystemWideTarget = ProcessTree(self._root_pids)
        if options.is_per_cpu:
            target = SystemWideTarget(None if options.cgroup is None else os.fspath(options.cgroup))
        self._controller = SamplingController(options, target, cleanup)
        is_system_wide = options.system and options.cgroup is None
        self._monitor = UsageMonitor(
            SystemUsageReader() if is_system_wide else ProcessUsageReader(target.list_pids)
        )
        self._subreaper = None
        if adopt_orphans and child and isinstance(target, ProcessTree):
            self._subreaper = Subreaper(target, cleanup)
        self._forwarder = cleanup.enter_context(closing(SignalForwarder(child))) if child else None

    def run(self) -> tuple[ProfileData, int, RecordSummary]:
        """Record, and return the profile, the command's exit status and the summary."""
        metadata = self._build_metadata()
        self._controller.start()
        self._monitor.start()
        start_time = time.monotonic_ns()
        if self._child:
            self._child.release()
        with block_signals(*self._controller.deferred_signals):
            elapsed = (self._sample_from(start_time) - start_time) / 1e9
        status, usage = 0, self._monitor.usage
        if self._child:
            status, rusage = self._finish_child(self._child)
            # The child's rusage excludes its orphaned descendants.
            has_orphans = self._subreaper and self._subreaper.has_adopted
            if not (self._options.is_per_cpu or self._is_timed_out or has_orphans):
                usage = self._monitor.convert_rusage(rusage, self._child.inherited_rss)
        if not self._options.is_per_cpu:
            metadata["elapsed_seconds"] = f"{elapsed:.3f}"
            metadata["cpu_seconds"] = f"{usage.user + usage.system:.3f}"
        kernel_times = self._monitor.get_kernel_times(usage.system)
        profile = self._controller.build_profile(kernel_times)
        profile = replace(
            profile,
            source=self._describe_target(),
            format="recording",
            metadata={**metadata, **profile.metadata},
            counters=self._monitor.build_counters(),
        )
        if self._options.sampling_event.is_clock and not self._options.wall:
            profile = profile.with_notes(*_build_coverage_notes(profile, usage))
        summary = RecordSummary(
            elapsed=elapsed,
            usage=usage,
            samples=profile.sample_count or 0,
            lost=profile.lost_sample_count,
            hardware=self._controller.hardware_counts,
            longest_delay=self._controller.longest_delay,
        )
        return profile, status, summary

    def _sample_from(self, start_time: int) -> int:
        """Sample until the target exits or the duration expires, and return the end time.

        That time and `start_time` are monotonic nanoseconds.
        """
        deadline = start_time / 1e9 + (self._options.duration or math.inf)
        stop, sampling_done, cancel = threading.Event(), threading.Event(), threading.Event()

        def run_sampler() -> None:
            try:
                self._controller.run(stop)
            except BaseException:
                cancel.set()
                raise
            finally:
                sampling_done.set()
                self._controller.release_tracees(cancel)

        worker = WorkerThread(run_sampler)
        try:
            self._wait_for_exit(deadline, worker)
            end_time = time.monotonic_ns()
            stop.set()
            # Take the last snapshot first, since the samplers may have a backlog.
            self._monitor.finish()
            self._controller.stop(start_time, end_time)
            return end_time
        finally:
            stop.set()
            sampling_done.wait()
            if worker.wait(_DETACH_TIMEOUT_SECONDS) or cancel.is_set():
                worker.join()
            else:
                register_worker(worker, cancel)

    def _wait_for_exit(self, deadline: float, worker: WorkerThread | None = None) -> None:
        """Wait until all root processes exit, `deadline` passes or `worker` fails.

        Caught signals are forwarded to the command. Without a command, they end the wait.
        """
        # waitpid would consume the ptrace stops that the tracer waits for.
        pidfd_poll, running_pids = select.poll(), set(self._root_pids)
        with ExitStack() as cleanup:
            for pid in self._root_pids:
                # Without pidfd_open (before Linux 5.3), exits are detected by polling.
                with suppress(OSError):
                    pidfd_poll.register(descriptor := syscalls.open_pidfd(pid), select.POLLIN)
                    cleanup.callback(os.close, descriptor)
            while (running_pids or not self._root_pids) and not (worker and worker.has_failed):
                if self._forwarder:
                    self._forwarder.forward_signals(self._caught_signals)
                elif self._caught_signals:
                    return
                if (timeout := deadline - time.monotonic()) <= 0:
                    self._is_timed_out = True
                    return
                if worker:
                    timeout = min(timeout, self._monitor.take_snapshot_if_due())
                for descriptor, _ in pidfd_poll.poll(1000 * min(timeout, _POLL_SECONDS)):
                    pidfd_poll.unregister(descriptor)
                if self._subreaper and self._forwarder:
                    before_reap = self._monitor.take_snapshot if worker else None
                    self._subreaper.collect_orphans(self._forwarder.helper_pids, before_reap)
                running_pids = {
                    pid
                    for pid in running_pids
                    if (stat := procfs.read_stat(pid)) and not stat.has_exited
                }

    def _finish_child(self, child: ChildProcess) -> tuple[int, resource.struct_rusage]:
        """Reap `child`, terminating it after a timeout. Return its exit status and rusage."""
        if self._is_timed_out:
            child.send_signal(signal.SIGTERM)
            self._wait_for_exit(math.inf)
        status, rusage = child.wait()
        if self._is_timed_out and status == 128 + signal.SIGTERM:
            # Termination by the recorder's own signal is not a failure.
            status = 0
        return status, rusage

    def _describe_target(self) -> str:
        """Return the name of the target, for use as the profile's source."""
        options = self._options
        if options.is_per_cpu:
            return os.fspath(options.cgroup or "the whole system")
        if self._child:
            return os.path.basename(self._child.command[0])
        return "process " + ", ".join(map(str, self._root_pids))

    def _build_metadata(self) -> dict[str, str]:
        metadata = {"started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        if self._child:
            metadata["command"] = shlex.join(self._child.command)
        return metadata


def _build_coverage_notes(profile: ProfileData, usage: ResourceUsage) -> list[str]:
    """Return a note if `profile` covers much less CPU time than `usage` reports."""
    cpu_seconds, sampled_seconds = usage.user + usage.system, profile.metric.total / 1e9
    threshold = max(_MIN_UNSAMPLED_SECONDS, _MIN_UNSAMPLED_FRACTION * cpu_seconds)
    if profile.lost_sample_count or cpu_seconds - sampled_seconds < threshold:
        return []
    return [
        f"the samples cover {sampled_seconds:.2f} s of {cpu_seconds:.2f} s of CPU time; setuid "
        "processes are not sampled, and those that exit within a few samples need a higher -F"
    ]


def _raise_open_file_limit(cleanup: ExitStack) -> None:
    """Raise RLIMIT_NOFILE until `cleanup` exits: each thread needs a descriptor per CPU."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
