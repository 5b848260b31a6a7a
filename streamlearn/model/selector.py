"""What an erasure takes: the events with some values, and what else bears those values as names."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from streamlearn.errors import QueryError
from streamlearn.families.contract import SEPARATOR
from streamlearn.model import snapshot
from streamlearn.model.events import Events
from streamlearn.model.expressions import Call, Choice, Expression, Field
from streamlearn.model.keys import canonical, canonical_column
from streamlearn.model.names import folded
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, Units
from streamlearn.model.units.table import UnitTable
from streamlearn.model.values import as_flag, as_text, written
from streamlearn.numerics import Mask


@dataclass(frozen=True)
class Selector:
    """An event matches if each of these fields has one of its values. Values are compared as keys are.

    >>> events = Events.untyped(pl.DataFrame({"user": ["7.0", "8", None, "9"]}))
    >>> Selector.of({"user": [7, 9]}).holds(events, "user").tolist()
    [True, False, False, True]
    """

    values: Mapping[str, list[str]]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if not isinstance(given, Mapping) or not given:
            raise QueryError("Name what to erase, as in user_id=7; in Python, give a dict.")
        return cls({name: _texts(name, values) for name, values in given.items()})

    def holds(self, events: Events, name: str) -> Mask:
        """Tell which events have one of a field's values. A field that is stored as a number is compared as one."""
        stored = events.typed.get_column(name, default=None)
        if stored is not None and stored.dtype == pl.Float64 and name not in events.invalid:
            return _is_in(stored, pl.Series(_numbers(self.values[name]), dtype=pl.Float64))
        return _is_in(canonical_column(events.read(name, "text")[0]), self._columns[name])

    def holds_in_other_case(self, events: Events, name: str) -> Mask:
        """Tell which events have one of a field's values if letter case is disregarded; none if those have no case."""
        lower = self._columns[name].str.to_lowercase()
        if lower.equals(lower.str.to_uppercase()):
            return np.zeros(events.count, dtype=bool)
        return _is_in(written(events.written(name)).str.to_lowercase(), lower)

    @cached_property
    def _columns(self) -> dict[str, pl.Series]:
        return {name: pl.Series(values, dtype=pl.String) for name, values in self.values.items()}

    def mentioned_in(self, texts: pl.Series) -> Mask:
        """Tell which texts hold a value of each field as a whole word, in any letter case.

        This serves records that could not be read, whose fields are not known.

        >>> Selector.of({"user": "zoé"}).mentioned_in(pl.Series(['{"u": "Zo\\\\u00e9"', "zoé,1", "zoés,1"])).tolist()
        [True, True, False]
        """
        words = _as_words(texts)
        found = [words.str.contains_any(_as_words(_spellings(values)).to_list()) for values in self.values.values()]
        return np.asarray(np.all(found, axis=0), dtype=bool)

    def has_other_number(self, events: Events) -> Mask:
        """Tell which events have another whole number in a field whose selected values are all whole numbers.

        Such a record is someone else's, though a selected number may stand in it by chance, as in a time.

        >>> events = Events.untyped(pl.DataFrame({"user": ["17", "18", "?", None]}))
        >>> Selector.of({"user": 17}).has_other_number(events).tolist()
        [False, True, False, False]
        """
        other = np.zeros(events.count, dtype=bool)
        for name, values in self.values.items():
            if all(value.isdecimal() for value in values):
                is_number = events.read(name, "text")[0].str.contains(r"^\d+$").fill_null(False).to_numpy()
                other |= is_number & ~self.holds(events, name)
        return other

    def named_units(self, table: UnitTable) -> Mask:
        """Tell which units of a table hold these values, in their ids, their starts or their kept events."""
        plan, rows, unit = table.plan, len(table.ids), table.plan.spec.derivation.unit
        assert unit is not None
        named = np.ones(rows, dtype=bool)
        for name in self.values:
            found = self._is_value(name, unit, table.ids.texts)
            for column, each in enumerate(plan.columns):
                if each.kind == "text":
                    texts = table.codes.decode(table.values[:rows, column], "text")
                    found |= self._is_value(name, each, texts) & (table.units["position"][:rows] > 0)
            for column, each in enumerate(plan.arguments):
                if each.kind == "text":
                    texts = table.codes.decode(table.arguments[: table.kept, column], "text")
                    found |= table.having(self._is_value(name, each, texts))
            named &= found
        return named

    def remove_from(self, state: ModelState, alias: Callable[[str], str]) -> ModelState | None:
        """Give a state without the keys and levels that bear these values, or None if it has none.

        A level's sums are part of every key's, so they stay, under its `alias`. Of a model with units, this concerns
        the closed ones alone.
        """
        if isinstance(state, Statistics):
            return self._without_names(state, alias)
        if state.closed is None or (statistics := self._without_names(state.closed.statistics, alias)) is None:
            return None
        return Units(state.spec, state.table, replace(state.closed, statistics=statistics)).continuing(state)

    def _without_names(self, statistics: Statistics, alias: Callable[[str], str]) -> Statistics | None:
        spec, keys = statistics.spec, statistics.keys.texts
        gone = keys.filter(self._names(spec, spec.by, keys))
        new_names = []
        for fields, levels in zip(spec.likelihood.blocks, statistics.levels.sorted(), strict=True):
            named = compress(levels, self._names(spec, fields, pl.Series(levels, dtype=pl.String)))
            new_names.append({level: SEPARATOR.join([alias(level)] * len(fields)) for level in named})
        if gone.is_empty() and not any(new_names):
            return None
        remaining = snapshot.unpack(spec, *snapshot.pack(statistics), without=gone)
        remaining.levels.rename(new_names)
        return remaining.copy()  # A copy has nothing that was prepared for the levels' old order.

    def _names(self, spec: Spec, fields: tuple[str, ...], joined: pl.Series) -> Mask:
        """Tell which keys or levels, each made of these fields, hold a value of every field that is selected."""
        named, parts = np.ones(len(joined), dtype=bool), joined.str.split(SEPARATOR)
        for name in self.values:
            found = np.zeros(len(joined), dtype=bool)
            for place, field in enumerate(fields):
                texts = parts.list.get(place, null_on_oob=True)
                found |= self._is_value(name, spec.derivation.inputs[field, "text"], texts)
            named &= found
        return named

    def _is_value(self, name: str, expression: Expression, texts: Any) -> Mask:
        """Tell which results of an expression are values of a field that it passes on, perhaps in lower case."""
        if not _passes_on(expression, name):
            return np.zeros(len(texts), dtype=bool)
        if isinstance(expression, Field):
            return _is_in(canonical_column(texts), self._columns[name])
        return _is_in(texts.str.to_lowercase(), self._columns[name].str.to_lowercase())


