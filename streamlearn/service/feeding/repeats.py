"""Refuses a file whose rows the stream has counted already, from a file of other bytes or by any other way.

Each batch gets a quick look. Only if that finds more known rows than chance would is the rest of the file read ahead,
and judged as a whole.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import polars as pl

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import InputError, LimitError, StreamlearnError
from streamlearn.model.events import Events
from streamlearn.model.overlap import Numbered, StreamRows, refusal
from streamlearn.model.samples import Hashed, Hasher, Sample
from streamlearn.model.spec import POSITION
from streamlearn.readable import counted
from streamlearn.service.feeding.destination import Committer, Destination
from streamlearn.service.feeding.readings import Admitted, FileReading, Reading
from streamlearn.service.state.sampling import extend
from streamlearn.sources.inputs import File, ReadRequest
from streamlearn.sources.records import Records
from streamlearn.store.samples import Stretch, end_of
from streamlearn.store.segments import Blobs

_LAST_ROWS = 2**14

Stage = Callable[[Iterable[Any]], Iterator[Any]]


class RepeatGuard:
    """A guard screens the files of one feed. A `dry` one changes no cursor."""

    def __init__(self, destination: Destination, dry: bool = False) -> None:
        self._destination, self._dry = destination, dry
        self._stretches: list[Stretch] = []  # These cover the log, unless another process has added to it.

    def screened(
        self, reading: Reading, request: ReadRequest, items: Iterable[Admitted], stage: Stage = iter
    ) -> Iterable[Admitted]:
        """Yield the items, up to an error if they repeat the stream's rows. Commit each before taking the next.

        `stage` may run the hashing of their rows on a thread of its own.
        """
        if not isinstance(reading, FileReading) or request.again or self._destination.stream.id_field:
            return items
        hasher = Hasher()
        return self._screened(reading, request, stage((item, hasher.enough(item.batch.events)) for item in items))

    def finish(self) -> None:
        """Store the samples of what was fed, which spares the next feed reading that from the log."""
        if self._is_current():
            self._destination.keep_stretches(self._stretches)

    def _is_current(self) -> bool:
        return bool(self._stretches) and end_of(self._stretches) == self._destination.read_definition().stream.position

    def _screened(
        self, reading: FileReading, request: ReadRequest, items: Iterator[tuple[Admitted, Hashed]]
    ) -> Iterator[Admitted]:
        """Screen one file.

        An item is held until the next has passed, since a few repeated rows at its end may not show alone.
        """
        for held, hashed in items:  # noqa: B007
            if len(held.records.frame):
                break
            yield held  # A header alone
        else:
            return
        stretches = self._stretches if self._is_current() else self._destination.stretches()
        self._stretches = []  # Until all of this file has been committed
        check = _FileCheck(self._destination, reading, request, stretches, self._dry)
        check.refuse_own_export(held.records)
        check.look_at(hashed)
        while True:
            try:
                following = next(items, None)
            except StreamlearnError:
                yield held  # A feed that meets a fault stores all that came before it.
                raise
            if following is None:
                break
            check.look_at(following[1])
            yield held
            check.stored += hashed.events
            _add(stretches, hashed)
            held, hashed = following
        if len(hashed.rows) < hashed.events:  # Exports overlap at their ends, so the last rows are all looked at.
            check.look_at(Hasher().whole(held.batch.events.slice(max(hashed.events - _LAST_ROWS, 0), hashed.events)))
        yield held
        _add(stretches, hashed)
        self._stretches = stretches


def _add(stretches: list[Stretch], hashed: Hashed) -> None:
    if hashed.events:
        start = end_of(stretches)
        extend(stretches, Stretch(start, start + hashed.events, Sample.of(hashed)))


class _FileCheck:
    """A check compares one file with what the stream held before it."""

    def __init__(
        self, destination: Destination, reading: FileReading, request: ReadRequest, stretches: list[Stretch], dry: bool
    ) -> None:
        self._destination, self._reading, self._request, self._dry = destination, reading, request, dry
        self._known = StreamRows([stretch.sample for stretch in stretches])
        self._judged = False
        self.stored = 0  # How many of the file's events have been committed

    def refuse_own_export(self, records: Records) -> None:
        """Refuse the stream's own export.

        An export gives its rows' positions, so even the plainest rows show where they came from.
        """
        if POSITION not in records.frame or self._reading.resumed:
            return
        types, stream = self._request.types(), self._destination.stream
        validator = self._destination.definition.validator(self._reading.name, self._request.options.missing)
        exported = Numbered.exported(records.frame[POSITION], validator.fields(records, types), types)
        if exported and exported.is_exported_from(self._destination.logged_rows(*exported.span), stream.live_events):
            raise refusal(self._reading.name, f"is an export of {stream.name!r} itself")

    def look_at(self, batch: Hashed) -> None:
        """Judge the whole file, once, if a batch holds more known rows than chance explains."""
        if self._judged or not self._known.suspects_batch(batch):
            return
        self._judged = True
        file, committer = copy(self._reading.file), Committer(self._destination)
        if self._known.is_repeated_by(self._events(file, committer)):
            raise self._refusal(file.start, committer)

    def _events(self, file: File, committer: Committer) -> Iterator[Events]:
        """Yield the file's events from its stored cursor on. The feed reports a fault when it gets there."""
        types = self._request.types()
        validator = self._destination.definition.validator(file.name, self._request.options.missing)
        with suppress(InputError, LimitError):
            for part in file.parts(replace(self._request, known=committer.known)):
                yield validator.admit(part.parse(types), types).events
                if self._request.stop.is_set():
                    return

    def _refusal(self, start: Cursor | None, committer: Committer) -> InputError:
        """Return the error for a file that repeats rows.

        Once some of the file has been counted, --again must go on from there, as it does after an interruption.
        """
        name, cause = self._reading.name, f"repeats rows that {self._destination.stream.name!r} has already counted"
        if start is None or not start.size:
            return refusal(name, cause)
        if not self._dry:
            committer.close(start)
            nothing = Events(0, pl.DataFrame())
            committer.commit(Batch(nothing, {}), Blobs.of(nothing), replace(start, again=True))
        if self.stored and not self._dry:
            return refusal(
                name, cause, f"the feed stopped before them, after {counted(self.stored, 'new event')}", "the rest"
            )
        return refusal(name, cause, "no more of it was stored", "the rest")
