"""Stopping running threads briefly with ptrace, to read their registers.

A thread is traced only from the request to its release. Between samples its signals, job control
and children work as they always do. The kernel ties a tracee to one thread of ours, and detaches
it when that thread ends, so a Tracer must be used by a single thread that calls `drain` last.

A stop must not change the result of a system call. A call that it failed with EINTR is restarted,
and one that it ended with a short count is completed (see `transfers`).
"""

import ctypes
import errno
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from proftools.record.linux import procfs, syscalls
from proftools.record.polling.syscall_restart import (
    ERESTARTNOHAND,
    USER_REGISTERS,
    Registers,
    SyscallNumber,
    ThreadState,
)
from proftools.record.polling.transfers import Transfer, find_transfer

_GETREGS, _SETREGS, _DETACH, _SYSCALL = 12, 13, 17, 24
_SEIZE, _INTERRUPT = 0x4206, 0x4207
_O_TRACESYSGOOD = 1
_INTERRUPT_STOP, _SYSCALL_STOP = 128 << 8 | signal.SIGTRAP, 128 | signal.SIGTRAP
_WALL = 0x40000000
_STALE_NANOSECONDS = 100_000_000
_DRAIN_POLL_SECONDS = 0.005
_CANCEL_TIMEOUT_SECONDS = 1
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)

type StopHandler = Callable[[int, Registers], None]


@dataclass
class _Continuation:
    """The progress of a transfer whose remainder a thread is executing."""

    transfer: Transfer
    original: ThreadState
    count: int
    requested_count: int = 0


@dataclass
class _Tracee:
    pid: int
    interrupt_time: int
    continuation: _Continuation | None = None
    is_reconnecting: bool = False
    """Whether the thread is repeating a connect call that a stop interrupted."""

    @property
    def is_in_call(self) -> bool:
        return self.continuation is not None or self.is_reconnecting


def _call_ptrace(request: int, tid: int, data: int = 0) -> None:
    syscalls.invoke_syscall(syscalls.PTRACE, request, tid, 0, data)


