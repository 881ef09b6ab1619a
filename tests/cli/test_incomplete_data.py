"""Missing data fails the gate and batches, and options without effect are rejected."""

import gzip
import os
from dataclasses import replace
from pathlib import Path

import pytest

import proftools
from proftools import batch
from proftools.errors import InputError, ProftoolsError, UsageError
from proftools.pipeline.load import read_profile
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_expecting_error,
    write_to_bytes,
)

STACKS = b"main;parse 9000\nmain;render 1000\n"
EXECUTABLE = DATA / "gmon" / "x86_64-pie" / "prog"
TWO_EVENTS = "events: Dr Ir\nfn=main\n1 0 70\n"


@pytest.fixture(autouse=True)
def create_inputs(temporary_working_directory):
    Path("in").mkdir()
    Path("in/a.folded").write_bytes(STACKS)


def replace_data(profile, **changes):
    return proftools.Profile(replace(profile.data, **changes))


def test_fail_over_truncated_compressed_input_exits_1():
    stacks = "".join(f"main;function_{index} 1\n" for index in range(5000))
    Path("b.gz").write_bytes(gzip.compress(stacks.encode())[:-2000])
    for paths in (["in/a.folded", "b.gz"], ["b.gz", "in/a.folded"]):
        assert "b.gz is truncated" in run_expecting_error("prof-diff", *paths, "--fail-over=10")
        run_command("prof-diff", *paths)


@pytest.mark.parametrize(
    "flags", [["--focus=parse"], ["--focus=parse", "--focus=render"], ["-zparse"]]
)
def test_fail_over_function_inlined_in_after_exits_1(flags):
    Path("b.folded").write_bytes(b"main 18000\nmain;render 1000\n")
    message = run_expecting_error("prof-diff", "in/a.folded", "b.folded", "--fail-over=10", *flags)
    assert "parse matches no function in b.folded" in message


def test_exceeds_unmatched_ignore_pattern_gives_verdict():
    profile = proftools.load("in/a.folded")
    assert not proftools.diff(profile, profile, ignore="idle").exceeds(10)


def test_exceeds_profile_without_cost_raises():
    with pytest.raises(InputError, match="no cost to compare"):
        proftools.diff(
            read_from_bytes("events: Ir\nfn=main\n1 70\n"),
            read_from_bytes("events: Ir\nfn=main\n1 0\n"),
        ).exceeds(10)


@pytest.mark.parametrize("filters", [{}, {"focus": "render"}])
def test_exceeds_lost_samples_raises_only_above_limit(filters):
    sample = "app 1 1.000000: 1 cycles:\n\t1 {} (/app)\n\n"
    Path("perf.txt").write_text(sample.format("parse") * 980 + sample.format("render") * 10)
    profile = proftools.load("perf.txt", **filters)
    assert not proftools.diff(profile, replace_data(profile, lost_sample_count=10)).exceeds(10)
    with pytest.raises(InputError, match=r"lost 1\.1% of its samples"):
        proftools.diff(profile, replace_data(profile, lost_sample_count=11)).exceeds(10)


@pytest.mark.parametrize("path", ["in/a.folded", DATA / "text" / "gprof_cycle.gprof.txt"])
def test_merge_and_filters_keep_truncation_and_losses(path):
    complete = proftools.load(path)
    incomplete = replace_data(complete, truncated=True, lost_sample_count=7)
    total = proftools.merge(complete, incomplete).filter(
        focus="main", fold_recursion=True, group_by="function", relative=True
    )
    assert (total.data.truncated, total.data.lost_sample_count) == (True, 7)


def test_exceeds_sum_with_failed_input_raises():
    Path("in/b.perf.data").touch()
    total, _ = batch.merge_inputs("in", jobs=1)
    with pytest.raises(InputError, match=r"partial sum \(1 of 2 inputs failed\)"):
        proftools.diff(read_profile("in/a.folded"), total).exceeds(10)


def test_batch_corrupt_file_with_capture_name_fails():
    expected = []
    for name in ("perf.data", "x.perf.data", "x.syscap", "x.pb.gz", "callgrind.out.12", "x.tar.gz"):
        for prefix, content in (("empty", b""), ("corrupt", b"\0\xff" * 400)):
            Path("in", prefix).mkdir(exist_ok=True)
            Path("in", prefix, name).write_bytes(content)
            expected.append(f"in/{prefix}/{name}")
    for name in ("._x.perf.data", "model.data", "notes.txt"):
        Path("in", name).write_bytes(b"\0\xff" * 400)
    summary = batch.convert("in", "site", "folded", jobs=1)
    assert sorted(failure.input for failure in summary.failures) == sorted(expected)
    assert summary.counts["skipped"] == 3


@pytest.mark.parametrize("input_format", [None, "folded"])
def test_merge_skips_version_file_and_symlink_duplicate(input_format):
    Path("in/VERSION").write_text("release 3\n")
    Path("in/flat.folded").write_text("idle 5\n")
    os.symlink("a.folded", "in/latest")
    total, summary = batch.merge_inputs("in", jobs=1, format=input_format)
    assert get_folded_stacks(total) == {"main;parse": 9000, "main;render": 1000, "idle": 5}
    assert str(summary) == "2 merged, 1 skipped"


def test_read_default_metric_without_cost_selects_another():
    profile = read_from_bytes(TWO_EVENTS)
    assert (profile.metric.name, profile.metric.total) == ("Ir", 70)


@pytest.mark.parametrize("output_format", ["dot", "flame", "graph", "chart", "html"])
@pytest.mark.parametrize("text", ["main;parse 0\n", "events: Ir\nfn=main\n1 0\n"])
def test_write_image_of_profile_without_cost_raises(text, output_format):
    with pytest.raises(ProftoolsError, match="no cost"):
        write_to_bytes(read_from_bytes(text), output_format)


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["prof-top", "--binary", EXECUTABLE], "only to gmon.out"),
        (["prof2dot", EXECUTABLE], "only to gmon.out"),
        (["prof-convert", "--merge", "--to=dot", "--binary", EXECUTABLE], "only to gmon.out"),
        (["prof-top", "--symbol-dir=in"], "--symbol-dir applies only"),
        (["prof-top", "--sysroot=in"], "--sysroot applies only"),
        (["prof-fold", "--inline"], "--inline cannot"),
        (["prof-fold", "--addrs"], "--addrs applies only"),
        (["flamegraph", "--reverse", "-o", "x.folded"], "--reverse does not apply"),
        (["prof2dot", "--strip", "-o", "x.html"], "--strip does not apply"),
        (["prof-diff", "-e1", "in/a.folded"], "--edge-thres does not apply"),
        (["prof-convert", "--to=dot", "--allow-partial"], "requires --merge"),
    ],
)
def test_option_without_effect_is_rejected(argv, expected):
    assert expected in run_expecting_error(*argv, "in/a.folded", status=2)


def test_load_binary_is_accepted_only_if_one_input_uses_it():
    gprof_text = DATA / "text" / "gprof_cycle.gprof.txt"
    with pytest.raises(UsageError, match="not to gprof input"):
        proftools.load(gprof_text, binary=EXECUTABLE)
    total = proftools.load(gprof_text, EXECUTABLE.with_name("gmon.out"), binary=EXECUTABLE)
    assert total.format == "gprof+gmon"


def test_diff_period_with_counted_samples_is_rejected():
    profile = proftools.load(DATA / "syscap" / "3.46-demo.syscap")
    with pytest.raises(UsageError, match=r"^period 5 has no effect"):
        proftools.diff(profile, profile, period=5)
