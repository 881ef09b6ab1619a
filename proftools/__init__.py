"""Call graphs, flame graphs, tables and charts from gprof, perf, Sysprof and other profilers."""

from proftools.errors import (
    InputError,
    NoMatchError,
    NotAProfileError,
    OutputError,
    ProftoolsError,
    UnsupportedError,
    UsageError,
)

# The commands import this package too, and need none of the API.
lazy from proftools.api.comparison import Comparison
lazy from proftools.api.functions import Capture, capture, convert, diff, load, merge, trend_chart
lazy from proftools.api.profile import Profile

__version__ = "0.2.0"
__all__ = [
    "Capture",
    "Comparison",
    "InputError",
    "NoMatchError",
    "NotAProfileError",
    "OutputError",
    "Profile",
    "ProftoolsError",
    "UnsupportedError",
    "UsageError",
    "capture",
    "convert",
    "diff",
    "load",
    "merge",
    "trend_chart",
]
