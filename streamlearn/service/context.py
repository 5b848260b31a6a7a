"""What all of the service's jobs share: the store, the statistics kept in memory, and a way to show progress."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamlearn.service.learner import Learner, Reporter
from streamlearn.store import snapshots
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Store


class Context:
    def __init__(self, store: Store, report: Reporter | None = None) -> None:
        self.store = store
        self.report: Reporter = report or (lambda task, share: None)
        self._learners: dict[int, Learner] = {}

    @contextmanager
    def learner(self, model: StoredModel, at: int, only: str | None = None) -> Iterator[Learner]:
        """The model at a position, for the caller alone. It is kept for the next caller unless something fails."""
        learner = self._learners.pop(model.id, None)
        if learner and learner.position > at:
            self._keep(learner)
            learner = None
        if learner and learner.position < at:
            with self.store.read() as connection:
                learner = None if snapshots.newest(connection, model, at) > learner.position else learner
        learner = learner or Learner.load(self.store, model, at, only)
        learner.catch_up(at, self.report)
        yield learner
        learner.repaired = []
        self._keep(learner)

    def _keep(self, learner: Learner) -> None:
        held = self._learners.get(learner.model.id)
        if learner.statistics.only is None and (held is None or held.position < learner.position):
            self._learners[learner.model.id] = learner

    def forget(self, model: StoredModel) -> None:
        self._learners.pop(model.id, None)
