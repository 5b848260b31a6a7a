"""Frozen distributions of scipy.stats, from the figures of an entry. A `df` of None stands for a Gaussian."""

from functools import cache
from typing import Any

import numpy as np

from streamlearn.errors import QueryError
from streamlearn.numerics import Floats


def stats() -> Any:
    """Import scipy.stats, which takes longer to import than a query does to run."""
    from scipy import stats

    return stats


def point(value: float) -> Any:
    """Give a certain value. scipy's other distributions answer NaN where they have no spread."""
    return stats().rv_discrete(values=([value], [1.0]))()


def beta(a: float, b: float) -> Any:
    return stats().beta(a, b) if b else point(1)


def negative_binomial(mean: float, excess: float) -> Any:
    """Give the count whose variance passes its mean by `excess`.

    scipy takes 1 / (1 + odds), which rounds small odds. The shape makes up for that, so the mean is kept.
    """
    if not mean:
        return point(0)
    chance = 1 / (1 + excess / mean)
    if chance >= 1:
        return stats().poisson(mean)
    return stats().nbinom(mean * chance / (1 - chance), chance)


def student(centre: float, scale: float, df: float | None) -> Any:
    if not scale:
        return point(centre)
    return stats().norm(centre, scale) if df is None else stats().t(df, centre, scale)


def joint_student(centre: list[float], scale: list[float], like: list[list[float]], df: float | None) -> Any:
    """Give the distribution with these marginal scales, and the correlations of the matrix `like`."""
    with np.errstate(all="ignore"):
        ratios = np.array(scale) / np.sqrt(np.diag(like))
    shape = np.array(like) * np.outer(ratios, ratios)
    try:
        if df is None:  # Given a matrix, scipy would take fields of very different sizes for a singular one.
            root = np.linalg.cholesky(np.asarray_chkfinite(shape))
            return stats().multivariate_normal(centre, stats().Covariance.from_cholesky(root))
        return stats().multivariate_t(centre, shape, df)
    except (ValueError, np.linalg.LinAlgError):
        raise QueryError(
            "scipy cannot take the terms together, since their spreads are nil, nearly dependent or of very different "
            "sizes; name one term."
        ) from None


def log_student(median: float, scale: float, df: float | None) -> Any:
    """Give the distribution of y, where log y is a Student-t."""
    if not scale:
        return point(median)
    return stats().lognorm(scale, scale=median) if df is None else _log_t()(scale, df, scale=median)


@cache
def _log_t() -> Any:
    """Define the log-t distribution, which scipy lacks, after the pattern of its `lognorm`."""
    t, base = stats().t, stats().rv_continuous

    class LogT(base):  # type: ignore[misc, valid-type]
        def _logpdf(self, x: Floats, s: Floats, df: Floats) -> Any:
            logs = np.log(np.where(x > 0, x, 1.0))
            return np.where(x > 0, t.logpdf(logs, df, scale=s) - logs, -np.inf)

        def _pdf(self, x: Floats, s: Floats, df: Floats) -> Any:
            return np.exp(self._logpdf(x, s, df))

        def _cdf(self, x: Floats, s: Floats, df: Floats) -> Any:
            return t.cdf(np.log(x), df, scale=s)

        def _sf(self, x: Floats, s: Floats, df: Floats) -> Any:
            return t.sf(np.log(x), df, scale=s)

        def _ppf(self, q: Floats, s: Floats, df: Floats) -> Any:
            return np.exp(t.ppf(q, df, scale=s))

        def _stats(self, s: Floats, df: Floats) -> tuple[float, float, float, float]:
            return np.inf, np.inf, np.nan, np.nan

    return LogT(a=0.0, name="log_t")


def hurdle_gamma(p_zero: float, shape: float, scale: float) -> Any:
    """Give the distribution that is 0 with the probability `p_zero`, and otherwise a Gamma."""
    return _hurdle_gamma()(p_zero, shape, scale=scale)


@cache
def _hurdle_gamma() -> Any:
    """Define the hurdle Gamma, which scipy lacks, after the pattern of its `gamma`. `pdf` is of the part above 0."""
    gamma, base = stats().gamma, stats().rv_continuous

    class HurdleGamma(base):  # type: ignore[misc, valid-type]
        def _argcheck(self, p: Floats, a: Floats) -> Any:
            return (p >= 0) & (p < 1) & (a > 0)

        def _open_support_mask(self, x: Floats, *_: Floats) -> Any:
            return (x >= 0) & (x < np.inf)

        def _pdf(self, x: Floats, p: Floats, a: Floats) -> Any:
            return np.where(x > 0, (1 - p) * gamma.pdf(x, a), 0.0)

        def _cdf(self, x: Floats, p: Floats, a: Floats) -> Any:
            return p + (1 - p) * gamma.cdf(x, a)

        def _sf(self, x: Floats, p: Floats, a: Floats) -> Any:
            return (1 - p) * gamma.sf(x, a)

        def _ppf(self, q: Floats, p: Floats, a: Floats) -> Any:
            return gamma.ppf(np.maximum(q - p, 0) / (1 - p), a)

        def _stats(self, p: Floats, a: Floats) -> tuple[Floats, Floats, None, None]:
            return (1 - p) * a, (1 - p) * a * (1 + p * a), None, None

    return HurdleGamma(a=0.0, name="hurdle_gamma")
