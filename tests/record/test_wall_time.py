"""Tests of wall-clock time from context switches, on synthetic records and on live programs."""

import os
import signal
import subprocess
import sys
import threading
from time import sleep
from unittest.mock import Mock

import numpy as np
import pytest

from proftools.arrays.ragged import flatten_lists
from proftools.model.frames import Frame, intern_frame_lists
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Stacks, Thread
from proftools.model.waits import WaitReason
from proftools.perf.samples import ContextSwitches
from proftools.record import profile_builder
from proftools.record.linux import procfs
from proftools.record.linux.syscall_numbers import SYSCALL_NUMBERS
from proftools.record.options import RecordOptions
from proftools.record.perf_events import switch_limiter
from proftools.record.perf_events.switch_limiter import SwitchLimit, SwitchLimiter
from proftools.record.polling.blocked_time import BlockedTimeDivider, Wait
from proftools.record.polling.wait_reasons import classify_wait
from proftools.record.recorder import record_profile
from proftools.record.resource_usage import UsageMonitor
from proftools.record.samples import WAIT_REASONS, SampleState, SchedulerReadings
from proftools.record.state_samples import StateSamples, append_state_frames
from proftools.record.wall.attribution import StackEvidence, attribute_intervals
from proftools.record.wall.cutoff import append_estimates
from proftools.record.wall.inference import Waits, find_source_waits
from proftools.record.wall.intervals import SwitchLog, build_intervals
from proftools.record.wall.neighbors import NOT_FOUND, Events, find_nearest
from proftools.record.wall.resampling import resample_profile
from tests.helpers.commands import get_folded_stacks, require_programs, skip_or_fail
from tests.helpers.recording import (
    build_program,
    parse_workload_output,
    require_perf_events,
    require_ptrace_attach,
    sum_stack_weights,
    wait_until,
)

RUNNING, BLOCKED, RUNNABLE = SampleState.RUNNING, SampleState.BLOCKED, SampleState.RUNNABLE
PERIOD = 1_000_000


def make_intervals(switches, *, forks=(), exits=(), readings=(), end_time=100):
    """Build intervals from `switches` of (tid, time, new state) in process 1.

    Each of `readings` is (tid, time, running total, runnable total).
    """
    tids, times, states = np.array(switches, np.int64).reshape(-1, 3).T
    records = ContextSwitches(
        np.ones_like(tids), tids, times, states != RUNNING, states == RUNNABLE
    )
    columns = np.array([(1, *reading) for reading in readings], np.int64).reshape(-1, 5).T
    forks = [(1, *fork) for fork in forks]
    return build_intervals(
        SwitchLog(records, forks, list(exits), SchedulerReadings(*columns), 0, end_time)
    )


def list_rows(intervals):
    return list(zip(*(column.tolist() for column in intervals[1:5]), strict=True))


def make_profile(stacks):
    """Return a profile without samples. In `stacks`, a name that starts with k is the kernel's."""
    frames, id_lists = intern_frame_lists(
        [Frame(name, kind="kernel" if name[0] == "k" else "native") for name in stack.split()]
        for stack in stacks
    )
    body = Stacks(*flatten_lists(id_lists), [Thread("app", 1, 1)], ())
    return ProfileData(frames, (Metric("wall-clock", "nanoseconds", 0),), body)


def make_samples(profile, stack_ids, times, weight=0, state=RUNNING, reason=WaitReason.OTHER):
    stack_ids = np.array(stack_ids, np.int64)
    columns = state, WAIT_REASONS.index(reason), 0, 1, times, weight
    return StateSamples(
        stack_ids,
        profile.stacks.depths[stack_ids],
        *(np.full(len(stack_ids), column, np.int64) for column in columns),
    )


def test_build_intervals_repeated_records_cover_lifetime_once():
    switches = [(2, 15, RUNNING), (2, 20, BLOCKED), (2, 21, BLOCKED), (2, 50, RUNNING)]
    assert list_rows(make_intervals(switches, forks=[(2, 10), (2, 11)], exits=[(2, 60)])) == [
        (2, 10, 15, RUNNABLE),
        (2, 15, 20, RUNNING),
        (2, 20, 50, BLOCKED),
        (2, 50, 60, RUNNING),
    ]


