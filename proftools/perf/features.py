"""perf's feature sections, which hold the metadata of a recording.

A file stores them after its records. A pipe stores them as FEATURE records before its samples.
"""

import re
import struct

from proftools.model.names import decode_c_string
from proftools.perf.records import HEADER_BYTES, MODE_KERNEL, MODE_MASK, MODE_USER

# Feature numbers (HEADER_* in perf).
BUILD_ID, HOSTNAME, OSRELEASE, ARCH, CMDLINE, EVENT_DESC, DIR_FORMAT = 2, 3, 4, 6, 11, 12, 24
VERSION, GROUP_DESC = 5, 17

_METADATA_KEY_BY_FEATURE = frozendict({HOSTNAME: "host", OSRELEASE: "kernel", ARCH: "architecture"})
PARSED_FEATURES = (BUILD_ID, *_METADATA_KEY_BY_FEATURE, CMDLINE, EVENT_DESC, VERSION, GROUP_DESC)

_MISC_BUILD_ID_SIZE = 0x8000
MAX_BUILD_ID_BYTES = 20


class Features:
    """The parsed features. Parsing raises `struct.error` if a length or count exceeds the data."""

    def __init__(self, byte_order: str) -> None:
        self._byte_order = byte_order
        self.metadata: dict[str, str] = {}
        self.build_id_by_path: dict[str, str] = {}
        self.event_name_by_index: dict[int, str] = {}
        self.event_groups: list[range] = []
        """The event indices of each group."""
        self.perf_major_version = 0
        """0 if it is unknown."""

    def parse_feature(self, feature: int, data: bytes) -> None:
        """Parse the section `data` of the feature number `feature`, ignoring unused features."""
        if feature in _METADATA_KEY_BY_FEATURE:
            self.metadata[_METADATA_KEY_BY_FEATURE[feature]] = self._read_string(data, 0)[0]
        elif feature == CMDLINE:
            argv, offset = [], 4
            for _ in range(self._read_u32(data, 0)):
                argument, offset = self._read_string(data, offset)
                argv.append(argument)
            self.metadata["command"] = " ".join(argv)
        elif feature == EVENT_DESC:
            self._parse_event_names(data)
        elif feature == VERSION:
            match = re.match(r"[0-9]{1,4}", self._read_string(data, 0)[0])
            self.perf_major_version = int(match[0]) if match else 0
        elif feature == GROUP_DESC:
            self._parse_groups(data)
        elif feature == BUILD_ID:
            offset = 0
            while offset < len(data):
                misc, size = struct.unpack_from(self._byte_order + "4xHH", data, offset)
                self.parse_build_id(misc, data[offset + HEADER_BYTES : offset + size])
                offset += size

    def parse_build_id(self, misc: int, body: bytes) -> None:
        """Parse the `body` of a build id record, unless `misc` marks it as a guest's."""
        # i32 pid, 20 bytes of build id, u8 length, 3 bytes of padding, path
        build_id, length = struct.unpack_from("4x20sB3x", body)
        if misc & MODE_MASK in (MODE_KERNEL, MODE_USER):
            if not misc & _MISC_BUILD_ID_SIZE:
                length = MAX_BUILD_ID_BYTES
            self.build_id_by_path[decode_c_string(body[28:])] = build_id[:length].hex()

    def _parse_event_names(self, data: bytes) -> None:
        # u32 event count, u32 attr size; then for each event: attr, u32 id count, name, ids
        attr_size, offset = self._read_u32(data, 4), 8
        for event_index in range(self._read_u32(data, 0)):
            id_count = self._read_u32(data, offset + attr_size)
            name, offset = self._read_string(data, offset + attr_size + 4)
            self.event_name_by_index[event_index] = name
            offset += 8 * id_count

    def _parse_groups(self, data: bytes) -> None:
        # u32 group count; then for each group: name, u32 leader index, u32 member count
        offset = 4
        for _ in range(self._read_u32(data, 0)):
            _, offset = self._read_string(data, offset)
            leader_index, member_count = struct.unpack_from(self._byte_order + "II", data, offset)
            self.event_groups.append(range(leader_index, leader_index + member_count))
            offset += 8

    def _read_u32(self, data: bytes, offset: int) -> int:
        value: int = struct.unpack_from(self._byte_order + "I", data, offset)[0]
        return value

    def _read_string(self, data: bytes, offset: int) -> tuple[str, int]:
        """Return the length-prefixed string at `offset` in `data`, and the offset after it."""
        length = self._read_u32(data, offset)
        (padded,) = struct.unpack_from(f"{length}s", data, offset + 4)
        return decode_c_string(padded), offset + 4 + length
