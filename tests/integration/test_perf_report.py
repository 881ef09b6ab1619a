"""perf report's text agrees with the perf.data file that it was made from."""

import subprocess

import pytest

import proftools
from tests.helpers.commands import ROOT, read_from_bytes, record_with_perf, require_programs


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    source = ROOT / "examples" / "app.c"
    subprocess.run([require_programs("gcc"), "-O0", source, "-o", "app"], cwd=directory, check=True)
    return record_with_perf(directory, "-e", "cpu-clock", "-c", "500000", "-g", "--", "./app", "5")


@pytest.mark.parametrize(
    ("arguments", "has_totals"),
    [
        ("", True),
        ("-g none", True),
        ("--no-children -n", False),
        ("--no-children -g folded,0,caller,count", True),
        ("--no-children -g folded,0,callee,period", True),
    ],
)
def test_report_costs_equal_recording(recording, arguments, has_totals):
    command = ["perf", "report", "--stdio", "-i", recording, *arguments.split()]
    report = proftools.Profile(read_from_bytes(subprocess.check_output(command)))
    expected = proftools.load(recording)
    assert (report.format, report.metric.total) == ("perf-report", expected.metric.total)
    actual_rows = {row["name"]: row for row in report.functions()}
    expected_rows = [
        row
        for row in expected.functions(threshold=2)
        if row["module"] == str(recording.parent / "app")
    ]
    if not has_totals:
        expected_rows = [row for row in expected_rows if row["self"]]
    assert len(expected_rows) >= 3
    for row in expected_rows:
        for key in ("self", "total") if has_totals else ("self",):
            tolerance = expected.metric.total * 0.001
            assert actual_rows[row["name"]][key] == pytest.approx(row[key], abs=tolerance)
