import numpy as np
import pytest
from scipy import stats

from streamlearn import Model
from tests.families.reference import close, learned, mp, noted


def calls(pairs, **options):
    return learned("poisson", "y", [{"y": y, "e": e} for y, e in pairs], exposure="e", **options)


PAIRS = [(3, 2), (0, 0.5), (40, 11), (0, 0)]


@pytest.mark.parametrize(("prior", "a", "b"), [("jeffreys", 0.5, 0), ("a=2,b=3", 2, 3)])
def test_the_posterior_is_a_gamma(prior, a, b):
    found, exact = calls(PAIRS, prior=prior).posterior(), stats.gamma(a + 43, scale=1 / (b + 13.5))
    assert (found.a, found.b, found.n) == (a + 43, b + 13.5, 4)
    assert [found.mean, found.sd, *found.interval] == close([exact.mean(), exact.std(), *exact.interval(0.95)])
    assert [found.ml, found.map] == close([43 / 13.5, (a + 42) / (b + 13.5)])

    def joint(rate):
        likelihood = mp.fprod((rate * e) ** y * mp.exp(-rate * e) / mp.factorial(y) for y, e in PAIRS)
        return likelihood * rate ** (a - 1) * mp.exp(-b * rate) * (b**a / mp.gamma(a) if b else 1)

    with mp.workdps(20):
        assert found.log_evidence == close(mp.log(mp.quad(joint, [0, 2, 3, 5, 30])))


@pytest.mark.parametrize(("exposure", "count"), [(None, 0), (0.001, 1), (2.5, 9), (1e6, 3_000_000)])
def test_the_predictive_is_a_negative_binomial(exposure, count):
    found = calls(PAIRS).predict_one({"e": exposure, "y": count})
    p = mp.mpf(13.5) / (mp.mpf(13.5) + (exposure or 1))
    exact = stats.nbinom(43.5, float(p))
    assert [found.mean, found.variance, found.cdf] == close([exact.mean(), exact.var(), exact.cdf(count)], 10)
    assert found.log_density == close(mp.log(mp.binomial(count + 42.5, count) * p**43.5 * (1 - p) ** count), 12)
    assert found.interval == exact.interval(0.95)


def test_after_a_huge_exposure_it_is_a_poisson():
    found, exact = calls([(3e17, 1e17)]).predict_one({"y": 2}), stats.poisson(3)
    assert [found.log_density, found.cdf, *found.interval] == close([exact.logpmf(2), exact.cdf(2), 0, 7])


def test_no_exposure_predicts_no_count():
    found = calls(PAIRS).predict_one({"e": 0, "y": 0})
    assert (found.mean, found.interval, found.log_density, found.cdf) == (0, (0, 0), 0, 1)


def test_without_exposure_each_event_has_one_unit():
    counts = [0, 14, 15, 200]
    found = learned("poisson", "y", [{"y": y} for y in counts], prior="a=1,b=1").posterior()
    assert (found.b, found.log_evidence) == (
        5,
        close(mp.log(mp.factorial(229) / 5**230 / np.prod([*map(mp.factorial, counts)]))),
    )


def test_impossible_counts_are_skipped():
    assert calls([(-1, 1), (1.5, 1), (1, -1), (1, 0), (1, 1)]).skipped == {
        "y is negative": 1,
        "y is not a whole number": 1,
        "e is negative": 1,
        "y is positive where e is 0": 1,
    }


def test_jeffreys_says_nothing_without_exposure():
    found = Model("poisson", "y").predict_one()
    assert (found.mean, found.interval, noted(found, "no exposure")) == (None, (None, None), True)


@pytest.mark.parametrize("count", [1e3, 1e9, 1e15])
def test_huge_counts_keep_the_digits_of_their_density(count):
    model, k, a = calls([(count, 1)] * 3), mp.mpf(count + 17), mp.mpf(3 * count + 0.5)
    exact = mp.loggamma(a + k) - mp.loggamma(a) - mp.loggamma(k + 1) + a * mp.log(0.75) + k * mp.log(0.25)
    assert model.predict_one({"y": count + 17}).log_density == close(exact)
    assert noted(model.posterior(), "log_evidence has fewer") == (count > 1e3)


def test_an_overflow_is_explained():
    found = calls([(1, 1e-300)]).predict_one()
    assert (found.variance, noted(found, "range of float64")) == (None, True)
