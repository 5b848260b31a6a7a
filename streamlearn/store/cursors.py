"""How far each source has been read."""

from collections.abc import Iterable
from dataclasses import asdict, fields

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import cursor_paths, cursors

_CURSORS = select(*(cursors.c[field.name] for field in fields(Cursor)))
_ADVANCE = update(cursors).filter_by(
    stream_id=bindparam("stream"), name=bindparam("cursor"), version=bindparam("previous")
)
_GENERATIONS = 100


def candidates(connection: Connection, stream_id: int, head: str) -> list[Cursor]:
    """Those with this head, and those too short to have a whole one."""
    query = _CURSORS.where(cursors.c.stream_id == stream_id, (cursors.c.head == head) | (cursors.c.size < HEAD_BYTES))
    return [Cursor(*row) for row in connection.execute(query)]


def all_cursors(connection: Connection, stream_id: int) -> list[Cursor]:
    return [
        Cursor(*row)
        for row in connection.execute(_CURSORS.where(cursors.c.stream_id == stream_id).order_by(cursors.c.path))
    ]


def at_path(connection: Connection, stream_id: int, path: str) -> str | None:
    """The name of the cursor that was last fed from this path."""
    here = (cursor_paths.c.stream_id == stream_id) & (cursor_paths.c.path_hash == checksum(path))
    return connection.scalar(select(cursor_paths.c.cursor).where(here))  # type: ignore[no-any-return]


def lineage(connection: Connection, stream_id: int, path: str) -> list[Cursor]:
    """Those of a path that are still followed, and its last few, newest first."""
    query = _CURSORS.filter_by(stream_id=stream_id, path=path).order_by(
        cursors.c.modified.desc(), cursors.c.size.desc()
    )
    found = [Cursor(*row) for row in connection.execute(query.limit(_GENERATIONS))]
    return [cursor for place, cursor in enumerate(found) if place < 3 or cursor.following]


def followed_paths(connection: Connection, stream_id: int) -> list[str]:
    return list(connection.scalars(select(cursors.c.path).filter_by(stream_id=stream_id, following=True).distinct()))


def advance(connection: Connection, stream_id: int, cursor: Cursor) -> bool:
    """Store a cursor if the stored one is its previous version, and tell whether it was."""
    previous = {"stream": stream_id, "cursor": cursor.name, "previous": cursor.version - 1}
    return connection.execute(_ADVANCE, asdict(cursor) | previous).rowcount == 1


def add(connection: Connection, stream_id: int, cursor: Cursor) -> None:
    connection.execute(insert(cursors), {"stream_id": stream_id, **asdict(cursor)})
    _note_path(connection, stream_id, cursor)


def _note_path(connection: Connection, stream_id: int, cursor: Cursor) -> None:
    place = {"stream_id": stream_id, "path_hash": checksum(cursor.path)}
    connection.execute(delete(cursor_paths).filter_by(**place))
    connection.execute(insert(cursor_paths), {**place, "cursor": cursor.name})


def close(connection: Connection, stream_id: int, starts: Iterable[Cursor]) -> None:
    """End a feed from these: each is now known under the path where it was found, and its --again is over."""
    catalog.stream(connection, stream_id, lock=True)
    for start in starts:
        if connection.execute(
            update(cursors).filter_by(stream_id=stream_id, name=start.name).values(again=False)
        ).rowcount:
            _note_path(connection, stream_id, start)
