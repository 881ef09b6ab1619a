"""Locating and opening the files that a recording refers to.

A recorded path is untrusted: it may refer to a pipe or a device, so only regular files are opened.
"""

import mmap
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal
lazy import fcntl

from proftools.errors import InputError
from proftools.model.frames import get_base_name
from proftools.symbols.elf.file import ELF_MAGIC, ElfImage
lazy from proftools.symbols.debuginfod import ArtifactKind, DebuginfodClient

SYSTEM_DEBUG_DIRECTORY = "/usr/lib/debug"

# A memory map keeps a file descriptor open, and a recording can list thousands of small libraries.
_MIN_MMAP_BYTES = 1 << 19
_FS_IOC_GETVERSION = 0x80087601
_MAX_SYMLINK_COUNT = 40


def decode_recorded_path(path: str) -> str:
    """Convert `path` to a file system path, restoring non-UTF-8 bytes escaped like `\\xe9`."""
    if "\\x" not in path or os.path.lexists(path):
        return path
    escape = re.compile(rb"\\x([89a-f][0-9a-f])")
    return os.fsdecode(escape.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(path)))


def read_regular_file(path: str) -> bytes | None:
    """Return the contents of `path`, or None if it is not a readable regular file."""
    # Files under /proc are reported as regular and empty, and reading some of them blocks forever.
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(os.fstat(file.fileno()).st_size)
    return None


def read_inode_generation(path: str) -> int:
    """Return the generation number of the inode of `path`, or 0 if it is unavailable.

    A file system changes this number each time it reuses the inode.
    """
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb") as file:
            result = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
            return int.from_bytes(result[:4], sys.byteorder)
    return 0


def open_elf(path: str) -> ElfImage | None:
    """Return the ELF file at the recorded `path`, or None if it is missing or corrupt."""
    with suppress(OSError, InputError):
        return load_elf(decode_recorded_path(path))
    return None


def load_elf(path: str) -> ElfImage:
    """Return the ELF file at `path`, or raise OSError or InputError with the reason."""
    if "\0" not in path and (size := os.stat(path).st_size) and os.path.isfile(path):
        with open(path, "rb") as file:
            if size >= _MIN_MMAP_BYTES:
                return ElfImage(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)
            if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
                return ElfImage(ELF_MAGIC + file.read(size), path)
    raise InputError(f"{path} is not an ELF file; pass the compiled executable")


class SymbolSearchPath:
    """The directories that are searched for copies of the recording machine's files.

    `sysroot` is a copy of that machine's root directory. Each of `symbol_dirs` may contain a file
    under its full path, its base name or its build id. Servers are queried only with `debuginfod`.
    """

    def __init__(
        self,
        symbol_dirs: Sequence[str] = (),
        sysroot: str | None = None,
        *,
        debuginfod: bool = False,
    ) -> None:
        self._debuginfod = DebuginfodClient() if debuginfod else None
        self.symbol_dirs = tuple(symbol_dirs)
        self.sysroot = sysroot
        directories = (*self.symbol_dirs, sysroot) if sysroot else self.symbol_dirs
        for directory in directories:
            if not os.path.isdir(directory):
                raise InputError(
                    f"{directory} is not a directory; check --symbol-dir and --sysroot"
                )

    @property
    def notes(self) -> list[str]:
        """Messages about failed downloads."""
        return self._debuginfod.notes if self._debuginfod else []

    def iterate_downloaded_paths(self, build_id: str | None, kind: ArtifactKind) -> Iterator[str]:
        """Yield the file of this `kind` and `build_id` from debuginfod, if that is enabled.

        The request is sent only when the iterator is advanced.
        """
        if self._debuginfod is None or not re.fullmatch(r"(?:[0-9a-f]{2})+", build_id or ""):
            return
        if build_id and (path := self._debuginfod.fetch_file(kind, build_id)):
            yield path

    def iterate_user_paths(self, recorded_path: str) -> Iterator[str]:
        """Yield the candidates for `recorded_path` in `symbol_dirs` and `sysroot`."""
        for directory in self.symbol_dirs:
            yield _join_under_directory(directory, recorded_path)
            yield os.path.join(directory, get_base_name(recorded_path))
        yield from self._iterate_sysroot_paths(recorded_path)

    def iterate_build_id_paths(
        self, build_id: str | None, kind: Literal["elf", "debug", "vdso", "kallsyms"]
    ) -> Iterator[str]:
        """Yield the candidates for the file of this `kind` and `build_id` in `.build-id` trees."""
        if not build_id or not build_id.isalnum():
            return
        perf_cache = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        entry = f"/.build-id/{build_id[:2]}/{build_id[2:]}"
        paths = (f"{entry}/{kind}", f"{entry}.debug" if kind == "debug" else entry)
        for directory in (*self.symbol_dirs, perf_cache):
            yield from (_join_under_directory(directory, path) for path in paths)
        for path in paths:
            yield from self._iterate_sysroot_paths(SYSTEM_DEBUG_DIRECTORY + path)
        yield from (SYSTEM_DEBUG_DIRECTORY + path for path in paths)

    def resolve_in_sysroot(self, recorded_path: str) -> str | None:
        """Resolve the symlinks in `recorded_path`, treating `sysroot` as the root directory.

        Return None if there is no sysroot or the symlinks form a loop.
        """
        if not self.sysroot:
            return None
        resolved: list[str] = []
        pending = recorded_path.split("/")[::-1]
        symlink_count = 0
        while pending:
            component = pending.pop()
            if component == "..":
                del resolved[-1:]
            elif component not in ("", "."):
                try:
                    target = os.readlink(os.path.join(self.sysroot, *resolved, component))
                except OSError, ValueError:
                    resolved.append(component)
                    continue
                symlink_count += 1
                if symlink_count > _MAX_SYMLINK_COUNT:
                    return None
                if target.startswith("/"):
                    resolved.clear()
                pending += target.split("/")[::-1]
        return "/" + "/".join(resolved)

    def _iterate_sysroot_paths(self, recorded_path: str) -> Iterator[str]:
        if self.sysroot and (resolved := self.resolve_in_sysroot(recorded_path)):
            yield _join_under_directory(self.sysroot, resolved)


def _join_under_directory(directory: str, path: str) -> str:
    """Append `path` to `directory`, normalizing it first so that `..` cannot escape."""
    return os.path.join(directory, os.path.normpath("/" + path).lstrip("/"))
