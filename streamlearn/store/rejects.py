"""The records that were refused, kept as they were written. Beyond a stream's limits, the oldest are dropped."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, LargeBinary, Row, delete, func, insert, select, update

from streamlearn.batch import Reject
from streamlearn.limits import settings
from streamlearn.store import catalog
from streamlearn.store.catalog import Stream
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import reject_counts, reject_readings, rejects

KeptReject = Row[Any]

_PAGE_ROWS, _PAGE_BYTES = 10_000, 2**24
_SIZE = func.length(rejects.c.record)
_LEFT_AFTER_DROPPING = 0.9  # Of each limit, so that few commits need to drop any


class _Counts(NamedTuple):
    """What a stream keeps of its rejects."""

    kept: int = 0
    peak: int = 0  # What `kept` was after the last addition
    size: int = 0  # The bytes of their records
    dropped: int = 0


def add(
    connection: Connection,
    stream: Stream,
    refused: Sequence[Reject],
    arrival: int,
    reading: Mapping[str, Any] | None = None,
) -> list[str]:
    """Keep some rejects, with how their source was read, and return a note if that has cost older ones.

    `stream` is locked, and stands as it did before the batch.
    """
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
    limits, before = settings(), _counts(connection, stream.id)
    kept, size = before.kept + len(refused), before.size + sum(len(reject.record) for reject in refused)
    _set_counts(connection, stream.id, counts := _Counts(kept, kept, size, before.dropped))
    # A retry puts back at most what it took. Whatever its limits, it must not drop those that it has yet to try.
    if kept <= before.peak or (kept <= limits.max_rejects and size <= limits.max_reject_bytes):
        return []
    _drop_oldest(connection, stream.id, counts, limits.max_rejects, limits.max_reject_bytes)
    return [
        f"The oldest rejects of {stream.name!r} were dropped, so 'rejects --retry' cannot recover them: a stream keeps "
        f"{limits.max_rejects:,} at most, of {limits.max_reject_bytes:,} bytes in all. STREAMLEARN_MAX_REJECTS and "
        "STREAMLEARN_MAX_REJECT_BYTES raise these limits."
    ]


def _drop_oldest(connection: Connection, stream_id: int, counts: _Counts, most: int, most_bytes: int) -> None:
    """Drop the oldest rejects until the rest are well within both limits."""
    kept, size, last = counts.kept, counts.size, 0
    oldest = select(rejects.c.number, _SIZE).where(rejects.c.stream_id == stream_id).order_by(rejects.c.number)
    with connection.execute(oldest) as rows:
        for number, record_bytes in rows:
            if kept <= most * _LEFT_AFTER_DROPPING and size <= most_bytes * _LEFT_AFTER_DROPPING:
                break
            kept, size, last = kept - 1, size - record_bytes, number
    _drop(connection, stream_id, rejects.c.number <= last)


def drop_before(connection: Connection, stream_id: int, arrival: int) -> None:
    """Drop the rejects that had arrived by this time. The stream's total still includes them."""
    _drop(connection, stream_id, rejects.c.arrival <= arrival)


def _drop(connection: Connection, stream_id: int, chosen: ColumnElement[bool]) -> None:
    if count := _delete(connection, stream_id, chosen):
        counts = _counts(connection, stream_id)
        _set_counts(connection, stream_id, counts._replace(peak=counts.kept, dropped=counts.dropped + count))
        used = select(rejects.c.reading).where(rejects.c.stream_id == stream_id, rejects.c.reading.is_not(None))
        readings = delete(reject_readings).filter_by(stream_id=stream_id)
        connection.execute(readings.where(reject_readings.c.hash.not_in(used.distinct())))


def remove(connection: Connection, stream_id: int, numbers: Sequence[int]) -> None:
    """Remove the rejects with these numbers, also from the stream's total."""
    groups = (numbers[start : start + _PAGE_ROWS] for start in range(0, len(numbers), _PAGE_ROWS))
    count = sum(_delete(connection, stream_id, rejects.c.number.in_(group)) for group in groups)
    catalog.change(connection, stream_id, rejected=catalog.stream(connection, stream_id).rejected - count)


def _delete(connection: Connection, stream_id: int, chosen: ColumnElement[bool]) -> int:
    """Delete some rejects, and return how many there were."""
    chosen = (rejects.c.stream_id == stream_id) & chosen
    count, size = connection.execute(select(func.count(), func.sum(_SIZE)).where(chosen)).one()
    if count:
        connection.execute(delete(rejects).where(chosen))
        counts = _counts(connection, stream_id)
        _set_counts(connection, stream_id, counts._replace(kept=counts.kept - count, size=counts.size - size))
    return int(count)


def _counts(connection: Connection, stream_id: int) -> _Counts:
    query = select(*reject_counts.c[*_Counts._fields]).filter_by(stream_id=stream_id)
    return _Counts(*connection.execute(query).first() or ())


def _set_counts(connection: Connection, stream_id: int, counts: _Counts) -> None:
    if not connection.execute(update(reject_counts).filter_by(stream_id=stream_id), counts._asdict()).rowcount:
        connection.execute(insert(reject_counts), {"stream_id": stream_id, **counts._asdict()})


def dropped(connection: Connection, stream: Stream) -> int:
    """Count the rejects that were dropped for the limits, or expired. The stream's total still includes them."""
    return _counts(connection, stream.id).dropped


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
    query = select(_SIZE.label("size")).filter_by(stream_id=stream.id)
    sizes = query.order_by(rejects.c.number.desc()).limit(min(limit, stream.rejected)).subquery()
    return int(connection.scalar(select(func.sum(sizes.c.size))) or 0)


def page(connection: Connection, stream: Stream, after: int, last: int) -> Sequence[KeptReject]:
    """Return the first few rejects whose numbers lie after `after` and up to `last`."""
    within = (rejects.c.stream_id == stream.id) & rejects.c.number.between(after + 1, last)
    sizes = select(rejects.c.number, _SIZE).where(within).order_by(rejects.c.number)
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
    remove(connection, stream_id, [row.number for row in rows])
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
    own = (rejects.c.position == position - 1) & (rejects.c.arrival == arrival) & rejects.c.reading.is_(None)
    _delete(connection, stream_id, own)
    kept = _counts(connection, stream_id).kept
    catalog.change(connection, stream_id, rejected=max(catalog.stream(connection, stream_id).rejected - count, kept))
