"""Where a feed's batches go: a stream in this process's own database, or one behind a daemon."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from random import randrange
from typing import NamedTuple

import polars as pl

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import BackfilledError, ConflictError, NotFoundError, StoreError
from streamlearn.model.events import Events
from streamlearn.model.overlap import Numbered
from streamlearn.model.statistics import Statistics
from streamlearn.service.feeding.voiding import note_open_record, void_open_record
from streamlearn.service.state import sampling
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Reporter
from streamlearn.service.tally import Tally
from streamlearn.service.wire import Claim, Found, Lookup, Readers
from streamlearn.sources.door import Door
from streamlearn.sources.options import Options
from streamlearn.sources.records import Types
from streamlearn.sources.resume import head_hash
from streamlearn.store import catalog, cursors
from streamlearn.store.append import append
from streamlearn.store.catalog import Stream
from streamlearn.store.compact import compact
from streamlearn.store.connection import Connection
from streamlearn.store.run import Run
from streamlearn.store.samples import Stretch
from streamlearn.store.segments import Blobs

Fence = Callable[[Connection, int], bool]  # A compare-and-set, given the id of the stream, which is locked

_COMMITS_A_MERGE = 64


class CursorMoved(ConflictError):
    """Another process has read on in the same source, or may have. Reading must start over from the stored cursor."""


class Receipt(NamedTuple):
    """Of a commit. `run` holds its events if they have yet to be folded."""

    position: int
    tally: Tally
    run: Run | None = None


class Destination(ABC):
    """`stream` and `models` are as `types` last found them."""

    def __init__(self, readers: Readers, report: Reporter) -> None:
        self.stream, self.models, self.report = readers.stream, readers.models, report
        self.notes: list[str] = []

    def types(self) -> Types:
        readers = self.readers()
        check_same(readers.stream, self.stream.id)
        self.stream, self.models = readers.stream, readers.models
        return catalog.types_of(readers.stream, readers.models)

    def door(self, source: str, missing: Sequence[str]) -> Door:
        """What judges a source's records for the stream as `types` last found it."""
        return Door(source, missing, self.stream.id_field, [model.spec.reads for model in self.models])

    @abstractmethod
    def readers(self) -> Readers: ...

    @abstractmethod
    def look_up(self, source: Lookup) -> Found: ...

    @abstractmethod
    def stretches(self) -> list[Stretch]:
        """The samples of the row hashes of all of the log."""

    def keep_stretches(self, stretches: Sequence[Stretch]) -> None:  # noqa: B027
        """Store samples that cover all of the log. Without this they are made from the log when next needed."""

    @abstractmethod
    def logged_rows(self, start: int, stop: int) -> Numbered:
        """The hashes of the live events after position `start` and up to `stop`."""

    @abstractmethod
    def commit(self, batch: Batch, blobs: Blobs, claim: Claim | None) -> Receipt:
        """A transaction holds the events, the rejects, the ids and the cursor, or none of them."""

    @abstractmethod
    def end(self, starts: Sequence[Cursor] = (), position: int | None = None) -> None:
        """End the feed of the files that began at these cursors; give the models a snapshot at this position."""

    @abstractmethod
    def local(self) -> "Here":
        """For a source that needs more of the database than cursors."""

    def fitted(self, options: Options) -> Options:
        """So that a source's batches are no larger than they may be."""
        return options

    def warm_up(self) -> None:  # noqa: B027
        """Before a live source is read."""

    def fold(self, receipt: Receipt, seconds: float) -> None:  # noqa: B027
        """Complete its tally with what the models skip."""


