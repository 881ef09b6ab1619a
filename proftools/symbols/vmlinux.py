"""The kernel's ELF file, which has the source lines and inlined functions that kallsyms lacks."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from proftools.arrays.types import IntArray
from proftools.symbols.binaries import KernelIdentity, is_same_build
from proftools.symbols.elf.file import ADDRESS_MASK, AddressArray, ElfImage
from proftools.symbols.elf.symbols import ElfSymbols, find_symbol_address
from proftools.symbols.search_paths import SymbolSearchPath, open_elf
from proftools.symbols.symbol_table import NO_SYMBOL

# The paths at which distributions and kernel builds install the file.
_PATH_TEMPLATES = (
    "/usr/lib/debug/boot/vmlinux-{release}",
    "/usr/lib/debug/lib/modules/{release}/vmlinux",
    "/lib/modules/{release}/build/vmlinux",
    "/boot/vmlinux-{release}",
    "/boot/vmlinux",
)


class Vmlinux(NamedTuple):
    """A kernel's ELF file, and the offset by which KASLR moved it in the recorded boot."""

    elf: ElfImage
    symbols: ElfSymbols
    kaslr_offset: int

    def convert_addresses(self, addresses: AddressArray) -> AddressArray:
        """Return the ELF address of each of the run-time `addresses`."""
        elf_addresses: AddressArray = addresses - np.uint64(self.kaslr_offset)
        return elf_addresses

    def look_up_names(self, addresses: AddressArray) -> tuple[list[str], IntArray]:
        """Return function names, and the name index or `NO_SYMBOL` for each run-time address."""
        indices = self.symbols.find_indices(self.convert_addresses(addresses))
        distinct = np.unique(indices[indices != NO_SYMBOL])
        name_ids = np.where(indices == NO_SYMBOL, NO_SYMBOL, np.searchsorted(distinct, indices))
        return self.symbols.get_names(distinct), name_ids


def find_vmlinux(kernel: KernelIdentity, search_path: SymbolSearchPath) -> Vmlinux | None:
    """Return the file with the build id of `kernel`, preferring one with debug information."""
    if not kernel.build_id or not kernel.ref_reloc_address:
        return None
    fallback = None
    for path in _iterate_candidates(kernel, search_path):
        elf = open_elf(path)
        if elf is None or not is_same_build(kernel.build_id, elf.build_id):
            continue
        address = find_symbol_address(elf, kernel.ref_reloc_symbol)
        if address is None:
            continue
        kaslr_offset = (kernel.ref_reloc_address - address) & ADDRESS_MASK
        vmlinux = Vmlinux(elf, ElfSymbols(elf, elf), kaslr_offset)
        if elf.get_section(".debug_line"):
            return vmlinux
        fallback = fallback or vmlinux
    return fallback


def _iterate_candidates(kernel: KernelIdentity, search_path: SymbolSearchPath) -> Iterator[str]:
    paths = [template.format(release=kernel.release or "") for template in _PATH_TEMPLATES]
    return chain(
        chain.from_iterable(map(search_path.iterate_user_paths, paths)),
        search_path.iterate_build_id_paths(kernel.build_id, "debug"),
        search_path.iterate_build_id_paths(kernel.build_id, "elf"),
        paths,
        search_path.iterate_downloaded_paths(kernel.build_id, "debuginfo"),
    )
