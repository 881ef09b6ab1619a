"""Writing Sysprof captures and reading them back."""

import stat
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools import limits
from proftools.analysis.filters import Filters, apply_filters
from proftools.errors import InputError, UnsupportedError
from proftools.model.frames import Frame
from proftools.model.stacks import Thread
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_expecting_error,
    write_to_bytes,
)
from tests.helpers.syscap_profiles import (
    ALL_ROWS,
    APP,
    INLINED,
    MAIN,
    METADATA_FIELDS,
    PERIOD,
    build_profile,
    get_rows,
    round_trip_profile,
)


@pytest.mark.parametrize("origin", ["fresh", "stored"])
def test_round_trip_keeps_every_field(origin):
    """Never regenerate the stored file: it represents the captures in users' archives."""
    profile = build_profile(ALL_ROWS, **METADATA_FIELDS)
    stored = DATA / "syscap" / "version-1.syscap"
    data = (
        write_to_bytes(profile, "syscap", redact=False)
        if origin == "fresh"
        else stored.read_bytes()
    )
    restored = read_from_bytes(data, lines=True, addresses=True)
    assert get_rows(restored) == ALL_ROWS
    assert restored.metrics == profile.metrics
    assert restored.samples.time.tolist() == profile.samples.time.tolist()
    assert {key: getattr(restored, key) for key in METADATA_FIELDS} == METADATA_FIELDS


def test_read_options_select_lines_addresses_and_inlining():
    default_stack = get_rows(round_trip_profile(build_profile(ALL_ROWS)))[0][1]
    assert default_stack == (
        Frame("main", "/opt/app"),
        Frame(INLINED.name, "/opt/app", inlined=True),
    )
    assert (
        get_rows(round_trip_profile(build_profile(ALL_ROWS), inline=False))[0][1]
        == default_stack[:1]
    )


FRAMES = st.tuples(st.text(max_size=4), st.none() | st.text(max_size=2)).map(
    lambda item: Frame(*item)
)

IDS = st.none() | st.integers(-1, 2) | st.just(2**22) | st.just(2**40)

THREADS = st.builds(Thread, st.none() | st.text(max_size=1), IDS, IDS, labels=st.just(()))


@given(st.lists(st.tuples(THREADS, st.lists(FRAMES, max_size=4).map(tuple)), max_size=8))
def test_round_trip_keeps_arbitrary_threads_and_names(rows):
    assert get_rows(round_trip_profile(build_profile(rows))) == rows


def test_read_deep_stacks_above_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SYSCAP_FRAMES_PER_BLOCK", 1500)
    with pytest.raises(InputError, match="limit of 1,500 frames"):
        round_trip_profile(build_profile([(APP, (MAIN,) * 2000)]))


def test_read_truncated_capture_keeps_names():
    profile = read_from_bytes(
        write_to_bytes(build_profile(ALL_ROWS), "syscap")[:-12], lines=True, addresses=True
    )
    assert get_rows(profile) == ALL_ROWS[:-1]


@pytest.mark.parametrize(
    "old, new, note",
    [(b'"version":1', b'"version":2', "upgrade"), (b'"period":2', b'"period":-', "corrupt")],
)
def test_read_invalid_extension_keeps_names_and_counts(old, new, note):
    profile = read_from_bytes(write_to_bytes(build_profile(ALL_ROWS), "syscap").replace(old, new))
    assert note in profile.notes[0]
    assert get_folded_stacks(profile)["app;main;clamp<int>"] == 2


@pytest.mark.parametrize("text, samples", [("a;b 3\na 1\n", 4), ("a;b 750000\na 500000\n", 5)])
def test_write_folded_counts_become_samples(text, samples):
    restored = round_trip_profile(read_from_bytes(text))
    assert (get_folded_stacks(restored), len(restored.samples)) == (
        get_folded_stacks(read_from_bytes(text)),
        samples,
    )
    assert (restored.sample_count, restored.samples.time) == (None, None)


def test_write_aggregated_row_repeats_samples():
    profile = build_profile(ALL_ROWS[:1])
    row = replace(profile.samples, weight=np.array([3 * PERIOD]), count=np.array([3]))
    restored = round_trip_profile(replace(profile, body=replace(profile.stacks, samples=(row,))))
    assert restored.samples.time.tolist() == [1000, 1000 + PERIOD, 1000 + 2 * PERIOD]


@pytest.mark.parametrize("text", ["a;b 1.5\na 1\n", "a;b 999999999999\na 1\n"])
def test_write_uneven_weights_is_rejected(text):
    with pytest.raises(UnsupportedError, match="pprof"):
        write_to_bytes(read_from_bytes(text), "syscap")


def test_write_filtered_profile_omits_removed_names():
    filtered = apply_filters(
        read_from_bytes("main;secret 1\nmain;open 1\n"), Filters(ignore="secret")
    )
    assert b"secret" not in write_to_bytes(filtered, "syscap")


def test_convert_error_keeps_existing_private_file(tmp_path):
    path = tmp_path / "out.syscap"
    run_command("prof-convert", DATA / "text" / "plain_with_header.perf.txt", "-o", path)
    before = path.read_bytes()
    line = run_expecting_error(
        "prof-convert", DATA / "text" / "uneven_periods.perf.txt", "-o", path
    )
    assert "uneven" in line and "pprof" in line
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (before, 0o600)
