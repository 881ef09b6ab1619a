"""The `__symbols__` table, in which Sysprof stores the names that it resolved while recording."""

import re
from functools import cache

import numpy as np

from proftools.arrays.types import IntArray
from proftools.formats import syscap
from proftools.model.names import decode_name

# The names that Sysprof stores for an address that it could not resolve.
_PLACEHOLDER_PATTERN = re.compile(r"In [Ff]ile |In Kernel\+|No map$|.*: inode mismatch$")


class EmbeddedSymbolTable:
    """Address ranges per pid, each with the offset of its name in the table."""

    def __init__(self, data: bytes, byte_order: str, *, includes_end: bool) -> None:
        """Parse `data`. A range includes its end address up to Sysprof 3.4x, but not from 45 on.

        Raises ValueError if the terminating entry is missing or a name offset exceeds `data`.
        """
        dtype = np.dtype([(name, byte_order + code) for name, code in syscap.SYMBOL_RECORD])
        entries = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        if data:
            is_terminator = (entries["first"] | entries["end"] | entries["name"]) == 0
            if not is_terminator.any():
                raise ValueError("has no terminating entry")
            entries = entries[: is_terminator.argmax()]
            max_offset = entries["name"].max(initial=0)
            if max_offset >= len(data):
                raise ValueError(f"has {len(data):,} bytes but a name at offset {max_offset:,}")
        entries = entries[np.lexsort((entries["first"], entries["pid"]))]
        self._starts = entries["first"].astype(np.uint64)
        self._ends = entries["end"].astype(np.uint64)
        self._pids = entries["pid"].astype(np.int64)
        self._name_offsets = entries["name"].astype(np.int64)
        self._data, self._includes_end = data, includes_end
        self.get_name = cache(self._read_name)

    def find_name_offsets(self, pid: int, addresses: IntArray) -> IntArray:
        """Return the offset for `get_name` of each of `addresses` in `pid`, or 0 if absent."""
        first, last = np.searchsorted(self._pids, (pid, pid + 1))
        if first == last:
            return np.zeros(len(addresses), np.int64)
        preceding_counts = np.searchsorted(self._starts[first:last], addresses, "right")
        indices = first + np.maximum(preceding_counts, 1) - 1
        ends = self._ends[indices]
        is_before_end = addresses <= ends if self._includes_end else addresses < ends
        return np.where((preceding_counts > 0) & is_before_end, self._name_offsets[indices], 0)

    def find_kernel_name_offsets(self, addresses: IntArray) -> IntArray:
        """Look up kernel `addresses` under every pid.

        Sysprof stores a kernel symbol under each process that used it, but it is valid for all.
        """
        name_offsets = np.zeros(len(addresses), np.int64)
        for pid in np.unique(self._pids[self._ends >= addresses.min()]).tolist():
            rows = np.flatnonzero(name_offsets == 0)
            name_offsets[rows] = self.find_name_offsets(pid, addresses[rows])
        return name_offsets

    def _read_name(self, offset: int) -> str | None:
        """Return the name at `offset`, or None for offset 0, an empty name or a placeholder."""
        if offset == 0:
            return None
        end = self._data.find(b"\0", offset)
        name = decode_name(self._data[offset : end if end >= 0 else None])
        return name if name and not _PLACEHOLDER_PATTERN.match(name) else None
