"""Scaling of fractional weights for pprof and callgrind, which store only integers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from proftools.model.profile import Metric

_SUM_LIMIT = 1 << 62
_MAX_DECIMALS = 9
_MICROSECONDS_PER_SECOND = 10**6


class IntegerScale(NamedTuple):
    """The name and unit of a metric after its weights are converted to integers."""

    name: str
    unit: str | None
    factor: float
    """The power of ten by which the weights are multiplied."""


def choose_integer_scale(metric: Metric, weights: Iterable[float]) -> IntegerScale:
    """Choose the scale that makes `weights` integers while the total of `metric` fits in int64.

    Seconds become microseconds. Other units keep up to nine decimals.
    """
    if metric.unit == "seconds" and metric.total * _MICROSECONDS_PER_SECOND < _SUM_LIMIT:
        return IntegerScale(metric.name, "microseconds", _MICROSECONDS_PER_SECOND)
    decimals = 0
    for weight in weights:
        while decimals < _MAX_DECIMALS and not math.isclose(weight, round(weight, decimals)):
            decimals += 1
    while metric.total * 10**decimals >= _SUM_LIMIT:
        decimals -= 1
    if decimals == 0:
        return IntegerScale(metric.name, metric.unit, 1)
    name = f"{metric.name or 'weight'} in 1e{-decimals} {metric.unit or 'units'}"
    return IntegerScale(name, None, 10**decimals)
