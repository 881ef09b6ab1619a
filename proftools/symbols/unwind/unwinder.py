"""Reconstruction of callchains from registers and copies of the stack.

All samples of a batch step to their callers together, so the cost in Python depends on the depth
of the deepest stack and on the number of new addresses, but not on the number of samples.
"""

from collections.abc import Sequence

import numpy as np

from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.symbols.address_space.callchains import TRUNCATION_MARKER, USER
from proftools.symbols.address_space.mappings import AddressSpace
from proftools.symbols.elf.file import ADDRESS_MASK
from proftools.symbols.unwind.architectures import Architecture
from proftools.symbols.unwind.expressions import wrap_to_int64
from proftools.symbols.unwind.frames import WORD_BYTES, Frames, StackCopies
from proftools.symbols.unwind.row_finder import AddressListener, ImageLookup, RowFinder
from proftools.symbols.unwind.row_table import FRAME_POINTER_ROW, LINK_REGISTER_ROW, UNMAPPED_ROW

_MIN_AARCH64_ADDRESS_BITS = 39


class CallchainBuilder:
    """Builds `callchain_count` callchains by appending to many of them at once."""

    def __init__(self, callchain_count: int) -> None:
        self._lengths = np.zeros(callchain_count, np.int64)
        self._entries: list[tuple[IntArray, IntArray, IntArray | int]] = []

    def append(self, indices: IntArray, addresses: IntArray | int) -> None:
        """Append the int64 `addresses`, or one marker, to the callchains at distinct `indices`."""
        if len(indices):
            positions = self._lengths[indices]
            self._lengths[indices] = positions + 1
            if isinstance(addresses, int):
                addresses = wrap_to_int64(addresses)
            self._entries.append((indices, positions, addresses))

    def finish(self) -> RaggedArray:
        """Return the callchains as rows of uint64 addresses."""
        offsets = lengths_to_offsets(self._lengths)
        values = np.empty(offsets[-1], np.int64)
        for indices, positions, addresses in self._entries:
            values[offsets[indices] + positions] = addresses
        return RaggedArray(values.view(np.uint64), offsets)


class Unwinder:
    """An unwinder that caches the call frame information of each binary.

    `find_image` returns the binary of a mapping, and `find_debug_file` its separate debug file
    with a `.debug_frame` section. `on_new_addresses` receives a mapping and the ELF addresses in
    it that the callchains have reached for the first time.
    """

    def __init__(
        self,
        find_image: ImageLookup,
        find_debug_file: ImageLookup = lambda _: None,
        on_new_addresses: AddressListener = lambda *_: None,
    ) -> None:
        self._callbacks = find_image, find_debug_file, on_new_addresses
        self._row_finders: dict[Architecture, RowFinder] = {}

    def get_row_finder(self, architecture: Architecture) -> RowFinder:
        """Return the cached unwind rows and binaries of `architecture`."""
        if architecture not in self._row_finders:
            self._row_finders[architecture] = RowFinder(architecture, *self._callbacks)
        return self._row_finders[architecture]

    def unwind(self, spaces: Sequence[AddressSpace], copies: StackCopies) -> RaggedArray:
        """Return the callchain, leaf first, of each of `copies` in its entry of `spaces`.

        A `USER` marker precedes each caller address that is not a return address. A callchain
        ends with `TRUNCATION_MARKER` if the outermost frame was not reached.
        """
        architecture = copies.architecture
        frames, callchains = Frames(copies), CallchainBuilder(len(spaces))
        has_address = copies.is_known[:, architecture.instruction_pointer]
        callchains.append(has_address.nonzero()[0], frames.addresses[has_address])
        can_step = has_address & copies.is_known[:, architecture.stack_pointer]
        frames = frames.take(can_step.nonzero()[0])
        is_complete = np.zeros(len(spaces), bool)
        is_complete[self._append_callers(architecture, spaces, frames, callchains)] = True
        callchains.append((~is_complete).nonzero()[0], TRUNCATION_MARKER)
        return callchains.finish()

    def find_leaf_callers(
        self,
        architecture: Architecture,
        spaces: Sequence[AddressSpace],
        addresses: IntArray,
        link_registers: IntArray,
    ) -> IntArray:
        """Return the return address of each function at `addresses` that has not saved it, or 0.

        Such a function has no frame record, so a walk of the frame pointers skips its caller.
        """
        finder = self.get_row_finder(architecture)
        row_ids = finder.find_row_ids(finder.get_caches(spaces), addresses)
        callers = link_registers & compute_address_masks(spaces)
        is_unsaved = finder.table.columns["is_in_link_register"][row_ids]
        is_unsaved |= _mark_external_callers(spaces, row_ids, addresses, callers)
        return np.where(is_unsaved, callers, 0)

    def _append_callers(
        self,
        architecture: Architecture,
        spaces: Sequence[AddressSpace],
        frames: Frames,
        callchains: CallchainBuilder,
    ) -> list[int]:
        """Append all callers of `frames` to `callchains`. Return the samples that are complete."""
        finder = self.get_row_finder(architecture)
        table, caches = finder.table, finder.get_caches(spaces)
        address_masks = compute_address_masks(spaces) if architecture.link_register else None
        row_ids = finder.find_row_ids(caches[frames.sample_indices], frames.addresses)
        if address_masks is not None:
            is_unsaved = _mark_leaves_without_record(architecture, spaces, frames, row_ids)
            row_ids[is_unsaved] = LINK_REGISTER_ROW
        # An interrupted function may have no frame, so its CFA may equal the stack pointer.
        min_cfa_offsets = np.zeros(len(frames), np.int64)
        complete_samples, depth = [], 0
        while len(frames):
            samples, rows = frames.sample_indices, table.columns.take(row_ids)
            is_outermost, is_signal_frame = rows["is_outermost"], rows["is_signal_frame"]
            is_fallback = row_ids <= LINK_REGISTER_ROW
            has_fallbacks = is_fallback.any()
            if has_fallbacks:
                frame_pointers, is_known = frames.read_register(architecture.frame_pointer)
                is_outermost |= (row_ids == FRAME_POINTER_ROW) & is_known & (frame_pointers == 0)

            (callers, has_caller), cfa_offsets = frames.step(table, row_ids, rows)
            has_caller &= (cfa_offsets >= min_cfa_offsets) | is_signal_frame
            # Corrupt rules can form a cycle that reads nothing from the stack.
            has_caller &= frames.max_offsets >= WORD_BYTES * (depth - 2)
            if address_masks is not None:
                callers &= address_masks[samples]
            is_null = callers == 0
            is_outermost |= has_caller & is_null & ~is_fallback
            complete_samples += samples[is_outermost].tolist()

            indices = (has_caller & ~(is_null | is_outermost)).nonzero()[0]
            is_call = ~is_signal_frame[indices]
            row_ids = finder.find_row_ids(caches[samples[indices]], callers[indices] - is_call)
            if has_fallbacks:
                # In code that does not maintain a frame pointer, that register holds any value.
                is_fallback = is_fallback[indices]
                variant_ids = table.columns["frame_pointer_variant"][row_ids]
                is_valid = ~is_fallback | (row_ids != UNMAPPED_ROW)
                row_ids = np.where(is_fallback, variant_ids, row_ids)[is_valid]
                indices, is_call = indices[is_valid], is_call[is_valid]
            frames.addresses, min_cfa_offsets = callers, cfa_offsets[indices] + is_call
            if len(indices) < len(frames):
                frames = frames.take(indices)
            # A signal handler returns to the first byte of the trampoline, not after a call.
            is_exact = table.columns["is_signal_frame"][row_ids] | ~is_call
            callchains.append(frames.sample_indices[is_exact], USER)
            callchains.append(frames.sample_indices, frames.addresses)
            depth += 1
        return complete_samples


