"""Results as frames and in a notebook. The contract tests cover each family's figures."""

import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import stats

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
    assert {"<b>", *keys[:3], "!" * 80 + "…", '"a\\u202eb', "0.667"} <= set(page.texts)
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
