"""Reading the text that the real `perf script` prints."""

import re
import subprocess
from collections import Counter

import pytest

from proftools.graph.costs import compute_costs
from tests.helpers.commands import (
    ROOT,
    get_folded_stacks,
    read_from_bytes,
    record_once,
    record_with_perf,
    require_programs,
    run_command,
    run_top_json,
)


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    path = tmp_path_factory.mktemp("perf") / "app"
    flags = ["-O0", "-g", "-fno-omit-frame-pointer"]
    subprocess.run(
        [require_programs("gcc"), *flags, ROOT / "examples" / "app.c", "-o", path], check=True
    )
    return path


@pytest.fixture(params=["-g", "without -g"])
def recording(request, executable):
    callchain_flags = ["-g"] if request.param == "-g" else []
    options = ["-e", "cpu-clock", "-c", "500000", "--sample-cpu", *callchain_flags]
    return record_once(
        request, lambda directory: record_with_perf(directory, *options, "--", executable, "3")
    )


def run_perf_script(recording, *options):
    argv = ["perf", "script", "-i", recording, *options]
    return subprocess.run(argv, capture_output=True, check=True).stdout


def count_self_samples(profile):
    costs, period = compute_costs(profile), profile.samples.weight[0]
    self_counts = Counter()
    for frame, cost in zip(costs.functions, costs.self_costs, strict=True):
        self_counts[frame.name if frame.is_symbolized else None] += cost // period
    return +self_counts


@pytest.mark.parametrize(
    "options",
    [
        "--header",
        "--ns --show-task-events --show-mmap-events --show-lost-events",
        "-F +pid,+misc",
        "-F +srcline",
        "-F -period",
        "-F -event",
        "-F -time",
        "-F -comm",
        "-F -tid",
        "-F -dso",
        "-F -comm,-tid,-cpu",
        "-F ip,sym",
        "-F ip,sym,dso",
        "-F comm,ip,sym",
        "-F tid,ip,sym,dso",
        "-F period,ip,sym",
        "-F event,ip,sym",
        "-F time,ip,sym",
        "-F cpu,ip,sym",
        "-F comm,period,ip,sym,dso",
        "-F comm,pid,tid,period,event,ip,sym,symoff",
        "-F comm,tid,ip,sym,dso,srcline",
    ],
)
def test_read_any_field_selection_gives_same_samples(recording, options):
    default, selected = (
        read_from_bytes(run_perf_script(recording)),
        read_from_bytes(run_perf_script(recording, *options.split())),
    )
    assert (
        selected.sample_count
        == default.sample_count
        == len(run_perf_script(recording, "-F", "tid").split())
    )
    assert count_self_samples(selected) == count_self_samples(default)
    assert selected.stacks.depths[selected.samples.stack].tolist() == (
        default.stacks.depths[default.samples.stack].tolist()
    )
    assert {thread.name for thread in selected.stacks.threads} <= {None, "app", "perf-exec"}
    assert not [note for note in selected.notes if "skipped" in note or "truncated" in note]
    assert selected.metric.total in (default.metric.total, default.sample_count)
    assert (selected.metric.unit == "samples") == (
        "-period" in options or ("ip," in options and "period" not in options)
    )


def test_read_round_records_are_ignored(recording):
    # With this option perf stops sorting by time, and cannot name a process that changed its CPU.
    text = run_perf_script(recording, "--show-round-events")
    without_rounds, round_count = re.subn(rb"(?m)^PERF_RECORD_FINISHED_ROUND\n", b"", text)
    assert round_count
    assert get_folded_stacks(read_from_bytes(text)) == get_folded_stacks(
        read_from_bytes(without_rounds)
    )
    assert (
        read_from_bytes(text).sample_count
        == read_from_bytes(run_perf_script(recording)).sample_count
    )


def test_totals_match_perf_report(recording):
    argv = ["perf", "report", "-i", recording, "--children", "--stdio", "-g", "none", "-s", "sym"]
    report = subprocess.run(argv, capture_output=True, check=True, text=True).stdout
    expected = {
        name: float(percent)
        for percent, name in re.findall(r"^ +([\d.]+)%.*\[\.\] (\w+)", report, re.M)
    }
    top = run_top_json(stdin=run_perf_script(recording))
    actual = {row["name"]: 100 * row["total"] / top["total"] for row in top["functions"]}
    for name in ("parse_line", "checksum", "render"):
        assert actual[name] == pytest.approx(expected[name], abs=0.006)


def test_fold_piped_to_flamegraph_draws_frames(recording):
    stacks = run_command("prof-fold", stdin=run_perf_script(recording)).stdout
    assert b"<title>checksum (" in run_command("flamegraph", stdin=stacks).stdout


def test_top_recording_without_callchains_adds_note(recording):
    text = run_perf_script(recording)
    assert (b"without -g" in run_command("prof-top", stdin=text).stderr) == (b"\n\t" not in text)
