"""The parts of a perf.data file that surround its records.

header (104 bytes) | ids | attrs | records | feature table | features
"""

import os
import struct
from typing import BinaryIO, NamedTuple

from proftools.limits import MAX_PERF_EVENTS, MAX_PERF_SECTION_BYTES
from proftools.perf.attr import MIN_ATTR_BYTES
from proftools.perf.decoder import RecordDecoder
from proftools.perf.features import HOSTNAME, PARSED_FEATURES, Features
from proftools.perf.records import CorruptRecordingError

BYTE_ORDER_BY_MAGIC = frozendict({b"PERFILE2": "<", b"2ELIFREP": ">"})
PIPE_HEADER_BYTES = 16

_FILE_HEADER_BYTES = 104
_SECTION_BYTES = 16
_FEATURE_COUNT = 256
# Offsets of the header's fields.
_SIZE_OFFSET, _ATTR_SIZE_OFFSET, _ATTRS_OFFSET = 8, 16, 24
_DATA_OFFSET, _DATA_SIZE_OFFSET, _FEATURE_BITMAP_OFFSET = 40, 48, 72


class FileSection(NamedTuple):
    """A byte range of the file (`perf_file_section`)."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        """The offset after the section's last byte."""
        return self.offset + self.size


def _list_features(header: bytes, layout: str) -> list[int]:
    """Return the numbers of the set bits in the feature bitmap, whose words have `layout`."""
    bitmap = struct.unpack_from(layout, header, _FEATURE_BITMAP_OFFSET)
    width = _FEATURE_COUNT // len(bitmap)
    return [bit for bit in range(_FEATURE_COUNT) if bitmap[bit // width] >> bit % width & 1]


class FileHeader:
    """The file header, through which the events and features are read."""

    def __init__(self, file: BinaryIO, byte_order: str) -> None:
        self._file, self._byte_order = file, byte_order
        self.file_size = file.seek(0, os.SEEK_END)
        header = self._read_section(FileSection(0, _FILE_HEADER_BYTES), "the header", 0)
        size, self._attr_size = struct.unpack_from(byte_order + "QQ", header, _SIZE_OFFSET)
        if size != _FILE_HEADER_BYTES:
            problem = f"header size must be {_FILE_HEADER_BYTES}, got {size:,}"
            raise CorruptRecordingError(_SIZE_OFFSET, problem)
        self._attr_section = self._unpack_section(header, _ATTRS_OFFSET)
        self.data_section = self._unpack_section(header, _DATA_OFFSET)
        if not size <= self.data_section.offset <= self.file_size:
            raise CorruptRecordingError(
                _DATA_OFFSET,
                f"data section offset must be between {size} and {self.file_size:,}, "
                f"got {self.data_section.offset:,}",
            )
        self.feature_numbers = _list_features(header, byte_order + "4Q")
        # The bitmap is an array of `unsigned long`. perf always writes the host name feature.
        narrow_numbers = _list_features(header, byte_order + "8I")
        if HOSTNAME not in self.feature_numbers and HOSTNAME in narrow_numbers:
            self.feature_numbers = narrow_numbers

    @property
    def is_unfinished(self) -> bool:
        """Whether perf was killed before it wrote the size of the data section."""
        return self.data_section.size == 0

    def read_events(self, decoder: RecordDecoder) -> None:
        """Add each event of the attrs section to `decoder`."""
        table = self._read_section(self._attr_section, "the attrs section", _ATTRS_OFFSET)
        self._check_attr_size(len(table))
        max_id_bytes, id_bytes = min(self.file_size, MAX_PERF_SECTION_BYTES), 0
        for start in range(0, len(table), self._attr_size):
            # The attr grows between versions, so its ids section is located from the entry's end.
            attr_end = start + self._attr_size - _SECTION_BYTES
            reference_offset = self._attr_section.offset + attr_end
            id_section = self._unpack_section(table, attr_end)
            data = self._read_section(id_section, "an event's ids section", reference_offset)
            id_bytes += len(data)
            if id_bytes > max_id_bytes:
                problem = (
                    f"event ids take {id_bytes:,} bytes, above the maximum of {max_id_bytes:,}"
                )
                raise CorruptRecordingError(reference_offset, problem)
            ids = struct.unpack_from(f"{self._byte_order}{len(data) // 8}Q", data)
            decoder.add_event(table[start:attr_end], ids)

    def read_features(self, features: Features) -> bool:
        """Parse the file's features into `features`. Return whether none was truncated."""
        table_section = FileSection(
            self.data_section.end, _SECTION_BYTES * len(self.feature_numbers)
        )
        if self.is_unfinished or table_section.end > self.file_size:
            return False
        table = self._read_section(table_section, "the feature table", _DATA_SIZE_OFFSET)
        is_complete = True
        for index, feature in enumerate(self.feature_numbers):
            section = self._unpack_section(table, _SECTION_BYTES * index)
            if section.end > self.file_size:
                is_complete = False
            elif feature in PARSED_FEATURES:
                data = self._read_section(section, f"feature {feature}", table_section.offset)
                try:
                    features.parse_feature(feature, data)
                except struct.error:
                    problem = (
                        f"feature {feature} of {len(data):,} bytes is too short for its content"
                    )
                    raise CorruptRecordingError(section.offset, problem) from None
        return is_complete

    def _check_attr_size(self, section_size: int) -> None:
        """Check that the attrs section of `section_size` bytes holds a valid number of entries."""
        attr_size, min_size = self._attr_size, MIN_ATTR_BYTES + _SECTION_BYTES
        if attr_size < min_size:
            problem = f"attr_size must be at least {min_size}, got {attr_size}"
        elif section_size % attr_size:
            problem = (
                f"attrs section size {section_size:,} is not a multiple of attr_size {attr_size:,}"
            )
        elif (event_count := section_size // attr_size) > MAX_PERF_EVENTS:
            problem = f"{event_count:,} events exceed the limit of {MAX_PERF_EVENTS:,}"
        else:
            return
        raise CorruptRecordingError(_ATTR_SIZE_OFFSET, problem)

    def _unpack_section(self, data: bytes, offset: int) -> FileSection:
        return FileSection(*struct.unpack_from(self._byte_order + "QQ", data, offset))

    def _read_section(self, section: FileSection, description: str, reference_offset: int) -> bytes:
        """Read `section`. An error names `description` and `reference_offset`."""
        if section.end > self.file_size:
            raise CorruptRecordingError(
                reference_offset,
                f"{description} ({section.size:,} bytes at offset {section.offset:,}) "
                f"exceeds the file size of {self.file_size:,} bytes",
            )
        if section.size > MAX_PERF_SECTION_BYTES:
            raise CorruptRecordingError(
                reference_offset,
                f"{description} has {section.size:,} bytes, "
                f"above the limit of {MAX_PERF_SECTION_BYTES:,}",
            )
        self._file.seek(section.offset)
        return self._file.read(section.size)
