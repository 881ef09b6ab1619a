"""Invocation of binutils or LLVM tools."""

import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO

from proftools import limits
from proftools.errors import UnsupportedError
from proftools.model.names import decode_name


class _BackgroundProcess:
    """A program that receives its input in parts, without blocking the caller.

    Raises OSError if `argv` cannot be executed. The process is killed if this object is discarded.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        # Disable translated output, and downloads of debug files that the user did not request.
        environment = {**os.environ, "LC_ALL": "C", "DEBUGINFOD_URLS": ""}
        # LLVM reads options from this variable, and some of them change the output format.
        environment.pop("LLVM_ADDR2LINE_OPTS", None)
        with ExitStack() as cleanup:
            # addr2line flushes after each address, which would wake the reader of a pipe as often.
            self._stdout = cleanup.enter_context(tempfile.TemporaryFile())
            self._stderr = cleanup.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=self._stdout,
                stderr=self._stderr,
                env=environment,
            )
            self._input: SimpleQueue[bytes | None] = SimpleQueue()
            arguments = self._input, self._process.stdin
            threading.Thread(target=_write_input, args=arguments, daemon=True).start()
            cleanup.callback(self._process.wait)
            cleanup.callback(self._process.kill)
            cleanup.callback(self._input.put, None)
            self._close = weakref.finalize(self, cleanup.pop_all().close)

    def write(self, text: str) -> None:
        """Append `text` to the program's standard input."""
        self._input.put(text.encode())

    def finish(self) -> str:
        """End the input and return the output. Raise SubprocessError with a reason on failure."""
        self._input.put(None)
        timeout = limits.BINUTILS_TIMEOUT_SECONDS
        try:
            status = self._process.wait(timeout)
            stream = self._stderr if status else self._stdout
            stream.seek(0)
            text = decode_name(stream.read())
        except subprocess.TimeoutExpired:
            raise subprocess.SubprocessError(f"timeout after {timeout} s") from None
        finally:
            self._close()
        if status:
            raise subprocess.SubprocessError(text.strip().partition("\n")[0] or f"status {status}")
        return text


def _write_input(parts: SimpleQueue[bytes | None], pipe: IO[bytes]) -> None:
    """Write `parts` to `pipe` until one is None, or the reading process has exited."""
    with suppress(OSError), pipe:
        for part in iter(parts.get, None):
            pipe.write(part)
            pipe.flush()


class BinutilsRun:
    """A run of the first of `programs` that is installed and succeeds with `arguments`."""

    def __init__(self, programs: Sequence[str], arguments: Sequence[str]) -> None:
        self._remaining_programs, self._arguments = filter(shutil.which, programs), arguments
        self._input_parts: list[str] = []
        gnu_program = programs[0].removeprefix("llvm-")
        self._failure = f"{gnu_program} is not installed; install binutils"
        self._start_next_program()

    def write(self, text: str) -> None:
        """Append `text` to the program's standard input."""
        self._input_parts.append(text)
        if self._process:
            self._process.write(text)

    def finish(self) -> str:
        """Return the output, or raise UnsupportedError with the last program's failure."""
        while self._process:
            try:
                return self._process.finish()
            except subprocess.SubprocessError as error:
                self._failure = f"{self._program} failed ({error})"
                self._start_next_program()
        raise UnsupportedError(self._failure)

    def _start_next_program(self) -> None:
        self._process: _BackgroundProcess | None = None
        for program in self._remaining_programs:
            try:
                self._program, self._process = (
                    program,
                    _BackgroundProcess([program, *self._arguments]),
                )
            except OSError as error:
                self._failure = f"{program} failed ({error.strerror})"
            else:
                self._process.write("".join(self._input_parts))
                return


def run_binutils_program(programs: Sequence[str], arguments: Sequence[str]) -> str:
    """Return the output of the first of `programs` that is installed and succeeds.

    Raise UnsupportedError with the last failure if none does.
    """
    return BinutilsRun(programs, arguments).finish()
