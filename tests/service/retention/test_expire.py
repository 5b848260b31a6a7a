"""A checkpoint takes the place of old events, and no answer after it changes."""

import gzip
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import streamlearn
from streamlearn.errors import DamagedError, ExpiredError, InputError, QueryError
from streamlearn.store import log
from tests.formats.test_formats import FORMATS, unpacked
from tests.program import digests, sqlite_only, wait_until
from tests.server.daemon import Daemon
from tests.service.retention.site import (
    EPOCH,
    HORIZON,
    create,
    decoded_bytes,
    digest_of,
    events,
    stored_bytes,
    user,
)

OTHERS = {
    "fading": {"family": "gaussian", "formula": "spend", "time": "t", "half_life": "30s"},
    "logit": {"family": "logistic", "formula": "bought ~ x + C(arm)"},
    "kinds": {"family": "categorical", "formula": "arm"},
    "basket": {
        "family": "regression",
        "formula": "total ~ earlier",
        "unit": "user",
        "time": "t",
        "horizon": f"{HORIZON}s",
        "start": "x > 7",
        "let": {"total": "sum(spend)", "earlier": "before(sum(spend), '20s')"},
    },
}


def answers(db, positions, **options):
    names = [model.model for model in db.models().models]
    found = {(name, at): db.posterior(name, at=at, **options) for name in names for at in positions}
    return {asked: (each.posteriors, each.pending, each.without_unit) for asked, each in found.items()}


def test_every_family_answers_and_learns_as_before(db, location, tmp_path):
    records = events(0, 1500)
    with streamlearn.open(tmp_path / "whole.db") as whole:
        for each in db, whole:
            create(each)
            for name, definition in OTHERS.items():
                each.create(name, stream="s", **definition)
            each.feed("s", records[:1300])
        for position in 400, 1200:
            assert db.expire("s", at=position).checkpoint == position
            assert answers(db, [position, 1250, 1300]) == answers(whole, [position, 1250, 1300])
        for each in db, whole:
            each.feed("s", records[1300:1490])
            for record in records[1490:]:
                each.feed("s", record)
        assert digests(db) == digests(whole)
        assert db.posterior("logit", prior="flat").posteriors == whole.posterior("logit", prior="flat").posteriors
        assert db.posterior("paid").notes == whole.posterior("paid").notes
        assert db.compare("paid").verdicts == whole.compare("paid").verdicts
    assert db.replay("s").exit_status == 0
    db.backup(tmp_path / "copy.db")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        assert {name: check.digest for name, check in copy.replay("s").models.items()} == digests(db)


@sqlite_only
def test_closed_units_lose_their_names_and_never_start_again(db, location):
    create(db, ["paid"])
    db.feed("s", records := events(0, 400))
    db.replay("s", rebuild=True)
    db.expire("s", at=300)
    db.erase("s", {"user": "nobody"})
    assert user(20).encode() not in stored_bytes(location) + decoded_bytes(db)
    back = {"user": user(20), "arm": "a", "bought": True}
    later = [back | {"t": EPOCH + 400}, *[back | {"t": EPOCH + 401}] * 70, back | {"t": EPOCH + 500}]
    db.feed("s", later[0])
    db.feed("s", later[1:])
    assert digests(db) == {"paid": digest_of("paid", records + later)}


@sqlite_only
@pytest.mark.parametrize("expires", [False, True])
def test_late_texts_are_counted_as_outcomes_of_open_and_of_closed_units(db, expires):
    db.create("kind", "categorical", "last(arm)", stream="s", unit="user", time="t", horizon=f"{HORIZON}s")
    db.feed("s", records := events(0, 400))
    if expires:
        assert db.expire("s", at=300).checkpoint == 300
    later = [{"user": user(20), "arm": arm, "t": EPOCH + 400} for arm in "ab" * 40]
    db.feed("s", later[0])
    db.feed("s", later[1:])
    starts = {event["user"]: event["t"] for event in reversed(records)}
    late = sum(event["t"] > starts[event["user"]] + HORIZON for event in records + later)
    assert f"{late} outcomes came after the unit's horizon, and did not count." in db.posterior("kind").notes


