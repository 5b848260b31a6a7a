"""`compare` and `evaluate` point to `amount` only if a gaussian outcome is non-negative and badly skewed."""

import shlex

import numpy as np
import polars as pl
import pytest

from streamlearn import Model
from tests.program import sqlite_only

SIZE = 2000
RANDOM = np.random.default_rng(0)
NOISE, LUCK, KEYS = RANDOM.normal(size=SIZE), RANDOM.random(SIZE), np.arange(SIZE) % 10
SPEND = np.exp(NOISE) * (LUCK < 0.1)


def pointers(result):
    return [note for note in result.notes if "amount family" in note]


def frame(y):
    return pl.DataFrame({"k": KEYS, "y": y})


@sqlite_only
@pytest.mark.parametrize(
    ("y", "expected"),
    [
        pytest.param(SPEND, 1, id="mostly 0"),
        pytest.param(np.exp(NOISE), 1, id="lognormal"),
        pytest.param(NOISE + 0.3, 0, id="about a small mean"),
        pytest.param(np.exp(NOISE) - 0.5, 0, id="skewed, but also negative"),
        pytest.param(LUCK, 0, id="uniform"),
        pytest.param(100 + np.exp(NOISE), 0, id="skewed, but far from 0"),
        pytest.param(LUCK * np.where(KEYS == 0, 100, 1), 0, id="skewed only between keys"),
        pytest.param(0 * LUCK, 0, id="always 0"),
    ],
)
def test_only_a_skewed_amount_is_pointed_out(db, y, expected):
    db.create("m", "gaussian", "y", by="k")
    db.create("right", "amount", "y", by="k", stream="m")
    db.feed("m", frame(y))
    assert [len(pointers(result)) for result in (db.compare("m"), db.evaluate("m"))] == [expected] * 2
    assert pointers(db.compare("right")) == pointers(db.evaluate("right")) == []


@sqlite_only
@pytest.mark.parametrize(
    "options",
    [
        {"where": "k != 'it\\'s'", "time": "t", "half_life": "7d"},
        {"unit": "user", "let": {"net spend": "sum(`net spend`)"}},
    ],
)
def test_the_command_creates_an_amount_of_the_same_observations(db, cli, options):
    db.create("m", "gaussian", "`net spend`", by="k", stream="shop", **options)
    db.feed("shop", pl.DataFrame({"k": KEYS, "net spend": SPEND, "user": np.arange(SIZE) % 1000, "t": 1.7e9 + KEYS}))
    (note,) = pointers(db.compare("m"))
    assert pointers(db.evaluate("m")) == [note]
    cli.run(*shlex.split(note.partition(": streamlearn ")[2]))
    old, new = (db.posterior(name).posteriors for name in ("m", "m_amount"))
    assert [(each.n, each.ml) for each in new] == [(each.n, pytest.approx(each.mean)) for each in old]


@sqlite_only
def test_a_backfill_is_judged_by_its_sums(db, tmp_path):
    frame(SPEND).write_parquet(tmp_path / "past.parquet")
    db.create("m", "gaussian", "y", by="k")
    db.backfill("m", str(tmp_path / "past.parquet"))
    (note,) = pointers(db.compare("m"))
    assert note.startswith("If y is never negative") and "create m_amount amount y --by k --stream m" in note


@pytest.mark.parametrize(("y", "expected"), [(SPEND, 1), (np.where(np.arange(SIZE) < 10, 1, NOISE + 0.2), 0)])
def test_a_model_in_memory_is_judged_by_its_sums(y, expected):
    model = Model("gaussian", "y", by="k")
    model.learn_many(frame(y))
    assert len(pointers(model.compare())) == expected
