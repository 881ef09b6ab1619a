"""Writing pprof files."""

import gzip
from dataclasses import replace

import numpy as np

from proftools.formats.extension import ESTIMATED_COMMENT, SAMPLED_HEAP_COMMENT
from proftools.formats.pprof import build_message_class
from proftools.model.profile import Metric
from proftools.pipeline.load import read_profile
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_top_json,
    write_to_bytes,
)
from tests.helpers.format_fixtures import (
    FORMAT_DATA,
    RECURSIVE_STACKS,
    build_complete_profile,
    get_function_costs,
)


def get_profile_fields(profile):
    stacks = profile.stacks
    paths = np.split(stacks.frame_ids, stacks.offsets[1:-1])
    rows = [
        (
            [[profile.frames[frame] for frame in paths[stack]] for stack in samples.stack],
            [stacks.threads[thread] for thread in samples.thread],
            [x if x is None else x.tolist() for x in (samples.weight, samples.time, samples.count)],
        )
        for samples in stacks.samples
    ]
    fields = (
        "metrics",
        "metric_index",
        "baseline_index",
        "lost_sample_count",
        "metadata",
        "counters",
        "marks",
    )
    return rows, [getattr(profile, field) for field in fields]


def test_round_trip_keeps_all_fields_except_private_metadata():
    expected = replace(build_complete_profile(), metadata={"program": "app"})
    assert get_profile_fields(
        read_from_bytes(write_to_bytes(build_complete_profile(), "pprof"))
    ) == get_profile_fields(expected)


def test_convert_gprof_report_keeps_arcs_and_calls():
    report = DATA / "text" / "gprof_cycle.gprof.txt"
    piped = run_command("prof-convert", "--to", "pprof", report).stdout
    assert run_top_json(stdin=piped) == run_top_json(report)


def test_read_first_version_exports_gives_original_profiles():
    assert get_profile_fields(
        read_profile(FORMAT_DATA / "stored_stacks.pb.gz")
    ) == get_profile_fields(build_complete_profile())
    arcs = get_function_costs(read_profile(FORMAT_DATA / "recursion.callgrind"))
    assert get_function_costs(read_profile(FORMAT_DATA / "stored_arcs.pb.gz")) == arcs
    assert get_function_costs(read_profile(FORMAT_DATA / "stored.callgrind")) == arcs
    assert get_folded_stacks(
        read_profile(FORMAT_DATA / "stored.speedscope.json")
    ) == get_folded_stacks(read_from_bytes(RECURSIVE_STACKS))


def test_write_pprof_sampled_heap_beside_cpu_marks_only_heap_as_estimated():
    profile = read_from_bytes(b"main 5\n")
    profile = replace(
        profile,
        metrics=(Metric("cpu", "nanoseconds", 5), Metric("allocated", "bytes", 5, estimated=True)),
        body=replace(profile.stacks, samples=profile.stacks.samples * 2),
    )
    message = build_message_class().FromString(gzip.decompress(write_to_bytes(profile, "pprof")))
    assert [message.string_table[index].decode() for index in message.comment] == [
        SAMPLED_HEAP_COMMENT
    ]
    callgrind_text = write_to_bytes(profile, "callgrind").decode()
    assert SAMPLED_HEAP_COMMENT in callgrind_text
    assert ESTIMATED_COMMENT not in callgrind_text
    # Other tools keep the comment, but drop the extension.
    message.ClearField("extras")
    restored = read_from_bytes(message.SerializeToString())
    assert [metric.estimated for metric in restored.metrics] == [False, True]
