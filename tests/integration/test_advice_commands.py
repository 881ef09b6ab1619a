"""The commands' advice applies to the input, and --annotate never shows a modified source."""

import os
import time
from dataclasses import replace

import pytest

import proftools
from proftools.pipeline.annotate import annotate_function
from tests.helpers.commands import (
    DATA,
    run_command,
    run_expecting_error,
    run_top_json,
)

SOURCE_TEXT = "int f() {\n  spin();\n}\n"


def build_perf_text(function="f", module="/no/app", location=None):
    text = f"app 1 1.000000: 1 cpu-clock:\n\t{1:16x} {function} ({module})\n"
    return (text + (f"  {location}\n" if location else "") + "\n").encode()


@pytest.fixture
def source_path(tmp_path):
    """Write a source file last modified an hour ago, and a profile that refers to it."""
    path = tmp_path / "a.c"
    path.write_text(SOURCE_TEXT)
    os.utime(path, (time.time() - 3600,) * 2)
    (tmp_path / "perf.txt").write_bytes(build_perf_text(location=f"{path}:2"))
    return path


def get_source_text(source_path, *arguments):
    rows = run_top_json(source_path.with_name("perf.txt"), "--annotate", "f", *arguments)["source"]
    return {row["line"]: row["text"] for row in rows}


def test_annotate_source_older_than_recording_shows_text(source_path):
    assert get_source_text(source_path)[2] == "  spin();"


def test_annotate_source_modified_after_recording_shows_line_numbers_only(source_path):
    os.utime(source_path.with_name("perf.txt"), (time.time() - 7200,) * 2)
    assert get_source_text(source_path) == {2: None}
    assert get_source_text(source_path, "--source-dir", source_path.parent)[2] == "  spin();"


@pytest.mark.parametrize(
    ("started", "expected_text"),
    [("2020-01-01T00:00:00Z", None), ("1970-01-01T00:00:00Z", "  spin();")],
)
def test_annotate_copied_capture_uses_recorded_start_time(source_path, started, expected_text):
    profile = proftools.load(source_path.with_name("perf.txt"), lines=True).data
    rows = annotate_function(replace(profile, metadata={"started": started}), "f").source
    assert [row["text"] for row in rows if row["line"] == 2] == [expected_text]


def test_annotate_source_modified_between_build_and_recording_omits_text(source_path):
    executable = source_path.with_name("app")
    executable.write_bytes((DATA / "gmon" / "x86_64-pie" / "prog").read_bytes())
    os.utime(executable, (time.time() - 7200,) * 2)
    text = build_perf_text(module=executable, location=f"{source_path}:2")
    source_path.with_name("perf.txt").write_bytes(text)
    assert get_source_text(source_path) == {2: None}


@pytest.mark.parametrize("flags", [[], ["--asm"]])
def test_annotate_without_lines_or_addresses_does_not_suggest_asm(flags):
    message = run_expecting_error("prof-top", "--annotate", "f", *flags, stdin=b"main;f 1\n")
    assert "--asm" not in message
    assert "-g" not in message


def test_asm_with_lines_but_no_addresses_suggests_source_view():
    path = DATA / "formats" / "cprofile.pstats"
    assert "drop --asm" in run_expecting_error("prof-top", path, "--annotate", "fib", "--asm")
    run_command("prof-top", path, "--annotate", "fib")


@pytest.mark.parametrize(
    ("function", "module", "expected_advice"),
    [
        ("py::fib:/app.py", "/tmp/perf-1.map", "profiling.sampling"),
        ("JS:*fib /app.js:1:1", "/tmp/perf-1.map", "runtime's own profiler"),
        ("fib", "/no/app", "perf script -F +srcline"),
    ],
)
@pytest.mark.parametrize("flags", [["--lines"], ["--annotate", "fib"]])
def test_missing_lines_advice_depends_on_code_kind(function, module, expected_advice, flags):
    message = run_expecting_error("prof-top", *flags, stdin=build_perf_text(function, module))
    assert expected_advice in message
    assert "-g" not in message


def test_annotate_function_without_lines_in_profile_with_lines_suggests_lines_view():
    message = run_expecting_error(
        "prof-top", DATA / "formats" / "cprofile.pstats", "--annotate", "sum"
    )
    assert "other functions only" in message


def test_annotate_gmon_function_without_samples_suggests_descendants():
    directory = DATA / "gmon" / "x86_64-pie"
    result = run_command(
        "prof-top", directory / "prog", directory / "gmon.out", "--annotate", "main", status=1
    )
    assert b"--descendants" in result.stderr
    assert b"--asm" not in result.stderr


def test_group_by_function_folded_lines_omits_line_from_name():
    text = b"spin (app.py:5) 3\nspin (app.py:6) 2\n"
    assert run_command("prof-fold", "--group-by", "function", stdin=text).stdout == b"spin 5\n"
