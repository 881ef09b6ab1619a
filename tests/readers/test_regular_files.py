"""A regular file, which is mapped if it is a perf.data, gives the same result as any stream."""

import errno
import gzip
import mmap
import random
from unittest.mock import patch

import pytest

from proftools.arrays.interning import BUFFER_PADDING_BYTES
from proftools.readers.common import chunks
from proftools.readers.common.source import InputStream
from proftools.readers.perf_data.mapped_file import map_file_range

PAGE_BYTES = mmap.ALLOCATIONGRANULARITY
LINE_RANDOM = random.Random(1)
LINES = [b"%d" % index + b"x" * LINE_RANDOM.randrange(40) for index in range(3000)]
TEXT = b"\n".join(LINES) + b"\n"


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 251)


def list_lines(chunk_iterator):
    return [chunk.get_line(index) for chunk in chunk_iterator for index in range(len(chunk.starts))]


def read_lines(stream):
    return list_lines(chunks.read_chunks(InputStream(stream, "input")))


def write_file(directory, data):
    path = directory / "input"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("start", [0, 1, PAGE_BYTES - 1, PAGE_BYTES, len(TEXT) - 1, len(TEXT) + 1])
@pytest.mark.parametrize("size", [0, 1, PAGE_BYTES + 1, 2 * len(TEXT)])
def test_map_file_range_any_range_equals_slice(tmp_path, start, size):
    with write_file(tmp_path, TEXT).open("rb") as file:
        view = map_file_range(file, start, size)
        assert file.tell() == 0
    assert view == TEXT[start : start + size]


@pytest.mark.parametrize("terminator", [b"\n", b"\r\n", b"\r", b"\r\r\n"])
@pytest.mark.parametrize("ending", ["terminator", "none", "nul"])
def test_read_chunks_regular_file_gives_all_lines(tmp_path, terminator, ending):
    suffixes = {"terminator": terminator, "none": b"", "nul": terminator + bytes(3 * PAGE_BYTES)}
    with write_file(tmp_path, terminator.join(LINES) + suffixes[ending]).open("rb") as file:
        all_chunks = list(chunks.read_chunks(InputStream(file, "input")))
    assert list_lines(all_chunks) == LINES
    assert all(len(chunk.buffer) >= chunk.ends[-1] + BUFFER_PADDING_BYTES for chunk in all_chunks)


@pytest.mark.parametrize("buffering", [-1, 0])
def test_read_chunks_partly_read_file_starts_at_its_position(tmp_path, buffering):
    with write_file(tmp_path, b"title\n" * 1000 + TEXT).open("rb", buffering=buffering) as file:
        file.read(6000)
        assert read_lines(file) == LINES


def test_read_chunks_decompressor_with_descriptor_gives_its_lines(tmp_path):
    with gzip.open(write_file(tmp_path, gzip.compress(TEXT, 0))) as file:
        assert read_lines(file) == LINES


def test_read_chunks_file_with_byte_order_mark_omits_it(tmp_path):
    with write_file(tmp_path, b"\xef\xbb\xbf" + TEXT).open("rb") as file:
        assert read_lines(file) == LINES


def test_read_chunks_growing_file_includes_appended_lines(tmp_path):
    path = write_file(tmp_path, TEXT[:20_001])
    with path.open("rb") as file:
        chunk_iterator = chunks.read_chunks(InputStream(file, "input"))
        first_chunk = next(chunk_iterator)
        with path.open("ab") as writer:
            writer.write(TEXT[20_001:])
        assert list_lines([first_chunk, *chunk_iterator]) == LINES


def test_map_file_range_file_system_without_mmap_reads_range(tmp_path):
    with (
        write_file(tmp_path, TEXT).open("rb") as file,
        patch.object(mmap, "mmap", side_effect=OSError(errno.ENODEV, "No such device")),
    ):
        assert map_file_range(file, 5, 9000) == TEXT[5:9005]
