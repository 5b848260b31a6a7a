"""The names in a database, for a shell to complete: read without SQLAlchemy's import, a lock or a new file."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

Kind = Literal["models", "streams"]

_PATIENCE_SECONDS = 2  # The least that libpq will wait


def names(location: str, kind: Kind) -> list[str]:
    """Return the sorted names of the models or streams. The drivers' errors pass as they are."""
    if url := re.fullmatch(r"postgres(?:ql)?(?:\+\w+)?(://.*)", location):
        rows = _from_postgresql(f"postgresql{url[1]}", kind)
    else:
        rows = _from_sqlite(Path(location.removeprefix("sqlite:///")).expanduser().resolve(), kind)
    return sorted(name for (name,) in rows if re.match(r"\w", name))  # A stream being rebuilt has a hidden name.


def _from_sqlite(path: Path, kind: Kind) -> list[tuple[str]]:
    """Read names without making a file.

    Even a reader would leave a WAL's files behind. Where there are none, the database's own file holds all.
    """
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "mode=ro&immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=_PATIENCE_SECONDS)) as connection:
        return connection.execute(f"SELECT name FROM {kind}").fetchall()


def _from_postgresql(url: str, kind: Kind) -> list[tuple[str]]:
    import psycopg

    with psycopg.connect(url, connect_timeout=_PATIENCE_SECONDS, client_encoding="utf8") as connection:
        connection.execute(f"SET LOCAL statement_timeout = {_PATIENCE_SECONDS * 1000}")
        return connection.execute(f"SELECT name FROM streamlearn.{kind}").fetchall()
