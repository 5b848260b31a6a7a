"""A model's statistics at a position of its log, and the snapshots on the way."""

from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from threading import Lock

from streamlearn.errors import DamagedError, ExpiredError, StoreError
from streamlearn.model import snapshot
from streamlearn.model.rows import EventRows
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, fold, start_state, statistics_of
from streamlearn.numerics import Mask
from streamlearn.service.state import backfilled
from streamlearn.store import catalog, checkpoints, segments, snapshots
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log, Retractions, Revision
from streamlearn.store.run import Mark, Run

Reporter = Callable[[str, float | None], None]  # A task, and the share of it that is done, if known

_STATISTICS_BYTE_COST = 16  # Bytes of log that take as long to refold as one of statistics takes to save
_UNIT_BYTE_COST = 8  # Likewise for a table of units, which is slower to refold and quicker to save
_ROWS_COST = 2**12  # So many bytes of log take as long to refold as a commit of a few rows.


def fold_run(state: ModelState, log: Log, model: StoredModel, run: Run) -> dict[str, Mask]:
    """Add a run of any kind to a model's state, and tell which of its events were skipped, by reason."""
    if run.kind == "backfill":
        stored = backfilled.stored(log, model, run.stop, state.only)
        assert isinstance(state, Statistics)  # No backfill is ever folded for units.
        state.merge(stored)
        return {}
    return fold(state, run.events, run.arrivals, run.positions) if run.events.count else {}


def expired_error(log: Log, position: int) -> ExpiredError:
    """Return the error for work that needs the log at a position that has expired."""
    name = log.store.reading(lambda connection: catalog.stream(connection, log.stream_id).name)
    return ExpiredError(
        f"Position {position:,} of {name!r} has expired: up to position {log.expired():,} the log holds only a "
        "checkpoint of its models, and no events."
    )


