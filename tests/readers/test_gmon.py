"""The gmon.out reader, on stored recordings with known results."""

import re
import shutil
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.analysis.merge import merge_profiles
from proftools.errors import InputError, ProftoolsError
from proftools.graph.costs import compute_costs
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from tests.helpers.arc_profiles import (
    ARCS_OFFSET,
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
    check_case,
    run_expecting_error,
)


@pytest.mark.parametrize(
    "case", sorted(GMON_DIRECTORY.glob("*.expected.json")), ids=lambda path: path.name
)
def test_gmon_fixture_matches_expected_json(case):
    check_case(case)


@pytest.mark.parametrize(
    "directory", ["x86_64-pie", "x86_64-cxx", "i386", "arm-thumb", "powerpc-be32"]
)
def test_gmon_unoptimized_code_matches_gprof_report(directory):
    profile, gprof_profile = (
        load_gmon(directory),
        read_profile(GMON_DIRECTORY / directory / "gprof-b.txt"),
    )
    assert get_arc_call_counts(profile) == get_arc_call_counts(gprof_profile)
    expected = get_function_values(gprof_profile)
    assert set(get_function_values(profile)) == set(expected)
    for name, row in get_function_values(profile).items():
        assert row[:2] == pytest.approx(expected[name][:2], abs=0.011), name


def test_gmon_shared_bins_sum_to_tick_count():
    percents = re.findall(
        r"(?m)^ *(\d+\.\d\d) +\d", (PIE_DIRECTORY / "gprof-b.txt").read_text().split("\f")[0]
    )
    assert sum(map(float, percents)) > 100.1
    profile = load_gmon(PIE_DIRECTORY)
    assert (profile.sample_count, profile.metric.total) == (35, 0.35)
    assert sum(get_self_times(profile).values()) == pytest.approx(0.35, abs=1e-9)


def test_gmon_caller_cost_is_estimated_from_call_counts():
    profile = load_gmon(PIE_DIRECTORY)
    assert profile.metric.estimated
    assert get_function_values(profile)["cheap_caller"][1] == pytest.approx(0.09)
    assert get_function_values(profile)["factorial"][2] == 1
    assert get_function_values(profile)["main"][2] is None


def test_gmon_library_time_is_absent_and_noted():
    assert get_function_values(load_gmon(PIE_DIRECTORY))["in_libc"] == (0, 0, 1)
    assert "libraries" in " ".join(load_gmon(PIE_DIRECTORY, "derived/no-ticks.gmon").notes)


def test_gmon_clones_keep_calls_and_cold_part_adds_to_parent():
    profile = load_gmon("x86_64-clones")
    assert get_arc_call_counts(profile)["partly_inlined.part.0", "note"] == 30
    # The sixteenth is a tail call, which the file itself attributes to the caller's caller.
    assert get_arc_call_counts(profile)["run", "note"] == 2
    assert not [pair for pair in get_arc_call_counts(profile) if pair[0] == pair[1]]
    assert get_function_values(profile)["has_cold_part"][:2] == pytest.approx((0, 0.06))
    assert get_function_values(profile)["main"][1] == pytest.approx(profile.metric.total)


def test_gmon_caller_rounded_into_previous_function_is_corrected():
    call_counts = get_arc_call_counts(load_gmon("x86_64-packed-calls"))
    assert {pair: n for pair, n in call_counts.items() if pair[1] == "leaf"} == {
        (f"f{n}", "leaf"): 1 for n in range(1, 9)
    }


def test_gmon_ticks_in_plt_or_outside_functions_get_separate_frames():
    assert get_self_times(load_gmon(PIE_DIRECTORY, "derived/ticks-in-plt.gmon")) == {
        "__stack_chk_fail@plt": 0.1
    }
    assert get_self_times(read_gmon_bytes(replace_ticks(PIE_DATA, {0x100: 3}))) == {"[prog]": 0.03}


def test_gmon_pie_load_bias_is_subtracted():
    assert get_function_values(
        load_gmon(PIE_DIRECTORY, "derived/absolute-addresses.gmon")
    ) == get_function_values(load_gmon(PIE_DIRECTORY))


def test_gmon_missing_arcs_or_histogram_keeps_other_part():
    assert get_self_times(load_gmon(PIE_DIRECTORY, "derived/no-arcs.gmon")) == get_self_times(
        load_gmon(PIE_DIRECTORY)
    )
    assert get_arc_call_counts(
        read_gmon_bytes(PIE_DATA[:20] + PIE_DATA[ARCS_OFFSET:])
    ) == get_arc_call_counts(load_gmon(PIE_DIRECTORY))


