"""The remainder of a system call that a ptrace stop ended with a short count.

The kernel treats a requested stop as a pending signal: a call that has made progress returns its
count instead of waiting, and is never restarted. The tracer has the thread execute the remainder,
then gives it the sum. Only registers change, never the program's memory, so the remainder of a
vectored call is one scalar call for each buffer.

A call that is short by its nature, such as a read of a pipe or of a datagram, has no remainder.
"""

import os
import socket
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proftools.record.linux import procfs
from proftools.record.polling.descriptors import UINT32_MASK, Descriptor, FileType
from proftools.record.polling.syscall_restart import SyscallNumber, SystemCall

_MAX_RW_COUNT = 0x7FFFF000
_IOV_MAX = 1024
_IOVEC = struct.Struct("2Q")
# msg_iov, msg_iovlen, msg_control and msg_controllen of a msghdr; msg_len of an mmsghdr.
_MSGHDR = struct.Struct("16x4Q8x")
_MMSGHDR = struct.Struct("56xI4x")
_TIMESPEC_BYTES, _IO_EVENT_BYTES = 16, 32
_MSG_WAITFORONE, _MSG_ZEROCOPY = 0x10000, 0x4000000

_SCALAR_READS = (SyscallNumber.READ, SyscallNumber.PREAD)
_VECTOR_READS = (SyscallNumber.READV, SyscallNumber.PREADV, SyscallNumber.PREADV2)
_SCALAR_WRITES = (SyscallNumber.WRITE, SyscallNumber.PWRITE)
_VECTOR_WRITES = (SyscallNumber.WRITEV, SyscallNumber.PWRITEV, SyscallNumber.PWRITEV2)
_V2_CALLS = (SyscallNumber.PREADV2, SyscallNumber.PWRITEV2)

type Buffers = Sequence[tuple[int, int]]
"""The address and the size of each buffer."""


@dataclass(frozen=True)
class Transfer:
    """A call that would have returned `expected_count` had nothing interrupted it."""

    expected_count: int
    build_call: Callable[[int], tuple[SystemCall, int]]
    """From the count so far, builds the next call and the count that it returns when complete."""
    is_cumulative: bool = True
    """False if the next call starts from the beginning, so that its result replaces the count."""


def find_transfer(tid: int, call: SystemCall, count: int) -> Transfer | None:
    """Return the transfer that `call` of thread `tid` left incomplete at `count`, if any."""
    if count <= 0:
        return None
    match call.number:
        case number if number in _SCALAR_WRITES + _VECTOR_WRITES:
            transfer = _plan_write(tid, call, count)
        case number if number in _SCALAR_READS + _VECTOR_READS:
            transfer = _plan_read(tid, call, count)
        case SyscallNumber.SENDTO | SyscallNumber.SENDMSG:
            transfer = _plan_send(tid, call)
        case SyscallNumber.RECVFROM | SyscallNumber.RECVMSG:
            transfer = _plan_receive(tid, call)
        case SyscallNumber.SENDFILE | SyscallNumber.SPLICE | SyscallNumber.COPY_FILE_RANGE:
            transfer = _plan_copy(tid, call)
        case SyscallNumber.SENDMMSG | SyscallNumber.RECVMMSG:
            transfer = _plan_messages(tid, call, count)
        case SyscallNumber.IO_GETEVENTS | SyscallNumber.IO_PGETEVENTS:
            transfer = _plan_events(call)
        case SyscallNumber.GETRANDOM:
            address, size, flags = call.arguments[:3]
            transfer = _split_buffers([(address, size)], call.number, (), (flags,))
        case _:
            transfer = None
    if transfer is None or count >= transfer.expected_count:
        return None
    return transfer


