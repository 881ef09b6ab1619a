"""The incremental JSON decoder gives the same values as `json.loads`."""

import io
import json
import random
from typing import Any

import pytest

from proftools.readers.common import json_stream
from proftools.readers.common.source import InputStream

STRINGS = ["", "a", '},{"', "\\", '\\"', "]", "[{", ",", "é"]


def generate_value(rng, depth):
    kind = rng.randrange(5 if depth else 3)
    if kind < 3:
        return rng.choice([rng.choice(STRINGS), rng.randrange(-99, 9999), 1.5e-7, None, True])
    values = [generate_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return values if kind == 3 else {rng.choice(STRINGS): value for value in values}


def read_members(data, element_schema=Any):
    stream, members = json_stream.JsonStream(InputStream(io.BytesIO(data), "input")), {}
    with stream.read_document():
        for key in stream.iterate_keys():
            if stream.peek_token() == b"[":
                members[key] = []
                for block in stream.iterate_array(element_schema, f"$.{key}"):
                    members[key] += block
            else:
                members[key] = stream.read_value(Any, f"$.{key}")
    return members, stream.is_truncated


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(json_stream, "_BLOCK_BYTES", 37)
    monkeypatch.setattr(json_stream, "_MIN_SCAN_BYTES", 3)
    monkeypatch.setattr(json_stream, "_MAX_TITLE_BYTES", 20)


@pytest.mark.parametrize("seed", range(30))
def test_stream_random_document_matches_json_loads(seed):
    rng = random.Random(seed)
    document = {"a": generate_value(rng, 3), "b": [generate_value(rng, 3) for _ in range(20)]}
    data = json.dumps(document, indent=rng.choice([None, 1]), ensure_ascii=False).encode()
    assert read_members(data) == (document, False)


@pytest.mark.parametrize("seed", range(4))
def test_stream_truncated_at_any_byte_returns_prefix(seed):
    rng = random.Random(seed)
    values = [generate_value(rng, 2) for _ in range(12)]
    data = json.dumps({"a": values}, ensure_ascii=False).encode()
    for length in range(len(data)):
        members, is_truncated = read_members(data[:length])
        elements = members.get("a", [])
        assert is_truncated and elements == values[: len(elements)], length
    assert elements == values


def test_stream_wrong_type_reports_path_and_value():
    data = json.dumps({"a": [*range(100), "x", 1]}).encode()
    with pytest.raises(ValueError, match=r"expected int, got 'x' at \$\.a\[100\]"):
        read_members(data, int)


def test_stream_missing_brace_is_corrupt_not_truncated():
    prefix = b'{"a":[' + b'{"b":1},' * 50 + b'{"b":1,'
    with pytest.raises(ValueError, match=f"at byte {len(prefix)}"):
        read_members(prefix + b'{"b":1},' * 50)


def test_stream_second_document_is_rejected():
    with pytest.raises(ValueError, match=r"expected the end of the input .* at byte 8"):
        read_members(b'{"a":1}\n{"a":2}')


def test_stream_nonstandard_json_is_repaired():
    data = b'title\n{"a":[NaN,"NaN","\\ud800","\xff"]}'
    assert read_members(data) == ({"a": [None, "NaN", "\\ud800", "\ufffd"]}, False)


def test_stream_integer_with_decimal_point_is_accepted():
    assert read_members(b'{"a":[1.0,2]}', int) == ({"a": [1, 2]}, False)
