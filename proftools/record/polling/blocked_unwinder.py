"""Unwinding of polled threads. For a blocked one, /proc shows only sp and ip.

A function that keeps a frame pointer finds its caller through it, so the frame pointer is searched
for on the stack. On x86-64, from low addresses to high, the function's frame holds:

    locals | saved registers | the caller's bp | the return address
                               ^ bp

The locals may contain stale frames from earlier calls, which look the same. The function's
prologue gives their size, and the search starts above them. With alloca or a variable-length
array the size is unknown, so the stack remains truncated.

On AArch64, the link register is unknown too. The search finds the first frame record, a saved
frame pointer followed by a return address. If the blocked function has no frame, that record is
its caller's, which is then identified by the target of the call before the return address.
"""

import re
import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proftools.record.polling.syscall_restart import Registers
from proftools.symbols.address_space.callchains import TRUNCATION_MARKER, USER
from proftools.symbols.address_space.mappings import AddressSpace
from proftools.symbols.elf.call_sites import decode_call_sites
from proftools.symbols.elf.file import ADDRESS_MASK, ElfImage
from proftools.symbols.unwind.architectures import AARCH64, X86_64, Architecture
from proftools.symbols.unwind.frame_info import CallFrameInfo
from proftools.symbols.unwind.frames import pack_stack_copies
from proftools.symbols.unwind.unwinder import Unwinder, compute_address_masks

_SET_BP = b"\x48\x89\xe5"  # mov %rsp,%rbp
_PROLOGUE_BYTES = 64
# sub $n,%rsp with one byte or four, and add $-128,%rsp.
_STATIC_ALLOCATION = re.compile(rb"(?s)\x48(?:\x83\xec([\0-\x7f])|\x81\xec(...\0)|\x83\xc4(\x80))")

# sub %reg,%rsp and mov %reg,%rsp, other than from %rbp.
_DYNAMIC_ALLOCATION = re.compile(
    rb"(?!\x48\x89\xec)[\x48\x4c][\x29\x89][\xc4\xcc\xd4\xdc\xe4\xec\xf4\xfc]"
)

# The (mask, value) of the AArch64 instructions bl, blr and its authenticating variants.
_DIRECT_CALL, _INDIRECT_CALL = (0xFC000000, 0x94000000), (0xFEFF0000, 0xD63F0000)
_CALL_OFFSET_BITS = 26
_UNMAPPED_ADDRESS = 1


class StackSample(NamedTuple):
    """The registers of a thread in `space`, and its memory from the stack pointer on."""

    space: AddressSpace
    registers: Registers
    stack: bytes


class _Retry(NamedTuple):
    """A sample with a recovered frame pointer. `leaf_entries` replace its callchain's first."""

    sample: StackSample
    leaf_entries: list[int]


class _CodeLocation(NamedTuple):
    elf: ElfImage
    cfi: CallFrameInfo
    file_offset: int


