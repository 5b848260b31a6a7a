"""Reading a stream's log."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamlearn.numerics import Ints
from streamlearn.store import segments
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import TARGET, Run, joined
from streamlearn.store.segments import Outline

_PAGE_BYTES = 2**22
_PAGE_SEGMENTS = 1024


@dataclass(frozen=True)
class Retractions:
    """The entry at each of `positions` voids the event at the matching one of `targets`."""

    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    targets: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def up_to(self, position: int) -> "Retractions":
        count = self.positions.searchsorted(position, side="right")
        return Retractions(self.positions[:count], self.targets[:count])

    def last_sound(self, position: int) -> int:
        """The last position up to this one whose statistics hold no event that is retracted later.

        >>> retractions = Retractions(positions=np.array([6, 9]), targets=np.array([3, 5]))
        >>> [retractions.last_sound(position) for position in (2, 3, 7, 9)]
        [2, 2, 2, 9]
        """
        while len(later := self.targets[self.positions > position]) and later.min() <= position:
            position = int(later.min()) - 1
        return position

    def live(self, run: Run) -> Run:
        """The run's events that these leave."""
        if run.kind != "events":
            return run.only(np.zeros(run.events.count, dtype=bool))
        void = self.targets[(self.targets > run.start) & (self.targets <= run.stop)]
        return run.only(~np.isin(run.positions, void)) if len(void) else run


class Log:
    """Each page is read in its own short transaction. Segments may be merged in between, but entries never change."""

    def __init__(self, store: Store, stream_id: int) -> None:
        self.store, self.stream_id = store, stream_id
        self._known = 0, Retractions(), list[int]()  # All retractions and backfills up to that position

    def read(self, start: int, stop: int, fields: Collection[str] | None) -> Iterator[Run]:
        """The entries after position `start` and up to `stop`, with at least these fields; with all if None."""
        limit = 2
        while start < stop:
            runs = self.store.reading(partial(self._page, start, stop, fields, limit))
            for run in joined(runs):
                yield run.between(start, stop)
            start, limit = runs[-1].stop, min(8 * len(runs), _PAGE_SEGMENTS)

    def _page(
        self, start: int, stop: int, fields: Collection[str] | None, limit: int, connection: Connection
    ) -> list[Run]:
        last, size = stop, 0
        for outline in segments.outlines(connection, self.stream_id, start, limit):
            last, size = outline.position, size + outline.size
            if last >= stop or size >= _PAGE_BYTES:
                break
        return segments.read(connection, self.stream_id, start, last, fields)

    def outlines(self, start: int, stop: int) -> Iterator[Outline]:
        while start < stop:
            page = self.store.reading(
                partial(segments.outlines, stream_id=self.stream_id, start=start, limit=_PAGE_SEGMENTS)
            )
            yield from (outline for outline in page if outline.start < stop)
            start = page[-1].position if page else stop

    def retractions(self, position: int) -> Retractions:
        """Those made up to a position that the log has reached."""
        return self._special(position)[0].up_to(position)

    def backfills(self, start: int, stop: int) -> list[int]:
        """The positions of those after `start` and up to `stop`, which the log has reached."""
        return [position for position in self._special(stop)[1] if start < position <= stop]

    def _special(self, position: int) -> tuple[Retractions, list[int]]:
        known, found, backfills = self._known
        if known < position:
            runs, more = self.store.reading(partial(self._special_after, known))
            positions = np.concatenate([found.positions, *(run.positions for run in runs)])
            targets = np.concatenate([found.targets, *(run.events.typed[TARGET].to_numpy() for run in runs)])
            found, backfills = Retractions(positions, targets), backfills + more
            self._known = max(position, int(positions.max(initial=0)), *more), found, backfills
        return found, backfills

    def _special_after(self, start: int, connection: Connection) -> tuple[list[Run], list[int]]:
        """A kind that this version does not know is read too, which refuses it."""
        found = segments.special_outlines(connection, self.stream_id, start)
        others = (outline for outline in found if outline.kind != "backfill")
        runs = [segments.read(connection, self.stream_id, outline.start, outline.position, ())[0] for outline in others]
        return runs, [outline.position for outline in found if outline.kind == "backfill"]
