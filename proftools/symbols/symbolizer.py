"""Conversion of addresses to frames, for the readers of binary recordings and the recorder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proftools.arrays.interner import Interner
from proftools.arrays.parallel import map_in_threads
from proftools.arrays.types import IntArray
from proftools.errors import UnsupportedError
from proftools.model.frames import (
    KERNEL_MODULE,
    Frame,
    classify_module,
    is_anonymous_mapping,
    make_unknown_frame,
)
from proftools.model.v8_names import remove_v8_tier
from proftools.symbols import jit
from proftools.symbols.binaries import (
    VDSO,
    BinaryMismatchError,
    BinaryNotFoundError,
    KernelIdentity,
    ModuleIdentity,
    find_binary,
    find_file_with_section,
    find_symbol_file,
    is_same_build,
)
from proftools.symbols.consistency import RecordedCode, find_contradiction
from proftools.symbols.demangle import demangle_symbol
from proftools.symbols.elf.file import AddressArray, ElfImage
from proftools.symbols.elf.symbols import ElfSymbols
from proftools.symbols.kernel import KernelSymbols, read_running_vdso
from proftools.symbols.local_functions import LocalFunctionNumbers
from proftools.symbols.search_paths import SymbolSearchPath, read_regular_file
from proftools.symbols.symbol_table import NO_SYMBOL
lazy from proftools.symbols.addr2line import SourceLocation
lazy from proftools.symbols.inline_stacks import InlineStackFinder
lazy from proftools.symbols.inlined import disambiguate_inlined

_MAX_MISSING_BINARY_NOTES = 5
_MAX_THREAD_COUNT = 8
# Each prefetch keeps an addr2line process alive, which pays off only for a large file.
_MAX_PREFETCHING_FINDERS = 4
_MIN_PREFETCH_DEBUG_INFO_BYTES = 1 << 20
# The kernel uses such paths for mappings that are neither anonymous nor backed by a file.
_PSEUDO_PATH_PREFIXES = ("[", "anon_inode:")
_UNKNOWN_KERNEL = KernelIdentity()


class SymbolizedAddresses(NamedTuple):
    """The frames of a batch of addresses, in which address `i` has `frame_lists[ids[i]]`."""

    frame_lists: list[tuple[Frame, ...]]
    """Each has a function followed, if requested, by the functions inlined into it."""
    ids: IntArray


class Symbolizer:
    """A converter of addresses to frames that uses only files that match the recording.

    Callers must subtract 1 from a return address, so that it points into its call instruction.

    `symbol_dirs` and `sysroot` are searched for binaries. `recorded_by` is a Unix timestamp at or
    after the end of the recording. `lines`, `inline` and `addresses` add source lines, inlined
    functions and instruction addresses to the frames. `debuginfod` downloads missing files.
    """

    def __init__(
        self,
        symbol_dirs: Sequence[str] = (),
        sysroot: str | None = None,
        *,
        kernel: KernelIdentity = _UNKNOWN_KERNEL,
        recorded_by: float | None = None,
        lines: bool = False,
        inline: bool = False,
        addresses: bool = False,
        debuginfod: bool = False,
    ) -> None:
        self.kernel = kernel
        self.recorded_by = recorded_by
        self.lines = lines
        self.inline = inline
        self.addresses = addresses
        self.debug_names = False
        """Whether names in the debug information, if it is read, replace symbol names."""
        self._search_path = SymbolSearchPath(symbol_dirs, sysroot, debuginfod=debuginfod)
        self._binary_by_module: dict[ModuleIdentity, ElfImage | None] = {}
        self._symbols_by_module: dict[ModuleIdentity, ElfSymbols] = {}
        self._symbols_by_kernel: dict[KernelIdentity, KernelSymbols] = {}
        self._rejected_files: dict[ModuleIdentity, dict[str, str]] = {}
        self._missing_binary_notes: list[str] = []
        self._other_notes: list[str] = []
        self._prefetching_finders: dict[ModuleIdentity, InlineStackFinder | None] = {}

    @property
    def notes(self) -> list[str]:
        """Messages that say what could not be symbolized, and how to fix that."""
        notes = list(dict.fromkeys(self._missing_binary_notes))
        excess_count = len(notes) - _MAX_MISSING_BINARY_NOTES
        if excess_count > 1:
            del notes[_MAX_MISSING_BINARY_NOTES:]
            notes.append(f"{excess_count} more binaries are missing or differ")
        return [*notes, *sorted({*self._other_notes, *self._search_path.notes})]

    def open_binary(self, module: ModuleIdentity, loss: str | None = None) -> ElfImage | None:
        """Return the file of `module`, or add a note and return None if it is unavailable.

        `loss` describes the consequence in that note. The default is that functions have no names.
        """
        if module not in self._binary_by_module:
            try:
                self._binary_by_module[module] = self._find_binary(module)
            except BinaryNotFoundError as error:
                self._binary_by_module[module] = None
                self._missing_binary_notes.append(_format_missing_binary_note(module, error, loss))
        return self._binary_by_module[module]

    def verify_binary(self, module: ModuleIdentity, recorded: RecordedCode) -> None:
        """Discard each candidate file of `module` that contradicts `recorded`."""
        while module.path != VDSO and (elf := self.open_binary(module)):
            symbols = self.load_symbols(module)
            assert symbols is not None
            contradiction = find_contradiction(elf, symbols, recorded)
            if contradiction is None:
                return
            self._rejected_files.setdefault(module, {})[elf.path] = contradiction
            del self._binary_by_module[module], self._symbols_by_module[module]

    def load_symbols(self, module: ModuleIdentity) -> ElfSymbols | None:
        """Return the functions of `module`, including those in its debug file."""
        elf = self.open_binary(module)
        if elf and module not in self._symbols_by_module:
            symbol_file = find_symbol_file(elf, module.file_path, self._search_path)
            self._symbols_by_module[module] = ElfSymbols(elf, symbol_file)
        return self._symbols_by_module.get(module)

    def find_debug_file(self, module: ModuleIdentity, section_name: str) -> ElfImage | None:
        """Return the binary or debug file of `module` that has the section `section_name`."""
        elf = self.open_binary(module)
        if elf is None:
            return None
        return find_file_with_section(section_name, elf, module.file_path, self._search_path)

    def prefetch_source_locations(self, module: ModuleIdentity, addresses: AddressArray) -> None:
        """Start looking up the ELF `addresses` of `module` for `find_source_locations`."""
        finders = self._prefetching_finders
        if module not in finders:
            finders[module] = None
            if sum(map(bool, finders.values())) < _MAX_PREFETCHING_FINDERS:
                debug_file = self.find_debug_file(module, ".debug_line")
                info = debug_file and debug_file.get_section(".debug_info")
                if debug_file and info and info.size >= _MIN_PREFETCH_DEBUG_INFO_BYTES:
                    finders[module] = InlineStackFinder(debug_file, exact_files=self.lines)
        if finder := finders[module]:
            finder.submit(addresses.tolist())

    def find_source_locations(
        self, module: ModuleIdentity, addresses: Sequence[int]
    ) -> list[list[SourceLocation]] | None:
        """Return the inline stack of each of the ELF `addresses` in `module`, outermost first.

        Return None if there is no usable debug information.
        """
        debug_file = self.find_debug_file(module, ".debug_line") if addresses else None
        if debug_file is None:
            return None
        finder = self._prefetching_finders.pop(module, None)
        # `verify_binary` may have rejected the file that was prefetched.
        if finder is None or finder.debug_file.path != debug_file.path:
            finder = InlineStackFinder(debug_file, exact_files=self.lines)
        return self._look_up_inline_stacks(finder, addresses)

    def _look_up_inline_stacks(
        self, finder: InlineStackFinder, addresses: Sequence[int]
    ) -> list[list[SourceLocation]] | None:
        """Return the inline stack of each of the ELF `addresses`, or None if `finder` fails."""
        try:
            inline_stacks = finder.finish(addresses)
        except UnsupportedError as error:
            self._other_notes.append(f"source lines and inlined functions are left out: {error}")
            return None
        if self.inline:
            try:
                inline_stacks = disambiguate_inlined(finder.debug_file, inline_stacks)
            except UnsupportedError as error:
                self._other_notes.append(f"inlined functions are counted in their callers: {error}")
                inline_stacks = {address: stack[:1] for address, stack in inline_stacks.items()}
        return [inline_stacks.get(address, []) for address in addresses]

    def symbolize(self, module: ModuleIdentity, file_offsets: NDArray[Any]) -> SymbolizedAddresses:
        """Return the frames at `file_offsets` in the file of `module`."""
        elf, symbols = self.open_binary(module), self.load_symbols(module)
        path = module.file_path
        kind = classify_module(path)
        unknown = make_unknown_frame(path, kind)
        if elf is None or symbols is None:
            return SymbolizedAddresses([(unknown,)], np.zeros(len(file_offsets), np.intp))
        addresses, inverse = np.unique(elf.convert_file_offsets(file_offsets), return_inverse=True)
        symbol_indices, frame_ids = np.unique(symbols.find_indices(addresses), return_inverse=True)
        names = symbols.get_names(symbol_indices)
        frames = [Frame(demangle_symbol(name), path, kind) if name else unknown for name in names]
        inline_stacks = None
        if self.lines or self.inline:
            inline_stacks = self.find_source_locations(module, addresses.tolist())
        if numbers := self.number_local_functions(
            module, symbol_indices, names, inline_stacks or ()
        ):
            starts = symbols.starts[symbol_indices].tolist()
            frames = [
                frame._replace(disambiguator=numbers.get_symbol_number(start)) if name else frame
                for name, frame, start in zip(names, frames, starts, strict=True)
            ]
            if inline_stacks:
                inline_stacks = [
                    numbers.number_inline_stack(starts[frame_id], stack)
                    for frame_id, stack in zip(frame_ids.tolist(), inline_stacks, strict=True)
                ]
        return self._build_result(frames, frame_ids, addresses, inverse, inline_stacks)

    def number_local_functions(
        self,
        module: ModuleIdentity,
        symbol_indices: IntArray,
        symbol_names: Sequence[str],
        inline_stacks: Iterable[Sequence[SourceLocation]],
    ) -> LocalFunctionNumbers | None:
        """Return the disambiguators for the sampled symbols and `inline_stacks` of `module`.

        `symbol_names` has the mangled name of each of `symbol_indices`. Return None if there is no
        debug information.
        """
        symbols = self.load_symbols(module)
        # Only .symtab has local symbols.
        if symbols is None or symbols.symbol_file is None or not any(symbol_names):
            return None
        debug_file: ElfImage | None = symbols.symbol_file
        if symbols.symbol_file.get_section(".debug_line") is None:
            debug_file = self.find_debug_file(module, ".debug_line")
        if debug_file is None:
            return None
        named_starts = zip(symbols.starts[symbol_indices].tolist(), symbol_names, strict=True)
        name_by_address = {start: name for start, name in named_starts if name}
        inlined_names = set()
        if self.inline:
            inlined_names = {location.function for stack in inline_stacks for location in stack[1:]}
        return LocalFunctionNumbers(symbols, debug_file, name_by_address, inlined_names)

    def symbolize_modules(
        self, file_offsets: Mapping[ModuleIdentity, NDArray[Any]]
    ) -> dict[ModuleIdentity, SymbolizedAddresses]:
        """Symbolize the `file_offsets` of each module, reading debug information in parallel."""
        # Opening the files before the threads start makes the order of the notes deterministic.
        for module in file_offsets:
            self.open_binary(module)
        thread_count = min(_MAX_THREAD_COUNT, (os.process_cpu_count() or 1) + 1)
        workers = [lambda module: self.symbolize(module, file_offsets[module])] * thread_count
        return dict(zip(file_offsets, map_in_threads(iter(file_offsets), workers), strict=True))

    def symbolize_kernel(self, addresses: NDArray[Any]) -> SymbolizedAddresses:
        """Return the frames at the run-time `addresses` in the kernel and its modules."""
        distinct, inverse = np.unique(addresses.astype(np.uint64), return_inverse=True)
        symbols: list[tuple[str, str]] = []
        frame_ids: IntArray = np.full(len(distinct), NO_SYMBOL)
        if len(distinct):
            try:
                symbols, frame_ids = self._get_kernel_symbols().look_up_symbols(distinct)
            except UnsupportedError as error:
                self._other_notes.append(f"kernel functions show as {KERNEL_MODULE}: {error}")
        frames = [Frame(demangle_symbol(name), module, "kernel") for name, module in symbols]
        for start, end, path in self.kernel.modules:
            is_unsymbolized = (frame_ids == NO_SYMBOL) & (distinct >= start) & (distinct < end)
            if is_unsymbolized.any():
                frame_ids = np.where(is_unsymbolized, len(frames), frame_ids)
                frames.append(make_unknown_frame(path, "kernel"))
        unknown = make_unknown_frame(KERNEL_MODULE, "kernel")
        frames, frame_ids = _add_unknown_frame(frames, frame_ids, unknown)
        inline_stacks = None
        if (self.lines or self.inline) and len(distinct):
            inline_stacks = self.find_kernel_locations(distinct)
        return self._build_result(frames, frame_ids, distinct, inverse, inline_stacks)

    def find_kernel_locations(self, addresses: AddressArray) -> list[list[SourceLocation]] | None:
        """Return the inline stack of each of the run-time `addresses`, if there is a vmlinux."""
        vmlinux = self._get_kernel_symbols().vmlinux
        if vmlinux is None or vmlinux.elf.get_section(".debug_line") is None:
            return None
        return self._look_up_inline_stacks(
            InlineStackFinder(vmlinux.elf, exact_files=self.lines),
            vmlinux.convert_addresses(addresses).tolist(),
        )

    def symbolize_jit(self, pid: int, addresses: NDArray[Any]) -> SymbolizedAddresses:
        """Return the frames at the run-time `addresses` in the JIT code of process `pid`."""
        distinct, inverse = np.unique(addresses.astype(np.uint64), return_inverse=True)
        path = jit.format_map_path(pid)
        candidates = (*self._search_path.iterate_user_paths(path), path)
        map_text = next(filter(None, map(read_regular_file, candidates)), b"")
        if not map_text:
            self._other_notes.append(
                "JIT code has no names, as its perf-PID.map is missing; have the runtime write "
                "one, or put it in a --symbol-dir"
            )
        names, frame_ids = jit.look_up_names(map_text, distinct)
        frames = [remove_v8_tier(Frame(name, path, "jit")) for name in names]
        frames, frame_ids = _add_unknown_frame(frames, frame_ids, make_unknown_frame(path, "jit"))
        return self._build_result(frames, frame_ids, distinct, inverse)

    def expand_frame(
        self, frame: Frame, address: int, locations: Sequence[SourceLocation]
    ) -> tuple[Frame, ...]:
        """Return `frame` at `address` and the frames inlined there, with the requested details.

        `locations` is the inline stack of `address`, outermost first.
        """
        frame_address = address if self.addresses and address != ElfImage.INVALID_ADDRESS else None
        if frame.address != frame_address:
            frame = frame._replace(address=frame_address)
        if not locations or not frame.is_symbolized:
            return (frame,)
        if locations[0].disambiguator:
            frame = frame._replace(disambiguator=locations[0].disambiguator)
        frames = [_apply_debug_name(frame, locations[0]) if self.debug_names else frame]
        if self.inline:
            frames += (
                Frame(
                    demangle_symbol(location.function) or "[inlined]",
                    frame.module,
                    frame.kind,
                    inlined=True,
                    is_symbolized=bool(location.function),
                    address=frame_address,
                    disambiguator=location.disambiguator,
                )
                for location in locations[1:]
            )
        if self.lines:
            # An enclosing function gets the line of its inlined call, not a line in a header file.
            for depth, location in enumerate(locations[: len(frames)]):
                if location.file:
                    frames[depth] = frames[depth]._replace(file=location.file, line=location.line)
        return tuple(frames)

    def _find_binary(self, module: ModuleIdentity) -> ElfImage | None:
        """Return the file of `module`, or None if it has none. Raise BinaryNotFoundError."""
        if module.path != VDSO and (
            is_anonymous_mapping(module.path) or module.path.startswith(_PSEUDO_PATH_PREFIXES)
        ):
            return None
        rejected = self._rejected_files.get(module, {})
        try:
            return find_binary(module, self._search_path, self.recorded_by, rejected)
        except BinaryNotFoundError:
            if module.path != VDSO or (vdso := read_running_vdso()) is None:
                raise
        if module.build_id:
            is_recorded_vdso = is_same_build(module.build_id, vdso.build_id)
        else:
            is_recorded_vdso = self._get_kernel_symbols().is_running
        if not is_recorded_vdso:
            raise BinaryMismatchError("is another kernel's")
        return vdso

    def _get_kernel_symbols(self) -> KernelSymbols:
        if self.kernel not in self._symbols_by_kernel:
            self._symbols_by_kernel[self.kernel] = KernelSymbols(self.kernel, self._search_path)
        return self._symbols_by_kernel[self.kernel]

    def _build_result(
        self,
        frames: Sequence[Frame],
        frame_ids: IntArray,
        addresses: AddressArray,
        inverse: IntArray,
        inline_stacks: Sequence[Sequence[SourceLocation]] | None = None,
    ) -> SymbolizedAddresses:
        """Expand the frames of the distinct `addresses`, and restore the order given by `inverse`.

        `addresses[i]` is in the function `frames[frame_ids[i]]` and has `inline_stacks[i]`.
        """
        if inline_stacks is None and not self.addresses:
            return SymbolizedAddresses([(frame,) for frame in frames], frame_ids[inverse])
        frame_list_ids = Interner[tuple[Frame, ...]]()
        ids = []
        pairs = zip(frame_ids.tolist(), addresses.tolist(), strict=True)
        for row, (frame_id, address) in enumerate(pairs):
            locations = inline_stacks[row] if inline_stacks else ()
            ids.append(frame_list_ids[self.expand_frame(frames[frame_id], address, locations)])
        return SymbolizedAddresses(list(frame_list_ids), np.array(ids, np.intp)[inverse])


def _format_missing_binary_note(
    module: ModuleIdentity, error: BinaryNotFoundError, consequence: str | None
) -> str:
    if not consequence:
        consequence = f"its functions show as {make_unknown_frame(module.file_path).name}"
    if module.path == VDSO:
        advice = "run perf archive on the machine that recorded, and unpack it in a --symbol-dir"
    elif isinstance(error, BinaryMismatchError):
        advice = "put a copy of the build that was recorded in a separate --symbol-dir"
    else:
        advice = "put the recorded file in a --symbol-dir"
    return f"{module.path} {error}, so {consequence}; {advice}"


def _apply_debug_name(frame: Frame, location: SourceLocation) -> Frame:
    """Rename `frame` after `location`: `sort.part.0` becomes `sort`, like its inlined copies."""
    name = demangle_symbol(location.function)
    # Without a source file, addr2line took the name from the nearest symbol.
    if not name or not location.file:
        return frame
    # For a local C++ function, the debug name is unqualified and ambiguous, like `operator()`.
    if name == location.function and ("(" in frame.name or "::" in frame.name):
        return frame
    return frame._replace(name=name)


def _add_unknown_frame(
    frames: list[Frame], frame_ids: IntArray, unknown: Frame
) -> tuple[list[Frame], IntArray]:
    """Replace each `NO_SYMBOL` in `frame_ids` by the id of `unknown`, appended to `frames`."""
    is_unknown = frame_ids == NO_SYMBOL
    if not is_unknown.any():
        return frames, frame_ids
    return [*frames, unknown], np.where(is_unknown, len(frames), frame_ids)
