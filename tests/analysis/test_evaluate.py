"""`evaluate` against the slow way: predict each event with a model in memory, then learn it."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import streamlearn
from streamlearn.analysis import forecasts
from streamlearn.errors import QueryError
from streamlearn.families import FAMILIES

KNOWN_NOISE, UNKNOWN_NOISE = "alpha=0.5,beta=2,mean=0.1", "alpha=0.5,a=2,b=3"
MODELS = [
    ("beta", "flag", {}),
    ("beta", "count", {"trials": "trials", "prior": "jeffreys"}),
    ("regression", "y ~ poly(x, 2) + C(shop)", {"prior": KNOWN_NOISE}),
    ("regression", "log(size) ~ x + x:C(shop) - 1", {"prior": UNKNOWN_NOISE}),
    ("regression", "y ~ poly(t, 2) + C(shop)", {"prior": "flat"}),
    ("regression", "y ~ x + C(shop) - 1", {"prior": "flat"}),
    ("gaussian", "t", {}),
    ("gaussian", "x + y + t", {"prior": UNKNOWN_NOISE}),
    ("gaussian", "x + y", {}),
    ("poisson", "count", {"exposure": "size"}),
    ("amount", "count", {"prior": "separate"}),
    ("amount", "size", {"exposure": "count", "prior": "separate"}),
    ("categorical", "shop", {"prior": "a=0.5"}),
]
APPROXIMATE = {"logistic", "negbin"}  # tests/families/glm/test_state.py holds their scores to this law, within a bound.
MODELS += [(name, "count", {}) for name in sorted(FAMILIES.keys() - APPROXIMATE - {family for family, _, _ in MODELS})]
OPTIONS = [
    {},
    {"by": "key", "weight": "w"},
    {"by": "key", "half_life": "20"},
    {"by": "key", "time": "at", "half_life": "30s"},
]


def events(size, seed=0):
    """A shop opens late, some times are out of order, and some values are missing."""
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, size))
    count, turn = random.poisson(3, size), np.arange(size)
    frame = {
        "key": random.choice(["p", "q"], size),
        "shop": np.where(turn > size / 2, random.choice(["a", "b", "c"], size), random.choice(["a", "b"], size)),
        "at": 1_700_000_000 + turn + random.integers(-9, 9, size),
        "t": 1e9 + turn,
        "w": random.choice([0, 0.5, 1, 3], size),
        "x": np.where(turn % 17 == 9, np.nan, x),
        "y": 2 * x + noise,
        "size": np.exp(x + noise),
        "flag": noise > 0.5,
        "count": count,
        "trials": count + random.poisson(4, size),
    }
    return pl.DataFrame(frame).fill_nan(None)


def fed(db, frame, family, formula, **options):
    db.create("m", family, formula, **options)
    db.feed("m", frame)


def slowly(frame, family, formula, **options):
    """Each event that has a weight and a proper prediction, with both."""
    model, scored = streamlearn.Model(family, formula, **options), []
    for event in frame.iter_rows(named=True):
        weight, prediction = event.get(options.get("weight"), 1), model.predict_many([event], level=0.8)[0]
        if weight and prediction.log_density is not None:
            scored.append((event, weight, prediction))
        model.learn_one(event)
    return scored


@pytest.mark.parametrize("more", OPTIONS, ids=["plain", "weighted", "fading", "fading in time"])
@pytest.mark.parametrize(("family", "formula", "options"), MODELS)
def test_each_event_is_scored_by_all_before_it(db, family, formula, options, more):
    frame = events(60)
    fed(db, frame, family, formula, **options, **more)
    found = db.evaluate("m", level=0.8)
    rows, weights, predictions = zip(*slowly(frame, family, formula, **options, **more), strict=True)
    assert found.n == len(rows)
    assert found.log_density == pytest.approx(
        np.average([p.log_density for p in predictions], weights=weights), rel=1e-9
    )
    if hasattr(predictions[0], "cdf"):
        outcomes = np.array([row[formula.removeprefix("log(").split()[0].strip(")")] for row in rows], float)
        centres, (low, high) = (
            [getattr(p, "median", p.mean) for p in predictions],
            np.array([p.interval for p in predictions], float).T,
        )
        if None in centres:
            assert found.rmse is None
        else:
            assert found.rmse**2 == pytest.approx(np.average((outcomes - centres) ** 2, weights=weights), rel=1e-9)
        assert found.coverage == pytest.approx(np.average((low <= outcomes) & ~(outcomes > high), weights=weights))


@pytest.mark.parametrize("prior", [KNOWN_NOISE, UNKNOWN_NOISE])
def test_the_log_densities_add_up_to_the_evidence(db, prior):
    fed(db, events(70_000), "regression", "y ~ poly(x, 3) + C(shop)", prior=prior, by="key")
    found, evidence = db.evaluate("m"), {p.key["key"]: p.log_evidence for p in db.posterior("m").posteriors}
    assert found.n * found.log_density == pytest.approx(sum(evidence.values()), rel=1e-12)
    assert (found.n + found.skipped, found.unscored) == (70_000, 0)
    one = db.evaluate("m", {"key": "q"})
    assert one.n * one.log_density == pytest.approx(evidence["q"], rel=1e-12)


def test_the_size_of_blocks_does_not_matter_under_a_fixed_prior(db, monkeypatch):
    fed(db, events(200), "regression", "y ~ x + C(count)", prior=UNKNOWN_NOISE, by="key", half_life="50")
    whole = db.evaluate("m")
    monkeypatch.setattr(forecasts, "_BLOCK_BYTES", 4000)
    parts = db.evaluate("m")
    assert (parts.n, parts.log_density) == (whole.n, pytest.approx(whole.log_density, rel=1e-12))


def test_a_gap_of_many_half_lives_returns_to_the_prior(db):
    frame = events(30).with_columns(pl.col("at") + 10**6 * (pl.int_range(30) % 10 == 4).cum_sum())
    options = {"prior": UNKNOWN_NOISE, "time": "at", "half_life": "1m", "by": "key"}
    fed(db, frame, "regression", "y ~ x", **options)
    expected = np.mean([p.log_density for _, _, p in slowly(frame, "regression", "y ~ x", **options)])
    assert db.evaluate("m").log_density == pytest.approx(expected, rel=1e-9)


def test_a_wide_model_that_forgets_says_that_it_is_nearly_exact(db, monkeypatch):
    fed(db, events(500), "regression", "y ~ x + C(shop)", prior=KNOWN_NOISE, half_life="300")
    exact = db.evaluate("m")
    monkeypatch.setattr(forecasts, "_WIDE_COLUMNS", 2)
    near = db.evaluate("m")
    assert 0 < abs(near.log_density - exact.log_density) < 1e-4
    assert "may fade by 1%" in near.method
    assert "fade" not in exact.method


REFITTED = [
    ("regression", "y ~ x + C(shop)", "auto"),
    ("beta", "flag", "pooled"),
    ("poisson", "count", "pooled"),
    ("amount", "count", "shared"),
]


@pytest.mark.parametrize(("family", "formula", "prior"), REFITTED)
def test_a_refitted_prior_is_exact_at_first_and_close_later(db, family, formula, prior):
    frame = events(150)
    fed(db, frame, family, formula, prior=prior, by="key")
    densities = [p.log_density for _, _, p in slowly(frame, family, formula, prior=prior, by="key")]
    early, whole = db.evaluate("m", at=16), db.evaluate("m")
    assert early.log_density == pytest.approx(np.mean(densities[: early.n]), rel=1e-7)
    assert (whole.n, whole.log_density) == (len(densities), pytest.approx(np.mean(densities), abs=0.01))
    assert "grown by an eighth" in whole.method


@pytest.mark.parametrize(("family", "formula", "prior"), REFITTED)
def test_batching_changes_no_bit(db, family, formula, prior):
    frame = events(400)
    fed(db, frame, family, formula, prior=prior, by="key")
    db.create("parts", family, formula, prior=prior, by="key")
    for number, part in enumerate(frame.iter_slices(37)):
        db.feed("parts", part.to_dicts() if number % 2 else part)
    assert db.evaluate("parts").model_dump(exclude={"model"}) == db.evaluate("m").model_dump(exclude={"model"})


def test_a_prediction_does_not_depend_on_later_events(db):
    fed(db, events(300), "regression", "y ~ x + C(shop)", by="key")
    periods = db.evaluate("m").periods
    assert db.evaluate("m", at=periods[4].last).periods == periods[:5]


def test_periods_divide_the_events(db):
    fed(db, events(5000), "beta", "flag")
    found = db.evaluate("m")
    assert 8 <= len(found.periods) <= 16
    assert [period.first for period in found.periods] == [1] + [period.last + 1 for period in found.periods[:-1]]
    assert sum(period.n * period.log_density for period in found.periods) == pytest.approx(5000 * found.log_density)


def test_next_scores_later_events_with_one_posterior(db):
    frame = events(100).drop_nulls()
    fed(db, frame, "regression", "y ~ x")
    found = db.evaluate("m", at=30, next=50, prior="flat")
    design, y = np.stack([np.ones(80), frame["x"][:80]], axis=1), frame["y"][:80].to_numpy()
    weights, (squares,), *_ = np.linalg.lstsq(design[:30], y[:30])
    leverage = (design[30:] @ np.linalg.inv(design[:30].T @ design[:30]) * design[30:]).sum(axis=1)
    law = stats.t(28, design[30:] @ weights, np.sqrt(squares / 28 * (1 + leverage)))
    assert (found.start, found.position, found.n) == (30, 80, 50)
    assert found.log_density == pytest.approx(law.logpdf(y[30:]).mean())
    assert found.rmse == pytest.approx(np.sqrt(np.mean((y[30:] - law.mean()) ** 2)))
    for row in found.calibration:
        low, high = law.interval(row.expected)
        assert row.observed == pytest.approx(np.mean((low < y[30:]) & (y[30:] < high)))
    assert "The log ends 4 positions on." in db.evaluate("m", at=len(frame) - 4, next=50).notes


@pytest.mark.parametrize("options", [{}, {"at": 0, "next": 5}])
def test_events_of_no_use_are_counted_and_not_scored(db, options):
    fed(db, [{"x": 1, "y": -1}] * 5, "regression", "log(y) ~ x")
    found = db.evaluate("m", **options)
    assert (found.n, found.skipped, found.log_density, found.calibrated) == (0, 5, None, None)
    assert found.notes == ["Skipped 5 events of no use to the model."]


def test_a_brier_score_counts_each_trial(db):
    fed(db, [{"hits": 1, "shown": 4}, {"hits": 2, "shown": 2}], "beta", "hits", trials="shown")
    found = db.evaluate("m")
    assert found.brier == pytest.approx((4 * (1 / 2) ** 2 + 2 * (2 / 3) ** 2) / 6)
    assert [(row.expected, row.observed, row.n) for row in found.calibration] == [
        (pytest.approx(1 / 3), 1, 2),
        (0.5, 0.25, 4),
    ]


def test_events_without_trials_or_an_interval_do_not_count_toward_coverage(db):
    fed(db, [{"hits": h, "shown": n} for h, n in [(0, 0), (5, 10), (10**8, 10**9)]], "beta", "hits", trials="shown")
    found = db.evaluate("m")
    assert (found.n, found.coverage) == (2, 1)
    assert "Coverage leaves out" in found.notes[0]


def test_a_brier_score_sums_over_the_levels(db):
    """The first level comes unforeseen, and so does the second, after a sure bet on the first."""
    fed(db, [{"colour": colour} for colour in ["red", "blue", "red", "blue"]], "categorical", "colour")
    found = db.evaluate("m")
    assert found.brier == pytest.approx((1 + 2 + 2 * (1 / 2) ** 2 + 2 * (3 / 5) ** 2) / 4)
    assert (found.rmse, found.coverage) == (None, None)


def test_retracted_events_and_those_outside_a_window_are_not_seen(db):
    frame = events(80).with_columns(at=1_700_000_000 + pl.int_range(80))
    fed(db, frame, "regression", "y ~ x", time="at")
    db.retract("m", 30)
    db.create("rest", "regression", "y ~ x")
    db.feed("rest", pl.concat([frame[20:29], frame[30:70]]))
    found, expected = db.evaluate("m", since=1_700_000_020, until=1_700_000_070), db.evaluate("rest")
    assert (found.n, found.log_density, found.periods[-1].last) == (expected.n, expected.log_density, 70)
    empty = db.evaluate("m", since=1_800_000_000)
    assert (empty.n, empty.log_density, empty.calibrated) == (0, None, None)
    assert empty.notes == ["There are no events to score in the window."]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({}, {"next": 5}, "goes with --at"),
        ({}, {"at": 1, "next": 0}, "from 1 up"),
        ({}, {"at": 10, "next": 1}, "No event follows position 10"),
        ({}, {"at": 11}, "past the end"),
        ({"x": 1}, {}, "'x' is not a key field"),
    ],
)
def test_an_evaluation_that_cannot_be_made_says_why(db, values, options, message):
    fed(db, events(10), "regression", "y ~ x")
    with pytest.raises(QueryError, match=message):
        db.evaluate("m", values, **options)


def test_calibration_starts_when_two_levels_are_known(db):
    fed(db, [{"colour": colour} for colour in ["red", "red", "blue", "red"]], "categorical", "colour")
    assert db.evaluate("m", at=3).calibration == []
    assert [(row.expected, row.observed, row.n) for row in db.evaluate("m").calibration] == [(pytest.approx(0.6), 1, 1)]
