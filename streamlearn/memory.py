"""A model that lives in memory alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from time import time_ns
from typing import Any, Self

import numpy as np
import polars as pl

from streamlearn import forks
from streamlearn.analysis.choose import Chosen, checked_seed, choose
from streamlearn.analysis.compare import Compared, compare
from streamlearn.analysis.contenders import Named
from streamlearn.errors import InputError, QueryError, SpecError, suggestion
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.model import answers, snapshot
from streamlearn.model.answers import Query
from streamlearn.model.entries import entry_notes
from streamlearn.model.events import Events
from streamlearn.model.fields import EventBuffer, Fields, FirstEvents, mistyped
from streamlearn.model.frames import Record, from_frame, from_records, is_frame
from streamlearn.model.numerals import two_currencies
from streamlearn.model.roles import currencies_in
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics

_RUN_ROWS = 2**16
_USUAL_QUERY = Query()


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
        self._statistics, self._position = Statistics(self.spec), 0  # The position counts all events given.
        self._fields, self._first = Fields(self._types, self._types), FirstEvents(self.spec)

    def learn_one(self, event: Record) -> None:
        if forks.suspect:
            forks.check()
        if self._first.unseen:
            self._first.check(event)
        statistics, now = self._statistics, time_ns() // 1000
        observation = statistics.reader.plain_event(event, now) if type(event) is dict else None
        with statistics.lock:
            if observation:
                statistics.add(observation)
            else:
                statistics.fold_one(dict(zip(self._types, self._fields.typed(event), strict=True)), now)
            self._position += 1

    def learn_many(self, events: Any) -> None:
        """Learn from dicts, or from a pandas, polars or Arrow frame."""
        forks.check()
        batches = list(self._frame_batches(events) if is_frame(events) else self._record_batches(events))
        with self._locked() as statistics:
            for batch in batches:
                statistics.fold(batch, np.array([[batch.count, time_ns() // 1000]]))
                self._position += batch.count

    def merge(self, other: "Model") -> Self:
        """Add what `other` has learned to this model, whose prior still counts once."""
        if not self.spec.same_statistics(other.spec):
            raise SpecError("Models can be merged only if they differ in nothing but their priors.")
        first, second = (self, other) if id(self) < id(other) else (other, self)
        with first._locked(), second._locked():
            self._statistics.merge(other._statistics)
            self._position += other._position
        return self

    def posterior(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> Posterior:
        """Give the posterior of one key; a model without `by` needs none."""
        if forks.suspect:
            forks.check()
        if not matrix and (found := answers.key_posterior(self._statistics, key or {}, _query(prior, level))):
            return found
        self._require_key(key or {})
        return self.posteriors(key, prior=prior, level=level, matrix=matrix)[0]

    def posteriors(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> list[Posterior]:
        """Give the posteriors of all keys, or of those that match."""
        with self._locked() as statistics:
            return answers.posteriors(statistics, key or {}, Query(prior, level), matrix)

    def predict_one(self, point: Record | None = None, *, prior: str | None = None, level: float = 0.95) -> Prediction:
        """Give the distribution of the next outcome at `point`, which may be a whole event."""
        if forks.suspect:
            forks.check()
        point, query = {} if point is None else point, _query(prior, level)
        if found := answers.key_prediction(self._statistics, point, query):
            return found
        known = self._fields.given(point)
        self._require_key(known)
        with self._locked() as statistics:
            return answers.predict_at(statistics, known, query)[0]

    def predict_many(self, points: Any, *, prior: str | None = None, level: float = 0.95) -> list[Prediction]:
        """Give one prediction for each dict or row, in order."""
        forks.check()
        frame = from_frame(points) if is_frame(points) else from_records(list(points), self._types)
        with self._locked() as statistics:
            return answers.predict(statistics, Events.untyped(frame), Query(prior, level)).entries()

    def compare(
        self,
        values: Record | None = None,
        *,
        minimize: bool = False,
        against: Named | None = None,
        within: str | Sequence[str] = (),
        prior: str | None = None,
        level: float = 0.95,
    ) -> Compared:
        """Give each key's probability of being the best, its expected loss, and any lift over a control."""
        with self._locked() as statistics:
            keys = compare(
                statistics, values or {}, Query(prior, level), minimize=minimize, against=against, within=within
            )
            heading = {"model": self.spec.formula, "position": self._position, "notes": entry_notes(keys, "key")}
        return Compared.model_validate(heading | {"minimize": minimize, "keys": keys})

    def choose(
        self,
        values: Record | None = None,
        *,
        seed: int | None = None,
        among: Sequence[Named] | None = None,
        top: int = 1,
        minimize: bool = False,
        prior: str | None = None,
        level: float = 0.95,
    ) -> Chosen:
        """Draw once from each key's posterior, and give the `top` keys: Thompson sampling."""
        if forks.suspect:
            forks.check()
        statistics, query, seed = self._statistics, _query(prior, level), checked_seed(seed)
        with statistics.lock:
            found = choose(statistics, values or {}, query, seed, among=among, top=top, minimize=minimize, lazily=True)
            position = self._position
        notes = entry_notes(found, "choice")
        fields = {"notes": notes, "model": self.spec.formula, "position": position, "seed": seed, "choices": found}
        return Chosen.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]

    @property
    def digest(self) -> str:
        """A hash of the statistics, equal to that of a stored model which had the same events."""
        with self._locked() as statistics:
            return snapshot.digest(statistics)

    @property
    def skipped(self) -> dict[str, int]:
        """How many events were of no use, by reason."""
        with self._locked() as statistics:
            return dict(statistics.skipped)

    def __repr__(self) -> str:
        return f"Model({self.spec.family!r}, {self.spec.formula!r}, by={self.spec.by!r}, prior={self.spec.prior!r})"

    def __copy__(self) -> Self:
        """A copy learns apart from its original."""
        with self._locked():
            return deepcopy(self)

    @contextmanager
    def _locked(self) -> Iterator[Statistics]:
        forks.check()
        with self._statistics.lock:
            yield self._statistics

    def _record_batches(self, events: Iterable[Record]) -> Iterator[Events]:
        buffer = EventBuffer(self._types)
        for event in events:
            if self._first.unseen:
                self._first.check(event)
            buffer.add(event)
            if len(buffer.rows) >= buffer.room:
                yield buffer.take()
        for name, code in buffer.currencies.items():
            self._fields.note_currency(name, code)
        if buffer.rows:
            yield buffer.take()

    def _frame_batches(self, events: Any) -> Iterator[Events]:
        untyped, columns = Events.untyped(from_frame(events)), []
        for name, kind in self._types.items():
            written = untyped.written(name, self._types)
            if name not in untyped.unread and not written.count() and not ("." in name and untyped.has(name)):
                raise InputError(f"The frame has no column {name!r}{suggestion(name, untyped.unread.columns)}.")
            column, wrong = untyped.read(name, kind, self._types)
            if wrong is not None:
                value = written.filter(wrong)[0]
                raise mistyped(name, value, kind)
            columns.append(column.alias(name))
        for name, codes in currencies_in(untyped, self.spec).items():
            if len(codes) > 1:
                raise InputError(f"{name} {two_currencies(*codes[:2])}.")
            if codes:
                self._fields.note_currency(name, codes[0])
        if self._first.unseen and untyped.count:
            self._first.check_times(untyped)
            self._first.unseen = []
        yield from (Events(len(part), part) for part in pl.DataFrame(columns).iter_slices(_RUN_ROWS))

    def _require_key(self, values: Record) -> None:
        for name in self.spec.by:
            if name not in values:
                raise QueryError(f"The model has a posterior for each {name}; say which.")


def _query(prior: str | None, level: float) -> Query:
    return _USUAL_QUERY if prior is None and level == _USUAL_QUERY.level else Query(prior, level)
