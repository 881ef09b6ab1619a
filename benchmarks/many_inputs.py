"""Time the jobs whose cost depends on a count: merging many files, and reporting many events.

usage: python -m benchmarks.many_inputs [PERF_TEXT]

PERF_TEXT is the output of `perf script`. Its first 60,000 samples are split into the files to
merge; without it, only the reports are timed.
"""

import random
import sys
import tempfile
from itertools import batched, groupby, islice
from pathlib import Path

from benchmarks.timing import time_command

_FILE_COUNT = 2000
_SAMPLES_PER_FILE = 30
_EVENT_COUNT = 1000
_SAMPLES_PER_EVENT = 20
_TIMEOUT_SECONDS = 300


def split_samples(source: Path, directory: Path, file_count: int) -> None:
    """Write the first samples of the perf text `source` to `file_count` files in `directory`."""
    directory.mkdir()
    with source.open("rb") as lines:
        samples = (b"".join(run) for is_blank, run in groupby(lines, bytes.isspace) if not is_blank)
        parts = islice(batched(samples, _SAMPLES_PER_FILE, strict=False), file_count)
        for index, part in enumerate(parts):
            (directory / f"{index}.txt").write_bytes(b"\n".join(part) + b"\n")


def write_events(path: Path, event_count: int) -> None:
    """Write perf text to `path` in which each of `event_count` events has its own functions."""
    rng = random.Random(0)
    with path.open("w") as out:
        for leaf in range(event_count * _SAMPLES_PER_EVENT):
            event = leaf // _SAMPLES_PER_EVENT
            caller = event * _SAMPLES_PER_EVENT + rng.randrange(_SAMPLES_PER_EVENT)
            out.write(f"app 12 [000] {leaf}.000001: 1 sys:event{event}:\n")
            for function in (leaf, caller, rng.randrange(5)):
                out.write(f"\t  4{function:05x} f{function}+0x1 (/app)\n")
            out.write("\t  400000 main+0x1 (/app)\n\n")


def print_timing(title: str, command: str, directory: Path) -> None:
    """Run `command` in `directory`, and print its time and peak memory after `title`."""
    timing = time_command(command, directory, _TIMEOUT_SECONDS)
    if timing is None or timing.timed_out:
        sys.exit(f"{command} failed or timed out")
    print(f"{title}: {timing.format_usage()}")


def main() -> None:
    """Time each job at a tenth of its size, and at its full size."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for count in (_FILE_COUNT // 10, _FILE_COUNT) if sys.argv[1:] else ():
            split_samples(Path(sys.argv[1]), directory / str(count), count)
            command = f"prof-convert {count} --merge -o sum.pb.gz"
            print_timing(f"{count:,} files to one sum", command, directory)
        for count in (_EVENT_COUNT // 10, _EVENT_COUNT):
            write_events(directory / "events.txt", count)
            command = "prof-convert events.txt -o report.html"
            print_timing(f"{count:,} events to HTML", command, directory)


if __name__ == "__main__":
    main()
