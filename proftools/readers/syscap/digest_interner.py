"""Interning of the stacks of a large capture, without a second copy of their frames."""

from collections.abc import Buffer
from hashlib import sha256

import numpy as np

from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.types import IntArray


class DigestInterner:
    """Assigns ids to distinct byte slices, which it identifies by 128 bits of their SHA-256.

    `BytesInterner` is faster, but it stores each slice, which doubles the memory for deep stacks.
    """

    def __init__(self) -> None:
        self._table = ColumnHashTable(np.int64, np.int64)

    def intern(self, buffer: Buffer, starts: IntArray, ends: IntArray) -> tuple[IntArray, IntArray]:
        """Return the id of each slice of `buffer`, and the first index of each new id.

        Slice `i` has the bytes from offset `starts[i]` up to `ends[i]`.
        """
        view = memoryview(buffer).cast("B")
        ranges = zip(starts.tolist(), ends.tolist(), strict=True)
        digests = b"".join([sha256(view[start:end]).digest() for start, end in ranges])
        keys = np.frombuffer(digests, np.int64).reshape(-1, 4)
        return self._table.assign_ids(len(keys), lambda rows: [keys[rows, 0], keys[rows, 1]])
