"""Time the conversion of ten million heaptrack allocations to folded stacks.

Run it with `python -m benchmarks.heaptrack DIRECTORY`. The recording is kept in DIRECTORY.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent


def measure_command(command: list[str | Path]) -> str:
    """Run `command`, and describe its elapsed time, CPU time and peak memory."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - start
    if status:
        raise SystemExit(f"{command[0]} ended with wait status {status}")
    cpu_time = usage.ru_utime + usage.ru_stime
    return f"{elapsed:.2f} s elapsed, {cpu_time:.2f} s of CPU, {usage.ru_maxrss >> 10} MiB"


def main() -> None:
    """Record the workload if necessary, then time both converters."""
    directory = Path(sys.argv[1])
    program, recording = directory / "allocations", directory / "allocations.heaptrack.zst"
    if not recording.exists():
        source = _ROOT / "benchmarks" / "programs" / "allocations.cpp"
        subprocess.run(["c++", "-std=c++17", "-g", "-O0", source, "-o", program], check=True)
        subprocess.run(["heaptrack", "-o", recording.with_suffix(""), program], check=True)
    peer_flags = ["-p0", "-a0", "-T0", "-F", str(directory / "peer.folded")]
    print("heaptrack_print:", measure_command(["heaptrack_print", "-f", recording, *peer_flags]))
    prof_fold = [sys.executable, str(_ROOT / "bin" / "prof-fold"), "--event", "allocations"]
    print("prof-fold:      ", measure_command([*prof_fold, recording]))


if __name__ == "__main__":
    main()
