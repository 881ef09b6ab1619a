"""Reading synthetic `perf script` text."""

import re
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools import limits
from proftools.errors import InputError
from proftools.graph.costs import compute_costs
from proftools.model.stacks import Thread
from proftools.readers.common import chunks
from tests.helpers.commands import (
    get_folded_stacks,
    parse_folded,
    read_from_bytes,
    run_command,
)


def format_sample(*frames, thread="app  41", event="1000 cycles", module="/bin/app"):
    period, _, name = event.rpartition(" ")
    callchain = (
        f"\t{0x1000 + i:16x} {f}+0x1c ({module})\n" for i, f in enumerate(reversed(frames))
    )
    return f"{thread}   812.016000: {period:>10} {name}: \n{''.join(callchain)}\n"


SAMPLES = st.tuples(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=3),
    st.sampled_from(["app  41", "pool  42"]),
    st.sampled_from(["1000 cycles", "7 cycles", "3 faults", f"{10**18 - 1} faults"]),
)


@given(st.lists(SAMPLES, min_size=1, max_size=30))
def test_read_without_times_keeps_totals(samples):
    text = "".join(
        format_sample(*stack, thread=thread, event=event) for stack, thread, event in samples
    )
    individual, aggregated = read_from_bytes(text), read_from_bytes(text, times=False)
    assert (aggregated.metric.name, aggregated.sample_count) == (
        individual.metric.name,
        individual.sample_count,
    )
    assert [m.total for m in aggregated.metrics] == pytest.approx(
        [m.total for m in individual.metrics], 1e-12
    )
    assert get_folded_stacks(aggregated) == pytest.approx(get_folded_stacks(individual), 1e-12)
    assert len(aggregated.samples) == len(get_folded_stacks(individual))


NAMES = st.sampled_from(
    [
        "main",
        "dead",
        "net/http.(*conn).serve",
        "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
        "std::function<void (int)>::operator()",
        "Stub: a 1.000000: b",
        'say "hi"',
        "größe",
    ]
)
THREADS = st.sampled_from(
    ["app", "dd", "1", "#7", "a: b", "pool 1 io", "kworker/u8:2", "[x] 2", "# 2", "PERF_RECORD_X"]
)


@given(
    st.lists(st.tuples(THREADS, st.lists(NAMES, max_size=4), st.integers(0, 10**12)), min_size=1)
)
def test_read_special_names_keeps_every_sample(samples):
    text = "".join(
        format_sample(
            *frames, thread=f"{name}  41", event=f"{period} cycles", module="/a (/b)/c.so"
        )
        for name, frames, period in samples
    )
    expected = Counter()
    for name, frames, period in samples:
        expected[";".join([name.replace(" ", "_"), *frames])] += period
    assert get_folded_stacks(read_from_bytes(text)) == expected


def test_read_threads_keep_ids_and_processes():
    text = format_sample("f", thread="app  7/7") + format_sample("f", thread="io 1  7/9     [003]")
    profile = read_from_bytes(text)
    assert profile.stacks.threads == [Thread("app", 7, 7, "app"), Thread("io 1", 7, 9, "app")]
    assert profile.samples.time.tolist() == [812_016_000_000] * 2
    assert list(get_folded_stacks(profile, pid=True)) == ["app-7;f", "io_1-7;f"]
    assert list(get_folded_stacks(profile, tid=True)) == ["app-7/7;f", "io_1-7/9;f"]
    assert list(get_folded_stacks(read_from_bytes(format_sample("f")), tid=True)) == ["app-?/41;f"]


def test_fold_several_events_selects_highest_sample_count():
    text = (
        format_sample("a", event="5 faults") + format_sample("b", event="7 cycles:u") * 2
    ).encode()
    result = run_command("prof-fold", stdin=text)
    assert result.stdout == b"app;b 14\n"
    assert b"--event: faults" in result.stderr
    assert run_command("prof-fold", "--event-filter=faults", stdin=text).stdout == b"app;a 5\n"


