"""Requests with an idempotency key: each is done once, and then answered as it was the first time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import Lock
from weakref import WeakValueDictionary

import xxhash
from pydantic import BaseModel

from streamlearn.errors import InputError
from streamlearn.service.state.context import Context
from streamlearn.store import replies
from streamlearn.store.connection import Connection, Outcome, Store
from streamlearn.store.replies import NO_STREAM, Reply

Work = Callable[[Context], BaseModel]


def request_hash(manner: str, body: bytes) -> str:
    """`manner` is all besides the body that decides what a request does."""
    return xxhash.xxh3_128_hexdigest(body, seed=xxhash.xxh3_64_intdigest(manner.encode(errors="backslashreplace")))


def replayed(asked: str, stored: Reply) -> str | InputError:
    if stored.request_hash == asked:
        return stored.reply
    return InputError(
        "This Idempotency-Key was already used with another body, type or options; give each request a key of its own."
    )


class Once:
    """For the writes that do not append events. Those keep their keys in their own commits; see `Intake`."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self._turns: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def do(self, work: Work, key: str | None, asked: str, *, atomic: bool) -> str:
        """The result's JSON. `atomic` work commits together with its key.

        Other work is too long to hold the lock for, so its key follows it. It must do no harm if it is done again.
        """
        if key is None:
            return _json(work(self._context))

        def keep(connection: Connection, answer: Callable[[], BaseModel]) -> Reply:
            if not (found := replies.find(connection, NO_STREAM, [key])):
                replies.add(connection, NO_STREAM, found := {key: Reply(asked, _json(answer()))})
            return found[key]

        with self._guard:
            turn = self._turns.setdefault(key, Lock())
        with turn:  # A retry waits for the first try.
            if atomic:
                stored = self._store.writing(
                    lambda c: keep(c, lambda: work(Context(_Within(self._store, c)))), exclusive=True
                )
            elif found := self._store.reading(lambda c: replies.find(c, NO_STREAM, [key])):
                stored = found[key]
            else:
                result = work(self._context)
                stored = self._store.writing(lambda c: keep(c, lambda: result), exclusive=True)
        if isinstance(reply := replayed(asked, stored), Exception):
            raise reply
        return reply

    def clear_expired(self) -> None:
        """Some at a time, so that no writer waits for long."""
        with self._store.read(patient=False) as connection:
            due = replies.any_expired(connection)
        if due:
            with self._store.write(patient=False) as connection:
                replies.clear_expired(connection)


def _json(result: BaseModel) -> str:
    return result.model_dump_json(exclude_unset=True)


class _Within(Store):
    """A store whose every transaction is one that is open already."""

    def __init__(self, store: Store, connection: Connection) -> None:
        self.name, self._connection = store.name, connection

    def read(self, *_: bool, **__: bool) -> AbstractContextManager[Connection]:  # type: ignore[override]
        return nullcontext(self._connection)

    write = read  # type: ignore[assignment]

    def _retried(self, begin: object, work: Callable[[Connection], Outcome]) -> Outcome:
        return work(self._connection)
