"""Keeping a SQLite connection's files safe from other code in this process, and noticing what others do to them.

SQLite's locks belong to the process, which loses them when any of its code closes any descriptor of the file, as a
program does that copies or hashes its own folder. Another process then takes itself for the last user, and deletes the
live WAL. So on Linux each connection repeats its two lasting locks as open file description locks, which belong to one
descriptor. The offsets are those of https://www.sqlite.org/walformat.html.
"""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import xxhash

from streamlearn.database_files import identity

_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length and process
_SHARED = 0x40000002, 510  # In the database: while it is locked, nobody deletes the WAL.
_IN_USE = 128, 1  # In the WAL's index: while it is locked, nobody builds the index anew.
_MARK = 2**40, 1  # In both: streamlearn has this file open. SQLite locks nothing here.
_WHOLE = 0, 0
_STAMP_NANOSECONDS = 10**9  # Some file systems keep times to the second.
_HEAD_BYTES = 2**21  # These hold the root page of every table, in whatever order, and so each stream's position.

# Closing a descriptor would drop the locks of this process's other connections, so it waits here until there are none.
# Each key is a process and an inode, since a descriptor that came through a fork shares its locks with the parent.
_idle: dict[tuple[int, tuple[int, int] | None], list[int]] = {}


class OpenFiles:
    """The files that one connection in WAL mode has open: the database, its WAL and the WAL's index."""

    def __init__(self, database: str) -> None:
        self._process = os.getpid()
        self._identities = {path: identity(path) for path in (database, f"{database}-wal", f"{database}-shm")}
        self._folder = str(Path(database).parent)
        self._settled_folder: tuple[int, int, int] | None = None
        self._descriptors: list[int] = []  # Those of the database and of the index, where they can be locked
        self._last_checkpoints, self._last_stamp, self._last_content = b"", (0, 0), (0, 0)
        if not _has_descriptor_locks():
            return
        try:
            for path, lasting in (database, _SHARED), (f"{database}-shm", _IN_USE):
                self._descriptors.append(_borrow(path))
                _set_lock(self._descriptors[-1], fcntl.F_RDLCK, lasting)
                _set_lock(self._descriptors[-1], fcntl.F_RDLCK, _MARK)
        except OSError:
            self.release()
            raise

    def moved(self) -> bool:
        """Tell whether any of the files has been removed, renamed or replaced by another.

        That changes their folder, which is asked first: a look at the WAL itself makes Linux stamp its next write
        with a finer time, and syncing that adds half to a commit. A folder's recent stamp may hide a later change.
        """
        try:
            folder = os.stat(self._folder)  # noqa: PTH116
        except OSError:
            return True
        stamp = folder.st_dev, folder.st_ino, folder.st_ctime_ns
        if stamp == self._settled_folder:
            return False
        is_settled = time.time_ns() - folder.st_ctime_ns > _STAMP_NANOSECONDS
        if any(identity(path) != known for path, known in self._identities.items()):
            return True
        self._settled_folder = stamp if is_settled else None
        return False

    def overwritten(self) -> bool:
        """Tell whether the database's content has changed since the last look, though no checkpoint has run.

        The caller holds the writers' lock, so no checkpoint is under way.
        """
        if not self._descriptors or self.note_checkpoints():
            return False
        stamp = self._stamp()
        if stamp == self._last_stamp:
            return False
        if self._content() != self._last_content:
            return True
        self._last_stamp = stamp  # The file was only touched.
        return False

    def note_checkpoints(self) -> bool:
        """Take the database's content as the right one if a checkpoint may have changed it, and tell if so."""
        if not self._descriptors:
            return False
        header = os.pread(self._descriptors[1], 132, 0)
        checkpoints = header[32:40] + header[96:100] + header[128:132]  # The WAL's salt, and the frames copied so far
        if checkpoints == self._last_checkpoints:
            return False
        self._last_checkpoints, self._last_stamp, self._last_content = checkpoints, self._stamp(), self._content()
        return True

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptors[0])
        return status.st_mtime_ns, status.st_size

    def _content(self) -> tuple[int, int]:
        """Return the database's size, and a hash of its first pages."""
        database = self._descriptors[0]
        return os.fstat(database).st_size, xxhash.xxh3_64_intdigest(os.pread(database, _HEAD_BYTES, 0))

    def release(self) -> None:
        """Give up the locks, which would keep the last connection from deleting the WAL as it closes."""
        while self._descriptors and os.getpid() == self._process:
            descriptor = self._descriptors.pop()
            _set_lock(descriptor, fcntl.F_UNLCK, _WHOLE)
            _give_back(descriptor)


def is_split(database: str) -> bool:
    """Tell whether some connection has only a part of these files open, as the rest were removed or replaced.

    A connection that is being opened or closed looks the same for a moment.
    """
    if not _has_descriptor_locks():
        return False
    marked = _is_marked(database)
    return marked != _is_marked(f"{database}-shm") or (marked and identity(f"{database}-wal") is None)


@contextmanager
def opened_for_writing(database: str) -> Iterator[int]:
    """Yield a descriptor of the database. It stays open until that drops no lock, or where none can tell, for good."""
    descriptor = os.open(database, os.O_RDWR)
    try:
        yield descriptor
    finally:
        if _has_descriptor_locks():
            _give_back(descriptor)


def close_idle_descriptors() -> None:
    """Close the descriptors of the files on which no process holds a lock."""
    for key, descriptors in list(_idle.items()):
        with suppress(IndexError):  # Another thread may take the last one.
            while not _is_locked(descriptor := descriptors.pop(), _WHOLE):
                os.close(descriptor)
            _idle.setdefault(key, []).append(descriptor)
        if not descriptors and _idle.get(key) is descriptors:
            _idle.pop(key, None)


def _is_marked(path: str) -> bool:
    try:
        descriptor = _borrow(path)
    except FileNotFoundError:
        return False
    try:
        return _is_locked(descriptor, _MARK)
    finally:
        _give_back(descriptor)


def _borrow(path: str) -> int:
    try:
        return _idle[os.getpid(), identity(path)].pop()
    except LookupError:
        return os.open(path, os.O_RDONLY)


def _give_back(descriptor: int) -> None:
    _idle.setdefault((os.getpid(), identity(descriptor)), []).append(descriptor)


@cache
def _has_descriptor_locks() -> bool:
    if sys.platform != "linux":
        return False
    with suppress(OSError), open(os.devnull, "rb") as file:  # noqa: PTH123
        _is_locked(file.fileno(), _WHOLE)
        return True
    return False


def _set_lock(descriptor: int, kind: int, span: tuple[int, int]) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, *span, 0))


def _is_locked(descriptor: int, span: tuple[int, int]) -> bool:
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *span, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
