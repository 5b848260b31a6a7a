"""The checks behind commits and cursors that only bad luck brings into play, with the bad luck arranged."""

import fcntl
import json
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import streamlearn
from streamlearn.batch import HEAD_BYTES, Cursor, Partition, Topic
from streamlearn.errors import InputError, StoreError
from streamlearn.model.statistics import Statistics
from streamlearn.service.feeding import destination
from streamlearn.service.feeding.updates import CursorMoved, CursorUpdate
from streamlearn.service.serving.events import JSON, PostedEvents
from streamlearn.service.state.learner import Learner
from streamlearn.store import append, catalog, compact, offsets
from tests.program import digests, sqlite_only
from tests.service.events import create, events, expected_digests, lines
from tests.store.test_store import sql


@pytest.fixture
def store(db):
    create(db)
    return db._context.store


def stream_id(store):
    return store.reading(lambda connection: catalog.stream_named(connection, "s").id)


def write(path, records):
    path.write_text(lines(records))
    return path


@sqlite_only
def test_a_sqlite_writer_shares_its_lock_with_no_one(store, location):
    with store.write(), Path(f"{location}-lock").open() as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)


@sqlite_only
def test_arrival_does_not_go_back_with_the_clock(db, store, tmp_path, monkeypatch):
    db.feed("s", events(1))
    monkeypatch.setattr(append, "time", SimpleNamespace(time_ns=lambda: time.time_ns() - 3600 * 10**9))
    db.feed("s", events(1, seed=1))
    db.export("s", tmp_path / "s.parquet")
    assert pl.read_parquet(tmp_path / "s.parquet")["_arrival"].is_sorted()


def test_a_repeat_is_found_wherever_its_id_sorts_in_the_batch(db):
    db.create("m", "beta", "won", id="id")
    fed = [db.feed("m", [{"id": name, "won": 1} for name in names]) for names in ("m", "am", "mz", "bmy")]
    assert [(each.accepted, each.duplicates) for each in fed] == [(1, 0), (1, 1), (1, 1), (2, 1)]


@sqlite_only
def test_each_finished_again_counts(db, store, tmp_path):
    path = write(tmp_path / "a.jsonl", events(5))
    assert [db.feed("s", path, again=again).accepted for again in (False, True, True, False)] == [5, 5, 5, 0]


def test_offsets_move_only_from_where_they_stand_and_in_the_same_topic(store):
    def swap(before, after):
        return store.writing(lambda connection: offsets.swap(connection, stream, before, after))

    def advance(before, after):
        return store.writing(lambda connection: offsets.advance(connection, stream, before, after))

    stream, first = stream_id(store), Topic("cluster", "t", "uuid", "token", {0: Partition(0)})
    later = replace(first, partitions={0: Partition(5)})
    assert [swap(None, first), swap(None, first), advance(first, later), swap(first, first)] == [1, 0, 1, 0]
    successor = replace(first, uuid="another")
    assert [swap(later, successor), advance(first, later)] == [True, False]
    assert store.reading(lambda connection: offsets.find(connection, stream)) == [successor]


def test_a_merge_that_is_overtaken_changes_nothing(db, store, monkeypatch):
    def overtaken(parts):
        monkeypatch.setattr(compact, "joined", joined)
        db.feed("s", iter(records[-1:]))
        assert compact.compact(store, stream_id(store))
        return joined(parts)

    monkeypatch.setattr("streamlearn.service.state.appending.compact", lambda *_: False)  # No feed merges by chance.
    monkeypatch.setattr(compact, "_FAN_IN", 4)
    joined, records = compact.joined, events(5)
    for record in records[:-1]:
        db.feed("s", iter([record]))
    monkeypatch.setattr(compact, "joined", overtaken)
    compact.compact(store, stream_id(store))
    assert sql(db, "SELECT entries, size FROM segments") == [(5, *sql(db, "SELECT size FROM streams")[0])]
    assert {name: check.digest for name, check in db.replay("s").models.items()} == expected_digests(records)


@sqlite_only
def test_a_file_edited_past_its_start_is_refused(db, store, tmp_path):
    db.feed("s", write(tmp_path / "a.jsonl", records := events(300)))
    assert len(lines(records[:-1])) > HEAD_BYTES
    records[-1]["won"] ^= 1
    with pytest.raises(InputError, match="has changed"):
        db.feed("s", write(tmp_path / "a.jsonl", records + events(1, seed=1)))


