"""Comparing pprof, callgrind and pstats files with their real producers and consumers."""

import re
import subprocess
import sys

import pytest

from proftools.pipeline.load import read_profile
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    require_programs,
    save_to_path,
    write_to_bytes,
)
from tests.helpers.format_fixtures import FORMAT_DATA, RECURSIVE_STACKS, get_function_costs

INPUTS = [DATA / "text" / "two_events.perf.txt", FORMAT_DATA / "recursion.callgrind"]


def run_program(*argv, **keywords):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stderr
    assert "WARNING" not in result.stderr
    return result.stdout


def run_pprof_top(path, *flags):
    """Return {name: (self, total)} as pprof prints them, in nanoseconds or as counts."""
    text = run_program(
        require_programs("go"), "tool", "pprof", "-top", "-nodefraction=0", *flags, path
    )
    rows = re.findall(r"(?m)^ *(-?\d+)[a-zB]* +\S+% +\S+% +(-?\d+)[a-zB]* +\S+% +(.*)$", text)
    return {
        name.removesuffix(" (inline)"): (int(self_cost), int(total))
        for self_cost, total, name in rows
    }


def run_callgrind_annotate(path):
    """Return {name: (self, total)} in the first event, as callgrind_annotate prints them."""
    columns = []
    for inclusive in ("no", "yes"):
        flags = "--auto=no", "--threshold=100", "--show-percs=no", f"--inclusive={inclusive}"
        text = run_program(require_programs("callgrind_annotate"), *flags, path).partition(
            "file:function"
        )[2]
        rows = re.findall(r"(?m)^ *([\d,]+) [ \d,.]*[^:\n]*:(.*) \[.*\]$", text)
        columns.append({name: int(cost.replace(",", "")) for cost, name in rows})
    return {name: (columns[0].get(name, 0), total) for name, total in columns[1].items()}


def get_self_and_total_costs(profile):
    return {name: row[:2] for name, row in get_function_costs(profile).items()}


@pytest.mark.parametrize(
    "data", [RECURSIVE_STACKS, INPUTS[0].read_bytes()], ids=["recursion", "events"]
)
def test_write_pprof_matches_go_tool_pprof(data, tmp_path):
    profile = read_from_bytes(data)
    save_to_path(profile, tmp_path / "out.pb.gz")
    flags = ["-unit=ns"] if profile.metric.unit == "nanoseconds" else []
    assert run_pprof_top(tmp_path / "out.pb.gz", *flags) == get_self_and_total_costs(profile)


def test_read_pprof_rewritten_by_go_uses_standard_fields(tmp_path):
    before, after, result = (tmp_path / f"{name}.pb.gz" for name in ("before", "after", "result"))
    save_to_path(read_from_bytes("main;a 5\n"), before)
    save_to_path(read_from_bytes("main;a 7\nmain 1\n"), after)
    pprof = require_programs("go"), "tool", "pprof", "-proto", f"-output={result}"
    run_program(*pprof, before, after)
    assert get_folded_stacks(read_profile(result)) == {"main;a": 12, "main": 1}
    run_program(*pprof, f"-diff_base={before}", after)
    assert write_to_bytes(read_profile(result), "folded") == b"main 0 1\nmain;a 5 7\n"


def test_read_go_heap_profile_matches_go_tool_pprof():
    path = FORMAT_DATA / "go_heap.pb.gz"
    assert get_self_and_total_costs(read_profile(path)) == run_pprof_top(
        path, "-unit=B", "-symbolize=none"
    )


@pytest.mark.parametrize(
    "data",
    [RECURSIVE_STACKS, *(path.read_bytes() for path in INPUTS)],
    ids=["recursion", "events", "arcs"],
)
def test_write_callgrind_matches_callgrind_annotate(data, tmp_path):
    profile = read_from_bytes(data)
    save_to_path(profile, tmp_path / "out.callgrind")
    actual = run_callgrind_annotate(tmp_path / "out.callgrind")
    assert actual.pop("[all stacks]") == (0, profile.metric.total)
    assert actual == get_self_and_total_costs(profile)


def test_read_valgrind_output_matches_callgrind_annotate(tmp_path):
    source = "int s; void leaf(void) { s++; } int main(void) { while (s < 9) leaf(); }"
    run_program(require_programs("gcc"), "-g", "-xc", "-", "-o", "app", input=source, cwd=tmp_path)
    valgrind = require_programs("valgrind"), "-q", "--tool=callgrind", "--callgrind-out-file=out"
    run_program(*valgrind, "./app", cwd=tmp_path)
    profile, expected = read_profile(tmp_path / "out"), run_callgrind_annotate(tmp_path / "out")
    assert profile.notes == ()
    assert f"totals: {profile.metric.total}\n" in (tmp_path / "out").read_text()
    assert get_function_costs(profile)["leaf"] == (*expected["leaf"], 9)
    assert get_function_costs(profile)["main"] == (*expected["main"], 1)


def test_read_profile_module_output_has_call_counts(tmp_path):
    script = "def leaf(): sum(range(99999))\nleaf(); leaf()\n"
    run_program(
        sys.executable, "-c", f"import profile; profile.run({script!r}, 'out')", cwd=tmp_path
    )
    assert get_function_costs(read_profile(tmp_path / "out"))["leaf"][2] == 2
