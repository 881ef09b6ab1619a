"""Input errors, limits, thresholds and output files, which all commands handle alike."""

import gzip
import os

import pytest

from proftools import limits
from proftools.errors import InputError
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    run_command,
    run_expecting_error,
)
from tests.helpers.inputs import GPROF_TEXT, INVALID_INPUTS, PERF_TEXT

SINGLE_INPUT_COMMANDS = ["prof2dot", "prof-fold", "flamegraph", "prof-top"]
LARGE_FOLDED_TEXT = "".join(f"main;function_{i} {i + 1}\n" for i in range(60_000)).encode()


@pytest.mark.parametrize("name", SINGLE_INPUT_COMMANDS)
@pytest.mark.parametrize("kind", INVALID_INPUTS)
def test_command_invalid_stdin_prints_one_line(name, kind):
    data, cause = INVALID_INPUTS[kind]
    message = run_expecting_error(name, stdin=data)
    assert message.startswith(f"{name}: standard input ")
    assert cause in message


def test_command_invalid_path_or_flag_prints_one_line(tmp_path):
    assert "No such file" in run_expecting_error("prof-top", tmp_path / "none")
    assert "is a directory" in run_expecting_error("prof-top", tmp_path)
    assert "--help" in run_expecting_error("prof2dot", "-n", "101", status=2)
    assert "\\x1b" in run_expecting_error("prof-top", "\x1b[2J")


def test_read_truncated_gzip_returns_partial_profile():
    compressed = gzip.compress(LARGE_FOLDED_TEXT)
    profile = read_from_bytes(compressed[: len(compressed) // 2])
    assert len(get_folded_stacks(profile)) > 25_000
    assert any("compressed data is truncated" in note for note in profile.notes)


def test_read_input_over_limit_raises(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 2 is longer"):
        read_from_bytes(b"a;b 1\n" + b"x" * (4 << 20))
    monkeypatch.setattr(limits, "MAX_BUFFERED_INPUT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="larger than"):
        read_from_bytes(gzip.compress(GPROF_TEXT.read_bytes() + b"\n" * (4 << 20)))
    compressed = b"a;b 1\n"
    for _ in range(limits.MAX_NESTED_ENCODINGS + 1):
        compressed = gzip.compress(compressed)
    with pytest.raises(InputError, match="compressed more than"):
        read_from_bytes(compressed)


@pytest.mark.parametrize("name", SINGLE_INPUT_COMMANDS)
def test_output_file_is_replaced_only_on_success(name, tmp_path):
    target, link = tmp_path / "out", tmp_path / "link"
    target.write_bytes(b"a;b 1\n")
    target.chmod(0o640)
    link.symlink_to(target)
    run_expecting_error(name, "-o", link, stdin=b"")
    assert "also an input" in run_expecting_error(name, target, "-o", link, status=2)
    assert target.read_bytes() == b"a;b 1\n"
    target.write_bytes(b"earlier output\n")
    run_command(name, PERF_TEXT, "-o", link)
    assert b"add_tax" in target.read_bytes()
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link", "out"]


@pytest.mark.parametrize("name", SINGLE_INPUT_COMMANDS)
@pytest.mark.parametrize(
    ("path", "omitted_name"), [(GPROF_TEXT, b"maybe_log"), (PERF_TEXT, b"print_bill")]
)
def test_node_threshold_applies_to_every_output(name, path, omitted_name):
    assert omitted_name in run_command(name, path).stdout
    assert omitted_name not in run_command(name, "-n", "35", path).stdout


def test_fold_several_inputs_are_summed():
    assert (
        b"print_bill 2000000\n"
        in run_command("prof-fold", PERF_TEXT, "-", stdin=PERF_TEXT.read_bytes()).stdout
    )
