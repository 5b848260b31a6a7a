"""Whole events scored by sums of their own, which a `Fit` for each would take a hundred times as long to do."""

import numpy as np
from scipy.special import fdtr, stdtr

from streamlearn.families.contract import Sums
from streamlearn.families.gaussian.family import Prior
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import two_sum
from streamlearn.numerics.factor import rounding
from streamlearn.numerics.gamma import log_rising
from streamlearn.numerics.recursive import solve_each


def scores(sums: Sums, rows: Ints, points: Floats, prior: Prior) -> dict[str, Floats]:
    """The `mean`, `log_density` and `cdf` of the Student-t at each point. The prior enters as it does a `Fit`.

    For several fields, `cdf` is ½ + ½·P(nearer to the mean than the point), so that a central interval of it stands for
    the predictive ellipsoid. The squared Mahalanobis distance over the number of fields is an F variable.
    """
    size, origins = points.shape[1], sums.origins[rows]
    weights = np.array([prior.alpha] + [2 * prior.b] * size)
    solved, pivots, means = solve_each(
        sums.values, rows, rounding(sums.counts), _about(origins, prior.mean), weights, _about(origins, points)
    )
    df = sums.values[rows, 0, 0] + (2 * prior.a if prior.alpha else -size)
    df[(df <= 0) | ~pivots.all(axis=1)] = np.nan
    scatter = pivots[:, 1:] * (1 + 1 / pivots[:, :1])
    standard = solved[:, 1:] / np.sqrt(scatter)
    distance = (standard**2).sum(axis=1)
    log_peak = log_rising(df / 2, size / 2) - np.log(np.pi * scatter).sum(axis=1) / 2
    mean = origins + means[:, 1:]
    return {
        "mean": mean if size > 1 else mean[:, 0],
        "log_density": log_peak - (df + size) / 2 * np.log1p(distance),
        "cdf": (1 + fdtr(size, df, distance * df / size)) / 2 if size > 1 else stdtr(df, standard[:, 0] * np.sqrt(df)),
    }


def _about(origins: Floats, values: Floats | float) -> Floats:
    """The rows (1, values − origins), in double-double."""
    rows = np.zeros((len(origins), 2, 1 + origins.shape[1]))
    rows[:, 0, 0] = 1
    rows[:, 0, 1:], rows[:, 1, 1:] = two_sum(values, -origins)
    return rows
