"""`evaluate --output` writes each event's prediction and scores."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn.errors import InputError


def scores(db, tmp_path, *key, **options):
    result = db.evaluate("m", *key, output=tmp_path / "scores.parquet", **options)
    assert result.file == str(tmp_path / "scores.parquet")
    table = pl.read_parquet(result.file)
    assert table["log_density"].mean() == pytest.approx(result.log_density)
    return table


def test_a_gaussians_scores_are_students(db, tmp_path):
    y = np.random.default_rng(0).normal(size=300)
    y[200] = 9
    db.create("m", "gaussian", "y")
    db.feed("m", pl.DataFrame({"y": y}))
    table = scores(db, tmp_path)
    student = stats.t(199, y[:200].mean(), y[:200].std(ddof=1) * np.sqrt(1 + 1 / 200))
    expected = {"position": 201, "y": 9, "mean": y[:200].mean(), "log_density": student.logpdf(9)}
    assert table.sort("log_density", nulls_last=True).row(0, named=True) == pytest.approx(
        expected | {"cdf": student.cdf(9), "p_value": 2 * student.sf(9)}
    )
    assert table.row(0) == (1, y[0], None, None, None, None)


def test_a_rate_by_key(db, tmp_path):
    db.create("m", "beta", "won", by="mean")
    db.feed("m", [{"mean": key, "won": won} for key, won in [("a", 0), ("b", 1), ("a", 0), ("a", None), ("a", 1)]])
    table = scores(db, tmp_path, {"mean": "a"})
    assert table["position", "input_mean"].rows() == [(1, "a"), (3, "a"), (5, "a")]
    assert table["mean"].to_list() == pytest.approx([1 / 2, 1 / 3, 1 / 4])
    assert table["p_value"].to_list() == pytest.approx([1, 1, 1 / 2])


@pytest.mark.parametrize(("family", "formula"), [("regression", "y ~ x"), ("gaussian", "y"), ("amount", "y")])
def test_an_event_that_could_not_be_predicted_has_no_prediction(db, tmp_path, family, formula):
    db.create("m", family, formula, by="shop")
    db.feed("m", pl.DataFrame({"shop": ["a", "b"] * 10, "x": np.arange(20) % 7, "y": np.arange(20) + 40.5}))
    table = scores(db, tmp_path)
    assert table["mean"].is_null().equals(table["log_density"].is_null(), check_names=False)
    assert table["mean"][0] is None


def test_levels(db, tmp_path):
    db.create("m", "categorical", "colour")
    db.feed("m", [{"colour": colour} for colour in ["red", "red", "red", "blue", "blue", "red"]])
    assert scores(db, tmp_path)["colour", "likeliest", "p_value"].rows()[-2:] == [
        ("blue", "red", pytest.approx(2 / 6)),
        ("red", "red", pytest.approx(1)),
    ]


@pytest.mark.parametrize(
    ("family", "formula", "centres"),
    [
        ("regression", "log(y) ~ x + C(shop)", ["median"]),
        ("negbin", "y ~ x", ["mean"]),
        ("amount", "y", ["mean"]),
        ("gaussian", "x + y", ["mean[x]", "mean[y]"]),
    ],
)
def test_held_out_events_get_what_predict_gives(db, tmp_path, family, formula, centres):
    random = np.random.default_rng(0)
    events = pl.DataFrame({"x": random.normal(size=60), "y": random.poisson(5, 60) + 1, "shop": ["a", "b"] * 30})
    db.create("m", family, formula)
    db.feed("m", events)
    table = scores(db, tmp_path, at=50, next=10)
    predictions = db.predict("m", events[50:], at=50).predictions
    assert table["position"].to_list() == list(range(51, 61))
    assert table["log_density"].to_list() == pytest.approx([each.log_density for each in predictions])
    if len(centres) > 1:  # A joint model's prediction would repeat the outcomes that it is given.
        predictions = db.predict("m", at=50).predictions * 10
    expected = [getattr(each, centres[0].partition("[")[0]) for each in predictions]
    assert table[centres].to_numpy().ravel() == pytest.approx(np.ravel(expected))


def test_text_stays_text_and_a_bad_name_is_refused(db, tmp_path):
    db.create("m", "beta", "won", by="name")
    db.evaluate("m", output=tmp_path / "empty.csv")
    assert (tmp_path / "empty.csv").read_text() == "position,log_density,p_value\n"
    db.feed("m", {"name": "=1+1", "won": 1})
    db.evaluate("m", output=tmp_path / "one.csv")
    assert pl.read_csv(tmp_path / "one.csv")["name"].to_list() == ["'=1+1"]
    with pytest.raises(InputError, match="end its name in"):
        db.evaluate("m", output=tmp_path / "scores.txt")
