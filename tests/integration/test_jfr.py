"""Fresh JFR recordings, compared with `jfr print --json` of the JDK on PATH."""

import shutil
import subprocess

import pytest

from tests.helpers.commands import DATA, read_from_bytes, record_once, require_programs, run_command
from tests.helpers.jfr_oracle import assert_matches_jfr_print

SECRET = "example-secret-value"


def record_workload(directory):
    java, javac = require_programs("java"), require_programs("javac")
    subprocess.run([javac, "-d", directory, DATA / "jfr" / "Workload.java"], check=True)
    # Only JDK 25 and later have the CPU time sampler. Earlier ones ignore the setting.
    options = "filename=app.jfr,settings=profile,+jdk.CPUTimeSample#enabled=true"
    subprocess.run(
        [java, f"-XX:StartFlightRecording={options}", f"-Dtoken={SECRET}", "Workload", SECRET],
        cwd=directory,
        env={"API_TOKEN": SECRET},
        check=True,
    )
    return directory


@pytest.fixture
def recording(request):
    return record_once(request, record_workload) / "app.jfr"


def test_recording_matches_jfr_print(recording):
    assert_matches_jfr_print(require_programs("jfr"), recording)
    names = {metric.name for metric in read_from_bytes(recording.read_bytes()).metrics}
    assert {"cpu", "allocated", "lock", "park"} <= names


def test_batch_outputs_omit_environment_and_command_line(recording, tmp_path):
    assert SECRET.encode() in recording.read_bytes()
    (tmp_path / "in").mkdir()
    shutil.copy(recording, tmp_path / "in")
    run_command("prof-convert", tmp_path / "in", "--out-dir", tmp_path / "out", "--to", "callgrind")
    outputs = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert any(b"Workload.compute(long)" in output for output in outputs)
    assert not any(SECRET.encode() in output for output in outputs)
