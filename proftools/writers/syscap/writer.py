"""Writer for self-contained Sysprof captures, which need no binaries to be symbolized."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import BinaryIO

import numpy as np

from proftools import limits
from proftools.analysis.stack_paths import clear_unused_stacks
from proftools.arrays.columns import mark_run_starts, sum_by_group
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.errors import UnsupportedError
from proftools.formats import syscap, syscap_extension
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.model.units import SECONDS_PER_UNIT
from proftools.writers.common.redaction import redact_profile
from proftools.writers.syscap import records
from proftools.writers.syscap.addresses import BLOCK_STACKS, SyntheticAddressSpace

# This offset exceeds any file's size, so no tool resolves a synthetic address in the real module.
_MAPPING_FILE_OFFSET = 1 << 48
# Linux's PID_MAX_LIMIT.
_FIRST_SYNTHETIC_ID = 1 << 22
_ID_LIMIT = 1 << 31
# Counts with a common divisor of at least this are sums of periods, as in folded perf output.
_MIN_INFERRED_PERIOD = 1000
_DEFAULT_INTERVAL_NANOSECONDS = 1_000_000
_UNKNOWN_DATE = "1970-01-01T00:00:00Z"
_PPROF_ADVICE = "write pprof (.pb.gz), which stores arbitrary weights"


def write_syscap(profile: ProfileData, out: BinaryIO, *, redact: bool = True) -> list[str]:
    """Write the selected metric of `profile` to `out`, and return notes for the user.

    Symbols precede the samples, so that a truncated file keeps them. `redact=False` keeps the
    arguments, host name and home directories, as in a user's own recording.
    """
    if redact:
        profile = redact_profile(profile)
    period, repeat_counts = _compute_uniform_period(profile)
    samples = profile.samples.take(repeat_counts > 0)
    repeat_counts = repeat_counts[repeat_counts > 0]
    stacks = clear_unused_stacks(replace(profile.stacks, samples=(samples,)))
    address_space = SyntheticAddressSpace(profile.frames, stacks)
    sample_counts = sum_by_group(samples.thread, repeat_counts, len(stacks.threads))
    ids_by_thread = _assign_thread_ids(stacks.threads, sample_counts)
    pids, tids = np.zeros((2, len(stacks.threads)), np.int64)
    for thread_index, (pid, tid) in ids_by_thread.items():
        pids[thread_index], tids[thread_index] = pid, tid

    seconds_per_unit = SECONDS_PER_UNIT.get(profile.metric.unit)
    interval = _DEFAULT_INTERVAL_NANOSECONDS
    if seconds_per_unit:
        interval = round(period * seconds_per_unit * 1e9)
    record_offsets = lengths_to_offsets(repeat_counts)
    times = record_offsets[:-1] * interval if samples.time is None else samples.time
    last_times = times + (repeat_counts - 1) * interval
    start_time, end_time = _compute_time_range(profile, times, last_times)

    extension = syscap_extension.Extension(
        event=profile.metric.name,
        unit=profile.metric.unit,
        period=period,
        estimated=profile.metric.estimated,
        has_timestamps=samples.time is not None,
        has_sample_counts=profile.sample_count is not None,
        lost_sample_count=profile.lost_sample_count,
        truncated=profile.truncated,
        metadata=profile.metadata,
        functions=address_space.functions,
        frames=address_space.build_frame_columns(),
        outer_frames=address_space.outer_frames,
        threads={ids: stacks.threads[index] for index, ids in ids_by_thread.items()},
        counter_texts=[
            (counter.category, counter.name, counter.description) for counter in profile.counters
        ],
        mark_texts={
            index: (mark.group, mark.name, mark.message)
            for index, mark in enumerate(profile.marks)
            if not records.is_mark_lossless(mark)
        },
    )
    start_date = profile.metadata.get("started", _UNKNOWN_DATE)
    out.write(records.pack_file_header(start_date, start_time, end_time))
    out.writelines(
        _pack_symbols(extension, address_space, pids[samples.thread], samples.stack, start_time)
    )
    out.writelines(records.pack_counters(start_time, profile.counters))
    out.writelines(map(records.pack_mark, profile.marks))
    record_count = record_offsets[-1]
    for block_start in range(0, record_count, BLOCK_STACKS):
        record_indices = np.arange(block_start, min(block_start + BLOCK_STACKS, record_count))
        rows = np.searchsorted(record_offsets, record_indices, "right") - 1
        threads = samples.thread[rows]
        record_times = times[rows] + (record_indices - record_offsets[rows]) * interval
        callchains = address_space.gather_callchains(samples.stack[rows])
        out.write(records.pack_samples(callchains, pids[threads], tids[threads], record_times))
    if len(profile.metrics) > 1:
        return [f"a capture stores one event, so only {profile.metric.name or 'one'} was written"]
    return []


def _compute_uniform_period(profile: ProfileData) -> tuple[float, IntArray]:
    """Return the weight of one sample of `profile`, and the number of samples in each row.

    Raise UnsupportedError if no single period fits all rows, or if there are too many samples.
    """
    weights, counts = profile.samples.weight, profile.samples.count
    period: float | None = profile.metric.period
    if not weights.any():
        return period or 1, np.zeros(len(weights), np.int64)
    if counts is not None and counts.any():
        period = weights.sum().item() / int(counts.sum())
    elif not period and profile.metric.unit in (None, "samples", "calls"):
        divisor = int(np.gcd.reduce(weights)) if weights.dtype.kind == "i" else 1
        period = divisor if divisor >= _MIN_INFERRED_PERIOD else 1
    elif not period and weights.min() == weights.max():
        period = weights[0].item()
    repeat_counts = np.rint(weights / (period or 1)) if counts is None else counts
    source_name = profile.source or "the profile"
    if (
        not period
        or weights.min() < 0
        or not np.allclose(repeat_counts * period, weights, rtol=1e-9, atol=0)
    ):
        raise UnsupportedError(
            f"the weights in {source_name} are uneven (from {weights.min():g} to "
            f"{weights.max():g}), but all samples of a syscap have equal weight; {_PPROF_ADVICE}"
        )
    if repeat_counts.sum() > max(limits.MAX_SYSCAP_GENERATED_SAMPLES, len(repeat_counts)):
        raise UnsupportedError(
            f"{source_name} would require {repeat_counts.sum():,.0f} samples as a syscap, which "
            f"exceeds the limit of {limits.MAX_SYSCAP_GENERATED_SAMPLES:,}; {_PPROF_ADVICE}"
        )
    if period == int(period):
        period = int(period)
    return period, repeat_counts.astype(np.int64)


def _assign_thread_ids(
    threads: Sequence[Thread], sample_counts: IntArray
) -> dict[int, tuple[int, int]]:
    """Return a distinct (pid, tid) by index for the `threads` with non-zero `sample_counts`.

    The result is in descending order of sample count. A thread without ids gets synthetic ones,
    and so does each additional name of a renamed thread.
    """
    real_ids = {number for thread in threads for number in (thread.pid, thread.tid)}
    synthetic_ids = (number for number in count(_FIRST_SYNTHETIC_ID) if number not in real_ids)
    pid_by_name: dict[str | None, int] = {}
    thread_by_ids: dict[tuple[int, int], int] = {}
    thread_order = np.argsort(-sample_counts, kind="stable")
    for index in thread_order[: np.count_nonzero(sample_counts)].tolist():
        thread = threads[index]
        pid, tid = _discard_invalid_id(thread.pid), _discard_invalid_id(thread.tid)
        if pid is None:
            name = thread.process or thread.name
            pid = pid_by_name.setdefault(name, next(synthetic_ids) if tid is None else tid)
        if not tid:
            tid = pid
        if (pid, tid) in thread_by_ids:
            tid = next(synthetic_ids)
        thread_by_ids[pid, tid] = index
    return {index: ids for ids, index in thread_by_ids.items()}


def _discard_invalid_id(number: int | None) -> int | None:
    """Return `number` if it fits the pid and tid fields of a record, and otherwise None."""
    return number if number is not None and 0 <= number < _ID_LIMIT else None


def _compute_time_range(
    profile: ProfileData, first_times: IntArray, last_times: IntArray
) -> tuple[int, int]:
    """Return the range of `first_times`, `last_times`, and the counters and marks of `profile`."""
    times = []
    if len(first_times):
        times += [first_times.min(), last_times.max()]
    for counter in profile.counters:
        if len(counter.times):
            times += [min(counter.times), max(counter.times)]
    for mark in profile.marks:
        times += [mark.start, mark.start + mark.duration]
    return int(min(times, default=0)), int(max(times, default=0))


def _pack_symbols(
    extension: syscap_extension.Extension,
    address_space: SyntheticAddressSpace,
    pids: IntArray,
    stack_ids: IntArray,
    time: int,
) -> Iterator[bytes]:
    """Yield the records at `time` for `extension`, the symbol table, processes and mappings.

    `pids` and `stack_ids` have one entry per sample.
    """
    keys = np.sort(pids << 32 | stack_ids)
    pids, stack_ids = np.divmod(keys[mark_run_starts(keys)], 1 << 32)
    process_offsets = [*np.flatnonzero(np.diff(pids, prepend=-1)).tolist(), len(pids)]
    functions_by_pid = {
        int(pids[start]): address_space.find_used_functions(stack_ids[start:end])
        for start, end in pairwise(process_offsets)
    }
    extension_data = syscap_extension.encode_extension(extension)
    yield from records.pack_embedded_file(time, syscap_extension.EXTENSION_FILE, extension_data)
    symbol_table = address_space.build_symbol_table(functions_by_pid)
    yield from records.pack_embedded_file(time, syscap.SYMBOLS_FILE, symbol_table)
    process_names: dict[int, str] = {}
    for (pid, _), thread in extension.threads.items():
        process_names.setdefault(pid, thread.process or thread.name or "process")
    for pid, name in sorted(process_names.items()):
        yield records.pack_process(time, pid, name)
        for start, end, path in address_space.iterate_mappings(functions_by_pid[pid]):
            yield records.pack_mapping(time, pid, start, end, _MAPPING_FILE_OFFSET, path)
