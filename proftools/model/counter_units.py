"""The unit of a counter, which no format stores, as far as the counter's texts state it."""

import re
from typing import Literal

type CounterUnit = Literal["bytes", "pages", "%", "W"]

# Sysprof gives the system's memory in bytes, but a process's in pages, as in /proc/PID/statm.
_UNIT_BY_DESCRIPTION: frozendict[str, CounterUnit] = frozendict(
    {
        "Memory used by system": "bytes",
        "Memory used by process": "pages",
        # The malloc counter of Firefox.
        "Amount of allocated memory": "bytes",
    }
)
# After a number, a unit belongs to that number, as in `blocks over 512 bytes` or `99% latency`.
_PATTERN_BY_UNIT: frozendict[CounterUnit, str] = frozendict(
    {
        "bytes": r"(?<!\d )\bbytes\b(?! ?/| per\b)",
        "%": r"(?<!\d )(?:\bpercent(?:age)?\b|(?<!\d)%)",
        "W": r"\bwatts?\b",
    }
)


def infer_counter_unit(category: str, name: str, description: str) -> CounterUnit | None:
    """Return the unit that the most specific of the texts states, or None if that is ambiguous.

    A subject such as `memory` or `heap` is no unit: it may be counted in pages, KiB or objects.
    """
    if description in _UNIT_BY_DESCRIPTION:
        return _UNIT_BY_DESCRIPTION[description]
    for text in (description, name, category):
        words = text.lower().replace("_", " ")
        units = [unit for unit, pattern in _PATTERN_BY_UNIT.items() if re.search(pattern, words)]
        if units:
            return units[0] if len(units) == 1 else None
    return None
