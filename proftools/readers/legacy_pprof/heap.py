"""Readers for heap dumps, which state live objects and bytes, then [all objects and bytes].

jemalloc, in which `t*` is the sum of the lines of the threads:

    heap_v2/524288
    @ 0x7fc970422045 0x557bdc6971ae
      t*: 11: 621487 [11: 621487]

gperftools:

    heap profile:     40:  2000000 [   441: 45000000] @ heapprofile
        40:  2000000 [    40:  2000000] @ 0x561bda0001ae 0x561bda000283

Both end with `MAPPED_LIBRARIES:` and the mappings of the process.
"""

import re
from dataclasses import replace

import numpy as np

from proftools.arrays.types import IntArray, WeightArray
from proftools.model.memory import SNAPSHOT_METADATA
from proftools.model.profile import ProfileData
from proftools.readers.common.builder import convert_to_weights
from proftools.readers.common.heap_builder import HeapProfileBuilder
from proftools.readers.common.lines import LineReader, check_stack_depth
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.legacy_pprof.mappings import (
    MISSING_MAPPINGS_NOTE,
    Mapping,
    add_address_stacks,
    parse_mapping,
)

_COSTS = rb"(\d{1,18}):\s*+(\d{1,18})\s*+\[\s*+(\d{1,18}):\s*+(\d{1,18})\s*+\]"
_ADDRESSES = rb"@((?:\s++0x[\da-f]{1,16})*+)"
_HEADER = re.compile(
    rb"(?:heap profile:[^@]*+@\s*+(?:heapprofile|growthz?|fragmentationz?)$"
    rb"|(?:heap profile:[^@]*+@\s*+)?heapz?_v2/(\d{1,18})$)"
)
_GPERFTOOLS_RECORD = re.compile(_COSTS + rb"\s*+" + _ADDRESSES)
_JEMALLOC_STACK = re.compile(_ADDRESSES)
_JEMALLOC_COSTS = re.compile(rb"t\*:\s*+" + _COSTS)
# The costs of one thread, a recent allocation's age, and the start of the mappings.
_IGNORED_LINE = re.compile(rb"t\d++:|f:|MAPPED_LIBRARIES:|$")


class _DumpParser:
    """Collects the stacks, costs and mappings of a dump in either format."""

    def __init__(self, source: InputStream) -> None:
        self.lines = LineReader(source)
        self.sampling_interval: int | None = None
        """The mean number of bytes between samples, or 0 if every allocation was recorded."""
        self.stacks: list[list[int]] = []
        self.costs: list[tuple[int, ...]] = []
        self.mappings: list[Mapping] = []
        self.is_jemalloc = False
        self._source = source
        self._pending_stack: list[int] | None = None

    def parse_line(self, line_number: int, line: bytes) -> None:
        """Parse `line`, which has no surrounding whitespace."""
        if match := _JEMALLOC_STACK.fullmatch(line):
            self._pending_stack = self._parse_stack(line_number, match[1])
        elif match := _JEMALLOC_COSTS.fullmatch(line):
            # The first such line precedes all stacks, and is their sum.
            if self._pending_stack is not None:
                self.stacks.append(self._pending_stack)
                self.costs.append(tuple(map(int, match.groups())))
                self._pending_stack = None
        elif _IGNORED_LINE.match(line):
            return
        elif match := _GPERFTOOLS_RECORD.fullmatch(line):
            self.stacks.append(self._parse_stack(line_number, match[5]))
            self.costs.append(tuple(map(int, match.group(1, 2, 3, 4))))
        elif mapping := parse_mapping(line):
            self.mappings.append(mapping)
        elif match := _HEADER.match(line):
            if self.sampling_interval is not None:
                raise self._source.make_error(
                    f"has a second heap dump from line {line_number}, and snapshots cannot be "
                    "added; pass each as its own file"
                )
            self.sampling_interval = int(match[1] or 0)
            self.is_jemalloc = line.startswith(b"heap_v2")
        else:
            self.lines.report_unparsed(line_number, line)

    def _parse_stack(self, line_number: int, text: bytes) -> list[int]:
        """Return an address inside the call instruction before each return address in `text`."""
        check_stack_depth(self._source, line_number, text.count(b"x"))
        return [int(address, 16) - 1 for address in text.split()]


def read_heap_dump(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the heap dump `source`, of jemalloc or gperftools. Its live bytes are `leaked`."""
    parser = _DumpParser(source)
    for block in parser.lines.read_blocks():
        for line_number, line in block:
            # An unterminated stack may lack its callers.
            if not parser.lines.is_unterminated or parser.mappings:
                parser.parse_line(line_number, line.strip())
    interval = parser.sampling_interval
    if interval is None:
        raise source.make_error(
            "does not start with `heap_v2/` or `heap profile:`; omit -f, or dump the heap again"
        )
    if not parser.mappings and not parser.stacks:
        raise source.make_error("is truncated before its first stack; dump the heap again")
    builder = HeapProfileBuilder(source)
    nodes, notes = add_address_stacks(builder, parser.stacks, parser.mappings, source, options)
    live_counts, live_sizes, counts, sizes = np.array(parser.costs, np.int64).reshape(-1, 4).T
    events = [("leaked", live_sizes, live_counts, live_sizes)]
    is_sampled = interval > 1
    # jemalloc has cumulative costs only with prof_accum. tcmalloc's sampler never has them.
    if counts.any() and (parser.is_jemalloc or not interval):
        events += [("allocated", sizes, counts, sizes), ("allocations", counts, counts, sizes)]
    events.append(("inuse_objects", live_counts, live_counts, live_sizes))
    for event, values, sample_counts, sampled_sizes in events:
        weights: WeightArray = values
        if is_sampled:
            weights = _scale_samples(values, sample_counts, sampled_sizes, interval)
        builder.add_event(
            event,
            nodes,
            convert_to_weights(event, weights.tolist()),
            unit="objects" if event == "inuse_objects" else None,
            sample_counts=sample_counts if is_sampled else None,
            estimated=is_sampled,
        )
    profile = replace(builder.build(), metadata=dict(SNAPSHOT_METADATA))
    profile = profile.with_notes(*parser.lines.format_notes("part of a heap dump"), *notes)
    return profile if parser.mappings else profile.with_truncation(MISSING_MAPPINGS_NOTE)


def _scale_samples(
    values: IntArray, counts: IntArray, sizes: IntArray, interval: int
) -> WeightArray:
    """Divide `values` by the probability that an allocation of each stack's mean size is sampled.

    Each stack has `counts` samples with a total of `sizes` bytes, taken every `interval` bytes.
    """
    probabilities = -np.expm1(-(sizes / counts.clip(1)) / interval)
    scaled: WeightArray = np.round(values / np.where(probabilities > 0, probabilities, 1))
    return scaled