def test_fold_annotation_flags_match_stackcollapse():
    text = (
        b"java  41   1.000000: cycles: \n"
        b"\tffffffff81000010 ext4_read+0x1 ([ext4])\n"
        b"\t             9a1 [unknown] ([vdso])\n"
        b"\t    7f0000000010 Lp/A;::f->Lp/B;::g (/tmp/perf-41.map)\n"
        b"\t            1a2b [unknown] (/lib/libx.so)\n\n"
    )
    stack = "java;[libx.so{}];p/A:::f{};p/B:::g_[i];[[vdso]{}];ext4_read{}"
    for flags, labels in (
        ([], ("", "", "", "")),
        (["-all"], ("", "_[j]", "", "_[k]")),
        (["--addrs", "--kern"], (" <1a2b>", "", " <9a1>", "_[k]")),
    ):
        assert parse_folded(run_command("prof-fold", *flags, stdin=text).stdout) == {
            stack.format(*labels): 1
        }


def test_fold_srcline_flag_keeps_source_lines():
    text = format_sample("main", "f").replace("app)\n", "app)\n  src/a.c:8\n", 1)
    text = text.replace("app)\n\n", "app)\n  ??:0\n\n")
    assert (
        run_command("prof-fold", "--srcline", stdin=text.encode()).stdout
        == b"app;main:??:0;f:a.c:8 1000\n"
    )


def test_read_inlined_frame_gets_module_of_outer_frame():
    text = (
        "app  41   1.000000: cycles: \n"
        "\t            11a4 inner+0x4 (inlined)\n"
        "\t            11a4 host+0x4 (/lib/libx.so)\n"
        "\t            2200 renamed_host+0x4 (inlined)\n"
        "\t            119c main+0x1c (/bin/app)\n\n"
    )
    modules = {frame.name: frame.module for frame in compute_costs(read_from_bytes(text)).functions}
    assert modules == {
        "inner": "/lib/libx.so",
        "host": "/lib/libx.so",
        "renamed_host": None,
        "main": "/bin/app",
    }


def test_read_truncated_text_keeps_names_and_adds_note():
    complete = format_sample("main", "parse", "read_token")
    for size in range(1, len(complete) - 1):
        profile = read_from_bytes(complete + complete[:size])
        assert {frame.name for frame in compute_costs(profile).functions} == {
            "main",
            "parse",
            "read_token",
        }
        assert {stack.split(";")[0] for stack in get_folded_stacks(profile)} == {"app"}
        assert len(profile.metrics) == 1
        if complete[:size].rpartition("\n")[2].strip() or complete[size - 1] == "\n":
            assert any("truncated" in note for note in profile.notes), size


def test_read_unparsed_header_is_reported_and_frames_omitted():
    text = (
        format_sample("a")
        + "garbled header\n\t            1000 b (/bin/app)\n\n"
        + format_sample("c")
    )
    profile = read_from_bytes(text)
    assert get_folded_stacks(profile) == {"app;a": 1000, "app;c": 1000}
    assert "line 4: 'garbled header'" in profile.notes[0]


@pytest.mark.parametrize("header", ["", "garbled\n", "garbled\nheader\n", "# remark\n"])
def test_read_orphan_frames_are_omitted_at_any_chunk_size(header, monkeypatch):
    text = format_sample("a") + header + "\t            1000 b (/bin/app)\n\n" + format_sample("c")
    for size in range(60, 120):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
        profile = read_from_bytes(text)
        assert get_folded_stacks(profile) == {"app;a": 1000, "app;c": 1000}
        assert "skipped 1 frame without a sample header" in profile.notes


@pytest.mark.parametrize(
    "line",
    [
        "swapper     0     0.000000: PERF_RECORD_MMAP2 1/1: [0x1000(0x1000) @ 0]: r-xp /lib/a.so\n",
        "# CPU 0: Core ID 0, Socket ID 0\n",
        "make: Entering directory\n",
    ],
)
@pytest.mark.parametrize("count", [999, 3999, 12_000])
def test_read_long_preamble_still_detects_fields(line, count):
    text = format_sample("main", "f") + format_sample("main", "f").replace("812.", "813.")
    profile = read_from_bytes(line * count + text, "perf")
    assert get_folded_stacks(profile) == {"app;main;f": 2000}
    assert profile.samples.time.tolist() == [812_016_000_000, 813_016_000_000]


