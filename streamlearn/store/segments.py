"""A run of log entries as one checksummed row."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
import polars as pl
import xxhash
from sqlalchemy import Connection, Row, bindparam, delete, func, insert, literal_column, select

from streamlearn.errors import DamagedError, StoreError
from streamlearn.model.arrow import from_arrow, to_arrow
from streamlearn.model.conventions import RULES
from streamlearn.model.events import Events
from streamlearn.numerics import Ints
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.decimals import packed, unpacked
from streamlearn.store.run import Kind, Mark, Run, layout
from streamlearn.store.tables import segments

FORMAT = 2

_BODY_CHECKSUM_LENGTH = 32  # Since format 2, a checksum of the outline follows.

_AFTER = (segments.c.stream_id == bindparam("stream")) & (segments.c.position > bindparam("start"))
_WITHIN = _AFTER & (segments.c.position <= bindparam("stop"))
_TYPED = (
    select(*(column for column in segments.c if column.name != "unread")).where(_WITHIN).order_by(segments.c.position)
)
_UNREAD = select(segments.c.unread).where(_WITHIN).order_by(segments.c.position)
_INSERT = insert(segments)
_COMMITS = select(*segments.c["position", "format", "arrivals"]).where(_AFTER).order_by(segments.c.position).limit(1)
_END = select(func.max(segments.c.position)).where(_AFTER)


class Outline(NamedTuple):
    """What is known of a segment without reading its blobs."""

    position: int
    entries: int
    kind: Kind
    size: int
    first_arrival: int
    last_arrival: int
    times: str  # JSON: the least and greatest value of each time field, in microseconds since 1970
    layout: str  # Equal for segments that can be joined

    @property
    def start(self) -> int:
        return self.position - self.entries


_OUTLINES = select(*segments.c[*Outline._fields, "checksum"]).where(_AFTER).order_by(segments.c.position)
_ALL = _OUTLINES.limit(bindparam("limit"))
_SPECIAL = _OUTLINES.where(segments.c.kind != literal_column("'events'"))  # Spelt out, so that the index serves


@dataclass(frozen=True)
class Blobs:
    """Events ready to be stored, so that no lock is held while they are encoded."""

    typed: bytes
    unread: bytes
    times: str
    decimals: str
    content_hash: bytes

    @classmethod
    def of(cls, events: Events) -> "Blobs":
        times = [column.to_physical() for column in events.typed if column.dtype == pl.Datetime]
        ranges = {column.name: [column.min(), column.max()] for column in times}
        typed, decimals = packed(events.stored())
        blobs = to_arrow(typed), to_arrow(events.unread)
        content_hash = b"".join(map(xxhash.xxh3_64_digest, blobs))
        return cls(*blobs, json.dumps(ranges), json.dumps(decimals), content_hash)

    @property
    def size(self) -> int:
        return len(self.typed) + len(self.unread)


def add(connection: Connection, stream_id: int, run: Run, blobs: Blobs) -> None:
    row: dict[str, Any] = {
        "stream_id": stream_id,
        "position": run.stop,
        "entries": run.events.count,
        "kind": run.kind,
        "format": FORMAT,
        "size": blobs.size,
        "first_arrival": int(run.arrivals[0, 1]),
        "last_arrival": int(run.arrivals[-1, 1]),
        "times": blobs.times,
        "layout": checksum(layout(run))[:16],
        "conventions": json.dumps({"rules": RULES} | run.events.conventions),
        "decimals": blobs.decimals,
        "arrivals": np.column_stack([run.arrivals, run.chains]).astype("<i8").tobytes(),
        "typed": blobs.typed,
        "unread": blobs.unread,
        "unread_checksum": checksum(run.stop, blobs.unread),
    }
    connection.execute(_INSERT, row | {"checksum": _checksum(row)})


def remove(connection: Connection, stream_id: int, start: int, stop: int) -> None:
    connection.execute(delete(segments).where(_WITHIN), {"stream": stream_id, "start": start, "stop": stop})


def outlines(connection: Connection, stream_id: int, start: int, limit: int) -> list[Outline]:
    """Those of the first `limit` segments that reach past position `start`."""
    rows = connection.execute(_ALL, {"stream": stream_id, "start": start, "limit": limit}).all()
    return _checked_outlines(connection, stream_id, rows)


def special_outlines(connection: Connection, stream_id: int, start: int) -> list[Outline]:
    """Those of all segments past position `start` that do not hold events."""
    rows = connection.execute(_SPECIAL, {"stream": stream_id, "start": start}).all()
    return _checked_outlines(connection, stream_id, rows)


def _checked_outlines(connection: Connection, stream_id: int, rows: Sequence[Row[Any]]) -> list[Outline]:
    """A window passes over a segment by its outline alone. Format 1 has no checksum of that."""
    for row in rows:
        stored = row.checksum[_BODY_CHECKSUM_LENGTH:]
        if stored and stored != _outline_checksum(row._mapping):
            raise _damaged(connection, stream_id, row.position - row.entries, row.position, "fails its checksum")
    return [Outline._make(row[:-1]) for row in rows]


def mark_at(connection: Connection, stream_id: int, position: int) -> Mark | None:
    """The log's mark at a position, or None if it does not reach so far."""
    if not position:
        return Mark()
    row = connection.execute(_COMMITS, {"stream": stream_id, "start": position - 1}).mappings().first()
    if row is None:
        return None
    arrivals, chains = _commits(row)
    counts = arrivals[:, 0]
    ends = row["position"] - counts.sum() + counts.cumsum()
    return Mark(position, int(chains[ends.searchsorted(position)]))


