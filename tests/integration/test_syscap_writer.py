"""Reading our captures with Sysprof's library."""

import collections

import numpy as np
import pytest

from proftools.model.frames import KERNEL_ENTRY, Frame
from tests.helpers.commands import DATA, read_from_bytes
from tests.helpers.syscap_profiles import (
    ALL_ROWS,
    APP,
    INLINED,
    METADATA_FIELDS,
    SCHEDULE,
    SCRIPT,
    build_profile,
    get_rows,
    round_trip_profile,
)
from tests.helpers.sysprof import sysprof  # noqa: F401


def test_sysprof_reads_names_processes_counters_and_marks(sysprof):  # noqa: F811
    user, kernel = "- - user - -", "- - kernel - -"
    assert sysprof(build_profile(ALL_ROWS, **METADATA_FIELDS)) == [
        ["process", "10", "app"],
        ["map", "10", "/lib/libz.so.1"],
        ["map", "10", "/opt/app"],
        ["map", "10", "/tmp/perf-10.map"],
        ["process", "12", "sh"],
        ["counter", "1", "CPU", "1"],
        *(["value", "1", str(np.float64(value).view(np.int64))] for value in (0.5, 99.5)),
        ["counter", "2", "Memory", "0"],
        ["value", "2", str(2**60 + 1)],
        ["mark", "20", "gc", "young"],
        ["mark", "0", "g" * 23, ""],
        *[["sample", "10", "10", user, INLINED.name, "main"]] * 2,
        ["sample", "10", "11", user, SCRIPT.name, "[libz.so.1]", "[cut]"],
        ["sample", "10", "11", kernel, "[waiting]", "schedule", user, "main"],
        ["sample", "10", str(2**22), user, "main"],
        ["sample", "12", "12", kernel, "schedule"],
        ["sample", "12", "12", user],
    ]


@pytest.mark.parametrize("depth", [1021, 1022, 9000])
def test_write_deep_stack_fits_sysprof_and_round_trips(depth, sysprof):  # noqa: F811
    rows = [(APP, (*(Frame(f"f{i}") for i in range(depth)), KERNEL_ENTRY, SCHEDULE))]
    assert get_rows(round_trip_profile(build_profile(rows))) == rows
    entries = sysprof(build_profile(rows))[-1][3:]
    assert (len(entries), entries[3]) == (1024, f"f{depth - 1}")
    assert entries[-1] == ("f0" if depth == 1021 else "[cut]")


def test_write_sysprof_capture_keeps_samples(sysprof):  # noqa: F811
    profile = read_from_bytes((DATA / "syscap" / "51-demo-fork.syscap").read_bytes())
    assert get_rows(round_trip_profile(profile)) == get_rows(profile)
    leaf_counts = collections.Counter(row[4] for row in sysprof(profile) if row[0] == "sample")
    assert (leaf_counts["read_zero"], leaf_counts["?"]) == (23, 0)
