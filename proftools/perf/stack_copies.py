"""Unwinding of the stack copies in samples, and the notes about stacks that lack their root."""

from collections import deque
from typing import NamedTuple

import numpy as np

from proftools.arrays.growable import GrowableArray
from proftools.arrays.ragged import RaggedArray, concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, ByteArray, IntArray
from proftools.model.frames import TRUNCATED_ROOT
from proftools.perf.callchains import CallchainTable
from proftools.perf.records import MODE_USER
from proftools.perf.sample_fields import AARCH64_LINK_REGISTER_MASK, SampleFields
from proftools.symbols.address_space.callchains import USER
from proftools.symbols.address_space.mappings import AddressSpace, ProcessMaps
from proftools.symbols.unwind.architectures import AARCH64, X86_64, Architecture
from proftools.symbols.unwind.frames import WORD_BYTES, StackCopies
from proftools.symbols.unwind.unwinder import Unwinder

MAX_STACK_SYSCTL = "kernel.perf_event_max_stack"
"""The sysctl that limits the depth of the kernel's callchains."""

_MIN_REPORTED_PERCENT = 1
# Larger batches are faster. Their size grows with the input, so a small one needs little memory.
_MIN_BATCH_BYTES, _MAX_BATCH_BYTES = 8 << 20, 48 << 20
_INPUT_BYTES_PER_BATCH_BYTE = 8
_BATCH_SAMPLE_COUNT = 8192
_MAX_QUEUED_BYTES = 100 << 20
_DELAY_ROUNDS = 2

# perf also records the segment registers and the flags on x86-64, and the SVE vector length.
_X86_64_REGISTER_MASK = 0xFF0FFF
_AARCH64_VECTOR_LENGTH_MASK = 1 << 46


def guess_architecture(register_mask: int) -> Architecture | None:
    """Return the architecture on which perf records the registers in `register_mask`."""
    if not register_mask & ~_X86_64_REGISTER_MASK:
        return X86_64
    general_mask = register_mask & ~_AARCH64_VECTOR_LENGTH_MASK
    if general_mask in (AARCH64.perf_register_mask, AARCH64_LINK_REGISTER_MASK):
        return AARCH64
    return None


class _SampleColumns(NamedTuple):
    """What unwinding needs to know about each sample, apart from its stack."""

    pids: IntArray
    times: IntArray
    is_user_mode: BoolArray
    registers: IntArray
    is_known: BoolArray
    stack_starts: IntArray
    stack_sizes: IntArray
    """-1 if the sample has no stack copy, but a callchain that follows the frame pointers."""
    callchain_lengths: IntArray
    callchain_values: IntArray
    """The concatenated callchains that the kernel recorded."""


