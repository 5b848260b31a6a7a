"""The table of units: each one's start, the events that its totals need, and the totals themselves.

It holds what a batch query over all events so far would give, so the order of their arrival does not matter.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import LimitError
from streamlearn.families.contract import FieldType
from streamlearn.families.spans import parse_horizon
from streamlearn.limits import settings
from streamlearn.model.derivation import Read
from streamlearn.model.derived import IGNORED, Derived, as_column, as_moment
from streamlearn.model.expressions import Expression, Function, Scope, Values
from streamlearn.model.units.codes import Codes
from streamlearn.model.units.reading import UnitEvent, UnitEvents, UnitPlan, value_or_fault
from streamlearn.model.values import FEW, dtype_of
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints, Mask, kernels

FOREVER = 2**62


class _Unit(NamedTuple):
    """This is a unit's record. A link to an event is the event's number plus one, so 0 ends a list."""

    time: int  # Of its start
    position: int  # Of its start, or 0 while it has none
    last_event: int
    events: int
    kept_before: int  # How many events of all units had been kept by its start
    early: int  # How many outcomes came before its start
    late: int  # How many came after its horizon
    start_fault: int
    event_fault: int
    fault: int  # The first of those two and of its totals'
    switched: bool  # It has started under more than one key.
    placed: bool  # It has a place in the order.
    moved: bool  # That place is out of date.
    waits: bool  # Its totals are out of date.


_UNIT = np.dtype(list(zip(_Unit._fields, ["<i8"] * 2 + ["<u4"] * 5 + ["u1"] * 3 + ["?"] * 4, strict=True)))
_EVENT = np.dtype([("time", "<i8"), ("previous", "<u4")])
_ONE_EVENT = Struct("=qqq??BB")  # Its unit's row, its time and position, whether it starts and is kept, and two faults
_METHODS = ["any", "sum", "mean", "first", "last"]  # In the kernels' numbering
# The counters: events kept, units that wait, events of units without a start, switched units, early and late outcomes
_KEPT, _WAITING, _UNSTARTED, _SWITCHED, _EARLY, _LATE = range(6)
_ID_BYTES = 64  # This is what a vocabulary takes for a text of usual length.
_MAX_EVENTS = 2**32 - 1
_CHUNK = 2**16


class UnitRows(NamedTuple):
    """These are some units as observations, in the order of their starts."""

    events: Derived
    positions: Ints  # Of their start events
    arrival_times: Ints  # A start's time has been judged already, so it stands in for its arrival.

    def after(self, position: int) -> "UnitRows":
        """Give these rows with the units that started up to a position left out, as a filter would."""
        earlier, faults = self.positions <= position, self.events.faults
        ignored = {IGNORED: earlier | faults.get(IGNORED, False)} if earlier.any() else {}
        return self._replace(events=replace(self.events, faults=ignored | faults | ignored))


class _Totals(NamedTuple):
    values: Floats  # A row for each unit
    faults: np.ndarray
    outside: Ints


class _OneUnit(NamedTuple):
    """These are the kernels for one event or unit, and the buffers that they read and write."""

    event: np.ndarray  # As _ONE_EVENT lays it out
    start_values: Floats
    row: Ints
    totals: _Totals
    file: Callable[[], None]
    total: Callable[[], None]
    place: Callable[[int], tuple[int, int]]


class UnitTable:
    """Events are filed as they come. `settle` brings totals and order up to date, for the changed units alone."""

    def __init__(self, plan: UnitPlan) -> None:
        self.plan, self.ids, self.codes = plan, Vocabulary(), Codes()
        self.units, self.values = np.zeros(0, _UNIT), np.zeros((0, len(plan.columns)))
        self.events, self.arguments = np.zeros(0, _EVENT), np.zeros((0, len(plan.arguments)))
        self.argument_faults = np.zeros((0, len(plan.arguments)), np.uint8)
        self.order, self.started = np.zeros(0, np.uint32), 0  # The units that have started, by time and then position
        self.counters, self._waiting = np.zeros(6, np.int64), np.zeros(0, np.uint32)
        self._max_bytes = settings().max_model_bytes
        horizon = plan.spec.horizon
        self.horizon = None if horizon is None else round(parse_horizon(horizon).size * 1e6)
        self._windows = self._total_windows()
        # The outcomes that come early or late are counted by this argument.
        self.outcome: int | None = next((int(row[1]) for row in self._windows if row[-1]), None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_functions", "_one")}

    def _total_windows(self) -> Ints:
        """Give the plan for `total_events`. Without times, all of a unit's events count."""
        plan, rows, counts_early = self.plan, [], True
        for total in plan.totals:
            stretch = (
                (-total.before, -1)
                if total.before
                else (0 if plan.time or self.horizon else -FOREVER, self.horizon or FOREVER)
            )
            column, is_text = plan.arguments.index(total.argument), total.argument.kind == "text"
            rows.append([_METHODS.index(total.method), column, *stretch, is_text, False])
            if counts_early and not total.before:
                rows[-1][-1], counts_early = True, False
        return np.array(rows, np.int64).reshape(-1, 6)

    @property
    def kept(self) -> int:
        return self.counters.item(_KEPT)

    @property
    def waiting(self) -> int:
        """So many units have changed since the table was settled."""
        return self.counters.item(_WAITING)

    @property
    def unstarted_events(self) -> int:
        return self.counters.item(_UNSTARTED)

    def nbytes(self, more_units: int = 0, more_events: int = 0) -> int:
        unit = _UNIT.itemsize + 8 * len(self.plan.columns) + 8 + _ID_BYTES
        event = _EVENT.itemsize + 9 * len(self.plan.arguments)
        return (
            (len(self.ids) + more_units) * unit + (self.kept + more_events) * event + len(self.codes.texts) * _ID_BYTES
        )

    def _reserve(self, more_units: int, more_events: int) -> None:
        units, events = len(self.ids) + more_units, self.kept + more_events
        if self.nbytes(more_units, more_events) > self._max_bytes or events > _MAX_EVENTS:
            raise LimitError(
                f"With {units:,} units and {events:,} of their events, the state of {self.plan.spec.formula!r} passes "
                f"the {self._max_bytes:,} bytes of STREAMLEARN_MAX_MODEL_BYTES; raise it, or drop the model."
            )
        if units > min(len(self.units), len(self._waiting)) or events > len(self.events):
            vars(self).pop("_one", None)
        if units > len(self.units):
            self.units, self.values = _grown(self.units, units), _grown(self.values, units)
        if units > len(self._waiting):
            self._waiting, self.order = _grown(self._waiting, units), _grown(self.order, units)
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
            self.arguments[new, column] = self.codes.encode(values, kept)
            self.argument_faults[new, column] = self.codes.encode_faults(faults, kept)
        start_values = np.empty((len(starts), len(batch.start_values)))
        for column, values in enumerate(batch.start_values):
            start_values[:, column] = self.codes.encode(values, starts)
        spoiling = self.codes.encode_faults(batch.faults, np.flatnonzero(batch.placed))
        columns = (np.array(each[placed]) for each in (batch.times, positions, batch.is_start, batch.is_kept))
        starting = start_values, self.codes.encode_faults(batch.start_faults, starts), len(self.plan.keys)
        kernels("units").file_events(self._filing, (rows, *columns, spoiling), starting)

    def add_one(self, event: UnitEvent, position: int) -> None:
        """Do as `add` for one event that has a unit."""
        assert event.id is not None
        row = self.ids.code(event.id)
        self._reserve(row < 0, event.arguments is not None)
        row = self.ids.append(event.id) if row < 0 else row
        if event.arguments is not None:
            self.arguments[self.kept] = [*map(self.codes.encode_one, event.arguments)]
            self.argument_faults[self.kept] = [*map(self.codes.encode_reason, event.argument_faults)]
        one, is_start, is_kept = self._one, event.start_values is not None, event.arguments is not None
        faults = self.codes.encode_reason(event.fault), self.codes.encode_reason(event.start_fault)
        _ONE_EVENT.pack_into(one.event.data, 0, row, event.time, position, is_start, is_kept, *faults)
        if event.start_values:
            one.start_values[0] = [*map(self.codes.encode_one, event.start_values)]
        one.file()

    @cached_property
    def _one(self) -> _OneUnit:
        """These are the kernels, prepared for one event or unit in a buffer. They hold the arrays as they are now."""
        prepared, units = kernels("jit").prepared, kernels("units")
        event, start_values = np.zeros(_ONE_EVENT.size, np.uint8), np.zeros((1, len(self.plan.from_start)))
        (row, time, position), (is_start, is_kept) = (
            np.split(event[:24].view(np.int64), 3),
            np.split(event[24:26].view(bool), 2),
        )
        batch, starts = (
            (row, time, position, is_start, is_kept, event[26:27]),
            (start_values, event[27:], len(self.plan.keys)),
        )
        totals = self._empty_totals(1)
        return _OneUnit(
            event,
            start_values,
            row,
            totals,
            prepared(units.file_events, self._filing, batch, starts),
            prepared(units.total_events, row, self._totalling, self._windows, FOREVER, tuple(totals)),
            prepared(units.place_units, self.units, self.order, row, later=(0,)),
        )

    @property
    def _filing(self) -> tuple[np.ndarray, ...]:
        return self.units, self.values, self.events, self._waiting, self.counters

    @property
    def _totalling(self) -> tuple[np.ndarray, ...]:
        return self.units, self.events, self.arguments, self.argument_faults

    def settle(self) -> int:
        """Bring the totals and the order up to date, and tell how many of the first units in it have not changed."""
        if not self.waiting:
            return self.started
        rows = self._waiting[: self.waiting].astype(np.int64)
        if len(rows) <= FEW:
            changed = np.array([row for row in rows.tolist() if self._retotal_one(row)], np.int64)
        else:
            rows.sort()
            changed = np.concatenate([self._retotal(rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK)])
        self.counters[_WAITING] = 0
        if not len(changed):
            return self.started
        if len(changed) == 1:
            self._one.row[0] = changed[0]
            unchanged, self.started = self._one.place(self.started)
            return unchanged
        changed = changed[np.argsort(self.units["position"][changed], kind="stable")]
        changed = changed[np.argsort(self.units["time"][changed], kind="stable")]
        unchanged, self.started = kernels("units").place_units(self.units, self.order, changed, self.started)
        return int(unchanged)

    def _retotal(self, rows: Ints) -> Ints:
        """Give these units their totals anew, and tell which of them are now other observations than they were."""
        totals, units, columns = self._totals(rows, FOREVER), self.units, slice(len(self.plan.from_start), None)
        differs = (self.values[rows, columns].view(np.int64) != totals.values.view(np.int64)).any(axis=1)
        differs |= units["moved"][rows] | (units["fault"][rows] != totals.faults)
        for counter, name, counts in zip((_EARLY, _LATE), ("early", "late"), totals.outside.T, strict=True):
            self.counters[counter] += (counts - units[name][rows]).sum()
            units[name][rows] = counts
        self.values[rows, columns], units["fault"][rows] = totals.values, totals.faults
        units["waits"][rows] = False
        return rows[differs]  # type: ignore[no-any-return]

    def _retotal_one(self, row: int) -> bool:
        """Do as `_retotal` for one unit, in plain values."""
        one, width, unit = self._one, len(self.plan.from_start), _Unit(*self.units.item(row))
        one.row[0] = row
        one.total()
        held = self.values[row].tolist()
        record, values, fault = {"values": held[:width] + one.totals.values[0].tolist()}, [], ""
        for function in self._functions:
            value, reason = value_or_fault(function, record)
            values.append(self.codes.encode_one(value))
            fault = fault or reason
        number = unit.start_fault or unit.event_fault or one.totals.faults.item(0) or self.codes.encode_reason(fault)
        early, late = one.totals.outside[0].tolist()
        if (early, late) != (unit.early, unit.late):
            self.counters[_EARLY:] += early - unit.early, late - unit.late
        self.units[row] = unit._replace(early=early, late=late, fault=number, waits=False)[:]
        self.values[row, width:] = values
        return bool(unit.moved or number != unit.fault or values != held[width:])

    @cached_property
    def _functions(self) -> list[Function]:
        """These compute the inputs that use totals. Their record lists a unit's start values, then its totals."""
        plan = self.plan

        def reader(leaf: Expression) -> Function:
            place = [*plan.from_start, *plan.totals].index(leaf)
            return lambda record: self.codes.decode_one(record["values"][place], leaf.kind)

        return [expression.function(reader) for expression in plan.columns[len(plan.from_start) :]]

    def time_at(self, place: int) -> int:
        """Give the time at which the unit at a place of the order starts. The table must be settled."""
        return self.units["time"].item(self.order.item(place))  # type: ignore[no-any-return]

    def place_of(self, time: int) -> int:
        """Count the units that start before a time. The table must be settled."""
        return bisect_left(self.order, time, 0, self.started, key=self.units["time"].item)

    def _empty_totals(self, count: int) -> _Totals:
        return _Totals(
            np.empty((count, len(self.plan.totals))), np.empty(count, np.uint8), np.empty((count, 2), np.int64)
        )

    def _totals(self, rows: Ints, until: int) -> _Totals:
        """Give these units' inputs that use totals, from their events before `until`."""
        plan, count = self.plan, len(rows)
        totals, faults, outside = self._empty_totals(count)
        kernels("units").total_events(rows, self._totalling, self._windows, until, (totals, faults, outside))
        scope = _UnitScope(self, rows, totals)
        inputs = plan.columns[len(plan.from_start) :]
        values = np.empty((count, len(inputs)))
        for column, expression in enumerate(inputs):
            values[:, column] = self.codes.encode(expression.column(scope, scope.sound))
        found = self.codes.encode_faults(scope.faults, np.arange(count))
        for earlier in faults, self.units["event_fault"][rows], self.units["start_fault"][rows]:
            found = np.where(earlier, earlier, found)
        return _Totals(values, found, outside)

    def rows(self, places: slice, until: int | None = None) -> UnitRows:
        """Give the units at these places of the order, with their totals so far, or else those before `until`."""
        plan, rows = self.plan, self.order[: self.started][places].astype(np.int64)
        units, values = self.units.take(rows), self.values.take(rows, axis=0)
        numbers = units["fault"]
        if until is not None:
            values[:, len(plan.from_start) :], numbers, _ = self._totals(rows, until)

        def series(column: int | None, kind: FieldType) -> pl.Series:
            if column is None:
                return pl.Series(np.ascontiguousarray(units["time"])).cast(dtype_of("time"))
            return as_column(self.codes.decode(values[:, column], kind), kind)

        inputs = {read: series(column, read[1]) for read, column in plan.input_columns.items()}
        raw = {(each.name, each.kind): series(plan.columns.index(each), each.kind) for each in plan.raw_predictors}
        events = Derived.of(len(rows), inputs, self.codes.decode_faults(numbers), raw)
        return UnitRows(events, units["position"], units["time"])

    def inputs_at(self, place: int) -> dict[Read, Any] | str:
        """Give the inputs of the unit at one place of the order, or the reason for which it has none."""
        row, plan = self.order.item(place), self.plan
        unit, values = _Unit(*self.units.item(row)), self.values[row].tolist()
        if unit.fault:
            return self.codes.reasons[unit.fault]
        inputs: dict[Read, Any] = {}
        for (name, kind), column in plan.input_columns.items():
            value = unit.time / 1e6 if column is None else self.codes.decode_one(values[column], kind)
            inputs[name, kind] = None if value != value else as_moment(value) if kind == "time" else value
        return inputs

    def left_out(self, places: slice | None) -> list[int]:
        """Count switched units, early outcomes and late ones, at these places of the order or else at all."""
        if places is None:
            return self.counters[_SWITCHED:].tolist()  # type: ignore[no-any-return]
        rows = self.order[: self.started][places]
        return [int(self.units[name][rows].sum()) for name in ("switched", "early", "late")]

    def ages(self, places: slice, now: int) -> Floats:
        """Give a measure of how long the units at these places have had for their outcomes.

        Without times only the log's order can tell, and a file may be sorted by key or hold only the starts. So time
        is then counted in kept events, and a unit's age is the share of outcomes that come within so long of a start.
        """
        units = self.units.take(self.order[: self.started][places])
        if self.plan.time or self.horizon:
            return np.asarray(np.clip(now - units["time"], 0, self.horizon), np.float64)
        lags = units["last_event"].astype(np.int64) - units["kept_before"]
        lags = np.sort(lags[units["last_event"] > 0])
        ages = self.kept - units["kept_before"].astype(np.int64)
        return np.asarray(np.searchsorted(lags, ages, side="right") / max(len(lags), 1))

    def having(self, marked: Mask) -> Mask:
        """Tell which units have one of the marked kept events."""
        return np.bincount(self._owners()[marked], minlength=len(self.ids)) > 0

    def _owners(self) -> Ints:
        """Give each kept event's unit. Links are doubled until each leads to the first event of its list."""
        previous = self.events["previous"][: self.kept].astype(np.int64)
        firsts = np.where(previous > 0, previous - 1, np.arange(self.kept))
        while not np.array_equal(further := firsts[firsts], firsts):
            firsts = further
        last = self.units["last_event"][: len(self.ids)].astype(np.int64)
        owners = np.zeros(self.kept, np.int64)
        owners[firsts[last[last > 0] - 1]] = np.flatnonzero(last)
        return owners[firsts]

    def only(self, keep: Mask) -> "UnitTable":
        """Give a table of some units of this settled one, with no text or event of the others."""
        plan, rows, own = self.plan, np.flatnonzero(keep), keep[self._owners()]
        units, values = self.units[rows], self.values[rows]
        kept = np.flatnonzero(own)
        events, arguments, faults = self.events[kept], self.arguments[kept], self.argument_faults[kept]
        links = np.append(0, np.cumsum(own))
        events["previous"] = links[events["previous"]]
        for name in "last_event", "kept_before":
            units[name] = links[units[name]]
        order = self.order[: self.started]
        order = (np.cumsum(keep) - 1)[order[keep[order]]].astype(np.uint32)

        codes, unstarted = Codes(reasons=self.codes.reasons), units["position"] == 0
        values[unstarted] = np.nan
        for table, expressions in (values, plan.columns), (arguments, plan.arguments):
            for column in (column for column, each in enumerate(expressions) if each.kind == "text"):
                table[:, column] = codes.encode(self.codes.decode(table[:, column], "text"))
        left_out = [units[name].sum() for name in ("switched", "early", "late")]
        counters = np.array([len(events), 0, units["events"][unstarted].sum(), *left_out], np.int64)
        smaller, arrays = UnitTable(plan), [units, values, events, arguments, faults, order, counters]
        smaller._take_over(self.ids.texts.gather(rows) + "", codes, arrays)  # Adding "" copies the texts.
        return smaller

    def arrays(self) -> list[np.ndarray]:
        """Give all that a snapshot needs of a settled table, besides its ids and codes."""
        units, kept = len(self.ids), self.kept
        of_events = self.events[:kept], self.arguments[:kept], self.argument_faults[:kept]
        return [self.units[:units], self.values[:units], *of_events, self.order[: self.started], self.counters]

    def restore(self, ids: pl.Series, codes: Codes, buffers: Sequence[bytearray]) -> None:
        """Take over the bytes of what `arrays` gave."""
        arrays = [
            np.frombuffer(buffer, empty.dtype).reshape(-1, *empty.shape[1:])
            for empty, buffer in zip(self.arrays(), buffers, strict=True)
        ]
        self._take_over(ids, codes, arrays)

    def _take_over(self, ids: pl.Series, codes: Codes, arrays: Sequence[np.ndarray]) -> None:
        self.units, self.values, self.events, self.arguments, self.argument_faults, self.order, self.counters = arrays
        self.ids, self.codes, self.started = Vocabulary(ids), codes, len(self.order)
        self._waiting, self.order = np.zeros(len(ids), np.uint32), _grown(self.order, len(ids))


class _UnitScope(Scope):
    """This gives some units' totals, and the fields of their start events, to expressions."""

    def __init__(self, table: UnitTable, rows: Ints, totals: Floats) -> None:
        super().__init__(len(rows))
        self._table, self._rows, self._totals = table, rows, totals

    def read(self, leaf: Expression) -> tuple[Values, Mapping[str, Mask]]:
        table, plan = self._table, self._table.plan
        if leaf in plan.totals:
            return table.codes.decode(self._totals[:, plan.totals.index(leaf)], leaf.kind), {}
        return table.codes.decode(table.values[self._rows, plan.from_start.index(leaf)], leaf.kind), {}


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    """Give a longer copy. Growing by a part keeps the copying linear. Untouched zeros cost no memory."""
    larger = np.zeros((length + length // 2, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
