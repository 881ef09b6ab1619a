"""Matching the address runs of `perf script` text with the symbols of a binary."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from proftools.model.address_runs import AddressRun
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.plt import PLT_SUFFIX
from proftools.symbols.elf.symbols import ElfSymbols
from proftools.symbols.load_address import (
    infer_elf_addresses,
    list_printed_names,
    normalize_printed_name,
)
from proftools.symbols.symbol_table import NO_SYMBOL
from proftools.symbols.symbolizer import Symbolizer

MIN_MATCH_FRACTION = 0.95
"""The text has no build ids, so a file is accepted if it has this share of the printed names."""
# perf gives PLT stubs these names.
_STUB_NAMES = ("_init", ".plt", ".plt.sec", ".plt.got")
_MIN_LIBRARY_ADDRESS = 1 << 31
# A smaller C++ program can lack mangled symbols, if all its functions are inlined into `main`.
_MIN_C_SYMBOL_COUNT = 1000


def convert_printed_addresses(
    runs: Sequence[AddressRun], elf: ElfImage, symbols: ElfSymbols, *, in_chains: bool
) -> tuple[list[int], bool] | None:
    """Return the ELF address of each of `runs`, and whether they were printed as file offsets.

    A run that `elf` does not have gets `ElfImage.INVALID_ADDRESS`. If there are too many of
    those, return None. Only callchains (`in_chains`) of older versions of perf have file offsets.
    """
    addresses = [run.address for run in runs]
    if in_chains:
        converted: list[int] = elf.convert_file_offsets(np.array(addresses, np.uint64)).tolist()
        are_offsets = any(address != ElfImage.INVALID_ADDRESS for address in converted)
        if are_offsets and (verified := _verify_addresses(runs, converted, symbols)):
            return verified, True
    if elf.is_position_independent:
        addresses = infer_elf_addresses(runs, symbols)
    verified = _verify_addresses(runs, addresses, symbols)
    return (verified, False) if verified else None


def find_function_modules(
    runs: Sequence[AddressRun], paths: Iterable[str], symbolizer: Symbolizer
) -> list[str | None]:
    """Return, for each of `runs`, the first of `paths` that has its host at its address."""
    modules: list[str | None] = [None] * len(runs)
    for path in paths:
        indices = [index for index, module in enumerate(modules) if module is None]
        if not indices:
            break
        module = ModuleIdentity(path)
        elf = symbolizer.open_binary(module, "it has no source lines")
        symbols = symbolizer.load_symbols(module)
        if elf is None or symbols is None:
            continue
        pending = [runs[index] for index in indices]
        printed = np.array([run.address for run in pending], np.uint64)
        addresses = elf.convert_file_offsets(printed)
        if elf.is_position_independent:
            rows = np.flatnonzero(printed >= _MIN_LIBRARY_ADDRESS).tolist()
            addresses[rows] = infer_elf_addresses([pending[row] for row in rows], symbols)
        matches = _match_hosts(pending, addresses.tolist(), symbols)
        if not elf.is_position_independent:
            matches = list(
                map(max, matches, _match_hosts(pending, printed.tolist(), symbols), strict=True)
            )
        for index, is_match in zip(indices, matches, strict=True):
            if is_match:
                modules[index] = path
    return modules


def is_c_binary(path: str, symbolizer: Symbolizer) -> bool:
    """Return whether the symbols of the binary `path` show that it has neither C++ nor Go code."""
    module = ModuleIdentity(path)
    elf = symbolizer.open_binary(module, "it has no source lines")
    symbols = symbolizer.load_symbols(module)
    if elf is None or symbols is None or elf.get_section(".go.buildinfo"):
        return False
    return len(symbols.starts) >= _MIN_C_SYMBOL_COUNT and not symbols.has_name_prefix("_Z")


def _verify_addresses(
    runs: Sequence[AddressRun], addresses: list[int], symbols: ElfSymbols
) -> list[int] | None:
    """Invalidate the `addresses` that lack the host of their run. Return None if many do."""
    verified, checked_count, mismatch_count = list(addresses), 0, 0
    for index, is_match in enumerate(_match_hosts(runs, addresses, symbols)):
        host = runs[index].host
        if (
            host.is_symbolized
            and not host.name.endswith(PLT_SUFFIX)
            and host.name not in _STUB_NAMES
        ):
            checked_count += 1
            if not is_match:
                mismatch_count += 1
                verified[index] = ElfImage.INVALID_ADDRESS
    return (
        verified if checked_count - mismatch_count >= MIN_MATCH_FRACTION * checked_count else None
    )


def _match_hosts(
    runs: Sequence[AddressRun], addresses: list[int], symbols: ElfSymbols
) -> list[bool]:
    """Return whether `symbols` has the host of each of `runs` at its ELF address and offset."""
    list_names = cache(partial(list_printed_names, symbols))
    symbol_indices = symbols.find_indices(np.array(addresses, np.uint64)).tolist()
    return [
        index != NO_SYMBOL
        and run.symbol_offset in (None, address - symbols.starts.item(index))
        and normalize_printed_name(run.host.name) in list_names(index)
        for run, address, index in zip(runs, addresses, symbol_indices, strict=True)
    ]