def _split_buffers(
    buffers: Buffers,
    number: int,
    leading: Sequence[int],
    trailing: Sequence[int] = (),
    limit: int = _MAX_RW_COUNT,
) -> Transfer:
    """Plan calls of `number(*leading, address, size, *trailing)` for up to `limit` bytes."""
    expected_count = min(limit, sum(size for _, size in buffers))

    def build_call(count: int) -> tuple[SystemCall, int]:
        offset, index = count, 0
        while offset >= buffers[index][1]:
            offset -= buffers[index][1]
            index += 1
        address, size = buffers[index]
        size = min(size - offset, expected_count - count)
        return SystemCall(number, (*leading, address + offset, size, *trailing)), size

    return Transfer(expected_count, build_call)


def _read_iovecs(tid: int, address: int, count: int) -> Buffers:
    """Read `count` iovec structs at `address` in thread `tid`."""
    size = _IOVEC.size * min(count & UINT32_MASK, _IOV_MAX)
    data = procfs.read_memory(tid, address, size)
    return list(_IOVEC.iter_unpack(data)) if len(data) == size else []


def _read_msghdr(tid: int, address: int) -> tuple[Buffers, int]:
    """Return the buffers and the msg_control pointer of the msghdr at `address`."""
    data = procfs.read_memory(tid, address, _MSGHDR.size)
    if len(data) < _MSGHDR.size:
        return [], 0
    iovecs, iovec_count, control, _ = _MSGHDR.unpack(data)
    return _read_iovecs(tid, iovecs, iovec_count), control


def _get_buffers(tid: int, call: SystemCall) -> Buffers:
    _, address, size = call.arguments[:3]
    if call.number in _V2_CALLS and call.arguments[5] & os.RWF_NOWAIT:
        return []
    if call.number in _VECTOR_READS + _VECTOR_WRITES:
        return _read_iovecs(tid, address, size)
    return [(address, size)]


def _plan_write(tid: int, call: SystemCall, count: int) -> Transfer | None:
    """Plan the remainder of a write `call` that returned `count`."""
    buffers, descriptor = _get_buffers(tid, call), Descriptor(tid, call.arguments[0])
    if count >= sum(size for _, size in buffers):
        return None
    match descriptor.get_type():
        case FileType.STREAM_SOCKET:
            return _split_send(buffers, descriptor, 0)
        case FileType.PIPE | FileType.TERMINAL | FileType.MEMORY_DEVICE:
            return _split_buffers(buffers, SyscallNumber.WRITE, (descriptor.number,))
    # Only a fatal signal interrupts a write to a regular file.
    return None


def _plan_read(tid: int, call: SystemCall, count: int) -> Transfer | None:
    """Plan the remainder of a read `call` that returned `count`."""
    buffers, descriptor = _get_buffers(tid, call), Descriptor(tid, call.arguments[0])
    if count >= sum(size for _, size in buffers):
        return None
    match descriptor.get_type():
        case FileType.MEMORY_DEVICE:
            limit = _MAX_RW_COUNT
        case FileType.STREAM_SOCKET:
            limit = descriptor.get_low_water_mark()
        case FileType.TERMINAL:
            limit = descriptor.get_terminal_minimum()
        case _:
            return None
    return _split_buffers(buffers, SyscallNumber.READ, (descriptor.number,), limit=limit)


def _get_message(tid: int, call: SystemCall) -> tuple[Buffers, int, int]:
    """Return the buffers, the msg_control pointer and the flags of a socket call."""
    if call.number in (SyscallNumber.SENDTO, SyscallNumber.RECVFROM):
        _, address, size, flags = call.arguments[:4]
        return [(address, size)], 0, flags
    return *_read_msghdr(tid, call.arguments[1]), call.arguments[2]


def _split_send(buffers: Buffers, descriptor: Descriptor, flags: int) -> Transfer:
    # The first part has connected and used up the zero-copy notification. A call that has made
    # progress raises no SIGPIPE.
    flags = flags & ~(socket.MSG_FASTOPEN | _MSG_ZEROCOPY) | socket.MSG_NOSIGNAL
    return _split_buffers(buffers, SyscallNumber.SENDTO, (descriptor.number,), (flags, 0, 0))


