"""Zoom, search and tooltips of the flame graph in a browser."""

import pytest

from proftools.model.names import escape_control_characters
from tests.helpers.commands import read_from_bytes, write_to_bytes
from tests.helpers.names import SPECIAL_CHARACTER_NAMES

SMALL = b"main;parse;read 300\nmain;parse 100\nmain;draw;read;read 200\nmain;draw;blit 400\n"
SPIKE = SMALL + b"main;" + b"deep;" * 3000 + b"end 5\n"


def render_svg(folded):
    return write_to_bytes(read_from_bytes(folded, "folded"), "flame")


def run_search(page, query):
    """Search for `query`, and return the result that the status line shows."""
    page.once("dialog", lambda dialog: dialog.accept(query))
    page.click("#search")
    return page.wait_for_selector("#matched:not(:empty)").text_content()


@pytest.fixture
def open_svg(page, tmp_path):
    def load_svg(svg):
        (tmp_path / "flame.svg").write_bytes(svg)
        page.goto((tmp_path / "flame.svg").as_uri())
        return lambda name: page.locator("#frames > *").filter(has_text=f"{name} (").first

    return load_svg


def test_flame_graph_hover_zoom_and_reset_update_page(page, open_svg):
    locate_frame = open_svg(render_svg(SMALL))
    before = page.evaluate("document.getElementById('frames').innerHTML")
    locate_frame("parse").hover()
    assert page.locator("#details").text_content() == "Function: parse (400, 40.00%)"
    locate_frame("parse").click()
    assert locate_frame("parse").locator("rect").get_attribute("width") == "1180"
    assert not locate_frame("draw").is_visible()
    page.click("#unzoom")
    after = page.evaluate("document.getElementById('frames').innerHTML")
    assert after.replace(' class=""', "") == before


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("^read$", "Matched: 50.00%"), ("dr|bl", "Matched: 60.00%"), ("(", "Matched: 0.00%")],
)
def test_flame_search_nested_matches_count_once(page, open_svg, pattern, expected):
    open_svg(render_svg(SMALL))
    assert run_search(page, pattern) == expected


def test_flame_search_counts_and_marks_undrawn_frames(page, open_svg):
    stacks = "".join(f"main;f{index};operator[] 1\n" for index in range(0, 4000, 10))
    open_svg(render_svg(f"{stacks}main;wide 39600\n"))
    assert page.locator("#frames > *").count() == 3
    assert run_search(page, "operator[]") == "Matched: 1.00%"
    assert page.locator("#markers").bounding_box()["width"] == pytest.approx(12, abs=3)


def test_flame_search_differential_graph_gives_both_sides(page, open_svg):
    open_svg(render_svg("main;parse 60 105\nmain;render 40 35\n"))
    assert run_search(page, "parse") == "Matched: 60.00% before, 75.00% after"


def test_flame_status_line_long_name_keeps_method_and_costs_in_view(page, open_svg):
    name = f"{'a_long_namespace_' * 40}::Parser<{'int, ' * 80}int>::parse_line(int)"
    open_svg(render_svg(f"main;{'call;' * 80}{name} 100\n"))
    run_search(page, "parse_line")
    page.locator("#frames > *").last.hover()
    details, matched = (page.locator(selector) for selector in ("#details", "#matched"))
    assert details.text_content().endswith("::parse_line (100, 100.00%)")
    box = details.bounding_box()
    assert box["x"] + box["width"] < matched.bounding_box()["x"]
    assert page.evaluate("scrollY") < 100
    assert box["y"] + box["height"] <= page.viewport_size["height"]


def test_flame_zoom_deep_stack_restores_row_height(page, open_svg):
    locate_frame = open_svg(render_svg(SPIKE))
    locate_frame("deep").click()
    assert locate_frame("end").locator("text").text_content() == "end"
    assert 0 <= locate_frame("deep").bounding_box()["y"] < 768


def test_flame_graph_special_characters_remain_text(page, open_svg):
    names = [*SPECIAL_CHARACTER_NAMES, "]]></script><script>alert(1)</script>"]
    open_svg(write_to_bytes(read_from_bytes(";".join(names) + " 5\n", "folded"), "flame"))
    page.locator("#frames > *").nth(1).click()
    assert page.locator("#frames text").all_text_contents() == [
        "all",
        *map(escape_control_characters, names),
    ]
