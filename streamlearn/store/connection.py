"""An open database: its transactions, and its errors in the user's words."""

import json
import math
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar
from urllib.parse import unquote

from sqlalchemy import URL, Connection, delete, insert, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from streamlearn.errors import StoreError, needing
from streamlearn.limits import settings
from streamlearn.store import schema
from streamlearn.store.backend import Backend, Interrupted, Locked, Unwritable
from streamlearn.store.prepared import Parameters, Prepared
from streamlearn.store.replies import NO_STREAM
from streamlearn.store.sqlite import SQLite
from streamlearn.store.tables import replies

__all__ = ["Connection", "Store", "StoreInTransaction"]

Outcome = TypeVar("Outcome")
Reporter = Callable[[str, float | None], None]  # It is told a task, and the share of it that is done if that is known.

_IMPATIENT_SECONDS = 0.25
_RETRY_SECONDS = 0.05
_PAUSE_SECONDS = 0.01  # Between two steps of a long job, so that waiting writers get the lock
_SAMPLE_BYTES = 2**18
_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^/]*@)?)([^/?@]*,[^/?@]*)([/?].*)?")


class Store:
    def __init__(self, location: str, create: bool, report: Reporter | None = None) -> None:
        self._timeout, self._process = settings().lock_timeout_seconds, os.getpid()
        self._backend = _backend(location, self._timeout)
        self._turn = Lock()  # A process writes one transaction at a time.
        self._unwritable: str | None = None  # Why a write failed, until `check` finds that there is room again
        self.name = self._backend.name
        self.is_local = isinstance(self._backend, SQLite)  # No statement waits for a network.
        try:
            with self._explained():
                self._backend.prepare(create)
            if not self.reading(lambda connection: schema.is_current(connection, self.name, create)):
                self._migrate(partial(report or _no_report, f"Migrating {self.name}"))
        except BaseException:
            self.close()
            raise

    def _migrate(self, report: Callable[[float | None], None]) -> None:
        with self._explained(), self._backend.migrating(report):
            self.writing(partial(schema.upgrade, report=report), exclusive=True)

    @contextmanager
    def read(self, patient: bool = True) -> Iterator[Connection]:
        """Open a transaction that sees one moment. Keep it short: SQLite's WAL grows while it lasts."""
        with self._explained(), self._backend.read(self._timeout if patient else 0) as connection:
            yield connection

    @contextmanager
    def write(self, patient: bool = True, exclusive: bool = False) -> Iterator[Connection]:
        """Open a transaction that is durable once the block has ended.

        Work that can be left undone need not be patient. Work on names, which no row can lock, must be exclusive.
        """
        timeout = self._timeout if patient else min(self._timeout, _IMPATIENT_SECONDS)
        if not self._turn.acquire(timeout=timeout):
            raise self._backend.locked(timeout)
        try:
            with self._explained(), self._backend.write(timeout, exclusive) as connection:
                yield connection
        finally:
            self._turn.release()

    def reading(self, work: Callable[[Connection], Outcome]) -> Outcome:
        """Do `work` in a read transaction, again if the connection is lost."""
        return self._retried(self.read, work)

    def writing(self, work: Callable[[Connection], Outcome], exclusive: bool = False) -> Outcome:
        """Do `work` in a write transaction, again if the connection is lost. It is committed once."""
        return self._retried(lambda: self.write(exclusive=exclusive), work)

    def fetch(self, query: Prepared, parameters: Parameters) -> Any:
        """Return the first row of a prepared query, or None."""
        self._require_own_process()
        try:
            return self._backend.fetch(query, parameters)
        except Exception as error:
            explained = self._explain(error)
        if isinstance(explained, Interrupted):
            return self.reading(lambda connection: query.run(connection, parameters).fetchone())
        raise explained

    def commit(
        self,
        statements: Sequence[Prepared],
        parameters: Parameters,
        is_stored: Callable[[Connection], bool],
        patient: bool = True,
    ) -> bool:
        """Run prepared statements as one durable transaction, or return False if one would break a constraint.

        They must break one if they are run twice. So after a lost connection they are sent again, and if they are
        then refused, `is_stored` tells whether the first try got through.
        """
        self._require_own_process()
        timeout = self._timeout if patient else 0
        if not self._turn.acquire(timeout=timeout):
            raise self._backend.locked(timeout)
        try:
            try:
                return self._backend.commit(statements, parameters, timeout)
            except Exception as error:
                explained = self._explain(error)
            if not isinstance(explained, Interrupted):
                raise explained
            return self._commit_again(statements, parameters, is_stored)
        finally:
            self._turn.release()

    def _commit_again(
        self, statements: Sequence[Prepared], parameters: Parameters, is_stored: Callable[[Connection], bool]
    ) -> bool:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with suppress(StoreError), self._explained():
                return self._backend.commit(statements, parameters, self._timeout) or self.reading(is_stored)
            time.sleep(_RETRY_SECONDS)
        raise self._backend.outcome_unknown()

    def _retried(
        self, begin: Callable[[], AbstractContextManager[Connection]], work: Callable[[Connection], Outcome]
    ) -> Outcome:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                with begin() as connection:
                    return work(connection)
            except Interrupted:
                if time.monotonic() > deadline:
                    raise

    def scrub(self) -> None:
        """Leave nothing of deleted or overwritten rows in SQLite's files, or have PostgreSQL vacuum its tables.

        It works in short steps, between which others write. If a reader holds on to the past, `Locked` is raised.
        """
        with self._explained():
            for _ in self._backend.scrub():
                time.sleep(_PAUSE_SECONDS)

    def shrink(self, seconds: float = math.inf) -> None:
        """Give SQLite's free pages back to the disk, for about so long. Unless there are many, it costs one read."""
        deadline = time.monotonic() + seconds
        with suppress(Locked), self._explained():
            for _ in self._backend.shrink():
                if time.monotonic() > deadline:
                    return
                time.sleep(_PAUSE_SECONDS)

    def check_files(self) -> None:
        """Raise a StoreError if the files were removed or replaced. What only a removed WAL held is saved first."""
        with self._explained():
            self._backend.check_files()

    def check(self) -> None:
        """Raise a StoreError, without waiting for locks, if events could not be stored now."""
        with self._explained():
            self._backend.check_files()
            self._backend.check_room()
        if self._unwritable:
            try:
                self._write_sample()
            except Locked:
                raise Unwritable(self._unwritable) from None
            self._unwritable = None

    def _write_sample(self) -> None:
        """Commit a row too large for the gaps in a full database, and remove it. It expires, should that fail."""
        key, filler = secrets.token_hex(), secrets.token_urlsafe(_SAMPLE_BYTES)
        with self.write(patient=False) as connection:
            connection.execute(
                insert(replies).values(stream_id=NO_STREAM, key=key, expires=0, request_hash="", reply=filler)
            )
        with suppress(Locked), self.write(patient=False) as connection:
            connection.execute(delete(replies).filter_by(stream_id=NO_STREAM, key=key))

    def close(self) -> None:
        if os.getpid() == self._process:
            self._backend.close()

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise StoreError(f"The database {self.name} was opened before a fork; open it anew in each process.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._require_own_process()
        try:
            yield
        except Exception as error:
            if (explained := self._explain(error)) is error:
                raise
            raise explained from error

    def _explain(self, error: Exception) -> Exception:
        """Return the driver's error in the user's words, and any other as it is."""
        if isinstance(error, json.JSONDecodeError):
            return self._backend.damaged()
        cause = error.orig if isinstance(error, DBAPIError) else error
        if not isinstance(cause, self._backend.errors):
            return error
        explained = self._backend.explain(cause)
        if isinstance(explained, Unwritable):
            self._unwritable = str(explained)
        return explained


class StoreInTransaction(Store):
    """A store whose every transaction is one that is open already, so that some work commits as a part of it."""

    def __init__(self, store: Store, connection: Connection) -> None:
        self.name, self._connection = store.name, connection

    def read(self, *_: bool, **__: bool) -> AbstractContextManager[Connection]:  # type: ignore[override]
        return nullcontext(self._connection)

    write = read  # type: ignore[assignment]

    def fetch(self, query: Prepared, parameters: Parameters) -> Any:
        return query.run(self._connection, parameters).fetchone()

    def shrink(self, seconds: float = math.inf) -> None:
        """Leave this to the daemon's upkeep: no page is free until the transaction has ended."""

    def _retried(self, begin: object, work: Callable[[Connection], Outcome]) -> Outcome:
        return work(self._connection)


def _no_report(task: str, share: float | None) -> None:
    pass


def _url(location: str) -> URL:
    """Parse a URL. Several hosts, written as libpq takes them, move to the query, where SQLAlchemy takes them.

    >>> dict(_url("postgresql://me@one,[::1]:5433/shop").query)
    {'host': 'one,::1', 'port': '5432,5433'}
    """
    several = _SEVERAL_HOSTS.fullmatch(location)
    if not several:
        return make_url(location)
    start, addresses, rest = several.groups(default="")
    parts = [make_url(f"postgresql://{address}") for address in addresses.split(",")]
    hosts = [unquote(part.host or "") for part in parts]
    ports = [str(part.port or os.getenv("PGPORT") or 5432) for part in parts]
    return make_url(start + rest).update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})


def _backend(location: str, timeout: float) -> Backend:
    if "://" not in location and re.search(r"(^|\s)(host|dbname|password)\s*=", location):
        raise StoreError("Name a PostgreSQL database by a URL, as in postgresql://USER@HOST/DATABASE.")
    if "://" in location:
        try:
            url = _url(location)
        except (ArgumentError, ValueError):
            raise StoreError("The database's URL is not valid.") from None
        if url.password and location.count("@") > 1 + str(url.username).count(
            "@"
        ):  # The rest of a password, which a message would then show
            raise StoreError("The database's URL is not valid; write an '@' in a password as %40.")
        if url.get_backend_name() in ("postgresql", "postgres"):
            with needing("postgres", "PostgreSQL"):
                from streamlearn.store.postgres import PostgreSQL
            return PostgreSQL(url, timeout)
        if url.get_backend_name() != "sqlite":
            raise StoreError(f"streamlearn keeps its state in SQLite or PostgreSQL, not in {url.get_backend_name()}.")
        location = url.database or ""
    if location in ("", ":memory:"):
        raise StoreError("A database needs a path; for a model in memory alone, use streamlearn.Model.")
    return SQLite(Path(location).expanduser(), timeout)
