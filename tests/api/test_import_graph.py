"""The modules have no import cycle. The import-linter contract checks the packages."""

import grimp
import networkx as nx


def test_import_graph_has_no_module_cycle():
    imports = grimp.build_graph("proftools", cache_dir=None)
    graph = nx.DiGraph(
        (module, imported)
        # The root package exports the API lazily, and is imported only for `__version__`.
        for module in imports.modules - {"proftools"}
        for imported in imports.find_modules_directly_imported_by(module)
    )
    assert graph.has_edge("proftools.api.profile", "proftools.pipeline.save")
    components = nx.strongly_connected_components(graph)
    assert [component for component in components if len(component) > 1] == []
