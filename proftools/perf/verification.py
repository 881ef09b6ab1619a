"""Collection of the mappings and return addresses against which binaries are checked."""

from collections.abc import Callable

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.interner import Interner
from proftools.arrays.ragged import concatenate_ranges
from proftools.arrays.types import IntArray
from proftools.model.frames import classify_module
from proftools.model.stacks import Stacks
from proftools.symbols.address_space.callchains import LocationTable
from proftools.symbols.address_space.mappings import Mapping, ProcessMaps
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.consistency import RecordedCode
from proftools.symbols.elf.file import ElfImage

_MAX_SAMPLE_COUNT = 1000
_MAX_DEPTH = 32


def collect_recorded_code(
    process_maps: ProcessMaps,
    locations: LocationTable,
    stacks: Stacks,
    stack_ids: IntArray,
    get_module: Callable[[Mapping], ModuleIdentity],
) -> dict[ModuleIdentity, RecordedCode]:
    """Return what the samples show of each binary whose mappings have no build id.

    `stacks` holds indices into `locations`, and `stack_ids` is the stack of each sample.
    """
    module_ids: Interner[ModuleIdentity] = Interner()
    mapped_ranges: dict[ModuleIdentity, range] = {}
    # The last entry is for index -1, an unmapped address.
    module_by_mapping = np.full(len(process_maps.mappings) + 1, -1)
    for index, mapping in enumerate(process_maps.mappings):
        # The mappings of `perf inject --jit` are not made by a loader, and have no page alignment.
        if mapping.build_id is None and classify_module(mapping.path) != "jit":
            module = get_module(mapping)
            module_by_mapping[index] = module_ids[module]
            start, stop = mapping.offset, mapping.offset + mapping.end - mapping.start
            previous = mapped_ranges.get(module, range(start, stop))
            mapped_ranges[module] = range(min(previous.start, start), max(previous.stop, stop))

    selected_ids = stack_ids[:: 1 + len(stack_ids) // _MAX_SAMPLE_COUNT]
    ends = stacks.offsets[selected_ids + 1]
    depths = np.minimum(ends - stacks.offsets[selected_ids], _MAX_DEPTH)
    location_ids = stacks.frame_ids[concatenate_ranges(ends - depths, depths)]
    addresses, is_return = (
        locations.address[location_ids],
        locations.is_return_address[location_ids],
    )
    mappings = process_maps.find_mapping_indices(locations.space[location_ids], addresses)
    offsets, modules = (
        process_maps.compute_file_offsets(mappings, addresses),
        module_by_mapping[mappings],
    )
    # Stacks are root first. A return address is trusted only if its own caller is mapped code.
    stack_indices = np.repeat(np.arange(len(depths)), depths)
    is_inner = stack_indices[:-2] == stack_indices[2:]
    rows = 1 + np.flatnonzero(is_inner & is_return[1:-1] & (mappings[:-2] >= 0))
    rows_by_module = {
        module_id: rows[members] for module_id, members in iterate_groups(modules[rows])
    }

    recorded = {}
    for module, module_id in module_ids.items():
        module_rows = rows_by_module.get(module_id, rows[:0])
        callees = offsets[module_rows + 1] - is_return[module_rows + 1]
        callees[modules[module_rows + 1] != module_id] = ElfImage.INVALID_ADDRESS
        recorded[module] = RecordedCode(
            mapped_ranges[module], offsets[module_rows], callees, mappings[module_rows]
        )
    return recorded
