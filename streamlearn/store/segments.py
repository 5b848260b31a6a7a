"""A run of log entries as one checksummed row."""

import json
import struct
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, get_args

import numpy as np
import polars as pl
import xxhash
from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Row, bindparam, delete, func, insert, literal_column, select

from streamlearn.errors import DamagedError, ExpiredError, StoreError
from streamlearn.families.contract import FieldType
from streamlearn.model.arrow import from_arrow, from_parquet, to_arrow, to_parquet
from streamlearn.model.conventions import RULES
from streamlearn.model.events import Events, may_hold
from streamlearn.model.frames import from_records
from streamlearn.model.rows import EventRows
from streamlearn.model.times import EPOCH, MICROSECOND
from streamlearn.model.values import kind_of
from streamlearn.numerics import Ints
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.decimals import packed, unpacked
from streamlearn.store.prepared import Prepared
from streamlearn.store.run import Kind, Mark, Run
from streamlearn.store.tables import segments

FORMAT = 2

_COMPRESSED = "compressed "  # The layout of a compressed segment is this and a hash of its blobs.
_LAST_SEGMENTS = 32
_BODY_CHECKSUM_LENGTH = 32  # Since format 2, a checksum of the outline follows.

_PLAIN_CONVENTIONS = json.dumps({"rules": RULES})
_COMMIT = struct.Struct("<3q")
_CHECKED = itemgetter(
    "position", "entries", "kind", "format", "first_arrival", "last_arrival", "times", "conventions", "decimals"
)

Commit = Sequence[int]  # It holds a count of entries, their arrival in microseconds since 1970, and the chain hash.

_AFTER = (segments.c.stream_id == bindparam("stream")) & (segments.c.position > bindparam("start"))
_WITHIN = _AFTER & (segments.c.position <= bindparam("stop"))
_TYPED_NAMES = [column.name for column in segments.c if column.name != "unread"]
_TYPED = Prepared(select(*segments.c[*_TYPED_NAMES]).where(_WITHIN).order_by(segments.c.position))
_UNREAD = Prepared(select(segments.c.unread).where(_WITHIN).order_by(segments.c.position))
INSERT = Prepared(insert(segments))
_COMMITS = select(*segments.c["position", "format", "layout", "arrivals"]).where(_AFTER)
_COMMITS = _COMMITS.order_by(segments.c.position).limit(1)
_STORED_BYTES = select(func.sum(func.length(segments.c.typed) + func.length(segments.c.unread))).where(_WITHIN)
_END = select(func.max(segments.c.position)).where(_AFTER)


class Outline(NamedTuple):
    """An outline is what is known of a segment without reading its blobs."""

    position: int
    entries: int
    kind: Kind
    size: int  # The bytes of its blobs before any compression
    first_arrival: int
    last_arrival: int
    times: str  # JSON: the least and greatest value of each time field, in microseconds since 1970
    layout: str  # Equal for segments that can be joined

    @property
    def start(self) -> int:
        return self.position - self.entries

    @property
    def is_compressed(self) -> bool:
        return self.layout.startswith(_COMPRESSED)


_OUTLINED = itemgetter(*Outline._fields)
_OUTLINES = select(*segments.c[*Outline._fields, "checksum"]).where(_AFTER).order_by(segments.c.position)
_ALL = _OUTLINES.limit(bindparam("limit"))
_SPECIAL = _OUTLINES.where(segments.c.kind != literal_column("'events'"))  # Spelt out, so that the index serves
_EXPIRED = _END.where(segments.c.kind != literal_column("'events'"), segments.c.kind == "expired")


