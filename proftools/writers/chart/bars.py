"""Bar charts: functions, modules, threads, and the changes between two profiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from proftools import limits
from proftools.analysis.diff.result import Diff, SortKey, validate_sort_key
from proftools.analysis.filters.grouping import group_frames
from proftools.analysis.labels import remove_labels
from proftools.arrays.columns import sum_by_group
from proftools.errors import NoMatchError, UnsupportedError
from proftools.graph.costs import compute_costs, fall_back_to_call_counts
from proftools.graph.thresholds import compute_cutoff
from proftools.model.frames import KERNEL_MODULE, Frame
from proftools.model.memory import describe_estimate
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.model.units import (
    choose_display_scale,
    compute_percentage,
    format_count,
    format_weight,
    get_symbol_unit,
)
from proftools.writers.chart.canvas import LINE_HEIGHT, ChartCanvas, resolve_limit
from proftools.writers.chart.options import ChartOptions
from proftools.writers.chart.text import (
    describe_profile,
    fit_names,
    format_axis_label,
    make_label_frame,
    measure_max_width,
    shorten_sources,
)
from proftools.writers.chart.theme import get_theme
from proftools.writers.chart.uncertainty import build_uncertainty_legend, draw_uncertainty
from proftools.writers.chart.waits import prepare_waits
from proftools.writers.common.diff_text import (
    describe_noise,
    format_before_after,
    format_diff_summary,
    format_noise_mark,
    format_relative_change,
    format_signed_weight,
    format_status,
)
from proftools.writers.common.text import format_thread_label

_DEFAULT_BAR_COUNT = 15
_ROW_HEIGHT, _MAX_ROW_HEIGHT = 2.3, 3.5
"""The default and the maximum height of a row, in font sizes."""
_BAR_HEIGHT = 0.68
_NAME_FRACTION, _NARROW_NAME_FRACTION = 0.4, 0.34
"""The fraction of the width for names, beside two value columns and beside three."""
_MAX_VALUES_FRACTION = 0.33


class _Bar(NamedTuple):
    frame: Frame
    self_cost: float
    total: float


def draw_top_chart(profile: ProfileData, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw the top functions of `profile`, with each self cost over its total."""
    sort = options.sort or "self"
    profile = fall_back_to_call_counts(profile)
    labeled_profile, omissions = prepare_waits(profile) if sort == "self" else (profile, [])
    bars = _rank_bars(profile, _build_bars(labeled_profile), "function", sort, options.threshold)
    return _draw_cost_bars(profile, bars, "function", sort, options, ax, omissions)


