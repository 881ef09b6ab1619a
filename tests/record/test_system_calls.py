"""Tests that sampling through ptrace changes the result of no system call."""

import fcntl
import os
import signal

import pytest

from proftools.record.linux import procfs
from tests.helpers.recording import (
    build_program,
    get_open_files,
    require_ptrace_attach,
    wait_for_exit,
    wait_until,
)

pytestmark = [pytest.mark.parametrize("recorder", ["denied"], indirect=True)]

WRITE_SIZE = 64 << 20
LARGE_WRITE = f"""
import os, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
print(os.getpid(), file=sys.stderr, flush=True)
print(os.write(1, bytes({WRITE_SIZE})), file=sys.stderr, flush=True)
"""


def check_transfer(recorder, *args):
    """Record the system_calls program, which fails on a short count or corrupt data."""
    process = recorder.start("-F", 4000, *args)
    output, errors = process.communicate(timeout=120)
    assert (output, process.returncode) == ("", 0), errors
    assert "ptrace" in errors
    assert recorder.load_capture().sample_count > 0


@pytest.mark.parametrize(
    ("call", "channel", "rounds"),
    [
        ("write", "pipe", 150),
        ("writev", "pipe", 150),
        ("write", "terminal", 200),
        ("read", "terminal", 1500),
        ("read", "unix", 1500),
        ("write", "tcp", 200),
        ("send", "unix", 300),
        ("sendmsg", "unix", 300),
        ("sendfile", "unix", 300),
        ("splice", "unix", 300),
        ("recv", "tcp", 200),
        ("recv_peek", "tcp", 1000),
        ("recvmsg", "unix", 300),
        ("recv_short", "datagram", 10_000),
        ("sendmmsg", "datagram", 200),
        ("recvmmsg", "datagram", 200),
    ],
)
def test_ptrace_blocking_transfer_returns_full_count(recorder, call, channel, rounds):
    check_transfer(recorder, build_program("system_calls"), call, channel, rounds)


# --wall adds only reads of /proc, and stops threads in the same way for every call.
@pytest.mark.parametrize(("call", "channel"), [("write", "pipe"), ("recv", "tcp")])
def test_ptrace_wall_blocking_transfer_returns_full_count(recorder, call, channel):
    check_transfer(recorder, "--wall", build_program("system_calls"), call, channel, 200)


def test_ptrace_unbuffered_python_output_is_complete(recorder):
    script = "for _ in range(20): print('x' * 369_999)"
    result = recorder.run(recorder.python, "-uc", script)
    assert len(result.stdout) == 7_400_000


def is_completing_write(pid):
    """Return whether `pid` is blocked in the remainder of a write."""
    fields = procfs.read_file(f"/proc/{pid}/syscall").split()
    is_remainder = fields[:2] == [b"1", b"0x1"] and int(fields[3], 16) < WRITE_SIZE
    return is_remainder and procfs.read_stat(pid).state == "S"


def read_until_continuation(pid, pipe):
    """Read from `pipe` until the tracer has interrupted the writer. Return the byte count."""
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 16)
    byte_count = 0
    while not is_completing_write(pid):
        byte_count += len(os.read(pipe.fileno(), 1 << 12))
        assert byte_count < WRITE_SIZE
    return byte_count


def test_ptrace_handled_signal_during_continuation_returns_bytes_written(recorder):
    process = recorder.start("-q", "-F", 4000, recorder.python, "-c", LARGE_WRITE)
    pid = int(process.stderr.readline())
    byte_count = read_until_continuation(pid, process.stdout)
    os.kill(pid, signal.SIGUSR1)
    result = int(process.stderr.readline())
    assert result == byte_count + len(wait_for_exit(process).stdout) < WRITE_SIZE


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_ptrace_recording_ends_during_continuation_count_is_exact(recorder, is_cancelled):
    require_ptrace_attach()
    writer = recorder.spawn(recorder.python, "-c", f"input(){LARGE_WRITE}")
    process = recorder.start("-F", 4000, "-p", writer.pid)
    wait_until(lambda: "schedstat" in get_open_files(process.pid))
    print(file=writer.stdin, flush=True)
    writer.stderr.readline()
    byte_count = read_until_continuation(writer.pid, writer.stdout)
    process.terminate()
    assert any("waiting for a blocked system call" in line for line in process.stderr)
    assert recorder.capture_path.exists()
    if is_cancelled:
        process.send_signal(signal.SIGINT)
        wait_for_exit(process)
    result = wait_for_exit(writer)
    assert int(result.stderr) == byte_count + len(result.stdout)
    assert (int(result.stderr) < WRITE_SIZE) == is_cancelled
    assert process.wait(120) == 0
