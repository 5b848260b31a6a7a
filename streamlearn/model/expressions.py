"""The tree of an expression, and its value for one event or for a column of them.

A number, flag or time is a float, with NaN if it is missing; a time counts seconds since 1970. A text is a str or None.
A column is an array of floats, or a series of texts. Only the branches that an event takes can find fault with it.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.values import as_written, written
from streamlearn.numerics import Mask, kernels
from streamlearn.numerics.elementwise import Numbers, has_fraction, sqrt, where

Values = Any  # An array of floats, or a series of texts
Function = Callable[[Mapping[str, Any]], Any]  # From a record to an expression's value
FieldReader = Callable[["Expression"], Function]  # It gives the function for a `Field` or a `Total`.

_MISSING_WORDS = ("na", "n/a", "nan")


class Unusable(Exception):
    """An expression has no value for an event. The argument is the reason for which the event is skipped."""


class Scope(ABC):
    """A scope gives the fields of `count` events to expressions, and keeps the first fault of each event."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.restart()

    def restart(self, among: Mask | None = None) -> None:
        """Forget the faults so far. From now on, only the events `among` these can have any."""
        self.sound = np.ones(self.count, dtype=bool) if among is None else among.copy()
        self.faults: dict[str, Mask] = {}

    @abstractmethod
    def read(self, leaf: "Expression") -> tuple[Values, Mapping[str, Mask]]:
        """Give the values of a `Field` or a `Total`, and by reason those that are of no use."""

    def fail(self, reason: str, rows: Mask) -> None:
        rows = rows & self.sound
        if rows.any():
            self.faults[reason] = rows | self.faults.get(reason, False)
            self.sound &= ~rows


@dataclass(frozen=True)
class Expression(ABC):
    kind: FieldType
    text: str = field(compare=False)  # As the user wrote it

    @property
    def parts(self) -> tuple["Expression", ...]:
        return ()

    def walk(self, into_totals: bool = True) -> Iterator["Expression"]:
        """Yield this expression and all those inside it."""
        yield self
        if into_totals or not isinstance(self, Total):
            for part in self.parts:
                yield from part.walk(into_totals)

    def fields(self, into_totals: bool = True) -> list["Field"]:
        return list(dict.fromkeys(each for each in self.walk(into_totals) if isinstance(each, Field)))

    def unconditional_fields(self) -> list["Field"]:
        """Give the fields whose types matter whichever branches an event takes."""
        match self:
            case Field():
                return [self]
            case Choice():
                return self.condition.unconditional_fields()
            case Missing():
                return []
        return [each for part in self.parts for each in part.unconditional_fields()]

    def required_fields(self) -> list["Field"]:
        """Give the fields without which the value is missing."""
        match self:
            case Field():
                return [self]
            case Call(kind="number" | "text" | "time"):
                return [each for part in self.parts for each in part.required_fields()]
            case Choice(condition=Missing(field=tested), yes=Constant(text="None")):
                return [tested]
        return []

    def totals(self) -> list["Total"]:
        return list(dict.fromkeys(each for each in self.walk() if isinstance(each, Total)))

    @abstractmethod
    def column(self, scope: Scope, active: Mask) -> Values:
        """Give the value for each event. Only the `active` ones can be at fault, and only theirs mean anything."""

    @abstractmethod
    def function(self, reader: FieldReader) -> Function:
        """Give a function that computes the value for one record, or raises Unusable."""


class _Leaf(Expression):
    def column(self, scope: Scope, active: Mask) -> Values:
        values, faults = scope.read(self)
        for reason, rows in faults.items():
            scope.fail(reason, rows & active)
        return values

    def function(self, reader: FieldReader) -> Function:
        return reader(self)


@dataclass(frozen=True)
class Field(_Leaf):
    name: str


@dataclass(frozen=True)
class Total(_Leaf):
    """A total of `argument` over a unit's events; or over those of so many microseconds `before` its start."""

    method: str
    argument: Expression
    before: int = 0

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.argument,)


@dataclass(frozen=True)
class Constant(Expression):
    value: float | str | None

    def column(self, scope: Scope, active: Mask) -> Values:
        if self.kind == "text":
            return pl.Series([self.value], dtype=pl.String).new_from_index(0, scope.count)
        return np.full(scope.count, self.value)

    def function(self, reader: FieldReader) -> Function:
        value = self.value
        return lambda record: value


