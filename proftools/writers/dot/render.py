"""Rendering call graphs as images."""

import re
import subprocess
import threading
from contextlib import ExitStack, suppress
from typing import BinaryIO

from proftools import limits
from proftools.errors import OutputError
from proftools.graph.call_graph import CallGraph
from proftools.writers.dot.engine import (
    SMALLER_GRAPH_ADVICE,
    find_dot_executable,
    render_dot_source,
    start_engine,
)
from proftools.writers.dot.style import DotStyle
lazy from proftools.writers.dot.writer import build_dot_source

RESIDENT_TIMEOUT_SECONDS = 10
_MAX_RESIDENT_SOURCE_BYTES = 1 << 16
# Graphviz frees little memory between graphs, so the resident process is restarted regularly.
_MAX_GRAPHS_PER_PROCESS = 200


def write_graph_image(graph: CallGraph, out: BinaryIO, style: DotStyle, image_format: str) -> None:
    """Lay out `graph` with Graphviz, and write the image to `out`."""
    out.write(render_call_graph(graph, style, image_format))


def render_call_graph(
    graph: CallGraph, style: DotStyle, image_format: str, resident_dot: ResidentDot | None = None
) -> bytes:
    """Lay out `graph` with Graphviz, and return the image in `image_format`.

    `resident_dot` is tried before a new process. It requires the format `svg`.
    """
    if len(graph) > limits.MAX_LAYOUT_NODES or len(graph.edges) > limits.MAX_LAYOUT_EDGES:
        raise OutputError(
            f"{len(graph):,} nodes and {len(graph.edges):,} edges are too many to lay out "
            f"(the limits are {limits.MAX_LAYOUT_NODES:,} and {limits.MAX_LAYOUT_EDGES:,}); "
            f"{SMALLER_GRAPH_ADVICE}"
        )
    source = build_dot_source(graph, style)
    if resident_dot and (svg := resident_dot.render_svg(source.encode())):
        return svg
    return render_dot_source(source, image_format)


class ResidentDot:
    """One `dot` process for many small graphs, whose layout takes far less than its startup."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._graph_count = 0

    def render_svg(self, source: bytes) -> bytes | None:
        """Return the output of `dot -Tsvg` for the DOT text `source`.

        Return None if `source` is large, or `dot` is missing, fails or times out. The caller then
        uses `render_call_graph`.
        """
        if len(source) > _MAX_RESIDENT_SOURCE_BYTES:
            return None
        if self._process is None:
            if find_dot_executable() is None:
                return None
            engine = start_engine("svg", stderr=subprocess.DEVNULL)
            self._process = self._cleanup.enter_context(engine)
        svg = _request_svg(self._process, source)
        self._graph_count += 1
        if svg is None or self._graph_count % _MAX_GRAPHS_PER_PROCESS == 0:
            self.close()
        return svg

    def close(self) -> None:
        """Kill the process. The next graph starts a new one."""
        with suppress(OSError):
            self._cleanup.close()
        self._process = None


def _request_svg(process: subprocess.Popen[bytes], source: bytes) -> bytes | None:
    """Send `source` to `process` and read one SVG document. Return None if it is incomplete."""
    assert process.stdin and process.stdout
    watchdog = threading.Timer(RESIDENT_TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    lines = []
    try:
        with suppress(OSError):
            process.stdin.write(source)
            process.stdin.flush()
            while line := process.stdout.readline():
                lines.append(line)
                if line.rstrip() == b"</svg>":
                    return _normalize_svg_ids(b"".join(lines))
    finally:
        watchdog.cancel()
    return None


def _normalize_svg_ids(svg: bytes) -> bytes:
    """Make `svg` equal to the output of a new process.

    After its first graph, `dot` adds a page prefix to ids, and numbers anonymous graphs upward.
    """
    svg = re.sub(rb'(<g id="(?:a_)?)page\d+,\d+_', rb"\1", svg)
    return re.sub(rb'(<!-- Title: |class="graph"[^>]*>\s*<title>)%\d+', rb"\1%3", svg, count=2)