def test_build_intervals_existing_threads_get_their_initial_state():
    readings = [(3, 1, 7, 0), (3, 100, 7, 0), (4, 1, 7, 0), (4, 100, 99, 0)]
    intervals = make_intervals(
        [(1, 30, BLOCKED), (2, 40, RUNNING)], exits=[(2, 45)], readings=readings
    )
    assert list_rows(intervals) == [
        (1, 0, 30, RUNNING),
        (1, 30, 100, BLOCKED),
        (2, 0, 40, BLOCKED),
        (2, 40, 45, RUNNING),
        (3, 0, 100, BLOCKED),
        (4, 0, 100, RUNNING),
    ]


def test_build_intervals_activity_after_end_time_changes_no_state():
    readings = [(2, 1, 7, 0), (2, 150, 99, 0), (3, 160, 5, 0)]
    intervals = make_intervals([], forks=[(3, 140)], exits=[(2, 170), (3, 180)], readings=readings)
    assert list_rows(intervals) == [(2, 0, 100, BLOCKED)]


def test_build_intervals_run_queue_time_beyond_preemptions_is_wakeup_latency():
    switches = [(1, 10, BLOCKED), (1, 12, RUNNING), (1, 20, BLOCKED), (1, 50, RUNNING)]
    switches += [(1, 60, RUNNABLE), (1, 70, RUNNING)]
    intervals = make_intervals(switches, readings=[(1, 5, 0, 500), (1, 80, 0, 535)])
    assert intervals.wakeup_latency.tolist() == [0, 0, 0, 25, 0, 0, 0]


@pytest.mark.parametrize("has_switch_samples", [False, True])
def test_attribute_intervals_preemption_between_waits_is_in_neither(has_switch_samples):
    profile = make_profile(
        ["", "main update sleep", "main update lock", "main update unlock k_schedule"]
    )
    times = 0, 5000, 5010, 8000, 8010, 9000
    states = BLOCKED, RUNNING, RUNNABLE, RUNNING, BLOCKED, RUNNING
    switches = [(1, time, state) for time, state in zip(times, states, strict=True)]
    intervals = make_intervals(switches, exits=[(1, 9001)], end_time=9000)
    no_samples = make_samples(profile, [], [])
    evidence = StackEvidence(
        no_samples,
        make_samples(profile, [3], [5009]) if has_switch_samples else no_samples,
        make_samples(profile, [1, 2], [100, 8500], reason=WaitReason.LOCK),
        PERIOD,
        has_switch_samples,
    )
    rows = make_samples(profile, [0] * 5, intervals.start, state=intervals.state)
    samples = attribute_intervals(profile, intervals, rows, evidence)
    preempted_path = "main;update;unlock" if has_switch_samples else "main;update"
    assert get_folded_stacks(append_state_frames(profile, samples)) == {
        "app;main;update;sleep;[waiting: lock]_[w]": 5000,
        f"app;{preempted_path};[waiting: CPU]_[w]": 2990,
        "app;main;update;lock;[waiting: lock]_[w]": 990,
        "app;main;update;[kernel]": 20,
    }


@pytest.mark.parametrize("sample_count", [1, 3])
def test_attribute_intervals_cpu_samples_add_up_to_running_time(sample_count):
    profile = make_profile(["", "main"])
    intervals = make_intervals([], exits=[(1, 1_500_000)], end_time=2 * PERIOD)
    no_samples = make_samples(profile, [], [])
    cpu_samples = make_samples(profile, [1] * sample_count, 500, PERIOD)
    evidence = StackEvidence(cpu_samples, no_samples, no_samples, PERIOD, samples_kernel=True)
    samples = attribute_intervals(profile, intervals, make_samples(profile, [0], 0), evidence)
    assert get_folded_stacks(append_state_frames(profile, samples)) == {"app;main": 1_500_000}


