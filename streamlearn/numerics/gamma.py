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
