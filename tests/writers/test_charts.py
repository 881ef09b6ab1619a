"""Charts: their values, layout and image files, and the data of the timeline."""

import io
import itertools
import os
import struct
import xml.etree.ElementTree as ElementTree
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from proftools.analysis.diff.compare import compare_profiles
from proftools.analysis.time_series import build_timeline
from proftools.arrays.columns import make_constant_array
from proftools.errors import UsageError
from proftools.model.frames import Frame
from proftools.model.profile import Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Samples, Thread, build_stacks_from_lists
from proftools.writers.chart import writer as chart
from proftools.writers.flamegraph.layout import compute_flame_layout
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
    run_command,
    run_expecting_error,
    write_to_bytes,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GPROF = DATA / "text" / "gprof_cycle.gprof.txt"
LONG_NAME = (
    "std::__detail::_Executor<{0}, std::allocator<{0}>, true>::_M_handle_alternative_branch(long)"
)
NAMES = [
    "main",
    LONG_NAME.format("char"),
    LONG_NAME.format("wchar_t"),
    "Foo$$Lambda$x^2$",
    "</text><img onerror=1>\x1b[2J",
    "日本語",
    "W" * 300,
    "_private",
]
MS = 10**6


def build_profile(leaves, times=None, source="run/perf.data"):
    """Build a 1 ms sample for each of `leaves`. Even ones are in a library and another thread."""
    frames = [Frame(name, "/bin/app" if i % 2 else "/lib/libx.so") for i, name in enumerate(NAMES)]
    frames[0] = Frame("main", "/bin/app")
    stack, size = np.array(leaves), len(leaves)
    times = np.arange(size) * MS if times is None else np.array(times)
    samples = Samples(
        stack, stack % 2, make_constant_array(MS, size), times, make_constant_array(1, size)
    )
    stacks = build_stacks_from_lists([[0, leaf] if leaf else [0] for leaf in range(len(NAMES))], [])
    stacks = replace(stacks, threads=[Thread("io", 7, 8), Thread("app", 7, 7)], samples=(samples,))
    metric = Metric("cpu-clock", "nanoseconds", size * MS)
    return ProfileData(frames, (metric,), stacks, source=source)


LEAVES = [leaf for leaf in range(8) for _ in range(100 - 10 * leaf)]
PROFILE = replace(
    build_profile(LEAVES),
    counters=(
        Counter("CPU", "CPU use", "Percent of one CPU", [0, 200 * MS], [20, 90]),
        Counter("Memory", "$Resident$", "Bytes", [0, 200 * MS], [1 << 20, 3 << 20]),
    ),
    marks=(Mark(100 * MS, 50 * MS, "gc", "$pause$"),),
)
LATER = build_profile(LEAVES + [1] * 200 + [3] * 2, source="later/perf.data")
NIGHTLY_PROFILES = [
    build_profile(LEAVES + [1] * n, source=f"nightly-build-{n:04}/perf.data") for n in range(30)
]
DRAW_BY_KIND = {
    "top": lambda **options: chart.top_chart(PROFILE, **options),
    "modules": lambda **options: chart.modules_chart(PROFILE, **options),
    "threads": lambda **options: chart.threads_chart(PROFILE, **options),
    "flame": lambda **options: chart.flame_chart(PROFILE, **options),
    "timeline": lambda **options: chart.timeline_chart(PROFILE, **options),
    "diff": lambda **options: chart.diff_chart(compare_profiles(PROFILE, LATER), **options),
    "trend": lambda **options: chart.trend_chart(NIGHTLY_PROFILES, **options),
}


def collect_text_boxes(figure, monkeypatch):
    """Return the bounding box in pixels of each Text that `figure` draws."""
    texts, draw = {}, Text.draw

    def record_draw(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            texts[text] = text.get_window_extent(renderer)

    figure.canvas.draw()
    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record_draw)
        figure.canvas.draw()
    return texts


