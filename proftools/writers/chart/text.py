"""Measuring and fitting a chart's text, so that nothing overlaps or is clipped."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache

import matplotlib
from matplotlib.ft2font import FT2Font

from proftools.model.frames import Frame, get_base_name
from proftools.model.memory import has_estimated_stacks
from proftools.model.names import escape_control_characters, shorten_names, truncate_middle
from proftools.model.profile import Metric, ProfileData, get_event_name
from proftools.model.units import format_count, format_weight
from proftools.writers.common.redaction import redact_frame, redact_text

# matplotlib ships this font, so a chart looks the same on every machine.
FONT_FAMILY = ["DejaVu Sans", "sans-serif"]
# Hinting at a low resolution makes text slightly wider than the font metrics.
_HINTING_FACTOR = 1.04
_REFERENCE_FONT_SIZE = 100
_MIN_GLYPH_WIDTH = 0.25
_MIN_NAME_LENGTH = 6


@cache
def _load_font(*, bold: bool) -> FT2Font:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    font = FT2Font(os.path.join(matplotlib.get_data_path(), "fonts", "ttf", name))
    font.set_size(_REFERENCE_FONT_SIZE, 72)
    return font


@cache
def _measure_advance(character: str, *, bold: bool) -> float | None:
    """Return the advance width of `character` in em, or None if the font has no glyph for it."""
    if not _load_font(bold=bold).get_char_index(ord(character)):
        return None
    return (
        _load_font(bold=bold).load_char(ord(character)).linearHoriAdvance
        / 65536
        / _REFERENCE_FONT_SIZE
    )


def escape_missing_glyphs(text: str, *, bold: bool = False) -> str:
    """Escape the control characters in `text`, and those without a glyph, as in `\\u65e5`."""
    text = escape_control_characters(text)
    if text.isascii():
        return text
    return "".join(
        ascii(character)[1:-1] if _measure_advance(character, bold=bold) is None else character
        for character in text
    )


def measure_text(text: str, font_size: float, *, bold: bool = False) -> float:
    """Return the width of the escaped `text`, in the unit of `font_size`."""
    return (
        _HINTING_FACTOR
        * font_size
        * sum(_measure_advance(character, bold=bold) or 0 for character in text)
    )


def measure_max_width(texts: Sequence[str], font_size: float) -> float:
    """Return the largest width among `texts`, or 0 if there are none."""
    return max((measure_text(text, font_size) for text in texts), default=0)


def fit_text(text: str, max_width: float, font_size: float, *, bold: bool = False) -> str:
    """Redact and escape `text`, and truncate its middle until it fits `max_width`."""
    text = escape_missing_glyphs(redact_text(text), bold=bold)
    length = min(len(text), max(1, int(max_width / font_size / _MIN_GLYPH_WIDTH)))
    while (
        length > 1 and measure_text(truncate_middle(text, length), font_size, bold=bold) > max_width
    ):
        length -= 1
    return truncate_middle(text, max(1, length))


def make_label_frame(text: str) -> Frame:
    """Wrap `text` in a JIT frame for `fit_names`, so that `::` is not taken as a scope."""
    return Frame(text, kind="jit")


def fit_names(frames: Sequence[Frame], max_width: float, font_size: float) -> list[str]:
    """Return a distinct label for each of `frames`, no wider than `max_width`."""
    frames = list(map(redact_frame, frames))
    module_counts = Counter(
        frame.name for frame in {(frame.name, frame.module): frame for frame in frames}.values()
    )
    # Duplicate names are distinguished by their module, and otherwise by a number.
    suffixes = [
        f" ({truncate_middle(escape_missing_glyphs(get_base_name(frame.module)), 16)})"
        if frame.module and module_counts[frame.name] > 1
        else ""
        for frame in frames
    ]
    frames = [
        frame._replace(name=escape_missing_glyphs(frame.name) + suffix, disambiguator=index)
        for index, (frame, suffix) in enumerate(zip(frames, suffixes, strict=True))
    ]
    length = max(_MIN_NAME_LENGTH, int(max_width / font_size / 0.5))
    while True:
        names = shorten_names(frames, length)
        excess = measure_max_width(names, font_size) - max_width
        if excess <= 0 or length == _MIN_NAME_LENGTH:
            return names
        length = max(_MIN_NAME_LENGTH, length - max(1, int(excess / font_size)))


def wrap_subtitle(parts: Sequence[str], max_width: float, font_size: float) -> list[str]:
    """Join the subtitle's `parts` into as few lines of `max_width` as possible."""
    lines: list[str] = []
    for part in (fit_text(part, max_width, font_size) for part in parts if part):
        if lines and measure_text(f"{lines[-1]} · {part}", font_size) <= max_width:
            lines[-1] += f" · {part}"
        else:
            lines.append(part)
    return lines


def format_axis_label(metric: Metric, symbol: str) -> str:
    """Return the axis label for `metric`: `cpu-clock (ms)`, `cycles (events)` or `samples`."""
    name = get_event_name(metric)
    if metric.unit is None:
        return f"{name or 'weight'} (no unit given)"
    return f"{name} ({symbol})" if name and name != symbol else symbol


def describe_profile(profile: ProfileData) -> list[str]:
    """Return the source, total and sample count of `profile`, for a subtitle."""
    metric, count = profile.metric, profile.sample_count
    parts = [get_base_name(profile.source), f"total {format_weight(metric.total, metric.unit)}"]
    if profile.has_stacks and not has_estimated_stacks(metric):
        filtered_total = profile.samples.total
        if filtered_total < metric.total * (1 - 1e-9):
            parts.append(f"filtered to {format_weight(filtered_total, metric.unit)}")
    if count is not None and metric.unit != "samples":
        parts.append(format_count(count, "sample"))
    return parts


def shorten_sources(sources: Sequence[str]) -> list[str]:
    """Remove the leading and trailing path components that all `sources` share.

    `runs/mon/perf.data` and `runs/tue/perf.data` become `mon` and `tue`.
    """
    paths = [redact_text(source).split("/") for source in sources]
    for end, remainder in ((0, slice(1, None)), (-1, slice(-1))):
        while all(len(path) > 1 and path[end] == paths[0][end] for path in paths):
            paths = [path[remainder] for path in paths]
    return ["/".join(path) for path in paths]
