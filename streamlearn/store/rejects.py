"""The records that were refused, kept as they were written."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, LargeBinary, Row, delete, func, insert, select

from streamlearn.batch import Reject
from streamlearn.store import catalog
from streamlearn.store.catalog import Stream
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import reject_readings, rejects

KeptReject = Row[Any]

_PAGE_ROWS, _PAGE_BYTES = 10_000, 2**24


def add(
    connection: Connection,
    stream: Stream,
    refused: Sequence[Reject],
    arrival: int,
    reading: Mapping[str, Any] | None = None,
) -> None:
    """Keep some rejects, with how their source was read. `stream` is locked, and stands as it did before the batch."""
    shared = {
        "stream_id": stream.id,
        "position": stream.position,
        "arrival": arrival,
        "reading": None if reading is None else _add_reading(connection, stream, reading),
    }
    numbered = enumerate(refused, start=last_number(connection, stream) + 1)
    connection.execute(
        insert(rejects), [{**shared, "number": number, **reject._asdict()} for number, reject in numbered]
    )


def _add_reading(connection: Connection, stream: Stream, reading: Mapping[str, Any]) -> str:
    name = checksum(json.dumps(reading, sort_keys=True))
    if reading_named(connection, stream, name) is None:
        connection.execute(insert(reject_readings), {"stream_id": stream.id, "hash": name, "reading": reading})
    return name


def reading_named(connection: Connection, stream: Stream, name: str) -> dict[str, Any] | None:
    query = select(reject_readings.c.reading).filter_by(stream_id=stream.id, hash=name)
    reading: dict[str, Any] | None = connection.scalar(query)
    return reading


def last_number(connection: Connection, stream: Stream) -> int:
    return connection.scalar(select(func.max(rejects.c.number)).filter_by(stream_id=stream.id)) or 0


def newest(connection: Connection, stream: Stream, limit: int, most_bytes: int | None = None) -> Sequence[KeptReject]:
    """Return the last `limit` rejects that were kept, oldest first, each whole or else cut to so many bytes."""
    record = func.substr(rejects.c.record, 1, most_bytes, type_=LargeBinary) if most_bytes else rejects.c.record
    others = (column for column in rejects.c if column.name != "record")
    query = select(*others, record.label("record")).filter_by(stream_id=stream.id).order_by(rejects.c.number.desc())
    rows: Sequence[Any] = connection.execute(query.limit(min(limit, stream.rejected))).all()
    return rows[::-1]


def newest_bytes(connection: Connection, stream: Stream, limit: int) -> int:
    """Return the total size of the records that `newest` would load."""
    query = select(func.length(rejects.c.record).label("size")).filter_by(stream_id=stream.id)
    sizes = query.order_by(rejects.c.number.desc()).limit(min(limit, stream.rejected)).subquery()
    return int(connection.scalar(select(func.sum(sizes.c.size))) or 0)


def page(connection: Connection, stream: Stream, after: int, last: int) -> Sequence[KeptReject]:
    """Return the first few rejects whose numbers lie after `after` and up to `last`."""
    within = (rejects.c.stream_id == stream.id) & rejects.c.number.between(after + 1, last)
    sizes = select(rejects.c.number, func.length(rejects.c.record)).where(within).order_by(rejects.c.number)
    stop, total = after, 0
    for number, size in connection.execute(sizes.limit(_PAGE_ROWS)).all():
        stop, total = number, total + size
        if total > _PAGE_BYTES:
            break
    return connection.execute(select(rejects).where(within, rejects.c.number <= stop).order_by(rejects.c.number)).all()


def take(rows: Sequence[KeptReject], connection: Connection, stream_id: int) -> bool:
    """Remove these neighbouring rejects if they are all still there, and tell whether they were."""
    within = (rejects.c.stream_id == stream_id) & rejects.c.number.between(rows[0].number, rows[-1].number)
    if connection.execute(select(rejects).where(within).order_by(rejects.c.number)).all() != list(rows):
        return False
    connection.execute(delete(rejects).where(within))
    catalog.change(connection, stream_id, rejected=catalog.stream(connection, stream_id).rejected - len(rows))
    return True


def fingerprint(source: str, record: bytes) -> str:
    return checksum((source, record.hex()))


def remove_last(connection: Connection, stream_id: int, line: int, wanted: str) -> None:
    """Remove the newest reject with this line and fingerprint, if there is one. A retry may have renumbered it."""
    query = select(rejects).filter_by(stream_id=stream_id, line=line).order_by(rejects.c.number.desc())
    found = [row for row in connection.execute(query) if fingerprint(row.source, row.record) == wanted]
    if found:
        take(found[:1], connection, stream_id)


def reasons(connection: Connection, stream: Stream) -> dict[str, int]:
    count = func.count()
    query = select(rejects.c.reason, count).filter_by(stream_id=stream.id).group_by(rejects.c.reason)
    return dict(connection.execute(query.order_by(count.desc(), rejects.c.reason)).all())


def remove_backfilled(connection: Connection, stream_id: int, position: int, arrival: int, count: int) -> None:
    """Remove the rejects of the backfill at a position. It counted so many, of which a retry may have taken some."""
    own = {"stream_id": stream_id, "position": position - 1, "arrival": arrival, "reading": None}
    connection.execute(delete(rejects).filter_by(**own))
    kept = connection.scalar(select(func.count()).where(rejects.c.stream_id == stream_id)) or 0
    catalog.change(connection, stream_id, rejected=max(catalog.stream(connection, stream_id).rejected - count, kept))
