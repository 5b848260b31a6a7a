"""Feeding: parse, commit, fold. For files and pipes the three run side by side."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from random import randrange
from threading import Event

import numpy as np
import polars as pl

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import InputError, StoreError
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from streamlearn.service.context import Context
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Fed, counted, reason_notes, unusable
from streamlearn.sources.door import Door
from streamlearn.sources.formats import Options
from streamlearn.sources.inputs import File, Part, Pipe, Request, Source, Values, parsed
from streamlearn.sources.records import Records, Types
from streamlearn.sources.resume import Known
from streamlearn.store import catalog, cursors
from streamlearn.store.append import append
from streamlearn.store.catalog import StoredModel
from streamlearn.store.compact import compact
from streamlearn.store.connection import Connection
from streamlearn.store.run import Run
from streamlearn.store.segments import Blobs

_PARSERS = 2  # polars uses every core, but not all the time.
_COMMITTED_BYTES = 2**26  # Enough to go on while the kernels load
_COMMITS_A_MERGE = 64
_TELLING_RECORDS = 100  # With fewer, a running stream's odd events are no sign of a wrong source.

Encoded = tuple[Batch, Blobs]


@dataclass
class Tally:
    accepted: int = 0
    duplicates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    skipped: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    notes: list[str] = field(default_factory=list)


class Feed:
    """One call of `feed`."""

    def __init__(self, context: Context, stream: str, options: Options, again: bool, stop: Event) -> None:
        self._context, self._store, self._options, self._again, self._stop = (
            context,
            context.store,
            options,
            again,
            stop,
        )
        with self._store.read() as connection:
            self._stream = catalog.stream_named(connection, stream)
        self._models: list[StoredModel] = []
        self._position = self._stream.position
        self._tally = Tally()
        self._rivals: set[str] = set()
        self._repeats: set[str] = set()  # The cursors that this feed reads again

    def run(self, sources: Sequence[Source]) -> Fed:
        self._types()
        for source in sources:
            while not self._stop.is_set():
                try:
                    self._feed(source)
                    break
                except cursors.CursorMoved:
                    continue  # Another process feeds the same file; go on from where it has got to.
        stopped = self._stop.is_set()
        if not all(isinstance(source, Values) for source in sources) and self._tally.accepted:
            for model in self._models:
                with self._context.learner(model, self._position) as learner:
                    learner.try_save()
        if stopped and any(isinstance(source, File) for source in sources):
            raise InputError(f"Stopped after {counted(self._tally.accepted, 'event')}; run the same command to go on.")
        if self._repeats:
            with self._store.write() as connection:
                cursors.end_again(connection, self._stream.id, self._repeats)
        return self._result()

    def _feed(self, source: Source) -> None:
        halt = _Either(self._stop)
        with ExitStack() as stages:
            if isinstance(source, Pipe):
                self._warm_up()
            parsers = stages.enter_context(ThreadPoolExecutor(_PARSERS))
            threaded = not isinstance(source, Values)  # The caller's own iterator may be tied to its thread.
            admitted = self._parse(source, Request(self._options, self._types, halt, self._known, self._again), parsers)
            committed = self._commit(stages.enter_context(ahead(admitted, _PARSERS + 1)) if threaded else admitted)
            if threaded:
                committed = stages.enter_context(ahead(committed, _COMMITTED_BYTES, lambda item: item[0].cost))
            stages.callback(halt.set)
            for run, share in committed:
                self._fold(run)
                self._context.report(f"{source.name}: {counted(self._tally.accepted, 'event')}", share)
        if isinstance(source, File) and source.start:
            self._account_for(source)

    def _parse(self, source: Source, request: Request, parsers: Executor) -> Iterator[tuple[Future[Encoded], Part]]:
        door, started = Door(source.name, self._options.missing), False

        def admit(parse: Callable[[Types], Records], types: Types) -> Encoded:
            return (batch := door.admit(parse(types), types)), Blobs.of(batch.events)

        for part in source.parts(request):
            types = self._types()  # Models come and go while a feed runs.
            if not started and len((records := part.parse(types)).frame):
                started, part = True, parsed(records, part.cursor, part.share)
                if self._is_telling(source, len(records.frame)):
                    door.check_first(records, types, [model.spec for model in self._models])
            if started:
                yield parsers.submit(admit, part.parse, types), part
            if request.stop.is_set() and not isinstance(source, Pipe):
                return

    def _is_telling(self, source: Source, records: int) -> bool:
        """Whether these first records may get their whole source refused."""
        if isinstance(source, File):
            return not (source.start and source.start.size)
        return records >= _TELLING_RECORDS or (
            self._stream.position == 0 and (isinstance(source, Values) or source.ended())
        )

    def _commit(self, admitted: Iterable[tuple[Future[Encoded], Part]]) -> Iterator[tuple[Run, float | None]]:
        """One transaction holds the events, the rejects and the cursor."""
        versions: dict[str, int] = {}
        for future, part in admitted:
            batch, blobs = future.result()
            cursor = part.cursor and replace(
                part.cursor, version=versions.get(part.cursor.name, part.cursor.version) + 1
            )
            run = self._store.writing(partial(self._append, batch, blobs, cursor))
            versions |= {cursor.name: cursor.version} if cursor else {}
            self._position = run.stop
            self._tally.accepted += run.events.count
            self._tally.duplicates += batch.events.count - run.events.count
            self._tally.rejected.update(reject.reason for reject in batch.rejects)
            yield run, part.share

    def _append(self, batch: Batch, blobs: Blobs, cursor: Cursor | None, connection: Connection) -> Run:
        run, _ = append(connection, catalog.stream(connection, self._stream.id, lock=True), batch, blobs)
        if cursor:
            cursors.advance(
                connection, self._stream.id, replace(cursor, arrival=int(run.arrivals[-1, 1])), self._rivals
            )
        return run

    def _fold(self, run: Run) -> None:
        for model in self._models if run.events.count else ():
            with self._context.learner(model, run.start) as learner:
                self._tally.skipped[model.name].update({why: int(np.sum(m)) for why, m in learner.learn(run).items()})
                learner.save_if_due()
        if randrange(_COMMITS_A_MERGE) == 0:  # By chance, so that many short feeds also come to it
            with suppress(StoreError):
                compact(self._store, self._stream.id)

    def _types(self) -> Types:
        stream, self._models = self._store.reading(
            lambda connection: (
                catalog.stream(connection, self._stream.id),
                catalog.models_of(connection, self._stream.id),
            )
        )
        return catalog.types_of(stream, self._models)

    def _known(self, path: str, head: str) -> Known:
        with self._store.read() as connection:
            known = Known(
                cursors.candidates(connection, self._stream.id, head),
                cursors.at_path(connection, self._stream.id, path),
            )
            self._position = catalog.stream(connection, self._stream.id).position
        self._rivals = {cursor.name for cursor in known.cursors}
        return known

    def _account_for(self, source: File) -> None:
        start = source.start
        assert start is not None
        if start.again:
            self._repeats.add(start.name)
        if start.size:
            self._tally.notes.append(f"What had been fed of {source.name} before was not counted again.")
            with self._store.write() as connection:
                cursors.note_path(connection, self._stream.id, start)

    def _warm_up(self) -> None:
        """Load the kernels before reading, so that no live event waits for them."""
        for model in self._models:
            Statistics(model.spec).fold(Events.untyped(pl.DataFrame({name: ["1"] for name, _ in model.spec.reads})))

    def _result(self) -> Fed:
        tally, rejected = self._tally, self._tally.rejected.total()
        skipped = {model.name: Counter[str]() for model in self._models} | tally.skipped
        notes = tally.notes + reason_notes("Rejected", "record", tally.rejected)
        for name, reasons in skipped.items():
            notes += reason_notes(f"{name} skipped", "event", reasons)
        return Fed(
            stream=self._stream.name,
            read=tally.accepted + tally.duplicates + rejected,
            accepted=tally.accepted,
            duplicates=tally.duplicates,
            rejected=rejected,
            position=self._position,
            skipped={name: reasons.total() for name, reasons in skipped.items()},
            unusable={name: unusable(reasons) for name, reasons in skipped.items()},
            notes=notes,
        )


class _Either(Event):
    """Set if it or the caller's event is, so that a failed stage can stop its source without touching the caller's."""

    def __init__(self, other: Event) -> None:
        super().__init__()
        self._other = other

    def is_set(self) -> bool:
        return super().is_set() or self._other.is_set()
