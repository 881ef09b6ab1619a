"""Reading randomly corrupted JFR and `profiling.sampling` files."""

import random

import pytest

from proftools.errors import InputError
from tests.fuzz.test_format_fixtures import corrupt_bytes
from tests.helpers.commands import DATA, read_from_bytes, write_to_bytes
from tests.helpers.jfr_builder import ChunkBuilder


def build_jfr():
    builder = ChunkBuilder()
    builder.add_setting("jdk.ExecutionSample", "period", "10 ms")
    builder.add_event("jdk.ThreadStart", thread=2, parentThread=1)
    builder.add_event("jdk.ExecutionSample", "main;parse", state="STATE_RUNNABLE")
    builder.add_event("profiler.WallClockSample", "main", state="STATE_SLEEPING", samples=3)
    builder.add_event("jdk.ObjectAllocationSample", "main;load", weight=100)
    return builder.build()


INPUTS = {
    "jfr": build_jfr(),
    "python-sampling": (DATA / "python-sampling" / "threads.sampling.bin").read_bytes(),
}


@pytest.mark.parametrize("format", INPUTS)
def test_read_corrupt_file_returns_profile_or_one_line_error(format, iteration_count=300):
    rng = random.Random(format)
    for _ in range(iteration_count):
        data = bytearray(INPUTS[format])
        # Most edits keep the size, because both formats check it first.
        for _ in range(rng.randrange(1, 3)):
            data[rng.randrange(len(data))] = rng.choice(
                (0, 255, rng.randrange(256), rng.choice(data))
            )
        if rng.random() < 0.1:
            data = corrupt_bytes(data, rng)
        try:
            write_to_bytes(read_from_bytes(bytes(data), format, lines=True), "pprof")
        except InputError as error:
            assert "\n" not in str(error)
