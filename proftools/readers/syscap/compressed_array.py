"""Compact storage for stacks that wait for a later step of reading a capture."""

from compression import zstd

import numpy as np

from proftools.arrays.types import IntArray


class CompressedArray:
    """A one-dimensional array in compressed form. Stacks shrink well, as they share callers."""

    def __init__(self, values: IntArray) -> None:
        self._dtype = values.dtype
        self._data = zstd.compress(np.ascontiguousarray(values), level=1)

    def decompress(self) -> IntArray:
        """Return a read-only copy of the values."""
        return np.frombuffer(zstd.decompress(self._data), self._dtype)
