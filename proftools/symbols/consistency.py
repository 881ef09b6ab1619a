"""Verification of a binary against a recording that has no build id for it."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from proftools.arrays.types import IntArray
from proftools.symbols.elf.call_sites import decode_call_sites
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.symbol_table import NO_SYMBOL, SymbolTable

_PAGE_SIZES = (1 << 12, 1 << 14, 1 << 16)
_FUNCTION_ALIGNMENT = 16
# A corrupt frame-pointer chain can contain stale addresses, so a few frames are inconclusive.
_MIN_FRAME_COUNT = 5
_MIN_UNREACHABLE_FRACTION = 0.05
_MAX_SCANNED_BYTES = 1 << 12
# These also match inside other instructions, which only makes more functions reachable.
_INDIRECT_BRANCH = re.compile(
    rb"\xff[\x10-\x17\x20-\x27\x50-\x57\x60-\x67\x90-\x97\xa0-\xa7\xd0-\xd7\xe0-\xe7]"
    rb"|\x24\xc3"  # The end of a retpoline: mov %reg,(%rsp); ret
)
_RET_INSTRUCTION = b"\xc3"
# A call, jmp or conditional jump with a 32-bit displacement, or a jump with an 8-bit one.
_DIRECT_BRANCH = re.compile(rb"(?s)(?=(?:[\xe8\xe9]|\x0f[\x80-\x8f])(....)|[\xeb\x70-\x7f](.))")


class RecordedCode(NamedTuple):
    """The mappings and frames of one binary in a recording. Each array row is one frame."""

    mapped_range: range
    """The file offsets from the start of the first mapping to the end of the last."""
    return_offsets: IntArray
    """The file offset of each frame's return address."""
    callee_offsets: IntArray
    """The file offset of the next inner frame, or `INVALID_ADDRESS` if it is in another binary."""
    mapping_indices: IntArray
    """The mapping of each frame. The file may have been overwritten between two mappings."""


def find_contradiction(elf: ElfImage, symbols: SymbolTable, recorded: RecordedCode) -> str | None:
    """Return why `elf` cannot be the binary that `recorded` describes, or None if it can be."""
    mapped = recorded.mapped_range
    if not any(_matches_segments(elf, mapped, page_size) for page_size in _PAGE_SIZES):
        return f"its segments do not match the mapped bytes {mapped.start:#x}-{mapped.stop:#x}"
    if not elf.is_x86 or len(recorded.return_offsets) < _MIN_FRAME_COUNT:
        return None
    return_addresses = elf.convert_file_offsets(recorded.return_offsets)
    calls = decode_call_sites(elf, return_addresses)
    # A corrupt callchain can contain function pointers, which do not follow a call.
    is_checked = (return_addresses % _FUNCTION_ALIGNMENT != 0) & (
        symbols.find_indices(return_addresses)
        == symbols.find_indices(return_addresses - np.uint64(1))
    )
    checked, invalid = (
        return_addresses[is_checked].tolist(),
        return_addresses[is_checked & ~calls.is_call].tolist(),
    )
    invalid_count, checked_count = len(set(invalid)), len(set(checked))
    if len(invalid) >= _MIN_FRAME_COUNT and 2 * invalid_count > checked_count:
        return f"{invalid_count} of {checked_count} return addresses follow no call instruction"
    callees = symbols.find_indices(elf.convert_file_offsets(recorded.callee_offsets))
    targets = symbols.find_indices(calls.target)
    is_known = (callees != NO_SYMBOL) & (targets != NO_SYMBOL)
    columns = (column[is_known].tolist() for column in (recorded.mapping_indices, targets, callees))
    callee_counts: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
    for mapping_index, target, callee in zip(*columns, strict=True):
        callee_counts[mapping_index, target][callee] += 1
    unreachable_count = sum(
        counts.total()
        for (_, target), counts in callee_counts.items()
        if not _can_reach(elf, symbols, target, set(counts))
    )
    if unreachable_count >= max(
        _MIN_FRAME_COUNT, _MIN_UNREACHABLE_FRACTION * len(return_addresses)
    ):
        return "its call instructions do not lead to the sampled functions"
    return None


def _matches_segments(elf: ElfImage, mapped: range, page_size: int) -> bool:
    """Return whether a loader with this `page_size` would map the file offsets `mapped`."""

    def align_to_page(offset: int) -> int:
        return offset + -offset % page_size

    code_segments = [segment for segment in elf.load_segments if segment.executable]
    if not code_segments:
        return False
    # A loader first maps the whole image with the protection of its first segment.
    first, last = elf.load_segments[0], elf.load_segments[-1]
    ends = {align_to_page(first.offset + last.address + last.memory_size - first.address)}
    # With READ_IMPLIES_EXEC, data segments are executable as well.
    starts_before_code = mapped.start < code_segments[0].offset // page_size * page_size
    segments = elf.load_segments if starts_before_code else code_segments
    ends.update(align_to_page(segment.offset + segment.size) for segment in segments)
    starts = {segment.offset // page_size * page_size for segment in (*code_segments, first)}
    return mapped.start in starts and mapped.stop in ends


def _can_reach(elf: ElfImage, symbols: SymbolTable, source: int, destinations: set[int]) -> bool:
    """Return False only if no branches lead from symbol `source` to one of `destinations`.

    A tail call, or a function without a frame pointer, leaves frames out of a callchain.
    """
    visited, pending, scanned_bytes = {source}, [source], 0
    while pending and visited.isdisjoint(destinations):
        index = pending.pop()
        start, end = int(symbols.starts[index]), int(symbols.ends[index])
        scanned_bytes += end - start
        if scanned_bytes > _MAX_SCANNED_BYTES:
            return True
        offset = int(elf.compute_file_offsets(symbols.starts[index : index + 1])[0])
        code = elf.data[offset : offset + end - start]
        if _INDIRECT_BRANCH.search(code):
            return True
        # Assembly code can fall through to the next symbol.
        targets = [] if code.endswith(_RET_INSTRUCTION) else [end]
        for branch in _DIRECT_BRANCH.finditer(code):
            group = 1 if branch[1] else 2
            displacement = int.from_bytes(branch[group], "little", signed=True)
            targets.append((start + branch.end(group) + displacement) % (1 << 64))
        external_targets = np.array(
            [target for target in targets if not start <= target < end], np.uint64
        )
        successors = set(symbols.find_indices(external_targets).tolist()) - visited - {NO_SYMBOL}
        visited |= successors
        pending += successors
    return not visited.isdisjoint(destinations)
