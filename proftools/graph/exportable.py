"""A `networkx.DiGraph` that networkx's writers, such as `write_graphml`, accept as it is."""

from typing import Any

import networkx as nx


class _ExportableAttributes(dict[str, Any]):
    """Attributes whose `items` omits the values that graph formats cannot store.

    networkx's writers iterate over `items`, and reject None and objects such as a `Frame`. Those
    values remain available by key. `self` is listed as `self_cost`, because networkx's readers
    pass attributes as keyword arguments.
    """

    def items(self) -> Any:
        scalars = {
            "self_cost" if key == "self" else key: value
            for key, value in super().items()
            if isinstance(value, str | int | float)
        }
        return scalars.items()


class ExportableDiGraph(nx.DiGraph):  # type: ignore[type-arg]
    """A directed graph with `_ExportableAttributes` on its nodes, its edges and itself."""

    graph_attr_dict_factory = _ExportableAttributes
    node_attr_dict_factory = _ExportableAttributes
    edge_attr_dict_factory = _ExportableAttributes
