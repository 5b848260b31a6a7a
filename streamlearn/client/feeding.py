"""Sends a feed's batches to a daemon. The source is read here, by the same code as for a local feed."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from streamlearn.batch import Batch, Cursor
from streamlearn.client.connection import DaemonConnection, TooLargeError
from streamlearn.errors import LocalOnlyError
from streamlearn.model.overlap import Numbered
from streamlearn.service.feeding.destination import Destination
from streamlearn.service.feeding.updates import CursorMoved
from streamlearn.service.state.appending import Receipt
from streamlearn.service.state.learner import Reporter
from streamlearn.service.state.stream import StreamDefinition
from streamlearn.service.wire import (
    Appended,
    ArrowEvents,
    Claim,
    Ending,
    Found,
    Lookup,
    Readers,
    RowHashes,
    SourceBatch,
    StreamSamples,
)
from streamlearn.sources.options import Options
from streamlearn.store.samples import Stretch
from streamlearn.store.segments import Blobs

_SMALLEST_BLOCK_BYTES = 64
_FRESH_SECONDS = 0.25


class RemoteDestination(Destination):
    """A stream behind a daemon, whose routes lie under `path`."""

    def __init__(self, connection: DaemonConnection, path: str, report: Reporter) -> None:
        self._connection, self._path = connection, path
        self._block_bytes = connection.block_bytes  # `commit` shrinks it if it must.
        self._fresh_until = 0.0
        super().__init__(self.read_definition(), report)
        self._fresh_until = time.monotonic() + _FRESH_SECONDS

    def read_definition(self) -> StreamDefinition:
        """Ask the daemon, unless this is for a first commit that follows soon after opening."""
        if time.monotonic() < self._fresh_until:
            return self.definition
        readers = self._connection.call(Readers, "GET", f"{self._path}/readers")
        return StreamDefinition(readers.stream, readers.models, readers.counts_seconds)

    def look_up(self, source: Lookup) -> Found:
        return self._connection.call(Found, "POST", f"{self._path}/cursors", source)

    def stretches(self) -> list[Stretch]:
        return self._connection.call(StreamSamples, "GET", f"{self._path}/samples").stretches

    def logged_rows(self, start: int, stop: int) -> Numbered:
        return self._connection.call(RowHashes, "GET", f"{self._path}/hashes/{start}/{stop}").rows()

    def commit(self, batch: Batch, blobs: Blobs, claim: Claim | None) -> Receipt:
        events, self._fresh_until = ArrowEvents.of(batch.events, blobs), 0
        message = SourceBatch(
            stream_id=self.stream.id,
            events=events,
            types=batch.types,
            rejects=batch.rejects,
            reading=batch.reading,
            claim=claim,
        )
        try:
            appended = self._connection.call(Appended, "POST", f"{self._path}/parcels", message, writes=True)
        except TooLargeError:
            if batch.events.count + len(batch.rejects) < 2 or self._block_bytes < _SMALLEST_BLOCK_BYTES:
                raise
            if claim:  # A cursor stands only at the end of a block, so the rest is read again in smaller ones.
                self._block_bytes //= 4
                raise CursorMoved from None
            first, second = (self.commit(half, Blobs.of(half.events), None) for half in _halves(batch))
            first.tally.add(second.tally)
            return Receipt(second.position, first.tally, notes=second.notes)
        return Receipt(appended.position, appended.tally, notes=appended.notes)

    def end(self, starts: Sequence[Cursor] = (), position: int | None = None) -> None:
        ending = Ending(stream_id=self.stream.id, starts=list(starts), position=position)
        self._connection.send(lambda response: response.read(), "POST", f"{self._path}/endings", ending)

    def local(self) -> NoReturn:
        raise LocalOnlyError("A topic cannot be fed through a daemon; let the daemon read it, with serve --follow.")

    def fitted(self, options: Options) -> Options:
        return replace(options, block_bytes=self._block_bytes)


def _halves(batch: Batch) -> tuple[Batch, Batch]:
    events, rejects = batch.events, batch.rejects
    event, reject = (events.count + 1) // 2, len(rejects) // 2
    return (
        replace(batch, events=events.slice(0, event), rejects=rejects[:reject]),
        replace(batch, events=events.slice(event, events.count), rejects=rejects[reject:]),
    )
