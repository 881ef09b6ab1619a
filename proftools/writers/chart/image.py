"""Saving a matplotlib figure as reproducible PNG, SVG or PDF."""

import threading
from collections.abc import Callable
from typing import BinaryIO

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from proftools import limits
from proftools.errors import OptionError, UsageError

# Without a salt, the ids in an SVG are random.
_RC_PARAMS = {"svg.hashsalt": "proftools", "svg.fonttype": "none", "pdf.fonttype": 42}
# matplotlib's rcParams are global, so two threads would each restore the other's values.
_RC_PARAMS_LOCK = threading.Lock()
# These entries keep the creation time and the library version out of the file.
_METADATA_BY_IMAGE_FORMAT: frozendict[str, dict[str, str | None]] = frozendict(
    png={"Software": None},
    svg={"Date": None, "Creator": None, "Format": None, "Type": None},
    pdf={"CreationDate": None, "Creator": None, "Producer": None},
)


def write_figure(draw: Callable[[], Axes], out: BinaryIO, image_format: str, dpi: float) -> None:
    """Call `draw` with matplotlib's default style, and write its figure to `out`."""
    if not limits.MIN_CHART_DPI <= dpi <= limits.MAX_CHART_DPI:
        raise OptionError(
            "dpi", f"must be between {limits.MIN_CHART_DPI} and {limits.MAX_CHART_DPI}, got {dpi:g}"
        )
    # The default style overrides the user's matplotlibrc, which would change the bytes.
    with _RC_PARAMS_LOCK, matplotlib.style.context(["default", _RC_PARAMS]):
        figure = draw().figure
        assert isinstance(figure, Figure)
        if image_format == "png":
            _check_pixel_count(*(figure.get_size_inches() * dpi))
        metadata = _METADATA_BY_IMAGE_FORMAT[image_format]
        figure.savefig(out, format=image_format, dpi=dpi, metadata=metadata)


def _check_pixel_count(width: float, height: float) -> None:
    if width * height > limits.MAX_PNG_PIXELS or max(width, height) > limits.MAX_PNG_SIDE_PIXELS:
        raise UsageError(
            f"{width:,.0f} by {height:,.0f} pixels exceeds the limit of "
            f"{limits.MAX_PNG_PIXELS:,}, or {limits.MAX_PNG_SIDE_PIXELS:,} per side; "
            "lower the size or the dpi, or write .svg or .pdf"
        )
