"""The readers of heap profilers, on recordings of tests/data/heaptrack/app.cpp and built inputs."""

import json
import math
import random
import struct
from collections import Counter
from compression import zstd

import pytest

from proftools.analysis.filters.apply import select_event
from proftools.errors import InputError
from proftools.graph.costs import compute_costs
from proftools.model.memory import find_heap_counter, get_counter_clock
from proftools.readers.common import chunks
from proftools.readers.heaptrack import replay
from tests.helpers.commands import DATA, read_from_bytes

HEAPTRACK = zstd.decompress((DATA / "heaptrack/app.heaptrack.zst").read_bytes())
DHAT = (DATA / "valgrind/app.dhat.json").read_bytes()
MASSIF = (DATA / "valgrind/app.massif").read_bytes()
JEMALLOC = (DATA / "legacy_pprof/app.jemalloc.heap").read_bytes()
GPERFTOOLS = (DATA / "legacy_pprof/app.gperftools.heap").read_bytes()
HEAPPROFILE = (DATA / "heapprofile/app.heapprofile").read_bytes()
TEXTS = {
    "heaptrack": HEAPTRACK,
    "dhat": DHAT,
    "massif": MASSIF,
    "jemalloc": JEMALLOC,
    "gperftools": GPERFTOOLS,
    "heapprofile": HEAPPROFILE,
}


def get_self_costs(profile, event):
    costs = compute_costs(select_event(profile, event))
    pairs = zip(costs.functions, costs.self_costs, strict=True)
    return {frame.name: cost for frame, cost in pairs if cost and frame.is_symbolized}


def get_totals(profile):
    return {metric.name: metric.total for metric in profile.metrics}


def build_heaptrack(names, lines, header=""):
    """Return a file in which trace N is the function `names[N - 1]`, followed by `lines`."""
    text = f"v 10400 3\nX app\n{header}"
    for index, name in enumerate(names, 1):
        text += f"s {len(name):x} {name}\ni {index:x}000 0 {index:x}\nt {index:x} 0\n"
    return (text + "".join(f"{line}\n" for line in lines) + "# strings: 1\n").encode()


@pytest.mark.parametrize("name", ["heaptrack", "dhat", "massif"])
def test_peak_is_live_bytes_of_callers_at_global_peak(name):
    profile = read_from_bytes(TEXTS[name])
    assert (profile.metric.name, profile.metric.total) == ("peak", 4_222_704)
    expected = {"spike()": 3_000_000, "leak(int)": 1_050_000, "churn()": 100_000}
    assert get_self_costs(profile, "peak") == expected


@pytest.mark.parametrize("name", ["heaptrack", "dhat"])
def test_cumulative_events_match_program(name):
    profile = read_from_bytes(TEXTS[name])
    assert get_self_costs(profile, "leaked") == {"leak(int)": 2_000_000}
    assert get_self_costs(profile, "allocations") == {"churn()": 400, "leak(int)": 40, "spike()": 1}
    assert get_self_costs(profile, "allocated")["churn()"] == 40_000_000


@pytest.mark.parametrize("name", ["heaptrack", "dhat", "massif"])
def test_inline_option_keeps_inlined_frames(name):
    assert not any(frame.inlined for frame in read_from_bytes(TEXTS[name]).frames)
    frames = read_from_bytes(TEXTS[name], inline=True, lines=True).frames
    assert [(f.inlined, f.line) for f in frames if "_M_allocate" in f.name] == [(True, 378)]


@pytest.mark.parametrize("name", TEXTS)
def test_edited_text_gives_same_totals(name):
    edited = b"\xef\xbb\xbfMemory of app\n" + TEXTS[name].replace(b"\n", b" \r\n\r\n")
    if name in ("dhat", "heapprofile"):
        edited = edited.replace(b"Memory of app", b"")
    assert get_totals(read_from_bytes(edited)) == get_totals(read_from_bytes(TEXTS[name]))


