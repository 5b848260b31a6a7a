"""Differences of log-gamma values that keep their digits when the arguments are huge."""

from typing import Any

import numpy as np

from streamlearn.numerics import Floats

STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # Exact to float64 from 15 on.


def log_rising(a: Any, m: Any) -> Floats:
    """log Γ(a + m) − log Γ(a), for m ≥ 0.

    >>> round(float(log_rising(1e15, 1.0) - np.log(1e15)), 13)
    0.0
    """
    from scipy.special import gammaln

    small = np.less(a, 15)
    if small.all():
        return np.asarray(gammaln(a + m) - gammaln(a))
    x = np.maximum(a, 15.0)
    stirling = (x - 0.5) * np.log1p(m / x) - m + m * np.log(x + m) + (_series(x + m) - _series(x))
    return np.asarray(np.where(small, gammaln(a + m) - gammaln(a), stirling) if small.any() else stirling)


def _series(x: Any) -> Any:
    total, step = 0.0, 1 / x / x
    for coefficient in STIRLING:
        total = total * step + coefficient
    return total / x


def log_beta(a: Any, b: Any) -> Floats:
    """log B(a, b)."""
    small = np.minimum(a, b)
    return log_rising(1.0, small) - np.log(small) - log_rising(np.maximum(a, b), small)  # type: ignore[no-any-return]


def digamma_rise(a: Any, m: Any) -> Floats:
    """ψ(a + m) − ψ(a), the slope of `log_rising` in a.

    >>> round(float(digamma_rise(1e15, 1.0) * 1e15), 13)
    1.0
    """
    from scipy.special import digamma

    x = np.maximum(a, 1e3)
    gap = m / x / (x + m)  # 1/x − 1/(x + m)
    series = np.log1p(m / x) + gap * (0.5 + (1 / x + 1 / (x + m)) / 12)
    return np.asarray(np.where(a < 1e3, digamma(a + m) - digamma(a), series))


def log_binomial(m: Floats, n: Floats, odds: Floats) -> Floats:
    """log P(m successes and n failures) at these odds of success, for any real m, n ≥ 0.

    Log-gammas of huge counts would cancel. This is Loader's saddle-point form, in which every term is small.

    >>> round(float(np.exp(log_binomial(np.array(1.0), np.array(2.0), np.array(1.0)))), 13)
    0.375
    """
    total = m + n
    lost = _deviance(m, total / (1 + 1 / odds)) + _deviance(n, total / (1 + odds))
    return np.asarray(_log_peak(m) + _log_peak(n) - _log_peak(total) - lost)


def _log_peak(k: Floats) -> Floats:
    """k·log k − k − log k!, the log probability of k under a Poisson of mean k."""
    from scipy.special import gammaln, xlogy

    x = np.maximum(k, 15.0)
    return np.asarray(np.where(k < 15, xlogy(k, k) - k - gammaln(k + 1), -np.log(2 * np.pi * x) / 2 - _series(x)))


def _deviance(k: Floats, mean: Floats) -> Floats:
    """k·log(k / mean) − k + mean, by a series where the two are close."""
    from scipy.special import kl_div

    ratio = (k - mean) / (k + mean)
    tail = np.polyval([2 / (2 * j + 3) for j in range(7, -1, -1)], ratio**2)
    return np.where(np.abs(ratio) < 0.1, ratio * (k - mean + k * ratio**2 * tail), kl_div(k, mean))
