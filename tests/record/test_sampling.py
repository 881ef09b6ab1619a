"""Tests of prof-record's measurements against the workloads' own clocks."""

import mmap
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

from proftools.errors import UnsupportedError
from proftools.model.frames import TRUNCATED_ROOT
from proftools.perf.records import RecordSplitter
from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux import procfs
from proftools.record.linux.perf_event import (
    CALLING_THREAD,
    USER_ONLY,
    AttrFlag,
    PerfEventTarget,
)
from proftools.record.live_modules import LiveModules
from proftools.record.options import DEFAULT_STACK_BYTES, RecordOptions
from proftools.record.perf_events import event_set
from proftools.record.perf_events.counters import EventCounters
from proftools.record.perf_events.deduplicator import SampleDeduplicator
from proftools.record.perf_events.ring_buffer import list_online_cpus
from proftools.record.polling.time_accumulator import TimeAccumulator
from proftools.record.recorder import record_profile
from proftools.record.resource_usage import ProcessUsageReader, SystemUsageReader
from proftools.record.sampling import SamplingController
from proftools.record.summary import RecordSummary, ResourceUsage
from proftools.symbols.address_space.mappings import Mapping
from tests.helpers.commands import ROOT, require_programs, run_top_json, skip_or_fail
from tests.helpers.recording import (
    PRIVILEGE_MODES,
    both_samplers,
    build_program,
    build_short_command,
    get_open_files,
    parse_workload_output,
    read_steal_time,
    require_perf_events,
    require_ptrace_attach,
    sum_stack_weights,
    wait_for_cpu_time,
    wait_for_exit,
    wait_for_samples,
    wait_until,
)

all_privilege_modes = pytest.mark.parametrize("recorder", PRIVILEGE_MODES, indirect=True)


@all_privilege_modes
def test_dwarf_shared_leaf_is_split_between_callers(recorder):
    run = recorder.measure_workload("--", build_program(), "split", 800)
    total = run.profile.metric.total
    assert run.profile.metric.unit == "nanoseconds"
    assert total == run.approximate_time(run.clocks.total())
    assert run.sum_stack_weights("main", "heavy", "leaf") == run.approximate_time(
        0.75 * total, 0.07
    )
    assert run.sum_stack_weights("main", "light", "leaf") == run.approximate_time(0.25 * total, 0.2)
    assert run.sum_stack_weights("main") == run.approximate_time(total, 0.05)
    if recorder.privilege_mode == "denied":
        (line,) = (line for line in run.stderr.splitlines() if "ptrace" in line)
        assert "perf_event_open is denied" in line


def check_waits(recorder, program):
    run = recorder.measure_workload("--wall", "--", program, "waits")
    profile, clocks, pid = run.profile, run.clocks, run.clocks.pop("pid")
    total = run.sum_stack_weights(pid=pid)
    assert total == run.approximate_time(clocks.total())
    for name, nanoseconds in clocks.items():
        assert run.sum_stack_weights("main", name, pid=pid) == run.approximate_time(
            nanoseconds, 0.1
        ), name
    for name, leaf in (
        ("sleep_ms", "[waiting: sleep]"),
        ("read_pipe", "[waiting: pipe or socket]"),
    ):
        assert run.sum_stack_weights(leaf, pid=pid) == run.approximate_time(clocks[name], 0.1)
    # A long blocked interval is split into samples across its duration.
    is_main_process = [thread.pid == pid for thread in profile.stacks.threads]
    times = np.sort(profile.samples.time[np.array(is_main_process)[profile.samples.thread]])
    assert np.ptp(times) == run.approximate_time(total)
    assert np.diff(times).max() < clocks["sleep_ms"] / 2 + run.tolerance
    for name in ("sleep_ms", "read_pipe"):
        assert run.sum_stack_weights(name) == run.sum_stack_weights("main", name)


@all_privilege_modes
def test_wall_blocked_time_is_attributed_to_caller(recorder):
    check_waits(recorder, build_program())


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_wall_frame_pointer_build_keeps_callers(recorder, level):
    check_waits(recorder, build_program(f"framed{level}", level, "-fno-omit-frame-pointer"))


