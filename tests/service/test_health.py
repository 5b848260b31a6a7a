"""What `status` and `skipped` say of sources, and of models that stop learning."""

import json
import sqlite3
from contextlib import contextmanager
from threading import Event, Thread

import numpy as np
import pytest
from confluent_kafka import KafkaError

import streamlearn
from streamlearn.errors import InputError, QueryError
from streamlearn.service import status
from streamlearn.service.state.monitor import now, without_values
from tests.kafka import Cluster
from tests.program import sqlite_only, wait_until


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def warning_of(db):
    (model,) = db.status().streams[0].models
    return model.warning


def feed_apart(db, events):
    """Feed them as a running producer does: a few at a time, which are never refused for their fields."""
    for start in range(0, len(events), 50):
        db.feed("m", events[start : start + 50])


def test_a_renamed_outcome_gives_a_warning_and_its_events(db):
    db.create("m", "beta", "clicked", by="arm")
    db.feed("m", [{"arm": "a", "clicked": n % 2} for n in range(40)])
    assert warning_of(db) is None
    for n in range(4):
        db.feed("m", {"arm": "a", "was_hit": 1, "n": n})
    assert warning_of(db) == (
        "m has skipped the last 4 events, because clicked is missing. The last 4 events lack clicked, and now hold n, "
        "was_hit: was a field renamed? To see what it skipped: streamlearn skipped m"
    )
    assert db.status().notes == [warning_of(db)]
    found = db.skipped("m", limit=2)
    assert (found.skipped, found.reasons) == (4, {"clicked is missing": 4})
    assert [(event.position, json.loads(event.record)) for event in found.events] == [
        (43, {"arm": "a", "was_hit": 1, "n": 2}),
        (44, {"arm": "a", "was_hit": 1, "n": 3}),
    ]
    feed_apart(db, [{"arm": "a", "clicked": 1}] * 100)
    assert warning_of(db) is None


@sqlite_only
@pytest.mark.parametrize("count", [20, 1500])
@pytest.mark.parametrize(
    ("options", "renamed", "words"),
    [
        ({"where": "kind == 'view'"}, {"type": "view", "y": 1}, "lack kind, and now hold type"),
        ({"unit": "user"}, {"kind": "view", "y_flag": 1}, "lack y, and now hold y_flag"),
    ],
)
def test_a_renamed_field_is_noticed_where_nothing_is_skipped(db, options, renamed, words, count):
    db.create("m", "beta", "y", **options)
    db.feed("m", [{"user": n, "kind": "view", "y": n % 2} for n in range(100)])
    feed_apart(db, [{"user": n} | renamed for n in range(100, 100 + count)])
    assert words in warning_of(db)


@sqlite_only
def test_one_of_several_producers_is_noticed(db):
    db.create("m", "beta", "y")
    db.feed("m", [{"y": 1}] * 2000)
    feed_apart(db, [{"why": 1}, {"y": 1}, {"y": 0}, {"y": 0}] * 50)
    assert warning_of(db).startswith("m has skipped 12 of the last 50 events, because y is missing.")


@sqlite_only
@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_a_steady_share_of_skips_gives_no_warning(db, share):
    db.create("m", "beta", "y")
    db.feed("m", [{"y": 1}])
    chance = np.random.default_rng(1)
    for _ in range(20):
        feed_apart(db, [{"page": "home"} if chance.random() < share else {"y": 1} for _ in range(100)])
        assert warning_of(db) is None


@sqlite_only
def test_outcomes_in_a_file_of_their_own_give_no_warning(db):
    db.create("m", "beta", "bought", by="variant", unit="user_id")
    db.feed("m", [{"user_id": n, "variant": "a"} for n in range(200)])
    db.feed("m", [{"user_id": n, "bought": 1, "order_id": n} for n in range(100)])
    assert warning_of(db) is None


def test_skipped_searches_the_whole_log_and_leaves_out_what_is_retracted_or_ignored(db):
    db.create("m", "regression", "log(x) ~ 1", where="not bot")
    bad = {2: {"x": -1}, 3: {"x": -2, "bot": True}, 5: {"x": 0}, 9000: {"note": "z" * 5000}}
    db.feed("m", [bad.get(position, {"x": position}) for position in range(1, 12_000)])
    db.retract("m", 5)
    found = db.skipped("m")
    assert [event.position for event in found.events] == [2, 9000]
    assert [event.reason for event in found.events] == sorted(found.reasons, key=lambda reason: "missing" in reason)
    assert (len(found.events[1].record), found.notes) == (1001, [])
    assert found.to_polars()["position"].to_list() == [2, 9000]
    assert db.skipped("m", limit=0).to_polars().is_empty()
    with pytest.raises(QueryError, match="limit"):
        db.skipped("m", limit=-1)


@sqlite_only
def test_skipped_lists_the_events_that_belong_to_no_unit(db):
    db.create("m", "beta", "y", unit="user")
    db.feed("m", [{"user": 1, "y": 1}, {"y": 1}, {"user": 2, "y": 0}])
    assert [(event.position, event.reason) for event in db.skipped("m").events] == [(2, "user is missing")]


