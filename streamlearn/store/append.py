"""Adding to a log. Positions come from the stream's row, which each commit compares and sets: there is one order."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import BigInteger, Connection, bindparam, case, insert, select, update

from streamlearn.batch import Batch
from streamlearn.errors import ConflictError, InputError
from streamlearn.model.conflicts import Conflicts
from streamlearn.model.events import Events
from streamlearn.model.rows import EventRows
from streamlearn.numerics import Ints
from streamlearn.store import conflicts, ids, rejects, replies, segments
from streamlearn.store.catalog import Head, Stream
from streamlearn.store.checksum import chained
from streamlearn.store.connection import Store
from streamlearn.store.prepared import Prepared
from streamlearn.store.run import BACKFILL, TARGET, Mark, Run
from streamlearn.store.segments import Blobs
from streamlearn.store.tables import currencies, streams

_number = partial(bindparam, type_=BigInteger)
_UNCHANGED = (
    (streams.c.position == _number("old_position"))
    & (streams.c.chain == _number("old_chain"))
    & (streams.c.version == _number("old_version"))
)
# If another writer has come first, the position would be NULL, which ends the transaction.
_ADVANCE = Prepared(
    update(streams)
    .where(streams.c.id == bindparam("stream"))
    .values(
        position=case((_UNCHANGED, _number("new_position"))),
        chain=_number("new_chain"),
        arrival=_number("new_arrival"),
        size=streams.c.size + _number("added_bytes"),
        rejected=streams.c.rejected + _number("added_rejects"),
        retracted=streams.c.retracted + _number("added_retractions"),
        backfills=streams.c.backfills + _number("added_backfills"),
    )
)


class Extension(NamedTuple):
    """One more segment for a log: where the log then ends, and the statements that take it there."""

    head: Head
    statements: list[Prepared]
    parameters: dict[str, Any]

    @classmethod
    def of(
        cls, stream_id: int, head: Head, blobs: Blobs, rejected: int = 0, arrivals: Ints | None = None
    ) -> "Extension":
        """Extend a log that ends at `head`.

        The entries arrive now, unless `arrivals` has rows of how many arrived and when.
        """
        entries = blobs.entries
        arrival = max(time.time_ns() // 1000, head.arrival) if arrivals is None else int(arrivals[-1, 1])
        chain = chained(head.chain, arrival, blobs.typed, blobs.unread) if entries else head.chain
        after = Head(head.position + entries, chain, arrival, head.version)
        parameters = {
            "stream": stream_id,
            "old_position": head.position,
            "old_chain": head.chain,
            "old_version": head.version,
            "new_position": after.position,
            "new_chain": chain,
            "new_arrival": arrival,
            "added_bytes": blobs.size if entries else 0,
            "added_rejects": rejected,
            "added_retractions": entries if blobs.kind == "retractions" else 0,
            "added_backfills": entries if blobs.kind == "backfill" else 0,
        }
        if not entries:
            return cls(after, [_ADVANCE], parameters)
        commits = [(entries, arrival, chain)] if arrivals is None else [(*row, chain) for row in arrivals.tolist()]
        parameters.update(segments.row_of(stream_id, after.position, blobs, commits))
        return cls(after, [_ADVANCE, segments.INSERT], parameters)

    def run(self, connection: Connection) -> None:
        for statement in self.statements:
            statement.run(connection, self.parameters)


def append(
    connection: Connection, stream: Stream, batch: Batch, blobs: Blobs, arrivals: Ints | None = None
) -> tuple[Run, Conflicts | None, list[str]]:
    """Add a batch's rejects, and its events but for those whose id has been seen. The caller has locked the stream.

    Return the new entries, the conflicts among the duplicates, and notes.
    """
    events, firsts = batch.events, np.zeros(0, np.int64)
    keep_to_one_currency(connection, stream, batch.reading)
    if stream.id_field and events.count:
        names = _ids_of(stream, stream.id_field, events)
        firsts = ids.claim(connection, stream, names)
        if firsts.any():
            events = events.filter(firsts == 0)
            blobs = Blobs.of(events)
    run = _extend(connection, stream, events, blobs, arrivals, len(batch.rejects))
    arrival = int(run.arrivals[-1, 1])
    notes = rejects.add(connection, stream, batch.rejects, arrival, batch.reading) if batch.rejects else []
    if not firsts.any():
        return run, None, notes
    differences = conflicts.record(connection, stream.id, batch.events, firsts)
    return run, Conflicts.of(differences, names), notes


def keep_to_one_currency(connection: Connection, stream: Stream, reading: Mapping[str, Any]) -> None:
    """Note the currency that a source gives each field, and refuse it if the stream holds another there."""
    given = reading.get("currencies")
    for name, code in list(given.items()) if isinstance(given, dict) else ():
        known = connection.scalar(select(currencies.c.code).filter_by(stream_id=stream.id, field=name))
        if known is None:
            connection.execute(insert(currencies), {"stream_id": stream.id, "field": name, "code": str(code)})
        elif known != code:
            raise InputError(
                f"These amounts of {name} are in {code}, and those of {stream.name!r} are in {known}, so they were "
                "not stored; convert them, or feed them to another stream."
            )


def append_rows(
    connection: Connection, stream: Stream, parts: Sequence[EventRows]
) -> tuple[Head, list[EventRows], list[Conflicts | None]]:
    """Do as `append` does for several parts of rows, as one segment.

    Return where the log then ends, and each part's new rows and conflicts.
    """
    typed, unread = [row for part in parts for row in part.typed], [row for part in parts for row in part.unread]
    rows = EventRows(parts[0].types, typed, unread)
    names, firsts = pl.Series(), np.zeros(len(typed), np.int64)
    if stream.id_field:
        names = _ids_of(stream, stream.id_field, rows.in_columns())
        firsts = ids.claim(connection, stream, names)
    extension = Extension.of(stream.id, stream.head, Blobs.of_rows(rows.only(firsts == 0)))
    extension.run(connection)
    differences = conflicts.record(connection, stream.id, rows.in_columns(), firsts) if firsts.any() else {}
    kept, found, start = [], [], 0
    for part in parts:
        own = slice(start, start + len(part.typed))
        kept.append(part.only(firsts[own] == 0))
        own_differences = {name: differs[own] for name, differs in differences.items()}
        found.append(Conflicts.of(own_differences, names[own]) if differences else None)
        start = own.stop
    return extension.head, kept, found


def try_append_rows(
    store: Store, stream: Stream, head: Head, rows: EventRows, reply: tuple[str, replies.Reply] | None, patient: bool
) -> Head | None:
    """Commit rows, and perhaps the reply to an idempotency key, without reading first. Return where the log then ends.

    If the log no longer ends at `head`, or an id or the key is taken, nothing is stored and the result is None.
    """
    after, statements, parameters = Extension.of(stream.id, head, Blobs.of_rows(rows))
    if stream.id_field:
        names = [row.get(stream.id_field) for row in rows.typed]
        if (claims := ids.claims(stream, names, head.position)) is None:
            return None
        statements.append(ids.ADD)
        parameters.update(claims)
    if reply:
        statements.append(replies.INSERT)
        parameters.update(replies.row_of(stream.id, *reply))
    is_stored = partial(segments.holds, stream_id=stream.id, mark=Mark(after.position, after.chain))
    return after if store.commit(statements, parameters, is_stored, patient) else None


def append_retractions(
    connection: Connection, stream: Stream, targets: Sequence[int], arrivals: Ints | None = None
) -> Run:
    entries = Events(len(targets), pl.DataFrame({TARGET: pl.Series(targets, dtype=pl.Int64)}))
    return _extend(connection, stream, entries, Blobs.of(entries, "retractions"), arrivals)


def append_backfill(
    connection: Connection, stream: Stream, entry: str, times: Mapping[str, object], arrivals: Ints | None = None
) -> Run:
    """Add a backfill's entry.

    `times` has the range of each time field. The caller stores the statistics in the same transaction.
    """
    entries = Events(1, pl.DataFrame({BACKFILL: [entry]}))
    return _extend(
        connection, stream, entries, Blobs.of(entries, "backfill")._replace(times=json.dumps(times)), arrivals
    )


def _ids_of(stream: Stream, field: str, events: Events) -> pl.Series:
    """Return the events' ids. Those that were parsed before the stream had an id field may lack some."""
    names = events.read(field, "text")[0]
    if names.has_nulls():
        raise ConflictError(
            f"{stream.name!r} was given an id field while these events were on their way; send them again."
        )
    return names.alias(field)


def _extend(
    connection: Connection, stream: Stream, entries: Events, blobs: Blobs, arrivals: Ints | None, rejected: int = 0
) -> Run:
    extension = Extension.of(stream.id, stream.head, blobs, rejected, arrivals)
    extension.run(connection)
    position, chain, arrival, _ = extension.head
    if arrivals is None:
        arrivals = np.array([[entries.count, arrival]])
    size = blobs.size if entries.count else 0
    return Run(stream.position, position, entries, arrivals, np.full(len(arrivals), chain), size, blobs.kind)
