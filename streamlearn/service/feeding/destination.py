"""Where a feed's batches go: a stream in this process's own database, or one behind a daemon."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import BackfilledError
from streamlearn.model.events import Events
from streamlearn.model.overlap import Numbered
from streamlearn.model.units.state import fold, start_state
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
from streamlearn.sources.resume import head_hash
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
    def look_up(self, source: Lookup) -> Found: ...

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
        for model in self.definition.models if position else ():
            if model.id not in self._resident.failures:
                with suppress(BackfilledError):
                    self._resident.save(model, position or 0)
        if starts:
            self.store.writing(lambda connection: cursors.close(connection, self.stream.id, starts))

    def local(self) -> "LocalDestination":
        return self

    def warm_up(self) -> None:
        """Load the kernels before reading, so that no live event waits for them."""
        for model in self.definition.models:
            event = Events.untyped(pl.DataFrame({name: ["1"] for name, _ in model.spec.reads}))
            fold(start_state(model.spec), event, arrivals=np.array([[1, 10**6]]), positions=np.ones(1, np.int64))

    def learn(self, receipt: Receipt, seconds: float) -> None:
        appending.learn(self._resident, receipt)
        if self._context.observe:
            self._context.observe(self.stream.name, receipt.tally, seconds)
        appending.merge_now_and_then(self._resident)
