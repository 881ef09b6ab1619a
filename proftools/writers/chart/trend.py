"""A line chart of the top functions across many profiles."""

import math
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes

from proftools import limits
from proftools.analysis.trend import build_trend
from proftools.errors import NoMatchError, OptionError
from proftools.graph.thresholds import compute_cutoff
from proftools.model.memory import describe_estimate
from proftools.model.profile import ProfileData
from proftools.model.units import choose_display_scale, format_count, format_weight
from proftools.writers.chart.canvas import (
    DEFAULT_SERIES_COUNT,
    LINE_HEIGHT,
    Y_AXIS_WIDTH,
    ChartCanvas,
    resolve_limit,
)
from proftools.writers.chart.options import ChartOptions
from proftools.writers.chart.text import (
    fit_names,
    format_axis_label,
    make_label_frame,
    measure_max_width,
    shorten_sources,
)
from proftools.writers.chart.theme import get_theme

# Markers and line styles distinguish the lines without relying on color.
_MARKERS = "os^DvPX"
_LINE_STYLES = ("-", "--", ":")
_MAX_MARKERS_PER_LINE = 40
_LABEL_ROTATION_DEGREES = 35
_MIN_SAMPLE_COUNT = 5
"""Without a threshold, a function is drawn only if some profile has this many samples of it."""
_MAX_TOTAL_RATIO = 10
"""The total is scaled down to at most this multiple of the highest function cost."""


def draw_trend_chart(
    profiles: Iterable[ProfileData], options: ChartOptions, ax: Axes | None = None
) -> Axes:
    """Draw the functions with the highest peak cost across `profiles`, and the total."""
    sort = options.sort or "self"
    colors, limit = (
        get_theme(options.theme),
        resolve_limit(options.limit, DEFAULT_SERIES_COUNT, limits.MAX_CHART_SERIES),
    )
    sources, metric, totals, costs, sample_counts = build_trend(profiles, sort)
    labels = options.labels
    if labels is not None and len(labels) != len(sources):
        raise OptionError(
            "labels", f"must have {len(sources)} entries, one per profile, got {len(labels)}"
        )
    cutoff = compute_cutoff(options.threshold, max(totals))
    frames = [frame for frame, column in costs.items() if max(column) >= cutoff]
    if not frames:
        raise NoMatchError("no function has enough cost to draw; lower -n, or profile longer runs")
    sparse_frames = set()
    if options.threshold is None:
        sparse_frames = {frame for frame in frames if sample_counts[frame] < _MIN_SAMPLE_COUNT}
    omitted_count = len(sparse_frames.intersection(frames[:limit]))
    frames = [frame for frame in frames if frame not in sparse_frames][:limit]
    peak = max(costs[frames[0]]) if frames else max(totals)
    divisor = 10 ** max(0, math.ceil(math.log10(max(*totals, peak) / peak / _MAX_TOTAL_RATIO)))
    total_label = "total" if divisor == 1 else f"total ÷ {divisor:,}"
    peak = max(peak, max(totals) / divisor)
    first, last = (format_weight(total, metric.unit) for total in (totals[0], totals[-1]))
    subtitle_parts = [
        format_count(len(sources), "profile"),
        f"total {first} in the first, {last} in the last",
    ]
    if omitted_count:
        subtitle_parts.append(f"functions with fewer than {_MIN_SAMPLE_COUNT} samples are omitted")
    if metric.estimated and sort == "total":
        subtitle_parts.append(describe_estimate(metric))
    canvas = ChartCanvas(ax, options.size, colors, subtitle_parts)
    font_size = canvas.font_size
    names = fit_names(frames, canvas.width * 0.3, font_size)
    left, right = font_size * Y_AXIS_WIDTH, canvas.measure_side_legend([total_label, *names])
    axis_length = canvas.width - left - right
    ticks, texts, is_rotated = _fit_tick_labels(
        canvas, labels or shorten_sources(sources), axis_length
    )
    height = canvas.allocate_plot_height(
        max(font_size * 30, font_size * LINE_HEIGHT * (len(frames) + 1)), font_size * 5
    )
    frames = frames[: max(1, int(height / font_size / LINE_HEIGHT) - 1)]

    ax = canvas.position_axes(left, right)
    factor, symbol = choose_display_scale(peak, metric.unit)
    lines = [
        ax.plot(
            [cost * factor for cost in costs[frame]],
            color=colors.series[index % len(colors.series)],
            linestyle=_LINE_STYLES[index // len(colors.series)],
            marker=_MARKERS[index % len(_MARKERS)],
            markevery=math.ceil(len(sources) / _MAX_MARKERS_PER_LINE),
            markersize=font_size * 0.5,
            linewidth=1.6,
            clip_on=False,
        )[0]
        for index, frame in enumerate(frames)
    ]
    (total_line,) = ax.plot(
        [total / divisor * factor for total in totals],
        color=colors.foreground,
        linestyle="-.",
        linewidth=2,
        clip_on=False,
    )
    ax.set(xlim=(-0.5, len(sources) - 0.5), ylim=(0, peak * factor * 1.05))
    rotation_properties = (
        {"rotation": _LABEL_ROTATION_DEGREES, "ha": "right", "rotation_mode": "anchor"}
        if is_rotated
        else {}
    )
    ax.set_xticks(
        ticks, texts, **canvas.get_text_properties(color=colors.muted, **rotation_properties)
    )
    canvas.set_axis_label(ax, "x", "profile", axis_length)
    canvas.configure_axis(ax, "y", f"{sort} {format_axis_label(metric, symbol)}", height)
    # The legend is ordered by the last value of each line.
    order = sorted(range(len(frames)), key=lambda index: -costs[frames[index]][-1])
    entries = [(names[index], lines[index]) for index in order]
    canvas.draw_side_legend(ax, [(total_label, total_line), *entries])
    default_title = f"Top {format_count(len(frames), 'function')} by {sort} cost, across profiles"
    if not frames:
        default_title = "Total cost across profiles"
    canvas.draw_header(default_title if options.title is None else options.title)
    return ax


def _fit_tick_labels(
    canvas: ChartCanvas, labels: Sequence[str], axis_length: float
) -> tuple[range, list[str], bool]:
    """Return the tick positions and texts that fit `axis_length`, and whether to rotate them."""
    font_size, angle = canvas.font_size, math.radians(_LABEL_ROTATION_DEGREES)
    step = axis_length / len(labels)
    frames = list(map(make_label_frame, labels))
    texts = fit_names(frames, font_size * 14, font_size)
    if measure_max_width(texts, font_size) + font_size <= step:
        return range(len(labels)), texts, False
    ticks = range(0, len(labels), math.ceil(font_size * 1.3 / math.sin(angle) / step))
    # The first rotated label extends into the left margin, and must stay inside the chart.
    max_width = min(font_size * 14, (font_size * (Y_AXIS_WIDTH - 0.7) + step / 2) / math.cos(angle))
    texts = fit_names([frames[tick] for tick in ticks], max_width, font_size)
    canvas.footer_height += measure_max_width(texts, font_size) * math.sin(angle)
    return ticks, texts, True
