"""Parsing of the `time` filter, and its conversion to timestamps."""

import re
from typing import NamedTuple

from proftools.errors import OptionError

type TimeSpec = str | tuple[float | None, float | None]

_NANOSECONDS_PER_UNIT = frozendict({"": 1e9, "s": 1e9, "ms": 1e6, "us": 1e3, "µs": 1e3, "ns": 1.0})
_BOUND_PATTERN = r"(?:(\d{1,19}(?:\.\d+)?|\.\d+) *(%|[mµun]?s|))?"
# Two percentages can be compared under any duration.
_NOMINAL_DURATION = 10**12


class TimeBound(NamedTuple):
    """The start or the end of a range. `unit` is `%`, a unit of time, or empty for seconds."""

    value: float
    unit: str

    @property
    def is_percentage(self) -> bool:
        return self.unit == "%"

    def to_nanoseconds(self, duration: int) -> int:
        """Convert the bound to nanoseconds, for a capture of `duration` nanoseconds."""
        if self.is_percentage:
            # The extra nanosecond makes 100% include the last sample.
            return round(self.value * ((duration + 1) / 100))
        return round(self.value * _NANOSECONDS_PER_UNIT[self.unit])


def parse_time_range(spec: TimeSpec) -> tuple[TimeBound | None, TimeBound | None]:
    """Return the start and the end of `spec`, with None for an open end.

    `spec` is text such as `1.5-3`, `200ms-` or `10-50%`, or a pair of seconds.
    """
    text = spec
    if not isinstance(text, str):
        text = "-".join("" if seconds is None else f"{seconds:.9f}" for seconds in text)
    match = re.fullmatch(rf"{_BOUND_PATTERN} *(?:[-,:]|\.\.) *{_BOUND_PATTERN}", text.strip())
    if not match or not (match[1] or match[3]):
        raise OptionError(
            "time", f"must be START-END, such as 1.5-3, 200ms- or 10%-50%, got {spec!r}"
        )
    start_value, start_unit, end_value, end_unit = match.groups()
    start = TimeBound(float(start_value), start_unit or end_unit or "") if start_value else None
    end = TimeBound(float(end_value), end_unit) if end_value else None
    if (
        start
        and end
        and start.is_percentage == end.is_percentage
        and start.to_nanoseconds(_NOMINAL_DURATION) >= end.to_nanoseconds(_NOMINAL_DURATION)
    ):
        raise OptionError("time", f"must start before it ends, got {spec!r}")
    return start, end


def resolve_time_range(spec: TimeSpec, first_time: int, last_time: int) -> tuple[int, int]:
    """Return the half-open timestamp range of `spec`, for samples in `first_time`..`last_time`.

    Values are offsets from the first sample. If they exceed the duration but fall within the
    capture's timestamps, they are absolute timestamps.
    """
    bounds, duration = parse_time_range(spec), last_time - first_time
    start, end = (bound.to_nanoseconds(duration) if bound else None for bound in bounds)
    if any(bound and bound.is_percentage for bound in bounds):
        is_absolute = False
    elif start is None:
        is_absolute = duration < first_time <= (end or 0) <= last_time
    else:
        # A timestamp may be rounded down to before the first sample, but `5-` on a short capture
        # is an offset past its end.
        is_absolute = max(duration, first_time // 2) < start <= last_time
    origin, max_time = 0 if is_absolute else first_time, last_time + 1
    end_time = max_time if end is None else origin + end
    return min(origin + (start or 0), max_time), min(end_time, max_time)
