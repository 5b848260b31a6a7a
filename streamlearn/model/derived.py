"""The stage between a log and a family: which events a model reads, and its inputs computed from their raw fields."""

from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from math import inf, nan
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.derivation import Read
from streamlearn.model.events import Column, Events
from streamlearn.model.expressions import (
    Among,
    Expression,
    Field,
    FieldReader,
    Function,
    Scope,
    Unusable,
    Values,
    is_missing,
    is_true,
)
from streamlearn.model.keys import canonical, canonical_column
from streamlearn.model.spec import Spec
from streamlearn.model.times import EPOCH, MICROSECOND
from streamlearn.model.values import PROBLEMS, READERS, as_microseconds, as_text, dtype_of
from streamlearn.numerics import Mask

PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})
IGNORED = "the filter ignores it"  # This stands in for a reason, though such an event is not skipped.

_INFINITE = "is infinite"


@dataclass(frozen=True)
class Derived(Events):
    """These are observations whose inputs have been computed already, such as a table of units.

    `inputs` has a column for each input of the family, and `raw` for some raw fields. `faults` has the rows of no use
    by reason, IGNORED among them.
    """

    inputs: dict[Read, pl.Series] = field(default_factory=dict)
    faults: dict[str, Mask] = field(default_factory=dict)
    raw: dict[Read, pl.Series] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        count: int,
        inputs: dict[Read, pl.Series],
        faults: dict[str, Mask] | None = None,
        raw: dict[Read, pl.Series] | None = None,
    ) -> "Derived":
        return cls(count, _NO_COLUMNS, _NO_COLUMNS, {}, _NO_COLUMNS, frozenset(), inputs, faults or {}, raw or {})

    def read(self, name: str, kind: FieldType, named: Container[str] = ()) -> Column:
        """Give a raw field if it is held, or else an input. A number serves for a flag, and a flag for a number."""
        columns = self.inputs | self.raw
        if (name, kind) in columns:
            return columns[name, kind], None
        return next(column for read, column in columns.items() if read[0] == name), None


_NO_COLUMNS = pl.DataFrame()


class EventScope(Scope):
    """This gives the raw fields of some events to a model's expressions."""

    def __init__(self, spec: Spec, events: Events) -> None:
        super().__init__(events.count)
        self._events, self._named = events, dict(spec.reads)
        self._read: dict[Expression, tuple[Values, Mapping[str, Mask]]] = {}

    def read(self, leaf: Expression) -> tuple[Values, Mapping[str, Mask]]:
        assert isinstance(leaf, Field)
        if leaf not in self._read:
            column, wrong = self._events.read(leaf.name, leaf.kind, self._named)
            faults = {} if wrong is None else {f"{leaf.name} {PROBLEMS[leaf.kind]}": wrong.to_numpy()}
            values = canonical_column(column) if leaf.kind == "text" else as_values(column)
            if leaf.kind != "text" and (infinite := np.isinf(values)).any():
                faults[f"{leaf.name} {_INFINITE}"] = infinite
            self._read[leaf] = values, faults
        return self._read[leaf]


def as_values(column: pl.Series) -> Values:
    """Give a column of numbers or times as expressions take it."""
    return column.cast(pl.Int64).to_numpy() / 1e6 if column.dtype == pl.Datetime else column.to_numpy()


def as_column(values: Values, kind: FieldType) -> pl.Series:
    """Give an expression's values as a column of a field of this type."""
    if kind == "text":
        return values  # type: ignore[no-any-return]
    if kind == "time":
        microseconds = pl.Series(np.round(values * 1e6), nan_to_null=True)
        return microseconds.cast(pl.Int64, strict=False).cast(dtype_of(kind))
    return pl.Series(values, nan_to_null=True)


def derive(spec: Spec, events: Events, probes: "Probes | None" = None) -> Derived:
    """Give the inputs of logged events. Only those that pass the filter can be at fault for their inputs."""
    if isinstance(events, Derived):
        return events
    scope, where = EventScope(spec, events), spec.derivation.where
    if probes is not None:
        probes.apply(scope)
    if where is not None:
        scope.fail(IGNORED, ~is_true(where.column(scope, scope.sound)))
    return _inputs(spec, events, scope, spec.derivation.derived)


