"""The top functions' share of the cost over time, above the profile's counters and marks."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from proftools import limits
from proftools.analysis.time_series import (
    CounterTrack,
    MarkSpan,
    Timeline,
    build_timeline,
    has_timeline,
)
from proftools.analysis.waits import has_waits
from proftools.graph.thresholds import compute_cutoff
from proftools.model.counter_units import infer_counter_unit
from proftools.model.memory import find_heap_counter
from proftools.model.profile import ProfileData, get_event_name
from proftools.model.units import (
    SECONDS_PER_UNIT,
    choose_display_scale,
    format_count,
    format_weight,
)
from proftools.writers.chart.canvas import (
    DEFAULT_SERIES_COUNT,
    LINE_HEIGHT,
    Y_AXIS_WIDTH,
    ChartCanvas,
    resolve_limit,
)
from proftools.writers.chart.heap import draw_heap_chart
from proftools.writers.chart.options import ChartOptions
from proftools.writers.chart.text import (
    describe_profile,
    fit_names,
    fit_text,
    format_axis_label,
    make_label_frame,
)
from proftools.writers.chart.theme import get_theme
from proftools.writers.chart.waits import prepare_waits

_MAX_BINS = 100
_MAX_PANELS = 7
_MAX_LINES_PER_PANEL = 4
_HATCHES = ("", "////", "....")
# Heights in font sizes: the main plot (default and minimum), a panel, and a panel's heading.
_MAIN_HEIGHT, _MIN_MAIN_HEIGHT, _PANEL_HEIGHT, _HEADING_HEIGHT = 26, 9, 6.4, 2.6


class _Panel(NamedTuple):
    """A small plot below the main one, which shows either counter tracks or rows of marks."""

    heading: str
    tracks: Sequence[CounterTrack] = ()
    marks: Sequence[tuple[str, list[MarkSpan]]] = ()


def draw_timeline_chart(
    profile: ProfileData, options: ChartOptions, ax: Axes | None = None
) -> Axes:
    """Draw the self costs of `profile` over time. The panels are the result's `child_axes`."""
    heap = find_heap_counter(profile)
    if heap and not has_timeline(profile):
        return draw_heap_chart(profile, heap, options, ax)
    colors = get_theme(options.theme)
    labeled_profile, omissions = prepare_waits(profile)
    timeline = build_timeline(
        labeled_profile,
        resolve_limit(options.limit, DEFAULT_SERIES_COUNT, limits.MAX_CHART_SERIES),
        _MAX_BINS,
        widen=True,
    )
    panels = [
        _build_load_panel(profile, timeline),
        *_build_mark_panels(timeline.marks),
        *_build_counter_panels(timeline),
    ]
    bin_description = f"bins of {format_weight(timeline.edges[1], 'seconds')}"
    canvas = ChartCanvas(
        ax, options.size, colors, [*describe_profile(profile), *omissions, bin_description]
    )
    font_size, panel_spacing = canvas.font_size, _PANEL_HEIGHT + _HEADING_HEIGHT
    main_height = max(_MAIN_HEIGHT, LINE_HEIGHT * (len(timeline.functions) + 1))
    preferred_height = font_size * (main_height + panel_spacing * min(len(panels), _MAX_PANELS))
    height = canvas.allocate_plot_height(preferred_height, font_size * 5) / font_size
    visible = panels[: min(_MAX_PANELS, max(0, int((height - _MIN_MAIN_HEIGHT) / panel_spacing)))]
    # The marks have priority over the counters when panels are omitted, but are drawn last.
    visible.sort(key=lambda panel: bool(panel.marks))
    main_height = height - panel_spacing * len(visible)
    cutoff = compute_cutoff(options.threshold, profile.metric.total)
    series_count = min(
        int(main_height / LINE_HEIGHT) - 1, sum(sum(row) >= cutoff for row in timeline.weights)
    )

    names = fit_names(timeline.functions[:series_count], canvas.width * 0.3, font_size)
    left = font_size * Y_AXIS_WIDTH
    right = canvas.measure_side_legend(
        [
            *names,
            "all others",
            *(name for panel in visible for name in _fit_panel_labels(canvas, panel)),
        ]
    )
    axis_length = canvas.width - left - right
    factor, symbol = choose_display_scale(timeline.edges[-1], "seconds")
    axes = [canvas.position_axes(left, right, 0, main_height / height)]
    _draw_stacked_percentages(canvas, timeline, names, factor)
    canvas.configure_axis(canvas.ax, "y", "share of self cost (%)", main_height * font_size)
    for index, panel in enumerate(visible):
        top = main_height + index * panel_spacing + _HEADING_HEIGHT
        inset = canvas.ax.inset_axes((0, 0, 1, 1), sharex=canvas.ax)
        axes.append(
            canvas.position_axes(left, right, top / height, (top + _PANEL_HEIGHT) / height, inset)
        )
        _draw_panel(canvas, inset, panel, factor, axis_length)
    canvas.ax.set_xlim(0, timeline.edges[-1] * factor)
    label = f"elapsed time ({symbol})"
    if omitted_count := len(panels) - len(visible):
        label += f" · {format_count(omitted_count, 'more panel')} omitted"
    for panel_ax in axes:
        canvas.configure_axis(panel_ax, "x", label if panel_ax is axes[-1] else "", axis_length)
        panel_ax.tick_params(labelbottom=panel_ax is axes[-1])
    canvas.draw_header("Top functions over time" if options.title is None else options.title)
    return canvas.ax


