"""The Python API raises its own exceptions, and gives the same results as the commands."""

import io
import json
import shutil

import pytest

import proftools
from proftools import UnsupportedError, UsageError
from proftools.writers.registry import Subject, list_output_formats
from tests.helpers.commands import DATA, run_command, run_top_json
from tests.helpers.random_profiles import LABELED_PERF_TEXT

BEFORE, AFTER = b"main;a 400\nmain;b 100\nmain;c 50\n", b"main;a 800\nmain;b 101\nmain;c 50\n"


def load_text(text=BEFORE):
    return proftools.load(io.BytesIO(text))


def compare_texts():
    return proftools.diff(load_text(), load_text(AFTER))


@pytest.mark.parametrize("name", ["bogus", "thresholds"])
@pytest.mark.parametrize(
    ("build_subject", "to"),
    [
        *((load_text, to) for to in list_output_formats()),
        *((compare_texts, to) for to in list_output_formats(Subject.COMPARISON)),
    ],
)
def test_save_unknown_option_raises_and_keeps_file(build_subject, to, name, tmp_path):
    (path := tmp_path / "old").write_text("kept")
    with pytest.raises(UsageError, match=f"unknown .* option '{name}';"):
        build_subject().save(path, to, **{name: 1})
    with pytest.raises(UsageError, match=f"unknown .* option '{name}';"):
        build_subject().write(io.BytesIO(), to, **{name: 1})
    assert path.read_text() == "kept"


@pytest.mark.parametrize(
    ("invalid_call", "pattern"),
    [
        (
            lambda: load_text().chart("top", colour="red"),
            "unknown chart option 'colour'; valid options: .*limit",
        ),
        (lambda: load_text().chart("flame", limit=3), "^limit does not apply to a flame chart"),
        (lambda: compare_texts().chart(bogus=1), "unknown .* option 'bogus'"),
        (
            lambda: proftools.trend_chart([load_text(), load_text()], bogus=1),
            "unknown .* option 'bogus'",
        ),
        (lambda: load_text().annotate("a", bogus=1), "unknown .* option 'bogus'"),
        (
            lambda: load_text().chart("top", sort="calls"),
            "^sort must be .*self.*total.*, got 'calls'",
        ),
        (lambda: compare_texts().chart(sort="calls"), "^sort must be .*self.*total.*, got 'calls'"),
        (
            lambda: proftools.trend_chart([load_text(), load_text()], sort="x"),
            "^sort must be .*self.*total.*, got 'x'",
        ),
        (lambda: load_text().functions(limit=-1), "^limit .*got -1"),
        (lambda: compare_texts().functions(limit=-1), "^limit .*got -1"),
        (lambda: compare_texts().exceeds(float("nan")), "^percent .*got nan"),
        (lambda: load_text().write(io.BytesIO(), "dot", node_labels=["x"]), "^node_labels .*'x'"),
        (lambda: load_text().write(io.BytesIO(), "flame", encoding="x"), "^encoding .*'x'"),
        (lambda: load_text().write(io.StringIO(), "folded"), "binary stream"),
        (lambda: proftools.load(io.StringIO("a 1")), "opened with 'rb'"),
        (lambda: proftools.load(["a", "b"]), "each as one argument"),
        (lambda: proftools.merge([load_text()]), "got list"),
        (lambda: proftools.diff("a", "b"), "got str"),
    ],
)
def test_api_invalid_argument_raises_usage_error(invalid_call, pattern):
    with pytest.raises(UsageError, match=pattern):
        invalid_call()


def test_write_chart_threshold_option_applies():
    load_text().write(out := io.BytesIO(), "chart", image="svg", threshold=50)
    assert b"2 functions" in out.getvalue()


@pytest.mark.parametrize("suffix", [".txt", ".json", ".csv"])
def test_comparison_saved_table_matches_prof_diff(suffix, tmp_path):
    paths = tmp_path / "before", tmp_path / "after"
    for path, text in zip(paths, (BEFORE, AFTER), strict=True):
        path.write_bytes(text)
    api_path, command_path = tmp_path / f"ours{suffix}", tmp_path / f"theirs{suffix}"
    proftools.diff(*map(proftools.load, paths)).save(api_path, hide_noise=True)
    run_command("prof-diff", *paths, "--hide-noise", "-o", command_path)
    assert api_path.read_bytes() == command_path.read_bytes()
    if suffix == ".json":
        assert [row["name"] for row in json.loads(api_path.read_text())["functions"]] == [
            "a",
            "main",
        ]


def test_chart_without_data_names_cause():
    one_sample = load_text(b"app 1 5.000000: 1000 cpu-clock:\n\t          401000 main (/app)\n\n")
    with pytest.raises(UnsupportedError, match="span no time"):
        one_sample.chart("timeline")
    with pytest.raises(UnsupportedError, match="neither profile has any cost"):
        proftools.diff(load_text(b"a;b 0\n"), load_text(b"a;b 0\n")).chart()


@pytest.mark.parametrize(
    ("letters", "run_count"),
    [("a A", 1), ("A a", 1), ("a A A", 2), ("a A b B", 2), ("b B a A A", 3)],
)
def test_load_executables_among_inputs_apply_to_following_gmon(letters, run_count, tmp_path):
    paths = {}
    for letter, directory in (("a", "i386"), ("b", "x86_64-pie")):
        paths[letter] = DATA / "gmon" / directory / "prog"
        # A copy, because an executable in the same directory would be found without being named.
        paths[letter.upper()] = shutil.copy(
            DATA / "gmon" / directory / "gmon.out", tmp_path / letter
        )
    files = [paths[letter] for letter in letters.split()]
    for rows in (proftools.load(*files).functions(), run_top_json(*files)["functions"]):
        assert sum(row["calls"] for row in rows if row["name"] == "heavy") == 3 * run_count


@pytest.mark.parametrize(("other", "expects_note"), [("task-clock", True), ("cpu-clock:u", False)])
def test_merge_different_clocks_adds_note(other, expects_note):
    parts = (
        load_text(LABELED_PERF_TEXT.replace("cpu-clock", event).encode())
        for event in ("cpu-clock", other)
    )
    assert any("different events" in note for note in proftools.merge(*parts).notes) == expects_note


def test_comparison_total_change_has_documented_attributes():
    total = compare_texts().whole
    assert (total.before, total.after, total.delta, total.noise) == (550, 951, 401, False)
    assert total.percent == pytest.approx(100 * 401 / 550)
