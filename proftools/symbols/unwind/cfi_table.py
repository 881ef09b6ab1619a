"""Lookup of unwind rows by address in one `.eh_frame` or `.debug_frame` section.

FDEs are decoded on first use, because a profile needs a few hundred out of many thousands.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, override

import numpy as np
from elftools.dwarf.enums import DW_EH_encoding_flags

from proftools.arrays.types import IntArray
from proftools.symbols.elf.file import AddressArray
from proftools.symbols.unwind.cfi_interpreter import CfiInterpreter, Cie, UnwindRow
from proftools.symbols.unwind.cursor import BadFrameInfoError, Cursor

# In `.eh_frame_hdr`: a 32-bit count, then pairs of 32-bit offsets from the start of the header.
_SEARCH_TABLE_ENCODINGS = (
    DW_EH_encoding_flags["DW_EH_PE_udata4"],
    DW_EH_encoding_flags["DW_EH_PE_datarel"] | DW_EH_encoding_flags["DW_EH_PE_sdata4"],
)
_EXTENDED_LENGTH = 0xFFFFFFFF
_CIE_VERSIONS = (1, 3, 4)


class _FdeIndex(NamedTuple):
    start_addresses: AddressArray
    """In ascending order."""
    section_offsets: IntArray


class _Fde(NamedTuple):
    """A frame description entry, which covers the addresses from `start` up to `end`."""

    start: int
    end: int
    interpreter: CfiInterpreter
    instructions: Cursor


class _FunctionTable:
    """The unwind table from `start` up to `end`, which consumes `rows` only as far as needed."""

    __slots__ = ("_end_addresses", "_pending_rows", "_rows", "end", "start")

    def __init__(self, start: int, end: int, rows: Iterator[tuple[int, UnwindRow]]) -> None:
        self.start, self.end = start, end
        self._pending_rows = rows
        self._end_addresses = [start]
        self._rows: list[UnwindRow | None] = [None]

    def find_row(self, address: int) -> UnwindRow | None:
        """Return the row for `address`, or None if it is outside the table or its corrupt part."""
        if not self.start <= address < self.end:
            return None
        while self._end_addresses[-1] <= address:
            try:
                end_address, row = next(self._pending_rows)
            except BadFrameInfoError:
                self.end = self._end_addresses[-1]
                return None
            self._end_addresses.append(end_address)
            self._rows.append(row)
        return self._rows[bisect_right(self._end_addresses, address)]


_EMPTY_TABLE = _FunctionTable(0, 0, iter(()))


class EhFrameTable:
    """The `.eh_frame` section `data`, which is loaded at the ELF address `address`.

    `header` is at the start of `.eh_frame_hdr`. Without it, the section is scanned for FDEs.
    """

    def __init__(self, data: memoryview, address: int, header: Cursor | None = None) -> None:
        self._data = data
        self._address = address
        self._interpreter_by_cie_offset: dict[int, CfiInterpreter] = {}
        self._table_by_fde_index = {-1: _EMPTY_TABLE}
        self._index = (header and self._read_search_table(header)) or self._scan_entries()

    def find_rows(self, addresses: AddressArray) -> list[UnwindRow | None]:
        """Return the row for each of `addresses`, or None if its FDE is missing or corrupt."""
        tables = self._find_tables(addresses)
        return list(map(_FunctionTable.find_row, tables, addresses.tolist(), strict=True))

    def find_function_start(self, address: int) -> int | None:
        """Return the start address of the FDE that covers `address`."""
        (table,) = self._find_tables(np.array([address], np.uint64))
        return table.start if table.start <= address < table.end else None

    def _find_tables(self, addresses: AddressArray) -> list[_FunctionTable]:
        """Return the table of the last FDE that starts at or before each of `addresses`."""
        fde_indices = self._index.start_addresses.searchsorted(addresses, "right") - 1
        tables = self._table_by_fde_index
        return [tables.get(index) or self._decode_table(index) for index in fde_indices.tolist()]

    def _decode_table(self, fde_index: int) -> _FunctionTable:
        try:
            fde = self._read_fde(self._index.section_offsets.item(fde_index))
            rows = fde.interpreter.iterate_rows(fde.instructions, fde.start, fde.end)
            table = _FunctionTable(fde.start, fde.end, rows)
        except BadFrameInfoError:
            table = _EMPTY_TABLE
        self._table_by_fde_index[fde_index] = table
        return table

    def _read_search_table(self, header: Cursor) -> _FdeIndex | None:
        """Read the binary search table of `.eh_frame_hdr`, if it has the standard encodings."""
        with suppress(BadFrameInfoError, OverflowError):
            version, pointer_encoding = header.read_byte(), header.read_byte()
            if version == 1 and tuple(header.read_bytes(2)) == _SEARCH_TABLE_ENCODINGS:
                header.read_pointer(pointer_encoding)
                fde_count = header.read_integer(4)
                pairs = np.frombuffer(header.read_bytes(8 * fde_count), "<i4").astype(np.int64)
                start_addresses = pairs[0::2] + header.address
                section_offsets = pairs[1::2] + (header.address - self._address)
                return _FdeIndex(start_addresses.view(np.uint64), section_offsets)
        return None

    def _scan_entries(self) -> _FdeIndex:
        """Build the index by reading the header of every entry in the section."""
        entries, offset = [], 0
        with suppress(BadFrameInfoError):
            while offset < len(self._data):
                cursor, cie_offset = self._read_entry_header(offset)
                with suppress(BadFrameInfoError):
                    # The linker leaves the start address 0 in the FDE of a discarded function.
                    if cie_offset is not None and (start := self._read_fde(offset).start):
                        entries.append((start, offset))
                offset = len(cursor.data)
        entries.sort()
        start_addresses, offsets = np.array(entries, np.uint64).reshape(-1, 2).T.copy()
        return _FdeIndex(start_addresses, offsets.view(np.int64))

    def _read_entry_header(self, offset: int) -> tuple[Cursor, int | None]:
        """Return a cursor limited to the entry at `offset`, and for an FDE its CIE's offset."""
        cursor = Cursor(self._data, offset, self._address)
        length, offset_size = cursor.read_integer(4), 4
        if length == _EXTENDED_LENGTH:
            length, offset_size = cursor.read_integer(8), 8
        cursor.data = self._data[: cursor.position + length]
        return cursor, self._read_cie_pointer(cursor, offset_size)

    def _read_cie_pointer(self, cursor: Cursor, offset_size: int) -> int | None:
        """Read the distance back to the entry's CIE, which is 0 in a CIE and always 4 bytes."""
        field_offset = cursor.position
        distance = cursor.read_integer(4)
        return field_offset - distance if distance else None

    def _read_fde(self, offset: int) -> _Fde:
        cursor, cie_offset = self._read_entry_header(offset)
        if cie_offset is None:
            raise BadFrameInfoError
        interpreter = self._interpreter_by_cie_offset.get(cie_offset)
        if interpreter is None:
            interpreter = CfiInterpreter(self._read_cie(cie_offset))
            self._interpreter_by_cie_offset[cie_offset] = interpreter
        cie = interpreter.cie
        start = cursor.read_pointer(cie.pointer_encoding)
        end = start + cursor.read_encoded_value(cie.pointer_encoding)
        if cie.has_augmentation_data:
            cursor.read_block()
        return _Fde(start, end, interpreter, cursor)

    def _read_cie(self, offset: int) -> Cie:
        cursor, cie_pointer = self._read_entry_header(offset)
        if cie_pointer is not None or (version := cursor.read_byte()) not in _CIE_VERSIONS:
            raise BadFrameInfoError
        augmentation = bytes(iter(cursor.read_byte, 0)).decode("latin-1")
        if version == 4:
            address_size, segment_size = cursor.read_bytes(2)
            if address_size != 8 or segment_size != 0:
                raise BadFrameInfoError
        code_alignment_factor = cursor.read_leb128()
        data_alignment_factor = cursor.read_leb128(signed=True)
        return_address_register = cursor.read_byte() if version == 1 else cursor.read_leb128()
        if augmentation[:1] not in ("", "z"):
            raise BadFrameInfoError
        augmentation_data = Cursor(cursor.read_block() if augmentation else b"")
        return Cie(
            code_alignment_factor,
            data_alignment_factor,
            return_address_register,
            _read_pointer_encoding(augmentation, augmentation_data),
            has_augmentation_data=bool(augmentation),
            is_signal_frame="S" in augmentation,
            initial_instructions=bytes(cursor.data[cursor.position :]),
        )


class DebugFrameTable(EhFrameTable):
    """A `.debug_frame` section, which differs from `.eh_frame` in its CIE pointers."""

    @override
    def _read_cie_pointer(self, cursor: Cursor, offset_size: int) -> int | None:
        """Read the section offset of the entry's CIE, which has all bits set in a CIE."""
        cie_offset = cursor.read_integer(offset_size, signed=True)
        return None if cie_offset == -1 else cie_offset


def _read_pointer_encoding(augmentation: str, data: Cursor) -> int:
    """Return the encoding of FDE addresses, given an `augmentation` such as "zPLR" and its `data`.

    "R" introduces that encoding, "L" the LSDA encoding and "P" the personality routine.
    """
    encoding = DW_EH_encoding_flags["DW_EH_PE_absptr"]
    for letter in augmentation[1:]:
        if letter == "R":
            encoding = data.read_byte()
        elif letter == "L":
            data.read_byte()
        elif letter == "P":
            personality_encoding = data.read_byte()
            if personality_encoding != DW_EH_encoding_flags["DW_EH_PE_omit"]:
                data.read_encoded_value(personality_encoding)
    return encoding
