"""Posteriors and predictions as scipy's distributions."""

import numpy as np
import pytest
from scipy import integrate, stats

from streamlearn import Model
from streamlearn.errors import QueryError
from tests.service.events import events


def learned(family, formula, records, **options):
    model = Model(family, formula, **options)
    model.learn_many(records)
    return model


@pytest.mark.parametrize("prior", ["alpha=2,beta=3", "flat"])
def test_a_regressions_weights_together(prior):
    records = events(12)
    design, y = np.array([[1, each["x"]] for each in records]), np.array([each["y"] for each in records])
    if prior == "flat":
        mean, [residual], *_ = np.linalg.lstsq(design, y)
        expected = stats.multivariate_t(mean, residual / 10 * np.linalg.inv(design.T @ design), df=10)
    else:
        covariance = np.linalg.inv(2 * np.eye(2) + 3 * design.T @ design)
        expected = stats.multivariate_normal(3 * covariance @ design.T @ y, covariance)
    model = learned("regression", "y ~ x", records, prior=prior)
    assert model.posterior(matrix=True).to_scipy().logpdf([2, 1]) == pytest.approx(expected.logpdf([2, 1]))
    with pytest.raises(QueryError, match="matrix=True"):
        model.posterior().to_scipy()
    with pytest.raises(QueryError, match="the terms are 1, x"):
        model.posterior().to_scipy("z")


def test_a_gaussians_means_and_a_categoricals_levels_together():
    records = events(12)
    points = np.array([[each["x"], each["y"]] for each in records])
    expected = stats.multivariate_t(points.mean(axis=0), np.cov(points.T, ddof=2) / 12, df=10)
    found = learned("gaussian", "x + y", records).posterior().to_scipy()
    assert found.logpdf([0, 2]) == pytest.approx(expected.logpdf([0, 2]))
    colours = learned("categorical", "colour", [{"colour": colour} for colour in "rrb"])
    assert colours.posterior().to_scipy().pdf([0.3, 0.7]) == pytest.approx(stats.beta(2, 3).pdf(0.3))
    assert colours.predict_one().to_scipy().pmf([0, 1]) == pytest.approx([2 / 5, 3 / 5])


def test_a_logged_outcome_has_a_density_and_draws():
    found = learned("regression", "log(y) ~ 1", [{"y": y} for y in (1, 2, 3, 5, 8)]).predict_one().to_scipy()
    assert integrate.quad(found.pdf, 0, 4)[0] == pytest.approx(found.cdf(4))
    assert stats.kstest(found.rvs(500, random_state=0), found.cdf).pvalue > 0.01
    assert (found.pdf(0), found.mean()) == (0, np.inf)


def test_counts_keep_their_digits_at_the_extremes():
    nearly_sure = learned("beta", "won", [{"won": 1e13, "m": 1e13}], trials="m")
    assert nearly_sure.predict_one({"m": 5}).to_scipy().args == pytest.approx((5, 1e13 + 1, 1), rel=1e-13)
    assert nearly_sure.predict_one({"m": 0}).to_scipy().pmf(0) == 1
    for exposure in (1e13, 1e20):
        found = learned("poisson", "k", [{"k": 3 * exposure, "e": exposure}], exposure="e").predict_one().to_scipy()
        assert found.pmf(2) == pytest.approx(stats.poisson(3).pmf(2), rel=1e-9)
