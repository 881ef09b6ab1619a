"""Writing speedscope's JSON."""

import json

import pytest

from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from tests.helpers.commands import (
    write_to_bytes,
)
from tests.helpers.format_fixtures import FORMAT_DATA, build_complete_profile


@pytest.mark.parametrize("path", sorted(FORMAT_DATA.iterdir()), ids=lambda path: path.name)
def test_write_fixture_conforms_to_specification(path):
    document = json.loads(
        write_to_bytes(read_profile(path, None, ReadOptions(lines=True)), "speedscope")
    )
    assert document["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    frames, types = document["shared"]["frames"], {"name": str, "file": str, "line": int}
    for frame in frames:
        assert "name" in frame
        assert all(type(value) is types[key] for key, value in frame.items())
    assert document["profiles"]
    for profile in document["profiles"]:
        assert (profile["type"], type(profile["name"])) == ("sampled", str)
        assert profile["unit"] in ("none", "nanoseconds", "microseconds", "seconds", "bytes")
        assert len(profile["samples"]) == len(profile["weights"])
        assert profile["endValue"] - profile["startValue"] == pytest.approx(sum(profile["weights"]))
        assert {frame for stack in profile["samples"] for frame in stack} <= set(range(len(frames)))


def test_write_threads_become_profiles_in_time_order():
    document = json.loads(write_to_bytes(build_complete_profile(), "speedscope"))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    first, second = document["profiles"]
    assert (first["name"], first["unit"], first["weights"]) == (
        "pool 1 0/0",
        "nanoseconds",
        [1 << 60, 0],
    )
    assert [[names[frame] for frame in stack] for stack in first["samples"]] == [
        ["main", "größe"],
        ["main", "tax", "[kernel]"],
    ]
    assert (second["startValue"], second["endValue"]) == (0, 5)
    assert "Estimated" in document["name"]
