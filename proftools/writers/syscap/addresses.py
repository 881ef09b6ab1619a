"""Assignment of addresses to frames, so that Sysprof can symbolize them from the capture alone.

Each frame gets a synthetic address. Real addresses cannot distinguish the functions that were
inlined at one location, and many profiles have none.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from proftools.analysis.stack_paths import find_used_frames
from proftools.arrays.columns import iterate_slices
from proftools.arrays.growable import GrowableArray
from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets, sum_rows
from proftools.arrays.types import BoolArray, IntArray
from proftools.formats import syscap
from proftools.formats.syscap_extension import FrameColumns
from proftools.model.frames import KERNEL_ENTRY, TRUNCATED_ROOT, Frame, get_base_name
from proftools.model.stacks import Stacks
from proftools.symbols.address_space.callchains import KERNEL, USER
from proftools.writers.syscap.records import encode_c_string

BLOCK_STACKS = 2048
"""The number of stacks to expand at a time, which bounds the memory use."""

# The context markers are the last two entries of the address table.
_KERNEL_MARKER_SLOT = -2
_USER_MARKER_SLOT = -1
_USER_BASE_ADDRESS = 1 << 44
_KERNEL_BASE_ADDRESS = 0xFFFF_9000_0000_0000
# Sysprof 3.46 treats the end of an address range as inclusive, so ranges must not be adjacent.
_ADDRESS_STRIDE = 16
# Two entries of a callchain are reserved for context markers.
_MAX_DEPTH = syscap.MAX_STACK_ENTRIES - 2


class _AddressedFrame(NamedTuple):
    synthetic_address: int
    function_index: int
    line: int | None
    address: int | None


class SyntheticAddressSpace:
    """A profile's stacks as Sysprof callchains: addresses, leaf first, with context markers.

    Callchains are stored as slots. A slot is an index into the address table, which lists the
    frames in the order in which they were allocated, and then the two context markers.
    """

    def __init__(self, frames: Sequence[Frame], stacks: Stacks) -> None:
        """Allocate addresses for the `frames` in `stacks`, whose unused stacks must be empty."""
        self.functions: list[Frame] = []
        self.outer_frames: dict[int, Sequence[int]] = {}
        self._function_ranges: list[tuple[int, int]] = []
        self._frames: list[_AddressedFrame] = []
        self._placeholder_slots: dict[bytes, int] = {}
        is_entry = np.array([frame == KERNEL_ENTRY for frame in frames], bool)
        is_kernel = is_entry | np.array([frame.kind == "kernel" for frame in frames], bool)
        used_frame_ids, _ = find_used_frames(stacks, np.arange(len(stacks)))
        slot_by_frame = self._allocate_frames(
            frames, [frame_id for frame_id in used_frame_ids if not is_entry[frame_id]]
        )
        slots, lengths = GrowableArray(np.int32), GrowableArray(np.int32)
        for _, frame_ids, depths in stacks.iterate_blocks():
            offsets = lengths_to_offsets(depths)
            # All frames from a stack's first kernel frame on, even `[waiting]`, are in the kernel.
            kernel_counts = lengths_to_offsets(is_kernel.take(frame_ids))
            in_kernel = kernel_counts[1:] > np.repeat(kernel_counts[offsets[:-1]], depths)
            has_address = ~is_entry.take(frame_ids)
            paths = RaggedArray(
                slot_by_frame.take(frame_ids[has_address]), lengths_to_offsets(has_address)[offsets]
            )
            self._replace_outer_frames(paths)
            callchains = _build_callchains(
                paths,
                kernel_depths=sum_rows(in_kernel & has_address, offsets),
                enters_kernel=np.diff(kernel_counts[offsets]) > 0,
            )
            slots.extend(callchains.values)
            lengths.extend(callchains.lengths)
        self._callchains = RaggedArray(slots.finish(), lengths_to_offsets(lengths.finish()))
        self._address_by_slot = np.array(
            [*(frame.synthetic_address for frame in self._frames), KERNEL, USER], np.uint64
        )

    def _allocate_frames(self, frames: Sequence[Frame], frame_ids: list[int]) -> IntArray:
        """Allocate the `frame_ids` of `frames`, grouped by module, and return each frame's slot."""
        ids_by_function: dict[Frame, list[int]] = defaultdict(list)
        for frame_id in frame_ids:
            ids_by_function[frames[frame_id]._replace(line=None, address=None)].append(frame_id)
        slot_by_frame = np.zeros(len(frames), np.int32)
        for function in sorted(
            ids_by_function, key=lambda function: (function.kind == "kernel", function.module or "")
        ):
            member_ids = ids_by_function[function]
            members = [frames[frame_id] for frame_id in member_ids]
            slot_by_frame[member_ids] = self._allocate_function(function, members)
        return slot_by_frame

    def _allocate_function(self, function: Frame, frames: Sequence[Frame]) -> range:
        """Give the `frames` of `function` consecutive addresses, and return their slots."""
        base_address = _KERNEL_BASE_ADDRESS if function.kind == "kernel" else _USER_BASE_ADDRESS
        slots = range(len(self._frames), len(self._frames) + len(frames))
        addresses = [base_address + _ADDRESS_STRIDE * slot for slot in slots]
        function_index = len(self.functions)
        for address, frame in zip(addresses, frames, strict=True):
            self._frames.append(_AddressedFrame(address, function_index, frame.line, frame.address))
        self.functions.append(function)
        self._function_ranges.append((addresses[0], addresses[-1] + 1))
        return slots

    def _replace_outer_frames(self, paths: RaggedArray) -> None:
        """In each of `paths` that is too deep, overwrite the last outer frame with a placeholder.

        The placeholder represents all outer frames. Sysprof displays it as `[cut]`, and our reader
        restores the frames from `outer_frames`.
        """
        slots, offsets = paths
        for row in np.flatnonzero(paths.lengths > _MAX_DEPTH).tolist():
            outer_slots = slots[offsets[row] : offsets[row + 1] - _MAX_DEPTH + 1]
            key = outer_slots.tobytes()
            if key not in self._placeholder_slots:
                (placeholder_slot,) = self._allocate_function(TRUNCATED_ROOT, [TRUNCATED_ROOT])
                self._placeholder_slots[key] = placeholder_slot
                self.outer_frames[self._frames[placeholder_slot].synthetic_address] = [
                    self._frames[slot].synthetic_address for slot in outer_slots.tolist()
                ]
            outer_slots[-1] = self._placeholder_slots[key]

    def build_frame_columns(self) -> FrameColumns:
        """Return the extension's frame table, sorted by synthetic address."""
        frames = sorted(self._frames, key=attrgetter("synthetic_address"))
        return FrameColumns(
            [frame.synthetic_address for frame in frames],
            [frame.function_index for frame in frames],
            [frame.line for frame in frames],
            [frame.address for frame in frames],
        )

    def _gather_slots(self, stack_ids: IntArray) -> RaggedArray:
        slots, offsets = self._callchains
        starts = offsets.take(stack_ids)
        lengths = offsets.take(stack_ids + 1) - starts
        return RaggedArray(
            slots.take(concatenate_ranges(starts, lengths)), lengths_to_offsets(lengths)
        )

    def gather_callchains(self, stack_ids: IntArray) -> RaggedArray:
        """Return the addresses and context markers of each of `stack_ids`."""
        slots, offsets = self._gather_slots(stack_ids)
        return RaggedArray(self._address_by_slot.take(slots), offsets)

    def find_used_functions(self, stack_ids: IntArray) -> list[int]:
        """Return the indices of the functions in `stack_ids`, sorted by address."""
        is_used = np.zeros(len(self._address_by_slot), bool)
        for rows in iterate_slices(len(stack_ids), BLOCK_STACKS):
            is_used[self._gather_slots(stack_ids[rows]).values] = True
        slots = np.flatnonzero(is_used[: len(self._frames)]).tolist()
        function_indices = {self._frames[slot].function_index for slot in slots}
        return sorted(function_indices, key=self._function_ranges.__getitem__)

    def iterate_mappings(self, function_indices: Sequence[int]) -> Iterator[tuple[int, int, str]]:
        """Yield the start, end and path of each user-space module of the `function_indices`.

        The functions must be sorted by address.
        """
        range_by_module: dict[str, tuple[int, int]] = {}
        for index in function_indices:
            function = self.functions[index]
            if function.module and function.kind != "kernel":
                start, end = self._function_ranges[index]
                module_start, _ = range_by_module.get(function.module, (start, end))
                range_by_module[function.module] = module_start, end
        for path, (start, end) in range_by_module.items():
            yield start, end, path

    def build_symbol_table(self, functions_by_pid: dict[int, list[int]]) -> bytes:
        """Return the `__symbols__` file for the function indices in `functions_by_pid`.

        Sysprof searches the table by pid, so a function is repeated for each process that uses it.
        """
        record_count = sum(map(len, functions_by_pid.values()))
        # A record of zeros terminates the table.
        records = np.zeros(record_count + 1, np.dtype(syscap.SYMBOL_RECORD).newbyteorder("<"))
        string_table = bytearray()
        offset_by_text: dict[str, int] = {}

        def intern_string(text: str) -> int:
            if text not in offset_by_text:
                offset_by_text[text] = records.nbytes + len(string_table)
                string_table.extend(encode_c_string(text))
            return offset_by_text[text]

        string_offsets = [
            (intern_string(function.name), intern_string(_get_symbol_tag(function)))
            for function in self.functions
        ]
        records[:record_count] = [
            (*self._function_ranges[index], pid, *string_offsets[index], 0)
            for pid, function_indices in sorted(functions_by_pid.items())
            for index in function_indices
        ]
        return records.tobytes() + bytes(string_table) + b"\0"


