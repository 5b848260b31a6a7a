"""The files of a SQLite database, which must never be read as a source or written as an output.

Their bytes are no events, and closing any descriptor of one drops the locks that SQLite holds on it in this process.
"""

import os
from contextlib import suppress
from pathlib import Path

from streamlearn.errors import InputError

SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")

_databases: list[Path] = []


def register(database: Path) -> None:
    """Record that this process has opened the database at this resolved path."""
    _databases.append(database)


def unregister(database: Path) -> None:
    _databases.remove(database)


def is_database_file(path: str | os.PathLike[str]) -> bool:
    """Tell whether a path names one of a database's files, under any name or link. Ask before opening the path."""
    resolved = os.path.realpath(path)
    for own in (f"{database}{suffix}" for database in set(_databases) for suffix in SUFFIXES):
        with suppress(OSError):
            if resolved == own or Path(own).samefile(path):
                return True
    return False


def refuse_database_file(path: str | os.PathLike[str]) -> None:
    """Raise an InputError if a path names one of a database's files. Call this before opening the path."""
    if is_database_file(path):
        raise InputError(f"{os.fspath(path)} is one of the database's own files; name another file.")
