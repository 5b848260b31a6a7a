"""A model that lives in memory alone."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import polars as pl

from streamlearn.errors import InputError, QueryError, SpecError, suggestion
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.model import answers, snapshot
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.frames import Record, from_frame, from_records, is_frame
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics
from streamlearn.model.turns import Turns
from streamlearn.model.values import PROBLEMS
from streamlearn.model.waiting import Waiting

_RUN_ROWS = 2**16


class Model:
    """The same statistics and answers as a stored model, without a database.

    >>> model = Model("regression", "y ~ x - 1", prior="alpha=1,beta=4")
    >>> model.learn_one({"x": 1.0, "y": 2.0})
    >>> model.predict_one({"x": 10.0}).mean
    16.0

    A value of the wrong type raises an InputError, and nothing of that call is learned. An event that is well typed
    but of no use, such as one with a missing value, is counted in `skipped`.
    """

    def __init__(
        self,
        family: str,
        formula: str,
        *,
        by: str | Iterable[str] = (),
        prior: str | None = None,
        weight: str | None = None,
        trials: str | None = None,
        exposure: str | None = None,
        time: str | None = None,
        half_life: str | float | None = None,
    ) -> None:
        options = {"weight": weight, "trials": trials, "exposure": exposure, "time": time, "half_life": half_life}
        self.spec = Spec.of(family, formula, by=by, prior=prior, **options)
        self._types = field_types([self.spec])
        self._folded, self._waiting, self._turns = Statistics(self.spec), Waiting(self._types), Turns(self.spec)

    def learn_one(self, event: Record) -> None:
        waiting = self._waiting
        waiting.add(event)
        if self._turns.fits:
            self._turns.learn(waiting.numbers[-1], tuple(waiting.others[-1]) if waiting.others else ())
        if len(waiting.numbers) >= waiting.room:
            self._statistics()

    def learn_many(self, events: Any) -> None:
        """Learn from dicts, or from a pandas, polars or Arrow frame."""
        for run in list(self._runs(events)):
            self._turns.fits.clear()
            self._statistics().fold(run)

    def merge(self, other: "Model") -> Self:
        """Add what `other` has learned to this model, whose prior still counts once."""
        from streamlearn.model.merge import merge

        if not self.spec.same_statistics(other.spec):
            raise SpecError("Models can be merged only if they differ in nothing but their priors.")
        self._turns.fits.clear()
        merge(self._statistics(), other._statistics())
        return self

    def posterior(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> Posterior:
        """The posterior of one key; a model without `by` needs none."""
        self._require_key(key or {})
        return self.posteriors(key, prior=prior, level=level, matrix=matrix)[0]

    def posteriors(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> list[Posterior]:
        """The posteriors of all keys, or of those that match."""
        return answers.posteriors(self._statistics(), key or {}, Query(prior, level), matrix)

    def predict_one(self, point: Record | None = None, *, prior: str | None = None, level: float = 0.95) -> Prediction:
        """The distribution of the next outcome at `point`, which may be a whole event."""
        point = {} if point is None else point
        if prior is None and 0 < level < 1 and (prediction := self._turns.predict(point, level)):
            return prediction
        known = {name: value for name, value in point.items() if name in self._types}
        self._require_key(known)
        prediction = answers.predict_at(self._statistics(), known, Query(prior, level)).entries()[0]
        if prior is None:
            self._turns.start(self._folded, prediction)
        return prediction

    def predict_many(self, points: Any, *, prior: str | None = None, level: float = 0.95) -> list[Prediction]:
        """One prediction for each dict or row, in order."""
        frame = from_frame(points) if is_frame(points) else from_records(list(points), self._types)
        return answers.predict(self._statistics(), Events.untyped(frame), Query(prior, level)).entries()

    @property
    def digest(self) -> str:
        """A hash of the statistics, equal to that of a stored model which had the same events."""
        return snapshot.digest(self._statistics())

    @property
    def skipped(self) -> dict[str, int]:
        """How many events were of no use, by reason."""
        return dict(self._statistics().skipped)

    def __repr__(self) -> str:
        return f"Model({self.spec.family!r}, {self.spec.formula!r}, by={self.spec.by!r}, prior={self.spec.prior!r})"

    def _statistics(self) -> Statistics:
        if self._waiting.numbers:
            self._folded.fold(self._waiting.take())
        return self._folded

    def _runs(self, events: Any) -> Iterator[Events]:
        if not is_frame(events):
            waiting = Waiting(self._types)
            for event in events:
                waiting.add(event)
                if len(waiting.numbers) >= waiting.room:
                    yield waiting.take()
            yield from [waiting.take()] if waiting.numbers else ()
            return
        untyped, columns = Events.untyped(from_frame(events)), []
        for name, kind in self._types.items():
            if name not in untyped.unread:
                raise InputError(f"The frame has no column {name!r}{suggestion(name, untyped.unread.columns)}.")
            column, wrong = untyped.read(name, kind)
            if wrong is not None:
                raise InputError(f"{name} {PROBLEMS[kind]}: {untyped.unread[name].filter(wrong)[0]!r:.80}.")
            columns.append(column)
        yield from (Events(len(part), part) for part in pl.DataFrame(columns).iter_slices(_RUN_ROWS))

    def _require_key(self, values: Record) -> None:
        for name in self.spec.by:
            if name not in values:
                raise QueryError(f"The model has a posterior for each {name}; say which.")
