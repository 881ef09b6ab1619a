"""Reading of Sysprof captures: from version 3.20 on, in either byte order, or by proftools."""

from dataclasses import replace
from functools import partial

import numpy as np

from proftools.arrays.columns import make_constant_array
from proftools.model.memory import UNIT_BY_MEMORY_EVENT
from proftools.model.profile import Counter, Metric, ProfileData
from proftools.model.stacks import Samples
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.syscap.allocations import build_memory_events
from proftools.readers.syscap.decoder import DecodedCapture
from proftools.readers.syscap.extension import (
    get_ignored_option_notes,
    read_extension,
    restore_profile,
    symbolize_from_extension,
)
from proftools.readers.syscap.processes import ProcessHistory
from proftools.readers.syscap.stacks import build_stacks
from proftools.readers.syscap.symbolize import CaptureSymbolizer


def read_syscap(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the capture in `source`, and symbolize it according to `options`."""
    capture = DecodedCapture(source)
    extension, notes = read_extension(capture.files)
    if extension:
        # The extension's addresses are the same in every process, so all rows share one view.
        capture.mappings.clear()
        processes = ProcessHistory(capture)
        notes += get_ignored_option_notes(extension, options)
        frames, stacks, stack_by_row = build_stacks(
            capture,
            np.zeros_like(processes.view_by_row),
            partial(symbolize_from_extension, extension, options),
        )
    else:
        processes = ProcessHistory(capture)
        symbolizer = CaptureSymbolizer(capture, processes, options)
        frames, stacks, stack_by_row = build_stacks(
            capture, processes.view_by_row, symbolizer.symbolize_locations
        )
        notes += symbolizer.notes

    ones = make_constant_array(1, len(stack_by_row))
    rows = Samples(stack_by_row, processes.thread_by_row, ones, capture.rows.time, ones)
    samples_by_event = {"samples": rows}
    counters = capture.counters.build_counters()
    if len(capture.allocation_sizes):
        samples_by_event, heap_counter = build_memory_events(capture, rows)
        counters.append(heap_counter)
        if capture.sample_count or extension:
            cpu_samples = rows.take(np.arange(capture.sample_count))
            samples_by_event = {"samples": cpu_samples} | samples_by_event
    if len(capture.allocation_sizes) and any(frame.name == "calloc" for frame in frames):
        notes.append("Sysprof records calloc(n, size) as size bytes, so those values are too low")
    profile = ProfileData(
        frames,
        tuple(
            Metric(event, UNIT_BY_MEMORY_EVENT.get(event, "samples"), samples.total)
            for event, samples in samples_by_event.items()
        ),
        replace(stacks, threads=processes.threads, samples=tuple(samples_by_event.values())),
        notes=tuple(notes),
        lost_sample_count=_count_lost_samples(counters, capture.logged_lost_count),
        metadata=capture.metadata,
        counters=tuple(counter for counter in counters if counter.times or extension),
        marks=tuple(capture.marks),
        has_optional_inlining=options.optional_inline and options.inline is None and not extension,
    )
    if (offset := capture.reader.truncation_offset) is not None:
        profile = profile.with_truncation(
            f"the capture is truncated at byte {offset}; showing the samples that it contains"
        )
    return restore_profile(profile, extension) if extension else profile


def _count_lost_samples(counters: list[Counter], logged_count: int) -> int:
    """Return the lost sample count from `counters`, or `logged_count` if that is larger.

    Sysprof's sampler both logs each loss and keeps a counter. Its live unwinder only logs.
    """
    counts = [
        max(counter.values, default=0)
        for counter in counters
        if (counter.category, counter.name) == ("Sampler", "Lost Samples")
    ]
    return max(logged_count, sum(count for count in counts if isinstance(count, int) and count > 0))
