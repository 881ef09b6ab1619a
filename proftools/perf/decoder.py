"""Decoding of perf records from a file, a pipe or the kernel's ring buffers."""

import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from proftools.arrays.columns import iterate_groups
from proftools.arrays.types import IntArray
from proftools.errors import UnsupportedError
from proftools.formats.perf import OFF_CPU_EVENT
from proftools.model.names import decode_c_string
from proftools.model.units import format_count
from proftools.perf import attr, records
from proftools.perf.attr import EventAttr, find_id_field
from proftools.perf.callchains import (
    CallchainTable,
    DeferredCallchains,
    DeferredSamples,
    intern_recorded_callchains,
)
from proftools.perf.features import Features
from proftools.perf.raw_fields import (
    SCHED_SWITCH_DTYPES,
    SCHED_SWITCH_EVENT,
    OffCpuFields,
    parse_sched_switches,
)
from proftools.perf.records import HEADER_BYTES, RecordBatch, RecordDecompressor, RecordSplitter
from proftools.perf.sample_fields import SampleFields, has_link_register
from proftools.perf.samples import (
    SAMPLE_DTYPES,
    SWITCH_DTYPES,
    ContextSwitches,
    GrowableTable,
    RawSamples,
    RecordedEvent,
    Recording,
)
from proftools.perf.sideband import SidebandState
from proftools.perf.stack_copies import UnwindQueue, guess_architecture
from proftools.symbols.unwind.architectures import AARCH64, ARCHITECTURE_BY_NAME, Architecture
from proftools.symbols.unwind.unwinder import Unwinder

_MISC_SWITCH_OUT, _MISC_SWITCH_OUT_PREEMPT = 0x2000, 0x4000
_EVENT_UPDATE_NAME = 2
_UNKNOWN_EVENT = -1

_SWITCH_TYPES = (records.SWITCH, records.SWITCH_CPU_WIDE)
_COMPRESSED_TYPES = (records.COMPRESSED, records.COMPRESSED2)
_METADATA_TYPES = (records.ATTR, records.FEATURE, records.BUILD_ID, records.EVENT_UPDATE)
_AUXTRACE_TYPES = (records.AUXTRACE_INFO, records.AUXTRACE)


class PerfRequiredError(UnsupportedError):
    """The recording has content that only perf decodes. The message names that content."""


