"""Tests of what a capture holds: inlined frames, addresses, events, storage use and waits."""

import mmap
import os
import subprocess
import sys

import pytest

from proftools.analysis.waits import build_wait_tables
from proftools.cli.commands.record import build_parser
from proftools.pipeline.load import read_profile
from proftools.record.events import TYPE_HARDWARE, TYPE_SOFTWARE
from proftools.record.linux.core_pmus import expand_for_pmus, read_core_pmus
from proftools.record.linux.perf_event import ANY_CPU, AttrFlag, PerfEventAttr
from proftools.record.options import RecordOptions
from proftools.record.perf_events.counters import CounterReading, scale_count
from proftools.record.polling.time_accumulator import TimeAccumulator
from proftools.record.recorder import record_profile
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    require_programs,
    run_command,
    run_expecting_error,
    run_top_json,
)
from tests.helpers.recording import (
    both_samplers,
    parse_workload_output,
    require_perf_events,
    sum_stack_weights,
)

HEADER = "static inline unsigned long scramble(unsigned long x) { return x * x % 1000003; }\n"
LOOP_LINE = 7


def build_inlined_program(directory, iteration_count=20_000_000):
    """Compile inlined.c in `directory`/project, with its header outside that directory."""
    project = directory / "project"
    project.mkdir(exist_ok=True)
    (directory / "library.h").write_text(HEADER)
    source = project / "inlined.c"
    if not source.exists():
        (DATA / "record" / "inlined.c").copy(source)
    flags = ["-O2", "-g", "-Wl,--build-id", f"-I{directory}", f"-DITERATIONS={iteration_count}"]
    subprocess.run([require_programs("gcc"), *flags, source, "-o", project / "app"], check=True)
    return project / "app"


@both_samplers
def test_record_inlined_loop_has_its_line_and_instructions(recorder):
    program = build_inlined_program(recorder.directory)
    recorder.run("--", program)
    capture = recorder.capture_path
    functions = {row["name"]: row for row in run_top_json(capture)["functions"]}
    assert functions["accumulate"]["inlined"] and not functions["main"]["inlined"]
    assert functions["accumulate"]["module"] == str(program)
    assert functions["accumulate"]["total"] > 0.9 * functions["main"]["total"]

    program_lines = run_top_json(capture, "--lines", "--sort", "self", "--path", program.parent)
    assert (program_lines["lines"][0]["name"], program_lines["lines"][0]["line"]) == (
        "accumulate",
        LOOP_LINE,
    )
    assert "scramble" in functions
    assert {row["name"] for row in program_lines["lines"]} <= {"main", "accumulate"}

    arguments = capture, "--annotate", "accumulate", "--asm"
    instructions = run_top_json(*arguments)["instructions"]
    assert sum(row["total"] for row in instructions) == functions["accumulate"]["total"]
    text = run_command("prof-top", *arguments).stdout.decode()
    assert "div" in text and "more instructions" in text
    assert len(text.splitlines()) < 60 < len(instructions)


def test_record_no_inline_counts_cost_in_host(recorder):
    recorder.run("--no-inline", "--", build_inlined_program(recorder.directory))
    names = {frame.name for frame in recorder.load_capture().frames}
    assert "main" in names and "accumulate" not in names


def test_record_binary_deleted_while_running_keeps_inlined_frames(recorder):
    program = build_inlined_program(recorder.directory, 60_000_000)
    recorder.run("--", "sh", "-c", f"{program} && rm {program}")
    assert sum_stack_weights(recorder.load_capture(), "main", "accumulate") > 0


def test_asm_rebuilt_binary_is_rejected(recorder):
    recorder.run("--", build_inlined_program(recorder.directory))
    build_inlined_program(recorder.directory, 20_000_001)
    error = run_expecting_error(
        "prof-top", recorder.capture_path, "--annotate", "accumulate", "--asm", "-q"
    )
    assert "recorded code" in error


def test_record_page_faults_match_summary(recorder):
    require_perf_events(recorder.run("true"))
    script = "import mmap; pages = mmap.mmap(-1, 40 << 20); pages[::4096] = bytes(10 << 10)"
    arguments = "-e", "faults", "-c", 20, "--call-graph", "fp"
    result = recorder.run(*arguments, "--", sys.executable, "-Sc", script)
    (line,) = (line for line in result.stderr.splitlines() if line.endswith("  page faults"))
    metric = recorder.load_capture().metric
    assert (metric.name, metric.unit, metric.period) == ("page-faults", "events", 20)
    assert metric.total == pytest.approx(int(line.split()[0].replace(",", "")), rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-e page-fault", "did you mean page-faults?"),
        ("-e page-faults -F 99", "--frequency does not apply to page-faults"),
        ("-e page-faults --wall", "--wall samples time"),
        ("-e cs -e cycles", "one event, got cs and cycles"),
        ("-c 5", "--period does not apply to cpu-clock"),
        ("-e 101", "between 0 and 100"),
        # No CPU counts stores to its instruction cache.
        ("-e L1-icache-stores", "L1-icache-stores cannot be sampled"),
        ("--repeat 2 -o /dev/null", "cannot number"),
    ],
)
def test_record_invalid_option_is_rejected_before_start(recorder, arguments, expected):
    assert expected in recorder.run(*arguments.split(), "touch", "started", status=2).stderr
    assert not os.listdir(recorder.directory)