@sqlite_only
def test_a_unit_stays_open_for_events_that_arrived_late(db):
    """The outcomes are fed after all the starts, and a forgotten start after them."""
    create(db, ["paid"])
    starts = [{"user": user(n), "arm": "ab"[n % 2], "t": EPOCH + n} for n in range(100)]
    outcomes = [{"user": user(n), "bought": True, "t": EPOCH + n + 1} for n in range(60, 90, 3)]
    records = [*starts[:40], *starts[41:], *outcomes, starts[40], {"user": user(0), "t": EPOCH + 200}]
    db.feed("s", records)
    before = answers(db, range(99, 112))
    assert db.expire("s", at=99).checkpoint == 99
    assert answers(db, range(99, 112)) == before
    assert digests(db) == {"paid": digest_of("paid", records)}


@sqlite_only
def test_it_stops_short_and_says_why(db):
    create(db, ["arms", "paid"])
    db.feed("s", records := events(0, 100))
    firsts = {record["user"]: at for at, record in reversed(list(enumerate(records, 1)))}
    pending = min(at for at in firsts.values() if at + HORIZON > 100)
    planned = db.expire("s", at=100, dry_run=True)
    assert planned.checkpoint == pending - 1
    assert planned.notes == [f"It stops short of position {pending}, where a pending unit of paid starts."]
    db.retract("s", 50)
    expired = db.expire("s", at=80)
    assert (expired.checkpoint, expired.expired) == (49, 49)
    assert "position 50, which is retracted by an entry that does not expire" in expired.notes[0]
    db.create("ever", "beta", "bought", by="arm", unit="user", stream="s")
    with pytest.raises(QueryError, match="The units of the model 'ever' have no horizon"):
        db.expire("s", at=80)


@sqlite_only
def test_a_window_holds_all_of_the_checkpoint_or_none(db):
    create(db, ["paid"])
    db.create("timed", "gaussian", "spend", time="t", stream="s")
    db.feed("s", events(0, 300))
    windows = [{"since": EPOCH + 150}, {"since": "60s"}, {"until": EPOCH + 250}, {"since": EPOCH, "until": "now"}]
    before = [answers(db, [300], **window) for window in windows]
    db.expire("s", at=100)
    assert [answers(db, [300], **window) for window in windows] == before
    for name in "timed", "paid":
        assert db.chart(name, kind="history", until=EPOCH + 250).panels
        for window in {"since": EPOCH + 50}, {"until": EPOCH + 50}:
            with pytest.raises(ExpiredError, match=r"The window cuts through the .* from 2023-11-14T22:13:20Z"):
                db.posterior(name, **window)


def test_arrival_decides_what_goes(db):
    create(db, ["arms"])
    db.feed("s", [*events(0, 10), {"bought": "perhaps"}])
    between = datetime.now(UTC)
    db.feed("s", events(10, 5))
    assert db.expire("s", keep="1h").is_empty
    assert db.expire("s", before=between).checkpoint == 10
    assert db.rejects("s").rejects == []
    assert db.expire("s", keep=timedelta(0)).checkpoint == 15
    db.feed("s", events(15, 1)[0])
    assert digests(db) == {"arms": digest_of("arms", events(0, 10) + events(10, 5) + events(15, 1))}
    for wrong in {}, {"at": 1, "keep": "1d"}, {"keep": "90"}, {"before": "soon"}, {"before": 2027}, {"at": 17}:
        with pytest.raises(QueryError):
            db.expire("s", **wrong)


