"""A key whose outcome has not varied borrows its spread from the other keys."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import streamlearn
from streamlearn import Model
from tests.families.reference import close, learned, noted

MODELS = [("gaussian", "y", None), ("regression", "y ~ 1", None), ("regression", "y ~ 1", "flat")]


def arms(**outcomes):
    return [{"arm": arm, "y": float(y)} for arm, values in outcomes.items() for y in values]


def shop(zeros=500):
    """The good arm pays 50 once in twenty times."""
    return arms(broken=[0] * zeros, good=([0] * 19 + [50]) * 25)


def shop_noise(zeros):
    return 50**2 * 0.05 * 0.95 / (1 + zeros * 0.05 * 0.95 / 2)


@pytest.mark.parametrize("zeros", [5, 500])
@pytest.mark.parametrize(("family", "formula", "prior"), MODELS)
def test_the_spread_starts_as_the_others_and_shrinks(db, family, formula, prior, zeros):
    db.create("m", family, formula, by="arm", prior=prior)
    db.feed("m", shop(zeros))
    model, key = learned(family, formula, shop(zeros), by="arm", prior=prior), {"arm": "broken"}
    found, prediction = model.posterior(key), model.predict_one(key)
    expected = stats.t(zeros - 1, 0, np.sqrt(shop_noise(zeros) / zeros)).interval(0.95)
    assert np.ravel(found.interval) == close(expected)
    assert prediction.scale**2 == close(shop_noise(zeros) * (1 + 1 / zeros))
    assert found.log_evidence is None and noted(found, "borrowed") and noted(prediction, "borrowed")
    assert db.posterior("m", key).posteriors == [found]
    assert db.predict("m", key).predictions == [prediction]
    assert db.compare("m").keys[0].interval == close(expected)


def test_estimates_from_a_keys_own_events_borrow_nothing():
    gaussian, flat = (
        learned(family, formula, shop(), by="arm", prior="flat").posterior({"arm": "broken"})
        for family, formula in [("gaussian", "y"), ("regression", "y ~ 1")]
    )
    assert [gaussian.variance_ml, gaussian.variance_unbiased] == [0, 0]
    assert [flat.noise_variance_ml, flat.noise_variance_unbiased] == [0, 0]


def test_each_field_of_a_joint_model_borrows_for_itself():
    frame = pl.DataFrame(shop(50)).with_columns(x=pl.int_range(pl.len()) % 2)
    model = learned("gaussian", "y + x", frame, by="arm")
    assert model.posterior({"arm": "broken"}).scale == close(np.sqrt([shop_noise(50) / 50, 0.25 / 48]))
    assert np.isfinite(model.predict_one({"arm": "broken", "x": 1, "y": 0}).log_density)


@pytest.mark.parametrize(("family", "formula", "prior"), MODELS)
def test_an_arm_that_never_pays_loses(db, family, formula, prior):
    db.create("m", family, formula, by="arm", prior=prior)
    db.feed("m", shop())
    assert db.compare("m").keys[1].p_best > 0.999
    assert {db.choose("m", seed=seed).key["arm"] for seed in range(20)} == {"good"}


@pytest.mark.parametrize(("family", "formula", "prior"), MODELS)
def test_keys_that_are_all_constant_are_told_apart_by_their_values(db, family, formula, prior):
    db.create("m", family, formula, by="arm", prior=prior)
    db.feed("m", arms(a=[0.1] * 30, b=[0.1] * 7, c=[0.1] * 20))
    assert db.choose("m").choices[0].propensity == close(1 / 3)
    assert [each.p_best for each in db.compare("m").keys] == [None] * 3
    db.feed("m", arms(d=[2] * 30))
    assert db.compare("m").keys[3].p_best > 0.99


@pytest.mark.parametrize("prior", ["auto", "flat"])
def test_an_arm_that_fits_exactly_is_ranked_like_any_other(db, prior):
    db.create("m", "regression", "y ~ x", by="arm", prior=prior)
    db.feed("m", [{"arm": "fee", "x": x, "y": -2 * x} for x in range(40)])
    db.feed("m", [{"arm": "sale", "x": x, "y": x % 3 - 2} for x in range(40)])
    sale = db.predict("m", {"arm": "sale", "x": 0.5}).predictions[0]
    chance = stats.t(sale.df, sale.mean, np.sqrt(sale.model_variance * (sale.df - 2) / sale.df)).sf(-1)
    assert db.compare("m", {"x": 0.5}).keys[1].p_best == close(chance, 6)
    assert db.choose("m", {"x": 9}).key == {"arm": "sale"}
    db.feed("m", [{"arm": "rent", "x": x, "y": 1e6 + 3 * x} for x in range(4000)])
    assert [each.p_best for each in db.compare("m", {"x": 9}).keys] == pytest.approx([0, 1, 0], abs=1e-8)
    assert db.choose("m", {"x": 9}, top=2).choices[1].propensity == pytest.approx(1)


@pytest.mark.parametrize("half_lives", [20, 100, 2000])
@pytest.mark.parametrize(("family", "formula", "prior"), MODELS)
def test_a_key_borrows_again_once_its_variation_is_forgotten(family, formula, prior, half_lives):
    good = [0, 1] * 50
    stopped, never = (
        learned(family, formula, arms(a=start + [0] * 5 * half_lives, b=good), by="arm", prior=prior, half_life=5)
        for start in ([0, 1], [0, 0])
    )
    assert stopped.predict_one({"arm": "a"}).scale == close(never.predict_one({"arm": "a"}).scale, 4)


def test_one_key_of_a_large_snapshot_borrows_from_all(tmp_path):
    keys = np.arange(120_000) // 3
    frame = pl.DataFrame({"arm": keys, "y": np.where(keys == 7, 0, np.arange(len(keys)) % 3 * keys)})
    expected = learned("gaussian", "y", frame, by="arm").posterior({"arm": 7})
    with streamlearn.open(tmp_path / "large.db") as db:
        db.create("first", "gaussian", "y", by="arm")
        db.feed("first", frame)
        db.create("m", "gaussian", "y", by="arm", stream="first")  # A model that is created late saves a snapshot.
    for options in {}, {"since": "1d"}:
        with streamlearn.open(tmp_path / "large.db") as db:
            assert db.posterior("m", {"arm": 7}, **options).posteriors == [expected]
    assert expected.scale > 0
    with streamlearn.open(tmp_path / "large.db") as db:
        assert db.chart("m", {"arm": 7}, kind="history").panels


@pytest.mark.parametrize("options", [{}, {"half_life": 30}])
@pytest.mark.parametrize(
    ("family", "formula", "prior"), [*MODELS, ("regression", "y ~ x", None), ("regression", "y ~ x", "flat")]
)
def test_evaluate_scores_a_constant_key_as_predict_does(db, family, formula, prior, options):
    random = np.random.default_rng(0)
    events = [
        {"arm": arm, "x": random.normal(), "y": random.normal() if arm == "good" or turn >= 61 else 0}
        for turn in range(80)
        for arm in ("good", "late")
    ]
    db.create("m", family, formula, by="arm", prior=prior, **options)
    db.feed("m", events)
    model, densities = Model(family, formula, by="arm", prior=prior, **options), []
    for event in events:
        if event["arm"] == "late":
            densities.append(model.predict_one(event).log_density)
        model.learn_one(event)
    for turns, tolerance in (8, 1e-9), (60, 0.05), (80, 0.05):
        known = [each for each in densities[:turns] if each is not None]
        found = db.evaluate("m", {"arm": "late"}, at=2 * turns)
        assert found.n == len(known) >= turns - 3
        assert found.log_density == pytest.approx(np.mean(known), abs=tolerance)


def bandit(family, formula, rates, seed, early_zeros=0):
    """Count each arm's share of 1,000 decisions by Thompson sampling, ten at a time. The first arm may start badly."""
    random, names, counts = np.random.default_rng(seed), list(map(str, range(len(rates)))), np.zeros(len(rates), int)
    model = Model(family, formula, by="arm")
    for _ in range(100):
        points = [{"x": random.normal(), "device": str(random.integers(2))} for _ in range(10)]
        found = model.predict_many([point | {"arm": name} for point in points for name in names])
        for point, draws in zip(points, np.reshape([draw(each, random) for each in found], (10, -1)), strict=True):
            arm = draws.argmax()
            clicked = random.random() < rates[arm] and (arm > 0 or counts[0] >= early_zeros)
            model.learn_one(point | {"arm": names[arm], "clicked": float(clicked)})
            counts[arm] += 1
    return counts


def draw(prediction, random):
    """Draw the expected outcome as `choose` does, which tries a key without a proper posterior first."""
    low, high = prediction.mean_interval
    if low is None:
        return 1e9 * (1 + random.random())
    return prediction.mean + (high - low) / 2 / special.stdtrit(prediction.df, 0.975) * random.standard_t(prediction.df)


BANDITS = [("gaussian", "clicked"), ("regression", "clicked ~ x + C(device)")]


@pytest.mark.parametrize(("family", "formula"), BANDITS)
def test_a_dead_arm_gets_under_a_twentieth_of_the_decisions(family, formula):
    best, _, dead = np.mean([bandit(family, formula, [0.1, 0.05, 0], seed) for seed in range(12)], axis=0)
    assert dead < 50 and best > 700


@pytest.mark.parametrize(("rates", "early_zeros"), [([0.1, 0.05], 20), ([0.03, 0.01], 50)])
@pytest.mark.parametrize(("family", "formula"), BANDITS)
def test_early_zeros_do_not_starve_the_better_arm(family, formula, rates, early_zeros):
    counts = np.array([bandit(family, formula, rates, seed, early_zeros)[0] for seed in range(8)])
    assert counts.min() > early_zeros and counts.mean() > 500