def test_parse_arguments_numeric_e_sets_edge_threshold():
    args = build_parser().parse_arguments(["-e", "0.5", "-e", "cycles", "app", "-e", "2"])
    assert (args.edge_threshold, args.event, args.command) == (0.5, "cycles", ["app", "-e", "2"])


def test_record_repeat_writes_one_capture_per_run(recorder):
    command = "sh", "-c", "echo >> runs; [ $(wc -l < runs) -lt 4 ]"
    recorder.run("--repeat", 2, "--", *command)
    result = recorder.run("--repeat", 3, "-o", "next.syscap", "--", *command, status=1)
    assert "stopped after run 2 of 3" in result.stderr
    names = sorted(path.stem for path in recorder.directory.glob("*.syscap"))
    assert names == ["capture-1", "capture-2", "next-1", "next-2"]


def test_record_written_bytes_are_in_summary_and_counter(recorder):
    # The recorder's directory may be on tmpfs, which is not storage.
    script = (
        "import tempfile, time\n"
        "with tempfile.TemporaryFile(dir='/var/tmp') as file:\n"
        "    file.write(bytes(8 << 20)); file.flush(); time.sleep(0.5)\n"
        "    print(open('/proc/self/io').read())"
    )
    result = recorder.run("--", sys.executable, "-BSc", script)
    expected = parse_workload_output(result.stdout.strip())["write_bytes:"]
    assert expected >= 8 << 20
    (line,) = (line for line in result.stderr.splitlines() if "written to storage" in line)
    assert (float(line.split()[0]), line.split()[1]) == (
        pytest.approx(expected / 2**20, rel=0.05),
        "MiB",
    )
    counters = {counter.name: counter for counter in read_profile(recorder.capture_path).counters}
    assert counters["Written"].values[-1] == pytest.approx(expected, rel=0.05)


def test_record_python_note_names_working_flag(recorder):
    script = "def spin(): sum(i for i in range(2_000_000))\nspin()"
    assert "python -X perf" in recorder.run("--", sys.executable, "-c", script).stderr
    assert "-X perf" not in recorder.run("--", sys.executable, "-X", "perf", "-c", script).stderr
    assert any(frame.name.startswith("py::spin") for frame in recorder.load_capture().frames)


def test_record_wall_attributes_waits_to_functions(recorder):
    program = recorder.directory / "waits"
    compiler = require_programs("gcc"), "-O2", "-w", "-pthread"
    subprocess.run([*compiler, DATA / "record" / "waits.c", "-o", program], check=True)
    run = recorder.measure_workload("--wall", "--", program)
    waits, idle_threads = build_wait_tables(run.profile)
    totals = {(row["name"], row["reason"]): row["total"] for row in waits}
    for name, reason in (
        ("take_lock", "lock"),
        ("read_pipe", "pipe or socket"),
        ("join_thread", "child"),
        ("sleep_often", "sleep"),
        ("reap_child", "child"),
    ):
        assert totals[name, reason] == run.approximate_time(run.clocks[name], 0.05), name
    assert (idle_threads[0]["name"], idle_threads[0]["threads"]) == ("wait_for_work", 3)
    assert ("release_slowly", "sleep") in totals


def test_expand_for_pmus_hybrid_cpu_covers_each_kind_of_core(tmp_path):
    for name, pmu_type, cpus in (("cpu_atom", 10, "2-3,6"), ("cpu_core", 4, "0-1")):
        assert read_core_pmus(tmp_path) == {}
        (tmp_path / name).mkdir()
        (tmp_path / name / "type").write_text(f"{pmu_type}\n")
        (tmp_path / name / "cpus").write_text(f"{cpus}\n")
    pmus = read_core_pmus(tmp_path)

    def list_configs(event_type, cpu):
        attr = PerfEventAttr(event_type, 1, AttrFlag.DISABLED)
        return [expanded.config for expanded in expand_for_pmus(attr, cpu, pmus)]

    assert list_configs(TYPE_HARDWARE, ANY_CPU) == [0xA_0000_0001, 0x4_0000_0001]
    assert list_configs(TYPE_HARDWARE, 6) == [0xA_0000_0001]
    assert list_configs(TYPE_SOFTWARE, ANY_CPU) == [1]


def test_scale_count_two_kinds_of_core_are_summed_without_extrapolation():
    assert scale_count([CounterReading(900, 100, 30), CounterReading(700, 100, 70)]) == 1600
    assert scale_count([CounterReading(900, 100, 50)]) == 1800
    assert scale_count([CounterReading(0, 100, 0)]) == 0


@pytest.mark.parametrize("wall", [False, True])
def test_record_profile_large_caller_excludes_its_teardown_in_execve(recorder, wall):
    require_perf_events(recorder.run("true"))
    # Freeing these pages takes the forked child several milliseconds.
    with mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
        options = RecordOptions(command=["sleep", "0.1"], frequency=5000, wall=wall)
        profile = record_profile(options).profile
    stacks = get_folded_stacks(profile) if profile.sample_count else {}
    assert not [stack for stack in stacks if "load_elf_binary" in stack and "exit_mmap" in stack]


def test_add_remainder_adds_only_unattributed_time():
    accumulator = TimeAccumulator(period=10, start=100)
    assert accumulator.add_time(30, total=130) == 3
    assert accumulator.add_remainder(120) == 0
    assert accumulator.add_remainder(170) == 4