class Learner:
    """A learner holds one model's state at a position, from 0 or from the log's checkpoint on.

    With `only`, it may come to hold no other key than that.
    """

    def __init__(self, log: Log, model: StoredModel, only: str | None = None) -> None:
        self.log, self.model, self._only = log, model, only
        self.state, self.mark = start_state(model.spec), Mark()
        self.revision = log.revision()  # Its state holds only as long as the log has this one.
        self.fields = {name for name, _ in model.spec.reads}
        self.sound = True  # False once a fold has failed halfway
        self.saving = True
        self.trusted: Container[int] | None = None  # The snapshots that it may start from, if not all
        self.repaired: list[int] = []  # Damaged snapshots that it has passed over
        self.saved: deque[int] = deque(maxlen=2**16)  # The last snapshots that it wrote
        self.lock = Lock()
        self._tail_cost, self._byte_cost = 0, _UNIT_BYTE_COST if model.spec.unit else _STATISTICS_BYTE_COST

    @property
    def statistics(self) -> Statistics:
        return statistics_of(self.state)

    @property
    def position(self) -> int:
        return self.mark.position

    def seek(self, position: int, report: Reporter | None = None) -> None:
        """Go to a position, from here or from a snapshot, whichever is nearer and holds no event retracted since.

        It never passes a backfill that has not been folded for its model. So no snapshot, and no learner in any
        process, holds statistics that lack one.
        """
        revision = self.log.revision()
        while True:
            if revision != self.revision or not self.log.holds(self.mark):
                self._reset()
            self.revision = revision
            if position < revision.expired:
                raise expired_error(self.log, position)
            if position == self.position:
                return
            try:
                self._advance(position, report)
            except ExpiredError:
                if self.log.revision() == revision:
                    raise
            if (revision := self.log.revision()) == self.revision:  # Otherwise the log was revised meanwhile.
                return

    def _advance(self, position: int, report: Reporter | None) -> None:
        retractions = self.log.retractions(position)
        if self.position > position or retractions.last_sound(self.position) < self.position:
            self._reset()
        backfilled.require(self.log, self.model, self.log.backfills(self.position, position))
        self.log.store.reading(partial(self._load, position, retractions))
        start = self.position
        for stop in [*sorted(at for at in self.repaired if start < at < position), position]:
            for run in self.log.read(self.position, stop, self.fields, after=self.mark):
                self.learn(retractions.live(run))
                if retractions.last_sound(self.position) == self.position:
                    self.save_if_due()
                if report:
                    report(f"Learning {self.model.name}", (self.position - start) / (position - start))

    def _reset(self) -> None:
        self.state, self.mark, self._tail_cost = start_state(self.model.spec), Mark(), 0

    def start_from(self, state: ModelState) -> None:
        """Go on from this state where the log starts, as if it were the checkpoint's, and use no snapshot."""
        self.state, self.trusted = state, ()
        self.mark = self.log.store.reading(self._first_mark)

    def _first_mark(self, connection: Connection) -> Mark:
        stream_id = self.model.stream_id
        return segments.mark_at(connection, stream_id, segments.expired(connection, stream_id)) or Mark()

    def _load(self, at: int, retractions: Retractions, connection: Connection) -> None:
        """Leap to the best snapshot up to a position, or else to the checkpoint."""
        expired = segments.expired(connection, self.model.stream_id)
        while (at := snapshots.newest(connection, self.model, at)) > max(self.position, expired):
            mark = segments.mark_at(connection, self.model.stream_id, at)
            if mark and retractions.last_sound(at) == at and (self.trusted is None or at in self.trusted):
                try:
                    head = snapshots.header(connection, self.model, at)
                    only = self._only if len(head.first_keys) > 1 and not self.repaired else None
                    parts = snapshots.parts(connection, self.model, at, head, only)
                    self.state = snapshot.unpack_state(self.model.spec, head, parts, only)
                    self.mark, self._tail_cost = mark, 0
                except DamagedError:
                    self.repaired.append(at)
            at = retractions.last_sound(at - 1)
        if self.position < expired:
            stored = checkpoints.load(connection, self.model.stream_id, self.model.spec, self._only)
            self.state = stored or start_state(self.model.spec)
            self.mark, self._tail_cost = self._first_mark(connection), 0

    def learn(self, run: Run) -> dict[str, Mask]:
        """Fold the live events that come next, and tell which were skipped, by reason."""
        assert run.start == self.position
        self.sound = False
        skipped = fold_run(self.state, self.log, self.model, run)
        self.mark, self.sound = run.end, True
        self._tail_cost += run.cost
        if run.kind == "backfill":
            self._tail_cost += snapshots.SPACING_BYTES // 8 + 2 * _STATISTICS_BYTE_COST * self.state.nbytes()
        return skipped

    def learn_rows(self, rows: EventRows, arrival: int, end: Mark) -> list[str]:
        """Fold the rows that come next, one at a time, and return the reason for each that was skipped."""
        self.sound = False
        fold_one = self.state.fold_one
        numbered = enumerate(rows.typed, self.mark.position + 1)
        skipped = [reason for position, row in numbered if (reason := fold_one(row, arrival, position))]
        self.mark, self.sound = end, True
        self._tail_cost += _ROWS_COST
        return skipped

    def settle(self) -> bool:
        """End one caller's use of it, and tell whether it can serve another."""
        self._only, self.repaired = None, []
        return self.sound and self.state.only is None

    def is_snapshot_due(self) -> bool:
        """Tell whether the tail would cost more to refold than a snapshot does to write, or a damaged one is here."""
        excess = self._tail_cost - snapshots.SPACING_BYTES
        is_due = excess > 0 and excess > self._byte_cost * self.state.nbytes()
        return is_due or self.position in self.repaired

    def save_if_due(self) -> None:
        if self.is_snapshot_due():
            self.try_save(patient=False)

    def try_save(self, patient: bool = True) -> None:
        """Save a snapshot if possible. It only saves time, so a busy, full or read-only database is no failure."""
        with suppress(StoreError):
            self.save(patient)

    def save_draft(self, stream: Stream, draft: int) -> None:
        """Save a snapshot for after the stream's next revision."""
        if self.position > self.revision.expired:
            snapshots.save_draft(self.log.store, stream, self.model, self.mark, *snapshot.pack_state(self.state), draft)

    def save(self, patient: bool = True) -> None:
        if self._tail_cost and self.saving and self.state.only is None:
            head, parts = snapshot.pack_state(self.state)
            self._tail_cost //= 2  # Should this fail, the next try comes a while later.
            with self.log.store.write(patient) as connection:
                stream = catalog.stream(connection, self.model.stream_id, lock=True)
                if Revision.read(connection, stream.id) == self.revision:
                    snapshots.save(connection, self.model, self.mark, head, parts)
            self.saved.append(self.position)
            self._tail_cost = 0
