"""Writes with an idempotency key: each is done once, and then answered as it was the first time."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from weakref import WeakValueDictionary

import xxhash
from pydantic import BaseModel

from streamlearn.service.state.appending import IdempotencyKey
from streamlearn.service.state.context import Context
from streamlearn.store import replies
from streamlearn.store.connection import Connection, StoreInTransaction
from streamlearn.store.replies import NO_STREAM, Reply

Work = Callable[[Context], BaseModel]


def request_hash(manner: str, body: bytes) -> str:
    """Hash a request. `manner` is all besides the body that decides what it does."""
    return xxhash.xxh3_128_hexdigest(body, seed=xxhash.xxh3_64_intdigest(manner.encode(errors="backslashreplace")))


class IdempotentWrites:
    """This serves the writes that do not append events. Those keep their keys in their own commits."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self._locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def do(self, work: Work, key: str | None, asked: str, *, atomic: bool) -> str:
        """Return the result's JSON. `atomic` work commits together with its key.

        Other work is too long to hold the lock for, so its key follows it. It must do no harm if it is done again.
        """
        if key is None:
            return _json(work(self._context))
        with self._guard:
            lock = self._locks.setdefault(key, Lock())
        with lock:  # A retry waits for the first try.
            stored = self._store.reading(partial(_find, key))
            if stored is None and atomic:
                stored = self._store.writing(partial(self._do_within, work, key, asked), exclusive=True)
            elif stored is None:
                reply = Reply(asked, _json(work(self._context)))
                stored = self._store.writing(partial(_keep, key, reply), exclusive=True)
        IdempotencyKey(key, asked).check(stored)
        return stored.reply

    def _do_within(self, work: Work, key: str, asked: str, connection: Connection) -> Reply:
        if stored := _find(key, connection):
            return stored
        result = work(Context(StoreInTransaction(self._store, connection)))
        return _keep(key, Reply(asked, _json(result)), connection)

    def clear_expired(self) -> None:
        """Remove some expired keys, but not so many that a writer would wait for long."""
        with self._store.read(patient=False) as connection:
            due = replies.any_expired(connection)
        if due:
            with self._store.write(patient=False) as connection:
                replies.clear_expired(connection)


def _find(key: str, connection: Connection) -> Reply | None:
    return replies.find(connection, NO_STREAM, [key]).get(key)


def _keep(key: str, reply: Reply, connection: Connection) -> Reply:
    """Store a reply, unless another process has stored one first, and return the one that stands."""
    if stored := _find(key, connection):
        return stored
    replies.add(connection, NO_STREAM, key, reply)
    return reply


def _json(result: BaseModel) -> str:
    return result.model_dump_json(exclude_unset=True)
