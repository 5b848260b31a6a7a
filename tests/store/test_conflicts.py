"""An event that repeats an id with other values is dropped, but never in silence."""

import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import streamlearn
from streamlearn.service.serving.events import JSON, PostedEvents
from tests.kafka import Cluster
from tests.program import sqlite_only
from tests.server.daemon import Daemon

SHOWN = [{"id": number, "ad": "ab"[number % 2], "clicked": False} for number in range(10)]


@pytest.fixture
def ads(db):
    db.create("s", "beta", "clicked", by="ad", id="id")
    db.feed("s", SHOWN)
    return db


def counts(fed):
    assert fed.read == fed.accepted + fed.duplicates + fed.rejected
    return fed.accepted, fed.duplicates, fed.conflicts


def test_a_late_click_is_counted_apart_and_the_note_names_unit(ads):
    assert counts(plain := ads.feed("s", SHOWN[3])) == (0, 1, 0)
    assert plain.notes == ads.status().notes == []
    assert counts(late := ads.feed("s", SHOWN[3] | {"clicked": True})) == (0, 1, 1)
    assert all(words in late.notes[0] for words in ("1 event", "the id '3'", "in clicked.", "--unit id"))
    assert counts(ads.feed("s", pl.DataFrame(SHOWN).with_columns(clicked=pl.col("id") > 7))) == (0, 10, 2)
    assert ads.status().streams[0].conflicts == 3
    assert "--unit id" in ads.status().notes[0]


@pytest.mark.parametrize("size", [20, 3000])
def test_the_count_is_that_of_a_dictionary_of_first_events(db, size):
    db.create("s", "beta", "clicked", id="id")
    random, firsts = np.random.default_rng(size), {}
    for _ in range(5):
        drawn = random.integers([2 * size, 2, 2], size=(size, 3)).tolist()
        records = [{"id": name, "clicked": clicked, "page": {"kind": "ab"[kind]}} for name, clicked, kind in drawn]
        known = len(firsts)
        conflicts = sum(firsts.setdefault(record["id"], record) != record for record in records)
        accepted = len(firsts) - known
        assert counts(db.feed("s", records)) == (accepted, size - accepted, conflicts)


@sqlite_only
def test_the_same_rows_in_other_formats_and_spellings_are_plain_duplicates(db, tmp_path):
    db.create("s", "gaussian", "x", id="id")
    (text := tmp_path / "first.csv").write_text(
        "ID;x;ok;at;user.name;user.age;note\n1.0;0,1;yes;2024-03-01 13:00+01:00; Ann;7;NA\n2;2,50;no;2024-03-02;Bo;;\n"
    )
    db.feed("s", text)
    times = [datetime(2024, 3, 1, 12, tzinfo=UTC), datetime(2024, 3, 2, tzinfo=UTC)]
    users = [{"age": 7, "name": "Ann"}, {"name": "Bo"}]
    frame = pl.DataFrame({"user": users, "id": [1, 2], "x": [0.1, 2.5], "ok": [True, False], "at": times})
    frame.cast({"x": pl.Float32}).write_parquet(tmp_path / "again.parquet")
    frame.write_ndjson(tmp_path / "again.jsonl")
    frame.drop("user").to_pandas().to_csv(tmp_path / "indexed.csv")
    db.export("s", tmp_path / "export.csv")
    record = {"id": "1", "x": "0.10", "ok": 1, "at": times[0].timestamp(), "user": users[0]}
    files = [tmp_path / name for name in ("again.parquet", "again.jsonl", "indexed.csv", "export.csv")]
    for source in [*files, record]:
        fed = db.feed("s", source)
        assert (fed.duplicates, fed.conflicts) == (fed.read, 0), fed.notes
    for change in [{"x": 0.100000003}, {"at": times[1]}, {"user": {"age": 8}}, {"note": "new"}, {"tags": ["a"]}]:
        assert db.feed("s", record | change).conflicts == 1, change


def test_a_retracted_event_can_be_corrected(ads):
    ads.retract("s", id=3)
    assert counts(ads.feed("s", [SHOWN[3] | {"clicked": True}, SHOWN[3]])) == (1, 1, 1)


def test_the_daemon_tells_each_request_and_its_retry(ads, cli):
    late = SHOWN[0] | {"clicked": True}
    with Daemon(cli) as daemon:
        first, retry = (daemon.post([late, SHOWN[1]], idempotency_key="k").json() for _ in range(2))
        with streamlearn.open(daemon.url) as remote:
            assert counts(remote.feed("s", late)) == counts(remote.feed("s", pl.DataFrame([late]))) == (0, 1, 1)
        assert 'streamlearn_conflicts_total{stream="s"} 3.0' in daemon.http.get("/metrics").text
    assert first == retry
    assert (first["duplicates"], first["conflicts"]) == (2, 1)
    assert str(daemon.log()).count("--unit id") == 1
    assert ads.status().streams[0].conflicts == 3


def test_requests_that_share_a_commit_each_get_their_own_count(ads):
    new = {"id": "new", "ad": "a", "clicked": False}
    bodies = [new, SHOWN[0], new | {"clicked": True}, [SHOWN[1] | {"ad": "c"}, SHOWN[2] | {"clicked": True}]]
    answers = ads.daemon().writer.commit("s", [PostedEvents(json.dumps(body).encode(), JSON) for body in bodies])
    assert [json.loads(answer)["conflicts"] for answer in answers] == [0, 0, 1, 2]


def test_a_topic_counts_them(ads):
    with Cluster() as cluster:
        cluster.send([SHOWN[0], SHOWN[1] | {"clicked": True}])
        assert counts(ads.feed("s", cluster.url)) == (0, 2, 1)


@sqlite_only
def test_the_command_shows_them_and_still_succeeds(ads, cli, tmp_path):
    (tmp_path / "late.jsonl").write_text(json.dumps(SHOWN[0] | {"clicked": True}) + "\n")
    done = cli.run("feed", "s", "late.jsonl")
    assert "duplicates with other values" in done.stdout
    assert "--unit id" in done.stderr
