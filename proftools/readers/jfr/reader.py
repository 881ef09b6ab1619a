"""Reader for JFR files, which are a sequence of independent chunks.

Only the event types that this package names are decoded. Environment variables, system
properties, command lines and the process list are not among them, so no output can contain them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proftools import limits
from proftools.arrays.types import IntArray
from proftools.model.frames import WAITING, Frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.streams import READ_BYTES
from proftools.readers.jfr.chunk import HEADER, Chunk, ChunkHeader
from proftools.readers.jfr.constants import ConstantResolver
from proftools.readers.jfr.events import (
    METRIC_UNITS,
    EventTable,
    FirstAllocationFinder,
    iterate_event_tables,
)
from proftools.readers.jfr.settings import Settings
from proftools.readers.jfr.timeline import Timeline

EARLIER_ALLOCATIONS = Frame("[before the first sample]", kind="marker")
"""The stack of bytes that a thread may have allocated before the recording began."""

_MAGIC = b"FLR\0"
_MAJOR_VERSIONS = (1, 2)
_TIME_LIMIT = 1 << 62


def read_jfr(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, with one chunk in memory at a time."""
    converter = _Converter(source, options)
    is_truncated = False
    with translate_decode_errors(source, "JFR"):
        for chunk in _iterate_chunks(source):
            if chunk is not None:
                converter.add_chunk(chunk)
            is_truncated |= chunk is None or chunk.is_truncated
        profile = converter.build()
    if not len(profile.samples):
        if is_truncated:
            raise source.make_error(
                "is truncated before its first complete sample; copy it again once the recording "
                "has ended"
            )
        raise source.make_error(
            "contains no CPU, allocation or lock samples; record for longer, with "
            "-XX:StartFlightRecording=filename=app.jfr,settings=profile"
        )
    if is_truncated:
        return profile.with_truncation(
            "the recording is truncated or unfinished, so its last samples are missing"
        )
    return profile


def _iterate_chunks(source: InputStream) -> Iterator[Chunk | None]:
    """Yield each chunk of `source`, and finally None if it ends within a header."""
    offset = 0
    while data := source.read(HEADER.size):
        if not _MAGIC.startswith(data[: len(_MAGIC)]):
            raise ValueError(f"expected {_MAGIC!r} at offset {offset}, got {bytes(data[:4])!r}")
        if len(data) < HEADER.size:
            yield None
            return
        header = ChunkHeader(*HEADER.unpack(data))
        _validate_header(header, offset)
        is_unfinished = header.state != 0 or header.checkpoint_offset == 0
        # An unfinished chunk is the last one, and its size is out of date.
        size = limits.MAX_BUFFERED_INPUT_BYTES + 1
        if not is_unfinished:
            size = min(size, header.size)
        while block := source.read(min(READ_BYTES, max(size - len(data), 0))):
            data += block
        if len(data) > limits.MAX_BUFFERED_INPUT_BYTES:
            raise source.make_error(
                f"has a chunk above the limit of {limits.MAX_BUFFERED_INPUT_BYTES >> 30} GiB; "
                "record with a smaller maxchunksize"
            )
        yield Chunk(header, bytes(data), offset, is_truncated=len(data) < size)
        offset += len(data)


def _validate_header(header: ChunkHeader, offset: int) -> None:
    location = f"of the chunk at offset {offset}"
    if header.major_version not in _MAJOR_VERSIONS:
        version = f"{header.major_version}.{header.minor_version}"
        raise ValueError(f"the version {location} must be 1.x or 2.x, got {version}")
    if header.ticks_per_second <= 0:
        raise ValueError(
            f"the tick rate {location} must be positive, got {header.ticks_per_second}"
        )
    if not 0 <= header.start_nanoseconds < _TIME_LIMIT:
        raise ValueError(f"the start time {location} is out of range: {header.start_nanoseconds}")


class _Converter:
    """The state that is kept from one chunk to the next."""

    def __init__(self, source: InputStream, options: ReadOptions) -> None:
        self._keep_lines = options.lines
        self._builder = ProfileBuilder(source, keep_times=options.times)
        self._metrics = {
            name: self._builder.add_metric(name, unit) for name, unit in METRIC_UNITS.items()
        }
        self._settings = Settings()
        self._timeline = Timeline()
        self._first_allocations = FirstAllocationFinder()
        self._lost_sample_count = 0

    def add_chunk(self, chunk: Chunk) -> None:
        """Add the samples, counters and marks of `chunk`."""
        self._settings.update(chunk)
        self._timeline.add_chunk(chunk)
        self._first_allocations.add_started_threads(chunk)
        if chunk.has_events("jdk.CPUTimeSamplesLost"):
            counts = chunk.read_columns("jdk.CPUTimeSamplesLost", ("lostSamples",))["lostSamples"]
            self._lost_sample_count += int(counts.astype(np.uint32).sum())
        resolver = ConstantResolver(chunk, self._builder, keep_lines=self._keep_lines)
        for table in iterate_event_tables(chunk, self._settings):
            nodes = self._resolve_stacks(resolver, table)
            # The constants of the last events may be in the missing part of the chunk.
            is_resolved = (nodes != ROOT_NODE) | (not chunk.is_truncated)
            if table.metric == "allocated-sampled":
                is_first = self._first_allocations.mark_first_samples(chunk, table)
                nodes[is_first] = self._builder.add_stack([EARLIER_ALLOCATIONS])
            threads = _resolve_threads(resolver, table)
            times = chunk.convert_times(table.ticks)
            samples = Samples(nodes, threads, table.weights, times, table.counts)
            order = np.argsort(times, kind="stable")
            self._metrics[table.metric].add_samples(samples.take(order[is_resolved[order]]))

    def _resolve_stacks(self, resolver: ConstantResolver, table: EventTable) -> IntArray:
        """Return the call tree node of each row of `table`."""
        keys, inverse = np.unique(table.stack_keys, return_inverse=True)
        nodes: IntArray = np.fromiter(map(resolver.get_node, keys.tolist()), np.int32)[inverse]
        parents, inverse = np.unique(nodes[table.is_waiting], return_inverse=True)
        leaves = [self._builder.add_stack([WAITING], parent) for parent in parents.tolist()]
        nodes[table.is_waiting] = np.array(leaves, np.int32)[inverse]
        return nodes

    def build(self) -> ProfileData:
        """Return the profile of all chunks."""
        profile = self._builder.build()
        metrics = list(profile.metrics)
        for index, metric in enumerate(metrics):
            if metric.unit == "bytes":
                is_exact = metric.name == "allocated-native" and self._settings.records_every_malloc
                metrics[index] = metric._replace(name="allocated", estimated=not is_exact)
                break
        return replace(
            profile,
            metrics=tuple(metrics),
            counters=self._timeline.build_counters(),
            marks=self._timeline.build_marks(),
            lost_sample_count=self._lost_sample_count,
        )


def _resolve_threads(resolver: ConstantResolver, table: EventTable) -> IntArray:
    """Return the thread index of each row of `table`."""
    thread_keys, thread_indices = np.unique(table.thread_keys, return_inverse=True)
    class_keys, class_indices = np.unique(table.class_keys, return_inverse=True)
    pairs, inverse = np.unique(
        thread_indices * len(class_keys) + class_indices, return_inverse=True
    )
    pair_threads, pair_classes = np.divmod(pairs, max(len(class_keys), 1))
    indices = map(
        resolver.intern_thread,
        thread_keys[pair_threads].tolist(),
        class_keys[pair_classes].tolist(),
        strict=True,
    )
    threads: IntArray = np.fromiter(indices, np.int32)[inverse]
    return threads
