"""Access to the files that running processes have mapped, including those in containers.

A file can be overwritten in place during a recording, which keeps its path and its inode. Each
mapping therefore gets the file's ctime as its `generation`, and is symbolized only from that
version.
"""

import os
import time
from collections.abc import Sequence
lazy from tempfile import NamedTemporaryFile

from proftools.errors import InputError
from proftools.model.frames import Frame, make_unknown_frame
from proftools.record.linux import procfs
from proftools.symbols.address_space.mappings import Mapping, ProcessMaps
from proftools.symbols.binaries import DELETED_SUFFIX, ModuleIdentity
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.kernel import identify_running_kernel
from proftools.symbols.search_paths import decode_recorded_path, open_elf, read_regular_file
from proftools.symbols.symbolizer import Symbolizer
lazy from proftools.symbols.addr2line import SourceLocation

# Package managers replace these by renaming, which leaves an open file intact.
_SYSTEM_DIRECTORIES = ("/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/")
_MAX_PRELOAD_BYTES = 256 << 20
_UNKNOWN_VERSION = -1


class _LiveSymbolizer(Symbolizer):
    """Opens each mapped file only if it is still the version that was mapped."""

    def __init__(self, *, inline: bool) -> None:
        super().__init__(
            kernel=identify_running_kernel(), lines=True, inline=inline, addresses=True
        )
        self.debug_names = inline
        self.build_ids: dict[str, str] = {}
        """The build id of each symbolized file, by path."""
        self._files: dict[ModuleIdentity, ElfImage | None] = {}
        self._unavailable_paths: set[str] = set()

    @property
    def notes(self) -> list[str]:
        return [
            *super().notes,
            *(
                f"{path} was replaced or deleted before it could be read, so its functions show "
                f"as {make_unknown_frame(path).name}; keep the file unchanged while recording"
                for path in sorted(self._unavailable_paths)
            ),
        ]

    def open_binary(self, module: ModuleIdentity, loss: str | None = None) -> ElfImage | None:
        if not module.generation:
            return super().open_binary(module, loss)
        elf = self.load_file(module)
        if elf is None and not _is_current(module):
            self._unavailable_paths.add(module.path.removesuffix(DELETED_SUFFIX))
        elif elf is None:
            # The base class reports a file that is unreadable or not ELF.
            return super().open_binary(module._replace(generation=0), loss)
        return elf

    def load_file(self, module: ModuleIdentity) -> ElfImage | None:
        """Return the cached ELF image of `module`, or None if the file has changed."""
        if module not in self._files:
            elf = _read_module(module)
            self._files[module] = elf if _is_current(module) else None
        return self._files[module]

    def find_source_locations(
        self, module: ModuleIdentity, addresses: Sequence[int]
    ) -> list[list[SourceLocation]] | None:
        """Find the inline stacks of `addresses` in the recorded version of `module`."""
        elf = self.open_binary(module)
        if elf and elf.build_id:
            self.build_ids[module.file_path] = elf.build_id
        if elf is None or not module.generation or _is_current(module):
            return super().find_source_locations(module, addresses)
        # addr2line opens a path, and that of `elf` now holds another build or none.
        with NamedTemporaryFile(prefix="proftools-") as copy:
            copy.write(elf.data)
            copy.flush()
            self._files[module] = ElfImage(elf.data, copy.name)
            try:
                return super().find_source_locations(module, addresses)
            finally:
                self._files[module] = elf

    def expand_frame(
        self, frame: Frame, address: int, locations: Sequence[SourceLocation]
    ) -> tuple[Frame, ...]:
        """Expand `frame`, keeping only ELF addresses: a kernel address would reveal its layout."""
        if frame.kind != "native":
            address = ElfImage.INVALID_ADDRESS
        return super().expand_frame(frame, address, locations)


