"""Units of weight: parsing, conversion and formatting."""

from collections.abc import Iterable
from typing import Literal, get_args

CountUnit = Literal["events", "samples", "calls", "objects", "contentions", "goroutines"]
Unit = Literal["nanoseconds", "microseconds", "seconds", "bytes", CountUnit]

COUNT_UNITS: tuple[CountUnit, ...] = get_args(CountUnit)

SECONDS_PER_UNIT: frozendict[Unit | None, float] = frozendict(
    {
        "nanoseconds": 1e-9,
        "microseconds": 1e-6,
        "seconds": 1.0,
    }
)

_TIME_SCALES = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
# From this fraction of a scale on, three significant digits round up to 1.
_ROUND_UP_FRACTION = 0.9995
_BYTE_SCALES = ((1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))


def get_conversion_factor(source: Unit | None, target: Unit | None) -> float | None:
    """Return the factor from `source` to `target`, or None if their dimensions differ."""
    if source == target:
        return 1
    if source in SECONDS_PER_UNIT and target in SECONDS_PER_UNIT:
        return float(f"{SECONDS_PER_UNIT[source] / SECONDS_PER_UNIT[target]:.0e}")
    return None


def select_finest_unit(units: Iterable[Unit | None]) -> Unit | None:
    """Return the smallest of `units`, to which all the others convert without fractions."""
    return min(units, key=lambda unit: SECONDS_PER_UNIT.get(unit, 1))


def choose_display_scale(max_value: float, unit: Unit | None) -> tuple[float, str]:
    """Return a factor and a symbol for values up to `max_value`: 2e7 ns gives (1e-6, 'ms')."""
    if unit in SECONDS_PER_UNIT:
        unit_seconds = SECONDS_PER_UNIT[unit]
        seconds = abs(max_value) * unit_seconds or 1.0
        for scale, symbol in _TIME_SCALES:
            if seconds >= scale * _ROUND_UP_FRACTION:
                return unit_seconds / scale, symbol
        return unit_seconds / SECONDS_PER_UNIT["nanoseconds"], "ns"
    if unit == "bytes":
        for scale, symbol in _BYTE_SCALES:
            if abs(max_value) >= scale:
                return 1 / scale, symbol
        return 1.0, "B"
    return 1, unit or ""


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer if it is one or is large.

    Examples are `5.82`, `12` and `1,234`.
    """
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def format_weight(value: float, unit: Unit | None) -> str:
    """Format `value` in `unit` for display: `1.2 s`, `340 KiB`, `1,234 samples` or `17`."""
    factor, symbol = choose_display_scale(value, unit)
    if value == 1 and symbol == unit:
        symbol = symbol.removesuffix("s")
    return f"{format_number(value * factor)} {symbol}".rstrip()


def round_significant(value: float) -> float:
    """Round `value` to 12 significant digits to remove floating-point error."""
    return value if value == int(value) else float(f"{value:.12g}")


def compute_percentage(part: float, total: float) -> float:
    """Return `part` as a percentage of `total`, or 0 if `total` is 0.

    The result has 12 significant digits, so that equal sums always round in the same direction.
    """
    return float(f"{100 * part / total:.12g}") if total else 0.0


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: `1 sample`, `1,200 samples`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def get_symbol_unit(unit: Unit | None) -> Unit | None:
    """Return `unit` if it has a short symbol to print beside every value, and otherwise None."""
    return None if unit in COUNT_UNITS else unit


_UNIT_BY_NAME: frozendict[str, tuple[Unit, int]] = frozendict(
    {
        **dict.fromkeys(("ns", "nanosecond"), ("nanoseconds", 1)),
        "10ns": ("nanoseconds", 10),
        **dict.fromkeys(("us", "µs", "microsecond"), ("microseconds", 1)),
        **dict.fromkeys(("ms", "millisecond"), ("microseconds", 1000)),
        **dict.fromkeys(("s", "sec", "second"), ("seconds", 1)),
        "byte": ("bytes", 1),
        "kilobyte": ("bytes", 1 << 10),
        "megabyte": ("bytes", 1 << 20),
        "sample": ("samples", 1),
    }
)


def parse_unit(name: str, default: Unit | None = None) -> tuple[Unit | None, int]:
    """Return the unit for another tool's `name` and the factor to it, or `default` and 1.

    For example, `ms` gives microseconds and 1000.
    """
    name = name.lower()
    return _UNIT_BY_NAME.get(name) or _UNIT_BY_NAME.get(name.removesuffix("s")) or (default, 1)
