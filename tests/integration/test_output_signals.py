"""Output files survive signals, redirections and a broken standard error."""

import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.helpers.commands import (
    DATA,
    ROOT,
    build_command,
    wait_until,
)

STACKS = b"main;parse 3\nmain;render 1\n"
SYSCAP = DATA / "syscap" / "3.46-demo.syscap"
PERF_TEXT = DATA / "text" / "crlf.perf.txt"


@pytest.fixture(autouse=True)
def create_inputs(temporary_working_directory):
    Path("a.folded").write_bytes(STACKS)


@pytest.mark.parametrize("redirection", [">>", ">"])
@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "link"])
def test_output_to_descriptor_path_keeps_log(path, redirection):
    os.symlink("/dev/stdout", "link")
    script = f'{{ echo first; "$@"; echo last; }} {redirection} log'
    subprocess.run(["sh", "-c", script, "sh", *build_command("prof-fold", "a.folded", "-o", path)])
    assert Path("log").read_bytes() == b"first\n" + STACKS + b"last\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_while_writing_removes_temporary_file_and_kills_command(signal_number):
    # A trend chart opens its output before it reads its inputs.
    argv = build_command("prof-chart", "--kind=trend", "a.folded", "-", "-o", "out.svg")
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until(lambda: list(Path().glob(".proftools-*")))
        process.send_signal(signal_number)
        assert process.wait(120) == -signal_number
        assert b"Traceback" not in process.stderr.read()
    assert os.listdir() == ["a.folded"]


def test_sigterm_during_merge_removes_temporary_directories(tmp_path):
    Path("tmp").mkdir()
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add(SYSCAP, "capture")
    argv = build_command("prof-convert", "a.tar.gz", "--merge", "-o", "out.folded")
    with subprocess.Popen(argv, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")}) as process:
        wait_until(lambda: list(Path("tmp").glob("*/*/*")))
        process.terminate()
        assert process.wait(120) == -signal.SIGTERM
    assert os.listdir("tmp") == []


def test_signal_in_finalizer_still_terminates():
    code = """
import signal, time
from proftools.cli.termination import Terminated, exit_by_signal, raise_on_termination

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

try:
    with raise_on_termination():
        Finalized()
        time.sleep(20)
except Terminated as interrupt:
    exit_by_signal(interrupt)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=ROOT)
    assert (result.returncode, result.stderr) == (-signal.SIGTERM, b"")


def test_broken_stderr_changes_neither_output_nor_status():
    read_end, write_end = os.pipe()
    os.close(read_end)
    Path("b.folded").write_bytes(b"main;parse 3000\n")
    with open(write_end, "wb") as stderr:
        for expected_status, argv in (
            (0, ["prof-fold", PERF_TEXT, "-o", "out.folded"]),
            (3, ["prof-diff", "a.folded", "b.folded", "--fail-over=10", "-o", "out.txt"]),
            (1, ["prof-fold", "missing"]),
        ):
            assert subprocess.run(build_command(*argv), stderr=stderr).returncode == expected_status
    assert b"add_tax" in Path("out.folded").read_bytes()
    assert b"parse" in Path("out.txt").read_bytes()
