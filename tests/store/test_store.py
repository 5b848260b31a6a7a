"""Full, locked, foreign and damaged databases: one clear sentence, and nothing committed is lost."""

import fcntl
import os
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import event, text

import streamlearn
from streamlearn.errors import DamagedError, StoreError
from streamlearn.model.snapshot import pack
from streamlearn.store import catalog, schema, segments, snapshots, tables
from tests.program import digests, sqlite_only
from tests.service.events import create, events, expected_digests, in_memory, lines


def sql(db, statement, **values):
    with db._context.store.write() as connection:
        result = connection.execute(text(statement), values)
        return result.all() if result.returns_rows else None


def flip_a_bit(db, table, column, position):
    for (blob,) in sql(db, f"SELECT {column} FROM {table} WHERE position = {position}"):
        changed = bytearray(blob)
        changed[len(blob) // 2] ^= 1
        sql(db, f"UPDATE {table} SET {column} = :new WHERE {column} = :old", new=bytes(changed), old=bytes(blob))


@pytest.fixture
def fed(db, tmp_path):
    """Three files of 100 events each, so three segments and three snapshots."""
    create(db)
    for seed in range(3):
        (path := tmp_path / f"{seed}.jsonl").write_text(lines(events(100, seed)))
        db.feed("s", path)
    return [record for seed in range(3) for record in events(100, seed)]


def test_the_migrations_make_the_tables_that_the_code_uses(db):
    assert ScriptDirectory.from_config(schema.alembic_config()).get_current_head() == tables.REVISION
    with db._context.store.write() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


@pytest.mark.parametrize(("table", "column"), [("snapshots", "header"), ("snapshot_parts", "data")])
def test_a_damaged_snapshot_is_found_by_replay_and_rebuilt_by_a_query(db, location, fed, table, column):
    flip_a_bit(db, table, column, 300)
    assert {check.first_difference for check in db.replay("s").models.values()} == {300}
    with streamlearn.open(location) as cold:
        for name, model in in_memory(fed).items():
            found = cold.posterior(name)
            assert found.posteriors == model.posteriors()
            assert "position 300 was damaged" in found.notes[0]
    assert db.replay("s").exit_status == 0


def test_replay_names_the_first_wrong_snapshot_and_rebuild_replaces_it(db, cli, fed):
    wrong = pack(in_memory(fed[:199])["line"]._state)
    with db._context.store.write() as connection:
        model = catalog.model_named(connection, "line")
        for position in (200, 300):
            snapshots.save(connection, model, segments.mark_at(connection, model.stream_id, position), *wrong)
    checks = cli.json("replay", "s", status=1)["models"]
    assert (checks["line"]["first_difference"], checks["rate"]["matches"]) == (200, True)
    assert checks["line"]["digest"] == expected_digests(fed)["line"]
    db.replay("s", rebuild=True)
    assert db.replay("s").exit_status == 0
    assert digests(db) == expected_digests(fed)


@pytest.mark.parametrize("loss", ["DELETE FROM snapshots", "UPDATE snapshots SET fold_version = 0, checksum = ''"])
def test_snapshots_only_save_time(db, location, fed, loss):
    sql(db, loss)
    with streamlearn.open(location) as cold:
        assert digests(cold) == expected_digests(fed)


@pytest.mark.parametrize("column", ["typed", "unread", "arrivals", None])
def test_a_damaged_segment_is_named_and_never_folded(db, location, fed, column):
    flip_a_bit(db, "segments", column, 200) if column else sql(db, "DELETE FROM segments WHERE position = 200")
    with streamlearn.open(location) as cold:
        for rebuild in (False, True):
            with pytest.raises(DamagedError, match="segment of 's' with events 101 to 200"):
                cold.replay("s", rebuild=rebuild)
        assert digests(cold) == expected_digests(fed)  # The snapshots survive a rebuild that fails.
        assert cold.posterior("line", at=50).posteriors == in_memory(fed[:50])["line"].posteriors()
        if column != "unread":
            with pytest.raises(DamagedError):
                cold.posterior("line", at=150)


def test_a_failed_commit_changes_nothing(db, fed, tmp_path, monkeypatch):
    (path := tmp_path / "more.jsonl").write_text(lines(events(50, 9)) + "junk\n")

    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setattr("streamlearn.store.rejects.add", fail)  # The last statement, after the cursor and the segment
        db.feed("s", path)
    assert (digests(db), db.rejects("s").rejected) == (expected_digests(fed), 0)
    assert (db.feed("s", path).read, digests(db)) == (51, expected_digests(fed + events(50, 9)))


def test_a_backup_is_a_whole_database(db, fed, tmp_path):
    db.feed("s", ["junk"])
    db.backup(tmp_path / "copy.db")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        assert copy.status().streams == db.status().streams
        assert copy.replay("s").models == db.replay("s").models
        assert copy.rejects("s") == db.rejects("s")
        assert copy.feed("s", tmp_path / "0.jsonl").read == 0
    with pytest.raises(streamlearn.StreamlearnError, match="already exists"):
        db.backup(tmp_path / "copy.db")


def test_a_newer_database_is_refused(db, location):
    sql(db, "UPDATE streamlearn_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer streamlearn"):
        streamlearn.open(location)


def test_a_dropped_name_starts_afresh_in_every_process(db, location, fed):
    assert db.posterior("line").posteriors[0].n == 300
    with streamlearn.open(location) as other:
        assert other.drop("line").notes == ["The log of 's' stays."]
        other.create("line", "regression", "y ~ x", stream="s")
        assert db.posterior("line").posteriors[0].terms == ["1", "x"]
        other.drop("s", stream=True)
        create(other)
        other.feed("s", events(300, 7))
    assert digests(db) == expected_digests(events(300, 7))


def test_a_stream_stays_locked_only_so_long(db, location, monkeypatch):
    create(db)
    monkeypatch.setenv("STREAMLEARN_LOCK_TIMEOUT_SECONDS", "0.1")
    with streamlearn.open(location) as other, db._context.store.write() as connection:
        catalog.stream_named(connection, "s", lock=True)
        with pytest.raises(StoreError, match=r"stayed locked by another process for 0\.1 s"):
            other.feed("s", events(1))
        assert other.posterior("line").position == 0  # Readers never wait.


@sqlite_only
class TestSQLite:
    def test_commits_are_synced_and_readers_cannot_write(self, db):
        with db._context.store.write() as connection:
            assert [
                connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")
            ] == ["wal", 2]
        with pytest.raises(StoreError, match="readonly"), db._context.store.read() as connection:
            connection.exec_driver_sql("DELETE FROM streams")

    def test_writers_take_the_lock_file(self, db, cli, location):
        with Path(f"{location}-lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            impatient = os.environ | {"STREAMLEARN_LOCK_TIMEOUT_SECONDS": "0.1"}
            assert "stayed locked" in cli.error("create", "m", "beta", "x", env=impatient)

    def test_files_are_private(self, db, fed, tmp_path):
        db.backup(tmp_path / "test.db.copy")
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("test.db*")} == {0o600}

    def test_statements_fit_the_smallest_limit_on_variables(self, db):
        backend = db._context.store._backend
        backend._writer.dispose()
        event.listen(backend._writer, "connect", lambda raw, _: raw.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999))
        create(db, id="id")
        assert (
            db.feed("s", events(1500) * 2 + ["junk"] * 1500).model_dump().items()
            >= {"duplicates": 1500, "rejected": 1500}.items()
        )

    def test_a_foreign_database_is_left_alone(self, cli, location):
        with closing(sqlite3.connect(location)) as foreign:
            foreign.execute("CREATE TABLE recipes (name)")
        before = Path(location).read_bytes()
        assert "another program's database" in cli.error("create", "m", "beta", "x")
        assert Path(location).read_bytes() == before

    def test_a_file_that_is_no_database(self, cli, location):
        Path(location).write_text("a,b\n" * 1000)
        assert "not a streamlearn database" in cli.error("create", "m", "beta", "x")
        assert Path(location).read_text() == "a,b\n" * 1000

    def test_a_truncated_database(self, db, fed, cli, tmp_path):
        db.backup(path := tmp_path / "cut.db")
        os.truncate(path, path.stat().st_size // 2)
        cli.location = str(path)
        assert "is damaged" in cli.error("replay", "s")

    def test_a_full_disk(self, db, cli, fed, tmp_path, location):
        more = events(20_000, 5)
        (path := tmp_path / "more.jsonl").write_text(lines(more))
        room = 200_000
        error = cli.error("feed", "s", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
        assert "is full" in error
        assert digests(db) == expected_digests(fed)
        db.feed("s", path)
        assert digests(db) == expected_digests(fed + more)

    def test_a_connection_does_not_cross_a_fork(self, db, monkeypatch):
        with monkeypatch.context() as child, pytest.raises(StoreError, match="before a fork"):
            child.setattr(os, "getpid", lambda: -1)
            db.status()