def _mark_external_callers(
    spaces: Sequence[AddressSpace], row_ids: IntArray, addresses: IntArray, link_registers: IntArray
) -> BoolArray:
    """Mark the `addresses` without an FDE, as in the vDSO, whose link register is external.

    After a function has made a call, the link register points into that function. So a value in
    another mapping is the function's own return address.
    """
    is_external = np.zeros(len(addresses), bool)
    for index in (row_ids <= FRAME_POINTER_ROW).nonzero()[0].tolist():
        leaf_mapping = spaces[index].find_mapping(addresses.item(index) & ADDRESS_MASK)
        caller_mapping = spaces[index].find_mapping(link_registers.item(index) & ADDRESS_MASK)
        is_external[index] = leaf_mapping and caller_mapping and leaf_mapping != caller_mapping
    return is_external


def _mark_leaves_without_record(
    architecture: Architecture, spaces: Sequence[AddressSpace], leaves: Frames, row_ids: IntArray
) -> BoolArray:
    """Mark the `leaves` without an FDE whose return address is only in the link register."""
    assert architecture.link_register is not None
    leaf_spaces = [spaces[index] for index in leaves.sample_indices.tolist()]
    masks = compute_address_masks(leaf_spaces)
    link_registers, is_known = leaves.read_register(architecture.link_register)
    frame_pointers = leaves.read_register(architecture.frame_pointer).values
    saved, is_readable = leaves.read_memory(frame_pointers + WORD_BYTES)
    is_saved = is_readable & (saved & masks == link_registers & masks)
    is_external = _mark_external_callers(
        leaf_spaces, row_ids, leaves.addresses, link_registers & masks
    )
    is_unsaved: BoolArray = is_known & is_external & ~is_saved
    return is_unsaved


def compute_address_masks(spaces: Sequence[AddressSpace]) -> IntArray:
    """Return a mask for each of `spaces` that removes the signature from an AArch64 address.

    Pointer authentication stores the signature above the highest address bit, which depends on
    the kernel's configuration. The highest mapping shows which bits are in use.
    """
    mask_by_space = {}
    for space in set(spaces):
        max_address = max((mapping.end - 1 for mapping in space.mappings), default=0)
        bit_count = max(max_address.bit_length(), _MIN_AARCH64_ADDRESS_BITS)
        mask_by_space[space] = wrap_to_int64((1 << bit_count) - 1)
    return np.fromiter(map(mask_by_space.get, spaces), np.int64, len(spaces))
