"""The perf map files, in which JIT compilers list the code that they generate."""

import re

import numpy as np

from proftools.arrays.types import IntArray
from proftools.model.names import decode_name
from proftools.symbols.elf.file import AddressArray
from proftools.symbols.symbol_table import NO_SYMBOL

# 7f3a1c0052c0 1d8 JS:*parse /srv/app/parse.js:12:20
# 0x00007fea80ec71a0 0x0000000000000200 int java.lang.String.hashCode()
_ENTRY_PATTERN = rb"(?m)^(?:0x)?([0-9a-fA-F]{1,16})[ \t]+(?:0x)?([0-9a-fA-F]{1,16})[ \t]+([^\r\n]+)"


def format_map_path(pid: int) -> str:
    """Return the path at which the runtime of process `pid` writes its map file."""
    return f"/tmp/perf-{pid}.map"


def look_up_names(map_text: bytes, addresses: AddressArray) -> tuple[list[str], IntArray]:
    """Return the matching names in `map_text`, and each address's name index or `NO_SYMBOL`.

    `addresses` must be sorted and distinct. Runtimes reuse memory and only append to the map, so
    the last entry that covers an address takes precedence.
    """
    entries = re.findall(_ENTRY_PATTERN, map_text)
    starts = np.array([int(start, 16) for start, _, _ in entries], np.uint64)
    sizes = np.array([int(size, 16) for _, size, _ in entries], np.uint64)
    first_rows = np.searchsorted(addresses, starts)
    end_rows = np.searchsorted(addresses, starts + sizes)
    entry_by_address = np.full(len(addresses), NO_SYMBOL, np.intp)
    for entry_index in np.flatnonzero(end_rows > first_rows).tolist():
        entry_by_address[first_rows[entry_index] : end_rows[entry_index]] = entry_index
    has_entry = entry_by_address != NO_SYMBOL
    # np.unique would import numpy.ma, which takes longer than this whole function.
    used_entries = np.flatnonzero(np.bincount(entry_by_address[has_entry]))
    name_ids = np.where(has_entry, np.searchsorted(used_entries, entry_by_address), NO_SYMBOL)
    return [decode_name(entries[index][2]) for index in used_entries.tolist()], name_ids
