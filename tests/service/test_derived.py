"""A model with a filter and derived fields gives the answers of a plain model on a table that pandas has prepared."""

import json

import numpy as np
import pandas as pd
import pytest

import streamlearn
from streamlearn import Model
from streamlearn.errors import InputError, QueryError, SpecError
from tests.program import sqlite_only

LETS = {"net": "price * quantity", "big": "net > 20", "night": "hour(ts) < 6", "size": "sqrt(quantity)"}
WHERE = "event == 'order' and not properties.is_bot"
MODELS = {
    "beta": ("big", {"by": "night"}),
    "gaussian": ("net", {"by": "shop", "weight": "size"}),
    "poisson": ("big", {"exposure": "size", "time": "ts", "half_life": "2d"}),
    "categorical": ("big", {"by": "shop"}),
    "regression": ("net ~ size + C(night)", {}),
    "amount": ("net", {"by": "shop"}),
}


def raw_events(count=300):
    random, events = np.random.default_rng(0), []
    for number in range(count):
        event = {"event": str(random.choice(["order", "view"])), "ts": 1_700_000_000 + 1800 * number}
        event |= {"shop": str(random.choice(["a", "b"])), "properties": {"is_bot": True} if number % 7 == 0 else {}}
        if event["event"] == "order":
            event |= {"price": int(random.integers(1, 60)) / 4, "quantity": int(random.integers(1, 5))}
        events.append(event)
    return events


def prepared(events):
    frame = pd.json_normalize(events).query("event == 'order' and `properties.is_bot` != True")
    hours = pd.to_datetime(frame.ts, unit="s").dt.hour
    frame = frame.assign(net=frame.price * frame.quantity, night=hours < 6, size=np.sqrt(frame.quantity))
    return frame.assign(big=frame.net > 20)


def expected_model(family, events):
    formula, options = MODELS[family]
    model = Model(family, formula, **options)
    model.learn_many(prepared(events))
    return model


@pytest.mark.parametrize("family", MODELS)
def test_every_way_in_gives_the_digest_of_the_prepared_table(db, tmp_path, family):
    (formula, options), events = MODELS[family], raw_events()
    options = options | {"where": WHERE, "let": LETS}
    expected, ignored = expected_model(family, events).digest, len(events) - len(prepared(events))
    singly, together = Model(family, formula, **options), Model(family, formula, **options)
    for event in events:
        singly.learn_one(event)
    together.learn_many(events)
    assert (singly.digest, together.digest, singly.ignored, together.ignored) == (expected, expected, ignored, ignored)

    (tmp_path / "log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events[30:]))
    db.create("m", family, formula, **options)
    for event in events[:30]:
        db.feed("m", event)
    assert db.feed("m", tmp_path / "log.jsonl").skipped == {"m": 0}
    db.create("late", family, formula, stream="m", **options)
    assert {(model.digest, model.ignored) for model in db.status("m").streams[0].models} == {(expected, ignored)}
    assert db.posterior("m").ignored == ignored
    assert db.evaluate("m").n + db.evaluate("m").unscored == len(events) - ignored


def test_a_backfill_applies_the_filter_and_the_derived_fields(tmp_path):
    events = raw_events()
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "big", by="night", where=WHERE, let=LETS)
        db.backfill("m", tmp_path / "log.jsonl")
        [found] = db.status("m").streams[0].models
    assert (found.digest, found.ignored) == (expected_model("beta", events).digest, 300 - len(prepared(events)))


def test_predictions_take_the_raw_fields(tmp_path):
    events = raw_events()
    expected = expected_model("regression", events).predict_one({"size": 2.0, "night": True})
    point = {"quantity": 4, "ts": "2024-01-01T03:00"}
    model = Model("regression", MODELS["regression"][0], where=WHERE, let=LETS)
    model.learn_many(events)
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "regression", MODELS["regression"][0], where=WHERE, let=LETS)
        db.feed("m", events)
        found = [*db.predict("m", point).predictions, *db.predict("m", input=[point] * 20).predictions]
        with pytest.raises(QueryError, match="quantity is missing"):
            db.predict("m", {"ts": "2024-01-01"})
        [panel] = db.chart("m", {"ts": "2024-01-01T03:00"}).panels
    for each in [*found, model.predict_one(point), *model.predict_many([point])]:
        assert (each.mean, each.log_density) == (pytest.approx(expected.mean, rel=1e-12), None)
    assert model.predict_one(point | {"price": 3}).log_density is not None
    assert panel.x.label == "quantity"


def test_a_derived_key_is_given_by_its_name_or_by_its_raw_fields(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "big", by="night", where=WHERE, let=LETS)
        db.feed("m", raw_events())
        by_name, by_raw = (db.predict("m", point).predictions for point in ({"night": True}, {"ts": 3600}))
        assert by_name == by_raw and by_name[0].key == {"night": "true"} and by_name[0].log_density is None
        assert len(db.predict("m").predictions) == 2
        rows = db.predict("m", input=[{"ts": "2024-01-01T01:00"}, {"ts": "2024-01-01T12:00"}] * 10).predictions
        assert [row.key["night"] for row in rows[:2]] == ["true", "false"]


