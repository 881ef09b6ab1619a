"""The reader for gmon.out, the clock ticks and call counts that a `-pg` executable writes."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from proftools.arrays.columns import sum_by_group
from proftools.arrays.types import BoolArray, IntArray
from proftools.errors import UnsupportedError
from proftools.model.frames import Frame, is_profiler, make_unknown_frame
from proftools.model.names import decode_name, disambiguate_names
from proftools.model.profile import ArcCosts, Arcs, Metric, ProfileData
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.gmon.attribution import AddressCosts, attribute_arcs, attribute_histogram
from proftools.readers.gmon.executable import MatchedExecutable, find_executable
from proftools.symbols import binaries
from proftools.symbols.demangle import demangle_full_signature
from proftools.symbols.search_paths import SymbolSearchPath
from proftools.symbols.symbol_table import NO_SYMBOL
lazy from proftools.symbols import addr2line


def read_gmon(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the gmon.out in `source` with the symbols of the executable that wrote it."""
    search_path = SymbolSearchPath(
        options.symbol_dirs, options.sysroot, debuginfod=options.debuginfod
    )
    executable = find_executable(source, options.binary, search_path)
    # NO_SYMBOL is -1, so it selects the empty name at the end.
    symbol_names = [*executable.symbols.get_names(np.arange(len(executable.symbols.starts))), ""]
    is_visible = np.array([not is_profiler(name) for name in symbol_names])
    metric, self_times = _compute_self_times(executable, is_visible)
    callers, callees, counts = _aggregate_arcs(executable, is_visible)
    is_used = np.zeros(len(symbol_names), bool)
    for column in (self_times.owner_ids, callers, callees):
        is_used[column] = True
    used_symbols, frame_by_symbol = np.flatnonzero(is_used).tolist(), np.cumsum(is_used) - 1
    frames = _build_frames(
        decode_name(os.fsencode(executable.elf.path)), symbol_names, used_symbols
    )
    callers, callees = frame_by_symbol[callers], frame_by_symbol[callees]
    call_counts = sum_by_group(callees, np.where(callers != callees, counts, 0), len(frames))
    notes = list(executable.records.notes)
    self_times = self_times._replace(owner_ids=frame_by_symbol[self_times.owner_ids])
    if options.lines or options.addresses:
        self_times = _split_by_location(self_times, frames, executable, search_path, options, notes)
    parent_by_cold_part = _find_cold_part_parents([symbol_names[index] for index in used_symbols])
    arcs = Arcs(
        [*callers.tolist(), *parent_by_cold_part.values()],
        [*callees.tolist(), *parent_by_cold_part],
        [*counts.tolist(), *[None] * len(parent_by_cold_part)],
        [count or None for count in call_counts.tolist()]
        + [None] * (len(frames) - len(used_symbols)),
        (ArcCosts(sum_by_group(self_times.owner_ids, self_times.costs, len(frames)).tolist()),),
    )
    profile = ProfileData(
        frames, (metric,), arcs, notes=tuple(notes), metadata={"program": executable.elf.path}
    )
    if (size := executable.records.truncated_at) is not None:
        return profile.with_truncation(
            f"the file is truncated at byte {size}; showing the records before that offset"
        )
    return profile


def _compute_self_times(
    executable: MatchedExecutable, is_visible: BoolArray
) -> tuple[Metric, AddressCosts]:
    """Return the metric, and the histogram costs in its unit for the symbols in `is_visible`."""
    histograms = executable.records.histograms
    parts = [AddressCosts(np.zeros(0, np.uint64), np.zeros(0, np.intp), np.zeros(0))]
    total = 0.0
    for histogram in histograms:
        addresses, symbol_ids, ticks = attribute_histogram(histogram, executable.symbols)
        mask = is_visible[symbol_ids]
        parts.append(AddressCosts(addresses[mask], symbol_ids[mask], ticks[mask] / histogram.rate))
        total += round(float(ticks[mask].sum()), 6) / histogram.rate
    rates = {histogram.rate for histogram in histograms}
    period = 1 / rates.pop() if len(rates) == 1 else None
    metric = Metric("time", "seconds", total, estimated=True, period=period)
    if histograms and histograms[0].dimension != "seconds":
        metric = metric._replace(name=histograms[0].dimension, unit="events")
    return metric, AddressCosts(*map(np.concatenate, zip(*parts, strict=True)))


