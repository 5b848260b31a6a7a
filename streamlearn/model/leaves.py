"""Every field of some events that holds single values, with nested ones under their dotted names."""

from collections.abc import Iterator
from itertools import islice

import polars as pl

from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.names import UNREADABLE, as_object, folded
from streamlearn.model.spec import REST

_MAX_DEPTH = 8  # Below this, a nested value stays whole.


def leaves(events: Events, most: int | None = None) -> dict[str, pl.Series]:
    """Return each field's values as written, by its folded name. A list is one value.

    `most` bounds the work: it keeps only so many fields, and none that is too rare for a column of its own.

    >>> events = Events.untyped(pl.DataFrame({"X": [1, 2], "user": ['{"id": 7}', None]}))
    >>> {column.name: column.to_list() for column in leaves(events).values()}
    {'X': [1, 2], 'user.id': [7, None]}
    """
    found: dict[str, pl.Series] = {}
    for column in islice(_columns(events, "", _MAX_DEPTH, with_rare=most is None), most):
        name = folded(column.name)
        if name not in found:
            found[name] = column
        elif found[name].has_nulls():
            found[name] = events.first([found[name], column]).alias(found[name].name)
    return found


def _columns(events: Events, prefix: str, depth: int, with_rare: bool) -> Iterator[pl.Series]:
    for name in events.names if with_rare else [*events.typed.columns, *events.unread.columns]:
        if name == REST:
            continue
        column, inner = events.column(name).alias(""), None
        if depth:
            column, inner = _split(column)
        if column.count():
            yield column.alias(prefix + name)
        if inner is not None:
            yield from _columns(Events.untyped(inner, events.spelling), f"{prefix}{name}.", depth - 1, with_rare)


def _split(column: pl.Series) -> tuple[pl.Series, pl.DataFrame | None]:
    """Return a column without its nested records, and the fields of those."""
    if column.dtype == pl.Struct:
        return column.clear(), column.struct.unnest()
    if column.dtype != pl.String or not column.str.strip_prefix(UNREADABLE).str.starts_with("{").any():
        return column, None
    objects = [as_object(text) for text in column]
    is_object = pl.Series([each is not None for each in objects])
    return column.set(is_object, None), from_records([each or {} for each in objects], ())
