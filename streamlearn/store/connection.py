"""An open database: its transactions, and its errors in the user's words."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from streamlearn.errors import DamagedError, StoreError
from streamlearn.limits import settings
from streamlearn.store import schema
from streamlearn.store.sqlite import SQLite

__all__ = ["Connection", "Store"]


class Store:
    def __init__(self, location: str, create: bool) -> None:
        self._timeout, self._process = settings().lock_timeout_seconds, os.getpid()
        self._backend = _backend(location, self._timeout)
        self.name = self._backend.name
        try:
            with self._explained():
                self._backend.prepare(create)
            with self.read() as connection:
                current = schema.is_current(connection, self.name, create)
            if not current:
                with self.write() as connection:
                    schema.upgrade(connection)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one moment. Keep it short: the WAL grows while it lasts."""
        with self._explained(), self._backend.reader.begin() as connection:
            yield connection

    @contextmanager
    def write(self, patient: bool = True) -> Iterator[Connection]:
        """A transaction that is durable once the block has ended. Work that can be left undone need not be patient."""
        lock = self._backend.write_lock(self._timeout if patient else 0.05)
        with self._explained(), lock, self._backend.writer.begin() as connection:
            yield connection

    def backup(self, target: Path) -> None:
        with self._explained():
            self._backend.backup(target)

    def close(self) -> None:
        if os.getpid() == self._process:
            self._backend.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise StoreError(f"The database {self.name} was opened before a fork; open it anew in each process.")
        try:
            yield
        except DBAPIError as error:
            raise self._backend.explain(error.orig or error) from error
        except (sqlite3.Error, OSError) as error:
            raise self._backend.explain(error) from error
        except json.JSONDecodeError as error:
            raise DamagedError(
                f"The database {self.name} is damaged; restore it from a backup or an export."
            ) from error


def _backend(location: str, timeout: float) -> SQLite:
    if "://" in location:
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise StoreError("The database's URL is not valid.") from None
        if url.get_backend_name() != "sqlite":
            raise StoreError(f"streamlearn keeps its state in SQLite, not in {url.get_backend_name()}.")
        location = url.database or ""
    if location in ("", ":memory:"):
        raise StoreError("A database needs a path; for a model in memory alone, use streamlearn.Model.")
    return SQLite(Path(location).expanduser(), timeout)
