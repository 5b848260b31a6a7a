"""log, exp, powers, sin and log k! from + − × ÷ and the fused multiply-add, to about a unit in the last place.

The C library's own differ in the last bit between processors, and would make digests differ.
"""

from math import factorial, pi

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import Numbers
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

_LOG, _LOG_FACTORIAL, _SINE, _COSINE, _EXPONENTIAL = range(5)
_MOST_FACTORS = 64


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


@inline
def _exp(x: float) -> float:
    """For x = k·log 2 + r with r small, exp x = 2ᵏ·exp r. The power comes in halves, to reach float64's whole range."""
    if x != x:
        return x
    x = min(max(x, -1000.0), 1000.0)
    whole = np.floor(x / (_LN2_HIGH + _LN2_LOW) + 0.5)
    rest, half = (x - whole * _LN2_HIGH) - whole * _LN2_LOW, np.floor(whole / 2)
    return _horner(_EXP, rest) * power_of_two(half) * power_of_two(whole - half)


@kernel
def _power(x: float, y: float) -> float:
    if x != x or y != y:
        return np.nan
    if y == np.floor(y) and abs(y) <= _MOST_FACTORS:
        product = 1.0
        for _ in range(int(abs(y))):
            product *= x
        return product if y >= 0 else 1 / product
    if y == 0.5 or x == 0:
        return float(np.sqrt(x))
    size = _exp(y * _log(abs(x)))
    return -size if x < 0 and y / 2 != np.floor(y / 2) else size


@kernel
def _power_all(x: Floats, y: Floats) -> None:
    for index in range(len(x)):
        x[index] = _power(x[index], y[index])


@inline
def _log_factorial(k: float) -> float:
    if k < len(_FACTORIALS):
        return _log(_FACTORIALS[int(k)])
    return (k + 0.5) * _log(k) - k + _LOG_ROOT_2PI + _horner(STIRLING, 1 / (k * k)) / k


@inline
def _wave(value: float, period: float, harmonic: float, quarters: int) -> float:
    turns = harmonic * fma(-np.floor(value / period), period, value) / period
    nearest = np.floor(4 * turns + 0.5)
    x, quadrant = (turns - nearest / 4) * (2 * pi), int(nearest) + quarters
    found = _horner(_COS, x * x) if quadrant & 1 else x * _horner(_SIN, x * x)
    return 0.0 - found if quadrant & 2 else found


@kernel
def _apply(function: int, value: float, period: float, harmonic: float) -> float:
    if function == _LOG:
        return _log(value) if value > 0 else np.nan
    if function == _EXPONENTIAL:
        return _exp(value)
    if function == _LOG_FACTORIAL:
        return _log_factorial(value)
    return _wave(value, period, harmonic, int(function == _COSINE))


@kernel
def _apply_all(function: int, values: Floats, period: float, harmonic: float) -> None:
    for index in range(len(values)):
        values[index] = _apply(function, values[index], period, harmonic)


def _mapped(function: int, values: Numbers, period: float = 0.0, harmonic: float = 0.0) -> Numbers:
    if type(values) is float:
        return _apply(function, values, period, harmonic)
    result = np.array(values)
    _apply_all(function, result, period, harmonic)
    return result


def log(values: Numbers) -> Numbers:
    """Give the natural logarithm, or NaN unless a value is positive."""
    return _mapped(_LOG, values)


def exp(values: Numbers) -> Numbers:
    return _mapped(_EXPONENTIAL, values)


def power(x: Numbers, y: Numbers) -> Numbers:
    """Give xʸ where that is a real number. A small whole power is a plain product.

    >>> power(2.0, 3.0), power(np.array([9.0, -2.0]), np.array([0.5, -1.0])).tolist()
    (8.0, [3.0, -0.5])
    """
    if type(x) is float:
        return _power(x, y)
    result = np.array(x)
    _power_all(result, np.array(y))
    return result


def log_factorial(counts: Numbers) -> Numbers:
    """Give log k! for whole k ≥ 0."""
    return _mapped(_LOG_FACTORIAL, counts)


def wave(values: Numbers, period: float, harmonic: int, cosine: bool) -> Numbers:
    """Give sin or cos of 2π·harmonic·value / period. Whole periods are taken off exactly, and quarter turns are exact.

    >>> wave(np.array([0.0, 6.0, 12.0, 24e12 + 18]), 24.0, 1, cosine=False).tolist()
    [0.0, 1.0, 0.0, -1.0]
    """
    return _mapped(_COSINE if cosine else _SINE, values, period, float(harmonic))
