"""For random selections and transforms, every view of a report agrees with prof-top's tables."""

import random
from dataclasses import replace
from urllib.parse import urlencode

import pytest

from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.inlining import remove_inlined_frames
from proftools.analysis.tables.annotation import build_source_table
from proftools.analysis.tables.flat import build_function_table, build_line_table
from proftools.analysis.tables.trees import build_caller_table, build_descendant_table
from proftools.graph.costs import compute_costs
from proftools.model.units import format_weight
from tests.helpers.commands import save_to_path
from tests.helpers.firefox import launch_firefox
from tests.helpers.report_page import (
    expand_tree,
    extract_report_data,
    format_percent,
    get_rows,
    get_texts,
    open_file,
    show_view,
)
from tests.helpers.report_profiles import MODULE_BY_FUNCTION, build_random_profile

PROFILE = build_random_profile(seed=1)
TREE_LEVELS = 2
# The filters that each entry of the thread menu stands for.
FILTERS_BY_THREAD_KEY = {
    "": {},
    "process:10": {"process": 10},
    "process:20": {"process": 20},
    "name:10:pool": {"process": 10, "thread": "pool"},
    "thread:10:11": {"thread": 11},
    "thread:20:20": {"thread": 20},
}


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    save_to_path(PROFILE, path)
    return path


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with launch_firefox(tmp_path_factory.mktemp("firefox")) as page:
        yield page


@pytest.fixture(params=["chromium", "firefox"])
def any_page(request):
    page = request.getfixturevalue("page" if request.param == "chromium" else "firefox")
    yield page
    assert getattr(page, "errors", []) == []


def choose_selection(seed, data):
    """Return random URL fields, the equivalent filters, and whether inlined frames are merged."""
    generator = random.Random(seed)
    names = [abbreviations[0] for abbreviations in data["functions"]["names"]]
    event, thread_key = generator.randrange(2), generator.choice(list(FILTERS_BY_THREAD_KEY))
    fields = {"event": event, "thread": thread_key}
    filters = {"event": PROFILE.metrics[event].name, **FILTERS_BY_THREAD_KEY[thread_key]}
    if generator.random() < 0.6:
        start = generator.randrange(150) / 100
        fields["time"] = filters["time"] = (
            f"{start}-{start + generator.randint(150, 240) / 100:.2f}"
        )
    if "20" not in thread_key and generator.random() < 0.4:
        fields["label"], filters["label"] = "label:route=/a", "route=/a"
    transforms, hidden_patterns = [], []
    focused, hidden = generator.sample(list(MODULE_BY_FUNCTION)[:4], 2)
    if generator.random() < 0.5:
        transforms.append(f"focus:{names.index(focused)}")
        filters["focus"] = f"^{focused}$"
    if generator.random() < 0.5:
        transforms.append(f"hide:{names.index(hidden)}")
        hidden_patterns.append(f"^{hidden}$")
    if generator.random() < 0.4:
        transforms.append(f"hide-module:{data['modules'].index('libx.so')}")
        hidden_patterns.append("libx.so")
    if generator.random() < 0.5:
        transforms.append("fold-recursion")
        filters["fold_recursion"] = True
    if generator.random() < 0.5:
        transforms.append("merge-inlined")
    generator.shuffle(transforms)
    fields["transforms"] = ",".join(transforms)
    return fields, Filters(**filters, hide=hidden_patterns), "merge-inlined" in transforms


def format_cost(weight, profile):
    percent = format_percent(weight, profile.metric.total)
    return f"{percent} ({format_weight(weight, profile.metric.unit) if weight else 0})"


def format_costs(row, profile):
    return [format_percent(row[key], profile.metric.total) for key in ("self", "total")]


def assert_tables_match(page, profile, name):
    show_view(page, "functions")
    expected = {row["name"]: format_costs(row, profile) for row in build_function_table(profile)}
    actual = {row["name"]: [row["Self"], row["Total"]] for row in get_rows(page, "function-list")}
    assert actual == expected
    for pane, build_table in (
        ("callers", build_caller_table),
        ("descendants", build_descendant_table),
    ):
        expand_tree(page, pane, TREE_LEVELS)
        actual = [
            [row["depth"], row["name"], row["Self"], row["Total"]] for row in get_rows(page, pane)
        ]
        assert actual == [
            [row["depth"], row["name"], *format_costs(row, profile)]
            for row in build_table(profile, name, levels=TREE_LEVELS, threshold=0)
        ]


