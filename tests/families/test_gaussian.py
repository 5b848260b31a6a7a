import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn import Model
from tests.families.reference import close, learned, mp, noted


def sample(count=12):
    mixing = np.array([[1, 0.5, -1], [0, 2, 0.3], [0, 0, 0.2]])
    return pl.DataFrame(np.random.default_rng(0).normal(size=(count, 3)) @ mixing + [5, -3, 0], ["x", "y", "z"])


def test_one_field_under_flat_gives_the_classical_intervals():
    x = sample()["x"].to_numpy()
    model = learned("gaussian", "x", sample())
    found, predicted = model.posterior(), model.predict_one({"x": 4})
    assert [found.mean_ml, found.variance_ml, found.variance_unbiased] == close([x.mean(), x.var(), x.var(ddof=1)])
    assert found.interval == close(stats.ttest_1samp(x, 0).confidence_interval())
    assert found.variance_interval == close(12 * x.var() / stats.chi2(11).ppf([0.975, 0.025]))
    assert found.variance == close(12 * x.var() / 9)
    exact = stats.t(11, x.mean(), x.std(ddof=1) * np.sqrt(13 / 12))
    assert [predicted.variance, predicted.log_density, predicted.cdf] == close(
        [exact.var(), exact.logpdf(4), exact.cdf(4)]
    )


@pytest.mark.parametrize("prior", ["flat", "alpha=0.5,a=2,b=3,mean=-1"])
def test_one_field_is_a_regression_on_a_constant(prior):
    ours, theirs = (
        learned(*spec, sample(), prior=prior).posterior() for spec in [("gaussian", "x"), ("regression", "x ~ 1")]
    )
    assert [ours.mean, ours.sd, ours.log_evidence] == close([*theirs.mean, *theirs.sd, theirs.log_evidence])


@pytest.mark.parametrize(("prior", "alpha", "df", "b"), [("flat", 0, 9, 0), ("alpha=2,a=3,b=4,mean=1", 2, 18, 4)])
def test_several_fields_follow_the_normal_inverse_wishart(prior, alpha, df, b):
    rows, kappa = sample().to_numpy(), 12 + alpha
    mean, gap = (rows.sum(axis=0) + alpha) / kappa, rows.mean(axis=0) - 1
    scatter = 11 * np.cov(rows.T) + 2 * b * np.eye(3) + 12 * alpha / kappa * np.outer(gap, gap)
    model = learned("gaussian", "x + y + z", sample(), prior=prior)
    found = model.posterior()
    assert (found.terms, found.df, found.mean) == (["x", "y", "z"], df, close(mean))
    assert (found.covariance_ml, found.covariance_unbiased) == (close(np.cov(rows.T, ddof=0)), close(np.cov(rows.T)))
    assert found.covariance == close(stats.invwishart(df + 2, scatter).mean())
    assert found.sd == close(np.sqrt(np.diag(found.covariance) / kappa))

    shape, point = scatter * (1 + 1 / kappa) / df, {"x": 4.0, "y": 0.0, "z": 1.0}
    whole, none, some = model.predict_many([point, {}, {"z": 1.0, "x": 4.0}])
    assert whole.log_density == close(stats.multivariate_t(mean, shape, df).logpdf([4, 0, 1]))
    assert (none.mean, none.scale) == (close(mean), close(np.sqrt(np.diag(shape))))
    assert (some.mean[::2], some.sd[::2], some.interval[0]) == ([4, 1], [0, 0], (4, 4))
    margin = stats.multivariate_t(mean[::2], shape[::2, ::2], df).logpdf([4, 1])
    assert stats.t(some.df, some.mean[1], some.scale[1]).logpdf(0) == close(whole.log_density - margin, 12)


def test_conditioning_keeps_its_digits_where_fields_nearly_coincide():
    frame = sample().with_columns(y=1e9 + pl.col("x") + 1e-5 * pl.col("y"))
    point = frame.drop("z").row(0, named=True)
    joint = learned("gaussian", "z + x + y", frame).predict_one(point)
    exact = mp.qr_solve(mp.matrix([[1, x, y] for x, y, _ in frame.rows()]), mp.matrix(frame["z"].to_list()))[0]
    assert joint.mean[0] == close(exact[0] + exact[1] * point["x"] + exact[2] * point["y"])


def test_what_cannot_be_known_is_explained():
    assert noted(Model("gaussian", "x").predict_one(), "No event")
    constant = learned("gaussian", "x", [{"x": 0.1}] * 5).posterior()
    assert (constant.mean, constant.variance_ml, constant.sd, noted(constant, "not varied")) == (0.1, 0, None, True)
    twins = learned("gaussian", "x + y + z", sample().with_columns(y=2 * pl.col("x"))).predict_one({"x": 1, "y": 3})
    assert (twins.mean[2], noted(twins, "follows exactly")) == (None, True)


@pytest.mark.parametrize("name", ["Lew", "Lottery", "Mavro", "Michelso", "PiDigits", *(f"NumAcc{k}" for k in "1234")])
def test_nist_means_and_deviations_have_all_the_digits_of_their_inputs(data, name):
    certified = json.loads((data / "nist_univariate/certified.json").read_text())[name]
    frame = pl.read_csv(data / "nist_univariate" / certified["csv"], schema={"y": pl.Float64})
    found, mean = learned("gaussian", "y", frame).posterior(), mp.fsum(frame["y"]) / len(frame)
    assert found.variance_unbiased == close(mp.fsum((y - mean) ** 2 for y in frame["y"]) / (len(frame) - 1), 15)
    assert found.mean == close(certified["mean"], 14)
    rounding = np.spacing(abs(found.mean))  # Of each input, on its way to float64
    assert found.variance_unbiased**0.5 == close(certified["standard_deviation"], 14, floor=rounding)
