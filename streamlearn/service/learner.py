"""A model's statistics at a position of its log, and the snapshots on the way."""

from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from streamlearn.errors import DamagedError, StoreError
from streamlearn.model import snapshot
from streamlearn.model.statistics import Statistics
from streamlearn.store import log, snapshots
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Store
from streamlearn.store.log import Run

Reporter = Callable[[str, float | None], None]  # A task, and the share of it that is done, if known

# Costs, in the bytes of log that take as long to refold. A snapshot is due once the tail costs more than it does.
_SNAPSHOT_COST = 12 * 2**20
_STATISTICS_BYTE_COST = 16


class Learner:
    def __init__(
        self, store: Store, model: StoredModel, statistics: Statistics | None = None, position: int = 0
    ) -> None:
        self.store, self.model, self.position = store, model, position
        self.statistics = statistics or Statistics(model.spec)
        self.fields = {name for name, _ in model.spec.reads}
        self.saving = self.statistics.only is None
        self.repaired: list[int] = []  # Damaged snapshots that it passed over
        self.saved: deque[int] = deque(maxlen=2**16)  # The last snapshots that it wrote
        self._tail_cost = 0

    @classmethod
    def load(cls, store: Store, model: StoredModel, at: int, only: str | None = None) -> "Learner":
        """From the last sound snapshot up to `at`. With `only`, it may hold no other key than that."""
        damaged: list[int] = []
        learner = None
        with store.read() as connection:
            while learner is None and (at := snapshots.newest(connection, model, at)):
                try:
                    if head := snapshots.header(connection, model, at):
                        key = only if len(head.first_keys) > 1 and not damaged else None
                        parts = snapshots.parts(connection, model, at, head, key)
                        learner = cls(store, model, snapshot.unpack(model.spec, head, parts, key), at)
                except DamagedError:
                    damaged.append(at)
                at -= 1
        learner = learner or cls(store, model)
        learner.repaired = damaged
        return learner

    def learn(self, run: Run) -> Counter[str]:
        """Fold the events that come next, and count those skipped."""
        assert run.start == self.position
        skipped = self.statistics.fold(run.events)
        self.position = run.stop
        self._tail_cost += run.cost
        if self.saving and self._tail_cost > _SNAPSHOT_COST + _STATISTICS_BYTE_COST * self.statistics.nbytes():
            self.try_save()
        return skipped

    def catch_up(self, position: int, report: Reporter | None = None) -> None:
        start = self.position
        for stop in [*sorted(at for at in self.repaired if start < at <= position), position]:
            for run in log.read(self.store, self.model.stream_id, self.position, stop, self.fields):
                self.learn(run)
                if report:
                    report(f"Learning {self.model.name}", (self.position - start) / (position - start))
            if stop in self.repaired:
                self.try_save()

    def try_save(self, patient: bool = False) -> None:
        """A snapshot only saves time, so a busy, full or read-only database is no reason to fail."""
        with suppress(StoreError):
            self.save(patient)

    def save(self, patient: bool = True) -> None:
        if self._tail_cost:
            head, parts = snapshot.pack(self.statistics)
            self._tail_cost = 1
            with self.store.write(patient) as connection:
                snapshots.save(connection, self.model, self.position, head, parts)
            self.saved.append(self.position)
            self._tail_cost = 0
