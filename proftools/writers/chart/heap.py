"""The size of the heap over time, for an event such as `peak` whose samples have no times."""

import numpy as np
from matplotlib.axes import Axes

from proftools.arrays.columns import mark_run_starts
from proftools.arrays.types import IntArray, WeightArray
from proftools.model.frames import get_base_name
from proftools.model.memory import get_counter_clock
from proftools.model.profile import Counter, ProfileData
from proftools.model.units import choose_display_scale, format_weight
from proftools.writers.chart.canvas import Y_AXIS_WIDTH, ChartCanvas
from proftools.writers.chart.options import ChartOptions
from proftools.writers.chart.theme import get_theme

_MAX_POINTS = 2000
# In font sizes.
_PLOT_HEIGHT, _MIN_PLOT_HEIGHT = 26, 5
_COUNT_SCALES = ((1e9, " (billions)"), (1e6, " (millions)"), (1e3, " (thousands)"))


def draw_heap_chart(
    profile: ProfileData, heap: Counter, options: ChartOptions, ax: Axes | None = None
) -> Axes:
    """Draw the counter `heap`, and the other counters of `profile` that have the same unit."""
    colors = get_theme(options.theme)
    counters = [heap] + [
        counter
        for counter in profile.counters
        if counter is not heap and counter.description == heap.description and len(counter.times)
    ]
    peak, last = (format_weight(size, "bytes") for size in (max(heap.values), heap.values[-1]))
    subtitle_parts = [get_base_name(profile.source), f"peak {peak}", f"{last} at the end"]
    canvas = ChartCanvas(ax, options.size, colors, subtitle_parts)
    font_size = canvas.font_size
    names = [counter.name for counter in counters]
    left, right = font_size * Y_AXIS_WIDTH, canvas.measure_side_legend(names)
    height = canvas.allocate_plot_height(font_size * _PLOT_HEIGHT, font_size * _MIN_PLOT_HEIGHT)
    ax = canvas.position_axes(left, right)
    max_size = max(1, *(max(counter.values) for counter in counters))
    size_factor, size_symbol = choose_display_scale(max_size, "bytes")
    end = max(1, *(max(counter.times) for counter in counters))
    time_factor, time_label = _choose_time_axis(get_counter_clock(heap), end)
    lines = []
    for counter in counters:
        times, sizes = _reduce_points(counter, end)
        points = times * time_factor, sizes * size_factor
        if counter is heap:
            ax.fill_between(*points, color=colors.secondary, linewidth=0)
            lines += ax.plot(*points, color=colors.primary, linewidth=1.6)
        else:
            lines += ax.plot(*points, color=colors.muted, linewidth=1.1, linestyle="--")
    ax.set(xlim=(0, end * time_factor), ylim=(0, max_size * size_factor * 1.05))
    canvas.configure_axis(ax, "x", time_label, canvas.width - left - right)
    canvas.configure_axis(ax, "y", f"memory ({size_symbol})", height)
    canvas.draw_side_legend(ax, list(zip(names, lines, strict=True)))
    canvas.draw_header("Heap size over time" if options.title is None else options.title)
    return ax


def _choose_time_axis(clock: str, end: int) -> tuple[float, str]:
    """Return the factor and the label of an axis that reaches `end` on `clock`."""
    if clock == "time":
        factor, symbol = choose_display_scale(end, "nanoseconds")
        return factor, f"elapsed time ({symbol})"
    scale, suffix = next((entry for entry in _COUNT_SCALES if end >= entry[0]), (1, ""))
    return 1 / scale, clock + suffix


def _reduce_points(counter: Counter, end: int) -> tuple[IntArray, WeightArray]:
    """Return the times and values of `counter`. Of too many, keep each interval's maximum."""
    times, sizes = np.array(counter.times, np.int64), np.array(counter.values, np.float64)
    if len(times) <= _MAX_POINTS:
        return times, sizes
    starts = np.flatnonzero(mark_run_starts(times // (end // _MAX_POINTS + 1)))
    return times[starts], np.maximum.reduceat(sizes, starts)
