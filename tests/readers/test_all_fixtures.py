"""Every input under tests/data is detected, read, written in each data format and read again."""

import io
import json

import pytest

from proftools.errors import InputError, NotAProfileError, UnsupportedError
from proftools.graph.costs import compute_costs
from proftools.graph.stack_estimation import estimate_stacks
from proftools.model.units import get_conversion_factor
from proftools.pipeline.load import is_executable_header, read_profile
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.registry import detect_format, list_input_formats
from tests.helpers.commands import DATA, read_from_bytes, write_to_bytes

DATA_FORMATS = ("pprof", "callgrind", "speedscope", "firefox", "folded", "syscap")
SOURCE_SUFFIXES = (".c", ".cpp", ".h", ".S", ".sh", ".rs", ".js", ".java", ".go", ".py", ".md")
EXPECTATION_SUFFIXES = (".expected.json", "cases.json", ".functions", ".frames.txt")
# The format that the end of a fixture's name stands for.
FORMAT_BY_SUFFIX = {
    ".perf.txt": "perf",
    ".perf.data.gz": "perf-data",
    ".gprof.txt": "gprof",
    "gprof-b.txt": "gprof",
    ".folded": "folded",
    "gmon.out": "gmon",
    ".syscap": "syscap",
    ".pb.gz": "pprof",
    ".callgrind": "callgrind",
    ".speedscope.json": "speedscope",
    ".cpuprofile": "cpuprofile",
    ".trace.json": "trace-event",
    ".firefox.json": "firefox",
    ".heaptrack.zst": "heaptrack",
    ".dhat.json": "dhat",
    ".massif": "massif",
    ".jemalloc.heap": "jemalloc",
    ".gperftools.heap": "gperftools-heap",
    ".gperftools.prof": "gperftools-cpu",
    ".heapprofile": "heapprofile",
    ".jfr.gz": "jfr",
    ".sampling.bin": "python-sampling",
    ".pstats": "pstats",
    ".gprof2dot.json": "json",
    ".sysprof.xml": "sysprof",
    ".dtrace.txt": "dtrace",
    ".bpftrace.txt": "bpftrace",
    ".bcc.txt": "bcc",
    ".sample.txt": "macos-sample",
    ".xctrace.xml": "xctrace",
    ".perf-report.txt": "perf-report",
}
BATCH_DIRECTORY = DATA / "stored" / "batch"
FILES = sorted(
    path for path in DATA.rglob("*") if path.is_file() and BATCH_DIRECTORY not in path.parents
)
CASES = {
    path: json.loads(path.read_text()) for path in FILES if path.name.endswith(".expected.json")
}
NON_PROFILES = [
    path
    for path in FILES
    if path.name.endswith(SOURCE_SUFFIXES + EXPECTATION_SUFFIXES)
    or is_executable_header(path.read_bytes())
]
FIXTURES = [path for path in FILES if path not in NON_PROFILES]


def format_test_id(path):
    return str(path.relative_to(DATA))


def list_case_inputs(path, case):
    return [path.parent / arg for arg in case["args"] if (path.parent / arg).is_file()]


def is_invalid_fixture(fixture):
    """Return whether every case that uses `fixture` expects an error."""
    matching_cases = [
        case for path, case in CASES.items() if fixture in list_case_inputs(path, case)
    ]
    return bool(matching_cases) and all("refused" in case for case in matching_cases)


def find_executable(fixture):
    """Return the executable for the gmon.out `fixture`: from its case, or else the nearest."""
    cases = [list_case_inputs(path, case) for path, case in CASES.items() if "refused" not in case]
    candidates = [path for files in cases if fixture in files for path in files]
    candidates += [fixture.parent / "prog", fixture.parent.parent / "prog"]
    executables = (
        path for path in candidates if path.is_file() and is_executable_header(path.read_bytes())
    )
    return next(map(str, executables), None)


def compute_total_cost(profile):
    """Return the sum of the costs in `profile`, which may differ from its stated total."""
    if profile.has_stacks:
        return profile.samples.total
    return sum(compute_costs(profile).self_costs)


@pytest.mark.parametrize("fixture", FIXTURES, ids=format_test_id)
def test_fixture_round_trip_in_each_format_keeps_total(fixture):
    options = ReadOptions(binary=find_executable(fixture))
    if is_invalid_fixture(fixture):
        with pytest.raises(InputError):
            read_profile(io.BytesIO(fixture.read_bytes()), None, options)
        return
    profile = read_profile(io.BytesIO(fixture.read_bytes()), None, options)
    for suffix, name in FORMAT_BY_SUFFIX.items():
        assert profile.format == name or not fixture.name.endswith(suffix)
    for output_format in DATA_FORMATS if profile.metric.total else ("pprof", "callgrind"):
        try:
            data = write_to_bytes(profile, output_format)
        except UnsupportedError as error:
            # A Sysprof capture has only samples of equal weight.
            assert output_format == "syscap" and "uneven" in str(error)
            assert len(set(estimate_stacks(profile).samples.weight.tolist())) > 1
            continue
        reloaded = read_from_bytes(data)
        assert reloaded.format == output_format
        expected = estimate_stacks(profile) if reloaded.has_stacks else profile
        # Folded text has no unit; everything else must state one that converts.
        factor = (
            1
            if output_format == "folded"
            else get_conversion_factor(reloaded.metric.unit, expected.metric.unit)
        )
        assert compute_total_cost(reloaded) * factor == pytest.approx(
            compute_total_cost(expected), 1e-6, 1e-6
        ), output_format
        if output_format not in ("folded", "syscap"):
            assert reloaded.metric == expected.metric, output_format
        assert write_to_bytes(profile, output_format) == data, output_format


def test_fixtures_cover_every_storable_input_format():
    stored = {
        name
        for end, name in FORMAT_BY_SUFFIX.items()
        if any(f.name.endswith(end) for f in FIXTURES)
    }
    assert set(list_input_formats()) - stored <= {"collapse"}


def test_detect_non_profile_fixtures_are_rejected():
    detected = {}
    for path in NON_PROFILES:
        try:
            detected[format_test_id(path)] = detect_format(
                InputStream(io.BytesIO(path.read_bytes()), "")
            ).name
        except NotAProfileError:
            continue
    assert detected == {}