@both_samplers
def test_wall_multiple_threads_are_all_counted(recorder):
    run = recorder.measure_workload("--wall", "--", build_program(), "sleepers")
    assert run.sum_stack_weights("sleeping_thread", "sleep_ms") == run.approximate_time(
        run.clocks["sleep_ms"]
    )
    assert run.sum_stack_weights("main", "compute") == run.approximate_time(run.clocks["compute"])


@both_samplers
def test_sampling_threads_forks_and_execs_are_followed(recorder):
    run = recorder.measure_workload(
        "--", build_program(), "descendants", build_program("other", "-O2", "-no-pie")
    )
    for caller, function, thread in (
        ("named_thread", "in_thread", "pool (1) io"),
        ("main", "in_fork", "workload"),
        ("main", "after_exec", "other"),
    ):
        assert run.sum_stack_weights(caller, function, "leaf", name=thread) == run.approximate_time(
            run.clocks[function]
        )


def parse_seconds(summary, name):
    return float(re.search(rf"([\d.]+) s  {name}", summary)[1])


@both_samplers
def test_sampling_daemon_is_followed_and_counted(recorder):
    run = recorder.measure_workload("--", build_program(), "daemon")
    assert run.sum_stack_weights("main", "in_fork", "leaf") == run.approximate_time(
        run.clocks["in_fork"]
    )
    # Only the sum is exact, and /proc rounds each part down to 10 ms.
    used = parse_seconds(run.stderr, "user") + parse_seconds(run.stderr, "system")
    assert -0.05 < used - run.clocks["in_fork"] / 1e9 < 0.15 + run.tolerance / 1e9


@both_samplers
def test_dwarf_dlopened_library_is_unwound(recorder):
    run = recorder.measure_workload(
        "--", build_program(), "library", build_program("late.so", "-O2", "-shared", "-fPIC")
    )
    assert run.sum_stack_weights("main", "light", "leaf") == run.approximate_time(
        run.clocks["in_library"]
    )


@all_privilege_modes
def test_sampling_kernel_time_is_counted(recorder):
    run = recorder.measure_workload("--", build_program(), "kernel")
    in_kernel = run.sum_stack_weights("main", "in_kernel") + run.sum_stack_weights("[kernel]")
    assert in_kernel == run.approximate_time(run.clocks["in_kernel"], 0.3)
    if recorder.privilege_mode == "self" and os.geteuid() == 0 and ": note: " not in run.stderr:
        names = {f.name for f in run.profile.frames if f.kind == "kernel" and "read" in f.name}
        assert max(map(run.sum_stack_weights, names)) > in_kernel / 2


def test_sysprof_reads_recording_with_symbols(sysprof):
    profile = record_profile(
        RecordOptions(command=[build_program(), "sleepers"], wall=True)
    ).profile
    rows = sysprof(profile)
    samples = [row for row in rows if row[0] == "sample"]
    assert len(samples) == profile.sample_count
    for name in ("sleeping_thread", "compute", "[waiting: sleep]"):
        named = sum(name in "\t".join(row) for row in samples)
        assert named == sum_stack_weights(profile, name) // profile.metric.period > 0


def test_call_graph_fp_follows_frame_pointers(recorder):
    program = build_program("framed-O0", "-O0", "-fno-omit-frame-pointer")
    run = recorder.measure_workload("--call-graph", "fp", "-F", 2000, program, "split", 200)
    assert run.sum_stack_weights("main", "heavy", "leaf") == run.approximate_time(
        run.clocks["heavy"]
    )
    assert run.profile.metric.period == 500_000


def test_call_graph_fp_depth_limit_adds_note(recorder):
    program = build_program("framed-O0", "-O0", "-fno-omit-frame-pointer")
    limit = procfs.read_sysctl("kernel.perf_event_max_stack")
    require_perf_events(shallow := recorder.run("--call-graph", "fp", program, "deep", 5))
    assert "reach the limit" not in shallow.stderr
    deep = recorder.run("--call-graph", "fp", program, "deep", limit + 10)
    assert f"reach the limit of {limit} frames" in deep.stderr


