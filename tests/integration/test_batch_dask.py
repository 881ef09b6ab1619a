"""Batch conversion on a real Dask scheduler and two workers, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import pytest

from proftools import batch, limits
from proftools.errors import UnsupportedError
from tests.helpers.commands import DATA, ROOT, TIMEOUT_SECONDS, build_command

LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster(tmp_path):
    """Provide the scheduler's address, a function that starts a worker, and the scheduler."""
    (tmp_path / "remote").mkdir()
    scheduler_file = tmp_path / "scheduler.json"
    with ExitStack() as cleanup:

        def start_dask(*argv):
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "dask",
                    *argv,
                    *LOOPBACK_FLAGS,
                    "--scheduler-file",
                    scheduler_file,
                ],
                cwd=tmp_path / "remote",
                env={**os.environ, "PYTHONPATH": str(ROOT)},
                stderr=subprocess.DEVNULL,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            return process

        scheduler = start_dask("scheduler", "--port", "0")
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(scheduler_file.read_text())["address"]
        yield address, lambda: start_dask("worker", "--nthreads", "2", "--no-nanny"), scheduler


def test_cluster_killed_worker_gives_same_outputs_as_local(cluster, tmp_path, monkeypatch):
    address, start_worker, scheduler = cluster
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "SCHEDULER_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    os.mkdir("in")
    for number in range(40):
        (tmp_path / "in" / str(number)).write_text(f"main;f{number} {number + 1}\n")
    (tmp_path / "in" / "bad").write_bytes((DATA / "syscap" / "3.46-demo.syscap").read_bytes()[:99])
    with monkeypatch.context() as patch, pytest.raises(UnsupportedError, match="no worker"):
        patch.setattr(limits, "WORKER_TIMEOUT_SECONDS", 0.5)
        batch.convert("in", "site", scheduler=address)

    killed_worker, _ = start_worker(), start_worker()
    with distributed.Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)

    def kill_midway(completed_count, _):
        if completed_count == 10:
            killed_worker.kill()

    remote_summary = batch.convert(
        "in", "site", "folded,flame", scheduler=address, progress=kill_midway
    )
    assert killed_worker.wait() == -9
    assert remote_summary == batch.convert("in", "local", "folded,flame", jobs=1)
    assert str(remote_summary) == "40 converted, 1 failed"
    for path in (tmp_path / "local" / "in").iterdir():
        assert (tmp_path / "site" / "in" / path.name).read_bytes() == path.read_bytes()
    assert batch.merge_inputs("in", scheduler=address)[0].metric.total == 820

    def kill_scheduler(*_):
        scheduler.kill()
        scheduler.wait()

    with pytest.raises(UnsupportedError, match="is gone"):
        batch.convert("in", "lost", scheduler=address, progress=kill_scheduler)


def test_convert_lost_scheduler_prints_one_line(cluster, tmp_path):
    address, _, scheduler = cluster
    argv = build_command("prof-convert", DATA / "text", "--out-dir=site", f"--scheduler={address}")
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        # The output directory is created once the scheduler has answered.
        while process.poll() is None and not (tmp_path / "site").exists():
            time.sleep(0.05)
        scheduler.kill()
        (line,) = process.stderr.read().splitlines()
    assert process.returncode == 1 and address in line


def test_convert_unreachable_scheduler_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SCHEDULER_TIMEOUT_SECONDS", 1)
    with socket.socket() as reserved, pytest.raises(UnsupportedError, match="no Dask scheduler"):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        batch.convert(DATA / "syscap", tmp_path / "site", scheduler=address)
    assert not (tmp_path / "site").exists()
