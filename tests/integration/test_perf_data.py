"""Recordings made with the installed perf, compared with the output of perf script."""

import gc
import os
import platform
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from unittest import mock

import pytest

from proftools.errors import UnsupportedError
from proftools.model.names import strip_arguments
from proftools.perf.symbolize import symbolize_locations
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.symbols.demangle import demangle_symbol
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.search_paths import read_inode_generation
from proftools.symbols.symbol_table import SymbolTable
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    record_with_perf,
    require_programs,
    skip_or_fail,
)

SOURCE_DIRECTORY = DATA / "perf_data"
CLOCK_FLAGS = ("-e", "cpu-clock", "-F", "5000")
FRAME_POINTERS = ("-O1", "-fno-omit-frame-pointer")


def require_x86_64():
    if platform.machine() != "x86_64":
        skip_or_fail(f"unwinding needs x86_64, got {platform.machine()}")


def compile_program(directory, compiler, source, *flags):
    executable = directory / source.partition(".")[0]
    subprocess.run(
        [require_programs(compiler), "-g", *flags, SOURCE_DIRECTORY / source, "-o", executable],
        check=True,
    )
    return executable


@pytest.fixture(scope="module")
def mixed_executable(tmp_path_factory):
    return compile_program(
        tmp_path_factory.mktemp("mixed"), "gcc", "mixed.c", *FRAME_POINTERS, "-pthread"
    )


def read_with_perf_script(path, *flags):
    argv = [require_programs("perf"), "script", "-i", path, *flags]
    text = subprocess.run(argv, capture_output=True, check=True).stdout
    # Without the binaries, the reader keeps perf's own frames.
    return read_from_bytes(text.replace(b" (/", b" (/missing/"), "perf")


def normalize_stacks(profile, is_unwound):
    """Return the stacks of `profile` without the documented differences from perf script."""
    stacks = Counter()
    for stack, weight in get_folded_stacks(profile).items():
        thread, *frames = stack.split(";")
        if is_unwound and frames[:1] in (["[cut]"], ["[unknown]"]):
            frames = frames[1:]
        # perf 6.1 cannot demangle the constraints of C++20 templates, which Node.js 26 uses.
        frames = [strip_arguments(demangle_symbol(name)) for name in frames]
        # Below the address 0x10000, perf 7.2 prints the debug name of this function.
        frames = ["fill" if name == "fill.constprop.0" else name for name in frames]
        # perf lets _init, which has no size, extend over the stubs that follow it.
        names = ("@plt" if name.endswith("@plt") or name == "_init" else name for name in frames)
        stacks[thread, *names] += weight
    return stacks


def sum_partially_unwound_weight(actual_stacks, perf_stacks):
    """Return the weight of the `perf_stacks` that are a suffix of one of `actual_stacks`."""
    weight = 0
    for (thread, *inner), remaining in perf_stacks.items():
        for stack in actual_stacks:
            if inner and stack[0] == thread and list(stack[-len(inner) :]) == inner:
                shared = min(remaining, actual_stacks[stack])
                weight, remaining, actual_stacks[stack] = (
                    weight + shared,
                    remaining - shared,
                    actual_stacks[stack] - shared,
                )
    return weight


def assert_agrees_with_perf(path, is_unwound=False, inline=False):
    def symbolize_without_decrement(locations, *arguments):
        """Match perf, which does not decrement return addresses in frame-pointer callchains."""
        return symbolize_locations(
            locations._replace(is_return_address=locations.is_return_address & is_unwound),
            *arguments,
        )

    with mock.patch("proftools.perf.symbolize.symbolize_locations", symbolize_without_decrement):
        profile = read_profile(path, options=ReadOptions(inline=inline))
    perf_profile = read_with_perf_script(path, "--inline" if inline else "--no-inline")
    recorded_metrics = [m for m in profile.metrics if m.name not in ("off-cpu", "wall-clock")]
    assert {metric.name: metric.total for metric in recorded_metrics} == {
        metric.name: metric.total for metric in perf_profile.metrics
    }
    actual_stacks, perf_stacks = (
        normalize_stacks(profile, is_unwound),
        normalize_stacks(perf_profile, is_unwound),
    )
    differences = (
        (actual_stacks - perf_stacks).most_common(3),
        (perf_stacks - actual_stacks).most_common(3),
    )
    matching_weight = (actual_stacks & perf_stacks).total()
    if is_unwound:
        matching_weight += sum_partially_unwound_weight(
            actual_stacks - perf_stacks, perf_stacks - actual_stacks
        )
    # Allow 1% of the samples plus three, so that one outlier does not fail a short run.
    assert (
        1 - matching_weight / perf_stacks.total() <= 0.01 + 3 / perf_profile.sample_count < 0.1
    ), differences
    return profile


