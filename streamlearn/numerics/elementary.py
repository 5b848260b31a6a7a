"""log, 2ˣ, sin and log k! from + − × ÷ and the fused multiply-add, to about a unit in the last place.

The C library's own differ in the last bit between processors, and would make digests differ.
"""

from math import factorial, pi

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.gamma import STIRLING
from streamlearn.numerics.jit import inline, kernel
from streamlearn.numerics.lanes import fma

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # The first is short, so its multiples are exact.
_LOG_ROOT_2PI = 0.9189385332046728

# Taylor's coefficients, highest first
_ATANH = tuple(2 / (2 * k + 1) for k in range(11, 0, -1))
_EXP = tuple(1 / factorial(k) for k in range(13, -1, -1))
_SIN = tuple((-1) ** k / factorial(2 * k + 1) for k in range(8, -1, -1))
_COS = tuple((-1) ** k / factorial(2 * k) for k in range(8, -1, -1))
_FACTORIALS = np.array([float(factorial(k)) for k in range(15)])


@inline
def _horner(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = fma(total, x, coefficient)
    return total


@inline
def power_of_two(exponent: float) -> float:
    """2 to a whole power, exactly; 0 below float64's normal range."""
    return float(np.int64(np.int64(min(max(exponent, -1023.0), 1023.0) + 1023) << 52).view(np.float64))


@inline
def exp2_ratio(a: float, b: float) -> tuple[float, float]:
    """2^(a/b) as a factor near 1 and a whole exponent. The remainder is exact, so a huge ratio loses no digits."""
    whole = np.floor(a / b + 0.5)
    return _horner(_EXP, fma(-whole, b, a) / b * (_LN2_HIGH + _LN2_LOW)), whole


@inline
def _log(x: float) -> float:
    """For x = 2ᵉ(1 + f) with f small, log x = e·log 2 + 2·atanh(f / (2 + f))."""
    lift = 64.0 if x < 1e-300 else 0.0  # Subnormal numbers have no exponent to read.
    x *= power_of_two(lift)
    exponent = float((np.float64(x * 0.7071067811865476).view(np.int64) >> 52) - 1022)
    f = x * power_of_two(2 - exponent) / 4 - 1
    s, half_square, exponent = f / (2 + f), f * f / 2, exponent - lift
    rest = s * (half_square + s * s * _horner(_ATANH, s * s)) + exponent * _LN2_LOW
    return exponent * _LN2_HIGH + (f - (half_square - rest))


@kernel
def _logs(values: Floats) -> None:
    for index in range(len(values)):
        values[index] = _log(values[index]) if values[index] > 0 else np.nan


def log(values: Floats) -> Floats:
    """The natural logarithm; NaN unless a value is positive."""
    _logs(result := np.array(values))
    return result


@kernel
def _log_factorials(values: Floats, small: Floats) -> None:
    for index in range(len(values)):
        k = values[index]
        if k < len(small):
            values[index] = small[int(k)]
        else:
            values[index] = (k + 0.5) * _log(k) - k + _LOG_ROOT_2PI + _horner(STIRLING, 1 / (k * k)) / k


def log_factorial(counts: Floats) -> Floats:
    """log k! for whole k ≥ 0."""
    _log_factorials(result := np.array(counts), log(_FACTORIALS))
    return result


@kernel
def _waves(values: Floats, period: float, harmonic: float, quarters: int) -> None:
    for index in range(len(values)):
        turns = harmonic * fma(-np.floor(values[index] / period), period, values[index]) / period
        nearest = np.floor(4 * turns + 0.5)
        x, quadrant = (turns - nearest / 4) * (2 * pi), int(nearest) + quarters
        value = _horner(_COS, x * x) if quadrant & 1 else x * _horner(_SIN, x * x)
        values[index] = 0.0 - value if quadrant & 2 else value


def wave(values: Floats, period: float, harmonic: int, cosine: bool) -> Floats:
    """sin or cos of 2π·harmonic·value / period. Whole periods are taken off exactly, and quarter turns are exact.

    >>> wave(np.array([0.0, 6.0, 12.0, 24e12 + 18]), 24.0, 1, cosine=False).tolist()
    [0.0, 1.0, 0.0, -1.0]
    """
    _waves(result := np.array(values), period, float(harmonic), int(cosine))
    return result
