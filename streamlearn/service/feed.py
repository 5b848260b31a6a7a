"""Feeding: parse, commit, fold. Where the source allows it, the three run side by side."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from random import randrange
from threading import Event
from typing import NamedTuple

import polars as pl

from streamlearn.batch import Batch
from streamlearn.errors import BackfilledError, InputError, StoreError
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from streamlearn.service.committer import Committer, CursorMoved
from streamlearn.service.context import Context
from streamlearn.service.feedable import Feedable, reading_of
from streamlearn.service.pipeline import ahead
from streamlearn.service.readings import TELLING_RECORDS as TELLING_RECORDS
from streamlearn.service.readings import Reading, Step
from streamlearn.service.results import Fed, counted
from streamlearn.service.tally import Tally
from streamlearn.sources.door import Door
from streamlearn.sources.inputs import Request
from streamlearn.sources.options import Options
from streamlearn.sources.records import Types
from streamlearn.store import catalog
from streamlearn.store.catalog import StoredModel
from streamlearn.store.compact import compact
from streamlearn.store.run import Run
from streamlearn.store.segments import Blobs

_PARSERS = 2  # polars uses every core, but not all the time.
_COMMITTED_BYTES = 2**26  # Enough to go on while the kernels load
_COMMITS_A_MERGE = 64

Admitted = tuple[Future[tuple[Batch, Blobs]], Step]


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

    def run(self, sources: Sequence[Feedable]) -> Fed:
        self._types()
        readings = [reading_of(source, self._store, self._stream) for source in sources]
        for reading in readings:
            with closing(reading):
                if reading.live:
                    self._warm_up()
                while not self._stop.is_set():
                    with suppress(CursorMoved):  # Go on from where the other process has got to.
                        self._feed(reading)
                        break
        if self._position and any(reading.threaded for reading in readings):
            for model in self._models:
                with self._unless_behind(), self._context.learner(model, self._position) as learner:
                    learner.try_save()
        if self._stop.is_set() and any(reading.resumable for reading in readings):
            raise InputError(f"Stopped after {counted(self._tally.accepted, 'event')}; run the same command to go on.")
        notes = self._notes + [note for reading in readings for note in reading.finish(self._committer())]
        self._types()
        position = self._stream.position if self._position is None else self._position
        return Fed(**self._tally.fields(self._stream.name, position, [m.name for m in self._models], notes))

    def _committer(self) -> Committer:
        return Committer(self._store, self._stream)

    def _feed(self, reading: Reading) -> None:
        halt, committer = _Either(self._stop), self._committer()
        steps = reading.steps(Request(self._options, self._types, halt, committer.known, self._again), committer)
        with ExitStack() as stages:
            admitted = self._parse(reading, steps, halt, stages.enter_context(ThreadPoolExecutor(_PARSERS)))
            if reading.reads_ahead:
                admitted = stages.enter_context(ahead(admitted, _PARSERS + 1))
            commits = self._commit(admitted)
            if reading.threaded:
                commits = stages.enter_context(ahead(commits, _COMMITTED_BYTES, lambda commit: commit.run.cost))
            stages.callback(halt.set)
            for commit in commits:
                self._fold(commit)
                self._context.report(f"{reading.name}: {counted(self._tally.accepted, 'event')}", commit.share)

    def _parse(self, reading: Reading, steps: Iterable[Step], halt: Event, parsers: Executor) -> Iterator[Admitted]:
        def admit(step: Step, door: Door, types: Types) -> tuple[Batch, Blobs]:
            batch = step.admit(door, step.parse(types), types)
            return batch, Blobs.of(batch.events)

        started = False
        for step in steps:
            types = self._types()  # Models come and go while a feed runs.
            door = Door(step.source, self._options.missing, id_field=self._stream.id_field)
            if not started and len((records := step.parse(types)).frame):
                started, step = True, step.parsed(records)
                if not reading.resumed and reading.is_telling(len(records.frame), self._stream.position == 0):
                    door.check_first(records, types, [model.spec for model in self._models])
            if started or reading.marks_time:
                yield parsers.submit(admit, step, door, types), step
            if halt.is_set() and not reading.live:
                return

    def _commit(self, admitted: Iterable[Admitted]) -> Iterator[Committed]:
        for future, step in admitted:
            (batch, blobs), began = future.result(), time.perf_counter()
            run = step.commit(batch, blobs)
            tally = Tally.of(batch, run.events.count, {})
            tally.tombstones = step.tombstones
            yield Committed(run, tally, time.perf_counter() - began, step.share)

    def _fold(self, commit: Committed) -> None:
        run, tally = commit.run, commit.tally
        for model in self._models if run.events.count else ():
            with self._unless_behind(), self._context.learner(model, run.start) as learner:
                tally.skip(model.name, learner.learn(run))
                learner.save_if_due()
        self._position = run.stop
        self._tally.add(tally)
        self._context.observe(self._stream.name, tally, commit.seconds)
        if randrange(_COMMITS_A_MERGE) == 0:  # By chance, so that many short feeds also come to it
            with suppress(StoreError):
                compact(self._store, self._stream.id)

    @contextmanager
    def _unless_behind(self) -> Iterator[None]:
        """A model that lacks a backfill stops neither the stream nor the others."""
        try:
            yield
        except BackfilledError as error:
            self._notes += [str(error)] * (str(error) not in self._notes)

    def _types(self) -> Types:
        stream_id = self._stream.id
        stream, models = self._store.reading(lambda c: (catalog.stream(c, stream_id), catalog.models_of(c, stream_id)))
        self._stream, self._models = stream, models
        return catalog.types_of(stream, models)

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
