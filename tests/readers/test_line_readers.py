"""The numpy line reader and the plain one split text into the same lines."""

import io
import re
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from proftools.readers.common import chunks
from proftools.readers.common.lines import LineReader
from proftools.readers.common.source import InputStream

TEXTS = st.lists(st.sampled_from([b"a", b"bc", b"\n", b"\r", b"\r\n"]), max_size=30).map(b"".join)


def open_input(data):
    return InputStream(io.BytesIO(data), "input")


@given(TEXTS, st.integers(1, 20))
def test_read_chunks_any_chunk_size_matches_universal_newlines(data, chunk_size):
    with patch.object(chunks, "CHUNK_BYTES", chunk_size):
        actual = [
            (chunk.first_line_number + index, chunk.get_line(index))
            for chunk in chunks.read_chunks(open_input(data))
            for index in range(len(chunk.starts))
        ]
    # CRLF that was converted twice is one terminator.
    expected = re.sub(rb"\r{0,2}\n|\r", b"\n", data).splitlines()
    assert actual == list(enumerate(expected, 1))


@given(TEXTS)
def test_lines_any_terminator_matches_universal_newlines(data):
    actual = [line for block in LineReader(open_input(data)).read_blocks() for line in block]
    assert actual == list(enumerate(data.splitlines(), 1))
