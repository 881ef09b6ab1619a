"""Conversion of directories and archives."""

import gzip
import json
import os
import shutil
import tarfile
import zipfile
from compression import zstd
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools import batch, limits
from proftools.analysis.filters import Filters
from proftools.batch import jobs, running_total
from proftools.batch.discovery import list_files
from proftools.batch.executors.local import LocalExecutor
from proftools.batch.output_names import OutputNamer
from proftools.errors import InputError, OutputError, UsageError
from proftools.graph.thresholds import Thresholds
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.writers.registry import get_output_format
from tests.helpers.batch_files import (
    STACKS,
    SYSCAP,
    build_tar,
    build_zip,
    convert_to_site,
    get_statuses,
    list_outputs,
    write_files,
)
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    parse_folded,
    run_command,
    run_expecting_error,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_run_job_several_formats_reads_capture_once(monkeypatch):
    write_files({"a": STACKS})
    reads = []
    monkeypatch.setattr(
        jobs, "read_profile", lambda *args: reads.append(args) or read_profile(*args)
    )
    settings = jobs.JobSettings(ReadOptions(), Filters(), Thresholds())
    result = jobs.run_job(
        jobs.Job("a", "a", "folded", (), settings, ["dot", "flame", "folded"], "x")
    )
    assert (len(reads), len(result.output_paths)) == (1, 3)


def test_convert_nested_compressed_archives_extracts_all():
    files = {"x/a": STACKS, "b.gz": gzip.compress(STACKS)}
    archives = {f"{kind}.tar.{kind}": build_tar(files, f"w:{kind}") for kind in ("gz", "bz2", "xz")}
    archives["zst.tar.zst"] = zstd.compress(build_tar(files))
    archives["plain"] = build_tar(files)
    archives["bzip.zip"] = build_zip(files, zipfile.ZIP_BZIP2)
    archives["twice.zip.gz"] = gzip.compress(build_zip(files, zipfile.ZIP_LZMA))
    write_files({"all.zip": build_zip(archives)})
    assert str(convert_to_site("all.zip")) == "14 converted"
    stems = sorted(name.partition(".")[0] for name in archives)
    assert list_outputs() == [
        f"all/{stem}/{name}.folded" for stem in stems for name in ("b.gz", "x/a")
    ]
    assert {Path("site", name).read_bytes() for name in list_outputs()} == {STACKS}


def test_convert_executable_input_applies_to_gmon_elsewhere():
    fixture = DATA / "gmon" / "x86_64-pie"
    gmon = (fixture / "gmon.out").read_bytes()
    write_files({"runs/gmon.out": gmon, "a.tar": build_tar({"gmon.out": gmon})})
    assert str(convert_to_site(["runs", "a.tar"])) == "2 failed"
    assert str(convert_to_site(["runs", "a.tar", fixture / "prog"])) == "2 converted, 1 skipped"


def test_convert_tar_hard_link_counts_as_capture():
    write_files({"in/a": STACKS})
    os.link("in/a", "in/b")
    with tarfile.open("in.tar", "w") as archive:
        archive.add("in")
    assert get_folded_stacks(batch.merge_inputs("in.tar", jobs=1)[0]) == {
        "main;parse": 6,
        "main;render": 2,
    }
    assert "limit" in convert_to_site("in.tar", unpack_limit=len(STACKS) + 1).failures[0].reason


@pytest.mark.parametrize("mode", ["w:gz", "w:bz2", "w:xz"])
def test_convert_archive_truncated_before_first_member_fails(mode):
    write_files({"in/cut": build_tar({"a": STACKS}, mode)[:40], "in/good": STACKS})
    (failure,) = convert_to_site("in").failures
    assert failure.input == "in/cut" and "truncated" in failure.reason


def test_list_files_rewritten_perf_directory_changes_stamp():
    write_files({"in/data": b"old", "in/data.0": b""})
    before = list_files(["in"], None)
    write_files({"in/data": b"newer"})
    assert list_files(["in"], None) != before


def test_write_outputs_shared_error_is_reported_once():
    write_files({"a": (DATA / "text" / "uneven_periods.perf.txt").read_bytes()})
    with mock.patch.object(jobs, "save_output", side_effect=OutputError("the disk is full")):
        settings = jobs.JobSettings(ReadOptions(), Filters(), Thresholds())
        result = jobs.write_outputs(read_profile("a"), settings, ["dot", "folded"], "out")
    assert result.errors == ["no dot, folded: the disk is full"]


def test_merge_time_range_applies_to_each_capture():
    def build_perf_text(start, *names):
        sample = "app 1 {}.000000: 1 cycles:\n\t1 {} (/app)\n\n"
        return "".join(sample.format(start + i, name) for i, name in enumerate(names)).encode()

    write_files(
        {"in/a": build_perf_text(100, "warm", "work"), "in/b": build_perf_text(900, "warm", "work")}
    )
    write_files({"in/short": build_perf_text(500, "warm")})
    total, summary = batch.merge_inputs("in", jobs=1, filters=Filters(time="1-"))
    assert get_folded_stacks(total) == {"app;work": 2} and not summary.failures
    convert_to_site("in", merge=True, filters=Filters(time="1-"))
    assert Path("site/merged.folded").read_text() == "app;work 2\n"
    assert "no samples" in run_expecting_error(
        "prof-convert", "in", "--merge", "--to=folded", "--time=5-6"
    )


