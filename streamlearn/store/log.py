"""Reading a stream's log."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import DamagedError, StoreError
from streamlearn.model.events import Events
from streamlearn.numerics import Ints
from streamlearn.store import catalog, erasures, segments
from streamlearn.store.catalog import Head
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import TARGET, Mark, Run, between, joined
from streamlearn.store.segments import Outline

_PAGE_BYTES = 2**22
_PAGE_SEGMENTS = 1024
_LAST_ENTRIES = 1000
_IDS_AHEAD = 2**14


@dataclass(frozen=True)
class Retractions:
    """The entry at each of `positions` voids the event or backfill at the matching one of `targets`.

    The events at the rising positions `erased` are void from the start.
    """

    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    targets: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    erased: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def up_to(self, position: int) -> "Retractions":
        count = self.positions.searchsorted(position, side="right")
        return Retractions(self.positions[:count], self.targets[:count], self.erased)

    def last_sound(self, position: int) -> int:
        """Return the last position up to this one whose statistics hold no event that is retracted later.

        >>> retractions = Retractions(positions=np.array([6, 9]), targets=np.array([3, 5]))
        >>> [retractions.last_sound(position) for position in (2, 3, 7, 9)]
        [2, 2, 2, 9]
        """
        while len(later := self.targets[self.positions > position]) and later.min() <= position:
            position = int(later.min()) - 1
        return position

    def live(self, run: Run) -> Run:
        """Return the run without its void events. A retracted backfill becomes as empty as a retraction."""
        if run.kind != "events":
            empty = run.only(np.zeros(run.events.count, dtype=bool))
            return replace(empty, kind="retractions") if run.stop in self.targets else empty
        void = self.targets[(self.targets > run.start) & (self.targets <= run.stop)]
        void = np.append(void, between(self.erased, run.start, run.stop))
        return run.only(~np.isin(run.positions, void)) if len(void) else run


class HistoryChanged(StoreError):
    """The log no longer holds entries that were read from it."""

    def __init__(self) -> None:
        super().__init__("The database failed over or was restored while its log was being read; try again.")


class Revision(NamedTuple):
    """A revision says how often a log has been erased from, and the position up to which it has expired.

    A state that was folded under one revision is not used under a later one.
    """

    erasures: int = 0
    expired: int = 0

    @classmethod
    def read(cls, connection: Connection, stream_id: int) -> "Revision":
        return cls(erasures.count(connection, stream_id), segments.expired(connection, stream_id))


class _Special(NamedTuple):
    """These are all retractions, erasures and backfills up to a mark, under one version of the stream."""

    end: Mark
    version: int | None
    retractions: Retractions
    backfills: list[int]


_NONE_KNOWN = _Special(Mark(), None, Retractions(), [])


def read_page(
    connection: Connection, stream_id: int, start: int, stop: int, fields: Collection[str] | None, limit: int
) -> list[Run]:
    """Read whole segments from position `start` towards `stop`: at least one, and at most `limit` or a few MB."""
    last, size = stop, 0
    for outline in segments.outlines(connection, stream_id, start, limit):
        last, size = outline.position, size + outline.size
        if last >= stop or size >= _PAGE_BYTES:
            break
    return segments.read(connection, stream_id, start, last, fields)


class Log:
    """This reads one stream's log.

    Each page is read in its own short transaction, which checks that the page before it is still in the log.
    With `erasing`, it reads as it will once the events at those positions have been erased.
    """

    def __init__(self, store: Store, stream_id: int, erasing: Ints | None = None) -> None:
        self.store, self.stream_id = store, stream_id
        self._known, self._erasing = _NONE_KNOWN, erasing
        self._revised: tuple[int | None, Revision] = None, Revision()  # The stream's version, and its revision then

    def revision(self) -> Revision:
        """Return the log's revision. It changes only with the stream's version, so as a rule one small read tells."""
        row, (version, revision) = self.store.fetch(catalog.HEAD, {"id": self.stream_id}), self._revised
        if row is None:
            raise catalog.dropped()
        if Head._make(row).version != version:
            revision = self.store.reading(partial(Revision.read, stream_id=self.stream_id))
            self._revised = Head._make(row).version, revision
        return revision

    def expired(self) -> int:
        """Return the position after which the log holds its entries. Up to there it has only a checkpoint."""
        return self.revision().expired

    def holds(self, mark: Mark) -> bool:
        return not mark.position or self.store.reading(partial(segments.holds, stream_id=self.stream_id, mark=mark))

    def read(self, start: int, stop: int, fields: Collection[str] | None, after: Mark | None = None) -> Iterator[Run]:
        """Yield the entries after position `start` and up to `stop`, with at least these fields; with all if None.

        With `after`, they are the continuation of that history. Without it, those that have expired are left out.
        """
        limit, start = 2, start if after else max(start, self.expired())
        while start < stop:
            runs = self.store.reading(partial(self._page, start, stop, fields, limit, after))
            for run in joined(runs):
                yield run.between(start, stop)
            start, after, limit = runs[-1].stop, runs[-1].end, min(8 * len(runs), _PAGE_SEGMENTS)

    def read_at(self, positions: Ints, ahead: int, fields: Collection[str] | None = None) -> Iterator[Run]:
        """Yield the entries at these rising positions. From each that it lacks, it reads so many positions `ahead`."""
        positions = positions[positions > self.expired()]
        while len(positions):
            start = int(positions[0]) - 1
            stop = min(start + ahead, int(positions[-1]))
            runs = self.store.reading(partial(self._page, start, stop, fields, _PAGE_SEGMENTS, None))
            for run in joined(runs):
                yield run.only(np.isin(run.positions, positions[: positions.searchsorted(run.stop, side="right")]))
            positions = positions[positions > runs[-1].stop]

    def ids_at(self, positions: Ints, id_field: str) -> Iterator[tuple[pl.Series, Ints]]:
        """Yield the ids of the events at these rising positions, and the positions of those that have one, in parts."""
        for run in self.read_at(positions, _IDS_AHEAD, [id_field]):
            names = run.events.read(id_field, "text")[0]
            if names.count():
                yield names.drop_nulls(), run.positions[names.is_not_null().to_numpy()]

    def live_events(self, start: int, stop: int, fields: Collection[str] | None, as_of: int) -> Iterator[Run]:
        """Do as `read` does, for the events alone that have not been retracted up to position `as_of`."""
        runs = map(self.retractions(as_of).live, self.read(start, stop, fields))
        return (run for run in runs if run.events.count)

    def last_events(self, position: int) -> list[Events]:
        """Return the events among the last entries up to a position, which show what fields the stream has."""
        return [run.events for run in self.live_events(max(position - _LAST_ENTRIES, 0), position, None, as_of=0)]

    def _page(
        self,
        start: int,
        stop: int,
        fields: Collection[str] | None,
        limit: int,
        after: Mark | None,
        connection: Connection,
    ) -> list[Run]:
        if after and not segments.holds(connection, self.stream_id, after):
            if after.position < segments.expired(connection, self.stream_id):
                raise segments.expired_meanwhile()
            raise HistoryChanged
        return read_page(connection, self.stream_id, start, stop, fields, limit)

    def outlines(self, start: int, stop: int) -> Iterator[Outline]:
        start = max(start, self.expired())
        while start < stop:
            page = self.store.reading(
                partial(segments.outlines, stream_id=self.stream_id, start=start, limit=_PAGE_SEGMENTS)
            )
            yield from (outline for outline in page if outline.start < stop)
            start = page[-1].position if page else stop

    def retractions(self, position: int) -> Retractions:
        """Return the retractions up to a position that the log has reached."""
        return self.store.reading(self._special).retractions.up_to(position)

    def backfills(self, start: int, stop: int, as_of: int | None = None) -> list[int]:
        """Return the positions of the backfills after `start` and up to `stop`, which the log has reached.

        It leaves out those that were retracted up to position `as_of`, which is by default `stop`.
        """
        special = self.store.reading(self._special)
        void = special.retractions.up_to(stop if as_of is None else as_of).targets
        return [position for position in special.backfills if start < position <= stop and position not in void]

    def _special(self, connection: Connection) -> _Special:
        """Return all retractions and backfills.

        They are found through an index, which has no checksum, so the stream's own counts must bear it out.
        """
        stream, known = catalog.stream(connection, self.stream_id), self._known
        if (known.end, known.version) == (stream.end, stream.version):
            return known
        if known.version != stream.version or not segments.holds(connection, stream.id, known.end):
            expired, erased = segments.expired(connection, stream.id), erasures.targets(connection, stream.id)
            erased = erased if self._erasing is None else np.union1d(erased, self._erasing)
            known = _Special(Mark(expired), stream.version, Retractions(erased=erased), [])
        positions, targets, backfills = [known.retractions.positions], [known.retractions.targets], [*known.backfills]
        for outline in segments.special_outlines(connection, stream.id, known.end.position):
            if outline.kind == "backfill":
                backfills += range(outline.start + 1, outline.position + 1)
                continue
            run = segments.read(connection, stream.id, outline.start, outline.position, ())[0]  # It refuses a new kind.
            if run.kind == "retractions":
                positions.append(run.positions)
                targets.append(run.events.typed[TARGET].to_numpy())
        retractions = Retractions(np.concatenate(positions), np.concatenate(targets), known.retractions.erased)
        found = len(np.unique(retractions.positions)), len(set(backfills))
        if found != (stream.retracted, stream.backfills):
            raise DamagedError(
                f"The index of the retractions and backfills of {stream.name!r} is damaged; restore the database "
                "from a backup or an export."
            )
        self._known = known = _Special(stream.end, stream.version, retractions, backfills)
        return known