@dataclass(frozen=True)
class Missing(Expression):
    """A test of whether a field is missing. A value of the wrong type is not.

    A field that nothing else gives a type is read as text, in which `NA` then counts as missing too.
    """

    field: Field
    is_untyped: bool = False

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.field,)

    def column(self, scope: Scope, active: Mask) -> Values:
        values, faults = scope.read(self.field)
        missing = is_missing(values)
        if self.is_untyped:
            missing = missing | _flags(values.str.to_lowercase().is_in(_MISSING_WORDS))
        for rows in faults.values():
            missing = missing & ~rows
        return missing.astype(np.float64)

    def function(self, reader: FieldReader) -> Function:
        read, words = reader(self.field), _MISSING_WORDS if self.is_untyped else ()

        def missing(record: Mapping[str, Any]) -> float:
            try:
                value = read(record)
            except Unusable:
                return 0.0
            return float(value is None or value != value or (type(value) is str and value.lower() in words))

        return missing


@dataclass(frozen=True)
class Choice(Expression):
    """`yes if condition else no`, which also stands for `and` and `or`. A missing condition is false."""

    condition: Expression
    yes: Expression
    no: Expression

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.condition, self.yes, self.no

    def column(self, scope: Scope, active: Mask) -> Values:
        holds = is_true(self.condition.column(scope, active))
        yes, no = self.yes.column(scope, active & holds), self.no.column(scope, active & ~holds)
        return yes.zip_with(pl.Series(holds), no) if self.kind == "text" else np.where(holds, yes, no)

    def function(self, reader: FieldReader) -> Function:
        condition, yes, no = (part.function(reader) for part in self.parts)
        return lambda record: yes(record) if abs(condition(record)) > 0 else no(record)


@dataclass(frozen=True)
class Among(Expression):
    """A test of whether a value is one of some constants."""

    value: Expression
    options: tuple[Any, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.value,)

    def column(self, scope: Scope, active: Mask) -> Values:
        values = self.value.column(scope, active)
        if self.value.kind != "text":
            return np.isin(values, self.options).astype(np.float64)
        found = values == self.options[0] if len(self.options) == 1 else values.is_in(self.options)
        return _flags(found).astype(np.float64)

    def function(self, reader: FieldReader) -> Function:
        value, options = self.value.function(reader), frozenset(self.options)
        return lambda record: 1.0 if value(record) in options else 0.0


@dataclass(frozen=True)
class Call(Expression):
    """One of the OPERATIONS, with one argument or two."""

    name: str
    arguments: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.arguments

    def column(self, scope: Scope, active: Mask) -> Values:
        operation, arguments = OPERATIONS[self.name], [part.column(scope, active) for part in self.arguments]
        with np.errstate(all="ignore"):
            for problem, applies in operation.problems.items():
                scope.fail(f"{self.text} {problem}", applies(*arguments) & active)
            values = (operation.for_columns or operation.apply)(*arguments)
        if self.kind == "flag":
            return values.astype(np.float64)
        if self.kind != "text":
            scope.fail(self._overflow, np.isinf(values) & active)
        return values

    def function(self, reader: FieldReader) -> Function:
        operation, first = OPERATIONS[self.name], self.arguments[0].function(reader)
        apply = self._checked(operation) if operation.problems else operation.apply
        last = self.arguments[-1]
        if self.kind == "flag" and len(self.arguments) == 1:  # The usual tests are spared a call or two.
            return lambda record: 1.0 if apply(first(record)) else 0.0
        if self.kind == "flag" and isinstance(last, Constant):
            return lambda record: 1.0 if apply(first(record), last.value) else 0.0
        if len(self.arguments) == 1:
            compute: Function = lambda record: apply(first(record))  # noqa: E731
        else:
            second = self.arguments[1].function(reader)
            compute = lambda record: apply(first(record), second(record))  # noqa: E731
        if self.kind == "text":
            return compute

        def number(record: Mapping[str, Any]) -> float:
            value = float(compute(record))
            if abs(value) == inf:
                raise Unusable(self._overflow)
            return value

        return number

    def _checked(self, operation: "Operation") -> Callable[..., Any]:
        def apply(*arguments: float) -> Any:
            for problem, applies in operation.problems.items():
                if applies(*arguments):
                    raise Unusable(f"{self.text} {problem}")
            return operation.apply(*arguments)

        return apply

    @property
    def _overflow(self) -> str:
        return f"{self.text} passes the range of float64"


def is_true(values: Numbers) -> Any:
    """Tell which numbers are neither 0 nor missing."""
    return abs(values) > 0