def test_read_blank_lines_use_bounded_memory(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 13)
    text = (format_sample("a") + "\n" * 2_000_000 + format_sample("b")).encode()
    read_from_bytes(format_sample("a"))
    tracemalloc.start()
    try:
        profile, peak = read_from_bytes(text), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert get_folded_stacks(profile) == {"app;a": 1000, "app;b": 1000}
    assert peak < 15_000_000


def test_read_unknown_frame_kind_is_independent_of_other_samples():
    text = (
        "app 41 1.000000: 1 cycles: \n\tffffffff81000010 [unknown] ([unknown])\n\n"
        + format_sample("f")
    )
    for more in ("", format_sample("g", module="inlined")):
        assert "app;[unknown]" in get_folded_stacks(read_from_bytes(text + more), kernel=True)
    bare = "app 41 1.000000: cycles: \n\tffffffff81000010 [unknown]\n\t            1000 f\n\n"
    assert get_folded_stacks(read_from_bytes(bare), kernel=True) == {"app;f;[unknown]_[k]": 1}


def test_read_lost_samples_and_unknown_symbols_add_notes():
    lost = "app  41   812.082000: PERF_RECORD_LOST lost 37\n"
    notes = " ".join(read_from_bytes(format_sample("main", "[unknown]") + lost).notes)
    assert "37 samples" in notes
    assert "100% of the cost is in code without symbols" in notes


def test_read_period_sum_past_64_bits_does_not_wrap():
    assert read_from_bytes(
        format_sample("f", event=f"{10**18 - 1} cycles") * 20
    ).metric.total == pytest.approx(2e19)


@pytest.mark.parametrize("thread", ["a", "dd", "cafe", "w 1"])
@pytest.mark.parametrize("tid", [7, 8745, 1234567])
@pytest.mark.parametrize("event", ["", "cpu-clock:ppp: "])
def test_read_untimed_headers_keep_periods_and_names(thread, tid, event):
    fields = f"{tid:5} {1001001:10} {event}"
    with_callchain = f"{thread} {fields}\n\t{0x11A4:16x} f (/bin/app)\n\n"
    flat = f"{thread:>16} {fields} {0x4011A4:16x} f (/bin/app)\n"
    for text in (with_callchain, flat):
        profile = read_from_bytes(text * 2)
        assert get_folded_stacks(profile) == {f"{thread.replace(' ', '_')};f": 2002002}
        assert profile.stacks.threads[0].tid == tid


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: re.sub(r"(?m)^", "    ", text),
        lambda text: re.sub(r"(?m)^[ \t]+", "", text),
        lambda text: re.sub(r"[ \t]+", " ", text),
        lambda text: text.replace("  ", "\xa0 "),
    ],
)
def test_read_pasted_text_keeps_long_names(paste):
    text = (
        format_sample("main", "LazyCompile:handler for route: /index", "f<" + "int, " * 80 + "int>")
        * 2
    )
    assert get_folded_stacks(read_from_bytes(paste(text))) == get_folded_stacks(
        read_from_bytes(text)
    )


def test_read_header_resembling_comment_omits_its_frames():
    frames = "\t            1000 f (/bin/app)\n\n"
    profile = read_from_bytes(f"app    41 cycles: \n{frames}# 2    42 cycles: \n{frames}")
    assert get_folded_stacks(profile) == {"app;f": 1}
    assert "line 4" in profile.notes[0]


def test_read_v8_tiers_are_one_function_and_fold_unchanged():
    names = ["JS:~f a.js:1", "JS:o*f a.js:1"]
    profile = read_from_bytes(
        "".join(format_sample(name, module="/tmp/perf-41.map") for name in names)
    )
    assert [function.name for function in compute_costs(profile).functions] == ["JS:f a.js:1"]
    assert get_folded_stacks(profile) == {f"app;{name}": 1000 for name in names}


@pytest.mark.parametrize("frame_format", ["{:16x}\t{} (/bin/app)\n", "\t{:16x} {} (/bin/app)\n"])
def test_read_tab_separated_fields_gives_same_stacks(frame_format):
    header = "pool 1\t41 [001] 50.000000:\t\t1000 task-clock:u:\n"
    text = header + frame_format.format(0x401000, "f") + frame_format.format(0x401010, "main")
    assert get_folded_stacks(read_from_bytes(f"{text}\n" * 2)) == {"pool_1;main;f": 2000}


