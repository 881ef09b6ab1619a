"""Copying of a thread's stack through /proc, and its unwinding."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from proftools.perf.decoder import RecordDecoder
from proftools.perf.sideband import normalize_code_mapping
from proftools.record.linux import procfs
from proftools.record.linux.host import HOST_ARCHITECTURE
from proftools.record.live_modules import LiveModules
from proftools.record.polling.blocked_unwinder import SnapshotUnwinder, StackSample
from proftools.record.polling.syscall_restart import Registers
from proftools.record.samples import NO_SNAPSHOT
from proftools.symbols.address_space.callchains import USER
from proftools.symbols.address_space.mappings import AddressSpace, Mapping
from proftools.symbols.unwind.unwinder import Unwinder

# One library can replace another at the same address, which leaves the virtual size unchanged.
_MAPS_MAX_AGE_NS = 1_000_000_000
_MAPS_COST_FACTOR = 10
_MAX_QUEUED_BYTES = 16 << 20
_MAX_QUEUED_SNAPSHOTS = 1024


@dataclass
class _ProcessImage:
    """The mappings of a process since its last exec."""

    exec_addresses: tuple[object, ...]
    mappings: frozenset[Mapping] = frozenset()
    space: AddressSpace = field(default_factory=AddressSpace)
    read_time: int = 0
    read_cost: int = 0
    virtual_size: int = 0
    """The size of all mappings when they were last read."""

    def can_reread(self, now: int) -> bool:
        """Return whether reading the mappings at `now` keeps their share of the CPU time small."""
        return now - self.read_time > _MAPS_COST_FACTOR * self.read_cost


class StackSnapshot(NamedTuple):
    pid: int
    tid: int
    time: int
    registers: Registers
    stack: bytes
    image: _ProcessImage
    virtual_size: int


def read_mappings(pid: int, tid: int) -> list[Mapping]:
    return [
        normalize_code_mapping(Mapping(start, end, offset, path, inode=inode, pid=pid))
        for start, end, offset, path, inode in procfs.read_code_mappings(tid)
    ]


class StackReader:
    def __init__(
        self,
        modules: LiveModules,
        unwinder: Unwinder,
        stack_bytes: int,
        decoder: RecordDecoder | None,
    ) -> None:
        """Report mappings and thread names to `decoder`, which is None if perf records do."""
        self._stack_bytes, self._decoder = stack_bytes, decoder
        self._modules = modules
        self._unwinder = SnapshotUnwinder(unwinder, HOST_ARCHITECTURE)
        self._queue: list[StackSample] = []
        self._queued_bytes, self._last_snapshot_id = 0, NO_SNAPSHOT
        self._images: dict[int, _ProcessImage] = {}
        self._names: dict[int, str] = {}
        self._stale_tid_by_pid: dict[int, int] = {}
        """The processes with a postponed read of their mappings, and a thread to read through."""

    def remove_other_processes(self, pids: set[int]) -> None:
        self._images = {pid: image for pid, image in self._images.items() if pid in pids}

    def copy_stack(self, tid: int, sp: int) -> bytes:
        """Return the memory of thread `tid` from the stack pointer `sp` on."""
        return procfs.read_memory(tid, sp, self._stack_bytes)

    def capture_snapshot(
        self, pid: int, tid: int, registers: Registers, stack: bytes | None = None
    ) -> StackSnapshot | None:
        """Return a snapshot of thread `tid`, or None if it has exited.

        Without a `stack` from `copy_stack`, the thread must be stopped.
        """
        now, stat = time.monotonic_ns(), procfs.read_stat(pid, tid)
        if stack is None:
            stack = self.copy_stack(tid, registers[HOST_ARCHITECTURE.stack_pointer] or 0)
        if stat is None or not stat.has_memory:
            return None
        if self._decoder and self._names.get(tid) != stat.name:
            self._decoder.task_names.set_name(now if tid in self._names else 0, tid, stat.name)
            self._names[tid] = stat.name
        image = self._images.get(pid)
        if image is None or image.exec_addresses != stat.exec_addresses:
            image = self._images[pid] = _ProcessImage(stat.exec_addresses)
            if self._decoder:
                self._decoder.process_maps.add_exec(now, pid)
            image.virtual_size = stat.virtual_size
            self._update_mappings(image, pid, tid, now)
        return StackSnapshot(pid, tid, now, registers, stack, image, stat.virtual_size)

    def queue_snapshot(self, snapshot: StackSnapshot) -> int:
        """Queue `snapshot` for `unwind_queued`, and return its id, which counts from 1.

        The mappings are reread now if they may be stale, because the process may exit before then.
        """
        image = snapshot.image
        address = snapshot.registers[HOST_ARCHITECTURE.instruction_pointer] or 0
        has_new_size = snapshot.virtual_size != image.virtual_size
        is_unmapped = not image.space.find_mapping(address)
        if (
            snapshot.time - image.read_time > _MAPS_MAX_AGE_NS
            or (has_new_size and is_unmapped)
            or ((has_new_size or is_unmapped) and image.can_reread(snapshot.time))
        ):
            image.virtual_size = snapshot.virtual_size
            self._update_mappings(image, snapshot.pid, snapshot.tid, snapshot.time)
        elif has_new_size:
            self._stale_tid_by_pid[snapshot.pid] = snapshot.tid
        self._queue.append(StackSample(image.space, snapshot.registers, snapshot.stack))
        self._queued_bytes += len(snapshot.stack)
        self._last_snapshot_id += 1
        return self._last_snapshot_id

    def update_stale_mappings(self) -> None:
        """Do the postponed reads that are due. A blocked thread has no next snapshot to do them."""
        now = time.monotonic_ns()
        for pid, tid in list(self._stale_tid_by_pid.items()):
            image = self._images.get(pid)
            if image and not image.can_reread(now):
                continue
            del self._stale_tid_by_pid[pid]
            stat = procfs.read_stat(pid, tid)
            if image and stat and stat.has_memory and stat.exec_addresses == image.exec_addresses:
                image.virtual_size = stat.virtual_size
                self._update_mappings(image, pid, tid, now)

    @property
    def is_queue_full(self) -> bool:
        """Whether enough snapshots are queued to unwind them efficiently."""
        return len(self._queue) >= _MAX_QUEUED_SNAPSHOTS or self._queued_bytes >= _MAX_QUEUED_BYTES

    def unwind_queued(self) -> list[list[int]]:
        """Empty the queue, and return the callchains of its snapshots in order."""
        samples, self._queue, self._queued_bytes = self._queue, [], 0
        return [[USER, *callchain] for callchain in self._unwinder.unwind(samples)]

    def _update_mappings(self, image: _ProcessImage, pid: int, tid: int, now: int) -> None:
        """Reread the mappings of `image` through thread `tid`."""
        start_cpu_time = time.thread_time_ns()
        mappings = frozenset(map(self._modules.add_version, read_mappings(pid, tid)))
        new_mappings = sorted(mappings - image.mappings)
        if self._decoder:
            for mapping in new_mappings:
                # It was mapped after the last read, so earlier samples may refer to it.
                is_addition = image.read_time and not image.space.has_conflicting_mapping(mapping)
                self._decoder.process_maps.add_mapping(
                    image.read_time if is_addition else now, pid, mapping
                )
        if any(map(image.space.has_conflicting_mapping, new_mappings)):
            image.space = AddressSpace(mappings)
        else:
            # Extending the space makes the new mappings available to queued snapshots too.
            for mapping in new_mappings:
                image.space.mapping_table.append(mapping)
                image.space.insert_mapping(len(image.space.mapping_table) - 1)
        if new_mappings:
            image.mappings = mappings
        image.read_time = max(now, image.read_time)
        image.read_cost = time.thread_time_ns() - start_cpu_time
