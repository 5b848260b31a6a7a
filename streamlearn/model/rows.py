"""A few events as Python values. polars costs hundreds of microseconds a call, so lone events stay out of it."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.values import column_of


class EventRows(NamedTuple):
    """The counterpart of `Events` for well-typed events that follow no convention of their source.

    Each of `typed` has every field of `types`, as a float, a text, a datetime in UTC or None. Each of `unread` has
    the event's other fields, as JSON's scalars.
    """

    types: Mapping[str, FieldType]
    typed: list[dict[str, Any]]
    unread: list[dict[str, Any]]

    def only(self, keep: Iterable[bool]) -> "EventRows":
        keep = list(keep)
        return EventRows(self.types, list(compress(self.typed, keep)), list(compress(self.unread, keep)))

    def in_columns(self) -> Events:
        columns = [column_of(name, [row[name] for row in self.typed], kind) for name, kind in self.types.items()]
        unread = from_records(self.unread, ()) if any(self.unread) else pl.DataFrame()
        return Events(len(self.typed), pl.DataFrame(columns), unread)
