"""Where a library does not do what one would take for granted."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, reload
from threading import Barrier

import numba
import pytest
from sqlalchemy import Engine, event

import streamlearn
from tests.program import postgres_only, sqlite_only
from tests.service.events import create, events
from tests.store.test_store import sql

KERNEL = """
from streamlearn.numerics.jit import kernel

@kernel
def double(number):
    return number + number
"""


def test_threads_can_migrate_databases_at_the_same_moment(tmp_path):
    def start(number):
        together.wait()
        with streamlearn.open(tmp_path / f"{number}.db") as db:
            create(db)
            return len(db.models().models)

    together = Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, range(4))) == [2] * 4


@sqlite_only
def test_no_statement_needs_the_returning_of_newer_sqlites(db):
    def note(connection, cursor, statement, *_):
        statements.append(statement)

    statements = []
    event.listen(Engine, "before_cursor_execute", note)
    try:
        create(db)
        db.feed("s", events(3))
        db.publish("rate")
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert statements
    assert [statement for statement in statements if "RETURNING" in statement] == []


@postgres_only
@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_postgresql_syncs_each_commit_whatever_its_default(location, default, used):
    with streamlearn.open(f"{location}?options=-csynchronous_commit%3D{default}") as db:
        assert sql(db, "SHOW synchronous_commit") == [(used,)]


def test_a_database_without_an_encoding_takes_any_id(postgres):
    postgres.sql("CREATE DATABASE unencoded ENCODING 'SQL_ASCII' TEMPLATE template0")
    with streamlearn.open(postgres.url("unencoded")) as db:
        db.create("m", "beta", "won", id="id")
        records = [{"id": f'é😀\x01"{number}', "won": 1} for number in range(600)]
        assert [db.feed("m", records[:count]).duplicates for count in (2, 600, 3)] == [0, 2, 3]


class TestCompiledCode:
    @pytest.fixture
    def anew(self, tmp_path, monkeypatch):
        """A kernel as a new process would find it."""
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "doubling.py").write_text(KERNEL)
        yield lambda: reload(import_module("doubling")).double
        del sys.modules["doubling"]

    @pytest.mark.parametrize("emptied", ["*.nbi", "*.nbc"])
    def test_a_file_emptied_by_a_power_cut_is_mended(self, anew, tmp_path, emptied):
        anew()(1)
        (path,) = tmp_path.rglob(emptied)
        path.write_bytes(b"")
        assert anew()(2) == 4
        assert ((double := anew())(3), double.stats.cache_hits.total()) == (6, 1)

    def test_code_saved_under_another_signature_is_not_run(self, anew, tmp_path):
        assert (anew()(1), anew()(0.25)) == (2, 0.5)
        for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
        for_floats.write_bytes(for_integers.read_bytes())
        assert anew()(0.25) == 0.5