def check_layout(texts, bounds):
    assert len(texts) > 3
    for text, box in texts.items():
        assert bounds.padded(1).contains(*box.min) and bounds.padded(1).contains(*box.max), text
    # The bounding boxes of rotated labels overlap although their glyphs do not.
    upright = [pair for pair in texts.items() if pair[0].get_rotation() % 90 == 0]
    for (first, a), (second, b) in itertools.combinations(upright, 2):
        assert not a.padded(-1).overlaps(b.padded(-1)), (first, second)


@pytest.mark.fuzz
@pytest.mark.parametrize("size", [(10, None), (6, 4), (3, 2.5)])
@pytest.mark.parametrize("kind", DRAW_BY_KIND)
def test_chart_any_size_text_neither_overlaps_nor_clips(kind, size, monkeypatch):
    figure = DRAW_BY_KIND[kind](size=size, title="A $title$ that goes on " * 9).figure
    check_layout(collect_text_boxes(figure, monkeypatch), figure.bbox)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_chart_given_axes_stays_inside_and_keeps_rc_params(layout, monkeypatch):
    rc_params = dict(matplotlib.rcParams)
    figure = Figure((16, 18), layout=layout)
    FigureCanvasAgg(figure)
    axes = figure.subplots(4, 2).ravel()
    axes[-1].remove()
    for draw, ax in zip(DRAW_BY_KIND.values(), axes, strict=False):
        assert draw(ax=ax) is ax
        assert ax.get_title() and (ax.get_xlabel() or ax.child_axes[-1].get_xlabel())
    check_layout(collect_text_boxes(figure, monkeypatch), figure.bbox)
    write_to_bytes(PROFILE, "chart", image="svg", theme="dark")
    assert dict(matplotlib.rcParams) == rc_params


def test_write_chart_concurrent_threads_keep_rc_params():
    rc_params, expected = dict(matplotlib.rcParams), write_to_bytes(PROFILE, "chart", image="svg")
    with ThreadPoolExecutor(4) as threads:
        results = set(
            threads.map(lambda _: write_to_bytes(PROFILE, "chart", image="svg"), range(8))
        )
    assert results == {expected} and dict(matplotlib.rcParams) == rc_params


def get_y_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_bar_widths(ax):
    return [[pytest.approx(bar.get_width()) for bar in group] for group in ax.containers]


def test_bar_charts_show_costs_in_display_units():
    ax = chart.top_chart(PROFILE, limit=4)
    assert get_bar_widths(ax) == [[520, 90, 80, 70], [100, 90, 80, 70]]
    assert ax.get_xlabel() == "cpu-clock (ms)"
    assert len(set(get_y_labels(ax))) == 4 and get_y_labels(ax)[3] == NAMES[3]
    ax = chart.modules_chart(PROFILE)
    assert (get_y_labels(ax), get_bar_widths(ax)) == (["app", "libx.so"], [[520, 180], [340, 180]])
    ax = chart.threads_chart(PROFILE)
    assert (get_y_labels(ax), get_bar_widths(ax)) == (["io 8", "app 7"], [[280, 240]])
    assert get_y_labels(chart.top_chart(PROFILE, threshold=50)) == ["main"]


def test_diff_chart_change_within_noise_is_hollow():
    ax = DRAW_BY_KIND["diff"]()
    assert get_bar_widths(ax) == [[200, 2]]
    assert [bar.get_facecolor() == bar.get_edgecolor() for bar in ax.patches] == [True, False]


