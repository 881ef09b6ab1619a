"""Values that change over time, built from updates that arrive in any order."""

from array import array
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush

import numpy as np

from proftools.arrays.types import IntArray

type Update = Callable[[Mapping[int, int]], int]
"""A function that computes a key's new value from the previous values of all keys."""
type _Event = tuple[int, int, int, Update]
"""The time, sequence number, key and function of an update."""

_KEY_BITS = 32
_KEY_MASK = (1 << _KEY_BITS) - 1


class Timeline:
    """The history of one integer for each 32-bit key. Every value is initially 0."""

    def __init__(self) -> None:
        self._pending_events: list[_Event] = []
        self._applied_events: list[_Event] = []
        self._sorted_entries: IntArray
        self._reset_history()

    def schedule_update(self, time: int, key: int, update: Update) -> None:
        """Apply `update` to `key` at `time`. Updates with equal times apply in call order."""
        if self._applied_events and time < self._applied_events[-1][0]:
            self._reset_history()
        sequence_number = len(self._pending_events) + len(self._applied_events)
        heappush(self._pending_events, (time, sequence_number, key, update))

    def find_values(self, keys: IntArray, times: IntArray) -> IntArray:
        """Return the value that each of `keys` had at the corresponding entry of `times`."""
        if len(keys):
            self._apply_events_until(int(times.max()))
        if not self._entries:
            return np.zeros(len(keys), np.int32)
        if len(self._sorted_entries) != len(self._entries):
            self._sorted_entries = np.sort(self._entries)
        applied_counts = np.searchsorted(np.array(self._times), times, "right").view(np.uint64)
        shifted_keys = keys.astype(np.uint64) << np.uint64(_KEY_BITS)
        next_positions = np.searchsorted(self._sorted_entries, shifted_keys | applied_counts)
        # If the preceding entry has the requested key, the XOR leaves only its history index.
        history_indices = self._sorted_entries.take(next_positions - 1) ^ shifted_keys
        has_entry = (next_positions > 0) & (history_indices <= _KEY_MASK)
        values: np.ndarray = np.array(self._values).take(
            history_indices.view(np.int64), mode="clip"
        )
        values[~has_entry] = 0
        return values

    def _reset_history(self) -> None:
        """Discard the history, and make all applied events pending again."""
        self._pending_events += self._applied_events
        heapify(self._pending_events)
        self._applied_events = []
        self._current_values: dict[int, int] = {}
        # An entry is `key << 32 | history index`, so entries sort by key and then by time.
        self._entries, self._times, self._values = array("Q"), array("q"), array("i")
        self._sorted_entries = np.zeros(0, np.uint64)

    def _apply_events_until(self, end_time: int) -> None:
        while self._pending_events and self._pending_events[0][0] <= end_time:
            event = heappop(self._pending_events)
            self._applied_events.append(event)
            time, _, key, update = event
            value = update(self._current_values)
            if value != self._current_values.get(key, 0):
                self._current_values[key] = value
                self._entries.append((key & _KEY_MASK) << _KEY_BITS | len(self._entries))
                self._times.append(time)
                self._values.append(value)