@sqlite_only
def test_erased_and_expired_events_are_no_longer_listed(db):
    db.create("m", "beta", "y")
    db.feed("m", [{"user": "ann", "y": 1}, {"user": "bo"}, {"user": "cy"}, {"user": "di"}, {"user": "ed", "y": 0}])
    db.expire("m", at=2)
    db.erase("m", {"user": "cy"})
    db.create("late", "gaussian", "y", stream="m")
    found = db.skipped("m")
    assert (found.skipped, [event.position for event in found.events]) == (2, [4])
    assert found.notes == ["Those that are not listed are in a backfill, or have expired."]
    found = db.status()
    assert (found.streams[0].checkpoint, [erasure.events for erasure in found.streams[0].erasures]) == (2, [1])
    assert found.notes == ["late has learned only from position 3 on, as earlier events had expired."]


def test_another_process_sees_each_fed_file_and_its_error(db, location, tmp_path):
    db.create("m", "beta", "y", id="id")
    good, again, bad = (tmp_path / name for name in ("good.jsonl", "again.jsonl", "bad.jsonl"))
    good.write_text(lines({"id": n, "y": 1} for n in range(5)))
    again.write_text(lines({"y": 1, "id": n} for n in range(4)))
    bad.write_text(lines({"id": n, "y": "ann@example.com"} for n in range(10, 15)))
    db.feed("m", good, again)
    with pytest.raises(InputError, match=r"ann@example.com"):
        db.feed("m", bad)
    with streamlearn.open(location) as other:
        found = other.status()
    refused, repeated, first = found.streams[0].sources
    assert (first.name, first.accepted, first.warning) == (str(good), 5, None)
    assert abs((first.last_event - found.streams[0].last_event).total_seconds()) < 30
    assert (repeated.duplicates, repeated.last_event) == (4, None)
    assert repeated.warning.endswith("were all duplicates; check that each new event has its own id.")
    assert (refused.refused, "in 5 of the first 5 records" in refused.error) == (1, True)
    assert "example.com" not in found.model_dump_json()
    bad.write_text(lines([{"id": 20, "y": 0}]))
    db.feed("m", bad)
    assert db.status().streams[0].sources[0].error is None


@sqlite_only
def test_only_the_last_fed_files_are_kept(db, location, tmp_path):
    db.create("m", "beta", "y")
    for n in range(25):
        (tmp_path / f"{n}.jsonl").write_text(lines([{"y": 1, "n": n}]))
    db.feed("m", *(tmp_path / f"{n}.jsonl" for n in range(25)))
    names = [source.name for source in db.status().streams[0].sources]
    assert names == [str(tmp_path / f"{n}.jsonl") for n in range(24, 4, -1)]
    db.drop("m", stream=True)
    with sqlite3.connect(location) as raw:
        assert raw.execute("SELECT count(*) FROM sources").fetchone() == (0,)
    raw.close()


@contextmanager
def following(location, pattern):
    stop = Event()
    with streamlearn.open(location) as db:
        thread = Thread(target=lambda: db.feed("m", pattern, follow=True, stop=stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def source_where(db, condition):
    return wait_until(lambda: next(filter(condition, db.status().streams[0].sources), None))


@sqlite_only
def test_a_followed_pattern_says_why_it_gives_nothing(db, location, tmp_path, monkeypatch):
    db.create("m", "beta", "y")
    folder = tmp_path / "logs"
    with following(location, f"{folder}/*"):
        source = source_where(db, lambda source: source.error)
        assert source.error == f"No file matches {folder}/*: there is no such folder."
        assert db.status().notes == [f"m: {source.error}"]

        folder.mkdir()
        (folder / "a.jsonl").write_text(lines([{"y": 1}]))
        size = (folder / "b.csv").write_bytes(b"y,caf\xe9\n1,1\n")
        source = source_where(db, lambda source: "b.csv is not UTF-8" in (source.error or ""))
        assert (source.accepted, source.lag, source.lag_unit) == (1, size, "bytes")

        (folder / "b.csv").unlink()
        assert source_where(db, lambda source: not source.warning).lag == 0

        monkeypatch.setattr(status, "now", lambda: now() + 600 * 10**6)
        assert "Nothing has followed" in db.status().streams[0].sources[0].warning
    assert db.status().notes == []


@sqlite_only
def test_a_followed_topic_shows_its_lag_and_why_it_cannot_be_read(db, location, monkeypatch):
    monkeypatch.delenv("STREAMLEARN_KAFKA_CONFIG", raising=False)
    db.create("m", "beta", "y")
    with Cluster() as cluster:
        cluster.refuse(KafkaError.UNKNOWN_TOPIC_OR_PART)
        with following(location, cluster.url):
            assert "has no topic" in source_where(db, lambda source: source.warning).warning
            cluster.refuse(KafkaError.NO_ERROR)
            cluster.send([{"y": 1}] * 30)
            source = source_where(db, lambda source: source.accepted == 30 and not source.error)
    assert (source.kind, source.name, source.lag, source.lag_unit) == ("topic", cluster.url, 0, "messages")


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("It has no field 'y' (it has 'ann', \"bo'b\"), so no.", "It has no field 'y' (it has …, …), so no."),
        ("In it, y is odd, such as 'a long text that was cut, so no.", "In it, y is odd, such as …"),
        (
            "t holds numbers such as 19840101, which may not be times.",
            "t holds numbers such as …, which may not be times.",
        ),
        ("The model's file isn't there.", "The model's file isn't there."),
    ],
)
def test_no_value_is_kept_with_an_error(message, kept):
    assert without_values(message, {"y"}) == kept