def find_stacks_containing(profile, *names):
    """Return the user stack of each sample that contains all `names`. Fail if there is none."""
    frames, stacks = profile.frames, profile.stacks
    lists = [
        [
            frames[index].name
            for index in stacks.frame_ids[start:end]
            if frames[index].kind != "kernel"
        ]
        for start, end in pairwise(stacks.offsets)
    ]
    matches = [lists[stack] for stack in profile.samples.stack if set(names) <= set(lists[stack])]
    assert matches, names
    return matches


def is_nearly_always_true(results):
    """Allow a few false `results`: the kernel cannot copy a stack page during a page fault."""
    results = list(results)
    return results.count(False) <= 1 + len(results) // 25 < len(results)


@pytest.mark.parametrize(
    "flags",
    [
        (*CLOCK_FLAGS, "-g"),
        (*CLOCK_FLAGS, "-g", "-z"),
        (*CLOCK_FLAGS, "-g", "--buildid-mmap", "--sample-cpu", "--switch-events"),
        (*CLOCK_FLAGS, "-g", "-e", "page-faults"),
        ("-e", "cpu-clock", "-c", "200000", "-g"),
        CLOCK_FLAGS,
    ],
    ids=" ".join,
)
def test_c_program_matches_perf_script(tmp_path, mixed_executable, flags):
    assert_agrees_with_perf(record_with_perf(tmp_path, *flags, mixed_executable))


@pytest.mark.parametrize("flags", [("-g",), ("-g", "-z", "-e", "page-faults")], ids=" ".join)
def test_pipe_format_matches_perf_script(tmp_path, mixed_executable, flags):
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, *flags, mixed_executable, piped=True)
    assert_agrees_with_perf(path)
    assert get_folded_stacks(read_from_bytes(path.read_bytes())) == get_folded_stacks(
        read_profile(path)
    )


def test_group_read_matches_perf_script(tmp_path, mixed_executable):
    events = "{cpu-clock,page-faults}:S"
    assert_agrees_with_perf(record_with_perf(tmp_path, "-e", events, "-g", "-i", mixed_executable))


def test_non_pie_executable_matches_perf_script(tmp_path):
    executable = compile_program(tmp_path, "gcc", "mixed.c", *FRAME_POINTERS, "-pthread", "-no-pie")
    assert_agrees_with_perf(record_with_perf(tmp_path, *CLOCK_FLAGS, "-g", executable))


@pytest.mark.parametrize("is_unwound", [False, True])
@pytest.mark.parametrize(
    "compiler, source, flags",
    [
        ("g++", "words.cpp", ("-std=c++17", *FRAME_POINTERS)),
        # With lld's segment layout, perf 7.2 skips the callers of functions without a frame.
        # test_perf_text_agreement.py covers that linker.
        ("rustc", "words.rs", ("-O", "-Cforce-frame-pointers=yes", "-Clink-arg=-fuse-ld=bfd")),
    ],
)
def test_cpp_and_rust_programs_match_perf_script(tmp_path, compiler, source, flags, is_unwound):
    if is_unwound:
        require_x86_64()
    executable = compile_program(tmp_path, compiler, source, *flags)
    graph = "--call-graph=" + ("dwarf" if is_unwound else "fp")
    assert_agrees_with_perf(record_with_perf(tmp_path, *CLOCK_FLAGS, graph, executable), is_unwound)


