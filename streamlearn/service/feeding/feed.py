"""Parses, commits and folds a feed's events. Where the source allows it, the three run side by side."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from threading import Event
from typing import Any, NamedTuple

from streamlearn.errors import InputError
from streamlearn.readable import counted
from streamlearn.service.feeding.destination import Committer, Destination
from streamlearn.service.feeding.feedable import Feedable, reading_of
from streamlearn.service.feeding.readings import Admitted, Reading, Step
from streamlearn.service.feeding.repeats import RepeatGuard
from streamlearn.service.feeding.updates import CursorMoved
from streamlearn.service.feeding.watch import FeedWatch
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Fed
from streamlearn.service.state.appending import Receipt
from streamlearn.service.tally import Tally
from streamlearn.sources.inputs import ReadRequest
from streamlearn.sources.options import Options

_PARSERS = 2  # polars uses every core, but not all the time.
_COMMITTED_BYTES = 2**26  # Enough to go on while the kernels load
_CELL_BYTES = 16  # polars leaves the view of each text out of its estimate.


class Committed(NamedTuple):
    """A step that is durable, and that the models have yet to learn."""

    receipt: Receipt
    seconds: float
    share: float | None
    unread_bytes: int  # The memory of the fields that no model reads, which the receipt holds too

    def cost(self) -> int:
        return self.receipt.cost + self.unread_bytes


class Feed:
    """One call of `feed`."""

    def __init__(self, destination: Destination, options: Options, again: bool, stop: Event) -> None:
        self._destination = destination
        self._options, self._again, self._stop = options, again, stop
        self._position: int | None = None  # After this feed's last commit
        self._tally, self._repeats = Tally(), RepeatGuard(destination)
        self._watch = FeedWatch(destination)
        self._notes: dict[str, None] = {}

    def run(self, sources: Sequence[Feedable]) -> Fed:
        return self.read([reading_of(source, self._destination) for source in sources])

    def read(self, readings: Sequence[Reading]) -> Fed:
        with self._watch.running(readings):
            for reading in readings:
                with closing(reading), self._watch.reading(reading):
                    self._read_one(reading)
        if self._position and any(reading.threaded for reading in readings):
            self._destination.end(position=self._position)
        if self._stop.is_set() and any(reading.resumable for reading in readings):
            raise InputError(f"Stopped after {counted(self._tally.accepted, 'event')}; run the same command to go on.")
        notes = [note for reading in readings for note in reading.finish(Committer(self._destination))]
        self._repeats.finish()
        if self._position is None:
            self._destination.types()
        stream, models = self._destination.stream, self._destination.definition.named
        position = stream.position if self._position is None else self._position
        return Fed(**self._tally.fields(stream.name, position, models, [*notes, *self._notes]))

    def _read_one(self, reading: Reading) -> None:
        if reading.live:
            self._destination.warm_up()
        while not self._stop.is_set():
            try:
                self._feed(reading)
                break
            except CursorMoved:  # Go on from where the other process has got to.
                continue
            except InputError as error:
                if not reading.set_aside(error):
                    raise

    def _feed(self, reading: Reading) -> None:
        halt, committer = _LinkedEvent(self._stop), Committer(self._destination)
        options = self._destination.fitted(self._options)
        open_files = ExitStack()
        request = ReadRequest(options, self._destination.types, halt, committer.known, self._again, open_files)
        steps = reading.steps(request, committer)
        with open_files, ExitStack() as stages:
            admits = self._parse(reading, steps, halt)
            if reading.reads_ahead:
                parsers = stages.enter_context(ThreadPoolExecutor(_PARSERS))
                begun = (parsers.submit(admit).result for admit in admits)
                admits = stages.enter_context(ahead(begun, _PARSERS + 1))

            def on_own_thread(items: Iterable[Any]) -> Iterator[Any]:
                return stages.enter_context(ahead(items, 1)) if reading.reads_ahead else iter(items)

            admitted = (admit() for admit in admits)
            commits = self._commit(committer, self._repeats.screened(reading, request, admitted, on_own_thread))
            if reading.threaded:
                commits = stages.enter_context(ahead(commits, _COMMITTED_BYTES, Committed.cost))
            stages.callback(halt.set)
            for commit in commits:
                self._fold(commit)
                self._destination.report(f"{reading.name}: {counted(self._tally.accepted, 'event')}", commit.share)

    def _parse(self, reading: Reading, steps: Iterable[Step], halt: Event) -> Iterator[Callable[[], Admitted]]:
        """Yield a call for each step that admits it. The first records are parsed at once, to screen the source."""
        started = False
        for step in steps:
            types = self._destination.types()  # Models come and go while a feed runs.
            definition = self._destination.definition
            validator = definition.validator(step.source, self._options.missing)
            if not started:
                records = step.parse(types)
                started, step = len(records.frame) > 0, step.parsed(records)
                if started:
                    reading.screen(records, validator, definition)
            if started or reading.commits_empty_steps:
                yield partial(step.admit, validator, types)
            if halt.is_set() and not reading.live:
                return

    def _commit(self, committer: Committer, admitted: Iterable[Admitted]) -> Iterator[Committed]:
        for step, records, batch, blobs in admitted:
            began = time.perf_counter()
            if step.update:
                receipt = self._destination.local().commit_with(step.update, batch, blobs)
            else:
                receipt = committer.commit(batch, blobs, step.cursor, step.voids)
            receipt.tally.tombstones = step.tombstones
            receipt.tally.notes = list(records.notes)  # A daemon does not hear of them from its client.
            unread = batch.events.unread
            unread_bytes = int(unread.estimated_size()) + _CELL_BYTES * unread.width * unread.height
            yield Committed(receipt, time.perf_counter() - began, step.share, unread_bytes)

    def _fold(self, commit: Committed) -> None:
        self._destination.learn(commit.receipt, commit.seconds)
        self._notes |= dict.fromkeys(commit.receipt.notes)
        self._position = commit.receipt.position
        self._tally.add(commit.receipt.tally)
        self._watch.count(commit.receipt.tally)


class _LinkedEvent(Event):
    """An event that is also set if the caller's is. A failed stage sets it to stop its source, and nothing else."""

    def __init__(self, other: Event) -> None:
        super().__init__()
        self._other = other

    def is_set(self) -> bool:
        return super().is_set() or self._other.is_set()
