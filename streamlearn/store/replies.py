"""The answers to requests that had an idempotency key, committed with what they did."""

import os
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import xxhash
from sqlalchemy import Connection, bindparam, delete, insert, select, tuple_, update

from streamlearn.limits import settings
from streamlearn.store.prepared import Prepared
from streamlearn.store.tables import replies

NO_STREAM = 0  # In place of a stream's id

_PAGE = 10_000
_CLEARED_AT_ONCE = 50_000  # Once a second, which is more than a daemon can take in
_EXPIRED = select(replies.c.stream_id, replies.c.key).where(replies.c.expires <= bindparam("now"))
_CLEAR = delete(replies).where(tuple_(replies.c.stream_id, replies.c.key).in_(_EXPIRED.limit(_CLEARED_AT_ONCE)))
INSERT = Prepared(insert(replies))
_OURS = replies.c.stream_id == bindparam("stream")
_FIND = select(replies.c.key, replies.c.request_hash, replies.c.reply)
_FIND = _FIND.where(_OURS, replies.c.key.in_(bindparam("keys", expanding=True)))


class Reply(NamedTuple):
    request_hash: str
    reply: str


def stored_key(key: str) -> str:
    """Return the hash under which a key is stored. A key may name a person, and must outlast their erasure."""
    return xxhash.xxh3_128_hexdigest(key.encode())


def find(connection: Connection, stream_id: int, keys: Collection[str]) -> dict[str, Reply]:
    given = {stored_key(key): key for key in keys}
    rows = connection.execute(_FIND, {"stream": stream_id, "keys": list(given)}) if keys else ()
    return {given[key]: Reply(*reply) for key, *reply in rows}


def page(connection: Connection, stream_id: int, after: str) -> dict[str, str]:
    """Return some replies by their stored keys, which come next in order after the one given."""
    query = select(replies.c.key, replies.c.reply).where(_OURS, replies.c.key > after).order_by(replies.c.key)
    return dict(connection.execute(query.limit(_PAGE), {"stream": stream_id}).all())


def rewrite(connection: Connection, stream_id: int, texts: Mapping[str, str]) -> None:
    """Replace some replies, which are named by their stored keys."""
    for key, text in texts.items():
        connection.execute(update(replies).filter_by(stream_id=stream_id, key=key).values(reply=text))


def row_of(stream_id: int, key: str, reply: Reply) -> dict[str, Any]:
    """Return the parameters of INSERT."""
    expires = _now() + _lifetime(os.getenv("STREAMLEARN_KEY_LIFETIME_SECONDS"))
    return {"stream_id": stream_id, "key": stored_key(key), "expires": expires, **reply._asdict()}


def add(connection: Connection, stream_id: int, key: str, reply: Reply) -> None:
    INSERT.run(connection, row_of(stream_id, key, reply))


def any_expired(connection: Connection) -> bool:
    return connection.execute(_EXPIRED.limit(1), {"now": _now()}).first() is not None


def clear_expired(connection: Connection) -> None:
    connection.execute(_CLEAR, {"now": _now()})


@lru_cache(maxsize=1)
def _lifetime(setting: str | None) -> int:
    """Return a key's lifetime in microseconds. All the settings are read again only when this one changes."""
    return round(min(settings().key_lifetime_seconds * 1e6, 2**62))


def _now() -> int:
    return time.time_ns() // 1000
