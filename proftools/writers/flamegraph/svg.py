"""The flame graph as one self-contained, interactive SVG."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, BinaryIO

lazy from wcwidth import wcwidth

from proftools.arrays.parallel import start_in_thread
from proftools.model.memory import has_estimated_stacks
from proftools.model.names import ELLIPSIS, escape_control_characters, list_abbreviations
from proftools.model.profile import UNFILTERED_CALL_COUNTS, ProfileData
from proftools.model.units import compute_percentage
from proftools.writers.common.redaction import redact_frame
from proftools.writers.common.scripts import bundle_modules
from proftools.writers.common.text import (
    encode_script_json,
    escape_markup,
    read_asset,
    truncate_end,
)
from proftools.writers.flamegraph.layout import FlameLayout
from proftools.writers.flamegraph.search_data import encode_search_data
from proftools.writers.flamegraph.style import MARGIN, MIN_OUTLINED_WIDTH, FlameStyle

_PADDING = 3


def write_flame_graph(profile: ProfileData, out: BinaryIO, style: FlameStyle) -> None:
    """Write the stacks of `profile` to `out` as an interactive SVG."""
    text = "".join(_SvgRenderer(profile, style.build_layout(profile), style).render_document())
    out.write(text.encode(style.encoding, "xmlcharrefreplace"))


def _count_columns(text: str) -> float:
    """Return the width of `text` in columns, as assets/flame.js does. An ellipsis takes two."""
    other_text = text.replace(ELLIPSIS, "")
    column_count = len(text) + text.count(ELLIPSIS)
    if other_text.isascii():
        return column_count
    return column_count + sum(wcwidth(character) == 2 for character in other_text)


def fit_label(
    abbreviations: list[str], max_width: float, measure: Callable[[str], float] = _count_columns
) -> str:
    """Return the first of `abbreviations` that fits `max_width`, or else truncate the last.

    The result is empty if fewer than two characters fit. `measure` returns the width of a text.
    """
    for abbreviation in abbreviations:
        if len(abbreviation) <= max_width and measure(abbreviation) <= max_width:
            return abbreviation
    text = truncate_end(abbreviations[-1], max_width, measure)
    if text == abbreviations[-1]:
        return text
    prefix = text.removesuffix(ELLIPSIS)
    if len(prefix) < 2:
        return ""
    return prefix.removesuffix(ELLIPSIS) + ELLIPSIS


class _SvgRenderer:
    """Converts the layout of a flame graph to SVG text."""

    def __init__(self, profile: ProfileData, layout: FlameLayout, style: FlameStyle) -> None:
        self.profile, self.layout, self.style = profile, layout, style
        self.row_offsets = [offset * style.row_height for offset in layout.compute_row_offsets()]
        # Most of this is compression, which runs beside the rendering of the frames.
        self._wait_for_search_data = start_in_thread(partial(encode_search_data, layout))
        self.header_height = round(style.font_size * 4.5)
        self.footer_height = round(style.font_size * 2.5)
        self.height = round(self.header_height + self.row_offsets[-1] + self.footer_height)
        self.full_width_weight = style.get_full_width_weight(layout)
        self.changes = style.build_changes(profile, layout)
        # Percentages refer to the unfiltered total. Stacks estimated from a report's rounded
        # rows sum to less than its total even without a filter, so they use their own sum.
        uses_profile_total = (
            not has_estimated_stacks(profile.metric)
            or UNFILTERED_CALL_COUNTS in profile.metadata.items()
        )
        root = layout.rectangles[0]
        displayed_total = max(root.after or root.before or root.weight, style.total or 0)
        self.percentage_base = (
            max(displayed_total, profile.metric.total) if uses_profile_total else displayed_total
        )
        self.abbreviations = {
            label: list_abbreviations(redact_frame(layout.frames[label])) for label in layout.labels
        }

    def render_document(self) -> Iterator[str]:
        """Yield the fragments of the SVG document."""
        style, width, height = self.style, self.style.width, self.height
        yield (
            f'<?xml version="1.0" encoding="{style.encoding}" standalone="no"?>\n'
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-size="{style.font_size:g}" '
            f'font-family="{escape_markup(style.font)}, DejaVu Sans, sans-serif">\n'
            f"<desc>{escape_markup(style.notes)}</desc>\n"
            f"<style>{read_asset('flamegraph/assets/flame.css')}</style>\n"
            f'<rect width="100%" height="100%" fill="{escape_markup(style.background)}"/>\n'
        )
        yield from self._render_header()
        yield '<g id="frames">\n'
        yield from self._render_frames()
        y = height - style.font_size * 0.8
        yield (
            f'</g>\n<path id="markers"/>\n<g id="footer">'
            f'<rect y="{height - self.footer_height + 2}" width="100%" '
            f'height="{self.footer_height}" fill="{escape_markup(style.background)}"/>'
            f'<text id="details" x="{MARGIN}" y="{y:g}"></text>'
            f'<text id="matched" x="{width - MARGIN}" y="{y:g}" text-anchor="end"></text></g>\n'
            '<script><![CDATA[\n"use strict";\n{\n'
            f"{bundle_modules('flamegraph/assets/flame.js')}"
            f"startFlameGraph({encode_script_json(self._build_script_data())});\n"
            "}\n]]></script>\n</svg>\n"
        )

    def _render_header(self) -> Iterator[str]:
        """Yield the title, the subtitle, the buttons and the legend."""
        style, font_size, right = self.style, self.style.font_size, self.style.width - MARGIN
        title_y, subtitle_y = font_size * 1.9, font_size * 3.5
        yield (
            f'<text id="title" x="{style.width / 2:g}" y="{title_y:g}" text-anchor="middle" '
            f'font-size="{font_size * 1.4:g}">'
            f"{escape_markup(style.format_title(self.layout))}</text>\n"
            f'<text id="subtitle" x="{MARGIN}" y="{subtitle_y:g}" fill="#555">'
            f"{escape_markup(style.format_subtitle(self.profile, self.layout))}</text>\n"
        )
        for name, label, x, anchor in (
            ("unzoom", "Reset Zoom", MARGIN, "start"),
            ("search", "Search", right - font_size * 4, "end"),
            ("ignorecase", "Aa", right, "end"),
        ):
            yield (
                f'<text id="{name}" class="button" x="{x:g}" y="{title_y:g}" '
                f'text-anchor="{anchor}" '
                f'visibility="hidden" role="button" tabindex="0">{label}</text>\n'
            )
        x = float(right)
        legend = self.changes.build_legend() if self.changes else style.build_legend(self.layout)
        for label, fill in reversed(legend.items()):
            x -= (len(label) * style.font_width + 2) * font_size
            yield (
                f'<circle cx="{x + font_size:.1f}" cy="{subtitle_y - font_size / 3:.1f}" '
                f'r="{font_size * 0.42:.1f}" '
                f'fill="{fill}"/>'
                f'<text x="{x + font_size * 1.7:.1f}" y="{subtitle_y:g}" fill="#555">'
                f"{label}</text>\n"
            )

    def _render_frames(self) -> Iterator[str]:
        """Yield an element with a tooltip, a rectangle and a label for each frame."""
        style, layout, changes = self.style, self.layout, self.changes
        rows = [self._format_row_geometry(depth) for depth in range(len(self.row_offsets) - 1)]
        scale = (style.width - 2 * MARGIN) / self.full_width_weight
        column_width = style.font_size * style.font_width
        names = {
            label: escape_markup(abbreviations[0])
            for label, abbreviations in self.abbreviations.items()
        }
        attributes_by_label = {
            label: style.attributes.get(layout.frames[label].name) for label in layout.labels
        }
        # Formatting numbers dominates the time, and many rectangles share a weight or a start.
        text_cache: dict[tuple[float, float | None, float | None], tuple[str, str]] = {}
        format_x = cache(lambda start: f"{MARGIN + start * scale:.2f}")
        fills = changes.choose_fills() if changes else style.choose_fills(layout)
        escaped_fills = {fill: escape_markup(fill) for fill in set(fills)}
        for index, (label, depth, start, weight, before, after) in enumerate(layout.rectangles):
            y, height, baseline = rows[depth]
            width = weight * scale
            if (formatted := text_cache.get((weight, before, after))) is None:
                formatted = f"{width:.2f}", escape_markup(self._format_values(index))
                text_cache[weight, before, after] = formatted
            width_text, values_text = formatted
            if depth == 0:
                values_text = values_text.replace(" 100.00%", " 100%")
            title = f"{names[label]} {values_text}"
            tag, attributes, text, outline = "g", "", "", ""
            if baseline and width > 3 * column_width:
                label_text = escape_markup(
                    fit_label(self.abbreviations[label], (width - 2 * _PADDING) / column_width)
                )
                x = MARGIN + start * scale + _PADDING
                text = f'<text x="{x:.1f}" y="{baseline}">{label_text}</text>'
            if custom_attributes := attributes_by_label[label]:
                tag, attributes = _build_element(custom_attributes)
                if "title" in custom_attributes:
                    title = escape_markup(custom_attributes["title"])
            if changes and changes.removed[index] and width >= MIN_OUTLINED_WIDTH:
                outline = ' stroke="#444" stroke-width="0.6" stroke-dasharray="3 2"'
            yield (
                f'<{tag}{attributes}><title>{title}</title><rect x="{format_x(start)}" {y} '
                f'width="{width_text}" {height} fill="{escaped_fills[fills[index]]}"{outline}/>'
                f"{text}</{tag}>\n"
            )

    def _format_row_geometry(self, depth: int) -> tuple[str, str, str | None]:
        """Return the y and height attributes at `depth`, and the text baseline of a full row."""
        style, offsets = self.style, self.row_offsets
        height = offsets[depth + 1] - offsets[depth]
        y = self.header_height + (
            offsets[depth] if style.inverted else offsets[-1] - offsets[depth + 1]
        )
        if height < style.row_height - 0.01:
            return f'y="{y:.6g}"', f'height="{height:.3g}"', None
        baseline = y + (height - 1) / 2 + style.font_size * 0.35
        return f'y="{y:.6g}"', f'height="{height - 1:.3g}"', f"{baseline:.1f}"

    def _format_values(self, index: int) -> str:
        """Format the values of rectangle `index`. The part in parentheses matches flamegraph.pl."""
        rectangle = self.layout.rectangles[index]
        weight = rectangle.weight if rectangle.after is None else rectangle.after
        percent = compute_percentage(weight, self.percentage_base)
        text = f"{self.style.format_scaled_weight(weight, self.profile)}, {percent:.2f}%"
        if self.changes is None:
            return f"({text})"
        change = self.changes.changes[index]
        baseline_text = self.style.format_scaled_weight(rectangle.before or 0, self.profile)
        return (
            f"({text}; {compute_percentage(change.delta, self.percentage_base):+.2f}%) "
            f"{'now' if self.style.negate else 'was'} {baseline_text}: "
            f"{self.changes.describe_change(index)}"
        )

    def _build_script_data(self) -> dict[str, Any]:
        """Return the `FlameData` of assets/flame.js."""
        style = self.style
        return {
            "names": self.abbreviations,
            "rectangles": [
                value
                for rectangle in self.layout.rectangles
                for value in (rectangle.label, rectangle.depth, rectangle.start, rectangle.weight)
            ],
            "rowOffsets": [round(offset, 2) for offset in self.row_offsets],
            "searchPayload": self._wait_for_search_data()._asdict(),
            "searchTotals": self._list_search_totals(),
            "fullWidthWeight": self.full_width_weight,
            "nameType": escape_control_characters(style.name_type),
            "inverted": style.inverted,
            "geometry": {
                "width": style.width,
                "height": self.height,
                "top": self.header_height,
                "bottom": self.footer_height,
                "margin": MARGIN,
                "padding": _PADDING,
                "rowHeight": style.row_height,
                "fontSize": style.font_size,
                "columnWidth": style.font_size * style.font_width,
            },
        }

    def _list_search_totals(self) -> list[tuple[str, int, float]]:
        """Return the title, the weight column and the total of each percentage of a search."""
        if self.changes is None:
            return [("", 0, self.percentage_base)]
        root, profile = self.layout.rectangles[0], self.profile
        baseline_total = root.before or 0
        if not profile.metric.estimated:
            baseline_total = max(baseline_total, profile.metrics[profile.baseline_index or 0].total)
        if self.style.negate:
            return [("before", 2, self.percentage_base), ("after", 1, baseline_total)]
        return [("before", 1, baseline_total), ("after", 2, self.percentage_base)]


def _build_element(custom_attributes: Mapping[str, str]) -> tuple[str, str]:
    """Return the tag name and the attribute text for a frame with `custom_attributes`."""
    names = ("id", "class", "href", "target")
    attributes = "".join(
        f' {name}="{escape_markup(custom_attributes[name])}"'
        for name in names
        if name in custom_attributes
    )
    return "a" if "href" in custom_attributes else "g", attributes
