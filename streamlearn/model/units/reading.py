"""What a raw event means for its unit: whether it can start it, and what it adds to its totals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.model.derivation import Read
from streamlearn.model.derived import IGNORED, EventScope, field_function
from streamlearn.model.events import Events
from streamlearn.model.expressions import Expression, Field, Function, Total, Unusable, Values, is_missing, is_true
from streamlearn.model.inputs import MISSING, missing_reason, time_faults
from streamlearn.model.spec import Spec
from streamlearn.numerics import Ints, Mask

Faults = dict[str, Mask]  # The events that are at fault, by reason

_LATEST = 2.0**61  # In microseconds. A horizon can be added to any time within it.


@dataclass(frozen=True)
class UnitPlan:
    """A plan says what must be kept of a model's units, and of their events."""

    spec: Spec

    @cached_property
    def totalled(self) -> dict[Read, Expression]:
        """The inputs that use totals."""
        return {read: each for read, each in self.spec.derivation.inputs.items() if each.totals()}

    @cached_property
    def totals(self) -> list[Total]:
        return list(dict.fromkeys(total for each in self.totalled.values() for total in each.totals()))

    @cached_property
    def arguments(self) -> list[Expression]:
        """What the totals need of each event."""
        return list(dict.fromkeys(total.argument for total in self.totals))

    @cached_property
    def needs_zeros(self) -> list[bool]:
        """For each argument, whether a 0 makes a difference to some total."""
        needing = {total.argument for total in self.totals if total.method not in ("any", "sum")}
        return [argument in needing for argument in self.arguments]

    @cached_property
    def time(self) -> Expression | None:
        return self.spec.derivation.inputs[self.spec.time, "time"] if self.spec.time else None

    @cached_property
    def keys(self) -> list[Expression]:
        """The parts of the key that a start event gives."""
        parts = (self.spec.derivation.inputs[name, "text"] for name in self.spec.by)
        return list(dict.fromkeys(part for part in parts if not part.totals()))

    @cached_property
    def raw_predictors(self) -> list[Field]:
        """The raw fields of derived predictors, along which charts are drawn."""
        derived, names = self.spec.derivation.derived, self.spec.predictors
        fields = (field for each in derived.values() if not each.totals() for field in each.fields())
        return [field for field in dict.fromkeys(fields) if field.name in names]

    @cached_property
    def from_start(self) -> list[Expression]:
        """What is kept of a unit's start event, beginning with `keys`. Its time has a place of its own."""
        inputs = [each for each in self.spec.derivation.inputs.values() if not each.totals() and each != self.time]
        beside_totals = [field for each in self.totalled.values() for field in each.fields(into_totals=False)]
        return list(dict.fromkeys([*self.keys, *inputs, *beside_totals, *self.raw_predictors]))

    @cached_property
    def columns(self) -> list[Expression]:
        """What is kept of a unit."""
        return [*self.from_start, *dict.fromkeys(self.totalled.values())]

    @cached_property
    def input_columns(self) -> dict[Read, int | None]:
        """The place of each input among `columns`, or None for the start's time."""
        inputs = self.spec.derivation.inputs
        return {read: None if each == self.time else self.columns.index(each) for read, each in inputs.items()}


class UnitEvents(NamedTuple):
    """These are a batch's events as units take them. Only those that are `placed` have a unit."""

    ids: pl.Series
    times: Ints
    placed: Mask
    unplaced: Faults
    faults: Faults  # These spoil the unit, whenever the event happened.
    is_start: Mask
    start_values: list[Values]
    start_faults: Faults  # With IGNORED among them
    is_kept: Mask
    arguments: list[Values]
    argument_faults: list[Faults]
    clock: int | None  # The newest time that is believed

    def all_faults(self) -> Faults:
        """Give the first fault of each event."""
        found, sound = dict[str, Mask](), np.ones(len(self.times), dtype=bool)
        for faults in self.unplaced, self.faults, self.start_faults, *self.argument_faults:
            for reason, rows in faults.items():
                if reason != IGNORED and (rows := rows & sound).any():
                    found[reason] = rows | found.get(reason, False)
                    sound &= ~rows
        return found


def read_events(plan: UnitPlan, scope: EventScope, arrivals: Ints, lead: int) -> UnitEvents:
    """Read a batch. A time that is over `lead` microseconds ahead of its arrival does not count for the clock."""
    spec, derivation = plan.spec, plan.spec.derivation
    assert derivation.unit and derivation.start
    ids, unplaced = _evaluated(scope, derivation.unit)
    absent = is_missing(ids) & scope.sound
    placed = scope.sound & ~absent
    if absent.any():
        unplaced[f"{spec.unit}{MISSING}"] = absent

    starts, faults = _evaluated(scope, derivation.start, placed)
    is_start = is_true(starts) & placed & scope.sound
    is_kept, arguments, argument_faults = np.zeros(scope.count, dtype=bool), [], []
    for argument, needs_zeros in zip(plan.arguments, plan.needs_zeros, strict=True):
        values, at_fault = _evaluated(scope, argument, placed)
        is_kept |= placed & ((~is_missing(values) if needs_zeros else is_true(values)) | ~scope.sound)
        arguments.append(values)
        argument_faults.append(at_fault)

    times, clock = arrivals, None
    if plan.time:
        seconds, wrong_times = _evaluated(scope, plan.time)
        microseconds, is_read = np.round(seconds * 1e6), scope.sound.copy()
        is_timed = is_read & (abs(microseconds) < _LATEST)
        times = np.where(is_timed, microseconds, 0).astype(np.int64)
        believed = times[is_timed & (times <= arrivals + lead)]
        clock = int(believed.max()) if len(believed) else None
        matters = is_start | is_kept
        faults = {reason: rows & matters for reason, rows in wrong_times.items()} | faults
        untimed = {missing_reason(spec, spec.time or ""): is_read & ~is_timed}
        for reason, rows in (untimed | dict(time_faults(spec, times, arrivals))).items():
            if (rows := rows & matters & placed).any():
                unplaced[reason], placed = rows, placed & ~rows
        is_start, is_kept = is_start & placed & is_timed, is_kept & placed & is_timed

    scope.restart(is_start)
    if derivation.where:
        scope.fail(IGNORED, ~is_true(derivation.where.column(scope, scope.sound)))
    start_values = [each.column(scope, scope.sound) for each in plan.from_start]
    starting = is_start, start_values, scope.faults
    return UnitEvents(ids, times, placed, unplaced, faults, *starting, is_kept, arguments, argument_faults, clock)


