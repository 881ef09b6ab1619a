"""Hybrid events, waits and the record layouts of current versions of perf, on synthetic input."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import proftools
from proftools.analysis.filters.apply import select_event
from proftools.errors import InputError
from proftools.formats.perf_hybrid import get_combined_name
from proftools.readers.perf_script.signatures import strip_return_type
from tests.helpers import perf_writer
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_expecting_error,
)
from tests.helpers.perf_writer import (
    DEFAULT_FIELDS,
    IDENTIFIER,
    MISC_PREEMPTED,
    MISC_SWITCH_OUT,
    RAW,
    USER,
    Feature,
    PerfWriter,
    RecordType,
)

PID, OTHER_TID = 5_000_001, 5_000_002
ADDRESS_A, ADDRESS_B = 0x10008, 0x20008
MS = 1_000_000
SLEEPING, EXITED = 1, 0x20
GROUP_DESC, BRANCH_COUNTERS = 17, 1 << 19


def make_writer(*event_names, order="<"):
    """Return a writer with `event_names` and a process that has mapped the files a and b."""
    writer = PerfWriter(order)
    for index, name in enumerate(event_names):
        raw_field = RAW if name in ("sched:sched_switch", "offcpu-time") else 0
        writer.add_event(DEFAULT_FIELDS | IDENTIFIER | raw_field, ids=(index + 1,))
    writer.add_event_names(*event_names)
    writer.add_comm(1, PID, "app")
    writer.add_comm(1, PID, "worker", tid=OTHER_TID)
    writer.add_mmap(2, PID, ADDRESS_A - 8, 0x1000, "/missing/a")
    writer.add_mmap(3, PID, ADDRESS_B - 8, 0x1000, "/missing/b")
    return writer


def add_sched_switch(writer, time, address, tid=PID, state=SLEEPING, next_tid=0, period=1):
    # The tracepoint's ids are those of another PID namespace.
    raw = writer.pack("I24xi4xq16xi8x", 68, tid + 70, state, next_tid and next_tid + 70)
    writer.add_sample(time, PID, [USER, address], tid=tid, period=period, tail=raw)


def add_wait(writer, start, duration, address=None, misc=0):
    if address:
        add_sched_switch(writer, start - 1, address)
    writer.add_switch(start, PID, PID, MISC_SWITCH_OUT | misc)
    writer.add_switch(start + duration, PID, PID, 0)


def get_event_stacks(profile, event):
    stacks = get_folded_stacks(select_event(profile, event))
    return {stack.removesuffix("_[w]"): weight for stack, weight in stacks.items()}


def format_sample(*frames, header="app 41 5.000000: 100 cycles:"):
    return header + "\n" + "".join(f"\t{address:16x} {text}\n" for address, text in frames) + "\n"


@pytest.mark.parametrize(
    "name, expected",
    [
        ("cpu_core/cycles/P", "cycles"),
        ("cpu_atom/cycles:ppp/", "cycles"),
        ("cpu_atom/instructions/uP", "instructions:u"),
        ("cpu_core/cycles,period=1000/", "cycles"),
        ("armv8_cortex_a53/cycles/", "cycles"),
        ("cpu/cycles/", None),
        ("cycles:u", None),
    ],
)
def test_combined_name_omits_core_and_precision(name, expected):
    assert get_combined_name(name) == expected


def test_hybrid_recording_defaults_to_sum_of_equal_events():
    writer = make_writer("cpu_core/cycles/uP", "cpu_atom/cycles/uP", "cpu_atom/branches/u")
    for event, address in enumerate((ADDRESS_A, ADDRESS_B, ADDRESS_B)):
        writer.add_sample(10 - event, PID, [USER, address], period=10**event, event=event)
    profile = read_from_bytes(writer.build_file())
    assert get_folded_stacks(profile) == {"app;[a]": 1, "app;[b]": 10}
    assert profile.samples.time.tolist() == [9, 10]
    assert get_event_stacks(profile, "cycles") == get_folded_stacks(profile)
    assert get_event_stacks(profile, "cpu_core") == {"app;[a]": 1}


def test_hybrid_recording_on_one_kind_of_core_has_combined_name():
    writer = make_writer("cpu_core/cycles/P", "cpu_atom/cycles/P")
    writer.add_sample(10, PID, [USER, ADDRESS_A])
    assert read_from_bytes(writer.build_file()).metric.name == "cycles"


def test_hybrid_text_defaults_to_sum():
    text = "".join(
        format_sample((16, f"{pmu} (/app)"), header=f"app 41 5.000000: 100 {pmu}/cycles/P:")
        for pmu in ("cpu_core", "cpu_atom")
    )
    assert get_folded_stacks(read_from_bytes(text)) == {"app;cpu_core": 100, "app;cpu_atom": 100}


def test_waits_without_event_selects_wall_clock(tmp_path):
    writer = make_writer("sched:sched_switch", "cpu-clock")
    writer.add_sample(MS, PID, [USER, ADDRESS_A], period=100 * MS, event=1)
    add_wait(writer, 200 * MS, 300 * MS, ADDRESS_A)
    path = tmp_path / "perf.data"
    path.write_bytes(writer.build_file())
    assert [row["total"] for row in proftools.load(path).waits().waits] == [300 * MS]
    assert b"75.00%" in run_command("prof-top", "--waits", path).stdout
    assert "omit --event" in run_expecting_error("prof-top", "--waits", "--event=cpu-clock", path)


@pytest.mark.parametrize(
    ("function", "reason"),
    [("__pthread_clockjoin_ex", "child"), ("pthread_join", "child"), ("pthread_join_all", "lock")],
)
def test_off_cpu_text_futex_wait_in_join_is_child(function, reason):
    frames = (0xFFFFFFFF81000000, "futex_wait ([kernel.kallsyms])"), (16, f"{function} (/app)")
    text = format_sample(*frames, header="app 41 5.000000: 100 offcpu-time:")
    (stack,) = get_event_stacks(read_from_bytes(text), "off-cpu")
    assert stack.endswith(f"[waiting: {reason}]")


def test_switch_events_weight_stacks_by_duration():
    writer = make_writer("sched:sched_switch", "cpu-clock")
    writer.add_sample(MS, PID, [USER, ADDRESS_A], period=MS, event=1)
    add_wait(writer, 2 * MS, 300 * MS, ADDRESS_A)
    for index in range(20):
        add_wait(writer, (400 + index) * MS, MS // 10, ADDRESS_B)
    add_wait(writer, 500 * MS, 5 * MS, ADDRESS_B, MISC_PREEMPTED)
    profile = read_from_bytes(writer.build_file())
    waits = {
        "app;[a];[waiting]": 300 * MS,
        "app;[b];[waiting]": 2 * MS,
        "app;[b];[waiting: CPU]": 5 * MS,
    }
    assert get_event_stacks(profile, "off-cpu") == waits
    assert get_event_stacks(profile, "wall-clock") == waits | {"app;[a]": MS}
    assert get_folded_stacks(profile) == {"app;[a]": 1, "app;[b]": 21}


@given(st.lists(st.tuples(st.integers(2, 10**9), st.integers(1, 10**10)), min_size=1, max_size=9))
def test_off_cpu_total_equals_sum_of_waits(intervals):
    writer, time = make_writer("sched:sched_switch"), 10
    for run_time, duration in intervals:
        add_wait(writer, time + run_time, duration, ADDRESS_A)
        time += run_time + duration
    profile = select_event(read_from_bytes(writer.build_file()), "off-cpu")
    assert profile.metric.total == sum(duration for _, duration in intervals)
    assert profile.samples.time.max() < time


def test_switch_events_without_stacks_report_thread_and_advice():
    writer = make_writer("cpu-clock")
    writer.add_sample(MS, PID, [USER, ADDRESS_A], period=MS)
    writer.add_switch(2 * MS, PID, OTHER_TID, MISC_SWITCH_OUT)
    writer.add_sample(9 * MS, PID, [USER, ADDRESS_A], period=MS)
    profile = read_from_bytes(writer.build_file())
    assert get_event_stacks(profile, "off-cpu") == {"worker;[waiting]": 7 * MS}
    assert any("-e sched:sched_switch" in note for note in profile.notes)


def test_switch_after_exit_is_no_wait():
    writer = make_writer("cpu-clock")
    writer.add_fork(MS, PID, PID, OTHER_TID, record_type=RecordType.EXIT)
    writer.add_switch(2 * MS, PID, OTHER_TID, MISC_SWITCH_OUT)
    writer.add_sample(9 * MS, PID, [USER, ADDRESS_A], period=MS)
    assert [metric.name for metric in read_from_bytes(writer.build_file()).metrics] == ["cpu-clock"]


def test_cycles_sample_during_switch_does_not_end_wait():
    writer = make_writer("sched:sched_switch", "cycles")
    writer.add_switch(MS, PID, PID, 0)
    add_wait(writer, 5 * MS, 100 * MS, ADDRESS_B)
    writer.add_sample(2 * MS, PID, [USER, ADDRESS_A], period=3000, event=1)
    writer.add_sample(5 * MS + 1, PID, [USER, ADDRESS_B], period=1000, event=1)
    expected = {"app;[a]": 3 * MS, "app;[b]": MS, "app;[b];[waiting]": 100 * MS}
    assert get_event_stacks(read_from_bytes(writer.build_file()), "wall-clock") == expected


@pytest.mark.parametrize("order", "<>")
def test_sched_switch_next_pid_ends_wait(order):
    writer = make_writer("sched:sched_switch", order=order)
    add_sched_switch(writer, MS, ADDRESS_A, next_tid=OTHER_TID)
    add_sched_switch(writer, 4 * MS, ADDRESS_B, OTHER_TID, state=0, next_tid=PID)
    add_sched_switch(writer, 9 * MS, ADDRESS_A, state=EXITED, next_tid=OTHER_TID)
    add_sched_switch(writer, 20 * MS, ADDRESS_B, OTHER_TID, state=EXITED)
    expected = {"app;[a];[waiting]": 3 * MS, "worker;[b];[waiting: CPU]": 5 * MS}
    assert get_event_stacks(read_from_bytes(writer.build_file()), "off-cpu") == expected


def test_sched_switch_without_switch_in_subtracts_clock_period():
    writer = make_writer("sched:sched_switch", "cpu-clock")
    writer.add_sample(MS, PID, [USER, ADDRESS_A], period=10 * MS, event=1)
    add_sched_switch(writer, 5 * MS, ADDRESS_B)
    writer.add_sample(31 * MS, PID, [USER, ADDRESS_A], period=10 * MS, event=1)
    stacks = get_event_stacks(read_from_bytes(writer.build_file()), "off-cpu")
    assert stacks == pytest.approx({"app;[b];[waiting]": 20 * MS})


def test_sched_switch_with_larger_period_offers_no_time():
    writer = make_writer("sched:sched_switch")
    add_sched_switch(writer, MS, ADDRESS_A, next_tid=OTHER_TID, period=3)
    add_sched_switch(writer, 4 * MS, ADDRESS_B, OTHER_TID, next_tid=PID)
    profile = read_from_bytes(writer.build_file())
    assert len(profile.metrics) == 1
    assert any("without -F" in note for note in profile.notes)


def test_sched_switch_without_wait_ends_offers_no_time():
    writer = make_writer("sched:sched_switch")
    add_sched_switch(writer, MS, ADDRESS_A)
    add_sched_switch(writer, 5 * MS, ADDRESS_A)
    profile = read_from_bytes(writer.build_file())
    assert len(profile.metrics) == 1
    assert any("--switch-events" in note for note in profile.notes)


@pytest.mark.parametrize("time", [900 * MS, 2**64 - 2**32])
@pytest.mark.parametrize("is_raw", [False, True])
def test_bpf_off_cpu_samples_give_wall_time(is_raw, time):
    writer = make_writer("cpu-clock", "offcpu-time" if is_raw else "renamed")
    writer.add_event_names("cpu-clock", "offcpu-time")
    writer.add_sample(MS, PID, [USER, ADDRESS_A], period=MS)
    if is_raw:
        raw = writer.pack("Iii5Q4x", 52, PID, PID, 800 * MS, 2, USER, ADDRESS_B, 0)
        writer.add_sample(time, 77, [USER, 0x999], event=1, tail=raw)
    else:
        writer.add_sample(time, PID, [USER, ADDRESS_B], period=800 * MS, event=1)
    profile = read_from_bytes(writer.build_file())
    assert get_event_stacks(profile, "offcpu-time") == {"app;[b]": 800 * MS}
    expected = {"app;[a]": MS, "app;[b];[waiting]": 800 * MS}
    assert get_event_stacks(profile, "wall-clock") == expected
    times = select_event(profile, "off-cpu").samples.time
    assert times is None if time > 2**63 else times.min() == 100 * MS


def test_bpf_off_cpu_callchain_beyond_raw_data_is_rejected():
    writer = make_writer("offcpu-time")
    writer.add_sample(9, PID, [USER, 1], tail=writer.pack("Iii2Q4x", 28, PID, PID, 1, 50))
    with pytest.raises(InputError, match="callchain of 50 entries"):
        read_from_bytes(writer.build_file())


@pytest.mark.parametrize(
    "function, reason",
    [("futex_wait", "lock"), ("do_nanosleep", "sleep"), ("anon_pipe_read", "pipe or socket")],
)
def test_wait_reason_follows_kernel_frames(function, reason):
    frames = (2**64 - 2**31, f"{function} ([kernel.kallsyms])"), (16, "main (/app)")
    text = format_sample(*frames, header="app 41 18446744069.414584: 900 offcpu-time:")
    expected = {f"app;main;{function};[waiting: {reason}]": 900}
    assert get_event_stacks(read_from_bytes(text), "off-cpu") == expected


def test_injected_build_id_mapping_with_guest_mode_is_used():
    writer = make_writer("cycles")
    writer.add_mmap(4, PID, 0x30000, 0x1000, "/missing/c", build_id=b"\x01" * 20)
    record = writer.records[-1]
    writer.records[-1] = record[:4] + writer.pack("H", 0x4005) + record[6:]
    writer.add_sample(10, PID, [USER, 0x30008])
    assert get_folded_stacks(read_from_bytes(writer.build_file())) == {"app;[c]": 1}


def test_32_bit_big_endian_feature_bitmap_is_read():
    writer = make_writer("my-event", order=">")
    writer.features[Feature.HOSTNAME] = writer.pack_string("box")
    writer.add_sample(10, PID, [USER, ADDRESS_A])
    data = bytearray(writer.build_file())
    data[72:80] = struct.pack(">II", sum(1 << bit for bit in writer.features), 0)
    profile = read_from_bytes(bytes(data))
    assert (profile.metric.name, profile.metadata["host"]) == ("my-event", "box")


@pytest.mark.parametrize("counter_event", [0, 1], ids=["leader", "sibling"])
def test_branch_counters_are_skipped_before_stack_copy(counter_event):
    writer = PerfWriter()
    fields = DEFAULT_FIELDS | IDENTIFIER | perf_writer.BRANCH_STACK
    for index in range(2):
        writer.add_event(
            fields | perf_writer.REGS_USER | perf_writer.STACK_USER,
            ids=(index + 1,),
            flags=(perf_writer.SAMPLE_ID_ALL, perf_writer.NO_USER_CHAIN),
            branches=BRANCH_COUNTERS if index == counter_event else 0,
            registers=0x180,
        )
    writer.features[GROUP_DESC] = writer.pack("I", 1) + writer.pack_string("g")
    writer.features[GROUP_DESC] += writer.pack("II", 0, 2)
    writer.add_comm(1, PID, "app")
    writer.add_mmap(2, PID, ADDRESS_A - 8, 0x1000, "/missing/a")
    branch_stack = [2, *[9] * 6, 9999, 9999]
    tail = writer.pack_u64s([*branch_stack, 2, 0x7000, ADDRESS_A, 8, 0, 8])
    writer.add_sample(10, PID, [], ip=ADDRESS_A, tail=tail)
    assert get_folded_stacks(read_from_bytes(writer.build_file())) == {"app;[cut];[a]": 1}


def test_unmerged_deferred_callchains_are_joined_by_cookie():
    def format_kernel_part(name, cookie):
        frames = (2**64 - 2**31, f"{name} ([kernel.kallsyms])"), (cookie, "(cookie) ([unknown])")
        return format_sample(*frames)

    text = format_kernel_part("unmatched", 0xA1) + format_kernel_part("sys_read", 0xB1) * 2
    text += format_sample(
        (16, "main (/app)"), header="app 41 5.000001: DEFERRED CALLCHAIN [cookie: b1]"
    )
    profile = read_from_bytes(text)
    assert get_folded_stacks(profile) == {"app;main;sys_read": 200, "app;unmatched": 100}
    assert (len(profile.metrics), profile.truncated) == (1, False)


@pytest.mark.parametrize(
    "prefix, name",
    [
        ("unsigned int ", "max<unsigned int>(int, int)"),
        ("bool ", "std::operator< <char, A<b> >(A const&)"),
        ("std::pair<A, B> const& ", "(anonymous namespace)::f<A>() const"),
        ("decltype ({parm#1}<(2)) ", "f<int>(int)"),
        ("void ", "A::f() const::{lambda(auto:1)#1}::operator()<int>(int) const"),
        ("", "A::operator unsigned long<int>()"),
        ("", "<A<T> as B>::call"),
    ],
)
def test_strip_return_type_keeps_function(prefix, name):
    assert strip_return_type(prefix + name) == name


def test_inlined_frames_get_module_of_host_printed_as_inlined():
    base = 0x7F0000001000
    frames = (base + 8, "inner+0x8 (inlined)"), (base + 8, "host+0x8 (inlined)")
    text = format_sample(*frames, (base + 99, "caller+0x3 (/missing/lib.so)"))
    assert {
        (frame.name, frame.module, frame.inlined) for frame in read_from_bytes(text).frames
    } == {
        ("inner", "/missing/lib.so", True),
        ("host", "/missing/lib.so", False),
        ("caller", "/missing/lib.so", False),
    }
    assert get_folded_stacks(read_from_bytes(text, inline=False)) == {"app;caller;host": 100}


def test_symbol_printed_innermost_becomes_host():
    text = format_sample(
        (8, "A::run+0x8 (/app)"), (8, "call+0x8 (inlined)"), (8, "run+0x8 (inlined)")
    )
    assert get_folded_stacks(read_from_bytes(text, inline=False)) == {"app;A::run": 100}
