"""The records that were refused, kept as they were written."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select

from streamlearn.batch import Reject
from streamlearn.store.catalog import Stream
from streamlearn.store.tables import rejects


def add(connection: Connection, stream: Stream, refused: Sequence[Reject], arrival: int) -> None:
    """`stream` is locked, and stands as it did before the batch."""
    shared = {"stream_id": stream.id, "position": stream.position, "arrival": arrival}
    numbered = enumerate(refused, start=stream.rejected + 1)
    connection.execute(
        insert(rejects), [{**shared, "number": number, **reject._asdict()} for number, reject in numbered]
    )


def newest(connection: Connection, stream: Stream, limit: int) -> Sequence[Row[Any]]:
    """The last `limit` that were kept, oldest first. A backfill leaves a gap in the numbers for those that were not."""
    query = select(rejects).filter_by(stream_id=stream.id).order_by(rejects.c.number.desc())
    return connection.execute(query.limit(min(limit, stream.rejected))).all()[::-1]


def reasons(connection: Connection, stream: Stream) -> dict[str, int]:
    count = func.count()
    query = select(rejects.c.reason, count).filter_by(stream_id=stream.id).group_by(rejects.c.reason)
    return dict(connection.execute(query.order_by(count.desc(), rejects.c.reason)).all())
