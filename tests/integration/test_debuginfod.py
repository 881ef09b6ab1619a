"""--debuginfod against a server on the loopback interface, and kernel lines from a vmlinux."""

import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from threading import Thread

import pytest

import proftools
from tests.helpers.commands import (
    get_folded_stacks,
    require_programs,
    run_command,
    run_expecting_error,
    skip_or_fail,
)
from tests.helpers.executables import compile_program, read_build_id, read_label_offsets, run_tool
from tests.helpers.perf_writer import KERNEL, MODE_KERNEL, USER, PerfWriter

PID, LOAD_ADDRESS, KERNEL_TEXT = 5_000_001, 0x7F0000000000, 0xFFFFFFFF9A000000
TIMEOUT_SECONDS = 120
SERVER_URL = "http://127.0.0.1:8002"


@pytest.fixture(autouse=True)
def client_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "client-cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def client_directory(executable, tmp_path_factory):
    """Start a server, and return a directory with a `debuginfod-find` that can reach it.

    debuginfod listens on every interface, so both run in a network namespace with only loopback.
    """
    client = require_programs("debuginfod-find", "debuginfod", "unshare", "nsenter", "ip")
    directory = tmp_path_factory.mktemp("server")
    script = 'ip link set lo up && echo started && exec debuginfod -p 8002 -d "$0" -F "$1" >&2'
    argv = ["unshare", "-rn", "sh", "-c", script, directory / "index", executable.parent]
    environment = {**os.environ, "DEBUGINFOD_URLS": "", "DEBUGINFOD_CACHE_PATH": f"{directory}/0"}
    with subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                skip_or_fail("this user may not create a network namespace")
            wrapper = directory / "debuginfod-find"
            nsenter = f"nsenter -t {server.pid} -U -n --preserve-credentials"
            wrapper.write_text(f'#!/bin/sh\nexec {nsenter} {client} "$@"\n')
            wrapper.chmod(0o755)
            wait_until_served(wrapper, read_build_id(executable))
            yield directory
        finally:
            server.kill()


@pytest.fixture
def server(client_directory, monkeypatch):
    monkeypatch.setenv("PATH", str(client_directory), prepend=os.pathsep)
    monkeypatch.setenv("DEBUGINFOD_URLS", SERVER_URL)


def wait_until_served(client, build_id):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for attempt in count():
        # The client caches a miss, so each attempt needs a new cache.
        environment = {
            "PATH": os.environ["PATH"],
            "DEBUGINFOD_URLS": SERVER_URL,
            "DEBUGINFOD_CACHE_PATH": f"{client}-cache-{attempt}",
        }
        result = subprocess.run(
            [client, "debuginfo", build_id], env=environment, capture_output=True
        )
        if result.returncode == 0:
            return
        assert time.monotonic() < deadline, result.stderr
        time.sleep(0.1)


def write_recording(directory, executable, recorded_path):
    """Write a perf.data with one sample in the static function of `executable`."""
    writer = PerfWriter().add_event()
    writer.add_comm(1, PID, "app")
    build_id = bytes.fromhex(read_build_id(executable))
    writer.add_mmap(2, PID, LOAD_ADDRESS, 0x4000, str(recorded_path), build_id=build_id)
    writer.add_sample(3, PID, [USER, LOAD_ADDRESS + read_label_offsets(executable)["internal"]])
    path = directory / "perf.data"
    path.write_bytes(writer.build_file())
    return path


def test_debuginfod_supplies_missing_binary(tmp_path, executable, server):
    path = write_recording(tmp_path, executable, "/missing/app")
    assert run_command("prof-fold", "--debuginfod", path).stdout == b"app;internal 1\n"
    proftools.convert([path], tmp_path / "out", "folded", debuginfod=True, jobs=1)
    assert [file.read_text() for file in (tmp_path / "out").glob("*.folded")] == [
        "app;internal 1\n"
    ]


def test_debuginfod_supplies_debug_file(tmp_path, executable, server):
    run_tool("strip", executable, "-o", tmp_path / "app")
    path = write_recording(tmp_path, executable, tmp_path / "app")
    assert get_folded_stacks(proftools.load(path)) == {"app;[app]": 1}
    (stack,) = get_folded_stacks(proftools.load(path, debuginfod=True, lines=True), lines=True)
    assert stack == "app;internal:app.c:8"


def test_server_gets_requests_only_with_flag(tmp_path, executable, monkeypatch):
    require_programs("debuginfod-find")
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
            run_tool("strip", executable, "-o", tmp_path / "app")
            for recorded_path in (tmp_path / "app", "/missing/app"):
                path = write_recording(tmp_path, executable, recorded_path)
                run_command("prof-fold", "--inline", path)
            assert requested_paths == []
            stderr = run_command("prof-fold", "--debuginfod", path).stderr
        finally:
            server.shutdown()
    assert requested_paths == [f"/buildid/{read_build_id(executable)}/executable"]
    assert b"/missing/app is missing" in stderr
    assert b"failed" not in stderr


def test_debuginfod_without_urls_is_rejected(tmp_path, executable):
    path = write_recording(tmp_path, executable, "/missing/app")
    assert "DEBUGINFOD_URLS" in run_expecting_error("prof-top", "--debuginfod", path, status=2)


@pytest.mark.parametrize("is_same_build", [True, False])
def test_vmlinux_gives_relocated_kernel_lines(tmp_path, is_same_build):
    source = "void _text(void) {}\nint sink;\nvoid do_work(void) {\n  sink++;\n}\n"
    flags = ("-nostdlib", "-static", "-mcmodel=kernel", "-fno-pie", "-Wl,--build-id,-e_text")
    vmlinux = compile_program(
        tmp_path, *flags, "-Wl,-Ttext=0xffffffff81000000", source=source, name="vmlinux"
    )
    offsets = read_label_offsets(vmlinux)
    writer = PerfWriter().add_event()
    writer.add_comm(1, PID, "app")
    writer.add_legacy_mmap(
        0, -1, KERNEL_TEXT, 0x1000, "[kernel.kallsyms]_text", KERNEL_TEXT, MODE_KERNEL
    )
    build_id = bytes.fromhex(read_build_id(vmlinux)) if is_same_build else b"\x01" * 20
    writer.add_build_id("[kernel.kallsyms]", build_id)
    writer.add_sample(3, PID, [KERNEL, KERNEL_TEXT + offsets["do_work"] - offsets["_text"]])
    path = tmp_path / "perf.data"
    path.write_bytes(writer.build_file())
    (frame,) = proftools.load(path, symbol_dirs=tmp_path, lines=True).data.frames
    expected = ("do_work", 4) if is_same_build else ("[kernel.kallsyms]", None)
    assert (frame.name, frame.line) == expected