def compile_source(directory, source, *flags):
    argv = [require_programs("gcc"), "-xc", "-", *flags, "-o", directory / "program"]
    subprocess.run(argv, input=source, text=True, check=True)
    return directory / "program"


def test_wall_process_with_zero_rss_is_sampled(recorder):
    """Record a program so small that its rss in /proc/PID/stat is 0, as after exit."""
    source = 'void _start(void) { for (;;) __asm__ volatile("mov $34, %eax; syscall"); }'
    program = compile_source(recorder.directory, source, "-static", "-nostdlib")
    process = recorder.start("--wall", "--", program)
    wait_until(lambda: "/syscall" in get_open_files(process.pid))
    # The recorder sleeps between polls, so each poll is a context switch.
    count_switches = ProcessUsageReader(list).count_context_switches
    before = sum(count_switches([process.pid]).values())
    wait_until(lambda: sum(count_switches([process.pid]).values()) > before + 100)
    process.terminate()
    wait_for_exit(process, 128 + signal.SIGTERM)
    assert sum_stack_weights(recorder.load_capture(), "_start", "[waiting: sleep]") > 0


@pytest.mark.parametrize("recorder", ["user", "denied"], indirect=True)
def test_attach_main_thread_exited_samples_other_threads(recorder):
    require_ptrace_attach()
    source = """#include <pthread.h>
        void *spin(void *unused) { for (;;); }
        int main(void) { pthread_t other; pthread_create(&other, 0, spin, 0); pthread_exit(0); }"""
    pid = recorder.spawn(compile_source(recorder.directory, source, "-pthread")).pid
    wait_until(lambda: procfs.read_stat(pid).state == "Z")
    process = recorder.start("--wall", "-p", pid)
    wait_for_samples(process, procfs.find_live_thread(pid))
    process.terminate()
    assert "peak memory" in wait_for_exit(process).stderr
    assert sum_stack_weights(recorder.load_capture(), "spin") > 0


def test_dwarf_deep_stack_is_complete_or_marked_truncated(recorder):
    require_perf_events(
        recorder.run("--stack-size", DEFAULT_STACK_BYTES, "--", build_program(), "deep", 100)
    )
    profile = recorder.load_capture()
    assert sum_stack_weights(profile, "main", *["recurse"] * 101, "leaf") > 0.9 * sum_stack_weights(
        profile, "leaf"
    )
    # A stack copy would take a hundred times as much.
    assert recorder.capture_path.stat().st_size < 2000 * profile.sample_count + 50_000
    recorder.run("--stack-size", 4096, "--", build_program(), "deep", 100)
    profile = recorder.load_capture()
    assert sum_stack_weights(profile, TRUNCATED_ROOT.name, "recurse") > 0.9 * sum_stack_weights(
        profile, "leaf"
    )


@all_privilege_modes
def test_attach_running_processes_are_sampled_and_detached(recorder):
    if recorder.privilege_mode == "denied":
        require_ptrace_attach()
    servers = [recorder.spawn(build_program(), "serve") for _ in range(2)]
    pids = [parse_workload_output(server.stdout.readline())["pid"] for server in servers]
    process = recorder.start("-p", pids[0], "-p", pids[1])
    wait_for_samples(process, *pids)
    process.terminate()
    wait_for_exit(process)
    profile = recorder.load_capture()
    assert {thread.pid for thread in profile.stacks.threads} == set(pids)
    sampled = profile.metric.total - sum_stack_weights(profile, "[kernel]")
    assert sum_stack_weights(profile, "main", "heavy", name="workload") > 0.8 * sampled > 0
    for pid in pids:
        assert procfs.read_status(pid)["TracerPid"] == "0"
        wait_for_cpu_time(pid, 0)


# Each input line starts a thread or a child. At the end of input they run one at a time.
TASK_SPAWNER = """
import os, sys, threading, time
start_reader, start_writer = os.pipe()
def work():
    os.read(start_reader, 1)
    start_time = time.thread_time_ns()
    while time.thread_time_ns() < start_time + 2e8:
        sum(range(100_000))
    os.write(1, b"%d %d\\n" % (threading.get_native_id(), time.thread_time_ns() - start_time))
    os.write(start_writer, b"!")
print(flush=True)
for line in sys.stdin:
    if line == "thread\\n":
        threading.Thread(target=work).start()
    elif not os.fork():
        work()
        os._exit(0)
    print(flush=True)
os.write(start_writer, b"!")
while True:
    try:
        os.wait()
    except ChildProcessError:
        break
"""


