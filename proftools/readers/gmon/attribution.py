"""Attribution of the ticks and calls in a gmon.out to symbols."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proftools.arrays.ragged import concatenate_ranges
from proftools.arrays.types import IntArray
from proftools.readers.gmon.executable import MatchedExecutable
from proftools.readers.gmon.parser import Histogram
from proftools.symbols.elf import call_sites
from proftools.symbols.elf.file import AddressArray
from proftools.symbols.symbol_table import NO_SYMBOL, SymbolTable

# A wide bin is distributed over evenly spaced probe addresses, not over every byte.
_MAX_PROBE_COUNT = 1 << 22
_MIN_CALL_BYTES = 2
# The C library maps addresses to bins with a 16.16 fixed-point scale.
_SCALE_ONE = 1 << 16


class AddressCosts(NamedTuple):
    """Histogram costs by address, with the id of the symbol or frame that owns each address."""

    addresses: AddressArray
    owner_ids: IntArray
    costs: NDArray[np.float64]


def _compute_bin_offsets(histogram: Histogram, bin_indices: IntArray) -> AddressArray:
    """Return the offset from `histogram.low` of the first address in each of `bin_indices`."""
    address_range = histogram.high - histogram.low
    if not 3 * histogram.bin_count < address_range <= 4 * histogram.bin_count:
        return np.asarray(np.ceil(bin_indices * (address_range / histogram.bin_count)), np.uint64)
    # Invert the C library's formula, including its single precision. gprof's bins start up to 8
    # bytes earlier, which attributes a function's first instructions to the preceding function.
    scale = int(np.float32(2 * histogram.bin_count) / np.float32(address_range) * _SCALE_ONE)
    offsets: AddressArray = (2 * -(-bin_indices * _SCALE_ONE // scale)).astype(np.uint64)
    return offsets


def attribute_histogram(histogram: Histogram, symbols: SymbolTable) -> AddressCosts:
    """Distribute the ticks of `histogram` over addresses and `symbols`, preserving their sum.

    A bin is split evenly over its bytes that have a symbol, or over all if none has one.
    """
    nonzero_bins = np.flatnonzero(histogram.ticks).astype(np.int64)
    starts = _compute_bin_offsets(histogram, nonzero_bins)
    widths = np.maximum(_compute_bin_offsets(histogram, nonzero_bins + 1) - starts, 1)
    probe_counts = np.minimum(widths, max(4, _MAX_PROBE_COUNT // max(1, len(nonzero_bins)))).astype(
        np.int64
    )
    bin_by_probe = np.repeat(np.arange(len(nonzero_bins)), probe_counts)
    probe_offsets = (
        concatenate_ranges(np.zeros(len(nonzero_bins), np.int64), probe_counts)
        * (widths / probe_counts)[bin_by_probe]
    )
    addresses = starts[bin_by_probe] + probe_offsets.astype(np.uint64) + np.uint64(histogram.low)
    symbol_ids = symbols.find_indices(addresses)
    is_code = symbol_ids != NO_SYMBOL
    code_probe_counts = np.bincount(bin_by_probe[is_code], minlength=len(nonzero_bins))
    is_kept = is_code | (code_probe_counts == 0)[bin_by_probe]
    ticks_per_probe = histogram.ticks[nonzero_bins] / np.where(
        code_probe_counts > 0, code_probe_counts, probe_counts
    )
    return AddressCosts(
        addresses[is_kept], symbol_ids[is_kept], ticks_per_probe[bin_by_probe[is_kept]]
    )


def attribute_arcs(executable: MatchedExecutable) -> tuple[IntArray, IntArray]:
    """Return the caller symbol and the callee symbol of each arc of `executable`.

    The file rounds a return address down to two words, sometimes into the preceding function.
    """
    symbols, rounded_addresses = executable.symbols, executable.records.callers
    window_bytes = 16 if executable.elf.is_64_bit else 8
    callees, callers = (
        symbols.find_indices(executable.records.callees),
        symbols.find_indices(rounded_addresses),
    )
    window_end_symbols = symbols.find_indices(rounded_addresses + np.uint64(window_bytes - 1))
    callers = np.where(callers == NO_SYMBOL, window_end_symbols, callers)
    # Other processors' prologues are too long for a call to return within a function's first words.
    if executable.elf.is_x86 and len(symbols.starts):
        _correct_callers(executable, callers, callees, window_end_symbols, window_bytes)
    return callers, callees


def _correct_callers(
    executable: MatchedExecutable,
    callers: IntArray,
    callees: IntArray,
    window_end_symbols: IntArray,
    window_bytes: int,
) -> None:
    """Update the ambiguous `callers` in place, by decoding x86 call instructions.

    An arc's return address is within `window_bytes` of the stored one. `window_end_symbols` has
    the symbol at the last byte of each such window.
    """
    symbols, rounded_addresses, callee_addresses = (
        executable.symbols,
        executable.records.callers,
        executable.records.callees,
    )
    has_callee = callees != NO_SYMBOL
    # A function calls nothing before its call to mcount.
    min_call_addresses = symbols.starts.copy()
    min_call_addresses[callees[has_callee]] = callee_addresses[has_callee]
    may_be_in_next = (window_end_symbols != callers) & (
        min_call_addresses[window_end_symbols] + _MIN_CALL_BYTES
        < rounded_addresses + np.uint64(window_bytes)
    )
    # A call that never returns can be the last instruction of a function.
    may_be_in_previous = symbols.starts[callers] == rounded_addresses
    # `gprof -s` writes the starts of both functions, and no rounded address.
    is_rounded = has_callee & (symbols.starts[callees] != callee_addresses)
    rows = np.flatnonzero(is_rounded & (may_be_in_next | may_be_in_previous))
    return_addresses: AddressArray = np.add.outer(
        rounded_addresses[rows], np.arange(window_bytes, dtype=np.uint64)
    )
    calls = call_sites.decode_call_sites(executable.elf, return_addresses.ravel())
    owners = symbols.find_indices(return_addresses.ravel() - np.uint64(1)).reshape(
        return_addresses.shape
    )
    is_possible = (
        calls.is_call.reshape(return_addresses.shape)
        & (owners != NO_SYMBOL)
        & (return_addresses > min_call_addresses[owners])
    )
    is_direct_call = (
        calls.target.reshape(return_addresses.shape) == symbols.starts[callees[rows], None]
    )
    # Prefer a direct call to the callee, then any call, and break ties for the current caller.
    scores = is_possible * (2 + 2 * is_direct_call + (owners == callers[rows, None]))
    best_owners = owners[np.arange(len(rows)), scores.argmax(axis=1)]
    callers[rows] = np.where(scores.any(axis=1), best_owners, callers[rows])