def holds(connection: Connection, stream_id: int, mark: Mark) -> bool:
    """Whether the log still holds the entries that it held up to this mark."""
    return mark_at(connection, stream_id, mark.position) == mark


def end(connection: Connection, stream_id: int) -> int:
    """The last position that a segment holds."""
    return connection.scalar(_END, {"stream": stream_id, "start": 0}) or 0


def count(connection: Connection, stream_id: int) -> int:
    return connection.execute(select(func.count()).where(_AFTER), {"stream": stream_id, "start": 0}).scalar_one()


def read(connection: Connection, stream_id: int, start: int, stop: int, fields: Collection[str] | None) -> list[Run]:
    """The segments that end after `start` and by `stop`, with at least these fields; with all if None.

    A damaged one is named, and none of them is handed on.
    """
    damaged = partial(_damaged, connection, stream_id)
    span = {"stream": stream_id, "start": start, "stop": stop}
    rows = [dict(row) for row in connection.execute(_TYPED, span).mappings()]
    runs: list[Run] = []
    for row in rows:
        reached = runs[-1].stop if runs else start
        if row["checksum"] != _checksum(row):
            raise damaged(reached, row["position"], "fails its checksum")
        runs.append(_run(row))
        if runs[-1].start > reached:
            raise damaged(reached, runs[-1].start, "is missing")
    if not runs:
        raise damaged(start, stop, "is missing")
    if fields is not None and all(run.kind != "events" or {*fields} <= {*run.events.typed.columns} for run in runs):
        return runs
    for index, (row, unread) in enumerate(zip(rows, connection.scalars(_UNREAD, span).all(), strict=True)):
        if row["unread_checksum"] != checksum(row["position"], unread):
            raise damaged(runs[index].start, runs[index].stop, "fails its checksum")
        if unread:
            runs[index] = replace(runs[index], events=replace(runs[index].events, unread=from_arrow(unread)))
    return runs


def _damaged(connection: Connection, stream_id: int, first: int, last: int, fault: str) -> DamagedError:
    return DamagedError(
        f"The segment of {catalog.stream(connection, stream_id).name!r} with events {first + 1:,} to {last:,} "
        f"{fault}, so the log is damaged; restore it from a backup or an export."
    )


def _run(row: Mapping[str, Any]) -> Run:
    stop, entries = row["position"], row["entries"]
    conventions = {"rules": 1} | json.loads(row["conventions"])
    if row["kind"] not in get_args(Kind) or row["format"] > FORMAT or conventions["rules"] > RULES:
        raise StoreError(f"The segment up to position {stop:,} was written by a newer streamlearn; upgrade to read it.")
    if conventions["rules"] == RULES:
        del conventions["rules"]
    typed = unpacked(from_arrow(row["typed"]), json.loads(row["decimals"]))
    events = Events.from_stored(entries, typed, pl.DataFrame(), conventions)
    return Run(stop - entries, stop, events, *_commits(row), row["size"], row["kind"])


def _commits(row: Mapping[Any, Any]) -> tuple[Ints, Ints]:
    """A segment's arrivals and chain hashes. In format 1, a commit's time of arrival stands in for its hash."""
    table = np.frombuffer(row["arrivals"], "<i8").reshape(-1, 2 if row["format"] == 1 else 3)
    return table[:, :2], table[:, -1]


def _checksum(row: Mapping[str, Any]) -> str:
    names = "position", "entries", "kind", "format", "first_arrival", "last_arrival", "times", "conventions", "decimals"
    body = checksum([row[name] for name in names], row["arrivals"], row["typed"])
    return body if row["format"] == 1 else body + _outline_checksum(row)


def _outline_checksum(row: Mapping[Any, Any]) -> str:
    return checksum([row[name] for name in Outline._fields])[:16]
