"""Quantiles and distribution functions of the Beta and the Gamma, for floats or arrays, and counts of any size.

scipy's lose digits from shapes of about a million on, and are far off at 1e16. But for a Gamma variable G(a) with a
large shape, log G(a) is nearly Gaussian, and so is the logit of a Beta variable, log G(a) − log G(b). There a
Cornish–Fisher expansion in five cumulants takes over. Its error is about 1/a² standard deviations.

scipy also fails where only one shape is large, as for Beta(1000, 1e9). With N = b + (a − 1)/2, such a variable x is

    −N·log(1 − x) = G(a)·(1 + (a − 1)(a + 1 + G(a)) / (24·N²))

with an error of the order of (a/b)⁴.
"""

from functools import partial
from math import inf

from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    clip,
    exp,
    expm1,
    log,
    log1p,
    piecewise,
    polynomial,
    special,
    sqrt,
    where,
)

_LARGE = 3e5  # The least shape for the expansion
_LOPSIDED = 500  # The least ratio of a Beta's shapes for it to be taken as a Gamma
_FARTHEST = 40.0  # In standard deviations. A Gaussian's tail beyond it is 0 in float64.
_NEWTON_STEPS = 4
_TINY = 1e-150  # It stands in for a 0 that would be a divisor, or have its log taken.


def gamma_quantile(shape: Numbers, tail: Numbers, upper: bool = False) -> Numbers:
    """Give the value with the probability `tail` below it, or if `upper` above it, for a rate of 1."""
    functions = special(type(shape))
    usual = functions.gammainccinv if upper else functions.gammaincinv
    if type(shape) is float and shape < _LARGE:
        return usual(shape, tail)
    return piecewise([(shape >= _LARGE, partial(_large_gamma_quantile, upper)), (True, usual)], shape, tail)


def _large_gamma_quantile(upper: bool, shape: Numbers, tail: Numbers) -> Numbers:
    return shape * exp(_LogRatio(shape, inf).quantile(tail, upper))


def gamma_cdf(shape: Numbers, x: Numbers) -> Numbers:
    """Give P(G(shape) ≤ x)."""
    return piecewise([(shape >= _LARGE, _large_gamma_cdf), (True, special(type(shape)).gammainc)], shape, x)


def _large_gamma_cdf(shape: Numbers, x: Numbers) -> Numbers:
    return _LogRatio(shape, inf).cdf(x / shape)


def beta_quantile(a: Numbers, b: Numbers, tail: Numbers, upper: bool = False) -> Numbers:
    """Give the value with the probability `tail` below it, or if `upper` above it.

    >>> round((beta_quantile(0.5e18, 0.5e18, 0.025) - 0.5) / 0.5e-9, 4)
    -1.96
    """
    functions = special(type(a))
    usual = functions.betainccinv if upper else functions.betaincinv
    if type(a) is float and a < _LARGE and b < _LARGE:
        return usual(a, b, tail)
    cases = [
        ((a >= _LARGE) & (b >= _LARGE), lambda a, b, p: 1 / (1 + b / a * exp(-_LogRatio(a, b).quantile(p, upper)))),
        (_is_rare(a, b), lambda a, b, p: -expm1(-_rare_quantile(a, b, p, upper))),
        (_is_rare(b, a), lambda a, b, p: exp(-_rare_quantile(b, a, p, not upper))),
        (True, usual),
    ]
    return piecewise(cases, a, b, tail)


def beta_cdf(a: Numbers, b: Numbers, x: Numbers, complement: Numbers) -> Numbers:
    """Give P(Beta(a, b) ≤ x). Near 1, the caller may know the `complement` 1 − x to more digits than x holds."""
    functions = special(type(a))
    if type(a) is float and a < _LARGE and b < _LARGE and complement >= 1e-3:
        return functions.betainc(a, b, x)
    cases = [
        ((a >= _LARGE) & (b >= _LARGE), _large_beta_cdf),
        (_is_rare(a, b), lambda a, b, x, _: functions.gammainc(a, _as_gamma(a, b, x))),
        (_is_rare(b, a), lambda a, b, _, rest: functions.gammaincc(b, _as_gamma(b, a, rest))),
        (complement < 1e-3, lambda a, b, _, rest: functions.betaincc(b, a, rest)),
        (True, lambda a, b, x, _: functions.betainc(a, b, x)),
    ]
    return piecewise(cases, a, b, x, complement)