def test_a_derived_field_may_replace_the_raw_one_of_its_name():
    model = Model("gaussian", "spend", by="age", let={"age": "floor(age / 10) * 10", "spend": "min(spend, 100)"})
    model.learn_many([{"age": 34, "spend": 500}, {"age": 38, "spend": 50}])
    model.learn_one({"age": 31, "spend": 900})
    assert model.posterior({"age": 30}).n == model.predict_one({"age": 39}).n == 3
    assert model.predict_one({"age": 39}).mean == pytest.approx(250 / 3)


def test_a_window_runs_on_a_derived_time(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "y", time="at", let={"at": "sent if missing(seen) else seen"})
        db.feed("m", [{"y": 1, "sent": "2024-01-01"}, {"y": 0, "sent": "2024-01-01", "seen": "2024-03-01"}])
        assert (
            db.posterior("m", since="2024-02-01").posteriors[0].b == db.posterior("m", since="1d").posteriors[0].b == 2
        )


@sqlite_only
def test_slips_are_named_and_faults_are_counted(cli, tmp_path):
    (tmp_path / "log.csv").write_text("event,clicks,views\nview,1,2\nview,1,0\nping,lots,\nview,oops,3\n")
    cli.run("create", "m", "gaussian", "rate", "--let", "rate=clicks / views", "--where", "event == 'view'")
    fed = cli.json("feed", "m", "log.csv", status=3)
    assert (fed["accepted"], fed["skipped"]) == (4, {"m": 2})
    [model] = cli.json("status")["streams"][0]["models"]
    assert (model["n"], model["ignored"]) == (1, 1)
    assert model["skipped"] == {"clicks / views divides by 0": 1, "clicks is not a number": 1}

    created = cli.json("create", "slip", "beta", "y", "--stream", "m", "--let", "y=veiws > 0")
    assert "The stream has no field 'veiws' (did you mean 'views'?)." in created["notes"]
    found = cli.json("posterior", "slip")
    assert found["posteriors"][0]["n"] == 0
    assert found["notes"][0] == "No event has held veiws, so nothing is learned until one does."

    cli.run("create", "none", "gaussian", "views", "--stream", "m", "--where", "event == 'View'")
    assert "--where matches none of the 4 events: event == 'View'." in cli.json("posterior", "none")["notes"]
    assert "needs a name and '='" in cli.error("create", "bad", "beta", "y", "--let", "x == 1", status=2)


def test_a_file_of_ignored_events_needs_no_outcome_but_one_that_matches_does(tmp_path):
    (tmp_path / "views.csv").write_text("event\nview\nview\n")
    (tmp_path / "orders.csv").write_text("event,revnue\norder,1\n")
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "gaussian", "revenue", where="event == 'order'")
        assert db.feed("m", tmp_path / "views.csv").accepted == 2
        assert db.feed("m", {"event": "view", "revenue": "none"}).exit_status == 0
        with pytest.raises(InputError, match="did you mean 'revnue'"):
            db.feed("m", tmp_path / "orders.csv")


def test_apply_takes_the_same_options(tmp_path):
    text = """[models.m]
    family = "beta"
    formula = "bought"
    unit = "user"
    where = "not bot"
    let = { order = "event == 'order'", bought = "any(order)" }
    """
    (tmp_path / "models.toml").write_text(text)
    with streamlearn.open(tmp_path / "test.db") as db:
        assert [db.apply(tmp_path / "models.toml").models[0].created for _ in range(2)] == [True, False]
        db.feed("m", [{"user": 1, "event": "view"}, {"user": 1, "event": "order"}, {"user": 2, "bot": True}])
        assert (db.posterior("m").posteriors[0].a, db.posterior("m").ignored) == (2, 1)


def test_a_text_that_the_stream_has_stored_as_a_number_is_not_looked_for_in_vain(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("s", "beta", "y")
        db.feed("s", [{"y": "yes", "z": 1}, {"y": "no", "z": 1}])
        with pytest.raises(SpecError, match="'yes' has become 1; in y != 'yes', compare it with the number 1"):
            db.create("m", "beta", "z", stream="s", where="y != 'yes'")
        db.create("m", "beta", "z", stream="s", where="y != 1")
        assert db.posterior("m").posteriors[0].n == 1


def test_long_ids_keep_their_digits():
    events = [{"id": 1234567890123456789 + step, "y": 1} for step in range(-20, 20)]
    model, halves = Model("beta", "y", where="id == 1234567890123456789"), Model("beta", "y", where="id % 2 == 0")
    model.learn_many(events)
    halves.learn_many(events)
    assert model.posterior().n == 1
    assert halves.skipped == {"id % 2 needs digits that a float lacks": 40}
    assert "The model has skipped every event so far" in halves.posterior().notes[0]