@pytest.mark.parametrize("kind", ["thread", "child"])
def test_attach_concurrently_started_task_is_counted_once(recorder, monkeypatch, kind):

    require_perf_events(recorder.run("true"))
    program = recorder.spawn(sys.executable, "-c", TASK_SPAWNER)
    program.stdout.readline()
    open_event, run, cpus = (
        event_set.open_event,
        SamplingController.run,
        list_online_cpus(),
    )
    started = []

    def spawn_task(phase):
        if phase not in started:
            started.append(phase)
            print(kind, file=program.stdin, flush=True)
            program.stdout.readline()

    def open_event_and_spawn(attr, target, cpu):
        spawn_task("inherits nothing")
        descriptor = open_event(attr, target, cpu)
        spawn_task("inherits one CPU's event")
        if cpu == cpus[-1]:
            spawn_task("inherits all")
        return descriptor

    monkeypatch.setattr(event_set, "open_event", open_event_and_spawn)
    monkeypatch.setattr(
        SamplingController, "run", lambda *arguments: (program.stdin.close(), run(*arguments))
    )
    steal_time = read_steal_time()
    profile = record_profile(RecordOptions(pids=[program.pid], call_graph="fp")).profile
    tolerance = read_steal_time() - steal_time + profile.lost_sample_count * profile.metric.period
    clocks = parse_workload_output(program.stdout.read())
    assert len(clocks) == 3
    for tid, cpu_time in clocks.items():
        assert sum_stack_weights(profile, tid=int(tid)) == pytest.approx(
            cpu_time, abs=0.25 * cpu_time + tolerance
        )


def test_deduplicator_keeps_one_event_per_cpu_and_thread_lifetime():

    def pack_sample(time, tid, event, cpu):
        return struct.pack("<IHHQIIQQQQ", 9, 2, 56, 0, 1, tid, time, event, cpu, 0)

    def list_kept_times(*records):
        batch = deduplicator.drop_duplicates(RecordSplitter("<").split(b"".join(records)))
        return batch.gather_integers(batch.starts + 24)[:, 0].tolist()

    deduplicator = SampleDeduplicator()
    assert list_kept_times(
        pack_sample(1, 7, 10, 0), pack_sample(2, 7, 20, 0), pack_sample(3, 8, 20, 0)
    ) == [1, 3]
    assert list_kept_times(
        pack_sample(4, 7, 20, 0), pack_sample(5, 7, 10, 0), pack_sample(6, 7, 21, 1)
    ) == [5, 6]
    exit_at_8 = struct.pack("<IHH4IQ4Q", 4, 0, 64, 1, 1, 7, 1, 8, 0, 8, 0, 0)
    assert list_kept_times(pack_sample(7, 7, 20, 0), pack_sample(9, 7, 20, 0), exit_at_8) == [9, 8]
    assert list_kept_times() == []


def test_wall_already_blocked_thread_is_sampled(recorder):
    if os.geteuid():
        require_ptrace_attach()
    reader = recorder.spawn("cat")
    reader.stdin.write("ready\n")
    reader.stdin.flush()
    reader.stdout.readline()
    wait_until(lambda: procfs.read_stat(reader.pid).state == "S")
    run = recorder.measure_workload("--wall", "-p", reader.pid, "--duration", 0.5)
    elapsed = parse_seconds(run.stderr, "elapsed")
    assert elapsed >= 0.5
    assert (
        run.sum_stack_weights("[waiting: pipe or socket]", name="cat")
        == run.profile.metric.total
        > 0
    )
    assert run.profile.metric.total == run.approximate_time(1e9 * elapsed)


