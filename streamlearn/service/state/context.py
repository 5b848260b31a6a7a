"""What all of the service's jobs share: the store, the statistics kept in memory, and a way to show progress."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from streamlearn.service.state.learner import Learner, Reporter
from streamlearn.service.tally import Observer
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Store
from streamlearn.store.log import Log

_WAIT_SECONDS = 0.05  # For a learner in use. After that, loading another is better than queueing behind a long query.


class Context:
    def __init__(self, store: Store, report: Reporter | None = None) -> None:
        self.store = store
        self.report: Reporter = report or (lambda task, share: None)
        self.observe: Observer = lambda stream, tally, seconds: None
        self._logs: dict[int, Log] = {}
        self._learners: dict[int, Learner] = {}
        self._turns: defaultdict[int, Lock] = defaultdict(Lock)

    def apart(self) -> "Context":
        """One with its own statistics, for a writer that must not wait for queries."""
        other = Context(self.store)
        other.observe = lambda stream, tally, seconds: self.observe(stream, tally, seconds)
        return other

    def log(self, stream_id: int) -> Log:
        return self._logs.get(stream_id) or self._logs.setdefault(stream_id, Log(self.store, stream_id))

    @contextmanager
    def learner(self, model: StoredModel, at: int, only: str | None = None) -> Iterator[Learner]:
        """The model at a position, for the caller alone. The one that has come furthest is kept for the next."""
        with ExitStack() as held:
            learner = self._learners.get(model.id)
            if learner and not self._is_current(learner, model, at):
                self.forget(model.id)
                learner = None
            if (learner is None or learner.position <= at) and self._turns[model.id].acquire(timeout=_WAIT_SECONDS):
                held.callback(self._turns[model.id].release)
                learner = self._learners.get(model.id)
                learner = self._learners.pop(model.id, None) if learner and learner.position <= at else None
            else:
                learner = None
            learner = learner or Learner(self.log(model.stream_id), model, only)
            held.callback(self._keep, learner)
            learner.seek(at, self.report)
            yield learner

    def _is_current(self, learner: Learner, model: StoredModel, at: int) -> bool:
        """After a restore, an id may be another model's, and the learner may be past the end of the log."""
        return learner.model == model and (learner.position <= at or learner.log.holds(learner.mark))

    def _keep(self, learner: Learner) -> None:
        other, whole = self._learners.get(learner.model.id), learner.settle()
        if whole and (other is None or other.position < learner.position):
            self._learners[learner.model.id] = learner

    def forget(self, model_id: int) -> None:
        self._learners.pop(model_id, None)

    def held_models(self) -> list[int]:
        return list(self._learners)
