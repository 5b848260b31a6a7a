"""The table of units: each one's start, the events that its totals need, and the totals themselves.

It holds what a batch query over all events so far would give, so the order of their arrival does not matter.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import LimitError
from streamlearn.families.spans import parse_horizon
from streamlearn.limits import settings
from streamlearn.model.derived import IGNORED, Derived, as_column
from streamlearn.model.expressions import Expression, Scope, Values
from streamlearn.model.units.reading import Faults, UnitEvent, UnitEvents, UnitPlan
from streamlearn.model.values import dtype_of
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints, Mask, kernels

FOREVER = 2**62

# A fault is the number of a reason, and 0 is none. A link is an event's number plus one, and 0 ends a list.
_UNIT = np.dtype(
    [
        ("time", "<i8"),  # Of its start
        ("position", "<i8"),  # Of its start, or 0 while it has none
        ("last_event", "<u4"),
        ("events", "<u4"),
        ("kept_before", "<u4"),  # How many events of all units had been kept by its start
        ("early", "<u2"),  # How many outcomes came before its start
        ("start_fault", "u1"),
        ("event_fault", "u1"),
        ("fault", "u1"),  # The first of those two and of its totals'
        ("switched", "?"),  # It has started under more than one key.
        ("moved", "?"),  # Its place in the order is out of date.
        ("waits", "?"),  # Its totals are out of date.
    ]
)
_EVENT = np.dtype([("time", "<i8"), ("previous", "<u4")])
_METHODS = ["any", "sum", "mean", "first", "last"]  # In the kernels' numbering
_KEPT, _WAITING, _UNSTARTED = range(3)
_ID_BYTES = 64  # This is what a vocabulary takes for a text of usual length.
_MAX_EVENTS, _MAX_REASONS = 2**32 - 1, 255
_OTHER_REASON = "a value is of no use"
_CHUNK = 2**16


class UnitRows(NamedTuple):
    """These are some units as observations, in the order of their starts."""

    events: Derived
    positions: Ints  # Of their start events
    arrival_times: Ints  # A start's time has been judged already, so it stands in for its arrival.
    switched: int  # How many started under more than one key
    early: int  # How many of their outcomes came before their starts

    def after(self, position: int) -> "UnitRows":
        """Give these rows with the units that started up to a position left out, as a filter would."""
        earlier, faults = self.positions <= position, self.events.faults
        ignored = {IGNORED: earlier | faults.get(IGNORED, False)} if earlier.any() else {}
        return self._replace(events=replace(self.events, faults=ignored | faults | ignored))


class _Totals(NamedTuple):
    values: Floats  # A column for each distinct input that uses totals
    faults: np.ndarray
    early: Ints


class UnitTable:
    """Events are filed as they come. Totals and order are brought up to date by `settle`, for the changed units alone.

    Every value is held as a float; a text is its number in `texts`.
    """

    def __init__(self, plan: UnitPlan) -> None:
        self.plan, self.ids, self.texts = plan, Vocabulary(), Vocabulary()
        self.reasons = [""]
        self.units, self.values = np.zeros(0, _UNIT), np.zeros((0, len(plan.columns)))
        self.events, self.arguments = np.zeros(0, _EVENT), np.zeros((0, len(plan.arguments)))
        self.argument_faults = np.zeros((0, len(plan.arguments)), np.uint8)
        self.order, self.started = np.zeros(0, np.uint32), 0  # The units that have started, by time and then position
        self.counters, self._waiting = np.zeros(3, np.int64), np.zeros(0, np.uint32)
        self._max_bytes = settings().max_model_bytes
        horizon = plan.spec.horizon
        self.horizon = None if horizon is None else round(parse_horizon(horizon).size * 1e6)
        self._windows = self._total_windows()

    def _total_windows(self) -> Ints:
        """Give the plan for `total_events`. Without times, all of a unit's events count."""
        plan, rows, counts_early = self.plan, [], True
        for total in plan.totals:
            stretch = (-total.before, -1) if total.before else (0 if plan.time else -FOREVER, self.horizon or FOREVER)
            rows.append([_METHODS.index(total.method), plan.arguments.index(total.argument), *stretch, False])
            if counts_early and not total.before:
                rows[-1][-1], counts_early = True, False
        return np.array(rows, np.int64).reshape(-1, 5)

    @property
    def kept(self) -> int:
        return self.counters.item(_KEPT)

    @property
    def unstarted_events(self) -> int:
        return self.counters.item(_UNSTARTED)

    def nbytes(self, more_units: int = 0, more_events: int = 0) -> int:
        unit = _UNIT.itemsize + 8 * len(self.plan.columns) + 8 + _ID_BYTES
        event = _EVENT.itemsize + 9 * len(self.plan.arguments)
        return (len(self.ids) + more_units) * unit + (self.kept + more_events) * event + len(self.texts) * _ID_BYTES

    def _reserve(self, more_units: int, more_events: int) -> None:
        units, events = len(self.ids) + more_units, self.kept + more_events
        if self.nbytes(more_units, more_events) > self._max_bytes or events > _MAX_EVENTS:
            raise LimitError(
                f"With {units:,} units and {events:,} of their events, the state of {self.plan.spec.formula!r} passes "
                f"the {self._max_bytes:,} bytes of STREAMLEARN_MAX_MODEL_BYTES; raise it, or drop the model."
            )
        if units > len(self.units):
            self.units, self.values = _grown(self.units, units), _grown(self.values, units)
        if units > len(self._waiting):
            self._waiting = _grown(self._waiting, units)
        if events > len(self.events):
            self.events, self.arguments = _grown(self.events, events), _grown(self.arguments, events)
            self.argument_faults = _grown(self.argument_faults, events)

    def add(self, batch: UnitEvents, positions: Ints) -> None:
        """File the events of a batch that have a unit."""
        placed: Any = slice(None) if batch.placed.all() else batch.placed
        starts, kept = np.flatnonzero(batch.is_start), np.flatnonzero(batch.is_kept)
        rows = self.ids.codes(batch.ids if batch.placed.all() else batch.ids.filter(batch.placed), add=True)
        self._reserve(0, len(kept))
        new = slice(self.kept, self.kept + len(kept))
        for column, (values, faults) in enumerate(zip(batch.arguments, batch.argument_faults, strict=True)):
            self.arguments[new, column] = self._encoded(values, kept)
            self.argument_faults[new, column] = self._numbered(faults, kept)
        start_values = np.empty((len(starts), len(batch.start_values)))
        for column, values in enumerate(batch.start_values):
            start_values[:, column] = self._encoded(values, starts)
        spoiling = self._numbered(batch.faults, np.flatnonzero(batch.placed))
        columns = (np.array(each[placed]) for each in (batch.times, positions, batch.is_start, batch.is_kept))
        self._file((rows, *columns, spoiling), start_values, self._numbered(batch.start_faults, starts))

    def add_one(self, event: UnitEvent, position: int) -> None:
        """Do as `add` for one event that has a unit."""
        assert event.id is not None
        row = self.ids.code(event.id)
        self._reserve(row < 0, event.arguments is not None)
        row = self.ids.append(event.id) if row < 0 else row
        if event.arguments is not None:
            self.arguments[self.kept] = [*map(self._encoded_one, event.arguments)]
            self.argument_faults[self.kept] = [*map(self._reason_number, event.argument_faults)]
        numbers = np.array([row, event.time, position])
        flags = np.array([event.start_values is not None, event.arguments is not None])
        faults = np.array([self._reason_number(event.fault), self._reason_number(event.start_fault)], np.uint8)
        start_values = np.array([[*map(self._encoded_one, event.start_values or ())]])
        self._file((numbers[:1], numbers[1:2], numbers[2:], flags[:1], flags[1:], faults[:1]), start_values, faults[1:])

    def _file(self, batch: tuple[np.ndarray, ...], start_values: Floats, start_faults: np.ndarray) -> None:
        table = self.units, self.values, self.events, self._waiting, self.counters
        kernels("units").file_events(table, batch, (start_values, start_faults, len(self.plan.keys)))

    def _encoded(self, values: Values, rows: Ints | None = None) -> Floats:
        if not isinstance(values, pl.Series):
            return np.asarray(values if rows is None else values[rows])
        texts = values if rows is None or len(rows) == len(values) else values.gather(rows)
        codes = np.full(len(texts), nan)
        codes[texts.is_not_null().to_numpy()] = self.texts.codes(texts.drop_nulls(), add=True)
        return codes

    def _encoded_one(self, value: Any) -> float:
        if type(value) is not str:
            return nan if value is None else float(value)
        code = self.texts.code(value)
        return float(self.texts.append(value) if code < 0 else code)

    def _decoded(self, values: Floats, expression: Expression) -> Values:
        if expression.kind != "text":
            return np.ascontiguousarray(values)
        return self.texts.texts.gather(pl.Series(values, nan_to_null=True).cast(pl.UInt32))

    def _reason_number(self, reason: str) -> int:
        if reason not in self.reasons and len(self.reasons) >= _MAX_REASONS:
            reason = _OTHER_REASON
        if reason not in self.reasons:
            self.reasons.append(reason)
        return self.reasons.index(reason)

    def _numbered(self, faults: Faults, rows: Ints) -> np.ndarray:
        numbers = np.zeros(len(rows), np.uint8)
        for reason, at_fault in reversed(faults.items()):
            numbers[at_fault[rows]] = self._reason_number(reason)
        return numbers

    def settle(self) -> int:
        """Bring the totals and the order up to date, and tell how many of the first units in it have not changed."""
        changed = np.sort(self._waiting[: self.counters.item(_WAITING)]).astype(np.int64)
        if not len(changed):
            return self.started
        for first in range(0, len(changed), _CHUNK):
            rows = changed[first : first + _CHUNK]
            totals = self._totals(rows, FOREVER)
            self.values[rows, len(self.plan.from_start) :] = totals.values
            self.units["fault"][rows], self.units["early"][rows] = totals.faults, np.minimum(totals.early, 2**16 - 1)
        unchanged = self._first_place(changed)
        self._reorder(changed[self.units["moved"][changed]])
        self.units["waits"][changed] = False
        self.counters[_WAITING] = 0
        return unchanged

    def _first_place(self, rows: Ints) -> int:
        """Count the ordered units that start before all of these. A start only ever moves to an earlier time."""
        times, positions = self.units["time"], self.units["position"]
        earliest = rows[times[rows] == times[rows].min()]
        first = times.item(earliest[0]), int(positions[earliest].min())
        return bisect_left(self.order, first, 0, self.started, key=lambda row: (times.item(row), positions.item(row)))

    def _reorder(self, moved: Ints) -> None:
        """Put units with a new start in their places. Their starts are later in the log than all the others."""
        if not len(moved):
            return
        times, first = self.units["time"], self._first_place(moved)
        moved = moved[np.argsort(self.units["position"][moved], kind="stable")]
        moved = moved[np.argsort(times[moved], kind="stable")]
        others = self.order[first : self.started]
        others = others[~self.units["moved"][others]]
        tail = np.insert(others, np.searchsorted(times[others], times[moved], side="right"), moved)
        order = self.order if first + len(tail) <= len(self.order) else _grown(self.order, first + len(tail))
        order[first : first + len(tail)] = tail
        self.order, self.started = order, first + len(tail)
        self.units["moved"][moved] = False

    def place_of(self, time: int) -> int:
        """Count the units that start before a time. The table must be settled."""
        return bisect_left(self.order, time, 0, self.started, key=self.units["time"].item)

    def _totals(self, rows: Ints, until: int) -> _Totals:
        plan, count = self.plan, len(rows)
        totals, faults, early = (
            np.empty((count, len(plan.totals))),
            np.zeros(count, np.uint8),
            np.zeros(count, np.int64),
        )
        table = self.units, self.events, self.arguments, self.argument_faults
        kernels("units").total_events(rows, table, self._windows, until, (totals, faults, early))
        scope = _UnitScope(self, rows, totals)
        inputs = plan.columns[len(plan.from_start) :]
        values = np.empty((count, len(inputs)))
        for column, expression in enumerate(inputs):
            values[:, column] = self._encoded(expression.column(scope, scope.sound))
        found = self._numbered(scope.faults, np.arange(count))
        for earlier in faults, self.units["event_fault"][rows], self.units["start_fault"][rows]:
            found = np.where(earlier, earlier, found)
        return _Totals(values, found, early)

    def rows(self, places: slice, until: int | None = None) -> UnitRows:
        """Give the units at these places of the order, with their totals so far, or else those before `until`."""
        plan, rows = self.plan, self.order[: self.started][places].astype(np.int64)
        units, values = self.units.take(rows), self.values.take(rows, axis=0)
        numbers = units["fault"]
        if until is not None:
            values[:, len(plan.from_start) :], numbers, _ = self._totals(rows, until)

        def column(expression: Expression) -> pl.Series:
            if expression == plan.time:
                return pl.Series(units["time"]).cast(dtype_of("time"))
            return as_column(self._decoded(values[:, plan.columns.index(expression)], expression), expression.kind)

        inputs = {read: column(expression) for read, expression in plan.spec.derivation.inputs.items()}
        raw = {(field.name, field.kind): column(field) for field in plan.raw_predictors}
        present = np.flatnonzero(np.bincount(numbers)[1:]) + 1 if numbers.any() else ()
        events = Derived.of(len(rows), inputs, {self.reasons[number]: numbers == number for number in present}, raw)
        return UnitRows(
            events, units["position"], units["time"], int(units["switched"].sum()), int(units["early"].sum())
        )

    def ages(self, places: slice, now: int) -> Floats:
        """Give a measure of how long the units at these places have had for their outcomes.

        Without times only the log's order can tell, and a file may be sorted by key or hold only the starts. So time
        is then counted in kept events, and a unit's age is the share of outcomes that come within so long of a start.
        """
        units = self.units.take(self.order[: self.started][places])
        if self.plan.time:
            return np.maximum(now - units["time"], 0).astype(np.float64)
        lags = units["last_event"].astype(np.int64) - units["kept_before"]
        lags = np.sort(lags[units["last_event"] > 0])
        ages = self.kept - units["kept_before"].astype(np.int64)
        return np.asarray(np.searchsorted(lags, ages, side="right") / max(len(lags), 1))

    def arrays(self) -> list[np.ndarray]:
        """Give all that a snapshot needs of a settled table, besides its texts and reasons."""
        units, kept = len(self.ids), self.kept
        of_events = self.events[:kept], self.arguments[:kept], self.argument_faults[:kept]
        return [self.units[:units], self.values[:units], *of_events, self.order[: self.started], self.counters]

    def restore(self, ids: pl.Series, texts: pl.Series, reasons: list[str], buffers: Sequence[bytearray]) -> None:
        """Take over the bytes of what `arrays` gave."""
        arrays = [
            np.frombuffer(buffer, empty.dtype).reshape(-1, *empty.shape[1:])
            for empty, buffer in zip(self.arrays(), buffers, strict=True)
        ]
        self.units, self.values, self.events, self.arguments, self.argument_faults, self.order, self.counters = arrays
        self.ids, self.texts, self.reasons, self.started = Vocabulary(ids), Vocabulary(texts), reasons, len(self.order)


class _UnitScope(Scope):
    """This gives some units' totals, and the fields of their start events, to expressions."""

    def __init__(self, table: UnitTable, rows: Ints, totals: Floats) -> None:
        super().__init__(len(rows))
        self._table, self._rows, self._totals = table, rows, totals

    def read(self, leaf: Expression) -> tuple[Values, Mapping[str, Mask]]:
        table, plan = self._table, self._table.plan
        if leaf in plan.totals:
            return table._decoded(self._totals[:, plan.totals.index(leaf)], leaf), {}
        return table._decoded(table.values[self._rows, plan.from_start.index(leaf)], leaf), {}


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    """Growing by a part keeps the copying linear. Untouched zeros cost no memory."""
    larger = np.zeros((length + length // 2, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
