"""Shared test helpers: running commands, requiring programs, and reading and writing profiles."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from proftools import Profile
from proftools.cli import main
from proftools.cli.registry import COMMANDS
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
TIMEOUT_SECONDS = 300
SUBCOMMAND_BY_NAME = frozendict({command.name: key for key, command in COMMANDS.items()})
_STDOUT_DESCRIPTOR = 1

# conftest.py sets `is_unit` before each test. A unit test is one that `make test-unit` selects.
current_test = SimpleNamespace(is_unit=False)


def build_command(name, *args):
    """Return the argv that runs the command `name` with `args`."""
    return [sys.executable, str(ROOT / "bin" / name), *map(str, args)]


def run_command(name, *args, stdin=b"", status=0, **popen):
    """Run the command `name`, assert its exit `status`, and return a CompletedProcess of bytes.

    A unit test runs it in this process, unless `popen` has a keyword other than `cwd`.
    """
    if current_test.is_unit and name in SUBCOMMAND_BY_NAME and popen.keys() <= {"cwd"}:
        result = _run_in_process(name, list(map(str, args)), stdin, popen.get("cwd", "."))
    else:
        argv = build_command(name, *args)
        result = subprocess.run(
            argv, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS, **popen
        )
    assert b"Traceback" not in result.stderr, result.stderr.decode()
    assert result.returncode == status, result.stderr.decode()
    return result


def _run_in_process(name, argv, stdin, working_directory):
    """Run the command `name` with `stdin` in a pipe, and capture both of its output streams."""
    read_end, write_end = os.pipe()
    threading.Thread(target=_feed_pipe, args=(write_end, stdin), daemon=True).start()
    with ExitStack() as cleanup:
        cleanup.enter_context(mock.patch("sys.stdin", cleanup.enter_context(open(read_end))))
        cleanup.enter_context(chdir(working_directory))
        stderr = cleanup.enter_context(redirect_stderr(io.StringIO()))
        stdout = cleanup.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
        cleanup.enter_context(redirect_stdout(stdout))
        # The commands write their data to the descriptor, not to `sys.stdout`.
        saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
        cleanup.callback(os.close, saved_descriptor)
        cleanup.callback(os.dup2, saved_descriptor, _STDOUT_DESCRIPTOR)
        os.dup2(stdout.fileno(), _STDOUT_DESCRIPTOR)
        try:
            status = main.run_command(SUBCOMMAND_BY_NAME[name], argv)
        except SystemExit as exit_request:
            status = exit_request.code
        stdout.seek(0)
        messages = stderr.getvalue().encode(errors="backslashreplace")
        return subprocess.CompletedProcess([name, *argv], status, stdout.buffer.read(), messages)


def _feed_pipe(descriptor, data):
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def run_expecting_error(name, *args, status=1, **keywords):
    """Assert that the command `name` fails with one error line and no output. Return the line."""
    result = run_command(name, *args, status=status, **keywords)
    lines = [line for line in result.stderr.decode().splitlines() if ": note: " not in line]
    assert result.stdout == b""
    assert len(lines) == 1, lines
    return lines[0]


def run_top_json(*args, **keywords):
    """Return the parsed output of `prof-top --json` with `args`."""
    return json.loads(run_command("prof-top", "--json", *args, **keywords).stdout)


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Poll until `condition()` is true, and fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.01)


def skip_or_fail(reason):
    """Skip the test for a missing capability, or fail it in CI, which must have them all."""
    if os.environ.get("PROFTOOLS_REQUIRE_CAPABILITIES"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_programs(*programs):
    """Return the path of the first of `programs`. Call `skip_or_fail` if any is missing."""
    if current_test.is_unit:
        pytest.fail(f"a unit test requires {', '.join(programs)}; move it to tests/integration/")
    for program in programs:
        if not shutil.which(program):
            skip_or_fail(f"{program} is not installed")
    return shutil.which(programs[0])


def record_with_perf(directory, *args, piped=False, cached=False):
    """Record a command that the test starts, and return the path of its complete perf.data.

    `piped` selects the format that perf writes to a pipe, and `cached` fills the build-id cache.
    """
    path = Path(directory) / "perf.data"
    # A buffer that holds the whole run loses nothing, however long perf has to wait for a CPU.
    buffer_size = "32M" if any("dwarf" in str(argument) for argument in args) else "4M"
    for buffer_flags in (["-m", buffer_size], []):
        argv = [require_programs("perf"), "record", *buffer_flags, "-o", "-" if piped else path]
        if not cached:
            argv.append("-N")
        result = subprocess.run(
            [*argv, *args], capture_output=True, cwd=directory, timeout=TIMEOUT_SECONDS
        )
        if not result.returncode:
            break
    if result.returncode and (
        b"perf_event_paranoid" in result.stderr or b"ermission" in result.stderr
    ):
        skip_or_fail("this user may not call perf_event_open")
    assert result.returncode == 0, result.stderr.decode()
    if b" lost " in result.stderr:
        skip_or_fail("perf lost records in the small buffer that this user may have")
    if piped:
        path.write_bytes(result.stdout)
    return path


_recordings = {}


def record_once(request, record):
    """Return `record(directory)`, cached for the module and parameter of the fixture `request`."""
    key = request.module, request.fixturename, getattr(request, "param", None)
    if key not in _recordings:
        _recordings[key] = record(request.getfixturevalue("tmp_path_factory").mktemp("recording"))
    return _recordings[key]


def read_from_bytes(data, format=None, **options):
    """Read a profile from `data`, which is text or bytes, with the `ReadOptions` in `options`."""
    data = data.encode() if isinstance(data, str) else data
    return read_profile(io.BytesIO(data), format, ReadOptions(**options))


def _wrap_profile(profile):
    return profile if isinstance(profile, Profile) else Profile(profile)


def write_to_bytes(profile, to, *thresholds, **options):
    out = io.BytesIO()
    _wrap_profile(profile).write(out, to, *thresholds, **options)
    return out.getvalue()


def save_to_path(profile, path, to=None, *thresholds, **options):
    """Save `profile` at `path`, and return the writer's notes."""
    return _wrap_profile(profile).save(path, to, *thresholds, **options)


def parse_folded(data):
    lines = data.decode().split("\n")[:-1]
    return {stack: float(weight) for stack, _, weight in (line.rpartition(" ") for line in lines)}


def get_folded_stacks(profile, *thresholds, **options):
    """Return `profile` as {folded stack: weight}."""
    return parse_folded(write_to_bytes(profile, "folded", *thresholds, **options))


def check_case(path):
    """Assert that the commands give the results in the NAME.expected.json at `path`."""
    case, directory = json.loads(path.read_text()), path.parent
    if "refused" in case:
        assert case["refused"] in run_expecting_error("prof-top", *case["args"], cwd=directory)
        return
    tolerance = case.get("tolerance", 0)
    top = run_top_json(*case["args"], cwd=directory)
    if "total" in case:
        assert top["total"] == pytest.approx(case["total"], abs=tolerance)
    for name, expected_values in case.get("functions", {}).items():
        (row,) = (row for row in top["functions"] if row["name"] == name)
        assert {key: row[key] for key in expected_values} == pytest.approx(
            expected_values, abs=tolerance
        )
    if "stacks" in case:
        stacks = parse_folded(run_command("prof-fold", *case["args"], cwd=directory).stdout)
        assert stacks == pytest.approx(case["stacks"], abs=tolerance)
        assert top["total"] == pytest.approx(sum(stacks.values()))