class Here(Destination):
    def __init__(self, context: Context, stream: str) -> None:
        self._context, self.store = context, context.store
        super().__init__(self.store.reading(lambda c: _readers(c, catalog.stream_named(c, stream))), context.report)

    def readers(self) -> Readers:
        return self.store.reading(lambda c: _readers(c, catalog.stream(c, self.stream.id)))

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
        def fence(connection: Connection, stream_id: int) -> bool:
            if claim and claim.voids:
                void_open_record(self._context, connection, stream_id, claim.cursor.name)
            return move_cursor(claim, connection, stream_id)

        return self.commit_with(fence, batch, blobs, claim.cursor if claim else None)

    def commit_with(self, fence: Fence, batch: Batch, blobs: Blobs, cursor: Cursor | None = None) -> Receipt:
        """Append a batch, if the `fence` can move its source's cursor in the same transaction."""

        def write(connection: Connection) -> Run:
            stream = catalog.stream(connection, self.stream.id, lock=True)
            if not fence(connection, stream.id):
                raise CursorMoved("Another process has read on in this source; look its cursor up again.")
            run = append(connection, catalog.stream(connection, stream.id), batch, blobs)[0]  # The fence may move it.
            if cursor and cursor.open_start is not None and (batch.events.count or batch.rejects):
                note_open_record(connection, stream.id, cursor, run, batch.rejects)
            return run

        run = self.store.writing(write)
        return Receipt(run.stop, Tally.of(batch, run.events.count, {}), run)

    def end(self, starts: Sequence[Cursor] = (), position: int | None = None) -> None:
        for model in self.models if position else ():
            with self._unless_behind(), self._context.learner(model, position or 0) as learner:
                learner.try_save()
        if starts:
            self.store.writing(lambda connection: cursors.close(connection, self.stream.id, starts))

    def local(self) -> "Here":
        return self

    def warm_up(self) -> None:
        """Load the kernels before reading, so that no live event waits for them."""
        for model in self.models:
            Statistics(model.spec).fold(Events.untyped(pl.DataFrame({name: ["1"] for name, _ in model.spec.reads})))

    def fold(self, receipt: Receipt, seconds: float) -> None:
        if (run := receipt.run) and run.events.count:
            for model in self.models:
                with self._unless_behind(), self._context.learner(model, run.start) as learner:
                    receipt.tally.skip(model.name, learner.learn(run))
                    learner.save_if_due()
        self._context.observe(self.stream.name, receipt.tally, seconds)
        if randrange(_COMMITS_A_MERGE) == 0:  # By chance, so that many short feeds also come to it
            with suppress(StoreError):
                compact(self.store, self.stream.id)

    @contextmanager
    def _unless_behind(self) -> Iterator[None]:
        """A model that lacks a backfill stops neither the stream nor the others."""
        try:
            yield
        except BackfilledError as error:
            self.notes += [str(error)] * (str(error) not in self.notes)


def _readers(connection: Connection, stream: Stream) -> Readers:
    return Readers.model_construct(stream=stream, models=catalog.models_of(connection, stream.id))


def check_same(stream: Stream, stream_id: int) -> None:
    """A stream that was dropped and made anew is another, for which nothing that was read of a source holds."""
    if stream.id != stream_id:
        raise NotFoundError("The stream was dropped while it was in use.")


def move_cursor(claim: Claim | None, connection: Connection, stream_id: int) -> bool:
    """Store a claimed cursor, and tell whether that was possible.

    A source is no longer new if a cursor has since appeared with its name, at its path, or with its start. Followers
    name a cursor by its start, so for them the name stands in for that.
    """
    if claim is None or (cursor := claim.cursor).version != 1:
        return not claim or cursors.advance(connection, stream_id, claim.cursor)
    if cursor.inode or not cursor.size:
        rivals = cursors.named(connection, stream_id, cursor.name) is not None
    else:
        rivals = any(other.name not in claim.seen for other in cursors.with_heads(connection, stream_id, [cursor.head]))
    if rivals or (cursor.size and cursors.at_path(connection, stream_id, cursor.path) != claim.at_path):
        return False
    cursors.add(connection, stream_id, replace(cursor, open_entries={}))
    return True
