"""Tests of the attribution of waits, and of the advice for language runtimes."""

import json
from dataclasses import replace

import numpy as np
import pytest

from proftools.analysis.diagnostics import add_quality_notes
from proftools.analysis.diff.compare import compare_profiles
from proftools.analysis.diff.gate import evaluate_gate
from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.runtimes import build_runtime_notes
from proftools.analysis.time_series import build_timeline
from proftools.analysis.waits import (
    build_goroutine_notes,
    build_wait_tables,
    has_waits,
    label_waits,
)
from proftools.arrays.ragged import flatten_lists
from proftools.model.frames import WAITING, Frame, intern_frame_lists, make_unknown_frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Samples, Stacks, Thread
from proftools.model.waits import WaitReason, make_wait_frame
from proftools.perf.stack_copies import build_truncation_notes
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import run_command, run_expecting_error

LOCK, SLEEP = make_wait_frame(WaitReason.LOCK), make_wait_frame(WaitReason.SLEEP)
MAIN, UPDATE, POOL = (Frame(name, "/opt/app") for name in ("main", "update", "pool"))
MUTEX = Frame("lll_mutex_lock", "/usr/lib/libc.so.6")
FOLDED = b"main;update;usleep;[waiting: sleep] 30\nmain;load;[waiting: disk] 60\nmain 10\n"


def build_profile(*rows, format="recording"):
    """Return a profile of process 1 from `rows` of thread id, time, weight and frames."""
    tids, times, weights, stacks = zip(*rows, strict=True)
    frames, id_lists = intern_frame_lists(stacks)
    samples = Samples(np.arange(len(rows)), np.array(tids) - 1, np.array(weights), np.array(times))
    threads = [Thread("app", 1, tid) for tid in range(1, max(tids) + 1)]
    body = Stacks(*flatten_lists(id_lists), threads, (samples,))
    metric = Metric("wall-clock", "nanoseconds", sum(weights))
    return ProfileData(frames, (metric,), body, format=format)


def summarize_rows(rows):
    return [(row["name"], row["reason"], row["total"], row["threads"]) for row in rows]


@pytest.fixture
def profile():
    return build_profile(
        (1, 0, 900, [MAIN, UPDATE, MUTEX, LOCK]),
        (1, 900, 100, [MAIN]),
        (2, 0, 1000, [POOL, MUTEX, LOCK]),
        (3, 0, 1000, [POOL, MUTEX, LOCK]),
        # These two have a single wait, but one sleeps on purpose and the other one ends.
        (4, 0, 1000, [UPDATE, SLEEP]),
        (5, 0, 200, [UPDATE._replace(line=3), MUTEX, LOCK]),
        (5, 200, 1, []),
    )


def test_build_wait_tables_idle_threads_are_listed_apart(profile):
    waits, idle_threads = build_wait_tables(profile)
    assert summarize_rows(waits) == [("update", "lock", 1100, 2), ("update", "sleep", 1000, 1)]
    assert summarize_rows(idle_threads) == [("pool", "lock", 2000, 2)]


@pytest.mark.parametrize(("startup_weight", "idle_count"), [(4, 1), (6, 0)])
def test_build_wait_tables_brief_startup_wait_leaves_thread_idle(startup_weight, idle_count):
    profile = build_profile(
        (1, 0, 1000, [MAIN]),
        (2, 0, startup_weight, [UPDATE, make_wait_frame(WaitReason.DISK)]),
        (2, startup_weight, 1000, [POOL, MUTEX, LOCK]),
    )
    idle_names = [row["name"] for row in build_wait_tables(profile).idle_threads]
    assert idle_names.count("pool") == idle_count


def test_build_goroutine_notes_only_go_thread_waits_name_the_trace_tool(profile):
    futex = Frame("runtime.futex.abi0", "/opt/app")
    (note,) = build_goroutine_notes(build_profile((1, 0, 10, [futex, LOCK])))
    assert "go tool trace -pprof=sync" in note
    assert build_goroutine_notes(build_profile((1, 0, 10, [futex]))) == []
    assert build_goroutine_notes(profile) == []


def test_build_wait_tables_only_idle_threads_selected_are_waits(profile):
    waits, idle_threads = build_wait_tables(apply_filters(profile, Filters(thread=["2"])))
    assert (summarize_rows(waits), idle_threads) == ([("pool", "lock", 1000, 1)], [])


@pytest.mark.parametrize(
    "library_frame",
    [
        MUTEX,
        Frame("std::mutex::lock()", "/opt/app", inlined=True),
        Frame("void std::this_thread::sleep_for<long, std::milli>(long)", "/opt/app"),
        Frame("<std::fs::File as std::io::Read>::read", "/opt/app"),
        Frame("runtime.futex.abi0", "/opt/app"),
        Frame("nanosleep"),
        Frame("schedule", kind="kernel"),
    ],
)
def test_build_wait_tables_library_frame_is_skipped(library_frame):
    (row,) = build_wait_tables(build_profile((1, 0, 5, [MAIN, UPDATE, library_frame, LOCK]))).waits
    assert row["name"] == "update"


def test_build_wait_tables_capture_without_reasons_separates_run_queue():
    runnable = Frame("[runnable]", kind="marker")
    profile = build_profile((1, 0, 5, [MAIN, WAITING]), (1, 5, 2, [MAIN, runnable, WAITING]))
    expected = [("main", "other", 5, 1), ("main", "CPU", 2, 1)]
    assert summarize_rows(build_wait_tables(profile).waits) == expected


def test_build_wait_tables_without_waits_is_empty():
    profile = build_profile((1, 0, 5, [MAIN]))
    assert not has_waits(profile)
    assert build_wait_tables(profile) == ([], [])


