"""The top level of the processed format: metadata, threads and their samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from proftools.analysis.stack_paths import find_used_frames
from proftools.arrays.columns import iterate_groups
from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.formats.extension import EXTENSION_KEY, get_estimate_comment
from proftools.formats.firefox import FirefoxExtension
from proftools.formats.stored_tables import encode_frames, encode_metrics, encode_threads
from proftools.formats.typed_json import encode_json
from proftools.model.frames import NO_FRAMES
from proftools.model.profile import Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.model.units import SECONDS_PER_UNIT
from proftools.writers.common.redaction import redact_profile
from proftools.writers.firefox.tables import (
    FRAME_CATEGORIES,
    Table,
    build_frame_tables,
    build_stack_table,
    make_table,
)
from proftools.writers.firefox.timeline import (
    MARKER_SCHEMA,
    NANOSECONDS_PER_MILLISECOND,
    build_counter,
    build_marker_table,
)

# The viewer upgrades older versions. This is the first in which counters define their display.
_PROCESSED_VERSION = 63
_GECKO_VERSION = 34


def write_firefox(profile: ProfileData, out: BinaryIO) -> list[str]:
    """Write the selected metric of `profile` to `out`, and return notes for the user.

    Threads are in descending order of total weight. The first has the marks and the counters.
    """
    profile = redact_profile(profile)
    stacks, samples, metric = profile.stacks, profile.samples, profile.metric
    has_times = samples.time is not None
    marks = profile.marks if has_times else ()
    counters = [counter for counter in profile.counters if has_times and len(counter.times)]
    times = _make_artificial_times(samples, metric) if samples.time is None else samples.time
    start_time, end_time = _find_time_range(times, marks, counters)
    samples = replace(samples, time=times - start_time)

    frame_ids, index_by_frame = find_used_frames(stacks, samples.stack)
    frames = [*(profile.frames[frame_id] for frame_id in frame_ids), NO_FRAMES]
    strings: Interner[str] = Interner()
    stack_table, row_by_stack = build_stack_table(
        stacks, np.unique(samples.stack), index_by_frame, len(frames) - 1
    )
    samples = replace(samples, stack=row_by_stack[samples.stack])
    shared = {"stackTable": stack_table, **build_frame_tables(frames, strings)}
    categories = Interner({name: i for i, (name, _) in enumerate(FRAME_CATEGORIES.values())})
    marker_tables = [
        build_marker_table(thread_marks, start_time, strings, categories)
        for thread_marks in (marks, ())
    ]

    groups = sorted(iterate_groups(samples.thread), key=lambda g: -samples.weight[g[1]].sum())
    threads = [stacks.threads[thread_id] for thread_id, _ in groups]
    meta = _build_meta(profile, samples, list(categories))
    meta["profilingStartTime"] = 0
    meta["profilingEndTime"] = (end_time - start_time) / NANOSECONDS_PER_MILLISECOND + meta[
        "interval"
    ]
    meta[EXTENSION_KEY] = FirefoxExtension(
        encode_metrics([metric]),
        encode_frames(frames),
        encode_threads(threads),
        has_times,
        profile.lost_sample_count,
        profile.truncated,
    )
    pid = str(threads[0].pid or 0) if threads else "0"
    document = {
        "meta": meta,
        "libs": [],
        "shared": {**shared, "stringArray": list(strings)},
        "counters": [build_counter(counter, start_time, pid) for counter in counters],
    }
    # Threads are written one at a time, as the last key of the document.
    out.write(encode_json(document).removesuffix(b"}") + b',"threads":[')
    used_tids: set[int | str] = set()
    for index, (thread, (_, rows)) in enumerate(zip(threads, groups, strict=True)):
        entry = _build_thread(thread, index, used_tids)
        entry["samples"] = _build_sample_table(samples.take(rows), metric)
        entry["markers"] = marker_tables[min(index, 1)]
        out.write((b",\n" if index else b"\n") + encode_json(entry))
    out.write(b"]}\n")
    if profile.baseline_index is None:
        return []
    return [
        "the Firefox Profiler cannot store a baseline, so it was omitted; write pprof to keep it"
    ]


def _find_time_range(
    times: IntArray, marks: Sequence[Mark], counters: Sequence[Counter]
) -> tuple[int, int]:
    """Return the first and the last nanosecond of the sample `times`, `marks` and `counters`."""
    bounds = [int(times.min()), int(times.max())] if len(times) else []
    for mark in marks:
        bounds += (mark.start, mark.start + mark.duration)
    for counter in counters:
        bounds += (min(counter.times), max(counter.times))
    return min(bounds, default=0), max(bounds, default=0)


def _make_artificial_times(samples: Samples, metric: Metric) -> IntArray:
    """Return nanoseconds that put `samples` in sequence, each as wide as its weight in `metric`."""
    ends = np.cumsum(samples.weight, dtype=np.float64)
    total = float(ends[-1]) if len(ends) else 0.0
    # A weight that is not a time gets a millisecond per sample on average.
    seconds = len(samples) / 1000
    if metric.unit in SECONDS_PER_UNIT:
        seconds = min(total * SECONDS_PER_UNIT[metric.unit], 1e9)
    times: IntArray = np.rint((ends - samples.weight) / (total or 1) * seconds * 1e9).astype(
        np.int64
    )
    return times


def _build_meta(profile: ProfileData, samples: Samples, category_names: list[str]) -> Table:
    """Return `meta` for `profile`, whose `samples` have times."""
    assert samples.time is not None
    metric = profile.metric
    product = " ".join(filter(None, (profile.metadata.get("program"), metric.name))) or "profile"
    if metric.estimated:
        product += f" ({get_estimate_comment(metric)})"
    order = np.lexsort((samples.time, samples.thread))
    gaps = np.diff(samples.time[order])[np.diff(samples.thread[order]) == 0]
    gaps = gaps[gaps > 0]
    colors = dict(FRAME_CATEGORIES.values())
    return {
        "preprocessedProfileVersion": _PROCESSED_VERSION,
        "version": _GECKO_VERSION,
        "product": product,
        "importedFrom": "proftools",
        "interval": float(np.median(gaps)) / NANOSECONDS_PER_MILLISECOND if len(gaps) else 1,
        "startTime": 0,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": True,
        "usesOnlyOneStackType": True,
        "sourceCodeIsNotOnSearchfox": True,
        "categories": [
            {"name": name, "color": colors.get(name, "purple"), "subcategories": ["Other"]}
            for name in category_names
        ],
        "markerSchema": [dict(MARKER_SCHEMA)],
    }


def _build_thread(thread: Thread, index: int, used_tids: set[int | str]) -> Table:
    """Return the properties of `thread`, at `index`, and add its tid to `used_tids`."""
    # The viewer requires unique ids, but a thread that was renamed occurs twice.
    tid = index if thread.tid is None else thread.tid
    unique_tid = f"{tid}.{index}" if tid in used_tids else tid
    used_tids.add(unique_tid)
    return {
        "name": thread.name or f"Thread {tid}",
        "processName": thread.process or "",
        "pid": str(thread.pid or 0),
        "tid": unique_tid,
        "isMainThread": index == 0 or (thread.pid is not None and thread.pid == unique_tid),
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": None,
        "registerTime": 0,
        "unregisterTime": None,
        "pausedRanges": [],
    }


def _build_sample_table(samples: Samples, metric: Metric) -> Table:
    """Return the table of one thread's `samples`, which have weights in the unit of `metric`."""
    assert samples.time is not None
    order = np.argsort(samples.time, kind="stable")
    weights, weight_type = samples.weight[order], "bytes" if metric.unit == "bytes" else "samples"
    if metric.unit in SECONDS_PER_UNIT:
        nanoseconds_per_unit = float(round(SECONDS_PER_UNIT[metric.unit] * 1e9))
        weights = weights * nanoseconds_per_unit / NANOSECONDS_PER_MILLISECOND
        weight_type = "tracing-ms"
    table = make_table(
        len(samples),
        stack=samples.stack[order].tolist(),
        time=(samples.time[order] / NANOSECONDS_PER_MILLISECOND).tolist(),
        weight=weights.tolist(),
    )
    return {**table, "weightType": weight_type}
