"""The descriptors of one kind of perf event, for each target and CPU."""

import fcntl
import os
import struct

from proftools.record.linux.core_pmus import expand_for_pmus, read_core_pmus
from proftools.record.linux.perf_event import (
    IOCTL_DISABLE,
    IOCTL_ID,
    IOCTL_SET_OUTPUT,
    PerfEventAttr,
    PerfEventTarget,
    open_event,
)
from proftools.record.perf_events.ring_buffer import RingBuffer


class EventSet:
    """Events with the attributes `attr`, each of which writes to the one of `rings` for its CPU."""

    def __init__(self, attr: PerfEventAttr, rings: list[RingBuffer]) -> None:
        self.attr, self.rings = attr, rings
        self._pmus = read_core_pmus()
        self._ring_by_descriptor: dict[int, RingBuffer] = {}

    def open_target(self, target: PerfEventTarget) -> None:
        """Open an event for `target` on each CPU. Raises OSError."""
        for ring in self.rings:
            for attr in expand_for_pmus(self.attr, ring.cpu, self._pmus):
                self._ring_by_descriptor[open_event(attr, target, ring.cpu)] = ring

    def connect_rings(self) -> None:
        for descriptor, ring in self._ring_by_descriptor.items():
            fcntl.ioctl(descriptor, IOCTL_SET_OUTPUT, ring.descriptor)

    def disable(self) -> None:
        for descriptor in self._ring_by_descriptor:
            fcntl.ioctl(descriptor, IOCTL_DISABLE)

    def read_ids(self) -> list[int]:
        """Return the ids that the records of these events carry."""
        return [
            struct.unpack("Q", fcntl.ioctl(descriptor, IOCTL_ID, bytes(8)))[0]
            for descriptor in self._ring_by_descriptor
        ]

    def read_lost_count(self) -> int | None:
        """Return the lost record count, or None if the kernel does not report it.

        Unlike LOST records, it includes losses at the end.
        """
        if not self.attr.read_format:
            return None
        return sum(struct.unpack("2Q", os.read(event, 16))[1] for event in self._ring_by_descriptor)

    def close(self) -> None:
        while self._ring_by_descriptor:
            os.close(self._ring_by_descriptor.popitem()[0])