def test_label_waits_timeline_has_one_series_per_function_and_reason(profile):
    timeline = build_timeline(label_waits(profile))
    totals = {
        frame.name: sum(row)
        for frame, row in zip(timeline.functions, timeline.weights, strict=True)
    }
    assert totals == {"update [waiting: lock]": 1100, "update [waiting: sleep]": 1000, "main": 100}


def build_pool_run(duration, *pool_rows):
    return build_profile(
        (1, 0, duration, [MAIN, UPDATE, SLEEP]),
        (2, 0, duration, [POOL, MUTEX, LOCK]),
        (3, 0, duration, [POOL, MUTEX, LOCK]),
        *pool_rows,
    )


def test_compare_profiles_idle_threads_count_in_total_but_are_not_gated():
    diff = compare_profiles([build_pool_run(1000)] * 3, [build_pool_run(2000)] * 3)
    deltas = {row.frame.name: row.self_change.delta for row in diff.functions}
    assert (deltas["[idle threads]"], diff.total_change.delta) == (2000, 3000)
    assert evaluate_gate(diff, 5, "function").function.name == "update [waiting: sleep]"


def test_compare_profiles_thread_idle_on_one_side_has_one_label():
    diff = compare_profiles(build_pool_run(1000), build_pool_run(1000, (2, 500, 50, [POOL])))
    assert [row.frame.name for row in diff.functions if row.self_change.delta] == ["pool"]


@pytest.mark.parametrize("pattern", ["[waiting]", r"\[waiting\]"])
def test_ignore_waiting_drops_every_reason(profile, pattern):
    assert apply_filters(profile, Filters(ignore=[pattern])).samples.total == 101


def test_top_default_view_starts_with_waits():
    lines = run_command("prof-top", stdin=FOLDED).stdout.decode().splitlines()
    assert lines[1].endswith("function that waited")
    assert lines[2].split() == ["60.00%", "60", "disk", "1", "load"]
    document = json.loads(run_command("prof-top", "--json", stdin=FOLDED).stdout)
    assert [row["name"] for row in document["waits"]] == ["load", "update"]
    assert "functions" in document


def test_top_waits_csv_lists_reasons():
    lines = run_command("prof-top", "--waits", "--csv", stdin=FOLDED).stdout.decode().splitlines()
    assert lines[0] == "name,module,reason,total,threads,idle,unit"
    assert lines[1].startswith("load,,disk,60,1,False")
    assert "--wall" in run_expecting_error("prof-top", "--waits", stdin=b"main 1000\n")


@pytest.mark.parametrize(
    ("module", "flag"),
    [("/opt/jdk/libjvm.so", "-XX:+DumpPerfMapAtExit"), ("/usr/bin/node", "--perf-basic-prof")],
)
def test_build_runtime_notes_missing_perf_map_names_runtime_flag(module, flag):
    runtime, unnamed = Frame("run", module), make_unknown_frame("/tmp/perf-1.map", "jit")
    (note,) = build_runtime_notes(build_profile((1, 0, 1, [runtime, unnamed]), format="perf-data"))
    assert flag in note
    named = Frame("spin", "/tmp/perf-1.map", "jit")
    assert not build_runtime_notes(build_profile((1, 0, 1, [runtime, named, unnamed])))


@pytest.mark.parametrize("format", ["recording", "perf-data"])
@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("/opt/jdk/libjvm.so", "-XX:+DumpPerfMapAtExit"),
        ("/usr/bin/node", "--perf-basic-prof"),
        ("/usr/bin/luajit", "have the runtime write one"),
    ],
)
def test_add_quality_notes_missing_perf_map_gives_one_note(module, expected, format):
    symbolizer = Symbolizer()
    symbolizer.symbolize_jit(0, np.array([4096]))
    unnamed = make_unknown_frame("/tmp/perf-0.map", "jit")
    profile = build_profile((1, 0, 1, [Frame("run", module), unnamed]), format=format)
    (note,) = add_quality_notes(replace(profile, notes=tuple(symbolizer.notes))).notes
    assert expected in note
    assert format == "recording" or "--symbol-dir" in note


@pytest.mark.parametrize(("jit_weight", "note_count"), [(90, 1), (10, 2)])
def test_add_quality_notes_mostly_java_omits_stack_size_advice(jit_weight, note_count):
    unnamed = make_unknown_frame("/tmp/perf-0.map", "jit")
    profile = build_profile(
        (1, 0, jit_weight, [unnamed]), (1, 1, 100 - jit_weight, [Frame("run", "/opt/libjvm.so")])
    )
    profile = profile.with_notes(*build_truncation_notes(90, "try --stack-size"))
    notes = add_quality_notes(profile).notes
    assert len(notes) == note_count
    assert "-XX:+PreserveFramePointer" in notes[-1]


def test_build_wait_tables_v8_idle_keeps_its_name():
    idle = Frame("(idle)", kind="waiting")
    profile = build_profile((1, 0, 30, [idle]), (1, 30, 20, [SLEEP]), (1, 50, 10, [MAIN]))
    assert summarize_rows(build_wait_tables(profile).waits) == [
        ("(idle)", "other", 30, 1),
        ("[unknown]", "sleep", 20, 1),
    ]
    labeled = label_waits(profile)
    leaf_names = [labeled.frames[index].name for index in labeled.stacks.get_leaf_frames()]
    assert leaf_names == ["(idle)", "[unknown] [waiting: sleep]", "main"]
    assert labeled.stacks.depths.tolist() == [1, 2, 1]
