"""Unwind rows for code without call frame information."""

from typing import NamedTuple

from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.plt import PLT_SECTIONS
from proftools.symbols.unwind.architectures import AARCH64, X86_64, Architecture
from proftools.symbols.unwind.cfi_interpreter import RegisterRule, RuleKind, UnwindRow

_X86_64_SYSCALL = b"\x0f\x05"
_AARCH64_SYSCALL = b"\x01\x00\x00\xd4"  # svc #0
_AARCH64_SIGRETURN = b"\x68\x11\x80\xd2" + _AARCH64_SYSCALL  # mov x8, #139
# In the kernel's rt_sigframe, x0 follows the siginfo, the head of the ucontext and a fault address.
_AARCH64_SIGNAL_REGISTERS_OFFSET = 128 + 176 + 8


class FallbackRows(NamedTuple):
    """The rows for the two kinds of frame that an architecture's calling convention defines."""

    frame_pointer: UnwindRow
    """The frame pointer points at the caller's frame pointer, followed by the return address."""
    frameless: UnwindRow
    """The state at the first instruction of a function."""


def _build_offset_rules(offset_by_register: dict[int, int]) -> frozendict[int, RegisterRule]:
    return frozendict(
        (register, RegisterRule(RuleKind.OFFSET, offset))
        for register, offset in offset_by_register.items()
    )


def build_fallback_rows(architecture: Architecture) -> FallbackRows:
    """Return the fallback rows of `architecture`."""
    frame_pointer, stack_pointer = architecture.frame_pointer, architecture.stack_pointer
    if architecture.link_register is None:
        return_address = architecture.instruction_pointer
        rules = _build_offset_rules({return_address: -8})
        frameless = UnwindRow(stack_pointer, 8, return_address, rules)
    else:
        return_address = architecture.link_register
        frameless = UnwindRow(stack_pointer, 0, return_address)
    rules = _build_offset_rules({frame_pointer: -16, return_address: -8})
    return FallbackRows(UnwindRow(frame_pointer, 16, return_address, rules), frameless)


AARCH64_SIGNAL_ROW = UnwindRow(
    AARCH64.stack_pointer,
    0,
    AARCH64.instruction_pointer,
    _build_offset_rules(
        {
            register: _AARCH64_SIGNAL_REGISTERS_OFFSET + 8 * register
            for register in range(AARCH64.register_count)
        }
    ),
    is_signal_frame=True,
)
"""The row of the signal trampoline, for which the kernel's vDSO has no usable FDE."""


def is_aarch64_signal_trampoline(elf: ElfImage, file_offset: int) -> bool:
    """Return whether `file_offset` is in the signal trampoline, or is its address minus 1."""
    instruction = (file_offset + 1) & ~3
    return _AARCH64_SIGRETURN in elf.data[max(0, instruction - 4) : instruction + 8]


def is_frameless(architecture: Architecture, elf: ElfImage, file_offset: int) -> bool:
    """Return whether the code at `file_offset`, which no FDE covers, has no stack frame.

    glibc ends the FDE of `clone` just before its system call, and PLT stubs may have no FDE.
    """
    syscall = _X86_64_SYSCALL if architecture is X86_64 else _AARCH64_SYSCALL
    preceding = elf.data[file_offset - len(syscall) : file_offset]
    following = elf.data[file_offset : file_offset + len(syscall)]
    return syscall in (preceding, following) or any(
        section.name in PLT_SECTIONS and 0 <= file_offset - section.offset < section.size
        for section in elf.sections
    )