def derive_points(spec: Spec, points: Events, given: Collection[str] = ()) -> Derived:
    """Give the inputs of points to predict at, which no filter applies to.

    A total is read under the name of its input, as are those that are `given`, and a derived key that is there.
    """
    raw, computed, scope = dict(spec.reads), dict[Read, Expression](), EventScope(spec, points)
    for (name, kind), expression in spec.derivation.derived.items():
        is_named_key = name in spec.by and name not in raw and points.has(name)
        if not (name in given or is_named_key or expression.totals()):
            computed[name, kind] = expression
    found = _inputs(spec, points, scope, computed)
    for (name, kind), expression in computed.items():
        if name in spec.optional_inputs and name not in spec.by:  # No outcome is made up for a point that gives none.
            absent = np.all([is_missing(scope.read(each)[0]) for each in expression.fields()], axis=0)
            found.inputs[name, kind] = found.inputs[name, kind].set(pl.Series(absent | ~scope.sound), None)
    return found


def _inputs(spec: Spec, events: Events, scope: EventScope, computed: Mapping[Read, Expression]) -> Derived:
    columns, named = {}, dict(spec.reads)
    for name, kind in spec.inputs:
        if (name, kind) in computed:
            column = as_column(computed[name, kind].column(scope, scope.sound), kind)
        else:
            column, wrong = events.read(name, kind, named)
            if wrong is not None:
                scope.fail(f"{name} {PROBLEMS[kind]}", wrong.to_numpy())
        columns[name, kind] = canonical_column(column) if kind == "text" and spec.canonical_keys else column
    return Derived.of(events.count, columns, scope.faults)


def key_text(value: Any, canonically: bool = True) -> str | None:
    """Give a value as a key or level, or None if it is missing; or raise a ValueError."""
    text = as_text(value)
    return canonical(text) if text and canonically else text


remembered_key_text = lru_cache(2**14)(key_text)


def field_function(leaf: Expression, only_plain: bool = False) -> Function:
    """Give the function that reads a raw field from a record.

    With `only_plain` it finds fault with a number that is written as text, which the caller must then read itself.
    """
    assert isinstance(leaf, Field)
    name, kind, problem = leaf.name, leaf.kind, f"{leaf.name} {PROBLEMS[leaf.kind]}"
    is_number = kind != "time"

    def text(record: Mapping[str, Any]) -> str | None:
        value = record.get(name)
        try:
            return remembered_key_text(value) if type(value) is str else key_text(value)
        except ValueError:
            raise Unusable(problem) from None

    def number(record: Mapping[str, Any]) -> float:
        value = record.get(name)
        if type(value) is float and is_number and -inf < value < inf:
            return value
        if value is None:
            return nan
        try:
            if not is_number:
                return as_microseconds(value) / 1e6
            if type(value) not in PLAIN_NUMBERS:
                if only_plain:
                    raise ValueError(value)
                value = READERS[kind](value)
            found = nan if value is None else float(value)
        except (ValueError, OverflowError):
            raise Unusable(problem) from None
        if abs(found) == inf:
            raise Unusable(f"{name} {_INFINITE}")
        return found

    return text if kind == "text" else number


def as_moment(seconds: float) -> datetime | None:
    """Give an expression's time as a record would hold it."""
    with suppress(OverflowError, ValueError):
        return EPOCH + int(round(seconds * 1e6, 0)) * MICROSECOND
    return None


def input_function(expression: Expression, kind: FieldType, reader: FieldReader) -> Function:
    """Give the function for a derived input, whose value is as a record would hold it."""
    function = expression.function(reader)
    return (lambda record: as_moment(function(record))) if kind == "time" else function


