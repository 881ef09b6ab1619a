"""Time proftools beside each peer on PATH, and print a Markdown table."""

import argparse
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import BenchmarkInput, iterate_inputs
from benchmarks.jobs import HEADLINE_PATTERN, JOBS_BY_SUFFIX, Job
from benchmarks.timing import Timing, time_command, time_interleaved

_READ_ONLY_COMMAND = 'find -L "$IN" -type f -exec cat {} +'


def _get_peer_name(command: str) -> str:
    """Return the names of the programs in the shell pipeline `command`."""
    command = re.sub(r"^\w+=\S+ |^for .*; do ", "", command)
    if imported := re.fullmatch(r"python -c '(.*)'", command):
        return imported[1]
    stages = (
        re.match(r"perf \w+(?: --no-inline)?|go tool \w+|\S+", stage)
        for stage in command.split(" | ")
    )
    return " + ".join(stage[0] for stage in stages if stage).replace("$IN", "the program alone")


def _format_peer_timing(command: str, peer_timing: Timing | None, job_timing: Timing) -> str:
    if not peer_timing:
        return f"{_get_peer_name(command)} failed or is missing"
    ratio = f"{peer_timing.seconds / job_timing.seconds:.2f}×"
    if peer_timing.timed_out:
        return f"{_get_peer_name(command)} over {peer_timing.seconds:g} s, over {ratio}"
    return (
        f"{_get_peer_name(command)} {peer_timing.seconds:.2f}, {ratio}, {peer_timing.megabytes:.0f}"
    )


def _measure_row(command: str, peers: list[str], args: argparse.Namespace) -> list[str]:
    """Time `command` and `peers`, and return the table cells from the Seconds column on."""
    time_command(_READ_ONLY_COMMAND, args.directory, args.limit)  # Warm the page cache.
    commands = [command, _READ_ONLY_COMMAND, *peers]
    job_timing, read_timing, *peer_timings = time_interleaved(
        commands, args.directory, args.runs, args.limit
    )
    if not job_timing or job_timing.timed_out:
        return [f"over {args.limit:g} s" if job_timing else "failed", "", "", "", ""]
    peer_cells = (
        _format_peer_timing(peer, timing, job_timing)
        for peer, timing in zip(peers, peer_timings, strict=True)
    )
    values = (
        f"{job_timing.seconds:.2f} {job_timing.cpu_seconds:.2f} {job_timing.megabytes:.0f}".split()
    )
    return [
        *values,
        f"{read_timing.seconds:.3f}" if read_timing else "failed",
        "; ".join(peer_cells),
    ]


def _iterate_rows(directory: Path) -> Iterator[tuple[Job, str, str, BenchmarkInput]]:
    for suffix, jobs in JOBS_BY_SUFFIX.items():
        for source in iterate_inputs(suffix, directory):
            for job in jobs:
                yield from (
                    (job, input_mode, command, source)
                    for input_mode, command in job.iterate_commands()
                )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "directory",
        type=lambda name: Path(name).resolve(),
        help="the directory of the workloads; see docs/performance.md",
    )
    add(
        "--only",
        default="",
        metavar="REGEX",
        help="select the rows whose 'JOB, MODE, INPUT' matches",
    )
    add("--headline", action="store_true", help="select the rows that have a target")
    add("--list", action="store_true", help="list the rows without timing them")
    add("--skip-peers", default="$^", metavar="REGEX", help="omit the matching peers")
    add("--runs", type=int, default=3, help="the number of runs (default: 3)")
    add(
        "--limit",
        type=float,
        default=30,
        metavar="SECONDS",
        help="the timeout of each command (default: 30)",
    )
    args = parser.parse_args()
    if not args.list:
        print(
            "| Job | Mode | Input | Seconds | CPU | MB | cat | Peers: seconds, ratio to ours, MB |"
        )
        print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for job, input_mode, command, source in _iterate_rows(args.directory):
            row = f"{job.name}, {input_mode}, {source.name}"
            if not re.search(args.only, row) or (
                args.headline and not re.search(HEADLINE_PATTERN, row)
            ):
                continue
            if args.list:
                print(row)
                continue
            path = source.prepare_file(Path(temporary_directory))
            os.environ.update(IN=str(path), PROGRAM=str(source.executable), OUT=temporary_directory)
            peers = [peer for peer in job.peers if not re.search(args.skip_peers, peer)]
            cells = [job.name, input_mode, source.name, *_measure_row(command, peers, args)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
