"""Reading folded stacks with one count or two."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.errors import InputError
from proftools.readers.common import chunks
from tests.helpers.commands import get_folded_stacks, read_from_bytes, write_to_bytes

NAMES = st.sampled_from(["a", "a b", "a.b", "a:", "ab", "a_[k]", "f(int)", "é", "a<", "a!"])
PROFILES = st.dictionaries(
    st.lists(NAMES, min_size=1, max_size=4).map(";".join), st.integers(0, 10**15), min_size=1
)


@given(PROFILES)
def test_folded_round_trip_sorts_stacks_bytewise(stacks):
    rows = [f"{stack} {weight}\n".encode() for stack, weight in stacks.items()]
    expected = sorted(rows, key=lambda line: line.rpartition(b" ")[0])
    assert write_to_bytes(read_from_bytes(b"".join(rows), "folded"), "folded") == b"".join(expected)


# Lengths near the block size put separators and differences on both sides of a block boundary.
LONG_NAMES = st.builds(
    lambda size, end: "x" * size + end, st.sampled_from([0, 30, 61, 62, 63, 64, 127, 700]), NAMES
)
STACK_EDITS = st.lists(st.tuples(st.integers(0, 12), st.lists(LONG_NAMES, min_size=1, max_size=6)))


@given(STACK_EDITS.filter(len), st.sampled_from(["\n", "\r\n", "\n\n", "\n#;remark\n"]))
def test_read_lines_with_shared_prefix_keep_their_frames(stack_edits, line_end):
    stack, text, expected = [], "", Counter()
    for prefix_length, added in stack_edits:
        stack = stack[:prefix_length] + added
        text += f"{';'.join(stack)} 7{line_end}"
        expected[";".join(stack)] += 7
    assert get_folded_stacks(read_from_bytes(text, "folded")) == expected


@pytest.mark.parametrize("size", [1, 15, 16, 17, 48, 49, 5000])
def test_read_count_surrounded_by_whitespace_is_parsed(size):
    whitespace, name = (" \t" * size)[:size], "x" * size
    count = "7" * min(size, 18)
    text = f"a;{name}{whitespace}{count}{whitespace}\nb c{whitespace}3\n{whitespace}\nd;{name}4\n"
    profile = read_from_bytes(text, "collapse")
    assert write_to_bytes(profile, "folded") == f"a;{name} {count}\nb c 3\n".encode()
    assert "skipped 1 line" in profile.notes[0]


def test_read_fractions_and_duplicate_stacks_are_summed():
    text = "a;b 0.1\na;b 0.2\na 1e3\na;c 1,5\n"
    assert write_to_bytes(read_from_bytes(text), "folded") == b"a 1000\na;b 0.3\na;c 1.5\n"


def test_read_ambiguous_comma_is_rejected():
    with pytest.raises(InputError, match="1,234"):
        read_from_bytes("a;b 1,234\n")


def test_read_two_counts_gives_before_and_after():
    text = "main;gone 5 0\nmain;stage 1 10 30.5\n"
    profile = read_from_bytes(text)
    assert (profile.metric.total, profile.metrics[profile.baseline_index].total) == (30.5, 15)
    assert write_to_bytes(profile, "folded") == text.encode()


COMPARISON = "".join(f"main;f{n} {n} 5\n" for n in range(40))


def test_read_unambiguous_comparison_has_no_note():
    profile = read_from_bytes(COMPARISON + " 7 8\n")
    assert [metric.total for metric in profile.metrics] == [208, 787]
    assert profile.notes == ()


@pytest.mark.parametrize(
    "text",
    [
        "main;phase 2 100\n",
        "".join(f"main;worker {n} 5\n" for n in range(40)),
        COMPARISON + "main;f1 1;g 2 5\n",
    ],
    ids=["few lines", "stacks that differ only in the number", "a caller with the number"],
)
def test_read_counts_that_may_end_names_adds_note(text):
    (note,) = read_from_bytes(text).notes
    assert "part of a name" in note


def test_read_collapse_format_takes_one_count_per_line():
    profile = read_from_bytes("main;worker 1 300\nmain;worker 2 400\n", "collapse")
    assert get_folded_stacks(profile) == {"main;worker 1": 300, "main;worker 2": 400}
    assert (profile.baseline_index, profile.notes) == (None, ())


@pytest.mark.parametrize("comment", ["# CPU 0: Core ID 0, Socket ID 0", "# cmdline : a; sleep 1"])
def test_detect_long_perf_header_is_not_folded(comment):
    sample = "app 7 1.000001: 5 cycles:\n\t            1139 main+0x9 (/bin/app)\n\n"
    assert get_folded_stacks(read_from_bytes(f"{comment}\n#\n" * 600 + sample)) == {"app;main": 5}


def test_read_comparison_with_single_count_line_adds_note():
    profile = read_from_bytes("idle 7\n" + COMPARISON)
    assert profile.baseline_index is None
    assert "40 of 41 lines" in profile.notes[0]
    assert "'idle'" in profile.notes[0]
    assert read_from_bytes("a;worker 1 5\na;b 5\na;c 5\n").notes == ()


def test_read_numeric_leaf_is_not_a_count():
    profile = read_from_bytes("a;b 1\na;b;5\na; 2\n")
    assert get_folded_stacks(profile) == {"a;b": 1, "a;[no frames]": 2}
    assert "line 2: 'a;b;5'" in profile.notes[0]


def test_read_comment_ending_in_number_is_skipped_in_any_chunk(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    assert get_folded_stacks(read_from_bytes("a;b 1\n" * 50 + "# run 12\na;b 1\n")) == {"a;b": 51}


def test_read_indentation_is_not_part_of_name():
    assert get_folded_stacks(read_from_bytes("a;b 1\n    a;b 2\n\ta 4\n")) == {"a;b": 3, "a": 4}


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n"])
def test_read_lines_ending_in_cr_are_split(end):
    assert get_folded_stacks(read_from_bytes("a;b 1\ra;c 2" + end)) == {"a;b": 1, "a;c": 2}


def test_read_line_without_count_is_reported():
    profile = read_from_bytes("# a comment 12\na;b 1\na;b;c\nd 2\n")
    assert get_folded_stacks(profile) == {"a;b": 1, "d": 2}
    assert profile.notes == (
        "skipped 1 line that is not a stack and a count, first line 3: 'a;b;c'",
    )


def test_read_truncated_last_line_is_omitted():
    profile = read_from_bytes("a;b 1\na;c")
    assert get_folded_stacks(profile) == {"a;b": 1}
    assert "truncated" in profile.notes[0]


def test_read_annotations_set_frame_kinds():
    frames = read_from_bytes("a_[j];b_[i];c_[k];d_[w] 1\n").frames
    assert sorted((f.name, f.kind, f.inlined) for f in frames) == [
        ("a", "jit", False),
        ("b", "other", True),
        ("c", "kernel", False),
        ("d", "waiting", False),
    ]


def test_detect_very_long_first_line_is_folded():
    stack = ";".join(["x" * 100_000] * 3)
    assert get_folded_stacks(read_from_bytes(f"{stack} 7\n")) == {stack: 7}


def test_read_counted_line_is_not_prose_or_comment():
    profile = read_from_bytes("GC thread 500\nidle\nmain;a 1\n#hash 7\n\ufeffmain;a 2\n")
    assert get_folded_stacks(profile) == {"GC thread": 500, "#hash": 7, "main;a": 3}
    assert "line 2: 'idle'" in profile.notes[0]


def test_read_truncated_comparison_adds_note():
    assert "truncated" in read_from_bytes("a;b 10 12\na;c 5 6\na;d 3").notes[0]


def test_write_comparison_with_threshold_keeps_removed_code():
    profile = read_from_bytes("main;gone 500 0\nmain;prefix_length 500 500\nmain;tiny 1 1\n")
    assert (
        write_to_bytes(profile, "folded", 5)
        == b"main 1 1\nmain;gone 500 0\nmain;prefix_length 500 500\n"
    )


def test_read_empty_stack_is_counted():
    assert get_folded_stacks(read_from_bytes("a;b 1\n 12\n")) == {"a;b": 1, "[no frames]": 12}