@pytest.fixture
def cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [row[1] for row in mounts if row[2] == "cgroup" and "perf_event" in row[3]]
    roots += [row[1] for row in mounts if row[2] == "cgroup2"]
    try:
        directory = Path(roots[0]) / f"proftools-test-{os.getpid()}"
        directory.mkdir()
    except IndexError, OSError:
        skip_or_fail("this user cannot create a cgroup")
    yield directory
    wait_until(lambda: not (directory / "cgroup.procs").read_text())
    directory.rmdir()


def test_cgroup_samples_only_member_processes(cgroup, recorder):
    """Test the code path of -a, restricted to processes that the test starts."""
    inside, outside = (recorder.spawn(build_program(), "serve") for _ in range(2))
    inside.stdout.readline()
    (cgroup / "cgroup.procs").write_text(str(inside.pid))
    join = f"echo $$ > {shlex.quote(str(cgroup))}/cgroup.procs; exec {build_short_command()}"
    process = recorder.start("--cgroup", cgroup, "--", "sh", "-c", join)
    stdout, stderr = process.communicate()
    if "perf_event_open is denied" in stderr:
        skip_or_fail("this user may not sample CPUs")
    assert process.returncode == 0, stderr
    profile = recorder.load_capture()
    # Per-CPU sampling is not aligned with timeslices, so the sample count varies.
    cpu_time = parse_workload_output(stdout)["after_exec"]
    assert sum_stack_weights(profile, "main", "after_exec", "leaf") == pytest.approx(
        cpu_time, rel=0.4
    )
    assert sum_stack_weights(profile, "main", "heavy", pid=inside.pid, name="workload") > 0
    assert sum_stack_weights(profile, pid=outside.pid) == 0


