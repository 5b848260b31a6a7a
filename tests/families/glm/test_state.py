"""The state of logistic and count regression, past the events that it keeps whole, in memory and in a database."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest

from streamlearn import Model
from streamlearn.errors import ConflictError, SpecError
from streamlearn.model import snapshot
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from tests.families.glm.events import FAMILIES, FORMULA, SIZE, events, learned
from tests.program import sqlite_only

every_family = pytest.mark.parametrize("family", FAMILIES)
every_memory = pytest.mark.parametrize(
    "memory", [{}, {"half_life": 900}, {"half_life": "20h", "time": "t"}], ids=["whole", "by events", "by time"]
)
POINT = {"x": 1.5, "price": 5400.0, "shop": "east", "key": "a"}


def with_late_levels(family, count=5000):
    """The last levels come after both keys have summaries, and sort before the others."""
    late = pl.when(pl.int_range(count) > 0.7 * count, pl.col("x") > 1).then(pl.format("a{}", pl.col("w")))
    return events(family, count, sized=True).with_columns(shop=late.otherwise("shop"))


def folded(statistics, frame):
    statistics.fold(Events.untyped(frame))
    return statistics


@every_family
@every_memory
def test_neither_batches_nor_queries_nor_copies_change_the_digest(family, memory):
    frame, options = with_late_levels(family), {"by": "key", "weight": "w", SIZE[family]: "size", **memory}
    whole, mixed = learned(family, frame, **options), Model(family, FORMULA, **options)
    for number, part in enumerate(frame.iter_slices(311)):
        if number % 3:
            for event in part.iter_rows(named=True):
                mixed.learn_one(event)
                if event["x"] > 2:
                    mixed.predict_one(POINT)
        else:
            mixed.learn_many(part)
        mixed.posteriors(prior="flat" if number % 2 else "auto")
        mixed = [mixed, copy.copy(mixed), mixed, pickle.loads(pickle.dumps(mixed))][number % 4]
    assert mixed.digest == whole.digest
    assert mixed.predict_one(POINT) == whole.predict_one(POINT)
    assert mixed.posteriors() == whole.posteriors()


@every_family
@every_memory
@pytest.mark.parametrize("cut", [900, 3000, 4200])
def test_a_snapshot_resumes_to_the_same_bits(family, memory, cut):
    frame = with_late_levels(family)
    whole = learned(family, frame, "y ~ price + x * C(shop)", by="key", **{SIZE[family]: "size"}, **memory)
    resumed = snapshot.unpack(whole.spec, *snapshot.pack(folded(Statistics(whole.spec), frame.head(cut))))
    assert snapshot.digest(folded(resumed, frame[cut:])) == whole.digest


def test_the_digest_is_the_same_on_every_machine():
    """These were also computed with kernels compiled for a processor without vector or fused instructions."""
    steps = np.arange(20_000)
    x, noise = steps * 37 % 101 / 10, steps * 7919 % 1009 / 1009
    frame = pl.DataFrame({"x": x, "u": steps * 13 % 997, "y": (noise < x / 20).astype(int), "n": (x * noise).round()})
    assert learned("logistic", frame, "y ~ x + u").digest[:16] == "51305ad222e97e7b"
    assert learned("negbin", frame, "n ~ x + u", half_life=5000).digest[:16] == "1219df085d859518"


def test_what_a_query_holds_is_not_changed_by_later_events():
    frame = events("logistic", 4000)
    model = learned("logistic", frame.head(2000))
    statistics, family = folded(Statistics(model.spec), frame.head(2000)), model.spec.likelihood
    held = statistics.at(np.arange(1))
    folded(statistics, frame[2000:3000])
    for event in frame[3000:].iter_rows(named=True):
        statistics.fold_one(event, 0)
    with np.errstate(all="ignore"):
        assert family.posteriors(held, "auto", 0.95, False).columns["mean"] == [model.posterior().mean]


def test_memory_and_snapshots_follow_the_events_of_small_keys_and_are_bounded_for_large_ones():
    frame, spec = events("logistic", 60_000), Model("logistic", FORMULA, by="key").spec
    small = folded(Statistics(spec), frame.head(6000).with_columns(key=pl.int_range(6000) // 3))
    assert small.nbytes() / 2000 < 250
    assert sum(map(len, snapshot.pack(small)[1])) / 2000 < 250
    large = folded(Statistics(spec), frame.head(6000))
    before = large.nbytes()
    assert folded(large, frame[6000:]).nbytes() == before < 2 * 200_000


@every_family
def test_a_merge_is_refused_and_changes_nothing(family):
    ours, theirs = Model(family, FORMULA, by="key"), learned(family, events(family, 50), by="key")
    before = ours.digest
    with pytest.raises(SpecError, match="cannot be merged"):
        ours.merge(theirs)
    assert ours.digest == before


@sqlite_only
def test_a_backfill_is_refused(db, tmp_path):
    events("logistic", 50).write_csv(tmp_path / "old.csv")
    db.create("m", "logistic", FORMULA)
    with pytest.raises(ConflictError, match="needs the events themselves; use 'feed'"):
        db.backfill("m", tmp_path / "old.csv")


@sqlite_only
@every_family
def test_positions_windows_and_retractions_equal_a_model_of_just_those_events(db, family):
    frame = events(family, 3000).with_columns(id=pl.int_range(3000).cast(pl.String), t=pl.col("t") + 1.7e9)
    db.create("m", family, FORMULA, time="t", id="id")
    db.feed("m", frame)

    def expected(part):
        return [learned(family, part, time="t").posterior()]

    assert db.posterior("m", at=1500).posteriors == expected(frame.head(1500))
    assert db.posterior("m", since=frame[1200, "t"]).posteriors == expected(frame[1200:])
    db.retract("m", id=["7", "2000"])
    assert db.posterior("m").posteriors == expected(frame.filter(~pl.col("id").is_in(["7", "2000"])))
    assert db.replay("m").models["m"].matches
    assert db.publish("m").models[0].rows == 6


@sqlite_only
def test_units_give_the_model_of_their_table(db):
    table = events("logistic", 2500).with_columns(user=pl.int_range(2500))
    db.create("m", "logistic", FORMULA, by="key", unit="user")
    db.feed("m", table.drop("y"))
    for clicks in table.filter(y=1).select("user", "y").reverse().iter_slices(300):
        db.feed("m", clicks)
        found = db.posterior("m")
    assert found.posteriors == learned("logistic", table, by="key").posteriors()


@sqlite_only
@pytest.mark.parametrize(
    ("family", "memory"),
    [("logistic", {}), ("logistic", {"half_life": "20h", "time": "t"}), ("negbin", {"half_life": 900})],
)
def test_evaluate_scores_nearly_as_predicting_before_each_event_does(db, family, memory):
    frame, scores = with_late_levels(family, 1400).with_columns(key=pl.int_range(1400) % 10 > 0), []
    options = {"by": "key", SIZE[family]: "size", **memory}
    model = Model(family, FORMULA, **options)
    for event in frame.iter_rows(named=True):
        scores.append(model.predict_one(event).log_density)
        model.learn_one(event)
    db.create("m", family, FORMULA, **options)
    db.feed("m", frame)
    found = db.evaluate("m")
    assert found.unscored == scores.count(None)
    assert found.log_density == pytest.approx(np.mean([each for each in scores if each is not None]), abs=0.003)


@sqlite_only
@every_family
def test_every_chart_is_drawn_and_the_curve_is_for_one_trial_or_unit_of_exposure(db, family):
    db.create("m", family, "y ~ poly(x, 2) + C(shop)", by="key", **{SIZE[family]: "size"})
    db.feed("m", events(family, 2500, sized=True))
    curve = db.chart("m")
    assert curve.kinds == ["curve", "coefficients", "history", "calibration"]
    assert all(db.chart("m", kind=kind).panels for kind in curve.kinds)
    assert db.chart("m", {"x": 1, "shop": "east"}).kind == "density"
    marks = {mark.label: mark for mark in curve.panels[0].marks}
    expected = np.interp(marks["events"].x, marks["mean"].x, marks["mean"].y).mean()
    assert np.mean(marks["events"].y) == pytest.approx(expected, rel=0.25)
    assert ("next observation, 95%" in marks) == (family == "negbin")
