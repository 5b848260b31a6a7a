"""Evaluations and charts go on from a checkpoint, and know nothing of erased events."""

import polars as pl
import pytest

import streamlearn
from streamlearn.errors import ExpiredError
from tests.service.retention import site

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

EVENTS = [event | {"propensity": 0.5} for event in site.events(0, 400)]
CURVE = {"family": "regression", "formula": "spend ~ poly(x, 2)"}


def fill(db, events):
    site.create(db, ["arms", "line", "paid"])
    db.create("curve", stream="s", **CURVE)
    db.feed("s", events)


def scores(db, name, path, **options):
    db.evaluate(name, output=path, **options)
    return pl.read_parquet(path)


def test_after_expiry_the_later_events_keep_their_scores(db, tmp_path):
    fill(db, EVENTS)
    names, path = ["arms", "line", "paid"], tmp_path / "scores.parquet"
    before = {name: scores(db, name, path, prior="flat" if name == "line" else None) for name in names}
    held_out, selected = db.evaluate("line", at=300, next=50), db.select("curve")
    db.expire("s", at=200)
    for name in names:
        after = scores(db, name, path, prior="flat" if name == "line" else None)
        assert 0 < len(after) < len(before[name])
        assert after["log_density"].to_list() == pytest.approx(before[name].tail(len(after))["log_density"].to_list())
        assert "expired" in " ".join(db.evaluate(name).notes)
        assert db.changes(name).changes == []
        for kind in db.chart(name).kinds:
            assert db.chart(name, kind=kind).panels
    assert (db.evaluate("line", at=300, next=50), db.select("curve")) == (held_out, selected)
    logged = (scores(db, "paid", path)["position"] > 200).sum()  # Earlier units have lost their propensities.
    for policy in "best", "thompson":
        assert db.evaluate("arms", policy=policy).policy.n == 200
        assert db.evaluate("paid", policy=policy).policy.n == logged < db.evaluate("paid").n
    for options in {"at": 100}, {"at": 100, "next": 200}:
        with pytest.raises(ExpiredError):
            db.evaluate("arms", **options)


def test_after_an_erasure_the_scores_are_those_of_the_other_events(db, tmp_path):
    gone = [site.user(number) for number in range(10, 20)]
    fill(db, EVENTS)
    db.erase("s", {"user": gone})
    with streamlearn.open(tmp_path / "other.db") as other:
        fill(other, [event for event in EVENTS if event["user"] not in gone])
        for name in "arms", "line", "paid":
            assert db.evaluate(name).log_density == pytest.approx(other.evaluate(name).log_density)
            assert db.changes(name).n == other.changes(name).n
            for kind in db.chart(name).kinds:
                assert db.chart(name, kind=kind).panels
        assert db.select("curve").keys == other.select("curve").keys
        for name in "arms", "paid":
            assert db.evaluate(name, policy="best").policy == other.evaluate(name, policy="best").policy
