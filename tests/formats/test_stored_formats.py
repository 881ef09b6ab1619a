"""Files that version 0.1.0 wrote with a non-default value in every field. Never rewrite them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from proftools.batch.outcomes import ProfileSummary
from proftools.batch.output_directory import _read_journal
from proftools.formats import pprof_extension, stored_tables
from proftools.graph.costs import compute_costs
from proftools.model.frames import KERNEL_ENTRY, Frame
from proftools.model.profile import ArcCosts, Arcs, Counter, Mark, Metric
from proftools.model.stacks import Thread
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from tests.helpers.commands import DATA, read_from_bytes, run_command, write_to_bytes

STORED = DATA / "stored"
UNSTORED_FIELDS = {"has_placeholder_name"}
MAIN = Frame("main", "/opt/app", file="app.c", line=7, address=0x1139)
JIT = Frame(
    "größe",
    "/opt/libjit.so",
    "jit",
    inlined=True,
    is_symbolized=False,
    file="size.js",
    line=8,
    address=0x2040,
    disambiguator=2,
    raw_name="größe_[j]",
)
KINDS = [
    Frame(kind, "/opt/app", kind) for kind in ("kernel", "other", "marker", "waiting", "elided")
]
FIRST_THREAD, SECOND_THREAD = Thread("pool 1", 10, 11, "app"), Thread("pool 2", 20, 21, "helper")
BEFORE = Metric("before", "bytes", 9.5, estimated=True, period=0.25)
CLOCK = Metric("cpu-clock", "nanoseconds", 2000, estimated=True, period=250)
CLOCK_STACKS = [([MAIN, JIT], FIRST_THREAD), ([MAIN, *KINDS], SECOND_THREAD), ([], SECOND_THREAD)]


def load_fixture(name):
    return read_profile(STORED / name, None, ReadOptions(lines=True, addresses=True))


def get_stacks(profile, metric_index=0):
    """Return the frames and the thread of each sample."""
    body = profile.stacks
    paths = np.split(body.frame_ids, body.offsets[1:-1])
    samples = body.samples[metric_index]
    return [
        ([profile.frames[frame] for frame in paths[stack]], body.threads[thread])
        for stack, thread in zip(samples.stack, samples.thread, strict=True)
    ]


def assert_metadata(profile):
    assert profile.lost_sample_count == 3
    assert not profile.truncated
    assert profile.metadata == {"command": "./app 'a b'", "started": "2027-01-02T16:13:45Z"}
    assert profile.counters == (Counter("CPU", "Use", "d" * 60, [5, 9], [0.5, 99.5]),)
    assert profile.marks == (Mark(5, 20, "g" * 30, "n" * 50, "young"),)


def test_pprof_stored_stacks_keep_every_field():
    profile = load_fixture("stacks.pb.gz")
    assert_metadata(profile)
    assert (profile.metrics, profile.metric_index, profile.baseline_index) == (
        (BEFORE, CLOCK),
        1,
        0,
    )
    assert get_stacks(profile, 0) == CLOCK_STACKS[:2]
    assert get_stacks(profile, 1) == CLOCK_STACKS
    before, clock = profile.stacks.samples
    assert (before.weight.tolist(), before.time, before.count) == ([0.25, 7.25], None, None)
    assert clock.weight.tolist() == [250, 500, 250]
    assert clock.time.tolist() == [10, 20, 1000]
    assert clock.count.tolist() == [1, 2, 1]


def test_pprof_stored_arcs_keep_every_field():
    profile = load_fixture("arcs.pb.gz")
    assert_metadata(profile)
    assert (profile.metrics, profile.metric_index, profile.baseline_index) == (
        (BEFORE, CLOCK),
        1,
        0,
    )
    assert profile.frames == [MAIN, JIT]
    costs = (
        ArcCosts([0.25, 7.25], [7.5, 7.25], [7.25, None]),
        ArcCosts([250, 750], [1000, 750], [750, None]),
    )
    assert profile.body == Arcs([0, 1], [1, 1], [4, 2], [1, 4], costs)


def test_speedscope_stored_file_keeps_every_field():
    profile = load_fixture("stacks.speedscope.json")
    assert profile.metrics == (CLOCK,)
    assert get_stacks(profile) == [*CLOCK_STACKS[1:], CLOCK_STACKS[0]]
    assert profile.samples.weight.tolist() == [500, 250, 250]


def test_syscap_stored_file_keeps_every_field():
    profile = load_fixture("stacks.syscap")
    assert_metadata(profile)
    assert profile.metrics == (CLOCK._replace(total=1000),)
    kernel_stack = [MAIN, KERNEL_ENTRY, *KINDS], SECOND_THREAD
    assert get_stacks(profile) == [CLOCK_STACKS[0], kernel_stack, kernel_stack, CLOCK_STACKS[2]]
    assert profile.samples.weight.tolist() == [250] * 4
    assert profile.samples.time.tolist() == [10, 20, 270, 1000]
    assert profile.samples.count.tolist() == [1] * 4


def test_syscap_stored_deep_untimed_stack_keeps_every_frame():
    profile = load_fixture("deep.syscap")
    assert profile.metrics == (Metric("wall", "seconds", 0.5),)
    assert get_stacks(profile) == [([MAIN, *[JIT] * 1100], Thread())]
    assert (profile.samples.time, profile.samples.count) == (None, None)


@pytest.mark.parametrize(
    ("name", "call_counts", "clock_costs", "before_costs"),
    [
        ("arcs.callgrind", {4, 2}, [(250, 1000), (750, 750)], [(0.25, 7.5), (7.25, 7.25)]),
        ("stacks.callgrind", {None}, [(0, 750), (250, 250)], [(0, 7.5), (0.25, 0.25)]),
    ],
)
def test_callgrind_stored_file_keeps_every_field(name, call_counts, clock_costs, before_costs):
    profile = load_fixture(name)
    assert (profile.metrics, profile.metric_index, profile.baseline_index) == (
        (CLOCK, BEFORE),
        0,
        1,
    )
    assert profile.metadata == {"command": "./app 'a b'"}
    assert set(profile.body.arc_call_counts) == call_counts
    locations = {(frame.name, frame.module, frame.file, frame.line) for frame in profile.frames}
    assert ("größe", "/opt/libjit.so", "size.js", 8) in locations
    for metric_index, expected in enumerate((clock_costs, before_costs)):
        costs = compute_costs(replace(profile, metric_index=metric_index))
        names = [function.name for function in costs.functions]
        indices = map(names.index, ("main", "größe"))
        assert [
            (costs.self_costs[index], costs.total_costs[index]) for index in indices
        ] == expected


def test_batch_stored_journal_keeps_every_field():
    directory = STORED / "batch"
    entries = _read_journal(str(directory / ".proftools" / "journal.jsonl"), str(directory))
    assert set(entries) == {"in/app.folded.folded", "manifest.json", "index.html"}
    entry = entries["in/app.folded.folded"]
    assert entry.digest == "8b9884cc70c2c18eca9bfd8ca2b44e7c"
    assert entry.stamp == "20 1799403154953640018"
    assert entry.summary == ProfileSummary(
        format="folded", event="", unit=None, total=4.0, notes=[]
    )


def test_batch_stored_directory_is_updated_with_same_manifest_keys(tmp_path):
    shutil.copytree(STORED / "batch", tmp_path / "out")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "app.folded").write_text("main;parse 3\nmain 1\n")
    run_command("prof-convert", "in", "--out-dir", "out", "--to", "folded", cwd=tmp_path)
    stored = json.loads((STORED / "batch" / "manifest.json").read_text())
    current = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert current["version"] == stored["version"]
    assert current.keys() >= stored.keys()
    assert current["counts"].keys() >= stored["counts"].keys()
    assert current["inputs"][0].items() >= stored["inputs"][0].items()


@pytest.mark.parametrize(
    ("model_type", "stored_type"),
    [
        (Frame, stored_tables.FrameTable),
        (Metric, stored_tables.MetricTable),
        (Thread, stored_tables.ThreadTable),
        (Counter, stored_tables.CounterTable),
        (Mark, stored_tables.MarkTable),
        (Arcs, pprof_extension.StoredArcs),
        (ArcCosts, pprof_extension.StoredArcCosts),
    ],
)
def test_stored_struct_has_one_key_per_model_field(model_type, stored_type):
    model_fields = model_type.__annotations__.keys() - UNSTORED_FIELDS
    assert len(stored_type.__struct_fields__) == len(model_fields)


@pytest.mark.parametrize("output_format", ["pprof", "callgrind", "speedscope", "syscap"])
@pytest.mark.parametrize(("lost", "truncated"), [(0, False), (7, False), (0, True)])
def test_export_incomplete_profile_stays_incomplete(output_format, lost, truncated):
    profile = replace(
        read_from_bytes("main;parse 3\n"), lost_sample_count=lost, truncated=truncated
    )
    exported = read_from_bytes(write_to_bytes(profile, output_format))
    assert (exported.lost_sample_count, exported.truncated) == (lost, truncated)
