"""The per-CPU ring buffers that the kernel writes perf records to."""

import errno
import mmap
import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from typing import cast
lazy from concurrent import interpreters

from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux import procfs, syscalls
from proftools.record.linux.perf_event import (
    CALLING_THREAD,
    DUMMY,
    USER_ONLY,
    AttrFlag,
    PerfEventAttr,
    open_event,
)
from proftools.record.perf_events.backlog import Backlog
from proftools.record.perf_events.draining import DATA_HEAD_INDEX, drain_rings
from proftools.record.worker import WorkerThread

_MAX_TOTAL_RING_BYTES = 256 << 20
_MIN_RING_BYTES = 64 << 10
_MAX_WATERMARK_BYTES = 1 << 20
_MAX_QUEUED_ROUNDS = 1000
_TRANSFER_INTERVAL_SECONDS = 0.02
_START_POLL_SECONDS = 0.001


def list_online_cpus() -> list[int]:
    cpus = procfs.parse_cpu_list(procfs.read_file("/sys/devices/system/cpu/online").decode())
    return cpus or list(range(os.cpu_count() or 1))


class RingBuffer:
    """A buffer owned by a dummy event of this process, so it outlives the sampled threads."""

    def __init__(self, cpu: int, size: int, cleanup: ExitStack) -> None:
        flags = AttrFlag.DISABLED | AttrFlag.WATERMARK | USER_ONLY
        attr = PerfEventAttr(
            TYPE_SOFTWARE, DUMMY, flags, watermark=min(size // 8, _MAX_WATERMARK_BYTES)
        )
        self.cpu, self.size = cpu, size
        self.descriptor = open_event(attr, CALLING_THREAD, cpu)
        cleanup.callback(os.close, self.descriptor)
        try:
            mapped = cleanup.enter_context(mmap.mmap(self.descriptor, mmap.PAGESIZE + size))
        except PermissionError:
            # Report ENOMEM, because EPERM from perf_event_open has different causes.
            raise OSError(errno.ENOMEM, "its buffers need more than ulimit -l allows") from None
        self._words = cleanup.enter_context(memoryview(mapped).cast("Q"))

    @property
    def written_bytes(self) -> int:
        """The total size of the records that the kernel has written."""
        return self._words[DATA_HEAD_INDEX]


def open_ring_buffers(requested_bytes: int, cleanup: ExitStack) -> list[RingBuffer]:
    """Open one buffer per CPU, of `requested_bytes` or the largest size this user may lock."""
    cpus = list_online_cpus()
    size = 1 << min(requested_bytes, _MAX_TOTAL_RING_BYTES // len(cpus)).bit_length() - 1
    while True:
        try:
            with ExitStack() as attempt:
                rings = [RingBuffer(cpu, size, attempt) for cpu in cpus]
                cleanup.push(attempt.pop_all())
                return rings
        except OSError as error:
            if error.errno != errno.ENOMEM or size <= _MIN_RING_BYTES:
                raise
            size //= 2


class RingBufferReader:
    """Reads `rings` into `backlog` in a thread, so that loading a large binary loses no records.

    `stack_bytes` is the size of a sample's stack copy, or 0. If `is_isolated`, the thread runs a
    subinterpreter, because waiting for this one's GIL can take longer than a small ring lasts.
    """

    def __init__(
        self, rings: list[RingBuffer], stack_bytes: int, cleanup: ExitStack, *, is_isolated: bool
    ) -> None:
        self.backlog = Backlog(cleanup)
        self._stop_descriptor = os.eventfd(0)
        cleanup.callback(os.close, self._stop_descriptor)
        ring_specs = tuple((ring.descriptor, ring.size) for ring in rings)
        self._arguments = ring_specs, stack_bytes, self._stop_descriptor
        self._is_isolated, self._is_stopping = is_isolated, False
        self._worker: WorkerThread | None = None
        cleanup.callback(self.stop)

    def start(self) -> None:
        """Start reading. Call this after any `os.fork`, which a subinterpreter makes unsafe."""
        if self._is_isolated:
            interpreter = interpreters.create()
            interpreter.exec(f"import sys; sys.path = {list(map(str, sys.path))!r}")
            self._worker = WorkerThread(partial(self._drain_in_interpreter, interpreter))
        else:
            self._worker = WorkerThread(self._drain_directly)
        # The imports of a subinterpreter can take longer than a small ring lasts.
        while self.backlog.empty() and self._worker.is_alive:
            self._worker.wait(_START_POLL_SECONDS)

    def _drain_directly(self) -> None:
        syscalls.request_short_timeslice()
        drain_rings(*self._arguments, self.backlog)

    def _drain_in_interpreter(self, interpreter: interpreters.Interpreter) -> None:
        """Drain the rings in a thread of `interpreter`, and move its rounds to the backlog."""
        syscalls.request_short_timeslice()
        queue = interpreters.create_queue(_MAX_QUEUED_ROUNDS)
        with closing(interpreter):
            drainer = WorkerThread(partial(interpreter.call, drain_rings, *self._arguments, queue))
            is_running = True
            while is_running:
                is_running = not drainer.wait(_TRANSFER_INTERVAL_SECONDS)
                while not queue.empty() and (self._is_stopping or not self.backlog.full()):
                    self.backlog.put(cast("bytes", queue.get()))
            drainer.join()

    def stop(self) -> None:
        """Read a final round and join the thread."""
        if worker := self._worker:
            self._worker, self._is_stopping = None, True
            os.eventfd_write(self._stop_descriptor, 1)
            worker.join()
