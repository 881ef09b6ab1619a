"""The significance test on real perf recordings."""

import json
import subprocess

import pytest

from proftools.pipeline.load import read_profile
from tests.helpers.commands import (
    DATA,
    record_once,
    record_with_perf,
    require_programs,
    run_command,
)
from tests.helpers.comparisons import count_false_positives


def record_workload(directory, *defines):
    directory.mkdir()
    flags = ["-O1", "-fno-omit-frame-pointer", *defines]
    subprocess.run(
        [require_programs("gcc"), *flags, DATA / "diff" / "work.c", "-o", directory / "app"],
        check=True,
    )
    return record_with_perf(directory, "-e", "cpu-clock:u", "-F", "4000", "-g", "./app")


def record_both_builds(directory):
    return record_workload(directory / "old", "-DPARSE=100", "-DOLD"), record_workload(
        directory / "new", "-DPARSE=130"
    )


@pytest.fixture
def recordings(request):
    return record_once(request, record_both_builds)


def test_diff_injected_slowdown_ranks_first_and_fails(recordings):
    result = run_command("prof-diff", *recordings, "--json", "--fail-over", "10", status=3)
    top, *others = json.loads(result.stdout)["functions"]
    assert (top["name"], top["self_noise"]) == ("parse", False)
    rows = {row["name"]: row for row in others}
    assert (rows["old_log"]["status"], rows["new_log"]["status"]) == ("removed", "new")
    assert top["self_after"] / top["self_before"] == pytest.approx(1.3, abs=0.1)
    run_command("prof-diff", *recordings, "--focus", "^parse$", "--fail-over", "10", status=3)
    run_command("prof-diff", *recordings[::-1], "--fail-over", "10")


def test_compare_split_recording_has_few_false_positives(recordings):
    assert count_false_positives(read_profile(recordings[0]), 2000) <= 100
