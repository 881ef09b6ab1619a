"""Conversion of a decoded recording to a profile, symbolizing each distinct address once."""

from collections import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from proftools.arrays.columns import iterate_groups, iterate_slices, make_constant_array
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.interner import Interner
from proftools.arrays.interning import StackInterner
from proftools.arrays.parallel import prefetch_items
from proftools.arrays.ragged import RaggedArray, flatten_lists
from proftools.arrays.types import BoolArray, IntArray
from proftools.formats.perf import assign_process_names, build_event_metric, select_default_event
from proftools.model.frames import Frame, intern_frame_lists, make_unknown_frame
from proftools.model.profile import ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import FrameExpansion, Samples, Stacks, Thread
from proftools.model.units import compute_percentage
from proftools.perf.attr import CALLCHAIN, EventAttr
from proftools.perf.samples import RawSamples, Recording
from proftools.perf.sideband import ANONYMOUS_PATH
from proftools.perf.stack_copies import build_depth_limit_notes, build_truncation_notes
from proftools.perf.verification import collect_recorded_code
from proftools.symbols.address_space.callchains import (
    KERNEL_SPACE,
    MARKER_FRAME_BY_SPACE,
    TRUNCATED_SPACE,
    LocationTable,
    intern_locations,
)
from proftools.symbols.address_space.mappings import AddressSpace, Mapping
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.consistency import RecordedCode
from proftools.symbols.symbolizer import SymbolizedAddresses, Symbolizer

type ModuleLookup = Callable[[Mapping], ModuleIdentity]

_SAMPLES_PER_BLOCK = 1 << 16
_DEFAULT_MAX_STACK = 127


def get_module_identity(mapping: Mapping) -> ModuleIdentity:
    """Return the identity of the file behind `mapping`, as the mapping itself states it."""
    return ModuleIdentity(
        mapping.path, mapping.build_id, mapping.inode, generation=mapping.generation
    )


def build_profile(
    recording: Recording,
    symbolizer: Symbolizer,
    get_module: ModuleLookup = get_module_identity,
    *,
    verify_binaries: bool = False,
) -> ProfileData:
    """Build a profile from the events of `recording` that have samples. At least one must.

    To save memory, this overwrites the `callchain` and `tid` columns of `recording`.
    With `verify_binaries`, a file that contradicts the mappings or callchains is not used.
    """
    events = [event for event in recording.events if len(event.samples.callchain)]
    stack_table = ColumnHashTable(np.int32, np.int32)
    thread_table = ColumnHashTable(np.int32, np.int32, np.int32)
    id_columns = [
        _intern_stacks_and_threads(recording, event.samples, stack_table, thread_table)
        for event in events
    ]
    locations, location_ids, offsets = intern_locations(
        recording.callchains.values, recording.callchains.offsets, stack_table
    )
    location_stacks = Stacks(location_ids, offsets, (), ())
    # The callchains are the largest allocation. This frees them unless the caller has a reference.
    recording = replace(recording, callchains=flatten_lists([]))
    del stack_table, location_ids, offsets

    # Binaries are verified, and missing roots reported, for the event with the most samples.
    largest_index = max(range(len(events)), key=lambda index: len(events[index].samples.callchain))
    largest_stack_ids, _ = id_columns[largest_index]
    recorded_code = {}
    if verify_binaries:
        recorded_code = collect_recorded_code(
            recording.process_maps, locations, location_stacks, largest_stack_ids, get_module
        )
    symbolized = symbolize_locations(locations, recording, symbolizer, get_module, recorded_code)
    notes = _build_missing_root_notes(
        events[largest_index].attr, largest_stack_ids, locations, location_stacks
    )
    frames, frame_stacks, merged_stack_ids = _expand_stacks(location_stacks, symbolized)
    del location_stacks

    samples, metrics = [], []
    for event, (stack_ids, thread_ids) in zip(events, id_columns, strict=True):
        for rows in iterate_slices(len(stack_ids)):
            stack_ids[rows] = merged_stack_ids.take(stack_ids[rows])
        event_samples = Samples(
            stack_ids,
            thread_ids,
            promote_on_overflow(event.samples.weight),
            event.samples.time if recording.has_timestamps else None,
            make_constant_array(1, len(stack_ids)),
        )
        samples.append(event_samples)
        metrics.append(build_event_metric(event.name, event_samples, event.attr.has_period))
    threads = _build_threads(thread_table, recording.task_names.names_by_id)
    return ProfileData(
        frames,
        tuple(metrics),
        Stacks(frame_stacks.values, frame_stacks.offsets, threads, tuple(samples)),
        metric_index=select_default_event(samples),
        notes=(*recording.notes, *notes, *symbolizer.notes),
        lost_sample_count=recording.lost_sample_count,
    )


