"""An erased person leaves no trace, and the answers are those of a log that never held them."""

import json
import sqlite3
from contextlib import closing

import httpx
import polars as pl
import pytest

import streamlearn
from streamlearn.errors import QueryError
from tests.program import digests, sqlite_only
from tests.server.daemon import Daemon
from tests.service.retention.site import (
    MODELS,
    copies,
    create,
    decoded_bytes,
    digest_of,
    events,
    stored_bytes,
    user,
)

ANN = user(7)


def without(records, *names):
    return [record for record in records if record["user"] not in names]


def traces(db, location, folder, value=ANN):
    return (stored_bytes(location) + decoded_bytes(db) + copies(db, folder)).count(value.encode())


def test_no_trace_is_left_anywhere(db, location, tmp_path):
    records, log = events(0, 300), tmp_path / "site.jsonl"
    create(db, id="id")
    log.write_text("".join(json.dumps(record) + "\n" for record in records[:28]) + f'{{"user": "{ANN}", broken\n')
    db.feed("s", log)
    for record in records[28:40]:
        db.feed("s", record)
    db.feed("s", pl.DataFrame(records[40:]))
    retracted = next(at for at, record in enumerate(records, 1) if record["user"] == ANN)
    db.retract("s", retracted)
    db.replay("s", rebuild=True)
    db.publish()
    assert traces(db, location, tmp_path / "before")

    own = len(records) - len(without(records, ANN))
    erased = db.erase("s", {"user": ANN})
    assert (erased.erased, erased.rejects, erased.position) == (own, 1, 301)
    assert "cannot reach earlier backups" in erased.notes[-1]
    assert not traces(db, location, tmp_path / "after")
    assert digests(db) == {name: digest_of(name, without(records, ANN)) for name in MODELS}
    assert db.replay("s").exit_status == 0
    assert db.export("s", tmp_path / "s.jsonl").events == len(records) - own

    assert db.feed("s", log).accepted == 0
    fed = db.feed("s", records)
    assert (fed.accepted, fed.duplicates, fed.conflicts) == (0, 300, 0)
    with streamlearn.open(tmp_path / "restored.db") as restored:
        restored.replay(from_file=tmp_path / "after" / "s.parquet")
        assert restored.feed("s", records).accepted == 0
        assert digests(restored) == digests(db)


@sqlite_only
def test_published_rows_follow(db, location):
    create(db, ["arms", "people"])
    db.feed("s", records := events(0, 100))
    db.publish(level=0.8)
    db.erase("s", {"user": ANN})
    with closing(sqlite3.connect(f"file:{location}?mode=ro", uri=True)) as connection:
        rows = connection.execute("SELECT model, sum(n), min(level) FROM posteriors GROUP BY model").fetchall()
    assert rows == [(name, len(without(records, ANN)), 0.8) for name in ("arms", "people")]


@sqlite_only
def test_any_field_and_spelling_can_be_named(db):
    db.create("s", "gaussian", "x")
    db.feed(
        "s",
        [
            {"x": 1, "who": {"id": 7}},
            {"x": 2, "Who": {"ID": "7.0"}},
            {"x": 3, "who": {"id": 77}},
            {"x": 4, "who": {"id": 8}, "email": "Bo@example.com"},
            {"x": 5.5},
        ],
    )
    assert db.erase("s", {"who.id": 7}).erased == 2
    assert db.erase("s", {"x": ["5.50", "nothing"]}).erased == 1
    other_case = db.erase("s", {"email": "bo@example.com"})
    assert other_case.notes == ["Left alone: 1 event with such a value in another letter case."]
    assert db.erase("s", {"emial": "a"}).notes == ["No event has a field 'emial' (did you mean 'email'?)."]
    both = db.erase("s", {"who.id": [77, 8], "email": "Bo@example.com"})
    assert both.erased == 1
    assert both.notes[0].startswith("Left alone: 1 event that match")
    assert db.posterior("s").posteriors[0].n == 1
    for nothing in {}, {"email": ""}, {"email": []}, {"email": None}:
        with pytest.raises(QueryError, match="erase"):
            db.erase("s", nothing)


