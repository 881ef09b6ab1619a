"""Bundling of ES modules into one script, because a self-contained file cannot import them."""

import posixpath
import re
from functools import cache

from proftools.writers.common.text import read_asset

_IMPORT_PATTERN = r'(?m)^import \{[^}]*\} from "([^"]+)";\n'
_EXPORT_PATTERN = r"(?m)^export "
# Only comments that fill their lines are removed, which needs no JavaScript parser.
_COMMENT_PATTERN = r"(?ms)^ *(?:/\*\*(?:(?!\*/).)*\*/|//[^\n]*)\n"


@cache
def bundle_modules(entry_path: str) -> str:
    """Concatenate the module at `entry_path` and its imports, each after its dependencies.

    The modules then share one scope, so their top-level names must be distinct, and an import
    must not rename anything. `entry_path` is relative to the writers package.
    """
    source_by_path: dict[str, str] = {}

    def add_module(path: str) -> None:
        if path in source_by_path:
            return
        source = read_asset(path)
        for relative_path in re.findall(_IMPORT_PATTERN, source):
            add_module(posixpath.normpath(posixpath.join(posixpath.dirname(path), relative_path)))
        for pattern in (_IMPORT_PATTERN, _EXPORT_PATTERN, _COMMENT_PATTERN):
            source = re.sub(pattern, "", source)
        source_by_path[path] = source

    add_module(entry_path)
    return "\n".join(source_by_path.values())
