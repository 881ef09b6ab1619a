"""Real heap profilers: proftools agrees with their own tools, and prof-record runs them."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import proftools
from tests.helpers.commands import DATA, require_programs, run_command, run_expecting_error


def run_tool(directory, *command, **environment):
    return subprocess.run(
        command,
        cwd=directory,
        env={**os.environ, **environment},
        check=True,
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout


def get_self_costs(path, event, **options):
    """Return the self cost of each function that has a name, which loses its parameters."""
    rows = proftools.load(path, event=event, **options).functions()
    return {
        row["name"].partition("(")[0]: row["self"]
        for row in rows
        if row["self"] and not row["name"].startswith("[")
    }


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    require_programs("c++")
    directory = tmp_path_factory.mktemp("heap")
    source = DATA / "heaptrack" / "app.cpp"
    run_tool(directory, "c++", "-g", "-O1", "-fno-omit-frame-pointer", source, "-o", "app")
    return directory / "app"


@pytest.mark.parametrize("event", ["peak", "leaked", "allocations"])
def test_heaptrack_costs_equal_heaptrack_print(app, tmp_path, event):
    require_programs("heaptrack", "heaptrack_print", "zstd")
    run_tool(tmp_path, "heaptrack", "-o", "app", app)
    run_tool(tmp_path, "heaptrack_print", "app.zst", "--flamegraph-cost-type", event, "-F", "out")
    expected = Counter()
    for line in (tmp_path / "out").read_text().splitlines():
        names = re.findall(r"\b(leak|churn|spike)\(", line)
        expected[names[-1] if names else None] += int(line.split()[-1])
    assert proftools.load(tmp_path / "app.zst", event=event).metric.total == expected.total()
    del expected[None]
    assert get_self_costs(tmp_path / "app.zst", event) == +expected


def test_jemalloc_costs_equal_jeprof(app, tmp_path):
    require_programs("jeprof")
    settings = "prof:true,prof_final:true,prof_accum:true,lg_prof_sample:14"
    run_tool(tmp_path, app, MALLOC_CONF=settings, LD_PRELOAD="libjemalloc.so.2")
    (dump,) = tmp_path.glob("*.heap")
    report = run_tool(tmp_path, "jeprof", "--text", "--show_bytes", "--alloc_space", app, dump)
    totals = re.findall(r"(?m)(\d+) +[\d.]+% (leak|churn)$", report)
    costs = get_self_costs(dump, "allocated")
    assert len(totals) == 2
    for total, name in totals:
        assert costs[name] == pytest.approx(int(total), abs=2)


def test_gperftools_dump_and_its_pprof_without_names_are_symbolized(app, tmp_path):
    require_programs("go", "google-pprof")
    run_tool(tmp_path, app, HEAPPROFILE="app", LD_PRELOAD="libtcmalloc.so.4")
    dump, converted = tmp_path / "app.0001.heap", tmp_path / "app.pb.gz"
    run_tool(
        tmp_path, "go", "tool", "pprof", "-proto", "-symbolize=none", "-output", converted, dump
    )
    for path in (dump, converted):
        expected = {"churn": 40_000_000, "spike": 3_000_000, "leak": 2_000_000}
        assert get_self_costs(path, "allocated") == expected
        assert get_self_costs(path, "leaked") == {"leak": 2_000_000}
    run_command("prof-diff", dump, converted, "--event", "allocated", "--fail-over", "0")


def test_heap_dump_of_rebuilt_binary_gets_no_names(app, tmp_path):
    require_programs("google-pprof")
    copy = shutil.copy(app, tmp_path)
    run_tool(tmp_path, copy, HEAPPROFILE="app", LD_PRELOAD="libtcmalloc.so.4")
    dump = tmp_path / "app.0001.heap"
    os.utime(copy, (dump.stat().st_mtime + 10,) * 2)
    assert get_self_costs(dump, "leaked") == {}
    assert get_self_costs(dump, "leaked", symbol_dirs=[app.parent]) == {"leak": 2_000_000}


@pytest.mark.parametrize("profiler", ["heaptrack", "valgrind"])
def test_capture_memory_finds_leak(app, tmp_path, monkeypatch, profiler):
    require_programs(profiler)
    for name in (profiler, f"{profiler}.bin"):
        if path := shutil.which(name):
            (tmp_path / name).symlink_to(path)
    monkeypatch.setenv("PATH", str(tmp_path))
    capture = proftools.capture([app], memory=True, event="leaked")
    first = capture.profile.functions()[0]
    assert (capture.status, first["name"], first["self"]) == (0, "leak(int)", 2_000_000)


def test_record_memory_keeps_output_and_status_of_program(tmp_path):
    require_programs("heaptrack")
    program = [sys.executable, "-IS", "-c", "print('hello'); raise SystemExit(3)"]
    result = run_command("prof-record", "--memory", "--", *program, status=3, cwd=tmp_path)
    assert result.stdout == b"hello\n"
    assert proftools.load(tmp_path / "capture.pb.gz").metric.name == "peak"


def test_capture_memory_without_profiler_names_package(app, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(proftools.ProftoolsError, match=r"package heaptrack.*-e page-faults"):
        proftools.capture([app], memory=True)


@pytest.mark.parametrize("flags", [["--wall"], ["-F", "99"], ["-e", "cycles"], ["-o", "a.syscap"]])
def test_record_memory_with_sampling_flag_is_rejected(app, tmp_path, flags):
    run_expecting_error("prof-record", "--memory", *flags, "--", app, status=2, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
