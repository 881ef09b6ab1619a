"""Ending a command on a signal: clean up first, then die of that signal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import NoReturn
lazy import threading

_CLEANUP_TIMEOUT_SECONDS = 30
_RESEND_DELAY_SECONDS = 0.01


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP, so that they unwind the stack as SIGINT does."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise Terminated on SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    with ExitStack() as restore:
        if sys.platform != "win32":
            restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = _resend_discarded_signal
            for signal_number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(signal_number) == signal.SIG_DFL:
                    signal.signal(signal_number, _raise_terminated)
                    restore.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def _get_signal_number(interrupt: KeyboardInterrupt) -> int:
    return interrupt.signal_number if isinstance(interrupt, Terminated) else signal.SIGINT


def _resend_discarded_signal(unraisable: sys.UnraisableHookArgs) -> None:
    """Send a signal again if its exception was raised in a finalizer, where Python discards it."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        arguments = (threading.main_thread().ident, _get_signal_number(unraisable.exc_value))
        threading.Timer(_RESEND_DELAY_SECONDS, signal.pthread_kill, arguments).start()
    else:
        sys.__unraisablehook__(unraisable)


def _raise_terminated(signal_number: int, _frame: FrameType | None) -> None:
    # timeout(1) signals both the process and its group. The repeat must not abort the cleanup.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        # The default action of SIGALRM ends a cleanup that blocks.
        signal.alarm(_CLEANUP_TIMEOUT_SECONDS)
        raise Terminated(signal_number)


def exit_by_signal(interrupt: KeyboardInterrupt) -> NoReturn:
    """Die of the signal that caused `interrupt`. A shell leaves a loop only in that case."""
    signal_number = _get_signal_number(interrupt)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    sys.exit(128 + signal_number)
