"""The options, captions and colors of a flame graph or a differential flame graph."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field

from proftools.errors import OptionError
from proftools.model.frames import Frame
from proftools.model.memory import describe_estimate
from proftools.model.profile import ProfileData
from proftools.model.units import format_count, format_weight
from proftools.writers.common.colors import (
    FLAME_PALETTES,
    build_color_legend,
    choose_change_color,
    choose_flame_color,
    interpolate_color,
    to_hex,
)
from proftools.writers.flamegraph.layout import ROOT, FlameLayout, compute_flame_layout
lazy from proftools.analysis.diff.result import Change
lazy from proftools.analysis.diff.significance import DEFAULT_CONFIDENCE, classify_changes
lazy from proftools.writers.common.diff_text import compute_color_intensity, format_relative_change

MARGIN = 10
MIN_OUTLINED_WIDTH = 20
"""The minimum width in pixels at which a removed frame has a dashed outline."""
REMOVED_FILL = "#b9a6e8"
_MAX_SIZE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class FlameStyle:
    """The appearance of a flame graph. The fields correspond to flamegraph.pl's options."""

    title: str | None = None
    subtitle: str | None = None
    notes: str = ""
    width: int = 1200
    row_height: float = 16
    min_width: float = 0.1
    """Omit the frames that are narrower than this many pixels."""
    font: str = "Verdana"
    font_size: float = 12
    font_width: float = 0.59
    count_name: str | None = None
    name_type: str = "Function:"
    colours: str = "hot"
    background: str = "#fbfaf7"
    reverse: bool = False
    """Merge the stacks from their leaves instead of their roots."""
    inverted: bool = False
    """Draw the root at the top, as an icicle graph."""
    chart: bool = False
    """Keep the samples in time order."""
    negate: bool = False
    """The baseline is the later of the two profiles."""
    confidence: float | None = None
    """The confidence level of the significance test, which needs the sampling periods."""
    total: float | None = None
    """The weight that the full width represents, if greater than the profile's."""
    factor: float = 1
    palette: MutableMapping[str, str] | None = None
    """Colors by function name. Missing names are added to the mapping."""
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By function name: `href`, `target`, `title`, `id` or `class`."""
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.colours not in FLAME_PALETTES:
            raise OptionError(
                "colours", f"must be one of {', '.join(FLAME_PALETTES)}, got {self.colours!r}"
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise OptionError(
                "encoding", f"must be a text encoding such as utf-8, got {self.encoding!r}"
            ) from None
        for option, value, minimum in (
            ("width", self.width, 2 * MARGIN),
            ("row_height", self.row_height, 0),
            ("font_size", self.font_size, 0),
            ("font_width", self.font_width, 0),
        ):
            maximum = minimum + _MAX_SIZE
            if not minimum < value < maximum:
                raise OptionError(
                    option,
                    f"must be greater than {minimum} and less than {maximum:,}, got {value}",
                )
        if not self.factor > 0:
            raise OptionError("factor", f"must be greater than 0, got {self.factor:g}")

    def build_layout(self, profile: ProfileData) -> FlameLayout:
        """Lay out the frames of `profile` that are at least `min_width` pixels wide."""
        min_fraction = self.min_width / (self.width - 2 * MARGIN)
        return compute_flame_layout(
            profile, min_fraction, leaf_first=self.reverse, in_time_order=self.chart
        )

    def get_full_width_weight(self, layout: FlameLayout) -> float:
        """Return the weight that the full width of the image represents."""
        return max(layout.total, self.total or 0)

    def format_title(self, layout: FlameLayout) -> str:
        """Return `title`, or by default the type of the graph."""
        if self.title is not None:
            return self.title
        if self.chart:
            title = "Flame Chart"
        elif self.inverted:
            title = "Icicle Graph"
        else:
            title = "Flame Graph"
        return f"Differential {title}" if layout.has_baseline else title

    def format_subtitle(self, profile: ProfileData, layout: FlameLayout) -> str:
        """Return `subtitle`, or by default the metric and total. An estimate is always marked."""
        metric, count, root = profile.metric, profile.sample_count, layout.rectangles[0]
        if layout.has_baseline:
            totals = [
                self.format_scaled_weight(weight or 0, profile)
                for weight in (root.before, root.after)
            ]
            if self.negate:
                totals.reverse()
            name = "total" if not metric.name or metric.has_placeholder_name else metric.name
            parts = [
                f"{name}: {' → '.join(totals)}",
                "width: the larger of each stack's two weights",
            ]
        else:
            parts = [
                f"{metric.name or 'total'}: {self.format_scaled_weight(layout.total, profile)}"
            ]
            if count is not None and metric.unit != "samples":
                parts.append(format_count(count, "sample"))
        if self.subtitle is not None:
            parts = [self.subtitle]
        if metric.estimated:
            parts.append(describe_estimate(metric))
        return " · ".join(parts)

    def format_scaled_weight(self, weight: float, profile: ProfileData) -> str:
        """Format `weight` times `factor`, in `count_name` or else the unit of `profile`."""
        if self.count_name is None:
            return format_weight(weight * self.factor, profile.metric.unit)
        return f"{format_weight(weight * self.factor, None)} {self.count_name}"

    def build_changes(self, profile: ProfileData, layout: FlameLayout) -> FlameChanges | None:
        """Return the changes from the baseline, if any, which then provide fills and legend."""
        if not layout.has_baseline:
            return None
        return FlameChanges(profile, layout, self)

    def choose_fills(self, layout: FlameLayout) -> list[str]:
        """Return the fill color of each rectangle."""
        fill_by_label = {}
        for label in layout.labels:
            frame = layout.frames[label]
            fill = to_hex(choose_flame_color(frame, self.colours))
            if self.palette is not None:
                fill = self.palette.setdefault(frame.name, fill)
            fill_by_label[label] = fill
        return [fill_by_label[rectangle.label] for rectangle in layout.rectangles]

    def build_legend(self, layout: FlameLayout) -> dict[str, str]:
        """Return the color of each legend entry, by its label."""
        if self.colours != "hot" or self.palette:
            return {}
        return build_color_legend(layout.frames[label] for label in layout.labels)


def _choose_change_fill(intensity: float) -> str:
    # Rectangles have no border, so pale colors are darkened to contrast with the background.
    return to_hex(
        interpolate_color((choose_change_color(intensity), (0, 0, 0)), 0.08 * (1 - abs(intensity)))
    )


@dataclass(frozen=True, kw_only=True)
class MultiRunFlameStyle(FlameStyle):
    """The style of a comparison of several runs, whose variation is known only by function."""

    significant_names: frozenset[str]
    """The functions whose total changed significantly. All other frames are drawn as noise."""

    def may_be_significant(self, frame: Frame) -> bool:
        """Return whether `significant_names` has `frame`. A thread counts as the root."""
        return (ROOT.name if frame.kind == "marker" else frame.name) in self.significant_names


class FlameChanges:
    """The change of each rectangle in a differential flame graph."""

    def __init__(self, profile: ProfileData, layout: FlameLayout, style: FlameStyle) -> None:
        pairs = [(rectangle.before or 0, rectangle.after or 0) for rectangle in layout.rectangles]
        metrics = [profile.metrics[profile.baseline_index or 0], profile.metric]
        # As in flamegraph.pl, `negate` makes the baseline the later profile.
        if style.negate:
            pairs = [(after, before) for before, after in pairs]
            metrics.reverse()
        noise_flags = classify_changes(
            pairs,
            metrics[0].period,
            metrics[1].period,
            style.confidence or DEFAULT_CONFIDENCE,
        )
        if isinstance(style, MultiRunFlameStyle):
            noise_flags = [
                is_noise or not style.may_be_significant(layout.frames[rectangle.label])
                for rectangle, is_noise in zip(layout.rectangles, noise_flags, strict=True)
            ]
        self.changes = [
            Change(before, after, is_noise)
            for (before, after), is_noise in zip(pairs, noise_flags, strict=True)
        ]
        self.removed = [not change.after for change in self.changes]

    def choose_fills(self) -> list[str]:
        """Return the fill color of each rectangle."""
        distinct_changes = set(self.changes)
        max_delta = max(abs(change.delta) for change in distinct_changes) or 1
        fills = {
            change: REMOVED_FILL
            if change.is_significant and not change.after
            else _choose_change_fill(compute_color_intensity(change, max_delta))
            for change in distinct_changes
        }
        return [fills[change] for change in self.changes]

    def build_legend(self) -> dict[str, str]:
        """Return the color of each legend entry, by its label."""
        legend = {"increased": _choose_change_fill(1), "decreased": _choose_change_fill(-1)}
        if any(change.is_significant and not change.after for change in self.changes):
            legend["removed"] = REMOVED_FILL
        if any(change.noise and change.delta for change in self.changes):
            legend["within noise"] = _choose_change_fill(0.08)
        return legend

    def describe_change(self, index: int) -> str:
        """Describe rectangle `index` as `+40.0%`, `new` or `removed`, and mark sampling noise."""
        change = self.changes[index]
        if not change.before:
            text = "new"
        elif not change.after:
            text = "removed"
        else:
            text = format_relative_change(change)
        if change.noise and change.delta:
            text += ", within noise"
        return text