def suspend_process(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_ring_buffer_overflow_counts_lost_samples(recorder):
    require_perf_events(recorder.run("true"))
    if int(os.uname().release.partition(".")[0]) < 6:
        skip_or_fail("this kernel does not report losses after the last record")
    process = recorder.start("--", build_program(), "serve", 1)
    pid = parse_workload_output(process.stdout.readline())["pid"]
    # Each CPU has a ring, which holds half a second of samples at most.
    os.sched_setaffinity(pid, [min(os.sched_getaffinity(pid))])
    suspend_process(process)
    wait_for_cpu_time(pid, 1.2)
    os.kill(pid, signal.SIGKILL)
    process.send_signal(signal.SIGCONT)
    result = wait_for_exit(process, 128 + signal.SIGKILL)
    lost = recorder.load_capture().lost_sample_count
    assert lost > 300
    assert f"samples ({lost:,} lost)" in result.stderr


def test_wall_delayed_poll_adds_note(recorder):
    # With frame pointers, only polls supply the stacks of waits.
    process = recorder.start("--wall", "--call-graph", "fp", "--", build_program(), "serve")
    pid = parse_workload_output(process.stdout.readline())["pid"]
    # The recorder is polling once it has opened the thread's /proc files.
    wait_until(lambda: "schedstat" in get_open_files(process.pid))
    suspend_process(process)
    wait_for_cpu_time(pid, 0.4)
    process.send_signal(signal.SIGCONT)
    process.terminate()
    stderr = wait_for_exit(process, 128 + signal.SIGTERM).stderr
    assert "was delayed by" in stderr
    assert parse_seconds(stderr, "longest delay") > 0.3


def test_summary_and_counters_match_workload(capfd):
    profile, status, summary, _ = record_profile(
        RecordOptions(command=[build_program(), "memory", "300"])
    )
    usage, expected = summary.usage, parse_workload_output(capfd.readouterr().out)
    assert status == 0
    assert usage.peak_memory == pytest.approx(300 << 20, rel=0.05)
    # The workload reads its own totals before it exits.
    assert usage.user + 0.001 >= expected["user"] / 1e9 > 0
    assert usage.system + 0.001 >= expected["system"] / 1e9
    assert usage.user + usage.system < summary.elapsed
    assert expected["faults"] <= usage.page_faults < expected["faults"] + 100
    assert summary.samples == profile.sample_count
    cpu, memory, _, _ = profile.counters
    assert max(memory.values) == pytest.approx(300 << 20, rel=0.05)
    intervals = np.diff(cpu.times, prepend=cpu.times[-1] - summary.elapsed * 1e9) / 1e9
    assert intervals @ cpu.values / 100 == pytest.approx(usage.user + usage.system, rel=0.3)


def test_summary_small_program_excludes_recorder_memory(recorder):
    process = recorder.start("--", build_program(), "serve", 1)
    wait_for_samples(process, parse_workload_output(process.stdout.readline())["pid"])
    process.terminate()
    assert re.search(
        r" ([0-3](\.\d+)? MiB|[\d.,]+ KiB)  peak memory", wait_for_exit(process, 2).stderr
    )
    assert [counter.category for counter in recorder.load_capture().counters] == [
        "CPU",
        "Memory",
        "Storage",
        "Storage",
    ]


def test_event_counters_unsupported_event_is_omitted(recorder):
    """Count a software event, since virtual machines have no hardware events."""

    require_perf_events(recorder.run("true"))
    events = {"page faults": (TYPE_SOFTWARE, 2), "unsupported": (TYPE_SOFTWARE, 999)}
    with ExitStack() as cleanup:
        ended = PerfEventTarget(1 << 23)
        counters = EventCounters(
            events, [ended, CALLING_THREAD], AttrFlag.DISABLED | USER_ONLY, cleanup
        )
        with mmap.mmap(-1, 400 * mmap.PAGESIZE) as pages:
            with suppress(OSError):
                pages.madvise(mmap.MADV_NOHUGEPAGE)
            counters.enable()
            pages[:: mmap.PAGESIZE] = bytes(400)
        values = counters.read_counts()
    assert values == {"page faults": pytest.approx(400, abs=50)}
    summary = RecordSummary(
        1, ResourceUsage(1, 0, 0, 0, None, 0, 0), 0, 0, {"cycles": 200, "instructions": 300}
    )
    assert "300  instructions (1.50 per cycle)" in "\n".join(summary.format_lines())


def test_system_usage_excludes_idle_time_and_caches(monkeypatch):
    files = {
        "/proc/stat": b"cpu  100 20 30 9000 800 4 6 70 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\nctxt 55\n",
        "/proc/meminfo": b"MemTotal:  9000 kB\nMemFree:  100 kB\nMemAvailable:  7000 kB\n",
        "/proc/vmstat": b"pgfault 12\npgmajfault 2\npgpgin 3\npgpgout 5\n",
    }
    monkeypatch.setattr(procfs, "read_file", files.__getitem__)
    (snapshot,) = SystemUsageReader().read().values()
    assert snapshot.totals == pytest.approx([1.6, 1.2, 0.4, 12, 3 << 10, 5 << 10])
    assert snapshot.rss == 2000 << 10
    assert SystemUsageReader().count_context_switches([0]) == {0: 55}


def test_time_accumulator_biased_polls_follow_kernel_total():
    undersampled, oversampled = TimeAccumulator(10, 0), TimeAccumulator(10, 0)
    totals = range(100, 10_001, 100)
    assert sum(undersampled.add_time(10, total) for total in totals) == 999
    assert sum(oversampled.add_time(500, total) for total in totals) == 1001


def test_record_profile_unsupported_platform_error_names_it(monkeypatch):

    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UnsupportedError, match="needs Linux on x86_64 or aarch64, not darwin"):
        record_profile(RecordOptions(command=["true"]))


def test_capture_debug_build_keeps_source_lines(recorder, tmp_path):
    source = ROOT / "examples" / "app.c"
    subprocess.run(
        [require_programs("gcc", "addr2line"), "-g", source, "-o", tmp_path / "app"], check=True
    )
    require_perf_events(recorder.run(tmp_path / "app", 20))
    (tmp_path / "app").unlink()
    rows = run_top_json(recorder.capture_path, "--lines")["lines"]
    totals = {row["line"]: row["total"] for row in rows if row["name"] == "main"}
    lines = source.read_text().split("\n")
    assert (
        totals[lines.index("        parse();") + 1]
        > totals[lines.index("        sort(keys, LINES);") + 1]
    )


