"""Sample columns, sample counts and GraphML."""

import io

import networkx as nx
import numpy as np
import pytest

import proftools
from tests.helpers.commands import DATA, get_folded_stacks, write_to_bytes

PERF_TEXT = b"""\
app 7/8 5.000000: 1000 cpu-clock:
\t          401000 parse (/home/ada/app)
\t          402000 main (/home/ada/app)

pool 7/9 5.250000: 3000 cpu-clock:
\t          402000 main (/home/ada/app)

"""


def load_bytes(data, **filters):
    return proftools.load(io.BytesIO(data), **filters)


def test_samples_have_time_thread_stack_and_weight():
    columns = {key: column.tolist() for key, column in load_bytes(PERF_TEXT).samples().items()}
    assert columns == {
        "time": [0, 0.25],
        "thread": ["app", "pool"],
        "pid": [7, 7],
        "tid": [8, 9],
        "stack": [("main", "parse"), ("main",)],
        "weight": [1000, 3000],
    }


def test_samples_without_timestamps_have_nan_times():
    columns = load_bytes(b"a;b 2\nc;d 3\n").samples()
    assert np.isnan(columns["time"]).all()
    assert columns["stack"].tolist() == [("a", "b"), ("c", "d")]


def test_count_samples_weighs_each_sample_as_one():
    profile = load_bytes(PERF_TEXT, count_samples=True, thread="pool")
    assert (profile.metric.unit, profile.metric.total) == ("samples", 2)
    assert get_folded_stacks(profile) == {"pool;main": 1}


def test_count_samples_applies_to_each_merged_input():
    profile = proftools.load(io.BytesIO(PERF_TEXT), io.BytesIO(PERF_TEXT), count_samples=True)
    assert get_folded_stacks(profile) == {"app;main;parse": 2, "pool;main": 2}


def test_count_samples_without_counts_is_rejected():
    with pytest.raises(proftools.UnsupportedError, match="only their summed weights"):
        proftools.load(DATA / "formats" / "cprofile.pstats", count_samples=True)


@pytest.mark.parametrize("name", ["cprofile.pstats", "go_cpu.pb.gz"])
def test_graphml_from_writer_and_from_networkx_has_table_totals(name):
    profile = proftools.load(DATA / "formats" / name)
    graph = profile.call_graph(0, 0)
    expected = sorted(row["total"] for row in profile.functions())
    nx.write_graphml(graph, direct := io.BytesIO())
    for data in (direct.getvalue(), write_to_bytes(profile, "graphml", 0, 0)):
        loaded = nx.read_graphml(io.BytesIO(data))
        assert sorted(total for _, total in loaded.nodes(data="total")) == pytest.approx(expected)
        assert loaded.number_of_edges() == graph.number_of_edges()
    assert graph.nodes[0]["frame"].name == graph.nodes[0]["name"]


def test_graphml_escapes_names_and_redacts_home_directory():
    data = write_to_bytes(load_bytes(PERF_TEXT.replace(b"parse", b"<a>&\x01")), "graphml")
    loaded = nx.read_graphml(io.BytesIO(data))
    assert {name for _, name in loaded.nodes(data="name")} == {"main", "<a>&\\x01"}
    assert b"ada" not in data
