"""Distinguishing local functions with equal names, such as the static functions of two files.

Functions are numbered among all symbols of their binary, and not among the sampled ones, so that
a function has the same number in each recording of a sum.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from proftools.symbols.demangle import may_be_local
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.symbols import ElfSymbols, strip_clone_suffix
lazy from proftools.symbols.addr2line import SourceLocation, find_defining_files

# Link-time optimization adds these suffixes to make equal names unique.
_UNIQUE_SUFFIX = re.compile(r"\.(?:lto_priv|llvm)\.\d+")


class LocalFunctionNumbers:
    """The disambiguators of the functions that a binary has in several source files.

    `name_by_address` has the mangled name of each sampled symbol by its start address, and
    `inlined_names` the sampled inlined functions. Files are numbered in order of address, so the
    copies of a function that is defined in a header remain one function.
    """

    def __init__(
        self,
        symbols: ElfSymbols,
        debug_file: ElfImage,
        name_by_address: Mapping[int, str],
        inlined_names: Set[str],
    ) -> None:
        self._number_by_address: dict[int, int] = {}
        self._files_by_name: dict[str, list[str]] = {}
        duplicates = _find_duplicate_symbols(symbols, {*name_by_address.values(), *inlined_names})
        # The first symbol of a name has the number 0 whatever its file, so it needs no lookup.
        addresses_by_name = {
            name: sorted(addresses)
            for name, addresses in duplicates.items()
            if name in inlined_names or name_by_address.keys() & (addresses - {min(addresses)})
        }
        if not addresses_by_name:
            return
        file_by_address = find_defining_files(
            debug_file, sorted(item for items in addresses_by_name.values() for item in items)
        )
        for name, addresses in addresses_by_name.items():
            known_addresses = [address for address in addresses if address in file_by_address]
            files = list(dict.fromkeys(file_by_address[address] for address in known_addresses))
            if len(files) > 1:
                self._files_by_name[name] = files
                for address in known_addresses:
                    self._number_by_address[address] = files.index(file_by_address[address])

    def __bool__(self) -> bool:
        return bool(self._files_by_name)

    def get_symbol_number(self, start_address: int) -> int:
        """Return the disambiguator of the symbol at the ELF address `start_address`."""
        return self._number_by_address.get(start_address, 0)

    def number_inline_stack(
        self, start_address: int, inline_stack: Sequence[SourceLocation]
    ) -> list[SourceLocation]:
        """Return `inline_stack`, whose symbol is at `start_address`, with these disambiguators."""
        locations = list(inline_stack)
        for depth, location in enumerate(inline_stack):
            files = self._files_by_name.get(location.function)
            if files is None:
                continue
            if depth == 0:
                number = self.get_symbol_number(start_address)
            elif location.file in files:
                number = files.index(location.file)
            else:
                # This file's function is inlined everywhere, so it has no symbol.
                number = len(files) + location.disambiguator
            locations[depth] = location._replace(disambiguator=number)
        return locations


def _find_duplicate_symbols(symbols: ElfSymbols, names: Iterable[str]) -> dict[str, set[int]]:
    """Return the addresses of the symbols and clones of those `names` that are defined twice."""
    base_names = {strip_clone_suffix(name) for name in names if name and may_be_local(name)}
    addresses_by_symbol = defaultdict(set)
    for name, address in symbols.find_clones(base_names):
        addresses_by_symbol[_UNIQUE_SUFFIX.sub("", name)].add(address)
    addresses_by_name: dict[str, set[int]] = {
        strip_clone_suffix(name): set()
        for name, addresses in addresses_by_symbol.items()
        if len(addresses) > 1
    }
    if addresses_by_name:
        for name, addresses in addresses_by_symbol.items():
            if (base_name := strip_clone_suffix(name)) in addresses_by_name:
                addresses_by_name[base_name] |= addresses
    return addresses_by_name
