"""Quantiles and distribution functions of the Beta and the Gamma, for many keys at once and counts of any size.

scipy's lose digits from shapes of about a million on, and are far off at 1e16. But for a Gamma variable G(a) with a
large shape, log G(a) is nearly Gaussian, and so is the logit of a Beta variable, log G(a) − log G(b). There a
Cornish–Fisher expansion in five cumulants takes over. Its error is about 1/a² standard deviations.

scipy also fails where only one shape is large, as for Beta(1000, 1e9). With N = b + (a − 1)/2, such a variable x is

    −N·log(1 − x) = G(a)·(1 + (a − 1)(a + 1 + G(a)) / (24·N²))

with an error of the order of (a/b)⁴.
"""

from typing import Any

import numpy as np

from streamlearn.numerics import Floats, Mask

_LARGE = 3e5  # The least shape for the expansion
_LOPSIDED = 500  # The least ratio of a Beta's shapes for it to be taken as a Gamma
_FARTHEST = 40.0  # In standard deviations. A Gaussian's tail beyond it is 0 in float64.
_NEWTON_STEPS = 4


def gamma_quantile(shape: Floats, tail: Any, upper: bool = False) -> Floats:
    """Give the value with the probability `tail` below it, or if `upper` above it, for a rate of 1."""
    from scipy.special import gammainccinv, gammaincinv

    inverse = gammainccinv if upper else gammaincinv
    large = shape >= _LARGE
    if not large.any():
        return np.asarray(inverse(shape, tail))
    shape, tail, large = np.broadcast_arrays(shape, tail, large)
    found = np.empty(shape.shape)
    found[~large] = inverse(shape[~large], tail[~large])
    found[large] = shape[large] * np.exp(_LogRatio(shape[large], np.inf).quantile(tail[large], upper))
    return found


def gamma_cdf(shape: Floats, x: Floats) -> Floats:
    """Give P(G(shape) ≤ x)."""
    from scipy.special import gammainc

    shape, x = np.broadcast_arrays(shape, x)
    found, large = np.empty(shape.shape), shape >= _LARGE
    found[~large] = gammainc(shape[~large], x[~large])
    if large.any():
        found[large] = _LogRatio(shape[large], np.inf).cdf(x[large] / shape[large])
    return found


def beta_quantile(a: Floats, b: Floats, tail: Any, upper: bool = False) -> Floats:
    """Give the value with the probability `tail` below it, or if `upper` above it.

    >>> even = np.array([0.5e18])
    >>> ((beta_quantile(even, even, 0.025) - 0.5) / 0.5e-9).round(4).tolist()
    [-1.96]
    """
    from scipy.special import betainccinv, betaincinv

    inverse = betainccinv if upper else betaincinv
    if not (np.maximum(a, b) >= _LARGE).any():
        return np.asarray(inverse(a, b, tail))
    a, b, tail = np.broadcast_arrays(a, b, tail)
    found, large, rare, sure = np.empty(a.shape), np.minimum(a, b) >= _LARGE, _is_rare(a, b), _is_rare(b, a)
    usual = ~(large | rare | sure)
    found[usual] = inverse(a[usual], b[usual], tail[usual])
    found[large] = 1 / (1 + b[large] / a[large] * np.exp(-_LogRatio(a[large], b[large]).quantile(tail[large], upper)))
    found[rare] = -np.expm1(-_rare_quantile(a[rare], b[rare], tail[rare], upper))
    found[sure] = np.exp(-_rare_quantile(b[sure], a[sure], tail[sure], not upper))
    return found


def beta_cdf(a: Floats, b: Floats, x: Floats, complement: Floats) -> Floats:
    """Give P(Beta(a, b) ≤ x). Near 1, the caller may know the `complement` 1 − x to more digits than x holds."""
    from scipy.special import betainc, betaincc, gammainc, gammaincc

    a, b, x, complement = np.broadcast_arrays(a, b, x, complement)
    found, large, rare, sure = np.empty(a.shape), np.minimum(a, b) >= _LARGE, _is_rare(a, b), _is_rare(b, a)
    small = ~(large | rare | sure)
    high, usual = small & (complement < 1e-3), small & ~(complement < 1e-3)
    found[usual] = betainc(a[usual], b[usual], x[usual])
    found[high] = betaincc(b[high], a[high], complement[high])
    if small.all():
        return found
    found[rare] = gammainc(a[rare], _as_gamma(a[rare], b[rare], x[rare]))
    found[sure] = gammaincc(b[sure], _as_gamma(b[sure], a[sure], complement[sure]))
    with np.errstate(divide="ignore"):
        found[large] = _LogRatio(a[large], b[large]).cdf(x[large] / complement[large] * (b[large] / a[large]))
    return found


