"""How far each source has been read."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import cursor_paths, cursors

_CURSORS = select(*(cursors.c[field.name] for field in fields(Cursor)))
_ADVANCE = update(cursors).filter_by(
    stream_id=bindparam("stream"), name=bindparam("cursor"), version=bindparam("previous")
)
_WITH_HEADS = _CURSORS.where(
    cursors.c.stream_id == bindparam("stream"), cursors.c.head.in_(bindparam("heads", expanding=True))
)

# The distinct sizes, with one step along their index for each, however many cursors share them
_SMALLEST = select(func.min(cursors.c.size).label("size")).where(cursors.c.stream_id == bindparam("stream"))
_SIZES = _SMALLEST.cte("sizes", recursive=True)
_SIZES = _SIZES.union_all(
    select(_SMALLEST.where(cursors.c.size > _SIZES.c.size).scalar_subquery()).where(_SIZES.c.size < bindparam("most"))
)
_SIZES_UP_TO = select(_SIZES.c.size).where(_SIZES.c.size <= bindparam("most"))


def candidates(connection: Connection, stream_id: int, start: bytes, head_hash: Callable[[bytes], str]) -> list[Cursor]:
    """Find the cursors whose heads agree with a file's start. That of a short cursor covers only its own size."""
    sizes = connection.scalars(_SIZES_UP_TO, {"stream": stream_id, "most": min(len(start), HEAD_BYTES)})
    return with_heads(connection, stream_id, [head_hash(start[:size]) for size in {*sizes, HEAD_BYTES}])


def with_heads(connection: Connection, stream_id: int, heads: list[str]) -> list[Cursor]:
    return [Cursor(*row) for row in connection.execute(_WITH_HEADS, {"stream": stream_id, "heads": heads})]


def named(connection: Connection, stream_id: int, name: str) -> Cursor | None:
    row = connection.execute(_CURSORS.filter_by(stream_id=stream_id, name=name)).first()
    return Cursor(*row) if row else None


def all_cursors(connection: Connection, stream_id: int, with_marks: bool = False) -> list[Cursor]:
    """List them by path. A follower's marks, such as why a file is stopped, are cursors that have consumed nothing."""
    query = _CURSORS.where(cursors.c.stream_id == stream_id).order_by(cursors.c.path, cursors.c.name)
    return [Cursor(*row) for row in connection.execute(query) if with_marks or row.size]


def at_path(connection: Connection, stream_id: int, path: str) -> str | None:
    """Return the name of the cursor that was last fed from this path."""
    here = (cursor_paths.c.stream_id == stream_id) & (cursor_paths.c.path_hash == checksum(path))
    return connection.scalar(select(cursor_paths.c.cursor).where(here))  # type: ignore[no-any-return]


def advance(connection: Connection, stream_id: int, cursor: Cursor) -> bool:
    """Store a cursor if the stored one is its previous version, and tell whether it was."""
    values = asdict(cursor) | {"stream": stream_id, "cursor": cursor.name, "previous": cursor.version - 1}
    del values["open_entries"]
    return connection.execute(_ADVANCE, values).rowcount == 1


def set_open_entries(connection: Connection, stream_id: int, name: str, entries: dict[str, Any]) -> None:
    connection.execute(update(cursors).filter_by(stream_id=stream_id, name=name).values(open_entries=entries))


def add(connection: Connection, stream_id: int, cursor: Cursor) -> None:
    connection.execute(insert(cursors), {"stream_id": stream_id, **asdict(cursor)})
    if cursor.size:
        _note_path(connection, stream_id, cursor)


def remove(connection: Connection, stream_id: int, name: str) -> None:
    connection.execute(delete(cursors).filter_by(stream_id=stream_id, name=name))
    connection.execute(delete(cursor_paths).filter_by(stream_id=stream_id, cursor=name))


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
