"""Shell completion, tested by pressing Tab in real shells."""

import os
import pty
import re
import subprocess

import pytest

from tests.helpers.commands import require_programs, run_command

CASES = {
    "prof2dot --node-t": "prof2dot --node-thres",
    "prof-chart --kind timel": "prof-chart --kind timeline",
    "prof-convert --to speeds": "prof-convert --to speedscope",
    "prof-top -f callg": "prof-top -f callgrind",
    "flamegraph capt": "flamegraph capture.data",
    "flamegraph --reverse capture.data --inv": "flamegraph --reverse capture.data --inverted",
    "prof-diff capture.data capt": "prof-diff capture.data capture.data",
    "prof-fold -o capt": "prof-fold -o capture.data",
    "prof-convert --out-dir s": "prof-convert --out-dir site",
    "prof-record --wa": "prof-record --wall",
    "proftools cha": "proftools chart",
    "proftools top --desc": "proftools top --descendants",
    "proftools top capt": "proftools top capture.data",
    "proftools compl": "proftools completion",
    "proftools completion z": "proftools completion zsh",
}
SHELL_SETUPS = {
    "bash": (["--norc", "--noprofile", "-i"], ""),
    "zsh": (["-f", "-i"], "bindkey -e; autoload compinit; compinit -u -D; "),
}


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "capture.data").touch()
    (tmp_path / "site").mkdir()
    (tmp_path / "summary.txt").touch()
    return tmp_path


def install_completion(shell, directory):
    (directory / "hook").write_bytes(run_command("proftools", "completion", shell).stdout)
    return {"PATH": os.environ["PATH"], "HOME": str(directory / "site"), "TERM": "dumb"}


@pytest.mark.parametrize("shell", SHELL_SETUPS)
def test_completion_tab_key_completes_line(shell, directory):
    flags, setup = SHELL_SETUPS[shell]
    primary, secondary = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), secondary)
    argv, environment = [require_programs(shell), *flags], install_completion(shell, directory)

    def enter_line(keys):
        """Type `keys`, and wait for the next prompt, before which line editing is off."""
        os.write(primary, keys.encode() + b"\n")
        output = b""
        while not re.search(rb"\n.*ready>", output, re.S):
            output += os.read(primary, 1 << 16)

    with subprocess.Popen(
        argv, cwd=directory, env=environment, start_new_session=True, **streams
    ) as process:
        os.close(secondary)
        try:
            enter_line(f"{setup}eval \"$(< hook)\"; PS1=rea'dy>'")
            for typed in CASES:
                # Ctrl-A goes to the line's start.
                enter_line(f"{typed}\t\x01echo >> lines ")
        finally:
            process.kill()
            os.close(primary)
    lines = [line.rstrip("/") for line in (directory / "lines").read_text().splitlines()]
    assert lines == list(CASES.values())


def test_completion_fish_offers_same_candidates(directory):
    script = "source ./hook; for line in $argv; complete -C $line | head -n 1; echo .; end"
    argv = [require_programs("fish"), "--no-config", "-c", script, *CASES]
    output = subprocess.check_output(
        argv, cwd=directory, env=install_completion("fish", directory), text=True
    )
    candidates = [
        candidate.partition("\t")[0].strip("/\n") for candidate in output.split(".\n")[:-1]
    ]
    assert candidates == [line.split()[-1] for line in CASES.values()]
