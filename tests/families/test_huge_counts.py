"""Intervals keep their digits however large the counts. Each end is checked by integrating the density up to it."""

import numpy as np
import pytest
from scipy import stats

from tests.families.reference import close, learned, mp
from tests.program import sqlite_only

Z = stats.norm.ppf(0.975)


def true_quantile(log_density, tail, guess, width):
    """One Newton step from a good guess. The density is negligible 100 widths below it."""
    with mp.workdps(60):
        steps = [guess - k * width for k in (100, 24, 12, 6, 3, 0)]
        below = mp.quad(lambda u: mp.exp(log_density(u)), steps, method="gauss-legendre", maxdegree=4)
        return guess - (below - tail) / mp.exp(log_density(guess))


def true_beta_end(a, b, tail, guess):
    a, b, guess = mp.mpf(a), mp.mpf(b), mp.mpf(guess)
    constant = mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    logit = true_quantile(
        lambda u: constant + a * u - (a + b) * mp.log1p(mp.exp(u)),
        tail,
        mp.log(guess / (1 - guess)),
        mp.sqrt(1 / a + 1 / b),
    )
    return 1 / (1 + mp.exp(-logit))


@pytest.mark.parametrize(
    ("hits", "trials"), [(5e16, 1e17), (1e17, 1e18), (3e13, 1e14), (4e5, 1e6), (999, 9e8), (9e8 - 999, 9e8), (2, 1e20)]
)
def test_a_rate(hits, trials):
    model = learned("beta", "hits", [{"hits": hits, "trials": trials}], trials="trials")
    found = model.posterior()
    ends = zip((0.025, 0.975), found.interval, strict=True)
    assert found.interval == close([true_beta_end(found.a, found.b, tail, end) for tail, end in ends])
    assert model.predict_one({"trials": 10}).mean_interval == close(10 * np.array(found.interval))


def test_the_share_of_a_level():
    model = learned("categorical", "c", [{"c": "a", "w": 1e17}, {"c": "b", "w": 3e17}], weight="w")
    for found in model.posterior(), model.predict_one():
        reaches = (np.array(found.interval) - [[0.25], [0.75]]) / np.sqrt(0.25 * 0.75 / 4e17)
        assert reaches == close([[-Z, Z], [-Z, Z]], 6)


@pytest.mark.parametrize("count", [1e6, 1e10, 1e17])
def test_the_far_tail_of_a_poisson_rate(count):
    found = learned("poisson", "y", [{"y": count}]).posterior(level=1 - 2**-22)
    a, constant = mp.mpf(found.a), mp.loggamma(found.a)
    low = true_quantile(lambda u: a * u - mp.exp(u) - constant, 2**-23, mp.log(found.interval[0]), a**-0.5)
    assert found.interval[0] == close(mp.exp(low))


@pytest.mark.parametrize("count", [5e15, 1e17, 1e20])
@pytest.mark.parametrize("exposure", [1, 0.125])
def test_the_next_count(count, exposure):
    mean, sd = count * exposure, np.sqrt(count * exposure * (1 + exposure))
    found = learned("poisson", "y", [{"y": count, "e": 1}], exposure="e").predict_one(
        {"e": exposure, "y": mean - sd // 1}
    )
    assert (np.array(found.interval) - mean) / sd == close([-Z, Z], 5)
    assert found.cdf == close(stats.norm.cdf(-1), 4)


@sqlite_only
@pytest.mark.parametrize(("family", "option", "variance"), [("beta", "trials", 0.25), ("poisson", "exposure", 0.5)])
def test_a_comparison(db, family, option, variance):
    db.create("m", family, "y", by="arm", **{option: "size"})
    db.feed("m", [{"arm": "a", "y": 5e16, "size": 1e17}, {"arm": "b", "y": 5e16 + 2e8, "size": 1e17}])
    control, other = db.compare("m", against="a").keys
    sd = np.sqrt(variance / 1e17)
    assert (np.array(control.interval) - 0.5) / sd == close([-Z, Z], 5)
    assert other.p_best == close(stats.norm.cdf(2e-9 / sd / 2**0.5), 5)
    assert (np.array(other.difference_interval) - 2e-9) / sd / 2**0.5 == close([-Z, Z], 5)
    assert (np.array(other.lift_interval) - 4e-9) / sd / 8**0.5 == close([-Z, Z], 5)