def is_missing(values: Values) -> Mask:
    return np.asarray(values.is_null().to_numpy() if isinstance(values, pl.Series) else np.isnan(values))


def _flags(tests: pl.Series) -> Mask:
    return np.asarray(tests.fill_null(False).to_numpy())


class Operation(NamedTuple):
    """An operation's `apply` takes plain values, and columns too unless there is a function `for_columns`."""

    apply: Callable[..., Any]
    for_columns: Callable[..., Values] | None = None
    problems: Mapping[str, Callable[..., Any]] = {}  # Each reason for which it may be undefined, with its test


def _text_test(test: Callable[[Any, Any], Any], for_columns: Callable[[Any, Any], Any] | None = None) -> Operation:
    """Make an operation of a test of two texts, which fails if either is missing."""
    return Operation(
        lambda a, b: a is not None and b is not None and test(a, b), lambda a, b: _flags((for_columns or test)(a, b))
    )


def _lower(texts: pl.Series) -> pl.Series:
    """polars and Python may follow different versions of Unicode, so Python serves a column too."""
    distinct = texts.drop_nulls().unique()
    lowered = pl.Series([text.lower() for text in distinct.to_list()], dtype=pl.String)
    return texts.replace(distinct, lowered) if len(distinct) else texts


def _flag_texts(flags: Numbers) -> pl.Series:
    return (pl.Series(flags, nan_to_null=True) != 0).cast(pl.String)


def _log_to_base(x: Numbers, base: float) -> Numbers:
    """Give a logarithm that is whole for a power of the base, so that `floor(log10(1000))` is 3."""
    elementary = kernels("elementary")
    ratio = elementary.log(x) / elementary.log(base)
    nearest = (ratio + 0.5) // 1
    return where(elementary.power(0 * nearest + base, nearest) == x, nearest, ratio)


def _is_undefined_power(x: Numbers, y: Numbers) -> Any:
    return ((x < 0) & has_fraction(y)) | ((x == 0) & (y < 0))


DIVIDES_BY_0 = "divides by 0"
_DIVISION = {DIVIDES_BY_0: lambda x, y: y == 0}
_LOGARITHM = {"needs a positive number": lambda x: x <= 0}
COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATIONS = {
    "+": Operation(operator.add),
    "-": Operation(operator.sub),
    "*": Operation(operator.mul),
    "/": Operation(operator.truediv, None, _DIVISION),
    "//": Operation(operator.floordiv, None, _DIVISION),
    "%": Operation(operator.mod, None, _DIVISION | {"needs digits that a float lacks": lambda x, y: abs(x) >= 2**53}),
    "**": Operation(lambda x, y: kernels("elementary").power(x, y), None, {"is not defined": _is_undefined_power}),
    "log": Operation(lambda x: kernels("elementary").log(x), None, _LOGARITHM),
    "log2": Operation(lambda x: _log_to_base(x, 2.0), None, _LOGARITHM),
    "log10": Operation(lambda x: _log_to_base(x, 10.0), None, _LOGARITHM),
    "exp": Operation(lambda x: kernels("elementary").exp(x)),
    "sqrt": Operation(sqrt, None, {"is the root of a negative number": lambda x: x < 0}),
    "abs": Operation(abs),
    "floor": Operation(lambda x: x // 1),
    "min": Operation(lambda x, y: where(x <= y, x, where(y < x, y, nan))),
    "max": Operation(lambda x, y: where(x >= y, x, where(y > x, y, nan))),
    "hour": Operation(lambda seconds: seconds // 3600 % 24),
    "weekday": Operation(lambda seconds: (seconds // 86_400 + 3) % 7),  # 1970 began on a Thursday, and Monday is 0.
    "true": Operation(is_true),
    "not": Operation(lambda x: (x == 0) | (x != x)),
    "missing": Operation(lambda value: value is None or value != value, is_missing),
    "lower": Operation(lambda text: text and text.lower(), _lower),
    "startswith": _text_test(str.startswith, lambda texts, starts: texts.str.starts_with(starts)),
    "contains": _text_test(str.__contains__, lambda texts, parts: texts.str.contains(parts, literal=True)),
    "number as text": Operation(lambda x: as_written(x + 0.0), lambda x: written(pl.Series(x + 0.0))),
    "flag as text": Operation(lambda x: as_written(x != 0) if x == x else None, _flag_texts),
    **{name: Operation(test) for name, test in COMPARISONS.items()},
    **{f"text {name}": _text_test(test) for name, test in COMPARISONS.items()},
}
