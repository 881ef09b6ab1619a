"""Symbolization (addresses to function names and source lines) and stack unwinding."""

import importlib
import sys


def _import_pyelftools() -> None:
    """Import pyelftools' base package, deferring the modules that it imports but does not use.

    Its debugging aid imports pdb, and thereby asyncio, which takes as long as importing numpy.
    """
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    # The mode is global, and the imports of an application's other threads must stay eager.
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).startswith("elftools"))
    sys.set_lazy_imports("all")
    try:
        importlib.import_module("elftools.construct.debug")
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


_import_pyelftools()
