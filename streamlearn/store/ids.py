"""The ids of a stream's live events. They stay in SQL, so memory does not grow with their number."""

from collections.abc import Collection

import numpy as np
import polars as pl
from sqlalchemy import JSON, BigInteger, Connection, Integer, Text, bindparam, cast, delete, func, insert, select

from streamlearn.numerics import Ints, Mask
from streamlearn.store.catalog import Stream
from streamlearn.store.tables import event_ids

# Ids travel as the keys of one JSON object, which has no limit on their number, and which both databases can unpack.
_GIVEN = func.json_each(bindparam("ids", type_=JSON)).table_valued("key", "value")
_KNOWN = (event_ids.c.stream_id == bindparam("stream")) & event_ids.c.id.in_(select(_GIVEN.c.key))
_FIND = select(event_ids.c.id, event_ids.c.position).where(_KNOWN)
_ROWS = select(bindparam("stream", type_=Integer), _GIVEN.c.key, cast(cast(_GIVEN.c.value, Text), BigInteger))
_ADD = insert(event_ids).from_select(["stream_id", "id", "position"], _ROWS)


def find(connection: Connection, stream: Stream, ids: Collection[str]) -> dict[str, int]:
    """The positions of those of `ids` that are taken."""
    return dict(connection.execute(_FIND, {"stream": stream.id, "ids": dict.fromkeys(ids, 0)}).all())


def claim(connection: Connection, stream: Stream, ids: pl.Series) -> Mask:
    """Which of the next events have a new id. Those ids are then taken, for the positions that the events will get."""
    fresh = ids.is_first_distinct()
    if taken := find(connection, stream, ids.to_list()):
        fresh &= ~ids.is_in(list(taken))
    add(connection, stream, ids.filter(fresh), np.arange(int(fresh.sum())) + stream.position + 1)
    return fresh.to_numpy()


def add(connection: Connection, stream: Stream, ids: pl.Series, positions: Ints) -> None:
    order = ids.arg_sort()  # An index grows faster in order.
    places = zip(ids.gather(order).to_list(), positions[order.to_numpy()].tolist(), strict=True)
    connection.execute(_ADD, {"stream": stream.id, "ids": dict(places)})


def free(connection: Connection, stream: Stream, ids: Collection[str]) -> None:
    connection.execute(delete(event_ids).where(_KNOWN), {"stream": stream.id, "ids": dict.fromkeys(ids, 0)})
