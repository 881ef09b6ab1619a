"""The fallback that runs `perf script` on recordings that only perf can decode."""

import os
import shutil
import subprocess
import tempfile
from typing import BinaryIO, cast

from proftools.errors import InputError, UnsupportedError
from proftools.model.names import decode_name
from proftools.model.profile import ProfileData
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.perf_script.reader import read_perf_script

_MAX_STDERR_BYTES = 300


def read_with_perf_script(
    input_name: str, content: str, recording: str | BinaryIO, options: ReadOptions
) -> ProfileData:
    """Run `perf script` on `recording`, and parse its output.

    `recording` is a path, or a file positioned at the start of a recording in pipe format.
    `content` describes what made perf necessary, such as "LBR call stacks", for messages.
    """
    perf_path = shutil.which("perf")
    if perf_path is None:
        raise UnsupportedError(
            f"{input_name} contains {content}, which only perf decodes; install perf, "
            "or read the output of perf script from the machine that recorded it"
        )
    stdin: int | BinaryIO
    if isinstance(recording, str):
        argv, stdin = _build_argv(perf_path, recording, options), subprocess.DEVNULL
    else:
        argv, stdin = _build_argv(perf_path, "-", options), recording
    environment = dict(os.environ)
    if not options.debuginfod:
        # perf and its addr2line would otherwise query the servers on their own.
        environment["DEBUGINFOD_URLS"] = ""
    result: ProfileData | InputError
    with tempfile.TemporaryFile() as stderr:
        with subprocess.Popen(
            argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, env=environment
        ) as process:
            try:
                stdout = cast(BinaryIO, process.stdout)
                text = InputStream(stdout, input_name, progress=options.progress)
                result = read_perf_script(text, options)
            except BaseException as error:
                process.kill()
                if not isinstance(error, InputError):
                    raise
                result = error
        stderr.seek(0)
        stderr_text = " ".join(decode_name(stderr.read(_MAX_STDERR_BYTES)).split())
    if isinstance(result, InputError) and not stderr_text:
        raise result
    # If perf cannot unwind another architecture, it warns and continues without user frames.
    if isinstance(result, InputError) or process.returncode or "not supported" in stderr_text:
        reason = stderr_text or f"exit status {process.returncode}"
        raise InputError(
            f"{input_name} contains {content}, and perf script failed on it ({reason}); "
            "run perf script on the machine that recorded it"
        )
    notes = [f"read through perf script, because it contains {content}"]
    if options.symbol_dirs:
        notes.append("perf script does not search --symbol-dir for symbols; use --sysroot")
    if stderr_text:
        notes.append(f"perf script reported: {stderr_text}")
    return result.with_notes(*notes)


def _build_argv(perf_path: str, input_path: str, options: ReadOptions) -> list[str]:
    """Return the `perf script` command that reads `input_path` with `options`."""
    argv = [perf_path, "script", f"--input={input_path}", "--header", "--ns", "--show-lost-events"]
    if options.sysroot:
        argv.append(f"--symfs={options.sysroot}")
    if options.lines:
        argv += ["--fields=+srcline", "--full-source-path"]
    if options.inline is False:
        argv.append("--no-inline")
    return argv
