"""Identification of kernels, and selection of the symbol tables that match a recorded one."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
lazy import ctypes

import numpy as np
from elftools.elf.enums import ENUM_NOTE_N_TYPE

from proftools.arrays.types import IntArray
from proftools.errors import InputError, UnsupportedError
from proftools.model.frames import KERNEL_MODULE, get_base_name
from proftools.symbols.binaries import VDSO, KernelIdentity, KernelModule, is_same_build
from proftools.symbols.elf.file import ADDRESS_MASK, AddressArray, ElfImage
from proftools.symbols.kallsyms import Kallsyms
from proftools.symbols.search_paths import SymbolSearchPath, read_regular_file
from proftools.symbols.symbol_table import NO_SYMBOL
from proftools.symbols.vmlinux import Vmlinux, find_vmlinux

KALLSYMS_PATH = "/proc/kallsyms"
_PAGE_SIZE = 4096
_IMAGE_END_SYMBOLS = ("_etext", "_edata")
# The first function of a module can follow some padding.
_MAX_MODULE_PADDING = 64


def identify_running_kernel() -> KernelIdentity:
    """Return the build id, release and host name of the running kernel."""
    release = _read_kernel_file("/proc/sys/kernel/osrelease").decode().strip()
    host = _read_kernel_file("/proc/sys/kernel/hostname").decode(errors="replace").strip()
    build_id = _find_build_id(_read_kernel_file("/sys/kernel/notes"))
    return KernelIdentity(build_id, release or None, running=True, host=host or None)


def read_running_vdso() -> ElfImage | None:
    """Return the vDSO that the running kernel maps into every process, including this one."""
    mapping = re.search(rb"(?m)^(\w+)-(\w+) .* \[vdso\]$", _read_kernel_file("/proc/self/maps"))
    if mapping is None:
        return None
    start, end = int(mapping[1], 16), int(mapping[2], 16)
    with suppress(InputError):
        return ElfImage(ctypes.string_at(start, end - start), VDSO)
    return None


def _read_kernel_file(path: str) -> bytes:
    """Return the contents of `path` in /proc or /sys, or no bytes if it is unreadable."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _find_build_id(notes: bytes) -> str | None:
    """Return the GNU build id in `notes`, which pyelftools cannot read without an ELF header.

    A note consists of its name size, descriptor size, type, name and descriptor.
    """
    type_and_name = struct.pack("=I4s", ENUM_NOTE_N_TYPE["NT_GNU_BUILD_ID"], b"GNU")
    type_offset = notes.find(type_and_name, 8)
    if type_offset < 0:
        return None
    (size,) = struct.unpack_from("=I", notes, type_offset - 4)
    start = type_offset + len(type_and_name)
    return notes[start : start + size].hex()


def _get_module_name(module: KernelModule) -> str:
    """Return the name that kallsyms uses: `[snd_pcm]` for `/lib/modules/6.1/snd-pcm.ko.xz`."""
    name = get_base_name(module.path).partition(".ko")[0].strip("[]")
    return f"[{name.replace('-', '_')}]"


