import json
import re

import numpy as np
import polars as pl
import pytest

from streamlearn import Model
from tests.families.reference import Ridge, close, learned, mp, noted, powers
from tests.program import sqlite_only


def regression(formula, rows, **options):
    """Each row holds the features, in the formula's order, and then y."""
    names = [name for name in ("x", "u", "v", "colour") if re.search(rf"\b{name}\b", formula)] + ["y"]
    return learned("regression", formula, [dict(zip(names, row, strict=True)) for row in rows], **options)


def test_the_predictive_variance_includes_the_noise():
    found = regression("y ~ x - 1", [(1, 3), (2, 5)], prior="alpha=2,beta=4").predict_one({"x": 6})
    assert [found.mean, found.variance, found.noise_variance] == close([156 / 11, 83 / 44, 1 / 4])
    assert (found.scale, found.df) == (close((83 / 44) ** 0.5), None)


def test_fewer_events_than_terms():
    model = regression("y ~ x + u + v - 1", [(1, 2, 0, 3)], prior="alpha=2,beta=1")
    found = model.posterior(matrix=True)
    assert found.mean == close([3 / 7, 6 / 7, 0], floor=1e-25)
    assert found.covariance == close([[3 / 7, -1 / 7, 0], [-1 / 7, 3 / 14, 0], [0, 0, 1 / 2]], floor=1e-25)
    points = [dict(zip("xuv", point, strict=True)) for point in [(1, 2, 0), (2, -1, 0), (0, 0, 1)]]
    assert [each.variance for each in model.predict_many(points)] == close([12 / 7, 7 / 2, 3 / 2])


def test_the_noise_survives_a_large_offset():
    rows = [(1, 1e9 + offset) for offset in (-1, 0.5, 2, -1.5, 1)]
    model = regression("y ~ x - 1", rows, prior="alpha=1,a=2,b=2,mean=1e9")
    found = model.posterior()
    assert [*found.mean, found.a, found.b] == close([6000000001 / 6, 9 / 2, 37 / 6], 15)
    assert model.predict_one({"x": 1}).noise_variance == close(37 / 21)


def test_a_student_t_scale_is_not_its_sd():
    found = regression("y ~ x - 1", [(1, 1), (2, 3), (3, 4)], prior="alpha=1,a=3,b=2").predict_one({"x": 2})
    assert [found.mean, found.df, found.scale**2, found.variance] == close([38 / 15, 9, 1691 / 2025, 1691 / 1575])
    assert found.interval == close([0.4661353903452246, 4.600531276321442])


def test_the_interval_of_a_coefficient_narrows():
    model = Model("regression", "y ~ x - 1", prior="alpha=1,a=1,b=1")
    for more, mean, half_width in [(50, 100 / 101, 0.3922993440550137), (4950, 10000 / 10001, 0.03919961403008741)]:
        model.learn_many([{"x": 1, "y": -1}] * more + [{"x": 1, "y": 3}] * more)
        assert model.posterior().interval == close([[mean - half_width, mean + half_width]], 12)


def test_a_weight_counts_as_copies_in_the_noise_too():
    events = [{"x": x, "y": y, "w": w} for x, y, w in [(0, 1, 3), (1, 2, 1), (2, 5, 2)]]
    found = learned("regression", "y ~ x", events, weight="w", prior="alpha=1,a=1,b=1").posterior()
    assert [*found.mean, found.a, found.b] == close([8 / 9, 79 / 45, 4, 317 / 90])