@pytest.mark.parametrize(
    "compiler, source, flags",
    [
        ("gcc", "sorts.c", ("-O2",)),
        ("rustc", "words.rs", ("-O",)),
    ],
)
def test_inlined_frames_match_perf_script(tmp_path, compiler, source, flags):
    require_x86_64()
    executable = compile_program(tmp_path, compiler, source, *flags)
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, "--call-graph=dwarf", executable)
    profile = assert_agrees_with_perf(path, is_unwound=True, inline=True)
    assert any(frame.inlined for frame in profile.frames)


def test_node_jit_frames_match_perf_script(tmp_path):
    path = record_with_perf(
        tmp_path,
        *CLOCK_FLAGS,
        "-g",
        require_programs("node"),
        "--perf-basic-prof",
        SOURCE_DIRECTORY / "words.js",
    )
    profile = read_profile(path)
    try:
        assert any("fibonacci" in frame.name and frame.kind == "jit" for frame in profile.frames)
        assert_agrees_with_perf(path)
    finally:
        os.remove(f"/tmp/perf-{profile.stacks.threads[0].pid}.map")


def test_shell_pipelines_match_perf_script(tmp_path):
    pipelines = "for i in $(seq 15); do seq 20000 | sort -r | gzip | wc -c; done"
    assert_agrees_with_perf(record_with_perf(tmp_path, *CLOCK_FLAGS, "-g", "sh", "-c", pipelines))


def test_noreturn_call_is_attributed_to_caller(tmp_path, mixed_executable):
    profile = read_profile(record_with_perf(tmp_path, *CLOCK_FLAGS, "-g", mixed_executable))
    assert all(
        "ends_in_a_call" in frames for frames in find_stacks_containing(profile, "leave", "spin")
    )
    assert "never_called" not in {frame.name for frame in profile.frames}


@pytest.mark.parametrize(
    "flags",
    [(), ("-static", "-Wl,--no-eh-frame-hdr"), ("-fno-asynchronous-unwind-tables",)],
    ids=" ".join,
)
def test_unwinding_without_frame_pointers_reaches_root(tmp_path, flags):
    require_x86_64()
    executable = compile_program(tmp_path, "gcc", "mixed.c", "-O2", "-pthread", *flags)
    # The copy fits a signal frame with the widest vector registers, but not large_frame.
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, "--call-graph=dwarf,16384", executable)
    profile = read_profile(path)
    for name in ("recurse", "handler", "realigned", "in_child", "after_exec", "leave"):
        stacks = find_stacks_containing(profile, name, "spin")
        assert is_nearly_always_true(
            frames[0] == "_start" and "main" in frames for frames in stacks
        ), name
    assert is_nearly_always_true(
        frames[0] == "_start" for frames in find_stacks_containing(profile, "in_vdso")
    )
    assert is_nearly_always_true(
        "interrupted" in frames for frames in find_stacks_containing(profile, "handler")
    )
    assert (
        max(frames.count("recurse") for frames in find_stacks_containing(profile, "recurse")) == 41
    )
    assert is_nearly_always_true(
        frames[0] != "[cut]" for frames in find_stacks_containing(profile, "in_thread")
    )
    assert all(
        frames[:2] == ["[cut]", "large_frame"]
        for frames in find_stacks_containing(profile, "large_frame", "spin")
    )
    assert all(
        frames[frames.index("count") - 1] == "spin"
        for frames in find_stacks_containing(profile, "count")
    )

    plain = read_profile(path, options=ReadOptions(inline=False, lines=True, addresses=True))
    assert not any(frame.inlined for frame in plain.frames)
    calls = {(frame.line, frame.address > 0) for frame in plain.frames if frame.name == "main"}
    lines = (SOURCE_DIRECTORY / "mixed.c").read_text().split("\n")
    assert (lines.index("  recurse(40);") + 1, True) in calls


