"""A model in memory takes numpy arrays, and its lists of answers turn into frames."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlearn
from streamlearn import Model
from streamlearn.errors import InputError

FORMULA = "y ~ C(shop) + sqrt(u) + x"
EVENTS = [{"shop": n % 3, "u": n % 4, "x": n / 2, "y": n * n % 7} for n in range(20)]
TABLE = np.array([list(event.values()) for event in EVENTS])
X, Y = TABLE[:, :3], TABLE[:, 3]
STRUCTURED = pl.DataFrame(EVENTS).to_numpy(structured=True)


def digest(*arguments, formula=FORMULA, family="regression", **options):
    model = Model(family, formula)
    model.learn_many(*arguments, **options)
    return model.digest


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((X, Y), {}),
        ((X.astype(">f4"), Y.astype(np.int8)[:, np.newaxis]), {}),
        ((X.astype(object), pd.Series(Y, index=range(5, 25))), {}),
        ((X.tolist(), Y.tolist()), {}),
        ((TABLE[:, ::-1],), {"columns": ["y", "x", "u", "shop"]}),
        ((STRUCTURED,), {}),
        (({name: STRUCTURED[name] for name in EVENTS[0]},), {}),
        ((pd.DataFrame(EVENTS).drop(columns="y"), pl.Series(Y)), {}),
        ((np.array(EVENTS),), {}),
    ],
)
def test_each_form_teaches_what_dicts_do(arguments, options):
    assert digest(*arguments, **options) == digest(EVENTS)


def test_rows_teach_what_dicts_do():
    plain, structured, apart = (Model("regression", FORMULA) for _ in range(3))
    for row, event in enumerate(EVENTS):
        plain.learn_one(X[row], Y[row])
        structured.learn_one(STRUCTURED[row])
        apart.learn_one(event | {"y": None}, event["y"])
    assert {plain.digest, structured.digest, apart.digest} == {digest(EVENTS)}
    assert plain.predict_one(X[3]).mean == plain.predict_one(EVENTS[3]).mean


def test_an_array_of_outcomes_needs_no_names():
    coin = Model("beta", "heads")
    coin.learn_many(np.array([True, True, False]))
    assert (coin.posterior().a, coin.posterior().b) == (3, 2)
    joint = {"family": "gaussian", "formula": "x + y"}
    assert digest(TABLE[:, 2:], **joint) == digest(EVENTS, **joint)


def test_nan_and_masked_values_are_missing():
    model = Model("gaussian", "x")
    model.learn_many(np.ma.masked_equal([1, np.nan, -999, 3], -999))
    assert (model.posterior().mean, model.skipped) == (2, {"x is missing": 2})


def test_a_database_takes_a_structured_array(tmp_path):
    with streamlearn.open(tmp_path / "a.db") as db:
        db.create("m", "regression", FORMULA)
        db.feed("m", STRUCTURED)
        assert db.status().streams[0].models[0].digest == digest(EVENTS)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((TABLE,), {}, "which column is the outcome"),
        ((TABLE, Y), {}, r"3 columns \(shop, u, x\), but its shape is \(20, 4\)"),
        ((X, Y[1:]), {}, "20 rows, but y has 19"),
        ((X, Y), {"columns": ["x", "x", "u"]}, "distinct names"),
        ((STRUCTURED,), {"columns": ["x"]}, "names of their own"),
        (({"x": Y, "y": Y[1:]},), {}, "differ in length"),
        ((EVENTS[0],), {}, "one event goes in a list"),
    ],
)
def test_an_unclear_array_is_refused(arguments, options, message):
    with pytest.raises(InputError, match=message):
        digest(*arguments, **options)


def test_a_key_needs_named_columns():
    model = Model("regression", "y ~ x", by="shop")
    for call in (lambda: model.learn_many(X[:, :1], Y), lambda: model.predict_many(X[:, :1])):
        with pytest.raises(InputError, match="columns="):
            call()


def test_predictions_at_an_array_are_those_at_dicts():
    model = Model("regression", FORMULA)
    model.learn_many(X, Y)
    expected = model.predict_many([{name: event[name] for name in ("shop", "u", "x")} for event in EVENTS])
    assert model.predict_many(X) == expected
    assert model.predict_arrays(X)["interval_high"].tolist() == [entry.interval[1] for entry in expected]


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("regression", "y ~ x", {"by": "shop", "where": "u > 0"}),
        ("categorical", "u", {}),
        ("poisson", "y", {"by": "u"}),
    ],
)
def test_lists_turn_into_the_frames_of_a_stored_model(tmp_path, family, formula, options):
    model = Model(family, formula, **options)
    model.learn_many(EVENTS)
    with streamlearn.open(tmp_path / "a.db") as db:
        db.create("m", family, formula, **options)
        db.feed("m", EVENTS)
        pairs = (model.posteriors(), db.posterior("m")), (model.predict_many(EVENTS), db.predict("m", EVENTS))
    for listed, stored in pairs:
        assert listed.to_polars().equals(stored.to_polars().with_columns(model=pl.lit(formula)))
        assert list(listed.to_pandas()) == stored.to_polars().columns
        assert "<table" in listed._repr_html_()


def test_they_are_still_lists():
    model = Model("beta", "won", by="shop")
    assert model.posteriors() == [] and model.posteriors().to_polars().is_empty()
    assert model.predict_many([]).to_pandas().empty
    model.learn_many({"shop": ["a", "b"], "won": [0, 1]})
    found = pickle.loads(pickle.dumps(model.posteriors()))
    assert isinstance(found, list) and found == [model.posterior({"shop": shop}) for shop in "ab"]
    found.sort(key=lambda entry: -entry.mean)
    assert found.to_polars()["shop"].to_list() == ["b", "a"]
