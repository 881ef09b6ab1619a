"""Control of the C allocator, from which arrays get their memory."""

import sys
lazy import ctypes


def trim_heap() -> None:
    """Return freed memory to the system. glibc would keep it, even from Python's own allocator."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
