"""All that is particular to SQLite."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, QueuePool, create_engine, event

from streamlearn import database_files
from streamlearn.errors import NotFoundError, StoreError
from streamlearn.store.backend import Backend

_WRITER = """
PRAGMA page_size = 16384;  -- Twice the default's speed on segments; larger pages make each new id dearer.
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;  -- With NORMAL, a power cut can lose acknowledged commits.
PRAGMA fullfsync = ON;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = FAST;
PRAGMA wal_autocheckpoint = 2048;
PRAGMA cache_size = -32768;
PRAGMA journal_size_limit = 67108864;
"""
# To alter a column, SQLite makes its table anew. Dropping the old one must neither cascade nor be held up by a view.
_MIGRATOR = "PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON;"
_LOCK_POLL_SECONDS = 0.001


class SQLite(Backend):
    """One connection at a time writes or checkpoints, under a lock on a separate file; readers are read-only.

    Before version 3.51.3, SQLite can corrupt a WAL database when two connections write or checkpoint at once.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        self.name, self._path, self._timeout = str(path), path.resolve(), timeout
        self._pragmas = {"ro": "", "rw": _WRITER}
        self._reader = self._engine("ro", "BEGIN")
        self._writer = self._engine("rw", "BEGIN IMMEDIATE")  # A read that turns into a write cannot wait.
        database_files.register(self._path)
        self._registered = True

    def _engine(self, mode: str, begin: str) -> Engine:
        def connect() -> sqlite3.Connection:
            uri = f"{self._path.as_uri()}?mode={mode}"
            connection = sqlite3.connect(
                uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                connection.executescript(self._pragmas[mode])
            except sqlite3.Error:
                connection.close()
                raise
            return connection

        size, overflow = (1, 0) if mode == "rw" else (4, -1)
        engine = create_engine("sqlite://", creator=connect, poolclass=QueuePool, pool_size=size, max_overflow=overflow)
        event.listen(engine, "begin", lambda connection: connection.connection.dbapi_connection.execute(begin))
        return engine

    def prepare(self, create: bool) -> None:
        if self._path.exists():
            return
        if not create:
            raise NotFoundError(
                f"There is no database at {self.name}; start one with 'streamlearn create', or pass --db."
            )
        os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))

    def read(self, timeout: float) -> AbstractContextManager[Connection]:
        return self._reader.begin()

    @contextmanager
    def write(self, timeout: float, exclusive: bool) -> Iterator[Connection]:
        deadline = time.monotonic() + timeout
        descriptor = os.open(f"{self._path}-lock", os.O_CREAT | os.O_RDONLY, self._path.stat().st_mode & 0o666)
        try:
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise self.locked(timeout)
                time.sleep(_LOCK_POLL_SECONDS)
            with self._writer.begin() as connection:
                yield connection
        finally:
            os.close(descriptor)

    @contextmanager
    def migrating(self) -> Iterator[None]:
        self._pragmas["rw"] = _WRITER + _MIGRATOR
        self._writer.dispose()
        try:
            yield
        finally:
            self._pragmas["rw"] = _WRITER
            self._writer.dispose()

    def explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self.locked(self._timeout)
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(f"{self.name} is not a streamlearn database, or its first page is damaged.")
        if code == sqlite3.SQLITE_CORRUPT:
            return self.damaged()
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreError(
                f"The disk that holds {self.name} is full or failing ({error}); all that was committed is safe."
            )
        return StoreError(f"Cannot use the database {self.name}: {getattr(error, 'strerror', None) or error}.")

    def close(self) -> None:
        """The last connection to close checkpoints, under SQLite's own exclusive lock, and it must be able to write."""
        self._reader.dispose()
        self._writer.dispose()
        if self._registered:
            self._registered = False
            database_files.unregister(self._path)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
