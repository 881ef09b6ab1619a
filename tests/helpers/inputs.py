"""Small valid inputs, and invalid ones with the cause that their error message names."""

import gzip
import random

from tests.helpers.commands import DATA

GPROF_TEXT, PERF_TEXT = DATA / "text" / "gprof_cycle.gprof.txt", DATA / "text" / "crlf.perf.txt"


INVALID_INPUTS = {
    "empty": (b"", "is empty"),
    "blank": (b"\r\n\n  \n", "is empty"),
    "random": (random.Random(1).randbytes(20_000), "not a profile"),
    "prose": (b"Dear all,\nthe build is slow; see below.\n", "not a profile"),
    "perf report": (
        b"# Samples: 1K of event 'cycles'\n#\n# Overhead  Command\n  50.0%  app\n",
        "--sort symbol",
    ),
    "perf stat": (
        b"\n Performance counter stats for 'ls':\n\n  0.61 msec task-clock\n",
        "perf record -g",
    ),
    "executable": (b"\x7fELF\2\1\1" + bytes(100), "gmon.out"),
    "image": (b'<?xml version="1.0"?>\n<svg/>', "image"),
    "corrupt gzip": (gzip.compress(b"a;b 1\n")[:10] + b"\xff" * 50, "cannot be read"),
}
