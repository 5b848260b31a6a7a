"""A backfill among the log's other entries."""

import json
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import streamlearn
from streamlearn.errors import BackfilledError, ConflictError, DamagedError, InputError, LimitError, SpecError
from streamlearn.service.serving.events import JSON, PostedEvents
from streamlearn.store import backfills, catalog, segments
from streamlearn.store.backfills import Place
from streamlearn.store.compact import compact
from streamlearn.store.connection import Store
from tests.program import digests, sqlite_only
from tests.service.backfill.history import MODELS, START, STEP, assert_as_fed, counts, create, figures, parquet, rows

LATER = {"later": {"family": "gaussian", "formula": "y", "by": "colour", "time": "t"}}


@pytest.fixture
def path(db, tmp_path):
    """The file of rows 50 to 1,050, backfilled at position 51 between live events. "fed" holds all as events."""
    path = parquet(tmp_path / "history.parquet", 1000, 50)
    for stream, command in ("s", db.backfill), ("fed", db.feed):
        create(db, stream)
        db.feed(stream, rows(50))
        command(stream, path)
        db.feed(stream, rows(60, 1050))
    return path


def sql(location, statement):
    with closing(sqlite3.connect(location)) as connection, connection:
        connection.execute(statement)


def test_any_position(db, path):
    assert [counts(db, at=position) for position in (50, 51, 52, 111)] == [50, 1050, 1051, 1110]
    assert figures(db, "curve", at=50) == figures(db, "fed.curve", at=50)
    assert_as_fed(db)
    (stream,) = db.status("s").streams
    assert [model.n for model in stream.models] == [1110, 1110]
    assert [backfill.model_dump() for backfill in stream.backfills] == [
        {"position": 51, "events": 1000, "rejected": 0, "files": 1}
    ]


@sqlite_only
def test_one_key_of_many_is_loaded_alone(db, location, tmp_path):
    frame = rows(20_000).with_columns(shop="t")
    frame.write_parquet(tmp_path / "a.parquet")
    db.create("s", "beta", "won", by="shop")
    db.feed("s", frame.head(3))
    db.backfill("s", tmp_path / "a.parquet")
    frame.reverse().write_parquet(tmp_path / "b.parquet")
    db.backfill("s", tmp_path / "b.parquet", again=True)
    sql(location, "DELETE FROM snapshots WHERE position = 5")
    for ask in {}, {"since": 0}:
        with streamlearn.open(location) as fresh:
            assert [counts(fresh, "s", key={"shop": frame["t"][row]}, **ask) for row in (-1, 0)] == [2, 3]


@sqlite_only
def test_retractions_around_it(db, path):
    db.retract("s", 3, 60), db.retract("fed", 3, 1059)
    assert_as_fed(db)
    assert db.status("s").streams[0].models[0].n == 1108
    assert db.replay("s", rebuild=True).exit_status == db.replay("s").exit_status == 0


@sqlite_only
def test_a_window_holds_all_of_it_or_none(db, path):
    first, last, curve = START + 50 * STEP, START + 1049 * STEP, ["curve"]
    for ask in {"since": first, "until": last + 1}, {"since": last + 1}, {"until": first}, {"since": "9h"}:
        assert_as_fed(db, curve, **ask)
    for ask in {"since": first + 1}, {"until": last}, {"since": "2d"}:
        with pytest.raises(BackfilledError, match="cuts through the backfill at position 51"):
            db.posterior("curve", **ask)
    assert counts(db, "curve", at=51, since=f"{1000 * STEP}s") == 1000
    assert counts(db, since="1d") == 1110  # Without a time field, all of it arrived at once.
    assert counts(db, until=START) == 0


@sqlite_only
def test_evaluate_needs_the_events(db, path):
    for ask in {}, {"at": 45, "next": 10}, {"since": START}:
        with pytest.raises(BackfilledError, match="--at 51 --next N"):
            db.evaluate("curve", **ask)
    ours, fed = db.evaluate("curve", at=51, next=60), db.evaluate("fed.curve", at=1050, next=60)
    assert (ours.n, ours.log_density) == (60, pytest.approx(fed.log_density, rel=1e-12))
    assert db.evaluate("rate", at=50).n == 50