def _intern_stacks_and_threads(
    recording: Recording,
    samples: RawSamples,
    stack_table: ColumnHashTable,
    thread_table: ColumnHashTable,
) -> tuple[IntArray, IntArray]:
    """Return the stack id and the thread id of each of `samples`, reusing two of its columns.

    The key of a stack is (callchain, address space), and that of a thread is (pid, tid, name).
    """
    stack_ids, thread_ids = samples.callchain, samples.tid
    for rows in iterate_slices(len(stack_ids), _SAMPLES_PER_BLOCK):
        block = samples.take(rows)
        space_ids = recording.process_maps.find_space_ids(block.pid, block.time, block.in_user)
        name_ids = recording.task_names.find_name_ids(block.tid, block.time)
        stack_ids[rows] = stack_table.add(block.callchain, space_ids)
        thread_ids[rows] = thread_table.add(block.pid, block.tid, name_ids)
    return stack_ids, thread_ids


def _build_threads(thread_table: ColumnHashTable, names: Sequence[str | None]) -> list[Thread]:
    """Return a thread for each key of `thread_table`, whose name ids index `names`."""
    pids, tids, name_ids = (column.tolist() for column in thread_table.get_key_columns())
    threads = []
    for pid, tid, name_id in zip(pids, tids, name_ids, strict=True):
        # These are perf's names for a thread without a COMM record, and for the idle task.
        default_name = f":{tid}" if tid else "swapper"
        threads.append(Thread(names[name_id] or default_name, pid, tid))
    return assign_process_names(threads)


def symbolize_locations(
    locations: LocationTable,
    recording: Recording,
    symbolizer: Symbolizer,
    get_module: ModuleLookup,
    recorded_code: abc.Mapping[ModuleIdentity, RecordedCode],
) -> SymbolizedAddresses:
    """Return the frames of each of `locations`, verifying binaries against `recorded_code`."""
    # Subtracting 1 from a return address gives an address inside the call instruction.
    addresses = locations.address - locations.is_return_address
    frame_lists: list[tuple[Frame, ...]] = []
    ids = np.zeros(len(addresses), np.int32)
    for rows, symbolized in _symbolize_by_source(
        addresses, locations.space, recording, symbolizer, get_module, recorded_code
    ):
        ids[rows] = len(frame_lists) + symbolized.ids
        frame_lists += symbolized.frame_lists
    return SymbolizedAddresses(frame_lists, ids)


def _symbolize_by_source(
    addresses: IntArray,
    space_ids: IntArray,
    recording: Recording,
    symbolizer: Symbolizer,
    get_module: ModuleLookup,
    recorded_code: abc.Mapping[ModuleIdentity, RecordedCode],
) -> Iterator[tuple[IntArray, SymbolizedAddresses]]:
    """Group `addresses` by their source of symbols, and yield each group's rows and frames."""
    process_maps = recording.process_maps
    mapping_indices = process_maps.find_mapping_indices(space_ids, addresses)
    file_offsets = process_maps.compute_file_offsets(mapping_indices, addresses)
    # A source is a binary, the pid of a JIT, or None for an unmapped address.
    source_ids = Interner[ModuleIdentity | int | None]()
    # The last entry is for index -1, an unmapped address.
    source_id_by_mapping = np.full(len(process_maps.mappings) + 1, source_ids[None], np.int32)
    for index in np.flatnonzero(np.bincount(mapping_indices[mapping_indices >= 0])).tolist():
        mapping = process_maps.mappings[index]
        key = mapping.pid if mapping.path == ANONYMOUS_PATH else get_module(mapping)
        source_id_by_mapping[index] = source_ids[key]
    sources = list(source_ids)
    # Negative space ids denote the kernel and marker frames, and so differ from all source ids.
    group_ids = np.where(space_ids < 0, space_ids, source_id_by_mapping[mapping_indices])
    rows_by_module: dict[ModuleIdentity, IntArray] = {}
    for group_id, rows in iterate_groups(group_ids):
        if group_id == KERNEL_SPACE:
            yield from _symbolize_kernel(
                rows, addresses[rows], recording.dynamic_kernel_symbols, symbolizer
            )
        elif group_id < 0:
            yield rows, _make_uniform_result(MARKER_FRAME_BY_SPACE[group_id], len(rows))
        elif isinstance(source := sources[group_id], ModuleIdentity):
            rows_by_module[source] = rows
            if source in recorded_code:
                symbolizer.verify_binary(source, recorded_code[source])
        elif source is not None:
            yield rows, symbolizer.symbolize_jit(source, addresses[rows])
        elif symbolizer.addresses:
            frame_lists: list[tuple[Frame, ...]] = [
                (make_unknown_frame(None, address=address),) for address in addresses[rows].tolist()
            ]
            yield rows, SymbolizedAddresses(frame_lists, np.arange(len(rows)))
        else:
            yield rows, _make_uniform_result(make_unknown_frame(None), len(rows))
    offsets_by_module = {module: file_offsets[rows] for module, rows in rows_by_module.items()}
    for module, symbolized in symbolizer.symbolize_modules(offsets_by_module).items():
        yield rows_by_module[module], symbolized


