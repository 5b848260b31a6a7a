"""All that is particular to SQLite."""

import atexit
import errno
import fcntl
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from sqlalchemy import Connection, Engine, QueuePool, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from streamlearn import database_files
from streamlearn.database_files import identity
from streamlearn.errors import NotFoundError, StoreError
from streamlearn.store.backend import Backend, Locked, Unwritable
from streamlearn.store.prepared import IdleConnections, Parameters, Prepared
from streamlearn.store.sqlite_files import OpenFiles, close_idle_descriptors, is_split, opened_for_writing
from streamlearn.store.sqlite_pages import Pages

# These take effect on an empty file, or with VACUUM. Larger pages would make each small commit dearer.
_LAYOUT = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;"
_WRITER = """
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
# By itself, the last would answer from what the connection saw in its previous transaction.
_SPACE = Prepared(text("SELECT * FROM pragma_freelist_count, pragma_page_count, pragma_auto_vacuum"))
_LOCK_POLL_SECONDS = 0.001
_SETTLING_SECONDS = 2  # Another process takes far less to lock or unlock its files.
_LEAST_FREE_BYTES = 2**20
_STEP_SECONDS = 0.1  # For about so long, a step of scrubbing or shrinking holds the lock, or waits for readers.
_STEP_PAGES = 256
_TICK_INSTRUCTIONS = 200  # SQLite copies a row with a few, even one of megabytes.
_SPARE_PAGES, _SPARE_SHARE = 16, 1 / 32  # Commits will soon reuse so many free pages.

Member = TypeVar("Member")


class _Connection(sqlite3.Connection):
    """A connection that knows its process and its files."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.process = os.getpid()
        self.database: tuple[int, int] | None = None
        self.files: OpenFiles | None = None  # There are none unless it is in WAL mode.
        self._timeout: float | None = None
        super().__init__(*args, **options)

    def wait_at_most(self, timeout: float) -> None:
        """Bound the wait for SQLite's own lock, which another program can hold without ours."""
        if timeout != self._timeout:
            self.execute(f"PRAGMA busy_timeout = {min(round(timeout * 1000), 2**31 - 1)}")
            self._timeout = timeout

    def pragma(self, name: str) -> int:
        return int(self.execute(f"PRAGMA {name}").fetchall()[0][0])

    def empty_wal(self, timeout: float) -> bool:
        """Copy the WAL into the database and cut it to nothing, or return False if a reader still needs it."""
        self.wait_at_most(timeout)
        return not self.pragma("wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        if self.files:
            self.files.release()
        super().close()
        _connections.pop(id(self), None)
        close_idle_descriptors()

    def __del__(self) -> None:
        if self.files and self.process == os.getpid():
            self.close()


# Unlike a WeakSet, these can be listed while other threads add to them.
_connections: WeakValueDictionary[int, _Connection] = WeakValueDictionary()
_pools: WeakValueDictionary[int, IdleConnections] = WeakValueDictionary()


def _members(group: WeakValueDictionary[int, Member]) -> list[Member]:
    members = [reference() for reference in group.valuerefs()]
    return [member for member in members if member is not None]


def _close_idle_connections() -> None:
    """Close every connection that is not in use.

    A child inherits SQLite's record of each open file's locks without the locks, so none may be open at a fork.
    """
    for pool in _members(_pools):
        pool.close()


os.register_at_fork(before=_close_idle_connections, after_in_child=_pools.clear)
atexit.register(_close_idle_connections)


class SQLite(Backend):
    """One connection at a time writes or checkpoints, under a lock on a separate file; readers are read-only.

    Before version 3.51.3, SQLite can corrupt a WAL database when two connections write or checkpoint at once.
    """

    errors = (sqlite3.Error, OSError)

    def __init__(self, path: Path, timeout: float) -> None:
        self.name, self._path, self._timeout = str(path), str(path.resolve()), timeout
        self._identity: tuple[int, int] | None = None
        self._mode = 0o600
        self._lost: str | None = None  # Why the files can no longer be used
        self._copy: TemporaryDirectory[str] | None = None  # Holds the migrated copy of a read-only database
        self._migrating = False
        self._reader = self._engine("ro", "BEGIN")
        self._writer = self._engine("rw", "BEGIN IMMEDIATE")  # A read that turns into a write cannot wait.
        self._readers, self._writers = IdleConnections(self._reader), IdleConnections(self._writer)
        _pools.update({id(pool): pool for pool in (self._readers, self._writers)})
        database_files.register(self, Path(self._path))

    def _engine(self, mode: str, begin: str) -> Engine:
        size, overflow = (2, 0) if mode == "rw" else (4, -1)  # One writer is for `write`, and one for `commit`.
        connect = partial(self._connect, mode)
        engine = create_engine(
            "sqlite://", creator=connect, paramstyle="named", poolclass=QueuePool, pool_size=size, max_overflow=overflow
        )
        event.listen(engine, "begin", lambda connection: connection.connection.dbapi_connection.execute(begin))
        return engine

    def _connect(self, mode: str) -> _Connection:
        self._require_same_database()
        self._require_whole_set()
        uri = f"{Path(self._path).as_uri()}?mode={mode}"
        if self._is_frozen():
            uri += "&immutable=1"
        connection = sqlite3.connect(
            uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True, factory=_Connection
        )
        connection.database = self._identity
        _connections[id(connection)] = connection
        try:
            if mode == "rw":
                connection.executescript(_LAYOUT + _WRITER + _MIGRATOR if self._migrating else _WRITER)
            connection.execute("PRAGMA schema_version").fetchall()  # The first read opens the WAL.
            if connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
                connection.files = OpenFiles(self._path)
        except BaseException:
            connection.close()
            raise
        return connection

    def prepare(self, create: bool) -> None:
        path = Path(self._path)
        if not path.exists():
            if not create:
                raise NotFoundError(
                    f"There is no database at {self.name}; start one with 'streamlearn create', or pass --db."
                )
            self._require_whole_set()
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        self._identity, self._mode = identity(self._path), path.stat().st_mode & 0o666
        if any(other.database == self._identity and other.process != os.getpid() for other in _members(_connections)):
            raise StoreError(
                f"This process was forked while its parent was using {self.name}, which SQLite cannot survive; "
                "fork while no thread uses the database, or start workers with multiprocessing's 'spawn' method."
            )

    @contextmanager
    def read(self, timeout: float) -> Iterator[Connection]:
        self._require_same_database()
        with self._reader.connect() as connection:
            try:
                with connection.begin():
                    yield connection
            finally:  # Without a WAL a connection holds no lock, so it must not outlive a change to the file.
                if not connection.invalidated and _driver(connection).files is None:
                    connection.invalidate()

    @contextmanager
    def write(self, timeout: float, exclusive: bool) -> Iterator[Connection]:
        with self._writers_lock(timeout), self._writer.connect() as connection:
            driver = _driver(connection)
            self._require_same_files(driver)
            with connection.begin():
                yield connection
            if driver.files:
                driver.files.note_checkpoints()

    def fetch(self, query: Prepared, parameters: Parameters) -> Any:
        self._require_same_database()
        connection = self._readers.take()
        driver = cast(_Connection, connection.dbapi_connection)
        try:
            rows = driver.execute(query.text(self._reader.dialect), parameters).fetchall()
        finally:
            if driver.files is None:
                connection.invalidate()
            else:
                self._readers.give_back(connection)
        return rows[0] if rows else None

    def commit(self, statements: Sequence[Prepared], parameters: Parameters, timeout: float) -> bool:
        descriptor = self._lock(timeout)
        try:
            connection = self._writers.take()
            try:
                driver = cast(_Connection, connection.dbapi_connection)
                driver.wait_at_most(timeout)
                return self._commit(driver, statements, parameters)
            finally:
                self._writers.give_back(connection)
        finally:
            _unlock(descriptor)

    def _commit(self, driver: _Connection, statements: Sequence[Prepared], parameters: Parameters) -> bool:
        self._require_same_files(driver)
        try:
            driver.execute("BEGIN IMMEDIATE")
            for statement in statements:
                driver.execute(statement.text(self._writer.dialect), parameters)
            driver.execute("COMMIT")
        except sqlite3.IntegrityError:
            return False
        finally:
            if driver.in_transaction:
                driver.rollback()
        if driver.files:
            driver.files.overwritten()
        return True

    def scrub(self) -> Iterator[None]:
        """Cut off the free pages, empty the WAL, and zero the unused bytes of all other pages.

        The last page comes first, since shrinking moves pages only towards the start.
        """
        self._enable_shrinking()
        following, deadline = sys.maxsize, time.monotonic() + self._timeout
        with opened_for_writing(self._path) as descriptor:
            while following > 1:
                with self._step(self._timeout) as driver:
                    if not _cut_free_pages(driver):
                        deadline = time.monotonic() + self._timeout
                    elif driver.empty_wal(_STEP_SECONDS):
                        following = self._clear_pages(driver, descriptor, following)
                        deadline = time.monotonic() + self._timeout
                    elif time.monotonic() > deadline:
                        raise Locked(
                            f"Another process, such as a backup, kept reading {self.name} for {self._timeout:g} s, so "
                            "deleted data may remain in its files; run this again when that has ended."
                        )
                yield
            os.fsync(descriptor)

    def _clear_pages(self, driver: _Connection, descriptor: int, following: int) -> int:
        """Clear some pages from this one down, and return the next."""
        deadline = time.monotonic() + _STEP_SECONDS
        driver.execute("BEGIN IMMEDIATE")  # Another program knows nothing of our own lock.
        try:
            if Path(f"{self._path}-wal").stat().st_size:
                return following
            pages = Pages(descriptor)
            following = min(following, pages.count)
            while following > 1 and time.monotonic() < deadline:
                pages.clear(following)
                following -= 1
            return following
        finally:
            driver.rollback()
            driver.execute("PRAGMA shrink_memory")  # The emptied WAL makes all other connections drop their caches.

    def shrink(self) -> Iterator[None]:
        free, pages, enabled = self.fetch(_SPACE, {})
        is_done = not enabled or free <= max(_SPARE_PAGES, pages * _SPARE_SHARE)
        while not is_done:
            with self._step(_STEP_SECONDS) as driver:
                is_done = _cut_free_pages(driver)
                driver.empty_wal(_STEP_SECONDS if is_done else 0)  # Only a checkpoint makes the file shorter.
            yield

    def _enable_shrinking(self, tick: Callable[[], None] | None = None) -> None:
        """Rewrite a database of format 1, whose pages cannot move. This is one transaction, however long it takes."""
        with self._step(self._timeout) as driver:
            if not driver.execute(_SPACE.text(self._writer.dialect)).fetchall()[0][2]:
                driver.set_progress_handler(tick, _TICK_INSTRUCTIONS)
                driver.executescript(f"{_LAYOUT} VACUUM;")
                driver.empty_wal(_STEP_SECONDS)

    @contextmanager
    def _step(self, timeout: float) -> Iterator[_Connection]:
        """Hold the writers' lock, and yield a connection that is in no transaction."""
        with self._writers_lock(timeout), self._writer.connect() as connection:
            driver = _driver(connection)
            self._require_same_files(driver)
            try:
                yield driver
            finally:
                driver.wait_at_most(self._timeout)
                if driver.files:
                    driver.files.note_checkpoints()

    def check_room(self) -> None:
        if self._copy or self._is_frozen():
            return
        disk = os.statvfs(self._path)
        free_blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        if disk.f_blocks and free_blocks * disk.f_frsize < _LEAST_FREE_BYTES:
            raise Unwritable(f"The disk that holds {self.name} is full; all that was committed is safe.")

    def check_files(self) -> None:
        """Check the files now. A writer that holds the lock checks the files itself."""
        if self._copy or self._is_frozen():
            return
        with suppress(Locked), self._writers_lock(0), self._writer.connect() as connection:
            self._require_same_files(_driver(connection))

    @contextmanager
    def _writers_lock(self, timeout: float) -> Iterator[None]:
        descriptor = self._lock(timeout)
        try:
            yield
        finally:
            _unlock(descriptor)

    def _lock(self, timeout: float) -> int:
        """Take the lock under which writers take turns, and return its descriptor."""
        if self._lost:
            raise StoreError(self._lost)
        if self._copy and not self._migrating:
            raise self._read_only()
        deadline = time.monotonic() + timeout
        try:
            descriptor = os.open(f"{self._path}-lock", os.O_CREAT | os.O_RDONLY, self._mode)
        except OSError as error:
            if self._is_frozen():
                raise self._read_only() from error
            raise
        try:
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise self.locked(timeout)
                time.sleep(_LOCK_POLL_SECONDS)
        except BaseException:
            _unlock(descriptor)
            raise
        return descriptor

    def _require_same_database(self) -> None:
        if self._lost or identity(self._path) != self._identity:
            raise StoreError(self._lost or self._moved())

    def _require_same_files(self, writer: _Connection) -> None:
        """Stop for good if commits would go to files that the next process will not find."""
        if writer.files is None:
            return
        if writer.files.moved():
            self._lost = self._moved()
            # This saves the commits of a removed WAL, and keeps the old WAL out of a database that took our place.
            with suppress(sqlite3.Error):
                writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        elif writer.files.overwritten():
            self._lost = (
                f"The database {self.name} was overwritten while it was in use, so nothing more is stored; "
                "stop all that use it, remove its -wal and -shm files, and restore it again."
            )
        if self._lost:
            raise StoreError(self._lost)

    def _require_whole_set(self) -> None:
        """Refuse to join a database with a WAL or an index other than those that its present users have."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while is_split(self._path):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Some files of {self.name} were removed or replaced while a process had them open; "
                    "stop that process first."
                )
            time.sleep(_LOCK_POLL_SECONDS)

    def _moved(self) -> str:
        return (
            f"The files of {self.name} were removed or replaced while it was in use, so nothing more is stored; "
            "restart this program."
        )

    def _is_frozen(self) -> bool:
        """Tell whether the database is one file in a folder where no WAL can be made, as a backup may be."""
        return identity(f"{self._path}-wal") is None and not os.access(Path(self._path).parent, os.W_OK)

    def _read_only(self) -> StoreError:
        return StoreError(f"The database {self.name} is in a read-only folder; to change it, copy it to another.")

    @contextmanager
    def migrating(self, report: Callable[[float | None], None]) -> Iterator[None]:
        if self._is_frozen():
            self._move_to_copy()
        self._migrating = True
        self._writer.dispose()
        try:
            yield
            with suppress(sqlite3.OperationalError, Locked):  # Without room for a copy, it is left to `scrub`.
                self._enable_shrinking(partial(report, None))
        finally:
            self._migrating = False
            self._writer.dispose()

    def _move_to_copy(self) -> None:
        """Read an older database that cannot be migrated where it lies from a temporary copy."""
        self._copy = TemporaryDirectory(prefix="streamlearn-")
        path = str(Path(self._copy.name, "copy.db"))
        with closing(self._connect("ro")) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)
        self._path, self._identity = path, identity(path)

    def explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if self._identity and identity(self._path) != self._identity:
            return StoreError(self._moved())
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self.locked(self._timeout)
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(f"{self.name} is not a streamlearn database, or its first page is damaged.")
        if code == sqlite3.SQLITE_CORRUPT:
            return self.damaged()
        if code == sqlite3.SQLITE_READONLY and self._is_frozen():
            return self._read_only()
        no_room = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if no_room or code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return Unwritable(
                f"The disk that holds {self.name} is full or failing ({error}); all that was committed is safe."
            )
        return StoreError(f"Cannot use the database {self.name}: {getattr(error, 'strerror', None) or error}.")

    def close(self) -> None:
        """Close the readers first.

        The last connection to close checkpoints, under SQLite's own exclusive lock, and it must be able to write.
        """
        if any(
            other.files and other.database == self._identity and other.files.moved() for other in _members(_connections)
        ):
            with suppress(StoreError, OSError, DBAPIError):
                self.check_files()
        self._readers.close()
        self._writers.close()
        database_files.unregister(self)
        if self._copy:
            self._copy.cleanup()


def _driver(connection: Connection) -> _Connection:
    return cast(_Connection, connection.connection.dbapi_connection)


def _cut_free_pages(driver: _Connection) -> bool:
    """Move pages from the file's end into the free ones for one step, and tell whether none is left."""
    deadline = time.monotonic() + _STEP_SECONDS
    while driver.pragma("freelist_count"):
        if time.monotonic() > deadline:
            return False
        driver.executescript(f"PRAGMA incremental_vacuum({_STEP_PAGES})")  # `execute` would stop after one page.
    return True


def _unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do, had a fork copied the descriptor.
    os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
