"""Parsing of a batch of SAMPLE records of one event into columns."""

from collections.abc import Iterator

import numpy as np

from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.perf import attr
from proftools.perf.attr import EventAttr
from proftools.perf.records import HEADER_BYTES, MAX_RECORD_BYTES, MODE_MASK, RecordBatch
from proftools.symbols.unwind.architectures import Architecture

_REGS_ABI_NONE, _REGS_ABI_64 = 0, 2
_BRANCH_ENTRY_BYTES = 24
# The flags exclude_callchain_user and defer_callchain.
_NO_USER_CALLCHAIN_FLAGS = 1 << 22 | 1 << 38

AARCH64_LINK_REGISTER_MASK = 1 << 30
"""The bit of `sample_regs_user` that `perf record -g` sets on AArch64."""


def has_link_register(event_attr: EventAttr) -> bool:
    """Return whether samples have a user callchain and register 30, the AArch64 link register."""
    return (
        event_attr.has_fields(attr.CALLCHAIN | attr.REGS_USER)
        and bool(event_attr.user_register_mask & AARCH64_LINK_REGISTER_MASK)
        and not event_attr.flags & _NO_USER_CALLCHAIN_FLAGS
    )


class SampleFields:
    """Locates the fields of each sample in order, and checks each length against its record."""

    def __init__(self, batch: RecordBatch, event_attr: EventAttr) -> None:
        self.batch, self.attr = batch, event_attr
        self.modes = batch.misc_flags & MODE_MASK
        self._cursors = batch.starts + HEADER_BYTES
        self._record_ends = batch.starts + batch.sizes
        fields = event_attr.leading_fields
        starts = self._skip_field(8 * len(fields), "fixed fields")
        columns = batch.gather_integers(starts, len(fields)).T
        self._column_by_field: dict[int, IntArray] = dict(zip(fields, columns, strict=True))
        if event_attr.has_fields(attr.TID):
            tid_offsets = starts + 8 * fields.index(attr.TID)
            self.pids, self.tids = batch.gather_integers(tid_offsets, 2, "i4").T
        else:
            self.pids = self.tids = self._fill_column(-1)
        if event_attr.has_fields(attr.READ):
            self._locate_counter_values()
        self.callchain_starts = self.callchain_ends = self._cursors
        if event_attr.has_fields(attr.CALLCHAIN):
            depths = self._read_length("callchain")
            self.callchain_starts = self._skip_field(8 * depths, "callchain")
            self.callchain_ends = self._cursors
        if event_attr.has_stack_copies or has_link_register(event_attr):
            self._locate_stack_copies()

    def get_field(self, field: int, default: int = 0) -> IntArray:
        """Return the leading `field` of each sample as int64, or `default` if it is absent."""
        if field in self._column_by_field:
            return self._column_by_field[field].view(np.int64)
        return self._fill_column(default)

    def _fill_column(self, value: int) -> IntArray:
        return np.full(len(self.batch.starts), value, np.int64)

    def _skip_field(self, sizes: IntArray | int, field_name: str) -> IntArray:
        """Advance the cursors by `sizes` bytes, and return their previous values."""
        starts, self._cursors = self._cursors, self._cursors + sizes
        is_overrun = self._cursors > self._record_ends
        if is_overrun.any():
            row = int(is_overrun.argmax())
            problem = (
                f"a sample of {self.batch.sizes[row]:,} bytes is too short for its {field_name}"
            )
            raise self.batch.make_error(row, problem)
        return starts

    def _read_length(
        self, field_name: str, type_code: str = "u8", is_present: IntArray | None = None
    ) -> IntArray:
        """Read a length from each sample, or only from those in the mask `is_present`.

        The result is clamped to `MAX_RECORD_BYTES`, so that multiplying it cannot overflow
        and an excessive length still fails the bounds check.
        """
        size = np.dtype(type_code).itemsize
        sizes = size if is_present is None else np.where(is_present, size, 0)
        values = self.batch.gather_integers(self._skip_field(sizes, field_name), 1, type_code)
        lengths: IntArray = np.minimum(values[:, 0], MAX_RECORD_BYTES).astype(np.int64)
        if is_present is not None:
            lengths[~is_present] = 0
        return lengths

    def _locate_counter_values(self) -> None:
        # single event: value, [enabled], [running], [id], [lost]
        # group:        member count, [enabled], [running], then for each: value, [id], [lost]
        read_format = self.attr.read_format
        time_count = (read_format & (attr.READ_TIME_ENABLED | attr.READ_TIME_RUNNING)).bit_count()
        self._fields_per_member = 1 + (read_format & (attr.READ_ID | attr.READ_LOST)).bit_count()
        self._id_index = 1
        if read_format & attr.READ_GROUP:
            self._member_counts = self._read_length("counter values")
            self._skip_field(8 * time_count, "counter values")
        else:
            self._member_counts = self._fill_column(1)
            self._fields_per_member += time_count
            self._id_index += time_count
        sizes = 8 * self._fields_per_member * self._member_counts
        self._counter_starts = self._skip_field(sizes, "counter values")

    def iterate_counter_values(self) -> Iterator[tuple[IntArray, IntArray, IntArray]]:
        """Yield, for each group member, the rows that have it, its ids and cumulative counts."""
        for member_index in range(int(self._member_counts.max())):
            rows = np.flatnonzero(self._member_counts > member_index)
            starts = self._counter_starts[rows] + 8 * self._fields_per_member * member_index
            values = self.batch.gather_integers(starts, self._fields_per_member)
            yield rows, values[:, self._id_index], values[:, 0]

    def _locate_stack_copies(self) -> None:
        """Skip the RAW and BRANCH_STACK fields, and locate REGS_USER and STACK_USER."""
        if self.attr.has_fields(attr.RAW):
            self._skip_field(self._read_length("raw data", "u4"), "raw data")
        if self.attr.has_fields(attr.BRANCH_STACK):
            entry_bytes = _BRANCH_ENTRY_BYTES
            if self.attr.branch_sample_type & attr.BRANCH_COUNTERS:
                # One u64 of counters for each branch follows the entries.
                entry_bytes += 8
            sizes = entry_bytes * self._read_length("branch stack")
            if self.attr.branch_sample_type & attr.BRANCH_HARDWARE_INDEX:
                sizes += 8
            self._skip_field(sizes, "branch stack")
        self._abis = self._read_length("registers")
        register_bytes = 8 * self.attr.user_register_mask.bit_count()
        sizes = np.where(self._abis == _REGS_ABI_NONE, 0, register_bytes)
        self._register_starts = self._skip_field(sizes, "registers")
        if not self.attr.has_stack_copies:
            self.stack_starts = self.stack_sizes = self._fill_column(0)
            return
        capacities = self._read_length("stack copy")
        self.stack_starts = self._skip_field(capacities, "stack copy")
        used_sizes = self._read_length("stack copy", is_present=capacities > 0)
        self.stack_sizes = np.minimum(used_sizes, capacities)

    def count_32_bit_stacks(self) -> int:
        """Return the number of stack copies that come from 32-bit processes."""
        return int(np.count_nonzero((self._abis != _REGS_ABI_NONE) & (self._abis != _REGS_ABI_64)))

    def read_registers(self, architecture: Architecture) -> tuple[IntArray, BoolArray]:
        """Return int64 registers by sample and DWARF number, and a mask of the recorded ones."""
        mask, numbers = self.attr.user_register_mask, architecture.perf_register_numbers
        columns = [(mask % (1 << number)).bit_count() for number in numbers]
        values = self.batch.gather_integers(self._register_starts, mask.bit_count() + 1, "i8")
        is_usable = np.repeat((self._abis == _REGS_ABI_64)[:, None], len(numbers), axis=1)
        # Only the instruction pointer of a 32-bit process is usable.
        is_usable[:, architecture.instruction_pointer] = self._abis != _REGS_ABI_NONE
        return values[:, columns], is_usable & [bool(mask >> number & 1) for number in numbers]

    def read_callchains(self) -> RaggedArray:
        """Return the callchain that the kernel recorded for each sample, as uint64 addresses."""
        depths = (self.callchain_ends - self.callchain_starts) // 8
        word_indices = concatenate_ranges(np.zeros_like(depths), depths)
        offsets = np.repeat(self.callchain_starts, depths) + 8 * word_indices
        return RaggedArray(self.batch.gather_integers(offsets)[:, 0], lengths_to_offsets(depths))
