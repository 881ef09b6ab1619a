"""The tables, charts, sums and comparisons of memory profiles."""

import pytest

import proftools
from proftools.errors import UnsupportedError
from proftools.writers.chart.writer import timeline_chart
from tests.helpers.commands import DATA, run_command, run_expecting_error, run_top_json

HEAPTRACK = DATA / "heaptrack/app.heaptrack.zst"
DHAT = DATA / "valgrind/app.dhat.json"
MASSIF = DATA / "valgrind/app.massif"
JEMALLOC = DATA / "legacy_pprof/app.jemalloc.heap"


def test_top_shows_memory_events_side_by_side():
    _, headings, *rows = run_command("prof-top", HEAPTRACK).stdout.decode().splitlines()
    assert headings.split()[1:6] == ["peak", "leaked", "allocated", "allocations", "temporary"]
    assert " ".join(rows[1].split()) == "24.87% 1 MiB 1.91 MiB 1.91 MiB 40 0 app leak(int)"


def test_top_all_events_shown_prints_no_note_about_other_events():
    assert b"pick another" not in run_command("prof-top", HEAPTRACK).stderr
    assert b"pick another" in run_command("prof-top", HEAPTRACK, "--csv").stderr


def test_top_events_includes_functions_without_cost_in_first_event():
    rows = run_top_json(HEAPTRACK, "--events", "leaked,allocations")["functions"]
    assert [(row["name"], row["leaked_self"], row["allocations_self"]) for row in rows[:2]] == [
        ("leak(int)", 2_000_000, 40),
        ("churn()", 0, 400),
    ]
    assert proftools.load(HEAPTRACK, event="leaked").event_table(["leaked", "allocations"]) == rows


def test_top_events_with_other_view_is_rejected():
    run_expecting_error("prof-top", HEAPTRACK, "--events", "all", "--lines", status=2)


@pytest.mark.parametrize("other", [DHAT, MASSIF])
def test_gate_on_peak_passes_across_formats(other):
    result = run_command("prof-diff", HEAPTRACK, other, "--event", "peak", "--fail-over", "5")
    assert b"exact" in result.stdout + result.stderr


def test_gate_on_peak_detects_growth_across_formats(tmp_path):
    grown = tmp_path / "grown.json"
    grown.write_bytes(DHAT.read_bytes().replace(b'"gb":3000000', b'"gb":3300000'))
    verdict = proftools.diff(proftools.load(HEAPTRACK), proftools.load(grown)).gate(5).verdict
    assert (verdict.outcome, verdict.change.delta) == ("regression", 300_000)


@pytest.mark.parametrize("path", [HEAPTRACK, JEMALLOC])
def test_sum_of_snapshots_raises(path):
    with pytest.raises(UnsupportedError, match="cannot be added"):
        proftools.load(path, path)


def test_sum_of_leaks_omits_peak():
    profile = proftools.load(HEAPTRACK, HEAPTRACK, event="leaked")
    assert profile.metric.total == 4_000_000
    assert "peak" not in [metric.name for metric in profile.data.metrics]


def test_sampled_heap_is_not_described_as_call_counts(tmp_path):
    proftools.load(JEMALLOC).save(tmp_path / "heap.svg", "flame")
    assert "estimated from sampled allocations" in (tmp_path / "heap.svg").read_text()


@pytest.mark.parametrize(
    ("path", "label"), [(HEAPTRACK, "elapsed time"), (MASSIF, "instructions executed")]
)
def test_timeline_of_peak_draws_heap_size(path, label):
    ax = timeline_chart(proftools.load(path))
    assert ax.get_xlabel().startswith(label)
    assert max(ax.lines[0].get_ydata()) == pytest.approx(4_222_704 / 2**20)