def _large_beta_cdf(a: Numbers, b: Numbers, x: Numbers, complement: Numbers) -> Numbers:
    return _LogRatio(a, b).cdf(x / clip(complement, _TINY, 1.0) * (b / a))


def _is_rare(a: Numbers, b: Numbers) -> Flags:
    """Tell where b alone is large, and far larger than a."""
    return (a < _LARGE) & (b >= _LARGE) & (b >= _LOPSIDED * a)


def _rare_quantile(a: Numbers, b: Numbers, tail: Numbers, upper: bool) -> Numbers:
    """Give −log(1 − x) for the quantile x."""
    gamma, size = gamma_quantile(a, tail, upper), b + (a - 1) / 2
    return where(gamma == inf, gamma, gamma / size * _stretch(a, size, where(gamma < size, gamma, size)))


def _as_gamma(a: Numbers, b: Numbers, x: Numbers) -> Numbers:
    """Give the value of G(a) that stands for x. Above a half there is no probability left."""
    size = b + (a - 1) / 2
    scaled = -size * log1p(-clip(x, 0.0, 0.5))
    return scaled / _stretch(a, size, scaled)


def _stretch(a: Numbers, size: Numbers, gamma: Numbers) -> Numbers:
    return 1 + (a - 1) / size * (a + 1 + gamma) / size / 24


class _LogRatio:
    """The distribution of log(G(a)/a) − log(G(b)/b) for large shapes, as a polynomial in a standard Gaussian z."""

    def __init__(self, a: Numbers, b: Numbers) -> None:
        # The cumulants of log G(a) are ψ(a), ψ′(a) and so on, here from their series in 1/a. The unit is about one
        # standard deviation, so that no power underflows.
        s, t = 1 / a, 1 / b
        unit = sqrt(s + t)
        u, v = s / (s + t), t / (s + t)
        mean = (t / 2 + t * t / 12) - (s / 2 + s * s / 12)
        variance = u * (1 + s / 2 + s * s / 6) + v * (1 + t / 2 + t * t / 6)
        small = unit / sqrt(variance)
        third = (v * v * (1 + t) - u * u * (1 + s)) * small / variance
        fourth = 2 * (u * u * u + v * v * v) * small * small / variance
        fifth = 6 * (v * v * v * v - u * u * u * u) * small * small * small / variance
        square, cube, cross = third * third / 36, third * third * third / 324, third * fourth / 24
        self._sd = sd = unit * sqrt(variance)
        self._coefficients = [  # These are the Cornish–Fisher terms, gathered by power of z from the fourth down.
            sd * (fifth / 120 - cross + 12 * cube),
            sd * (fourth / 24 - 2 * square),
            sd * (third / 6 - fifth / 20 + 5 * cross - 53 * cube),
            sd * (1 - fourth / 8 + 5 * square),
            sd * (fifth / 40 - third / 6 - 2 * cross + 17 * cube) + mean,
        ]

    def quantile(self, tail: Numbers, upper: bool) -> Numbers:
        z = special(type(tail)).ndtri(tail) * (-1 if upper else 1)
        return where(abs(z) == inf, z, polynomial(self._coefficients, clip(z, -_FARTHEST, _FARTHEST)))

    def cdf(self, ratio: Numbers) -> Numbers:
        """Give the probability below log(`ratio`), by Newton's method on the polynomial, which is nearly straight."""
        terms = self._coefficients
        target = clip(log(clip(ratio, _TINY, inf)), polynomial(terms, -_FARTHEST), polynomial(terms, _FARTHEST))
        z, slopes = target / self._sd, [4 * terms[0], 3 * terms[1], 2 * terms[2], terms[3]]
        for _ in range(_NEWTON_STEPS):
            z = z - (polynomial(terms, z) - target) / polynomial(slopes, z)
        return special(type(z)).ndtr(z)
