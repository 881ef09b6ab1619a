"""The structure of an ELF file: its segments, sections and build id.

pyelftools parses the headers, notes and compressed sections. Other section contents are exposed as
views of the file, because pyelftools would copy them.
"""

import io
import mmap
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from numpy.typing import NDArray
lazy from elftools.elf.notes import iter_notes

from proftools.arrays.interning import gather_fixed_width
from proftools.arrays.types import ByteArray, IntArray
from proftools.errors import InputError
from proftools.model.names import decode_name
lazy from proftools.symbols.elf.parser import ElfParser

type AddressArray = NDArray[np.uint64]

ELF_MAGIC = b"\x7fELF"
ADDRESS_MASK = (1 << 64) - 1
_MAX_NOTE_BYTES = 1 << 16


class Segment(NamedTuple):
    """A program header. `size` is `p_filesz` and `memory_size` is `p_memsz`."""

    type: str | int
    offset: int
    address: int
    size: int
    executable: bool
    memory_size: int


class Section(NamedTuple):
    """A section header, with its index in the section header table."""

    header_index: int
    name: str
    type: str | int
    address: int
    offset: int
    size: int
    link: int
    flags: int

    @property
    def executable(self) -> bool:
        """Whether the section contains machine code."""
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR)


class StringTable:
    """The NUL-terminated strings in `size` bytes of `data` at `start`, indexed by offset."""

    def __init__(self, data: bytes | mmap.mmap, start: int, size: int) -> None:
        self._data = data
        self._start = min(start, len(data))
        self._end = min(start + size, len(data))

    def __getitem__(self, offset: int) -> str:
        start = self._start + offset
        end = self._data.find(b"\0", start, self._end)
        return decode_name(self._data[start : max(start, end)])

    def has_prefix(self, prefix: str) -> bool:
        """Return whether any string starts with `prefix`."""
        return self._data.find(b"\0" + prefix.encode(), self._start, self._end) >= 0

    def gather_prefixes(self, offsets: IntArray, width: int) -> ByteArray:
        """Return a row of the `width` bytes at each of `offsets`, which may pass a string's end."""
        starts = np.minimum(offsets.astype(np.int64) + self._start, self._end)
        return gather_fixed_width(np.frombuffer(self._data, np.uint8), starts, width)


