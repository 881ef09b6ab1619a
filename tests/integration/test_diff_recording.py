"""prof-diff with --before-command and --after-command."""

import json
import shlex
import subprocess
import sys

from tests.helpers.commands import build_command

SCRIPT = """
import sys, time
print("output", sys.argv[1])
while time.process_time() < float(sys.argv[2]): pass
"""


def build_side_command(label, seconds):
    return shlex.join([sys.executable, "-ISc", SCRIPT, label, str(seconds)])


def run_prof_diff(directory, before, after, *flags):
    argv = build_command("prof-diff", "--before-command", before, "--after-command", after, *flags)
    return subprocess.run(argv, cwd=directory, capture_output=True, text=True, timeout=120)


def test_commands_alternate_and_kept_captures_give_same_result(tmp_path):
    commands = build_side_command("$old", 0.05), build_side_command("a;b", 0.3)
    flags = "--json", "--fail-over=50"
    result = run_prof_diff(tmp_path, *commands, "--repeat=4", "--keep-captures=runs", *flags)
    assert result.returncode == 3, result.stderr
    labels = [line.split()[1] for line in result.stderr.splitlines() if line.startswith("output")]
    assert labels == ["$old", "a;b", "a;b", "$old"] * 2
    arguments = []
    for side in ("before", "after"):
        arguments += [f"--{side}", *(f"runs/{side}-{number}.syscap" for number in range(1, 5))]
    argv = build_command("prof-diff", *arguments, "--paired", *flags)
    repeated = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert json.loads(repeated.stdout) == json.loads(result.stdout)
    refused = run_prof_diff(tmp_path, *commands, "--keep-captures=runs")
    assert refused.returncode == 1 and "already contains before-1.syscap" in refused.stderr


def test_failing_command_ends_comparison_with_its_error(tmp_path):
    failing = "sh -c 'echo missing input >&2; exit 3'"
    result = run_prof_diff(tmp_path, build_side_command("old", 0.05), failing, "--fail-over=5")
    assert (result.returncode, result.stdout) == (1, "")
    assert "missing input\n" in result.stderr
    assert "--after-command (sh) exited with status 3 in run 1 of 10" in result.stderr
