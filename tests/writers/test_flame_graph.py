"""The layout and the SVG of flame graphs."""

from collections import Counter
from xml.etree import ElementTree

from hypothesis import given

from proftools.model.frames import Frame
from proftools.writers.common.colors import FLAME_PALETTES, choose_flame_color, compute_luminance
from proftools.writers.flamegraph.layout import compute_flame_layout
from tests.helpers.commands import (
    DATA,
    run_command,
    run_expecting_error,
)
from tests.helpers.stacks import STACKS, build_folded_profile

SVG = "{http://www.w3.org/2000/svg}"
SMALL = b"main;parse;read 300\nmain;parse 100\nmain;draw;read;read 200\nmain;draw;blit 400\n"
SPIKE = SMALL + b"main;" + b"deep;" * 3000 + b"end 5\n"


def parse_frames(svg):
    frames = ElementTree.fromstring(svg).find(f"{SVG}g[@id='frames']")
    return [(box.find(f"{SVG}title").text, box.find(f"{SVG}rect").attrib) for box in frames]


def run_flamegraph(*flags, stdin=SMALL, **popen):
    return run_command("flamegraph", *flags, stdin=stdin, **popen).stdout


@given(STACKS)
def test_layout_has_one_rectangle_per_path(stacks):
    expected = Counter()
    for stack, weight in stacks.items():
        expected.update({stack[:depth]: weight for depth in range(1, len(stack) + 1)})
    flame = compute_flame_layout(build_folded_profile(stacks), 0)
    actual = {}
    for box in flame.rectangles[1:]:
        candidates = (b for b in flame.rectangles[1:] if b.depth <= box.depth)
        path = (b.label for b in candidates if b.start <= box.start < b.start + b.weight)
        actual[tuple(flame.frames[label].name for label in path)] = box.weight
    assert actual == expected
    assert len(flame.rectangles) == len(expected) + 1


def test_flame_graph_unitless_weights_set_widths_without_unit():
    actual = dict(parse_frames(run_flamegraph()))
    assert float(actual["all (1,000, 100%)"]["width"]) == 1180
    assert float(actual["parse (400, 40.00%)"]["x"]) == 10 + 708
    assert b"sample" not in run_flamegraph()


def test_flame_graph_shows_unit_and_estimate():
    assert "add_tax (2 ms, 66.67%)" in dict(
        parse_frames(run_flamegraph(DATA / "text" / "crlf.perf.txt"))
    )
    assert b"estimated" in run_flamegraph(
        "--subtitle", "x", DATA / "text" / "gprof_cycle.gprof.txt"
    )


def test_flamegraph_accepts_flamegraph_pl_flags():
    flags = ["-title", "A <b>", "--width=620", "--countname", "us", "--factor", "2", "--color=java"]
    svg = run_flamegraph(*flags, "--hash", "--random", "--minwidth", "25%", "--total", "2000")
    assert b">A &lt;b&gt;<" in svg
    assert [(title, float(box["width"])) for title, box in parse_frames(svg)][:3] == [
        ("all (2,000 us, 50.00%)", 300),
        ("main (2,000 us, 50.00%)", 300),
        ("draw (1,200 us, 30.00%)", 180),
    ]
    assert b"<title>read (400" not in svg
    assert "read (500, 50.00%)" in dict(parse_frames(run_flamegraph("--reverse")))
    root, main = (float(box["y"]) for _, box in parse_frames(run_flamegraph("--inverted"))[:2])
    assert main == root + 16
    chart = parse_frames(run_flamegraph("--flamechart", stdin=b"m;b 1\nm;a 1\nm;b 1\n"))
    assert [title[0] for title, _ in chart[2:]] == ["b", "a", "b"]
    assert "--colors must be one of" in run_expecting_error(
        "flamegraph", "--colors", "x", stdin=SMALL, status=2
    )


def test_flamegraph_applies_palette_and_attribute_files(tmp_path):
    (tmp_path / "palette.map").write_text("parse->rgb(1,2,3)\n")
    (tmp_path / "attrs").write_text("blit\thref=blit.html\ttitle=Copies\n")
    svg = run_flamegraph("--cp", "--nameattr", "attrs", cwd=tmp_path)
    assert dict(parse_frames(svg))["parse (400, 40.00%)"]["fill"] == "rgb(1,2,3)"
    assert b'<a href="blit.html"><title>Copies<' in svg
    assert "draw->#" in (tmp_path / "palette.map").read_text()


def test_flame_colors_are_deterministic_distinct_and_readable():
    assert run_flamegraph() == run_flamegraph()
    fills = [
        box["fill"]
        for _, box in parse_frames(run_flamegraph(stdin=b"f;f_[k];f_[j];f_[i];f 1\n"))[1:]
    ]
    assert len(set(fills)) == 4
    assert fills[0] == fills[4]
    for palette in FLAME_PALETTES:
        assert (
            min(compute_luminance(choose_flame_color(Frame(f"f{i}"), palette)) for i in range(300))
            > 0.175
        )


def test_flame_graph_deep_narrow_stack_has_reduced_height():
    svg = run_flamegraph(stdin=SPIKE)
    assert int(ElementTree.fromstring(svg).get("height")) < 450
    assert len(parse_frames(svg)) == len(parse_frames(run_flamegraph())) + 3001


def test_flame_graph_filtered_percentages_use_unfiltered_total():
    path = DATA / "text" / "gprof_cycle.gprof.txt"
    assert parse_frames(run_flamegraph("--focus", "maybe_log", path))[0][0] == "all (30 ms, 23.08%)"
    assert parse_frames(run_flamegraph("--focus", "parse"))[0][0] == "all (400, 40.00%)"