def _draw_stacked_percentages(
    canvas: ChartCanvas, timeline: Timeline, names: list[str], factor: float
) -> None:
    """Draw a stacked area for each of `names`. `factor` converts seconds to the x axis's unit."""
    colors, ax = canvas.theme, canvas.ax
    totals = np.array(timeline.totals, float)
    cumulative_weights = [
        *accumulate(np.array(row) for row in timeline.weights[: len(names)]),
        totals,
    ]
    baseline, legend_entries = np.zeros(len(totals)), []
    for index, (name, top) in enumerate(
        zip([*names, "all others"], cumulative_weights, strict=True)
    ):
        hatch_index, color_index = divmod(index, len(colors.series))
        is_other = index == len(names)
        fill, hatch = (
            (colors.other_series, "")
            if is_other
            else (colors.series[color_index], _HATCHES[hatch_index])
        )
        percentages = 100 * top / np.where(totals > 0, totals, 1)
        if (percentages > baseline + 1e-9).any():
            properties: dict[str, Any] = {
                "fc": fill,
                "hatch": hatch,
                "ec": colors.background,
                "lw": 0,
            }
            ax.stairs(
                percentages, np.array(timeline.edges) * factor, baseline=baseline, fill=True
            ).set(**properties)
            legend_entries.append((name, Patch(**properties)))
        baseline = percentages
    # In a flat profile the other functions would fill the plot, so the y axis clips them.
    top_fractions = (
        cumulative_weights[-2] / np.where(totals > 0, totals, 1) if names else np.ones(1)
    )
    ax.set_ylim(0, min(100, 10 * math.ceil(11 * top_fractions.max())))
    canvas.draw_side_legend(ax, legend_entries[::-1])


def _build_load_panel(profile: ProfileData, timeline: Timeline) -> _Panel:
    """Return the panel of cost per second, which the percentages of the main plot do not show."""
    metric, edges = profile.metric, np.array(timeline.edges)
    # Omit a short last bin: it always ends with a sample, which would appear as a spike.
    complete_bins = slice(-1 if edges[-1] - edges[-2] < edges[1] / 2 else None)
    rates = (np.array(timeline.totals) / np.diff(edges))[complete_bins]
    bin_centers = ((edges[1:] + edges[:-1]) / 2)[complete_bins].tolist()
    factor, symbol = choose_display_scale(rates.max(), metric.unit)
    heading = f"{format_axis_label(metric, symbol)} per second"
    if metric.unit in SECONDS_PER_UNIT:
        factor = SECONDS_PER_UNIT[metric.unit]
        subject = "Threads" if has_waits(profile) else "Busy threads"
        heading = f"{subject} ({get_event_name(metric)} per second)"
    return _Panel(heading, [CounterTrack("", "", "", bin_centers, (rates * factor).tolist())])


