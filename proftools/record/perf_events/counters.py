"""Counting of hardware events over a whole recording."""

import fcntl
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from typing import NamedTuple

from proftools.record.events import TYPE_HARDWARE
from proftools.record.linux.core_pmus import expand_for_pmus, read_core_pmus
from proftools.record.linux.perf_event import (
    ANY_CPU,
    IOCTL_ENABLE,
    READ_TIMES,
    AttrFlag,
    PerfEventAttr,
    PerfEventTarget,
    open_event,
)
from proftools.record.perf_events.ring_buffer import (
    list_online_cpus,
)

HARDWARE_EVENTS = frozendict(
    {
        "cycles": (TYPE_HARDWARE, 0),
        "instructions": (TYPE_HARDWARE, 1),
        "cache misses": (TYPE_HARDWARE, 3),
        "branch misses": (TYPE_HARDWARE, 5),
    }
)


class EventCounters:
    """Counts `events` for `targets`, omitting unsupported ones (as in most virtual machines)."""

    def __init__(
        self,
        events: Mapping[str, tuple[int, int]],
        targets: Sequence[PerfEventTarget],
        flags: AttrFlag,
        cleanup: ExitStack,
    ) -> None:
        self._groups: dict[str, list[list[int]]] = {}
        """By event name, the descriptors of each target and CPU: one for each kind of core."""
        pmus = read_core_pmus()
        for name, (event_type, config) in events.items():
            attr = PerfEventAttr(event_type, config, flags, read_format=READ_TIMES)
            groups = []
            try:
                for target in targets:
                    for cpu in [ANY_CPU] if target.is_thread else list_online_cpus():
                        # One thread may have ended since it was listed.
                        with suppress(ProcessLookupError):
                            descriptors = []
                            for pmu_attr in expand_for_pmus(attr, cpu, pmus):
                                descriptors.append(open_event(pmu_attr, target, cpu))
                                cleanup.callback(os.close, descriptors[-1])
                            groups.append(descriptors)
            except OSError:
                continue
            self._groups[name] = groups

    def enable(self) -> None:
        for groups in self._groups.values():
            for descriptor in chain.from_iterable(groups):
                fcntl.ioctl(descriptor, IOCTL_ENABLE)

    def read_counts(self) -> dict[str, int]:
        """Return the nonzero counts by event name."""
        counts = {
            name: sum(scale_count([_read_counter(item) for item in group]) for group in groups)
            for name, groups in self._groups.items()
        }
        return {name: count for name, count in counts.items() if count}


class CounterReading(NamedTuple):
    """A count, and the nanoseconds for which its event was enabled and was on a PMU."""

    value: int
    enabled: int
    running: int


def _read_counter(descriptor: int) -> CounterReading:
    return CounterReading(*struct.unpack("3Q", os.read(descriptor, 24)))


def scale_count(readings: Sequence[CounterReading]) -> int:
    """Sum the `readings` of one event on each kind of core, compensating for multiplexing."""
    running = sum(reading.running for reading in readings)
    if not running:
        return 0
    enabled = max(reading.enabled for reading in readings)
    return sum(reading.value for reading in readings) * enabled // running
