"""AArch64 unwinding of synthetic stacks in the executable of the perf.data fixtures."""

import io
import struct

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from proftools.record.polling.blocked_unwinder import SnapshotUnwinder, StackSample
from proftools.symbols.address_space.callchains import TRUNCATION_MARKER, USER
from proftools.symbols.address_space.mappings import AddressSpace, Mapping
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.unwind.architectures import AARCH64
from proftools.symbols.unwind.unwinder import Unwinder
from tests.helpers.commands import DATA

ELF = ElfImage((DATA / "perf_data" / "aarch64").read_bytes(), "aarch64")
SYMBOLS = {
    symbol.name: symbol["st_value"]
    for symbol in ELFFile(io.BytesIO(ELF.data)).get_section_by_name(".symtab").iter_symbols()
}
LEAF = SYMBOLS["spin_in_leaf"] + 8
# The return addresses of the calls to spin_in_leaf, recurse and main.
IN_CALL_LEAF, IN_MAIN = SYMBOLS["call_leaf"] + 0x10, SYMBOLS["main"] + 0x14
IN_START = SYMBOLS["_start"] + 8
STACK, VDSO = 0x7F_0000_0000, 0x7F_8000_0000
# The frame records of call_leaf and main.
RECORDS = [STACK + 16, IN_MAIN, 0, IN_START]


def make_space(vdso_address=VDSO):
    return AddressSpace(
        [
            Mapping(0x400000, 0x401000, 0, "aarch64"),
            Mapping(vdso_address, vdso_address + 0x1000, 0, "[vdso]"),
        ]
    )


def make_unwinder():
    return Unwinder(lambda mapping: ELF if mapping.path == "aarch64" else None)


def unwind_stack(address, stack_values, frame_pointer=None, link_register=None, vdso_address=VDSO):
    registers = [*[None] * 29, frame_pointer, link_register, STACK, address]
    sample = StackSample(
        make_space(vdso_address), registers, struct.pack(f"<{len(stack_values)}Q", *stack_values)
    )
    return SnapshotUnwinder(make_unwinder(), AARCH64).unwind([sample])[0]


@pytest.mark.parametrize("address_bits", [39, 48])
def test_unwind_signed_return_addresses_lose_signature(address_bits):
    signature = (1 << 55) - (1 << address_bits)
    stack_values = [STACK + 16, IN_MAIN | signature, 0, IN_START | signature]
    callchain = unwind_stack(LEAF, stack_values, STACK, IN_CALL_LEAF, (1 << address_bits) - 0x2000)
    assert callchain == [LEAF, IN_CALL_LEAF, IN_MAIN, IN_START]


def test_unwind_link_register_is_used_only_once():
    assert unwind_stack(LEAF, RECORDS, STACK, LEAF + 4) == [LEAF, LEAF + 4, TRUNCATION_MARKER]


def test_unwind_leaf_without_fde_or_frame_record_keeps_caller():
    # The leaf has 16 bytes of locals, so the stack pointer does not locate the caller's frame.
    stack_values = [7, 7, STACK + 32, IN_MAIN, 0, IN_START]
    callchain = unwind_stack(VDSO, stack_values, STACK + 16, IN_CALL_LEAF)
    assert callchain == [VDSO, IN_CALL_LEAF, IN_MAIN, IN_START]


@pytest.mark.parametrize("link_register", [IN_CALL_LEAF, VDSO + 4])
def test_unwind_frame_record_below_locals_recovers_stack_pointer(link_register):
    stack_values = [STACK + 32, IN_CALL_LEAF, 7, 7, STACK + 48, IN_MAIN, 0, IN_START]
    callchain = unwind_stack(VDSO + 8, stack_values, STACK, link_register)
    assert callchain == [VDSO + 8, IN_CALL_LEAF, IN_MAIN, IN_START]


def test_unwind_blocked_frameless_leaf_gets_caller_from_call_target():
    # The return address in main follows a call to recurse.
    assert unwind_stack(LEAF, RECORDS) == [LEAF, USER, SYMBOLS["recurse"], IN_MAIN, IN_START]


def test_find_leaf_callers_function_with_saved_link_register_has_none():
    addresses = np.array([LEAF, IN_CALL_LEAF, VDSO, VDSO])
    link_registers = np.array([IN_CALL_LEAF, IN_CALL_LEAF, IN_MAIN, VDSO + 8])
    callers = make_unwinder().find_leaf_callers(
        AARCH64, [make_space()] * 4, addresses, link_registers
    )
    assert callers.tolist() == [IN_CALL_LEAF, 0, IN_MAIN, 0]
