"""Commits a feed's batches to a stream, which is in this process's own database or behind a daemon."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from streamlearn.batch import HEAD_BYTES, Batch, Cursor
from streamlearn.errors import BackfilledError
from streamlearn.model.events import Events
from streamlearn.model.overlap import Numbered
from streamlearn.model.units.state import start_state
from streamlearn.service.feeding.updates import CursorUpdate
from streamlearn.service.state import appending, sampling
from streamlearn.service.state.appending import AppendRequest, Receipt, SourceUpdate
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Reporter
from streamlearn.service.state.monitor import SourceMonitor
from streamlearn.service.state.stream import StreamDefinition
from streamlearn.service.wire import Claim, Found, Lookup
from streamlearn.sources.options import Options
from streamlearn.sources.records import Types
from streamlearn.sources.resume import Known, head_hash
from streamlearn.store import catalog, cursors
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.samples import Stretch
from streamlearn.store.segments import Blobs


class Destination(ABC):
    """A destination takes a feed's batches for one stream. `definition` is as `types` last found it."""

    monitor: SourceMonitor | None = None  # A daemon keeps its own.

    def __init__(self, definition: StreamDefinition, report: Reporter) -> None:
        self.definition, self.report = definition, report

    @property
    def stream(self) -> Stream:
        return self.definition.stream

    def types(self) -> Types:
        """Read the definition anew. A stream that was dropped and made again is another, for which no cursor holds."""
        definition = self.read_definition()
        if definition.stream.id != self.stream.id:
            raise catalog.dropped()
        self.definition = definition
        return definition.types

    @abstractmethod
    def read_definition(self) -> StreamDefinition: ...

    @abstractmethod
    def look_up(self, source: Lookup) -> Found:
        """Return the stored cursors that could be a source's."""

    @abstractmethod
    def stretches(self) -> list[Stretch]:
        """Return the samples of the row hashes of all of the log."""

    def keep_stretches(self, stretches: Sequence[Stretch]) -> None:  # noqa: B027
        """Store samples that cover all of the log. Without this they are made from the log when next needed."""

    @abstractmethod
    def logged_rows(self, start: int, stop: int) -> Numbered:
        """Return the hashes of the live events after position `start` and up to `stop`."""

    @abstractmethod
    def commit(self, batch: Batch, blobs: Blobs, claim: Claim | None) -> Receipt:
        """Commit a batch. A transaction holds the events, the rejects, the ids and the cursor, or none of them."""

    @abstractmethod
    def end(self, starts: Sequence[Cursor] = (), position: int | None = None) -> None:
        """End the feed of the files that began at these cursors; give the models a snapshot at this position."""

    @abstractmethod
    def local(self) -> "LocalDestination":
        """Return this destination for a source that needs the database itself, or raise if it is remote."""

    def fitted(self, options: Options) -> Options:
        """Return options under which a source's batches are no larger than this destination takes."""
        return options

    def warm_up(self) -> None:  # noqa: B027
        """Prepare for a live source, whose first event should not wait."""

    def learn(self, receipt: Receipt, seconds: float) -> None:  # noqa: B027
        """Complete the receipt with what the models skip. Its commit took so many seconds."""


class LocalDestination(Destination):
    """A stream in a database that this process has open."""

    def __init__(self, context: Context, stream: str, report: Reporter | None = None) -> None:
        self._context, self.store, self._resident = context, context.store, context.stream_named(stream)
        self.monitor = context.sources
        super().__init__(self.read_definition(), report or context.report)

    def read_definition(self) -> StreamDefinition:
        return self._resident.reload()

    def look_up(self, source: Lookup) -> Found:
        def find(connection: Connection, stream: int) -> Found:
            if source.start is None:
                return Found(cursors=cursors.all_cursors(connection, stream, with_marks=True), at_path=None)
            alike = cursors.candidates(connection, stream, source.start, head_hash)
            return Found(cursors=alike, at_path=cursors.at_path(connection, stream, source.path))

        return self.store.reading(lambda connection: find(connection, self.stream.id))

    def stretches(self) -> list[Stretch]:
        return sampling.current_stretches(self._context, self.stream.id)

    def keep_stretches(self, stretches: Sequence[Stretch]) -> None:
        sampling.keep(self._context, self.stream.id, stretches)

    def logged_rows(self, start: int, stop: int) -> Numbered:
        return sampling.logged_rows(self._context, self.stream.id, start, stop)

    def commit(self, batch: Batch, blobs: Blobs, claim: Claim | None) -> Receipt:
        return self.commit_with(CursorUpdate(self._context, self.stream.id, claim), batch, blobs)

    def commit_with(self, update: SourceUpdate, batch: Batch, blobs: Blobs) -> Receipt:
        return appending.commit(self._resident, [AppendRequest(None, [(batch, blobs)], update)])[0]

    def end(self, starts: Sequence[Cursor] = (), position: int | None = None) -> None:
        for model in self.definition.models:
            if position and model.id not in self._resident.failures:
                with suppress(BackfilledError):
                    self._resident.save(model, position)
        if starts:
            self.store.writing(lambda connection: cursors.close(connection, self.stream.id, starts))

    def local(self) -> "LocalDestination":
        return self

    def warm_up(self) -> None:
        """Load the kernels before reading, so that no live event waits for them."""
        for model in self.definition.models:
            event = Events.untyped(pl.DataFrame({name: ["1"] for name, _ in model.spec.reads}))
            start_state(model.spec).fold(event, np.array([[1, 10**6]]), np.ones(1, np.int64))

    def learn(self, receipt: Receipt, seconds: float) -> None:
        appending.learn(self._resident, receipt)
        if self._context.observe:
            self._context.observe(self.stream.name, receipt.tally, seconds)
        appending.merge_now_and_then(self._resident)


class Committer:
    """A committer moves the cursors of one reading of one source.

    It remembers which cursors the reading has seen, since each commit is a compare-and-set.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._versions: dict[str, int] = {}
        self._ruled_out: list[str] = []
        self._at_path: dict[str, str | None] = {}

    def known(self, path: str, start: bytes) -> Known:
        """Look up the cursors that could be those of a file with this path and start."""
        found = self._destination.look_up(Lookup(path=path, start=start[:HEAD_BYTES]))
        self._ruled_out = [cursor.name for cursor in found.cursors]
        self._at_path.setdefault(path, found.at_path)
        return Known(found.cursors, found.at_path, has_ids=self._destination.stream.id_field is not None)

    def all_cursors(self) -> Sequence[Cursor]:
        return self._destination.look_up(Lookup()).cursors

    def commit(self, batch: Batch, blobs: Blobs, cursor: Cursor | None, voids: bool = False) -> Receipt:
        if cursor is None:
            return self._destination.commit(batch, blobs, None)
        cursor = replace(cursor, version=self._versions.get(cursor.name, cursor.version) + 1)
        at_path = self._at_path.get(cursor.path)
        claim = Claim.model_construct(cursor=cursor, seen=self._ruled_out, at_path=at_path, voids=voids)
        receipt = self._destination.commit(batch, blobs, claim)
        self._versions[cursor.name] = cursor.version
        if cursor.version == 1 and cursor.size:
            self._at_path[cursor.path] = cursor.name
        return receipt

    def close(self, start: Cursor) -> None:
        """End the feed of a file that began at this cursor."""
        self._destination.end([start])