@sqlite_only
def test_ids_and_half_lives_in_events_need_the_events(db, path):
    with pytest.raises(SpecError, match="half-life in events"):
        db.create("recent", "beta", "won", stream="s", half_life=100)
    for name, options, message in ("a", {"half_life": 100}, "half-life in events"), ("b", {"id": "t"}, "drops repeats"):
        db.create(name, "beta", "won", **options)
        with pytest.raises(ConflictError, match=message):
            db.backfill(name, path)


def test_a_later_model_waits_until_it_is_run_again(db, location, path):
    def post(event):
        (reply,) = writer.commit("s", [PostedEvents(json.dumps(event).encode(), JSON)])
        db.feed("fed", event)
        return json.loads(reply)

    writer, (first, second) = db.daemon().writer, rows(2, 1110).to_dicts()
    assert "streamlearn backfill s" in db.create("later", stream="s", **LATER["later"]).notes[0]
    create(db, "fed", LATER)
    with pytest.raises(BackfilledError, match="streamlearn backfill s"):
        db.posterior("later")
    assert counts(db, "later", at=50) == 50
    assert counts(db, "later", since=START + 1050 * STEP) == 60
    assert "later is not learning" in post(first)["notes"][0]
    assert "later has not learned" in db.feed("s", first).notes[0]
    db.feed("fed", first)
    assert [model.n for model in db.status("s").streams[0].models] == [1112, 1112, None]
    assert "replayed up to there" in db.replay("s").notes[0]

    before, moved = digests(db, "s"), path.rename(path.with_name("moved.parquet"))
    with streamlearn.open(location) as other:
        with pytest.raises(InputError, match=r"history\.parquet.*name that file where it is now"):
            other.backfill("s")
        done = other.backfill("s", moved)
    assert (done.caught_up, done.accepted, done.position) == (["later"], 0, 113)
    assert digests(db, "s") | {"later": None} == before
    assert post(second | {"y": None})["skipped"] == {"rate": 0, "curve": 1, "later": 1}
    assert_as_fed(db, MODELS | LATER)
    assert db.replay("s", files=moved).exit_status == 0


@sqlite_only
def test_another_name_or_prior_needs_no_files(db, path):
    path.unlink()
    db.drop("rate")
    assert db.create("again", stream="s", prior="jeffreys", **MODELS["rate"]).notes == []
    assert counts(db, "again") == 1110


@sqlite_only
def test_a_later_model_tells_what_it_skips(db, path):
    db.create("typo", "gaussian", "yy", stream="s")
    assert db.backfill("s").notes == ["Catching up, typo skipped 1,000 events: yy is missing."]


@sqlite_only
def test_a_later_model_without_room_for_the_levels_does_not_stop_the_stream(db, tmp_path, monkeypatch):
    db.create("s", "beta", "won")
    db.feed("s", [{"won": 1, "y": 1, "colour": colour} for colour in ("red", "green")])
    db.backfill("s", parquet(tmp_path / "a.parquet", 900))
    monkeypatch.setenv("STREAMLEARN_MAX_COLUMNS", "5")
    db.create("later", "regression", "y ~ C(colour)", stream="s")
    with pytest.raises(LimitError, match="take later past its limit"):
        db.backfill("s")
    assert db.feed("s", {"won": 1}).accepted == 1


@sqlite_only
def test_a_later_model_cannot_take_fractions_as_keys(db, tmp_path):
    create(db)
    db.backfill("s", parquet(tmp_path / "a.parquet", 300))
    db.create("years", "beta", "won", by="year", stream="s")
    with pytest.raises(SpecError, match="has lost the spelling"):
        db.backfill("s")


