"""Making new SQLite databases quickly. The migrations take longer than most tests that need one."""

import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import streamlearn
from streamlearn.store import schema


@contextmanager
def recorded_migrations(path):
    """Migrate one database at this path, and meanwhile make new ones by the statements of its dump.

    Older databases, PostgreSQL, other threads and other processes still run the migrations themselves.
    """
    streamlearn.open(path).close()
    with closing(sqlite3.connect(path)) as migrated:
        _begin, *statements, _commit = migrated.iterdump()
    migrate = schema.upgrade

    def upgrade(connection, report):
        if threading.current_thread() is not threading.main_thread() or not _is_empty_sqlite(connection):
            migrate(connection, report)
            return
        for statement in statements:
            connection.exec_driver_sql(statement)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "upgrade", upgrade)
        yield


def _is_empty_sqlite(connection):
    return connection.dialect.name == "sqlite" and not connection.exec_driver_sql("SELECT * FROM sqlite_master").all()
