"""The files of a SQLite database, which must never be read as a source or written as an output.

Their bytes are no events, and closing any descriptor of one drops the locks that SQLite holds on it in this process.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from streamlearn.errors import InputError

SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")

# These are the first bytes of a database, of its WAL in either byte order, and of the WAL's index.
_SIGNATURES = (b"SQLite format 3\0", b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", (3007000).to_bytes(4, sys.byteorder))

_databases: WeakKeyDictionary[object, Path] = WeakKeyDictionary()


def register(owner: object, database: Path) -> None:
    """Record that this process has the database at this resolved path open, for as long as `owner` lives."""
    _databases[owner] = database


def unregister(owner: object) -> None:
    _databases.pop(owner, None)


def is_database_file(path: str | os.PathLike[str]) -> bool:
    """Tell whether a path names one of an open database's files, under any name or link. Ask before opening it."""
    resolved = os.path.realpath(path)
    return _is_open_here(resolved) or _is_open_elsewhere(resolved)


def refuse_database_file(path: str | os.PathLike[str], name: str | None = None) -> None:
    """Raise an InputError if a path names one of an open database's files. `name` is what to call the path."""
    if is_database_file(path):
        raise InputError(f"{name or os.fspath(path)} is the database itself, or one of its files; name another file.")


def _is_open_here(path: str) -> bool:
    databases = {_databases.get(owner) for owner in (reference() for reference in _databases.keyrefs()) if owner}
    own = {f"{database}{suffix}" for database in databases if database for suffix in SUFFIXES}
    if path in own:
        return True
    found = identity(path)
    return found is not None and found in map(identity, own)


def _is_open_elsewhere(path: str) -> bool:
    """Tell whether another process, such as the daemon that this one is a client of, has the file as its database.

    The file is none of this process's own, so a look at its first bytes drops no lock of ours.
    """
    if any(identity(f"{path.removesuffix(suffix)}-shm") for suffix in SUFFIXES if path.endswith(suffix)):
        return True
    file = Path(path)
    with suppress(OSError):
        if file.is_file() and file.stat().st_nlink > 1:  # A hard link's name tells nothing of the file's other names.
            with file.open("rb") as opened:
                return opened.read(16).startswith(_SIGNATURES)
    return False


def identity(file: str | int) -> tuple[int, int] | None:
    """Return the device and inode of a path or descriptor, or None if there is no such file."""
    try:
        status = os.stat(file)  # noqa: PTH116  # Each transaction asks, and Path would take several times as long.
    except OSError:
        return None
    return status.st_dev, status.st_ino
