"""The reader for `profiling.sampling --binary`, compared with CPython's own writer and reader."""

import random
from _remote_debugging import FrameInfo, InterpreterInfo, LocationInfo, ThreadInfo
from collections import Counter
from pathlib import Path
from profiling.sampling.binary_collector import BinaryCollector
from profiling.sampling.constants import PROFILING_MODE_NAMES

import pytest

from proftools.errors import InputError
from tests.helpers.commands import DATA, read_from_bytes
from tests.helpers.python_sampling import count_decoded_stacks, count_replayed_stacks

RECORDING = DATA / "python-sampling" / "threads.sampling.bin"
MODES = {name: mode for mode, name in PROFILING_MODE_NAMES.items()}
HAS_GIL, ON_CPU, CPU_UNKNOWN, REQUESTS_GIL = 1, 2, 4, 8


def write_samples(path, samples, mode="wall", compression="zstd"):
    """Write `samples`, each a thread id, a status and (file, line, name) frames, leaf first."""
    collector = BinaryCollector(str(path), 1000, compression=compression, mode=MODES[mode])
    for tid, status, stack in samples:
        frames = [
            FrameInfo((file, LocationInfo((line, line, -1, -1)), name, None))
            for file, line, name in stack
        ]
        collector.collect([InterpreterInfo((0, [ThreadInfo((tid, status, frames))]))])
    collector.export()
    return Path(path).read_bytes()


def test_recording_matches_replay_and_notes_failures():
    assert count_decoded_stacks(RECORDING) == count_replayed_stacks(RECORDING)
    assert "failed to read 10%" in read_from_bytes(RECORDING.read_bytes()).notes[0]


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("seed", range(4))
def test_random_stack_changes_match_replay(seed, compression, tmp_path):
    rng = random.Random(seed)
    files = ["app.py", "größe.py", "lib/_sync_coordinator.py"]
    stacks, samples = {7: [], 1 << 40: []}, []
    for _ in range(300):
        tid = rng.choice(list(stacks))
        pushed = [
            (rng.choice(files), rng.randrange(1, 300), rng.choice("abc"))
            for _ in range(rng.choice((0, 0, 1, 3)))
        ]
        stacks[tid] = pushed + stacks[tid][rng.choice((0, 0, 0, 1, 2, 50)) :]
        samples.append((tid, 0, stacks[tid]))
    path = tmp_path / "random.bin"
    write_samples(path, samples, compression=compression)
    assert count_decoded_stacks(path) == count_replayed_stacks(path) != Counter()


@pytest.mark.parametrize(
    ("mode", "statuses", "expected"),
    [
        (
            "wall",
            [CPU_UNKNOWN | flag for flag in (0, HAS_GIL, HAS_GIL, REQUESTS_GIL)],
            {"wall": 4, "gil": 2, "gil-wait": 1},
        ),
        ("all", [0, ON_CPU, ON_CPU | HAS_GIL], {"wall": 3, "cpu": 2, "gil": 1}),
        ("cpu", [ON_CPU, ON_CPU | HAS_GIL], {"cpu": 2}),
        ("gil", [HAS_GIL], {"gil": 1}),
        ("exception", [0], {"exception": 1}),
    ],
)
def test_mode_determines_events(mode, statuses, expected, tmp_path):
    samples = [(1, status, [("app.py", 1, "main")]) for status in statuses]
    profile = read_from_bytes(write_samples(tmp_path / "a.bin", samples, mode))
    assert {metric.name: metric.total / 10**6 for metric in profile.metrics} == expected


@pytest.mark.parametrize("size", [8, 64, 1000, -1])
def test_truncated_file_is_rejected_with_cause(size):
    with pytest.raises(InputError, match=r"is truncated .* names were at the end"):
        read_from_bytes(RECORDING.read_bytes()[:size])


def test_corrupt_encoding_error_has_offset():
    data = bytearray(RECORDING.read_bytes())
    data[64 + 12] = 9
    with pytest.raises(InputError, match="offset 0 of the samples: encoding must be at most 3"):
        read_from_bytes(bytes(data))
