"""Sideband records, which describe processes instead of samples: mappings, names, forks, losses."""

import struct
from collections.abc import Callable

from proftools.model.frames import KERNEL_MODULE, classify_module, is_anonymous_mapping
from proftools.model.names import decode_c_string
from proftools.perf import records
from proftools.perf.features import MAX_BUILD_ID_BYTES
from proftools.symbols.address_space.mappings import Mapping, ProcessMaps
from proftools.symbols.address_space.task_names import TaskNames
from proftools.symbols.binaries import KernelModule

ANONYMOUS_PATH = "//anon"
"""The path of all memory that may hold JIT code. Its file offsets equal its addresses."""

# The meaning of a bit in `misc` (PERF_RECORD_MISC_*) depends on the record type.
_MISC_MMAP_DATA = _MISC_COMM_EXEC = _MISC_FORK_EXEC = 0x2000
_MISC_MMAP_BUILD_ID = 0x4000
_MISC_LOST_SAMPLES_BPF = 0x8000
_KSYMBOL_UNREGISTER = 1


def normalize_code_mapping(mapping: Mapping) -> Mapping:
    """Return `mapping`, or a mapping of `ANONYMOUS_PATH` if no file backs it."""
    if not is_anonymous_mapping(mapping.path):
        return mapping
    return Mapping(mapping.start, mapping.end, mapping.start, ANONYMOUS_PATH)


