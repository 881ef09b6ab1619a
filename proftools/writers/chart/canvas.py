"""The area that a chart fills, with its title, subtitle, legend and theme.

A chart stays inside the position of the Axes that it is given. It needs no layout engine, moves
no other Axes, and reads no color or font from matplotlib's rcParams.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Bbox, ScaledTranslation, Transform

from proftools import limits
from proftools.errors import OptionError
from proftools.writers.chart.text import (
    FONT_FAMILY,
    fit_text,
    measure_max_width,
    measure_text,
    wrap_subtitle,
)
from proftools.writers.chart.theme import Theme

type Size = tuple[float, float | None]
"""Width and height in inches. Without a height, the chart is as high as its content."""
type LegendEntries = Sequence[tuple[str, Artist]]

DEFAULT_SERIES_COUNT = 8
POINTS_PER_INCH = 72
Y_AXIS_WIDTH = 6
"""The width of a y axis's ticks and label, in font sizes."""
LINE_HEIGHT = 1.55
"""The height of a line of text, in font sizes."""
# The width of a legend entry's handle, and the gap between entries, in font sizes.
_HANDLE_WIDTH, _LEGEND_GAP = 1.9, 1.5


class ChartCanvas:
    """The area of one chart. Lengths are in points, from its top left corner."""

    def __init__(
        self,
        ax: Axes | None,
        size: Size,
        theme: Theme,
        subtitle_parts: Sequence[str],
        legend_entries: LegendEntries = (),
    ) -> None:
        self.theme = theme
        self._resizable_figure: Figure | None = None
        self._margin = 2.0
        if ax is None:
            figure = _create_figure(size, self.theme)
            ax, self._margin = figure.add_axes((0, 0, 1, 1)), 12
            self._resizable_figure = None if size[1] else figure
        self.ax = ax
        figure_box = ax.get_position(original=True).transformed(self._figure.transSubfigure)
        self._width, self._height = figure_box.size * POINTS_PER_INCH / self._figure.dpi
        self.width: float = self._width - 2 * self._margin
        self.font_size: float = min(9, max(6.5, self.width / 55))
        self._subtitle_lines = wrap_subtitle(subtitle_parts, self.width, self.font_size)
        self._legend_entries = legend_entries
        self._legend_column_count = self._count_legend_columns(legend_entries)
        legend_row_count = math.ceil(len(legend_entries) / self._legend_column_count)
        self._header_height = self.font_size * (
            2.2 + LINE_HEIGHT * (len(self._subtitle_lines) + legend_row_count) + 0.7
        )
        self.footer_height = self.font_size * 3.4
        """The height reserved for ticks and an axis label below the plot area."""
        self._axes_offset = (0.0, 0.0)

    @property
    def _figure(self) -> Any:
        return self.ax.figure

    def _count_legend_columns(self, legend_entries: LegendEntries) -> int:
        """Return how many of `legend_entries` fit side by side."""
        widths = [
            measure_text(text, self.font_size) + self.font_size * _HANDLE_WIDTH
            for text, _ in legend_entries
        ]
        if sum(widths) + self.font_size * _LEGEND_GAP * len(legend_entries) <= self.width:
            return max(1, len(legend_entries))
        return max(1, int(self.width / (max(widths) + self.font_size * _LEGEND_GAP)))

    def allocate_plot_height(self, preferred_height: float, min_height: float) -> float:
        """Return the height between header and footer, or raise OptionError below `min_height`.

        A figure without a fixed height is resized to provide `preferred_height`.
        """
        reserved_height = self._header_height + self.footer_height + 2 * self._margin
        if self._resizable_figure:
            self._height = reserved_height + preferred_height
            self._resizable_figure.set_figheight(self._height / POINTS_PER_INCH)
        if self._height - reserved_height < min_height or self.width < 2 * POINTS_PER_INCH:
            inches = f"{self._width / POINTS_PER_INCH:.3g}x{self._height / POINTS_PER_INCH:.3g}"
            raise OptionError(
                "size", f"of {inches} inches is too small for this chart; increase it"
            )
        return float(self._height - reserved_height)

    def position_axes(
        self, left: float, right: float, start: float = 0, end: float = 1, ax: Axes | None = None
    ) -> Axes:
        """Position `ax` within the margins `left` and `right`, and apply the theme to it.

        `start` and `end` are fractions of the plot area's height. The default `ax` is the main one.
        """
        ax = ax or self.ax
        left, right = left + self._margin, right + self._margin
        top, bottom = self._header_height + self._margin, self.footer_height + self._margin

        def locate_axes(_ax: object, _renderer: object) -> Bbox:
            to_pixels = self._figure.transSubfigure
            bounds = self.ax.get_position(original=True).transformed(to_pixels)
            pixels_per_point = self._figure.dpi / POINTS_PER_INCH
            y = bounds.y1 - top * pixels_per_point
            height = bounds.height - (top + bottom) * pixels_per_point
            x0, x1 = bounds.x0 + left * pixels_per_point, bounds.x1 - right * pixels_per_point
            box = Bbox.from_extents(x0, y - end * height, x1, y - start * height)
            return box.transformed(to_pixels.inverted())

        ax.set_axes_locator(locate_axes)
        ax.apply_aspect(locate_axes(ax, None))
        if ax is self.ax:
            self._axes_offset = (left - self._margin, self._header_height)
        ax.set_facecolor(self.theme.background)
        ax.set_axisbelow(True)
        ax.grid(visible=False)
        ax.minorticks_off()
        for side, spine in ax.spines.items():
            spine.set(visible=side == "bottom", color=self.theme.muted, linewidth=0.6)
        ax.tick_params(
            length=0, pad=self.font_size / 2, colors=self.theme.muted, labelsize=self.font_size
        )
        ax.tick_params(labelfontfamily=FONT_FAMILY[0])
        return ax

    def translate_transform(self, transform: Transform, right: float, y_offset: float) -> Transform:
        """Return `transform` translated by `right` points rightward and `y_offset` downward."""
        inches = self._figure.dpi_scale_trans
        return transform + ScaledTranslation(
            right / POINTS_PER_INCH, -y_offset / POINTS_PER_INCH, inches
        )

    def get_text_properties(self, **overrides: Any) -> dict[str, Any]:
        """Return the properties of literal text (`$` starts no math), updated by `overrides`."""
        defaults = {"family": FONT_FAMILY, "size": self.font_size, "color": self.theme.foreground}
        return {**defaults, "parse_math": False, "usetex": False, **overrides}

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        transform: Transform,
        ax: Axes | None = None,
        **properties: Any,
    ) -> Text:
        """Draw `text` at (`x`, `y`) in the coordinates of `transform`."""
        return (ax or self.ax).text(
            x, y, text, transform=transform, **self.get_text_properties(**properties)
        )

    def draw_header(self, title: str) -> None:
        """Draw `title`, the subtitle and the legend. The main Axes must be positioned first."""

        def make_line_transform(y_offset: float) -> Transform:
            return self.translate_transform(
                self.ax.transAxes, -self._axes_offset[0], y_offset - self._axes_offset[1]
            )

        size = self.font_size * 1.4
        text = fit_text(title, self.width, size, bold=True)
        properties = self.get_text_properties(size=size, weight="bold", ha="left", va="baseline")
        self.ax.set_title(text, loc="center", x=0, y=1, **properties).set_transform(
            make_line_transform(size)
        )
        y_offset = self.font_size * 2.2
        for line in self._subtitle_lines:
            self.draw_text(
                0,
                1,
                line,
                make_line_transform(y_offset + self.font_size * 0.9),
                color=self.theme.muted,
            )
            y_offset += self.font_size * LINE_HEIGHT
        if self._legend_entries:
            self._draw_legend(
                self.ax,
                self._legend_entries,
                (0, 1),
                make_line_transform(y_offset + self.font_size * 0.15),
                self._legend_column_count,
            )

    def _draw_legend(
        self,
        ax: Axes,
        legend_entries: LegendEntries,
        corner: tuple[float, float],
        transform: Transform,
        columns: int = 1,
    ) -> None:
        """Draw `legend_entries` with their top left at `corner`, in `columns` columns."""
        legend = ax.legend(
            [handle for _, handle in legend_entries],
            # Some versions skip a label that starts with an underscore, as many functions do.
            ["-"] * len(legend_entries),
            loc="upper left",
            bbox_to_anchor=corner,
            bbox_transform=transform,
            ncols=columns,
            fontsize=self.font_size,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=_HANDLE_WIDTH - 0.5,
            handletextpad=0.5,
            columnspacing=_LEGEND_GAP,
            labelspacing=LINE_HEIGHT - 1.1,
        )
        for artist, (text, _) in zip(legend.get_texts(), legend_entries, strict=True):
            artist.set(text=text, **self.get_text_properties())

    def draw_side_legend(self, ax: Axes, legend_entries: LegendEntries) -> None:
        """Draw `legend_entries` in the margin to the right of `ax`."""
        self._draw_legend(
            ax, legend_entries, (1, 1), self.translate_transform(ax.transAxes, self.font_size, 0)
        )

    def measure_side_legend(self, labels: Sequence[str]) -> float:
        """Return the right margin that a side legend with `labels` needs."""
        return measure_max_width(labels, self.font_size) + self.font_size * (_HANDLE_WIDTH + 1)

    def configure_axis(
        self,
        ax: Axes,
        axis_name: Literal["x", "y"],
        label: str,
        length: float,
        *,
        signed: bool = False,
    ) -> None:
        """Set the ticks, grid and `label` of an axis of `ax` that is `length` points long."""
        axis = ax.xaxis if axis_name == "x" else ax.yaxis
        tick_count = int(length / self.font_size / (5.5 if axis_name == "x" else 2.6))
        axis.set_major_locator(MaxNLocator(min(8, max(2, tick_count)), steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value, signed=signed)))
        axis.grid(visible=True, color=self.theme.grid, linewidth=0.6, linestyle="-", alpha=1)
        self.set_axis_label(ax, axis_name, label, length)

    def set_axis_label(
        self, ax: Axes, axis_name: Literal["x", "y"], label: str, length: float
    ) -> None:
        """Set the `label` of an axis of `ax`, truncated to `length` points."""
        text = fit_text(label, length, self.font_size) if label else ""
        properties = self.get_text_properties(color=self.theme.muted, labelpad=self.font_size / 2)
        set_label = ax.set_xlabel if axis_name == "x" else ax.set_ylabel
        set_label(text, **properties)


