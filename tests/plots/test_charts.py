"""A chart's numbers, against scipy and against the queries that it pictures."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn.errors import QueryError
from streamlearn.families import FAMILIES
from streamlearn.families.contract import Family
from streamlearn.families.poisson import Poisson
from streamlearn.plots import curve
from streamlearn.plots.chart import Chart
from tests.program import sqlite_only

pytestmark = sqlite_only

HOUR, START = 3600, 1_700_006_400  # 15 November 2023, at midnight


@pytest.fixture
def events():
    random, size = np.random.default_rng(0), 240
    x, z, shop = random.uniform(1, 3, size), random.normal(size=size), np.arange(size) % 3
    return pl.DataFrame(
        {
            "shop": np.array(["a", "b", "c"])[shop],
            "item": np.arange(size) % 8,
            "x": x,
            "z": z,
            "y": 20 + 2 * x - 3 * z + shop + random.normal(0, 0.5, size),
            "won": random.random(size) < 0.3 + 0.1 * shop,
            "calls": random.poisson(2 + shop),
            "t": START + HOUR * np.arange(size),
        }
    )


@pytest.fixture
def chart(db, events):
    """Defines the model "m" over the events, and gives its chart."""

    def make(family, formula, values=None, model=None, **options):
        if not db.models().models:
            db.create("m", family, formula, **model or {})
            db.feed("m", events)
        return db.chart("m", values, **options)

    return make


def marks(panel, mark, role="estimate"):
    return [each for each in panel.marks if (each.mark, each.role) == (mark, role)]


@pytest.mark.parametrize(
    ("family", "formula", "model", "default"),
    [
        ("beta", "won", {"by": "shop", "prior": "pooled"}, "density"),
        ("beta", "won", {"by": ["shop", "item"], "time": "t", "half_life": "2d"}, "intervals"),
        ("poisson", "calls", {"exposure": "x", "weight": "item"}, "density"),
        ("amount", "calls", {"by": "shop", "exposure": "x"}, "density"),
        ("categorical", "item", {"by": "shop"}, "intervals"),
        ("gaussian", "y", {"half_life": 20}, "density"),
        ("gaussian", "x + y + z", {"by": "shop"}, "ellipse"),
        ("regression", "log(y) ~ 1", {}, "density"),
        ("regression", "log(y) ~ poly(x, 3) + C(shop)", {}, "curve"),
        ("regression", "y ~ log(x) + fourier(t, 1d, 1)", {"by": "shop", "time": "t", "half_life": "1d"}, "curve"),
        ("regression", "y ~ C(shop)", {}, "coefficients"),
        ("regression", "y ~ x + z + calls + t + C(item)", {}, "coefficients"),
    ],
)
def test_every_kind_that_suits_a_model_draws_or_says_why_not(chart, family, formula, model, default):
    first = chart(family, formula, model=model)
    assert first.kind == first.kinds[0] == default
    for kind in first.kinds:
        for at in (0, 1, 3, 240):
            found = chart(family, formula, kind=kind, at=at)
            assert found.panels or (found.notes and at < 240)
            text = found.model_dump_json()
            assert Chart.model_validate_json(text) == found
            json.loads(text, parse_constant=pytest.fail)


def test_densities_are_scipys(chart, events):
    (panel,) = chart("beta", "won", model={"by": "shop", "prior": "a=2,b=3"}, level=0.8).panels
    assert (panel.x.label, panel.x.scale) == ("probability of won", "percent")
    (prior,) = marks(panel, "line", "prior")
    assert prior.y == pytest.approx(stats.beta(2, 3).pdf(prior.x), rel=1e-5)
    bands = {band.colour: band for band in marks(panel, "band")}
    for shop, line in zip("abc", marks(panel, "line"), strict=True):
        won = events.filter(shop=shop)["won"].sum()
        exact, band = stats.beta(2 + won, 3 + 80 - won), bands[line.colour]
        assert line.label == f"shop={shop}"
        assert line.y == pytest.approx(exact.pdf(line.x), abs=1e-5)
        assert (band.x[0], band.x[-1]) == pytest.approx(exact.interval(0.8))


def test_an_empty_model_draws_its_prior_or_says_why_it_cannot(chart):
    refused = chart("poisson", "calls", model={"by": "shop"}, at=0)
    assert refused.panels == []
    assert "Jeffreys prior needs some" in refused.notes[-1]
    drawn = chart("poisson", "calls", at=0, prior="a=3,b=2")
    (prior,) = drawn.panels[0].marks
    assert prior.y == pytest.approx(stats.gamma(3, scale=0.5).pdf(prior.x), rel=1e-4)
    assert drawn.notes[-1] == "There are no events to learn from, so this is the prior."


def test_a_key_of_zeros_does_not_flatten_the_other_densities(db):
    db.create("m", "amount", "y", by="k")
    db.feed("m", [{"k": "zeros", "y": 0}] * 300 + [{"k": "sales", "y": 30 * (turn % 10 == 0)} for turn in range(300)])
    (sales,) = db.posterior("m", {"k": "sales"}).posteriors
    assert 1 < db.chart("m").panels[0].y.high / sales.to_scipy().pdf(sales.mean) < 1.2


def test_many_keys_draw_those_with_the_most_events_best_first(db):
    sizes = np.append(np.ones(2000, int), np.arange(10, 40))
    keys = np.repeat(np.arange(len(sizes)), sizes)
    db.create("m", "beta", "won", by="key")
    db.feed("m", pl.DataFrame({"key": keys, "won": np.append(True, np.diff(keys) > 0)}))
    found = db.chart("m")
    assert found.notes == ["Of 2,030 keys, the 25 with the most events are drawn; --top shows others."]
    assert found.panels[0].y.categories == [str(key) for key in range(2005, 2030)]
    assert found.panels[0].marks[0].x == pytest.approx(2 / (sizes[-25:] + 2))
    assert found.panels[0].marks[0].high == pytest.approx(stats.beta(2, sizes[-25:]).ppf(0.975))
    assert db.chart("m", top=8, minimize=True).panels[0].y.categories == [str(key) for key in range(2029, 2021, -1)]
    assert db.chart("m", top=2).kind == "density"


def test_a_curve_and_its_bands_are_those_of_least_squares(chart, events):
    found = chart("regression", "y ~ x + z", {"z": 0.5}, {"prior": "flat"}, level=0.9)
    (panel,), design = found.panels, np.column_stack([np.ones(240), events["x"], events["z"]])
    weights, (squares,), *_ = np.linalg.lstsq(design, events["y"].to_numpy())
    (line,), (inner,), (outer,) = marks(panel, "line"), marks(panel, "band"), marks(panel, "band", "predictive")
    grid = np.column_stack([np.ones(len(line.x)), line.x, np.full(len(line.x), 0.5)])
    leverage = np.einsum("ij,jk,ik->i", grid, np.linalg.inv(design.T @ design), grid)
    reach = stats.t(237).ppf(0.95) * np.sqrt(squares / 237)
    assert (line.x[0], line.x[-1]) == (events["x"].min(), events["x"].max())
    assert line.y == pytest.approx(grid @ weights)
    assert inner.high == pytest.approx(grid @ weights + reach * np.sqrt(leverage))
    assert outer.low == pytest.approx(grid @ weights - reach * np.sqrt(1 + leverage))

    (dots,), ordered = marks(panel, "points", "data"), events.sort("x")
    assert np.array(dots.y)[np.argsort(dots.x)] == pytest.approx(ordered["y"] + weights[2] * (0.5 - ordered["z"]))
    assert found == chart("regression", "y ~ x + z", {"z": 0.5}, level=0.9)


@pytest.mark.parametrize("outcome", ["y", "log(y)"])
def test_draws_are_whole_curves_that_fill_the_inner_band(chart, monkeypatch, outcome):
    monkeypatch.setattr(curve, "_DRAWS", 2000)
    (panel,) = chart("regression", f"{outcome} ~ x", {"x": "-5..9"}, {"prior": "flat"}, at=5, level=0.9).panels
    (band,), draws = marks(panel, "band"), np.array([line.y for line in marks(panel, "line", "draw")])
    assert (band.x[0], band.x[-1]) == (-5, 9)
    assert ((draws > band.low) & (draws < band.high)).mean(axis=0) == pytest.approx(0.9, abs=0.025)
    assert np.abs(np.diff(draws if outcome == "y" else np.log(draws), 2)).max() < 1e-9


def test_the_dots_are_the_events_that_the_model_learned_from(chart, db, events):
    def dots(**options):
        panel = chart("regression", "y ~ x", {"shop": "a"}, {"by": "shop", "time": "t"}, **options).panels[0]
        return sorted(marks(panel, "points", "data")[0].x)

    own = events.filter(shop="a")["x"]
    assert dots(at=30) == sorted(own[:10])
    assert dots(since=START + 30 * HOUR, until=START + 60 * HOUR) == sorted(own[10:20])
    db.retract("m", 1)
    db.feed("m", [{"shop": "a", "x": 2.0, "t": START}])
    assert dots() == sorted(own[1:])


def test_the_dots_of_a_long_log_come_from_stretches_all_along_it(db):
    x = np.arange(400_000.0)
    db.create("m", "regression", "y ~ x")
    db.feed("m", pl.DataFrame({"x": x, "y": np.sin(x)}))
    found = db.chart("m")
    (dots,) = marks(found.panels[0], "points", "data")
    counts, _ = np.histogram(dots.x, bins=100, range=(0, len(x)))
    assert min(counts[0], counts[-1]) > 0
    assert (counts == 0).sum() > 30  # Much of the log was not read.
    assert found.notes == ["The dots are a sample of the events."]


def test_a_backfill_has_no_dots_and_its_sums_tell_the_range(db, events, tmp_path):
    events.write_csv(tmp_path / "old.csv")
    db.create("m", "regression", "y ~ x + C(shop)", time="t")
    db.backfill("m", tmp_path / "old.csv")
    (panel,) = db.chart("m").panels
    (line,), reach = marks(panel, "line"), 3**0.5 * events["x"].std(ddof=0)
    assert (line.x[0], line.x[-1]) == pytest.approx((events["x"].mean() - reach, events["x"].mean() + reach))
    assert marks(panel, "points", "data") == []

    db.feed("m", events[:2])
    for window in {}, {"since": START}:
        (slope,) = marks(db.chart("m", kind="history", **window).panels[1], "line")
        assert slope.y == pytest.approx([db.posterior("m", at=at).posteriors[0].mean[1] for at in (1, 2, 3)])


def test_coefficients_are_the_posteriors(chart, db):
    found = chart("regression", "y ~ x + z", kind="coefficients")
    (bars,), (posterior,) = marks(found.panels[0], "intervals"), db.posterior("m").posteriors
    assert found.panels[0].y.categories == ["x", "z"]
    assert (bars.x, list(zip(bars.low, bars.high, strict=True))) == (posterior.mean[1:], posterior.interval[1:])
    assert found.notes[0].startswith(f"The intercept, {posterior.mean[0]:.4g} (")


def test_the_ellipses_are_hotellings(chart, events):
    (panel,), values = chart("gaussian", "z + y", at=12, level=0.9).panels, events["z", "y"].to_numpy()[:12]
    limit = 2 * 11 / 10 * stats.f(2, 10).ppf(0.9)
    for line, stretch in zip(marks(panel, "line"), (1 + 1 / 12, 1 / 12), strict=True):
        offsets = np.column_stack([line.x, line.y]) - values.mean(axis=0)
        distances = np.einsum("ij,jk,ik->i", offsets, np.linalg.inv(np.cov(values.T)), offsets)
        assert distances == pytest.approx(limit * stretch)


@pytest.mark.parametrize("minimize", [False, True])
def test_history_is_what_compare_said_at_each_position(chart, db, events, minimize):
    chart("beta", "won", model={"by": "shop", "prior": "pooled"})
    db.retract("m", *range(1, 30))
    db.feed("m", events[:50])
    estimates, chances = chart("beta", "won", kind="history", minimize=minimize).panels
    positions = marks(chances, "line")[0].x
    assert (len(positions), positions[-1]) == (120, 319)
    for step, position in list(enumerate(positions))[9::10]:
        keys = db.compare("m", at=int(position), minimize=minimize).keys
        assert [line.y[step] for line in marks(estimates, "line")] == pytest.approx([key.mean for key in keys])
        assert [band.low[step] for band in marks(estimates, "band")] == pytest.approx([key.interval[0] for key in keys])
        assert [line.y[step] for line in marks(chances, "line")] == pytest.approx([key.p_best for key in keys])


def test_a_key_joins_the_history_with_its_first_event(chart):
    estimates, chances = chart("beta", "won", model={"by": "shop"}, kind="history", at=4).panels
    for panel, known in (estimates, [4, 3, 2]), (chances, [3, 3, 2]):
        assert [4 - line.y.count(None) for line in marks(panel, "line")] == known


def test_history_runs_over_time_and_keeps_to_the_window(chart, events):
    window = {"since": START + 100 * HOUR, "until": START + 160 * HOUR}
    (panel,) = chart("poisson", "calls", model={"time": "t"}, kind="history", **window).panels
    (line,) = marks(panel, "line")
    seen = (np.array(line.x, int) - START) // HOUR - 99
    assert (panel.x.label, panel.x.scale, seen[0], seen[-1]) == ("t", "time", 1, 60)
    assert line.y == pytest.approx((events["calls"][100:160].cum_sum().to_numpy()[seen - 1] + 0.5) / seen)


def test_calibration_and_evidence_are_what_evaluate_and_select_say(chart, db):
    (dots,) = marks(chart("regression", "y ~ poly(x, 3) + z", kind="calibration", at=200).panels[0], "intervals")
    said = [(each.expected, each.observed) for each in db.evaluate("m", at=200).calibration]
    assert list(zip(dots.x, dots.y, strict=True)) == said
    logs, chances = (marks(panel, "line")[0] for panel in chart("regression", "", kind="evidence").panels)
    orders = db.select("m").keys[0].orders
    for each in orders:
        assert chances.y[each.order] == each.probability
        assert logs.y[each.order] == pytest.approx(each.log_evidence - orders[0].log_evidence)


def test_a_new_family_gets_a_picture_from_its_posteriors_alone(chart, db, monkeypatch):
    class Plain(Poisson):
        beliefs = Family.beliefs

    monkeypatch.setitem(FAMILIES, "plain", Plain)
    found = chart("plain", "calls", model={"by": "shop"})
    assert found.kinds == ["intervals", "history", "calibration"]
    assert found.panels[0].marks[0].x == sorted((each.mean for each in db.posterior("m").posteriors), reverse=True)
    assert len(chart("plain", "calls", kind="history").panels) == 1


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({}, {"kind": "histroy"}, "did you mean 'history'"),
        ({}, {"kind": "ellipse"}, "does not suit the regression model .* choose from curve, coefficients"),
        ({}, {"kind": "density"}, "needs a value for x"),
        ({"x": 2}, {"kind": "curve"}, "leave one out"),
        ({"shp": "a"}, {}, "did you mean 'shop'"),
        ({"x": "much"}, {}, "x is not a number"),
        ({"x": "3..1"}, {}, "A range runs from low to high"),
        ({"x": "a..b"}, {}, "A range runs from low to high"),
        ({"x": "-1..1"}, {}, "x is not positive"),
        ({}, {"top": 0}, "at least 1"),
        ({}, {"at": 241}, "past the end"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_the_way_forward(chart, values, options, message):
    with pytest.raises(QueryError, match=message):
        chart("regression", "y ~ log(x)", values, {"by": "shop"}, **options)


@pytest.mark.parametrize(("half_life", "kept"), [("5h", 21), (5, 20)])
def test_a_model_that_forgets_shows_its_last_four_half_lives(chart, events, half_life, kept):
    (panel,) = chart("regression", "y ~ x", model={"time": "t", "half_life": half_life}).panels
    assert sorted(marks(panel, "points", "data")[0].x) == sorted(events["x"][-kept:])


@pytest.mark.parametrize(("family", "scale"), [("logistic", "the log odds of won"), ("negbin", "the log of mean won")])
def test_coefficients_are_labelled_with_the_scale_of_the_link(chart, family, scale):
    found = chart(family, "won ~ x", kind="coefficients")
    assert found.panels[0].x.label == f"change in {scale} for one unit of the term"


def test_a_curve_without_events_names_no_level(chart):
    found = chart("logistic", "won ~ x + C(shop)", at=0)
    assert found.panels
    assert not any("shop" in note for note in found.notes)