@pytest.mark.parametrize("name", ["heaptrack", "dhat", "heapprofile", "jemalloc", "gperftools"])
def test_truncated_input_is_marked_or_rejected(name):
    text = TEXTS[name]
    end = text.find(b"MAPPED_LIBRARIES") if b"MAPPED" in text else len(text) - 30
    for size in range(40, end, end // 25):
        try:
            assert read_from_bytes(text[:size]).truncated
        except InputError:
            continue


@pytest.mark.parametrize("keeps_times", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_heaptrack_across_chunks_equals_sequential_replay(seed, keeps_times, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)
    if seed % 2:
        monkeypatch.setattr(replay, "_MAX_TIMED_ROWS", 1)
    generator = random.Random(seed)
    names = [f"function{index}" for index in range(5)]
    kinds = [(generator.randrange(1, 1 << 20), generator.randrange(5)) for _ in range(20)]
    lines = [f"a {size:x} {function + 1:x}" for size, function in kinds]
    expected = {event: Counter() for event in ("peak", "leaked", "allocated", "temporary")}
    live_kinds, last_allocation = [], None
    for time in range(1500):
        if generator.random() < 0.05:
            lines.append(f"c {time:x}")
        is_free = bool(live_kinds) and generator.random() < 0.5
        if is_free:
            kind = live_kinds.pop(generator.choice([-1, 0]))
        else:
            live_kinds.append(kind := generator.randrange(20))
        size, name = kinds[kind][0], names[kinds[kind][1]]
        lines.append(f"{'-' if is_free else '+'} {kind:x}")
        expected["leaked"][name] += -size if is_free else size
        expected["allocated"][name] += 0 if is_free else size
        expected["temporary"][name] += is_free and kind == last_allocation
        last_allocation = None if is_free else kind
        if expected["leaked"].total() > expected["peak"].total():
            expected["peak"] = expected["leaked"].copy()
    profile = read_from_bytes(build_heaptrack(names, lines), times=keeps_times)
    for event, costs in expected.items():
        assert get_self_costs(profile, event) == +costs, event
    is_coarsened = any("rounded down" in note for note in profile.notes)
    assert is_coarsened == (keeps_times and bool(seed % 2))
    heap_sizes = find_heap_counter(profile).values
    assert (max(heap_sizes), heap_sizes[-1]) == (
        expected["peak"].total(),
        expected["leaked"].total(),
    )


def test_heaptrack_without_leaks_keeps_leaked_event():
    profile = read_from_bytes(build_heaptrack(["work"], ["a 10 1", "+ 0", "- 0"]))
    expected = {"peak": 16, "leaked": 0, "allocated": 16, "allocations": 1, "temporary": 1}
    assert get_totals(profile) == expected


def test_heaptrack_suppressions_apply_to_leaked_only():
    lines = ["a 1 1", "a 2 2", "a 4 3", "+ 0", "+ 1", "+ 2"]
    names = ["tzset_internal", "cache_init", "my_cache_init"]
    profile = read_from_bytes(build_heaptrack(names, lines, "S leak:^cache*init$\n"))
    assert get_self_costs(profile, "leaked") == {"my_cache_init": 4}
    assert get_totals(profile)["peak"] == 7
    assert "leaked omits 3 B that heaptrack's leak suppressions match" in profile.notes


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a 10 1", "+ 1"], r"line 7 refers to an undefined allocation: '\+ 1'"),
        (["a 10 1", "+ zz"], "line 7 must have 1 hexadecimal number"),
        (["a 10 2"], "undefined trace"),
        (["t 1 2"], "undefined trace"),
        (["i 10 9"], "undefined string"),
        (["a 10 1", "- 0"], "frees more than it allocated"),
        (["a fffffffffffffff 1", *["+ 0"] * 5], r"more than 2\*\*62 bytes"),
        (["v 10400 3"], "second recording"),
    ],
)
def test_heaptrack_corrupt_line_raises(lines, message):
    with pytest.raises(InputError, match=message):
        read_from_bytes(build_heaptrack(["work"], lines))


def test_heaptrack_raw_file_raises():
    with pytest.raises(InputError, match="heaptrack_interpret"):
        read_from_bytes(b"v 10400 3\nx 4 /app\nX app\nm 1 -\n")


