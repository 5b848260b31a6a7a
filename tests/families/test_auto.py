"""The default prior of a regression."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar

from tests.families.reference import close, learned, noted
from tests.program import sqlite_only

BIKES = "cnt ~ temp + hum + windspeed + workingday + yr + C(hr) + C(weathersit) + C(season)"


def sample(count=80, seed=0):
    random = np.random.default_rng(seed)
    x, u, shop = random.normal(size=count), random.normal(size=count), random.integers(3, size=count)
    return pl.DataFrame({"x": x, "u": u, "shop": shop, "y": x - x * x / 2 + shop + random.normal(size=count)})


def test_it_is_ridge_on_standardised_features_at_the_best_shrinkage():
    frame = sample()
    x, y = frame["x"].to_numpy() - frame["x"].mean(), frame["y"].to_numpy() - frame["y"].mean()
    numbers = np.column_stack([x, x * x, frame["u"]])
    design = np.column_stack([numbers / numbers.std(axis=0), np.eye(3)[frame["shop"]]])
    design -= design.mean(axis=0)

    def loss(log_lambda):
        spread = np.eye(80) + design @ design.T / np.exp(log_lambda)
        evidence = -np.linalg.slogdet(spread)[1] / 2 - 79 / 2 * np.log(y @ np.linalg.solve(spread, y))
        return -evidence - log_lambda / 2 + np.log1p(np.exp(log_lambda))

    model = learned("regression", "y ~ poly(x, 2) + u + C(shop)", frame)
    shrinkage = model.posterior().shrinkage
    assert shrinkage == close(np.exp(minimize_scalar(loss, (-3, 3)).x), 5)
    fitted = design @ np.linalg.solve(design.T @ design + shrinkage * np.eye(6), design.T @ y) + frame["y"].mean()
    assert [found.mean for found in model.predict_many(frame)] == pytest.approx(fitted, abs=1e-12)


@pytest.mark.parametrize(("formula", "offset"), [("y ~ poly(x, 3) + u + C(shop)", 1e4), ("y ~ poly(x, 2) + u - 1", 0)])
def test_units_and_offsets_change_no_prediction(formula, offset):
    frames = sample(), sample().with_columns(x=pl.col("x") * 1e3 + offset, u=pl.col("u") * -1e-7 + offset * 1e-10)
    one, other = (
        [[found.mean, found.variance] for found in learned("regression", formula, frame[:70]).predict_many(frame[70:])]
        for frame in frames
    )
    assert one == close(other, 10)


def test_a_constant_feature_has_an_unknown_effect():
    frame = sample().with_columns(u=0.1)
    model, without = (learned("regression", formula, frame) for formula in ("y ~ x + u", "y ~ x"))
    assert model.posterior().mean == [None, close(without.posterior().mean[1]), None]
    same, moved = model.predict_many([{"x": 1, "u": 0.1}, {"x": 1, "u": 5}])
    assert same.interval == close(without.predict_one({"x": 1}).interval)
    assert (moved.mean, moved.variance) == (close(same.mean), None)
    assert noted(moved, "constant so far")


def test_an_unseen_level_adds_its_prior_variance():
    model = learned("regression", "y ~ C(shop)", sample())
    found, points = model.posterior(matrix=True), model.predict_one({"shop": "new"})
    expected = found.noise_sd**2 * (1 + 1 / found.shrinkage) + found.covariance[0][0]
    assert [points.mean, points.scale**2] == close([found.mean[0], expected])


@sqlite_only
def test_a_fit_that_is_exact_by_chance_keeps_a_wide_interval(db, data):
    formula = "y ~ age + balance + duration + campaign + C(job) + C(marital) + C(housing) + C(contact) + C(month)"
    formula += " + C(poutcome)"
    frame = (
        pl.read_csv(data / "bank.csv", separator=";")
        .head(31)
        .with_columns(pl.col("y") == "yes")
        .cast({"y": pl.Float64})
    )
    found = learned("regression", formula, frame[:30]).predict_one(frame.row(30, named=True))
    assert 0.15 < found.scale < 0.5 and noted(found, "fit exactly")  # The outcome's standard deviation is 0.18.
    db.create("m", "regression", formula)
    db.feed("m", frame)
    assert db.evaluate("m", at=30, next=1).log_density == close(found.log_density)
    assert found.log_density > -10
    assert db.evaluate("m").log_density > -1


@pytest.mark.parametrize("formula", ["y ~ C(x)", "y ~ C(x) - 1", "y ~ x", "y ~ C(x) + u"])
@pytest.mark.parametrize("count", [4, 50])
def test_a_lone_click_that_a_feature_explains_does_not_rule_out_another(formula, count):
    events = [{"x": int(turn == 2), "u": turn % 7, "y": int(turn == 2)} for turn in range(count)]
    found = learned("regression", formula, events).predict_one({"x": 0, "u": 1, "y": 1})
    assert 0.5 < found.scale * count**0.5 < 2


@pytest.mark.parametrize("prices", [(10, 25), (1000.1, 1000.3)])
def test_the_doubt_of_an_exact_fit_by_levels_shrinks_with_the_events(prices):
    for count in 10, 1000:
        events = [{"plan": turn % 2, "y": prices[turn % 2]} for turn in range(count)]
        found, gap = learned("regression", "y ~ C(plan)", events).predict_one({"plan": 1}), prices[1] - prices[0]
        assert 0.5 < found.scale * count**0.5 / gap < 1.5
        assert abs(found.mean - prices[1]) < 10 * gap / count**2


@pytest.mark.parametrize(("count", "digits"), [(6, 5), (12, 12), (500, 12)])
def test_an_exact_law_is_still_found(count, digits):
    model = learned("regression", "f ~ c", [{"c": c, "f": 32 + 1.8 * c} for c in range(count)])
    assert model.posterior().mean == close([32, 1.8], digits)


@pytest.mark.parametrize(
    ("file", "formula", "peers"),
    [
        ("ccpp.csv", "PE ~ AT + V + AP + RH", {30: -3.00, 300: -2.98, 5000: -2.89}),
        ("bike_hour.csv", BIKES, {100: -4.94, 1000: -5.33, 5000: -5.82, 15000: -6.73}),
    ],
)
def test_it_predicts_as_well_as_the_best_tuned_peer(data, file, formula, peers):
    frame = pl.read_csv(data / file, infer_schema=False)
    for count, peer in peers.items():
        scores = learned("regression", formula, frame[:count]).predict_many(frame[count : count + 500])
        assert np.mean([score.log_density for score in scores]) > peer - 0.03


@pytest.mark.parametrize(
    ("count", "effect", "coefficients", "predictions"),
    [
        (100, 0.05, (0.93, 0.98), (0.945, 0.955)),
        (100, 0.1, (0.93, 0.98), (0.945, 0.955)),
        (100, 1, (0.93, 0.98), (0.945, 0.955)),
        (12, 1, (0.88, 0.90), (0.88, 0.90)),  # The simulation's standard error is 0.004 here, at most 0.002 above.
    ],
)
def test_intervals_cover_weak_and_strong_effects(count, effect, coefficients, predictions):
    random, keys, names = np.random.default_rng(1), 2000, [f"x{j}" for j in range(10)]
    truth, x = effect * random.normal(size=(keys, 10)), random.normal(size=(keys, count + 20, 10))
    y = (x @ truth[:, :, None])[:, :, 0] + random.normal(size=(keys, count + 20))
    frame = pl.DataFrame(x.reshape(-1, 10), names).with_columns(y=y.ravel(), k=1000 + np.arange(y.size) // (count + 20))
    past = np.arange(y.size) % (count + 20) < count
    model = learned("regression", "y ~ " + " + ".join(names), frame.filter(past), by="k")
    ends = np.array([found.interval[1:] for found in model.posteriors()])
    assert coefficients[0] < np.mean((ends[..., 0] < truth) & (truth < ends[..., 1])) < coefficients[1]
    held = [0.025 < found.cdf < 0.975 for found in model.predict_many(frame.filter(~past))]
    assert predictions[0] < np.mean(held) < predictions[1]
