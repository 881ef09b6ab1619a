"""Conversion of the address runs of `perf script` text to the frames of a profile.

With inlined frames, perf's text often differs from the recording that it was printed from:

- A host whose debug name is not its symbol is marked as inlined, and has no module.
- GNU addr2line gives an inlined Go function or local C++ function the name of its host.
- A local C++ function has no scope, as in `operator()`.
- perf 7 looks up a frame-pointer return address itself, so it prints the functions that are
  inlined at the instruction after the call.

The text is enough to correct the structure. The names need the binaries.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from proftools.model.address_runs import UNKNOWN_ADDRESS, AddressRun, compute_common_lengths
from proftools.model.frames import Frame, classify_module
from proftools.readers.common.source import ReadOptions
lazy from proftools.symbols.printed_modules import find_function_modules, is_c_binary
lazy from proftools.symbols.resymbolize import resymbolize_runs
lazy from proftools.symbols.symbolizer import Symbolizer

_PAGE_BYTES = 4096
# No file offset is this high, and the libraries of a 64-bit process are higher.
_MIN_LIBRARY_ADDRESS = 1 << 32
# Linkers put an executable with a fixed address here or higher.
_MIN_EXECUTABLE_ADDRESS = 2 << 20
_CPP_NAME = r"::|<|^operator\b"
_RUST_NAME = r"^<|^(?:core|alloc)::|\{\{closure\}\}"
# perf-map-agent writes inlined Java methods on one line: Lpkg/A;::f->Lpkg/B;::g
_JAVA_METHOD = r"[\w$/.]+;?(?:::|\.)[\w$<>]+(?:\(.*)?(?:_\[[ij]\])?"


def expand_runs(
    runs: Sequence[AddressRun], options: ReadOptions, *, in_chains: bool
) -> tuple[list[Sequence[Frame]], list[str]]:
    """Return the frames of each of `runs`, outermost first, and notes.

    `in_chains` says whether the text has callchains, whose addresses can be file offsets.
    """
    symbolizer = cache(lambda: _create_symbolizer(runs, options))
    binary_paths = _select_binaries(runs, options, symbolizer)
    runs, hosts_without_module = _separate_entries(runs)
    pending = _assign_modules_from_text(runs, hosts_without_module)
    candidates = _list_binaries(runs, options) if options.modules else binary_paths
    if pending and candidates:
        modules = find_function_modules([runs[i] for i in pending], candidates, symbolizer())
        for index, module in zip(pending, modules, strict=True):
            runs[index] = _set_module(runs[index], module)
    frame_lists = [_list_printed_frames(run, options) for run in runs]
    if not binary_paths:
        return frame_lists, []
    frames_by_index, notes = resymbolize_runs(runs, binary_paths, symbolizer(), in_chains=in_chains)
    for index, frames in frames_by_index.items():
        frame_lists[index] = frames
    # Text is often read on another machine, so missing binaries are reported only on request.
    return frame_lists, notes if options.resymbolizes_text else []


def _create_symbolizer(runs: Sequence[AddressRun], options: ReadOptions) -> Symbolizer:
    has_lines = any(run.host.line is not None for run in runs)
    return Symbolizer(
        options.symbol_dirs,
        options.sysroot,
        lines=options.lines and (options.resymbolizes_text or has_lines),
        inline=options.inline is not False,
        addresses=options.addresses,
        debuginfod=options.debuginfod,
    )


def _list_binaries(runs: Iterable[AddressRun], options: ReadOptions) -> list[str]:
    """Return the native modules of `runs`, without those that are certain to be unavailable."""
    paths = dict.fromkeys(run.host.module for run in runs if run.host.kind == "native")
    may_be_elsewhere = options.symbol_dirs or options.sysroot or options.resymbolizes_text
    return [path for path in paths if path and (may_be_elsewhere or os.path.isfile(path))]


def _select_binaries(
    runs: Sequence[AddressRun], options: ReadOptions, get_symbolizer: Callable[[], Symbolizer]
) -> list[str]:
    """Return the modules whose printed frames are to be replaced by those in their binaries."""
    frames = {frame for run_frames in {run.frames for run in runs} for frame in run_frames}
    if not options.resymbolizes_text and not any(frame.inlined for frame in frames):
        return []
    # The module of a run can be printed in any of its lines.
    innermost_runs = [AddressRun(run.frames[-1:]) for run in runs if run.host.inlined]
    paths = _list_binaries([*runs, *innermost_runs], options)
    if options.resymbolizes_text or _has_run_time_addresses(runs):
        return paths
    # A perf that prints file offsets expands only unwound stacks, and is right for C and Rust.
    cpp_modules, repeating_modules = (
        _find_cpp_modules(frames),
        _find_modules_with_repeated_hosts(runs),
    )
    return [
        path
        for path in paths
        if path in cpp_modules
        or (path in repeating_modules and not is_c_binary(path, get_symbolizer()))
    ]


def _has_run_time_addresses(runs: Iterable[AddressRun]) -> bool:
    """Return whether `runs` appear to have run-time addresses rather than file offsets."""
    addresses = [
        run.address
        for run in runs
        if run.address != UNKNOWN_ADDRESS and run.host.kind == "native" and run.host.module
    ]
    if not addresses:
        return False
    return max(addresses) >= _MIN_LIBRARY_ADDRESS or min(addresses) >= _MIN_EXECUTABLE_ADDRESS


def _find_cpp_modules(frames: Collection[Frame]) -> set[str | None]:
    """Return the modules of those `frames` that have C++ names, unless they have Rust names too."""
    scoped = [frame for frame in frames if frame.module and re.search(_CPP_NAME, frame.name)]
    rust_modules = {frame.module for frame in scoped if re.search(_RUST_NAME, frame.name)}
    return {frame.module for frame in scoped} - rust_modules


def _find_modules_with_repeated_hosts(runs: Sequence[AddressRun]) -> set[str | None]:
    """Return the modules in which an inlined function may be printed as its host."""
    common_lengths = compute_common_lengths(runs)
    return {
        run.frames[-1].module
        for run in runs
        if not run.frames[-1].inlined and common_lengths[run.address, run.host.name] > 1
    }


def _separate_entries(runs: Sequence[AddressRun]) -> tuple[list[AddressRun], list[int]]:
    """Return `runs` with one host in each entry, and the indices of hosts that lost a module."""
    common_lengths = compute_common_lengths(runs)
    repair_entry = cache(_repair_entry)
    result, indices = [], []
    for index, run in enumerate(runs):
        entry_length = run.period
        if entry_length == 1 and run.host.inlined:
            entry_length = common_lengths[run.address, run.host.name]
        if entry_length > 1 or run.host.inlined:
            entry = repair_entry(run.frames[:entry_length])
            if run.host.inlined and not entry[0].module and entry[0].kind == "native":
                indices.append(index)
            run = run._replace(frames=entry * (len(run.frames) // entry_length))
        result.append(run)
    return result, indices


def _repair_entry(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Return `frames` as a host, followed by inlined frames that have its module."""
    # perf prints the symbol and the module in each line that addr2line named like the symbol.
    symbol = next((frame for frame in frames if not frame.inlined), frames[0])
    host = symbol._replace(inlined=False, file=frames[0].file, line=frames[0].line)
    inlined = (f._replace(module=host.module, kind=host.kind, inlined=True) for f in frames[1:])
    return host, *inlined


