"""Finding the caller frames of folded lines, without scanning a shared prefix twice.

Folded text is nearly always sorted, so a deep line repeats most of the previous one. Lines are
divided into fixed-size blocks. Only the first block that differs from the previous line, and the
blocks after it, are searched for semicolons. These are called new blocks.
"""

from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, ByteArray, IntArray
from proftools.readers.common.chunks import Chunk, InternedSlices, ParseCache, find_byte

_BLOCK_SIZES = (64, 128, 256)
_TARGET_BLOCKS_PER_LINE = 8
_COMPARISON_BATCH_BYTES = 1 << 18


class Callers(NamedTuple):
    """The frames of a chunk that end in a semicolon, which are all except the leaves."""

    names: InternedSlices
    name_indices: IntArray
    """The index into `names` of each caller of each line."""
    counts: IntArray
    """The number of callers in each line."""
    leaf_starts: IntArray
    """The offset of the text after each line's last semicolon."""


def scan_callers(name_cache: ParseCache, chunk: Chunk) -> Callers:
    """Find the callers in each line of `chunk`, and intern their names in `name_cache`."""
    lengths = chunk.ends - chunk.starts
    size_index = np.searchsorted(_BLOCK_SIZES[1:], lengths.mean() / _TARGET_BLOCKS_PER_LINE)
    block_size = _BLOCK_SIZES[size_index]
    block_counts = lengths // block_size + 1
    first_block_by_line = lengths_to_offsets(block_counts)
    line_by_block = np.repeat(np.arange(len(lengths)), block_counts)
    column_by_block = np.arange(len(line_by_block)) - first_block_by_line.take(line_by_block)
    block_starts = chunk.starts.take(line_by_block) + block_size * column_by_block
    blocks_above = first_block_by_line.take(line_by_block - 1) + column_by_block
    # If the previous line is too short or missing, `blocks_above` is in this line or beyond it.
    differs = blocks_above >= first_block_by_line.take(line_by_block)
    differs |= _compare_blocks(chunk.buffer, block_starts, blocks_above, block_size)
    difference_counts = lengths_to_offsets(differs)
    is_new = difference_counts[1:] > difference_counts.take(first_block_by_line).take(line_by_block)
    new_blocks = np.flatnonzero(is_new)

    # For each semicolon in a new block: its block, its line and its offset in that line.
    text = gather_fixed_width(chunk.buffer, block_starts.take(new_blocks), block_size)
    blocks, offsets = np.divmod(find_byte(text.ravel(), ord(";")), block_size)
    blocks = new_blocks.take(blocks)
    lines = line_by_block.take(blocks)
    offsets += block_size * column_by_block.take(blocks)
    is_in_line = offsets < lengths.take(lines)
    blocks, lines, offsets = blocks[is_in_line], lines[is_in_line], offsets[is_in_line]

    # Each repeated block uses the semicolons of the new block that it repeats.
    new_semicolon_counts = np.bincount(blocks, minlength=len(line_by_block))
    source_blocks = _find_source_blocks(is_new, column_by_block)
    caller_counts = new_semicolon_counts.take(source_blocks)
    name_indices = concatenate_ranges(
        lengths_to_offsets(new_semicolon_counts).take(source_blocks), caller_counts
    )
    first_caller_by_block = lengths_to_offsets(caller_counts)
    first_caller_by_line = first_caller_by_block.take(first_block_by_line)

    def find_frame_starts(frame_indices: IntArray, line_indices: IntArray) -> IntArray:
        """Return the buffer offsets of the frames `frame_indices` in the lines `line_indices`."""
        starts: IntArray = chunk.starts.take(line_indices)
        non_roots = np.flatnonzero(frame_indices > first_caller_by_line.take(line_indices))
        starts[non_roots] += offsets.take(name_indices.take(frame_indices.take(non_roots) - 1)) + 1
        return starts

    new_callers = concatenate_ranges(
        first_caller_by_block.take(new_blocks), caller_counts.take(new_blocks)
    )
    names = name_cache.intern_slices(
        chunk.buffer, find_frame_starts(new_callers, lines), chunk.starts.take(lines) + offsets
    )
    leaf_starts = find_frame_starts(first_caller_by_line[1:], np.arange(len(lengths)))
    return Callers(names, name_indices, np.diff(first_caller_by_line), leaf_starts)


def _compare_blocks(
    buffer: ByteArray, starts: IntArray, other_blocks: IntArray, block_size: int
) -> BoolArray:
    """Return whether the block at each of `starts` differs from that at `starts[other_blocks]`."""
    other_starts = starts.take(other_blocks, mode="clip")
    unequal_word_bits = []
    for rows in iterate_slices(len(starts), _COMPARISON_BATCH_BYTES // block_size):
        values = gather_fixed_width(buffer, starts[rows], block_size).view(np.uint64)
        other_values = gather_fixed_width(buffer, other_starts[rows], block_size).view(np.uint64)
        unequal_word_bits.append(np.packbits(values != other_values))
    differs: BoolArray = np.concatenate(unequal_word_bits).view(f"u{block_size // 64}") != 0
    return differs


def _find_source_blocks(is_new: BoolArray, columns: IntArray) -> IntArray:
    """Return, for each block, the latest new block in its column, which may be itself.

    The first block in each of `columns` must be new.
    """
    order = np.argsort(columns.astype(np.min_scalar_type(columns.max())), kind="stable")
    latest_new = np.maximum.accumulate(np.where(is_new.take(order), np.arange(len(order)), 0))
    source_blocks = np.empty_like(order)
    source_blocks[order] = order.take(latest_new)
    return source_blocks
