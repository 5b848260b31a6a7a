"""The daemon's background work on its logs: merging and compressing segments, freeing space, and `--keep`."""

import logging
import time
from collections.abc import Callable
from functools import partial
from threading import Event

from streamlearn.errors import StreamlearnError
from streamlearn.service.history.expire import expire, require_horizons, retention_of
from streamlearn.service.history.upkeep import finish_erasures
from streamlearn.service.requests import ExpireRequest
from streamlearn.service.serving.idempotency import IdempotentWrites
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, erasures
from streamlearn.store.catalog import Stream
from streamlearn.store.compact import compact, compress_due

_UPKEEP_SECONDS = 1
_WORK_SECONDS = 1  # For about so long in one round, a stream is compressed, or space is given back.
_REST_MICROSECONDS = 300 * 10**6  # While events keep coming, only older segments are compressed.
_EXPIRIES_A_RETENTION, _LONGEST_WAIT_SECONDS = 16, 86_400

logger = logging.getLogger("streamlearn")


def repeat(what: str, work: Callable[[Event], None], seconds: float, stop: Event) -> None:
    """Do some work again and again, so many seconds apart. A failure that lasts is logged once."""
    failure: str | None = None
    wait = min(seconds, _UPKEEP_SECONDS)
    while not stop.wait(wait):
        try:
            work(stop)
            failure, wait = None, seconds
        except Exception as error:
            if str(error) != failure:
                logger.warning("%s was put off: %s", what, error, exc_info=not isinstance(error, StreamlearnError))
            failure, wait = str(error), min(seconds, 60 * _UPKEEP_SECONDS)


class Upkeep:
    """This tends all streams, and lets go of dropped models and expired keys. Snapshots are thinned as one is saved."""

    def __init__(self, context: Context, idempotent_writes: IdempotentWrites) -> None:
        self._context, self._store, self._idempotent_writes = context, context.store, idempotent_writes
        self._seen: dict[int, tuple[int, int]] = {}  # Each stream's position and version at the last look
        self._compressed: dict[int, int] = {}  # The position up to which each stream is compressed

    def run(self, stop: Event) -> None:
        repeat("Upkeep", self._round, _UPKEEP_SECONDS, stop)

    def _round(self, stop: Event) -> None:
        self._store.check_files()
        with self._store.read(patient=False) as connection:
            streams = catalog.find_streams(connection)
        self._context.forget_dropped()
        self._idempotent_writes.clear_expired()
        for stream in streams:
            self._tend(stream, stop)
        self._store.shrink(_WORK_SECONDS)

    def _tend(self, stream: Stream, stop: Event) -> None:
        is_busy = self._seen.get(stream.id) != (stream.position, stream.version)
        while is_busy and not stop.is_set() and compact(self._store, stream.id):
            pass
        self._seen[stream.id] = stream.position, stream.version
        now, deadline = time.time_ns() // 1000, time.monotonic() + _WORK_SECONDS
        start, arrived_by = self._compressed.get(stream.id, 0), now - _REST_MICROSECONDS if is_busy else now
        for position in compress_due(self._store, stream.id, start, arrived_by):
            self._compressed[stream.id] = position
            if stop.is_set() or time.monotonic() > deadline:
                break
        # A newer erasure is likely being finished by the process that began it.
        if self._store.reading(partial(erasures.unfinished, stream_id=stream.id, by=now - _REST_MICROSECONDS)):
            finish_erasures(self._context, stream.id)


class Retention:
    """This expires one stream whenever a 16th of the time that it keeps has passed, and at least once a day."""

    def __init__(self, context: Context, stream: str, keep: str) -> None:
        self._context, self._stream, self._request = context, context.stream_named(stream), ExpireRequest(keep=keep)
        self._seconds = retention_of(keep) / 1e6 / _EXPIRIES_A_RETENTION
        self._notes: list[str] = []
        require_horizons(self._stream.definition)

    def run(self, stop: Event) -> None:
        seconds = min(max(self._seconds, _UPKEEP_SECONDS), _LONGEST_WAIT_SECONDS)
        repeat(f"Expiring {self._stream.definition.stream.name}", self._expire, seconds, stop)

    def _expire(self, stop: Event) -> None:
        result = expire(self._context, self._stream.reload().stream.name, self._request)
        if result.expired or result.notes != self._notes:
            fields = result.model_dump(include={"stream", "expired", "checkpoint", "notes"})
            logger.info("The log has expired up to position %d.", result.checkpoint, extra={"fields": fields})
        self._notes = result.notes