class _PendingBatch:
    """Samples whose stacks are in `data`: their record buffer, or a buffer of copies."""

    def __init__(self, architecture: Architecture, data: ByteArray, *, has_copies: bool) -> None:
        self.architecture = architecture
        self.parts: list[_SampleColumns] = []
        self.data, self.has_copies = data, has_copies
        self.used_bytes = 0 if has_copies else len(data)
        self.sample_count = self.ready_round = 0

    def has_capacity(self, byte_count: int, max_sample_count: int) -> bool:
        """Return whether more samples, with `byte_count` bytes of stacks, can be added."""
        has_space = self.used_bytes + byte_count <= len(self.data) - WORD_BYTES
        return self.has_copies and has_space and self.sample_count < max_sample_count

    def add_stacks(self, samples: SampleFields) -> IntArray:
        """Return the offset in `data` of the stack of each of `samples`, copying it if needed."""
        starts, sizes = samples.stack_starts, samples.stack_sizes
        if self.has_copies:
            source, target, offset = samples.batch.buffer.data, self.data.data, self.used_bytes
            for start, size in zip(
                starts[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True
            ):
                target[offset : offset + size] = source[start : start + size]
                offset += size
            starts = self.used_bytes + lengths_to_offsets(sizes)[:-1]
            self.used_bytes = offset
        return starts


class UnwindQueue:
    """Collects samples in large batches, and adds their complete callchains to `table`.

    A batch waits until every earlier mapping record has arrived. perf drains the per-CPU ring
    buffers in turn, so that is only certain two rounds later. `expected_bytes` is the size of the
    input, or 0 if it is unknown.
    """

    def __init__(self, unwinder: Unwinder, table: CallchainTable, expected_bytes: int) -> None:
        self.round_count, self._expected_bytes = 0, expected_bytes
        self.batch_sample_count = _BATCH_SAMPLE_COUNT
        """A batch is full at this many samples. A lower value gives shorter pauses."""
        self._unwinder, self._table = unwinder, table
        self._batches: deque[_PendingBatch] = deque()
        self._sample_count = self._input_bytes = 0
        self._spare_buffer: ByteArray | None = None
        self._callchain_ids = GrowableArray(np.int32)

    @property
    def batch_bytes(self) -> int:
        """The number of stack bytes in a full batch."""
        input_bytes = max(self._input_bytes, self._expected_bytes)
        size = min(input_bytes // _INPUT_BYTES_PER_BATCH_BYTE, _MAX_BATCH_BYTES)
        return max(size - size % _MIN_BATCH_BYTES, _MIN_BATCH_BYTES)

    def push(self, architecture: Architecture, samples: SampleFields, times: IntArray) -> IntArray:
        """Queue `samples`, which were read in the current round.

        Return negative placeholders for their callchain ids, which `replace_placeholders` resolves.
        """
        byte_count = int(samples.stack_sizes.sum())
        batch = self._choose_batch(architecture, samples, byte_count)
        callchains = samples.read_callchains()
        batch.parts.append(
            _SampleColumns(
                samples.pids,
                times,
                samples.modes == MODE_USER,
                *samples.read_registers(architecture),
                batch.add_stacks(samples),
                np.where(samples.attr.has_stack_copies, samples.stack_sizes, -1),
                callchains.lengths,
                callchains.values,
            )
        )
        self._input_bytes += byte_count
        batch.sample_count += len(times)
        batch.ready_round = self.round_count + _DELAY_ROUNDS
        self._sample_count += len(times)
        return ~np.arange(self._sample_count - len(times), self._sample_count)

    def unwind_ready(self, process_maps: ProcessMaps, round_count: int) -> None:
        """Unwind the full batches that are ready after `round_count` rounds.

        Further batches are unwound early while the queue exceeds its memory limit.
        """
        batches = self._batches
        while len(batches) > 1 and (
            batches[0].ready_round <= round_count
            or sum(batch.used_bytes for batch in batches) > _MAX_QUEUED_BYTES
        ):
            self._unwind_batch(batches.popleft(), process_maps)

    def unwind_all(self, process_maps: ProcessMaps) -> None:
        """Unwind all queued samples."""
        while self._batches:
            self._unwind_batch(self._batches.popleft(), process_maps)
        self._spare_buffer = None

    def replace_placeholders(self, callchain_ids: IntArray) -> None:
        """Replace the placeholders in `callchain_ids` in place, after `unwind_all`."""
        if self._sample_count:
            rows = np.flatnonzero(callchain_ids < 0)
            callchain_ids[rows] = self._callchain_ids.finish()[~callchain_ids[rows]]

    def _choose_batch(
        self, architecture: Architecture, samples: SampleFields, byte_count: int
    ) -> _PendingBatch:
        """Return the queued batch for `samples`, whose stacks have `byte_count` bytes."""
        batches = self._batches
        if 2 * samples.batch.sizes.sum() >= self.batch_bytes:
            # These samples are enough for a batch, so their stacks can stay in their records.
            batches.append(_PendingBatch(architecture, samples.batch.buffer, has_copies=False))
        elif not (
            batches
            and batches[-1].architecture == architecture
            and batches[-1].has_capacity(byte_count, self.batch_sample_count)
        ):
            batches.append(_PendingBatch(architecture, self._allocate_buffer(), has_copies=True))
        return batches[-1]

    def _allocate_buffer(self) -> ByteArray:
        """Return a buffer for the next batch. Reusing the previous one avoids page faults."""
        size = self.batch_bytes + WORD_BYTES
        buffer, self._spare_buffer = self._spare_buffer, None
        if buffer is not None and len(buffer) >= size:
            return buffer
        return np.empty(size, np.uint8)

    def _unwind_batch(self, batch: _PendingBatch, process_maps: ProcessMaps) -> None:
        samples = _SampleColumns(*map(np.concatenate, zip(*batch.parts, strict=True)))
        space_ids = process_maps.find_space_ids(samples.pids, samples.times, samples.is_user_mode)
        distinct_ids, inverse = np.unique(space_ids, return_inverse=True)
        spaces = np.fromiter(map(process_maps.get_space, distinct_ids.tolist()), object)[inverse]
        callchains = RaggedArray(
            samples.callchain_values, lengths_to_offsets(samples.callchain_lengths)
        )
        if (samples.stack_sizes < 0).any():
            callchains = self._insert_leaf_callers(batch, samples, spaces, callchains)
        callchains = self._append_user_frames(batch, samples, spaces, callchains)
        self._callchain_ids.extend(self._table.add_rows(callchains))
        if batch.has_copies:
            self._spare_buffer = batch.data

    def _append_user_frames(
        self, batch: _PendingBatch, samples: _SampleColumns, spaces: IntArray, kernel: RaggedArray
    ) -> RaggedArray:
        """Return the `kernel` callchain of each of `samples`, then its unwound user frames."""
        sizes = np.maximum(samples.stack_sizes, 0)
        # During an exec or an exit, the registers refer to a stack that is already unmapped.
        is_usable = (sizes > 0) | samples.is_user_mode | (kernel.lengths == 0)
        # A kernel thread has no user registers.
        rows = np.flatnonzero(is_usable & samples.is_known.any(axis=1) & (samples.stack_sizes >= 0))
        copies = StackCopies(
            batch.architecture,
            samples.registers[rows],
            samples.is_known[rows],
            batch.data,
            samples.stack_starts[rows],
            sizes[rows],
        )
        user = self._unwinder.unwind(spaces[rows].tolist(), copies)
        lengths = kernel.lengths
        lengths[rows] += 1 + user.lengths
        offsets = lengths_to_offsets(lengths)
        values = np.full(offsets[-1], USER, np.uint64)
        values[concatenate_ranges(offsets[:-1], kernel.lengths)] = kernel.values
        values[concatenate_ranges(offsets[rows + 1] - user.lengths, user.lengths)] = user.values
        return RaggedArray(values, offsets)

    def _insert_leaf_callers(
        self, batch: _PendingBatch, samples: _SampleColumns, spaces: IntArray, recorded: RaggedArray
    ) -> RaggedArray:
        """Insert the link register after each user leaf of `recorded` that has no frame record."""
        link_register = batch.architecture.link_register
        values, offsets = recorded
        markers = np.flatnonzero(values == np.uint64(USER))
        rows, first = np.unique(np.searchsorted(offsets, markers, "right") - 1, return_index=True)
        leaves = markers[first] + 1
        is_usable = (leaves < offsets[rows + 1]) & samples.is_known[rows, link_register]
        is_usable &= samples.stack_sizes[rows] < 0
        rows, leaves = rows[is_usable], leaves[is_usable]
        leaf_spaces: list[AddressSpace] = spaces[rows].tolist()
        callers = self._unwinder.find_leaf_callers(
            batch.architecture,
            leaf_spaces,
            values[leaves].view(np.int64),
            samples.registers[rows, link_register],
        ).view(np.uint64)
        # Some compilers describe a prologue only at its end, after the frame record exists.
        is_listed = (leaves + 1 < offsets[rows + 1]) & (
            values.take(leaves + 1, mode="clip") == callers
        )
        is_missing = (callers != 0) & ~is_listed
        lengths = recorded.lengths
        lengths[rows[is_missing]] += 1
        values = np.insert(values, leaves[is_missing] + 1, callers[is_missing])
        return RaggedArray(values, lengths_to_offsets(lengths))


def build_truncation_notes(percent: float, advice: str) -> list[str]:
    """Return a note with `advice` if unwinding failed for a notable `percent` of the stacks."""
    return _build_notes(
        percent,
        f"could not be unwound to their root and start with {TRUNCATED_ROOT.name}; {advice}",
    )


def build_depth_limit_notes(percent: float, limit: int) -> list[str]:
    """Return a note if a notable `percent` of the stacks reach the kernel's depth `limit`."""
    return _build_notes(
        percent,
        f"reach the limit of {limit} frames and have lost their outermost callers; "
        f"raise {MAX_STACK_SYSCTL} to keep them",
    )


def _build_notes(percent: float, problem: str) -> list[str]:
    if percent >= _MIN_REPORTED_PERCENT:
        return [f"{percent:.0f}% of the stacks {problem}"]
    return []