def _symbolize_kernel(
    rows: IntArray, addresses: IntArray, dynamic_symbols: list[Mapping], symbolizer: Symbolizer
) -> Iterator[tuple[IntArray, SymbolizedAddresses]]:
    """Yield groups of `rows` with their frames, preferring `dynamic_symbols` to kallsyms."""
    for index, members in iterate_groups(
        AddressSpace(dynamic_symbols).find_mapping_indices(addresses)
    ):
        if index < 0:
            yield rows[members], symbolizer.symbolize_kernel(addresses[members])
        else:
            name = dynamic_symbols[index].path
            yield rows[members], _make_uniform_result(Frame(name, name, "kernel"), len(members))


def _make_uniform_result(frame: Frame, address_count: int) -> SymbolizedAddresses:
    return SymbolizedAddresses([(frame,)], make_constant_array(0, address_count))


def _expand_stacks(
    location_stacks: Stacks, symbolized: SymbolizedAddresses
) -> tuple[list[Frame], RaggedArray, IntArray]:
    """Replace the locations in `location_stacks` with frames, and merge stacks that become equal.

    Return the frames, the merged stacks, and the merged id of each original stack.
    """
    frames, frame_id_lists = intern_frame_lists(symbolized.frame_lists)
    expansion = FrameExpansion(frame_id_lists, symbolized.ids)
    blocks = (
        (rows, expansion.expand_entries(entries), expansion.compute_offsets(entries, depths))
        for rows, entries, depths in location_stacks.iterate_blocks()
    )
    interner, merged_ids = StackInterner(), np.empty(len(location_stacks), np.int32)
    for rows, frame_ids, offsets in prefetch_items(blocks):
        merged_ids[rows] = interner.add(frame_ids, offsets)
    return frames, RaggedArray(*interner.finish()), merged_ids


def _build_missing_root_notes(
    event_attr: EventAttr, stack_ids: IntArray, locations: LocationTable, location_stacks: Stacks
) -> list[str]:
    """Return a note on the percentage of samples, given as `stack_ids`, that lack their root."""
    depths = np.diff(location_stacks.offsets)

    def compute_sample_percentage(stack_mask: BoolArray) -> float:
        blocks = iterate_slices(len(stack_ids))
        sample_count = sum(int(stack_mask.take(stack_ids[rows]).sum()) for rows in blocks)
        return compute_percentage(sample_count, len(stack_ids))

    if event_attr.has_stack_copies:
        is_truncated = depths > 0
        root_ids = location_stacks.frame_ids[location_stacks.offsets[:-1][is_truncated]]
        is_truncated[is_truncated] = locations.space[root_ids] == TRUNCATED_SPACE
        return build_truncation_notes(
            compute_sample_percentage(is_truncated),
            "if no binary is missing, copy more of each stack, as with "
            "perf record --call-graph dwarf,65528",
        )
    if event_attr.has_fields(CALLCHAIN):
        limit = event_attr.max_stack or _DEFAULT_MAX_STACK
        return build_depth_limit_notes(compute_sample_percentage(depths == limit), limit)
    return []
