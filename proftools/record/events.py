"""The events that can be sampled, under the names that perf gives them."""

from itertools import product
from typing import NamedTuple
lazy from difflib import get_close_matches

from proftools.errors import OptionError

TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_HARDWARE_CACHE = 0, 1, 3
DEFAULT_EVENT = "cpu-clock"

# A capture's samples have equal weights, so each event has a fixed period. It gives a busy thread
# some thousand samples a second, and is prime to avoid lockstep with a loop.
_CYCLE_PERIOD, _ACCESS_PERIOD, _MISS_PERIOD, _FAULT_PERIOD = 3_000_017, 500_009, 20_011, 53


class SamplingEvent(NamedTuple):
    """An event, with its `type` and `config` in struct perf_event_attr."""

    name: str
    type: int
    config: int
    default_period: int | None
    """The number of events per sample, or None for a clock, which is sampled at a frequency."""
    is_kernel_only: bool = False
    """Whether the event occurs only in kernel mode."""

    @property
    def is_clock(self) -> bool:
        return self.default_period is None


def _list_cache_events() -> list[SamplingEvent]:
    """Return events such as `L1-dcache-loads` and `LLC-load-misses`."""
    caches = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
    operations = (("load", "loads"), ("store", "stores"), ("prefetch", "prefetches"))
    events = []
    for (cache_id, cache), (operation_id, (singular, plural)) in product(
        enumerate(caches), enumerate(operations)
    ):
        config = cache_id | operation_id << 8
        access_period = _MISS_PERIOD if cache in ("LLC", "node") else _ACCESS_PERIOD
        events += [
            SamplingEvent(f"{cache}-{plural}", TYPE_HARDWARE_CACHE, config, access_period),
            SamplingEvent(
                f"{cache}-{singular}-misses", TYPE_HARDWARE_CACHE, config | 1 << 16, _MISS_PERIOD
            ),
        ]
    return events


_EVENTS = (
    SamplingEvent("cpu-clock", TYPE_SOFTWARE, 0, None),
    SamplingEvent("task-clock", TYPE_SOFTWARE, 1, None),
    SamplingEvent("page-faults", TYPE_SOFTWARE, 2, _FAULT_PERIOD),
    SamplingEvent("context-switches", TYPE_SOFTWARE, 3, 1, is_kernel_only=True),
    SamplingEvent("cpu-migrations", TYPE_SOFTWARE, 4, 1, is_kernel_only=True),
    SamplingEvent("minor-faults", TYPE_SOFTWARE, 5, _FAULT_PERIOD),
    SamplingEvent("major-faults", TYPE_SOFTWARE, 6, 1),
    SamplingEvent("alignment-faults", TYPE_SOFTWARE, 7, 1),
    SamplingEvent("emulation-faults", TYPE_SOFTWARE, 8, 1),
    SamplingEvent("cgroup-switches", TYPE_SOFTWARE, 11, 1, is_kernel_only=True),
    SamplingEvent("cycles", TYPE_HARDWARE, 0, _CYCLE_PERIOD),
    SamplingEvent("instructions", TYPE_HARDWARE, 1, _CYCLE_PERIOD),
    SamplingEvent("cache-references", TYPE_HARDWARE, 2, _MISS_PERIOD),
    SamplingEvent("cache-misses", TYPE_HARDWARE, 3, _MISS_PERIOD),
    SamplingEvent("branches", TYPE_HARDWARE, 4, _ACCESS_PERIOD),
    SamplingEvent("branch-misses", TYPE_HARDWARE, 5, _MISS_PERIOD),
    SamplingEvent("bus-cycles", TYPE_HARDWARE, 6, _MISS_PERIOD),
    SamplingEvent("stalled-cycles-frontend", TYPE_HARDWARE, 7, _ACCESS_PERIOD),
    SamplingEvent("stalled-cycles-backend", TYPE_HARDWARE, 8, _ACCESS_PERIOD),
    SamplingEvent("ref-cycles", TYPE_HARDWARE, 9, _CYCLE_PERIOD),
    *_list_cache_events(),
)
_EVENT_BY_NAME = frozendict({event.name: event for event in _EVENTS})
_NAME_BY_ALIAS = frozendict(
    {
        "faults": "page-faults",
        "cs": "context-switches",
        "migrations": "cpu-migrations",
        "cpu-cycles": "cycles",
        "branch-instructions": "branches",
        "idle-cycles-frontend": "stalled-cycles-frontend",
        "idle-cycles-backend": "stalled-cycles-backend",
    }
)


def get_sampling_event(name: str) -> SamplingEvent:
    """Return the event called `name`, or raise OptionError."""
    if event := _EVENT_BY_NAME.get(_NAME_BY_ALIAS.get(name, name)):
        return event
    advice = "use one such as cpu-clock, page-faults, cycles or cache-misses"
    if matches := get_close_matches(name, _EVENT_BY_NAME, 1, cutoff=0.75):
        advice = f"did you mean {matches[0]}?"
    raise OptionError(
        "event", f"must be one software or hardware event without modifiers, got {name!r}; {advice}"
    )