def test_a_level_has_its_prior_until_it_is_seen():
    model = regression("y ~ C(colour)", [("red", 2), ("green", 4), ("red", 3), ("green", 5)], prior="alpha=1,beta=1")
    before = model.predict_one({"colour": "blue"})
    model.learn_one({"colour": "blue", "y": 9})
    after = model.predict_one({"colour": "blue"})
    assert [before.mean, before.variance, after.mean, after.variance] == close([2, 17 / 7, 104 / 17, 27 / 17])
    assert noted(before, "no events yet") and not after.notes
    assert model.posterior().terms == ["1", "C(colour)[blue]", "C(colour)[green]", "C(colour)[red]"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("count", [0, 1, 2, 40])
@pytest.mark.parametrize("known", [True, False])
def test_proper_priors_follow_the_formulas(known, count, intercept):
    random = np.random.default_rng(count)
    events = [(x, u, x * x - u + random.normal()) for x, u in random.normal(5, 2, (count, 2)).tolist()]
    prior = "alpha=0.5,beta=4,mean=0.25" if known else "alpha=0.125,a=3,b=2,mean=0.25"
    model = regression("y ~ poly(x, 2) + u" + " - 1" * (not intercept), events, prior=prior)

    def phi(x, u):
        return [*powers(x, 2), u][not intercept :]

    size = 3 + intercept
    exact = Ridge([phi(x, u) for x, u, _ in events], [y for *_, y in events], 0.125, size, mean=0.25)
    a, b = 3 + mp.mpf(count) / 2, 2 + exact.residual / 2
    noise, evidence = 0.25 if known else b / (a - 1), (size * mp.log(0.125) - mp.log(mp.det(exact.gram))) / 2
    if known:
        evidence += count * mp.log(2 / mp.pi) / 2 - 2 * exact.residual
    else:
        evidence += mp.log(mp.gamma(a) / mp.gamma(3) * 8 / b**a) - count * mp.log(2 * mp.pi) / 2
    found = model.posterior(matrix=True)
    assert found.mean == close(exact.mean)
    assert found.sd == close([mp.sqrt(noise * exact.inverse[j, j]) for j in range(size)])
    assert found.log_evidence == close(evidence, floor=1e-14)
    assert found.precision == close(exact.gram / found.noise_sd**2, floor=1e-25)
    assert found.covariance == close(exact.inverse * found.noise_sd**2, 12, floor=1e-25)

    mean, leverage = exact.at(phi(4.5, -1))
    point = {"x": 4.5, "u": -1, "y": 20}
    predicted = model.predict_one(point)
    assert [predicted.mean, predicted.noise_variance, predicted.model_variance] == close(
        [mean, noise, noise * leverage]
    )
    model.learn_one(point)
    assert predicted.log_density == close(model.posterior().log_evidence - found.log_evidence, 11)


def test_flat_reports_both_noise_variances():
    found = regression("y ~ x", [(0, 1), (1, 2), (2, 5), (3, 6)], prior="flat").posterior()
    assert [*found.mean, found.df] == close([0.8, 1.8, 2])
    assert [found.noise_variance_ml, found.noise_variance_unbiased] == close([0.2, 0.4])


NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5".split()  # noqa: SIM905


@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients_have_13_digits(data, name):
    certified = json.loads((data / "nist_linear/certified.json").read_text())[name]
    terms = " + ".join(f"poly({field}, {certified['degree']})" for field in certified["predictors"])
    frame = pl.read_csv(data / "nist_linear" / certified["csv"], infer_schema=False)
    found = learned("regression", f"y ~ {terms}" + " - 1" * (not certified["intercept"]), frame, prior="flat")
    assert found.posterior().mean == close(certified["estimates"])
    assert found.posterior().scale == close(certified["standard_deviations"], 12, floor=1e-14)


@pytest.mark.parametrize(
    ("printed", "error"),
    [
        ([0.19], 0.005),
        ([0.82, -1.27], 0.005),
        ([0.31, 7.99, -25.43, 17.37], 0.005),
        (
            [0.35, 232.37, -5321.83, 48568.31, -231639.30, 640042.26, -1061800.52, 1042400.18, -557682.99, 125201.43],
            0.125,  # The book's own arithmetic is off by 0.12.
        ),
    ],
)
def test_bishops_table_of_coefficients(data, printed, error):
    frame = pl.read_csv(data / "prml/curvefitting.csv")
    model = learned("regression", f"t ~ poly(x, {len(printed) - 1})", frame, prior="flat")
    assert model.posterior().mean == pytest.approx(printed, abs=error)


def curve(start, span, order, first=None):
    """A model of a polynomial far from zero, its exact counterpart, and where to ask them."""
    random = np.random.default_rng(order)
    x = start + np.round(span * random.random(60))
    rows = list(zip(x.tolist(), (50 + np.sin(3 * (x - start) / span) + random.normal(size=60)).tolist(), strict=True))
    rows = rows if first is None else [(first, 50.0), *rows]
    exact = Ridge([powers(x, order) for x, _ in rows], [y for _, y in rows], 0)
    return regression(f"y ~ poly(x, {order})", rows, prior="flat"), exact, start + 0.75 * span


@pytest.mark.parametrize(("start", "span", "order"), [(1990, 35, 5), (1.7e9, 86400, 3)])
def test_years_and_unix_times_keep_their_digits(start, span, order):
    model, exact, x = curve(start, span, order)
    found, (mean, leverage) = model.predict_one({"x": x}), exact.at(powers(x, order))
    assert [found.mean, found.scale**2] == close([mean, exact.residual / (59 - order) * (1 + leverage)])
    assert model.posterior().mean == close(exact.mean)
    assert not found.notes


@pytest.mark.parametrize("first", [0.0, 1000.0, 1900.0, 1e6, 1.6e9])
@pytest.mark.parametrize(("start", "span", "order"), [(1990, 35, 5), (1.7e9, 86400, 3)])
def test_an_outlying_first_value_keeps_11_digits_or_as_many_as_its_note_says(start, span, order, first):
    model, exact, x = curve(start, span, order, first)
    found = model.predict_one({"x": x})
    promised = [int(digits) for note in found.notes for digits in re.findall(r"trust about (\d+) digits", note)]
    if found.mean is None:
        assert noted(found, "cannot be told apart") and noted(found, "do not determine")
    elif noted(found, "cannot be told apart"):  # A power is left out, and what remains still follows the data.
        assert found.mean == close(exact.at(powers(x, order))[0], 1)
    else:
        assert found.mean == close(exact.at(powers(x, order))[0], min(promised, default=11))
    if first == 1900 and start == 1990:
        assert not found.notes


def test_a_singular_design_answers_what_it_can():
    model = regression("y ~ x + u", [(x, 2 * x + 1, y) for x, y in enumerate([1, 2, 5, 6, 6])], prior="flat")
    found = model.posterior()
    assert (found.mean, found.df, found.log_evidence) == ([None] * 3, 3, None)
    assert noted(found, "singular")
    along, across = model.predict_many([{"x": 10, "u": 21}, {"x": 10, "u": 20}])
    assert along.mean == close(15.2)
    assert across.mean is None and noted(across, "do not determine")


def test_flat_knows_nothing_of_an_unseen_level():
    model = regression("y ~ C(colour)", [("red", 2), ("red", 4), ("green", 9), ("green", 8)], prior="flat")
    assert model.predict_one({"colour": "red"}).mean == close(3)
    assert model.predict_one({"colour": "blue"}).mean is None


def test_an_exact_fit_says_so():
    found = regression("y ~ x", [(x, 3 * x - 1) for x in range(6)], prior="flat").posterior()
    assert (found.mean, found.noise_sd) == (close([-1, 3]), 0)
    assert noted(found, "fit exactly")


@sqlite_only
def test_flights_match_batch_least_squares(db, data):
    db.create("m", "regression", "arr_delay ~ dep_delay + distance + C(origin)", by="carrier", prior="flat")
    assert db.feed("m", data / "flights.csv.gz").skipped == {"m": 9430}
    fields = ["arr_delay", "dep_delay", "distance", "origin", "carrier"]
    for flights in (
        pl.read_csv(data / "flights.csv.gz", columns=fields, null_values="NA").drop_nulls().partition_by("carrier")
    ):
        design = np.column_stack([flights["dep_delay"], flights["distance"], flights["origin"].to_dummies()])
        fitted = design[:50] @ np.linalg.lstsq(design, flights["arr_delay"].to_numpy())[0]
        assert [found.mean for found in db.predict("m", flights[:50]).predictions] == pytest.approx(fitted, abs=1e-8)


def test_repeated_predictions_follow_the_events_and_the_prior():
    model, means = regression("y ~ x - 1", [(1, 2)], prior="alpha=1,beta=1"), []
    for _ in range(2):
        means += [model.predict_one({"x": 1}, prior=prior).mean for prior in (None, "alpha=3,beta=1", None)]
        model.learn_one({"x": 1, "y": 7})
    assert means == close([1, 0.5, 1, 3, 1.8, 3])


class TestRidge:
    ROWS = ((0.0, 0.3), (0.2, 0.8), (0.5, 0.1), (0.7, -0.9), (1.0, 0.2))

    def test_lambda_alone_learns_the_noise(self):
        model = regression("y ~ poly(x, 3)", self.ROWS, prior="lambda=0.01")
        exact = Ridge([powers(x, 3) for x, _ in self.ROWS], [y for _, y in self.ROWS], mp.mpf(0.01))
        found, prediction, (mean, leverage) = model.posterior(), model.predict_one({"x": 0.4}), exact.at(powers(0.4, 3))
        assert found.mean == close(exact.mean)
        assert [prediction.mean, prediction.df] == close([mean, 5])
        assert prediction.scale**2 == close(exact.residual / 5 * (1 + leverage))
        evidence = mp.gamma(2.5) / (mp.pi * exact.residual) ** 2.5 * mp.sqrt(mp.mpf(0.01) ** 4 / mp.det(exact.gram))
        assert found.log_evidence == close(mp.log(evidence))

    def test_lambda_is_alpha_over_beta(self):
        model = regression("y ~ poly(x, 3)", self.ROWS)
        assert model.posterior(prior="lambda=0.5,beta=4") == model.posterior(prior="alpha=2,beta=4")

    @pytest.mark.parametrize(("rows", "reason"), [([], "too few events"), ([(1, 0), (2, 0), (3, 0)], "not varied")])
    def test_no_spread_is_claimed_without_a_sign_of_the_noise(self, rows, reason):
        model = regression("y ~ x", rows, prior="lambda=1")
        for found in model.predict_one({"x": 1}), model.predict_many([{"x": 1}])[0]:
            assert (found.mean, found.interval) == (0, (None, None))
            assert noted(found, reason)
        assert model.posterior().log_evidence is None
