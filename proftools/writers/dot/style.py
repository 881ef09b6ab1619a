"""The colors, labels and legend of a call graph or a differential call graph."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from proftools.errors import OptionError
from proftools.graph.call_graph import CallGraph
from proftools.model.frames import Frame, get_base_name
from proftools.model.memory import describe_estimate
from proftools.model.names import (
    escape_control_characters,
    shorten_names,
    strip_arguments,
    strip_templates,
    truncate_middle,
)
from proftools.model.profile import Metric
from proftools.model.units import (
    SECONDS_PER_UNIT,
    compute_percentage,
    format_count,
    format_weight,
    get_symbol_unit,
)
from proftools.writers.common.colors import Color, choose_change_color, interpolate_color
from proftools.writers.common.redaction import redact_text
lazy from proftools.analysis.diff.result import Change, Diff, FunctionChange
lazy from proftools.writers.common.diff_text import (
    NOISE_MARK,
    compute_color_intensity,
    describe_noise,
    format_before_after,
    format_diff_summary,
    format_noise_mark,
    format_relative_change,
    format_signed_weight,
    format_status,
)

type Attributes = Mapping[str, Any]

# From cold to hot. Lightness decreases monotonically, for readers with color blindness.
COLOR_MAPS: frozendict[str, tuple[Color, ...]] = frozendict(
    {
        "color": (
            (0.93, 0.95, 0.98),
            (1.0, 0.93, 0.66),
            (1.0, 0.73, 0.38),
            (0.96, 0.50, 0.27),
            (0.70, 0.09, 0.13),
        ),
        "pink": ((1.0, 0.94, 0.96), (0.98, 0.62, 0.74), (0.68, 0.0, 0.36)),
        "gray": ((0.95, 0.95, 0.95), (0.15, 0.15, 0.15)),
        "bw": ((1.0, 1.0, 1.0), (1.0, 1.0, 1.0)),
        "print": ((1.0, 1.0, 1.0), (1.0, 1.0, 1.0)),
    }
)
NODE_LABELS = ("self-time", "self-time-percentage", "total-time", "total-time-percentage")
_COLOR_LEGEND_BY_DIRECTION = frozendict(
    {
        None: "Red: increased, blue: decreased",
        "slower": "Red: increased",
        "faster": "Blue: decreased",
    }
)
_MAX_NAME_LENGTH = 60
_LINE_WIDTH = 22
# A line may exceed its width by this many characters, to avoid a very short last line.
_LINE_WIDTH_TOLERANCE = 4


@dataclass(frozen=True, kw_only=True)
class DotStyle:
    """The appearance of a call graph. The fields correspond to gprof2dot's options."""

    colour_map: str = "color"
    skew: float = 1.0
    colour_by_self: bool = False
    strip: bool = False
    full_names: bool = False
    show_samples: bool = False
    node_labels: Sequence[str] = ("total-time-percentage", "self-time-percentage")
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.colour_map not in COLOR_MAPS:
            raise OptionError(
                "colour_map", f"must be one of {', '.join(COLOR_MAPS)}, got {self.colour_map!r}"
            )
        for label in self.node_labels:
            if label not in NODE_LABELS:
                raise OptionError(
                    "node_labels", f"must be one of {', '.join(NODE_LABELS)}, got {label!r}"
                )
        if not 0 < self.skew < float("inf"):
            raise OptionError("skew", f"must be finite and greater than 0, got {self.skew:g}")
        try:
            (self.time_format or "%g") % 1.0
        except TypeError, ValueError:
            raise OptionError(
                "time_format",
                f"must format exactly one number, as %.3f does, got {self.time_format!r}",
            ) from None

    def map_fraction_to_color(self, fraction: float) -> Color:
        """Return the color for a cost that is `fraction` of the maximum."""
        fraction = min(1, max(0, fraction))
        if self.skew != 1:
            fraction = (self.skew**fraction - 1) / (self.skew - 1)
        # Most functions have a low cost, so the exponent expands the cold end of the scale.
        return interpolate_color(COLOR_MAPS[self.colour_map], fraction**0.6)

    def choose_node_color(self, node: Attributes, graph: Attributes, max_self_cost: float) -> Color:
        """Return the fill color of `node`. `graph` holds the graph's attributes."""
        uses_self_cost = self.colour_by_self or graph["unit"] == "calls"
        return self.map_fraction_to_color(
            node["self"] / max_self_cost if uses_self_cost else node["total"] / graph["total"]
        )

    def choose_edge_color(self, edge: Attributes, graph: Attributes) -> Color:
        """Return the color of `edge`, before it is darkened."""
        return self.map_fraction_to_color(edge["weight"] / graph["total"])

    def format_tooltip_costs(self, node: Attributes, graph: Attributes) -> str:
        """Format the total and self cost of `node` for its tooltip."""
        self_cost, total = (format_weight(node[key], graph["unit"]) for key in ("self", "total"))
        return f"total {total}, self {self_cost}"

    def format_edge_values(self, edge: Attributes, graph: Attributes) -> list[str]:
        """Return the label lines of `edge`: its cost and its call count."""
        lines = []
        if edge["cost"] is not None and graph["unit"] != "calls":
            lines.append(f"{compute_percentage(edge['cost'], graph['total']):.2f}%")
        if edge["calls"] is not None:
            lines.append(f"{edge['calls']}×")
        return lines

    def build_legend(self, graph: CallGraph) -> list[str]:
        """Return the lines of the legend above `graph`."""
        return [
            *_format_source_lines(graph.graph),
            *build_legend_lines(graph, marks_recursion=True),
        ]

    def format_names(self, frames: Sequence[Frame]) -> list[list[str]]:
        """Return the shortened, wrapped name of each of `frames` as a list of lines."""
        if self.strip:
            frames = [
                frame._replace(name=strip_templates(strip_arguments(frame.name)))
                for frame in frames
            ]
            frames = [frame._replace(disambiguator=0) for frame in frames]
        if self.full_names:
            return [_wrap_name(name, 60) for name in shorten_names(frames, 4000)]
        return [_wrap_name(name, _LINE_WIDTH) for name in shorten_names(frames, _MAX_NAME_LENGTH)]

    def format_node_values(self, node: Attributes, graph: Attributes) -> list[str]:
        """Return label lines: total `12.34%`, self cost `(5.67%)`, calls `1+176×`."""
        lines = []
        if node["cycle"] is not None:
            lines.append(f"<cycle {node['cycle']}>")
        labels = () if graph["unit"] == "calls" else self.node_labels
        for label in labels:
            cost = node["self" if label.startswith("self") else "total"]
            if label.endswith("percentage"):
                text = f"{compute_percentage(cost, graph['total']):.2f}%"
            elif self.time_format:
                text = self.time_format % (cost * SECONDS_PER_UNIT.get(graph["unit"], 1))
            else:
                text = format_weight(cost, graph["unit"])
            lines.append(f"({text})" if label.startswith("self") else text)
        if node["recursive_calls"]:
            lines.append(f"{node['calls'] or 0}+{node['recursive_calls']}×")
        elif node["calls"] is not None:
            lines.append(f"{node['calls']}×")
        if node.get("samples") is not None:
            lines.append(format_count(round(node["samples"]), "sample"))
        return lines