def _build_counter_panels(timeline: Timeline) -> list[_Panel]:
    """Return a panel for each category and unit."""
    groups: dict[tuple[str, str], list[CounterTrack]] = {}
    for track in timeline.counters:
        unit: str = infer_counter_unit(track.category, track.name, track.description) or ""
        groups.setdefault((track.category, unit), []).append(track)
    panels = []
    for (category, unit), tracks in groups.items():
        tracks.sort(key=lambda track: (track.name != "Combined", -max(map(abs, track.values))))
        visible, factor = tracks[:_MAX_LINES_PER_PANEL], 1.0
        if unit == "bytes":
            factor, unit = choose_display_scale(
                max(max(track.values) for track in visible), "bytes"
            )
        visible = [
            track._replace(values=[value * factor for value in track.values]) for track in visible
        ]
        heading = category or "Counters"
        if unit:
            heading += f" ({unit})"
        panels.append(_Panel(heading + _describe_truncation(len(tracks)), visible))
    return panels


def _build_mark_panels(marks: list[MarkSpan]) -> list[_Panel]:
    """Return a panel of the `marks` with the longest total duration, or none without marks."""
    rows: dict[str, list[MarkSpan]] = {}
    for mark in marks:
        rows.setdefault(": ".join(filter(None, (mark.group, mark.name))), []).append(mark)
    longest = sorted(rows.items(), key=lambda row: -sum(mark.end - mark.start for mark in row[1]))
    return (
        [_Panel("Marks" + _describe_truncation(len(rows)), marks=longest[:_MAX_LINES_PER_PANEL])]
        if rows
        else []
    )


def _describe_truncation(series_count: int) -> str:
    """Return the heading's suffix for a panel that cannot show all `series_count` series."""
    if series_count <= _MAX_LINES_PER_PANEL:
        return ""
    return f", the largest {_MAX_LINES_PER_PANEL} of {series_count:,}"


def _fit_panel_labels(canvas: ChartCanvas, panel: _Panel) -> list[str]:
    names = [track.name for track in panel.tracks] + [name for name, _ in panel.marks]
    return fit_names(list(map(make_label_frame, names)), canvas.width * 0.3, canvas.font_size)


def _draw_panel(
    canvas: ChartCanvas, ax: Axes, panel: _Panel, factor: float, axis_length: float
) -> None:
    """Draw `panel` on `ax`. `factor` converts seconds to the x axis's unit."""
    colors, font_size, names = canvas.theme, canvas.font_size, _fit_panel_labels(canvas, panel)
    heading = fit_text(panel.heading, axis_length, font_size)
    canvas.draw_text(
        0, 1, heading, canvas.translate_transform(ax.transAxes, 0, -font_size * 0.7), ax
    )
    if panel.marks:
        ax.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        transform = canvas.translate_transform(ax.get_yaxis_transform(), font_size, 0)
        for row, (name, (_, spans)) in enumerate(zip(names, panel.marks, strict=True)):
            bars = [(span.start * factor, (span.end - span.start) * factor) for span in spans]
            # The outline keeps a mark of zero duration visible.
            ax.broken_barh(bars, (row - 0.3, 0.6), color=colors.muted, linewidth=0.6)
            canvas.draw_text(1, row, name, transform, ax, va="center_baseline")
        return
    # Colors identify functions in this chart, so counters differ by line style.
    lines = [
        ax.plot(
            np.array(track.times) * factor,
            track.values,
            color=colors.foreground if index == 0 else colors.muted,
            linestyle=("-", "--", ":", "-.")[index],
            marker="o" if len(track.times) == 1 else "",
            markersize=3,
            linewidth=1.1,
        )[0]
        for index, track in enumerate(panel.tracks)
    ]
    values = [value for track in panel.tracks for value in track.values]
    ax.set_ylim(min(0, *values) * 1.1, max(0, *values) * 1.1 if any(values) else 1)
    canvas.configure_axis(ax, "y", "", _PANEL_HEIGHT * font_size * 1.3)
    if any(names):
        canvas.draw_side_legend(ax, list(zip(names, lines, strict=True)))
