"""How far each source has been read."""

from collections.abc import Collection
from dataclasses import asdict, fields

from sqlalchemy import Connection, delete, insert, select, update

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import ConflictError
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import cursor_paths, cursors

_CURSORS = select(*(cursors.c[field.name] for field in fields(Cursor)))


class CursorMoved(ConflictError):
    """Another process has read on in the same source."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(f"Another process is feeding {cursor.path}.")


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


def advance(connection: Connection, stream_id: int, cursor: Cursor, rivals: Collection[str] | None = None) -> None:
    """Compare and set; the stream must be locked.

    A source's first cursor is refused if one that could be for the same content has appeared besides the `rivals` that
    its feeder had already ruled out.
    """
    if cursor.version == 1:
        if rivals is not None:
            found = candidates(connection, stream_id, cursor.head)
            if any(
                other.name not in rivals and (other.head == cursor.head or other.path == cursor.path) for other in found
            ):
                raise CursorMoved(cursor)
        add(connection, stream_id, cursor)
        return
    ours = (
        (cursors.c.stream_id == stream_id) & (cursors.c.name == cursor.name) & (cursors.c.version == cursor.version - 1)
    )
    if connection.execute(update(cursors).where(ours), asdict(cursor)).rowcount != 1:
        raise CursorMoved(cursor)


def add(connection: Connection, stream_id: int, cursor: Cursor) -> None:
    connection.execute(insert(cursors), {"stream_id": stream_id, **asdict(cursor)})
    note_path(connection, stream_id, cursor)


def note_path(connection: Connection, stream_id: int, cursor: Cursor) -> None:
    place = {"stream_id": stream_id, "path_hash": checksum(cursor.path)}
    connection.execute(delete(cursor_paths).filter_by(**place))
    connection.execute(insert(cursor_paths), {**place, "cursor": cursor.name})


def end_again(connection: Connection, stream_id: int, names: Collection[str]) -> None:
    for name in names:
        connection.execute(update(cursors).filter_by(stream_id=stream_id, name=name).values(again=False))
