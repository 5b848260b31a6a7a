"""Where a formula does not suit the events, the message gives one that does."""

import re
import shlex

import polars as pl
import pytest

from streamlearn import Model
from streamlearn.errors import InputError, SpecError

EVENTS = [
    {"y": n % 7, "x": n, "shop name": "ab"[n % 2], "g": "uvw"[n % 3], "result": "lost" if n % 5 else "it's won"}
    for n in range(30)
]
CASES = [
    ("regression", "y ~ x * `shop name` + g", "y ~ x + C(`shop name`) + x:C(`shop name`) + C(g)"),
    ("beta", "result", r"result['it\'s won']"),
]


def advised(message):
    return shlex.split(re.search(r"the formula (.*) if ", message)[1])[0]


@pytest.mark.parametrize(("family", "formula", "better"), CASES)
def test_a_feed_of_texts_where_numbers_are_read_gives_the_formula(db, family, formula, better):
    db.create("m", family, formula)
    with pytest.raises(InputError) as refusal:
        db.feed("m", EVENTS)
    assert advised(str(refusal.value)) == better
    db.drop("m")
    db.create("m", family, better)
    db.feed("m", EVENTS)
    assert db.posterior("m").posteriors[0].n == len(EVENTS)


@pytest.mark.parametrize(("family", "formula", "better"), CASES)
def test_a_new_model_of_stored_texts_gives_the_formula(db, family, formula, better):
    db.create("s", "gaussian", "x")
    db.feed("s", EVENTS)
    assert advised(db.create("m", family, formula, stream="s").notes[-1]) == better


@pytest.mark.parametrize(("family", "formula"), [("regression", "y ~ sqrt(resul)"), ("beta", "resul[won]")])
def test_a_source_without_a_field_that_an_expression_needs_is_refused(db, family, formula):
    db.create("m", family, formula)
    with pytest.raises(InputError, match=r"no field 'resul' \(did you mean 'result'\?\)"):
        db.feed("m", EVENTS)


@pytest.mark.parametrize(("family", "formula", "better"), CASES)
def test_a_model_in_memory_gives_the_formula(family, formula, better):
    for events in EVENTS, pl.DataFrame(EVENTS):
        with pytest.raises(InputError) as refusal:
            Model(family, formula).learn_many(events)
        assert advised(str(refusal.value)) == better


def test_a_dot_is_refused_with_the_fields_of_the_stream(db, cli):
    db.create("s", "gaussian", "x")
    with pytest.raises(SpecError, match="name them"):
        db.create("m", "regression", "log(y) ~ .", stream="s")
    db.feed("s", EVENTS)
    refusal = cli.error("create", "m", "regression", "log(y) ~ .", "--stream", "s", "--by", "result")
    assert "write 'log(y) ~ x + C(`shop name`) + C(g)'." in refusal
