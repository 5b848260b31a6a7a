"""A run of events in columns: the form in which they are stored and folded."""

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.conventions import PLAIN, Conventions
from streamlearn.model.frames import from_records, from_values, side_by_side, stacked
from streamlearn.model.names import ENTRY_FIELDS, UNREADABLE, as_object, at_path, folded, splits
from streamlearn.model.spec import INVALID, REST
from streamlearn.model.values import convert, dtype_of, written
from streamlearn.numerics import Ints, Mask

Column = tuple[pl.Series, pl.Series | None]  # The values, and where the written ones were not of the type

_GLANCE = 16  # So many nested values show which fields they are known to have, though all be null.


@dataclass(frozen=True)
class Events:
    """A run of events, with a column for each field.

    `typed` holds the fields that had a type when the events came in, and `unread` the others, as written. A value
    that was not of its field's type is null in `typed`, and stands as written in that field's column of `invalid`.
    What a field reads as depends on its own event alone, so that runs can be cut and joined freely.
    """

    count: int
    typed: pl.DataFrame
    unread: pl.DataFrame = field(default_factory=pl.DataFrame)
    conventions: dict[str, Any] = field(default_factory=dict)  # How the text among them spells numbers and times
    invalid: pl.DataFrame = field(default_factory=pl.DataFrame)
    extracted: frozenset[str] = frozenset()  # The dotted names whose columns already hold all that nested fields give

    @classmethod
    def from_stored(
        cls, count: int, stored: pl.DataFrame, unread: pl.DataFrame, conventions: dict[str, Any]
    ) -> "Events":
        """Return the events whose typed and invalid values are in a frame that `stored` has made."""
        marks = {name: name.removeprefix(INVALID) for name in stored.columns if name.startswith(INVALID)}
        if not marks:
            return cls(count, stored, unread, conventions)
        return cls(count, stored.drop(marks), unread, conventions, stored.select(*marks).rename(marks))

    def stored(self) -> pl.DataFrame:
        """Return the typed fields and their invalid values in one frame."""
        if not self.invalid.width:
            return self.typed
        return self.typed.hstack([column.alias(INVALID + column.name) for column in self.invalid])

    @classmethod
    def untyped(cls, frame: pl.DataFrame, conventions: Conventions = PLAIN) -> "Events":
        return cls(len(frame), pl.DataFrame(), frame, conventions.as_dict())

    @classmethod
    def joined(cls, runs: list["Events"]) -> "Events":
        """Join runs that have the same typed fields and conventions."""
        if len(runs) == 1:
            return runs[0]
        unread = stacked([run.unread if run.unread.width else pl.DataFrame(height=run.count) for run in runs])
        stored = pl.concat([run.stored() for run in runs], how="diagonal", rechunk=True)
        return cls.from_stored(sum(run.count for run in runs), stored, unread, runs[0].conventions)

    def slice(self, start: int, stop: int) -> "Events":
        count = min(stop, self.count) - start
        if count == self.count:
            return self
        stored, unread = self.stored().slice(start, count), self.unread.slice(start, count)
        return Events.from_stored(count, stored, unread, self.conventions)

    def filter(self, keep: Mask) -> "Events":
        mask = pl.Series(keep)
        stored, unread = (part.filter(mask) if part.width else pl.DataFrame() for part in (self.stored(), self.unread))
        return Events.from_stored(int(keep.sum()), stored, unread, self.conventions)

    def gather(self, rows: Ints) -> "Events":
        stored, unread = (part[rows] if part.width else pl.DataFrame() for part in (self.stored(), self.unread))
        return Events.from_stored(len(rows), stored, unread, self.conventions)

    def blanked(self, blank: Mask) -> "Events":
        """Return as many events, of which those marked have no values at all."""
        if not blank.any():
            return self
        rows = pl.Series(np.arange(self.count)).set(pl.Series(blank), None)
        stored, unread = (pl.DataFrame([each.gather(rows) for each in part]) for part in (self.stored(), self.unread))
        return Events.from_stored(self.count, stored, unread, self.conventions)

    @cached_property
    def _columns(self) -> Mapping[str, pl.Series]:
        return {column.name: column for column in (*self.typed.get_columns(), *self.unread.get_columns())}

    @cached_property
    def _typed_names(self) -> set[str]:
        return set(self.typed.columns)

    @cached_property
    def spelling(self) -> Conventions:
        return Conventions(**self.conventions)

    def read(self, name: str, kind: FieldType, named: Container[str] = ()) -> Column:
        """Return a field in the role that a model gives it, which need not be the type that it was stored in."""
        if name not in self._typed_names:
            return convert(self.written(name, named), kind, self.spelling)
        column, wrong = self._columns[name], None
        if column.dtype != dtype_of(kind):
            column, wrong = convert(column, kind, self.spelling)
        invalid = self.invalid.get_column(name, default=None)
        if invalid is None or not invalid.count():
            return column, wrong
        still_wrong: pl.Series | None = invalid.is_not_null()
        if not (kind == "text" and self._columns[name].dtype == pl.String):  # As text, a nested value would be a key.
            values, still_wrong = convert(invalid, kind, self.spelling)
            column = column.zip_with(invalid.is_null(), values)
        if wrong is None:
            return column, still_wrong
        return column, wrong if still_wrong is None else wrong | still_wrong

    def has(self, name: str) -> bool:
        """Tell whether the events have such a field, be it under another spelling or inside a nested one."""
        if self.spellings(name):
            return True
        for head, path in splits(name):
            for outer in map(self.column, self.spellings(head)):
                if not outer.count() or self._inside(outer.drop_nulls().head(_GLANCE)).has(path):
                    return True
        return self.written(name).count() > 0

    def written(self, name: str, named: Container[str] = ()) -> pl.Series:
        """Return a field's values as written, which are all null if no event has it.

        An event's value is that under the name itself, else under another spelling of it, else at its dotted path.
        What the reader has `named` exactly is that field and no other, so `T` never stands in for `t`.
        """
        spellings = [spelling for spelling in self.spellings(name) if spelling == name or spelling not in named]
        if name in self.extracted or (spellings == [name] and "." not in name):
            return self.column(name)
        found = [self.column(name)] if name in spellings else []
        if others := [self.column(other) for other in spellings if other != name]:
            found.append(self.sole(others))
        for head, path in splits(name):
            for outer in self.spellings(head):
                if (outer, path) not in self._at_paths:
                    self._at_paths[outer, path] = self._nested(self.column(outer), path)
                found.append(self._at_paths[outer, path])
        return self.first(found).alias(name) if found else pl.Series(name, [None] * self.count)

    @cached_property
    def _at_paths(self) -> dict[tuple[str, str], pl.Series]:
        """Return what has been taken out of nested fields so far, which is slow to do again."""
        return {}

    def spellings(self, name: str) -> list[str]:
        return self._spellings.get(folded(name), [])

    @cached_property
    def _spellings(self) -> Mapping[str, list[str]]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[folded(name)].append(name)
        return spellings

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.typed.columns, *self.unread.columns, *self._rare]))

    def column(self, name: str) -> pl.Series:
        """Return the values under exactly one of `names`."""
        column = self._columns.get(name)
        if column is not None and name in self.invalid:
            return self.first([self.invalid[name], column])
        if column is not None and name not in self._rare:
            return column
        rare = from_values(name, [rest.get(name) for rest in self._rests], self.spelling)
        return rare if column is None else self.first([column, rare])

    def sole(self, columns: Sequence[pl.Series]) -> pl.Series:
        """Return each event's one value among these columns, or UNREADABLE if it has several."""
        if len(columns) == 1:
            return columns[0]
        several = pl.select(pl.sum_horizontal(pl.lit(column.is_not_null()) for column in columns) > 1).to_series()
        return self.first(columns).set(several, UNREADABLE)

    def first(self, columns: Sequence[pl.Series]) -> pl.Series:
        """Return each event's first value among these columns."""
        if len(columns) == 1:
            return columns[0]
        return pl.select(pl.coalesce(pl.lit(written(column, self.spelling)) for column in columns)).to_series()

    def _nested(self, column: pl.Series, path: str) -> pl.Series:
        """Return what each value of a column holds at a dotted path."""
        rules = self.spelling.rules
        if column.dtype == pl.String:
            texts = column.to_list()
            values = {text: at_path(text, path, rules) for text in set(texts)}
            return from_values(path, [values[text] for text in texts], self.spelling)
        if column.dtype == pl.Struct and rules >= 2:
            inner = self._inside(column).written(path)
            if inner.dtype.is_nested():
                return pl.select(pl.when(inner.is_not_null()).then(pl.lit(UNREADABLE))).to_series()
            return inner
        nested = _only_entries_for(path, column).to_list()
        return from_values(path, [at_path(value, path, rules) for value in nested], self.spelling)

    def _inside(self, column: pl.Series) -> "Events":
        """Return the fields inside a column's structs or JSON objects."""
        if column.dtype == pl.Struct:
            return Events.untyped(column.alias("").struct.unnest(), self.spelling)
        objects = [as_object(value) or {} for value in column] if column.dtype == pl.String else []
        return Events.untyped(from_records(objects, ()), self.spelling)

    @cached_property
    def _rests(self) -> list[Mapping[str, Any]]:
        """Return each event's rare fields, which have no column of their own, or nothing if no event has any."""
        return [as_object(text) or {} for text in self.unread[REST]] if REST in self._columns else []

    @cached_property
    def _rare(self) -> dict[str, None]:
        return dict.fromkeys(chain.from_iterable(self._rests))

    def frame(self) -> pl.DataFrame:
        """Return all fields side by side, as they are stored."""
        return side_by_side([*self.stored(), *self.unread], self.count)

    def portable(self, types: Mapping[str, FieldType]) -> pl.DataFrame:
        """Return all fields for a reader without these conventions. Those in `types` have that name and type.

        A field that holds a value of another type is text, so that the value is not lost.
        """
        read = {}
        for name, kind in types.items():
            column, wrong = self.read(name, kind)
            read[name] = column if wrong is None else written(self.written(name)).zip_with(wrong, written(column))
        taken = {spelling for name in types for spelling in self.spellings(name)}
        stored = (self.column(name) if name in self.invalid else column for name, column in self._columns.items())
        others = [column for column in stored if column.name not in taken]
        if taken & self._rare.keys():
            rests = ({name: rest[name] for name in rest if name not in taken} for rest in self._rests)
            rest = pl.Series(REST, [json.dumps(rest) if rest else None for rest in rests], pl.String)
            others = [rest if column.name == REST else column for column in others]
        return side_by_side([*(column.alias(name) for name, column in read.items()), *others], self.count)


def may_hold(fields: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a column may hold some of these fields: in another spelling, nested, or as a rare one.

    >>> [may_hold(["user.id"])(column) for column in ("User", "user.id", "id")]
    [True, True, False]
    """
    names = {folded(name) for each in fields for name in (each, *(head for head, _ in splits(each)))}
    return lambda column: column == REST or folded(column) in names


def _only_entries_for(path: str, column: pl.Series) -> pl.Series:
    """Drop the entries that a path cannot lead to from lists of keys and values, as Python is slow to take them."""
    item = column.dtype.inner if isinstance(column.dtype, pl.List) else None
    fields = item.to_schema() if isinstance(item, pl.Struct) else {}
    key = next((key for key, _ in ENTRY_FIELDS if key in fields), None)
    if key is None or fields[key] != pl.String:
        return column
    lists, wanted = column.alias(""), {folded(path), *(folded(head) for head, _ in splits(path))}
    keys = [name for name in lists.explode().struct.field(key).unique().drop_nulls() if folded(name) in wanted]
    return lists.list.filter(pl.element().struct.field(key).is_in(keys))