def test_read_empty_module_is_not_part_of_name():
    profile = read_from_bytes(format_sample("main", "[unknown]", "f()", module=""))
    assert {frame.name for frame in profile.frames} == {"main", "[unknown]", "f()"}


FLAT_SAMPLE = (
    "             app    41 812.016000:       1000 cycles:            401000 f (/bin/app)\n"
)


@pytest.mark.parametrize(
    "text", [format_sample("main", "f") * 2, "# ====\n" + format_sample("f"), FLAT_SAMPLE]
)
def test_read_texts_joined_without_newline_keeps_every_sample(text):
    assert get_folded_stacks(read_from_bytes(text.rstrip() * 2 + text)) == get_folded_stacks(
        read_from_bytes(text * 3)
    )


@pytest.mark.parametrize("times", [False, True])
@pytest.mark.parametrize("name", ["app", "pool 1"])
@pytest.mark.parametrize("field", ["812.016000:", "cycles:", " 4100"])
@pytest.mark.parametrize("sample_count", [2, 2000])
def test_read_texts_joined_with_comparable_weights_sums_them(field, sample_count, name, times):
    complete = f"{name}  4100 812.016000:       1000 cycles:\n\t{0x401000:16x} f (/bin/app)\n\n"
    reduced = complete.replace(f" {field}", "", 1)
    for text in (complete * sample_count + reduced * 2, reduced * sample_count + complete * 2):
        profile = read_from_bytes(text, times=times)
        assert get_folded_stacks(profile) == get_folded_stacks(
            read_from_bytes(complete * (sample_count + 2))
        )
        if field == "812.016000:":
            assert profile.samples.time is None
            assert "times are dropped" in profile.notes[0]


@pytest.mark.parametrize("replacement", [("1000 cycles:", "cycles:"), ("1000 cycles:", "9000")])
@pytest.mark.parametrize("sample_count", [2, 2000])
def test_read_texts_joined_with_incomparable_weights_is_rejected(replacement, sample_count):
    complete = format_sample("f", thread="app  4100")
    reduced = complete.replace(*replacement, 1)
    for text in (complete * sample_count + reduced * 2, reduced * sample_count + complete * 2):
        with pytest.raises(InputError, match="different fields"):
            read_from_bytes(text)


def test_read_off_cpu_placeholder_time_is_a_header():
    off_cpu = format_sample("wait", event="900 offcpu-time").replace(
        "812.016000", "18446744069.414584"
    )
    profile = read_from_bytes(format_sample("f") + off_cpu * 2)
    totals = {metric.name: metric.total for metric in profile.metrics}
    assert totals == {"cycles": 1000, "offcpu-time": 1800, "off-cpu": 1800}


def test_read_stack_past_depth_limit_is_rejected_at_its_line(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STACK_DEPTH", 5000)
    with pytest.raises(InputError, match=r"at line \d+ that is deeper than the limit"):
        read_from_bytes(format_sample(*["f"] * 50_000))


def test_read_19_digit_periods_are_counted_with_note():
    profile = read_from_bytes(format_sample("f", event=f"{2**62} cycles") * 4)
    assert [(metric.name, metric.total) for metric in profile.metrics] == [("cycles", 2**64)]
    assert "implausible period" in profile.notes[0]


@pytest.mark.parametrize("period", [2**63, 2**64 - 1])
def test_read_period_past_int64_is_rejected(period):
    with pytest.raises(InputError, match="in line 4"):
        read_from_bytes(format_sample("f") + format_sample("f", event=f"{period} cycles"))


def test_read_truncated_flag_is_set_only_for_incomplete_stack():
    text = format_sample("main", "f") * 2
    assert not read_from_bytes(text).truncated
    assert not read_from_bytes(text.rstrip()).truncated
    assert not read_from_bytes(text + FLAT_SAMPLE).truncated
    assert read_from_bytes(text[:-8]).truncated
    for line_count in (5, 6):
        assert read_from_bytes("".join(text.splitlines(keepends=True)[:line_count])).truncated