class Blobs(NamedTuple):
    """The entries of one segment, encoded before any lock is taken."""

    kind: Kind
    entries: int
    layout: str
    conventions: str
    times: str
    decimals: str
    typed: bytes
    unread: bytes
    saved: int = 0  # The bytes that compression has saved

    @classmethod
    def of(cls, events: Events, kind: Kind = "events", compressed: bool = False) -> "Blobs":
        """Encode columns as Arrow, which is quick, or else as Parquet, which is small."""
        times = [column.to_physical() for column in events.typed if column.dtype == pl.Datetime]
        ranges = json.dumps({column.name: [column.min(), column.max()] for column in times})
        types = tuple((column.name, kind_of(column.dtype)) for column in events.typed)
        conventions = json.dumps({"rules": RULES} | events.conventions)
        typed, decimals = packed(events.stored())
        encode = to_parquet if compressed else to_arrow
        blobs, layout, saved = (encode(typed), encode(events.unread)), _layout(kind, types, conventions), 0
        if compressed:
            layout = _COMPRESSED + checksum(None, *blobs)[:16]
            saved = int(typed.estimated_size() + events.unread.estimated_size()) - sum(map(len, blobs))
        return cls(kind, events.count, layout, conventions, ranges, json.dumps(decimals), *blobs, max(saved, 0))

    @classmethod
    def of_rows(cls, rows: EventRows) -> "Blobs":
        """Encode a few events as JSON, which takes a hundredth of the time. Merging turns them into Arrow."""
        ranges = "{}"
        if "time" in rows.types.values():
            ranges = json.dumps({name: _range(rows, name) for name, kind in rows.types.items() if kind == "time"})
        layout = _layout("events", tuple(rows.types.items()), _PLAIN_CONVENTIONS)
        typed = to_json({"types": rows.types, "rows": rows.typed})
        unread = to_json(rows.unread) if any(rows.unread) else b""
        return cls("events", len(rows.typed), layout, _PLAIN_CONVENTIONS, ranges, "{}", typed, unread)

    @property
    def size(self) -> int:
        return len(self.typed) + len(self.unread)


@lru_cache(256)
def _layout(kind: Kind, types: tuple[tuple[str, FieldType], ...], conventions: str) -> str:
    stored = [(name, "number" if field_type == "flag" else field_type) for name, field_type in types]
    return checksum((kind, stored, conventions))[:16]