def _passes_on(expression: Expression, name: str) -> bool:
    """Tell whether an expression may give a field's own value. `user % 10` is 7 for many users besides user 7."""
    if isinstance(expression, Choice):
        return _passes_on(expression.yes, name) or _passes_on(expression.no, name)
    if isinstance(expression, Call):
        return expression.name == "lower" and _passes_on(expression.arguments[0], name)
    return isinstance(expression, Field) and folded(expression.name) == folded(name)


def _texts(name: str, given: Any) -> list[str]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    try:
        texts = [as_text(value) for value in (given if is_many else [given])]
    except ValueError:
        raise QueryError(f"A value of {name} to erase is a number, or text of at most 1,024 bytes.") from None
    if not isinstance(name, str) or not name or not texts or None in texts:
        raise QueryError(f"Give the field {name!r} a value to erase; an empty one matches nothing.")
    return list(dict.fromkeys(canonical(text) for text in texts if text))


def _numbers(texts: list[str]) -> list[float]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(as_flag(text))
    return [number for number in numbers if number is not None]


def _is_in(column: pl.Series, values: pl.Series) -> Mask:
    return column.is_in(values.implode()).fill_null(False).to_numpy(writable=True)


def _spellings(values: list[str]) -> pl.Series:
    """Give each value as it is, as JSON escapes it, and as it looks where its bytes were not UTF-8."""
    escaped = [json.dumps(value, ensure_ascii=plain)[1:-1] for value in values for plain in (False, True)]
    western = [value.encode("cp1252", "ignore").decode(errors="replace") for value in values if _is_western(value)]
    return pl.Series(list({*values, *escaped, *western}))


def _is_western(text: str) -> bool:
    return text.encode("cp1252", "ignore").decode("cp1252") == text


def _as_words(texts: pl.Series) -> pl.Series:
    """Give texts in lower case, with one space around each run of letters and digits and nothing else between."""
    return (" " + texts.str.to_lowercase() + " ").str.replace_all(r"[^\p{L}\p{N}]+", " ")
