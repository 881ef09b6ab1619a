"""A variant of pyelftools' `ELFFile` that does not parse contents while it lists headers."""

import io
import mmap
import os
from collections.abc import Buffer
from typing import Any, override

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section
from elftools.elf.segments import Segment

# A copy is faster to parse, which matters more for a small section.
_MIN_VIEW_BYTES = 1 << 20
_STREAM_BUFFER_BYTES = 1 << 12


class _ViewStream(io.RawIOBase):
    """A seekable stream of the bytes in `view`, which it does not copy as `io.BytesIO` would."""

    def __init__(self, view: memoryview) -> None:
        self._view, self._position = view, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: len(self._view)}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Buffer, /) -> int:
        target = memoryview(buffer)
        data = self._view[self._position : self._position + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class ElfParser(ELFFile):
    """An `ELFFile` whose sections and segments are instances of the generic base classes.

    The specialized classes parse their contents on creation. For the hash tables of a large
    library, that takes over 100 ms, and one corrupt section would make the file unreadable.
    """

    @override
    def _make_section(self, section_header: Any) -> Section:
        return Section(section_header, self._get_section_name(section_header), self)

    @override
    def _make_segment(self, segment_header: Any) -> Segment:
        return Segment(segment_header, self.stream)

    @override
    def _read_dwarf_section(
        self, section: Section, relocate_dwarf_sections: bool
    ) -> DebugSectionDescriptor:
        """Return a large `section` of a mapped file as a view. pyelftools would copy it twice."""
        offset, size = section["sh_offset"], section["sh_size"]
        is_stored_as_is = not (section.compressed or relocate_dwarf_sections)
        if size < _MIN_VIEW_BYTES or not is_stored_as_is or not isinstance(self.stream, mmap.mmap):
            return super()._read_dwarf_section(section, relocate_dwarf_sections)
        view = memoryview(self.stream)[offset : offset + size]
        stream = io.BufferedReader(_ViewStream(view), buffer_size=_STREAM_BUFFER_BYTES)
        return DebugSectionDescriptor(stream, section.name, offset, size, section["sh_addr"])