def _range(rows: EventRows, name: str) -> list[int | None]:
    times = [(row[name] - EPOCH) // MICROSECOND for row in rows.typed if row[name] is not None]
    return [min(times, default=None), max(times, default=None)]


def row_of(stream_id: int, stop: int, blobs: Blobs, commits: Sequence[Commit]) -> dict[str, Any]:
    """Return the parameters of INSERT for a segment that ends at position `stop`."""
    arrivals = b"".join([_COMMIT.pack(*commit) for commit in commits])
    row = {
        "stream_id": stream_id,
        "position": stop,
        "entries": blobs.entries,
        "kind": blobs.kind,
        "format": FORMAT,
        "size": blobs.size + blobs.saved,
        "first_arrival": commits[0][1],
        "last_arrival": commits[-1][1],
        "times": blobs.times,
        "layout": blobs.layout,
        "conventions": blobs.conventions,
        "decimals": blobs.decimals,
        "arrivals": _deflated(arrivals) if blobs.layout.startswith(_COMPRESSED) else arrivals,
        "typed": blobs.typed,
        "unread": blobs.unread,
        "unread_checksum": checksum(stop, blobs.unread),
    }
    row["checksum"] = _checksum(row)
    return row


def row_of_run(stream_id: int, run: Run, blobs: Blobs) -> dict[str, Any]:
    """Do as `row_of` for a run whose entries the log has held before, in other segments."""
    return row_of(stream_id, run.stop, blobs, np.column_stack([run.arrivals, run.chains]).tolist())


def row_of_expired(stream_id: int, end: Mark, arrival: int) -> dict[str, Any]:
    """Do as `row_of` for the empty segment that stands for all entries up to a mark, once they have expired."""
    blobs = Blobs.of(Events(end.position, pl.DataFrame()), "expired")
    return row_of(stream_id, end.position, blobs, [(end.position, arrival, end.chain)])


def exchange(connection: Connection, stream_id: int, start: int, stop: int, rows: Sequence[Mapping[str, Any]]) -> None:
    """Put these rows in the place of the segments that end after `start` and by `stop`."""
    stream = catalog.stream(connection, stream_id, lock=True)
    span = {"stream": stream_id, "start": start, "stop": stop}
    freed = int(connection.scalar(_STORED_BYTES, span) or 0)
    connection.execute(delete(segments).where(_WITHIN), span)
    for row in rows:
        INSERT.run(connection, row)
    added = sum(len(row["typed"]) + len(row["unread"]) for row in rows)
    catalog.change(connection, stream_id, size=stream.size + added - freed)


def expired(connection: Connection, stream_id: int) -> int:
    """Return the position up to which the log has expired."""
    return connection.scalar(_EXPIRED, {"stream": stream_id, "start": 0}) or 0


def arrived_before(connection: Connection, stream_id: int, time: int) -> int:
    """Return the position of the last entry that arrived before a time, in microseconds since 1970."""
    query = _COMMITS.where(segments.c.last_arrival >= time)
    row = connection.execute(query, {"stream": stream_id, "start": expired(connection, stream_id)}).mappings().first()
    if row is None:
        return end(connection, stream_id)
    counts, arrivals = _commits(row)[0].T
    return int(row["position"] - counts[arrivals >= time].sum())


def last_of_format_1(connection: Connection, stream_id: int) -> int:
    """Return where the last segment of format 1 ends. Its blobs may hold texts of rejected or neighbouring records."""
    return connection.scalar(_END.where(segments.c.format == 1), {"stream": stream_id, "start": 0}) or 0


def outlines(connection: Connection, stream_id: int, start: int, limit: int) -> list[Outline]:
    """Return the outlines of the first `limit` segments that reach past position `start`."""
    rows = connection.execute(_ALL, {"stream": stream_id, "start": start, "limit": limit}).all()
    return _checked_outlines(connection, stream_id, rows)


def special_outlines(connection: Connection, stream_id: int, start: int) -> list[Outline]:
    """Return the outlines of all segments past position `start` that do not hold events."""
    rows = connection.execute(_SPECIAL, {"stream": stream_id, "start": start}).all()
    return _checked_outlines(connection, stream_id, rows)


def _checked_outlines(connection: Connection, stream_id: int, rows: Sequence[Row[Any]]) -> list[Outline]:
    """Verify some outlines. A window passes over a segment by its outline alone. Format 1 has no checksum of that."""
    found = [Outline._make(row[:-1]) for row in rows]
    for outline, row in zip(found, rows, strict=True):
        stored = row[-1][_BODY_CHECKSUM_LENGTH:]
        if stored and stored != _outline_checksum(outline):
            raise _damaged(connection, stream_id, outline.start, outline.position, "fails its checksum")
    return found


def last_times(connection: Connection, stream_id: int, position: int) -> list[int]:
    """Return the greatest value of each time field in the last segment up to a position that has any."""
    query = select(segments.c.times).where(_WITHIN).order_by(segments.c.position.desc()).limit(_LAST_SEGMENTS)
    for times in connection.scalars(query, {"stream": stream_id, "start": 0, "stop": position}).all():
        if greatest := [ends[1] for ends in json.loads(times).values() if ends[1] is not None]:
            return greatest
    return []


def mark_at(connection: Connection, stream_id: int, position: int) -> Mark | None:
    """Return the log's mark at a position, or None if it does not reach so far."""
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
    """Tell whether the log still holds the entries that it held up to this mark."""
    return mark_at(connection, stream_id, mark.position) == mark


def end(connection: Connection, stream_id: int) -> int:
    """Return the last position that a segment holds."""
    return connection.scalar(_END, {"stream": stream_id, "start": 0}) or 0


def count(connection: Connection, stream_id: int, start: int, stop: int) -> int:
    """Count the segments that end after `start` and by `stop`."""
    span = {"stream": stream_id, "start": start, "stop": stop}
    return connection.execute(select(func.count()).where(_WITHIN), span).scalar_one()


def read(connection: Connection, stream_id: int, start: int, stop: int, fields: Collection[str] | None) -> list[Run]:
    """Read the segments that end after `start` and by `stop`, with at least these fields; with all if None.

    A damaged one is named, and none of them is handed on.
    """
    span = {"stream": stream_id, "start": start, "stop": stop}
    rows = [dict(zip(_TYPED_NAMES, row, strict=True)) for row in _TYPED.run(connection, span).fetchall()]
    reached = start
    for row in rows:
        if row["checksum"] != _checksum(row):
            raise _damaged(connection, stream_id, reached, row["position"], "fails its checksum")
        if row["position"] - row["entries"] > reached:
            raise _damaged(connection, stream_id, reached, row["position"] - row["entries"], "is missing")
        if row["kind"] == "expired":
            raise expired_meanwhile()
        reached = row["position"]
    if not rows:
        raise _damaged(connection, stream_id, start, stop, "is missing")

    groups = [list(group) for _, group in groupby(rows, key=_decoded_with)]
    runs = [_run(group) for group in groups]
    if fields is not None and all(run.kind != "events" or {*fields} <= {*run.events.typed.columns} for run in runs):
        return runs
    for row, (unread,) in zip(rows, _UNREAD.run(connection, span).fetchall(), strict=True):
        if row["unread_checksum"] != checksum(row["position"], unread):
            first = row["position"] - row["entries"]
            raise _damaged(connection, stream_id, first, row["position"], "fails its checksum")
        row["unread"] = unread
    wanted = None if fields is None else may_hold(fields)
    return [
        replace(run, events=replace(run.events, unread=_unread(group, wanted)))
        for run, group in zip(runs, groups, strict=True)
    ]


def _damaged(connection: Connection, stream_id: int, first: int, last: int, fault: str) -> Exception:
    if fault == "is missing" and first < expired(connection, stream_id):
        return expired_meanwhile()
    return DamagedError(
        f"The segment of {catalog.stream(connection, stream_id).name!r} with events {first + 1:,} to {last:,} "
        f"{fault}, so the log is damaged; restore it from a backup or an export."
    )


def expired_meanwhile() -> ExpiredError:
    return ExpiredError("Some events expired while they were being read; try again.")


def _is_json(row: Mapping[Any, Any]) -> bool:
    return bool(row["typed"].startswith(b"{"))


def _decoded_with(row: Mapping[str, Any]) -> object:
    """Return what is equal for segments that are decoded together.

    Neighbours in JSON become columns together, since that costs as much for one event as for hundreds.
    """
    return row["layout"] if _is_json(row) else row["position"]


def _run(rows: Sequence[Mapping[str, Any]]) -> Run:
    first, stop = rows[0], rows[-1]["position"]
    start = first["position"] - first["entries"]
    conventions = {"rules": 1} | json.loads(first["conventions"])
    if first["kind"] not in get_args(Kind) or first["format"] > FORMAT or conventions["rules"] > RULES:
        raise StoreError(f"The segment up to position {stop:,} was written by a newer streamlearn; upgrade to read it.")
    if conventions["rules"] == RULES:
        del conventions["rules"]
    typed = _typed_rows(rows) if _is_json(first) else unpacked(_frame(first, "typed"), json.loads(first["decimals"]))
    events = Events.from_stored(stop - start, typed, pl.DataFrame(), conventions)
    commits = _commits({**first, "arrivals": b"".join([row["arrivals"] for row in rows])})
    return Run(start, stop, events, *commits, sum(row["size"] for row in rows), first["kind"])


def _frame(row: Mapping[str, Any], blob: str, wanted: Callable[[str], bool] | None = None) -> pl.DataFrame:
    decode = from_parquet if row["layout"].startswith(_COMPRESSED) else from_arrow
    return decode(row[blob], wanted)


def _typed_rows(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    decoded = [from_json(row["typed"]) for row in rows]
    types, events = decoded[0]["types"], [event for segment in decoded for event in segment["rows"]]
    for name in [name for name, kind in types.items() if kind == "time"]:
        for event in events:
            event[name] = event[name] and datetime.fromisoformat(event[name])
    return EventRows(types, events, []).in_columns().typed


def _unread(rows: Sequence[Mapping[str, Any]], wanted: Callable[[str], bool] | None) -> pl.DataFrame:
    if not _is_json(rows[0]):
        return _frame(rows[0], "unread", wanted)
    events = [event for row in rows for event in (from_json(row["unread"]) if row["unread"] else [{}] * row["entries"])]
    return from_records(events, ()) if any(events) else pl.DataFrame()


def _commits(row: Mapping[Any, Any]) -> tuple[Ints, Ints]:
    """Return arrivals and chain hashes. In format 1, a commit's time of arrival stands in for its hash."""
    data = _inflated(row["arrivals"]) if row["layout"].startswith(_COMPRESSED) else row["arrivals"]
    table = np.frombuffer(data, "<i8").reshape(-1, 2 if row["format"] == 1 else 3)
    return table[:, :2], table[:, -1]


def _deflated(commits: bytes) -> bytes:
    """Compress a table of commits column by column of its bytes, since only the lowest bytes of a time change."""
    return zlib.compress(np.frombuffer(commits, np.uint8).reshape(-1, _COMMIT.size).T.tobytes(), 1)


def _inflated(data: bytes) -> bytes:
    return np.frombuffer(zlib.decompress(data), np.uint8).reshape(_COMMIT.size, -1).T.tobytes()


def _checksum(row: Mapping[str, Any]) -> str:
    body = checksum(list(_CHECKED(row)), row["arrivals"], row["typed"])
    return body if row["format"] == 1 else body + _outline_checksum(_OUTLINED(row))


def _outline_checksum(outline: Sequence[object]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(tuple(outline)).encode())