class KernelSymbols:
    """The symbol tables that are valid for the recorded `kernel`."""

    def __init__(self, kernel: KernelIdentity, search_path: SymbolSearchPath) -> None:
        self._kernel = kernel
        self._search_path = search_path

    @cached_property
    def is_running(self) -> bool:
        """Whether this machine runs the recorded build of the kernel, possibly in another boot."""
        recorded, running = self._kernel, identify_running_kernel()
        if recorded.running:
            return True
        if recorded.build_id and running.build_id:
            return is_same_build(recorded.build_id, running.build_id)
        if recorded.release and recorded.release != running.release:
            return False
        # Two builds can share a release, and all kernels without KASLR share an address.
        is_same_system = bool(recorded.release) and recorded.host == running.host
        if not recorded.ref_reloc_address:
            return is_same_system
        running_address = self._running_table.find_address(recorded.ref_reloc_symbol)
        if running_address is None:
            return is_same_system
        if running_address != recorded.ref_reloc_address:
            return False
        if self._has_different_size(self._running_table):
            return False
        # A truncated recording has no release. The size identifies a build unless it is padded.
        return is_same_system or bool((recorded.image_size or 0) % _PAGE_SIZE)

    @cached_property
    def vmlinux(self) -> Vmlinux | None:
        """The ELF file of the recorded kernel, if one with its build id is available."""
        kernel = self._kernel
        if not kernel.build_id and self.is_running:
            running = identify_running_kernel()
            kernel = kernel._replace(build_id=running.build_id, release=running.release)
        if kernel.running and not kernel.ref_reloc_address:
            address = self._running_table.find_address(kernel.ref_reloc_symbol)
            kernel = kernel._replace(ref_reloc_address=address)
        return find_vmlinux(kernel, self._search_path)

    def look_up_symbols(self, addresses: AddressArray) -> tuple[list[tuple[str, str]], IntArray]:
        """Return (name, module) pairs, and the pair index or `NO_SYMBOL` for each of `addresses`.

        Raise UnsupportedError with the reason if no valid symbol table is available.
        """
        symbols: list[tuple[str, str]] = []
        symbol_ids = np.full(len(addresses), NO_SYMBOL, np.intp)
        has_table = False
        for table, is_same_boot in self._iterate_tables():
            if len(table.starts) == 0:
                continue
            has_table = True
            kaslr_offset = self._compute_kaslr_offset(table)
            pending = np.flatnonzero(symbol_ids == NO_SYMBOL)
            indices, inverse = np.unique(
                table.find_indices(addresses[pending] + np.uint64(kaslr_offset)),
                return_inverse=True,
            )
            new_ids = np.full(len(indices), NO_SYMBOL, np.intp)
            for row, index in enumerate(indices.tolist()):
                if index == NO_SYMBOL:
                    continue
                module = table.get_module(index)
                # Modules are not relocated with the kernel: each boot loads them at new addresses.
                if module == KERNEL_MODULE or (
                    not kaslr_offset
                    and (is_same_boot or self._is_at_recorded_address(table, index))
                ):
                    new_ids[row] = len(symbols)
                    symbols.append((table.get_name(index), module))
            symbol_ids[pending] = new_ids[inverse]
            if (symbol_ids != NO_SYMBOL).all():
                break
        if has_table:
            return symbols, symbol_ids
        if self.vmlinux is None:
            raise UnsupportedError(self._explain_missing_table())
        names, name_ids = self.vmlinux.look_up_names(addresses)
        return [(name, KERNEL_MODULE) for name in names], name_ids

    @cached_property
    def _running_table(self) -> Kallsyms:
        return Kallsyms(_read_kernel_file(KALLSYMS_PATH))

    @property
    def _can_use_running_table(self) -> bool:
        return bool(self._kernel.running or self._kernel.ref_reloc_address) and self.is_running

    def _iterate_tables(self) -> Iterator[tuple[Kallsyms, bool]]:
        """Yield each table, slowest to read last, and whether it is from the recorded boot."""
        kernel, search_path = self._kernel, self._search_path
        user_paths = search_path.iterate_user_paths(KALLSYMS_PATH)
        for text in (kernel.kallsyms, *map(read_regular_file, user_paths)):
            if text and not self._has_different_size(table := Kallsyms(text)):
                yield table, True
        # A table from another boot is usable only if the KASLR offset can be computed.
        if kernel.ref_reloc_address:
            for path in search_path.iterate_build_id_paths(kernel.build_id, "kallsyms"):
                if text := read_regular_file(path):
                    yield Kallsyms(text), False
                    break
        if self._can_use_running_table:
            yield self._running_table, kernel.running

    def _compute_kaslr_offset(self, table: Kallsyms) -> int:
        """Return the value that converts a recorded address to one in `table`, modulo 2**64."""
        table_address = table.find_address(self._kernel.ref_reloc_symbol)
        if not table_address or not self._kernel.ref_reloc_address:
            return 0
        return (table_address - self._kernel.ref_reloc_address) & ADDRESS_MASK

    def _has_different_size(self, table: Kallsyms) -> bool:
        """Return whether the kernel image of `table` differs in size from the recorded one."""
        start, size = table.find_address(self._kernel.ref_reloc_symbol), self._kernel.image_size
        if not start or not size:
            return False
        ends = [table.find_address(name) for name in _IMAGE_END_SYMBOLS]
        return any(ends) and start + size not in ends

    def _is_at_recorded_address(self, table: Kallsyms, index: int) -> bool:
        """Return whether the module of symbol `index` is at the address that was recorded."""
        address, name = int(table.starts[index]), table.get_module(index)
        for module in self._kernel.modules:
            if module.start <= address < module.end and _get_module_name(module) == name:
                first_index = int(np.searchsorted(table.starts, np.uint64(module.start)))
                starts_module = table.get_module(first_index) == name and (
                    first_index == 0 or table.get_module(first_index - 1) != name
                )
                padding = int(table.starts[first_index]) - module.start
                return starts_module and padding < _MAX_MODULE_PADDING
        return False

    def _explain_missing_table(self) -> str:
        if self._can_use_running_table and os.path.exists(KALLSYMS_PATH):
            return f"{KALLSYMS_PATH} hides its addresses from this user; read the recording as root"
        if any(map(os.path.isfile, self._search_path.iterate_user_paths(KALLSYMS_PATH))):
            return (
                "the kallsyms in --symbol-dir or --sysroot is another kernel's or has no "
                f"addresses; copy {KALLSYMS_PATH} as root on the machine that recorded"
            )
        version = self._kernel.release or (self._kernel.build_id or "")[:12] or "unidentified"
        return (
            f"the recorded kernel ({version}) is not known to be the running one; "
            f"put a copy of its {KALLSYMS_PATH} in a --symbol-dir"
        )
