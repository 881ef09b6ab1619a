"""Inference of a binary's load addresses from the run-time addresses that `perf script` prints."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np

from proftools.model.address_runs import AddressRun
from proftools.model.names import strip_arguments, strip_templates
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.symbols import ElfSymbols

_PAGE_SIZE = 4096
_MAX_CANDIDATES_PER_SYMBOL = 4096


@lru_cache(maxsize=1 << 14)
def normalize_printed_name(name: str) -> str:
    """Return `name` without arguments and, if it has no scope, without template arguments."""
    name = strip_arguments(name)
    base_name = strip_templates(name)
    return name if "::" in base_name else base_name


def list_printed_names(symbols: ElfSymbols, index: int) -> set[str]:
    """Return the normalized names that perf may print for entry `index` of `symbols`.

    The debug name of a local C++ function has no scope, and spells its templates differently.
    """
    names = symbols.list_name_variants(index)
    return names | {strip_templates(name).rpartition("::")[2] for name in names}


def infer_elf_addresses(runs: Sequence[AddressRun], symbols: ElfSymbols) -> list[int]:
    """Convert the run-time addresses of `runs` by inferring each one's load address.

    The load address differs between processes. It is page-aligned, and it must put an address
    inside a function with the name of its host. Among several candidates, the one that fits the
    most addresses is chosen. Where that decides nothing, as for a host without a name, a load
    address of the other runs applies if it alone puts the address into the code. Otherwise the
    result is `ElfImage.INVALID_ADDRESS`.
    """
    finder = _CandidateFinder(symbols)
    # A search without an offset demangles the entire symbol table.
    needs_offset = any(run.symbol_offset is not None for run in runs)
    candidates_by_address: dict[int, list[int]] = {}
    for run in runs:
        is_usable = run.host.is_symbolized and not (needs_offset and run.symbol_offset is None)
        if is_usable and not candidates_by_address.get(run.address):
            candidates = finder.find_candidates(run.host.name, run.address, run.symbol_offset)
            candidates_by_address[run.address] = candidates
    address_counts = Counter(item for items in candidates_by_address.values() for item in items)
    load_address_by_address: dict[int, int] = {}
    for address, candidates in candidates_by_address.items():
        ranked = sorted(candidates, key=address_counts.__getitem__, reverse=True)
        is_tie = len(ranked) > 1 and address_counts[ranked[0]] == address_counts[ranked[1]]
        if ranked and not is_tie:
            load_address_by_address[address] = ranked[0]
    load_addresses = sorted(set(load_address_by_address.values()))
    if not load_addresses:
        return [ElfImage.INVALID_ADDRESS] * len(runs)
    code_start, code_end = int(symbols.starts[0]), int(symbols.ends.max())
    for address in {run.address for run in runs} - load_address_by_address.keys():
        first = bisect_right(load_addresses, address - code_end)
        if bisect_left(load_addresses, address - code_start + 1) == first + 1:
            load_address_by_address[address] = load_addresses[first]
    return [
        run.address - load_address_by_address[run.address]
        if run.address in load_address_by_address
        else ElfImage.INVALID_ADDRESS
        for run in runs
    ]


class _CandidateFinder:
    """Finds the load addresses that put an address into a function of `symbols`."""

    def __init__(self, symbols: ElfSymbols) -> None:
        self._symbols = symbols
        self._page_offsets = symbols.starts % np.uint64(_PAGE_SIZE)
        self._list_names = cache(partial(list_printed_names, symbols))
        self._indices_by_name: dict[str, list[int]] = defaultdict(list)
        self._candidates_by_function: dict[tuple[str, int], list[int]] = {}
        self._certain_load_addresses: set[int] = set()

    def find_candidates(self, name: str, address: int, symbol_offset: int | None) -> list[int]:
        """Return the load addresses for `address`, which is `symbol_offset` bytes into `name`."""
        name = normalize_printed_name(name)
        if symbol_offset is None:
            return self._find_by_range(name, address)
        key = name, address - symbol_offset
        if key not in self._candidates_by_function:
            self._candidates_by_function[key] = self._find_by_start(*key)
        return self._candidates_by_function[key]

    def _find_by_start(self, name: str, start: int) -> list[int]:
        """Return the load addresses that put the start of function `name` at `start`."""
        indices = np.flatnonzero(self._page_offsets == start % _PAGE_SIZE)
        load_addresses = [start - value for value in self._symbols.starts[indices].tolist()]
        pairs = list(zip(indices.tolist(), load_addresses, strict=True))
        # Trying the known load addresses first avoids demangling most of the symbol table.
        for index, load_address in pairs:
            if load_address in self._certain_load_addresses and name in self._list_names(index):
                return [load_address]
        candidates = [address for index, address in pairs if name in self._list_names(index)]
        if len(candidates) == 1:
            self._certain_load_addresses.update(candidates)
        return candidates

    def _find_by_range(self, name: str, address: int) -> list[int]:
        """Return the load addresses that put `address` anywhere in function `name`."""
        if not self._indices_by_name:
            for index in range(len(self._symbols.starts)):
                for variant in list_printed_names(self._symbols, index):
                    self._indices_by_name[variant].append(index)
        candidates: list[int] = []
        for index in self._indices_by_name.get(name, ()):
            start, end = self._symbols.starts.item(index), self._symbols.ends.item(index)
            elf_addresses = range(start + (address - start) % _PAGE_SIZE, end, _PAGE_SIZE)
            candidates += (address - value for value in elf_addresses[:_MAX_CANDIDATES_PER_SYMBOL])
        return candidates
