"""The ids that a stream has taken, each as a keyed hash with the position of its event.

Small commits add rows to `event_ids`. Now and then those move into the sorted runs, where large commits write at once.
Whoever changes a stream's ids has locked the stream.
"""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import polars as pl
from sqlalchemy import Connection, bindparam, delete, insert, select, text, update

from streamlearn.model.keyed_hash import HASH_BYTES, KeyedHashes, keyed_hash, keyed_hashes
from streamlearn.model.keys import canonical, canonical_column
from streamlearn.numerics import Ints
from streamlearn.store import id_runs
from streamlearn.store.catalog import Stream
from streamlearn.store.id_runs import LEVEL_BITS, LEVELS, PATH_BITS, Entries
from streamlearn.store.prepared import Prepared
from streamlearn.store.tables import event_ids

ERASED = 2**63 - 1  # The position of an erased event's id. No expiry reaches it.

_MANY = 256  # From here on, a commit's ids make a run.
_RECENT = 4096  # The commit that passes a multiple of this position moves the rows of `event_ids` into a run.

_OURS = event_ids.c.stream_id == bindparam("stream")
_AMONG = _OURS & event_ids.c.hash.in_(bindparam("hashes", expanding=True))
_ROWS = select(event_ids.c.hash, event_ids.c.position)
_ALL_ROWS, _ROWS_AMONG, _ADD_ROW = Prepared(_ROWS.where(_OURS)), _ROWS.where(_AMONG), Prepared(insert(event_ids))

# If a run may hold an id, its position would be NULL, which ends the transaction, as a repeated row does.
_NODES = ", ".join(f"new.path >> {PATH_BITS - LEVEL_BITS * level}" for level in range(LEVELS))
_ADD = f"""
INSERT INTO event_ids (stream_id, hash, position)
SELECT :stream, new.hash, CASE WHEN NOT EXISTS (
    SELECT 1 FROM id_runs WHERE stream_id = :stream AND node IN ({_NODES})
    AND (SELECT {{place}} FROM id_pages WHERE run = id_runs.id AND page = new.path / width) > 0
) THEN new.position END
FROM (
    SELECT substr(:hashes, {HASH_BYTES} * CAST(key AS integer) + 1, {HASH_BYTES}) AS hash,
        :old_position + CAST(key AS bigint) + 1 AS position, CAST(value AS bigint) AS path
    FROM {{members}}(:paths)
) AS new
"""
ADD = Prepared(
    text(_ADD.format(place="instr(data, new.hash)", members="json_each")),
    postgresql=text(_ADD.format(place="position(new.hash IN data)", members="json_each_text")),
)


def claims(stream: Stream, ids: Sequence[Any], position: int) -> dict[str, Any] | None:
    """Return ADD's parameters for the events that follow a position, or None if they need `claim`."""
    if _is_run_due(position, position + len(ids)) or not all(isinstance(name, str) for name in ids):
        return None
    hashes = [keyed_hash(stream.secret, canonical(name)) for name in ids]
    paths = {row: id_runs.path_of(int.from_bytes(each[:8], "little")) for row, each in enumerate(hashes)}
    return {"hashes": b"".join(hashes), "paths": json.dumps(paths)}


def claim(connection: Connection, stream: Stream, ids: pl.Series) -> Ints:
    """Return for each of the next events the position of the first event with its id, ERASED, or 0 if its id is new.

    The new ids are then taken, for the positions that their events will get.
    """
    found = _Lookup.of(connection, stream, keyed_hashes(stream.secret, canonical_column(ids)))
    is_new = np.zeros(len(ids), dtype=bool)
    is_new[found.new] = True
    positions = is_new.cumsum() + stream.position
    entries = found.entries(positions)
    if _is_run_due(stream.position, stream.position + len(entries)):
        # Rows may leave only as the log grows: that fails any ADD which searched the runs before they arrived.
        recent = _recent(connection, stream)
        connection.execute(delete(event_ids).where(_OURS), {"stream": stream.id})
        id_runs.add(connection, stream, id_runs.in_order(np.concatenate([entries, recent])) if len(recent) else entries)
    elif len(entries):
        rows = [{"stream_id": stream.id, "hash": row[:2].tobytes(), "position": int(row[2])} for row in entries]
        _ADD_ROW.run_each(connection, rows)
    return found.holders(positions)


