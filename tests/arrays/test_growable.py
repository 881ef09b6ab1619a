"""Tests of arrays that grow in place."""

import numpy as np

from proftools.arrays import growable
from proftools.arrays.growable import ConstantOrGrowableArray, GrowableArray


def test_growable_array_every_storage_size_keeps_values(monkeypatch):
    monkeypatch.setattr(growable, "_MAX_HEAP_BYTES", 64)
    monkeypatch.setattr(growable, "_MIN_MAPPED_BYTES", 256)
    array, expected = GrowableArray(np.int32), []
    for length in (0, 1, 3, 0, 20, 40, 1, 500, 7):
        values = np.arange(len(expected), len(expected) + length)
        array.extend(values)
        expected += values.tolist()
        assert array.finish().tolist() == expected
    assert array.finish().dtype == np.int32


def test_constant_or_growable_array_different_value_expands_constant():
    array = ConstantOrGrowableArray(np.int64)
    array.extend(np.array([5, 5]))
    assert array.finish().strides == (0,)
    array.extend(np.array([6]))
    array.extend(np.array([5]))
    assert array.finish().tolist() == [5, 5, 6, 5]
