"""The JFR reader, on a recording of JDK 25 and on generated chunks."""

import gzip
import random

import numpy as np
import pytest

from proftools.errors import InputError
from proftools.readers.jfr.chunk import HEADER
from proftools.readers.jfr.constants import format_class_name
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes, run_top_json
from tests.helpers.jfr_builder import ChunkBuilder

RECORDING_PATH = DATA / "jfr" / "jdk25.jfr.gz"
RECORDING = gzip.decompress(RECORDING_PATH.read_bytes())


def get_totals(profile):
    return {metric.name: metric.total for metric in profile.metrics}


def build_sampled_chunk(period="10 ms"):
    builder = ChunkBuilder()
    if period:
        builder.add_setting("jdk.ExecutionSample", "period", period)
    builder.add_event("jdk.ExecutionSample", stack="main;parse", startTime=5)
    builder.add_event("jdk.ExecutionSample", stack="main", startTime=2)
    return builder


def test_recording_has_separate_events_counters_and_marks():
    profile = read_from_bytes(RECORDING)
    assert list(get_totals(profile)) == ["cpu-time", "cpu", "allocated", "lock", "park"]
    assert [len(samples) for samples in profile.stacks.samples] == [41, 85, 120, 5, 8]
    assert {counter.name for counter in profile.counters} == {"JVM user", "JVM system", "heap size"}
    assert {mark.group for mark in profile.marks} == {"GC"}


def test_recording_keeps_overloads_lines_and_cut_roots():
    frames = read_from_bytes(RECORDING, lines=True).frames
    locations = {(frame.name, frame.file, frame.line) for frame in frames}
    assert ("Workload.compute(long)", "Workload.java", 9) in locations
    assert ("Workload.compute(long, int)", "Workload.java", 14) in locations
    assert ("[cut]", None, None) in locations


def test_recording_environment_is_absent_from_profile():
    assert b"example-secret" in RECORDING
    profile = read_from_bytes(RECORDING, lines=True)
    assert "example-secret" not in repr(vars(profile))


def test_allocations_grouped_by_class_name_array_type():
    result = run_top_json(RECORDING_PATH, "--event", "allocated", "--label", "class=byte[]")
    assert result["functions"][0]["name"] == "Workload.allocate()"


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("java/util/Map$Entry", "java.util.Map$Entry"),
        ("[[Ljava/lang/String;", "java.lang.String[][]"),
        ("[B", "byte[]"),
        ("a.App$$Lambda$76+0x00007fed20042338/370869802", "a.App$$Lambda"),
        ("a/App$$Lambda.0x00007ff32c01b590", "a.App$$Lambda"),
        ("a.LambdaForm$MH/0x0000000070068ff8", "a.LambdaForm$MH"),
    ],
)
def test_format_class_name_gives_stable_source_syntax(symbol, expected):
    assert format_class_name(symbol) == expected


def test_chunks_use_separate_constants_periods_and_clocks():
    second = ChunkBuilder(start_nanoseconds=10**9, ticks_per_second=1000)
    second.add_setting("jdk.ExecutionSample", "period", "20 ms")
    second.add_event("jdk.ExecutionSample", stack="run;write", startTime=3)
    profile = read_from_bytes(build_sampled_chunk().build() + second.build())
    assert profile.samples.time.tolist() == [2, 5, 1_003_000_000]
    assert get_folded_stacks(profile) == {
        "App.main()": 10**7,
        "App.main();App.parse()": 10**7,
        "App.run();App.write()": 2 * 10**7,
    }


def test_samples_without_period_are_counted():
    assert get_totals(read_from_bytes(build_sampled_chunk(None).build())) == {"samples": 2}


def test_cpu_and_wall_samples_of_async_profiler_are_not_added():
    builder = ChunkBuilder()
    builder.add_setting("jdk.ExecutionSample", "event", "cpu")
    builder.add_setting("jdk.ExecutionSample", "interval", "0")
    builder.add_setting("jdk.ExecutionSample", "wall", "200000000")
    builder.add_event("jdk.ExecutionSample", stack="main", state="STATE_DEFAULT")
    builder.add_event("jdk.ExecutionSample", stack="main", state="STATE_RUNNABLE")
    builder.add_event("profiler.WallClockSample", stack="main", state="STATE_SLEEPING", samples=3)
    profile = read_from_bytes(builder.build())
    assert get_totals(profile) == {"cpu": 10**7, "wall": 8 * 10**8}
    assert "[waiting]" in [frame.name for frame in profile.frames]


def test_sampled_and_tlab_allocations_are_not_added():
    builder = ChunkBuilder()
    builder.add_event("jdk.ObjectAllocationSample", stack="main", weight=100)
    builder.add_event("jdk.ObjectAllocationInNewTLAB", stack="main", tlabSize=70)
    assert get_totals(read_from_bytes(builder.build())) == {"allocated": 100, "allocated-tlab": 70}


@pytest.mark.parametrize(
    ("interval", "expected"),
    [("0", {"allocated": 24, "allocations": 1}), ("4096", {"allocated": 24})],
)
def test_malloc_calls_are_counted_only_if_unsampled(interval, expected):
    builder = ChunkBuilder()
    builder.add_setting("profiler.Malloc", "nativemem", interval)
    builder.add_event("profiler.Malloc", stack="main", size=24)
    profile = read_from_bytes(builder.build())
    assert get_totals(profile) == expected
    assert profile.metric.estimated == (interval != "0")


def test_first_allocation_of_older_thread_has_separate_stack():
    builder = ChunkBuilder()
    builder.add_event("jdk.ThreadStart", thread=2, parentThread=1)
    for thread, time, weight in ((1, 9, 10), (1, 1, 5000), (2, 2, 7)):
        builder.add_event(
            "jdk.ObjectAllocationSample",
            stack="main",
            eventThread=thread,
            startTime=time,
            weight=weight,
        )
    stacks = get_folded_stacks(read_from_bytes(builder.build()))
    assert stacks == {"[before the first sample]": 5000, "App.main()": 17}


@pytest.mark.parametrize("seed", range(5))
def test_random_weights_and_field_orders_are_decoded(seed):
    rng = random.Random(seed)
    builder = ChunkBuilder(rng=rng)
    weights = [rng.getrandbits(rng.randrange(1, 58)) for _ in range(30)]
    for time, weight in enumerate(weights):
        builder.add_event("jdk.ObjectAllocationInNewTLAB", "a;b", startTime=time, tlabSize=weight)
    profile = read_from_bytes(builder.build())
    assert np.array_equal(profile.samples.weight, weights)
    assert list(get_folded_stacks(profile)) == ["App.a();App.b()"]


def test_truncation_at_any_offset_keeps_earlier_chunks():
    chunk = build_sampled_chunk().build()
    for size in range(1, len(chunk), 23):
        profile = read_from_bytes(chunk + chunk[:size])
        assert profile.truncated
        assert len(profile.samples) == 2


def test_unfinished_chunk_returns_samples_with_note():
    profile = read_from_bytes(build_sampled_chunk().build(state=3))
    assert len(profile.samples) == 2
    assert "unfinished" in profile.notes[0]


def test_corrupt_event_size_error_has_offset():
    data = bytearray(build_sampled_chunk().build())
    data[HEADER.size : HEADER.size + 4] = bytes(4)
    with pytest.raises(InputError, match=r"event at offset 68: size must be .* got 0"):
        read_from_bytes(bytes(data))


def test_recording_without_samples_is_rejected_with_advice():
    with pytest.raises(InputError, match="settings=profile"):
        read_from_bytes(ChunkBuilder().build())
