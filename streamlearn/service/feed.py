"""Feeding: parse, commit, fold. For files and pipes the three run side by side."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from random import randrange
from threading import Event
from typing import NamedTuple

import polars as pl

from streamlearn.batch import Batch
from streamlearn.errors import InputError, StoreError
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from streamlearn.service.committer import Committer, CursorMoved
from streamlearn.service.context import Context
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Fed, counted
from streamlearn.service.tally import Tally
from streamlearn.sources.door import Door
from streamlearn.sources.follow.source import Followed
from streamlearn.sources.inputs import File, Part, Pipe, Request, Source, Values, parsed
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.store import catalog, cursors
from streamlearn.store.catalog import StoredModel
from streamlearn.store.compact import compact
from streamlearn.store.run import Run
from streamlearn.store.segments import Blobs

TELLING_RECORDS = 100  # With fewer, a running stream's odd events are no sign of a wrong source.

_PARSERS = 2  # polars uses every core, but not all the time.
_COMMITTED_BYTES = 2**26  # Enough to go on while the kernels load
_COMMITS_A_MERGE = 64

Admitted = tuple[Future[tuple[Batch, Blobs]], Part]


class Committed(NamedTuple):
    run: Run
    tally: Tally
    seconds: float
    share: float | None


class Feed:
    """One call of `feed`."""

    def __init__(self, context: Context, stream: str, options: Options, again: bool, stop: Event) -> None:
        self._context, self._store = context, context.store
        self._options, self._again, self._stop = options, again, stop
        self._stream = self._store.reading(lambda connection: catalog.stream_named(connection, stream))
        self._models: list[StoredModel] = []
        self._position: int | None = None  # After this feed's last commit
        self._tally = Tally()
        self._notes: list[str] = []

    def run(self, sources: Sequence[Source | Followed]) -> Fed:
        self._types()
        for source in sources:
            while not self._stop.is_set():
                with suppress(CursorMoved):  # Go on from where the other process has got to.
                    self._feed(source)
                    break
        if self._position and not all(isinstance(source, Values) for source in sources):
            for model in self._models:
                with self._context.learner(model, self._position) as learner:
                    learner.try_save()
        files = [source for source in sources if isinstance(source, File)]
        if files and self._stop.is_set():
            raise InputError(f"Stopped after {counted(self._tally.accepted, 'event')}; run the same command to go on.")
        self._close(files)
        self._types()
        position = self._stream.position if self._position is None else self._position
        return Fed(**self._tally.fields(self._stream.name, position, [m.name for m in self._models], self._notes))

    def _feed(self, source: Source | Followed) -> None:
        halt, committer = _Either(self._stop), Committer(self._store, self._stream)
        request = Request(self._options, self._types, halt, committer.known, self._again)
        if isinstance(source, Pipe | Followed):
            self._warm_up()
        with ExitStack() as stages:
            admitted = self._parse(source, request, committer, stages.enter_context(ThreadPoolExecutor(_PARSERS)))
            if isinstance(source, File | Pipe):  # A followed file looks at its own commits, so it cannot read ahead.
                admitted = stages.enter_context(ahead(admitted, _PARSERS + 1))
            commits = self._commit(admitted, committer)
            if not isinstance(source, Values):  # The caller's own iterator may be tied to its thread.
                commits = stages.enter_context(ahead(commits, _COMMITTED_BYTES, lambda commit: commit.run.cost))
            stages.callback(halt.set)
            for commit in commits:
                self._fold(commit)
                self._context.report(f"{source.name}: {counted(self._tally.accepted, 'event')}", commit.share)

    def _parse(
        self, source: Source | Followed, request: Request, committer: Committer, parsers: Executor
    ) -> Iterator[Admitted]:
        def admit(door: Door, parse: Callable[[Types], Records], types: Types) -> tuple[Batch, Blobs]:
            batch = door.admit(parse(types), types)
            return batch, Blobs.of(batch.events)

        followed, started = isinstance(source, Followed), False
        parts = (
            source.follow(request, committer.lineage, committer.unfinished)
            if isinstance(source, Followed)
            else source.parts(request)
        )
        for part in parts:
            types = self._types()  # Models come and go while a feed runs.
            name = part.cursor.path if followed and part.cursor else source.name
            door = Door(name, self._options.missing, id_field=self._stream.id_field)
            if not started and len((records := part.parse(types)).frame):
                started, part = True, parsed(records, part.cursor, part.share)
                if self._is_telling(source, part, len(records.frame)):
                    door.check_first(records, types, [model.spec for model in self._models])
            if started or followed:
                yield parsers.submit(admit, door, part.parse, types), part
            if request.stop.is_set() and isinstance(source, File | Values):
                return

    def _is_telling(self, source: Source | Followed, part: Part, records: int) -> bool:
        """Whether these first records may get their whole source refused."""
        if isinstance(source, File):
            return not (source.start and source.start.size)
        if part.cursor and part.cursor.version:
            return False
        whole = isinstance(source, Values) or (isinstance(source, Pipe) and source.ended())
        return records >= TELLING_RECORDS or (whole and self._stream.position == 0)

    def _commit(self, admitted: Iterable[Admitted], committer: Committer) -> Iterator[Committed]:
        for future, part in admitted:
            (batch, blobs), began = future.result(), time.perf_counter()
            run = committer.commit(batch, blobs, part.cursor)
            yield Committed(run, Tally.of(batch, run.events.count, {}), time.perf_counter() - began, part.share)

    def _fold(self, commit: Committed) -> None:
        run, tally = commit.run, commit.tally
        for model in self._models if run.events.count else ():
            with self._context.learner(model, run.start) as learner:
                tally.skip(model.name, learner.learn(run))
                learner.save_if_due()
        self._position = run.stop
        self._tally.add(tally)
        self._context.observe(self._stream.name, tally, commit.seconds)
        if randrange(_COMMITS_A_MERGE) == 0:  # By chance, so that many short feeds also come to it
            with suppress(StoreError):
                compact(self._store, self._stream.id)

    def _types(self) -> Types:
        stream_id = self._stream.id
        stream, models = self._store.reading(lambda c: (catalog.stream(c, stream_id), catalog.models_of(c, stream_id)))
        self._stream, self._models = stream, models
        return catalog.types_of(stream, models)

    def _close(self, files: list[File]) -> None:
        """Only now is an --again over: until here, running it once more resumes it."""
        starts = [(file.name, file.start) for file in files if file.start and (file.start.size or file.start.again)]
        self._notes += [f"What had been fed of {name} before was not counted again." for name, at in starts if at.size]
        if starts:
            self._store.writing(lambda c: cursors.close(c, self._stream.id, [start for _, start in starts]))

    def _warm_up(self) -> None:
        """Load the kernels before reading, so that no live event waits for them."""
        for model in self._models:
            Statistics(model.spec).fold(Events.untyped(pl.DataFrame({name: ["1"] for name, _ in model.spec.reads})))


class _Either(Event):
    """Set if it or the caller's event is, so that a failed stage can stop its source without touching the caller's."""

    def __init__(self, other: Event) -> None:
        super().__init__()
        self._other = other

    def is_set(self) -> bool:
        return super().is_set() or self._other.is_set()
