"""Collecting the stacks of DTrace's aggregations and bpftrace's maps."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.ragged import flatten_lists
from proftools.formats.perf import select_default_event
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.readers.common.builder import convert_to_weights, intern_stacks

TRUNCATED_NOTE = "the text is truncated in its last stack, which was omitted"
MAX_KEYS = 64
"""A line is split into at most this many keys."""


class Entry(NamedTuple):
    """One key of an aggregation, and its value."""

    labels: tuple[str, ...]
    """The parts of the key that are not stacks."""
    frame_ids: tuple[int, ...]
    """Leaf first."""
    value: int
    follows_separator: bool
    """Whether other output precedes the entry, so that it can be the first of a dump."""


class Aggregations:
    """The frames of a tracer's output. Each distinct line is parsed once."""

    def __init__(self, parse_frame: Callable[[bytes], Frame]) -> None:
        self._frames: list[Frame] = []
        self._pending_lines: list[bytes] = []
        self.frame_id_by_line: dict[bytes, int] = {}
        self._parse_frame = parse_frame
        self._kernel_ids: dict[int, int] = {}

    @property
    def frames(self) -> list[Frame]:
        """The frames by id. Parsing is deferred, so that too deep a stack is rejected quickly."""
        if self._pending_lines:
            self._frames += (self._parse_frame(line.strip()) for line in self._pending_lines)
            self._pending_lines = []
        return self._frames

    def add_frame(self, line: bytes) -> int:
        """Return a new frame id for `line`, which is not yet in `frame_id_by_line`."""
        frame_id = self.frame_id_by_line[line] = len(self._frames) + len(self._pending_lines)
        self._pending_lines.append(line)
        return frame_id

    def mark_as_kernel(self, frame_id: int) -> int:
        """Return the id of the same frame, marked as kernel code."""
        if frame_id not in self._kernel_ids:
            self._kernel_ids[frame_id] = len(self.frames)
            self.frames.append(self.frames[frame_id]._replace(kind="kernel"))
        return self._kernel_ids[frame_id]

    def build_profile(
        self, entries_by_name: Mapping[str, list[Entry]], notes: tuple[str, ...]
    ) -> ProfileData:
        """Return a profile with a metric for each aggregation in `entries_by_name`.

        The values can be sums of anything, so the metrics have no unit.
        """
        metrics, samples = [], []
        threads = Interner[Thread]()
        stack_lists: list[Sequence[int]] = []
        for name, all_entries in entries_by_name.items():
            entries, dump_notes = _select_entries(name or "the aggregation", all_entries)
            notes += dump_notes
            thread_ids = {
                labels: threads[_build_thread(labels)]
                for labels in dict.fromkeys(entry.labels for entry in entries)
            }
            samples.append(
                Samples(
                    np.arange(len(stack_lists), len(stack_lists) + len(entries)),
                    np.array([thread_ids[entry.labels] for entry in entries]),
                    convert_to_weights("value", [entry.value for entry in entries]),
                )
            )
            stack_lists += (entry.frame_ids[::-1] for entry in entries)
            metric_name = name if len(entries_by_name) > 1 else name.lstrip("@")
            metrics.append(Metric(metric_name, None, samples[-1].total))
        frames, stacks = intern_stacks(
            self.frames, flatten_lists(stack_lists), list(threads), samples
        )
        return ProfileData(
            frames, tuple(metrics), stacks, select_default_event(samples), notes=notes
        )


def _build_thread(labels: Sequence[str]) -> Thread:
    """Return a thread named by the words in `labels`, whose first numbers are pid and tid."""
    ids = (int(label) for label in labels if label.isdecimal() and len(label) < 10)
    name = " ".join(label for label in labels if not label.isdecimal()) or None
    return Thread(name, next(ids, None), next(ids, None), name)


def _select_entries(name: str, entries: list[Entry]) -> tuple[list[Entry], tuple[str, ...]]:
    """Return the entries to sum, and notes: only the last dump if it includes the earlier ones.

    A dump is one printing of an aggregation, sorted by ascending value. A repeated key does not
    prove that there are two dumps, because the stacks of two processes can have the same text.
    """
    indices = range(1, len(entries))
    separators = [index for index in indices if entries[index].follows_separator]
    decreases = [index for index in indices if entries[index].value < entries[index - 1].value]
    for starts in (separators, decreases):
        dumps = [entries[start:end] for start, end in pairwise([0, *starts, len(entries)])]
        if starts and _is_cumulative(dumps):
            return dumps[-1], (
                f"{name} is printed {len(dumps)} times and no value decreases, so only the last "
                "dump is used; if it was cleared in between, put each dump in a file of its own",
            )
    return entries, ()


def _is_cumulative(dumps: list[list[Entry]]) -> bool:
    """Return whether the last dump has every key, and no key's value ever decreases."""
    later_values = _sum_by_key(dumps[-1])
    for dump in reversed(dumps[:-1]):
        for key, value in _sum_by_key(dump).items():
            if value > later_values[key]:
                return False
            later_values[key] = value
    return True


def _sum_by_key(entries: list[Entry]) -> Counter[Hashable]:
    """Return the total value of each distinct key in `entries`."""
    sums: Counter[Hashable] = Counter()
    for entry in entries:
        sums[entry.labels, entry.frame_ids] += entry.value
    return sums