def test_archive_members_stay_in_output_directory(tmp_path):
    write_files({"private": STACKS})
    files = {
        "../../up": STACKS,
        f"{tmp_path}/absolute": STACKS,
        "..\\..\\back": STACKS,
        "link": (tarfile.SYMTYPE, str(tmp_path)),
        "link/through": STACKS,
        "soft": (tarfile.SYMTYPE, str(tmp_path / "private")),
        "hard": (tarfile.LNKTYPE, str(tmp_path / "private")),
        "pipe": (tarfile.FIFOTYPE, ""),
        "n" * 400 + "\x1b[31m\udcff": STACKS,
    }
    write_files(
        {"a.tar": build_tar(files), "b.zip": build_zip({"../../up": STACKS, "/root": STACKS})}
    )
    assert str(convert_to_site(["a.tar", "b.zip"])) == "7 converted, 4 skipped"
    assert sorted(os.listdir()) == ["a.tar", "b.zip", "private", "site"]
    assert len(list_outputs()) == 7 and all(name[:2] in ("a/", "b/") for name in list_outputs())
    assert not any(path.is_symlink() for path in Path("site").rglob("*"))


PATH_PARTS = st.sampled_from(
    ["a", "A", "a-2", "a.html", "index", "..", "", "é" * 200 + "..", "a/b"]
)


@given(st.lists(st.lists(PATH_PARTS, min_size=1, max_size=3), max_size=12))
def test_output_namer_random_paths_are_unique_and_contained(input_paths):
    names = OutputNamer([get_output_format("html"), get_output_format("dot")], ["index.html"])
    paths = [
        "index.html",
        *(
            item.lower()
            for input_parts in input_paths
            for item in names.reserve_paths(input_parts).values()
        ),
    ]
    assert len(set(paths)) == len(paths)
    assert not any(other.startswith(path + "/") for path in paths for other in paths)
    parts = [part for path in paths for part in path.split("/")]
    assert all(part.strip(".") and len(part.encode()) < 256 for part in parts)


def test_convert_duplicate_names_are_numbered():
    write_files({"one/p": STACKS, "two/p": b"a;b 1\n", "n.tar": build_tar({"p": STACKS})})
    write_files({"n.zip": build_zip({"p": STACKS})})
    convert_to_site(["one/p", "two/p", "one/p", "n.tar", "n.zip"])
    assert list_outputs() == ["n/p-2.folded", "n/p.folded", "p-2.folded", "p.folded"]


def test_convert_archive_over_limit_fails(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 3)
    many, big = dict.fromkeys("abcd", STACKS), {"a": bytes(3 << 20)}
    nested = build_zip({"z": build_zip({"z": build_zip({"z": build_zip({"a": STACKS})})})})
    inputs = {"many.tar": build_tar(many), "many.zip": build_zip(many), "big.tar": build_tar(big)}
    inputs |= {
        "big.zip": build_zip(big),
        "nested": nested,
        "name": build_tar({"n" * (2 << 20): b""}),
    }
    write_files(inputs)
    reasons = [failure.reason for failure in convert_to_site(inputs, unpack_limit=1 << 20).failures]
    expected = [*["3 members"] * 2, *["--unpack-limit"] * 2, "nested deeper", "header"]
    assert all(text in reason for text, reason in zip(expected, reasons, strict=True)), reasons
    assert list_outputs() == []


@pytest.mark.parametrize("end", [1024, 1100, 1540])
def test_convert_truncated_archive_keeps_complete_members_and_fails(end):
    write_files({"cut.tar": build_tar({"a": STACKS, "b": STACKS})[:end]})
    assert get_statuses(convert_to_site("cut.tar")) == {
        "cut.tar/a": "converted",
        "cut.tar": "failed",
    }


def test_convert_failed_inputs_do_not_stop_others():
    uneven = (DATA / "text" / "uneven_periods.perf.txt").read_bytes()
    write_files(
        {"in/\x1b[2Jbad": SYSCAP[:256] + b"\3" * 64, "in/good": STACKS, "in/uneven": uneven}
    )
    os.mkfifo("in/pipe")
    os.symlink("nowhere", "in/dangling")
    result = run_command(
        "prof-convert", "in", "gone", "--to=folded,syscap", "--out-dir=site", status=1
    )
    corrupt_line, partial_line, missing_line, summary_line = result.stderr.decode().splitlines()
    assert r"in/\x1b[2Jbad is corrupt at byte 256" in corrupt_line
    assert "in/uneven: no syscap" in partial_line and "cannot open gone" in missing_line
    assert "1 converted, 2 skipped, 3 failed" in summary_line
    assert list_outputs() == ["in/good.folded", "in/good.syscap", "in/uneven.folded"]
    assert json.loads(Path("site/manifest.json").read_text())["counts"]["failed"] == 3