def unit_ids(spec: Spec, events: Events) -> pl.Series:
    """Give the id of each event's unit, or null."""
    assert spec.derivation.unit
    ids, _ = _evaluated(EventScope(spec, events), spec.derivation.unit)
    assert isinstance(ids, pl.Series)
    return ids


def faults_of(plan: UnitPlan, events: Events, arrivals: Ints) -> Faults:
    return read_events(plan, EventScope(plan.spec, events), arrivals, 0).all_faults()


def _evaluated(scope: EventScope, expression: Expression, among: Mask | None = None) -> tuple[Values, Faults]:
    scope.restart(among)
    return expression.column(scope, scope.sound), scope.faults


class UnitEvent(NamedTuple):
    """This is one event as `UnitEvents` has many. An empty reason stands for no fault."""

    id: str | None  # None if the event is not placed
    time: int
    fault: str
    start_values: list[Any] | None
    start_fault: str
    arguments: list[Any] | None
    argument_faults: list[str]
    clock: int | None

    def first_fault(self) -> str | None:
        reasons = self.fault, self.start_fault, *self.argument_faults
        return next((reason for reason in reasons if reason and reason != IGNORED), None)


class UnitRecordReader:
    """This does for one record, under the model's exact field names, what `read_events` does for a batch."""

    def __init__(self, plan: UnitPlan, only_plain: bool = False) -> None:
        def function(expression: Expression) -> Function:
            return expression.function(lambda leaf: field_function(leaf, only_plain))

        derivation, self._plan = plan.spec.derivation, plan
        assert derivation.unit and derivation.start
        self._unit, self._start = function(derivation.unit), function(derivation.start)
        self._time, self._where = (function(each) if each else None for each in (plan.time, derivation.where))
        self._arguments, self._from_start = [*map(function, plan.arguments)], [*map(function, plan.from_start)]
        self._untimed = missing_reason(plan.spec, plan.spec.time or "")

    def read(self, record: Mapping[str, Any], arrival: int, lead: int) -> UnitEvent:
        spec, time, time_fault, clock = self._plan.spec, arrival, "", None
        is_timed = True
        if self._time:
            seconds, time_fault = value_or_fault(self._time, record)
            is_timed = abs(seconds * 1e6) < _LATEST
            time = round(seconds * 1e6) if is_timed else 0
            clock = time if is_timed and time <= arrival + lead else None
        unit, fault = value_or_fault(self._unit, record)
        if fault or unit is None:
            return UnitEvent(None, time, fault or f"{spec.unit}{MISSING}", None, "", None, [], clock)

        starts, fault = value_or_fault(self._start, record)
        is_start, is_kept, arguments, faults = is_true(starts), False, [], []
        for function, needs_zeros in zip(self._arguments, self._plan.needs_zeros, strict=True):
            value, reason = value_or_fault(function, record)
            is_kept = is_kept or bool(reason) or (value is not None and value == value and (needs_zeros or value != 0))
            arguments.append(value)
            faults.append(reason)
        if self._time and (is_start or is_kept):
            if time_fault:
                return UnitEvent(unit, time, time_fault, None, "", None, faults, clock)
            for reason, applies in (self._untimed, not is_timed), *time_faults(spec, time, arrival):
                if applies:
                    return UnitEvent(None, time, reason, None, "", None, [], clock)
        start_values, start_fault = self._start_values(record) if is_start else (None, "")
        return UnitEvent(unit, time, fault, start_values, start_fault, arguments if is_kept else None, faults, clock)

    def _start_values(self, record: Mapping[str, Any]) -> tuple[list[Any], str]:
        first_fault = ""
        if self._where:
            passes, first_fault = value_or_fault(self._where, record)
            first_fault = first_fault or ("" if passes else IGNORED)
        values = []
        for function in self._from_start:
            value, fault = value_or_fault(function, record)
            first_fault = first_fault or fault
            values.append(value)
        return values, first_fault


def value_or_fault(function: Function, record: Mapping[str, Any]) -> tuple[Any, str]:
    """Give an expression's value and no reason, or else the reason for which it has none."""
    try:
        return function(record), ""
    except Unusable as fault:
        return nan, str(fault)
