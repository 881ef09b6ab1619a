"""The gmon.out reader, on programs that are compiled and run, and against binutils."""

import re
import shutil
import struct
import subprocess

import pytest

from proftools.analysis.merge import merge_profiles
from proftools.errors import InputError, ProftoolsError
from proftools.graph.costs import compute_costs
from proftools.pipeline.load import read_profile
from tests.helpers.arc_profiles import (
    ARCS_OFFSET,
    BINS_OFFSET,
    GMON_DIRECTORY,
    PIE_DATA,
    PIE_DIRECTORY,
    get_arc_call_counts,
    get_function_values,
    get_self_times,
    load_gmon,
    read_gmon_bytes,
    replace_ticks,
)
from tests.helpers.commands import (
    read_from_bytes,
    require_programs,
    run_expecting_error,
    run_top_json,
)


def build_and_run(directory, *sources, flags=(), compiler="gcc"):
    paths = [directory / f"part{number}.c" for number in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    subprocess.run(
        [require_programs(compiler), "-pg", "-g", *flags, *paths, "-o", directory / "prog"],
        check=True,
    )
    subprocess.run([directory / "prog"], cwd=directory, check=True)
    return load_gmon(directory)


def read_symbol_addresses(executable):
    lines = subprocess.check_output([require_programs("nm"), executable], text=True).splitlines()
    return {fields[2]: int(fields[0], 16) for fields in map(str.split, lines) if len(fields) == 3}


def test_gmon_new_recording_matches_installed_gprof(tmp_path):
    source = (GMON_DIRECTORY / "src" / "basic.c").read_text()
    profile = build_and_run(tmp_path, source, flags=["-DSCALE=2", "-no-pie"])
    gprof_profile = read_from_bytes(
        subprocess.check_output([require_programs("gprof"), "-b", "prog"], cwd=tmp_path)
    )
    assert get_arc_call_counts(profile) == get_arc_call_counts(gprof_profile)
    # gprof rounds each function's time, so the file's ticks give the expected total.
    data = (tmp_path / "gmon.out").read_bytes()
    bins, rate = struct.unpack_from("<II", data, 37)
    ticks = sum(struct.unpack_from(f"<{bins}H", data, BINS_OFFSET))
    assert profile.metric.total == pytest.approx(ticks / rate)


@pytest.mark.parametrize("call", ["leaf()", "pointer()"])
@pytest.mark.parametrize(
    "flags", [["-Os", "-fno-PIE", "-no-pie"], ["-O2"], ["-Os", "-mfentry", "-fno-PIE", "-no-pie"]]
)
def test_gmon_any_alignment_gives_correct_callers(tmp_path, call, flags):
    callers = "".join(
        f'K void f{n}(void (*pointer)(void)) {{ {call}; asm volatile(".skip {n + 6}, 0x90"); }}\n'
        for n in range(32)
    )
    main = "".join(f"f{n}(leaf);" for n in range(32))
    source = (
        f"#define K __attribute__((noipa))\nK void leaf(void) {{}}\n{callers}int main() {{{main}}}"
    )
    call_counts = get_arc_call_counts(build_and_run(tmp_path, source, flags=flags))
    assert {caller: n for (caller, callee), n in call_counts.items() if callee == "leaf"} == {
        f"f{n}": 1 for n in range(32)
    }


def test_gmon_final_noreturn_call_stays_in_function(tmp_path):
    def generate_source(padding):
        return f"""#include <stdlib.h>
        __attribute__((noreturn)) void die(void) {{ exit(0); }}
        __attribute__((aligned(16))) void last(void) {{ asm(".skip {padding}, 0x90"); die(); }}
        void next(void) {{}}
        int main(void) {{ next(); last(); }}"""

    build_and_run(tmp_path, generate_source(16))
    misalignment = read_symbol_addresses(tmp_path / "prog")["next"] % 16
    profile = build_and_run(tmp_path, generate_source(32 - misalignment))
    assert read_symbol_addresses(tmp_path / "prog")["next"] % 16 == 0
    assert get_arc_call_counts(profile)["last", "die"] == 1


def test_gmon_ticks_at_function_boundaries_stay_in_function():
    directory = GMON_DIRECTORY / "x86_64-clones"
    sizes = subprocess.check_output([require_programs("nm"), "-S", directory / "prog"], text=True)
    for name in ("tail_callee", "note", "run"):
        start, size = (
            int(x, 16) for x in re.search(rf"(?m)^(\w+) (\w+) T {name}$", sizes).groups()
        )
        data = replace_ticks((directory / "gmon.out").read_bytes(), {start: 7, start + size - 4: 5})
        assert get_self_times(read_gmon_bytes(data, directory / "prog")) == {name: 0.12}


def test_gmon_profiler_ticks_are_excluded_from_total(tmp_path):
    build_and_run(tmp_path, "void f(void) {} int main(void) { f(); }", flags=["-static"])
    addresses = read_symbol_addresses(tmp_path / "prog")
    ticks = {
        addresses["__mcount_internal"] + 8: 50,
        addresses["_mcount"] + 8: 9,
        addresses["f"] + 6: 4,
    }
    profile = read_gmon_bytes(
        replace_ticks((tmp_path / "gmon.out").read_bytes(), ticks), tmp_path / "prog"
    )
    assert (get_self_times(profile), profile.metric.total) == ({"f": 0.04}, 0.04)


def test_gmon_same_name_statics_stay_distinct_after_merge(tmp_path):
    part = "static void work(void) {} void %s(void) { for (int i = 0; i < %d; i++) work(); }"
    main = "void a(void), b(void); int main(int n, char **v) { if (n == 1) a(); b(); }"
    combined = build_and_run(tmp_path, part % ("a", 2), part % ("b", 5), main)
    subprocess.run(["./prog", "only b"], cwd=tmp_path, check=True)
    costs = compute_costs(merge_profiles([combined, load_gmon(tmp_path)]))
    calls = [n for f, n in zip(costs.functions, costs.call_counts, strict=True) if f.name == "work"]
    assert sorted(calls) == [2, 10]


def test_gmon_sum_keeps_rates_without_overflow(tmp_path):
    data = bytearray(
        replace_ticks(
            PIE_DATA, {read_symbol_addresses(PIE_DIRECTORY / "prog")["heavy"] + 20: 40_000}
        )
    )
    for count in range(ARCS_OFFSET + 17, len(data), 21):
        struct.pack_into("<I", data, count, 0xFFFFFFFF)
    (tmp_path / "a").write_bytes(data)
    struct.pack_into("<I", data, 41, 1000)
    (tmp_path / "b").write_bytes(data)
    top = run_top_json(PIE_DIRECTORY / "prog", tmp_path / "a", tmp_path / "a", tmp_path / "b")
    (heavy,) = (row for row in top["functions"] if row["name"] == "heavy")
    assert heavy["self"] == pytest.approx(840)
    assert (
        heavy["calls"]
        == 3 * get_function_values(read_gmon_bytes(bytes(data)))["heavy"][2]
        >= 3 * 0xFFFFFFFF
    )


def test_gmon_sum_from_gprof_doubles_values(tmp_path):
    subprocess.run(
        [
            require_programs("gprof"),
            "-s",
            PIE_DIRECTORY / "prog",
            *[PIE_DIRECTORY / "gmon.out"] * 2,
        ],
        cwd=tmp_path,
        check=True,
    )
    summed = read_gmon_bytes((tmp_path / "gmon.sum").read_bytes())
    assert get_arc_call_counts(summed) == {
        pair: 2 * count for pair, count in get_arc_call_counts(load_gmon(PIE_DIRECTORY)).items()
    }
    assert summed.metric.total == 0.7


def test_gmon_lines_option_attributes_ticks_to_lines():
    require_programs("addr2line")
    profile = load_gmon(PIE_DIRECTORY, lines=True)
    lines = {
        (f.name, f.line)
        for f, cost in zip(profile.frames, profile.body.costs[0].self_costs, strict=True)
        if cost
    }
    assert {("heavy", 12), ("hidden", 14), ("shared", 15)} <= lines
    assert get_self_times(profile) == get_self_times(load_gmon(PIE_DIRECTORY))
    assert get_function_values(profile)["main"][1] == pytest.approx(0.35)


def test_gmon_rebuilt_executable_of_same_size_is_rejected(tmp_path):
    short, long = "void a(void) {}", 'void b(void) { asm(".skip 23, 0x90"); }'
    main = "int main(void) { a(); b(); }"
    build_and_run(tmp_path, short + long + main)
    old = (tmp_path / "gmon.out").read_bytes()
    build_and_run(tmp_path, long + short + main)
    with pytest.raises(InputError, match="has no call to mcount"):
        read_gmon_bytes(old, tmp_path / "prog")


def test_gmon_stripped_executable_requires_debug_file(tmp_path):
    (tmp_path / "debug").mkdir()
    subprocess.run(
        [require_programs("objcopy"), "--strip-all", PIE_DIRECTORY / "prog", tmp_path / "prog"],
        check=True,
    )
    assert "is stripped" in run_expecting_error(
        "prof-top", tmp_path / "prog", PIE_DIRECTORY / "gmon.out"
    )
    subprocess.run(
        ["objcopy", "--only-keep-debug", PIE_DIRECTORY / "prog", tmp_path / "debug/prog.debug"],
        check=True,
    )
    shutil.copy(PIE_DIRECTORY / "gmon.out", tmp_path)
    assert get_function_values(
        load_gmon(tmp_path, symbol_dirs=(str(tmp_path / "debug"),))
    ) == get_function_values(load_gmon(PIE_DIRECTORY))


def test_gmon_two_matching_executables_are_rejected(tmp_path):
    build_and_run(tmp_path, "void a(void) {} int main(void) { a(); }")
    (tmp_path / "prog").rename(tmp_path / "first")
    build_and_run(tmp_path, "void b(void) {} int main(void) { b(); }")
    with pytest.raises(ProftoolsError, match=r"matches .*first and .*prog"):
        read_profile(tmp_path / "gmon.out")
