"""Functions of one float for the fold's kernels to call. Like `elementary`, they give the same bits on any machine."""

from streamlearn.numerics.elementary import _exp, _horner, _log, exp2_ratio, power_of_two
from streamlearn.numerics.jit import called

_DIGAMMA = (-1 / 240, 1 / 252, -1 / 120, 1 / 12)  # The asymptotic series in 1/x², highest first


@called
def exp(x: float) -> float:
    return _exp(x)


@called
def log(x: float) -> float:
    """Give log x, for x > 0."""
    return _log(x)


@called
def log1p(x: float) -> float:
    """Give log(1 + x). The quotient cancels the rounding of 1 + x."""
    rounded = 1 + x
    return x if rounded == 1 else log(rounded) * (x / (rounded - 1))


@called
def doubled(time: float, half_life: float) -> float:
    """Give 2^(time / half-life), or 0 where that is below 2⁻⁶⁰⁰."""
    factor, whole = exp2_ratio(time, half_life)
    return factor * power_of_two(whole) if whole > -600 else 0.0


@called
def digamma_rise(a: float, m: float) -> float:
    """Give ψ(a + m) − ψ(a) to about 11 digits, by the recurrence and then the asymptotic series."""
    if m == 0:
        return 0.0
    total = 0.0
    while a < 10:
        total, a = total + m / (a * (a + m)), a + 1
    near, far = 1 / (a * a), 1 / ((a + m) * (a + m))
    series = near * _horner(_DIGAMMA, near) - far * _horner(_DIGAMMA, far)
    return total + log1p(m / a) + m / (2 * a * (a + m)) + series
