"""The answers to requests that had an idempotency key, committed with their events."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from streamlearn.store.tables import replies

_OURS = replies.c.stream_id == bindparam("stream")
_FIND = select(replies.c.key, replies.c.request_hash, replies.c.reply)
_FIND = _FIND.where(_OURS, replies.c.key.in_(bindparam("keys", expanding=True)))


class Reply(NamedTuple):
    request_hash: str
    reply: str


def find(connection: Connection, stream_id: int, keys: Collection[str]) -> dict[str, Reply]:
    rows = connection.execute(_FIND, {"stream": stream_id, "keys": list(keys)}) if keys else ()
    return {key: Reply(*reply) for key, *reply in rows}


def add(connection: Connection, stream_id: int, new: Mapping[str, Reply]) -> None:
    if new:
        rows = [{"stream_id": stream_id, "key": key, **reply._asdict()} for key, reply in new.items()]
        connection.execute(insert(replies), rows)
