"""The call graph in Graphviz's DOT language."""

from collections.abc import Mapping, Sequence
from typing import BinaryIO

import graphviz

from proftools.graph.call_graph import MAX_NODES, CallGraph
from proftools.model.names import ELLIPSIS, escape_control_characters, truncate_middle
from proftools.writers.common.colors import choose_text_color, interpolate_color, to_hex
from proftools.writers.common.redaction import redact_frame, redact_text
from proftools.writers.dot.ranks import assign_ranks
from proftools.writers.dot.style import DotStyle, format_module_lines

_FONT = "Helvetica"
_MAX_TOOLTIP_LENGTH = 200_000
# dot cannot scan 16 kB of a quoted string at once, and an escaped character takes up to 9 bytes.
_CHUNK_LENGTH = 1500
_LINE_CONTINUATION = "\\\n"
# With more edges than this beyond one per node, dot needs minutes unless its effort is limited.
_MAX_EXTRA_EDGES_FOR_SPLINES = 200
# The node counts for which `assign_ranks` limits the width.
_RANKED_NODE_COUNTS = range(15, 201)
# dot scales a graph of the default size down to this width, which is 3,960 pt.
_MAX_WIDTH_INCHES = 55


def write_dot(graph: CallGraph, out: BinaryIO, style: DotStyle) -> None:
    """Write `graph` to `out` as DOT."""
    out.write(build_dot_source(graph, style).encode())


def build_dot_source(graph: CallGraph, style: DotStyle) -> str:
    """Return the DOT text of `graph`, with the colors and labels of `style`."""
    dot = graphviz.Digraph()
    legend = _escape_label([*style.build_legend(graph), " ", ""], line_break="\\l")
    dot.attr(
        "graph",
        label=legend,
        labelloc="t",
        labeljust="l",
        fontname=_FONT,
        fontsize="14",
        tooltip=" ",
    )
    dot.attr("graph", nodesep="0.15", ranksep="0.25", pad="0.15")
    if len(graph) <= MAX_NODES:
        dot.attr("graph", size=f"{_MAX_WIDTH_INCHES},1000")
    is_dense = len(graph.edges) - len(graph) > _MAX_EXTRA_EDGES_FOR_SPLINES
    if is_dense:
        dot.attr("graph", nslimit="1", mclimit="0.1", splines="line")
    dot.attr(
        "node",
        shape="box",
        style="filled,rounded",
        fontname=_FONT,
        width="0",
        height="0",
        margin="0.1,0.05",
    )
    dot.attr("edge", fontname=_FONT, fontsize="11", fontcolor="#333333")

    ranks: dict[int, int] = {}
    if len(graph) in _RANKED_NODE_COUNTS and not is_dense:
        # dot minimizes the width of a cluster, so an invisible one halves the graph's width.
        cluster = graphviz.Digraph("cluster", graph_attr={"label": "", "peripheries": "0"})
        ranks = assign_ranks(graph, _add_nodes(cluster, graph, style))
        dot.subgraph(cluster)
    else:
        _add_nodes(dot, graph, style)
    _add_edges(dot, graph, style, ranks)
    _add_rank_constraints(dot, graph, ranks)
    source: str = dot.source
    return source


def _add_nodes(dot: graphviz.Digraph, graph: CallGraph, style: DotStyle) -> dict[int, float]:
    """Add the nodes of `graph` to `dot`, and return their estimated widths in points."""
    widths = {}
    frames = [redact_frame(node["frame"]) for node in graph.nodes.values()]
    names = style.format_names(frames)
    max_self_cost = max(node["self"] for node in graph.nodes.values()) or 1
    for (node_id, node), frame, name_lines in zip(graph.nodes.items(), frames, names, strict=True):
        fill = style.choose_node_color(node, graph.graph, max_self_cost)
        lines = [
            *format_module_lines(frame),
            *name_lines,
            *style.format_node_values(node, graph.graph),
        ]
        font_size = 12 + round(8 * (max(0, node["self"]) / max_self_cost) ** 0.5)
        widths[node_id] = 15 + 0.55 * font_size * max(map(len, lines))
        full_name = frame.name
        if frame.inlined:
            full_name += " (inlined)"
        if frame.module and frame.is_symbolized:
            full_name += f" in {frame.module}"
        dot.node(
            str(node_id),
            label=_escape_label(lines),
            tooltip=_escape_tooltip(
                f"{full_name}: {style.format_tooltip_costs(node, graph.graph)}"
            ),
            fillcolor=to_hex(fill),
            fontcolor=choose_text_color(fill),
            color=to_hex(interpolate_color((fill, (0, 0, 0)), 0.45)),
            fontsize=str(font_size),
        )
    return widths


