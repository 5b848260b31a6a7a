"""A run of events in columns: the form in which they are stored and folded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.frames import from_values, side_by_side, stacked
from streamlearn.model.spec import REST
from streamlearn.model.values import convert, dtype_of

Column = tuple[pl.Series, pl.Series | None]  # The values, and where the written ones were not of the type


@dataclass(frozen=True)
class Events:
    """`typed` holds the fields that had a type when the events came in, and `unread` the others, as written."""

    count: int
    typed: pl.DataFrame
    unread: pl.DataFrame = field(default_factory=pl.DataFrame)
    conventions: dict[str, Any] = field(default_factory=dict)  # How `unread` spells its numbers and times

    @classmethod
    def untyped(cls, frame: pl.DataFrame) -> "Events":
        return cls(len(frame), pl.DataFrame(), frame)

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
        return (
            self
            if count == self.count
            else Events(count, self.typed.slice(start, count), self.unread.slice(start, count), self.conventions)
        )

    def read(self, name: str, kind: FieldType) -> Column:
        """A field in the role that a model gives it, which need not be the type that it was stored in."""
        column = self.typed.get_column(name, default=None)
        if column is not None and column.dtype == dtype_of(kind):
            return column, None
        return convert(self.written(name) if column is None else column, kind)

    def written(self, name: str) -> pl.Series:
        """An unread field's values; all null if no event has it."""
        column = self.unread.get_column(name, default=pl.Series(name).clear(self.count))
        if not any(name in rest for rest in self.rests):
            return column
        return from_values(name, [rest.get(name, value) for rest, value in zip(self.rests, column, strict=True)])

    @cached_property
    def rests(self) -> list[Mapping[str, Any]]:
        """Each event's rare fields, which have no column of their own; empty if no event has any."""
        return [_rest(text) for text in self.unread[REST]] if REST in self.unread else []

    def frame(self) -> pl.DataFrame:
        """All fields side by side."""
        return side_by_side([*self.typed, *self.unread], self.count)


def _rest(text: Any) -> Mapping[str, Any]:
    try:
        rest = json.loads(text or "{}")
    except (ValueError, TypeError, RecursionError):  # A user's own field may have this name.
        rest = None
    return rest if isinstance(rest, dict) else {REST: text}
