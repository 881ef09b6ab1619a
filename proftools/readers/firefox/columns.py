"""Validation and conversion of the columns of the processed format."""

from collections.abc import Sequence

import numpy as np

from proftools.arrays.types import IntArray, WeightArray
from proftools.formats.validation import check_indices, check_length
from proftools.readers.common.times import MILLISECOND, convert_to_nanoseconds
from proftools.readers.firefox.schema import TimedTable


def get_entry[Value](name: str, table: Sequence[Value], index: int) -> Value:
    """Return `table[index]`, where `index` is from the column `name`, or raise ValueError."""
    if not 0 <= index < len(table):
        check_indices(name, [index], len(table))
    return table[index]


def get_optional_value(column: Sequence[int | None], row: int | None) -> int | None:
    """Return `column[row]`, or None if the row or the value is absent, null or negative."""
    if row is None or row >= len(column):
        return None
    value = column[row]
    return None if value is None or value < 0 else value


def convert_indices(name: str, indices: Sequence[int | None], entry_count: int) -> IntArray:
    """Convert the column `name`, with `indices` below `entry_count`, to an array. Null is -1."""
    values = [-1 if index is None else index for index in indices]
    if values and not -1 <= min(values) <= max(values) < entry_count:
        check_indices(name, [value for value in values if value != -1], entry_count)
    return np.array(values, np.int32)


def convert_times(name: str, table: TimedTable, row_count: int) -> IntArray:
    """Return the nanoseconds of the `row_count` rows of `table`, which is called `name`."""
    times: Sequence[float] | WeightArray = table.time
    if table.time_deltas is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            times = np.cumsum(table.time_deltas)
    check_length(f"{name}.time", times, row_count)
    return convert_to_nanoseconds(f"{name}.time", times, MILLISECOND)
