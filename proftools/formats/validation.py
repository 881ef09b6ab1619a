"""Range and length checks for decoded columns. This module imports neither msgspec nor numpy.

msgspec checks types, but its constraints cannot express a bound above 2**63 or one that depends
on another column. Each check raises ValueError with the location and the offending value.
"""

import math
import reprlib
from collections.abc import Sequence, Sized
from typing import Any

INTEGER_LIMIT = 1 << 64
NUMBER_LIMIT = 1e100
"""Sums of numbers below this magnitude cannot overflow a float."""


def check_range(name: str, values: Sequence[float | None], minimum: float, limit: float) -> None:
    """Check that `minimum <= value < limit` for all `values` but None in the column `name`."""
    numbers = [value for value in values if value is not None]
    if not numbers:
        return
    if minimum <= min(numbers) and max(numbers) < limit and not math.isnan(sum(numbers)):
        return
    for index, value in enumerate(values):
        if value is not None and not minimum <= value < limit:
            raise ValueError(
                f"{name}[{index}] must be at least {minimum} and less than {limit}, "
                f"got {reprlib.repr(value)}"
            )


def check_integer_range(name: str, values: Sequence[int | None]) -> None:
    """Check that the magnitudes of `values`, the column `name`, fit in 64 bits."""
    check_range(name, values, 1 - INTEGER_LIMIT, INTEGER_LIMIT)


def check_indices(name: str, indices: Sequence[int], entry_count: int) -> None:
    """Check that the column `name` has valid `indices` into a table of `entry_count` entries."""
    if indices and not 0 <= min(indices) <= max(indices) < entry_count:
        invalid_index = next(index for index in indices if not 0 <= index < entry_count)
        raise ValueError(
            f"{name} refers to entry {reprlib.repr(invalid_index)}, which does not exist in a "
            f"table of length {entry_count}"
        )


def check_length(name: str, values: Sized, expected_length: int) -> None:
    """Check that `values`, the column `name`, has `expected_length` entries."""
    if len(values) != expected_length:
        raise ValueError(f"{name} must have length {expected_length}, got {len(values)}")


def check_numbers(
    name: str, values: list[Any], number_type: type[int | float], *, signed: bool = True
) -> list[Any]:
    """Return `values`, a column `name` that is not from JSON, after checking types and ranges.

    A `number_type` of float also accepts integers. Negative values require `signed`.
    """
    valid_types = {int, number_type}
    if not set(map(type, values)) <= valid_types:
        value = next(value for value in values if type(value) not in valid_types)
        raise ValueError(f"{name} must contain {number_type.__name__}s, got {reprlib.repr(value)}")
    limit = INTEGER_LIMIT if number_type is int else NUMBER_LIMIT
    check_range(name, values, 1 - limit if signed else 0, limit)
    return values