def test_trend_chart_matches_functions_across_clones_and_units():
    clones = [
        read_from_bytes(f"m;{name} {n}\nm;g 1\n")
        for name, n in (("f", 5), ("f.isra.0", 7), ("h", 2))
    ]
    ax = chart.trend_chart(clones, labels=["mon", "tue", "wed"], threshold=0)
    expected = [[5, 7, 0], [0, 0, 2], [1, 1, 1], [6, 8, 3]]
    assert [list(line.get_ydata()) for line in ax.lines] == expected
    assert [label.get_text() for label in ax.get_xticklabels()] == ["mon", "tue", "wed"]
    in_micros = PROFILE.with_metric(PROFILE.metric._replace(unit="microseconds"))
    assert list(chart.trend_chart([PROFILE, in_micros]).lines[0].get_ydata()) == [0.1, 100]


def test_flame_chart_rectangles_match_layout():
    shapes = chart.flame_chart(PROFILE).collections[0].get_paths()
    corners = [(box.start / MS, box.depth) for box in compute_flame_layout(PROFILE, 0).rectangles]
    assert np.allclose([shape.vertices[0] for shape in shapes], corners)


def test_timeline_chart_shows_counter_units_and_marks():
    ax = chart.timeline_chart(PROFILE)
    panels = {panel.texts[0].get_text(): panel for panel in ax.child_axes}
    busy, cpu, memory, marks = panels.values()
    assert list(panels)[1:] == ["CPU (%)", "Memory (MiB)", "Marks"]
    assert np.allclose(busy.lines[0].get_ydata(), 1, atol=0.06)
    assert [list(panel.lines[0].get_ydata()) for panel in (cpu, memory)] == [[20, 90], [1, 3]]
    assert np.allclose(marks.collections[0].get_paths()[0].get_extents().intervalx, (100, 150))


def test_timeline_chart_sysprof_memory_counters_get_separate_units():
    scopes = ("system", "process")
    counters = [
        Counter("Memory", "Used", f"Memory used by {scope}", [0], [2048]) for scope in scopes
    ]
    ax = chart.timeline_chart(replace(PROFILE, counters=tuple(counters)))
    headings = [panel.texts[0].get_text() for panel in ax.child_axes]
    assert headings[1:3] == ["Memory (KiB)", "Memory (pages)"]


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 10**7)), min_size=1, max_size=40),
    st.integers(0, 9),
    st.integers(2, 30),
)
def test_build_timeline_assigns_each_sample_to_its_bin(samples, limit, max_bins):
    samples = [*samples, (1, samples[0][1] + 1)]
    data = build_timeline(build_profile(*map(list, zip(*samples, strict=True))), limit, max_bins)
    edges = [round(edge * 1e9) + data.origin for edge in data.edges[:-1]] + [10**8]
    assert len(data.other_weights) == len(edges) - 1 <= max_bins

    def sum_by_bin(names):
        times = [time for leaf, time in samples if NAMES[leaf] in names]
        return [MS * sum(a <= time < b for time in times) for a, b in itertools.pairwise(edges)]

    assert data.weights == [sum_by_bin([frame.name]) for frame in data.functions]
    assert data.totals == sum_by_bin(NAMES)


def test_build_timeline_widen_includes_only_nearby_marks():
    marks = (Mark(-40 * MS, MS, "", "early"), Mark(10**15, 0, "", "elsewhere"))
    data = build_timeline(replace(PROFILE, marks=marks), widen=True)
    assert (data.origin, data.edges[-1]) == (-40 * MS, 0.559)
    assert [mark.name for mark in data.marks] == ["early"]


def extract_svg_texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_chart_special_characters_remain_text():
    texts = extract_svg_texts(write_to_bytes(PROFILE, "chart", image="svg"))
    assert {NAMES[3], "</text><img onerror=1>\\x1b[2J", "\\u65e5\\u672c\\u8a9e"} <= set(texts)
    assert "_private" in extract_svg_texts(
        write_to_bytes(PROFILE, "chart", image="svg", kind="timeline")
    )