def test_convert_unrelated_files_are_not_replaced():
    write_files(
        {"in/a": STACKS, "site/in/a.folded": b"mine", "site/b": STACKS, "site/b.folded": STACKS}
    )
    summary = convert_to_site(["in", "site/b", "site/b.folded"])
    assert [item.reason for item in summary.failures if "not from prof-convert" in item.reason]
    assert Path("site/in/a.folded").read_bytes() == b"mine" and "b-2.folded" in list_outputs()
    write_files({"www/index.html": b"mine"})
    assert "www/index.html exists" in run_expecting_error("prof-convert", "in", "--out-dir=www")
    for directory in ("in", "."):
        with pytest.raises(UsageError, match="in itself"):
            batch.convert("in", directory)


def test_convert_output_directory_inside_input_is_excluded():
    write_files({"a": STACKS})
    assert [str(convert_to_site(".")) for _ in range(2)] == ["1 converted", "1 unchanged"]


def test_merge_incompatible_capture_is_excluded():
    write_files({"in/a": STACKS, "in/b": (DATA / "syscap" / "3.46-memprof.syscap").read_bytes()})
    total, summary = batch.merge_inputs("in", jobs=1)
    assert get_folded_stacks(total) == parse_folded(STACKS)
    assert "cannot be added" in summary.failures[0].reason
    assert [bool(convert_to_site("in", merge=True).failures) for _ in range(2)] == [True, True]


def test_convert_invalid_request_prints_one_line():
    write_files({"in/notes": b"hello\n", "a": STACKS})
    with pytest.raises(InputError, match="no profile in in"):
        convert_to_site("in")
    shutil.rmtree("site")
    assert "--out-dir" in run_expecting_error("prof-convert", "a", "--to=dot,flame", status=2)
    assert "--to" in run_expecting_error("prof-convert", "a", status=2)
    assert "--out-dir" in run_expecting_error("prof-convert", "a", "--to=dot", "-j2", status=2)
    assert "unknown" in run_expecting_error(
        "prof-convert", "a", "--to=gif", "--out-dir=site", status=2
    )
    assert "cannot write" in run_expecting_error("prof-convert", "in", "--out-dir=a")
    assert not os.path.exists("site")


def write_small_captures(count):
    """Write `count` folded files that share one stack, and return the expected sum."""
    write_files(
        {f"in/{i}.folded": b"main;shared 1\nmain;f%d %d\n" % (i, i + 1) for i in range(count)}
    )
    return {"main;shared": count} | {f"main;f{i}": i + 1 for i in range(count)}


@pytest.mark.parametrize("min_pending_entries", [1, 1 << 20])
def test_merge_many_small_files_sums_each_once(monkeypatch, min_pending_entries):
    monkeypatch.setattr(running_total, "_MIN_PENDING_ENTRIES", min_pending_entries)
    expected = write_small_captures(100)
    write_files({"in/50x.folded": b"\0"})
    profile, summary = batch.merge_inputs("in", jobs=1)
    assert get_folded_stacks(profile) == expected
    assert [failure.input for failure in summary.failures] == ["in/50x.folded"]


class _WorkerKiller:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (3,)


def test_local_executor_worker_death_fails_one_job_of_group():
    write_files({"a": STACKS})
    settings = jobs.JobSettings(ReadOptions(), Filters(), Thresholds())
    job = jobs.Job("a", "a", "folded", (), settings, (), "x")
    with closing(LocalExecutor(1)) as executor:
        results = executor.submit([job, job._replace(name=_WorkerKiller()), job]).result()
    assert [result.profile is not None for result in results] == [True, False, True]
    assert "its worker died (exit status 3)" in results[1].errors[0]


@pytest.mark.parametrize(
    ("capture", "arguments", "has_note"),
    [
        ("stacks", ["-o", "x.pb.gz"], False),
        ("stacks", ["-o", "x.pb.gz", "--merge"], False),
        ("stacks", ["-o", "x", "--to", "callgrind", "-n", "1"], False),
        ("stacks", ["-o", "x.folded"], True),
        ("arcs", ["-o", "x", "--to", "callgrind"], False),
        ("arcs", ["-o", "x", "--to", "callgrind", "-n", "1"], True),
        ("arcs", ["-o", "x.pb.gz"], True),
    ],
)
def test_convert_names_other_events_only_if_output_omits_them(capture, arguments, has_note):
    shutil.copy(DATA / "formats/go_cpu.pb.gz", "stacks")
    write_files({"arcs": b"events: Ir Dr\nfn=main\n1 5 2\ncfn=f\ncalls=1 1\n1 3 1\nfn=f\n1 3 1\n"})
    result = run_command("prof-convert", capture, *arguments)
    assert (b"pick another with --event" in result.stderr) == has_note


@pytest.mark.parametrize(("formats", "has_note"), [("pprof", False), ("pprof,folded", True)])
def test_manifest_names_other_events_only_if_an_output_omits_them(formats, has_note):
    batch.convert(DATA / "formats/go_cpu.pb.gz", "site", formats)
    assert ("pick another" in Path("site/manifest.json").read_text()) == has_note
