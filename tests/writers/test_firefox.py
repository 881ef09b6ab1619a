"""The Firefox Profiler's processed format as an output."""

import json
import random
from dataclasses import replace

import pytest

from proftools.model.frames import Frame
from proftools.model.profile import Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Thread, build_stacks_from_lists
from tests.helpers.commands import DATA, read_from_bytes, write_to_bytes
from tests.helpers.json_inputs import sum_by_line, sum_by_stack

NODE_PROFILE = (DATA / "cpuprofile" / "node.cpuprofile").read_bytes()


def test_round_trip_keeps_lines_times_marks_and_counters():
    profile = read_from_bytes(NODE_PROFILE, lines=True)
    start = int(profile.samples.time[0])
    profile = replace(
        profile,
        body=replace(profile.stacks, threads=[Thread("worker", 4, 5, "node")]),
        marks=(Mark(start + 1000, 2000, "io", "read", "12 bytes"),),
        counters=(Counter("CPU", "CPU use", "Percent", [start, start + 500], [80.0, 30.0]),),
    )
    restored = read_from_bytes(write_to_bytes(profile, "firefox"), lines=True)
    assert sum_by_line(restored) == sum_by_line(profile)
    assert restored.metric == profile.metric
    assert restored.stacks.threads == profile.stacks.threads
    assert restored.samples.time.tolist() == (profile.samples.time - start).tolist()
    assert restored.marks == (Mark(1000, 2000, "io", "read", "12 bytes"),)
    assert restored.counters == (Counter("CPU", "CPU use", "Percent", [0, 500], [80.0, 30.0]),)


def test_write_without_extension_has_same_stacks_and_lines():
    profile = read_from_bytes(NODE_PROFILE, lines=True)
    document = json.loads(write_to_bytes(profile, "firefox"))
    del document["meta"]["proftools"]
    assert sum_by_line(read_from_bytes(json.dumps(document), lines=True)) == sum_by_line(profile)


@pytest.mark.parametrize("unit", [None, "nanoseconds", "microseconds", "seconds", "bytes"])
@pytest.mark.parametrize("scale", [1, 0.125, 1e30])
def test_round_trip_random_stacks_keep_weights(unit, scale):
    rng = random.Random(f"{unit}{scale}")
    stacks = [rng.choices(range(3), k=rng.randint(1, 5)) for _ in range(40)]
    weights = [rng.randint(1, 999) * scale for _ in stacks]
    frames = [Frame("f"), Frame("g"), Frame("h")]
    body = build_stacks_from_lists(stacks, weights)
    profile = ProfileData(frames, (Metric("cost", unit, sum(weights)),), body)
    data = write_to_bytes(profile, "firefox")
    restored = read_from_bytes(data)
    assert sum_by_stack(restored) == pytest.approx(sum_by_stack(profile), rel=1e-12)
    assert restored.samples.time is None
    prefixes = json.loads(data)["shared"]["stackTable"]["prefix"]
    assert all(prefix is None or prefix < row for row, prefix in enumerate(prefixes))


def test_write_home_directory_is_redacted():
    profile = read_from_bytes(NODE_PROFILE.replace(b"/opt/example", b"/home/ada"))
    data = write_to_bytes(profile, "firefox")
    assert b"~/app.js" in data and b"/ada" not in data
