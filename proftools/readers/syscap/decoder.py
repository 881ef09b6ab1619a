"""Decoding of the records of a Sysprof capture, before any address is symbolized."""

import re
import shlex
import struct
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from proftools.arrays.growable import GrowableArray
from proftools.arrays.parallel import prefetch_items
from proftools.arrays.types import IntArray
from proftools.formats import syscap
from proftools.formats.syscap import RecordType
from proftools.model.names import decode_c_string
from proftools.model.profile import Mark
from proftools.readers.common.source import InputStream
from proftools.readers.syscap.callchains import CallchainStore
from proftools.readers.syscap.counters import CounterCollector
from proftools.readers.syscap.embedded_files import EmbeddedFiles
from proftools.readers.syscap.mounts import Overlay
from proftools.readers.syscap.records import (
    LENGTH_OFFSET,
    PID_OFFSET,
    TIME_OFFSET,
    TYPE_OFFSET,
    RecordReader,
    SyscapBatch,
    SyscapRecord,
)
from proftools.symbols.address_space.mappings import Mapping

FREE_SIZE = -1
"""The allocation size that denotes a free."""

# Other metadata is discarded, because it includes the environment and the user name.
_METADATA_KEY_BY_SYSPROF_KEY = frozendict(
    {
        "org.gnome.sysprof.version": "sysprof",
        "uname.release": "kernel",
        "uname.machine": "architecture",
    }
)


class _StackLayout(NamedTuple):
    """Field offsets in a record that has a callchain."""

    depth_offset: int
    tid_offset: int
    callchain_offset: int


_SAMPLE_LAYOUT = _StackLayout(depth_offset=24, tid_offset=28, callchain_offset=32)
_ALLOCATION_LAYOUT = _StackLayout(depth_offset=44, tid_offset=40, callchain_offset=48)
_ALLOCATION_ADDRESS_OFFSET, _ALLOCATION_SIZE_OFFSET = 24, 32
_STACK_ROW_DTYPES = (np.int32, np.int32, np.int32, np.int64)


class StackRows(NamedTuple):
    """Columns with one row per sample, followed by one per allocation, each in file order."""

    callchain: IntArray
    pid: IntArray
    tid: IntArray
    time: IntArray


