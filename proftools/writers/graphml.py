"""Writer for GraphML, which Gephi, Cytoscape and yEd read."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import networkx as nx

from proftools.graph.call_graph import CallGraph
from proftools.model.names import escape_control_characters
from proftools.writers.common.redaction import redact_text


def write_graphml(graph: CallGraph, out: BinaryIO) -> None:
    """Write `graph` to `out`, with every attribute that has a value."""
    exported: CallGraph = nx.DiGraph(**_sanitize_attributes(graph.graph))
    exported.add_nodes_from(
        (node, _sanitize_attributes(attributes)) for node, attributes in graph.nodes(data=True)
    )
    exported.add_edges_from(
        (caller, callee, _sanitize_attributes(attributes))
        for caller, callee, attributes in graph.edges(data=True)
    )
    nx.write_graphml(exported, out, infer_numeric_types=True)


def _sanitize_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Remove home directories, and escape the control characters that XML forbids."""
    return {
        key: escape_control_characters(redact_text(value)) if isinstance(value, str) else value
        for key, value in attributes.items()
    }