class LiveModules:
    """The binaries of a recording, each of which may be deleted or rebuilt once it is open."""

    def __init__(self, *, inline: bool = True) -> None:
        self.symbolizer = _LiveSymbolizer(inline=inline)
        self._start_time = time.time_ns()
        self._modules: dict[tuple[str, int, int], ModuleIdentity] = {}
        self._container_versions: dict[tuple[str, int], int] = {}
        self._preloaded_bytes = 0
        self.first_mapping_time: int | None = None
        """The time of the first entry in `VersionedProcessMaps`, when a command starts to load."""

    def get_module(self, mapping: Mapping) -> ModuleIdentity:
        """Return the identity of the file version that `mapping` refers to."""
        key = mapping.path, mapping.inode, mapping.generation
        unlocated = ModuleIdentity(mapping.path, inode=mapping.inode, generation=mapping.generation)
        return self._modules.get(key, unlocated)

    def add_version(self, mapping: Mapping, mapped_time: int = 0) -> Mapping:
        """Return `mapping` with the version of its file as its `generation`.

        `mapped_time` is on the monotonic clock. It is 0 for a mapping that exists now.
        """
        if not mapping.inode or not mapping.path.startswith("/"):
            return mapping
        path, status = self._locate_file(mapping)
        age = time.monotonic_ns() - mapped_time if mapped_time else 0
        if status is None and (known_version := self._find_unchanged_version(mapping)):
            return mapping._replace(generation=known_version)
        if status is None or (age and _is_modified_since(status, time.time_ns() - age)):
            return mapping._replace(generation=_UNKNOWN_VERSION)
        version = status.st_ctime_ns
        key = mapping.path, mapping.inode, version
        if key not in self._modules:
            module = ModuleIdentity(mapping.path, None, status.st_ino, (path,), version)
            self._modules[key] = module
            if path != mapping.path:
                self._container_versions[mapping.path, mapping.inode] = version
            # A path under /proc is valid only as long as its process.
            is_stable = path == mapping.path and path.startswith(_SYSTEM_DIRECTORIES)
            if not is_stable and self._preloaded_bytes < _MAX_PRELOAD_BYTES:
                self._preloaded_bytes += status.st_size
                self.symbolizer.load_file(module)
        return mapping._replace(generation=version)

    def _find_unchanged_version(self, mapping: Mapping) -> int | None:
        """Return the version of a container's file that an earlier process has mapped too."""
        version = self._container_versions.get((mapping.path, mapping.inode))
        return version if version and version < self._start_time else None

    def _locate_file(self, mapping: Mapping) -> tuple[str, os.stat_result | None]:
        """Return a path to the file of `mapping` and its status, which is None if not found."""
        if (status := _read_file_status(mapping.path)) and status.st_ino == mapping.inode:
            return mapping.path, status
        process = f"/proc/{procfs.find_live_thread(mapping.pid)}"
        in_root = f"{process}/root{mapping.path}"
        map_file = f"{process}/map_files/{mapping.start:x}-{mapping.end:x}"
        for path in (in_root, f"{process}/exe", map_file):
            if (status := _read_file_status(path)) and status.st_ino == mapping.inode:
                return path, status
        # An overlay file system may number its files in two ways. A file that has not changed
        # since before the recording is still the mapped one.
        if (status := _read_file_status(in_root)) and status.st_ctime_ns < self._start_time:
            return in_root, status
        return mapping.path, None


class VersionedProcessMaps(ProcessMaps):
    """Adds the file version to each mapping that the kernel reports."""

    def __init__(self, modules: LiveModules) -> None:
        super().__init__()
        self._modules = modules

    def add_mapping(self, time: int, pid: int, mapping: Mapping) -> None:
        first_time = self._modules.first_mapping_time
        self._modules.first_mapping_time = time if first_time is None else min(time, first_time)
        super().add_mapping(time, pid, self._modules.add_version(mapping._replace(pid=pid), time))


def _read_module(module: ModuleIdentity) -> ElfImage | None:
    """Return the ELF image at the located path of `module`, or None if there is no valid one."""
    if not module.other_paths or not (status := _read_file_status(module.other_paths[0])):
        return None
    if module.path.startswith(_SYSTEM_DIRECTORIES) or status.st_size > _MAX_PRELOAD_BYTES:
        return open_elf(module.other_paths[0])
    # A memory map raises SIGBUS if the file is truncated, even while it is only being copied.
    path = decode_recorded_path(module.other_paths[0])
    try:
        return ElfImage(read_regular_file(path) or b"", path)
    except InputError:
        return None


def _read_file_status(path: str) -> os.stat_result | None:
    try:
        return os.stat(decode_recorded_path(path))
    except OSError:
        return None


def _is_modified_since(status: os.stat_result, timestamp: int) -> bool:
    # Unlinking a file changes its ctime and not its content. A ctime in the future comes from
    # the clock of a file server.
    return status.st_nlink > 0 and timestamp < status.st_ctime_ns <= time.time_ns()


def _is_current(module: ModuleIdentity) -> bool:
    """Return whether the file of `module` is still the version that was mapped."""
    status = _read_file_status(module.other_paths[0]) if module.other_paths else None
    return status is not None and (status.st_ino, status.st_ctime_ns) == (
        module.inode,
        module.generation,
    )