def _is_rare(a: Floats, b: Floats) -> Mask:
    """Tell where b alone is large, and far larger than a."""
    return (a < _LARGE) & (b >= _LARGE) & (b >= _LOPSIDED * a)


def _rare_quantile(a: Floats, b: Floats, tail: Floats, upper: bool) -> Floats:
    """Give −log(1 − x) for the quantile x."""
    gamma, size = gamma_quantile(a, tail, upper), b + (a - 1) / 2
    return np.where(np.isinf(gamma), gamma, gamma / size * _stretch(a, size, np.minimum(gamma, size)))


def _as_gamma(a: Floats, b: Floats, x: Floats) -> Floats:
    """Give the value of G(a) that stands for x. Above a half there is no probability left."""
    size = b + (a - 1) / 2
    scaled = -size * np.log1p(-np.minimum(x, 0.5))
    return np.asarray(scaled / _stretch(a, size, scaled))


def _stretch(a: Floats, size: Floats, gamma: Floats) -> Floats:
    return 1 + (a - 1) / size * (a + 1 + gamma) / size / 24


class _LogRatio:
    """The distribution of log(G(a)/a) − log(G(b)/b) for large shapes, as a polynomial in a standard Gaussian z."""

    def __init__(self, a: Floats, b: Floats | float) -> None:
        # The cumulants of log G(a) are ψ(a), ψ′(a) and so on, here from their series in 1/a. The unit is about one
        # standard deviation, so that no power underflows.
        s, t = 1 / a, 1 / b
        unit = np.sqrt(s + t)
        u, v = s / unit**2, t / unit**2
        mean = (t / 2 + t**2 / 12) - (s / 2 + s**2 / 12)
        variance = u * (1 + s / 2 + s**2 / 6) + v * (1 + t / 2 + t**2 / 6)
        third = (v**2 * (1 + t) - u**2 * (1 + s)) * unit / variance**1.5
        fourth = 2 * (u**3 + v**3) * unit**2 / variance**2
        fifth = 6 * (v**4 - u**4) * unit**3 / variance**2.5
        terms = [
            (1.0, [0, 1, 0, 0, 0]),
            (third / 6, [-1, 0, 1, 0, 0]),
            (fourth / 24, [0, -3, 0, 1, 0]),
            (third**2 / 36, [0, 5, 0, -2, 0]),
            (fifth / 120, [3, 0, -6, 0, 1]),
            (third * fourth / 24, [-2, 0, 5, 0, -1]),
            (third**3 / 324, [17, 0, -53, 0, 12]),
        ]
        self._sd = unit * np.sqrt(variance)
        self._coefficients = self._sd * sum(np.outer(powers, factor) for factor, powers in terms)
        self._coefficients[0] += mean

    def _at(self, z: Any) -> Floats:
        return np.asarray(np.polynomial.polynomial.polyval(z, self._coefficients, tensor=False))

    def quantile(self, tail: Floats, upper: bool) -> Floats:
        from scipy.special import ndtri

        z = -ndtri(tail) if upper else ndtri(tail)
        return np.where(np.isinf(z), z, self._at(np.clip(z, -_FARTHEST, _FARTHEST)))

    def cdf(self, ratio: Floats) -> Floats:
        """Give the probability below log(`ratio`), by Newton's method on the polynomial, which is nearly straight."""
        from scipy.special import ndtr

        with np.errstate(divide="ignore"):
            target = np.clip(np.log(ratio), self._at(-_FARTHEST), self._at(_FARTHEST))
        z, slopes = target / self._sd, np.polynomial.polynomial.polyder(self._coefficients)
        for _ in range(_NEWTON_STEPS):
            z -= (self._at(z) - target) / np.polynomial.polynomial.polyval(z, slopes, tensor=False)
        return np.asarray(ndtr(z))
