"""All that is particular to PostgreSQL."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any, cast
from uuid import uuid4

import psycopg
from sqlalchemy import URL, Connection, Engine, bindparam, create_engine, delete, event, insert, select, update
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.pool import ConnectionPoolEntry

from streamlearn.errors import DamagedError, StoreError
from streamlearn.store.backend import Backend, Interrupted, Unwritable
from streamlearn.store.prepared import IdleConnections, Parameters, Prepared
from streamlearn.store.tables import metadata, writers

# The tables stand in a schema of their own. A stopped client must not hold a stream's lock for good.
_SETTINGS = """
SELECT set_config('search_path', 'streamlearn', {local}),
    set_config('lock_timeout', '{milliseconds}', {local}),
    set_config('idle_in_transaction_session_timeout', '{idle}', {local}),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', {local}) END
"""
_READ, _WRITE = "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ISOLATION LEVEL READ COMMITTED"
_MAY_USE_SCHEMA = "SELECT has_schema_privilege(to_regnamespace('streamlearn'), 'USAGE')"  # NULL if there is none
_MAY_CREATE_SCHEMA = "SELECT has_database_privilege(current_database(), 'CREATE')"
_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30", "client_encoding": "utf8"}
_EXCLUSIVE_LOCK = int.from_bytes(b"strmlrn")
_RETRY_SECONDS = 0.05

_OUR_ROW = writers.c.name == bindparam("writer")
_MARK = update(writers).where(_OUR_ROW)
_LAST_MARK = select(writers.c.serial).where(_OUR_ROW).with_for_update()


class _BinaryCursor(psycopg.Cursor[Any]):
    """This cursor asks for binary results, since as text a segment would come back in hexadecimal."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.format = psycopg.pq.Format.BINARY