def assert_call_graph_matches(page, profile):
    show_view(page, "graph")
    rows = {row["name"]: row for row in build_function_table(profile)}
    labels = zip(get_texts(page, ".node title"), get_texts(page, ".node"), strict=True)
    for name, label in labels:
        self_cost, total = format_costs(rows.get(name, {"self": 0, "total": 0}), profile)
        assert label.split()[-2:] == [total, f"({self_cost})"]
    costs = compute_costs(profile)
    edge_costs = {
        f"{costs.functions[edge.caller].name} → {costs.functions[edge.callee].name}": edge.cost
        for edge in costs.compute_edges(range(len(costs.functions)))
    }
    edges = list(zip(get_texts(page, ".edge title"), get_texts(page, ".edge text"), strict=True))
    assert len(edges) > 10
    for title, label in edges:
        assert label.strip() == format_percent(edge_costs.get(title, 0), profile.metric.total)


def assert_lines_match(page, profile, name):
    show_view(page, "source")
    assert {row["Line"]: [row["Self"], row["Total"]] for row in get_rows(page, "hot-lines")} == {
        f"{row['file'].removeprefix('/src/')}:{row['line']}": format_costs(row, profile)
        for row in build_line_table(profile)
    }
    function = next(frame for frame in profile.frames if frame.name == name)
    actual = [[row["Line"], row["Self"], row["Total"]] for row in get_rows(page, "function-code")]
    assert actual[1:] == [
        [str(row["line"]), *format_costs(row, profile)]
        for row in build_source_table(profile, function, lambda path: None)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_report_random_selection_matches_tables_in_every_view(any_page, report_path, seed):
    page, data = any_page, extract_report_data(report_path.read_bytes())
    fields, filters, merges_inlined = choose_selection(seed, data)
    profile = line_profile = apply_filters(PROFILE, filters)
    if merges_inlined:
        profile = apply_filters(remove_inlined_frames(PROFILE), filters)
    rows = build_function_table(profile)
    row = next(row for row in rows if row["name"] != "helper")
    name = row["name"]
    fields["fn"] = [abbreviations[0] for abbreviations in data["functions"]["names"]].index(name)
    open_file(page, report_path, f"#{urlencode(fields)}")

    assert get_texts(page, "#summary .table .selected .cell")[:3:2] == format_costs(row, profile)
    assert_tables_match(page, profile, name)
    assert_call_graph_matches(page, profile)
    assert_lines_match(page, line_profile, name)
    show_view(page, "flame")
    assert get_texts(page, "#flame-status span")[-1] == format_cost(profile.samples.total, profile)
    show_view(page, "butterfly")
    assert get_texts(page, "#butterfly-status span")[-1].startswith(
        format_cost(row["total"], profile)
    )
    show_view(page, "timeline")
    lane_percentages = get_texts(page, ".lane-label .muted")
    assert lane_percentages[0] == format_percent(profile.samples.total, profile.metric.total)
    assert lane_percentages[1] == format_costs(rows[0], profile)[0]
    show_view(page, "stacks")
    thread_id = get_texts(page, "#stacks-thread option:checked")[0].split(" · ")[0].split()[-1]
    thread_total = apply_filters(profile, Filters(thread=thread_id)).samples.total
    assert get_texts(page, "#stacks-status") == [
        f"This thread: {format_cost(thread_total, profile)}"
    ]


def test_report_optional_inlining_opens_merged_with_inlined_lines(any_page, tmp_path):
    save_to_path(replace(PROFILE, has_optional_inlining=True), tmp_path / "report.html")
    open_file(any_page, tmp_path / "report.html", "#fn=1")
    assert_tables_match(any_page, remove_inlined_frames(PROFILE), "alpha")
    assert_lines_match(any_page, PROFILE, "alpha")


def test_flame_graph_svg_search_gives_exact_percentage(any_page, tmp_path):
    save_to_path(PROFILE, tmp_path / "flame.svg", min_width=60)
    any_page.goto((tmp_path / "flame.svg").as_uri() + "?s=libx.so")
    matched = any_page.evaluate(
        """async () => {
          const label = document.getElementById("matched");
          while (!label.textContent) await new Promise((resolve) => setTimeout(resolve, 10));
          return label.textContent;
        }"""
    )
    expected = apply_filters(PROFILE, Filters(focus="libx.so")).samples.total
    assert matched == f"Matched: {format_percent(expected, PROFILE.metric.total)}"