@sqlite_only
def test_again_resumes_an_interrupted_again_of_its_own_path_alone(db, store, tmp_path):
    db.feed("s", write(tmp_path / "a.jsonl", records := events(300)))
    sql(db, "UPDATE cursors SET again = true")  # As if stopped after its last commit
    assert db.feed("s", write(tmp_path / "copy.jsonl", records), again=True).accepted == 300


@sqlite_only
def test_a_feed_is_not_its_own_rival(db, store, tmp_path, monkeypatch):
    def noted(*given):
        moves.append(False)
        move_cursor(*given)
        moves[-1] = True

    moves, move_cursor = [], CursorUpdate.before
    monkeypatch.setattr(CursorUpdate, "before", noted)
    monkeypatch.setattr("streamlearn.sources.chunks.CHUNK_BYTES", 2**16)
    assert db.feed("s", write(tmp_path / "a.jsonl", events(4000))).accepted == 4000
    assert len(moves) > 2
    assert all(moves)


def commit_together(writer, *requests):
    """Each request is its records and its key."""
    group = [PostedEvents(lines(records).encode(), JSON, key) for records, key in requests]
    for posted in group:
        writer.prepare("s", posted)
    return writer.commit("s", group)


def test_in_one_group_a_key_is_the_first_requests_and_batches_follow_each_other(db, store):
    first, other, last = (events(3, seed) for seed in range(3))
    replies = commit_together(db.daemon().writer, (first, "k"), (last, None), (first, "k"), (other, "k"))
    assert [json.loads(reply)["accepted"] for reply in replies[:3]] == [3, 3, 3]
    assert replies[2] == replies[0]
    assert isinstance(replies[3], InputError)
    assert digests(db) == expected_digests(first + last)


def test_what_was_learned_in_a_failed_commit_is_forgotten(db, store, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(Learner, "save_if_due", Learner.save)  # Snapshots show what the daemon has learned.
    writer, (lost, other, last) = db.daemon().writer, (events(3, seed) for seed in range(3))
    with monkeypatch.context() as failing:
        failing.setattr("streamlearn.store.replies.add", fail)
        assert isinstance(commit_together(writer, (lost, "key"))[0], StoreError)
    db.feed("s", other)  # The log reaches the position that the failed commit would have.
    commit_together(writer, (last, None))
    assert digests(db) == expected_digests(other + last)
    assert db.replay("s").exit_status == 0


@sqlite_only
def test_a_follower_that_saw_no_cursor_at_its_path_gives_way_to_one_that_came_since(db, store, tmp_path):
    path, committer = (
        str(write(tmp_path / "a.jsonl", events(3))),
        destination.Committer(destination.LocalDestination(db._context, "s")),
    )
    db.daemon().writer.prepare("s", parsed := PostedEvents(lines(events(3)).encode(), JSON))
    assert committer.known(path, b"").cursors == []
    db.feed("s", path)
    committer.known(path, b"another start")
    with pytest.raises(CursorMoved):
        committer.commit(*parsed.batches[0], Cursor("ours", 0, path, 1, "", "", 0, inode="1"))


@sqlite_only
def test_no_snapshot_lacks_an_event_that_is_retracted_only_later(db, store, location, monkeypatch):
    db.feed("s", events(900))  # Enough that no snapshot is thinned away
    db.retract("s", 900)
    monkeypatch.setattr(Learner, "save_if_due", Learner.save)
    with streamlearn.open(location) as cold:
        assert [cold.posterior("line", at=at).posteriors[0].n for at in (901, 900)] == [899, 900]


@sqlite_only
def test_no_snapshot_is_made_of_one_key_alone(db, store, location, monkeypatch):
    monkeypatch.setattr("streamlearn.model.snapshot._PART_BYTES", 1)
    db.feed("s", first := events(50))
    with db._context.learner(store.reading(lambda c: catalog.model_named(c, "rate")), 50) as learner:
        learner.save()
    db.feed("s", second := events(50, seed=1))
    monkeypatch.setattr(Learner, "save_if_due", Learner.save)
    with streamlearn.open(location) as cold:
        cold.posterior("rate", {"shop": "shop0"})
        assert digests(cold) == expected_digests(first + second)


@sqlite_only
def test_statistics_of_an_interrupted_fold_serve_no_later_query(db, store, location, monkeypatch):
    def interrupted(*given):
        fold(*given)
        raise KeyboardInterrupt

    db.feed("s", events(5))
    fold = Statistics.fold
    with streamlearn.open(location) as cold:
        with monkeypatch.context() as pressed, pytest.raises(KeyboardInterrupt):
            pressed.setattr(Statistics, "fold", interrupted)
            cold.posterior("line")
        assert cold.posterior("line").posteriors[0].n == 5
