"""The values of a gprof report, and the syntax that its flat profile and call graph share."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

COUNT_PATTERN = r"\d{1,20}+"
TIME_PATTERN = r"\d{1,18}+[.,]\d++"
MAX_ROUNDING_ERROR = 0.005
"""gprof prints times with two decimals."""
# odd <cycle 1>
_CYCLE_SUFFIX_PATTERN = r" <\w+ \d+>$"


@dataclass
class Report:
    """The functions and arcs of a report as columns. Function ids follow first appearance."""

    entry_count: int = 0
    """The functions with an id below this count have an entry in the call graph."""
    function_by_entry_index: dict[str, int] = field(default_factory=dict)
    """The id of each function, by the index that gprof prints after its name: `main [1]`."""
    names: list[str] = field(default_factory=list)
    self_times: list[float] = field(default_factory=list)
    total_times: list[float] = field(default_factory=list)
    call_counts: list[int | None] = field(default_factory=list)
    callers: list[int] = field(default_factory=list)
    callees: list[int] = field(default_factory=list)
    arc_call_counts: list[int] = field(default_factory=list)
    arc_times: list[float | None] = field(default_factory=list)
    recursive_call_counts: dict[int, int] = field(default_factory=dict)
    """By function, the second number of an entry's `1+176`."""
    self_time_estimates: dict[int, float] = field(default_factory=dict)
    """By function, the self time that its percentage implies, where that is more precise."""

    def add_function(
        self,
        name: str,
        self_time: float = 0.0,
        total_time: float = 0.0,
        call_count: int | None = None,
    ) -> int:
        """Append the function `name`, without its cycle suffix, and return its id."""
        self.names.append(strip_cycle_suffix(name))
        self.self_times.append(self_time)
        self.total_times.append(total_time)
        self.call_counts.append(call_count)
        return len(self.names) - 1


@lru_cache(maxsize=4096)
def parse_decimal(text: str) -> float:
    """Parse `text`, which has a decimal point or, in some locales, a decimal comma."""
    return float(text.replace(",", "."))


def strip_cycle_suffix(name: str) -> str:
    """Return `name` without trailing spaces and without a suffix such as ` <cycle 1>`."""
    name = name.rstrip()
    if name.endswith(">"):
        return re.sub(_CYCLE_SUFFIX_PATTERN, "", name)
    return name
