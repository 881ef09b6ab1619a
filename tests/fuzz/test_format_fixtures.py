"""Reading and converting randomly corrupted copies of the format fixtures."""

import random

import pytest

from proftools.errors import InputError, UnsupportedError
from tests.helpers.commands import (
    read_from_bytes,
    write_to_bytes,
)
from tests.helpers.format_fixtures import (
    FORMAT_DATA,
    read_fixture,
)


def corrupt_bytes(data, rng):
    """Return `data` with one or three edits chosen by `rng`."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 3))):
        offset, source_offset = rng.randrange(len(data)), rng.randrange(len(data))
        replacements = [
            b"",
            b"-",
            b"0",
            b"9" * 30,
            b"null",
            b"[]",
            b"\n",
            data[source_offset : source_offset + 20],
        ]
        if rng.random() < 0.5:
            data[offset] = rng.choice((rng.randrange(256), data[source_offset]))
        else:
            data[offset : offset + rng.choice((0, 1, 4))] = rng.choice(replacements)
    return bytes(data)


@pytest.mark.parametrize("name", sorted(path.name for path in FORMAT_DATA.iterdir()))
def test_read_corrupt_file_returns_profile_or_one_line_error(name, iteration_count=60):
    data, rng = read_fixture(name), random.Random(name)
    format = read_from_bytes(data).format
    for _ in range(iteration_count):
        try:
            profile = read_from_bytes(corrupt_bytes(data, rng), format, lines=rng.random() < 0.3)
            for output_format in ("callgrind", "pprof", "speedscope", "folded"):
                write_to_bytes(profile, output_format)
        except (InputError, UnsupportedError) as error:
            assert "\n" not in str(error)
