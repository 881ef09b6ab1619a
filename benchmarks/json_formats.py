"""Time `prof-top` on a 200 MB .cpuprofile and on 500 MB of trace events, and report its memory.

usage: python -m benchmarks.json_formats DIRECTORY [PEER...]

The inputs are generated from a fixed seed in DIRECTORY, and reused if they exist. Each PEER is a
shell command that reads the file `$IN`, such as:

    'profiler-cli load $IN && profiler-cli thread functions && profiler-cli stop'
"""

import json
import random
import shlex
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TextIO

from benchmarks.timing import time_command

PROF_TOP = Path(__file__).parents[1] / "bin" / "prof-top"
TIMEOUT_SECONDS = 300
FUNCTION_COUNT = 20_000
NODE_COUNT = 800_000
SAMPLE_COUNT = 4_000_000
TRACE_BYTES = 500_000_000


def write_cpuprofile(out: TextIO) -> None:
    """Write a random call tree and its samples, to `out`."""
    rng = random.Random(0)
    children: list[list[int]] = [[] for _ in range(NODE_COUNT + 1)]
    for node_id in range(2, NODE_COUNT + 1):
        children[rng.randint(max(1, node_id // 3), node_id - 1)].append(node_id)
    out.write('{"nodes":[')
    for node_id in range(1, NODE_COUNT + 1):
        function = rng.randrange(FUNCTION_COUNT)
        call_frame = {
            "functionName": f"function{function}" if node_id > 1 else "(root)",
            "scriptId": str(function % 100),
            "url": f"file:///srv/app/src/module{function % 100}.js" if node_id > 1 else "",
            "lineNumber": function,
            "columnNumber": 4,
        }
        node = {"id": node_id, "callFrame": call_frame, "hitCount": 5}
        text = json.dumps({**node, "children": children[node_id]}, separators=(",", ":"))
        out.write(text if node_id == 1 else f",{text}")
    deltas = rng.choices(range(1000, 1200), k=SAMPLE_COUNT)
    members = {
        "startTime": 0,
        "endTime": sum(deltas) + 1000,
        "samples": rng.choices(range(2, NODE_COUNT + 1), k=SAMPLE_COUNT),
        "timeDeltas": deltas,
    }
    out.write("]," + json.dumps(members, separators=(",", ":"))[1:])


def iterate_span_events(
    rng: random.Random, tid: int, start: int, duration: int, name_id: int
) -> Iterator[str]:
    """Yield the events of a span of `tid` and its descendants, children first."""
    if duration > 20:
        for offset in (1, duration // 2 + 1):
            child_id = (name_id * 3 + rng.randrange(2)) % 1000
            yield from iterate_span_events(rng, tid, start + offset, duration // 2 - 2, child_id)
    yield (
        f'{{"args":{{"src_file":"src/module{name_id % 100}.cc","src_line":{name_id}}},'
        f'"cat":"toplevel","dur":{duration},"name":"Task{name_id}","ph":"X","pid":100,'
        f'"tid":{tid},"ts":{start}}}'
    )


def write_trace(out: TextIO) -> None:
    """Write `TRACE_BYTES` of nested spans on eight threads to `out`."""
    rng, start = random.Random(0), 4_000_000_000
    out.write('{"traceEvents":[{"ph":"M","name":"process_name","pid":100,"args":{"name":"app"}}')
    byte_count = 0
    while byte_count < TRACE_BYTES:
        events = iterate_span_events(rng, 100 + rng.randrange(8), start, 4000, rng.randrange(50))
        byte_count += out.write(",\n" + ",\n".join(events))
        start += 5000
    out.write("]}")


def generate_input(path: Path, write: Callable[[TextIO], None]) -> None:
    """Create `path` with the function `write`."""
    with path.open("w") as out:
        write(out)


def main() -> None:
    """Generate the missing inputs, and print the time and peak memory for each."""
    directory = Path(sys.argv[1])
    for name, write in (("large.cpuprofile", write_cpuprofile), ("large.json", write_trace)):
        if not (directory / name).exists():
            # A child inherits its parent's peak memory, so this process must stay small.
            with ProcessPoolExecutor(1) as executor:
                executor.submit(generate_input, directory / name, write).result()
        command = shlex.join([sys.executable, str(PROF_TOP), name])
        timing = time_command(command, directory, TIMEOUT_SECONDS)
        if timing is None or timing.timed_out:
            sys.exit(f"prof-top failed on {directory / name}")
        print(f"{name}: {timing.format_usage()}")
        for peer in sys.argv[2:]:
            peer_timing = time_command(f"IN={name}; {peer}", directory, TIMEOUT_SECONDS)
            if peer_timing is None:
                print(f"  {peer}: failed")
                continue
            bound = "over " if peer_timing.timed_out else ""
            ratio = peer_timing.seconds / timing.seconds
            print(f"  {peer}: {bound}{peer_timing.seconds:.1f} s, {bound}{ratio:.2f}×")


if __name__ == "__main__":
    main()
