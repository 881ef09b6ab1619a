"""The consecutive lines of `perf script` text that have the same address.

perf prints a line for each function in the inline stack of a callchain entry. Direct recursion
repeats the entry, and nothing separates its copies. This run has two entries of two lines:

    7fa3205189a3 msort_with_tmp+0x43 (inlined)
    7fa3205189a3 msort_with_tmp.part.0+0x43 (/usr/lib/libc.so.6)
    7fa3205189a3 msort_with_tmp+0x43 (inlined)
    7fa3205189a3 msort_with_tmp.part.0+0x43 (/usr/lib/libc.so.6)
"""

from collections import defaultdict
from collections.abc import Iterable
from math import gcd
from typing import NamedTuple

from proftools.model.frames import Frame

UNKNOWN_ADDRESS = 0


class AddressRun(NamedTuple):
    """One or more equal callchain entries, each a host function and those inlined into it."""

    frames: tuple[Frame, ...]
    """A frame for each line, outermost first."""
    address: int = UNKNOWN_ADDRESS
    symbol_offset: int | None = None
    """The offset of `address` from the symbol of the host, as in `main+0x45`."""
    is_sampled: bool = False
    """Whether the innermost entry was executing. All other entries are callers."""
    period: int = 1
    """The number of lines after which the printed text repeats."""

    @property
    def host(self) -> Frame:
        """The function that contains the address."""
        return self.frames[0]


def find_period(values: tuple[int, ...]) -> int:
    """Return the length of the shortest prefix whose repetition gives `values`."""
    length = len(values)
    for period in range(1, length // 2 + 1):
        if length % period == 0 and values[period:] == values[:-period]:
            return period
    return length


def compute_common_lengths(runs: Iterable[AddressRun]) -> dict[tuple[int, str], int]:
    """Return the greatest common divisor of the lengths of `runs`, by address and host name.

    It is a multiple of the number of lines in one entry.
    """
    common_lengths: dict[tuple[int, str], int] = defaultdict(int)
    for run in runs:
        key = run.address, run.host.name
        common_lengths[key] = gcd(common_lengths[key], len(run.frames))
    return common_lengths
