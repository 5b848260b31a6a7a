"""Logistic and negative binomial regression of a whole table, by Newton's method in numpy and scipy."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import optimize, special


class BatchFit(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    shrinkage: float
    theta: float

    @property
    def sd(self):
        return np.sqrt(np.diag(self.covariance))


def design(frame, terms):
    """Give a column for each term of the forms `1`, `x`, `x^2` and `C(field)[level]`, and for their products."""

    def column(part):
        if part.startswith("C("):
            field, level = part[2:-1].split(")[")
            return (frame[field].cast(pl.String) == level).to_numpy()
        field, _, power = part.partition("^")
        return np.ones(len(frame)) if field == "1" else frame[field].cast(pl.Float64).to_numpy() ** int(power or 1)

    return np.array([np.prod([column(part) for part in term.split(":")], axis=0) for term in terms], float).T


def auto_prior(x, terms, weights):
    """Give the means and the variances by which `auto` standardises plain numbers and indicators."""
    means, variances = np.average(x, axis=0, weights=weights), np.array([float(term != "1") for term in terms])
    for j, term in enumerate(terms):
        if term != "1" and not term.startswith("C("):
            median = np.quantile(x[:, j], 0.5, method="inverted_cdf")
            distances = np.abs(x[:, j] - median)
            limit = 100 * np.quantile(distances[distances > 0], 0.5, method="inverted_cdf")
            held = np.clip(x[:, j], median - limit, median + limit)
            means[j], variances[j] = np.average(held, weights=weights), np.cov(held, aweights=weights, ddof=0)
    return means, variances


def batch_fit(family, x, y, size=None, weights=None, prior=None):
    """Fit by maximum likelihood, or under the `prior` that `auto_prior` gives. `size` is the trials or exposure."""
    size, weights = (np.ones(len(y)) if each is None else each for each in (size, weights))
    is_count, events, scales = family == "negbin", len(y), np.zeros(x.shape[1])
    offset = np.log(size) if is_count else np.zeros(events)
    successes, others = weights * y, weights if is_count else weights * (size - y)
    if prior:
        x, scales = np.vstack([x, prior[0]]), prior[1]
        offset = np.append(offset, np.average(offset, weights=weights))
        successes, others = np.append(successes, 0.5), np.append(others, 1e-6 if is_count else 0.5)

    def objective(mean):
        eta = x @ mean + offset - np.log(theta)
        fit = successes @ special.log_expit(eta) + theta * others @ special.log_expit(-eta)
        return fit - shrinkage * scales @ mean**2 / 2

    mean, shrinkage, theta = np.zeros(x.shape[1]), 1.0, 1.0
    for _ in range(500):
        p, trials = special.expit(x @ mean + offset - np.log(theta)), successes + theta * others
        hessian = (x.T * (trials * p * (1 - p))) @ x + np.diag(shrinkage * scales)
        gradient = x.T @ (successes - trials * p) - shrinkage * scales * mean
        units = np.outer(*2 * [np.diag(hessian) ** -0.5])
        covariance = np.linalg.inv(hessian * units) * units
        step, before = covariance @ gradient, (shrinkage, theta)
        while objective(mean + step) < objective(mean) - 1e-7:
            step /= 2
        mean = mean + step
        if step @ gradient > 1:
            continue
        determined = (scales > 0).sum() - shrinkage * scales @ np.diag(covariance)
        if prior:
            shrinkage = (determined + 1) / (scales @ mean**2 + 2 / (1 + shrinkage))
        if is_count:
            theta = _theta(y, np.exp(x @ mean + offset)[:events], weights, determined + 1 if prior else None)
        if step @ gradient < 1e-14 and np.allclose(before, (shrinkage, theta), rtol=1e-9):
            break
    return BatchFit(mean, covariance, shrinkage, theta)


def _theta(y, mu, weights, determined):
    def slope(log_theta):
        theta = np.exp(log_theta)
        own = special.digamma(y + theta) - special.digamma(theta) - np.log1p(mu / theta) + (mu - y) / (theta + mu)
        if determined is None:
            return theta * weights @ own
        share = np.average(mu / (theta + mu), weights=weights * mu / (theta + mu))
        return theta * weights @ own - determined * share / 2 + 1 - 1.5 * theta / (1 + theta)

    return np.exp(optimize.brentq(slope, -7, 12, xtol=1e-12))
