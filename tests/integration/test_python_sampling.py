"""Fresh recordings of `profiling.sampling --binary`, compared with its own replay."""

import subprocess
import sys

import pytest

from tests.helpers.commands import read_from_bytes
from tests.helpers.python_sampling import count_decoded_stacks, count_replayed_stacks

PROGRAM = """
import threading, time

def spin():
    while time.thread_time() < 0.2:
        sorted(range(100), key=lambda n: [n])

threading.Thread(target=spin).start()
spin()
"""


@pytest.mark.parametrize("mode", ["wall", "cpu", "gil"])
def test_recording_matches_replay(mode, tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    flags = ["--mode", mode, "--all-threads", "--native", "--opcodes", "--binary", "-o", "app.bin"]
    argv = [sys.executable, "-m", "profiling.sampling", "run", *flags, "app.py"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    path = tmp_path / "app.bin"
    assert read_from_bytes(path.read_bytes()).metric.name == mode
    assert count_decoded_stacks(path) == count_replayed_stacks(path)