class PostgreSQL(Backend):
    """A commit whose answer is lost may or may not have happened, so each one leaves a mark that can be looked up.

    Behind a pooler such as PgBouncer, each transaction may get another session, which other programs use too. There,
    nothing is prepared, and the settings last for one transaction and travel with its BEGIN.
    """

    errors = (psycopg.Error, OSError)

    def __init__(self, url: URL, timeout: float) -> None:
        self.name = _name(url)
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self._timeout, self._reached = timeout, False
        self._writer_name, self._serial = uuid4().hex, 0
        defaults = dict(_DEFAULTS)
        if len(_hosts(url)) > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
            defaults["target_session_attrs"] = "read-write"  # libpq would take the first that answers, even a standby.
        url = url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query))
        self._reader = self._engine(url, _BinaryCursor)
        self._writer = self._engine(url, psycopg.Cursor)  # Migrations read the catalogue as text.
        self._idle = IdleConnections(self._writer)
        self._pooled = False

    def _engine(self, url: URL, cursor: type[psycopg.Cursor[Any]]) -> Engine:
        try:  # With AUTOCOMMIT, psycopg leaves the BEGIN to `_begin`.
            engine = create_engine(url, isolation_level="AUTOCOMMIT", pool_size=4, max_overflow=-1, pool_pre_ping=True)
        except ArgumentError:
            raise StoreError("The database's URL is not valid; give each of its hosts a port, or none.") from None

        @event.listens_for(engine, "connect", insert=True)
        def configure(connection: psycopg.Connection[Any], record: ConnectionPoolEntry) -> None:
            connection.autocommit = True
            # A pooler makes up the process id that it greets a client with.
            serving = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
            record.info["pooled"] = serving != (connection.info.backend_pid,)
            if record.info["pooled"]:
                self._pooled = True
                connection.prepare_threshold = None
            else:
                connection.execute(self._settings(local=False).encode())
            connection.cursor_factory = cursor

        return engine

    def _settings(self, local: bool) -> str:
        milliseconds = max(int(self._timeout * 1000), 1)
        return _SETTINGS.format(milliseconds=milliseconds, idle=max(milliseconds * 2 // 3, 10_000), local=local)

    def _begin(self, engine: Engine, begin: str, timeout: float) -> Connection:
        """Return a connection in a transaction. A server that was reached before may be restarting, and is awaited."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                connection = self._try_to_begin(engine, begin)
            except (DBAPIError, psycopg.Error) as error:
                cause = self._words(getattr(error, "orig", error))
                if "permission denied for database" in cause:  # An error in connecting has no SQLSTATE.
                    raise self._not_permitted("CONNECT on the database") from None
                if not self._reached or time.monotonic() > deadline:
                    raise StoreError(f"Cannot reach the database {self.name}: {cause}.") from None
                time.sleep(_RETRY_SECONDS)
            else:
                self._reached = True
                return connection

    def _try_to_begin(self, engine: Engine, begin: str) -> Connection:
        connection = engine.connect()
        try:
            connection.begin()
            if connection.info["pooled"]:
                begin = f"{begin}; {self._settings(local=True)}"
            driver = cast(psycopg.Connection[Any], connection.connection.dbapi_connection)
            psycopg.Cursor(driver).execute(begin.encode(), prepare=False)  # Only text can carry two statements.
        except BaseException:
            connection.invalidate()
            connection.close()
            raise
        return connection

    def prepare(self, create: bool) -> None:
        with self.write(self._timeout, exclusive=True, marked=False) as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"The database {self.name} cannot hold all text; create it with ENCODING 'UTF8'.")
            usable = connection.exec_driver_sql(_MAY_USE_SCHEMA).scalar()
            if usable is False:  # The search path would pass over the schema, and the database would look empty.
                raise self._not_permitted("USAGE on the schema streamlearn")
            if create and usable is None:
                if not connection.exec_driver_sql(_MAY_CREATE_SCHEMA).scalar():
                    raise self._not_permitted("CREATE on the database, to make the schema streamlearn")
                connection.exec_driver_sql("CREATE SCHEMA streamlearn")

    @contextmanager
    def read(self, timeout: float) -> Iterator[Connection]:
        with self._begin(self._reader, _READ, timeout) as connection:
            yield connection
            connection.commit()

    @contextmanager
    def write(self, timeout: float, exclusive: bool, marked: bool = True) -> Iterator[Connection]:
        with self._begin(self._writer, _WRITE, timeout) as connection:
            if exclusive:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_EXCLUSIVE_LOCK}) IS NULL")
            if timeout < self._timeout:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {max(1, int(timeout * 1000))}")  # 0 is no limit.
            yield connection
            if marked:
                self._mark(connection)
            try:
                connection.commit()
            except DBAPIError as error:
                if not (marked and _is_lost(error.orig) and self._was_committed()):
                    raise

    def fetch(self, query: Prepared, parameters: Parameters) -> Any:
        if not self._pooled:
            with suppress(psycopg.OperationalError, DBAPIError):  # A transaction waits for a server that is away.
                return self._run_alone(query.text(self._writer.dialect), parameters).fetchone()
        with self.read(self._timeout) as connection:
            return query.run(connection, parameters).fetchone()

    def commit(self, statements: Sequence[Prepared], parameters: Parameters, timeout: float) -> bool:
        """The statements travel as one, whose main part PostgreSQL runs before the parts that nothing refers to."""
        main, *others = [statement.text(self._writer.dialect) for statement in statements]
        parts = ", ".join([f"part{number} AS ({text})" for number, text in enumerate(others)])
        text = f"WITH {parts} {main}" if others else main
        try:
            if self._pooled or timeout < self._timeout:
                with self.write(timeout, exclusive=False, marked=False) as connection:
                    connection.exec_driver_sql(text, parameters)
            else:
                self._run_alone(text, parameters)
        except (psycopg.IntegrityError, IntegrityError):
            return False
        return True

    def _run_alone(self, text: str, parameters: Parameters) -> psycopg.Cursor[Any]:
        """Run a statement as its own transaction, in one round trip."""
        connection = self._idle.take()
        driver = cast(psycopg.Connection[Any], connection.dbapi_connection)
        try:
            return driver.execute(text, parameters, prepare=True)
        finally:
            if driver.closed:
                connection.invalidate()
            else:
                self._idle.give_back(connection)

    def _mark(self, connection: Connection) -> None:
        self._serial += 1
        if not connection.execute(_MARK, {"writer": self._writer_name, "serial": self._serial}).rowcount:
            connection.execute(insert(writers), {"name": self._writer_name, "serial": self._serial})
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._writer_lock}) IS NULL")

    @property
    def _writer_lock(self) -> int:
        return int(self._writer_name[:15], 16)

    def _was_committed(self) -> bool:
        """Find out whether a commit whose answer was lost has happened.

        Taking the writer's own lock waits for the lost transaction, should the server still be ending it.
        """
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with suppress(DBAPIError, StoreError), self._begin(self._writer, _WRITE, 0) as connection:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._writer_lock}) IS NULL")
                return bool(connection.scalar(_LAST_MARK, {"writer": self._writer_name}) == self._serial)
            time.sleep(_RETRY_SECONDS)
        raise self.outcome_unknown()

    def scrub(self) -> Iterator[None]:
        """A plain VACUUM stops no writer. ANALYZE renews the planner's statistics, which hold sample values."""
        with self._writer.connect() as connection:
            for table in metadata.sorted_tables:
                connection.exec_driver_sql(f"VACUUM (ANALYZE) streamlearn.{table.name}")
        yield from ()

    def explain(self, error: BaseException) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        if _is_lost(error) or state.startswith("40"):  # Class 40 is a deadlock or a failure to serialise.
            return Interrupted(f"The connection to {self.name} was lost: {self._words(error)}.")
        if state == "55P03":
            return self.locked(self._timeout)
        if state == "53100":
            return Unwritable(f"The disk that holds {self.name} is full; all that was committed is safe.")
        if state == "25006":
            return Unwritable(f"The database {self.name} is read-only, as a standby is; name its primary.")
        if state == "42501":
            return self._not_permitted(self._words(error))
        kind = DamagedError if state in ("XX001", "XX002") else StoreError
        return kind(f"Cannot use the database {self.name}: {self._words(error)}.")

    def _not_permitted(self, cause: str) -> StoreError:
        return StoreError(f"The role lacks a privilege in {self.name} ({cause}); ask the owner to GRANT it.")

    def _words(self, error: BaseException | None) -> str:
        text = (str(error).splitlines() or [""])[0].rstrip(".")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def close(self) -> None:
        if self._serial:
            with suppress(DBAPIError, StoreError), self._begin(self._writer, _WRITE, 0) as connection:
                connection.execute(delete(writers).where(_OUR_ROW), {"writer": self._writer_name})
                connection.commit()
        self._reader.dispose()
        self._idle.close()


def _hosts(url: URL) -> list[str]:
    """Return the hosts in a URL's query, each with its port if it has one."""
    hosts, ports = (",".join(url.normalized_query.get(name, ())) for name in ("host", "port"))
    pairs = zip_longest(hosts.split(","), ports.split(","))
    return [f"{host}:{port}" if port else host for host, port in pairs if host]


def _name(url: URL) -> str:
    """Return a URL as messages show it: with all its hosts, and without its password or options."""
    shown, hosts = url.set(query={}), _hosts(url)
    if len(hosts) < 2:
        return shown.render_as_string(hide_password=True)
    start = URL.create(url.drivername, url.username, url.password).render_as_string(hide_password=True)
    return f"{start}{','.join(hosts)}/{url.database or ''}"


def _is_lost(error: BaseException | None) -> bool:
    state = getattr(error, "sqlstate", None)
    return state.startswith(("08", "57P", "25P03")) if state else isinstance(error, psycopg.OperationalError)
