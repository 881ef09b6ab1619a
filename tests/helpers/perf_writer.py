"""Builds perf.data files, in the layout of the kernel's perf_event.h and perf's own header."""

import struct
from compression import zstd
from enum import IntEnum

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << bit for bit in range(10))
RAW, BRANCH_STACK, REGS_USER, STACK_USER = (1 << bit for bit in range(10, 14))
IDENTIFIER = 1 << 16
DEFAULT_FIELDS = IP | TID | TIME | CALLCHAIN | PERIOD
HYPERVISOR, KERNEL, USER, DEFERRED, GUEST_KERNEL = (2**64 - n for n in (32, 128, 512, 640, 2176))
FREQUENCY, SAMPLE_ID_ALL, NO_USER_CHAIN = 10, 18, 22
# Values of a record's `misc` field. The meaning of a flag depends on the record type.
MODE_KERNEL, MODE_USER, MODE_GUEST_USER = 1, 2, 5
MISC_COMM_EXEC = MISC_FORK_EXEC = MISC_MMAP_DATA = MISC_SWITCH_OUT = 0x2000
MISC_MMAP_BUILD_ID = MISC_PREEMPTED = 0x4000
MISC_BUILD_ID_SIZE = MISC_LOST_SAMPLES_BPF = 0x8000


