"""Readers report truncated input, inexact totals, negative costs and ignored options."""

import marshal

import pytest

from proftools.errors import InputError
from tests.helpers.commands import read_from_bytes, run_command, write_to_bytes

FLAT_HEADING = """Flat profile:

Each sample counts as 0.01 seconds.
  %   cumulative   self              self     total
 time   seconds   seconds    calls  ms/call  ms/call  name
"""
FLAT_ROWS = [
    " 60.00      0.60     0.60        1   600.00  1000.00  parse\n",
    " 40.00      1.00     0.40        1   400.00   400.00  emit\n",
]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", True),
        ("\n", True),
        (FLAT_ROWS[1], False),
        ("\n %         the percentage of the total running time of the\n", False),
    ],
)
def test_gprof_flat_missing_rows_is_truncated(ending, expected):
    assert read_from_bytes(FLAT_HEADING + FLAT_ROWS[0] + ending).truncated == expected


@pytest.mark.parametrize("is_recursive", [False, True])
def test_pstats_sampled_mutual_recursion_is_estimated(is_recursive):
    first_line, second_line, callee = ("a.py", 1, "f"), ("a.py", 2, "f"), ("a.py", 5, "g")
    stats = {
        first_line: (0, 2, 0.0, 2.0, {}),
        callee: (1, 2, 1.0, 2.0, {first_line: 2}),
        second_line: (1, 1, 1.0, 1.0, {callee: 1} if is_recursive else {}),
        ("__sampled__",): True,
    }
    assert read_from_bytes(marshal.dumps(stats)).metric.estimated == is_recursive


def test_callgrind_negative_cost_is_rejected():
    with pytest.raises(InputError, match=r"negative cost -7.*prof-diff"):
        read_from_bytes("cmd: a; b\nevents: Ir\nfl=a.c\nfn=f\n1 9\nfn=g\n2 -7\nsummary: 2\n")


def test_callgrind_xdebug_freed_memory_is_zero():
    profile = read_from_bytes(
        "creator: xdebug 2.9.8\nevents: Time Memory\nfn=f\n1 9 -7\nsummary: 9 0\n"
    )
    assert [metric.total for metric in profile.metrics] == [9, 0]


def test_convert_lines_without_source_lines_prints_note():
    result = run_command("prof-convert", "--lines", "--to", "folded", stdin=b"main;f 1\n")
    assert "--lines has no effect" in str(result.stderr)


@pytest.mark.parametrize(
    ("flag", "options"), [("--inline", {"inline": True}), ("--symbol-dir", {"symbol_dirs": (".",)})]
)
def test_syscap_resolved_names_notes_ignored_option(flag, options):
    data = write_to_bytes(read_from_bytes("main;f 1\n"), "syscap")
    assert any(
        note.startswith(f"{flag} has no effect") for note in read_from_bytes(data, **options).notes
    )
    assert not any("no effect" in note for note in read_from_bytes(data).notes)


@pytest.mark.parametrize("format", ["gprof", "callgrind", "pstats", "json"])
def test_reader_given_another_format_advises_detection(format):
    with pytest.raises(InputError, match="omit -f"):
        read_from_bytes("main;parse 5\n", format)
