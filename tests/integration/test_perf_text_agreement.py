"""A recording and its own `perf script` text, each read with default options."""

import os
import platform
import re
import shutil
from collections import Counter
from itertools import pairwise

import pytest

import proftools
from proftools.model.frames import TRUNCATED_ROOT
from proftools.model.names import strip_arguments
from tests.helpers.commands import DATA, record_with_perf, run_command, skip_or_fail
from tests.helpers.executables import run_tool

COMPILER_FLAGS = ("-O2", "-g", "-fno-omit-frame-pointer")
BUILD_COMMANDS = {
    "sorts.c": ("gcc", *COMPILER_FLAGS),
    "lambdas.cpp": ("g++", *COMPILER_FLAGS),
    "words.cpp": ("clang++", "-std=c++17", *COMPILER_FLAGS),
    "words.rs": ("rustc", "-O", "-g", "-Cforce-frame-pointers=yes"),
    "words.go": ("go", "build"),
}


def build_program(directory, source_path):
    run_tool(*BUILD_COMMANDS[source_path.name], "-o", directory / "app", source_path)
    return directory / "app"


@pytest.fixture(scope="module", params=BUILD_COMMANDS)
def program(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("agreement")
    return request.param, build_program(directory, DATA / "perf_data" / request.param)


def record_and_print(directory, executable, call_graph, *script_flags):
    if call_graph == "dwarf" and platform.machine() != "x86_64":
        skip_or_fail(f"unwinding needs x86_64, got {platform.machine()}")
    flags = ("-e", "cpu-clock:u", "-F", "2000", f"--call-graph={call_graph}")
    data_path, text_path = record_with_perf(directory, *flags, executable), directory / "perf.txt"
    text_path.write_text(run_tool("perf", "script", "--ns", "-i", data_path, *script_flags))
    return data_path, text_path


def read_stacks_by_sample(path, normalize_name=str, **options):
    profile = proftools.load(path, **options).data
    stacks, samples = profile.stacks, profile.samples
    frame_lists = [
        [
            frame._replace(name=normalize_name(frame.name))
            for frame in map(profile.frames.__getitem__, stacks.frame_ids[start:end])
            if frame != TRUNCATED_ROOT
        ]
        for start, end in pairwise(stacks.offsets)
    ]
    return {
        (time, stacks.threads[thread].tid): frame_lists[stack]
        for time, thread, stack in zip(samples.time, samples.thread, samples.stack, strict=True)
    }


def is_subsequence(frames, other_frames):
    remaining = iter(other_frames)
    return all(frame in remaining for frame in frames)


def classify_samples(data_path, text_path, **options):
    """Count the samples whose text has equal frames, only lacks frames, or has other frames."""
    expected, actual = (read_stacks_by_sample(path, **options) for path in (data_path, text_path))
    assert actual.keys() == expected.keys()
    counts = Counter()
    for key, frames in actual.items():
        if frames == expected[key]:
            counts["equal"] += 1
        else:
            counts["shorter" if is_subsequence(frames, expected[key]) else "different"] += 1
    assert counts.total() > 50
    return counts


def is_perf_7():
    return int(re.search(r"\d+", run_tool("perf", "--version"))[0]) >= 7


def test_frame_pointer_text_equals_recording(tmp_path, program):
    data_path, text_path = record_and_print(tmp_path, program[1], "fp")
    # perf 6.1 prints no inlined frames and no argument lists, and no binary is opened for that.
    normalize_name = str if is_perf_7() else strip_arguments
    counts = classify_samples(data_path, text_path, normalize_name=normalize_name)
    assert counts["equal"] >= 0.99 * counts.total() - 1, counts


def test_unwound_text_equals_recording_unless_perf_lost_frames(tmp_path, program):
    source_name, executable = program
    counts = classify_samples(*record_and_print(tmp_path, executable, "dwarf"))
    assert counts["different"] <= 0.02 * counts.total() + 1, counts
    # perf 6.1 cannot unwind Go. Elsewhere, perf loses the callers in some prologues and epilogues.
    if is_perf_7() or source_name != "words.go":
        assert counts["equal"] >= 0.8 * counts.total(), counts


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
@pytest.mark.parametrize("script_flags", [(), ("--no-inline",), ("-F", "-symoff")], ids=" ".join)
@pytest.mark.parametrize("program", ["lambdas.cpp"], indirect=True)
def test_text_with_inline_option_has_lines_and_addresses_of_recording(
    tmp_path, program, call_graph, script_flags
):
    paths = record_and_print(tmp_path, program[1], call_graph, *script_flags)
    expected, actual = (
        {
            key: [frame for frame in frames if frame.module == str(program[1])]
            for key, frames in read_stacks_by_sample(
                path, inline=True, lines=True, addresses=True
            ).items()
        }
        for path in paths
    )
    assert sum(actual[key] == frames for key, frames in expected.items()) >= 0.95 * len(expected)


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
@pytest.mark.parametrize("program", ["lambdas.cpp"], indirect=True)
def test_diff_of_recording_and_text_has_no_new_or_removed_function(tmp_path, program, call_graph):
    paths = record_and_print(tmp_path, program[1], call_graph)
    output = run_command("prof-diff", *paths).stdout.decode()
    assert "Total:" in output
    # A question mark means a few samples, as in a PLT stub that perf 6.1 misnames.
    assert not re.search(r" (?:new|removed) ", output), output


@pytest.mark.parametrize(
    "change", ["renamed inlined function", "moved code", "stripped", "removed"]
)
def test_text_keeps_printed_frames_if_binary_has_changed(tmp_path, change):
    source_path = shutil.copy(DATA / "perf_data" / "lambdas.cpp", tmp_path / "lambdas.cpp")
    executable = build_program(tmp_path, source_path)
    _, text_path = record_and_print(tmp_path, executable, "dwarf")

    def list_inlined_names():
        profile = proftools.load(text_path).data
        assert not any(str(executable) in note for note in profile.notes)
        return sorted({frame.name for frame in profile.frames if frame.inlined})

    assert any(name.startswith("std::__unguarded_partition") for name in list_inlined_names())
    hidden_path = executable.rename(tmp_path / "hidden")
    printed_names = list_inlined_names()
    assert not any(name.startswith("std::__unguarded_partition") for name in printed_names)
    if change == "stripped":
        run_tool("strip", "--strip-debug", hidden_path, "-o", executable)
    elif change != "removed":
        flag = "-O1" if change == "moved code" else "-D__unguarded_partition=renamed"
        run_tool("g++", *COMPILER_FLAGS, flag, source_path, "-o", executable)
    assert os.path.exists(executable) == (change != "removed")
    assert list_inlined_names() == printed_names