class SnapshotUnwinder:
    """Unwinds stacks of `architecture`, searching them for the frame pointer if it is unknown."""

    def __init__(self, unwinder: Unwinder, architecture: Architecture) -> None:
        self._unwinder, self._architecture = unwinder, architecture

    def unwind(self, samples: Sequence[StackSample]) -> list[list[int]]:
        """Return the callchain of each of `samples`."""
        callchains = self._unwind_batch(samples)
        search = self._search_x86_64 if self._architecture is X86_64 else self._search_aarch64
        retries = {
            index: retry
            for index, (sample, callchain) in enumerate(zip(samples, callchains, strict=True))
            if sample.registers[self._architecture.frame_pointer] is None
            and callchain[-1] == TRUNCATION_MARKER
            and len(callchain) >= 2
            and (retry := search(sample, callchain))
        }
        retried = self._unwind_batch([retry.sample for retry in retries.values()])
        for (index, retry), callchain in zip(retries.items(), retried, strict=True):
            callchains[index] = retry.leaf_entries + callchain[1:]
        return callchains

    def _unwind_batch(self, samples: Sequence[StackSample]) -> list[list[int]]:
        if not samples:
            return []
        spaces, registers, stacks = zip(*samples, strict=True)
        copies = pack_stack_copies(self._architecture, registers, stacks)
        values, offsets = self._unwinder.unwind(spaces, copies)
        return [values[start:end].tolist() for start, end in pairwise(offsets.tolist())]

    def _search_x86_64(self, sample: StackSample, callchain: list[int]) -> _Retry | None:
        """Search for the frame pointer of the last function of the truncated `callchain`."""
        space, last_address = sample.space, callchain[-2]
        _, sets_bp, code = self._read_function_prefix(space, last_address).partition(_SET_BP)
        if not sets_bp or _DYNAMIC_ALLOCATION.search(code):
            return None
        sizes = _STATIC_ALLOCATION.findall(code[:_PROLOGUE_BYTES])
        locals_size = sum(int.from_bytes(b"".join(size), "little") for size in sizes)
        stack_slots = struct.unpack_from(f"{len(sample.stack) // 8}Q", sample.stack)
        frame_start = (
            stack_slots.index(last_address) + 1
            if len(callchain) > 2 and last_address in stack_slots
            else 0
        )
        for slot in range(frame_start + locals_size // 8, len(stack_slots) - 1):
            if self._is_x86_64_return_address(space, stack_slots[slot + 1]):
                registers = list(sample.registers)
                registers[X86_64.frame_pointer] = (registers[X86_64.stack_pointer] or 0) + 8 * slot
                return _Retry(sample._replace(registers=registers), callchain[:1])
        return None

    def _search_aarch64(self, sample: StackSample, callchain: list[int]) -> _Retry | None:
        """Search for the first frame record, if `callchain` is truncated after its leaf."""
        if len(callchain) > 2:
            return None
        space, leaf = sample.space, callchain[0]
        stack_pointer = sample.registers[AARCH64.stack_pointer] or 0
        address_mask = int(compute_address_masks([space])[0])
        stack_slots = struct.unpack_from(f"{len(sample.stack) // 8}Q", sample.stack)
        for slot, (saved_frame_pointer, return_address) in enumerate(pairwise(stack_slots)):
            record_address = stack_pointer + 8 * slot
            if saved_frame_pointer and not record_address < saved_frame_pointer <= address_mask:
                continue
            target = self._find_aarch64_call_target(space, return_address & address_mask)
            if target is None:
                continue
            # At an unmapped address, the unwinder follows the frame pointer.
            registers = list(sample.registers)
            registers[AARCH64.frame_pointer] = record_address
            registers[AARCH64.instruction_pointer] = _UNMAPPED_ADDRESS
            (is_frameless,) = self._unwinder.find_leaf_callers(
                AARCH64, [space], np.array([leaf], np.uint64).view(np.int64), np.ones(1, np.int64)
            )
            leaf_entries = [leaf, USER, target] if is_frameless else [leaf]
            return _Retry(sample._replace(registers=registers), leaf_entries)
        return None

    def _find_aarch64_call_target(self, space: AddressSpace, address: int) -> int | None:
        """Return the target of the call before `address`, which is unmapped if it is indirect."""
        if address % 4 or not (location := self._locate_code(space, address - 4)):
            return None
        code = location.elf.data[location.file_offset : location.file_offset + 4]
        instruction = int.from_bytes(code, "little")
        if instruction & _DIRECT_CALL[0] == _DIRECT_CALL[1]:
            sign_bit = 1 << _CALL_OFFSET_BITS - 1
            instruction_count = (instruction % (2 * sign_bit) ^ sign_bit) - sign_bit
            return (address - 4 + 4 * instruction_count) & ADDRESS_MASK
        return _UNMAPPED_ADDRESS if instruction & _INDIRECT_CALL[0] == _INDIRECT_CALL[1] else None

    def _locate_code(self, space: AddressSpace, address: int) -> _CodeLocation | None:
        """Return the binary and the file offset of the run-time `address` in `space`."""
        mapping = space.find_mapping(address)
        binary = mapping and self._unwinder.get_row_finder(self._architecture).open_binary(mapping)
        if not mapping or not binary:
            return None
        return _CodeLocation(*binary, (address - mapping.start + mapping.offset) & ADDRESS_MASK)

    def _read_function_prefix(self, space: AddressSpace, address: int) -> bytes:
        """Return the code from the start of a function to the return `address` in it."""
        if not (location := self._locate_code(space, address - 1)):
            return b""
        elf, cfi, offset = location
        elf_address = elf.convert_file_offset(offset)
        start = cfi.find_function_start(elf_address)
        return b"" if start is None else bytes(elf.data[offset - (elf_address - start) : offset])

    def _is_x86_64_return_address(self, space: AddressSpace, address: int) -> bool:
        """Return whether `address` follows a call instruction."""
        if not (location := self._locate_code(space, address)):
            return False
        addresses = location.elf.convert_file_offsets(np.array([location.file_offset], np.uint64))
        return bool(decode_call_sites(location.elf, addresses).is_call[0])
