"""A model that lives in memory alone."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import timedelta
from time import time_ns
from typing import Any, Self

import numpy as np
import polars as pl

from streamlearn import forks
from streamlearn.analysis.balance import balance_objections
from streamlearn.analysis.choose import Chosen, checked_seed, choose
from streamlearn.analysis.compare import Compared, comparison
from streamlearn.analysis.contenders import Named
from streamlearn.analysis.doubts import doubts_without_log
from streamlearn.analysis.rules import Margin, Rules, Split
from streamlearn.analysis.sample import Contest
from streamlearn.errors import InputError, QueryError, SpecError, suggestion
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.model import answers, snapshot
from streamlearn.model.account import account_of, answering, explain, remarks, skipped_of
from streamlearn.model.answers import Query
from streamlearn.model.arrays import event_record, events_frame, is_table, point_record, points_frame
from streamlearn.model.entries import Kind, entry_notes
from streamlearn.model.events import Events
from streamlearn.model.fields import EventBuffer, Fields, FirstEvents, mistyped, with_advice
from streamlearn.model.frames import Record
from streamlearn.model.numerals import two_currencies
from streamlearn.model.results import EntryList
from streamlearn.model.roles import currencies_in
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import start_state
from streamlearn.numerics import Floats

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
        where: str | None = None,
        let: Mapping[str, str] | None = None,
        unit: str | None = None,
        start: str | None = None,
        horizon: str | timedelta | None = None,
    ) -> None:
        forks.check()
        options = {"weight": weight, "trials": trials, "exposure": exposure, "time": time, "half_life": half_life}
        observing = {"where": where, "let": let, "unit": unit, "start": start, "horizon": horizon}
        self.spec = Spec.of(family, formula, by=by, prior=prior, **options, **observing)
        if self.spec.logs_decisions:
            raise SpecError("In memory, a horizon needs `time`, the field that holds each event's time.")
        self._types = field_types([self.spec])
        self._state, self._position = start_state(self.spec), 0  # The position counts all events given.
        self._point_fields = Fields(self.spec.point_types, self.spec.point_types)
        self._direct: Statistics | None = None  # This is the state, once no answer can need a remark any more.
        self._fields, self._first = Fields(self._types, self._types), FirstEvents(self.spec)

    def learn_one(self, event: Any, y: Any = None) -> None:
        """Learn from a dict, or from a row of an array. `y` is the outcome, if the event does not hold it."""
        if forks.suspect:
            forks.check()
        if y is not None or type(event) is not dict:
            event = event_record(self.spec, event, y)
        if self._first.unseen:
            self._first.check(event)
        state, now = self._state, time_ns() // 1000
        with state.lock:
            position = self._position + 1
            if not (type(event) is dict and state.fold_plain(event, now, position)):
                state.fold_one(dict(zip(self._types, self._fields.typed(event), strict=True)), now, position)
            self._position = position

    def learn_many(self, events: Any, y: Any = None, *, columns: Sequence[str] | None = None) -> None:
        """Learn from dicts, a pandas, polars or Arrow frame, a dict of columns, or a numpy array.

        `y` holds the outcomes, if the events do not. The columns of a plain array are the formula's inputs in order,
        unless `columns` names them.

        >>> model = Model("regression", "y ~ x - 1", prior="lambda=1")
        >>> model.learn_many(np.array([1.0, 2.0]), np.array([2.0, 5.0]))
        >>> model.predict_arrays(np.array([0.0, 10.0]))["mean"].round(6)
        array([ 0., 20.])
        """
        forks.check()
        if y is None and columns is None and not is_table(events):
            batches = list(self._record_batches(events))
        else:
            batches = list(self._frame_batches(events_frame(self.spec, events, y, columns)))
        with self._state.lock:
            for batch in batches:
                positions = np.arange(1, batch.count + 1) + self._position
                self._state.fold(batch, np.array([[batch.count, time_ns() // 1000]]), positions)
                self._position += batch.count

    def merge(self, other: "Model") -> Self:
        """Add what `other` has learned to this model, whose prior still counts once."""
        if not self.spec.same_statistics(other.spec):
            raise SpecError("Models can be merged only if they differ in nothing but their priors.")
        forks.check()
        ours, theirs = self._state, other._state
        if not (isinstance(ours, Statistics) and isinstance(theirs, Statistics)):
            raise SpecError("Models with units cannot be merged, since a unit's events may lie in both.")
        first, second = (ours, theirs) if id(ours) < id(theirs) else (theirs, ours)
        with first.lock, second.lock:
            ours.merge(theirs)
            self._position += other._position
        return self

    def posterior(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> Posterior:
        """Give the posterior of one key; a model without `by` needs none."""
        if forks.suspect:
            forks.check()
        direct = None if matrix else self._direct
        if direct and (found := answers.key_posterior(direct, key or {}, _query(prior, level))):
            return found
        self._require_key(key or {})
        return self.posteriors(key, prior=prior, level=level, matrix=matrix)[0]

    def posteriors(
        self, key: Record | None = None, *, prior: str | None = None, level: float = 0.95, matrix: bool = False
    ) -> EntryList[Posterior]:
        """Give the posteriors of all keys, or of those that match."""
        with self._locked() as statistics:
            return self._listed(answers.posteriors(statistics, key or {}, Query(prior, level), matrix), statistics)

    def predict_one(self, point: Any = None, *, prior: str | None = None, level: float = 0.95) -> Prediction:
        """Give the distribution of the next outcome at `point`, which may be a whole event."""
        if forks.suspect:
            forks.check()
        if type(point) is not dict:
            point = point_record(self.spec, point)
        query = _query(prior, level)
        if self._direct and (found := answers.key_prediction(self._direct, point, query)):
            return found
        with self._locked() as statistics:
            if found := answers.key_prediction(statistics, point, query):
                return _remarked([found], statistics)[0]
            known = self._point_fields.given(point)
            self._require_key(answers.with_derived_keys(self.spec, known))
            return _remarked(answers.predict_at(statistics, known, query), statistics)[0]

    def predict_many(
        self, points: Any, *, columns: Sequence[str] | None = None, prior: str | None = None, level: float = 0.95
    ) -> EntryList[Prediction]:
        """Give one prediction for each dict or row, in order. Points come in any form that `learn_many` takes."""
        events = self._points(points, columns)
        with self._locked() as statistics:
            return self._listed(answers.predict(statistics, events, Query(prior, level)).entries(), statistics)

    def predict_arrays(
        self, points: Any, *, columns: Sequence[str] | None = None, prior: str | None = None, level: float = 0.95
    ) -> dict[str, Floats]:
        """Give the figures of `predict_many` as one array each, which is much faster. NaN is unknown, without notes."""
        events = self._points(points, columns)
        with self._locked() as statistics:
            return answers.predict(statistics, events, Query(prior, level)).flat()

    def compare(
        self,
        values: Record | None = None,
        *,
        minimize: bool = False,
        against: Named | None = None,
        within: str | Sequence[str] = (),
        margin: Margin = None,
        split: Split = None,
        prior: str | None = None,
        level: float = 0.95,
    ) -> Compared:
        """Give a verdict, and each key's probability of being the best, expected loss, and lift over a control."""
        values, query = values or {}, Query(prior, level)
        with self._locked() as statistics:
            contest = Contest.of(self.spec, values, against, within)
            objections, doubts = doubts_without_log(self._state, contest)
            imbalances = balance_objections(self._state, statistics, contest)
            rules = Rules.of(minimize, query.level, margin, split, [*objections, *imbalances])
            keys, verdicts, notes = comparison(statistics, values, query, rules, against=against, within=within)
            notes = remarks(statistics) + notes + doubts
            heading = self._heading(statistics) | {"notes": notes}
        return Compared.model_validate(heading | {"minimize": minimize, "verdicts": verdicts, "keys": keys})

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
        query, seed = _query(prior, level), checked_seed(seed)
        with self._state.lock:
            statistics = self._direct or self._answering()
            found = choose(
                statistics, values or {}, query, seed, among=among, top=top, minimize=minimize, propensity="lazy"
            )
            notes = entry_notes(found, "choice")
            if not self._direct:
                notes = remarks(statistics) + notes
            position = self._position
        fields = {"notes": notes, "model": self.spec.formula, "position": position, "seed": seed, "choices": found}
        return Chosen.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]

    @property
    def digest(self) -> str:
        """A hash of the statistics, equal to that of a stored model which had the same events."""
        forks.check()
        with self._state.lock:
            return snapshot.digest(self._state.statistics())

    @property
    def skipped(self) -> dict[str, int]:
        """How many events, or units, were of no use, by reason."""
        with self._locked():
            return skipped_of(self._state)

    @property
    def ignored(self) -> int:
        """How many events, or units, the filter has left out."""
        with self._locked() as statistics:
            return statistics.ignored

    @property
    def pending(self) -> int:
        """How many units wait for their horizon to pass."""
        with self._locked() as statistics:
            return statistics.units.pending if statistics.units else 0

    def __repr__(self) -> str:
        return f"Model({self.spec.family!r}, {self.spec.formula!r}, by={self.spec.by!r}, prior={self.spec.prior!r})"

    def __copy__(self) -> Self:
        """A copy learns apart from its original."""
        with self._locked():
            return deepcopy(self)

    def __getstate__(self) -> bytes:
        """Hide the arrays from joblib, which would hand them to a worker as memory maps that cannot be written."""
        with self._state.lock:
            return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @contextmanager
    def _locked(self) -> Iterator[Statistics]:
        forks.check()
        with self._state.lock:
            statistics = self._direct or self._answering()
            try:
                yield statistics
            except QueryError as error:
                explain(error, statistics)
                raise

    def _answering(self) -> Statistics:
        state = self._state
        if isinstance(state, Statistics) and not state.probes.unmet and (state.has_learned or not state.reader.derives):
            self._direct = state
        return answering(state)

    def _heading(self, statistics: Statistics) -> dict[str, Any]:
        return {"model": self.spec.formula, "position": self._position} | account_of(statistics)

    def _listed(self, entries: list[Kind], statistics: Statistics) -> EntryList[Kind]:
        return EntryList(_remarked(entries, statistics), self._heading(statistics))

    def _points(self, points: Any, columns: Sequence[str] | None) -> Events:
        forks.check()
        return Events.untyped(points_frame(self.spec, points, columns))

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

    def _frame_batches(self, frame: pl.DataFrame) -> Iterator[Events]:
        untyped, columns = Events.untyped(frame), []
        for name, kind in self._types.items():
            written = untyped.written(name, self._types)
            is_absent = name not in untyped.unread and not written.count() and not ("." in name and untyped.has(name))
            if is_absent and name in self.spec.required and not self.spec.where:
                raise InputError(f"The frame has no column {name!r}{suggestion(name, untyped.unread.columns)}.")
            column, wrong = untyped.read(name, kind, self._types)
            if wrong is not None:
                value = written.filter(wrong)[0]
                raise with_advice(mistyped(name, value, kind), self.spec, untyped)
            columns.append(column.alias(name))
        for name, codes in currencies_in(untyped, self.spec).items():
            if len(codes) > 1:
                raise InputError(f"{name} {two_currencies(*codes[:2])}.")
            if codes:
                self._fields.note_currency(name, codes[0])
        if self._first.unseen and untyped.count:
            self._first.check_times(untyped)
            self._first.unseen = []
        for part in pl.DataFrame(columns).iter_slices(_RUN_ROWS):
            yield Events(len(part), part)

    def _require_key(self, values: Record) -> None:
        for name in self.spec.by:
            if name not in values:
                raise QueryError(f"The model has a posterior for each {name}; say which.")


def _remarked(entries: list[Kind], statistics: Statistics) -> list[Kind]:
    """Add the remarks about a model's expressions to new entries, which in memory have no result around them."""
    if statistics.reader.derives and (notes := remarks(statistics)):
        for entry in entries:
            entry.notes[:0] = notes
    return entries


def _query(prior: str | None, level: float) -> Query:
    return _USUAL_QUERY if prior is None and level == _USUAL_QUERY.level else Query(prior, level)
