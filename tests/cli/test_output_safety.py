"""Existing files survive wrong output paths and failures."""

import gzip
import io
import shutil
import tarfile
from pathlib import Path

import pytest

import proftools
from proftools import batch
from proftools.errors import OutputError
from proftools.writers.registry import list_output_formats
from tests.helpers.commands import (
    DATA,
    run_command,
    run_expecting_error,
)

STACKS = b"main;parse 3\nmain;render 1\n"
GMON_DIRECTORY = DATA / "gmon" / "x86_64-pie"
SYSCAP = DATA / "syscap" / "3.46-demo.syscap"
PERF_TEXT = DATA / "text" / "crlf.perf.txt"
GPROF_TEXT = DATA / "text" / "gprof_cycle.gprof.txt"


def build_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(SYSCAP, "capture")
    return buffer.getvalue()


PROTECTED_FILES = {
    "perf.data": b"PERFILE2" + bytes(200),
    "compressed perf.data": gzip.compress(b"PERFILE2" + bytes(200)),
    "syscap": SYSCAP.read_bytes(),
    "gmon.out": (GMON_DIRECTORY / "gmon.out").read_bytes(),
    "pstats": (DATA / "formats" / "cprofile.pstats").read_bytes(),
    "pprof": (DATA / "formats" / "go_cpu.pb.gz").read_bytes(),
    "perf script": PERF_TEXT.read_bytes(),
    "gprof": GPROF_TEXT.read_bytes(),
    "folded": STACKS,
    "ELF": (GMON_DIRECTORY / "prog").read_bytes(),
    "script": b"#!/bin/sh\nexit 0\n",
    "archive": build_tar(),
    "V8": b'{"nodes":[{"id":1,"callFrame":{"functionName":"(root)"}}],"samples":[1]}',
    "compressed Chrome trace": gzip.compress(b'{"traceEvents": []}'),
    "Python sampling binary": b"HCAT\x01\0\0\0" + bytes(64),
    "Java Flight Recorder": b"FLR\0\0\x02\0\x01" + bytes(64),
    "gperftools": bytes(8) + b"\x03" + bytes(63),
}


@pytest.fixture(autouse=True)
def create_inputs(temporary_working_directory):
    Path("a.folded").write_bytes(STACKS)


@pytest.mark.parametrize("kind", PROTECTED_FILES)
def test_save_over_protected_file_raises_and_keeps_it(kind):
    Path("target").write_bytes(PROTECTED_FILES[kind])
    profile = proftools.load("a.folded")
    with pytest.raises(OutputError, match="refusing to overwrite target"):
        profile.save("target", "flame")
    with pytest.raises(OutputError, match="refusing to overwrite target"):
        proftools.diff(profile, profile).save("target", "text")
    assert Path("target").read_bytes() == PROTECTED_FILES[kind]


@pytest.mark.parametrize(
    "argv",
    [
        "flamegraph",
        "prof2dot",
        "prof2dot --list-functions +",
        "prof-fold",
        "prof-top",
        "prof-chart",
        "prof-diff a.folded",
        "prof-convert --to html",
        "prof-convert --merge --to pprof",
    ],
)
def test_command_output_over_capture_is_refused(argv):
    shutil.copy(SYSCAP, "capture")
    assert "syscap format" in run_expecting_error(*argv.split(), "a.folded", "-o", "capture")
    assert Path("capture").read_bytes() == SYSCAP.read_bytes()


def test_prof2dot_output_over_discovered_executable_is_refused():
    for name in ("gmon.out", "prog"):
        shutil.copy(GMON_DIRECTORY / name, name)
    assert "an executable" in run_expecting_error("prof2dot", "gmon.out", "-o", "prog")
    assert Path("prog").read_bytes() == PROTECTED_FILES["ELF"]


@pytest.mark.parametrize("path", [GPROF_TEXT, PERF_TEXT])
@pytest.mark.parametrize("output_format", list_output_formats())
def test_save_over_earlier_output_succeeds(path, output_format):
    proftools.load(path).save("out", output_format)
    earlier_output = Path("out").read_bytes()
    proftools.load("a.folded").save("out", output_format)
    assert Path("out").read_bytes() != earlier_output


@pytest.mark.parametrize("path", [GPROF_TEXT, PERF_TEXT])
@pytest.mark.parametrize("flag", ["--all", "--info", "--json", "--csv", "--descendants=main"])
def test_table_over_earlier_table_succeeds(path, flag):
    for _ in range(2):
        run_command("prof-top", path, flag, "-o", "out")


def test_batch_output_replaced_by_capture_is_kept():
    batch.convert("a.folded", "site", "dot", jobs=1)
    shutil.copy(SYSCAP, "site/a.folded.dot")
    (failure,) = batch.convert("a.folded", "site", "dot", jobs=1).failures
    assert "refusing to overwrite" in failure.reason
    assert Path("site/a.folded.dot").read_bytes() == SYSCAP.read_bytes()


@pytest.mark.parametrize("destination", ["-osite/merged.folded", "--out-dir=site"])
def test_merge_with_failed_input_keeps_earlier_sum(destination):
    Path("site").mkdir()
    Path("b.folded").write_bytes(STACKS)
    argv = ["prof-convert", "a.folded", "b.folded", "--merge", "--to=folded", destination]
    run_command(*argv)
    Path("b.folded").write_bytes(b"")
    assert b"the sum was not written" in run_command(*argv, status=1).stderr
    assert Path("site/merged.folded").read_bytes() == b"main;parse 6\nmain;render 2\n"
    run_command(*argv, "--allow-partial", status=1)
    assert Path("site/merged.folded").read_bytes() == STACKS
