"""The call graphs of a page. Graphviz lays them out while the remaining data is built."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from proftools.errors import NoMatchError, OutputError, UnsupportedError
from proftools.graph.call_graph import CallGraph
from proftools.model.names import escape_control_characters
from proftools.writers.common.colors import choose_text_color, to_hex
from proftools.writers.common.payload import JsonObject
from proftools.writers.dot.render import ResidentDot, render_call_graph
from proftools.writers.dot.style import DotStyle, build_legend_lines
from proftools.writers.html.function_table import FunctionTable

_PALETTE_STEPS = 100
_RENDERING_THREADS = 2


class CallGraphRenderer:
    """Renders graphs in threads. One that fails has an `error`, and the other views remain."""

    def __init__(self, functions: FunctionTable, style: DotStyle) -> None:
        self._functions = functions
        self._style = style
        self._executor = ThreadPoolExecutor(_RENDERING_THREADS)
        self._dot_by_thread: dict[int, ResidentDot] = defaultdict(ResidentDot)
        self._pending: list[tuple[JsonObject, Future[bytes]]] = []
        colors = (
            style.map_fraction_to_color(step / _PALETTE_STEPS) for step in range(_PALETTE_STEPS + 1)
        )
        self._palette = [(to_hex(color), choose_text_color(color)) for color in colors]

    def submit_graph(self, build_graph: Callable[[], CallGraph]) -> JsonObject:
        """Return the `GraphData` of assets/types.d.ts, to which `wait_for_graphs` adds the SVG."""
        try:
            graph = build_graph()
        except (NoMatchError, UnsupportedError) as error:
            return {"functions": [], "caption": "", "error": escape_control_characters(str(error))}
        frames = (node["frame"] for node in graph.nodes.values())
        legend_lines = build_legend_lines(graph, marks_recursion="diff" not in graph.graph)
        data = {
            "functions": self._functions.find_indices(frames).tolist(),
            "residualEdges": [
                f"{caller}->{callee}"
                for (caller, callee), edge in graph.edges.items()
                if edge["bridged"]
            ],
            "palette": self._palette,
            "caption": ". ".join(legend_lines) + ".",
        }
        future = self._executor.submit(self._render_graph, graph)
        self._pending.append((data, future))
        return data

    def _render_graph(self, graph: CallGraph) -> bytes:
        resident_dot = self._dot_by_thread[threading.get_ident()]
        return render_call_graph(graph, self._style, "svg", resident_dot)

    def close(self) -> None:
        """Cancel the graphs that are still pending, and end the layout processes."""
        self._executor.shutdown(cancel_futures=True)
        for resident_dot in self._dot_by_thread.values():
            resident_dot.close()

    def wait_for_graphs(self) -> None:
        """Add the SVG text, or else an error, to each result of `submit_graph`."""
        for data, future in self._pending:
            try:
                data["svg"] = future.result().decode()
            except OutputError as error:
                data["error"] = escape_control_characters(str(error))
