"""The choice between the unwind rows and the frame pointers of a Go binary on x86-64."""

import re
from collections.abc import Callable

import numpy as np

from proftools.symbols.elf.call_sites import decode_call_sites
from proftools.symbols.elf.file import AddressArray, ElfImage
from proftools.symbols.elf.symbols import find_symbol_address
from proftools.symbols.unwind.architectures import X86_64
from proftools.symbols.unwind.cfi_interpreter import UnwindRow

_RETURN_ADDRESS_BYTES = 8
# These call a function on a thread's system stack, and leave the frame pointer on another stack.
_ROOT_FUNCTIONS = ("runtime.mcall", "runtime.mstart", "runtime.mstart.abi0")
_MAX_ROOT_FUNCTION_BYTES = 256
# On x86-64, a row without a rule for the return address is the outermost.
_OUTERMOST_ROW = UnwindRow(X86_64.stack_pointer, _RETURN_ADDRESS_BYTES, X86_64.instruction_pointer)
# A goroutine returns into runtime.goexit, between a nop and a call.
_GOEXIT_CODE = re.compile(rb"\x90\xe8")
# At these instructions the stack frame is allocated, but rbp has the caller's value.
_GO_FRAME_SETUP = re.compile(
    rb"(?s)\x48[\x89\x8d][\x6c\xac]\x24"  # mov %rbp,N(%rsp), or lea N(%rsp),%rbp
    rb"|\x48\x89\xe5"  # mov %rsp,%rbp
    rb"|\x48(?:\x83\xc4.|\x81\xc4....)\xc3"  # add $N,%rsp; ret
)


def find_root_functions(elf: ElfImage) -> list[int]:
    """Return the addresses of the functions of the Go binary `elf` that start a system stack."""
    return [start for name in _ROOT_FUNCTIONS if (start := find_symbol_address(elf, name))]


def mark_outermost_frames(
    elf: ElfImage,
    addresses: AddressArray,
    rows: list[UnwindRow | None],
    root_starts: list[int],
    find_function_start: Callable[[int], int | None],
) -> None:
    """Replace the `rows` of those `addresses` that are calls in the functions at `root_starts`."""
    for start in root_starts:
        indices = np.flatnonzero(addresses - np.uint64(start) < _MAX_ROOT_FUNCTION_BYTES)
        is_caller = decode_call_sites(elf, addresses[indices] + np.uint64(1)).is_call
        for index in indices[is_caller].tolist():
            if find_function_start(int(addresses[index])) == start:
                rows[index] = _OUTERMOST_ROW


def keep_frameless_leaves(
    elf: ElfImage, addresses: AddressArray, rows: list[UnwindRow | None]
) -> list[UnwindRow | None]:
    """Return only those `rows` of the Go binary `elf` that its frame pointers cannot replace.

    Go's table marks neither the outermost frame nor stack switches, and its frame pointers do.
    But they skip the caller of a function that was interrupted while it had no frame.
    """
    is_caller = decode_call_sites(elf, addresses + np.uint64(1)).is_call.tolist()
    offsets = elf.compute_file_offsets(addresses).tolist()
    kept_rows: list[UnwindRow | None] = [None] * len(rows)
    for index, (row, offset) in enumerate(zip(rows, offsets, strict=True)):
        if row is None or row.cfa_register != X86_64.stack_pointer:
            continue
        if is_caller[index] or _GOEXIT_CODE.match(elf.data, offset):
            continue
        if row.cfa_offset == _RETURN_ADDRESS_BYTES or _GO_FRAME_SETUP.match(elf.data, offset):
            kept_rows[index] = row
    return kept_rows
