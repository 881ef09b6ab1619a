"""The recorded command, which is forked early and executed once the samplers are ready."""

import errno
import os
import resource
import signal
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from proftools.record.options import LaunchError


class ChildProcess:
    """A forked process that waits for `release` before it executes `command`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.command = command
        self._is_reaped = self._is_running = False
        self.is_interrupted = False
        """Whether SIGINT terminated the process."""
        start_reader, self._start_writer = os.pipe()
        self._error_reader, error_writer = os.pipe()
        with warnings.catch_warnings():
            # The warning is about locks held by other threads, and the child takes none.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if self.pid == 0:
            self._exec_command(start_reader, error_writer, environment)
        os.close(start_reader)
        os.close(error_writer)
        self.inherited_rss = 0
        """An upper bound on the child's RSS in bytes before exec."""

    def _exec_command(
        self, start_reader: int, error_writer: int, environment: Mapping[str, str]
    ) -> NoReturn:
        """Wait for a byte on `start_reader`, then exec. Write any errno to `error_writer`."""
        try:
            os.close(self._start_writer)
            # Python ignores these two signals, and the command would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            if os.read(start_reader, 1):
                os.execvpe(self.command[0], list(self.command), environment)
        except (OSError, ValueError) as error:
            os.write(error_writer, bytes([getattr(error, "errno", None) or errno.EINVAL]))
        finally:
            os._exit(127)

    def release(self) -> None:
        """Let the child call exec, and wait for it to do so. Raise LaunchError if that fails."""
        self.inherited_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        try:
            os.write(self._start_writer, b"!")
        except BrokenPipeError:
            raise LaunchError(f"{self.command[0]} was killed before it started") from None
        if error_byte := os.read(self._error_reader, 1):
            raise _build_launch_error(self.command[0], error_byte[0])
        self._is_running = True

    def send_signal(self, signal_number: int) -> None:
        # A set-user-ID program may refuse our signals.
        with suppress(PermissionError, ProcessLookupError):
            os.kill(self.pid, signal_number)

    def wait(self) -> tuple[int, resource.struct_rusage]:
        """Reap the child. Return its exit status, as a shell reports it, and its rusage."""
        _, status, rusage = os.wait4(self.pid, 0)
        self._is_reaped = True
        code = os.waitstatus_to_exitcode(status)
        self.is_interrupted = code == -signal.SIGINT
        return (128 - code if code < 0 else code), rusage

    def close(self) -> None:
        """Close the pipes and reap the child. A running command is allowed to finish."""
        os.close(self._start_writer)
        os.close(self._error_reader)
        if not self._is_reaped:
            if not self._is_running:
                self.send_signal(signal.SIGKILL)
            with suppress(ChildProcessError):
                self.wait()


def _build_launch_error(program: str, code: int) -> LaunchError:
    """Build the error for an exec of `program` that failed with errno `code`."""
    reason, advice = os.strerror(code), "check that it is an executable file"
    if code == errno.ENOEXEC:
        advice = "a script needs a #! line"
    elif code == errno.ENOENT and not os.path.isfile(program):
        advice = "check the name"
    elif code == errno.ENOENT:
        advice = (
            "install the interpreter that it specifies" if "/" in program else f"try ./{program}"
        )
    status = 127 if code == errno.ENOENT else 126
    return LaunchError(f"cannot run {program}: {reason}; {advice}", status)
