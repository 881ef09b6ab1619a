"""Conversion of a heaptrack file to a profile with all five memory events."""

from array import array
from dataclasses import replace

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.parallel import prefetch_items
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.memory import HEAP_SIZE, make_memory_counter
from proftools.model.profile import ProfileData
from proftools.model.units import format_weight
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.chunks import read_chunks
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.heap_builder import HeapProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.heaptrack.parser import Address, HeaptrackParser
from proftools.readers.heaptrack.suppressions import find_suppressed_traces
lazy from proftools.symbols.demangle import demangle_symbol

_MAX_LINE_NUMBER = 1 << 31
_TRACES_PER_BLOCK = 1 << 16


def read_heaptrack(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. Inlined functions count in their callers, unless `options` requests them."""
    parser = HeaptrackParser(source, keep_times=options.times)
    with translate_decode_errors(source, "heaptrack data"):
        for chunk in prefetch_items(read_chunks(source)):
            if not chunk.is_unterminated:
                parser.parse_chunk(chunk)
        if parser.version is None:
            raise ValueError("it has no line with its version")
        costs_by_event = parser.replay.finish()
        addresses, parents = parser.trace_addresses.finish(), parser.trace_parents.finish()
        leaks = costs_by_event["leaked"]
        is_suppressed = find_suppressed_traces(parser, addresses, parents)[leaks.traces]
    if not parser.has_trailer and not parser.replay.kind_count:
        raise source.make_error("is truncated before its first allocation; record again")
    notes = parser.unparsed_lines.format_notes("heaptrack data")
    if resolution := parser.replay.coarsened_resolution:
        interval = format_weight(resolution, "nanoseconds")
        notes += (
            f"the times of allocations are rounded down to multiples of {interval}, "
            "because the recording is large; the costs are exact",
        )
    if suppressed_bytes := int(leaks.weights[is_suppressed].sum()):
        leaks.weights[is_suppressed] = 0
        notes += (
            f"leaked omits {format_weight(suppressed_bytes, 'bytes')} "
            "that heaptrack's leak suppressions match",
        )

    builder = HeapProfileBuilder(source)
    frame_id_lists = [
        list(map(builder.intern_frame, _convert_address(address, parser.strings, options)))
        for address in parser.addresses
    ]
    node_by_trace = _add_traces(builder, frame_id_lists, addresses, parents)
    for event, costs in costs_by_event.items():
        builder.add_event(event, node_by_trace[costs.traces], costs.weights, times=costs.times)
    counters = [make_memory_counter(HEAP_SIZE, parser.replay.times, parser.replay.heap_sizes)]
    if any(parser.resident_sizes):
        counters.append(
            make_memory_counter("resident size", parser.resident_times, parser.resident_sizes)
        )
    metadata = {"command": parser.command} if parser.command else {}
    profile = replace(builder.build(), counters=tuple(counters), metadata=metadata, notes=notes)
    if parser.has_trailer:
        return profile
    return profile.with_truncation(
        "the recording is truncated, so leaked is the memory that was live where it ends"
    )


def _convert_address(address: Address, strings: list[str], options: ReadOptions) -> list[Frame]:
    """Return the frames at `address`, outermost first."""
    module = strings[address.module] or None
    locations = address.locations[::-1] if options.inline else address.locations[-1:]
    frames = []
    for depth, location in enumerate(locations):
        if name := strings[location.function]:
            if name.startswith(("_Z", "_R")):
                name = demangle_symbol(name)
            frame = Frame(name, module, inlined=depth > 0)
            if options.lines and location.file and 0 < location.line < _MAX_LINE_NUMBER:
                frame = frame._replace(file=strings[location.file], line=location.line)
            frames.append(frame)
        elif not depth:
            frames.append(make_unknown_frame(module))
    return frames or [make_unknown_frame(module)]


def _add_traces(
    builder: HeapProfileBuilder,
    frame_id_lists: list[list[int]],
    addresses: IntArray,
    parents: IntArray,
) -> IntArray:
    """Add the traces with `addresses` and `parents` to the tree, and return each one's node."""
    nodes = array("i", [ROOT_NODE])
    for rows in iterate_slices(len(parents), _TRACES_PER_BLOCK):
        for address, parent in zip(addresses[rows].tolist(), parents[rows].tolist(), strict=True):
            nodes.append(builder.tree.add_stack(frame_id_lists[address], nodes[parent]))
    node_by_trace: IntArray = np.frombuffer(nodes, np.int32)
    return node_by_trace