class RecordDecoder:
    """Decodes records in batches, keeping only the distinct callchains and 29 bytes per sample."""

    def __init__(
        self, unwinder: Unwinder, byte_order: str = "<", offset: int = 0, expected_bytes: int = 0
    ) -> None:
        """Create a decoder for about `expected_bytes` of records, if that size is known.

        `offset` is the file offset of the first record, for error messages.
        """
        self._byte_order = byte_order
        self.features, self.sideband = Features(byte_order), SidebandState(byte_order)
        self.process_maps, self.task_names = self.sideband.process_maps, self.sideband.task_names
        self.splitter = RecordSplitter(byte_order, offset)
        self.attrs: list[EventAttr] = []
        self._decompressor = RecordDecompressor(byte_order)
        self._event_index_by_id: dict[int, int] = {}
        self._sample_tables: list[GrowableTable] = []
        self._switch_table = GrowableTable(SWITCH_DTYPES)
        self.sched_switch_table = GrowableTable(SCHED_SWITCH_DTYPES)
        self._callchains = CallchainTable(byte_order)
        self._deferred_callchains = DeferredCallchains(self._callchains)
        self.unwind_queue = UnwindQueue(unwinder, self._callchains, expected_bytes)
        self._last_counter_values: dict[tuple[int, int], int] = {}
        self._has_timestamps = True
        self._record_count = self._unknown_event_sample_count = self._32_bit_stack_count = 0

    @property
    def is_incomplete(self) -> bool:
        """Whether the stream so far ends inside a record."""
        return self.splitter.is_incomplete or self._decompressor.splitter.is_incomplete

    @property
    def preferred_batch_bytes(self) -> int:
        """The size of the batches in which the declared events are decoded fastest."""
        if any(event_attr.has_stack_copies for event_attr in self.attrs):
            return self.unwind_queue.batch_bytes
        return records.BATCH_BYTES

    def add_event(self, attr_data: bytes, ids: Iterable[int] = ()) -> int:
        """Declare an event by its `perf_event_attr` in `attr_data`, and return its index.

        If there are several events, each record identifies its event by one of `ids`.
        """
        event_index = len(self.attrs)
        event_attr = EventAttr.parse(bytes(attr_data), self._byte_order)
        self.attrs.append(event_attr)
        self._has_timestamps &= event_attr.has_timestamps
        self._sample_tables.append(GrowableTable(SAMPLE_DTYPES))
        self._event_index_by_id.update(dict.fromkeys(ids, event_index))
        return event_index

    def feed(self, data: bytes | bytearray | memoryview) -> None:
        """Decode `data`, the next chunk of the stream, which may end inside a record."""
        self.decode(self.splitter.split(data))

    def decode(self, batch: RecordBatch) -> None:
        """Decode a `batch` from `self.splitter`, including its compressed records."""
        queue = self.unwind_queue
        queue.round_count += int(np.count_nonzero(batch.types == records.FINISHED_ROUND))
        self._decode_batch(batch)
        compressed = batch.take(_find_rows(batch, _COMPRESSED_TYPES))
        for inner_batch in self._decompressor.decompress_batch(compressed):
            self._decode_batch(inner_batch)
            # Until the outer batch is complete, only enforce the queue's memory limit.
            queue.unwind_ready(self.process_maps, round_count=0)
        queue.unwind_ready(self.process_maps, queue.round_count)

    def finish_round(self) -> None:
        """Record that every ring buffer has been drained once more."""
        self.unwind_queue.round_count += 1
        self.unwind_queue.unwind_ready(self.process_maps, self.unwind_queue.round_count)

    def add_samples(
        self,
        event_index: int,
        callchains: Sequence[Sequence[int]],
        pids: ArrayLike,
        tids: ArrayLike,
        times: ArrayLike,
        weights: ArrayLike,
    ) -> None:
        """Add one user-mode sample for each of `callchains`, which did not come from records.

        `pids`, `tids`, `times` and `weights` are broadcast to the number of callchains.
        """
        in_user = True
        columns = [
            np.broadcast_to(values, len(callchains))
            for values in (pids, tids, times, weights, in_user)
        ]
        self._sample_tables[event_index].extend((self._callchains.add_lists(callchains), *columns))

    def finish(self) -> Recording:
        """Unwind the remaining samples and return the recording. Nothing can be added afterward."""
        self.unwind_queue.unwind_all(self.process_maps)
        events = []
        for event_index, event_attr in enumerate(self.attrs):
            name = self.features.event_name_by_index.get(event_index) or event_attr.default_name
            samples = RawSamples(*self._sample_tables[event_index].finish())
            self.unwind_queue.replace_placeholders(samples.callchain)
            self._deferred_callchains.join_callchains(event_index, samples.callchain)
            events.append(RecordedEvent(name, event_attr, samples))
        self._sample_tables.clear()
        switches = ContextSwitches(*self._switch_table.finish())
        time_order = np.argsort(switches.time, kind="stable")
        return Recording(
            callchains=self._callchains.finish(),
            events=events,
            context_switches=ContextSwitches(*(column[time_order] for column in switches)),
            process_maps=self.process_maps,
            task_names=self.task_names,
            dynamic_kernel_symbols=self.sideband.dynamic_kernel_symbols,
            has_timestamps=self._has_timestamps,
            lost_sample_count=self.sideband.lost_sample_count + self._unknown_event_sample_count,
            notes=tuple(self._generate_notes()),
        )

    def _decode_batch(self, batch: RecordBatch) -> None:
        """Decode all records of `batch` except the compressed ones."""
        if len(_find_rows(batch, _AUXTRACE_TYPES)):
            raise PerfRequiredError("a hardware trace")
        for row in _find_rows(batch, _METADATA_TYPES).tolist():
            record_type = int(batch.types[row])
            try:
                self._parse_metadata(record_type, int(batch.misc_flags[row]), batch.get_body(row))
            except struct.error:
                raise _make_short_record_error(batch, row) from None
        first_sequence_number = self._record_count
        self._record_count += len(batch.starts)
        for event_index, rows in self._group_samples_by_event(batch):
            self._decode_samples(event_index, batch.take(rows), first_sequence_number + rows)
        rows = _find_rows(batch, (*self.sideband.parser_by_type, *_SWITCH_TYPES))
        if len(rows):
            self._decode_sideband(batch.take(rows), first_sequence_number + rows)
        rows = np.flatnonzero(batch.types == records.CALLCHAIN_DEFERRED)
        if len(rows):
            self._deferred_callchains.add_records(batch.take(rows))

    def _parse_metadata(self, record_type: int, misc: int, body: bytes) -> None:
        """Parse a record of one of `_METADATA_TYPES`, which replace the file header in a pipe."""
        byte_order = self._byte_order
        if record_type == records.BUILD_ID:
            self.features.parse_build_id(misc, body)
        elif record_type == records.FEATURE:
            (feature,) = struct.unpack_from(byte_order + "Q", body)
            self.features.parse_feature(feature, body[8:])
        elif record_type == records.ATTR:
            attr_size = max(attr.MIN_ATTR_BYTES, EventAttr.parse(body, byte_order).size)
            id_count = max(0, len(body) - attr_size) // 8
            attr_data, *ids = struct.unpack_from(f"{byte_order}{attr_size}s{id_count}Q", body)
            self.add_event(attr_data, ids)
        else:
            update_type, event_id = struct.unpack_from(byte_order + "QQ", body)
            if update_type == _EVENT_UPDATE_NAME and event_id in self._event_index_by_id:
                event_index = self._event_index_by_id[event_id]
                self.features.event_name_by_index[event_index] = decode_c_string(body[16:])

    def _group_samples_by_event(self, batch: RecordBatch) -> Iterator[tuple[int, IntArray]]:
        """Yield each event index with the rows of its samples in `batch`."""
        rows = np.flatnonzero(batch.types == records.SAMPLE)
        if len(rows) == 0:
            return
        if len(self.attrs) == 1:
            yield 0, rows
            return
        id_index = find_id_field(self.attrs[0].leading_fields) if self.attrs else None
        if id_index is None:
            problem = f"a sample has no event id, and {len(self.attrs)} events are declared"
            raise batch.make_error(int(rows[0]), problem)
        ids = batch.gather_integers(batch.starts[rows] + HEADER_BYTES + 8 * id_index)[:, 0]
        for event_index, members in iterate_groups(self._find_event_indices(ids)):
            if event_index == _UNKNOWN_EVENT:
                self._unknown_event_sample_count += len(members)
            else:
                yield event_index, rows[members]

    def _find_event_indices(self, ids: IntArray) -> IntArray:
        """Return the event index for each of `ids`, or `_UNKNOWN_EVENT`.

        Records that perf synthesizes have id 0, and belong to the first event.
        """
        distinct_ids = np.unique(ids)
        event_indices = [
            self._event_index_by_id.get(event_id, _UNKNOWN_EVENT if event_id else 0)
            for event_id in distinct_ids.tolist()
        ]
        return np.array(event_indices, np.int64)[np.searchsorted(distinct_ids, ids)]

    def _choose_architecture(self, event_attr: EventAttr) -> Architecture | None:
        """Return the architecture of the samples of `event_attr`, if they need unwinding.

        Raise `PerfRequiredError` if their stacks cannot be decoded here.
        """
        if event_attr.has_branch_call_stack:
            raise PerfRequiredError("LBR call stacks")
        name = self.features.metadata.get("architecture")
        # If perf record was killed, the recording does not state its architecture.
        if name is None:
            architecture = guess_architecture(event_attr.user_register_mask)
        else:
            architecture = ARCHITECTURE_BY_NAME.get(name)
        if not event_attr.has_stack_copies:
            return AARCH64 if architecture is AARCH64 and has_link_register(event_attr) else None
        if architecture is None:
            raise PerfRequiredError(
                f"stack copies with {name} registers"
                if name
                else "stack copies with registers that are not those of x86-64 or AArch64"
            )
        return architecture

    def _inherit_branch_counters(self, event_index: int) -> EventAttr:
        """Return the event's attr, with branch counters if any member of its group logs them."""
        event_attr = self.attrs[event_index]
        branch_type = event_attr.branch_sample_type
        for group in self.features.event_groups:
            if event_index in group:
                for member in self.attrs[group.start : group.stop]:
                    branch_type |= member.branch_sample_type & attr.BRANCH_COUNTERS
        return event_attr._replace(branch_sample_type=branch_type)

    def _decode_samples(
        self, event_index: int, batch: RecordBatch, sequence_numbers: IntArray
    ) -> None:
        """Store a `batch` of one event's samples, or queue it if it needs unwinding."""
        event_attr = self.attrs[event_index]
        architecture = self._choose_architecture(event_attr)
        name = self.features.event_name_by_index.get(event_index, "")
        has_raw_data = event_attr.has_fields(attr.RAW)
        samples: SampleFields
        if name == OFF_CPU_EVENT and has_raw_data:
            samples = OffCpuFields(batch, event_attr)
        else:
            samples = SampleFields(batch, self._inherit_branch_counters(event_index))
        times = samples.get_field(attr.TIME) if self._has_timestamps else sequence_numbers
        if name == OFF_CPU_EVENT:
            # The placeholder timestamp, which sorts these samples last, exceeds int64.
            times = np.where(times < 0, np.iinfo(np.int64).max, times)
        elif name.startswith(SCHED_SWITCH_EVENT) and has_raw_data:
            for switches in parse_sched_switches(samples, times):
                self.sched_switch_table.extend(switches)
        if event_attr.has_stack_copies:
            self._32_bit_stack_count += samples.count_32_bit_stacks()
        if architecture:
            callchain_ids = self.unwind_queue.push(architecture, samples, times)
            self._store_samples(event_index, samples, times, callchain_ids)
        else:
            callchain_ids, deferred = intern_recorded_callchains(samples, self._callchains)
            self._store_samples(event_index, samples, times, callchain_ids, deferred)

    def _store_samples(
        self,
        event_index: int,
        samples: SampleFields,
        times: IntArray,
        callchain_ids: IntArray,
        deferred: DeferredSamples | None = None,
    ) -> None:
        """Append `samples` to their event's table, or to each member's for a group read."""
        periods = samples.get_field(attr.PERIOD, samples.attr.fixed_period or 1)
        if (periods < 0).any():
            row = int((periods < 0).argmax())
            problem = (
                f"a sample's period must be below 2**63, got {int(periods[row]) % (1 << 64):,}"
            )
            raise samples.batch.make_error(row, problem)
        in_user = samples.modes == records.MODE_USER
        columns = RawSamples(callchain_ids, samples.pids, samples.tids, times, periods, in_user)
        groups: Iterable[tuple[int, IntArray, IntArray]]
        if samples.attr.has_counter_values:
            groups = self._compute_counter_deltas(samples)
        else:
            groups = [(event_index, np.arange(len(callchain_ids)), periods)]
        for member_index, rows, weights in groups:
            table = self._sample_tables[member_index]
            if deferred is not None and len(deferred.rows):
                _, row_indices, cookie_indices = np.intersect1d(
                    rows, deferred.rows, return_indices=True
                )
                self._deferred_callchains.add_samples(
                    member_index, table.row_count + row_indices, deferred.cookies[cookie_indices]
                )
            table.extend(columns.take(rows)._replace(weight=weights))

    def _compute_counter_deltas(
        self, samples: SampleFields
    ) -> Iterator[tuple[int, IntArray, IntArray]]:
        """Yield each group member's event index, the rows where its count grew, and deltas."""
        for rows, ids, values in samples.iterate_counter_values():
            # An inherited event has a separate counter in each thread.
            tids = samples.tids[rows] if samples.attr.is_inherited else np.zeros_like(rows)
            keys = zip(ids.tolist(), tids.tolist(), strict=True)
            deltas = np.zeros(len(rows), np.int64)
            for index, (key, value) in enumerate(zip(keys, values.tolist(), strict=True)):
                deltas[index] = max(0, value - self._last_counter_values.get(key, 0)) % (1 << 63)
                self._last_counter_values[key] = value
            if len(self.attrs) > 1:
                event_indices = self._find_event_indices(ids)
            else:
                event_indices = np.zeros(len(ids), np.int64)
            event_indices[deltas == 0] = _UNKNOWN_EVENT
            for event_index, members in iterate_groups(event_indices):
                if event_index != _UNKNOWN_EVENT:
                    yield event_index, rows[members], deltas[members]

    def _decode_sideband(self, batch: RecordBatch, sequence_numbers: IntArray) -> None:
        """Decode a `batch` of sideband and context switch records."""
        pids, tids, times = self._read_trailers(batch)
        if not self._has_timestamps:
            # LOST_SAMPLES keeps its time, because time 0 identifies perf's final totals.
            times = np.where(batch.types == records.LOST_SAMPLES, times, sequence_numbers)
        is_switch = np.isin(batch.types, _SWITCH_TYPES)
        switch_out_flags = batch.misc_flags & _MISC_SWITCH_OUT
        preempt_flags = batch.misc_flags & _MISC_SWITCH_OUT_PREEMPT
        self._switch_table.extend(
            [column[is_switch] for column in (pids, tids, times, switch_out_flags, preempt_flags)]
        )
        for row in np.flatnonzero(~is_switch).tolist():
            parse_record = self.sideband.parser_by_type[int(batch.types[row])]
            try:
                parse_record(int(times[row]), int(batch.misc_flags[row]), batch.get_body(row))
            except struct.error:
                raise _make_short_record_error(batch, row) from None

    def _read_trailers(self, batch: RecordBatch) -> IntArray:
        """Return the pids, tids and times from the `sample_id` trailers in `batch`."""
        ends = batch.starts + batch.sizes
        columns = np.zeros((3, len(ends)), np.int64)
        if not self.attrs:
            return columns

        def locate_field(record_ends: IntArray, field_index: int) -> IntArray:
            offsets: IntArray = np.maximum(record_ends - 8 * (field_index + 1), 0)
            return offsets

        event_indices = np.zeros(len(ends), np.int64)
        id_index = find_id_field(self.attrs[0].trailer_fields)
        if len(self.attrs) > 1 and id_index is not None:
            ids = batch.gather_integers(locate_field(ends, id_index))[:, 0]
            event_indices = np.maximum(self._find_event_indices(ids), 0)
        for event_index, rows in iterate_groups(event_indices):
            fields = self.attrs[event_index].trailer_fields
            if attr.TID in fields:
                offsets = locate_field(ends[rows], fields.index(attr.TID))
                columns[:2, rows] = batch.gather_integers(offsets, 2, "i4").T
            if attr.TIME in fields:
                offsets = locate_field(ends[rows], fields.index(attr.TIME))
                columns[2, rows] = batch.gather_integers(offsets, 1, "i8")[:, 0]
        return columns

    def _generate_notes(self) -> Iterator[str]:
        if self._unknown_event_sample_count:
            sample_count = format_count(self._unknown_event_sample_count, "sample")
            yield f"skipped {sample_count} of events that the file does not list"
        if self._32_bit_stack_count:
            yield (
                f"{format_count(self._32_bit_stack_count, 'stack')} of 32-bit programs cannot be "
                "unwound; build them with frame pointers and use perf record -g"
            )


def _find_rows(batch: RecordBatch, types: Sequence[int]) -> IntArray:
    """Return the rows of `batch` that have one of `types`, which must not include SAMPLE."""
    # Most records are samples, and excluding them first is faster than `isin` on all rows.
    rows = np.flatnonzero(batch.types != records.SAMPLE)
    return rows[np.isin(batch.types[rows], types)]


def _make_short_record_error(batch: RecordBatch, row: int) -> records.CorruptRecordingError:
    return batch.make_error(
        row,
        f"a record of type {batch.types[row]} and {batch.sizes[row]:,} bytes "
        "is too short for its content",
    )
