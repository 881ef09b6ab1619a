"""Replacing the frames that `perf script` printed by those that its recording would give."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np

from proftools.model.address_runs import UNKNOWN_ADDRESS, AddressRun, compute_common_lengths
from proftools.model.frames import Frame
from proftools.model.names import strip_arguments, strip_templates
from proftools.symbols.addr2line import SourceLocation
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.demangle import demangle_symbol
from proftools.symbols.elf.call_sites import decode_call_sites
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.symbols import ElfSymbols
from proftools.symbols.printed_modules import MIN_MATCH_FRACTION, convert_printed_addresses
from proftools.symbols.symbolizer import Symbolizer

_AARCH64_INSTRUCTION_BYTES = 4
# Below this ELF address, perf 7.2 cannot use libdw, and so it names a host like perf 6.
_MIN_LIBDW_ADDRESS = 0x10000


def resymbolize_runs(
    runs: Sequence[AddressRun], paths: Collection[str], symbolizer: Symbolizer, *, in_chains: bool
) -> tuple[dict[int, Sequence[Frame]], list[str]]:
    """Return the frames of those `runs` whose module is in `paths`, by index, and notes.

    The frames have the lines, inlined functions and addresses that `symbolizer` requests. The runs
    of a binary that is missing or differs are omitted. `in_chains` says whether the text has
    callchains.
    """
    runs_by_path: dict[str | None, dict[int, AddressRun]] = {path: {} for path in paths}
    for index, run in enumerate(runs):
        if run.host.module in runs_by_path:
            runs_by_path[run.host.module][index] = run
    modules, different_paths = [], []
    for path in paths:
        identity = ModuleIdentity(path)
        elf = symbolizer.open_binary(identity, "it has no source lines")
        symbols = symbolizer.load_symbols(identity)
        if elf is None or symbols is None:
            continue
        module = _PrintedModule(identity, elf, symbols, runs_by_path[path], symbolizer)
        if module.convert_addresses(in_chains=in_chains):
            modules.append(module)
        else:
            different_paths.append(path)
    # A frame-pointer chain has return addresses, and perf has subtracted 1 from unwound ones.
    caller_count = sum(len(module.list_caller_addresses()) for module in modules)
    has_return_addresses = 2 * sum(m.count_return_addresses(0) for m in modules) > caller_count
    is_unwound = 2 * sum(m.count_return_addresses(1) for m in modules) > caller_count
    caller_adjustment = int(has_return_addresses)
    with ThreadPoolExecutor((os.process_cpu_count() or 1) + 1) as executor:
        list(executor.map(lambda module: module.look_up_locations(caller_adjustment), modules))
    # Like the reader of perf.data, name the hosts as the version of perf that recorded does.
    symbolizer.debug_names = (
        symbolizer.inline
        and is_unwound
        and not has_return_addresses
        and (
            any(module.has_file_offsets for module in modules)
            or sum(module.count_debug_name_excess() for module in modules) > 0
        )
    )
    frames_by_index: dict[int, Sequence[Frame]] = {}
    for module in modules:
        if module.has_printed_inlined_functions():
            frames_by_index |= module.expand_runs(caller_adjustment)
        else:
            different_paths.append(module.identity.path)
    notes = [
        f"{path} differs from the recorded file (it has other functions at the sampled "
        "addresses), so it has no source lines; put the recorded file in a --symbol-dir"
        for path in different_paths
    ]
    return frames_by_index, [*symbolizer.notes, *notes]


class _PrintedModule:
    """A binary, and the address runs that the text attributes to it."""

    def __init__(
        self,
        identity: ModuleIdentity,
        elf: ElfImage,
        symbols: ElfSymbols,
        run_by_index: dict[int, AddressRun],
        symbolizer: Symbolizer,
    ) -> None:
        self.identity = identity
        self.has_file_offsets = False
        self._elf, self._symbols, self._symbolizer = elf, symbols, symbolizer
        self._run_by_index = run_by_index
        self._address_by_index: dict[int, int] = {}
        """The ELF address of each run whose host is in the binary."""
        self._name_by_address: dict[int, str] = {}
        self._number_by_address: dict[int, int] = {}
        self._locations_by_address: dict[int, list[SourceLocation]] = {}

    def convert_addresses(self, *, in_chains: bool) -> bool:
        """Find the ELF addresses of the runs, and return whether the binary has their hosts."""
        runs = {i: run for i, run in self._run_by_index.items() if run.address != UNKNOWN_ADDRESS}
        result = convert_printed_addresses(
            list(runs.values()), self._elf, self._symbols, in_chains=in_chains
        )
        if result is None:
            return not runs
        addresses, self.has_file_offsets = result
        self._address_by_index = {
            index: address
            for index, address in zip(runs, addresses, strict=True)
            if address != ElfImage.INVALID_ADDRESS
        }
        return True

    def _list_runs(self) -> list[tuple[AddressRun, int]]:
        """Return each run whose host is in the binary, with its ELF address."""
        return [(self._run_by_index[i], address) for i, address in self._address_by_index.items()]

    def list_caller_addresses(self) -> list[int]:
        """Return the distinct ELF addresses that perf printed for callers."""
        return list({address for run, address in self._list_runs() if not run.is_sampled})

    def count_return_addresses(self, increment: int) -> int:
        """Return how many caller addresses can follow a call after `increment` is added."""
        addresses = np.array(self.list_caller_addresses(), np.uint64) + np.uint64(increment)
        if self._elf.is_x86:
            return int(decode_call_sites(self._elf, addresses).is_call.sum())
        if self._elf.machine == "EM_AARCH64":
            return int((addresses % _AARCH64_INSTRUCTION_BYTES == 0).sum())
        return 0 if increment else len(addresses)

    def look_up_locations(self, caller_adjustment: int) -> None:
        """Look up each run, at `caller_adjustment` bytes before its address if it has a caller."""
        requested = set()
        for run, address in self._list_runs():
            may_repeat = len(run.frames) > run.period
            if run.is_sampled or may_repeat:
                requested.add(address)
            if not run.is_sampled or may_repeat:
                requested.add(max(0, address - caller_adjustment))
        addresses = sorted(requested)
        symbol_indices = self._symbols.find_indices(np.array(addresses, np.uint64))
        names = self._symbols.get_names(symbol_indices)
        self._name_by_address = dict(zip(addresses, map(demangle_symbol, names), strict=True))
        inline_stacks = self._symbolizer.find_source_locations(self.identity, addresses)
        if not inline_stacks:
            return
        numbers = self._symbolizer.number_local_functions(
            self.identity, symbol_indices, names, inline_stacks
        )
        if numbers:
            starts = self._symbols.starts[symbol_indices].tolist()
            symbol_numbers = map(numbers.get_symbol_number, starts)
            self._number_by_address = dict(zip(addresses, symbol_numbers, strict=True))
            inline_stacks = list(
                map(numbers.number_inline_stack, starts, inline_stacks, strict=True)
            )
        self._locations_by_address = dict(zip(addresses, inline_stacks, strict=True))

    def count_debug_name_excess(self) -> int:
        """Return how many more hosts are printed with their debug name than with their symbol."""
        excess = 0
        for run, address in self._list_runs():
            locations = self._locations_by_address.get(address)
            if locations and address >= _MIN_LIBDW_ADDRESS:
                excess += run.host.name == demangle_symbol(locations[0].function)
                excess -= run.host.name == self._name_by_address[address]
        return excess

    def has_printed_inlined_functions(self) -> bool:
        """Return whether the debug information has nearly all functions that perf printed."""
        matches = [
            _has_inlined_functions(locations, run)
            for run, address in self._list_runs()
            if run.period > 1 and (locations := self._locations_by_address.get(address))
        ]
        return sum(matches) >= MIN_MATCH_FRACTION * len(matches)

    def expand_runs(self, caller_adjustment: int) -> dict[int, Sequence[Frame]]:
        """Return the frames of the runs by index, after `look_up_locations`."""
        frames_by_index: dict[int, Sequence[Frame]] = {}
        expanded_indices = {
            index
            for index, run in self._run_by_index.items()
            if any(frame.inlined for frame in run.frames)
        }
        # The debug information that perf had may be missing here, in whole or in part.
        if expanded_indices and not self._locations_by_address:
            return frames_by_index
        names_by_printed_name: dict[str, set[str]] = defaultdict(set)
        expand_address = cache(self._expand_address)
        entry_counts = self._count_entries()
        for index, address in self._address_by_index.items():
            run = self._run_by_index[index]
            caller_address = max(0, address - caller_adjustment)
            addresses = [caller_address] * entry_counts[index]
            if run.is_sampled:
                addresses[-1] = address
            if index in expanded_indices and not self._locations_by_address.get(addresses[-1]):
                continue
            frames = [frame for item in addresses for frame in expand_address(run.host, item)]
            frames_by_index[index] = frames
            names_by_printed_name[run.host.name].add(frames[0].name)
        # A function must not keep its printed name in some runs while it is renamed in others.
        for index in self._run_by_index.keys() - frames_by_index.keys():
            run = self._run_by_index[index]
            names = names_by_printed_name[run.host.name]
            if len(names) == 1 and run.host.is_symbolized:
                (name,) = names
                frames_by_index[index] = [
                    frame if frame.inlined else frame._replace(name=name) for frame in run.frames
                ]
        return frames_by_index

    def _count_entries(self) -> dict[int, int]:
        """Return the number of callchain entries in each run, by index.

        `main` twice is either recursion, or one entry with an inlined function that perf misnamed.
        It is one entry if the inline stack there has that depth, and if perf expanded this module.
        """
        common_lengths = compute_common_lengths(self._run_by_index.values())
        entry_counts, inlined_counts, inlined_run_count = {}, {}, 0
        for index, address in self._address_by_index.items():
            run = self._run_by_index[index]
            entry_counts[index] = sum(not frame.inlined for frame in run.frames)
            depth = len(self._locations_by_address.get(address, ()))
            inlined_run_count += depth > 1
            common_length = common_lengths[run.address, run.host.name]
            if depth and common_length % depth == 0 and depth % run.period == 0:
                inlined_counts[index] = depth
        is_expanded = 2 * sum(depth > 1 for depth in inlined_counts.values()) > inlined_run_count
        for index, depth in inlined_counts.items():
            if is_expanded or depth == 1:
                entry_counts[index] = len(self._run_by_index[index].frames) // depth
        return entry_counts

    def _expand_address(self, printed_host: Frame, address: int) -> tuple[Frame, ...]:
        """Return the host at the ELF `address` and the functions that are inlined there."""
        host = printed_host
        if name := self._name_by_address[address]:
            number = self._number_by_address.get(address, 0)
            host = host._replace(name=name, is_symbolized=True, disambiguator=number)
        locations = self._locations_by_address.get(address, ())
        return self._symbolizer.expand_frame(host, address, locations)


def _has_inlined_functions(locations: Sequence[SourceLocation], run: AddressRun) -> bool:
    """Return whether `locations` include each function that is printed as inlined in `run`."""
    identifiers = {_extract_identifier(location.function) for location in locations}
    return all(
        _extract_identifier(frame.name) in identifiers
        for frame in run.frames[1 : run.period]
        if frame.name != run.host.name
    )


@lru_cache(maxsize=1 << 14)
def _extract_identifier(name: str) -> str:
    """Return the part of `name` that all demanglers agree on: `find` for `map<K>::find(K)`."""
    base_name = strip_templates(strip_arguments(demangle_symbol(name)))
    identifier = re.search(r"[A-Za-z_]\w*", base_name.rstrip(":").rpartition("::")[2])
    return identifier[0] if identifier else ""
