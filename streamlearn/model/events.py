"""A run of events in columns: the form in which they are stored and folded."""

import json
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.conventions import PLAIN, Conventions
from streamlearn.model.frames import from_values, side_by_side, stacked
from streamlearn.model.names import UNREADABLE, as_object, at_path, folded, splits
from streamlearn.model.spec import REST
from streamlearn.model.values import convert, dtype_of, written
from streamlearn.numerics import Mask

Column = tuple[pl.Series, pl.Series | None]  # The values, and where the written ones were not of the type


@dataclass(frozen=True)
class Events:
    """`typed` holds the fields that had a type when the events came in, and `unread` the others, as written.

    What a field reads as depends on its own event alone, so that runs can be cut and joined freely.
    """

    count: int
    typed: pl.DataFrame
    unread: pl.DataFrame = field(default_factory=pl.DataFrame)
    conventions: dict[str, Any] = field(default_factory=dict)  # How the text among them spells numbers and times

    @classmethod
    def untyped(cls, frame: pl.DataFrame, conventions: Conventions = PLAIN) -> "Events":
        return cls(len(frame), pl.DataFrame(), frame, conventions.as_dict())

    @classmethod
    def joined(cls, runs: list["Events"]) -> "Events":
        """Runs that have the same typed fields and conventions, as one."""
        if len(runs) == 1:
            return runs[0]
        unread = stacked([run.unread if run.unread.width else pl.DataFrame(height=run.count) for run in runs])
        typed = pl.concat([run.typed for run in runs], rechunk=True)
        return cls(sum(run.count for run in runs), typed, unread, runs[0].conventions)

    def slice(self, start: int, stop: int) -> "Events":
        count = min(stop, self.count) - start
        if count == self.count:
            return self
        return Events(count, self.typed.slice(start, count), self.unread.slice(start, count), self.conventions)

    def filter(self, keep: Mask) -> "Events":
        mask = pl.Series(keep)
        typed, unread = (frame.filter(mask) if frame.width else pl.DataFrame() for frame in (self.typed, self.unread))
        return Events(int(keep.sum()), typed, unread, self.conventions)

    @cached_property
    def _columns(self) -> Mapping[str, pl.Series]:
        return {column.name: column for column in (*self.unread.get_columns(), *self.typed.get_columns())}

    @cached_property
    def _typed_names(self) -> set[str]:
        return set(self.typed.columns)

    @cached_property
    def spelling(self) -> Conventions:
        return Conventions(**self.conventions)

    def read(self, name: str, kind: FieldType, named: Container[str] = ()) -> Column:
        """A field in the role that a model gives it, which need not be the type that it was stored in."""
        column = self._columns.get(name) if name in self._typed_names else None
        if column is not None and column.dtype == dtype_of(kind):
            return column, None
        return convert(self.written(name, named) if column is None else column, kind, self.spelling)

    def has(self, name: str) -> bool:
        """Whether the events have such a field, be it under another spelling or inside a nested one."""
        return bool(self.spellings(name)) or self.written(name).count() > 0

    def written(self, name: str, named: Container[str] = ()) -> pl.Series:
        """A field's values; all null if no event has it.

        An event's value is that under the name itself, else under another spelling of it, else at its dotted path.
        What the reader has `named` exactly is that field and no other, so `T` never stands in for `t`.
        """
        spellings = [spelling for spelling in self.spellings(name) if spelling == name or spelling not in named]
        if spellings == [name] and "." not in name:
            return self.column(name)
        found = [self.column(name)] if name in spellings else []
        if others := [self.column(other) for other in spellings if other != name]:
            found.append(self.sole(others))
        for head, path in splits(name):
            found += [self._nested(self.column(outer), path) for outer in self.spellings(head)]
        return self._first(found).alias(name) if found else pl.Series(name, [None] * self.count)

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
        """The values under exactly one of `names`."""
        column = self._columns.get(name)
        if column is not None and name not in self._rare:
            return column
        rare = from_values(name, [rest.get(name) for rest in self._rests], self.spelling)
        return rare if column is None else self._first([column, rare])

    def sole(self, columns: Sequence[pl.Series]) -> pl.Series:
        """Each event's one value among these columns, or UNREADABLE if it has several."""
        if len(columns) == 1:
            return columns[0]
        several = pl.select(pl.sum_horizontal(pl.lit(column.is_not_null()) for column in columns) > 1).to_series()
        return self._first(columns).set(several, UNREADABLE)

    def _first(self, columns: Sequence[pl.Series]) -> pl.Series:
        if len(columns) == 1:
            return columns[0]
        return pl.select(pl.coalesce(pl.lit(written(column, self.spelling)) for column in columns)).to_series()

    def _nested(self, column: pl.Series, path: str) -> pl.Series:
        if column.dtype != pl.String:
            return from_values(path, [at_path(value, path) for value in column.to_list()], self.spelling)
        texts = column.to_list()
        values = {text: at_path(text, path) for text in set(texts)}
        return from_values(path, [values[text] for text in texts], self.spelling)

    @cached_property
    def _rests(self) -> list[Mapping[str, Any]]:
        """Each event's rare fields, which have no column of their own; empty if no event has any."""
        return [as_object(text) or {} for text in self.unread[REST]] if REST in self._columns else []

    @cached_property
    def _rare(self) -> dict[str, None]:
        return dict.fromkeys(chain.from_iterable(self._rests))

    def frame(self) -> pl.DataFrame:
        """All fields side by side, as they are stored."""
        return side_by_side([*self.typed, *self.unread], self.count)

    def portable(self, types: Mapping[str, FieldType]) -> pl.DataFrame:
        """All fields, for a reader without these conventions: those in `types` have that name and type."""
        read = {name: self.read(name, kind)[0] for name, kind in types.items()}
        taken = {spelling for name in types for spelling in self.spellings(name)}
        others = [column for column in self.frame() if column.name not in taken]
        if taken & self._rare.keys():
            rests = ({name: rest[name] for name in rest if name not in taken} for rest in self._rests)
            rest = pl.Series(REST, [json.dumps(rest) if rest else None for rest in rests], pl.String)
            others = [rest if column.name == REST else column for column in others]
        return side_by_side([*(column.alias(name) for name, column in read.items()), *others], self.count)
