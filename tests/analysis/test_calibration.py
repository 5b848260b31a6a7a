"""`evaluate` warns of a model that is wrong, names what would help, and leaves a right one alone."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

SIZE = 4000
RANDOM = np.random.default_rng(0)
X, NOISE, LUCK = RANDOM.normal(size=SIZE), RANDOM.normal(size=SIZE), RANDOM.random(SIZE)
TURN = np.arange(SIZE) / SIZE
BIKES = "temp + hum + windspeed + workingday + yr + C(hr) + C(weathersit) + C(season)"


def evaluated(db, y, family, formula, **options):
    db.create("m", family, formula, **options)
    db.feed("m", pl.DataFrame({"x": X, "y": y}))
    return db.evaluate("m")


@pytest.mark.parametrize(
    ("y", "family", "formula"),
    [
        (X + NOISE, "regression", "y ~ x"),
        (np.exp(X + NOISE), "regression", "log(y) ~ x"),
        (LUCK < 0.03, "beta", "y"),
        (X + NOISE, "gaussian", "x + y"),
        (stats.poisson(0.7).ppf(LUCK), "poisson", "y"),
    ],
)
def test_a_right_model_is_calibrated(db, y, family, formula):
    found = evaluated(db, y, family, formula)
    assert found.calibrated
    assert found.calibrated_coverage == pytest.approx(0.95, abs=0.01)
    assert all(abs(row.observed - row.expected) < 0.03 for row in found.calibration if row.n > 1000)


@pytest.mark.parametrize(
    ("y", "family", "formula", "options", "words"),
    [
        (NOISE + 20 * TURN, "regression", "y ~ x", {}, ["too sure", "give the model a --half-life"]),
        (NOISE + 20 * TURN, "regression", "y ~ x", {"half_life": "9000"}, ["a shorter --half-life"]),
        (np.exp(NOISE / 3 + 5 * TURN), "regression", "y ~ x", {}, ["too sure", "model log(y)"]),
        (NOISE + 3 * (TURN > 0.985), "regression", "y ~ x", {}, ["the latest outcomes", "too sure"]),
        (NOISE, "regression", "y ~ x", {"prior": "alpha=1,beta=0.1"}, ["wider than they need be", "--prior auto"]),
        (NOISE, "gaussian", "y", {"half_life": "2"}, ["wider than they need be", "a longer --half-life"]),
        (LUCK < 0.1 + 0.4 * TURN, "beta", "y", {}, ["a chance of about", "--half-life"]),
        (np.round(np.exp(NOISE + 1)), "poisson", "y", {}, ["too sure", "--by"]),
        (np.where(LUCK < 0.9 - 0.5 * TURN, "a", "b"), "categorical", "y", {}, ["a chance of about", "--half-life"]),
    ],
)
def test_a_wrong_model_is_told_what_would_help(db, y, family, formula, options, words):
    found = evaluated(db, y, family, formula, **options)
    assert found.calibrated is False
    assert [word for word in words if word not in found.notes[0]] == []


def test_a_first_event_of_many_trials_is_no_cause_for_alarm(db):
    db.create("m", "beta", "hits", trials="shown")
    db.feed("m", pl.DataFrame({"hits": stats.binom(10_000, 0.03).ppf(LUCK[:10]), "shown": 10_000}))
    assert db.evaluate("m").calibrated


def test_bike_rentals_need_a_half_life_or_logs(db, data):
    hours = pl.read_csv(data / "bike_hour.csv", try_parse_dates=True)
    hours = hours.with_columns(hour=pl.col("dteday").cast(pl.Datetime) + pl.duration(hours="hr"))
    db.create("plain", "regression", f"cnt ~ {BIKES}")
    db.create("fading", "regression", f"cnt ~ {BIKES}", stream="plain", time="hour", half_life="7d")
    db.create("logs", "regression", f"log(cnt) ~ {BIKES}", stream="plain")
    db.feed("plain", hours)
    plain, fading, logs = (db.evaluate(name) for name in ("plain", "fading", "logs"))
    assert plain.coverage == pytest.approx(0.87, abs=0.01)
    assert "--half-life" in plain.notes[0]
    assert "log(cnt)" in plain.notes[0]
    assert fading.coverage > 0.93
    assert logs.log_density - plain.log_density >= 0.5
    assert 0.93 <= logs.coverage <= 0.96
    assert (plain.calibrated, fading.calibrated, logs.calibrated) == (False, True, True)
