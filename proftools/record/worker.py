"""A thread that is joined at the kernel level, because its exit detaches its tracees."""

import errno
import os
import threading
import time
from collections.abc import Callable


class WorkerThread:
    """A daemon thread that starts `function` at once and stores its exception."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="proftools sampler", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from error

    def _run(self) -> None:
        try:
            self._function()
        except BaseException as error:
            self._error = error

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def wait(self, timeout: float) -> bool:
        """Wait for at most `timeout` seconds, and return whether the thread has ended."""
        self._thread.join(timeout)
        return not self.is_alive

    def join(self) -> None:
        """Wait until the kernel has removed the thread, and re-raise its exception."""
        self._thread.join()
        while os.path.exists(f"/proc/self/task/{self._thread.native_id}"):
            time.sleep(0.0002)
        if self._error:
            raise self._error