def _build_callchains(
    paths: RaggedArray, kernel_depths: IntArray, enters_kernel: BoolArray
) -> RaggedArray:
    """Reverse the root-first `paths`, limit their depth, and insert context markers.

    For each path, `kernel_depths` counts the kernel frames at its leaf end, and `enters_kernel`
    says whether it needs a kernel marker.
    """
    depths = np.minimum(paths.lengths, _MAX_DEPTH)
    kernel_depths = np.minimum(kernel_depths, depths)
    user_depths = depths - kernel_depths
    has_user_marker = (user_depths > 0) | ~enters_kernel
    kernel_lengths = kernel_depths + enters_kernel
    offsets = lengths_to_offsets(kernel_lengths + user_depths + has_user_marker)
    slots = np.empty(offsets[-1], np.int32)
    kernel_starts = offsets[:-1]
    user_starts = kernel_starts + kernel_lengths
    slots[kernel_starts[enters_kernel]] = _KERNEL_MARKER_SLOT
    slots[user_starts[has_user_marker]] = _USER_MARKER_SLOT
    reversed_slots = paths.values[::-1]
    leaf_indices = len(reversed_slots) - paths.offsets[1:]
    kernel_slots = reversed_slots[concatenate_ranges(leaf_indices, kernel_depths)]
    user_slots = reversed_slots[concatenate_ranges(leaf_indices + kernel_depths, user_depths)]
    slots[concatenate_ranges(kernel_starts + 1, kernel_depths)] = kernel_slots
    slots[concatenate_ranges(user_starts + 1, user_depths)] = user_slots
    return RaggedArray(slots, offsets)


def _get_symbol_tag(function: Frame) -> str:
    """Return the module label that Sysprof displays beside `function`."""
    return "Kernel" if function.kind == "kernel" else get_base_name(function.module or "")
