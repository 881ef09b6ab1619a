"""Waits and perf inject, recorded with the perf on PATH."""

import os
import re

import pytest

import proftools
from tests.helpers.commands import DATA, get_folded_stacks, record_with_perf
from tests.helpers.executables import compile_program, run_tool

CLOCK_FLAGS = ("-e", "cpu-clock", "-F", "1000")
SLEEP_SOURCE = r"""#include <stdio.h>
#include <time.h>
#include <unistd.h>
static long read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}
static long read_off_cpu_clock(void) {
    return read_clock(CLOCK_MONOTONIC) - read_clock(CLOCK_THREAD_CPUTIME_ID);
}
__attribute__((noipa)) long sleep_once(void) {
    long start = read_off_cpu_clock();
    usleep(600000);
    return read_off_cpu_clock() - start;
}
__attribute__((noipa)) void sleep_often(void) { for (int i = 0; i < 20; i++) usleep(100); }
int main(void) { sleep_often(); printf("%ld", sleep_once()); return 0; }
"""


def compute_matching_fraction(actual_stacks, expected_stacks):
    matching = sum(min(weight, actual_stacks.get(s, 0)) for s, weight in expected_stacks.items())
    return matching / sum(expected_stacks.values())


@pytest.mark.parametrize("event", ["sched:sched_switch", "context-switches/period=1/"])
def test_off_cpu_time_matches_program_clock(tmp_path, event):
    compile_program(tmp_path, source=SLEEP_SOURCE)
    flags = ("-e", "cpu-clock/freq=1000/", "-e", event, "--switch-events", "--call-graph=dwarf")
    path = record_with_perf(tmp_path, *flags, "sh", "-c", "exec ./app >slept")
    stacks = get_folded_stacks(proftools.load(path, event="off-cpu", focus="^sleep_once$"))
    assert sum(stacks.values()) == pytest.approx(int((tmp_path / "slept").read_text()), rel=0.05)
    assert "[waiting: sleep]" in max(stacks, key=stacks.get)


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
def test_injected_build_ids_keep_stacks(tmp_path, call_graph):
    compile_program(tmp_path)
    path = record_with_perf(
        tmp_path, *CLOCK_FLAGS, f"--call-graph={call_graph}", "./app", "50000000"
    )
    # perf 6.1 has only -b, which lists the build ids in the header.
    flag = "-B" if get_perf_major_version() >= 7 else "-b"
    run_tool("perf", "inject", flag, "-i", path, "-o", tmp_path / "injected.data")
    actual_stacks = get_folded_stacks(proftools.load(tmp_path / "injected.data"))
    assert compute_matching_fraction(actual_stacks, get_folded_stacks(proftools.load(path))) > 0.95


def get_perf_major_version():
    return int(re.search(r"\d+", run_tool("perf", "--version"))[0])


def test_injected_jit_code_keeps_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = ("node", "--perf-prof", "--no-interpreted-frames-native-stack")
    script = DATA / "perf_data" / "words.js"
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, "-k", "1", "--buildid-mmap", *command, script)
    injected_path = tmp_path / "injected.data"
    run_tool("perf", "inject", "--jit", "-i", path, "-o", injected_path, cwd=tmp_path)
    frames = proftools.load(injected_path).data.frames
    jitted_frames = [f for f in frames if os.path.basename(f.module or "").startswith("jitted-")]
    assert any("fibonacci" in frame.name for frame in jitted_frames)
