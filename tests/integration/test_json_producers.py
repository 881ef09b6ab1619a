"""Fresh recordings by Node.js and CPython, and our export in the Firefox Profiler's own CLI."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from proftools.graph.costs import compute_costs
from proftools.model.profile import Counter, Mark
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
    require_programs,
    wait_until,
    write_to_bytes,
)


def test_node_recording_keeps_every_sample(tmp_path):
    require_programs("node")
    script = DATA / "cpuprofile" / "app.js"
    argv = ["node", "--cpu-prof", "--cpu-prof-name=app.cpuprofile", script]
    subprocess.run(argv, cwd=tmp_path, check=True, timeout=120)
    data = (tmp_path / "app.cpuprofile").read_bytes()
    profile = read_from_bytes(data, lines=True)
    assert profile.sample_count == len(json.loads(data)["samples"])
    assert any(frame.name == "parse" and frame.file == str(script) for frame in profile.frames)


def test_cpython_gecko_output_matches_collapsed_output(tmp_path):
    for arguments in (
        ["run", "--binary", "-o", "work.bin", DATA / "firefox" / "work.py"],
        ["replay", "--gecko", "-o", "work.json", "work.bin"],
        ["replay", "--collapsed", "-o", "work.folded", "work.bin"],
    ):
        argv = [sys.executable, "-m", "profiling.sampling", *arguments]
        subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, timeout=120)

    def get_self_costs(name):
        costs = compute_costs(read_from_bytes((tmp_path / name).read_bytes()))
        rows = zip(costs.functions, costs.self_costs, strict=True)
        return sorted((function.name, cost) for function, cost in rows if cost)

    assert get_self_costs("work.json") == get_self_costs("work.folded") != []


def test_profiler_cli_shows_our_costs_marks_and_counters(tmp_path):
    require_programs("profiler-cli")
    profile = read_from_bytes((DATA / "cpuprofile" / "node.cpuprofile").read_bytes(), lines=True)
    start = int(profile.samples.time[0])
    profile = replace(
        profile,
        marks=(Mark(start, 2000, "io", "read file"),),
        counters=(Counter("Memory", "Heap size", "Bytes", [start, start + 10**6], [80, 30]),),
    )
    (tmp_path / "app.json").write_bytes(write_to_bytes(profile, "firefox"))
    environment = os.environ | {"PROFILER_CLI_SESSION_DIR": str(tmp_path)}

    def run_cli(*arguments):
        argv = ["profiler-cli", *arguments]
        return subprocess.run(
            argv, env=environment, capture_output=True, text=True, check=False, timeout=120
        )

    # On a busy machine, `load` stops waiting before its daemon is ready.
    run_cli("load", tmp_path / "app.json")
    try:
        wait_until(lambda: run_cli("thread", "select", "t-0").returncode == 0)
        result = json.loads(run_cli("thread", "functions", "--limit", "0", "--json").stdout)
        assert "read file" in run_cli("thread", "markers").stdout
        assert "[2 samples]" in run_cli("counter", "list").stdout
    finally:
        run_cli("stop", "--all")
    actual = sorted((f["name"], f["totalSamples"], f["selfSamples"]) for f in result["functions"])
    costs = compute_costs(profile)
    names = [function.name for function in costs.functions]
    expected = sorted(zip(names, costs.total_costs, costs.self_costs, strict=True))
    assert actual == [
        (name, pytest.approx(total / 1e6), pytest.approx(self_cost / 1e6))
        for name, total, self_cost in expected
    ]