class RecordType(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    SWITCH = 14
    KSYMBOL = 17
    CALLCHAIN_DEFERRED = 22
    ATTR = 64
    TRACING_DATA = 66
    FINISHED_ROUND = 68
    AUXTRACE_INFO = 70
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


class Feature(IntEnum):
    BUILD_ID = 2
    HOSTNAME = 3
    ARCH = 6
    CMDLINE = 11
    EVENT_DESC = 12


def pad_string(text):
    data = text.encode() + b"\0"
    return data + bytes(-len(data) % 8)


class PerfWriter:
    def __init__(self, order="<", attr_size=128):
        self.order, self.attr_size = order, attr_size
        self.events, self.records, self.features = [], [], {}

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def pack_u64s(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def pack_string(self, text):
        return self.pack("I", len(pad_string(text))) + pad_string(text)

    def add_event(
        self,
        fields=DEFAULT_FIELDS,
        ids=(1,),
        config=0,
        period=1000,
        flags=(SAMPLE_ID_ALL,),
        read_format=0,
        branches=0,
        registers=0,
    ):
        bits = sum(1 << (bit if self.order == "<" else 63 - bit) for bit in flags)
        attr = self.pack("IIQQQQQ", 1, self.attr_size, config, period, fields, read_format, bits)
        attr += bytes(24) + self.pack("QQ", branches, registers)
        self.events.append((attr.ljust(self.attr_size, b"\0")[: self.attr_size], ids, fields))
        return self

    def add_record(self, record_type, body=b"", misc=0):
        self.records.append(self.pack("IHH", record_type, misc, 8 + len(body)) + body)

    def _pack_fields(self, order, event, pid, tid, time, **extra_values):
        _, ids, fields = self.events[event]
        values = {IDENTIFIER: ids[-1], ID: ids[-1], TIME: time, ADDR: 77, STREAM_ID: 78, CPU: 1}
        values |= {IP: extra_values.get("ip", 0), PERIOD: extra_values.get("period", 0)}
        return b"".join(
            self.pack("ii", pid, tid) if field == TID else self.pack("Q", values[field])
            for field in order
            if fields & field
        )

    def _add_sideband_record(self, record_type, body, time, pid, tid, misc=0, event=0):
        trailer = self._pack_fields(
            (TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER), event, pid, tid, time
        )
        self.add_record(record_type, body + trailer, misc)

    def add_mmap(
        self,
        time,
        pid,
        start,
        length,
        path,
        offset=0,
        misc=MODE_USER,
        build_id=None,
        event=0,
        inode=0,
    ):
        identity = self.pack_u64s([0, inode, 0])
        if build_id:
            identity = bytes([len(build_id), 0, 0, 0]) + build_id.ljust(20, b"\0")
            misc = MISC_MMAP_BUILD_ID | MODE_USER
        body = self.pack("iiQQQ", pid, pid, start, length, offset) + identity + bytes(8)
        self._add_sideband_record(
            RecordType.MMAP2, body + pad_string(path), time, pid, pid, misc, event
        )

    def add_legacy_mmap(self, time, pid, start, length, path, offset=0, misc=MODE_USER):
        body = self.pack("iiQQQ", pid, pid, start, length, offset) + pad_string(path)
        self._add_sideband_record(RecordType.MMAP, body, time, pid, pid, misc)

    def add_comm(self, time, pid, name, tid=None, exec=False):
        body = self.pack("ii", pid, tid or pid) + pad_string(name)
        self._add_sideband_record(
            RecordType.COMM, body, time, pid, tid or pid, MISC_COMM_EXEC if exec else 0
        )

    def add_fork(self, time, parent, pid, tid=None, misc=0, record_type=RecordType.FORK):
        body = self.pack("iiiiQ", pid, parent, tid or pid, parent, time)
        self._add_sideband_record(record_type, body, time, parent, parent, misc)

    def add_switch(self, time, pid, tid, misc):
        self._add_sideband_record(RecordType.SWITCH, b"", time, pid, tid, misc)

    def add_sample(
        self, time, pid, callchain, tid=None, period=1, event=0, ip=None, read=(), tail=b""
    ):
        addresses = [address for address in callchain if address < 2**64 - 4095]
        ip = addresses[0] if ip is None else ip
        order = (IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD)
        body = self._pack_fields(order, event, pid, tid or pid, time, ip=ip, period=period)
        body += self.pack_u64s(read)
        if self.events[event][2] & CALLCHAIN:
            body += self.pack_u64s([len(callchain), *callchain])
        self.add_record(
            RecordType.SAMPLE, body + tail, MODE_KERNEL if KERNEL in callchain[:1] else MODE_USER
        )

    def add_build_id(self, path, build_id, misc=MISC_BUILD_ID_SIZE | MODE_USER):
        body = self.pack("i", -1) + build_id.ljust(20, b"\0") + bytes([len(build_id), 0, 0, 0])
        entry = (
            self.pack("IHH", 0, misc, 8 + len(body + pad_string(path))) + body + pad_string(path)
        )
        self.features[Feature.BUILD_ID] = self.features.get(Feature.BUILD_ID, b"") + entry

    def add_event_names(self, *names):
        self.features[Feature.EVENT_DESC] = self.pack("II", len(names), self.attr_size) + b"".join(
            attr + self.pack("I", len(ids)) + self.pack_string(name) + self.pack_u64s(ids)
            for name, (attr, ids, _) in zip(names, self.events, strict=True)
        )

    def compress(self, first_index=0, chunk_size=50, record_type=RecordType.COMPRESSED):
        """Compress the records from `first_index` on, in chunks that ignore record boundaries."""
        stream = zstd.ZstdCompressor()
        data, self.records = b"".join(self.records[first_index:]), self.records[:first_index]
        for start in range(0, len(data), chunk_size):
            compressed = stream.compress(data[start : start + chunk_size], stream.FLUSH_BLOCK)
            if record_type == RecordType.COMPRESSED2:
                compressed = (
                    self.pack("Q", len(compressed)) + compressed + bytes(-len(compressed) % 8)
                )
            self.add_record(record_type, compressed)

    def _get_magic(self):
        return b"PERFILE2" if self.order == "<" else b"2ELIFREP"

    def build_file(self, killed=False):
        ids, attrs = b"", b""
        for attr, values, _ in self.events:
            attrs += attr + self.pack("QQ", 104 + len(ids), 8 * len(values))
            ids += self.pack_u64s(values)
        records, start = b"".join(self.records), 104 + len(ids) + len(attrs)
        header = self._get_magic() + self.pack_u64s(
            [104, self.attr_size + 16, 104 + len(ids), len(attrs)]
        )
        header += self.pack_u64s([start, 0 if killed else len(records), 0, 0])
        header += self.pack_u64s([sum(1 << bit for bit in self.features), 0, 0, 0])
        table, contents = b"", b""
        for _, content in sorted({} if killed else self.features.items()):
            offset = start + len(records) + 16 * len(self.features) + len(contents)
            table += self.pack("QQ", offset, len(content))
            contents += content
        return header + ids + attrs + records + table + contents

    def build_pipe(self):
        metadata_writer = PerfWriter(self.order)
        for attr, ids, _ in self.events:
            metadata_writer.add_record(RecordType.ATTR, attr + self.pack_u64s(ids))
        for feature, content in self.features.items():
            metadata_writer.add_record(RecordType.FEATURE, self.pack("Q", feature) + content)
        return (
            self._get_magic()
            + self.pack("Q", 16)
            + b"".join(metadata_writer.records + self.records)
        )
