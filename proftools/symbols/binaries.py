"""The identity of recorded binaries, and the search for the files that match it."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple
lazy import lzma
lazy import zlib

from proftools import limits
from proftools.errors import InputError
from proftools.model.frames import get_base_name
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.search_paths import (
    SYSTEM_DEBUG_DIRECTORY,
    SymbolSearchPath,
    open_elf,
    read_inode_generation,
)

VDSO = "[vdso]"
DELETED_SUFFIX = " (deleted)"
"""The suffix that the kernel appends to the path of a mapped file that was unlinked."""

_RECORDED_BUILD_ID_DIGITS = 40


class ModuleIdentity(NamedTuple):
    """An executable or shared library as it was recorded."""

    path: str
    build_id: str | None = None
    """In lowercase hexadecimal."""
    inode: int = 0
    """Checked only if there is no build id. 0 means unknown."""
    other_paths: tuple[str, ...] = ()
    """Alternative paths of the file, for example if `path` is inside a container."""
    generation: int = 0
    """Distinguishes files that reused one inode number. 0 means unknown."""

    @property
    def file_path(self) -> str:
        """`path` without the suffix that marks a deleted file."""
        return self.path.removesuffix(DELETED_SUFFIX)


class KernelModule(NamedTuple):
    """A loadable kernel module and the addresses at which it was recorded."""

    start: int
    end: int
    path: str


class KernelIdentity(NamedTuple):
    """The kernel as it was recorded. Every field may be unknown."""

    build_id: str | None = None
    release: str | None = None
    ref_reloc_address: int | None = None
    """The address of `ref_reloc_symbol`, which KASLR changes at every boot."""
    host: str | None = None
    image_size: int | None = None
    """Bytes from `ref_reloc_symbol` to `_etext` or, with newer versions of perf, to `_edata`."""
    modules: tuple[KernelModule, ...] = ()
    ref_reloc_symbol: str = "_text"
    kallsyms: bytes | None = None
    """The contents of /proc/kallsyms, if the recording has a copy."""
    running: bool = False
    """Whether the recording is known to be from the current boot."""


class BinaryNotFoundError(Exception):
    """No usable file matches a recorded binary. The message is a predicate: "is missing"."""


class BinaryMismatchError(BinaryNotFoundError):
    """A candidate for a recorded binary exists, but it is a different build."""


def is_same_build(recorded_id: str, actual_id: str | None) -> bool:
    """Return whether the build ids `recorded_id` and `actual_id` are equal in their recorded form.

    A recording stores 20 bytes: longer ids are truncated, and older versions of perf pad shorter
    ones with zeros.
    """
    if actual_id is None:
        return False
    digits = _RECORDED_BUILD_ID_DIGITS
    return recorded_id[:digits].ljust(digits, "0") == actual_id[:digits].ljust(digits, "0")


def find_binary(
    module: ModuleIdentity,
    search_path: SymbolSearchPath,
    recording_time: float | None = None,
    rejected: Mapping[str, str] = frozendict(),
) -> ElfImage:
    """Return the file of `module`, or raise BinaryNotFoundError with the reason.

    `recording_time` is a Unix timestamp at or after the end of the recording. `rejected` maps the
    path of each file that contradicts the recording to a description of the contradiction.
    """
    # An exception in a local variable would form a reference cycle with its traceback.
    error_type, reason = BinaryNotFoundError, "is missing"
    for path, is_trusted in _iterate_candidates(module, search_path):
        elf = open_elf(path)
        if elf is None:
            if not is_trusted and os.path.exists(path):
                error_type, reason = BinaryNotFoundError, "is not a readable ELF file"
        elif has_code(elf):
            difference = rejected.get(elf.path) or _find_difference(
                module, elf, recording_time, is_trusted=is_trusted
            )
            if difference is None:
                return elf
            if path != module.path:
                difference += f" at {path}"
            error_type = BinaryMismatchError
            reason = f"differs from the recorded file ({difference})"
    raise error_type(reason)


def has_code(elf: ElfImage) -> bool:
    """Return False if `elf` is a debug file, which has the binary's build id but no code."""
    return not any(
        section.name == ".text" and section.executable and section.type == "SHT_NOBITS"
        for section in elf.sections
    )


def find_file_with_section(
    name: str, elf: ElfImage, recorded_path: str, search_path: SymbolSearchPath
) -> ElfImage | None:
    """Return `elf` if it has the section `name`, or else a debug file of `elf` that has it."""
    if elf.get_section(name):
        return elf
    for debug_file in _iterate_debug_files(elf, recorded_path, search_path):
        if debug_file.get_section(name):
            return debug_file
    return None


def find_symbol_file(
    elf: ElfImage, recorded_path: str, search_path: SymbolSearchPath
) -> ElfImage | None:
    """Return the file that has the full symbol table of `elf`, which was at `recorded_path`."""
    symbol_file = find_file_with_section(".symtab", elf, recorded_path, search_path)
    return symbol_file or _read_mini_debug_info(elf)


