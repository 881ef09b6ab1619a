"""Exported files contain no command-line arguments, host name or user name."""

import gzip
import re
from dataclasses import replace

import pytest

from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import UNFILTERED_CALL_COUNTS, Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Thread, build_stacks_from_lists
from proftools.writers.common.redaction import redact_profile, redact_text
from proftools.writers.html.privacy import redact_for_report
from tests.helpers.commands import read_from_bytes, write_to_bytes

EXPORT_FORMATS = ["pprof", "callgrind", "speedscope", "syscap"]


def build_profile(frames, **fields):
    body = build_stacks_from_lists([[index] for index in range(len(frames))], [1] * len(frames))
    return ProfileData(frames, (Metric("", None, len(frames)),), body, **fields)


@pytest.mark.parametrize("output_format", EXPORT_FORMATS)
def test_export_private_values_are_removed(output_format):
    path = "/home/lovelace/app"
    profile = build_profile(
        [
            Frame("main", path, file=r"C:\Users\lovelace\main.c", line=1),
            Frame(f"JS:f {path}.js", kind="jit", raw_name=f"JS:*f {path}.js"),
            Frame('process 8:"python app.py --password=hunter2"', kind="other"),
        ],
        metadata={"command": f"{path} --password=hunter2", "host": "build-7"},
        counters=(Counter(path, path, path, [1], [1.0]),),
        marks=(Mark(1, 1, path, path, path),),
    )
    profile = replace(profile, body=replace(profile.stacks, threads=[Thread(path, 1, 1, path)]))
    data = write_to_bytes(profile, output_format)
    assert read_from_bytes(data).metric.total == 3
    if output_format == "pprof":
        data = gzip.decompress(data)
    assert b"main.c" in data
    assert not re.search(rb"lovelace|hunter2|build-7", data)


@pytest.mark.parametrize("output_format", EXPORT_FORMATS)
def test_export_functions_of_two_users_stay_distinct(output_format):
    profile = build_profile([Frame("f", f"/home/{user}/lib.so") for user in ("a", "b")])
    assert list(
        compute_costs(read_from_bytes(write_to_bytes(profile, output_format))).self_costs
    ) == [1, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"run (C:\Users\ada\app.py:3)", r"run (~\app.py:3)"),
        (r"d:\users\Ada Lovelace\app.py", r"~\app.py"),
        ("file:///C:/Users/ada/app.js", "file://~/app.js"),
        ("/mnt/c/Users/ada/app", "~/app"),
        (r"C:\Users\ada", "~"),
        ("/Users/ada/app", "~/app"),
        ("GET /api/users/list", "GET /api/users/list"),
        ("/srv/app/home/views.py", "/srv/app/home/views.py"),
    ],
)
def test_redact_text_only_home_directories_are_replaced(text, expected):
    assert redact_text(text) == expected


def test_redact_profile_public_metadata_is_kept():
    metadata = dict(
        [UNFILTERED_CALL_COUNTS, ("command", r"C:\Users\A B\app.exe -p x"), ("host", "h")]
    )
    redacted = redact_profile(build_profile([Frame("f")], metadata=metadata))
    assert redacted.metadata == dict([UNFILTERED_CALL_COUNTS, ("program", "app.exe")])


def test_redact_for_report_windows_path_keeps_only_base_name():
    profile = build_profile([Frame("f", file=r"C:\Users\ada\project\app.py")])
    assert redact_for_report(profile).frames[0].file == "app.py"


@pytest.mark.parametrize("output_format", ["flame", "dot", "graph", "chart"])
def test_image_home_directories_are_removed(output_format):
    path = "/home/lovelace/app"
    frames = [Frame("main", path), Frame(f"JS:f {path}.js", kind="jit")]
    profile = build_profile(frames, source=f"{path}.data")
    profile = replace(profile, body=build_stacks_from_lists([[0], [0, 1]], [1, 1]))
    options = {} if output_format == "dot" else {"image": "svg"}
    data = write_to_bytes(profile, output_format, **options)
    assert b"app.js" in data
    assert b"lovelace" not in data
    assert b"lovelace" in write_to_bytes(profile, "folded")
