"""Folded text with lines, offsets or tiers in its frames, and with other text around it."""

import pytest

from proftools.analysis.diff.matching import match_functions
from proftools.errors import InputError
from proftools.model.frames import Frame, group_functions
from tests.helpers.commands import get_folded_stacks, read_from_bytes, run_top_json, write_to_bytes

STACKS = "main;parse 30\nmain;render 20\n"
EXPECTED_STACKS = {"main;parse": 30, "main;render": 20}
DIALECTS = {
    "CPython": "tid:{id};app.py:main:{a};app.py:spin:{b}",
    "Austin": "P{id};T0:{id};C:\\src\\app.py:main:{a};C:\\src\\app.py:spin:{b}",
    "py-spy": 'process {id}:"app";thread ({id});main (a (1)/app.py:{a});spin (a (1)/app.py:{b})',
    "bpftrace": "app;main+{a};spin+{b}",
    "bpftrace with DWARF": "app;main+{a}@/src/app.c:{a};spin+{b}@/src/app.c:{b}",
}


def build_text(dialect, task_id=7, first_line=5):
    return "".join(
        DIALECTS[dialect].format(id=task_id, a=13, b=first_line + index) + f" {weight}\n"
        for index, weight in enumerate((30, 40))
    )


def list_function_names(profile):
    return [frame.name for frame in group_functions(profile.frames)[0]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_table_frames_with_lines_or_offsets_are_one_row(dialect):
    rows = run_top_json(stdin=build_text(dialect).encode())["functions"]
    assert [(row["name"], row["self"]) for row in rows if row["self"]] == [("spin", 70)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_fold_frames_with_lines_or_offsets_keep_spelling(dialect):
    text = build_text(dialect)
    assert write_to_bytes(read_from_bytes(text), "folded").decode() == text
    assert write_to_bytes(read_from_bytes(text), "folded", lines=True).decode() == text


@pytest.mark.parametrize("dialect", ["CPython", "Austin", "py-spy", "bpftrace with DWARF"])
def test_line_table_folded_input_has_row_per_line(dialect):
    (rows,) = (
        value
        for value in run_top_json("--lines", stdin=build_text(dialect).encode()).values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    )
    assert {row["line"]: row["self"] for row in rows if row["self"]} == {5: 30, 6: 40}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_diff_matching_other_lines_and_task_ids_match(dialect):
    sides = [
        group_functions(read_from_bytes(build_text(dialect, *arguments)).frames)[0]
        for arguments in ((7, 5), (812, 50))
    ]
    before, after = match_functions(sides)
    assert set(before) == set(after)


def test_python_frames_same_name_in_other_file_or_lambda_stay_apart():
    text = "a.py:run:1;b.py:run:2;b.py:<lambda>:3 1\na.py:run:2;b.py:<lambda>:9 1\n"
    assert sorted(list_function_names(read_from_bytes(text))) == [
        "<lambda>",
        "<lambda>",
        "run",
        "run",
    ]


def test_frames_few_with_offset_or_line_keep_their_names():
    names = ["main", "C++11", "run:app.py:12", "db.example:5432", "f (a.js:3)"]
    assert sorted(list_function_names(read_from_bytes(";".join(names) + " 1\n"))) == sorted(names)


def test_v8_tiers_are_one_function_and_keep_spelling():
    tiers = ["*'", "*", "+", "^", "o*", "o+", "~"]
    text = "".join(f"node;JS:{tier}run /a.js:1:9_[j] 1\n" for tier in tiers)
    profile = read_from_bytes(text)
    assert sorted(list_function_names(profile)) == ["JS:run /a.js:1:9", "node"]
    assert write_to_bytes(profile, "folded").decode() == text


@pytest.mark.parametrize("tier", ["*", "o*", "o+"])
def test_diff_matching_v8_tier_in_stored_name_is_ignored(tier):
    before, after = match_functions(
        [[Frame("JS:~run a.js:1:9")], [Frame(f"JS:{tier}run a.js:1:9")]]
    )
    assert before == after


MESSAGES = [
    "Wed Jan  6 06:12:36 UTC 2027",
    "Date: Wed, 06 Jan 2027 06:12:36 -0600",
    "2 March 2024",
    "$ ./profile.sh --seconds 30",
    "(venv) dev@host:~/app$ cd out; ./profile.sh 30",
    "[dev@host app]$ ./profile.sh 30",
    "WARNING: lost 3 chunks; retry 2",
    "profiler: attached to 4120",
    "Samples: 1234",
]
TITLES = ["Build 1234", "Profile of the nightly run 7", "Python 3.15\n", "Checkout Service 2\n"]


@pytest.mark.parametrize("line", MESSAGES + TITLES)
def test_reader_prose_above_stacks_is_skipped_with_note(line):
    profile = read_from_bytes(f"{line}\n{STACKS}")
    assert write_to_bytes(profile, "folded").decode() == STACKS
    assert sorted(list_function_names(profile)) == ["main", "parse", "render"]
    assert profile.samples.weight.dtype.kind == "i"
    assert "skipped 1 line" in profile.notes[0] and "line 1:" in profile.notes[0]


def test_reader_posix_time_output_is_skipped():
    profile = read_from_bytes(f"{STACKS}real 12.50\nuser 3.20\nsys 0.10\n")
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert "skipped 3 lines" in profile.notes[0]


def test_reader_user_and_sys_without_real_are_kept():
    assert get_folded_stacks(read_from_bytes(f"{STACKS}user 3\nsys 1\n")) == EXPECTED_STACKS | {
        "user": 3,
        "sys": 1,
    }


@pytest.mark.parametrize("line", MESSAGES)
def test_reader_message_between_and_below_stacks_is_skipped(line):
    profile = read_from_bytes(f"main;parse 30\n{line}\nmain;render 20\n{line}")
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert not profile.truncated


@pytest.mark.parametrize(
    "name",
    [
        "idle",
        "GC thread",
        "VM Periodic Task Thread",
        "operator new(unsigned long)",
        "non-virtual thunk to A::f()",
        "<module> (app.py:3)",
        "thread (7): MainThread",
        "JS:*run /a.js:10:20:30",
    ],
)
def test_reader_one_frame_stack_on_first_line_is_kept(name):
    assert get_folded_stacks(read_from_bytes(f"{name} 5\n{STACKS}")) == {name: 5} | EXPECTED_STACKS


@pytest.mark.parametrize(
    "text", ["2027-01-06 06:12:36;main 5\n", "Build 5\nmain;Build 3\n", "db: wal writer;main 2\n"]
)
def test_reader_stack_that_resembles_prose_is_kept(text):
    assert write_to_bytes(read_from_bytes(text), "folded").decode() == text


def test_reader_ambiguous_first_line_is_kept_with_note():
    (note,) = read_from_bytes(f"Checkout 2\n{STACKS}").notes
    assert "line 1" in note and "'Checkout'" in note


def test_reader_title_above_comparison_keeps_baseline():
    profile = read_from_bytes("Run 7\n" + "".join(f"main;f{n} {n} 5\n" for n in range(40)))
    assert [metric.total for metric in profile.metrics] == [200, 780]


def test_reader_negative_counts_are_summed_per_stack():
    assert get_folded_stacks(read_from_bytes("a;b 100\na;b -150\na;b 200\na;c 50\n")) == {
        "a;b": 150,
        "a;c": 50,
    }


def test_reader_negative_sum_is_rejected():
    with pytest.raises(InputError, match="-50 for the stack 'a;b'"):
        read_from_bytes("a;b 100\na;b -150\n")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("main;re", True),
        ("ma", True),
        ("", False),
        ("main;save 3", False),
        ("$ ", False),
        ("Done", False),
    ],
)
def test_reader_truncated_only_for_partial_last_stack(ending, expected):
    assert read_from_bytes(STACKS + ending).truncated is expected


def test_reader_comparison_without_last_count_is_truncated():
    profile = read_from_bytes("".join(f"main;f{n} 2 5\n" for n in range(40)) + "main;g 3")
    assert profile.truncated
    assert [metric.total for metric in profile.metrics] == [200, 80]
