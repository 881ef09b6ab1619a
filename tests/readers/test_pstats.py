"""Reading pstats files."""

import cProfile
import marshal
import pstats
import re

import pytest

from proftools.errors import InputError
from proftools.graph.costs import compute_costs
from proftools.pipeline.load import read_profile
from tests.helpers.commands import read_from_bytes
from tests.helpers.format_fixtures import (
    get_edge_costs,
    get_function_costs,
    read_fixture,
)

MAIN, HELPER, DUPLICATE_NAME = ("a.py", 1, "main"), ("a.py", 5, "get"), ("a.py", 9, "get")


@pytest.mark.parametrize("version", [2, 3, 4])
def test_read_each_marshal_version_gives_same_costs(version):
    stats = {
        MAIN: (1, 1, 1.0, 7.0, {}),
        DUPLICATE_NAME: (1, 1, 4.0, 4.0, {MAIN: (1, 1, 4.0, 4.0)}),
        HELPER: (
            3,
            1 << 40,
            2.0,
            2.0,
            {MAIN: (3, 3, 1.0, 2.0), HELPER: ((1 << 40) - 3, 1, 1.0, 1.0)},
        ),
    }
    costs = compute_costs(read_from_bytes(marshal.dumps(stats, version)))
    assert [function.disambiguator for function in costs.functions] == [0, 1, 0]
    assert (costs.self_costs, costs.total_costs, costs.call_counts) == (
        [1, 4, 2],
        [7, 4, 2],
        [1, 1, 3],
    )


def test_read_arcs_without_times_is_estimated():
    stats = {MAIN: (1, 1, 1.0, 3.0, {}), HELPER: (2, 2, 2.0, 2.0, {MAIN: 2})}
    profile = read_from_bytes(marshal.dumps(stats))
    assert profile.metric.estimated
    assert get_edge_costs(profile) == {("main", "get"): (2.0, 2)}
    sampled = read_from_bytes(marshal.dumps({**stats, ("__sampled__",): True}))
    assert get_function_costs(sampled) == {"main": (1, 3, None), "get": (2, 2, None)}


@pytest.mark.parametrize(
    "data",
    [
        marshal.dumps({MAIN: compile("print(1)", "", "exec")}),
        # A key that contains itself, so hashing it would not terminate.
        b"{\xa9\x03r\0\0\0\0r\0\0\0\0r\0\0\0\0i\0\0\0\x000",
        b"{(\xff\xff\xff\x7f",
        b"{)\x03u\xff\xff\xff\x7f",
        b"{" + b")\x03" * 100_000,
    ],
    ids=["code", "circular", "long tuple", "long text", "deep"],
)
def test_read_unsafe_marshal_data_is_rejected(data):
    with pytest.raises(InputError):
        read_from_bytes(data, "pstats")


def test_read_truncated_file_returns_complete_functions():
    data = read_fixture("cprofile.pstats")
    complete_costs, function_counts = get_function_costs(read_from_bytes(data)), set()
    for size in range(1, len(data)):
        try:
            profile = read_from_bytes(data[:size], "pstats")
        except InputError as error:
            assert "truncated before its first function" in str(error)
            continue
        complete_functions = {
            name: row for name, row in get_function_costs(profile).items() if row[2] is not None
        }
        assert complete_functions.items() <= complete_costs.items()
        assert profile.truncated
        function_counts.add(len(complete_functions))
    assert function_counts == set(range(1, len(complete_costs) + 1))


def test_read_cprofile_output_matches_pstats(tmp_path):
    path = str(tmp_path / "out")
    cProfile.runctx("re.purge(); re.compile('(a|(b|c)*)+d')", {"re": re}, {}, path)
    stats, costs = pstats.Stats(path).stats, compute_costs(read_profile(path))
    actual = {
        (function.file or "~", function.line or 0, function.name): (self_cost, total)
        for function, self_cost, total in zip(
            costs.functions, costs.self_costs, costs.total_costs, strict=True
        )
    }
    assert actual == {key: row[2:4] for key, row in stats.items()}


def test_read_built_in_functions_have_module(tmp_path):
    profiler = cProfile.Profile()
    profiler.runcall(lambda: sorted([2, 1]))
    profiler.dump_stats(path := tmp_path / "x.pstats")
    assert {f.module for f in read_profile(path).frames if "sorted" in f.name} == {"[built-in]"}


def test_read_overlapping_thread_times_caps_totals_at_profile_total():
    sleep = ("~", 0, "<built-in method time.sleep>")
    stats = {
        MAIN: (1, 1, 1.0, 10.0, {}),
        HELPER: (1, 1, 1.0, 9.0, {}),
        sleep: (2, 2, 8.0, 12.0, {MAIN: (1, 1, 4.0, 4.0), HELPER: (1, 1, 4.0, 4.0)}),
    }
    profile = read_from_bytes(marshal.dumps(stats))
    assert profile.metric.total == 10
    assert compute_costs(profile).total_costs == [10, 9, 10]
