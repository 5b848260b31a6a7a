"""A model in memory reads what `feed` reads, and loses nothing to threads or interrupts."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import streamlearn
from streamlearn import Model
from streamlearn.errors import InputError, QueryError
from streamlearn.families.sums import WeightedSums

PRIOR = "alpha=1,beta=4"


def events(count):
    return [{"x": n % 5, "y": n % 7, "shop": "abc"[n % 3]} for n in range(count)]


def test_other_spellings_and_nested_fields_are_read_as_feed_reads_them(tmp_path):
    given = [{"X": n % 5, " y": n % 7, "Place": {"Shop": "ab"[n % 2]}} for n in range(40)]
    one, many, framed = (Model("regression", "y ~ x", by="place.shop", prior=PRIOR) for _ in range(3))
    for event in given:
        found, expected = one.predict_one(event), one.predict_many([event])[0]
        assert (found.key, found.log_density) == (expected.key, pytest.approx(expected.log_density))
        one.learn_one(event)
    many.learn_many(given)
    framed.learn_many(pl.DataFrame(given))
    with streamlearn.open(tmp_path / "a.db") as db:
        db.create("m", "regression", "y ~ x", by="place.shop")
        db.feed("m", given)
        assert {one.digest, many.digest, framed.digest} == {db.status().streams[0].models[0].digest}
    assert one.skipped == {}
    with pytest.raises(InputError, match="x has more than one value"):
        one.learn_one({"X": 1, "x ": 2})


def test_a_field_that_the_model_names_stands_in_for_no_other():
    model, given = Model("regression", "y ~ t + T", prior=PRIOR), [{"t": None, "T": 2, "y": 1}, {"T": 2, "y": 1}]
    model.learn_many(given)
    model.learn_many(pl.DataFrame(given))
    assert model.skipped == {"t is missing": 4}
    assert [found.mean for found in model.predict_many(given)] == [None, None]
    with pytest.raises(QueryError, match="t is missing"):
        model.predict_one({"T": 2})


def test_threads_may_share_a_model():
    shared, alone = (Model("regression", "y ~ x", by="shop", prior=PRIOR) for _ in range(2))

    def work(number):
        for count, event in enumerate(events(600)):
            shared.learn_one(event)
            if count % 3 == 0:
                shared.predict_one(event, prior=None if count % 60 else PRIOR)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    alone.learn_many(events(600) * 4)
    for point in events(3):
        found, expected = shared.predict_one(point), alone.predict_one(point)
        assert (found.n, found.mean) == (800, pytest.approx(expected.mean))
    assert [found.n for found in shared.posteriors()] == [800] * 3


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_an_interrupted_event_is_learned_whole_or_not_at_all(monkeypatch, after):
    model, calm = (Model("regression", "y ~ x", by="shop", prior=PRIOR) for _ in range(2))
    real, given = WeightedSums.update_one, events(30)

    def interrupted(*arguments):
        if after:
            real(*arguments)
        raise KeyboardInterrupt

    model.learn_many(given[:-1])
    model.predict_one(given[-1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(WeightedSums, "update_one", interrupted)
        model.learn_one(given[-1])
    calm.learn_many(given if after else given[:-1])
    assert (model.digest, model.predict_one(given[-1])) == (calm.digest, calm.predict_one(given[-1]))


def test_a_misspelt_field_is_named_until_the_right_one_has_been_seen():
    model = Model("regression", "price ~ size")
    with pytest.raises(InputError, match="did you mean 'pirce'"):
        model.learn_one({"size": 1.0, "pirce": 2.0})
    model.learn_one({"size": 1.0, "price": None, "prices": 3})
    model.learn_one({"size": 1.0, "prices": 3})
    assert model.skipped == {"price is missing": 2}
    with pytest.warns(UserWarning, match="none has 'y'"):
        Model("gaussian", "y").learn_many([{"value": 1.0}] * 100)


@pytest.mark.parametrize("value", [1 + 2j, np.complex128(1 + 2j), np.datetime64(5, "ns"), np.array([1.0])])
def test_what_is_not_a_real_number_is_refused(value):
    model = Model("regression", "y ~ x")
    with pytest.raises(InputError, match="x is not a number"):
        model.learn_one({"x": value, "y": 1.0})


def test_a_masked_value_is_missing():
    model = Model("gaussian", "y", by="shop")
    model.learn_many([{"y": np.ma.masked, "shop": "a"}, {"y": 1.0, "shop": np.ma.masked}])
    assert model.skipped == {"y is missing": 1, "shop is missing": 1}


def test_a_copy_learns_apart_from_its_original():
    model = Model("beta", "won")
    model.learn_one({"won": 1})
    other = copy.copy(model)
    other.learn_one({"won": 0})
    assert (model.posterior().n, other.posterior().n) == (1, 2)
