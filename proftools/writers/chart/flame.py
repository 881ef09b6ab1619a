"""The flame graph as a static chart."""

import re
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import is_color_like
from matplotlib.patches import Patch

from proftools.errors import OptionError
from proftools.graph.costs import fall_back_to_call_counts
from proftools.graph.pruning import prune_stacks
from proftools.graph.stack_estimation import estimate_stacks
from proftools.graph.thresholds import Thresholds
from proftools.model.frames import get_base_name
from proftools.model.names import ELLIPSIS, list_abbreviations
from proftools.model.profile import ProfileData
from proftools.model.units import choose_display_scale
from proftools.writers.chart.canvas import POINTS_PER_INCH, ChartCanvas, Size
from proftools.writers.chart.options import ChartOptions
from proftools.writers.chart.text import escape_missing_glyphs, format_axis_label, measure_text
from proftools.writers.chart.theme import get_theme
from proftools.writers.common.redaction import redact_frame
from proftools.writers.flamegraph.style import MIN_OUTLINED_WIDTH, FlameStyle
from proftools.writers.flamegraph.svg import fit_label

PIXELS_PER_INCH = 100
"""The resolution that converts the pixel sizes of a FlameStyle to inches."""
_MIN_FONT_SIZE = 4.5
_PADDING = 2
_MIN_LABEL_WIDTH = 3.2
"""The minimum width of a labeled rectangle, in font sizes."""
_MAX_ASPECT_RATIO = 1.1
"""The ratio of height to width above which the row height is reduced to fit a page."""


def draw_flame_chart(profile: ProfileData, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw a static flame graph of `profile`, estimating its stacks if it has only arcs."""
    if not profile.has_stacks:
        profile = estimate_stacks(fall_back_to_call_counts(profile))
    profile = prune_stacks(profile, Thresholds(options.threshold))
    return draw_flame(
        profile,
        options.flame_style or FlameStyle(title=options.title),
        ax,
        options.theme,
        options.size,
    )


def draw_flame(
    profile: ProfileData, style: FlameStyle, ax: Axes | None, theme: str, size: Size
) -> Axes:
    """Draw the stacks of `profile` in `style` on `ax`, or on a new figure of `size` inches."""
    colors, flame = get_theme(theme), style.build_layout(profile)
    if style.background != FlameStyle.background:
        colors = colors._replace(background=style.background)
    changes = style.build_changes(profile, flame)
    legend_entries = changes.build_legend() if changes else style.build_legend(flame)
    subtitle_parts = style.format_subtitle(profile, flame).split(" · ")
    if style.subtitle is None and not flame.has_baseline:
        subtitle_parts.insert(0, get_base_name(profile.source))
    canvas = ChartCanvas(
        ax,
        size,
        colors,
        subtitle_parts,
        [(label, Patch(color=fill)) for label, fill in legend_entries.items()],
    )
    points_per_pixel = POINTS_PER_INCH / PIXELS_PER_INCH
    # A static chart has no zoom, so rows without space for any label get a reduced height.
    min_label_fraction = _MIN_LABEL_WIDTH * style.font_size * points_per_pixel / canvas.width
    row_offsets = np.array(flame.compute_row_offsets(min_label_fraction), float)
    preferred_height = row_offsets[-1] * style.row_height * points_per_pixel
    if style.row_height == FlameStyle.row_height:
        preferred_height = min(
            preferred_height, max(canvas.width * _MAX_ASPECT_RATIO, preferred_height * 0.7)
        )
    row_height = canvas.allocate_plot_height(preferred_height, 0.1) / row_offsets[-1]
    margin = canvas.font_size * 1.5
    ax, axis_length = canvas.position_axes(margin / 3, margin), canvas.width - margin * 4 / 3

    unit = None if style.count_name else profile.metric.unit
    factor, symbol = choose_display_scale(style.get_full_width_weight(flame) * style.factor, unit)
    factor *= style.factor
    x_max = style.get_full_width_weight(flame) * factor
    depth = np.array([rectangle.depth for rectangle in flame.rectangles])
    left, width = (
        np.array([(rectangle.start, rectangle.weight) for rectangle in flame.rectangles], float).T
        * factor
    )
    bottom, top, widths_in_points = (
        row_offsets[depth],
        row_offsets[depth + 1],
        width * axis_length / x_max,
    )
    is_full_height = top - bottom > 0.99
    # Leave thin gaps between the rectangles that are large enough.
    top -= np.where(is_full_height, min(0.1, 0.6 / row_height), 0)
    right = left + width - np.where(widths_in_points > 4, 0.4 * x_max / axis_length, 0)
    corners = np.stack((left, bottom, right, bottom, right, top, left, top), 1).reshape(-1, 4, 2)
    fills = changes.choose_fills() if changes else style.choose_fills(flame)
    color_by_fill = {fill: _convert_color(fill) for fill in set(fills)}
    fills = [color_by_fill[fill] for fill in fills]
    ax.add_collection(PolyCollection(list(corners), facecolors=fills, linewidths=0, snap=False))
    if changes:
        outlined = corners[
            np.array(changes.removed) & (widths_in_points >= MIN_OUTLINED_WIDTH * points_per_pixel)
        ]
        outline_properties: dict[str, Any] = {
            "edgecolors": "#444444",
            "linewidths": 0.5,
            "linestyles": "--",
        }
        ax.add_collection(PolyCollection(list(outlined), facecolors="none", **outline_properties))

    font_size = min(style.font_size * points_per_pixel * 0.95, row_height * 0.8)
    column_width = font_size * 0.5
    measure = partial(measure_text, font_size=font_size / column_width)
    is_labeled = is_full_height & (widths_in_points > 2 * font_size) & (font_size >= _MIN_FONT_SIZE)
    transform = canvas.translate_transform(ax.transData, _PADDING, font_size * 0.35)
    for index in np.flatnonzero(is_labeled).tolist():
        frame = redact_frame(flame.frames[flame.rectangles[index].label])
        abbreviations = map(escape_missing_glyphs, list_abbreviations(frame))
        label = fit_label(
            list(abbreviations), (widths_in_points[index] - 2 * _PADDING) / column_width, measure
        )
        # A name truncated to three characters or fewer is not informative.
        if len(label) > 4 or (label and not label.endswith(ELLIPSIS)):
            middle = (bottom[index] + top[index]) / 2
            canvas.draw_text(left[index], middle, label, transform, size=font_size, color="#000000")
    y_limits = (row_offsets[-1], 0) if style.inverted else (0, row_offsets[-1])
    ax.set(xlim=(0, x_max), ylim=y_limits, yticks=[])
    canvas.configure_axis(
        ax, "x", style.count_name or format_axis_label(profile.metric, symbol), axis_length
    )
    ax.grid(visible=False)
    ax.spines["bottom"].set(visible=False)
    ax.tick_params(axis="x", length=3, width=0.6, pad=2)
    canvas.draw_header(style.format_title(flame))
    return ax


def _convert_color(fill: str) -> str:
    """Convert `fill` for matplotlib. flamegraph.pl's palette.map has `rgb(230,90,40)`."""
    if is_color_like(fill):
        return fill
    if match := re.fullmatch(r"rgb\( *(\d+), *(\d+), *(\d+) *\)", fill):
        return "#" + "".join(f"{min(255, int(channel)):02x}" for channel in match.groups())
    raise OptionError("palette", f"colors must be #rrggbb or rgb(r,g,b), got {fill!r}")
