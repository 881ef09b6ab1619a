"""Lookup of the symbol that contains an address."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from proftools.symbols.elf.file import AddressArray

NO_SYMBOL = -1


class SymbolTable:
    """Address ranges, in which symbol `i` covers `starts[i]` up to `ends[i]`. `starts` is sorted.

    A large binary has far more symbols than a profile uses, so subclasses decode names on demand.
    """

    def __init__(self, starts: AddressArray, ends: AddressArray) -> None:
        self.starts = starts
        self.ends = ends

    def find_indices(self, addresses: NDArray[Any]) -> NDArray[np.intp]:
        """Return the symbol index of each of `addresses`, or `NO_SYMBOL`.

        If several symbols have the same start, the last one is chosen.
        """
        addresses = addresses.astype(np.uint64, copy=False)
        if len(self.starts) == 0:
            return np.full(len(addresses), NO_SYMBOL, np.intp)
        indices = np.searchsorted(self.starts, addresses, "right") - 1
        past_end = np.flatnonzero((indices >= 0) & (addresses >= self.ends[indices]))
        if len(past_end):
            # An address after the end of a nested symbol may be in the enclosing symbol.
            max_ends = np.maximum.accumulate(self.ends)
            enclosing = np.searchsorted(max_ends, addresses[past_end], "right")
            indices[past_end] = np.where(enclosing <= indices[past_end], enclosing, NO_SYMBOL)
        return indices
