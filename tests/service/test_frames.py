"""Results as frames, in a notebook and as scipy's distributions. The contract tests cover each family's figures."""

import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

from streamlearn import Model
from streamlearn.errors import ExtraError, QueryError
from tests.program import sqlite_only
from tests.service.events import create, events


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


def learned(family, formula, records, **options):
    model = Model(family, formula, **options)
    model.learn_many(records)
    return model


@sqlite_only
def test_a_frame_has_a_row_for_each_key_and_term(db):
    db.create("m", "categorical", "colour", by="shop")
    db.feed("m", [{"shop": shop, "colour": colour} for shop, colour in ["ar", "ar", "ab", "bb"]])
    frame = db.posterior("m").to_polars()
    assert frame.select("model", "position", "shop", "n", "term", "mean").rows() == [
        ("m", 4, "a", 3, "b", 2 / 5),
        ("m", 4, "a", 3, "r", 3 / 5),
        ("m", 4, "b", 1, "b", 2 / 3),
        ("m", 4, "b", 1, "r", 1 / 3),
    ]
    assert frame["interval_low"][1] == pytest.approx(stats.beta(3, 2).ppf(0.025))
    assert pl.from_pandas(db.posterior("m").to_pandas().drop(columns="notes")).equals(frame.drop("notes"))
    assert db.posterior("m").posteriors[1].to_polars().equals(frame[2:].drop("model", "position"))
    assert db.predict("m", [{"shop": "b"}] * 2).to_polars()["prediction"].to_list() == [0, 0, 1, 1]


@sqlite_only
def test_unknown_figures_are_null_numbers_with_their_note(db):
    create(db)
    db.feed("s", events(30))
    result = db.predict("line", [{"x": 1, "shop": "shop1"}, {"shop": "shop1"}])
    frame = result.to_polars()
    assert frame["mean"].to_list() == [result.predictions[0].mean, None]
    assert frame["notes"].to_list() == [None, "There is no prediction, because x is missing."]
    assert db.posterior("line", at=0).to_pandas()["sd"].dtype == np.float64


@sqlite_only
def test_a_key_field_may_have_any_name(db):
    names = ["mean", "position", "notes", "^.*", "*", "shop"]
    db.create("m", "beta", "won", by=names)
    db.feed("m", [dict.fromkeys(names, "x") | {"won": 1}])
    [row] = db.posterior("m").to_polars().to_dicts()
    assert [name for name in row if row[name] == "x"] == ["key.mean", "key.position", "key.notes", *names[3:]]
    assert (row["mean"], row["position"]) == (2 / 3, 1)
    assert "^.*" in Page(db.posterior("m")._repr_html_()).texts
    assert db.posterior("m").to_pandas()["*"].tolist() == ["x"]


@sqlite_only
def test_a_part_has_a_frame_of_its_own(db):
    create(db)
    db.create("idle", "beta", "won")
    db.drop("idle")
    db.feed("s", events(120))
    scores = db.evaluate("line")
    assert scores.to_polars()["rmse"].to_list() == [each.rmse for each in [*scores.periods, scores]]
    assert scores.to_polars("calibration").to_dicts() == [each.model_dump() for each in scores.calibration]
    assert db.status().to_polars().select("stream", "model").rows() == [("idle", None), ("s", "rate"), ("s", "line")]
    assert db.status().to_pandas("streams")["position"].tolist() == [0, 120]
    with pytest.raises(QueryError, match="its parts are calibration, periods"):
        scores.to_polars("period")


@sqlite_only
def test_a_notebook_gets_text_as_text_and_a_bounded_table(db):
    keys = ["<script>alert(1)</script>", "$x^$", "&amp;", "!" * 1000, '"a\u202eb']
    db.create("m", "beta", "won", by="<b>")
    db.feed("m", [{"<b>": key, "won": 1} for key in [*keys, *(f"k{number}" for number in range(995))]])
    html = db.posterior("m")._repr_html_()
    page = Page(html)
    assert set(page.tags) == {"div", "table", "thead", "tbody", "tr", "th", "td", "bdi", "p", "small"}
    assert {"<b>", *keys[:3], "!" * 80 + "…", '"a\\u202eb', "0.666667"} <= set(page.texts)
    assert page.tags.count("tr") == 41
    assert "The start of 1,000 rows" in html
    assert len(html) < 20_000
    printed = []
    db.posterior("m")._repr_pretty_(SimpleNamespace(text=printed.append), False)
    assert printed[0].startswith("Posteriors(") and len(printed[0]) <= 10_001
    assert "no trials yet" in Model("beta", "won").posterior()._repr_html_()


def test_without_pandas_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ExtraError, match=r"pip install 'streamlearn\[pandas\]'"):
        Model("beta", "won").posterior().to_pandas()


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