def test_find_nearest_random_events_match_linear_search():
    generator = np.random.default_rng(0)
    sources, queries = (Events(*generator.integers(0, [[9], [50]], (2, n))) for n in (12, 200))
    for index, group, time in zip(find_nearest(sources, queries), *queries, strict=True):
        distances = abs(sources.time - time)[sources.group == group]
        if len(distances):
            assert (sources.group[index], abs(sources.time[index] - time)) == (
                group,
                min(distances),
            )
        else:
            assert index == NOT_FOUND


def estimate_totals(durations, stack_ids, is_observed):
    """Return the total that inference gives each stack of consecutive waits in one thread."""
    times = np.cumsum(durations)
    waits = Waits(np.ones_like(times), times, durations, stack_ids * is_observed, is_observed)
    return np.bincount(waits.stack[find_source_waits(waits, PERIOD)], durations)


@pytest.mark.parametrize("seed", range(5))
def test_find_source_waits_short_waits_among_long_ones_keep_their_total(seed):
    generator = np.random.default_rng(seed)
    stack_ids = np.tile([1, 1, 1, 2], 2000)
    durations = np.where(stack_ids == 1, 100_000, 900_000) + generator.integers(0, 20_000, 8000)
    is_observed = generator.random(8000) < durations / PERIOD
    totals = estimate_totals(durations, stack_ids, is_observed)
    assert totals == pytest.approx(np.bincount(stack_ids, durations), rel=0.01)


def test_find_source_waits_phase_ends_where_durations_change():
    generator = np.random.default_rng(0)
    stack_ids = np.repeat([1, 2], [300, 1000])
    durations = np.where(stack_ids == 1, generator.integers(20_000, 110_000, 1300), 150_000)
    is_observed = np.isin(np.arange(1300), [20, 90, 150, *range(305, 1300, 10)])
    totals = estimate_totals(durations, stack_ids, is_observed)
    assert totals.tolist() == np.bincount(stack_ids, durations).tolist()