def _format_tick(value: float, *, signed: bool) -> str:
    """Format `value` in at most six characters, such as `0.25`, `1,500`, `20k` or `3.5M`."""
    sign = ""
    if value < 0:
        sign = "−"
    elif signed and value > 0:
        sign = "+"
    for step, prefix in ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(step, 1e4):
            return f"{sign}{abs(value) / step:.4g}{prefix}"
    return f"{sign}{round(abs(value), 12):,.4g}"


def _create_figure(size: Size, theme: Theme) -> Figure:
    """Create a figure of `size` inches on an Agg canvas, without using pyplot."""
    width, height = size[0], 6 if size[1] is None else size[1]
    min_width, min_height = limits.MIN_CHART_INCHES
    max_side = limits.MAX_CHART_INCHES
    if not (min_width <= width <= max_side and min_height <= height <= max_side):
        raise OptionError(
            "size",
            f"must be between {min_width}x{min_height} and {max_side}x{max_side} inches, "
            f"got {width:g}x{height:g}",
        )
    figure = Figure((width, height), facecolor=theme.background)
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    return figure


def resolve_limit(limit: int | None, default: int, maximum: int) -> int:
    """Return `limit`, or `default` if it is None. Raise OptionError outside 1..`maximum`."""
    if limit is None:
        return default
    if not 1 <= limit <= maximum:
        raise OptionError("limit", f"must be between 1 and {maximum} for this chart, got {limit}")
    return limit