class DecodedCapture:
    """The content of a Sysprof capture. The constructor reads all of `source`."""

    def __init__(self, source: InputStream) -> None:
        self.reader = RecordReader(source)
        self.modification_time = source.modification_time
        self.callchains = CallchainStore(self.reader.byte_order)
        self.files = EmbeddedFiles(self.reader)
        self.counters = CounterCollector(self.reader)
        self.mappings: list[tuple[int, int, Mapping]] = []
        """The time, pid and mapping of each MAP record."""
        self.process_names: list[tuple[int, int, str]] = []
        """The time, pid, and command line or short name of each PROCESS record."""
        self.forks: list[tuple[int, int, int]] = []
        """The time, parent tid, and new tid or pid of each FORK record."""
        self.exited_pids: set[int] = set()
        self.jit_name_by_address: dict[int, str] = {}
        self.overlays_by_pid: dict[int, list[Overlay]] = defaultdict(list)
        self.marks: list[Mark] = []
        self.metadata: dict[str, str] = {}
        if self.reader.wall_clock_start:
            self.metadata["started"] = self.reader.wall_clock_start
        self.logged_lost_count = 0
        """The sum of the lost samples that LOG records report."""
        self.has_thread_ids = False
        """Sysprof 3.34 introduced thread ids, together with METADATA and the later record types."""

        self._sample_columns = [GrowableArray(dtype) for dtype in _STACK_ROW_DTYPES]
        self._allocation_columns = [GrowableArray(dtype) for dtype in _STACK_ROW_DTYPES]
        self._addresses, self._sizes = GrowableArray(np.uint64), GrowableArray(np.int64)
        self._read_records()
        self.callchains.close()
        samples = StackRows(*(column.finish() for column in self._sample_columns))
        allocations = StackRows(*(column.finish() for column in self._allocation_columns))
        del self._sample_columns, self._allocation_columns
        self.sample_count = len(samples.pid)
        self.rows = StackRows(*map(_concatenate_columns, samples, allocations, strict=True))
        self.allocation_addresses = self._addresses.finish()
        self.allocation_sizes = self._sizes.finish()
        """The size of each allocation in bytes, or `FREE_SIZE`."""

    def _read_records(self) -> None:
        """Decode samples and allocations as columns, and the other known records one at a time."""
        parser_by_type: dict[int, Callable[[SyscapRecord], None]] = {
            RecordType.MAP: self._parse_map,
            RecordType.PROCESS: self._parse_process,
            RecordType.FORK: self._parse_fork,
            RecordType.EXIT: lambda record: self.exited_pids.add(record.pid),
            RecordType.JITMAP: self._parse_jitmap,
            RecordType.COUNTER_DEFINITIONS: self.counters.parse_definitions,
            RecordType.COUNTER_VALUES: self.counters.parse_values,
            RecordType.MARK: self._parse_mark,
            RecordType.METADATA: self._parse_metadata,
            RecordType.LOG: self._parse_log,
            RecordType.FILE_CHUNK: self.files.parse_chunk,
            RecordType.OVERLAY: self._parse_overlay,
        }
        has_parser = np.isin(np.arange(256), list(parser_by_type))
        for batch in prefetch_items(self.reader.iterate_batches()):
            types = batch.read_field(TYPE_OFFSET, "u1")
            self.has_thread_ids |= bool((types >= RecordType.METADATA).any())
            self._decode_samples(batch.select_records(types == RecordType.SAMPLE))
            self._decode_allocations(batch.select_records(types == RecordType.ALLOCATION))
            for record in batch.select_records(has_parser[types]).iterate_records():
                parser_by_type[record.type](record)

    def _read_depths(self, batch: SyscapBatch, layout: _StackLayout) -> IntArray:
        """Return the callchain depth of each record in `batch`, checked against its length."""
        depths = batch.read_field(layout.depth_offset, "u2").astype(np.int64)
        lengths = batch.read_field(LENGTH_OFFSET, "u2")
        is_overrun = layout.callchain_offset + 8 * depths > lengths
        if is_overrun.any():
            row = int(is_overrun.argmax())
            raise self.reader.make_error(
                batch.file_offset + int(batch.starts[row]),
                f"a record of {lengths[row]:,} bytes is too short for its callchain",
            )
        return depths

    def _append_rows(
        self,
        columns: list[GrowableArray],
        batch: SyscapBatch,
        layout: _StackLayout,
        depths: IntArray,
    ) -> None:
        """Append the `StackRows` fields of each record in `batch` to `columns`."""
        rows = StackRows(
            callchain=self.callchains.add_callchains(batch, layout.callchain_offset, depths),
            pid=batch.read_field(PID_OFFSET, "i4"),
            tid=batch.read_field(layout.tid_offset, "i4"),
            time=batch.read_field(TIME_OFFSET, "i8"),
        )
        for column, values in zip(columns, rows, strict=True):
            column.extend(values)

    def _decode_samples(self, batch: SyscapBatch) -> None:
        depths = self._read_depths(batch, _SAMPLE_LAYOUT)
        # Sysprof does not count a sample that lacks even a context marker.
        batch = batch.select_records(depths > 0)
        self._append_rows(self._sample_columns, batch, _SAMPLE_LAYOUT, depths[depths > 0])

    def _decode_allocations(self, batch: SyscapBatch) -> None:
        if len(batch.starts) == 0:
            return
        depths = self._read_depths(batch, _ALLOCATION_LAYOUT)
        self._append_rows(self._allocation_columns, batch, _ALLOCATION_LAYOUT, depths)
        self._addresses.extend(batch.read_field(_ALLOCATION_ADDRESS_OFFSET, "u8"))
        sizes = batch.read_field(_ALLOCATION_SIZE_OFFSET, "i8")
        # malloc(0) differs from a free only in having a callchain.
        is_free = (sizes < 0) | ((sizes == 0) & (depths == 0))
        self._sizes.extend(np.where(is_free, FREE_SIZE, sizes))

    def _parse_map(self, record: SyscapRecord) -> None:
        # The text is a path, optionally followed by a build id: /usr/bin/app\0@1f2e3d4c\0
        start, end, offset, inode, text = self.reader.unpack_body(syscap.MAP, record)
        if start < end:
            match = re.match(rb"[^\0]*\0@((?:[0-9a-f]{2}){4,})\0", text)
            build_id = match[1].decode() if match else None
            path = sys.intern(decode_c_string(text))
            mapping = Mapping(start, end, offset, path, build_id, inode)
            self.mappings.append((record.time, record.pid, mapping))

    def _parse_process(self, record: SyscapRecord) -> None:
        self.process_names.append((record.time, record.pid, decode_c_string(record.body)))

    def _parse_fork(self, record: SyscapRecord) -> None:
        child_id, _ = self.reader.unpack_body("i", record)
        self.forks.append((record.time, record.pid, child_id))

    def _parse_jitmap(self, record: SyscapRecord) -> None:
        # u32 count; then for each entry: u64 address, NUL-terminated name
        entry_count, _ = self.reader.unpack_body("I", record)
        address_struct, offset = struct.Struct(self.reader.byte_order + "Q"), 4
        for _ in range(entry_count):
            name_start = offset + address_struct.size
            name_end = record.body.find(b"\0", name_start)
            if name_end < 0:
                # The terminator would lie beyond the record, so the size check fails.
                name_end = len(record.body)
            self.reader.check_body_size(record, name_end + 1)
            (address,) = address_struct.unpack_from(record.body, offset)
            self.jit_name_by_address[address] = decode_c_string(record.body[name_start:name_end])
            offset = name_end + 1

    def _parse_mark(self, record: SyscapRecord) -> None:
        duration, *texts = self.reader.unpack_body(syscap.MARK, record)
        group, name, message = (sys.intern(decode_c_string(text)) for text in texts)
        self.marks.append(Mark(record.time, duration, group, name, message))

    def _parse_metadata(self, record: SyscapRecord) -> None:
        key, value = map(decode_c_string, self.reader.unpack_body(syscap.METADATA, record))
        if key in _METADATA_KEY_BY_SYSPROF_KEY:
            self.metadata[_METADATA_KEY_BY_SYSPROF_KEY[key]] = value
        elif key == "spawnable.argv":
            with suppress(ValueError):
                self.metadata["command"] = shlex.join(shlex.split(value))
        elif key == "local-profiler" and (match := re.search(r"(?m)^spawn-argv=(.+);$", value)):
            # A GLib key file ends each list item with ; and escapes any ; inside an item.
            argv = [item.replace("\\;", ";") for item in re.split(r"(?<!\\);", match[1])]
            self.metadata["command"] = shlex.join(argv)

    def _parse_log(self, record: SyscapRecord) -> None:
        domain, message = map(decode_c_string, self.reader.unpack_body(syscap.LOG, record))
        if domain == "Sampler" and (match := re.fullmatch(r"Lost (\d{1,20}) samples", message)):
            self.logged_lost_count += int(match[1])

    def _parse_overlay(self, record: SyscapRecord) -> None:
        layer, source_size, destination_size, paths = self.reader.unpack_body(
            syscap.OVERLAY, record
        )
        paths_offset = len(record.body) - len(paths)
        self.reader.check_body_size(record, paths_offset + source_size + 1 + destination_size)
        source = decode_c_string(paths[:source_size])
        destination = decode_c_string(paths[source_size + 1 :])
        self.overlays_by_pid[record.pid].append(Overlay(layer, source, destination))


def _concatenate_columns(first: IntArray, second: IntArray) -> IntArray:
    """Concatenate `first` and `second`, without a copy if one of them is empty."""
    if len(second) == 0:
        return first
    if len(first) == 0:
        return second
    return np.concatenate((first, second))