def test_resample_profile_call_path_totals_change_by_less_than_one_period():
    generator = np.random.default_rng(0)
    profile = make_profile([f"main {caller} leaf{n}" for n in range(50) for caller in "abc"])
    stack_ids, weights = generator.integers(0, 150, 3000), generator.integers(1, 9000, 3000)
    profile = append_state_frames(profile, make_samples(profile, stack_ids, range(3000), weights))
    samples = resample_profile(profile, PERIOD // 10)
    assert (samples.weight == samples.count * PERIOD // 10).all()
    totals = np.bincount(samples.stack % 3, samples.weight)
    assert totals == pytest.approx(np.bincount(stack_ids % 3, weights), abs=PERIOD // 10)


def test_blocked_time_divider_unobserved_boundary_is_at_midpoint():
    divider = BlockedTimeDivider(period=10, start=1000)
    first, second = Wait(0, 1, WaitReason.LOCK), Wait(900, 2, WaitReason.SLEEP)
    assert list(divider.add_checkpoint(1000, first)) == [(first, 0)]
    divider.extend_wait(500)
    assert list(divider.add_checkpoint(1700, second)) == [
        (first._replace(time=500), 60),
        (second, 10),
    ]
    assert list(divider.add_checkpoint(1730, None)) == [(second, 3)]


def test_switch_limiter_only_a_burst_above_the_rate_is_excessive():
    limiter = SwitchLimiter(switch_limiter.STACK_LIMIT, start_time=10**9)
    # Each call is late, and has more than the burst count.
    for second in range(4, 100, 3):
        limiter.add_count(3 * 1900, second * 10**9)
    limiter.add_count(5900, 98 * 10**9)
    assert not limiter.is_exceeded
    limiter.add_count(2200, 99 * 10**9)
    limiter.add_count(0, 200 * 10**9)
    assert limiter.is_exceeded


def test_switch_limiter_total_above_maximum_is_excessive():
    limiter = SwitchLimiter(SwitchLimit(100, 100, max_total_count=25), start_time=0)
    for second in (1, 2, 3):
        assert not limiter.is_exceeded
        limiter.add_count(10, second * 10**9)
    assert limiter.is_exceeded


def test_append_estimates_time_before_cutoff_counts_once():
    profile = make_profile(["", "main"])
    states = [BLOCKED, SampleState.IN_KERNEL]
    exact = make_samples(profile, [1, 1], [70, 100], [70, 30], state=states)
    estimates = make_samples(profile, [1, 0] * 3, [60, 90, 150, 190, 300, 290], state=states * 3)
    estimates.weight[:] = 60, 20, 80, 40, 100, 60
    no_readings = SchedulerReadings(*np.zeros((5, 0), np.int64))
    samples = append_estimates(exact, estimates, no_readings, cutoff_time=100)
    assert samples.weight.tolist() == [70, 30, 50, 36, 100, 54]


@pytest.mark.parametrize("is_observed_later", [False, True])
def test_append_estimates_rarely_observed_waits_get_kernel_total(is_observed_later):
    profile = make_profile(["", "main read"])
    reason = WaitReason.LOCK
    observed = make_samples(profile, [1], 1500 if is_observed_later else 900, 400, BLOCKED, reason)
    unobserved = make_samples(profile, [0], 900, 400, BLOCKED)
    exact, estimates = (unobserved, observed) if is_observed_later else (observed, unobserved)
    # The thread is blocked for 40% of the time.
    readings = SchedulerReadings(*np.array([(1, 1, 0, 0, 0), (1, 1, 11_000, 6600, 0)]).T)
    samples = append_estimates(exact, estimates, readings, cutoff_time=1000)
    assert get_folded_stacks(append_state_frames(profile, samples)) == {
        "app;main;read;[waiting: lock]_[w]": 4400
    }


def test_wall_short_waits_with_switch_stacks_match_program_clock(recorder):
    require_perf_events(recorder.run("true"))
    if "in the kernel" in recorder.run("-e", "page-faults", "true").stderr:
        skip_or_fail("this user may not sample the kernel")
    # The buffers hold all of these small stack copies, however late the recorder reads them.
    result = recorder.run("--wall", "--stack-size", 2048, build_program("short_waits"), "alternate")
    profile = recorder.load_capture()
    for name, nanoseconds in parse_workload_output(result.stdout).items():
        assert sum_stack_weights(profile, "main", name) == pytest.approx(nanoseconds, rel=0.05)
        assert sum_stack_weights(profile, "[waiting: sleep]") > sum_stack_weights(
            profile, "[waiting]"
        )


@pytest.mark.parametrize("recorder", ["self", "user", "denied"], indirect=True)
def test_wall_exec_in_second_thread_ends_its_time(recorder):
    run = recorder.measure_workload("--wall", build_program("short_waits"), "exec")
    pid = run.profile.stacks.threads[0].pid
    assert run.sum_stack_weights("[waiting: sleep]", name="sleep") == run.approximate_time(5e8)
    assert run.profile.metric.total - run.sum_stack_weights(tid=pid) < 2e8 + run.tolerance


@pytest.mark.parametrize("recorder", ["self", "denied"], indirect=True)
def test_wall_unreaped_child_gets_no_time_after_exit(recorder):
    run = recorder.measure_workload("--wall", "sh", "-c", "sleep 0.1 & exec sleep 1")
    assert run.profile.metric.total == run.approximate_time(1.1e9)


def test_wall_slow_attach_and_detach_total_equals_elapsed_time(recorder, monkeypatch):
    require_perf_events(recorder.run("true"))
    require_ptrace_attach()

    def add_delay(method):
        def call_after_delay(monitor):
            sleep(0.1)
            method(monitor)

        return call_after_delay

    for name in ("start", "finish"):
        monkeypatch.setattr(UsageMonitor, name, add_delay(getattr(UsageMonitor, name)))
    pid = recorder.spawn("sleep", 60).pid
    wait_until(lambda: procfs.read_stat(pid).state == "S")
    profile, _, summary, _ = record_profile(RecordOptions(pids=[pid], wall=True, duration=0.5))
    assert profile.metric.total == pytest.approx(1e9 * summary.elapsed, abs=2 * PERIOD)


def test_wall_excess_switch_records_continue_with_polling(recorder, monkeypatch, capfd):
    require_perf_events(recorder.run("true"))
    monkeypatch.setattr(switch_limiter, "RECORD_LIMIT", SwitchLimit(10**6, 10**6, 1000))
    append_spy = Mock(wraps=append_estimates)
    monkeypatch.setattr(profile_builder, "append_estimates", append_spy)
    script = f"{build_program('short_waits')} alternate; exec sleep 1"
    profile, _, summary, _ = record_profile(RecordOptions(command=["sh", "-c", script], wall=True))
    expected = parse_workload_output(capfd.readouterr().out).total()
    tolerance = 0.15 * expected + 3e9 * summary.longest_delay
    total = sum_stack_weights(profile, "main", name="short_waits")
    assert total == pytest.approx(expected, abs=tolerance)
    assert append_spy.called or summary.longest_delay > 0.5


@pytest.mark.parametrize(("frequency", "period"), [(None, 4_004_004), (999, 1_001_001)])
def test_wall_large_capture_gets_longer_default_period(monkeypatch, frequency, period):
    monkeypatch.setattr(profile_builder, "_MAX_FINE_SAMPLE_COUNT", 100)
    options = RecordOptions(command=["sleep", "0.3"], wall=True, frequency=frequency)
    profile, _, summary, _ = record_profile(options)
    assert profile.metric.period == period
    assert profile.metric.total == profile.sample_count * period
    assert 0.29e9 - 3e9 * summary.longest_delay < profile.metric.total < 1e9 * summary.elapsed + 1e7


@pytest.mark.parametrize(
    ("offset", "expected"), [(1500, WaitReason.CHILD), (-50_000, WaitReason.LOCK)]
)
def test_classify_wait_shared_futex_in_thread_descriptor_is_join(offset, expected):
    has_finished = threading.Event()
    thread = threading.Thread(target=has_finished.wait)
    thread.start()
    # The identifier of a thread is the address of its descriptor.
    line = f"{SYSCALL_NUMBERS['futex']} {thread.ident + offset} 0x109 2 0 0 0 0 0"
    reason = classify_wait(os.getpid(), threading.get_native_id(), line.encode())
    has_finished.set()
    thread.join()
    assert reason == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("libc.sleep(60)", WaitReason.SLEEP),
        ("libc.poll(struct.pack('i4x', 0), 1, 60000)", WaitReason.PIPE_OR_SOCKET),
        ("threading.Event().wait(60)", WaitReason.LOCK),
    ],
)
def test_classify_wait_restarted_call_keeps_its_reason(recorder, call, expected):
    script = f"import ctypes, struct, threading; libc = ctypes.CDLL(None); print(); {call}"
    process = recorder.spawn(sys.executable, "-uc", script)
    process.stdout.readline()
    wait_until(lambda: procfs.read_stat(process.pid).state == "S")
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.send_signal(signal.SIGCONT)
    prefix = b"%d " % SYSCALL_NUMBERS["restart_syscall"]
    wait_until(lambda: procfs.read_file(f"/proc/{process.pid}/syscall").startswith(prefix))
    line = procfs.read_file(f"/proc/{process.pid}/syscall")
    assert classify_wait(process.pid, process.pid, line) == expected


def test_wall_go_program_has_complete_stacks_and_goroutine_note(recorder, tmp_path):
    source = tmp_path / "main.go"
    source.write_text('package main\nimport "time"\nfunc main() { time.Sleep(time.Second) }\n')
    environment = {**os.environ, "GOCACHE": str(tmp_path / "cache")}
    build = [require_programs("go"), "build", "-o", tmp_path / "app", source]
    subprocess.run(build, cwd=tmp_path, env=environment, check=True)
    assert "go tool trace" in recorder.run("--wall", tmp_path / "app").stderr
    profile = recorder.load_capture()
    for function in ("runtime.sysmon", "runtime.schedule"):
        stacks = [stack for stack in get_folded_stacks(profile) if function in stack]
        assert any("[waiting" in stack for stack in stacks)
        assert not [
            stack for stack in stacks if "[cut];runtime.m" in stack and "[waiting: lock" in stack
        ]
