"""The processed and Gecko formats of the Firefox Profiler."""

import json

import pytest

from proftools.errors import InputError, NotAProfileError
from proftools.model.profile import Mark
from proftools.model.stacks import Thread
from tests.helpers.commands import DATA, read_from_bytes
from tests.helpers.json_inputs import read_json, sum_by_line, sum_by_stack

SAMPLY_DATA = (DATA / "firefox" / "samply.firefox.json").read_bytes()
SYMBOL_DIRS = (str(DATA / "perf_data"),)


def make_row_table(names, rows):
    return {"schema": {name: index for index, name in enumerate(names.split())}, "data": rows}


def make_gecko_process(locations, start_time=0, **fields):
    """Return a process with one sample, whose stack is `locations`."""
    thread = {
        "name": "main",
        "pid": 5,
        "tid": 6,
        "samples": make_row_table("stack time", [[len(locations) - 1, 1.5], [None, 2.5]]),
        "stackTable": make_row_table(
            "prefix frame", [[i - 1 if i else None, i] for i in range(len(locations))]
        ),
        "frameTable": make_row_table("location line", [[i] for i in range(len(locations))]),
        "stringTable": locations,
        "markers": make_row_table("name startTime endTime phase", [[0, 1, 0, 2], [0, 0, 3, 3]]),
    }
    return {"meta": {"startTime": start_time}, "threads": [thread], **fields}


def make_flagged_document(**sample_fields):
    """Return a document in the layout of version 75."""
    shared = {
        "stringArray": ["main", "parse", "app.js"],
        "sources": {"filename": [2]},
        "stackTable": {"frame": [0, 1], "prefixOffset": [0, 1]},
        "frameTable": {"func": [0, 1], "flags": [0, 17], "line": [9, 4], "lib": [0, 0]},
        "funcTable": {"name": [0, 1], "flags": [0, 8], "source": [0, 0], "resource": [0, 0]},
    }
    samples = {"stack": [1, 0], "timeDeltas": [1, 2], **sample_fields}
    meta = {"preprocessedProfileVersion": 75}
    return {"meta": meta, "libs": [], "shared": shared, "threads": [{"samples": samples}]}


def test_read_samply_import_matches_its_perf_data():
    perf_data = (DATA / "perf_data" / "frame-pointers.perf.data.gz").read_bytes()
    expected = sum_by_stack(read_from_bytes(perf_data, symbol_dirs=SYMBOL_DIRS))
    profile = read_from_bytes(SAMPLY_DATA, symbol_dirs=SYMBOL_DIRS)
    assert {stack: count * 10**6 for stack, count in sum_by_stack(profile).items()} == expected
    assert any(stack.endswith("main;heavy;spin") for stack in expected)


def test_read_samply_other_build_id_gives_no_names():
    document = json.loads(SAMPLY_DATA)
    document["libs"][0]["codeId"] = "ab" * 20
    profile = read_json(document, symbol_dirs=SYMBOL_DIRS)
    assert {frame.name for frame in profile.frames} == {"[tiny]"}
    assert any("differs from the recorded file" in note for note in profile.notes)


def test_read_cpython_recording_matches_its_collapsed_output():
    profile = read_from_bytes((DATA / "firefox" / "cpython.firefox.json").read_bytes(), lines=True)
    root = "_run_module_as_main:201;_run_code:87"
    assert sum_by_line(profile) == {
        root: 1,
        f"{root};<module>:10;main:9;spin:5": 356,
        f"{root};<module>:10;main:9;spin:4": 66,
        f"{root};<module>:10;main:8;Thread.__init__:1074": 1,
    }


def test_read_flag_columns_mask_values():
    document = make_flagged_document(weight=[1.5, 2], weightType="tracing-ms")
    profile = read_json(document, lines=True)
    assert sum_by_line(profile) == {"main:None;parse:4": 1_500_000, "main:None": 2_000_000}
    assert [(f.file, f.inlined) for f in profile.frames] == [(None, False), ("app.js", True)]
    assert profile.samples.time.tolist() == [1_000_000, 3_000_000]


def test_read_gecko_locations_and_subprocesses():
    locations = ["label", "run() (in libxul.so) + 12", "draw (https://host/a.js:3:9)[1]", "b.js:7"]
    memory = {"name": "malloc", "category": "Memory"}
    memory["samples"] = make_row_table("time count", [[1, 10], [2, -4]])
    child = make_gecko_process(["child"], start_time=100)
    profile = read_json(make_gecko_process(locations, processes=[child], counters=[memory]))
    assert sum_by_stack(profile) == {"label;run();draw;(anonymous b.js:7)": 1, "child": 1}
    assert [frame.module for frame in profile.frames[1:3]] == ["libxul.so", "https://host/a.js"]
    assert profile.samples.time.tolist() == [1_500_000, 101_500_000]
    assert profile.stacks.threads == [Thread("main", 5, 6)]
    assert profile.marks[0] == Mark(1_000_000, 2_000_000, "", "label")
    assert profile.counters[0].values == [10, 6]


def test_read_gecko_return_address_is_moved_into_its_call():
    samply = json.loads(SAMPLY_DATA)
    address = samply["threads"][-1]["frameTable"]["address"][0]
    library = samply["libs"][0] | {"start": 1 << 40, "end": 1 << 41, "offset": 0}
    document = make_gecko_process([hex((1 << 40) + address)] * 2, libs=[library])
    profile = read_json(document, symbol_dirs=SYMBOL_DIRS, addresses=True)
    stacks = sum_by_stack(profile, None, lambda frame: f"{frame.name}+{frame.address - address}")
    assert stacks == {"_start+-1;_start+0": 1}


def test_read_truncated_after_first_thread_keeps_it():
    document = make_flagged_document()
    document["threads"] *= 2
    profile = read_from_bytes(json.dumps(document)[:-20])
    assert profile.truncated and profile.metric.total == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stack": [0, 2]}, r"threads\[0\].samples.stack refers to entry 2"),
        ({"stack": [0, "x"]}, r"got 'x' at \$.threads\[0\].samples.stack\[1\]"),
        ({"weight": [1, -1]}, r"samples.weight\[1\] must be at least 0"),
        ({"timeDeltas": [1]}, "samples.time must have length 2, got 1"),
        ({"stack": [None, None]}, "contains no samples"),
    ],
)
def test_read_invalid_samples_reports_cause(fields, message):
    with pytest.raises(InputError, match=message):
        read_json(make_flagged_document(**fields))


def test_detect_jslb_is_rejected_by_name():
    with pytest.raises(NotAProfileError, match="JSLB"):
        read_from_bytes(b"\xdc\xdfJSLB\x01\0" + bytes(32))


def test_read_stored_export_matches_its_original():
    original = read_from_bytes((DATA / "cpuprofile" / "node.cpuprofile").read_bytes(), lines=True)
    profile = read_from_bytes((DATA / "firefox" / "stored.firefox.json").read_bytes(), lines=True)
    assert profile.metric == original.metric
    assert sum_by_line(profile) == sum_by_line(original)
