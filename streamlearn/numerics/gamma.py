"""Differences of log-gamma values that keep their digits when the arguments are huge. All take floats or arrays."""

from math import pi

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import Numbers, log, log1p, piecewise, polynomial, positive, special, where

STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # Exact to float64 from 15 on.
_DEVIANCE = tuple(2 / (2 * j + 3) for j in range(7, -1, -1))


def log_rising(a: Numbers, m: Numbers) -> Numbers:
    """Give log Γ(a + m) − log Γ(a), for m ≥ 0.

    >>> round(float(log_rising(1e15, 1.0) - np.log(1e15)), 13)
    0.0
    """
    if type(a) is float:
        return _rising_small(a, m) if a < 15 else _rising_large(a, m)
    return piecewise([(a < 15, _rising_small), (True, _rising_large)], a, m)


def _rising_small(a: Numbers, m: Numbers) -> Numbers:
    total = a + m
    gammaln = special(type(total)).gammaln
    return gammaln(total) - gammaln(a)


def _rising_large(a: Numbers, m: Numbers) -> Numbers:
    return (a - 0.5) * log1p(m / a) - m + m * log(a + m) + (_series(a + m) - _series(a))


def _series(x: Numbers) -> Numbers:
    return polynomial(STIRLING, 1 / x / x) / x


def log_beta(a: Numbers, b: Numbers) -> Numbers:
    """Give log B(a, b)."""
    small, large = where(a < b, a, b), where(a < b, b, a)
    return log_rising(1.0, small) - log(small) - log_rising(large, small)


def digamma_rise(a: Numbers, m: Numbers) -> Floats:
    """Give ψ(a + m) − ψ(a), the slope of `log_rising` in a, as an array.

    >>> round(float(digamma_rise(1e15, 1.0) * 1e15), 13)
    1.0
    """
    from scipy.special import digamma

    x = np.maximum(a, 1e3)
    gap = m / x / (x + m)  # 1/x − 1/(x + m)
    series = np.log1p(m / x) + gap * (0.5 + (1 / x + 1 / (x + m)) / 12)
    return np.asarray(np.where(a < 1e3, digamma(a + m) - digamma(a), series))


def log_binomial(m: Numbers, n: Numbers, odds: Numbers) -> Numbers:
    """Give log P(m successes and n failures) at these odds of success, for any real m, n ≥ 0.

    Log-gammas of huge counts would cancel. This is Loader's saddle-point form, in which every term is small.

    >>> round(float(np.exp(log_binomial(1.0, 2.0, 1.0))), 13)
    0.375
    """
    total = m + n
    lost = _deviance(m, total / (1 + 1 / odds)) + _deviance(n, total / (1 + odds))
    return _log_peak(m) + _log_peak(n) - _log_peak(total) - lost


def _log_peak(k: Numbers) -> Numbers:
    """Give k·log k − k − log k!, the log probability of k under a Poisson of mean k."""
    return piecewise([(k < 15, _log_peak_small), (True, _log_peak_large)], k)


def _log_peak_small(k: Numbers) -> Numbers:
    functions = special(type(k))
    return functions.xlogy(k, k) - k - functions.gammaln(k + 1)


def _log_peak_large(k: Numbers) -> Numbers:
    return -log(2 * pi * k) / 2 - _series(k)


def _deviance(k: Numbers, mean: Numbers) -> Numbers:
    """Give k·log(k / mean) − k + mean, by a series where the two are close."""
    ratio = (k - mean) / positive(k + mean)
    series = ratio * (k - mean + k * (ratio * ratio) * polynomial(_DEVIANCE, ratio * ratio))
    return where(abs(ratio) < 0.1, series, special(type(ratio)).kl_div(k, mean))