def _assign_modules_from_text(runs: list[AddressRun], indices: Sequence[int]) -> list[int]:
    """Give the `runs` at `indices` the module that other lines imply. Return the other indices."""
    if not indices:
        return []
    modules_by_name: dict[str, set[str]] = defaultdict(set)
    module_by_page: dict[int, str] = {}
    for run in runs:
        if module := run.host.module:
            modules_by_name[run.host.name].add(module)
            if run.address >= _MIN_LIBRARY_ADDRESS:
                module_by_page[run.address // _PAGE_BYTES] = module
    for index in indices:
        if module := module_by_page.get(runs[index].address // _PAGE_BYTES):
            modules_by_name[runs[index].host.name].add(module)
    pending = []
    for index in indices:
        run = runs[index]
        module, modules = (
            module_by_page.get(run.address // _PAGE_BYTES),
            modules_by_name[run.host.name],
        )
        if module is None and len(modules) == 1:
            (module,) = modules
        if module is None:
            pending.append(index)
        runs[index] = _set_module(run, module)
    return pending


def _set_module(run: AddressRun, module: str | None) -> AddressRun:
    if module is None:
        return run
    kind = classify_module(module)
    return run._replace(frames=tuple(f._replace(module=module, kind=kind) for f in run.frames))


def _list_printed_frames(run: AddressRun, options: ReadOptions) -> Sequence[Frame]:
    """Return the frames of `run` for use without its binary."""
    frames: Sequence[Frame] = run.frames
    if run.host.kind == "jit":
        frames = [method for frame in frames for method in _split_java_methods(frame)]
    if not options.addresses:
        return frames
    address = run.address
    if options.resymbolizes_text:
        # Beside the ELF addresses of other frames, a file offset would be misread as one.
        if run.host.kind == "native" and run.host.module:
            return frames
        if not run.is_sampled:
            address = max(0, address - 1)
    return [frame._replace(address=address) for frame in frames]


def _split_java_methods(frame: Frame) -> list[Frame]:
    """Return a frame for each Java method in the name of `frame`, outermost first."""
    names = frame.name.split("->")
    if len(names) == 1 or not all(re.fullmatch(_JAVA_METHOD, name) for name in names):
        return [frame]
    inlined = [frame._replace(name=name.removesuffix("_[i]"), inlined=True) for name in names[1:]]
    return [frame._replace(name=names[0]), *inlined]
