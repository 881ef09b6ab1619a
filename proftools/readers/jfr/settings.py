"""The sampling settings of a recording, from its `jdk.ActiveSetting` events."""

import re

from proftools.readers.jfr.chunk import Chunk

_NANOSECONDS_PER_UNIT = frozendict({"": 1, "ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9})
_CPU_EVENTS = ("cpu", "cpu-clock", "itimer", "ctimer")
# async-profiler stores 0 for its default intervals.
_DEFAULT_CPU_INTERVAL = 10_000_000
_DEFAULT_WALL_INTERVAL = 50_000_000


class Settings:
    """The latest value of each setting. A chunk without settings keeps those before it."""

    def __init__(self) -> None:
        self._intervals: dict[tuple[str, str], int] = {}
        self.profiler_event = ""
        """The argument of async-profiler's `-e`. It is empty in the JDK's recordings."""

    def update(self, chunk: Chunk) -> None:
        """Read the settings in `chunk`."""
        for event in chunk.iterate_events("jdk.ActiveSetting"):
            name, value = chunk.get_text(event.get("name")), chunk.get_text(event.get("value"))
            type_id = event.get("id")
            if name == "event":
                self.profiler_event = value
            elif isinstance(type_id, int) and (
                match := re.fullmatch(r"(\d{1,12}) ?([num]?s|)", value, re.ASCII)
            ):
                type_name = chunk.schema.type_names.get(type_id, "")
                self._intervals[type_name, name] = int(match[1]) * _NANOSECONDS_PER_UNIT[match[2]]

    def get_period(self, type_name: str) -> int | None:
        """Return the JDK's sampling period for `type_name` in nanoseconds, if it is known."""
        return self._intervals.get((type_name, "period")) or None

    @property
    def cpu_period(self) -> int | None:
        """The nanoseconds for each execution sample, or None if those do not measure time."""
        if self.profiler_event in _CPU_EVENTS:
            return self._get_profiler_interval("interval") or _DEFAULT_CPU_INTERVAL
        return self.get_period("jdk.ExecutionSample")

    @property
    def wall_period(self) -> int:
        """The nanoseconds for each of async-profiler's wall-clock samples."""
        interval = self._get_profiler_interval("interval") if self.profiler_event == "wall" else 0
        return self._get_profiler_interval("wall") or interval or _DEFAULT_WALL_INTERVAL

    @property
    def has_wall_option(self) -> bool:
        """Whether async-profiler's `--wall` added wall-clock samples to those of another event."""
        return ("jdk.ExecutionSample", "wall") in self._intervals

    @property
    def records_every_malloc(self) -> bool:
        """Whether async-profiler's `--nativemem` recorded all calls instead of a sample."""
        return self._intervals.get(("profiler.Malloc", "nativemem"), 0) <= 1

    def _get_profiler_interval(self, name: str) -> int:
        return self._intervals.get(("jdk.ExecutionSample", name), 0)
