"""A model that lives in memory alone."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from threading import RLock
from time import time_ns
from typing import Any, Self

import numpy as np
import polars as pl

from streamlearn import forks
from streamlearn.errors import InputError, QueryError, SpecError, suggestion
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.model import answers, snapshot
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.fields import Fields, FirstEvents
from streamlearn.model.frames import Record, from_frame, from_records, is_frame
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics
from streamlearn.model.turns import Turns
from streamlearn.model.values import problem
from streamlearn.model.waiting import Waiting
from streamlearn.numerics import Ints

_RUN_ROWS = 2**16


class Model:
    """The same statistics and answers as a stored model, without a database.

    >>> model = Model("regression", "y ~ x - 1", prior="alpha=1,beta=4")
    >>> model.learn_one({"x": 1.0, "y": 2.0})
    >>> model.predict_one({"x": 10.0}).mean
    16.0

    A value of the wrong type raises an InputError, and nothing of that call is learned. An event that is well typed
    but of no use, such as one with a missing value, is counted in `skipped`. Threads may share a model.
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
        forks.check()
        options = {"weight": weight, "trials": trials, "exposure": exposure, "time": time, "half_life": half_life}
        self.spec = Spec.of(family, formula, by=by, prior=prior, **options)
        self._types = field_types([self.spec])
        self._folded, self._waiting = Statistics(self.spec), Waiting(self._types)
        self._turns, self._lock = Turns(self.spec, self._waiting.rows), RLock()
        self._first = FirstEvents(self.spec)

    def learn_one(self, event: Record) -> None:
        if forks.suspect:
            forks.check()
        if self._first.unseen:
            self._first.check(event)
        waiting = self._waiting
        waiting.add(event)
        if len(waiting.rows) >= waiting.room:
            with self._lock:
                self._statistics()

    def learn_many(self, events: Any) -> None:
        """Learn from dicts, or from a pandas, polars or Arrow frame."""
        forks.check()
        runs = list(self._runs(events))
        with self._lock:
            self._turns.fits.clear()
            statistics = self._statistics()
            for run in runs:
                statistics.fold(run, _arriving_now(run.count))

    def merge(self, other: "Model") -> Self:
        """Add what `other` has learned to this model, whose prior still counts once."""
        from streamlearn.model.merge import merge

        if not self.spec.same_statistics(other.spec):
            raise SpecError("Models can be merged only if they differ in nothing but their priors.")
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second:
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
        with self._lock:
            return answers.posteriors(self._statistics(), key or {}, Query(prior, level), matrix)

    def predict_one(self, point: Record | None = None, *, prior: str | None = None, level: float = 0.95) -> Prediction:
        """The distribution of the next outcome at `point`, which may be a whole event."""
        if forks.suspect:
            forks.check()
        point = {} if point is None else point
        with self._lock:
            turns = self._turns
            if prior is None and 0 < level < 1 and turns.fits and (prediction := turns.predict(point, level)):
                return prediction
            known = Fields(self._types, self._types).given(point)
            self._require_key(known)
            prediction = answers.predict_at(self._statistics(), known, Query(prior, level))[0]
            if prior is None:
                turns.start(self._folded, prediction)
            return prediction

    def predict_many(self, points: Any, *, prior: str | None = None, level: float = 0.95) -> list[Prediction]:
        """One prediction for each dict or row, in order."""
        forks.check()
        frame = from_frame(points) if is_frame(points) else from_records(list(points), self._types)
        with self._lock:
            return answers.predict(self._statistics(), Events.untyped(frame), Query(prior, level)).entries()

    @property
    def digest(self) -> str:
        """A hash of the statistics, equal to that of a stored model which had the same events."""
        with self._lock:
            return snapshot.digest(self._statistics())

    @property
    def skipped(self) -> dict[str, int]:
        """How many events were of no use, by reason."""
        with self._lock:
            return dict(self._statistics().skipped)

    def __repr__(self) -> str:
        return f"Model({self.spec.family!r}, {self.spec.formula!r}, by={self.spec.by!r}, prior={self.spec.prior!r})"

    def __copy__(self) -> Self:
        """A copy learns apart from its original."""
        with self._lock:
            return deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock())

    def _statistics(self) -> Statistics:
        """With the waiting events folded in. If an interrupt comes first, they go on waiting. The lock must be held."""
        forks.check()
        if rows := self._waiting.rows[:]:
            count, folds = len(rows), self._folded.folds
            if self._turns.fits:
                self._turns.catch_up(count)
            try:
                self._folded.fold(self._waiting.events(rows), _arriving_now(count))
            finally:
                if self._folded.folds != folds:
                    self._waiting.rows[:count], self._turns.seen = [], 0
        return self._folded

    def _runs(self, events: Any) -> Iterator[Events]:
        if not is_frame(events):
            waiting = Waiting(self._types)
            for event in events:
                if self._first.unseen:
                    self._first.check(event)
                waiting.add(event)
                if len(waiting.rows) >= waiting.room:
                    yield waiting.events(waiting.rows)
                    waiting.rows.clear()
            yield from [waiting.events(waiting.rows)] if waiting.rows else ()
            return
        untyped, columns = Events.untyped(from_frame(events)), []
        for name, kind in self._types.items():
            written = untyped.written(name, self._types)
            if name not in untyped.unread and not written.count():
                raise InputError(f"The frame has no column {name!r}{suggestion(name, untyped.unread.columns)}.")
            column, wrong = untyped.read(name, kind, self._types)
            if wrong is not None:
                value = written.filter(wrong)[0]
                raise InputError(f"{name} {problem(value, kind)}: {value!r:.80}.")
            columns.append(column.alias(name))
        if self._first.unseen and untyped.count:
            self._first.check_times(untyped)
            self._first.unseen = []
        yield from (Events(len(part), part) for part in pl.DataFrame(columns).iter_slices(_RUN_ROWS))

    def _require_key(self, values: Record) -> None:
        for name in self.spec.by:
            if name not in values:
                raise QueryError(f"The model has a posterior for each {name}; say which.")


def _arriving_now(count: int) -> Ints:
    return np.array([[count, time_ns() // 1000]])