class ElfImage:
    """An ELF file of any class and byte order, with contents `data`.

    Raises InputError, naming `path`, if `data` is not ELF or its headers are corrupt.
    """

    INVALID_ADDRESS = ADDRESS_MASK

    def __init__(self, data: bytes | mmap.mmap, path: str) -> None:
        self.data = data
        self.path = path
        if data[: len(ELF_MAGIC)] != ELF_MAGIC:
            raise InputError(f"{path} is not an ELF file; pass the compiled executable")
        stream: Any = io.BytesIO(data) if isinstance(data, bytes) else data
        try:
            self.parser = ElfParser(stream)
            self.segments = _read_segments(self.parser)
            self.sections = _read_sections(self.parser)
        except Exception as error:
            # Besides ELFError, corrupt offsets raise whatever the stream or the parser raises.
            raise InputError(
                f"{path} has truncated or corrupt ELF headers; pass a complete copy of the file"
            ) from error
        self.is_64_bit = self.parser.elfclass == 64
        self.byte_order = "<" if self.parser.little_endian else ">"
        self.machine = str(self.parser["e_machine"])
        self.entry: int = self.parser["e_entry"]
        self.is_position_independent: bool = self.parser["e_type"] == "ET_DYN"
        self.is_x86 = self.machine in ("EM_386", "EM_X86_64")
        self.load_segments = [segment for segment in self.segments if segment.type == "PT_LOAD"]

    def get_section(self, name: str) -> Section | None:
        """Return the section `name`, unless it is `SHT_NOBITS`, as most are in a debug file."""
        for section in self.sections:
            if section.name == name and section.type != "SHT_NOBITS":
                return section
        return None

    def get_linked_section(self, section: Section) -> Section | None:
        """Return the section that `sh_link` refers to, such as a symbol table's string table."""
        if 0 < section.link < len(self.sections):
            return self.sections[section.link]
        return None

    def get_string_table(self, section: Section) -> StringTable:
        """Return the string table linked to `section`, which is empty if there is none."""
        table = self.get_linked_section(section)
        if table is None:
            return StringTable(b"", 0, 0)
        return StringTable(self.data, table.offset, table.size)

    def read(self, region: Section | Segment) -> memoryview:
        """Return a view of the bytes of `region`, which is shorter if the file is truncated."""
        return memoryview(self.data)[region.offset : region.offset + region.size]

    def read_decompressed(self, section: Section, max_bytes: int) -> memoryview:
        """Return the contents of `section`, decompressing them if necessary.

        The result is empty if decompression fails or would produce more than `max_bytes`.
        """
        if not section.flags & SH_FLAGS.SHF_COMPRESSED:
            return self.read(section)
        with suppress(Exception):
            compressed = self.parser.get_section(section.header_index)
            # zlib treats a size of 0 as unlimited.
            if 0 < compressed.data_size <= max_bytes:
                return memoryview(compressed.data())
        return memoryview(b"")

    def read_records(self, section: Section, fields: list[tuple[str, str]]) -> NDArray[Any]:
        """Return a view of `section` as records of `fields`, which are (name, dtype) pairs."""
        dtype = np.dtype([(name, self.byte_order + type_code) for name, type_code in fields])
        data = self.read(section)
        return np.frombuffer(data, dtype, len(data) // dtype.itemsize)

    @cached_property
    def build_id(self) -> str | None:
        """The GNU build id in hexadecimal, or None if the file has none."""
        # Sections come first, because the segments of a debug file have no contents.
        regions: list[Section | Segment] = [
            *(section for section in self.sections if section.type == "SHT_NOTE"),
            *(segment for segment in self.segments if segment.type == "PT_NOTE"),
        ]
        for region in regions:
            # A corrupt note in one region must not hide the build id in another.
            with suppress(Exception):
                size = min(region.size, _MAX_NOTE_BYTES)
                for note in iter_notes(self.parser, region.offset, size):
                    if note["n_type"] == "NT_GNU_BUILD_ID" and note["n_name"] == "GNU":
                        return str(note["n_desc"]) or None
        return None

    def convert_file_offsets(self, file_offsets: NDArray[Any]) -> AddressArray:
        """Convert `file_offsets` to ELF addresses, as in objdump, or to `INVALID_ADDRESS`."""
        ranges = [(segment.offset, segment.size, segment.address) for segment in self.load_segments]
        return _translate_ranges(file_offsets, ranges)

    def convert_file_offset(self, file_offset: int) -> int:
        """Convert one `file_offset` to an ELF address, or to `INVALID_ADDRESS`."""
        return int(self.convert_file_offsets(np.array([file_offset], np.uint64))[0])

    def compute_file_offsets(self, addresses: NDArray[Any]) -> AddressArray:
        """Convert ELF `addresses` to file offsets, or to `INVALID_ADDRESS`."""
        ranges = [(segment.address, segment.size, segment.offset) for segment in self.load_segments]
        return _translate_ranges(addresses, ranges)


def _read_segments(parser: ElfParser) -> list[Segment]:
    return [
        Segment(
            type=segment["p_type"],
            offset=segment["p_offset"],
            address=segment["p_vaddr"],
            size=segment["p_filesz"],
            executable=bool(segment["p_flags"] & P_FLAGS.PF_X),
            memory_size=segment["p_memsz"],
        )
        for segment in parser.iter_segments()
    ]


def _read_sections(parser: ElfParser) -> list[Section]:
    return [
        Section(
            header_index=index,
            name=section.name,
            type=section["sh_type"],
            address=section["sh_addr"],
            offset=section["sh_offset"],
            size=section["sh_size"],
            link=section["sh_link"],
            flags=section["sh_flags"],
        )
        for index, section in enumerate(parser.iter_sections())
    ]


def _translate_ranges(values: NDArray[Any], ranges: list[tuple[int, int, int]]) -> AddressArray:
    """Translate `values` through `ranges` of (source start, size, destination start)."""
    values = values.astype(np.uint64)
    translated = np.full(len(values), ElfImage.INVALID_ADDRESS, np.uint64)
    for source_start, size, destination_start in ranges:
        distances = values - np.uint64(source_start)
        in_range = distances < np.uint64(size)
        translated[in_range] = distances[in_range] + np.uint64(destination_start)
    return translated