@sqlite_only
def test_a_decision_takes_its_reward_and_its_stored_reply_along(db, cli, location, tmp_path):
    db.create("s", "beta", "clicked", by=["user", "arm"], unit="decision", horizon="1h")
    with Daemon(cli) as daemon, httpx.Client(base_url=daemon.url, trust_env=False) as http:

        def choose(name):
            body = {"inputs": [{"user": name}], "among": ["a", "b"], "log": True}
            reply = http.post("/models/s/choose", json=body, headers={"Idempotency-Key": f"visit of {name}"})
            return reply.json()["choices"][0]["decision"]

        def post():
            body = f'{{"decision": "{decisions[0]}", "clicked": true}}\n{{"user": "{ANN}" broken\n'
            headers = {"Idempotency-Key": "reward", "Content-Type": "application/x-ndjson"}
            return http.post("/streams/s/events", content=body, headers=headers).json()

        decisions = [choose(ANN), choose(user(8))]
        assert post()["rejected"] == 1
        db.feed("s", {"decision": decisions[1], "clicked": True})
        with streamlearn.open(daemon.url) as remote:
            erased = remote.erase("s", {"user": ANN})
            assert (erased.erased, erased.with_units) == (2, 1)
            found = remote.posterior("s")
            assert (found.pending, found.without_unit) == (1, 0)
        assert [choose(ANN), choose(user(8))] == ["[erased]", decisions[1]]
        assert post()["rejects"][0]["record"] == "[erased]"
    assert db.status("s").streams[0].position == 4
    assert not traces(db, location, tmp_path / "ann")
    assert not traces(db, location, tmp_path / "decision", decisions[0])


def test_names_leave_checkpoints_and_backfills_and_their_sums_stay(db, location, tmp_path):
    records = events(0, 200)
    create(db, ["arms", "people"])
    db.create("levels", "regression", "spend ~ C(user)", stream="s")
    db.create("dropped", "gaussian", "spend", by="user", stream="s")
    db.feed("s", records[:30])
    db.expire("s", at=30)
    pl.DataFrame(records[30:]).write_parquet(tmp_path / "old.parquet")
    db.backfill("s", tmp_path / "old.parquet")
    db.drop("dropped")
    before = {name: db.posterior(name).posteriors for name in ("arms", "people")}
    predicted = db.predict("levels", {"user": user(3)}).predictions[0].mean

    erased = db.erase("s", {"user": ANN})
    assert (erased.erased, erased.summaries) == (0, 6)
    assert "the checkpoint and backfills of 's', what has no name" in erased.notes[0]
    assert not traces(db, location, tmp_path / "after")
    assert db.posterior("arms").posteriors == before["arms"]
    assert db.posterior("people").posteriors == [each for each in before["people"] if each.key["user"] != ANN]
    assert db.predict("levels", {"user": user(3)}).predictions[0].mean == pytest.approx(predicted)
    assert db.replay("s").exit_status == 0


@sqlite_only
def test_an_erased_level_of_a_checkpoint_changes_only_its_name(db):
    models = {
        "line": ("regression", "spend ~ x + C(user) + C(user):x"),
        "odds": ("logistic", "bought ~ C(user)"),
        "who": ("categorical", "user"),
    }
    for name, (family, formula) in models.items():
        db.create(name, family, formula, stream="s")
    db.create("pairs", "regression", "spend ~ C(arm):C(user)", stream="s")
    db.feed("s", records := events(0, 60))
    db.expire("s", at=60)
    predicted = db.predict("pairs", {"arm": "b", "user": user(9)}).predictions[0].mean
    db.erase("s", {"user": ANN})
    db.erase("s", {"user": user(1)})
    aliases = {ANN: "~erased 1.1", user(1): "~erased 2.1"}
    for name, (family, formula) in models.items():
        expected = streamlearn.Model(family, formula)
        expected.learn_many([record | {"user": aliases.get(record["user"], record["user"])} for record in records])
        assert digests(db)[name] == expected.digest
    assert db.predict("pairs", {"arm": "b", "user": user(9)}).predictions[0].mean == pytest.approx(predicted)
    assert sum("~erased" in term for term in db.posterior("pairs").posteriors[0].terms) == 2


