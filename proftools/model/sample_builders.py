"""Builders that collect samples in batches, without holding a second copy of them."""

import numpy as np

from proftools.arrays.columns import make_constant_array
from proftools.arrays.growable import ConstantOrGrowableArray, GrowableArray
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.types import IntArray, WeightArray
from proftools.model.stacks import Samples

_MAX_INTEGER_SUM = 2.0**62


class SampleBuilder:
    """A builder for the samples of one metric, with one row for each recorded sample."""

    def __init__(self) -> None:
        self._columns = (
            GrowableArray(np.int32),
            GrowableArray(np.int32),
            ConstantOrGrowableArray(np.int64),
            GrowableArray(np.int64),
        )

    def extend(
        self, stack: IntArray, thread: IntArray, weight: IntArray, time: IntArray | None
    ) -> None:
        """Append one sample for each row of the columns `stack`, `thread`, `weight` and `time`."""
        for column, values in zip(self._columns, (stack, thread, weight, time), strict=True):
            if values is not None:
                column.extend(values)

    def finish(self) -> Samples:
        """Return the samples. They have times only if every batch had them."""
        stack, thread, weight, time = (column.finish() for column in self._columns)
        has_times = len(time) == len(stack)
        return Samples(
            stack,
            thread,
            promote_on_overflow(weight),
            time if has_times else None,
            make_constant_array(1, len(stack)),
        )


class AggregatingSampleBuilder:
    """A builder that sums the samples of one metric by stack and thread.

    Its memory use is proportional to the number of distinct pairs, not of samples.
    """

    def __init__(self) -> None:
        self._row_table = ColumnHashTable(np.int32, np.int32)
        self._weights: WeightArray = np.zeros(0, np.int64)
        self._counts = np.zeros(0, np.int64)
        self._total = 0.0

    def extend(
        self,
        stack: IntArray,
        thread: IntArray,
        weight: WeightArray,
        time: IntArray | None = None,
        count: IntArray | int = 1,
    ) -> None:
        """Add each `weight` and `count` to the row for its `stack` and `thread`, without `time`."""
        rows = self._row_table.add(stack, thread)
        self._total += weight.sum(dtype=np.float64)
        if weight.dtype.kind == "f" or self._total >= _MAX_INTEGER_SUM:
            self._weights = self._weights.astype(np.float64, copy=False)
        for sums, values in ((self._weights, weight), (self._counts, count)):
            sums.resize(len(self._row_table), refcheck=False)
            np.add.at(sums, rows, values)

    def finish(self) -> Samples:
        """Return one row for each pair of stack and thread, with its sample count."""
        stack, thread = self._row_table.get_key_columns()
        return Samples(stack, thread, self._weights, None, self._counts)


def promote_on_overflow(weights: WeightArray) -> WeightArray:
    """Return `weights`, converted to floats if their sum could overflow a 64-bit integer."""
    overflows = weights.sum(dtype=np.float64) >= _MAX_INTEGER_SUM
    return weights.astype(np.float64) if overflows else weights
