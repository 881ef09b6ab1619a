"""V8's .cpuprofile."""

import json
import random
from collections import Counter
from itertools import accumulate

import pytest

from proftools.errors import InputError
from tests.helpers.commands import DATA, check_case, read_from_bytes
from tests.helpers.json_inputs import read_json, sum_by_line, sum_by_stack


def make_node(node_id, name, children=(), line=0, column=0, url="file:///srv/app.js", **fields):
    frame = {"functionName": name, "url": url, "lineNumber": line, "columnNumber": column}
    return {"id": node_id, "callFrame": frame, "children": list(children), **fields}


def make_document(nodes, samples, deltas=None, end_time=None):
    deltas = deltas or [1] * len(samples)
    root = make_node(1, "(root)", [node["id"] for node in nodes], -1, -1, "")
    return {
        "nodes": [root, *nodes],
        "startTime": 100,
        "endTime": end_time or 101 + sum(deltas),
        "samples": samples,
        "timeDeltas": deltas,
    }


def test_read_startup_gap_belongs_to_no_sample():
    check_case(DATA / "cpuprofile" / "v8_startup_gap.expected.json")


def test_read_node_recording_spans_first_sample_to_end_time():
    data = (DATA / "cpuprofile" / "node.cpuprofile").read_bytes()
    document, profile = json.loads(data), read_from_bytes(data)
    first_time = document["startTime"] + document["timeDeltas"][0]
    assert profile.metric.total == (document["endTime"] - first_time) * 1000
    assert profile.sample_count == len(document["samples"])
    frames = {frame.name: frame for frame in profile.frames}
    assert frames["parse"].file == "/opt/example/app.js"
    assert frames["(idle)"].kind == "waiting"


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("times", [False, True])
def test_read_negative_deltas_weighs_samples_in_time_order(seed, times, monkeypatch):
    monkeypatch.setattr("proftools.readers.common.times._SAMPLES_PER_BLOCK", 4)
    rng = random.Random(seed)
    samples = rng.choices([2, 3, 4], k=60)
    deltas = rng.choices([-25, 0, 7, 10, 30], [1, 1, 4, 4, 2], k=60)
    ordered = sorted(zip(accumulate(deltas), samples, strict=True), key=lambda pair: pair[0])
    expected = Counter()
    for (time, node_id), (next_time, _) in zip(ordered, [*ordered[1:], (5000, 0)], strict=True):
        expected[f"f{node_id}"] += (next_time - time) * 1000
    nodes = [make_node(node_id, f"f{node_id}") for node_id in (2, 3, 4)]
    profile = read_json(make_document(nodes, samples, deltas, 5100), times=times)
    assert sum_by_stack(profile) == +expected
    assert profile.sample_count == 60


def test_read_anonymous_functions_stay_distinct():
    nodes = [make_node(2, "", column=30), make_node(3, "", column=9), make_node(4, "", line=4)]
    profile = read_json(make_document(nodes, [2, 3, 3, 4]))
    assert sum_by_stack(profile, None, lambda frame: f"{frame.name}#{frame.disambiguator}") == {
        "(anonymous app.js:1)#1": 1000,
        "(anonymous app.js:1)#0": 2000,
        "(anonymous app.js:5)#0": 1000,
    }


def test_read_position_ticks_split_self_cost_by_line():
    ticks = [{"line": 7, "ticks": 2}, {"line": 8, "ticks": 2}, {"line": 7, "ticks": 4}]
    nodes = [make_node(2, "f", line=4, positionTicks=ticks), make_node(3, "g", line=20)]
    profile = read_json(make_document(nodes, [2, 3, 2, 2, 2]), lines=True)
    assert sum_by_line(profile) == {"f:7": 3000, "f:8": 1000, "g:21": 1000}


def test_read_truncated_in_samples_uses_hit_counts():
    nodes = [make_node(2, "f", hitCount=3, positionTicks=[{"line": 2, "ticks": 2}])]
    text = json.dumps(make_document(nodes, [2, 2, 2]))
    profile = read_from_bytes(text[: text.index('"samples"') + 14], lines=True)
    assert profile.truncated and profile.metric.unit == "samples"
    assert sum_by_line(profile) == {"f:1": 1, "f:2": 2}


def test_read_nested_layout_uses_timestamps():
    child = {"id": 2, "functionName": "f", "url": "a.js", "lineNumber": 3, "hitCount": 2}
    head = {"id": 1, "functionName": "(root)", "hitCount": 0, "children": [child]}
    document = {"head": head, "startTime": 0, "samples": [2, 2], "timestamps": [10, 14, 15]}
    assert sum_by_line(read_json(document, lines=True)) == {"f:3": 5000}


def test_read_deep_tree_needs_no_recursion():
    nodes = [make_node(index, "f", [index + 1]) for index in range(1, 20_001)]
    assert read_json({"nodes": nodes, "samples": [20_000]}).stacks.depths.tolist() == [20_000]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": [2, 9]}, "node 9, which is not in nodes"),
        ({"samples": [2, "x"]}, r"got 'x' at \$.samples\[1\]"),
        ({"timeDeltas": [1]}, "timeDeltas must have length 2, got 1"),
        ({"timeDeltas": [1, 1e300]}, "timeDeltas must be a number of magnitude below"),
        ({"nodes": [make_node(2, "f", [2])]}, "form a cycle"),
        ({"samples": [], "timeDeltas": []}, "contains no samples"),
    ],
)
def test_read_invalid_document_reports_cause(changes, message):
    with pytest.raises(InputError, match=message):
        read_json(make_document([make_node(2, "f")], [2, 2]) | changes)