@pytest.mark.parametrize("flags", [("-g",), ("-g", "--buildid-mmap"), ("-g", "-z")], ids=" ".join)
def test_replaced_executable_is_symbolized_only_from_symbol_dir(tmp_path, mixed_executable, flags):
    executable = shutil.copy(mixed_executable, tmp_path)
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, *flags, executable, "again")
    compile_program(tmp_path, "gcc", "mixed.c", "-O0", "-pthread")
    profile = read_profile(path)
    assert {frame.name for frame in profile.frames if frame.module == executable} == {"[mixed]"}
    assert any(note.startswith(executable) for note in profile.notes)
    find_stacks_containing(
        read_profile(path, options=ReadOptions(symbol_dirs=(str(mixed_executable.parent),))),
        "after_exec",
    )


def test_rebuilt_executable_with_reused_inode_is_detected_in_stream(tmp_path, mixed_executable):
    executable = shutil.copy(mixed_executable, tmp_path)
    data = record_with_perf(
        tmp_path, *CLOCK_FLAGS, "-z", "--no-buildid-mmap", executable, "again"
    ).read_bytes()
    find_stacks_containing(read_from_bytes(data), "spin")
    if not read_inode_generation(executable):
        skip_or_fail("this file system has no inode generation numbers")
    os.remove(executable)
    shutil.copy(mixed_executable, tmp_path)
    assert {frame.name for frame in read_from_bytes(data).frames if frame.module == executable} == {
        "[mixed]"
    }


def test_binaries_are_freed_without_garbage_collection(tmp_path, mixed_executable):
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, "-g", mixed_executable, "again")

    def count_live_binaries():
        return sum(isinstance(instance, ElfImage | SymbolTable) for instance in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_live_binaries()
        read_profile(path)
        assert count_live_binaries() == before
    finally:
        gc.enable()


def test_deleted_executable_is_symbolized_from_build_id_cache(
    tmp_path, mixed_executable, monkeypatch
):
    executable = shutil.copy(mixed_executable, tmp_path)
    monkeypatch.delenv("PERF_BUILDID_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, executable, "again", cached=True)
    os.remove(executable)
    find_stacks_containing(read_profile(path), "spin")


def test_already_running_process_matches_perf_script(tmp_path, mixed_executable):
    with subprocess.Popen([mixed_executable, "forever"]) as running:
        # Wait until the process has used another 0.2 s of CPU time, regardless of load.
        used = f"$(cut -d' ' -f14 /proc/{running.pid}/stat)"
        wait = f"end=$(({used} + 20)); until [ {used} -ge $end ]; do sleep 0.05; done"
        try:
            path = record_with_perf(
                tmp_path, *CLOCK_FLAGS, "-g", "-p", str(running.pid), "sh", "-c", wait
            )
        finally:
            running.kill()
    find_stacks_containing(assert_agrees_with_perf(path), "after_exec")


def test_killed_recording_returns_partial_profile(tmp_path, mixed_executable):
    path = record_with_perf(tmp_path, *CLOCK_FLAGS, "true")
    path.unlink()
    argv = [
        "perf",
        "record",
        "-q",
        "-N",
        "-m",
        "8",
        "-o",
        path,
        *CLOCK_FLAGS,
        "-g",
        mixed_executable,
        "forever",
    ]
    with subprocess.Popen(argv, start_new_session=True) as perf:
        while perf.poll() is None and not (path.exists() and path.stat().st_size > 50_000):
            time.sleep(0.02)
        with suppress(ProcessLookupError):
            os.killpg(perf.pid, signal.SIGKILL)
    profile = read_profile(path)
    assert any("killed" in note for note in profile.notes)
    find_stacks_containing(profile, "after_exec")


def test_threads_directory_is_read_through_perf_script(tmp_path, mixed_executable, monkeypatch):
    directory = record_with_perf(tmp_path, *CLOCK_FLAGS, "-g", "--threads", mixed_executable)
    profile = read_profile(directory, options=ReadOptions(inline=False))
    assert get_folded_stacks(profile) == get_folded_stacks(
        read_with_perf_script(directory, "--no-inline")
    )
    assert any("through perf script" in note for note in profile.notes)
    assert any(
        frames.line for frames in read_profile(directory, options=ReadOptions(lines=True)).frames
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match="--threads"):
        read_profile(directory)
