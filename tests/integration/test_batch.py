"""Batch conversion with external programs, terminals and killed processes."""

import json
import os
import pty
import signal
import stat
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest

from proftools import batch
from proftools.analysis.filters import Filters
from proftools.errors import OutputError
from proftools.graph.thresholds import Thresholds
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.writers.dot import render
from proftools.writers.registry import list_output_formats
from tests.helpers.batch_files import (
    STACKS,
    SYSCAP,
    build_tar,
    build_zip,
    convert_to_site,
    get_statuses,
    list_outputs,
    write_files,
)
from tests.helpers.commands import (
    DATA,
    build_command,
    parse_folded,
    read_from_bytes,
    require_programs,
    run_command,
    run_expecting_error,
    write_to_bytes,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_convert_mixed_inputs_writes_every_format():
    write_files(
        {
            "in/deep/a.syscap": SYSCAP,
            "in/notes.txt": b"hello\n",
            "old.zip": build_zip({"b": STACKS}),
        }
    )
    names = list_output_formats()
    result = run_command(
        "prof-convert", "in", "old.zip", "--to", ",".join(names), "--out-dir", "site"
    )
    assert result.stderr.decode().endswith("2 converted, 1 skipped; see site/index.html\n")
    first, skipped, second = json.loads(Path("site/manifest.json").read_text())["inputs"]
    assert (list(first["outputs"]), first["total"], skipped["status"]) == (names, 178, "skipped")
    assert list_outputs() == sorted([*first["outputs"].values(), *second["outputs"].values()])
    assert {"in/deep/a.syscap.flame.svg", "old/b.chart.png", "old/b.folded"} < set(list_outputs())
    for name in ("dot", "graph", "folded", "pprof", "syscap"):
        single_output = run_command("prof-convert", "in/deep/a.syscap", "--to", name).stdout
        assert Path("site", first["outputs"][name]).read_bytes() == single_output, name
    flame_graph = run_command("flamegraph", "in/deep/a.syscap", "--title", "a.syscap").stdout
    assert Path("site", first["outputs"]["flame"]).read_bytes() == flame_graph
    assert stat.S_IMODE(os.stat("site/old/b.syscap").st_mode) == 0o600


def test_resident_dot_output_matches_separate_processes(monkeypatch):
    require_programs("dot")
    monkeypatch.setattr(render, "RESIDENT_TIMEOUT_SECONDS", 300)
    profiles = [
        read_from_bytes(SYSCAP),
        read_from_bytes('m;</svg> 2\nm;<g id="page0,1_x 1\n'),
        read_from_bytes(SYSCAP),
    ]
    dot = render.ResidentDot()
    try:
        svg_outputs = [dot.render_svg(write_to_bytes(profile, "dot")) for profile in profiles]
    finally:
        dot.close()
    assert svg_outputs == [write_to_bytes(profile, "graph") for profile in profiles]


def test_convert_gmon_finds_its_executable():
    Path("app.c").write_text("void work(void) {}\nint main(void) { work(); work(); }\n")
    subprocess.run([require_programs("gcc"), "-pg", "app.c", "-o", "app"], check=True)
    subprocess.run(["./app"], check=True)
    gmon, app = Path("gmon.out").read_bytes(), Path("app").read_bytes()
    other = (DATA / "syscap" / "bin" / "demo").read_bytes()
    write_files({"in/beside/gmon.out": gmon, "in/beside/app": app, "in/alone/gmon.out": gmon})
    write_files(
        {"in/far.tar": build_tar({"run/gmon.out": gmon, "run/other": other, "bin/app": app})}
    )
    summary = convert_to_site("in", "dot")
    assert [failure.input for failure in summary.failures] == ["in/alone/gmon.out"]
    assert list_outputs() == ["in/beside/gmon.out.dot", "in/far/run/gmon.out.dot"]
    assert ".proftools" not in Path("site/in/far/run/gmon.out.dot").read_text()
    assert not convert_to_site(
        "in", "dot", options=ReadOptions(symbol_dirs=("in/beside",))
    ).failures
    total, _ = batch.merge_inputs(["in/beside", "in/far.tar"], jobs=1)
    calls = zip(total.frames, total.body.function_call_counts, strict=True)
    assert [count for frame, count in calls if frame.name == "work"] == [4]


def test_convert_rerun_writes_only_missing_or_stale_outputs():
    write_files({f"in/{name}": STACKS for name in "abcd"})
    write_files({"n.tar": build_tar({"old": STACKS})})
    convert_to_site(["in", "n.tar"])
    untouched = os.stat("site/in/d.folded")
    write_files(
        {
            "in/a": b"main;other 9\n",
            "site/in/b.folded": b"",
            "n.tar": build_tar({"new": STACKS, "old": STACKS}),
        }
    )
    os.unlink("site/in/c.folded")
    summary = convert_to_site(["in", "n.tar"])
    assert [item.input for item in summary.select_outcomes("unchanged")] == ["in/d", "n.tar/old"]
    assert str(convert_to_site("in", "folded,dot")) == "4 converted"
    assert os.stat("site/in/d.folded").st_mtime_ns == untouched.st_mtime_ns
    assert str(convert_to_site("in", "dot")) == "4 unchanged"
    for change in ({"filters": Filters(hide="parse")}, {"thresholds": Thresholds(50)}):
        assert str(convert_to_site("in", **change)) == "4 converted"
        assert str(convert_to_site("in", **change)) == "4 unchanged"
    assert parse_folded(Path("site/in/d.folded").read_bytes()) == {"main;parse": 3, "main": 1}


@pytest.fixture
def blocked_run(tmp_path):
    """Provide a run that blocks in `dot` on its second capture, its worker's pid and its pty."""
    write_files({"in/a": STACKS, "in/b": b"main;stall 1\n", "in/c": STACKS})
    os.mkfifo("gate")
    script = (
        "#!/bin/sh\nwhile read -r line; do case $line in\n"
        f"*stall*) echo $PPID $$ > {tmp_path}/gate; read -r _ < {tmp_path}/gate;;\n"
        "'}') echo '</svg>';;\nesac; done\n"
    )
    write_files({"bin/dot": script.encode()})
    os.chmod("bin/dot", 0o755)
    argv = build_command("prof-convert", "in", "--to=graph", "--out-dir=site", "-j1")
    environment = {**os.environ, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    primary, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(argv, env=environment, stderr=terminal) as process:
        os.close(terminal)
        worker, dot = map(int, Path("gate").read_text().split())
        yield process, worker, primary
        process.kill()
        for pid in (dot, worker):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    os.close(primary)


def test_convert_killed_worker_fails_one_capture_and_shows_progress(blocked_run):
    process, worker, terminal = blocked_run
    time.sleep(1.1)  # The bar waits a second before it shows; a longer pause changes nothing.
    os.kill(worker, signal.SIGKILL)
    output = b""
    # A pty delivers its output in chunks, and signals the end with EIO.
    with suppress(OSError):
        while chunk := os.read(terminal, 1 << 16):
            output += chunk
    assert process.wait() == 1
    assert b"in/b: its worker died (Killed)" in output and b"converting" in output
    assert list_outputs() == ["in/a.graph.svg", "in/c.graph.svg"]


def test_convert_killed_run_is_resumed(blocked_run):
    process, *_ = blocked_run
    while not os.path.exists("site/in/a.graph.svg"):
        assert process.poll() is None
        time.sleep(0.02)
    with pytest.raises(OutputError, match="another run"):
        convert_to_site("in", "graph")
    process.kill()
    process.wait()
    with open("site/.proftools/journal.jsonl", "a") as journal:
        journal.write('["in/b.graph.svg", "cut')
    assert list(get_statuses(convert_to_site("in", "graph")).values()) == [
        "unchanged",
        *["converted"] * 2,
    ]
    assert sorted(os.listdir("site/.proftools")) == ["journal.jsonl", "lock"]


def test_merge_directory_and_archive_sums_all_captures():
    write_files({f"in/{number}": b"main;f%d 2\nmain;all 1\n" % number for number in range(40)})
    write_files({"n.tgz": build_tar({"a": STACKS}, "w:gz")})
    result = run_command(
        "prof-convert", "in", "n.tgz", "--merge", "--to=folded", "--focus=all|parse"
    )
    assert parse_folded(result.stdout) == {"main;all": 40, "main;parse": 3}
    assert str(convert_to_site(["in", "n.tgz"], merge=True)) == "1 converted, 41 merged"
    assert str(convert_to_site(["in", "n.tgz"], merge=True)) == "1 unchanged, 41 merged"
    assert read_profile("site/merged.folded").metric.total == 124
    assert "also an input" in run_expecting_error(
        "prof-convert", "in", "--merge", "--to=folded", "-oin/7", status=2
    )


def test_merge_truncated_captures_are_named_in_note():
    perf = (DATA / "text" / "uneven_periods.perf.txt").read_bytes()
    write_files({f"in/{number:02}": perf for number in range(40)})
    write_files({"in/cut-1": perf[:-20], "in/cut-2": perf[:-20]})
    messages = run_command("prof-convert", "in", "--merge", "--to=folded").stderr.decode()
    (note,) = (line for line in messages.splitlines() if ": note: " in line)
    assert "in/cut-1 and 1 more: " in note and "truncated" in note
    for _ in range(2):
        convert_to_site("in", merge=True)
        assert "in/cut-1 and 1 more: " in Path("site/index.html").read_text()
