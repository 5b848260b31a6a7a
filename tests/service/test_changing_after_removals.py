"""Changing things in a stream from which events have been erased, or have expired."""

import pytest

import streamlearn
from streamlearn.errors import ExpiredError, InputError, NotFoundError, PositionError
from streamlearn.service import late_ids, publish
from tests.program import digests, sqlite_only
from tests.service.backfill import history
from tests.service.events import MODELS, create, events, expected_digests
from tests.service.test_publish import sql
from tests.service.test_replace import NEW, before_the_swap, new_digests


@pytest.fixture
def fed(db):
    create(db)
    db.feed("s", records := events(100))
    return records


def test_a_later_definition_says_what_is_gone_and_another_prior_loses_nothing(db, fed):
    db.expire("s", at=60)
    gone = "The events of 's' up to position 60 have expired, so {} learns only from later ones."
    assert db.create("late", "beta", "won", stream="s").notes == [gone.format("late")]
    assert db.create("rate", **MODELS["rate"], prior="a=2,b=2", replace=True).notes == []
    assert digests(db)["rate"] == expected_digests(fed)["rate"]
    notes = db.create("rate", **NEW["rate"], replace=True).notes
    assert (notes[0], "only until the next expiry" in notes[1]) == (gone.format("rate"), True)
    assert digests(db)["rate"] == new_digests(fed[60:])["rate"]
    assert db.create("rate", **MODELS["rate"], replace=True).notes == []
    db.expire("s", at=100)
    assert db.create("late", "beta", "won", prior="a=2,b=2", replace=True).notes == [gone.format("late")]
    db.create("line", **NEW["line"], replace=True)
    assert (digests(db)["rate"], db.replay("s").exit_status) == (expected_digests(fed)["rate"], 0)


@pytest.mark.parametrize("removal", ["erase", "expire"])
def test_a_removal_while_a_replacement_catches_up_is_not_undone(db, location, fed, monkeypatch, removal):
    db.publish("rate")
    with streamlearn.open(location) as other:
        erasing = {"id": [event["id"] for event in fed[:30]]}
        acts = {"erase": lambda: other.erase("s", erasing), "expire": lambda: other.expire("s", at=30)}
        before_the_swap(monkeypatch, acts[removal])
        db.create("rate", **NEW["rate"], replace=True)
    assert digests(db)["rate"] == new_digests(fed[30:])["rate"]
    assert sql(location, "SELECT n FROM posteriors") == [(70,)]


def test_rows_that_were_worked_out_before_an_erasure_are_not_published(db, location, fed, monkeypatch):
    of, acts = publish.Posteriors.of, [True]
    with streamlearn.open(location) as other:
        erase = lambda: acts and acts.pop() and other.erase("s", {"shop": "shop0"})  # noqa: E731
        monkeypatch.setattr(publish.Posteriors, "of", lambda *args: (of(*args), erase())[0])
        db.publish("rate")
    assert sql(location, "SELECT key FROM posteriors ORDER BY key") == [(f"shop{number}",) for number in range(1, 5)]


@sqlite_only
def test_what_is_gone_has_no_id_and_cannot_be_retracted(db, fed, monkeypatch):
    monkeypatch.setattr(late_ids, "_STEP", 16)
    db.feed("s", fed[80:90])
    db.erase("s", {"id": fed[85]["id"]}), db.expire("s", at=60)
    notes = db.create("rate", **MODELS["rate"], id="id").notes
    assert ("It held 9 such events" in notes[0], "up to position 60 have expired" in notes[1]) == (True, True)
    for error, words, positions, ids in [
        (ExpiredError, "Position 60 of 's' has expired, so nothing was retracted", [60, 61], []),
        (PositionError, "position 86 of 's' has been erased", [61, 86], []),
        (NotFoundError, "ids of expired events are not kept", [], fed[0]["id"]),
    ]:
        with pytest.raises(error, match=words):
            db.retract("s", *positions, id=ids)
    assert (digests(db), db.replay("s").exit_status) == (expected_digests(fed[:85] + fed[86:]), 0)


@sqlite_only
def test_a_half_written_line_may_be_erased_before_it_grows(db, tmp_path):
    db.create("s", "gaussian", "y")
    (path := tmp_path / "a.csv").write_text("who,y\na,1\nb,2")
    db.feed("s", path), db.erase("s", {"who": "b"})
    path.write_text("who,y\na,1\nb,25\nc,3\n")
    db.feed("s", path)
    assert (db.status("s").streams[0].retracted, db.replay("s").exit_status) == (0, 0)


@sqlite_only
def test_a_replacement_does_not_read_erased_keys_back_from_backfilled_files(db, tmp_path):
    history.create(db)
    db.backfill("s", history.parquet(tmp_path / "a.parquet", 100))
    db.erase("s", {"shop": "shop0"})
    with pytest.raises(InputError, match="may still hold events that have been erased"):
        db.create("rate", "poisson", "won", by="shop", replace=True)


@sqlite_only
def test_a_retracted_backfill_stays_out_of_a_checkpoint(db, tmp_path):
    history.create(db)
    db.backfill("s", history.parquet(tmp_path / "a.parquet", 100))
    db.feed("s", history.rows(10, 100)), db.retract("s", 1), db.feed("s", history.rows(10, 110))
    before = digests(db)
    db.expire("s", at=15)
    assert (digests(db), history.counts(db), db.replay("s").exit_status) == (before, 20, 0)