class Probes:
    """This keeps track of the tests of `Derivation.probes` that no event has passed yet."""

    def __init__(self, spec: Spec) -> None:
        self._tests = spec.derivation.probes
        self.unmet, self.has_seen_events = list(self._tests), False
        outcomes = [each for (name, _), each in spec.derivation.derived.items() if name == spec.parsed.outcome]
        totals = [total for outcome in outcomes for total in outcome.totals()]
        self._outcome_fields = {field.name for each in totals or outcomes for field in each.fields()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    @cached_property
    def _functions(self) -> dict[str, Function]:
        return {name: test.function(field_function) for name, test in self._tests.items()}

    def apply(self, scope: EventScope, among: Mask | None = None) -> None:
        """Try the unmet tests on the events `among` those of the scope. No event is at fault for them."""
        self.has_seen_events = self.has_seen_events or scope.count > 0
        none_at_fault, unmet = np.zeros(scope.count, dtype=bool), []
        for name in self.unmet:
            passed = is_true(self._tests[name].column(scope, none_at_fault))
            if not (passed if among is None else passed[among]).any():
                unmet.append(name)
        self.unmet = unmet

    def apply_one(self, record: Mapping[str, Any]) -> None:
        self.has_seen_events = True
        for name in self.unmet:
            try:
                if self._functions[name](record):
                    self.unmet = [other for other in self.unmet if other != name]
            except Unusable:
                pass

    def merge(self, other: "Probes") -> None:
        self.unmet = [name for name in self.unmet if name in other.unmet]
        self.has_seen_events = self.has_seen_events or other.has_seen_events

    @property
    def lacks_outcome(self) -> bool:
        """Whether the outcome is derived, and no event has held any of its fields."""
        return bool(self.unmet and self._outcome_fields) and self._outcome_fields.issubset(self.unmet)

    def unmet_fields(self) -> list[str]:
        return [name for name in self.unmet if not isinstance(self._tests[name], Among)]

    def unmet_tests(self) -> list[str]:
        """Give the texts that were looked for in vain, unless that is because their fields were never held."""
        tests = [name for name in self.unmet if isinstance(self._tests[name], Among)]
        return [name for name in tests if not any(each.name in self.unmet for each in self._tests[name].fields())]


class RecordDeriver:
    """A deriver does for one record, under the model's exact field names, what `derive` does for many."""

    def __init__(self, spec: Spec, only_plain: bool = False) -> None:
        def reader(leaf: Expression) -> Function:
            return field_function(leaf, only_plain)

        derivation, raw = spec.derivation, dict(spec.reads)
        self._where = derivation.where.function(reader) if derivation.where else None
        computed = {read: each for read, each in derivation.derived.items() if not each.totals()}
        self.functions = {read: input_function(each, read[1], reader) for read, each in computed.items()}
        self._named = [(name, function) for (name, _), function in self.functions.items()]
        self.is_exact = len(dict(self._named)) == len(self._named)  # A record has room for one role of each name.
        # For each input: the fields of which a point must give one, if it may be left out, and whether it may be named
        self._at_points = [
            (
                name,
                self.functions[name, kind],
                [field.name for field in each.fields()] if name in spec.by or name in spec.optional_inputs else None,
                name in spec.by and name not in raw,
            )
            for (name, kind), each in computed.items()
        ]

    def ignores(self, record: Mapping[str, Any]) -> bool:
        """Tell whether the filter ignores the record, or raise Unusable."""
        return self._where is not None and not self._where(record)

    def with_inputs(self, record: dict[str, Any]) -> dict[str, Any]:
        """Give the record with its derived fields, or raise Unusable."""
        if not self._named:
            return record
        derived = record.copy()
        for name, function in self._named:
            derived[name] = function(record)
        return derived

    def point(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Give a point with its derived fields, or raise Unusable. Keys and outcomes are not made up from nothing."""
        derived = dict(record)
        for name, function, fields, may_be_named in self._at_points:
            if may_be_named and name in record:
                continue
            if fields is not None and [*map(record.get, fields)].count(None) == len(fields):
                derived.pop(name, None)
            else:
                derived[name] = function(record)
        return derived
