"""The call frame information of a binary, from `.eh_frame` or else from `.debug_frame`."""

from collections.abc import Callable
from functools import cached_property

from proftools.symbols.elf.file import AddressArray, ElfImage
from proftools.symbols.unwind.cfi_interpreter import UnwindRow
from proftools.symbols.unwind.cfi_table import DebugFrameTable, EhFrameTable
from proftools.symbols.unwind.cursor import BadFrameInfoError, Cursor
lazy from proftools.symbols.unwind.go_rows import (
    find_root_functions,
    keep_frameless_leaves,
    mark_outermost_frames,
)

_MAX_DEBUG_FRAME_BYTES = 1 << 28


class CallFrameInfo:
    """The unwind tables of `elf`.

    An executable built with -g but without unwind tables still has `.eh_frame` for its startup
    code, so `.debug_frame` is consulted for each address that `.eh_frame` does not cover.
    `find_debug_file` returns the separate debug file that has this section, if there is one.
    """

    def __init__(self, elf: ElfImage, find_debug_file: Callable[[], ElfImage | None]) -> None:
        self._elf = elf
        self._find_debug_file = find_debug_file
        self._eh_frame = _load_eh_frame(elf)

    def find_rows(self, addresses: AddressArray) -> list[UnwindRow | None]:
        """Return the unwind row, if there is one, for each of the ELF `addresses`."""
        rows: list[UnwindRow | None] = [None] * len(addresses)
        if self._eh_frame:
            rows = self._eh_frame.find_rows(addresses)
        if not all(rows) and self._debug_frame:
            debug_rows = self._debug_frame.find_rows(addresses)
            if self._elf.get_section(".go.buildinfo"):
                debug_rows = keep_frameless_leaves(self._elf, addresses, debug_rows)
                mark_outermost_frames(
                    self._elf, addresses, debug_rows, self._go_roots, self.find_function_start
                )
            return [row or debug_row for row, debug_row in zip(rows, debug_rows, strict=True)]
        return rows

    def find_function_start(self, address: int) -> int | None:
        """Return the start address of the FDE that covers the ELF address `address`."""
        if self._eh_frame and (start := self._eh_frame.find_function_start(address)):
            return start
        return self._debug_frame.find_function_start(address) if self._debug_frame else None

    @cached_property
    def _go_roots(self) -> list[int]:
        return find_root_functions(self._elf)

    @cached_property
    def _debug_frame(self) -> DebugFrameTable | None:
        if self._elf.get_section(".go.buildinfo") and not self._elf.is_x86:
            return None
        elf = self._elf if self._elf.get_section(".debug_frame") else self._find_debug_file()
        if elf is None or (section := elf.get_section(".debug_frame")) is None:
            return None
        return DebugFrameTable(elf.read_decompressed(section, _MAX_DEBUG_FRAME_BYTES), 0)


def _load_eh_frame(elf: ElfImage) -> EhFrameTable | None:
    """Locate `.eh_frame` in `elf` by its section header or, without one, by `.eh_frame_hdr`."""
    header = None
    for segment in elf.segments:
        if segment.type == "PT_GNU_EH_FRAME":
            header = Cursor(elf.read(segment), 0, segment.address)
            break
    if section := elf.get_section(".eh_frame"):
        return EhFrameTable(elf.read(section), section.address, header)
    if header is None:
        return None
    # Byte 1 of the header is the encoding of the pointer to `.eh_frame`, which is at byte 4.
    try:
        address = Cursor(header.data, 4, header.address).read_pointer(header.data[1])
    except BadFrameInfoError, IndexError:
        return None
    for segment in elf.load_segments:
        if address and 0 <= address - segment.address < segment.size:
            return EhFrameTable(elf.read(segment)[address - segment.address :], address, header)
    return None
