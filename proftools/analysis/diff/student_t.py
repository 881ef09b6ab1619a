"""Critical values of Student's t distribution, for arrays of levels and degrees of freedom."""

import math

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

_TOLERANCE = 1e-11
_MAX_ITERATIONS = 1000


def compute_critical_values(alpha: FloatArray, degrees: FloatArray) -> FloatArray:
    """Return each t for which P(|T| > t) is `alpha`, with `degrees` degrees of freedom."""
    log_beta = np.array(
        [math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5) for a in (degrees / 2).tolist()]
    )
    log_alpha = np.log(alpha)
    critical: FloatArray = np.sqrt(-2 * log_alpha)
    # The log of the tail is concave in log t, so Newton's method converges from any start.
    for _ in range(_MAX_ITERATIONS):
        log_tail, slope = _compute_log_tail(critical, degrees, log_beta)
        step = (log_alpha - log_tail) / slope
        critical = critical * np.exp(step)
        if (np.abs(step) < math.sqrt(_TOLERANCE)).all():
            break
    return critical


def _compute_log_tail(
    t: FloatArray, degrees: FloatArray, log_beta: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return log P(|T| > `t`), and its derivative with respect to log `t`.

    The tail is the incomplete beta function I(x; a, 1/2), where a is `degrees` / 2 and x is
    `degrees` / (`degrees` + `t`²). `log_beta` is log B(a, 1/2).
    """
    a = degrees / 2
    x, complement = degrees / (degrees + t * t), t * t / (degrees + t * t)
    log_factor = a * np.log(x) + np.log(complement) / 2 - log_beta
    # The fraction converges quickly only for small x. Otherwise I(x; a, b) = 1 - I(1 - x; b, a).
    is_reflected = x > (a + 1) / (a + 2.5)
    first, second = np.where(is_reflected, 0.5, a), np.where(is_reflected, a, 0.5)
    fraction = _evaluate_beta_fraction(np.where(is_reflected, complement, x), first, second)
    log_tail = log_factor - np.log(first * fraction)
    log_tail[is_reflected] = np.log1p(-np.exp(log_tail[is_reflected]))
    return log_tail, -2 * np.exp(log_factor - log_tail)


def _evaluate_beta_fraction(x: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    """Evaluate the continued fraction 1 + d1 / (1 + d2 / ...) of DLMF 8.17.22 by Lentz's method."""
    value: FloatArray = np.ones_like(x)
    numerator_ratio, denominator_ratio = np.ones_like(x), np.zeros_like(x)
    for index in range(1, _MAX_ITERATIONS):
        m = index // 2
        coefficient = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = coefficient * x / ((a + index - 1) * (a + index))
        numerator_ratio = 1 + term / numerator_ratio
        denominator_ratio = 1 / (1 + term * denominator_ratio)
        factor = numerator_ratio * denominator_ratio
        value = value * factor
        if (np.abs(factor - 1) < _TOLERANCE).all():
            break
    return value