def add(connection: Connection, stream: Stream, ids: pl.Series, positions: Ints) -> Ints:
    """Take the ids of events that are in the log, and return what `claim` does.

    Format 1 may hold one id in two spellings, and then the first keeps it.
    """
    return _add(connection, stream, _hashes(stream, ids), positions)


def find(connection: Connection, stream: Stream, ids: Collection[str]) -> dict[str, int]:
    """Return the positions of those of `ids` that live events have, in any spelling."""
    spelt = pl.Series([canonical(name) for name in ids], dtype=pl.String)
    held = _Lookup.of(connection, stream, keyed_hashes(stream.secret, spelt)).held
    return {name: position for name, position in zip(ids, held.tolist(), strict=True) if 0 < position < ERASED}


def free(connection: Connection, stream: Stream, ids: pl.Series) -> None:
    """Let other events take the ids of retracted ones."""
    found = _Lookup.of(connection, stream, _hashes(stream, ids))
    _move(connection, stream, found.hashes[found.held != ERASED], 0)


def erase(connection: Connection, stream: Stream, ids: pl.Series, positions: Ints) -> None:
    """Keep the ids of the erased events at these positions taken for good.

    A retracted event's id may since have gone to an event that stays, which then keeps it.
    """
    found = _Lookup.of(connection, stream, _hashes(stream, ids))
    _move(connection, stream, found.hashes[found.held == positions], ERASED)
    id_runs.add(connection, stream, found.entries(np.full(len(found.held), ERASED)))


def erased(connection: Connection, stream: Stream) -> bytes:
    """Return the hashes of the erased events' ids, end to end. They mean something only under the stream's secret."""
    recent = _recent(connection, stream)
    hashes = np.concatenate([recent[recent[:, 2] == ERASED, :2], *id_runs.hashes_at(connection, stream, ERASED)])
    return _sorted(hashes).tobytes()


def add_erased(connection: Connection, stream: Stream, data: bytes) -> None:
    """Take the ids that `erased` returned for a stream with the same secret."""
    hashes = np.frombuffer(data, "<u8").reshape(-1, 2)
    _add(connection, stream, hashes, np.full(len(hashes), ERASED))


def forget(connection: Connection, stream: Stream, position: int) -> None:
    """Free the ids of the events up to a position, but for erased ones. This is quick, and `tidy` frees their space."""
    connection.execute(delete(event_ids).where(_OURS, event_ids.c.position <= position), {"stream": stream.id})
    id_runs.forget(connection, stream.id, position)


def tidy(connection: Connection, stream: Stream) -> bool:
    """Do a bounded share of the merging and removing that is due, and tell whether there may be more."""
    return id_runs.merge_next(connection, stream) > 0


def clear(connection: Connection, stream_id: int) -> bool:
    """Remove a bounded share of all of a stream's ids, and tell whether any are left."""
    connection.execute(delete(event_ids).where(_OURS), {"stream": stream_id})
    return id_runs.remove_some(connection, stream_id)


