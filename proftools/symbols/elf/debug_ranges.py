"""The address ranges that have debug information, according to `.debug_aranges`.

The section is read with numpy, because pyelftools would first copy every DWARF section.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
lazy from elftools.dwarf.ranges import BaseAddressEntry

from proftools.symbols.elf.file import AddressArray, ElfImage
from proftools.symbols.symbol_table import NO_SYMBOL, SymbolTable

_SUPPORTED_VERSIONS = range(2, 6)
# The 12-byte header of an address range set is padded to a multiple of the tuple size.
_FIRST_TUPLE_OFFSET = 16
# pyelftools takes milliseconds per unit, which pays off only if they cover little of the code.
_MAX_UNINDEXED_UNITS = 500
_SMALL_DEBUG_INFO_BYTES = 1 << 16
# Linkers give discarded code an address of 0, or one near the end of the address space.
_VALID_ADDRESSES = range(1, 1 << 63)


class DebugRanges:
    """The addresses of `elf` that may have source lines: all, if its ranges cannot be read."""

    def __init__(self, elf: ElfImage) -> None:
        self._table = None
        with suppress(struct.error, ValueError):
            ranges = _read_address_ranges(elf)
            starts, sizes = ranges[np.argsort(ranges[:, 0])].T
            self._table = SymbolTable(starts, starts + sizes)

    def select_covered(self, addresses: Sequence[int]) -> list[int]:
        """Return those of the ELF `addresses` that are in the ranges."""
        if self._table is None:
            return list(addresses)
        requested = np.array(addresses, np.uint64)
        covered: list[int] = requested[self._table.find_indices(requested) != NO_SYMBOL].tolist()
        return covered


def _read_address_ranges(elf: ElfImage) -> AddressArray:
    """Return rows of (start, size). Raise ValueError if the index is missing or unsupported."""
    address_type = np.dtype(elf.byte_order + ("u8" if elf.is_64_bit else "u4"))
    unindexed_units = dict(_iterate_units(elf, ".debug_info"))
    range_sets = []
    for _, unit in _iterate_units(elf, ".debug_aranges"):
        unit_offset, address_size, segment_size = struct.unpack_from(elf.byte_order + "6xIBB", unit)
        if address_size != address_type.itemsize or segment_size != 0:
            raise ValueError(f"unsupported address size {address_size} or segment size")
        unindexed_units.pop(unit_offset, None)
        range_sets.append(np.frombuffer(unit[_FIRST_TUPLE_OFFSET:], address_type).reshape(-1, 2))
    # Clang does not index its units, so an executable that mixes compilers has a partial index.
    if unindexed_units:
        code_bytes = sum(section.size for section in elf.sections if section.executable)
        unindexed_bytes = sum(map(len, unindexed_units.values()))
        if len(unindexed_units) > _MAX_UNINDEXED_UNITS or unindexed_bytes > max(
            code_bytes, _SMALL_DEBUG_INFO_BYTES
        ):
            raise ValueError(f"{len(unindexed_units)} compilation units are not indexed")
        range_sets.append(_read_unit_ranges(elf, sorted(unindexed_units)))
    ranges: AddressArray = np.concatenate(range_sets).astype(np.uint64)
    return ranges


def _read_unit_ranges(elf: ElfImage, unit_offsets: Sequence[int]) -> AddressArray:
    """Return rows of (start, size) for the units at `unit_offsets`, or raise ValueError."""
    try:
        dwarf: Any = elf.parser.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        range_lists = dwarf.range_lists()
        entries = (dwarf.get_CU_at(offset).get_top_DIE() for offset in unit_offsets)
        rows = [
            (address_range.start, len(address_range))
            for entry in entries
            for address_range in read_entry_ranges(entry, range_lists)
            if address_range and address_range.start in _VALID_ADDRESSES
        ]
    except Exception as error:  # pyelftools raises many types for corrupt DWARF.
        raise ValueError(f"corrupt compilation unit: {error}") from error
    return np.array(rows, np.uint64).reshape(-1, 2)


def read_entry_ranges(entry: Any, range_lists: Any) -> Iterator[range]:
    """Yield the address ranges of the DWARF `entry`, from its low and high PC or `range_lists`."""
    attributes = entry.attributes
    if "DW_AT_high_pc" in attributes:
        start, end = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        is_address = end.form.startswith("DW_FORM_addr")
        yield range(start, end.value if is_address else start + end.value)
    elif "DW_AT_ranges" in attributes:
        unit_start = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
        base_address = unit_start.value if unit_start else 0
        offset = attributes["DW_AT_ranges"].value
        for item in range_lists.get_range_list_at_offset(offset, cu=entry.cu):
            if isinstance(item, BaseAddressEntry):
                base_address = item.base_address
            else:
                shift = 0 if item.is_absolute else base_address
                yield range(shift + item.begin_offset, shift + item.end_offset)


def _iterate_units(elf: ElfImage, section_name: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the offset and the bytes of each unit of the section `section_name`.

    Raise ValueError if the section is missing, compressed, in 64-bit DWARF format or corrupt.
    """
    section = elf.get_section(section_name)
    if section is None:
        raise ValueError(f"{section_name} is missing")
    data, offset = elf.read(section), 0
    while offset < len(data):
        length, version = struct.unpack_from(elf.byte_order + "IH", data, offset)
        end = offset + 4 + length
        if version not in _SUPPORTED_VERSIONS or end > len(data):
            raise ValueError(f"unsupported unit at offset {offset} of {section_name}")
        yield offset, data[offset:end]
        offset = end