class SidebandState:
    """The process and kernel state that sideband records build up."""

    def __init__(self, byte_order: str) -> None:
        self._byte_order = byte_order
        self.process_maps, self.task_names = ProcessMaps(), TaskNames()
        self.kernel_mapping: Mapping | None = None
        """Its path ends in a reference symbol's name, and its offset is that symbol's address."""
        self.dynamic_kernel_symbols: list[Mapping] = []
        """BPF programs and trampolines, with their names as paths."""
        self.kernel_modules: list[KernelModule] = []
        self.exits: list[tuple[int, int]] = []
        """The tid and the time of each thread's exit."""
        self._latest_mapping_by_path: dict[str, tuple[int, Mapping]] = {}
        self._lost_record_count = self._final_lost_count = self._hardware_lost_count = 0
        self.parser_by_type: dict[int, Callable[[int, int, bytes], None]] = {
            records.MMAP: self._parse_mmap,
            records.MMAP2: self._parse_mmap2,
            records.COMM: self._parse_comm,
            records.FORK: self._parse_fork,
            records.EXIT: self._parse_exit,
            records.LOST: self._parse_lost,
            records.LOST_SAMPLES: self._parse_lost_samples,
            records.KSYMBOL: self._parse_ksymbol,
        }
        """Each parser takes a record's time, `misc` and body, and may raise `struct.error`."""

    @property
    def lost_sample_count(self) -> int:
        """The number of samples that the ring buffers or the hardware dropped."""
        # The LOST records and perf's final totals count the same ring buffer overflows.
        return max(self._lost_record_count, self._final_lost_count) + self._hardware_lost_count

    def is_replaced(self, mapping: Mapping) -> bool:
        """Return whether another file was mapped from the path of `mapping` later."""
        _, latest = self._latest_mapping_by_path.get(mapping.path, (0, mapping))
        # perf states no generation for the mappings of a process that was already running.
        generations = {mapping.generation, latest.generation} - {0}
        return bool(mapping.inode) and (mapping.inode != latest.inode or len(generations) > 1)

    def _parse_mmap(self, time: int, misc: int, body: bytes) -> None:
        pid, start, length, offset = struct.unpack_from(self._byte_order + "i4xQQQ", body)
        mapping = Mapping(start, start + length, offset, decode_c_string(body[32:]))
        self._add_mapping(time, misc, pid, mapping)

    def _parse_mmap2(self, time: int, misc: int, body: bytes) -> None:
        pid, start, length, offset = struct.unpack_from(self._byte_order + "i4xQQQ", body)
        inode, generation = struct.unpack_from(self._byte_order + "40xQQ8x", body)
        mapping = Mapping(start, start + length, offset, decode_c_string(body[64:]))
        if misc & _MISC_MMAP_BUILD_ID:
            # A u8 length, 3 bytes of padding and the build id replace the device and the inode.
            build_id = body[36 : 36 + min(body[32], MAX_BUILD_ID_BYTES)].hex()
            mapping = mapping._replace(build_id=build_id or None)
        elif classify_module(mapping.path) == "jit":
            # `perf inject --jit` writes a constant in place of the inode generation.
            mapping = mapping._replace(inode=inode)
        else:
            mapping = mapping._replace(inode=inode, generation=generation)
        self._add_mapping(time, misc, pid, mapping)

    def _add_mapping(self, time: int, misc: int, pid: int, mapping: Mapping) -> None:
        """Store `mapping` as the kernel image, a kernel module or user code, and ignore others."""
        mode = misc & records.MODE_MASK
        if mapping.build_id and mapping.path == KERNEL_MODULE and not mapping.offset:
            # `perf inject -B` omits the reference symbol, `_text`, which starts the mapping.
            mapping = mapping._replace(offset=mapping.start)
        elif mapping.build_id and mode == records.MODE_GUEST_USER:
            # It also writes this mode for a user mapping that it first sees in a callchain.
            mode = records.MODE_USER
        if mapping.path.startswith(KERNEL_MODULE):
            if self.kernel_mapping is None:
                self.kernel_mapping = mapping
        elif mode == records.MODE_KERNEL:
            if classify_module(mapping.path) == "kernel" and mapping.end < 1 << 64:
                self.kernel_modules.append(KernelModule(mapping.start, mapping.end, mapping.path))
        elif mode in (records.MODE_UNKNOWN, records.MODE_USER) and not misc & _MISC_MMAP_DATA:
            self.process_maps.add_mapping(time, pid, normalize_code_mapping(mapping))
            latest_time, _ = self._latest_mapping_by_path.get(mapping.path, (time, mapping))
            if mapping.inode and time >= latest_time:
                self._latest_mapping_by_path[mapping.path] = time, mapping

    def _parse_comm(self, time: int, misc: int, body: bytes) -> None:
        pid, tid = struct.unpack_from(self._byte_order + "ii", body)
        self.task_names.set_name(time, tid, decode_c_string(body[8:]))
        if misc & _MISC_COMM_EXEC:
            self.process_maps.add_exec(time, pid)

    def _parse_fork(self, time: int, misc: int, body: bytes) -> None:
        pid, parent_pid, tid, parent_tid = struct.unpack_from(self._byte_order + "iiii", body)
        self.task_names.inherit_name(time, parent_tid, tid)
        # For a process that is already running, perf synthesizes a fork and lists all mappings.
        if not misc & _MISC_FORK_EXEC:
            self.process_maps.add_fork(time, parent_pid, pid)

    def _parse_exit(self, time: int, misc: int, body: bytes) -> None:
        self.exits.append((struct.unpack_from(self._byte_order + "8xi", body)[0], time))

    def _parse_lost(self, time: int, misc: int, body: bytes) -> None:
        self._lost_record_count += struct.unpack_from(self._byte_order + "8xQ", body)[0]

    def _parse_lost_samples(self, time: int, misc: int, body: bytes) -> None:
        # Samples that a BPF filter dropped were excluded on purpose.
        if misc & _MISC_LOST_SAMPLES_BPF:
            return
        (count,) = struct.unpack_from(self._byte_order + "Q", body)
        # The kernel reports samples that the hardware dropped. perf's final totals have time 0.
        if time:
            self._hardware_lost_count += count
        else:
            self._final_lost_count += count

    def _parse_ksymbol(self, time: int, misc: int, body: bytes) -> None:
        start, length, flags = struct.unpack_from(self._byte_order + "QI2xH", body)
        if not flags & _KSYMBOL_UNREGISTER:
            name = decode_c_string(body[16:])
            self.dynamic_kernel_symbols.append(Mapping(start, start + length, 0, name))
