"""Builds Sysprof captures record by record, sharing no code with the reader or the writer."""

import gzip
import struct
from enum import IntEnum

KERNEL, USER = 2**64 - 128, 2**64 - 512
RecordType = IntEnum(
    "RecordType",
    "TIMESTAMP SAMPLE MAP PROCESS FORK EXIT JITMAP COUNTER_DEFINITIONS COUNTER_VALUES MARK "
    "METADATA LOG FILE_CHUNK ALLOCATION OVERLAY TRACE",
)
MAGIC = 0xFDCA975E
CHUNK_BYTES = 30000


class SyscapBuilder:
    """Each `add_` method appends records and returns the builder. `bytes(builder)` is the file."""

    def __init__(self, byte_order="<"):
        self.byte_order, self.records, self.time = byte_order, [], 1000

    def pack(self, layout, *values):
        return struct.pack(self.byte_order + layout, *values)

    def add_record(self, record_type, body=b"", pid=1, time=None, cpu=-1):
        self.time += 10
        body += bytes(-len(body) % 8)
        header = self.pack("HhiqB7x", 24 + len(body), cpu, pid, time or self.time, record_type)
        self.records.append(header + body)
        return self

    def add_sample(self, *callchain, pid=1, tid=None, record_type=RecordType.SAMPLE, **header):
        body = self.pack(f"H2xi{len(callchain)}Q", len(callchain), tid or pid, *callchain)
        return self.add_record(record_type, body, pid, **header)

    def add_map(self, start, path, size=0x10000, inode=0, build_id=None, **header):
        body = self.pack("4Q", start, start + size, 0, inode) + str(path).encode() + b"\0"
        if build_id:
            body += f"@{build_id}\0".encode()
        return self.add_record(RecordType.MAP, body, **header)

    def add_process(self, name, **header):
        return self.add_record(RecordType.PROCESS, name.encode() + b"\0junk\0", **header)

    def add_fork(self, parent_tid, child_tid, **header):
        return self.add_record(RecordType.FORK, self.pack("i", child_tid), parent_tid, **header)

    def add_jitmap(self, name_by_address, **header):
        body = self.pack("I", len(name_by_address))
        for address, name in name_by_address.items():
            body += self.pack("Q", address) + name.encode() + b"\0"
        return self.add_record(RecordType.JITMAP, body, **header)

    def add_counter(self, counter_id, category, name, *values):
        fields = category.encode(), name.encode(), b"", counter_id.to_bytes(3, "little")
        self.add_record(
            RecordType.COUNTER_DEFINITIONS, self.pack("H6x32s32s52s3sB8x", 1, *fields, 0)
        )
        for value in values:
            self.add_record(
                RecordType.COUNTER_VALUES, self.pack("H6xI28xq56x", 1, counter_id, value)
            )
        return self

    def add_chunk(self, path, data, is_last=True, **header):
        flags = 0
        if is_last:
            flags = 0x01 if self.byte_order == "<" else 0x80
        body = self.pack("BxH256s", flags, len(data), path.encode()) + data
        return self.add_record(RecordType.FILE_CHUNK, body, **header)

    def add_file(self, path, content, **header):
        data = content.encode() if isinstance(content, str) else content
        if path.endswith(".gz"):
            data = gzip.compress(data)
        for start in range(0, len(data), CHUNK_BYTES):
            self.add_chunk(path, data[start : start + CHUNK_BYTES], is_last=False, **header)
        return self.add_chunk(path, b"", **header)

    def pack_symbol_table(self, *symbols):
        """Return a `__symbols__` table of `symbols`, each given as (start, end, pid, name)."""
        entries, strings = [], bytearray()
        for start, end, pid, name in symbols:
            name_offset = 32 * (len(symbols) + 1) + len(strings)
            entries.append(self.pack("QQII8x", start, end, pid, name_offset))
            strings += name.encode() + b"\0"
        return b"".join(entries) + bytes(32) + strings

    def add_symbols(self, *symbols, path="__symbols__.gz"):
        return self.add_file(path, self.pack_symbol_table(*symbols))

    def add_allocation(self, address, size, *callchain, pid=1, **header):
        body = self.pack(f"QqiH2x{len(callchain)}Q", address, size, pid, len(callchain), *callchain)
        return self.add_record(RecordType.ALLOCATION, body, pid, **header)

    def add_overlay(self, layer, source, destination="/"):
        source, destination = str(source).encode(), destination.encode()
        fields = self.pack("B3xHH", layer, len(source), len(destination))
        return self.add_record(RecordType.OVERLAY, fields + source + b"\0" + destination + b"\0")

    def __bytes__(self):
        is_little_endian = self.byte_order == "<"
        header = self.pack(
            "IBB2x64sqq168x", MAGIC, 1, is_little_endian, b"2027-01-02T16:13:45Z", 1000, 0
        )
        return header + b"".join(self.records)
