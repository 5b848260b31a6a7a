"""The moments of σ(η) for a Gaussian η. Only answers use them, so they may use the C library."""

from math import erfc, exp, pi, sqrt

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.jit import inline, kernel

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_NARROW, _WIDE = 0.15, 100.0  # Standard deviations of η
_REACH = 8.5  # In standard deviations


@inline
def _sigmoid(x: float) -> float:
    return 1 / (1 + exp(-max(x, -600.0)))


@kernel
def moments(eta: float, variance: float) -> tuple[float, float, float]:
    """Give E[p], E[1 − p] and var[p] for p = σ(η).

    A narrow η takes Gauss–Hermite nodes, and others the trapezoid rule, which converges geometrically. To a very wide
    one σ is nearly a step. The sums are of the smaller of p and 1 − p, less its value at the mean, so little cancels.

    >>> [round(each, 6) for each in moments(1.0, 4.0)]
    [0.647726, 0.352274, 0.087679]
    """
    if not (abs(eta) < np.inf and variance >= 0):
        return np.nan, np.nan, np.nan
    low, sd = -abs(eta), sqrt(variance)
    if sd > _WIDE:
        z = low / sqrt(variance + pi * pi / 3)
        mean = max(erfc(-z / sqrt(2.0)) / 2, 1e-260)
        spread = max(mean * (1 - mean) - exp(-z * z / 2) / sqrt(2 * pi) / sd, 0.0)
    else:
        centre, step = _sigmoid(low), 0.6 / max(sd, 0.8)
        count = len(_NODES) if sd < _NARROW else int((2 * _REACH + min(2 * sd, -low / sd, 40.0)) / step) + 1
        total = first = second = 0.0
        for node in range(count):
            z = _NODES[node] if sd < _NARROW else node * step - _REACH
            weight, gap = _WEIGHTS[node] if sd < _NARROW else exp(-z * z / 2), _sigmoid(low + sd * z) - centre
            total, first, second = total + weight, first + weight * gap, second + weight * gap * gap
        mean, spread = centre + first / total, max(second / total - (first / total) ** 2, 0.0)
    return (1 - mean, mean, spread) if eta > 0 else (mean, 1 - mean, spread)


@kernel
def moments_of_all(etas: Floats, variances: Floats, found: Floats) -> None:
    for index in range(len(etas)):
        found[0, index], found[1, index], found[2, index] = moments(etas[index], variances[index])
