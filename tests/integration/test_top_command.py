"""prof-top on a terminal, and its agreement with perf report."""

import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
from collections import Counter
from contextlib import suppress

import pytest

from proftools.writers.common.text import measure_terminal_width
from tests.helpers.commands import (
    ROOT,
    build_command,
    record_once,
    record_with_perf,
    require_programs,
    run_command,
    run_top_json,
)


def run_top_on_terminal(*args, **environment):
    """Return the output of prof-top with `args` on a terminal of 80 columns and 24 rows."""
    primary, secondary = pty.openpty()
    fcntl.ioctl(secondary, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    plain = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "COLUMNS")}
    environment = {**plain, "TERM": "xterm", **environment}
    with subprocess.Popen(
        build_command("prof-top", *args), stdout=secondary, env=environment
    ) as process:
        os.close(secondary)
        output = b""
        with suppress(OSError):
            while data := os.read(primary, 1 << 16):
                output += data
    os.close(primary)
    assert process.returncode == 0
    return output.decode().replace("\r\n", "\n")


def test_top_terminal_output_fits_screen_and_escapes_names(tmp_path):
    path = tmp_path / "\x1b]0;x.folded"
    path.write_text("".join(f"m;\x1b[2J{'函数' * 40}{number} 1\n" for number in range(50)))
    colored, plain = run_top_on_terminal(path), run_top_on_terminal(path, NO_COLOR="1")
    assert "\x1b" not in plain + run_command("prof-top", path).stdout.decode()
    assert re.sub("\x1b\\[\\d+m", "", colored) == plain != colored
    assert len(plain.splitlines()) < 24
    assert max(map(measure_terminal_width, plain.splitlines())) <= 80
    assert "33 more rows" in plain
    assert len(run_top_on_terminal(path, "--all").splitlines()) > 51


@pytest.fixture
def recording(request):
    return record_once(request, record_app)


def record_app(directory):
    shutil.copy(ROOT / "examples" / "app.c", directory)
    build = [require_programs("gcc", "perf", "addr2line"), "-g", "-O0", "app.c", "-o", "app"]
    subprocess.run(build, cwd=directory, check=True)
    record_with_perf(directory, "-e", "cpu-clock:u", "-c", "500000", "-g", "./app", "10")
    (directory / "perf.txt").write_bytes(subprocess.check_output(["perf", "script"], cwd=directory))
    return directory


def run_perf_report(directory, *args):
    argv = ["perf", "report", "--stdio", "--no-inline", *args]
    return subprocess.check_output(argv, cwd=directory, text=True, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("capture", ["perf.data", "perf.txt"])
def test_callers_recording_matches_perf_report(recording, capture):
    options = "--no-children", "-s", "sym", "-S", "checksum", "-g", "folded,0,callee,count"
    expected = Counter()
    for count, caller in re.findall(
        r"(?m)^(\d+) checksum;(\w+)", run_perf_report(recording, *options)
    ):
        expected[caller] += int(count) * 500_000
    rows = run_top_json(recording / capture, "--callers", "checksum")["callers"]
    assert {row["name"]: row["self"] for row in rows[1:]} == expected
    assert expected.keys() >= {"parse_line", "render"}


@pytest.mark.parametrize("capture", ["perf.data", "perf.txt"])
def test_lines_recording_matches_perf_report(recording, capture):
    report = run_perf_report(
        recording, "--no-children", "-g", "none", "-d", "app", "-F", "period,srcline"
    )
    expected = Counter()
    for period, line in re.findall(r"(?m)^ *(\d+) +app\.c:(\d+)", report):
        expected[int(line)] += int(period)
    rows = run_top_json(recording / capture, "--lines")["lines"]
    rows = {row["line"]: row for row in rows if (row["file"] or "").endswith("/app.c")}
    assert {line: row["self"] for line, row in rows.items() if row["self"]} == expected
    assert len(expected) > 5
    # A sample that is taken before a function has set up its frame pointer lacks its caller.
    samples = (recording / "perf.txt").read_text().split("\n\n")
    parse_sample_count = sum(
        bool(re.search(r"(?s) parse(_line)?\+.* main\+", sample)) for sample in samples
    )
    call = (recording / "app.c").read_text().split("\n").index("        parse();") + 1
    assert rows[call]["total"] == parse_sample_count * 500_000


def test_annotate_recording_shows_function_and_instructions(recording):
    require_programs("objdump")
    top = run_top_json(recording / "perf.data", "--annotate", "parse_line", "--asm")
    source, code = top["source"], top["instructions"]
    assert (source[0]["text"], source[-1]["text"]) == ("long parse_line(const char *line) {", "}")
    (row,) = (
        f for f in run_top_json(recording / "perf.data")["functions"] if f["name"] == "parse_line"
    )
    for rows in (source, code):
        assert [sum(r[key] for r in rows) for key in ("self", "total")] == [
            row["self"],
            row["total"],
        ]
    (call,) = (row for row in code if "<checksum>" in row["text"])
    assert call["total"] > call["self"]
    text = run_command(
        "prof-top", recording / "perf.data", "--annotate", "parse_line", "--asm"
    ).stdout
    assert re.search(rb"% +\d+ +return value \+ checksum", text)
    assert re.search(rb"% .*call.*<checksum>", text)


def test_annotate_fifo_source_is_not_read(tmp_path):
    text = f"app 1 1.000000: 1 cpu-clock:\n\t{1:16x} f (/no/app)\n  {tmp_path}/a.c:2\n\n".encode()
    os.mkfifo(tmp_path / "a.c")
    result = run_command("prof-top", "--annotate", "f", stdin=text)
    assert b"--source-dir" in result.stderr
    assert re.search(rb"100.00% +2\n", result.stdout)
    (tmp_path / "moved").mkdir()
    (tmp_path / "moved" / "a.c").write_text("int f() {\n\tspin();\x1b\n}\nint g() {}\n")
    result = run_command(
        "prof-top", "--annotate", "f", "--source-dir", tmp_path / "moved", stdin=text
    )
    assert [line.split()[-1] for line in result.stdout.split(b"\n")[3:-1]] == [
        b"{",
        rb"spin();\x1b",
        b"}",
    ]
