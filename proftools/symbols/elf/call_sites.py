"""Detection of x86 call instructions from their return addresses."""

from typing import NamedTuple

import numpy as np

from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.types import BoolArray
from proftools.symbols.elf.file import AddressArray, ElfImage

_MAX_CALL_LENGTH = 7
_DIRECT_CALL_LENGTH = 5
_DIRECT_CALL_OPCODE = 0xE8
_INDIRECT_CALL_OPCODE = 0xFF
# The fields of the ModR/M and SIB bytes that follow the opcode of an indirect call.
_CALL_OPCODE_EXTENSION = 2
_MODE_NO_DISPLACEMENT, _MODE_DISPLACEMENT_8, _MODE_DISPLACEMENT_32, _MODE_REGISTER = range(4)
_BASE_SIB, _BASE_NONE = 4, 5
_MODRM_CALL_WITH_SIB = _CALL_OPCODE_EXTENSION << 3 | _BASE_SIB


def _compute_indirect_call_length(modrm: int) -> int:
    """Return the length of `call *operand` with the byte `modrm`, or 0 if it is not a call."""
    mode, opcode_extension, base = modrm >> 6, modrm >> 3 & 7, modrm & 7
    if opcode_extension != _CALL_OPCODE_EXTENSION:
        return 0
    length = 2
    if base == _BASE_SIB and mode != _MODE_REGISTER:
        length += 1
    if mode == _MODE_DISPLACEMENT_8:
        length += 1
    elif mode == _MODE_DISPLACEMENT_32 or (mode == _MODE_NO_DISPLACEMENT and base == _BASE_NONE):
        length += 4
    return length


_CALL_LENGTH_BY_MODRM = np.array(list(map(_compute_indirect_call_length, range(256))), np.uint8)


class CallSites(NamedTuple):
    """The call instruction, if any, that precedes each of some addresses."""

    is_call: BoolArray
    """Whether the preceding bytes decode as a call. Other code can match by coincidence."""
    target: AddressArray
    """The target of a direct call, or `ElfImage.INVALID_ADDRESS`."""


def decode_call_sites(elf: ElfImage, addresses: AddressArray) -> CallSites:
    """Decode the instruction that ends at each of the ELF `addresses` as a call."""
    offsets = elf.compute_file_offsets(addresses)
    in_file = (offsets >= _MAX_CALL_LENGTH) & (offsets <= len(elf.data))
    starts = np.where(in_file, offsets, _MAX_CALL_LENGTH).astype(np.int64) - _MAX_CALL_LENGTH
    code = gather_fixed_width(np.frombuffer(elf.data, np.uint8), starts, _MAX_CALL_LENGTH)
    is_direct = in_file & (code[:, -_DIRECT_CALL_LENGTH] == _DIRECT_CALL_OPCODE)
    displacements = code[:, -4:].copy().view("<i4")[:, 0].astype(np.int64).view(np.uint64)
    # `call *table(,%rax,8)` has no base register, so it is 4 bytes longer than ModR/M implies.
    is_indirect = (
        (code[:, 0] == _INDIRECT_CALL_OPCODE)
        & (code[:, 1] == _MODRM_CALL_WITH_SIB)
        & (code[:, 2] & 7 == _BASE_NONE)
    )
    for length in range(2, _MAX_CALL_LENGTH + 1):
        has_length = _CALL_LENGTH_BY_MODRM[code[:, 1 - length]] == length
        is_indirect |= has_length & (code[:, -length] == _INDIRECT_CALL_OPCODE)
    targets = np.where(is_direct, addresses + displacements, np.uint64(ElfImage.INVALID_ADDRESS))
    return CallSites(is_direct | (in_file & is_indirect), targets)
