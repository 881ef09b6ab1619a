"""The names of memory events and counters, which are the same in every input format."""

from collections.abc import Sequence
from typing import Literal

from proftools.model.profile import Counter, Metric, ProfileData
from proftools.model.units import Unit

UNIT_BY_MEMORY_EVENT: frozendict[str, Unit] = frozendict(
    peak="bytes", leaked="bytes", allocated="bytes", allocations="objects", temporary="objects"
)
"""`peak` is each stack's live bytes at the global peak, and `leaked` those at the end.

`temporary` counts the allocations that were freed before any other allocation or free.
"""

_MEMORY_EVENT_BY_ALIAS = frozendict(
    inuse_space="leaked", alloc_space="allocated", alloc_objects="allocations"
)

type CounterClock = Literal["time", "instructions executed", "bytes allocated and freed"]
"""What the `times` of a counter measure. Only massif has a clock other than time."""

SNAPSHOT_METADATA = frozendict({"snapshot": "of the heap"})
"""The `ProfileData.metadata` of a heap dump, which must not be added to another."""

_MEMORY_CATEGORY = "Memory"
HEAP_SIZE = "heap size"


def get_canonical_event_name(name: str) -> str:
    """Return the memory event for which `name` is pprof's name, or else `name` itself."""
    return _MEMORY_EVENT_BY_ALIAS.get(name, name)


def is_memory_metric(metric: Metric) -> bool:
    """Return whether `metric` is one of the memory events, under any of its names."""
    name = get_canonical_event_name(metric.name)
    return name in UNIT_BY_MEMORY_EVENT or name == "inuse_objects"


def has_estimated_stacks(metric: Metric) -> bool:
    """Return whether the stacks of `metric` are estimated. A sampled heap has real stacks."""
    return metric.estimated and not is_memory_metric(metric)


def describe_estimate(metric: Metric) -> str:
    """Return how the estimated `metric` was derived, as in `estimated from call counts`."""
    return f"estimated from {'sampled allocations' if is_memory_metric(metric) else 'call counts'}"


def make_memory_counter(
    name: str, times: Sequence[int], sizes: Sequence[float], clock: CounterClock = "time"
) -> Counter:
    """Return the counter `name`, which has `sizes` in bytes at `times` on `clock`."""
    description = "bytes" if clock == "time" else f"bytes, by {clock}"
    return Counter(_MEMORY_CATEGORY, name, description, times, sizes)


def get_counter_clock(counter: Counter) -> str:
    """Return the `CounterClock` of `counter`."""
    if counter.category == _MEMORY_CATEGORY and counter.description.startswith("bytes, by "):
        return counter.description.removeprefix("bytes, by ")
    return "time"


def find_heap_counter(profile: ProfileData) -> Counter | None:
    """Return the heap size over time, or None unless `profile` has exactly one such counter."""
    counters = [
        counter
        for counter in profile.counters
        if (counter.category, counter.name) == (_MEMORY_CATEGORY, HEAP_SIZE) and len(counter.times)
    ]
    return counters[0] if len(counters) == 1 else None
