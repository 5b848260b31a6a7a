"""Giving ids to a stream that already has events."""

import random

import pytest

import streamlearn
from streamlearn.errors import ConflictError
from streamlearn.service import late_ids
from streamlearn.service.late_ids import LateIds
from streamlearn.service.state.learner import Learner
from tests.program import digests, sqlite_only
from tests.service.backfill import history
from tests.service.events import MODELS, create, events, expected_digests
from tests.service.test_replace import run_until


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(late_ids, "_STEP", 16)


def give_ids(db, field="id"):
    return db.create("rate", **MODELS["rate"], id=field)


def test_it_answers_as_a_stream_that_always_had_them(db, tmp_path):
    records, without = events(100), [event | {"id": None} for event in events(3, seed=1)]
    create(db)
    db.feed("s", without, records[:60], records[50:], [records[0] | {"won": 5, "y": 9}], records[:2])
    db.retract("s", 5)  # That is the first with the id of records[1], so its repeat stays.
    before, made = db.posterior("line").posteriors, give_ids(db)
    assert (made.created, made.position) == (False, 117 + 12)
    assert made.notes == [
        "s now drops events that repeat an earlier id. It held 12 such events, which no model counts any more, though "
        "1 held other values than the first: each was retracted, and positions up to 117 answer as they did.",
        "It still counts 3 earlier events without id, but rejects such events from now on.",
    ]
    assert digests(db) == expected_digests([*without, records[0], *records[2:], records[1]])
    assert db.posterior("line", at=117).posteriors == before
    assert give_ids(db).notes == []
    fed = db.feed("s", [*records, *events(1, seed=2), without[0]])
    assert (fed.accepted, fed.duplicates, fed.conflicts, fed.rejected) == (1, 100, 0, 1)
    assert db.retract("s", 1, id=records[55]["id"]).retracted == [1, 59]
    db.export("s", tmp_path / "s.parquet")
    with streamlearn.open(tmp_path / "restored.db") as restored:
        assert restored.replay(from_file=tmp_path / "s.parquet").exit_status == 0
        assert [each.feed("s", records).accepted for each in (db, restored)] == [1, 1]


@sqlite_only
def test_no_process_has_to_refold_after_the_retractions(db, location, monkeypatch):
    records = events(100)
    for stream, fed in ("s", [*records[:40], *records[30:], records[0]]), ("clean", records):
        db.create(f"{stream}.units", "beta", "won", unit="shop", stream=stream)
        db.create(f"{stream}.recent", "gaussian", "y", half_life=20, stream=stream)
        db.feed(stream, fed), db.retract(stream, 20)
    db.create("s.units", "beta", "won", unit="shop", id="id")
    with streamlearn.open(location) as other, monkeypatch.context() as patched:
        expected = list(digests(db, "clean").values())
        patched.setattr(Learner, "learn", None)
        assert list(digests(other, "s").values()) == expected
    assert db.replay("s").exit_status == 0


@sqlite_only
def test_ids_may_be_nested_or_stored_as_numbers(db):
    db.create("a", "gaussian", "number"), db.create("b", "gaussian", "number")
    records = [{"number": number, "meta": {"id": f"e{number}"}} for number in (1, 2, 1)]
    for name, field in ("a", "number"), ("b", "meta.id"):
        db.feed(name, records)
        db.create(name, "gaussian", "number", id=field)
        assert (db.posterior(name).posteriors[0].n, db.feed(name, records).duplicates) == (2, 3)


@pytest.mark.parametrize("seed", range(3))
def test_feeds_and_retractions_go_on_meanwhile(db, location, monkeypatch, seed):
    draw, pool, live = random.Random(seed), events(60), {}
    create(db)
    with streamlearn.open(location) as other:

        def feed(count):
            records = draw.choices(pool, k=count)
            live.update(enumerate(records, other.feed("s", records).position - count + 1))

        def catch_up(self, catch_up=LateIds.catch_up):
            catch_up(self)
            feed(20)
            for position in other.retract("s", *draw.sample(sorted(live), 15)).retracted:
                del live[position]

        feed(100)
        monkeypatch.setattr(LateIds, "catch_up", catch_up)
        give_ids(db)
        kept = {record["id"]: record for record in live.values()}
        assert digests(other) == expected_digests(list(kept.values()))
        assert other.feed("s", pool).duplicates == len(kept)


@sqlite_only
def test_a_running_feed_goes_on(db, location):
    create(db)
    records = events(300)
    db.feed("s", records[:100])
    destination = db._destination("s")
    commit = destination.commit
    with streamlearn.open(location) as other:
        destination.commit = lambda *parsed: (give_ids(other), commit(*parsed))[1]
        db._destination = lambda name: destination
        assert db.feed("s", records[50:]).duplicates == 50
    assert digests(db) == expected_digests(records)


@sqlite_only
def test_a_field_that_is_no_id_changes_nothing(db):
    create(db)
    db.feed("s", records := events(100))
    for field, words in ("shop", "does not tell the events of 's' apart"), ("idd", "No event .* mean 'id'"):
        with pytest.raises(ConflictError, match=words):
            db.create("rate", "poisson", "won", id=field, replace=True)
        assert (db.status("s").streams[0].id, digests(db)) == (None, expected_digests(records))
    give_ids(db)
    assert db.feed("s", records[0] | {"id": "shop1"}).accepted == 1


@sqlite_only
def test_a_backfill_must_be_retracted_first(db, tmp_path):
    history.create(db)
    db.backfill("s", history.parquet(tmp_path / "a.parquet", 50))
    with pytest.raises(ConflictError, match="kept no ids"):
        give_ids(db, "t")
    db.retract("s", 1)
    give_ids(db, "t")
    assert db.feed("s", tmp_path / "a.parquet", history.rows(50)).accepted == 50


def test_a_killed_attempt_leaves_nothing_that_counts(db, cli):
    create(db)
    records = [event | {"other": f"0-{event['id']}"} for event in events(40_000)]
    db.feed("s", records + records[:5])
    before = digests(db)
    run_until(cli, "service.define._store", "create", "rate", "beta", "won", "--by", "shop", "--id", "other")
    assert (db.status("s").streams[0].id, digests(db)) == (None, before)
    assert "It held 5 such events" in cli.run("create", "rate", "beta", "won", "--by", "shop", "--id", "id").stderr
    assert digests(db) == expected_digests(records)
    assert db.feed("s", [records[9], records[9] | {"id": records[9]["other"]}]).accepted == 1