@sqlite_only
def test_a_derived_key_leaves_a_checkpoint_only_if_it_is_the_name(db):
    db.create("s", "gaussian", "x", by="bucket", let={"bucket": "n % 10"})
    db.create("who", "gaussian", "x", by="who", let={"who": "'?' if missing(mail) else lower(mail)"}, stream="s")
    db.feed("s", [{"n": 7, "mail": "Ann", "x": 1}, {"n": 17, "mail": "Bo", "x": 2}])
    db.expire("s", at=2)
    assert db.erase("s", {"n": 7}).is_empty
    db.erase("s", {"mail": "Ann"})
    assert [(each.key, each.n) for each in db.posterior("s").posteriors] == [({"bucket": "7"}, 2)]
    assert [each.key for each in db.posterior("who").posteriors] == [{"who": "bo"}]


@sqlite_only
def test_a_segment_holds_no_text_of_a_record_that_was_dropped_from_it(db, location):
    create(db, ["arms"], id="id")
    records = [record | {"tags": [record["note"]], "by": {"name": record["note"]}} for record in events(100, 100)]
    repeat = records[0] | {"note": ANN, "tags": [ANN], "by": {"name": ANN}}
    assert db.feed("s", pl.DataFrame([*records[:50], repeat, *records[50:], repeat])).duplicates == 2
    assert ANN.encode() not in stored_bytes(location)


@sqlite_only
def test_a_name_of_a_field_goes_with_its_last_value(db, location, tmp_path):
    create(db, ["arms"])
    records = [record | {record["user"]: 1, "votes": {record["user"]: 2}} for record in events(0, 100)]
    db.feed("s", records[:30])
    db.feed("s", pl.DataFrame(records[30:], infer_schema_length=None))
    db.erase("s", {"user": ANN})
    assert not traces(db, location, tmp_path / "after")
    others = sum(record["user"] == user(8) for record in records)
    assert db.erase("s", {f"votes.{user(8)}": 2}, dry_run=True).erased == others > 0


@sqlite_only
def test_a_reject_that_holds_the_number_by_chance_stays(db, tmp_path):
    db.create("s", "gaussian", "x")
    db.feed("s", [{"user": 1, "x": 1}] * 100 + [{"user": 17, "x": "a"}, {"user": 18, "x": "b", "at": "10:17:00"}])
    rows = ["user,x,at", *["1,1,"] * 100, "17,c,", "19,d,10:17:00", "e,17 f,", "20,17,g,h"]
    (tmp_path / "s.csv").write_text("\n".join(rows) + "\n")
    assert db.feed("s", tmp_path / "s.csv").rejected == 4
    assert db.erase("s", {"user": 17}).rejects == 4
    kept = [reject.record for reject in db.rejects("s").rejects]
    assert (json.loads(kept[0])["user"], kept[1:]) == (18, ["19,d,10:17:00"])


@sqlite_only
def test_an_id_that_is_given_later_says_what_it_cannot_know(db):
    create(db, ["arms"])
    db.feed("s", events(0, 100))
    db.erase("s", {"user": ANN})
    assert "erased had left no ids" in db.create("arms", stream="s", id="id", **MODELS["arms"]).notes[-1]


@sqlite_only
def test_the_command_asks_first_and_says_when_nothing_matches(db, cli):
    create(db, ["arms"])
    db.feed("s", records := events(0, 100))
    count, words = 100 - len(without(records, ANN, user(8))), ["erase", "s", f"user={ANN}", f"user={user(8)}"]
    assert f"This erases {count} events from s. This cannot be undone." in cli.run(*words, status=1).stderr
    assert cli.run(*words, input="y\n").stdout.strip() == f"Erased {count} events from s."
    assert cli.run(*words).stdout == "Nothing in s matches, so nothing was erased.\n"
