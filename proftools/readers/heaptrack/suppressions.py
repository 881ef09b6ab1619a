"""Leak suppressions, which exclude the one-time allocations of libraries from `leaked`."""

from collections.abc import Sequence

import numpy as np
import re2

from proftools.arrays.types import BoolArray, IntArray
from proftools.readers.heaptrack.parser import HeaptrackParser

# The functions of glibc and GLib whose leaks heaptrack's own tools suppress by default.
_DEFAULT_PATTERNS = (
    "__gconv_read_conf",
    "__new_exitfn",
    "__nss_module_allocate",
    "dl_open_worker",
    "g_main_context_new",
    "g_thread_self",
    "tzset_internal",
)


def find_suppressed_traces(
    parser: HeaptrackParser, trace_addresses: IntArray, trace_parents: IntArray
) -> BoolArray:
    """Return a mask, by trace, of those with a function, file or module that is suppressed."""
    pattern = _compile_patterns([*_DEFAULT_PATTERNS, *parser.suppressions])
    matching = {index for index, text in enumerate(parser.strings) if text and pattern.search(text)}
    address_mask = np.array(
        [
            module in matching
            or any(entry.function in matching or entry.file in matching for entry in locations)
            for module, locations in parser.addresses
        ]
    )
    is_suppressed: BoolArray = np.append(np.False_, address_mask[trace_addresses])
    # Pointer jumping: each iteration doubles the number of callers that were examined.
    ancestors = np.insert(trace_parents, 0, 0)
    while ancestors.any():
        is_suppressed |= is_suppressed[ancestors]
        ancestors = ancestors[ancestors]
    return is_suppressed


def _compile_patterns(patterns: Sequence[str]) -> re2._Regexp:
    """Compile LeakSanitizer's `patterns`: substrings with the wildcard `*`, `^` and `$`."""
    alternatives = []
    for pattern in patterns:
        parts = pattern.removeprefix("^").removesuffix("$").split("*")
        prefix = "^" if pattern.startswith("^") else ""
        suffix = "$" if pattern.endswith("$") else ""
        alternatives.append(prefix + ".*".join(map(re2.escape, parts)) + suffix)
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile("|".join(alternatives), options)
    except re2.error:
        raise ValueError(f"its {len(patterns):,} leak suppressions cannot be compiled") from None