def _iterate_candidates(
    module: ModuleIdentity, search_path: SymbolSearchPath
) -> Iterator[tuple[str, bool]]:
    """Yield each possible path of `module`, and whether it is trusted.

    A path is trusted if it is in a directory that the user specified or in a build-id cache.
    """
    is_vdso = module.file_path == VDSO
    for path in search_path.iterate_user_paths("vdso" if is_vdso else module.file_path):
        yield path, True
    if not is_vdso:
        for path in (*module.other_paths, module.file_path):
            yield path, False
    for path in search_path.iterate_build_id_paths(module.build_id, "vdso" if is_vdso else "elf"):
        yield path, True
    for path in search_path.iterate_downloaded_paths(module.build_id, "executable"):
        yield path, True


def _find_difference(
    module: ModuleIdentity, elf: ElfImage, recording_time: float | None, *, is_trusted: bool
) -> str | None:
    """Return why `elf` is not the file of `module`, based on its build id and file status."""
    if module.build_id:
        if is_same_build(module.build_id, elf.build_id):
            return None
        actual_id = elf.build_id or "none"
        return f"build id {module.build_id[:12]} was recorded, {actual_id[:12]} found"
    status = os.stat(elf.path)
    if status.st_ino != module.inode:
        # The status of a copy implies nothing about its contents.
        if is_trusted:
            return None
        if module.inode:
            return f"its inode is {status.st_ino}, expected {module.inode}"
    # A linker unlinks its output first, and the new file often reuses the inode number.
    if module.generation:
        generation = read_inode_generation(elf.path)
        if generation not in (0, module.generation):
            return f"its inode generation is {generation}, expected {module.generation}"
    if recording_time is not None and status.st_mtime > recording_time:
        return "it is newer than the recording"
    if module.path.endswith(DELETED_SUFFIX) and not is_trusted:
        return "it was deleted while it ran"
    return None


def _iterate_debug_files(
    elf: ElfImage, recorded_path: str, search_path: SymbolSearchPath
) -> Iterator[ElfImage]:
    """Yield the separate debug files that match `elf` by build id or, without one, by checksum."""
    link_name, checksum = _read_debug_link(elf)
    paths = list(search_path.iterate_build_id_paths(elf.build_id, "debug"))
    paths += search_path.iterate_user_paths(recorded_path + ".debug")
    if link_name:
        for directory in _list_binary_directories(elf, recorded_path, search_path):
            for parent in (directory, f"{directory}/.debug", SYSTEM_DEBUG_DIRECTORY + directory):
                paths += search_path.iterate_user_paths(f"{parent}/{link_name}")
                paths.append(f"{parent}/{link_name}")
    # An unstripped copy of the binary is also a valid debug file.
    paths += [*search_path.iterate_user_paths(recorded_path), recorded_path]
    paths += search_path.iterate_build_id_paths(elf.build_id, "elf")
    downloaded_paths = search_path.iterate_downloaded_paths(elf.build_id, "debuginfo")
    for path in chain(dict.fromkeys(paths), downloaded_paths):
        if path == elf.path or (debug_file := open_elf(path)) is None:
            continue
        if elf.build_id:
            is_match = debug_file.build_id == elf.build_id
        else:
            is_match = zlib.crc32(debug_file.data) == checksum
        if is_match:
            yield debug_file


def _list_binary_directories(
    elf: ElfImage, recorded_path: str, search_path: SymbolSearchPath
) -> list[str]:
    """Return the distinct directories of `elf` and `recorded_path`, with symlinks resolved."""
    # A pseudo-path such as [vdso] has no directory.
    real_paths = [
        os.path.realpath(path)
        for path in (elf.path, recorded_path)
        if path.startswith("/") or os.path.exists(path)
    ]
    if sysroot_path := search_path.resolve_in_sysroot(recorded_path):
        real_paths.append(sysroot_path)
    return list(dict.fromkeys(map(os.path.dirname, real_paths)))


def _read_debug_link(elf: ElfImage) -> tuple[str, int | None]:
    """Return the file name and CRC-32 that `objcopy --add-gnu-debuglink` stored in `elf`."""
    section = elf.get_section(".gnu_debuglink")
    if section is None:
        return "", None
    data = bytes(elf.read(section))
    checksum = int.from_bytes(data[-4:], "little" if elf.byte_order == "<" else "big")
    return get_base_name(os.fsdecode(data.partition(b"\0")[0])), checksum


def _read_mini_debug_info(elf: ElfImage) -> ElfImage | None:
    """Return the compressed symbol file that distributions such as Fedora embed in `elf`."""
    section = elf.get_section(".gnu_debugdata")
    if section is None:
        return None
    max_bytes = limits.MAX_MINI_DEBUG_INFO_BYTES
    try:
        data = lzma.LZMADecompressor(memlimit=max_bytes).decompress(elf.read(section), max_bytes)
        return ElfImage(data, elf.path)
    except lzma.LZMAError, InputError:
        return None