def draw_modules_chart(profile: ProfileData, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw the self cost and total of each executable and library in `profile`."""
    sort = options.sort or "self"
    # Folded text can mark kernel frames, but that alone is not module information.
    if not any(
        frame.module and not (frame.raw_name and frame.module == KERNEL_MODULE)
        for frame in profile.frames
    ):
        raise UnsupportedError(
            f"{profile.source} has no module information; "
            "use a recording from prof-record, perf or Sysprof, or --kind top"
        )
    profile = group_frames(fall_back_to_call_counts(profile), "module")
    bars = _rank_bars(profile, _build_bars(profile), "module", sort, options.threshold)
    return _draw_cost_bars(profile, bars, "module", sort, options, ax)


def draw_threads_chart(profile: ProfileData, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw the cost of each thread in `profile`. A renamed thread has its costliest name."""
    profile = remove_labels(profile)
    if not profile.has_stacks or set(profile.stacks.threads) <= {Thread()}:
        raise UnsupportedError(
            f"{profile.source} has no thread information; "
            "use a recording from prof-record, perf or Sysprof, or --kind top"
        )
    threads, samples = profile.stacks.threads, profile.samples
    costs = sum_by_group(samples.thread, samples.weight, len(threads)).tolist()
    bar_by_thread: dict[object, _Bar] = {}
    for cost, thread in sorted(zip(costs, threads, strict=True), key=lambda pair: -pair[0]):
        key = thread if thread.tid is None else (thread.pid, thread.tid)
        frame, self_cost, _ = bar_by_thread.get(
            key, (make_label_frame(format_thread_label(thread)), 0, 0)
        )
        bar_by_thread[key] = _Bar(frame, self_cost + cost, self_cost + cost)
    bars = _rank_bars(profile, list(bar_by_thread.values()), "thread", "self", options.threshold)
    return _draw_cost_bars(profile, bars, "thread", None, options, ax)


def draw_diff_chart(diff: Diff, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw the largest changes in `diff`. Changes within noise are hollow bars."""
    sort = options.sort or "self"
    colors, metric = get_theme(options.theme), diff.after.metric
    ranked = [
        row for row in diff.rank_functions(sort, options.threshold) if row.frame.kind != "marker"
    ]
    if not diff.functions:
        raise UnsupportedError("neither profile has any cost to draw; profile longer runs")
    if not ranked:
        raise NoMatchError(
            f"no function of either profile reaches {options.threshold or 0:g}%; lower -n"
        )
    limit = resolve_limit(options.limit, _DEFAULT_BAR_COUNT, limits.MAX_CHART_BARS)
    changed_rows = [row for row in ranked if row.get_change(sort).delta]
    rows = (changed_rows or ranked)[:limit]
    legend_entries: list[tuple[str, Artist]] = [
        ("increased", Patch(color=colors.increase)),
        ("decreased", Patch(color=colors.primary)),
    ]
    if any(format_noise_mark(row.get_change(sort)) for row in rows):
        label = f"hollow: within {describe_noise(diff)} ({diff.confidence:g}% confidence)"
        legend_entries.append((label, Patch(facecolor="none", edgecolor=colors.muted)))
    legend_entries += build_uncertainty_legend(diff, colors)
    subtitle_parts = [
        " → ".join(shorten_sources([diff.before.source, diff.after.source])),
        format_diff_summary(diff),
    ]
    if diff.method == "sampling":
        subtitle_parts.append("only sampling noise was tested")
    if diff.estimated and sort == "total":
        subtitle_parts.append(describe_estimate(diff.after.metric))
    canvas = ChartCanvas(ax, options.size, colors, subtitle_parts, legend_entries)
    rows = rows[: _count_visible_rows(canvas, len(rows))]
    changes, unit = [row.get_change(sort) for row in rows], get_symbol_unit(metric.unit)
    value_columns = {
        "change": [format_signed_weight(change.delta, unit) for change in changes],
        "": [format_status(row) or format_relative_change(row.get_change(sort)) for row in rows],
        "before → after": [format_before_after(change, unit) for change in changes],
    }
    max_delta = max(abs(change.delta) for change in changes)
    factor, symbol = choose_display_scale(max_delta, metric.unit)
    deltas = [change.delta * factor for change in changes]
    axis_length = _draw_row_labels(canvas, [row.frame for row in rows], value_columns)
    edge_colors = [colors.increase if delta > 0 else colors.primary for delta in deltas]
    fill_colors = [
        colors.background if change.noise else color
        for color, change in zip(edge_colors, changes, strict=True)
    ]
    canvas.ax.barh(
        range(len(rows)),
        deltas,
        _BAR_HEIGHT,
        color=fill_colors,
        edgecolor=edge_colors,
        linewidth=0.8,
    )
    canvas.ax.axvline(0, color=colors.muted, linewidth=0.8)
    positions = [0, *deltas, *draw_uncertainty(canvas, diff, changes, factor)]
    padding = 0.03 * (max(map(abs, positions)) or 33)
    canvas.ax.set_xlim(min(positions) - padding, max(positions) + padding)
    canvas.configure_axis(
        canvas.ax,
        "x",
        f"change in {sort} {format_axis_label(metric, symbol)}",
        axis_length,
        signed=True,
    )
    default_title = f"Largest changes in {sort} cost" if max_delta else f"No change in {sort} cost"
    canvas.draw_header(default_title if options.title is None else options.title)
    return canvas.ax


def _build_bars(profile: ProfileData) -> list[_Bar]:
    frames, self_costs, totals, *_ = compute_costs(profile)
    bars = map(_Bar, frames, self_costs, totals, strict=True)
    return [bar for bar in bars if bar.frame.kind != "elided"]


def _rank_bars(
    profile: ProfileData, bars: list[_Bar], noun: str, sort: SortKey, threshold: float | None
) -> list[_Bar]:
    """Return the `bars` that reach `threshold`, by descending `sort` cost.

    `noun` is what a bar represents, for error messages.
    """
    cutoff = compute_cutoff(threshold, profile.metric.total)
    # A marker, such as the entry to the kernel, gets a bar only if it has a self cost.
    bars = [bar for bar in bars if bar.total > 0 and (bar.self_cost or bar.frame.kind != "marker")]
    if not bars:
        raise UnsupportedError(f"{profile.source} has no {noun} with any cost to draw")
    if not (selected_bars := [bar for bar in bars if bar.total >= cutoff]):
        raise NoMatchError(f"no {noun} reaches {threshold:g}%; lower -n")
    if validate_sort_key(sort) == "self":
        return sorted(selected_bars, key=lambda bar: (-bar.self_cost, -bar.total, bar.frame.name))
    return sorted(selected_bars, key=lambda bar: (-bar.total, -bar.self_cost, bar.frame.name))


def _draw_cost_bars(
    profile: ProfileData,
    bars: list[_Bar],
    noun: str,
    sort: SortKey | None,
    options: ChartOptions,
    ax: Axes | None,
    omissions: Sequence[str] = (),
) -> Axes:
    """Draw `bars`. If `sort` is None, each has a single cost instead of self and total."""
    colors, metric = get_theme(options.theme), profile.metric
    if metric.unit == "calls" and metric.estimated:
        bars, sort = [bar._replace(total=bar.self_cost) for bar in bars if bar.self_cost], None
    self_properties: dict[str, Any] = {"facecolor": colors.primary, "linewidth": 0}
    total_properties: dict[str, Any] = {"facecolor": colors.secondary, "linewidth": 0}
    total_label = "total, including callees"
    if metric.estimated:
        total_properties |= {"hatch": "////", "edgecolor": colors.background}
        total_label = f"total, {describe_estimate(metric)}"
    legend_entries = (
        [("self", Patch(**self_properties)), (total_label, Patch(**total_properties))]
        if sort
        else []
    )
    subtitle_parts = [*describe_profile(profile), *omissions, format_count(len(bars), noun)]
    canvas = ChartCanvas(ax, options.size, colors, subtitle_parts, legend_entries)
    limit = resolve_limit(options.limit, _DEFAULT_BAR_COUNT, limits.MAX_CHART_BARS)
    visible_bars = bars[: _count_visible_rows(canvas, min(len(bars), limit))]
    frames, self_costs, totals = zip(*visible_bars, strict=True)

    def format_percentages(costs: Sequence[float], prefix: str = "") -> list[str]:
        values = [compute_percentage(cost, metric.total) for cost in costs]
        return ["<0.1%" if 0 < value < 0.05 else f"{prefix}{value:.1f}%" for value in values]

    value_columns = {
        "self": format_percentages(self_costs),
        "total": format_percentages(totals, "≈" if metric.estimated else ""),
    }
    if not sort:
        weights = [format_weight(cost, get_symbol_unit(metric.unit)) for cost in self_costs]
        value_columns = {"share": format_percentages(self_costs), "cost": weights}
    axis_length = _draw_row_labels(canvas, frames, value_columns)
    factor, symbol = choose_display_scale(max(totals), metric.unit)
    positions = range(len(visible_bars))
    if sort:
        canvas.ax.barh(
            positions, [cost * factor for cost in totals], _BAR_HEIGHT, **total_properties
        )
    canvas.ax.barh(
        positions, [cost * factor for cost in self_costs], _BAR_HEIGHT, **self_properties
    )
    canvas.ax.set_xlim(0, max(totals) * factor * 1.02)
    canvas.configure_axis(canvas.ax, "x", format_axis_label(metric, symbol), axis_length)
    measure = "calls" if metric.unit == "calls" else f"{sort or ''} cost".strip()
    subject = (
        f"Top {format_count(len(visible_bars), noun)}"
        if len(visible_bars) < len(bars)
        else f"{noun.title()}s"
    )
    canvas.draw_header(f"{subject} by {measure}" if options.title is None else options.title)
    return canvas.ax


def _count_visible_rows(canvas: ChartCanvas, row_count: int) -> int:
    """Return how many of `row_count` rows fit below the heading row."""
    min_row_height = canvas.font_size * LINE_HEIGHT * 0.85
    height = canvas.allocate_plot_height(
        (row_count + 1) * _ROW_HEIGHT * canvas.font_size, 2 * min_row_height
    )
    return min(row_count, int(height / min_row_height) - 1)


def _draw_row_labels(
    canvas: ChartCanvas, frames: Sequence[Frame], value_columns: dict[str, list[str]]
) -> float:
    """Draw the names of `frames` left of the bars, and `value_columns` right of them.

    Return the width that remains for the bars. The first row holds the column headings.
    """
    font_size, ax = canvas.font_size, canvas.ax
    name_fraction = _NARROW_NAME_FRACTION if len(value_columns) > 2 else _NAME_FRACTION
    names = fit_names(frames, canvas.width * name_fraction, font_size)
    left, right = measure_max_width(names, font_size) + font_size * 0.7, 0.0
    columns: list[tuple[float, str, list[str]]] = []
    for heading, cells in value_columns.items():
        edge = right + measure_max_width([heading, *cells], font_size) + font_size * 1.3
        if columns and edge > canvas.width * _MAX_VALUES_FRACTION:
            break
        columns.append((edge, heading, cells))
        right = edge
    canvas.position_axes(left, right)
    height = canvas.allocate_plot_height((len(names) + 1) * _ROW_HEIGHT * font_size, 0)
    row_capacity = max(len(names) + 1, height / (_MAX_ROW_HEIGHT * font_size))
    ax.set_ylim(row_capacity - 1.4, -1.4)
    ax.set_yticks(range(len(names)), names, **canvas.get_text_properties())
    for edge, heading, cells in columns:
        transform = canvas.translate_transform(ax.get_yaxis_transform(), edge, 0)
        canvas.draw_text(
            1, -1, heading, transform, ha="right", va="center_baseline", color=canvas.theme.muted
        )
        for row, cell in enumerate(cells):
            canvas.draw_text(1, row, cell, transform, ha="right", va="center_baseline")
    return canvas.width - left - right
