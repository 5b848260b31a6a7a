"""Retracting a backfill."""

import pytest

import streamlearn
from streamlearn.errors import BackfilledError, InputError
from tests.program import digests, sqlite_only
from tests.service.backfill.history import MODELS, START, counts, create, figures, parquet, rows


@pytest.fixture
def path(db, tmp_path):
    """A file of 1,000 rows, backfilled at position 51 of "s" between 110 events. "fed" holds those events alone."""
    path = parquet(tmp_path / "history.parquet", 1000, 50)
    for stream in "s", "fed":
        create(db, stream)
        db.feed(stream, rows(50))
        if stream == "s":
            db.backfill(stream, path)
        db.feed(stream, rows(60, 1050))
    return path


def as_without_it(db):
    return list(digests(db, "s").values()) == list(digests(db, "fed").values())


def test_later_answers_lack_it_and_earlier_ones_stay(db, location, path):
    before = figures(db, "curve")
    with streamlearn.open(location) as other:
        assert counts(other) == 1110
        retracted = db.retract("s", 51)
        assert (retracted.retracted, retracted.backfills, retracted.position, retracted.notes) == ([51], [51], 112, [])
        assert as_without_it(other)
    assert figures(db, "curve", at=111) == before
    for window in {"since": START + 600 * 100}, {"since": "9h"}, {"until": START + 600 * 500}:
        assert figures(db, "curve", **window) == figures(db, "fed.curve", **window)
    assert db.evaluate("rate").log_density == db.evaluate("fed.rate").log_density
    assert db.chart("rate", kind="history").position == 112
    assert db.status("s").streams[0].backfills == []
    assert db.retract("s", 51).retracted == []
    assert db.replay("s").exit_status == db.replay("s", files=True).exit_status == 0


@sqlite_only
@pytest.mark.parametrize("command", ["backfill", "feed"])
def test_its_file_can_be_read_again_once(db, path, tmp_path, command):
    rows(1000, 50).write_csv(copy := tmp_path / "copy.csv")
    with pytest.raises(InputError, match="repeats rows"):
        db.feed("s", copy)
    db.retract("s", 51)
    assert db.status("s").streams[0].files == []
    assert [getattr(db, command)("s", path).accepted for _ in range(2)] == [1000, 0]
    assert counts(db) == 1110
    with pytest.raises(InputError, match="repeats rows"):
        db.feed("s", copy)


@sqlite_only
def test_exports_agree(db, path, tmp_path):
    db.retract("s", 3, 51), db.retract("fed", 3)
    exports = [db.export("s", tmp_path / name) for name in ("s.parquet", "s.jsonl")]
    assert [(found.events, found.notes) for found in exports] == [(110, []), (109, [])]
    with streamlearn.open(tmp_path / "restored.db") as restored:
        assert restored.replay(from_file=tmp_path / "s.parquet").exit_status == 0
        assert digests(restored) == digests(db, "s")
        assert [counts(restored, at=111), counts(restored)] == [1110, 109]
        assert restored.backfill("s", path).accepted == 1000
        restored.retract("s", 114)
        assert digests(restored) == digests(db, "s")


@sqlite_only
def test_later_models_need_neither_its_files_nor_its_events(db, path):
    path.unlink()
    db.create("early", "gaussian", "y", stream="s")
    db.retract("s", 51)
    db.create("units", "beta", "won", unit="t", stream="s")
    assert counts(db, "early") == counts(db, "units") == 110
    assert db.replay("s", rebuild=True).exit_status == db.replay("s").exit_status == 0
    with pytest.raises(BackfilledError, match="retracted since"):
        db.posterior("early", at=60)


@sqlite_only
@pytest.mark.parametrize("order", [[[2], [1]], [[1], [2]], [[1, 2]]])
@pytest.mark.parametrize("again", [False, True])
def test_a_file_that_two_backfills_read_is_free_once_both_are_retracted(db, tmp_path, order, again):
    create(db, models={"rate": MODELS["rate"]})
    text, path = rows(600).write_csv().splitlines(keepends=True), tmp_path / "a.csv"
    path.write_text("".join(text[:401]))
    db.backfill("s", path)
    path.write_text("".join(text))
    db.backfill("s", path, again=again)
    notes = [db.retract("s", *positions).notes for positions in order]
    assert ("still be taken as read" in str(notes[0]), notes[-1]) == (order[0] == [1], [])
    assert (counts(db), db.backfill("s", path).accepted) == (0, 600)


@sqlite_only
def test_what_was_fed_of_its_file_before_stays_read(db, tmp_path):
    create(db)
    text, path = rows(600).write_csv().splitlines(keepends=True), tmp_path / "a.csv"
    path.write_text("".join(text[:401]))
    db.feed("s", path)
    path.write_text("".join(text))
    db.retract("s", db.backfill("s", path).position)
    assert (db.feed("s", path).accepted, counts(db)) == (200, 600)


def test_its_rejects_and_its_currency_go_with_it(db, tmp_path):
    db.create("s", "gaussian", "price")
    (tmp_path / "a.csv").write_text("item,price\n" + "".join(f"a,${n}.50\n" for n in range(50)) + "b,cheap\n")
    assert db.backfill("s", tmp_path / "a.csv").rejected == 1
    db.retract("s", 1)
    assert (db.rejects("s").rejected, db.rejects("s").rejects) == (0, [])
    (tmp_path / "a.csv").write_text("item,price\na,€2.50\n")
    assert db.backfill("s", tmp_path / "a.csv").accepted == 1


@sqlite_only
def test_erased_keys_come_back_from_files_only_if_these_are_named(db, tmp_path):
    db.create("s", "beta", "won", by="user")
    (tmp_path / "a.csv").write_text("user,won\nann,1\nbob,0\n")
    db.backfill("s", tmp_path / "a.csv")
    db.erase("s", {"user": "ann"})
    db.create("later", "poisson", "won", by="user", stream="s")
    with pytest.raises(InputError, match="erased since; name the files"):
        db.backfill("s")
    assert "erase the same values again" in " ".join(db.backfill("s", tmp_path / "a.csv").notes)
    assert "erased since" in " ".join(db.retract("s", 1).notes)