class Tracer:
    """Stops threads on request, and detaches from each once its system call is unaffected."""

    def __init__(self) -> None:
        self._tracees: dict[int, _Tracee] = {}
        self._buffer = ctypes.create_string_buffer(USER_REGISTERS.size)
        self._is_draining = self._is_cancelled = False

    @property
    def has_tracees(self) -> bool:
        return bool(self._tracees)

    def is_completing_call(self, tid: int) -> bool:
        return tid in self._tracees and self._tracees[tid].is_in_call

    def request_stop(self, pid: int, tid: int) -> None:
        """Make thread `tid` of process `pid` stop soon. Raises OSError if it may not be traced."""
        if tid not in self._tracees:
            _call_ptrace(_SEIZE, tid, _O_TRACESYSGOOD)
            self._tracees[tid] = _Tracee(pid, time.monotonic_ns())
            with suppress(ProcessLookupError):
                _call_ptrace(_INTERRUPT, tid)

    def collect_stops(self, on_stop: StopHandler) -> None:
        """Call `on_stop` for each thread that has stopped by now, and resume the thread."""
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL
        for tid, tracee in list(self._tracees.items()):
            try:
                change = os.waitid(os.P_PID, tid, flags)
            except ChildProcessError:
                del self._tracees[tid]
                if tid != tracee.pid:
                    # A thread that calls exec takes over the id of its process.
                    self._tracees.setdefault(tracee.pid, _Tracee(tracee.pid, tracee.interrupt_time))
                continue
            if change is None or change.si_code == os.CLD_STOPPED:
                if time.monotonic_ns() - tracee.interrupt_time > _STALE_NANOSECONDS:
                    self._check_stale_tracee(tid, tracee)
            elif change.si_code == os.CLD_TRAPPED:
                # A thread that is killed meanwhile stays in the table, to be reaped.
                with suppress(ProcessLookupError):
                    self._handle_stop(tid, tracee, change.si_status, on_stop)
            else:
                self._reap_tracee(tracee.pid, tid)

    def wait_for_stop(self, seconds: float) -> None:
        """Sleep for at most `seconds`, until a thread stops. SIGCHLD must be blocked."""
        signal.sigtimedwait([signal.SIGCHLD], seconds)

    def drain(self, cancel: threading.Event) -> None:
        """Release every tracee once its call has returned, or early if `cancel` is set."""
        self._is_draining = True
        while self._tracees and not cancel.is_set():
            self.wait_for_stop(_DRAIN_POLL_SECONDS)
            self.collect_stops(lambda *_: None)
        self._is_cancelled = True
        for tid in list(self._tracees):
            self._interrupt_tracee(tid)
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        while self._tracees and time.monotonic() < deadline:
            self.wait_for_stop(_DRAIN_POLL_SECONDS)
            self.collect_stops(lambda *_: None)

    def _check_stale_tracee(self, tid: int, tracee: _Tracee) -> None:
        """Drop or interrupt again a `tracee` that has not stopped in time."""
        tracee.interrupt_time = time.monotonic_ns()
        stat = procfs.read_stat(tracee.pid, tid)
        if self._is_draining and stat and stat.state == "Z" and not stat.has_exited:
            # A main thread that has exited never stops, and is reported only after the others.
            del self._tracees[tid]
        elif not tracee.is_in_call or procfs.read_status(tid).get("TracerPid") == "0":
            # After another thread's exec, the id belongs to a thread that we do not trace.
            self._interrupt_tracee(tid)

    def _interrupt_tracee(self, tid: int) -> None:
        try:
            _call_ptrace(_INTERRUPT, tid)
        except ProcessLookupError:
            del self._tracees[tid]

    def _handle_stop(self, tid: int, tracee: _Tracee, status: int, on_stop: StopHandler) -> None:
        """Handle a stop of `tid` with wait `status`: call `on_stop`, then detach or resume."""
        syscalls.invoke_syscall(syscalls.PTRACE, _GETREGS, tid, 0, self._buffer)
        state = ThreadState(USER_REGISTERS.unpack(self._buffer))
        signal_number = status if status <= signal.SIGRTMAX else 0
        if status == _SYSCALL_STOP and state.is_entering_call:
            _call_ptrace(_SYSCALL, tid)
            if self._is_cancelled:
                _call_ptrace(_INTERRUPT, tid)
            return
        # Without a tracer, the kernel discards an ignored signal before it can interrupt a call.
        is_spurious = status in (_INTERRUPT_STOP, _SYSCALL_STOP) or (
            signal_number != 0 and _is_signal_ignored(tid, signal_number)
        )
        may_continue = is_spurious and not self._is_cancelled
        was_in_call = tracee.is_in_call
        if tracee.continuation:
            is_done = self._advance_transfer(tid, tracee.continuation, state, status, may_continue)
        else:
            is_done = self._repair_call(tid, tracee, state, status, may_continue)
        if is_done or not was_in_call:
            on_stop(tid, state.get_dwarf_registers())
        if is_done:
            _call_ptrace(_DETACH, tid, signal_number)
            del self._tracees[tid]
        else:
            _call_ptrace(_SYSCALL, tid, signal_number)

    def _repair_call(
        self, tid: int, tracee: _Tracee, state: ThreadState, status: int, may_continue: bool
    ) -> bool:
        """Undo the effect of a stop on the current call. Return whether `tid` can be detached."""
        is_group_stop = status > _SYSCALL_STOP and status != _INTERRUPT_STOP
        if state.is_interrupted and not is_group_stop:
            if state.result == -errno.EINTR:
                self._set_registers(tid, state.with_result(-ERESTARTNOHAND))
                tracee.is_reconnecting = state.call.number == SyscallNumber.CONNECT
            if tracee.is_reconnecting and may_continue:
                return False
        elif tracee.is_reconnecting:
            # A connect call that times out fails with EINPROGRESS, a repeated one with EALREADY.
            if state.result == -errno.EALREADY:
                self._set_registers(tid, state.with_result(-errno.EINPROGRESS))
        elif may_continue and (transfer := find_transfer(tid, state.call, state.result)):
            tracee.continuation = _Continuation(transfer, state, state.result)
            self._start_next_call(tid, tracee.continuation)
            return False
        return True

    def _advance_transfer(
        self, tid: int, progress: _Continuation, state: ThreadState, status: int, may_continue: bool
    ) -> bool:
        """Handle a stop during a continuation. Return whether the original call has returned."""
        if status == _SYSCALL_STOP and not state.is_interrupted:
            if state.result > 0:
                base = progress.count if progress.transfer.is_cumulative else 0
                progress.count = base + state.result
            if state.result <= 0 or progress.count >= progress.transfer.expected_count:
                may_continue = False
            elif state.result < progress.requested_count and not _has_pending_signal(tid):
                # End of file, a timeout, an error, or a full buffer in non-blocking mode.
                may_continue = False
        # A pending signal stops the thread again before it enters the next call.
        if may_continue:
            self._start_next_call(tid, progress)
        else:
            self._set_registers(tid, progress.original.with_result(progress.count))
        return not may_continue

    def _start_next_call(self, tid: int, progress: _Continuation) -> None:
        call, progress.requested_count = progress.transfer.build_call(progress.count)
        self._set_registers(tid, progress.original.with_next_call(call))

    def _set_registers(self, tid: int, state: ThreadState) -> None:
        USER_REGISTERS.pack_into(self._buffer, 0, *state.registers)
        syscalls.invoke_syscall(syscalls.PTRACE, _SETREGS, tid, 0, self._buffer)

    def _reap_tracee(self, pid: int, tid: int) -> None:
        """Wait for the exited thread `tid` of process `pid`, so that its parent is notified."""
        del self._tracees[tid]
        stat = procfs.read_stat(pid)
        is_our_child = tid == pid and stat is not None and stat.parent_pid == os.getpid()
        if not is_our_child:
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, tid, os.WEXITED | os.WNOHANG | _WALL)


def _read_signal_masks(tid: int, *names: str) -> list[int]:
    status = procfs.read_status(tid)
    return [int(status.get(name, "0"), 16) for name in names]


def _is_signal_ignored(tid: int, number: int) -> bool:
    ignored, caught = _read_signal_masks(tid, "SigIgn", "SigCgt")
    bit = 1 << number - 1
    return bool(ignored & bit) or (number in _IGNORED_BY_DEFAULT and not caught & bit)


def _has_pending_signal(tid: int) -> bool:
    private, shared, blocked = _read_signal_masks(tid, "SigPnd", "ShdPnd", "SigBlk")
    return bool((private | shared) & ~blocked)


def check_tracing(tid: int) -> None:
    """Raise OSError unless thread `tid` may be traced. Call it in a thread that then ends."""
    _call_ptrace(_SEIZE, tid)