@both_samplers
def test_symbols_non_utf8_executable_path_are_resolved(recorder):
    program = shutil.copy(build_program(), recorder.directory / os.fsdecode(b"caf\xe9\nbar"))
    process = recorder.start("-q", "--", program, "serve", 1)
    wait_for_samples(process, parse_workload_output(process.stdout.readline())["pid"])
    process.terminate()
    wait_for_exit(process, 2)
    assert sum_stack_weights(recorder.load_capture(), "main", "heavy", name="caf\\xe9\nbar") > 0


def test_wall_blocked_function_with_alloca_gets_no_stale_caller(recorder):
    source = """#include <alloca.h>
        #include <unistd.h>
        void returned(int depth) { if (depth) returned(depth - 1); }
        void blocked(int size) { char *volatile buffer = alloca(size); usleep(500000); }
        int main(void) { usleep(1); returned(200); blocked(2000); }"""
    recorder.run("--wall", compile_source(recorder.directory, source, "-O0"))
    profile = recorder.load_capture()
    assert sum_stack_weights(profile, "blocked") > 0
    assert sum_stack_weights(profile, "returned", "blocked") == 0


TWO_BUILDS = """
#define SPIN for (volatile long i = 0; i < 100000000; i++);
#ifdef SECOND
void unused(void) { SPIN } void hot(void) { SPIN }
#else
void hot(void) { SPIN } void unused(void) { SPIN }
#endif
char padding[1 << 20] = {1};
int main(void) { hot(); }
"""


@both_samplers
@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("replace", ["cp", "mv"])
def test_binary_replaced_while_recording_uses_each_builds_symbols(recorder, build_id, replace):
    flag = f"-Wl,--build-id={build_id}"
    compile_source(recorder.directory, TWO_BUILDS, flag, "-DSECOND").rename(
        recorder.directory / "second"
    )
    compile_source(recorder.directory, TWO_BUILDS, flag).chmod(0o777)
    (recorder.directory / "second").chmod(0o777)
    result = recorder.run("sh", "-c", f"./program && {replace} second program && ./program")
    profile = recorder.load_capture()
    assert sum_stack_weights(profile, "unused") == 0
    pids = {thread.pid for thread in profile.stacks.threads}
    named_count = sum(sum_stack_weights(profile, "main", "hot", pid=pid) > 0 for pid in pids)
    # A recorder that gets no CPU during the first run cannot read the first build.
    assert named_count == 2 or (named_count == 1 and "was replaced" in result.stderr)


def test_live_modules_file_overwritten_after_mapping_is_not_used(tmp_path):

    program = Path(shutil.copy(build_program(), tmp_path))
    mapping = Mapping(0, 4096, 0, str(program), inode=program.stat().st_ino)
    modules = LiveModules()
    one_minute_ago = max(1, time.monotonic_ns() - 60 * 10**9)
    earlier = modules.add_version(mapping, one_minute_ago)
    assert modules.symbolizer.open_binary(modules.get_module(earlier)) is None
    assert "was replaced" in modules.symbolizer.notes[0]
    current = modules.add_version(mapping, time.monotonic_ns())
    program.write_bytes(b"")
    assert (
        bytes(modules.symbolizer.open_binary(modules.get_module(current)).data)
        == build_program().read_bytes()
    )


def test_live_modules_large_rebuildable_file_is_never_memory_mapped(tmp_path, monkeypatch):
    program = Path(shutil.copy(build_program(), tmp_path))
    os.truncate(program, 32 << 20)
    monkeypatch.setattr(mmap, "mmap", lambda *_, **__: pytest.fail("a truncation raises SIGBUS"))
    modules = LiveModules()
    mapping = modules.add_version(Mapping(0, 4096, 0, str(program), inode=program.stat().st_ino))
    assert len(modules.symbolizer.open_binary(modules.get_module(mapping)).data) == 32 << 20


def test_list_children_without_children_file_scans_proc(recorder, monkeypatch):
    parent = recorder.spawn("sh", "-c", "sleep 100 & echo $!; wait")
    child = int(parent.stdout.readline())
    monkeypatch.setattr(procfs, "_has_children_file", lambda: False)
    assert procfs.list_children(parent.pid, parent.pid) == [child]
