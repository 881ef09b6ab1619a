"""Detecting and reading reformatted and truncated copies of the format fixtures."""

import io

import pytest

from proftools import limits
from proftools.errors import InputError, NotAProfileError
from proftools.readers.common import lines as text_lines
from proftools.readers.common.source import InputStream
from proftools.readers.registry import detect_format
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    run_command,
)
from tests.helpers.format_fixtures import (
    FORMAT_DATA,
    read_fixture,
)

TEXT_FIXTURES = ["recursion.callgrind", "kernel_and_user.dtrace.txt", "two_maps.bpftrace.txt"]


@pytest.mark.parametrize("name", ["go_cpu.pb.gz", "old.sysprof.xml"])
def test_read_above_expansion_limit_reports_limit(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_EXPANDED_FRAMES", 3)
    with pytest.raises(InputError, match=r"^the input has stacks of more than 3 frames"):
        read_from_bytes(read_fixture(name))


@pytest.mark.parametrize("name", TEXT_FIXTURES)
@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b" \n\n"),
        lambda data: b"$ ./profile.sh\nRun 2 of 3\n\n" + data,
        lambda data: data.rstrip(),
        lambda data: data.decode().encode("utf-16"),
    ],
    ids=["crlf", "cr", "spaced", "pasted", "trimmed", "utf-16"],
)
def test_read_reformatted_text_gives_same_profile(name, transform):
    expected, profile = (
        read_from_bytes(read_fixture(name)),
        read_from_bytes(transform(read_fixture(name))),
    )
    assert (get_folded_stacks(profile), profile.notes) == (
        get_folded_stacks(expected),
        expected.notes,
    )


@pytest.mark.parametrize("name", TEXT_FIXTURES)
def test_read_lines_across_chunks_gives_same_profile(name, monkeypatch):
    expected = read_from_bytes(read_fixture(name))
    monkeypatch.setattr(text_lines, "_CHUNK_BYTES", 7)
    assert get_folded_stacks(
        read_from_bytes(read_fixture(name).replace(b"\n", b"\r\n"))
    ) == get_folded_stacks(expected)


@pytest.mark.parametrize("name", [*TEXT_FIXTURES, "old.sysprof.xml", "cprofile.pstats"])
def test_read_truncated_file_returns_partial_profile(name):
    data = read_fixture(name)
    profile = read_from_bytes(data[: len(data) * 4 // 5])
    assert 0 < profile.metric.total <= read_from_bytes(data).metric.total
    assert any("truncated" in note for note in profile.notes)


@pytest.mark.parametrize(
    "name", ["py_spy.speedscope.json", "two_costs.gprof2dot.json", "go_cpu.pb.gz"]
)
def test_read_unusable_truncated_file_reports_truncation(name):
    with pytest.raises(InputError, match="truncated"):
        read_from_bytes(read_fixture(name)[:-12])


@pytest.mark.parametrize(
    ("start", "repeated_text"),
    [
        (b"index %", b" "),
        (b"a ", b" (/"),
        (b"a;", b" 1"),
        (b"@[", b", "),
        (b"a`b", b"\n"),
        (b"", b"events:\n"),
        (b"", b'"type" '),
        (b"<?xml>", b" "),
        (b"", b" " * 16 + b"abcd"),
    ],
)
def test_detect_repeated_partial_matches_terminates(start, repeated_text):
    """A pattern that backtracked over this input would take hours."""
    head = start + repeated_text * (500_000 // len(repeated_text)) + b"x;\0\n"
    with pytest.raises(NotAProfileError):
        detect_format(InputStream(io.BytesIO(head + b"self : @ ` <!"), ""))


@pytest.mark.parametrize(
    "text",
    ["unix`idle;unix`halt 5\n", "events: 5\n", "digraph_new;f{} 3\n", "@[;main 3\n", "2;b 1\n"],
)
def test_detect_ambiguous_folded_text_is_folded(text):
    assert read_from_bytes(text).format == "folded"


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("callgrind", "recursion.callgrind"),
        ("pstats", "cprofile.pstats"),
        ("json", "two_costs.gprof2dot.json"),
        ("dtrace", "kernel_and_user.dtrace.txt"),
        ("sysprof", "old.sysprof.xml"),
    ],
)
def test_prof2dot_format_flag_imports_numpy_only_for_stacks(flag, name):
    result = run_command(
        "prof2dot", "-f", flag, FORMAT_DATA / name, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert b"main" in result.stdout
    assert (b" numpy\n" in result.stderr) == (flag not in ("callgrind", "pstats"))
