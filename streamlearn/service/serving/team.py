"""A stream's models, learning inside the transactions that append to it."""

from contextlib import suppress

from streamlearn.errors import BackfilledError, DamagedError, LimitError
from streamlearn.numerics import Mask
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.log import Log
from streamlearn.store.run import Run

_NEAR_EVENTS = 10_000  # A model that is further behind catches up outside the transaction.


class Behind(Exception):
    """The transaction must end, so that the stream is not locked while its models catch up."""

    def __init__(self, team: "Team", stream: Stream) -> None:
        self._team, self._stream = team, stream

    def catch_up(self) -> None:
        self._team.catch_up(self._stream)


class Team:
    """Memory follows the commit: what was learned in a transaction that did not commit is thrown away.

    A model that cannot learn, being too large, on a damaged log or short of a backfill, stops neither the stream nor
    the others.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._learners: dict[int, Learner] = {}
        self._failures: dict[int, tuple[str, Exception]] = {}
        self._uncommitted = False
        self._retracted = 0
        self._patient = False  # Just caught up: however busy the other writers are, the next transaction goes ahead.

    def notes(self) -> list[str]:
        return [f"{name} is not learning, but the events are kept: {error}" for name, error in self._failures.values()]

    def begin(self, stream: Stream, models: list[StoredModel]) -> None:
        known, log = {} if self._uncommitted else self._learners, self._context.log(stream.id)
        self._failures = {model.id: self._failures[model.id] for model in models if self._still_fails(model, log)}
        known = {m.id: known[m.id] for m in models if m.id in known and known[m.id].model == m}
        self._learners = {m.id: known.get(m.id) or Learner(log, m) for m in models if m.id not in self._failures}
        self._uncommitted, patient, self._patient = False, self._patient, False
        reached = min((learner.position for learner in self._learners.values()), default=stream.position)
        behind = stream.position - reached > _NEAR_EVENTS or (
            reached < stream.position and log.backfills(reached, stream.position)
        )
        if (behind or stream.retracted != self._retracted) and not patient:
            raise Behind(self, stream)
        self._seek(stream, saving=False)

    def _still_fails(self, model: StoredModel, log: Log) -> bool:
        """Another process may have run the backfill that it lacked."""
        _, error = self._failures.get(model.id, ("", None))
        if isinstance(error, BackfilledError):
            with suppress(BackfilledError):
                backfilled.require(log, model, [error.position])
                return False
        return error is not None

    def catch_up(self, stream: Stream) -> None:
        self._seek(stream, saving=True)
        self._retracted, self._patient = stream.retracted, True

    def _seek(self, stream: Stream, saving: bool) -> None:
        for learner in list(self._learners.values()):
            learner.saving = saving
            try:
                if learner.mark != stream.end:
                    learner.seek(stream.position)
            except (BackfilledError, DamagedError, LimitError) as error:
                self._fail(learner, error)

    def learn(self, run: Run) -> dict[str, dict[str, Mask]]:
        """Which events were skipped, for each model that skipped any."""
        self._uncommitted, skipped = True, {}
        for learner in list(self._learners.values()):
            try:
                if faults := learner.learn(run):
                    skipped[learner.model.name] = faults
            except LimitError as error:
                self._fail(learner, error)
        return skipped

    def committed(self) -> None:
        self._uncommitted = False
        for learner in self._learners.values():
            learner.saving = True
            learner.save_if_due()
            learner.settle()

    def _fail(self, learner: Learner, error: Exception) -> None:
        self._failures[learner.model.id] = learner.model.name, error.with_traceback(None)
        del self._learners[learner.model.id]
