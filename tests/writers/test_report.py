"""The data in an HTML report, and the cases that its JavaScript shares."""

import json
import re
from dataclasses import replace

import pytest

from proftools import limits
from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.tables.flat import build_function_table
from proftools.errors import UnsupportedError
from proftools.model.frames import Frame
from proftools.model.profile import Counter, Mark
from proftools.model.units import format_weight
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from proftools.writers.common.redaction import redact_text
from proftools.writers.dot.writer import build_dot_source
from proftools.writers.html import call_graphs
from proftools.writers.html.event_costs import list_display_scales
from proftools.writers.html.privacy import redact_for_report
from tests.helpers.commands import (
    DATA,
    get_folded_stacks,
    read_from_bytes,
    run_expecting_error,
    write_to_bytes,
)
from tests.helpers.comparisons import write_profile_pair
from tests.helpers.random_profiles import build_stack_profile
from tests.helpers.report_page import extract_report_data, extract_report_text, format_percent
from tests.helpers.report_profiles import (
    FIRST_TIMESTAMP,
    SMALL_TEXT,
    build_random_profile,
    build_simple_profile,
)

CASES = json.loads((DATA / "report" / "cases.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def render_graphs_as_dot(monkeypatch):
    """Embed each call graph's DOT text instead of its layout, which needs Graphviz."""
    monkeypatch.setattr(
        call_graphs,
        "render_call_graph",
        lambda graph, style, *_: build_dot_source(graph, style).encode(),
    )


def render_text(profile, **options):
    return extract_report_text(write_to_bytes(profile, "html", **options))


def render_data(profile, **options):
    return extract_report_data(write_to_bytes(profile, "html", **options))


def test_number_formats_match_shared_cases():
    for unit, expected in CASES["scales"].items():
        factors, symbols = zip(*list_display_scales(unit), strict=True)
        assert list(symbols) == [symbol for _, symbol in expected]
        assert factors == pytest.approx([factor for factor, _ in expected], rel=1e-12, abs=0)
    for weight, unit, expected in CASES["weights"]:
        assert format_weight(weight, unit) == expected
    for part, total, expected in CASES["percentages"]:
        assert format_percent(part, total) == expected


@pytest.mark.parametrize("case", CASES["costs"], ids=lambda case: case["name"])
def test_filtered_costs_match_shared_cases(case):
    filters = Filters(focus=case.get("focus"), hide=case.get("hide"), fold_recursion="fold" in case)
    profile = apply_filters(build_stack_profile(case["stacks"].items()), filters)
    actual = {row["name"]: [row["self"], row["total"]] for row in build_function_table(profile)}
    assert actual == case["expected"]


@pytest.mark.parametrize(
    "path", sorted((DATA / "text").glob("*.txt")) + sorted((DATA / "text").glob("*.folded"))
)
def test_report_text_fixture_is_reproducible(path):
    profile = read_profile(path, options=ReadOptions(lines=True))
    assert write_to_bytes(profile, "html") == write_to_bytes(profile, "html")


def test_report_zero_total_is_rejected():
    with pytest.raises(UnsupportedError, match="its total is 0"):
        write_to_bytes(build_simple_profile([Frame("a")], [[0]], [0]), "html")


def test_report_omits_private_details_and_filtered_names():
    frames = [
        Frame("main", "/home/ada/acme/app", file="/srv/acme/main.c", line=3),
        Frame("JS:run file:///home/ada/run.js:1", "/tmp/acme/perf-1.map", "jit"),
        Frame("acme_secret", "/opt/libacme.so", file="acme.c", line=1),
    ]
    profile = build_simple_profile(
        frames,
        [[0, 1], [0, 2]],
        [3, 4],
        notes=("/home/ada/acme/app has changed", "cannot read '/srv/acme/lib.so'"),
        metadata={"command": "/home/ada/acme/app --token hunter2", "host": "acme-7", "new": "acme"},
    )
    profile = replace(profile, source="/home/ada/acme/p.data")
    text = render_text(apply_filters(profile, Filters(ignore="secret")))
    assert "JS:run file://~/run.js:1" in text
    assert "app has changed" in text
    assert not re.search(r"acme|hunter2|(?<![#\w+])ada\b", text)


def test_report_labels_omit_home_directory():
    path, profile = "/home/ada/run.py", build_random_profile(5, 60)
    threads = [
        thread._replace(name=path, process=f"python {path}") for thread in profile.stacks.threads
    ]
    profile = replace(
        profile,
        body=replace(profile.stacks, threads=threads),
        metrics=tuple(metric._replace(name=f"probe:{path}") for metric in profile.metrics),
        counters=(Counter(path, path, path, [FIRST_TIMESTAMP], [1.0]),),
        marks=(Mark(FIRST_TIMESTAMP, 10**8, path, path, path),),
    )
    text = render_text(profile)
    assert "~/run.py 11 in python ~/run.py" in text
    assert "/home/ada" not in text


def test_report_omits_function_hidden_from_arcs():
    profile = read_profile(DATA / "text" / "gprof_no_time.gprof.txt")
    assert "scan_table" in render_text(profile)
    assert "scan_table" not in render_text(apply_filters(profile, Filters(hide="scan_table")))


def test_report_summary_states_filtered_fraction():
    profile = read_from_bytes(SMALL_TEXT)
    assert "Filters kept" not in render_text(profile)
    assert "Filters kept 60.00%" in render_text(apply_filters(profile, Filters(focus="render")))


def test_redact_for_report_keeps_functions_distinct():
    frames = [Frame(f"run /home/{user}/a.js") for user in ("ada", "bob")]
    frames += [Frame("f", f"/home/{user}/lib.so") for user in ("ada", "bob")]
    redacted = redact_for_report(build_simple_profile(frames, [[0], [1], [2], [3]], [1, 2, 3, 4]))
    assert [(frame.name, frame.module, frame.disambiguator) for frame in redacted.frames] == [
        ("run ~/a.js", None, 0),
        ("run ~/a.js", None, 1),
        ("f", "~/lib.so", 0),
        ("f", "~/lib.so #2", 0),
    ]


@pytest.mark.parametrize("name", ["github.com/home/x.F", "app/root/main", "/rooted/a", "operator/"])
def test_redact_text_name_resembling_home_is_unchanged(name):
    assert redact_text(name) == name


def test_report_thread_menu_groups_by_process_and_id():
    labels = {
        group["key"]: group["label"]
        for group in render_data(build_random_profile(1))["threadGroups"]
    }
    assert labels == {
        "process:10": "Process app 10 (3 threads)",
        "name:10:pool": "pool (2 threads)",
        "thread:10:10": "app 10",
        "thread:10:11": "pool 11",
        "thread:10:12": "pool 12",
        "process:20": "Process sh → make 20 (2 threads)",
        "thread:20:20": "sh → make 20",
        "thread:20:21": "pool 21",
    }


def test_report_filtered_profile_keeps_original_clock():
    timeline = render_data(apply_filters(build_random_profile(1), Filters(time="1.5-2")))[
        "timeline"
    ]
    assert (timeline["start"], timeline["end"]) == (1_500_000_000, 1_990_001_000)


def test_report_too_many_samples_lowers_time_resolution(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_SAMPLES", 10)
    assert "Times have a resolution of 10 ms." in render_text(build_random_profile(1))


def test_report_embeds_source_only_on_request(tmp_path):
    (tmp_path / "main.c").write_text("int main() {\n\treturn secret;\n}\n")
    (tmp_path / "unused.c").write_text("int filtered_out;\n")
    frames = [Frame(name, file=f"/build/{name}.c", line=1) for name in ("main", "unused")]
    profile = apply_filters(build_simple_profile(frames, [[0], [1]], [1, 1]), Filters(focus="main"))
    assert "secret" not in render_text(profile)
    text = render_text(profile, source=True, source_dirs=[str(tmp_path)])
    assert "        return secret;" in text
    assert "This file contains the source code of 1 file." in text
    assert "filtered_out" not in text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--source", "--to=html"], "--source needs source lines"),
        (["--source", "--to=folded"], "--source does not apply to folded output"),
        (["--source-dir=.", "--to=html"], "--source-dir applies only if the source is embedded"),
        (["--asm", "--out-dir=site"], "--asm applies to a single report"),
    ],
)
def test_convert_inapplicable_code_flag_is_rejected(tmp_path, flags, expected):
    path, _ = write_profile_pair(tmp_path)
    assert expected in run_expecting_error("prof-convert", path, *flags, status=2, cwd=tmp_path)


def test_optional_inlining_is_removed_for_other_formats():
    profile = build_random_profile(1)
    assert any("helper" in stack for stack in get_folded_stacks(profile))
    stacks = get_folded_stacks(replace(profile, has_optional_inlining=True))
    assert not any("helper" in stack for stack in stacks)


def test_report_event_with_few_stacks_has_the_figures_of_its_own_report():
    def format_samples(event):
        return "".join(
            f"app {10 + event} 1.00000{i}: {i + 1} sys:event{event}:\n"
            f"\t401000 f{event + i % 2}+0x1 (/app)\n\t400000 main+0x1 (/app)\n\n"
            for i in range(3)
        ).encode()

    texts = list(map(format_samples, range(8)))
    report = extract_report_data(write_to_bytes(read_from_bytes(b"".join(texts)), "html"))
    for text, event in zip(texts, report["events"], strict=True):
        (expected,) = extract_report_data(write_to_bytes(read_from_bytes(text), "html"))["events"]
        assert event["statistics"] == expected["statistics"]
        assert event["graph"]["svg"] == expected["graph"]["svg"]
