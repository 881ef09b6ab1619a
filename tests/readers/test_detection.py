"""Format detection for text, and the limits on lines and stacks."""

import io

import pytest

from proftools import limits
from proftools.errors import InputError, NotAProfileError
from proftools.readers.common.lines import check_line_lengths
from proftools.readers.common.source import InputStream
from proftools.readers.registry import detect_format
from tests.helpers.commands import read_from_bytes

PROFILES = {
    "folded": "main;parse 7\n",
    "perf": "app 7 1.000001: 7 cycles:\n\t            1139 main+0x9 (/bin/app)\n",
    "dtrace": "              app`main+0x1\n                7\n",
    "bpftrace": "@[\n    main+4\n]: 7\n",
    "callgrind": "# callgrind format\nevents: Ir\nfn=main\n1 7\n",
}


def detect_format_name(text, name, discovered):
    return detect_format(InputStream(io.BytesIO(text.encode()), name), discovered=discovered).name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{'-' * 11}+{'-' * 55}\n     900ms   0000000000401000 add shop.go:12\n", "pprof"),
        ("      flat  flat%   sum%        cum   cum%\n      1200 90% 90% 1200 90% f\n", "pprof"),
        ("goroutine profile: total 4\n1 @ 0x43 0x44\n#\t0x43\tmain+0x1\ta.go:3\n", "pprof"),
        ("symbols:\n 0000000000401000 T main\n 0000000000401020 T add\n", "not a profile"),
        ("a line of prose\n" * 20 + "built 12 files (/srv/app)\n", "not a profile"),
    ],
)
def test_detection_other_tools_text_is_rejected(text, expected):
    with pytest.raises(NotAProfileError, match=expected):
        read_from_bytes(text)


@pytest.mark.parametrize(
    ("name", "text", "discovered"),
    [
        ("out/VERSION", "app 1.2\n", False),
        ("out/VERSION", "app 1.2\n", True),
        ("out/counters.txt", "hits 12\nmisses 3\n", True),
        ("out/notes.txt", "slow again; see build 12\n", True),
        ("out/run.sh", "cd out\nmake;sleep 3\nls\nexit\n", True),
    ],
)
def test_detection_text_ending_in_numbers_is_not_folded(name, text, discovered):
    with pytest.raises(NotAProfileError):
        detect_format_name(text, name, discovered)


@pytest.mark.parametrize(
    ("name", "text", "discovered"),
    [
        ("flat.txt", "idle 5\nmain 3\n", False),
        ("out/flat.folded.gz", "idle 5\nmain 3\n", True),
        ("out/run1", "Build log\nidle 5\nmain;parse 3\n", True),
    ],
)
def test_detection_folded_text_is_accepted(name, text, discovered):
    assert detect_format_name(text, name, discovered) == "folded"


@pytest.mark.parametrize("forced_format", ["pprof", "bpftrace", "speedscope"])
def test_forced_format_wrong_names_actual_format(forced_format):
    with pytest.raises(InputError, match=f"is in the dtrace format, not {forced_format}"):
        read_from_bytes(PROFILES["dtrace"], forced_format)


@pytest.mark.parametrize("name", PROFILES)
def test_line_limit_one_byte_over_is_rejected(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1000)
    assert read_from_bytes(PROFILES[name] + "#" * 1000 + "\n", name).metric.total == 7
    line_number = PROFILES[name].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line_number} is longer"):
        read_from_bytes(PROFILES[name] + "#" * 1001 + "\n", name)


def test_check_line_lengths_one_character_over_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 4)
    source = InputStream(io.BytesIO(), "report")
    check_line_lengths(source, "abcd\n" * 5)
    with pytest.raises(InputError, match="line 3 is longer"):
        check_line_lengths(source, "abcd\n\nabcde\nab\n")


@pytest.mark.parametrize("name", PROFILES)
def test_line_ending_many_carriage_returns_are_ignored(name):
    assert read_from_bytes(PROFILES[name][:-1] + "\r" * 2_000_000 + "\n").metric.total == 7


@pytest.mark.parametrize(
    ("start", "frame"),
    [("a;b 1\n", "a;"), ("@[\n", " a+1\n"), (PROFILES["dtrace"], " a`b\n")],
    ids=["folded", "bpftrace", "dtrace"],
)
def test_stack_limit_exceeded_is_rejected_before_stack_ends(start, frame):
    with pytest.raises(InputError, match=r"stack at line \d+ .* 1,000,000 frames"):
        read_from_bytes(start + frame * (limits.MAX_STACK_DEPTH + 1))


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("terminator", ["\r", "\r\n"])
def test_line_ending_cr_or_crlf_gives_same_profile(name, terminator):
    profile = read_from_bytes(PROFILES[name].replace("\n", terminator))
    assert (profile.format, profile.metric.total, profile.truncated) == (name, 7, False)


@pytest.mark.parametrize("name", PROFILES)
def test_line_number_after_many_blank_lines_is_correct(name):
    text = PROFILES[name] + "\n" * 500_000
    line_number = text.count("\n") + 1
    assert f"line {line_number}: '?!'" in read_from_bytes(text + "?!\n").notes[0]
