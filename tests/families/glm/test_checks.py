"""The notes on wild values and overdispersed rows."""

import re
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import special

from streamlearn import Model
from tests.families.glm.events import learned


def sloped(count):
    random = np.random.default_rng(1)
    x = random.normal(size=count)
    return pl.DataFrame({"x": x, "y": random.binomial(1, special.expit(2 * x))})


def rows(count, spread, trials=200, bend=0.0):
    """Beta-binomial rows, whose variance is 1 + (trials − 1)·spread times a binomial's."""
    random = np.random.default_rng(2)
    x = random.normal(size=count)
    p = special.expit(0.3 * x + bend * x**2 - 2)
    if spread:
        p = random.beta(p * (1 / spread - 1), (1 - p) * (1 / spread - 1))
    return pl.DataFrame({"x": x, "y": random.binomial(trials, p), "n": trials, "arm": random.choice(["a", "b"], count)})


def all_notes(model):
    return [model.posterior().notes, model.predict_one({"x": 0.0}).notes, model.predict_many([{"x": 0.0}])[0].notes]


@pytest.mark.parametrize("count", [500, 3000])
@pytest.mark.parametrize(("code", "outcome", "times"), [(999, 0, 1), (-999, 1, 1), (999, 0, 20), (1e3 / 3, 0, 1)])
def test_a_code_that_sways_the_fit_is_named_with_a_filter_that_mends_it(count, code, outcome, times):
    frame, wild = sloped(count), [{"x": float(code), "y": outcome}] * times
    model = learned("logistic", frame, "y ~ x")
    expected = model.posterior()
    assert all_notes(model) == [[]] * 3
    for event in wild:
        model.learn_one(event)
    for (note,) in all_notes(model):
        assert f"A value of x lay far out, at {code:.12g}," in note
    (where,) = shlex.split(note.partition("--where")[2].removesuffix("."))
    mended = learned("logistic", pl.concat([frame, pl.DataFrame(wild)]), "y ~ x", where=where).posterior()
    assert (mended.mean, mended.notes) == (expected.mean, [])


def test_a_code_is_still_named_after_many_rows_have_merged():
    frame = sloped(30_000)
    frame[100, "x"], frame[100, "y"] = 999.0, 0
    assert "at 999," in learned("logistic", frame, "y ~ x").posterior().notes[0]


@pytest.mark.parametrize("count", [300, 3000, 60_000])
def test_overdispersed_rows_get_a_note_of_how_wide_the_intervals_should_be(count):
    model = learned("logistic", rows(count, spread=15 / 199), "y ~ x", trials="n")
    for (note,) in all_notes(model):
        assert float(re.search(r"about (\S+) times as wide", note)[1]) == pytest.approx(4, abs=1)
        assert "--exposure n" in note


@pytest.mark.parametrize("count", [3, 300, 3000, 60_000])
@pytest.mark.parametrize(("trials", "bend"), [(200, 0.0), (20, 0.02), (1, 0.5)])
def test_binomial_rows_get_no_note(count, trials, bend):
    assert learned("logistic", rows(count, 0, trials, bend), "y ~ x", trials="n").posterior().notes == []


@pytest.mark.parametrize(("formula", "by", "against"), [("y ~ x", ["arm"], None), ("y ~ x + C(arm)", [], {"arm": "a"})])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_overdispersed_rows_stop_the_verdict(formula, by, against, spread):
    frame = rows(400, spread).with_columns(n=pl.col("n") + 100 * (pl.col("arm") == "a"))
    (verdict,) = learned("logistic", frame, formula, trials="n", by=by).compare(against=against).verdicts
    assert verdict.decided == (not spread)
    assert ("vary more than binomial" in verdict.text) == bool(spread)


def test_a_model_without_events_says_so():
    assert Model("logistic", "y ~ x").posterior().notes == [
        "No event counts yet, so the data determine no coefficient."
    ]


def test_the_poisson_advice_names_the_field():
    counts = pl.DataFrame({"faults": [0, 40] * 50})
    assert "'faults ~ 1'" in learned("poisson", counts, "faults").posterior().notes[0]


def test_a_wild_value_is_named_after_a_choice_as_before_one():
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    records = [
        {"arm": "ab"[row % 2], "x": x[row], "y": random.random() < 0.5 + 0.4 * np.tanh(x[row])} for row in range(400)
    ]
    fresh, chosen = (Model("logistic", "y ~ x", by="arm") for _ in range(2))
    for model in fresh, chosen:
        model.learn_many([*records, {"arm": "a", "x": 999.0, "y": False}])
    chosen.choose({"x": 1.0})
    assert "lay far out, at 999" in " ".join(fresh.predict_one({"arm": "a", "x": 1.0}).notes)
    assert chosen.predict_one({"arm": "a", "x": 1.0}) == fresh.predict_one({"arm": "a", "x": 1.0})
    chosen.choose({"x": 1.0})
    assert chosen.posterior({"arm": "b"}) == fresh.posterior({"arm": "b"})
