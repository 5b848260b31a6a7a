"""A stream's events, one segment a commit."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from streamlearn.batch import Batch
from streamlearn.errors import DamagedError, StoreError
from streamlearn.model.arrow import from_arrow, to_arrow
from streamlearn.model.events import Events
from streamlearn.numerics import Ints
from streamlearn.store import catalog, rejects
from streamlearn.store.checksum import checksum
from streamlearn.store.connection import Store
from streamlearn.store.tables import segments, streams

FORMAT = 1
_SEGMENT_COST = 2**16
_PAGE_BYTES = 2**22
_PAGE_SEGMENTS = 1024

_OURS = segments.c.stream_id == bindparam("stream")
_SIZES = select(segments.c.position, segments.c.size).where(_OURS, segments.c.position > bindparam("start"))
_RANGE = select().where(_OURS, segments.c.position > bindparam("start"), segments.c.position <= bindparam("stop"))
_SIZES, _RANGE = _SIZES.order_by(segments.c.position).limit(bindparam("limit")), _RANGE.order_by(segments.c.position)
_TYPED = _RANGE.add_columns(*(column for column in segments.c if column.name != "unread"))
_UNREAD = _RANGE.add_columns(segments.c.unread)
_ADVANCE = update(streams).where(streams.c.id == bindparam("stream"))


@dataclass(frozen=True)
class Run:
    """The events after position `start`."""

    start: int
    events: Events
    arrivals: Ints  # Rows of (how many events, when they arrived in microseconds since 1970)
    size: int  # The bytes that they take in the log
    segments: int = 1

    @property
    def stop(self) -> int:
        return self.start + self.events.count

    @property
    def cost(self) -> int:
        """What it takes to read and fold them, in bytes of one large segment that would take as long."""
        return self.size + _SEGMENT_COST * self.segments

    def between(self, start: int, stop: int) -> "Run":
        """The part after position `start` and up to `stop`."""
        first, last = max(start - self.start, 0), min(stop - self.start, self.events.count)
        if last - first == self.events.count:
            return self
        counts = np.diff(np.clip(np.cumsum(self.arrivals[:, 0]), first, last), prepend=first)
        arrivals = np.stack([counts, self.arrivals[:, 1]], axis=1)[counts > 0]
        size = self.size * (last - first) // self.events.count
        return Run(self.start + first, self.events.slice(first, last), arrivals, size, self.segments)


@dataclass(frozen=True)
class Encoded:
    """A batch ready to be appended, so that the write lock is not held while it is encoded."""

    batch: Batch
    typed: bytes
    unread: bytes

    @classmethod
    def of(cls, batch: Batch) -> "Encoded":
        return cls(batch, to_arrow(batch.events.typed), to_arrow(batch.events.unread))


def append(connection: Connection, stream_id: int, encoded: Encoded, arrivals: Ints | None = None) -> Run:
    """Add a batch's events and rejects. Positions come from the stream's row, which is locked: there is one order."""
    stream, batch = catalog.stream(connection, stream_id, lock=True), encoded.batch
    count = batch.events.count
    if arrivals is None:
        arrivals = np.array([[count, max(time.time_ns() // 1000, stream.arrival)]])
    run = Run(stream.position, batch.events, arrivals, len(encoded.typed) + len(encoded.unread) if count else 0)
    first, last = int(arrivals[0, 1]), int(arrivals[-1, 1])
    if count:
        row: dict[str, Any] = {
            "stream_id": stream_id,
            "position": run.stop,
            "count": count,
            "kind": "events",
            "format": FORMAT,
            "size": run.size,
            "first_arrival": first,
            "last_arrival": last,
            "arrivals": arrivals.astype("<i8").tobytes(),
            "typed": encoded.typed,
            "unread": encoded.unread,
            "unread_checksum": checksum(run.stop, encoded.unread),
        }
        connection.execute(insert(segments), row | {"checksum": _checksum(row)})
    if batch.rejects:
        rejects.add(connection, stream, batch.rejects, last)
    changes = {
        "position": run.stop,
        "rejected": stream.rejected + len(batch.rejects),
        "size": stream.size + run.size,
        "arrival": last,
        "fields": batch.types | stream.fields if count else stream.fields,
    }
    connection.execute(_ADVANCE, {"stream": stream_id, **changes})
    return run


def read(store: Store, stream_id: int, start: int, stop: int, fields: Collection[str] | None) -> Iterator[Run]:
    """The events after position `start` and up to `stop`, with at least these fields; with all if None.

    Small segments come joined. A damaged one is named, and none of it is handed on.
    """
    limit = 2
    while start < stop:
        with store.read() as connection:
            sizes = connection.execute(_SIZES, {"stream": stream_id, "start": start, "limit": limit}).all()
            taken = max(int(np.cumsum([size for _, size in sizes]).searchsorted(_PAGE_BYTES)), 1)
            ends = [position for position, _ in sizes[:taken]] or [stop]
            last = next((end for end in ends if end >= stop), ends[-1])
            runs = _page(connection, stream_id, start, last, fields)
        limit = min(2 * taken, _PAGE_SEGMENTS)
        for _, group in groupby(runs, key=lambda run: run.events.typed.schema):
            if (run := _joined(list(group))).start < stop:
                yield run.between(start, stop)
        start = last


def _page(connection: Connection, stream_id: int, start: int, stop: int, fields: Collection[str] | None) -> list[Run]:
    span = {"stream": stream_id, "start": start, "stop": stop}
    rows = connection.execute(_TYPED, span).all()
    runs: list[Run] = []
    for row in rows:
        reached = runs[-1].stop if runs else start
        if row.checksum != _checksum(row._mapping):
            raise _damaged(connection, stream_id, reached, row.position, "fails its checksum")
        if row.position - row._mapping["count"] > reached:
            raise _damaged(connection, stream_id, reached, row.position - row._mapping["count"], "is missing")
        runs.append(_run(row))
    if not runs:
        raise _damaged(connection, stream_id, start, stop, "is missing")
    if fields is not None and all({*fields} <= {*run.events.typed.columns} for run in runs):
        return runs
    for index, (row, unread) in enumerate(zip(rows, connection.scalars(_UNREAD, span), strict=True)):
        if row.unread_checksum != checksum(row.position, unread):
            raise _damaged(connection, stream_id, runs[index].start, row.position, "fails its checksum")
        runs[index] = replace(runs[index], events=replace(runs[index].events, unread=from_arrow(unread)))
    return runs


def _run(row: Row[Any]) -> Run:
    if (row.kind, row.format) != ("events", FORMAT):
        raise StoreError(
            f"The segment up to position {row.position:,} was written by a newer streamlearn; upgrade to read it."
        )
    count = row._mapping["count"]
    return Run(
        row.position - count,
        Events(count, from_arrow(row.typed)),
        np.frombuffer(row.arrivals, "<i8").reshape(-1, 2),
        row.size,
    )


def _joined(runs: Sequence[Run]) -> Run:
    events, arrivals = Events.joined([run.events for run in runs]), np.concatenate([run.arrivals for run in runs])
    return Run(runs[0].start, events, arrivals, sum(run.size for run in runs), len(runs))


def _checksum(row: Any) -> str:
    place = [row[name] for name in ("position", "count", "kind", "format", "first_arrival", "last_arrival")]
    return checksum(place, row["arrivals"], row["typed"])


def _damaged(connection: Connection, stream_id: int, start: int, stop: int, fault: str) -> DamagedError:
    return DamagedError(
        f"The segment of {catalog.stream(connection, stream_id).name!r} with events {start + 1:,} to {stop:,} {fault}, "
        "so the log is damaged; restore it from a backup or an export."
    )


def segment_count(connection: Connection, stream_id: int) -> int:
    return connection.execute(select(func.count()).where(_OURS), {"stream": stream_id}).scalar_one()