def _aggregate_arcs(
    executable: MatchedExecutable, is_visible: BoolArray
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the caller, callee and call count of each distinct pair of visible symbols."""
    callers, callees = attribute_arcs(executable)
    is_kept = (
        (callers != NO_SYMBOL) & (callees != NO_SYMBOL) & is_visible[callers] & is_visible[callees]
    )
    pairs, pair_by_arc = np.unique(
        callers[is_kept] * len(is_visible) + callees[is_kept], return_inverse=True
    )
    pair_callers, pair_callees = np.divmod(pairs, len(is_visible))
    return (
        pair_callers,
        pair_callees,
        sum_by_group(pair_by_arc, executable.records.counts[is_kept], len(pairs)),
    )


def _build_frames(
    module: str, symbol_names: Sequence[str], used_symbols: Sequence[int]
) -> list[Frame]:
    """Build a frame in `module` for each index in `used_symbols`.

    Duplicate names are numbered over all `symbol_names`, so that all runs agree on the numbers.
    """
    names = [demangle_full_signature(symbol) for symbol in symbol_names]
    disambiguators = disambiguate_names(names)
    return [
        Frame(names[index], module, disambiguator=disambiguators[index])
        if names[index]
        else make_unknown_frame(module)
        for index in used_symbols
    ]


def _find_cold_part_parents(symbol_names: Sequence[str]) -> dict[int, int]:
    """Map the index of each `.cold` part in `symbol_names` to the index of its function.

    A function jumps to its cold part instead of calling it, so the file has no arc for it.
    """
    parent_names = {
        index: symbol.rpartition(".cold")[0]
        for index, symbol in enumerate(symbol_names)
        if ".cold" in symbol
    }
    if not parent_names:
        return {}
    indices_by_name = defaultdict(list)
    for index, symbol in enumerate(symbol_names):
        indices_by_name[symbol].append(index)
    return {
        part: indices_by_name[parent_name][0]
        for part, parent_name in parent_names.items()
        if parent_name and len(indices_by_name[parent_name]) == 1
    }


def _split_by_location(
    self_times: AddressCosts,
    frames: list[Frame],
    executable: MatchedExecutable,
    search_path: SymbolSearchPath,
    options: ReadOptions,
    notes: list[str],
) -> AddressCosts:
    """Reassign `self_times` from functions to source lines or addresses, as `options` requests.

    The new frames are appended to `frames`, and a failed lookup is appended to `notes`.
    """
    addresses = self_times.addresses.tolist()
    locations: list[list[addr2line.SourceLocation]] = [[]] * len(addresses)
    debug_file = options.lines and binaries.find_file_with_section(
        ".debug_line", executable.elf, executable.elf.path, search_path
    )
    try:
        if debug_file:
            locations = addr2line.look_up_source_locations(debug_file, addresses)
    except UnsupportedError as error:
        notes.append(f"source lines are omitted: {error}")
    frame_ids = {frame: index for index, frame in enumerate(frames)}
    ids = []
    for function, address, inline_chain in zip(
        self_times.owner_ids.tolist(), addresses, locations, strict=True
    ):
        frame = frames[function]._replace(address=address if options.addresses else None)
        if inline_chain and frame.is_symbolized:
            frame = frame._replace(file=inline_chain[0].file, line=inline_chain[0].line)
        ids.append(frame_ids.setdefault(frame, len(frames)))
        if ids[-1] == len(frames):
            frames.append(frame)
    return self_times._replace(owner_ids=np.array(ids, np.intp))
