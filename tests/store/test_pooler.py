"""PostgreSQL as companies run it: behind PgBouncer, on several hosts, and under roles with few privileges."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import streamlearn
from streamlearn.errors import StoreError
from streamlearn.store.names import names
from tests import pgbouncer
from tests.postgres import Server, closed_port
from tests.program import digests
from tests.service.events import create, events, expected_digests, logged
from tests.store.test_store import sql

needs_pgbouncer = pytest.mark.skipif(not pgbouncer.PROGRAM, reason="needs pgbouncer")


@pytest.fixture
def server(postgres):
    postgres.empty()
    return postgres


@needs_pgbouncer
def test_a_pooled_session_is_left_as_it_was_found(server):
    def session():
        with psycopg.connect(url, autocommit=True) as other:
            settings = other.execute("SELECT name, setting FROM pg_settings").fetchall()
            prepared = other.execute("SELECT name FROM pg_prepared_statements").fetchall()
            return (
                settings,
                prepared,
                other.execute("SELECT objid FROM pg_locks WHERE locktype = 'advisory'").fetchall(),
            )

    with pgbouncer.pooled(server, sessions=1) as url:
        before = session()
        with streamlearn.open(url) as db:
            create(db)
            for record in events(10):
                db.feed("s", record)
            assert names(url, "models") == ["line", "rate"]
            assert session() == before


@needs_pgbouncer
def test_clients_share_a_poolers_sessions(server, tmp_path):
    def feed(seed):
        with streamlearn.open(url) as own:
            for record in events(12, seed):
                own.feed("s", record)

    with pgbouncer.pooled(server, sessions=2) as url, streamlearn.open(url) as db:
        create(db, id="id")
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(feed, range(3)))
        records = logged(db, tmp_path)
        assert (len(records), digests(db)) == (36, expected_digests(records))
        assert db.replay("s").exit_status == 0
        assert [model.written for model in db.publish().models] == [True, True]
        db.backup(tmp_path / "copy.db")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        assert digests(copy) == expected_digests(records)
    assert server.sql("SELECT * FROM streamlearn.writers") == []


@needs_pgbouncer
def test_a_pooled_transaction_is_synced_and_bounded(server):
    server.sql("ALTER ROLE postgres SET synchronous_commit = off")
    try:
        with pgbouncer.pooled(server, sessions=1) as url, streamlearn.open(url) as db:
            assert [sql(db, f"SHOW {name}") for name in ("synchronous_commit", "lock_timeout")] == [
                [("on",)],
                [("30s",)],
            ]
    finally:
        server.sql("ALTER ROLE postgres RESET synchronous_commit")


def test_a_direct_connection_prepares_its_statements(server):
    with streamlearn.open(server.url()) as db:
        create(db)
        for record in events(10):
            db.feed("s", record)
        statements = db._context.store._backend._run_alone("SELECT statement FROM pg_prepared_statements", {})
        assert any("INSERT INTO segments" in statement for (statement,) in statements)


def test_of_several_hosts_the_one_that_takes_writes_is_used(server):
    with Server() as read_only, closed_port() as down:
        read_only.sql("ALTER DATABASE postgres SET default_transaction_read_only = on")
        hosts = ",".join(f"127.0.0.1:{port}" for port in (down, read_only.port, server.port))
        with streamlearn.open(f"postgresql://postgres:hunter2@{hosts}/postgres?connect_timeout=9") as db:
            create(db)
            assert db.name == f"postgresql://postgres:***@{hosts}/postgres"
        with pytest.raises(StoreError, match="is read-only, as a standby is"):
            streamlearn.open(read_only.url())
    assert server.sql("SELECT count(*) FROM streamlearn.models") == [(2,)]


def test_each_missing_privilege_is_named(server):
    def refused(work, words):
        with pytest.raises(StoreError, match=f"lacks a privilege .*{words}"), streamlearn.open(url) as db:
            work(db)

    url = server.url().replace("postgres@", "guest@")
    server.sql("CREATE ROLE guest LOGIN; REVOKE CONNECT ON DATABASE postgres FROM PUBLIC")
    try:
        refused(create, "CONNECT on the database")
        server.sql("GRANT CONNECT ON DATABASE postgres TO PUBLIC")
        refused(create, "CREATE on the database")
        server.sql("CREATE SCHEMA streamlearn")
        refused(create, "USAGE on the schema")
        server.sql("GRANT USAGE ON SCHEMA streamlearn TO guest")
        refused(create, "schema streamlearn")
        with streamlearn.open(server.url()) as owner:
            create(owner)
            owner.feed("s", events(10))
        refused(digests, "table streamlearn_version")
        server.sql("GRANT SELECT ON ALL TABLES IN SCHEMA streamlearn TO guest")
        refused(lambda db: db.feed("s", events(1)), "table streams")
        with streamlearn.open(url) as reader:
            assert digests(reader) == expected_digests(events(10))
    finally:
        server.sql("GRANT CONNECT ON DATABASE postgres TO PUBLIC; DROP OWNED BY guest; DROP ROLE guest")
