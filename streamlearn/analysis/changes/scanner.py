"""The changes in a model's events, found as the events come."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.analysis.backlog import Backlog, EventRun
from streamlearn.analysis.changes import series
from streamlearn.analysis.changes.detector import Detector, Level, Observations, Place, Shift, Totals
from streamlearn.analysis.changes.result import Change
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.entries import key_fields
from streamlearn.model.statistics import Statistics
from streamlearn.model.vocabulary import Vocabulary

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OVERSHOOT = 0.5  # Errors that seem to pass 0 by less than this share of what they were have only shrunk.


class _Placed(NamedTuple):
    """A shift whose place has been chosen."""

    term: int
    noticed_at: int
    place: Place
    is_change: bool
    end: Totals | None  # If it has not lasted, its later mean runs only up to here, where it was noticed.


class Scanner:
    """A scanner reads the events that follow some statistics, and finds changes in the keys that match `values`.

    With `only`, it looks at no other keys than those.
    """

    def __init__(
        self, statistics: Statistics, values: Mapping[str, Any], query: Query, only: pl.Series | None = None
    ) -> None:
        spec = self._spec = statistics.spec
        answers.check_names(values, list(spec.by), "key field")
        self._statistics, self._query, self._parts = statistics, query, answers.key_parts(spec, values)
        self._terms, self._of_errors = series.terms_of(spec), series.watches_errors(spec)
        self._detector, self._keys = Detector(len(self._terms)), Vocabulary(only)
        self._is_closed = only is not None
        self._latest: dict[int, Shift] = {}  # Later events tell more about each key's latest shift.
        self._closed: dict[int, list[_Placed]] = {}  # These came before it.
        self._taken = self._usable = 0
        self.n = 0  # The events of matching keys that have been looked at

    def add(self, runs: Iterable[EventRun]) -> list[Change]:
        """Read the next events, and give the changes that they reveal."""
        backlog, earlier = Backlog(self._spec, runs, self._parts), dict[int, int]()
        backlog.taken = self._taken
        with np.errstate(all="ignore"):
            for measured in series.measure(self._statistics, backlog, self._query):
                for shift in self._detector.add(self._observations(measured)):
                    closed, last = self._closed.setdefault(shift.row, []), self._latest.get(shift.row)
                    if last:
                        closed.append(self._placed(last, shift.before if shift.term == last.term else None))
                    self._latest[shift.row] = shift
                    earlier.setdefault(shift.row, len(closed))
        self._taken = backlog.taken
        return _in_order(change for row, count in earlier.items() for change in self._changes_of(row, count))

    def changes(self) -> list[Change]:
        """Give all changes so far."""
        return _in_order(change for row in self._latest for change in self._changes_of(row))

    def _observations(self, measured: series.Measured) -> Observations:
        block, sizes, values, shown = measured
        inputs, spec = block.inputs, self._spec
        kept = block.wanted[inputs.usable] & (sizes > 0) & np.isfinite(values).all(axis=0)
        rows = np.zeros(len(sizes), np.int64)
        if spec.by and kept.any():
            rows[kept] = self._keys.codes(inputs.usable_texts(inputs.keys()).filter(kept), add=not self._is_closed)
            kept &= rows >= 0
        ranks = self._usable + np.arange(len(sizes))
        times = inputs.usable_times() if spec.time else np.zeros(len(sizes))
        columns: list[Any] = [rows, ranks, block.positions[inputs.usable], times, sizes, values, shown]
        if not kept.all():
            columns = [column.compress(kept, axis=-1) for column in columns]
        self._usable += len(sizes)
        self.n += len(columns[0])
        return Observations(*(np.require(column, requirements=["C", "W"]) for column in columns))

    def _placed(self, shift: Shift, later: Level | None) -> _Placed:
        """Place a shift, given the level that has followed it.

        A model's errors have no steady level after a change: they shrink as it learns, and that is no change.
        """
        end = shift.totals if later and not shift.has_lasted(later) else None
        if not self._of_errors:
            return _Placed(shift.term, shift.noticed_at, shift.settled(later).place(self._query.level), True, end)
        before, after = shift.before.mean, shift.after.mean
        has_grown = after > before if shift.term else not -_OVERSHOOT < after / before < 1
        return _Placed(shift.term, shift.noticed_at, shift.place(self._query.level), has_grown, end)

    def _changes_of(self, row: int, first: int = 0) -> Iterator[Change]:
        """Yield a key's changes, from its shift number `first` on. Each mean runs up to the neighbouring shift."""
        latest, closed = self._latest[row], self._closed[row]
        start = closed[first - 1].place.totals if first else Totals(0.0, np.zeros(len(self._terms)))
        shifts = [*closed[first:], self._placed(latest, self._detector.level(row, latest.term))]
        totals = [start, *(shift.place.totals for shift in shifts), self._detector.totals(row)]
        key = key_fields(self._spec.by, self._keys.text(row)) if self._spec.by else {}
        for (term, noticed_at, place, is_change, end), earlier, later in zip(shifts, totals, totals[2:], strict=False):
            if is_change:
                yield Change(
                    key=key,
                    **({"term": self._terms[term]} if len(self._terms) > 1 else {}),
                    position=place.position,
                    position_interval=place.interval,
                    time=_EPOCH + timedelta(microseconds=place.time) if self._spec.time else None,
                    noticed_at=noticed_at,
                    before=place.totals.mean_since(earlier, term),
                    after=(end or later).mean_since(place.totals, term),
                )


def _in_order(changes: Iterable[Change]) -> list[Change]:
    with np.errstate(all="ignore"):
        return sorted(changes, key=lambda change: change.position)
