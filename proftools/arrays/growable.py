"""Arrays that grow in place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_HEAP_BYTES = 1 << 20
# glibc gives a block above 32 MiB its own mapping, whose pages are committed as they are written
# and which grows without a copy. Growing on the heap instead would leave unusable gaps there.
_MIN_MAPPED_BYTES = 33 << 20


class GrowableArray:
    """A one-dimensional array that grows in place, so that its values are never held twice."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = dtype
        self._data: NDArray[Any] = np.empty(0, dtype)
        self._length = 0

    def extend(self, values: NDArray[Any]) -> None:
        """Append `values`, converted to the array's data type."""
        values = np.ascontiguousarray(values, self._dtype).ravel()
        length = self._length + len(values)
        if length > len(self._data):
            self._reserve_capacity(length)
        self._data[self._length : length] = values
        self._length = length

    def _reserve_capacity(self, length: int) -> None:
        """Enlarge the storage to at least `length` values."""
        if self._data.nbytes >= _MIN_MAPPED_BYTES:
            self._data.resize(length + length // 16, refcheck=False)
            return
        capacity = 2 * length
        if capacity * self._data.itemsize > _MAX_HEAP_BYTES:
            capacity = max(length, _MIN_MAPPED_BYTES // self._data.itemsize)
        previous_values, self._data = self._data[: self._length], np.empty(capacity, self._dtype)
        self._data[: self._length] = previous_values

    def finish(self) -> NDArray[Any]:
        """Return the values without copying them. The result is invalid after `extend`."""
        return self._data[: self._length]


class ConstantOrGrowableArray(GrowableArray):
    """A growable array that allocates no memory while all its values are equal."""

    _constant: Any = None
    _repeat_count = 0

    def extend(self, values: NDArray[Any]) -> None:
        """Append `values`, expanding the constant into storage if any of them differs from it."""
        if len(values) and not self._length:
            if not self._repeat_count:
                self._constant = values[0]
            if (values == self._constant).all():
                self._repeat_count += len(values)
                return
            super().extend(np.full(self._repeat_count, self._constant))
        super().extend(values)

    def finish(self) -> NDArray[Any]:
        """Return the values, which are read-only if they are all equal."""
        if self._length or not self._repeat_count:
            return super().finish()
        return np.broadcast_to(np.array(self._constant, self._dtype), self._repeat_count)
