"""Interaction with the HTML report in Chromium. The `page` fixture fails on any console error."""

import re
from dataclasses import replace

import pytest

from proftools import limits
from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.tables.flat import build_function_table
from proftools.analysis.tables.trees import build_caller_table, build_descendant_table
from proftools.analysis.waits import build_wait_tables
from proftools.model.frames import Frame
from proftools.model.profile import Counter, Mark, Metric
from proftools.model.stacks import Thread, build_stacks_from_lists
from proftools.model.units import format_weight
from proftools.pipeline.load import read_profile
from tests.helpers.commands import DATA, read_from_bytes, run_command, save_to_path
from tests.helpers.comparisons import write_profile_pair
from tests.helpers.report_page import (
    expand_tree,
    extract_report_text,
    format_percent,
    get_rows,
    get_selected_name,
    get_tab_titles,
    get_texts,
    locate_row,
    open_file,
    open_report,
    show_view,
    wait_for_report,
)
from tests.helpers.report_profiles import (
    FIRST_TIMESTAMP,
    SMALL_TEXT,
    build_random_profile,
    build_simple_profile,
)

PROFILE = build_random_profile(seed=1)
DURATION_SECONDS = 3.99
MARKUP_NAMES = (
    "</script><img src=x onerror=alert(1)>",
    "$x$ ${title} $script",
    "<!--<script>",
    "]]></text></svg><svg onload=alert(1)>",
    'quote" \\N &amp; &#0; a::b',
    "bell\x07 escape\x1b[31m \u202egnp.exe \x00",
    "__proto__",
)


@pytest.fixture(autouse=True)
def use_laptop_viewport(page):
    page.set_viewport_size({"width": 1280, "height": 800})


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def get_names(page, pane):
    return [row["name"] for row in get_rows(page, pane)]


def format_calls(row):
    if row["recursive_calls"]:
        return f"{row['calls'] or 0:,}+{row['recursive_calls']:,}"
    return "" if row["calls"] is None else f"{row['calls']:,}"


def assert_functions_match(page, profile):
    total, title = profile.metric.total, "≈ Total" if profile.metric.estimated else "Total"
    actual = [
        (row["name"], row["Self"], row[title], row.get("Calls", ""))
        for row in get_rows(page, "function-list")
    ]
    expected = [
        (
            row["name"],
            format_percent(row["self"], total),
            format_percent(row["total"], total),
            format_calls(row),
        )
        for row in build_function_table(profile)
    ]
    assert sorted(actual) == sorted(expected)
    assert [row[1] for row in actual] == [row[1] for row in expected]


def drag_across(page, selector, start_fraction, end_fraction):
    box = page.locator(selector).first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * start_fraction, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end_fraction, box["y"] + 10)
    page.mouse.up()


def get_time_range(page):
    return [float(bound) for bound in re.findall(r"[\d.]+", page.inner_text("#time-range"))]


