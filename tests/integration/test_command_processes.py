"""Behavior of the commands that shows only in a separate process: imports, pipes and devices."""

import os
import subprocess
import sys

import pytest

from proftools.cli.registry import COMMANDS
from tests.helpers.commands import (
    ROOT,
    build_command,
    run_command,
    run_expecting_error,
    skip_or_fail,
)
from tests.helpers.inputs import GPROF_TEXT, PERF_TEXT

STDOUT_ARGUMENTS = {
    "prof2dot": [],
    "prof-fold": [],
    "flamegraph": [],
    "prof-top": [],
    "prof-diff": [PERF_TEXT],
    "prof-chart": [],
    "prof-convert": ["--to=html"],
}


@pytest.mark.parametrize("name", STDOUT_ARGUMENTS)
def test_command_closed_stdout_exits_0_silently(name):
    read_end, write_end = os.pipe()
    os.close(read_end)
    argv = build_command(name, "-q", PERF_TEXT, *STDOUT_ARGUMENTS[name])
    with open(write_end, "wb") as out:
        result = subprocess.run(argv, stdout=out, stderr=subprocess.PIPE)
    assert (result.stderr, result.returncode) == (b"", 0)


@pytest.mark.parametrize("name", STDOUT_ARGUMENTS)
def test_command_full_device_exits_1(name):
    if not os.path.exists("/dev/full"):
        skip_or_fail("there is no /dev/full")
    assert "No space left" in run_expecting_error(
        name, PERF_TEXT, *STDOUT_ARGUMENTS[name], "-o", "/dev/full"
    )
    with open("/dev/full", "wb") as full:
        argv = build_command(name, "-q", PERF_TEXT, *STDOUT_ARGUMENTS[name])
        result = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)


LARGE_FOLDED_TEXT = "".join(f"main;function_{i} {i + 1}\n" for i in range(60_000)).encode()


def test_fold_pipe_closed_midway_exits_0_silently(tmp_path):
    (tmp_path / "many").write_bytes(LARGE_FOLDED_TEXT)
    argv = build_command("prof-fold", tmp_path / "many")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("subcommand", "path", "unused_modules"),
    [
        ("dot", GPROF_TEXT, {"numpy", "matplotlib", "elftools", "tqdm"}),
        ("top", GPROF_TEXT, {"numpy"}),
        ("fold", PERF_TEXT, {"networkx", "matplotlib", "elftools", "tqdm"}),
        ("flame", PERF_TEXT, {"networkx", "matplotlib", "elftools", "tqdm"}),
    ],
)
def test_command_small_input_skips_unused_libraries(subcommand, path, unused_modules):
    code = (
        "import sys; from proftools.cli.main import run_command; "
        "assert run_command(sys.argv[1], ['-q', sys.argv[2]]) == 0; "
        "print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, subcommand, path], capture_output=True, cwd=ROOT, check=True
    )
    assert unused_modules.isdisjoint(result.stderr.decode().split())


@pytest.mark.parametrize("subcommand", COMMANDS)
def test_help_ends_with_examples(subcommand):
    name = COMMANDS[subcommand].name
    text = run_command(name, "--help").stdout.decode()
    assert run_command("proftools", subcommand, "--help").stdout.decode() == text
    assert name in text.rpartition("\nexamples:\n")[2]


def test_notes_with_closed_stderr_stay_out_of_stdout():
    argv = ["sh", "-c", '"$@" 2>&-', "sh", *build_command("prof-fold", PERF_TEXT)]
    assert subprocess.check_output(argv) == run_command("prof-fold", PERF_TEXT).stdout