@pytest.mark.parametrize("kind", ["top", "flame"])
def test_chart_estimated_costs_are_marked(kind):
    def is_marked_estimated(profile):
        return "estimated" in " ".join(
            extract_svg_texts(write_to_bytes(profile, "chart", image="svg", kind=kind))
        )

    assert is_marked_estimated(read_from_bytes(GPROF.read_bytes())) and not is_marked_estimated(
        PROFILE
    )


def test_top_chart_zero_time_shows_call_counts():
    ax = chart.top_chart(read_from_bytes((DATA / "text" / "gprof_no_time.gprof.txt").read_bytes()))
    assert (ax.get_title(), ax.get_xlabel()) == ("Functions by calls", "calls")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("image", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_chart_output_ignores_date_and_matplotlibrc(image, magic, tmp_path):
    (tmp_path / "matplotlibrc").write_text("font.size: 30\ntext.usetex: True\nsavefig.bbox: tight")
    environment = {**os.environ, "MATPLOTLIBRC": str(tmp_path), "SOURCE_DATE_EPOCH": "86400"}
    run_command("prof-chart", GPROF, "-o", tmp_path / f"chart.{image}", env=environment)
    data = (tmp_path / f"chart.{image}").read_bytes()
    assert data.startswith(magic)
    assert data == write_to_bytes(
        replace(read_from_bytes(GPROF.read_bytes()), source=str(GPROF)), "chart", image=image
    )


def read_png_size(path):
    return struct.unpack(">II", path.read_bytes()[16:24])


def test_chart_commands_apply_options(tmp_path):
    out, before, after = tmp_path / "out.png", tmp_path / "a.folded", tmp_path / "b.folded"
    before.write_text("main;parse 600\nmain;old 100\n")
    after.write_text("main;parse 900\nmain;added 50\n")
    run_command("prof-chart", before, "--size", "6x4", "--dpi", "50", "--dark", "-o", out)
    assert read_png_size(out) == (300, 200)
    assert matplotlib.image.imread(io.BytesIO(out.read_bytes()))[0, 0, :3].max() < 0.2
    (tmp_path / "palette.map").write_text("main->rgb(1,2,255)\n")
    run_command("flamegraph", before, "--width", "777", "--cp", "-o", out, cwd=tmp_path)
    assert "between 300 and" in run_expecting_error(
        "flamegraph", before, "--width", "200", "-o", out, status=2
    )
    assert read_png_size(out)[0] == 777
    assert (np.rint(matplotlib.image.imread(out) * 255) == (1, 2, 255, 255)).all(axis=2).any()
    texts = extract_svg_texts(
        run_command("prof-chart", "--kind", "diff", before, after, "--title", "T").stdout
    )
    assert {"T", "+300", "removed", "new"} <= set(texts)
    texts = extract_svg_texts(
        run_command("prof-chart", "--kind", "trend", before, after, "--focus", "old").stdout
    )
    assert "old" in texts and "parse" not in texts


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        (["--kind", "timeline"], 1, "has no timestamps"),
        (["--kind", "threads"], 1, "no thread information"),
        (["--kind", "modules"], 1, "no module information"),
        (["--kind", "trend"], 1, "two captures or more"),
        (["--kind", "diff"], 2, "two profiles"),
        (["--period", "5"], 2, "requires --kind diff"),
        (["--size", "200x200"], 2, "exceeds the limit"),
    ],
)
def test_prof_chart_error_preserves_output_file(flags, status, reason, tmp_path):
    out = tmp_path / "chart.png"
    out.write_text("kept")
    assert reason in run_expecting_error("prof-chart", GPROF, *flags, "-o", out, status=status)
    assert out.read_text() == "kept"


@pytest.mark.parametrize(
    "options",
    [
        {"size": (1, 1)},
        {"limit": 201},
        {"theme": "pink"},
        {"dpi": 5},
        {"kind": "pie"},
        {"image": "gif"},
    ],
)
def test_write_chart_invalid_option_raises_usage_error(options):
    with pytest.raises(UsageError):
        write_to_bytes(PROFILE, "chart", **options)
