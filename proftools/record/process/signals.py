"""Signal handling in which each signal reaches the command once and loses no samples."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from proftools.record.linux import procfs
from proftools.record.process.child import ChildProcess

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
FORWARDED_SIGNALS = tuple(getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name))


@contextmanager
def catch_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` with the number of each of FORWARDED_SIGNALS, except ignored ones."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in FORWARDED_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    previous_handler = signal.signal(number, lambda number, _: handler(number))
                    restore.callback(signal.signal, number, previous_handler)
        yield


@contextmanager
def block_sigchld() -> Iterator[None]:
    """Block SIGCHLD for the tracer to wait on, and keep exit statuses if it was ignored."""
    with ExitStack() as restore:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            restore.callback(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
        restore.enter_context(block_signals(signal.SIGCHLD))
        yield


@contextmanager
def block_signals(*signal_numbers: int) -> Iterator[None]:
    """Block `signal_numbers` in this thread and in the threads that it starts meanwhile."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal_numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def deliver_pending_signals(*signal_numbers: int) -> None:
    """Unblock `signal_numbers` briefly, so that pending ones are delivered."""
    signal.pthread_sigmask(
        signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, signal_numbers)
    )


class SignalForwarder:
    """Forwards to `child` the signals that were sent to the recorder alone.

    Ctrl-C and `kill -- -GROUP` reach the command directly, and many programs skip their cleanup on
    a second signal. The kernel does not report whether a signal was sent to the process group, so
    an idle sentinel process in the group blocks the signals and keeps them pending.
    """

    def __init__(self, child: ChildProcess) -> None:
        self._child = child
        self._sentinel: tuple[int, int] | None = None
        self._spawn_sentinel()

    @property
    def helper_pids(self) -> list[int]:
        """The id of the sentinel process, if there is one."""
        return [self._sentinel[0]] if self._sentinel else []

    def forward_signals(self, caught: deque[int]) -> None:
        """Empty the queue `caught`, and forward each signal that the child has not received."""
        if not caught:
            return
        signal_numbers = [caught.popleft() for _ in range(len(caught))]
        pending_mask = 0
        if self._sentinel and os.getpgid(self._child.pid) == os.getpgrp():
            pending_mask = int(procfs.read_status(self._sentinel[0]).get("ShdPnd", "0"), 16)
        if pending_mask:
            self.close()
            self._spawn_sentinel()
        for number in signal_numbers:
            if not pending_mask >> (number - 1) & 1:
                self._child.send_signal(number)

    def _spawn_sentinel(self) -> None:
        """Start an idle process in this process group, with FORWARDED_SIGNALS blocked."""
        # The sentinel reads a pipe, so it exits however the recorder terminates.
        read_end, write_end = os.pipe()
        file_actions = [
            (os.POSIX_SPAWN_DUP2, read_end, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        ]
        # Minimal containers have no cat.
        for argv in (["cat"], [sys.executable, "-IS", "-c", "import os; os.read(0, 1)"]):
            with suppress(OSError, ValueError):
                pid = os.posix_spawnp(
                    argv[0], argv, {}, file_actions=file_actions, setsigmask=FORWARDED_SIGNALS
                )
                self._sentinel = pid, write_end
                break
        else:
            os.close(write_end)
        os.close(read_end)

    def close(self) -> None:
        if self._sentinel:
            (pid, write_end), self._sentinel = self._sentinel, None
            os.close(write_end)
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
