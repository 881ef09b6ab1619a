"""System calls that are still being completed under ptrace when a recording ends.

Detaching would return a short count to the program, so the tracer's thread outlives the recording
until those calls return. The profile does not wait for it.
"""

import atexit
import threading

from proftools.record.worker import WorkerThread

_POLL_SECONDS = 0.02
_workers: list[tuple[WorkerThread, threading.Event]] = []


def register_worker(worker: WorkerThread, cancel: threading.Event) -> None:
    """Keep `worker` until it ends. Setting `cancel` must make it release its tracees."""
    _workers[:] = [entry for entry in _workers if entry[0].is_alive]
    _workers.append((worker, cancel))


def has_pending_calls() -> bool:
    return any(worker.is_alive for worker, _ in _workers)


def cancel_pending_calls() -> None:
    """Make each call return its count so far, as it would after a signal."""
    for _, cancel in _workers:
        cancel.set()


@atexit.register
def wait_for_pending_calls() -> None:
    """Wait until every call has returned. KeyboardInterrupt cancels them."""
    while _workers:
        try:
            if _workers[-1][0].wait(_POLL_SECONDS):
                _workers.pop()
        except KeyboardInterrupt:
            cancel_pending_calls()
