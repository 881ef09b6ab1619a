"""Measure the error rates of `prof-diff --fail-over 5` on real programs, with 10 runs per side.

Run `python -m benchmarks.regression_gate --comparisons 20`. It needs g++. Each program is compared
with itself, and with a build that does 10% more work in one function. The targets for 20
comparisons are at most 1 false failure, and at least 18 regressions caught with that function
first.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from multiprocessing import Process
from pathlib import Path
from typing import NamedTuple

_SOURCE_DIRECTORY = Path(__file__).parent / "programs"
_REGRESSION_PERCENT = 10
_OUTCOME_BY_STATUS = {0: "pass", 3: "regression", 4: "inconclusive"}


class Workload(NamedTuple):
    """A program in `_SOURCE_DIRECTORY`."""

    name: str
    round_count: int
    """Its argument, for about 0.15 s of CPU time."""
    regressed_function: str


WORKLOADS = (Workload("arithmetic", 8, "mix_bits"), Workload("memory", 4, "probe_index"))


def build_executable(workload: Workload, extra_percent: int, directory: Path) -> Path:
    """Compile `workload` with `extra_percent` more work, and return the executable."""
    path = directory / str(extra_percent) / workload.name
    path.parent.mkdir(exist_ok=True)
    source = _SOURCE_DIRECTORY / f"{workload.name}.cpp"
    subprocess.run(
        ["g++", "-O2", f"-DEXTRA_PERCENT={extra_percent}", source, "-o", path], check=True
    )
    return path


def generate_load() -> None:
    """Copy memory on one core half of the time, in intervals of up to 3 s, until terminated."""
    generator, buffer = random.Random(1), bytearray(32 << 20)
    while True:
        deadline = time.monotonic() + generator.uniform(0, 3)
        while time.monotonic() < deadline:
            buffer = buffer.copy()
        time.sleep(generator.uniform(0, 3))


def run_comparison(workload: Workload, before: Path, after: Path, scale: int) -> str:
    """Gate `after` against `before`, print the verdict, and return the outcome."""
    argv = [sys.executable, "-m", "proftools", "diff", "--json", "--quiet", "--fail-over=5"]
    for side, path in (("before", before), ("after", after)):
        argv.append(f"--{side}-command='{path}' {workload.round_count * scale}")
    result = subprocess.run([*argv, "--repeat=10"], capture_output=True, text=True, check=False)
    print(result.stderr, end="", file=sys.stderr, flush=True)
    outcome = _OUTCOME_BY_STATUS.get(result.returncode, "error")
    if outcome == "regression" and before != after:
        first_name = json.loads(result.stdout)["functions"][0]["name"]
        if not first_name.startswith(workload.regressed_function):
            return "regression with another function first"
    return outcome


def main() -> None:
    """Run the comparisons, and print the count of each outcome."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=20, help="per program and build")
    parser.add_argument("--scale", type=int, default=1, help="multiply the length of a run")
    parser.add_argument("--no-load", action="store_true", help="start no competing process")
    args = parser.parse_args()
    outcomes: dict[str, Counter[str]] = {}
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cases = []
        for workload in WORKLOADS:
            baseline = build_executable(workload, 0, directory)
            regressed = build_executable(workload, _REGRESSION_PERCENT, directory)
            cases.append((f"{workload.name}, identical", workload, baseline, baseline))
            cases.append((f"{workload.name}, 10% more work", workload, baseline, regressed))
        if not args.no_load:
            load_process = Process(target=generate_load)
            load_process.start()
            cleanup.callback(load_process.terminate)
        for _ in range(args.comparisons):
            for label, workload, before, after in cases:
                outcome = run_comparison(workload, before, after, args.scale)
                outcomes.setdefault(label, Counter())[outcome] += 1
                print(f"{label}: {outcome}", file=sys.stderr, flush=True)
    for label, counts in outcomes.items():
        print(f"{label}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))


if __name__ == "__main__":
    main()
