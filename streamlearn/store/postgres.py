"""All that is particular to PostgreSQL."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import psycopg
from sqlalchemy import URL, Connection, Engine, bindparam, create_engine, delete, event, insert, select, update
from sqlalchemy.exc import DBAPIError

from streamlearn.errors import DamagedError, StoreError
from streamlearn.store.backend import Backend, Interrupted
from streamlearn.store.tables import writers

# The tables stand in a schema of their own. A stopped client must not hold a stream's lock for good.
_SESSION = """
SET search_path = streamlearn;
SET lock_timeout = {milliseconds};
SET idle_in_transaction_session_timeout = {idle};
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30", "client_encoding": "utf8"}
_EXCLUSIVE_LOCK = int.from_bytes(b"strmlrn")
_RETRY_SECONDS = 0.05

_OUR_ROW = writers.c.name == bindparam("writer")
_MARK = update(writers).where(_OUR_ROW)
_LAST_MARK = select(writers.c.serial).where(_OUR_ROW).with_for_update()


class _BinaryCursor(psycopg.Cursor[Any]):
    """As text, a segment would come back in hexadecimal."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.format = psycopg.pq.Format.BINARY


class PostgreSQL(Backend):
    """A commit whose answer is lost may or may not have happened, so each one leaves a mark that can be looked up."""

    def __init__(self, url: URL, timeout: float) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self._timeout, self._reached = timeout, False
        self._writer_name, self._serial = uuid4().hex, 0
        url = url.set(drivername="postgresql+psycopg", query=_DEFAULTS | dict(url.query))
        self._reader = self._engine(url, "REPEATABLE READ", _BinaryCursor)
        self._writer = self._engine(url, "READ COMMITTED", psycopg.Cursor)  # Migrations read the catalogue as text.

    def _engine(self, url: URL, isolation: str, cursor: type[psycopg.Cursor[Any]]) -> Engine:
        engine = create_engine(url, isolation_level=isolation, pool_size=4, max_overflow=-1, pool_pre_ping=True)

        @event.listens_for(engine, "connect", insert=True)
        def configure(connection: psycopg.Connection[Any], _: object) -> None:
            milliseconds = max(int(self._timeout * 1000), 1)
            connection.execute(
                _SESSION.format(milliseconds=milliseconds, idle=max(milliseconds * 2 // 3, 10_000)).encode()
            )
            connection.commit()
            connection.cursor_factory = cursor

        return engine

    def _connect(self, engine: Engine, timeout: float) -> Connection:
        """A server that has been reached before may be restarting, and is waited for."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                connection = engine.connect()
            except DBAPIError as error:
                if not self._reached or time.monotonic() > deadline:
                    raise StoreError(f"Cannot reach the database {self.name}: {self._words(error.orig)}.") from None
                time.sleep(_RETRY_SECONDS)
            else:
                self._reached = True
                return connection

    def prepare(self, create: bool) -> None:
        with self.write(self._timeout, exclusive=True, marked=False) as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"The database {self.name} cannot hold all text; create it with ENCODING 'UTF8'.")
            if create and not connection.exec_driver_sql("SELECT to_regnamespace('streamlearn') IS NOT NULL").scalar():
                connection.exec_driver_sql("CREATE SCHEMA streamlearn")

    @contextmanager
    def read(self, timeout: float) -> Iterator[Connection]:
        with self._connect(self._reader, timeout) as connection, connection.begin():
            yield connection

    @contextmanager
    def write(self, timeout: float, exclusive: bool, marked: bool = True) -> Iterator[Connection]:
        with self._connect(self._writer, timeout) as connection:
            if exclusive:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_EXCLUSIVE_LOCK}) IS NULL")
            if timeout < self._timeout:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {int(timeout * 1000)}")
            yield connection
            if marked:
                self._mark(connection)
            try:
                connection.commit()
            except DBAPIError as error:
                if not (marked and _is_lost(error.orig) and self._was_committed()):
                    raise

    def _mark(self, connection: Connection) -> None:
        self._serial += 1
        if not connection.execute(_MARK, {"writer": self._writer_name, "serial": self._serial}).rowcount:
            connection.execute(insert(writers), {"name": self._writer_name, "serial": self._serial})
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._writer_lock}) IS NULL")

    @property
    def _writer_lock(self) -> int:
        return int(self._writer_name[:15], 16)

    def _was_committed(self) -> bool:
        """Taking the writer's own lock waits for the lost transaction, should the server still be ending it."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with suppress(DBAPIError, StoreError), self._connect(self._writer, 0) as connection:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._writer_lock}) IS NULL")
                return bool(connection.scalar(_LAST_MARK, {"writer": self._writer_name}) == self._serial)
            time.sleep(_RETRY_SECONDS)
        raise StoreError(
            f"The database {self.name} was lost during a commit, which may or may not have happened; "
            "a file, or events with ids, can safely be sent again."
        )

    def explain(self, error: BaseException) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        if _is_lost(error) or state.startswith("40"):  # Class 40 is a deadlock or a failure to serialise.
            return Interrupted(f"The connection to {self.name} was lost: {self._words(error)}.")
        if state == "55P03":
            return self.locked(self._timeout)
        if state == "53100":
            return StoreError(f"The disk that holds {self.name} is full; all that was committed is safe.")
        kind = DamagedError if state in ("XX001", "XX002") else StoreError
        return kind(f"Cannot use the database {self.name}: {self._words(error)}.")

    def _words(self, error: BaseException | None) -> str:
        text = (str(error).splitlines() or [""])[0].rstrip(".")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def close(self) -> None:
        if self._serial:
            with suppress(DBAPIError), self._writer.begin() as connection:
                connection.execute(delete(writers).where(_OUR_ROW), {"writer": self._writer_name})
        self._reader.dispose()
        self._writer.dispose()


def _is_lost(error: BaseException | None) -> bool:
    state = getattr(error, "sqlstate", None)
    return state.startswith(("08", "57P", "25P03")) if state else isinstance(error, psycopg.OperationalError)