def click_box(page, fraction, depth):
    box = page.locator("#flame canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] * fraction, box["y"] + 17 + 19 * depth)


def get_status(page, view="flame"):
    return " ".join(page.inner_text(f"#{view}-status").split())


def test_timeline_drag_selects_range_that_survives_event_change(page, tmp_path):
    open_report(page, tmp_path, PROFILE)
    page.select_option("#thread", "thread:20:20")
    show_view(page, "timeline")
    drag_across(page, ".plot", 1.2 / DURATION_SECONDS, 2.2 / DURATION_SECONDS)
    time_range = tuple(get_time_range(page))
    assert time_range == pytest.approx((1.2, 2.2), abs=0.01)
    show_view(page, "functions")
    filters = Filters(time=time_range, thread=20)
    assert_functions_match(page, apply_filters(PROFILE, filters))
    page.select_option("#event", label="page-faults")
    assert_functions_match(page, apply_filters(PROFILE, replace(filters, event="page-faults")))
    page.click("#time-range")
    assert page.is_hidden("#time-range")


def test_stack_chart_zoom_selects_time_range(page, tmp_path):
    open_report(page, tmp_path, PROFILE)
    page.click("#tab-stacks")
    drag_across(page, "#stacks canvas", 0.25, 0.5)
    start, end = get_time_range(page)
    assert (start, end) == pytest.approx((1, 2), abs=0.03)
    press_keys(page, "]")
    assert get_time_range(page) == pytest.approx([start + 0.25, end + 0.25], abs=0.01)
    press_keys(page, "ArrowUp", "Space")
    assert get_selected_name(page) == "main"
    press_keys(page, "Escape")
    assert page.is_hidden("#time-range")


def test_transforms_have_breadcrumb_and_undo(page, tmp_path):
    open_report(page, tmp_path, PROFILE)
    show_view(page, "functions")
    locate_row(page, "function-list", "gamma").click()
    page.click("#focus")
    press_keys(page, "m", "r")
    assert get_texts(page, "#breadcrumb button") == [
        "Focus gamma ✕",
        "Hide module libx.so ✕",
        "Recursion folded ✕",
    ]
    filters = Filters(focus="gamma", hide="libx.so", fold_recursion=True)
    assert_functions_match(page, apply_filters(PROFILE, filters))
    page.click("#undo")
    page.click("#breadcrumb button:has-text('Focus')")
    assert_functions_match(page, apply_filters(PROFILE, Filters(hide="libx.so")))


def test_caller_tree_keeps_cost_of_starting_function(page, tmp_path):
    text = "load;store;memcpy 10\nsave;store;memcpy 1\nsave;store 79\nother;memcpy 10\n"
    open_report(page, tmp_path, read_from_bytes(text))
    show_view(page, "functions")
    locate_row(page, "function-list", "memcpy").click()
    locate_row(page, "callers", "store").dblclick()
    assert [(row["name"], row["Total"]) for row in get_rows(page, "callers")[1:4]] == [
        ("store", "11.00%"),
        ("load", "10.00%"),
        ("save", "1.00%"),
    ]
    locate_row(page, "callers", "store").locator(".select").click()
    assert get_selected_name(page) == "store"
    page.go_back()
    page.wait_for_selector("#selected :text-is('memcpy')")


def test_url_restores_search_sort_order_and_expanded_branches(page, tmp_path):
    path = open_report(page, tmp_path, read_from_bytes(SMALL_TEXT))
    show_view(page, "functions")
    assert get_names(page, "function-list") == ["scan", "draw", "parse", "main", "render"]
    page.click("#function-list button:text-is('Total')")
    assert get_names(page, "function-list") == ["main", "render", "scan", "draw", "parse"]
    page.click("#function-list button:text-is('Function')")
    locate_row(page, "descendants", "parse").click()
    locate_row(page, "descendants", "render").locator(".toggle").click()
    page.fill("#search", "^(parse|SCAN)$")
    # `page.url` follows an event that may not have arrived yet.
    open_file(page, path, page.evaluate("location.hash"))
    assert page.input_value("#search") == "^(parse|SCAN)$"
    assert get_names(page, "function-list") == ["parse", "scan"]
    assert get_names(page, "descendants") == ["all", "main", "render", "parse", "scan"]
    show_view(page, "flame")
    # The samples of scan under parse count once.
    assert page.inner_text("#matched") == "Matched: 60.00% (60)"
    show_view(page, "graph")
    assert page.locator(".node.match").count() == 2


def test_search_finds_displayed_name_module_and_file(page, tmp_path):
    long_name = f"std::map<{'long_argument, ' * 20}int>::operator[](int const&)"
    frames = [
        Frame(long_name, "/bin/app"),
        Frame("memcpy_slow", "/lib/libc.so.6"),
        Frame("memcpy", "/bin/app", file="/src/app.c", line=3),
    ]
    open_report(page, tmp_path, build_simple_profile(frames, [[0], [1], [2]], [3, 2, 1]))
    show_view(page, "functions")
    displayed_name = get_rows(page, "function-list")[0]["Function"]
    assert displayed_name == "std::map<…>::operator[]"
    queries = (displayed_name, "operator[]", "libc.so.6", "app.c")
    for query, frame in zip(queries, [frames[0], *frames], strict=True):
        page.fill("#search", query)
        assert get_names(page, "function-list") == [frame.name]
    page.fill("#search", "memcpy")
    press_keys(page, "Enter")
    assert get_selected_name(page) == "memcpy"


def test_arc_profile_shows_calls_and_marks_estimates(page, tmp_path):
    profile = read_profile(DATA / "text" / "gprof_cycle.gprof.txt")
    total = profile.metric.total
    open_report(page, tmp_path, profile)
    assert "Timeline" not in get_tab_titles(page)
    assert "estimates" in page.inner_text("#summary")
    show_view(page, "flame")
    assert f"≈ 100.00% ({format_weight(total, 'seconds')})" in get_status(page)
    show_view(page, "functions")
    assert_functions_match(page, profile)
    for name in get_names(page, "function-list"):
        locate_row(page, "function-list", name).click()
        for pane, build_table in (
            ("callers", build_caller_table),
            ("descendants", build_descendant_table),
        ):
            expand_tree(page, pane)
            assert [
                (row["depth"], row["name"], row["≈ Total"], row["≈ Self"], row["Calls"])
                for row in get_rows(page, pane)
            ] == [
                (
                    row["depth"],
                    row["name"],
                    format_percent(row["total"], total),
                    format_percent(row["self"], total),
                    format_calls(row),
                )
                for row in build_table(profile, name, levels=None, threshold=0)
            ]


def test_arc_profile_without_time_shows_only_calls(page, tmp_path):
    profile = read_profile(DATA / "text" / "gprof_no_time.gprof.txt")
    open_report(page, tmp_path, profile)
    assert "no time accumulated" in page.inner_text("#summary")
    for view in ("flame", "graph", "butterfly", "functions"):
        show_view(page, view)
    rows = get_rows(page, "function-list")
    assert "Self" not in rows[0]
    expected = {row["name"]: format_calls(row) for row in build_function_table(profile)}
    assert {row["name"]: row["Calls"] for row in rows} == expected


def test_flame_graph_zooms_top_down_and_bottom_up(page, tmp_path):
    open_report(page, tmp_path, read_from_bytes(SMALL_TEXT))
    show_view(page, "flame")
    click_box(page, 0.9, 3)
    assert get_status(page) == "scan 20.00% (20), self 20.00% (20)"
    click_box(page, 0.1, 2)
    assert get_selected_name(page) == "render"
    click_box(page, 0.1, 3)
    assert get_selected_name(page) == "draw"
    page.click("#reset-zoom")
    click_box(page, 0.1, 2)
    assert get_status(page) == "parse 40.00% (40), self 10.00% (10)"
    page.click("#bottom-up")
    click_box(page, 0.1, 1)
    assert get_status(page) == "scan 50.00% (50)"
    click_box(page, 0.9, 2)
    assert get_status(page) == "render 20.00% (20)"


def test_flame_graph_click_on_narrow_group_zooms_into_it(page, tmp_path):
    text = "".join(f"main;f{index:03} 1\n" for index in range(200)) + "main;wide 1800\n"
    open_report(page, tmp_path, read_from_bytes(text))
    show_view(page, "flame")
    click_box(page, 0.05, 2)
    click_box(page, 0.5 + 0.0025, 2)
    assert get_selected_name(page) in ("f100", "f101")


def test_call_graph_pans_zooms_and_opens_function(page, tmp_path):
    open_report(page, tmp_path, read_from_bytes(SMALL_TEXT + "main;rare 0.01\n"))
    page.click("#summary button:text-is('rare')")
    show_view(page, "graph")
    assert "rare is not among the functions drawn" in page.inner_text("#graph .notice")
    node = page.locator(".node", has_text="parse")
    initial_box = node.bounding_box()
    node.hover()
    page.mouse.down()
    page.mouse.move(initial_box["x"] + initial_box["width"] / 2 + 100, initial_box["y"] + 5)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(initial_box["x"] + 100, abs=2)
    page.click("#fit")
    assert node.bounding_box() == pytest.approx(initial_box)
    press_keys(page, "+")
    assert node.bounding_box()["width"] == pytest.approx(initial_box["width"] * 1.4, abs=2)
    # The first click removes the notice, which must not move the node.
    node.dblclick()
    assert "parse" in page.inner_text("#function-list [aria-selected=true]")


def test_report_works_by_keyboard_alone(page, tmp_path):
    open_report(page, tmp_path, PROFILE)
    press_keys(page, "Tab", "ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown", "Enter")
    assert page.is_visible("#flame")
    assert get_selected_name(page) == "main"
    press_keys(page, "Escape")
    assert page.is_disabled("#reset-zoom")
    press_keys(page, "3", "n")
    assert get_selected_name(page) == "alpha"
    press_keys(page, "Enter", "End")
    assert get_selected_name(page) == get_names(page, "function-list")[-1]
    press_keys(page, "/", *"gam", "Enter")
    assert get_selected_name(page) == "gamma"
    press_keys(page, "Enter", "ArrowDown", "Space")
    caller = build_caller_table(PROFILE, "gamma")[1]["name"]
    assert get_selected_name(page) == caller
    press_keys(page, "/", "Enter", "5", "ArrowUp", "ArrowUp")
    assert get_status(page, "butterfly").startswith(caller)
    press_keys(page, "6", "Shift+Tab", *"2.5", "Enter")
    assert get_time_range(page) == [0, 2.5]


def build_markup_profile():
    """Return a profile with markup in every text."""
    profile = build_random_profile(5, 60)
    name_by_function = dict(
        zip(dict.fromkeys(frame.name for frame in profile.frames), MARKUP_NAMES, strict=True)
    )
    frames = [
        frame._replace(
            name=name_by_function[frame.name], module=MARKUP_NAMES[4], file=MARKUP_NAMES[2]
        )
        for frame in profile.frames
    ]
    threads = [
        thread._replace(
            name=MARKUP_NAMES[0],
            labels=tuple(label._replace(value=MARKUP_NAMES[5]) for label in thread.labels),
        )
        for thread in profile.stacks.threads
    ]
    return replace(
        profile,
        frames=[*frames[:-1], frames[-1]._replace(kind="waiting")],
        body=replace(profile.stacks, threads=threads),
        metrics=tuple(
            metric._replace(name=MARKUP_NAMES[0], unit="bytes") for metric in profile.metrics
        ),
        source="<img src=x onerror=alert(1)> $style \x1b",
        notes=MARKUP_NAMES,
        metadata={"kernel": MARKUP_NAMES[0]},
        counters=(Counter(*MARKUP_NAMES[:3], [FIRST_TIMESTAMP, FIRST_TIMESTAMP + 10**8], [1, 2]),),
        marks=(Mark(FIRST_TIMESTAMP, 10**8, *MARKUP_NAMES[:3]),),
    )


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_markup_in_names_stays_text_without_requests(page, tmp_path, theme):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.emulate_media(color_scheme=theme)
    (tmp_path / MARKUP_NAMES[2]).write_text("\n".join(MARKUP_NAMES * 2))
    path = open_report(
        page, tmp_path, build_markup_profile(), source=True, source_dirs=[str(tmp_path)]
    )
    assert page.get_attribute("html", "data-theme") == theme
    assert page.inner_text("h1") == "<img src=x onerror=alert(1)> $style \\x1b"
    assert len(get_tab_titles(page)) == 10
    page.locator("#summary button.name").first.click()
    page.click("#focus")
    for tab in page.locator("[role=tab]").all():
        tab.click()
        page.mouse.move(700, 250)
        assert not re.search("[\x00\x07\x1b\u202e]", page.locator("body").inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") == 1280
    assert page.locator("img, [onerror], [onload]").count() == 0
    assert page.locator("script").count() == 3
    names = {*MARKUP_NAMES[:5], "bell\\x07 escape\\x1b[31m \\u202egnp.exe \\x00", "__proto__"}
    assert set(get_texts(page, ".node title")) == names
    show_view(page, "source")
    assert MARKUP_NAMES[0] in get_texts(page, "#function-code .code")
    page.click("#theme")
    assert page.get_attribute("html", "data-theme") != theme
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_timeline_shows_counters_with_units_and_marks(page, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_MARKS", 2)
    times = [FIRST_TIMESTAMP + second * 10**9 for second in range(4)]
    marks = tuple(
        Mark(time, 10**8 * (index + 1), "gtk", "frame", f"no. {index}")
        for index, time in enumerate(times)
    )
    counters = (Counter("Memory", "Used", "Bytes", times, [5, 7, 9 << 20, 6]),)
    open_report(page, tmp_path, replace(PROFILE, counters=counters, marks=marks))
    assert "Of 4 marks, only the 2 longest are drawn." in page.inner_text("#summary")
    show_view(page, "timeline")
    for name, expected in (("Memory · Used", "Used: 9 MiB"), ("gtk · frame", "no. 2 (0.3 s)")):
        plot = page.locator(".lane", has_text=name).locator(".plot")
        plot.hover(position={"x": plot.bounding_box()["width"] * 2.2 / DURATION_SECONDS, "y": 10})
        assert get_status(page, "timeline").endswith(expected)


def test_timeline_many_threads_offers_remaining_lanes(page, tmp_path):
    threads = [Thread("worker", 1, tid) for tid in range(1, 21)]
    samples = replace(PROFILE.samples, thread=PROFILE.samples.stack // 4 % len(threads))
    body = replace(PROFILE.stacks, threads=threads, samples=(samples,))
    open_report(page, tmp_path, PROFILE.with_single_metric(PROFILE.metric, body))
    show_view(page, "timeline")
    page.click("button:text-is('Show 8 more')")
    assert page.locator(".lane button:has-text('worker')").count() == len(threads)


def test_waits_view_matches_wait_table(page, tmp_path):
    frames = [Frame(name, "/bin/app") for name in ("main", "update", "load")]
    frames.append(Frame("read", "/lib/libc.so.6"))
    frames += [Frame(f"[waiting: {reason}]", kind="waiting") for reason in ("lock", "disk")]
    stacks = [[0, 1, 4], [0, 2, 3, 5], [0, 2, 4], [0, 1]]
    profile = build_simple_profile(frames, stacks, [40, 30, 20, 10])
    open_report(page, tmp_path, profile)
    show_view(page, "waits")
    assert [(row["name"], row["Reason"], row["Total"]) for row in get_rows(page, "wait-list")] == [
        (row["name"], row["reason"], format_percent(row["total"], 100))
        for row in build_wait_tables(profile).waits
    ]
    assert get_names(page, "wait-callers") == ["update", "main"]


def test_memory_view_shows_events_side_by_side(page, tmp_path):
    profile = replace(
        build_simple_profile([Frame("main"), Frame("cache"), Frame("parse")], [[0]], [1]),
        body=build_stacks_from_lists([[0, 1], [0, 2]], [1024, 3072], [512, 0]),
        metrics=(Metric("allocated", "bytes", 4096), Metric("leaked", "bytes", 512)),
    )
    open_report(page, tmp_path, profile)
    show_view(page, "memory")
    assert [
        (row["name"], row["allocated"], row["leaked"]) for row in get_rows(page, "memory-functions")
    ] == [
        ("main", "4 KiB", "512 B"),
        ("parse", "3 KiB", "0"),
        ("cache", "1 KiB", "512 B"),
    ]


def test_source_view_keeps_static_functions_apart(page, tmp_path):
    frames = [
        Frame("step", file="/src/a/step.c", line=3, disambiguator=1),
        Frame("step", file="/src/a/step.c", line=4, disambiguator=1),
        Frame("step", file="/src/b/step.c", line=3, disambiguator=2),
    ]
    open_report(page, tmp_path, build_simple_profile(frames, [[0], [1], [2]], [20, 50, 30]))
    show_view(page, "source")
    lines = [row["Line"] for row in get_rows(page, "hot-lines")]
    assert lines == ["a/step.c:4", "b/step.c:3", "a/step.c:3"]
    page.locator("#hot-lines .rows .row").first.click()
    assert [(row["Line"], row["Self"]) for row in get_rows(page, "function-code")[1:]] == [
        ("3", "20.00%"),
        ("4", "50.00%"),
    ]


def test_thinned_report_keeps_function_table_and_self_costs(page, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPORT_TREE_NODES", 200)
    (note,) = save_to_path(PROFILE, tmp_path / "thinned.html")
    assert "shortened" in note
    open_file(page, tmp_path / "thinned.html")
    assert re.search(r"stacks with [\d.]+% of the cost", page.inner_text("#summary"))
    show_view(page, "functions")
    assert_functions_match(page, PROFILE)
    page.select_option("#thread", "thread:10:11")
    expected = {
        row["name"]: format_percent(row["self"], PROFILE.metric.total)
        for row in build_function_table(apply_filters(PROFILE, Filters(thread=11)))
    }
    actual = {row["name"]: row["Self"] for row in get_rows(page, "function-list")}
    assert actual == {**expected, "[thinned]": "0.00%"}


def test_very_deep_stack_renders_without_recursion(page, tmp_path):
    depth = 70_000
    frames = [Frame(f"f{index}") for index in range(depth)]
    open_report(page, tmp_path, build_simple_profile(frames, [range(depth), [0]], [1, 999]))
    show_view(page, "flame")
    page.click("#bottom-up")
    page.click("#fold-recursion")
    show_view(page, "functions")
    locate_row(page, "function-list", "f69999").click()
    assert get_names(page, "callers")[:2] == ["f69999", "f69998"]


def test_invalid_url_opens_summary(page, tmp_path):
    path = open_report(page, tmp_path, read_from_bytes(SMALL_TEXT))
    open_file(page, path, "#view=constructor&event=7&thread=9&fn=99&time=3.1&zoom=88~x~-4")
    assert page.is_visible("#summary")
    assert get_selected_name(page) is None
    show_view(page, "flame")
    assert get_status(page) == "all 100.00% (100)"


def test_threshold_above_all_functions_leaves_other_views(page, tmp_path):
    (note,) = save_to_path(read_from_bytes("a 1\nb 1\n"), tmp_path / "report.html", None, 90)
    assert "no function reaches 90%" in note
    open_file(page, tmp_path / "report.html", "#view=graph")
    page.click("#zoom-in")
    assert "lower -n" in page.inner_text("#graph")


def test_comparison_links_verdict_table_and_graphs(page, tmp_path):
    path = tmp_path / "diff.html"
    inputs = write_profile_pair(tmp_path)
    run_command("prof-diff", *inputs, "--fail-over", "5", "-o", path, status=3)
    assert str(tmp_path) not in extract_report_text(path.read_bytes())
    open_file(page, path)
    assert page.inner_text("#verdict h2").startswith("Regression: the total changed by +40.0%")
    row = get_rows(page, "change-list")[0]
    assert (row["name"], row["Self change"], row["Self %"]) == ("parse", "+4,500", "+75.0%")
    assert re.fullmatch(r"\+[\d.]+% to \+[\d.]+%", row["Self 95% interval"])
    locate_row(page, "change-list", "parse").click()
    show_view(page, "graph")
    assert get_texts(page, ".node.selected title") == ["parse"]
    show_view(page, "flame")
    click_box(page, 0.06, 2)
    assert get_status(page) == "old 1,000 → 0 (removed)"
    page.fill("#search", "parse")
    assert page.inner_text("#matched") == "Matched: 60.00% before, 75.00% after"
    page.reload()
    wait_for_report(page)
    assert get_selected_name(page) == "old"
