"""Type aliases for numpy arrays."""

from typing import Any

lazy import numpy as np
lazy from numpy.typing import NDArray

type IntArray = NDArray[Any]
"""An array of 32-bit or 64-bit integers."""
type WeightArray = NDArray[Any]
"""An array of int64, or of float64 if the values have fractions."""
type BoolArray = NDArray[np.bool_]
type ByteArray = NDArray[np.uint8]