@sqlite_only
def test_a_damaged_checkpoint_is_named(db, location, tmp_path):
    create(db, ["arms"])
    db.feed("s", events(0, 20))
    db.expire("s", at=10)
    db.export("s", tmp_path / "s.parquet")
    table = pq.read_table(tmp_path / "s.parquet")
    metadata = pq.read_metadata(tmp_path / "s.parquet").metadata | {b"streamlearn.removals.4": b"AAAA"}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "s.parquet")
    with (
        streamlearn.open(tmp_path / "copy.db") as copy,
        pytest.raises(InputError, match="not those that were exported"),
    ):
        copy.replay(from_file=tmp_path / "s.parquet")
    with db._context.store.write() as connection:
        connection.exec_driver_sql("UPDATE checkpoints SET data = x'00' WHERE part = 1")
    with pytest.raises(DamagedError, match="A checkpoint of 's' is damaged"):
        db.replay("s")


@sqlite_only
def test_the_command_asks_first(db, cli):
    create(db, ["arms"])
    db.feed("s", events(0, 20))
    question = "This replaces 12 entries of s with a checkpoint at position 12; the log keeps 8."
    assert question in cli.run("expire", "s", "--at", 12, status=1).stderr
    assert db.posterior("arms", at=3).position == 3
    cli.run("expire", "s", "--at", 12, input="y\n")
    assert "Position 3 of 's' has expired" in cli.error("posterior", "arms", "--at", 3)


@sqlite_only
def test_a_daemon_keeps_expiring(db, cli):
    create(db)
    records = events(0, 400)
    with Daemon(cli, "--keep", "s=1s") as daemon, streamlearn.open(daemon.url) as remote:
        for first in range(0, 400, 10):
            remote.feed("s", records[first : first + 10])
            time.sleep(0.05)
        wait_until(lambda: remote.expire("s", at=0, dry_run=True).checkpoint > 380)
        assert digests(remote) == {name: digest_of(name, records) for name in digests(db)}


@sqlite_only
def test_a_log_at_rest_is_small_and_the_same(db, cli, location, tmp_path):
    create(db, ["arms", "line"])
    frame = pl.DataFrame(events(0, 30_000))
    frame.write_ndjson(tmp_path / "s.jsonl")
    db.feed("s", tmp_path / "s.jsonl")
    before, zipped = digests(db), len(gzip.compress((tmp_path / "s.jsonl").read_bytes()))
    db.export("s", tmp_path / "before.jsonl")
    with Daemon(cli):
        wait_until(lambda: db.status("s").streams[0].bytes < zipped)
    db.compact()
    assert Path(location).stat().st_size < 1.5 * zipped + 2**20  # The empty tables take most of a megabyte.
    assert {name: check.digest for name, check in db.replay("s").models.items()} == before
    db.export("s", tmp_path / "after.jsonl")
    assert (tmp_path / "after.jsonl").read_bytes() == (tmp_path / "before.jsonl").read_bytes()


def test_a_log_of_format_1_can_be_erased_from_compressed_and_expired(location, tmp_path):
    with streamlearn.open(unpacked(FORMATS[0] / "sample.db.gz", location, tmp_path)) as db:
        before = digests(db)
        for stream in db.status().streams:
            assert db.erase(stream.stream, {"user": "nobody"}).is_empty
            db.compact(stream.stream)
            assert db.replay(stream.stream).exit_status == 0
            if all(model.digest for model in stream.models):
                assert db.expire(stream.stream, at=stream.position).checkpoint == stream.position
        assert digests(db) == before


def test_a_query_goes_on_from_the_checkpoint_if_its_events_expire_meanwhile(db, location, monkeypatch):
    create(db, ["arms"])
    monkeypatch.setattr(log, "_PAGE_BYTES", 1)
    for first in range(0, 300, 100):
        db.feed("s", events(first, 100))
    with streamlearn.open(location) as reader:
        reader._context.report = lambda *_: db.expire("s", at=250)
        assert reader.posterior("arms").posteriors == db.posterior("arms").posteriors
    assert db.status("s").streams[0].checkpoint == 250


@sqlite_only
def test_dropping_a_stream_gives_its_space_back(db, location):
    create(db, ["arms"])
    db.feed("s", events(0, 10_000))
    before = len(stored_bytes(location))
    db.drop("s", stream=True)
    assert len(stored_bytes(location)) < before - 10_000 * len(user(0))
