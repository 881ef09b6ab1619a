"""The system call that a stopped thread is in, as its x86-64 registers describe it."""

import errno
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

USER_REGISTERS = struct.Struct("27q")
"""struct user_regs_struct."""

ERESTARTNOHAND = 514
"""As a result, it makes the kernel restart the call unless a signal handler runs."""
_KERNEL_RESTART_ERRORS = range(512, 517)

# Indices into user_regs_struct.
_RAX, _ORIG_RAX, _RIP = 10, 15, 16
_ARGUMENT_INDICES = (14, 13, 12, 7, 9, 8)
_DWARF_INDICES = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
_SYSCALL_INSTRUCTION_BYTES = 2
_NO_CALL = -1
_WORD_MASK = (1 << 64) - 1

Registers = list[int | None]
"""Register values, indexed by DWARF register number."""


class SyscallNumber(IntEnum):
    READ = 0
    WRITE = 1
    CLOSE = 3
    PREAD = 17
    PWRITE = 18
    READV = 19
    WRITEV = 20
    SENDFILE = 40
    CONNECT = 42
    SENDTO = 44
    RECVFROM = 45
    SENDMSG = 46
    RECVMSG = 47
    IO_GETEVENTS = 208
    SPLICE = 275
    PREADV = 295
    PWRITEV = 296
    RECVMMSG = 299
    SENDMMSG = 307
    GETRANDOM = 318
    COPY_FILE_RANGE = 326
    PREADV2 = 327
    PWRITEV2 = 328
    IO_PGETEVENTS = 333


class SystemCall(NamedTuple):
    number: int
    arguments: Sequence[int]


class ThreadState(NamedTuple):
    """An immutable copy of the registers of a stopped thread."""

    registers: tuple[int, ...]

    @property
    def call(self) -> SystemCall:
        """The call that the thread is entering or leaving. Its number is -1 in user code."""
        return SystemCall(self.registers[_ORIG_RAX], [self.registers[i] for i in _ARGUMENT_INDICES])

    @property
    def result(self) -> int:
        return self.registers[_RAX]

    @property
    def is_entering_call(self) -> bool:
        return self.result == -errno.ENOSYS

    @property
    def is_interrupted(self) -> bool:
        """Whether a pending signal or stop ended the call before it had any effect."""
        number = self.registers[_ORIG_RAX]
        # close releases its descriptor even when it fails with EINTR.
        if number < 0 or number == SyscallNumber.CLOSE:
            return False
        return self.result == -errno.EINTR or -self.result in _KERNEL_RESTART_ERRORS

    def get_dwarf_registers(self) -> Registers:
        return [self.registers[index] & _WORD_MASK for index in _DWARF_INDICES]

    def with_result(self, result: int) -> ThreadState:
        registers = list(self.registers)
        registers[_RAX] = result
        return ThreadState(tuple(registers))

    def with_next_call(self, call: SystemCall) -> ThreadState:
        """Return the state that executes the preceding `syscall` instruction again, for `call`."""
        registers = list(self.registers)
        registers[_RIP] -= _SYSCALL_INSTRUCTION_BYTES
        registers[_RAX], registers[_ORIG_RAX] = call.number, _NO_CALL
        for index, argument in zip(_ARGUMENT_INDICES, call.arguments, strict=False):
            registers[index] = argument
        return ThreadState(tuple(registers))
