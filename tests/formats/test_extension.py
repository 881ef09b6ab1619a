"""Validation of the extensions that proftools adds to other tools' formats."""

import gzip
import json
import pickle
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.errors import InputError
from proftools.formats.pprof import build_message_class
from proftools.formats.typed_json import parse_json
from proftools.readers.common.documents import translate_decode_errors
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes, write_to_bytes

PROFILE = read_from_bytes("main;a_long_name 2\n")
CAPTURE = write_to_bytes(PROFILE, "syscap")


@pytest.mark.parametrize("output_format", ["pprof", "speedscope", "syscap"])
def test_round_trip_lone_surrogate_becomes_visible_escape(output_format):
    frames = [PROFILE.frames[0], PROFILE.frames[1]._replace(name="half_\ud800", raw_name=None)]
    data = write_to_bytes(replace(PROFILE, frames=frames), output_format)
    assert get_folded_stacks(read_from_bytes(data)) == {r"main;half_\ud800": 2}


@given(st.lists(st.sampled_from(["\\", "ud800", "\ud83d", "\ude00", '"', "é"])).map("".join))
def test_parse_json_escapes_only_lone_surrogates(text):
    encoded = json.dumps(text)
    assert parse_json(encoded) == json.loads(encoded).encode(errors="backslashreplace").decode()


def test_write_syscap_unpickled_frames_gives_same_bytes():
    frames = [frame._replace(kind="native") for frame in PROFILE.frames]
    expected = write_to_bytes(replace(PROFILE, frames=frames), "syscap")
    copied_frames = pickle.loads(pickle.dumps(frames))
    assert write_to_bytes(replace(PROFILE, frames=copied_frames), "syscap") == expected
    assert b'"kind"' not in expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b'"kind":"other"', b'"kind":"outer"', "'outer' at $.functions[0].kind"),
        (b'"name":"main"', b'"mane":"main"', "field name at $.functions[0]"),
        (b'"unit":null', b'"unit":"km"', "'km' at $.unit"),
        (b'"function":[0,1]', b'"function":[0,2]', "frames.function refers to entry 2"),
        (b'"line":[null,null]', b'"line":[null     ]', "frames.line must have length 2, got 1"),
    ],
)
def test_read_invalid_syscap_extension_is_ignored_with_note(old, new, expected):
    note = read_from_bytes(CAPTURE.replace(old, new)).notes[0]
    assert "is corrupt" in note
    assert expected in note


def read_modified_pprof(fixture_name, path, value):
    """Read the stored `fixture_name` with `value` at the keys `path` of its extension."""
    data = gzip.decompress((DATA / "stored" / fixture_name).read_bytes())
    message = build_message_class().FromString(data)
    parent = document = json.loads(message.extras.json)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    message.extras.json = json.dumps(document).encode()
    return read_from_bytes(message.SerializeToString(), "pprof")


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (("frames", "line", 1), "8", "expected int | null, got '8' at $.frames.line[1]"),
        (("frames", "line"), [7], "frames.line must have length 2, got 1"),
        (("metrics", "period", 0), 0, "metrics.period[0] must be at least 1e-18"),
        (("details", "command"), 5, "expected str, got {'command': 5"),
        (("arcs", "costs", 1, "own", 0), -1, "arcs.costs[1].own[0] must be at least 0"),
        (("active",), 2, "active refers to entry 2"),
        (("lost",), -1, "lost must be an unsigned 64-bit integer, got -1"),
    ],
)
def test_read_invalid_pprof_extension_reports_location_and_value(path, value, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        read_modified_pprof("arcs.pb.gz", path, value)


def test_translate_decode_errors_type_error_propagates():
    with pytest.raises(TypeError), translate_decode_errors(source=None, format="pprof"):
        raise TypeError