class _Lookup(NamedTuple):
    """Some hashes, which may repeat, and which of them a stream has taken."""

    hashes: KeyedHashes
    held: Ints  # For each row, the position that has its hash, or 0
    firsts: Ints  # For each row, the first row with its hash
    new: Ints  # The first rows of the hashes that are free, in the order of those hashes

    @classmethod
    def of(cls, connection: Connection, stream: Stream, hashes: KeyedHashes) -> "_Lookup":
        distinct, firsts = _grouped(hashes)
        wanted = hashes.take(distinct, axis=0)
        positions = id_runs.find(connection, stream, wanted)
        if len(recent := _recent(connection, stream, wanted)):
            rows, places = id_runs.matches(recent, wanted)
            positions[rows] = recent[places, 2]
        held = np.zeros(len(hashes), np.int64)
        held[distinct] = positions
        return cls(hashes, held[firsts], firsts, distinct[positions == 0])

    def entries(self, positions: Ints) -> Entries:
        """Return the free hashes, each with the position of its first row."""
        return np.column_stack([self.hashes.take(self.new, axis=0), positions[self.new].astype(np.uint64)])

    def holders(self, positions: Ints) -> Ints:
        """Return for each row the position that has its hash, or 0 if the row itself takes it."""
        holders = np.where(self.held > 0, self.held, positions[self.firsts])
        holders[self.new] = 0
        return holders


def _grouped(hashes: KeyedHashes) -> tuple[Ints, Ints]:
    """Return the first row of each distinct hash, in the order of the hashes; and for each row, the first like it."""
    order, firsts = hashes[:, 0].argsort(), np.arange(len(hashes))
    if np.diff(hashes[order, 0]).all():
        return order, firsts
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))
    is_first = np.append(True, np.diff(hashes[order], axis=0).any(axis=1))
    firsts[order] = order[is_first][is_first.cumsum() - 1]
    return order[is_first], firsts


def _sorted(hashes: KeyedHashes) -> KeyedHashes:
    return hashes[_grouped(hashes)[0]]


def _is_run_due(start: int, stop: int) -> bool:
    return stop - start >= _MANY or start // _RECENT < stop // _RECENT


def _recent(connection: Connection, stream: Stream, wanted: KeyedHashes | None = None) -> Entries:
    """Read the rows of `event_ids`: all, or at least those with the wanted hashes."""
    if wanted is None or len(wanted) >= _MANY:
        rows = _ALL_ROWS.run(connection, {"stream": stream.id}).fetchall()
    else:
        rows = connection.execute(_ROWS_AMONG, {"stream": stream.id, "hashes": _each(wanted)}).all()
    data = b"".join([hashed + position.to_bytes(8, "little") for hashed, position in rows])
    return id_runs.in_order(np.frombuffer(data, "<u8").reshape(-1, 3))


def _add(connection: Connection, stream: Stream, hashes: KeyedHashes, positions: Ints) -> Ints:
    found = _Lookup.of(connection, stream, hashes)
    id_runs.add(connection, stream, found.entries(positions))
    return found.holders(positions)


def _move(connection: Connection, stream: Stream, hashes: KeyedHashes, position: int) -> None:
    """Give another position to those of the hashes that are taken. The position 0 frees them."""
    hashes = _sorted(hashes)
    id_runs.move(connection, stream, hashes, position)
    recent = _each(hashes[id_runs.matches(_recent(connection, stream, hashes), hashes)[0]])
    change = update(event_ids).values(position=position) if position else delete(event_ids)
    if recent:
        connection.execute(change.where(_AMONG), {"stream": stream.id, "hashes": recent})


def _each(hashes: KeyedHashes) -> list[bytes]:
    return [row.tobytes() for row in hashes]


def _hashes(stream: Stream, ids: pl.Series) -> KeyedHashes:
    """Hash the ids of stored events.

    Format 1 kept a UUID's 16 bytes as text, with escapes for those that were not UTF-8.
    """
    rows = ids.str.contains("\\x", literal=True).arg_true()
    if len(rows):
        ids = ids.clone().scatter(rows, [_unescaped_uuid(name) for name in ids.gather(rows)])
    return keyed_hashes(stream.secret, canonical_column(ids))


def _unescaped_uuid(name: str) -> str:
    raw = re.sub(rb"\\x([89a-f][0-9a-f])", lambda escape: bytes.fromhex(escape[1].decode()), name.encode())
    return str(UUID(bytes=raw)) if len(raw) == 16 and raw != name.encode() else name
