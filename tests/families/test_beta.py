from fractions import Fraction
from math import comb

import numpy as np
import pytest
from scipy import stats

from streamlearn import Model
from tests.families.reference import close, learned, mp, noted
from tests.program import sqlite_only


def flips(*outcomes):
    return [{"y": y} for y in outcomes]


def test_the_count_leaves_out_the_prior():
    found = learned("beta", "y", flips(1, 0, 1, 1, 0, 1, 1), prior="a=30,b=70").posterior()
    assert (found.a, found.b, found.n, found.mean) == (35, 72, 7, close(35 / 107))


@pytest.mark.parametrize(("successes", "failures"), [(0, 0), (1, 0), (3, 9), (10**9, 3 * 10**9), (2, 10**12)])
@pytest.mark.parametrize(("prior", "a0", "b0"), [("a=2,b=3", 2, 3), ("jeffreys", 0.5, 0.5), ("a=1e9,b=1e9", 1e9, 1e9)])
def test_the_posterior_follows_the_formulas(successes, failures, prior, a0, b0):
    found = learned("beta", "y", [{"y": successes, "m": successes + failures}], trials="m", prior=prior).posterior()
    a, b = mp.mpf(a0) + successes, mp.mpf(b0) + failures
    assert (found.a, found.b) == (a, b)
    assert found.mean == close(a / (a + b))
    assert found.sd == close(mp.sqrt(a * b / (a + b) ** 2 / (a + b + 1)))
    assert found.log_evidence == close(mp.log(mp.beta(a, b) / mp.beta(a0, b0)), 12)
    assert found.ml == (close(successes / (successes + failures)) if successes else None)
    if a > 1 and b > 1:
        assert found.map == close((a - 1) / (a + b - 2))


def test_an_interval_leaves_equal_tails():
    low, high = learned("beta", "y", flips(1, 0, 0, 0, 1, 0)).posterior(level=0.9).interval
    assert [mp.betainc(3, 5, 0, end, regularized=True) for end in (low, high)] == close([0.05, 0.95])


@pytest.mark.parametrize(("prior", "mode"), [("a=1,b=1", None), ("jeffreys", None), ("a=2,b=1", 1), ("a=0.5,b=1", 0)])
def test_a_mode_at_an_edge_or_nowhere(prior, mode):
    found = Model("beta", "y", prior=prior).posterior()
    assert (found.map, noted(found, "no single mode")) == (mode, mode is None)


@pytest.mark.parametrize("trials", [0, 1, 2, 40])
def test_the_beta_binomial_obeys_the_law_of_total_variance(trials):
    model = learned("beta", "y", [{"y": 3, "m": 10}], trials="m")
    exact = [Fraction(comb(k + 3, 3) * comb(trials - k + 7, 7), comb(trials + 11, 11)) for k in range(trials + 1)]
    mean = sum(k * p for k, p in enumerate(exact))
    found = model.predict_one({"m": trials, "y": trials // 2})
    assert found.mean == close(mean)
    assert found.variance == close(sum((k - mean) ** 2 * p for k, p in enumerate(exact)))
    assert found.model_variance == close(trials**2 * model.posterior().sd ** 2)
    assert found.noise_variance + found.model_variance == close(found.variance)
    assert np.exp(found.log_density) == close(exact[trials // 2])
    assert found.cdf == close(sum(exact[: trials // 2 + 1]))
    assert found.interval == tuple(stats.betabinom(trials, 4, 8).ppf([0.025, 0.975]))


def test_events_of_no_use_are_counted_by_reason():
    model = learned("beta", "y", flips(1, 0.3, None, -1, "no"))
    assert model.skipped == {"y is neither 0 nor 1": 2, "y is missing": 1}
    pairs = [(3, 2), (0, 0), (-1, 2), (1, 2.5), (1, 4)]
    model = learned("beta", "y", [{"y": y, "m": m} for y, m in pairs], trials="m")
    assert model.skipped == {"y is more than m": 1, "y is negative": 1, "m is not a whole number": 1}
    assert (model.posterior().n, model.posterior().a, model.posterior().b) == (2, 2, 4)


def test_a_merge_counts_the_prior_once():
    one, other = (learned("beta", "y", flips(*ys), prior="a=2,b=3") for ys in [(1, 1, 0), (0, 0, 1, 0, 1)])
    found = one.merge(other).posterior()
    assert (found.a, found.b, found.mean) == (6, 7, close(6 / 13))


@sqlite_only
def test_cookie_cats_now_and_in_the_past(db, data):
    db.create("cats", "beta", "retention_7", by="version")
    db.feed("cats", data / "cookie_cats.csv.gz")
    for at, expected in [(None, [(8503, 36199), (8280, 37211)]), (10_000, [(959, 3988), (899, 4158)])]:
        assert [(found.a, found.b) for found in db.posterior("cats", at=at).posteriors] == expected


@pytest.mark.parametrize(("seen", "trials"), [(0, 10**12), (10**12, 10**12), (10**12, 5), (20, 20)])
def test_huge_counts_keep_the_digits_of_their_density(seen, trials):
    model, k = learned("beta", "y", [{"y": seen // 4, "m": seen}], trials="m"), trials // 4 + 1
    a, b = 1 + seen // 4, 1 + seen - seen // 4
    exact = mp.log(mp.binomial(trials, k) * mp.beta(a + k, b + trials - k) / mp.beta(a, b))
    assert model.predict_one({"y": k, "m": trials}).log_density == close(exact)
