"""The ids of a stream's live events. They stay in SQL, so memory does not grow with their number."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
from sqlalchemy import BigInteger, Connection, Integer, Text, bindparam, cast, delete, func, insert, select
from sqlalchemy.types import UserDefinedType

from streamlearn.model.keys import canonical, canonical_column
from streamlearn.numerics import Ints
from streamlearn.store.catalog import Stream
from streamlearn.store.prepared import Prepared
from streamlearn.store.tables import event_ids

_MANY = 500  # From here on, polars sorts and spells them sooner than Python does.


class _Encoded(UserDefinedType[str]):
    """This type is for jSON that is text already.

    It goes without a cast, so each database takes it as its function's own type.
    """

    cache_ok = True


# Ids travel as the keys of one JSON object, which has no limit on their number, and which both databases can unpack.
_GIVEN = func.json_each(bindparam("ids", type_=_Encoded)).table_valued("key", "value")
_OURS = event_ids.c.stream_id == bindparam("stream")
_KNOWN = _OURS & event_ids.c.id.in_(select(_GIVEN.c.key))
_FIND = select(event_ids.c.id, event_ids.c.position).where(_KNOWN)
_ANY_BETWEEN = select(event_ids.c.id).where(
    _OURS, event_ids.c.id.between(bindparam("low", type_=Text), bindparam("high", type_=Text))
)
_ANY_BETWEEN = _ANY_BETWEEN.order_by(event_ids.c.id).limit(1)
_ROWS = select(bindparam("stream", type_=Integer), _GIVEN.c.key, cast(cast(_GIVEN.c.value, Text), BigInteger))
ADD = Prepared(insert(event_ids).from_select(["stream_id", "id", "position"], _ROWS))


def find(connection: Connection, stream: Stream, ids: Collection[str]) -> dict[str, int]:
    """Return the positions of those of `ids` that are taken, in any spelling."""
    spelt = {text: canonical(text) for text in ids}
    found = dict(connection.execute(_FIND, _given(stream, pl.Series(spelt.values(), dtype=pl.String))).all())
    return {text: found[spelling] for text, spelling in spelt.items() if spelling in found}


def claim(connection: Connection, stream: Stream, ids: pl.Series) -> Ints:
    """Return for each of the next events the position of the first event with its id, or 0 if its id is new.

    The new ids are then taken, for the positions that their events will get.
    """
    ids = canonical_column(ids)
    order = _order(ids)
    ids, fresh = ids.gather(order), np.ones(len(ids), dtype=bool)
    is_first = np.append(True, (ids[1:] != ids[:-1]).to_numpy())
    holders = np.zeros(len(ids), np.int64)  # In the order of the sorted ids
    given = _given(stream, ids, order + stream.position + 1)
    overlap = connection.scalar(_ANY_BETWEEN, {"stream": stream.id, "low": ids[0], "high": ids[-1]}) is not None
    if overlap and (taken := connection.execute(_FIND, given).all()):
        holders = ids.replace_strict(*map(list, zip(*taken, strict=True)), default=0, return_dtype=pl.Int64).to_numpy()
    kept = is_first & (holders == 0)
    firsts = np.zeros(len(ids), np.int64)
    if not kept.all():
        fresh[order] = kept
        positions = fresh.cumsum()[order] + stream.position
        given = _given(stream, ids.filter(kept), positions[kept])
        holders = np.where(kept, positions, holders)[is_first][is_first.cumsum() - 1]
        firsts[order] = np.where(kept, 0, holders)
    ADD.run(connection, given)
    return firsts


def claims(ids: Sequence[Any], position: int) -> str | None:
    """Return ADD's `ids` for the events that follow a position, or None unless they are all distinct texts."""
    named = {canonical(text): place for place, text in enumerate(ids, position + 1) if isinstance(text, str)}
    return json.dumps(named, ensure_ascii=False) if len(named) == len(ids) else None


def add(connection: Connection, stream: Stream, ids: pl.Series, positions: Ints) -> None:
    """Take the ids of an export's events. Format 1 may hold one id in two spellings, and then the first keeps it."""
    ids = of_stored(ids)
    taken = connection.scalars(_FIND, _given(stream, ids)).all()
    new = (ids.is_first_distinct() & ~ids.is_in(taken)).to_numpy()
    ids, positions = ids.filter(new), positions[new]
    order = _order(ids)
    ADD.run(connection, _given(stream, ids.gather(order), positions[order]))


def free(connection: Connection, stream: Stream, ids: Collection[str]) -> None:
    connection.execute(delete(event_ids).where(_KNOWN), _given(stream, of_stored(pl.Series(ids, dtype=pl.String))))


def of_stored(texts: pl.Series) -> pl.Series:
    """Return the ids of stored events.

    Format 1 kept a UUID's 16 bytes as text, with escapes for those that were not UTF-8.
    """
    rows = texts.str.contains("\\x", literal=True).arg_true()
    if len(rows):
        texts = texts.clone().scatter(rows, [_unescaped_uuid(text) for text in texts.gather(rows)])
    return canonical_column(texts)


def _unescaped_uuid(text: str) -> str:
    raw = re.sub(rb"\\x([89a-f][0-9a-f])", lambda escape: bytes.fromhex(escape[1].decode()), text.encode())
    return str(UUID(bytes=raw)) if len(raw) == 16 and raw != text.encode() else text


def _order(ids: pl.Series) -> Ints:
    """Return the order of the ids, in which an index is searched and grows faster. Equal ids keep theirs."""
    if len(ids) < _MANY:
        return np.array(sorted(range(len(ids)), key=ids.to_list().__getitem__), np.int64)
    rows = ids.to_frame("id").with_row_index().sort("id", maintain_order=True)
    return rows["index"].to_numpy().astype(np.int64)


def _given(stream: Stream, ids: pl.Series, positions: Ints | None = None) -> dict[str, Any]:
    positions = np.zeros(len(ids), np.int64) if positions is None else positions
    if len(ids) < _MANY:
        named = dict(zip(ids.to_list(), positions.tolist(), strict=True))
        return {"stream": stream.id, "ids": json.dumps(named, ensure_ascii=False)}  # SQL_ASCII cannot unescape "é".
    quoted = pl.struct("i").struct.json_encode().str.strip_prefix('{"i":').str.strip_suffix("}")
    members = pl.DataFrame({"i": ids, "p": positions}).select(pl.concat_str(quoted, "p", separator=":").str.join(","))
    return {"stream": stream.id, "ids": f"{{{members.item()}}}"}