@sqlite_only
@pytest.mark.parametrize(
    ("harm", "error"),
    [("fold_version = 0", BackfilledError), ("data = zeroblob(9) WHERE part = 1", DamagedError)],
)
def test_statistics_that_are_old_or_damaged_are_never_used(db, location, path, harm, error):
    before = digests(db, "s")
    sql(location, f"UPDATE backfill_statistics SET {harm}")
    sql(location, "DELETE FROM snapshots")
    with streamlearn.open(location) as fresh:
        with pytest.raises(error, match="streamlearn backfill s"):
            fresh.posterior("rate")
        assert fresh.backfill("s").caught_up == list(MODELS)
        assert digests(fresh, "s") == before


@sqlite_only
def test_replay_with_files_finds_what_replay_cannot(db, location, path):
    create(db, "other")
    db.backfill("other", parquet(path.with_name("other.parquet"), 300))
    with closing(Store(location, create=False)) as store, store.write() as connection:
        ours, theirs = (catalog.model_named(connection, name) for name in ("rate", "other.rate"))
        summary = backfills.summary(connection, place := Place.of(theirs.stream_id, theirs.spec, 1))
        data = list(backfills.parts(connection, place, summary.header))
        backfills.save(connection, Place.of(ours.stream_id, ours.spec, 51), summary, data)
    db.replay("s", rebuild=True)
    assert db.replay("s").exit_status == 0
    found = db.replay("s", files=True)
    assert (found.exit_status, found.models["rate"].first_difference, found.models["curve"].matches) == (1, 51, True)
    parquet(path, 1000, 51)
    with pytest.raises(InputError, match=r"history\.parquet has changed"):
        db.replay("s", files=True)


def test_copies(db, path, tmp_path):
    db.backfill("s", parquet(tmp_path / "more.parquet", 500, 1110))
    db.retract("s", 7)
    db.create("later", stream="s", **LATER["later"])
    text = db.export("s", tmp_path / "run.jsonl")
    assert text.events == len((tmp_path / "run.jsonl").read_text().splitlines()) == 109
    assert "(1,500, in 2 entries) are left out" in text.notes[0]
    db.backup(tmp_path / "backup.db"), db.export("s", export := tmp_path / "run.parquet")
    assert str(tmp_path).encode() not in export.read_bytes()
    with streamlearn.open(tmp_path / "backup.db") as backup, streamlearn.open(tmp_path / "copy.db") as copy:
        assert copy.replay(from_file=export).exit_status == 0
        for other in backup, copy:
            assert digests(other, "s") == digests(db, "s")
            assert other.replay("s", files=[path, tmp_path / "more.parquet"]).exit_status == 0
            assert other.backfill("s", path, tmp_path / "more.parquet").accepted == 0
            assert counts(other, "later") == 1609


@sqlite_only
def test_an_export_of_backfills_alone_is_verified(db, tmp_path):
    create(db)
    for first in 0, 500:
        db.backfill("s", parquet(tmp_path / f"{first}.parquet", 500, first))
    db.export("s", export := tmp_path / "run.parquet")
    metadata = dict(pq.read_metadata(export).metadata)
    key = next(key for key in metadata if key.startswith(b"streamlearn.backfill.2.") and key.endswith(b".1"))
    metadata[key] = metadata[key.replace(b"backfill.2", b"backfill.1")]
    pq.write_table(pq.read_table(export).replace_schema_metadata(metadata), tmp_path / "harmed.parquet")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        with pytest.raises(InputError, match="position 2 are not those that were exported"):
            copy.replay(from_file=tmp_path / "harmed.parquet")
        assert copy.replay(from_file=export).exit_status == 0
        assert digests(copy) == digests(db)


@sqlite_only
def test_compaction_leaves_it_alone(db, location, tmp_path):
    db.create("s", "beta", "won")
    for first in 0, 500, 1000:
        db.backfill("s", parquet(tmp_path / f"{first}.parquet", 500, first))
        for _ in range(5 * (first == 500)):
            db.feed("s", {"won": 1})
    with closing(Store(location, create=False)) as store:
        while compact(store, 1):
            pass
        kinds = [outline.kind for outline in store.reading(lambda c: segments.outlines(c, 1, 0, 100))]
    assert kinds == ["backfill", "backfill", "events", "backfill"]
    assert db.replay("s", files=True).exit_status == 0
    assert counts(db, "s") == 1505