def _add_edges(
    dot: graphviz.Digraph, graph: CallGraph, style: DotStyle, ranks: Mapping[int, int]
) -> None:
    """Add the edges of `graph` to `dot`. `ranks` is empty if dot chooses the ranks."""
    names = {
        node_id: truncate_middle(redact_text(node["name"]), 100)
        for node_id, node in graph.nodes.items()
    }
    for (caller, callee), edge in graph.edges.items():
        fraction = min(1, max(0, edge["weight"] / graph.graph["total"]))
        base_color = style.choose_edge_color(edge, graph.graph)
        lines = style.format_edge_values(edge, graph.graph)
        min_length = 1
        if ranks and ranks[callee] >= ranks[caller]:
            # `minlen` keeps the callee from moving above its assigned rank.
            distances = (ranks[callee] - ranks[other] for other in graph.pred[callee])
            min_length = min((distance for distance in distances if distance > 0), default=1)
        min_pen_width = 1.5 if edge["bridged"] else 0.9
        dot.edge(
            str(caller),
            str(callee),
            label=_escape_label([f" {line}" for line in lines]) if lines else None,
            tooltip=_escape_tooltip(f"{names[caller]} → {names[callee]}"),
            color=to_hex(interpolate_color((base_color, (0.1, 0.1, 0.1)), 0.6 - 0.45 * fraction)),
            penwidth=f"{min_pen_width + 4 * fraction**0.7:.1f}",
            arrowsize="0.7",
            weight=str(1 + round(10 * fraction)),
            style="dotted" if edge["bridged"] else None,
            minlen=str(min_length) if min_length > 1 else None,
        )


def _add_rank_constraints(
    dot: graphviz.Digraph, graph: CallGraph, ranks: Mapping[int, int]
) -> None:
    """Add an invisible edge from the previous rank to each node that has no caller above it."""
    first_node_by_rank: dict[int, int] = {}
    for node, rank in ranks.items():
        first_node_by_rank.setdefault(rank, node)
        if rank and all(ranks[caller] >= rank for caller in graph.pred[node]):
            dot.edge(str(first_node_by_rank[rank - 1]), str(node), style="invis", weight="0")


def _escape_label(lines: Sequence[str], line_break: str = "\\n") -> str:
    """Return a label that displays `lines` literally, separated by the DOT escape `line_break`."""
    # Graphviz's PostScript driver supports only Latin-1.
    text = "\n".join(map(escape_control_characters, lines)).replace(ELLIPSIS, "...")
    return _join_chunks(
        [graphviz.escape(chunk).replace("\n", line_break) for chunk in _split_chunks(text)]
    )


def _escape_tooltip(text: str) -> str:
    """Return a tooltip that displays `text` literally. dot unescapes a tooltip twice."""
    text = truncate_middle(escape_control_characters(text), _MAX_TOOLTIP_LENGTH)
    return _join_chunks([graphviz.escape(graphviz.escape(chunk)) for chunk in _split_chunks(text)])


def _split_chunks(text: str) -> list[str]:
    return [text[start : start + _CHUNK_LENGTH] for start in range(0, len(text), _CHUNK_LENGTH)]


def _join_chunks(chunks: Sequence[str]) -> str:
    """Join escaped `chunks` into an attribute value. dot would decode `&` as an HTML entity."""
    value: str = graphviz.nohtml(_LINE_CONTINUATION.join(chunks).replace("&", "&amp;"))
    return value
