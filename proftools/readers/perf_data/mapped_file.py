"""Memory-mapped ranges of a perf.data, of whose stack copies only a few words are ever read."""

import mmap
import os
from typing import BinaryIO


def map_file_range(file: BinaryIO, start: int, size: int) -> memoryview:
    """Return a read-only view of `size` bytes of the regular `file` at offset `start`.

    A memory map needs no copy, and its pages are released with the view. The view is shorter if
    the file ends earlier. The position of `file` does not change.
    """
    end = min(start + size, os.fstat(file.fileno()).st_size)
    if end <= start:
        return memoryview(b"")
    page_start = start - start % mmap.ALLOCATIONGRANULARITY
    try:
        pages = mmap.mmap(
            file.fileno(), end - page_start, access=mmap.ACCESS_READ, offset=page_start
        )
    except OSError, ValueError:
        # Some network and FUSE file systems cannot map files, and the file may have just shrunk.
        return memoryview(os.pread(file.fileno(), end - start, start))
    return memoryview(pages)[start - page_start :]
