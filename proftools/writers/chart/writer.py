"""The entry points for charts: drawing on a matplotlib Axes, and writing an image file.

The functions named `KIND_chart` are public. Each draws on `ax`, or on a new figure, and returns
the Axes.
"""

from collections.abc import Iterable
from typing import BinaryIO, Protocol, Unpack

from matplotlib.axes import Axes

from proftools import limits
from proftools.errors import OptionError
from proftools.model.profile import ProfileData
from proftools.writers.chart.bars import (
    draw_diff_chart,
    draw_modules_chart,
    draw_threads_chart,
    draw_top_chart,
)
from proftools.writers.chart.flame import PIXELS_PER_INCH, draw_flame, draw_flame_chart
from proftools.writers.chart.image import write_figure
from proftools.writers.chart.options import (
    ChartOptions,
    FlameChartKeywords,
    RankedChartKeywords,
    TrendChartKeywords,
    build_chart_options,
)
from proftools.writers.chart.timeline import draw_timeline_chart
from proftools.writers.chart.trend import draw_trend_chart
from proftools.writers.flamegraph.style import FlameStyle
lazy from proftools.analysis.diff.result import Diff

_DRAW_FUNCTION_BY_KIND = frozendict(
    top=draw_top_chart,
    modules=draw_modules_chart,
    threads=draw_threads_chart,
    flame=draw_flame_chart,
    timeline=draw_timeline_chart,
)


class ProfileHolder(Protocol):
    """An object that holds a profile's data, such as `proftools.Profile`."""

    @property
    def data(self) -> ProfileData:
        """The profile."""


type ProfileLike = ProfileData | ProfileHolder


def _get_data(profile: ProfileLike) -> ProfileData:
    return profile if isinstance(profile, ProfileData) else profile.data


def draw_profile_chart(profile: ProfileLike, options: ChartOptions, ax: Axes | None = None) -> Axes:
    """Draw the chart of `options.kind` for one `profile`."""
    if options.kind not in _DRAW_FUNCTION_BY_KIND:
        kinds = ", ".join(_DRAW_FUNCTION_BY_KIND)
        raise OptionError("kind", f"must be one of {kinds} for one profile, got {options.kind!r}")
    return _DRAW_FUNCTION_BY_KIND[options.kind](_get_data(profile), options, ax)


def top_chart(
    profile: ProfileLike, *, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]
) -> Axes:
    """Draw the self cost and total of the top functions of `profile`."""
    return draw_profile_chart(profile, build_chart_options("top", options), ax)


def modules_chart(
    profile: ProfileLike, *, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]
) -> Axes:
    """Draw the cost of each executable and library in `profile`."""
    return draw_profile_chart(profile, build_chart_options("modules", options), ax)


def threads_chart(
    profile: ProfileLike, *, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]
) -> Axes:
    """Draw the cost of each thread in `profile`."""
    return draw_profile_chart(profile, build_chart_options("threads", options), ax)


def timeline_chart(
    profile: ProfileLike, *, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]
) -> Axes:
    """Draw the top functions of `profile` over time."""
    return draw_profile_chart(profile, build_chart_options("timeline", options), ax)


def flame_chart(
    profile: ProfileLike, *, ax: Axes | None = None, **options: Unpack[FlameChartKeywords]
) -> Axes:
    """Draw a static flame graph of `profile`."""
    return draw_profile_chart(profile, build_chart_options("flame", options), ax)


def diff_chart(
    diff: Diff, *, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]
) -> Axes:
    """Draw the largest changes in `diff`."""
    return draw_diff_chart(diff, build_chart_options("diff", options), ax)


def trend_chart(
    profiles: Iterable[ProfileLike],
    *,
    ax: Axes | None = None,
    **options: Unpack[TrendChartKeywords],
) -> Axes:
    """Draw the top functions across `profiles`, which are read one at a time."""
    return draw_trend_chart(map(_get_data, profiles), build_chart_options("trend", options), ax)


def write_profile_chart(
    profile: ProfileData, out: BinaryIO, options: ChartOptions, image_format: str
) -> None:
    """Write the chart of `options.kind` for `profile` to `out`."""
    write_figure(lambda: draw_profile_chart(profile, options), out, image_format, options.dpi)


def write_diff_chart(diff: Diff, out: BinaryIO, options: ChartOptions, image_format: str) -> None:
    """Write the chart of the largest changes in `diff` to `out`."""
    write_figure(lambda: draw_diff_chart(diff, options), out, image_format, options.dpi)


def write_trend_chart(
    profiles: Iterable[ProfileData], out: BinaryIO, options: ChartOptions, image_format: str
) -> None:
    """Write the chart of the top functions across `profiles` to `out`."""
    write_figure(lambda: draw_trend_chart(profiles, options), out, image_format, options.dpi)


def write_flame_image(
    profile: ProfileData, out: BinaryIO, style: FlameStyle, image_format: str
) -> None:
    """Write a static flame graph that is `style.width` pixels wide to `out`."""
    min_width, max_width = (
        limits.MIN_CHART_INCHES[0] * PIXELS_PER_INCH,
        limits.MAX_CHART_INCHES * PIXELS_PER_INCH,
    )
    if not min_width <= style.width <= max_width:
        raise OptionError(
            "width",
            f"must be between {min_width} and {max_width:,} pixels for {image_format} output, "
            f"got {style.width}",
        )
    size = (style.width / PIXELS_PER_INCH, None)
    write_figure(
        lambda: draw_flame(profile, style, None, "light", size), out, image_format, PIXELS_PER_INCH
    )