def _wrap_name(name: str, width: int) -> list[str]:
    """Wrap `name` at about `width` characters, between scopes or else between words."""
    lines = []
    while len(name) > width + _LINE_WIDTH_TOLERANCE:
        break_offsets = (
            [match.end() for match in re.finditer(pattern, name[: width + _LINE_WIDTH_TOLERANCE])]
            for pattern in (r"::|[ ,/]|\.(?=\D)|\w(?=[<(])", r"[^\W_]_(?=\w)|[a-z](?=[A-Z])")
        )
        line_end = next(
            (ends[-1] for ends in break_offsets if ends and ends[-1] > width // 3), width
        )
        lines.append(name[:line_end].strip())
        name = name[line_end:]
    return [*lines, name.strip()]


def format_module_lines(frame: Frame) -> list[str]:
    """Return the label line for the module of `frame`, or no line if it has none to show."""
    if not frame.module or not frame.is_symbolized or frame.kind == "jit":
        return []
    return [
        truncate_middle(
            escape_control_characters(get_base_name(frame.module)),
            _LINE_WIDTH + _LINE_WIDTH_TOLERANCE,
        )
    ]


def _format_source_lines(graph: Attributes) -> list[str]:
    """Return the legend lines that give the source and the total of `graph`."""
    unit = graph["unit"]
    total = f"Total: {format_weight(graph['total'], unit)}"
    if graph["event"] not in ("", "time", unit):
        total += f" of {graph['event']}"
    if graph["samples"] is not None and unit != "samples":
        total += f", {format_count(graph['samples'], 'sample')}"
    remark = {"calls": " (no time accumulated)", None: " (no unit given)"}.get(unit, "")
    return [f"Source: {truncate_middle(redact_text(graph['source']), 80)}", total + remark]


def build_legend_lines(call_graph: CallGraph, *, marks_recursion: bool = False) -> list[str]:
    """Return the legend. `marks_recursion` says that labels show cycles and recursive calls."""
    graph = call_graph.graph
    has_only_calls = graph["unit"] == "calls"
    omissions = []
    if count := graph["light_nodes"]:
        omissions.append(f"{format_count(count, 'function')} below {graph['node_threshold']:g}%")
    if count := graph["crowded_out_nodes"]:
        omissions.append(
            f"{format_count(count, 'function')} over the node limit (set -n to show them)"
        )
    if count := graph["dropped_edges"]:
        omissions.append(format_count(count, "low-weight edge"))
    nodes = call_graph.nodes.values()
    value_names = [] if has_only_calls else ["total", "(self)"]
    if marks_recursion and any(node["recursive_calls"] for node in nodes):
        value_names.append("calls+recursive calls×")
    elif has_only_calls or any(node["calls"] is not None for node in nodes):
        value_names.append("calls×")
    lines = [f"Showing {format_count(len(call_graph), 'function')}"]
    if omissions:
        lines[-1] += f". Omitted: {', '.join(omissions)}"
    lines.append(f"Node labels: {', '.join(value_names)}")
    if any(edge["bridged"] for edge in call_graph.edges.values()):
        lines[-1] += ". Dotted edges pass through omitted functions"
    if marks_recursion and any(node["cycle"] is not None for node in nodes):
        lines.append("Functions with the same <cycle N> are mutually recursive")
    if graph["estimated"] and not has_only_calls:
        estimate = describe_estimate(Metric(graph["event"], graph["unit"], graph["total"]))
        lines.append(f"Totals and edges are {estimate}")
    return lines


@dataclass(frozen=True, kw_only=True)
class DiffDotStyle(DotStyle):
    """The appearance of a differential call graph, with gprof2dot's --compare-* options."""

    tolerance: float = 0.001
    """A change of at most this percentage of the larger total is not highlighted."""
    only: Literal["slower", "faster"] | None = None
    """Changes in the other direction are not highlighted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.tolerance <= 100:
            raise OptionError("tolerance", f"must be between 0 and 100, got {self.tolerance:g}")
        if self.only not in (None, "slower", "faster"):
            raise OptionError("only", f"must be 'slower' or 'faster', got {self.only!r}")

    def _is_highlighted(self, change: Change, diff: Diff) -> bool:
        """Return whether `change` exceeds the tolerance in the requested direction."""
        if self.only is not None and (change.delta > 0) != (self.only == "slower"):
            return False
        return abs(compute_percentage(change.delta, diff.larger_total)) > self.tolerance

    def _choose_change_color(self, change: Change | None, graph: Attributes) -> Color:
        """Return the color for `change`, which is neutral if it is not highlighted."""
        if change is None or not self._is_highlighted(change, graph["diff"]):
            return choose_change_color(0)
        return choose_change_color(compute_color_intensity(change, graph["largest_change"]))

    def choose_node_color(self, node: Attributes, graph: Attributes, max_self_cost: float) -> Color:
        """Return the fill color of `node`. `graph` holds the graph's attributes."""
        row: FunctionChange = node["change"]
        uses_self_cost = self.colour_by_self or (
            row.self_change.is_significant and not row.total_change.is_significant
        )
        return self._choose_change_color(
            row.self_change if uses_self_cost else row.total_change, graph
        )

    def choose_edge_color(self, edge: Attributes, graph: Attributes) -> Color:
        """Return the color of `edge`, before it is darkened."""
        return self._choose_change_color(edge["change"], graph)

    def _format_change(self, change: Change, diff: Diff) -> str:
        """Format `change` as `80 → 95 ms  +18.8%`, or as its new value if it is not highlighted."""
        unit = get_symbol_unit(diff.after.metric.unit)
        if not self._is_highlighted(change, diff):
            return format_weight(change.after, unit)
        return (
            f"{format_before_after(change, unit)}  {format_relative_change(change)}".strip()
            + format_noise_mark(change)
        )

    def format_node_values(self, node: Attributes, graph: Attributes) -> list[str]:
        row: FunctionChange = node["change"]
        diff: Diff = graph["diff"]
        lines = (
            [format_status(row).upper()]
            if row.status and self._is_highlighted(row.total_change, diff)
            else []
        )
        if graph["unit"] != "calls":
            lines.append(self._format_change(row.total_change, diff))
            if row.self_change.before or row.self_change.after:
                lines.append(f"({self._format_change(row.self_change, diff)})")
        return lines + _format_call_counts(row.calls_before, row.calls_after)

    def format_tooltip_costs(self, node: Attributes, graph: Attributes) -> str:
        """Format the total and self cost of `node` for its tooltip."""
        row, unit = node["change"], graph["diff"].after.metric.unit
        total = format_before_after(row.total_change, unit)
        self_cost = format_before_after(row.self_change, unit)
        return f"total {total}, self {self_cost}"

    def format_edge_values(self, edge: Attributes, graph: Attributes) -> list[str]:
        """Return the label lines of `edge`: its cost and its call count."""
        change, diff = edge["change"], graph["diff"]
        lines = []
        if change and self._is_highlighted(change, diff) and graph["unit"] != "calls":
            unit = get_symbol_unit(diff.after.metric.unit)
            lines.append(format_signed_weight(change.delta, unit) + format_noise_mark(change))
        return lines + (_format_call_counts(*edge["both_calls"]) if edge["both_calls"] else [])

    def build_legend(self, graph: CallGraph) -> list[str]:
        """Return the lines of the legend above `graph`."""
        diff: Diff = graph.graph["diff"]
        color_legend = _COLOR_LEGEND_BY_DIRECTION[self.only]
        if diff.total_change.noise is not None:
            color_legend += (
                f"; pale colors and {NOISE_MARK} mark changes within {describe_noise(diff)}"
            )
        return [
            f"Before: {truncate_middle(redact_text(diff.before.source), 80)}",
            f"After: {truncate_middle(redact_text(diff.after.source), 80)}",
            format_diff_summary(diff),
            *build_legend_lines(graph),
            color_legend,
        ]


def _format_call_counts(before: int | None, after: int | None) -> list[str]:
    """Return the label line `3× → 5×`, with one count if they are equal or one is unknown."""
    counts = [f"{calls}×" for calls in dict.fromkeys((before, after)) if calls is not None]
    return [" → ".join(counts)] if counts else []
