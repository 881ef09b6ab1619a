"""Inspecting a file descriptor of another process without reading from or writing to it."""

import ctypes
import os
import socket
import stat
import termios
from contextlib import ExitStack, suppress
from enum import Enum, auto

from proftools.record.linux import procfs, syscalls

UINT32_MASK = (1 << 32) - 1
_STREAM_PROTOCOLS = (b"TCP", b"MPTCP", b"UNIX-STREAM")
# /dev/zero, /dev/full, /dev/random and /dev/urandom.
_MEMORY_DEVICES = ((1, 5), (1, 7), (1, 8), (1, 9))
# Consoles and serial ports, pseudoterminals, USB serial ports and hypervisor consoles.
_TERMINAL_MAJORS = frozenset((4, 5, *range(136, 144), 166, 188, 204, 229))
_PSEUDOTERMINAL_MAJORS = range(136, 144)


class FileType(Enum):
    REGULAR = auto()
    PIPE = auto()
    STREAM_SOCKET = auto()
    TERMINAL = auto()
    MEMORY_DEVICE = auto()
    OTHER = auto()


class Descriptor:
    def __init__(self, tid: int, register: int) -> None:
        """Wrap the system call argument `register` of thread `tid`, ignoring its upper 32 bits."""
        self._tid, self.number = tid, register & UINT32_MASK
        self._path = f"/proc/{tid}/fd/{self.number}"

    def get_type(self) -> FileType:
        with suppress(OSError):
            status = os.stat(self._path)
            if stat.S_ISREG(status.st_mode):
                return FileType.REGULAR
            if stat.S_ISFIFO(status.st_mode):
                return FileType.PIPE
            if stat.S_ISSOCK(status.st_mode):
                if os.getxattr(self._path, "system.sockprotoname").startswith(_STREAM_PROTOCOLS):
                    return FileType.STREAM_SOCKET
            elif stat.S_ISCHR(status.st_mode):
                major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
                if (major, minor) in _MEMORY_DEVICES:
                    return FileType.MEMORY_DEVICE
                if major in _TERMINAL_MAJORS:
                    return FileType.TERMINAL
        return FileType.OTHER

    def get_low_water_mark(self) -> int:
        """Return the socket's SO_RCVLOWAT, or its default of 1 if pidfd_getfd is denied."""
        value, size = ctypes.create_string_buffer(4), ctypes.create_string_buffer(b"\4\0\0\0")
        try:
            with ExitStack() as cleanup:
                option = socket.SOL_SOCKET, socket.SO_RCVLOWAT
                syscalls.invoke_syscall(
                    syscalls.GETSOCKOPT, self._open_duplicate(cleanup), *option, value, size
                )
        except OSError:
            return 1
        return int.from_bytes(value.raw, "little")

    def get_terminal_minimum(self) -> int:
        """Return the byte count that a read of the terminal waits for: VMIN where it applies."""
        try:
            with ExitStack() as cleanup:
                # Opening a serial port would change its modem lines, and /dev/ptmx is a new one.
                if os.major(os.stat(self._path).st_rdev) in _PSEUDOTERMINAL_MAJORS:
                    descriptor = os.open(self._path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
                    cleanup.callback(os.close, descriptor)
                else:
                    descriptor = self._open_duplicate(cleanup)
                _, _, _, local_flags, _, _, characters = termios.tcgetattr(descriptor)
                # A master reports the settings of its slave, which do not apply to it.
                is_master = os.readlink(self._path).endswith("ptmx")
        except OSError, termios.error:
            return 1
        if is_master or local_flags & termios.ICANON or characters[termios.VTIME]:
            return 1
        return int(characters[termios.VMIN])

    def _open_duplicate(self, cleanup: ExitStack) -> int:
        """Duplicate the descriptor into this process, until `cleanup` exits."""
        pidfd = syscalls.open_pidfd(int(procfs.read_status(self._tid).get("Tgid", self._tid)))
        cleanup.callback(os.close, pidfd)
        descriptor = syscalls.invoke_syscall(syscalls.PIDFD_GETFD, pidfd, self.number, 0)
        cleanup.callback(os.close, descriptor)
        return descriptor
