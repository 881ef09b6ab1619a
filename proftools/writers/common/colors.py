"""Colors that all image formats share."""

import colorsys
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from proftools.model.frames import Frame

type Color = tuple[float, float, float]
"""Red, green and blue from 0 to 1."""


class _ColorRange(NamedTuple):
    """A region of the HSL color space on which black text is readable. Hues are in degrees."""

    min_hue: int
    max_hue: int
    saturation: float
    min_lightness: float
    max_lightness: float


_RANGES = frozendict(
    hot=_ColorRange(6, 46, 0.92, 0.60, 0.72),
    red=_ColorRange(-4, 8, 0.85, 0.66, 0.76),
    orange=_ColorRange(24, 36, 0.90, 0.56, 0.68),
    yellow=_ColorRange(48, 58, 0.75, 0.55, 0.70),
    green=_ColorRange(90, 135, 0.52, 0.56, 0.72),
    aqua=_ColorRange(160, 178, 0.55, 0.58, 0.74),
    blue=_ColorRange(205, 228, 0.75, 0.68, 0.80),
    purple=_ColorRange(265, 295, 0.60, 0.72, 0.82),
    grey=_ColorRange(30, 30, 0.05, 0.76, 0.86),
)
_RANGE_NAME_BY_PALETTE = frozendict(mem="green", io="blue", wakeup="aqua")
FLAME_PALETTES = (
    *(name for name in _RANGES if name != "grey"),
    *_RANGE_NAME_BY_PALETTE,
    "chain",
    "java",
    "js",
    "perl",
)
_SYNTHETIC_KINDS = ("marker", "elided")
_RANGE_NAME_BY_CATEGORY = frozendict(
    kernel="blue", JIT="green", inlined="aqua", waiting="purple", unknown="grey"
)
# 2**32 divided by the golden ratio, for multiplicative hashing.
_HASH_MULTIPLIER = 0x9E3779B1


def to_hex(color: Color) -> str:
    """Format `color` as `#rrggbb`."""
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in color)


def compute_luminance(color: Color) -> float:
    """Return the relative luminance of `color`, as WCAG 2 defines it."""
    red, green, blue = (
        channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4
        for channel in color
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def choose_text_color(background: Color) -> str:
    """Return black or white, whichever contrasts more with `background` (at least 4.5:1)."""
    return "#000000" if compute_luminance(background) > 0.179 else "#ffffff"


def interpolate_color(stops: tuple[Color, ...], position: float) -> Color:
    """Interpolate between evenly spaced `stops` at a `position` from 0 to 1."""
    scaled = min(max(position, 0), 1) * (len(stops) - 1)
    index = min(int(scaled), len(stops) - 2)
    red, green, blue = (
        low + (high - low) * (scaled - index)
        for low, high in zip(stops[index], stops[index + 1], strict=True)
    )
    return red, green, blue


def choose_change_color(change: float) -> Color:
    """Map `change` to blue at -1 (decrease), near white at 0 and red at 1 (increase)."""
    return interpolate_color(
        ((0.36, 0.58, 0.95), (0.94, 0.94, 0.94), (0.98, 0.40, 0.35)), (change + 1) / 2
    )


def classify_frame(frame: Frame) -> str | None:
    """Return the category that selects the color of `frame`, or None for ordinary code."""
    if frame.inlined:
        return "inlined"
    if frame.kind in ("kernel", "jit", "waiting"):
        return "JIT" if frame.kind == "jit" else frame.kind
    return None if frame.is_symbolized else "unknown"


def choose_flame_color(frame: Frame, palette: str = "hot") -> Color:
    """Return a color of `palette` that depends only on the name and category of `frame`."""
    name = "grey" if frame.kind in _SYNTHETIC_KINDS else _choose_range_name(frame, palette)
    min_hue, max_hue, saturation, min_lightness, max_lightness = _RANGES[name]
    digest = crc32(frame.name.encode()) * _HASH_MULTIPLIER
    hue = min_hue + (max_hue - min_hue) * (digest >> 24 & 255) / 255
    lightness = min_lightness + (max_lightness - min_lightness) * (digest >> 16 & 255) / 255
    return colorsys.hls_to_rgb(hue / 360 % 1, lightness, saturation)


def build_color_legend(frames: Iterable[Frame]) -> dict[str, str]:
    """Return a color of the default palette for each category among `frames`."""
    examples = {
        category: frame._replace(name="")
        for frame in frames
        if frame.kind not in _SYNTHETIC_KINDS and (category := classify_frame(frame))
    }
    return {
        category: to_hex(choose_flame_color(examples[category])) for category in sorted(examples)
    }


def _choose_range_name(frame: Frame, palette: str) -> str:
    """Return the key of `_RANGES` that `palette` assigns to `frame`."""
    if palette in ("hot", "chain"):
        return _RANGE_NAME_BY_CATEGORY.get(classify_frame(frame) or "", "hot")
    if palette not in ("java", "js", "perl"):
        return _RANGE_NAME_BY_PALETTE.get(palette, palette)
    # As in flamegraph.pl: the language is green, C++ yellow, the kernel orange and other code red.
    name = frame.name
    if frame.inlined:
        return "aqua"
    if frame.kind == "kernel":
        return "orange"
    markers = ("Perl", ".pl") if palette == "perl" else ("/",)
    if frame.kind == "jit" or any(marker in name for marker in markers):
        return "green"
    return "yellow" if "::" in name else "red"