def build_dhat(labels, stacks):
    points = [{"tb": 10, "tbk": 1, "fs": stack} for stack in stacks]
    document = {"dhatFileVersion": 2, "mode": "heap", "pps": points, "ftbl": ["[root]", *labels]}
    return json.dumps(document).encode()


def test_dhat_direct_recursion_is_not_inlining():
    profile = read_from_bytes(build_dhat(["0x10: walk (a.c:3)", "0x20: main (a.c:9)"], [[1, 1, 2]]))
    assert [profile.frames[i].name for i in profile.stacks.frame_ids] == ["main", "walk", "walk"]


def test_dhat_static_functions_in_different_files_stay_separate():
    profile = read_from_bytes(build_dhat(["0x10: init (b.c:3)", "0x20: init (a.c:3)"], [[1], [2]]))
    assert list(compute_costs(profile).self_costs) == [10, 10]


def test_statically_linked_allocator_is_removed_from_its_entry_point():
    labels = ["0x1: prof_backtrace (prof.c:1)", "0x2: je_malloc (j.c:1)", "0x3: parse (a.c:1)"]
    profile = read_from_bytes(build_dhat(labels, [[1, 2, 3]]))
    assert [frame.name for frame in profile.frames] == ["parse"]


def test_massif_keeps_bytes_below_threshold_and_series():
    text = MASSIF.replace(b"n0: 0 in 1 place", b"n0: 400 in 1 place").replace(
        b"n2: 100000", b"n2: 100400"
    )
    profile = read_from_bytes(text.replace(b"n4: 4222704", b"n4: 4223104"))
    assert get_self_costs(profile, "peak")["churn()"] == 100_400
    counter = find_heap_counter(profile)
    assert (len(counter.values), counter.values[-1]) == (79, 2_000_000)
    assert get_counter_clock(counter) == "instructions executed"


def test_massif_truncated_in_snapshot_is_marked():
    assert read_from_bytes(MASSIF[:-30]).truncated


def test_jemalloc_samples_are_scaled_once_per_stack():
    profile = read_from_bytes(JEMALLOC)
    samples = [(11, 621_487), (1, 82_659)]
    expected = sum(size / (1 - math.exp(-size / count / 131_072)) for count, size in samples)
    assert profile.metric.total == pytest.approx(expected, abs=1)
    assert (profile.metric.name, profile.metric.estimated, profile.sample_count) == (
        "leaked",
        True,
        12,
    )


def test_gperftools_heap_is_not_scaled():
    profile = read_from_bytes(GPERFTOOLS)
    assert not profile.metric.estimated
    assert get_totals(profile) == {
        "leaked": 2_000_000,
        "allocated": 45_000_000,
        "allocations": 441,
        "inuse_objects": 40,
    }


def test_concatenated_heap_dumps_raise():
    with pytest.raises(InputError, match="second heap dump"):
        read_from_bytes(GPERFTOOLS + GPERFTOOLS)


@pytest.mark.parametrize("layout", ["<Q", ">Q", "<I", ">I"])
def test_gperftools_cpu_in_any_word_layout_gives_same_time(layout):
    words = [0, 3, 0, 10_000, 0, 7, 2, 0x1010, 0x1020, 0, 1, 0]
    data = struct.pack(f"{layout[0]}{len(words)}{layout[1]}", *words)
    profile = read_from_bytes(data + b"1000-2000 r-xp 00000000 00:00 1 /opt/app/app\n")
    assert (profile.metric.total, profile.sample_count, profile.truncated) == (70e6, 7, False)
    assert read_from_bytes(data[:-5]).truncated


def test_heapprofile_total_is_sum_of_tree():
    pending, expected = [json.loads(HEAPPROFILE)["head"]], Counter()
    while pending:
        node = pending.pop()
        expected[node["callFrame"]["functionName"]] += node["selfSize"]
        pending += node["children"]
    profile = read_from_bytes(HEAPPROFILE)
    assert (profile.metric.total, profile.metric.estimated) == (expected.total(), True)
    assert get_self_costs(profile, "leaked")["leak"] == expected["leak"] > 0
