"""Trace-event JSON."""

import json

import pytest

from proftools.errors import InputError
from proftools.graph.costs import compute_costs
from proftools.model.profile import Mark
from proftools.model.stacks import Thread
from tests.helpers.commands import DATA, check_case, read_from_bytes
from tests.helpers.json_inputs import read_json, sum_by_line, sum_by_stack


def make_event(phase, name, time, **fields):
    return {"ph": phase, "name": name, "ts": time, "pid": 1, "tid": 1, **fields}


def make_profile_events(pid, function_name):
    nodes = [
        {"id": 1, "callFrame": {"functionName": "(root)"}},
        {"id": 2, "parent": 1, "callFrame": {"functionName": function_name, "url": "a.js"}},
    ]
    chunks = [
        {"cpuProfile": {"samples": [2]}, "timeDeltas": [900], "lines": [4]},
        {"cpuProfile": {"nodes": nodes, "samples": [2]}, "timeDeltas": [10], "lines": [5]},
    ]
    return [
        make_event("P", "Profile", 0, pid=pid, tid=7, id="0x1", args={"data": {"startTime": 50}}),
        *(make_event("P", "ProfileChunk", 0, pid=pid, id="0x1", args={"data": c}) for c in chunks),
        make_event("P", "ProfileChunk", 0, pid=pid, id="0x1", args={}),
    ]


def test_read_children_before_parent_nests_them():
    check_case(DATA / "trace_events" / "trace_children_first.expected.json")


def test_read_clang_trace_matches_its_totals():
    data = (DATA / "trace_events" / "clang.trace.json").read_bytes()
    expected = {event["name"]: event.get("dur") for event in json.loads(data)["traceEvents"]}
    profile = read_from_bytes(data)
    costs = compute_costs(profile)
    totals = {f.name: cost for f, cost in zip(costs.functions, costs.total_costs, strict=True)}
    assert profile.metric.total == totals["ExecuteCompiler"]
    for name in ("ExecuteCompiler", "Frontend", "Backend", "InstantiateClass"):
        # Clang rounds each span to microseconds, and sums nanoseconds.
        assert totals[name] / 1000 == pytest.approx(expected[f"Total {name}"], abs=3)


def test_read_begin_and_end_events_gives_self_time_and_calls():
    events = [
        make_event("E", None, 10),
        make_event("B", "main", 0),
        make_event("B", "parse", 0),
        make_event("E", "parse", 2.5),
        make_event("X", "parse", 4, dur=1),
        make_event("X", "other", 4, dur=1, pid=2),
    ]
    profile = read_json(events)
    assert sum_by_stack(profile) == {"main": 6500, "main;parse": 3500, "other": 1000}
    assert sum_by_stack(profile, "calls") == {"main": 1, "main;parse": 2, "other": 1}
    assert profile.notes == ()


def test_read_inconsistent_spans_counts_each_repair():
    events = [
        make_event("E", "missing", 0),
        make_event("B", "open", 0),
        make_event("X", "first", 0, dur=10),
        make_event("X", "second", 9, dur=11),
    ]
    profile = read_json(events)
    assert sum_by_stack(profile) == {"open;first": 9000, "open;second": 11000}
    assert profile.notes == (
        "ignored 1 end event without a begin event",
        "closed 1 span without an end event",
        "shortened 1 span that overlapped another without nesting",
    )


def test_read_profiles_with_equal_ids_are_kept_per_process():
    events = [*make_profile_events(1, "f"), *make_profile_events(2, "g")]
    events.append(make_event("X", "task", 0, dur=5))
    events.append(make_event("M", "thread_name", 0, tid=7, args={"name": "main"}))
    profile = read_json({"traceEvents": events}, lines=True)
    assert sum_by_line(profile) == dict.fromkeys(["f:4", "f:5", "g:4", "g:5"], 10_000)
    assert sum_by_stack(profile, "span-time") == {"task": 5000}
    assert profile.stacks.threads[:2] == [Thread("main", 1, 7), Thread(None, 2, 7)]
    assert profile.samples.time.tolist() == [950_000, 960_000] * 2


def test_read_counters_and_async_events_become_timeline():
    events = [
        make_event("X", "task", 0, dur=9),
        make_event("C", "heap", 2, cat="gc", args={"used": 7}),
        make_event("C", "heap", 1, cat="gc", args={"used": 5}),
        make_event("e", "fetch", 8, cat="net", id="0x1", tid=2),
        make_event("b", "fetch", 3, cat="net", id="0x1"),
        make_event("i", "ready", 4),
    ]
    profile = read_json(events)
    assert profile.counters == (("gc", "heap used", "", (1000, 2000), (5, 7)),)
    assert profile.marks == (Mark(3000, 5000, "net", "fetch"), Mark(4000, 0, "", "ready"))


def test_read_py_spy_spans_have_lines_and_no_calls():
    fields = {"cat": "py-spy", "args": {"filename": "app.py", "line": 3}}
    profile = read_json(
        [make_event("B", "f", 0, **fields), make_event("E", "f", 2, **fields)], lines=True
    )
    assert sum_by_line(profile) == {"f:3": 2000}
    assert [metric.name for metric in profile.metrics] == ["span-time"]


def test_read_stack_frames_and_samples_with_numbers_in_strings():
    frames = {"1": {"name": "[root]"}, "2": {"name": "f(http://host/a.js:4:2)", "parent": 1}}
    samples = [{"ts": str(time), "sf": sf, "tid": "3"} for time, sf in ((0, 2), (4, 1), (6, 1))]
    profile = read_json({"traceEvents": [], "samples": samples, "stackFrames": frames})
    assert sum_by_stack(profile) == {"[root];f": 4000, "[root]": 4000}
    assert profile.stacks.threads == [Thread(tid=3)]


@pytest.mark.parametrize(("end", "is_truncated"), [("", False), (",\n", False), (',{"ph', True)])
def test_read_unclosed_array_is_truncated_only_inside_event(end, is_truncated):
    profile = read_from_bytes("[" + json.dumps(make_event("X", "f", 0, dur=1)) + end)
    assert (profile.metric.total, profile.truncated) == (1000, is_truncated)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (make_event("X", "f", "soon"), r"traceEvents\[1\].ts must be a number, got 'soon'"),
        (make_event("X", "f", 0, dur=1e30), r"traceEvents\[1\].dur must be a number"),
        (make_event("X", [], 0), r"got \[\] at \$.traceEvents\[1\].name"),
        (make_event("i", "f", 0), "contains no samples and no spans"),
    ],
)
def test_read_invalid_event_reports_cause(event, message):
    with pytest.raises(InputError, match=message):
        read_json({"traceEvents": [make_event("M", "other", 0), event]})
