"""The reasons for which a thread is off the CPU, and the leaf frames that state them."""

from enum import StrEnum

from proftools.model.frames import WAITING, Frame

IDLE_THREADS = Frame("[idle threads]", kind="waiting")
"""In a comparison, the leaf of the waits of threads that never ran."""


class WaitReason(StrEnum):
    """What an off-CPU thread waits for."""

    LOCK = "lock"
    """A mutex, a condition variable, a semaphore or a file lock."""
    SLEEP = "sleep"
    DISK = "disk"
    PIPE_OR_SOCKET = "pipe or socket"
    TERMINAL = "terminal"
    CHILD = "child"
    """The exit of a child process or of a joined thread."""
    CPU = "CPU"
    """The thread is runnable."""
    OTHER = "other"


def make_wait_frame(reason: WaitReason) -> Frame:
    """Return the leaf frame of a sample that waits for `reason`, such as `[waiting: lock]`."""
    if reason == WaitReason.OTHER:
        return WAITING
    return Frame(f"[waiting: {reason}]", kind="waiting")


_REASON_BY_NAME = frozendict({make_wait_frame(reason).name: reason for reason in WaitReason})


def get_wait_reason(frame: Frame) -> WaitReason | None:
    """Return the reason that `frame` states, or None if it does not mark a wait."""
    if frame.kind == "waiting":
        # A comparison puts the function first, as in `fetch [waiting: sleep]`.
        return _REASON_BY_NAME.get("[" + frame.name.rpartition("[")[2], WaitReason.OTHER)
    # Folded text and other programs' formats keep the name of a frame, but not its kind.
    return _REASON_BY_NAME.get(frame.name)