def test_gmon_forked_child_includes_parent_calls():
    parent, child = load_gmon("x86_64-fork", "gmon.parent"), load_gmon("x86_64-fork", "gmon.child")
    combined = get_function_values(merge_profiles([parent, child]))
    assert combined["before_fork"][2] == 2
    assert combined["in_child"] == (0, 0, 1)


@pytest.mark.parametrize(
    ("executable", "reason"),
    [
        ("x86_64-clones", "it covers 0x0-0x"),
        ("i386", "64-bit little-endian"),
        ("powerpc-be32", "64-bit little"),
    ],
)
def test_gmon_other_executable_is_rejected(executable, reason):
    line = run_expecting_error(
        "prof-top", GMON_DIRECTORY / executable / "prog", PIE_DIRECTORY / "gmon.out"
    )
    assert "was not written by" in line
    assert reason in line


def test_gmon_executable_is_found_in_input_or_symbol_directory(tmp_path):
    path = shutil.copy(PIE_DIRECTORY / "gmon.out", tmp_path)
    for other in ("i386", "x86_64-cxx"):
        shutil.copy(GMON_DIRECTORY / other / "prog", tmp_path / other)
    with pytest.raises(InputError, match="--binary"):
        read_profile(path)
    assert get_self_times(
        read_profile(path, None, ReadOptions(symbol_dirs=(str(PIE_DIRECTORY),)))
    ) == get_self_times(load_gmon(PIE_DIRECTORY))
    shutil.copy(PIE_DIRECTORY / "prog", tmp_path / "right")
    shutil.copy(PIE_DIRECTORY / "prog", tmp_path / "same build")
    assert read_profile(path).metadata["program"] == str(tmp_path / "right")


def test_gmon_truncated_file_returns_partial_profile():
    profile = read_gmon_bytes(PIE_DATA[: ARCS_OFFSET + 21 * 2 + 5])
    assert "truncated" in profile.notes[0]
    assert profile.truncated
    assert get_self_times(profile) == get_self_times(load_gmon(PIE_DIRECTORY))
    assert get_arc_call_counts(profile) == {
        ("cheap_caller", "shared"): 9,
        ("costly_caller", "shared"): 1,
    }
    with pytest.raises(InputError, match="truncated at byte 30"):
        read_gmon_bytes(PIE_DATA[:30])


@pytest.mark.parametrize(
    ("offset", "patch", "message"),
    [
        (37, b"\xff\xff\xff\x7f", "byte 20 .2,147"),
        (41, bytes(4), "rate of 0"),
        (ARCS_OFFSET, b"\x09", f"byte {ARCS_OFFSET}"),
    ],
)
def test_gmon_corrupt_record_error_gives_offset(offset, patch, message):
    with pytest.raises(InputError, match=message):
        read_gmon_bytes(PIE_DATA[:offset] + patch + PIE_DATA[offset + len(patch) :])


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from(
        ["gmon.out", "derived/bsd44.gmon", "derived/bsd-old.gmon", "derived/basic-block.gmon"]
    ),
    st.lists(st.tuples(st.integers(-300, 70), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, len(PIE_DATA)),
)
def test_gmon_random_corruption_gives_valid_profile_or_error(name, changes, length):
    data = bytearray((PIE_DIRECTORY / name).read_bytes())
    for position, value in changes:
        data[position] = value
    try:
        profile = read_gmon_bytes(bytes(data[:length]))
    except ProftoolsError:
        return
    assert sum(compute_costs(profile).self_costs) == pytest.approx(profile.metric.total)


def test_gmon_bsd_file_without_rate_or_histogram_is_read():
    data = (PIE_DIRECTORY / "derived/bsd44.gmon").read_bytes()
    (size,) = struct.unpack_from("<I", data, 16)
    without_rate = read_gmon_bytes(data[:24] + bytes(4) + data[28:])
    assert (get_self_times(without_rate), "states no rate" in without_rate.notes[0]) == (
        get_self_times(read_gmon_bytes(data)),
        True,
    )
    without_histogram = read_gmon_bytes(
        data[:16] + struct.pack("<I", 40) + data[20:40] + data[size:]
    )
    assert (get_arc_call_counts(without_histogram), without_histogram.metric.total) == (
        get_arc_call_counts(read_gmon_bytes(data)),
        0,
    )


def test_gmon_shared_library_profile_advises_sprof():
    with pytest.raises(InputError, match="read it with sprof"):
        read_gmon_bytes(PIE_DATA[:4] + struct.pack("<I", 0x1FFFF) + PIE_DATA[8:])