def _plan_send(tid: int, call: SystemCall) -> Transfer:
    # Ancillary data has gone with the first byte, and a datagram is never sent in part.
    buffers, _, flags = _get_message(tid, call)
    return _split_send(buffers, Descriptor(tid, call.arguments[0]), flags)


def _plan_receive(tid: int, call: SystemCall) -> Transfer | None:
    """Plan the remainder of a recvfrom or recvmsg `call` on a stream socket."""
    buffers, control, flags = _get_message(tid, call)
    descriptor = Descriptor(tid, call.arguments[0])
    # Ancillary data ends a receive early, and recvfrom would discard any that is still to come.
    if control or flags & (socket.MSG_DONTWAIT | socket.MSG_OOB | socket.MSG_ERRQUEUE):
        return None
    if descriptor.get_type() != FileType.STREAM_SOCKET:
        return None
    limit = _MAX_RW_COUNT if flags & socket.MSG_WAITALL else descriptor.get_low_water_mark()
    transfer = _split_buffers(
        buffers, SyscallNumber.RECVFROM, (descriptor.number,), (flags, 0, 0), limit
    )
    if flags & socket.MSG_PEEK:
        expected_count = transfer.expected_count
        return Transfer(expected_count, lambda _: (call, expected_count), is_cumulative=False)
    return transfer


def _plan_copy(tid: int, call: SystemCall) -> Transfer | None:
    """Plan the remainder of a sendfile, splice or copy_file_range `call`.

    The kernel has already advanced the offsets.
    """
    arguments = list(call.arguments)
    output_index, size_index = (0, 3) if call.number == SyscallNumber.SENDFILE else (2, 4)
    if Descriptor(tid, arguments[output_index]).get_type() == FileType.PIPE:
        # The call returns what fits into the pipe.
        return None
    if call.number == SyscallNumber.SPLICE:
        # The call returns once its input pipe is empty.
        arguments[5] |= os.SPLICE_F_NONBLOCK
    # A size of SIZE_MAX is negative here.
    expected_count = min(arguments[size_index] % (1 << 64), _MAX_RW_COUNT)

    def build_call(count: int) -> tuple[SystemCall, int]:
        arguments[size_index] = expected_count - count
        return SystemCall(call.number, tuple(arguments)), expected_count - count

    return Transfer(expected_count, build_call)


def _plan_messages(tid: int, call: SystemCall, count: int) -> Transfer | None:
    """Plan the remainder of a sendmmsg or recvmmsg `call` that returned `count`."""
    descriptor, vector, length, flags, timeout = call.arguments[:5]
    expected_count = length & UINT32_MASK
    if flags & (socket.MSG_DONTWAIT | _MSG_WAITFORONE):
        return None
    if call.number == SyscallNumber.SENDMMSG:
        expected_count = min(expected_count, _IOV_MAX)
        last = vector + (count - 1) * _MMSGHDR.size
        header = procfs.read_memory(tid, last, _MMSGHDR.size).ljust(_MMSGHDR.size, b"\0")
        # After a partial message on a stream socket, the next message would leave a gap.
        if _MMSGHDR.unpack(header)[0] < sum(size for _, size in _read_msghdr(tid, last)[0]):
            return None
    elif timeout and not any(procfs.read_memory(tid, timeout, _TIMESPEC_BYTES)):
        # recvmmsg stores the time that remains, and none does.
        return None

    def build_call(count: int) -> tuple[SystemCall, int]:
        remaining = expected_count - count
        arguments = (descriptor, vector + count * _MMSGHDR.size, remaining)
        return SystemCall(call.number, arguments), remaining

    return Transfer(expected_count, build_call)


def _plan_events(call: SystemCall) -> Transfer:
    """Plan the remainder of an io_getevents `call`."""
    context, minimum, maximum, events = call.arguments[:4]

    def build_call(count: int) -> tuple[SystemCall, int]:
        arguments = (context, minimum - count, maximum - count, events + count * _IO_EVENT_BYTES)
        return SystemCall(call.number, arguments), minimum - count

    return Transfer(minimum, build_call)
