"""The one way in which nested results become rows. It follows the types of their fields, and so knows no family.

key                        a column for each key field
an interval                NAME_low and NAME_high
a list that follows terms  a row for each term
a matrix over the terms    NAME[term] for each of its columns
a list of records          the rows of each record, for the last such list
a record                   its own columns
a dict                     NAME[entry] for each entry
any other list             one text
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import chain
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np
import polars as pl
from pydantic import BaseModel

from streamlearn.errors import QueryError

_KEY = "key."  # Marks a key field, whose name is the user's and may be that of a figure too.
_OWNER = ".owner"
_DTYPES: dict[Any, Any] = {str: pl.String, int: pl.Int64, bool: pl.Boolean, datetime: pl.Datetime("us", "UTC")}


def of_records(records: Sequence[BaseModel], kind: type[BaseModel] | None = None, deep: bool = True) -> pl.DataFrame:
    """`kind` gives the columns where there are no records. Unless `deep`, their own lists of records are left out."""
    kind = type(records[0]) if records else kind or BaseModel
    given = set().union(*(record.model_fields_set for record in records))
    columns = {
        name: [getattr(record, name) for record in records]
        for name, field in kind.model_fields.items()
        if name in given or field.default is not None
    }
    parts = {name: columns.pop(name) for name in _parts(kind) if name in columns}
    if not deep or not parts:
        return of_columns(kind, columns)
    name, listed = parts.popitem()
    inner = _of_listed(kind, name, listed)
    shared = {name: columns[name] for name in columns if name == "key" or get_origin(_types(kind)[name]) is not dict}
    outer = of_columns(kind, shared)
    return _joined(outer.drop(inner.columns, strict=False), inner)


def of_result(result: BaseModel) -> pl.DataFrame:
    """A result whose list is empty has no rows, where a record within a result would keep its own."""
    frame, parts = of_records([result]), _parts(type(result))
    return frame.clear() if parts and not getattr(result, parts[-1]) else frame


def of_part(record: BaseModel, name: str) -> pl.DataFrame:
    if name not in (parts := _parts(type(record))):
        known = f"its parts are {', '.join(parts)}" if parts else "it has none"
        raise QueryError(f"{name!r} is not a part of this result; {known}.")
    return _of_listed(type(record), name, [getattr(record, name)], deep=False).drop(_OWNER)


def of_columns(kind: type[BaseModel], columns: Mapping[str, Any], beside: Sequence[pl.Series] = ()) -> pl.DataFrame:
    """From a list or an array for some of the fields of `kind`, with one item a record. What is not finite is null.

    The columns `beside` them have one value a record too.
    """
    once = list(beside)
    by_term: list[pl.Series] = []
    for name, values in columns.items():
        hint = _types(kind)[name]
        if "terms" in columns and name != "notes" and get_origin(hint) is list:
            by_term += _by_term(name, _bare(get_args(hint)[0]), values, columns["terms"])
        else:
            once += _cells(name, hint, values)
    frame = pl.DataFrame(once)
    if by_term:
        frame = _joined(frame, pl.DataFrame([_owners(columns["terms"]), *by_term]))
        first = [name for name in frame.columns if name.startswith(_KEY) or name == "n"]
        order = dict.fromkeys([*first, *(column.name for column in by_term), *frame.columns])
        frame = pl.DataFrame([frame[name] for name in order])
    return frame


def named(frame: pl.DataFrame) -> pl.DataFrame:
    """With the notes last, and key fields under their own names, unless a figure has that name."""
    frame = frame.select(sorted(frame, key=lambda column: column.name == "notes"))
    taken = set(frame.columns)
    names = (name.removeprefix(_KEY) for name in frame.columns)
    frame.columns = [marked if name in taken else name for marked, name in zip(frame.columns, names, strict=True)]
    return frame


def _of_listed(kind: type[BaseModel], name: str, listed: Sequence[Any], deep: bool = True) -> pl.DataFrame:
    """The rows of the records in each of some lists, with the number of that list."""
    hint = _types(kind)[name]
    records = [*chain.from_iterable(each.values() if isinstance(each, dict) else each for each in listed)]
    inner = _bare(get_args(hint)[-1])
    frame = of_records(records, inner, deep)
    owners = _owners(listed)
    if len(frame) != len(records):
        owners = owners.gather(np.repeat(np.arange(len(records)), [_height(record, deep) for record in records]))
    if get_origin(hint) is dict:  # Its keys name the records, so "models" gives "model".
        frame.insert_column(0, pl.Series(name.removesuffix("s"), [*chain.from_iterable(listed)], pl.String))
    return frame.with_columns(owners)


def _height(record: BaseModel, deep: bool) -> int:
    """How many rows a record takes. One that lists nothing still has one."""
    if deep and (parts := _parts(type(record))):
        return sum(_height(each, deep) for each in getattr(record, parts[-1])) or 1
    return len(getattr(record, "terms", ())) or 1


def _cells(name: str, hint: Any, values: Any) -> list[pl.Series]:
    """The columns of a field that takes one row."""
    origin, inner = get_origin(hint), [_bare(each) for each in get_args(hint)]
    if hint is float:
        numbers = np.asarray(values, dtype=np.float64)
        return [pl.Series(name, np.where(np.isfinite(numbers), numbers, np.nan), nan_to_null=True)]
    if origin is tuple and inner == [float, float]:
        low, high = np.asarray(values, dtype=np.float64).reshape(-1, 2).T
        return _cells(f"{name}_low", float, low) + _cells(f"{name}_high", float, high)
    if origin in (list, tuple):
        separator = " " if name == "notes" else ", "
        return [pl.Series(name, [separator.join(map(str, items or ())) or None for items in values], pl.String)]
    if origin is dict:
        mappings = [mapping or {} for mapping in values]
        return [
            column
            for entry in dict.fromkeys(chain.from_iterable(mappings))
            for column in _cells(
                _KEY + entry if name == "key" else f"{name}[{entry}]", inner[1], [each.get(entry) for each in mappings]
            )
        ]
    if _is_record(hint):
        return of_records(values, hint).get_columns()
    if hint in _DTYPES and (hint is not int or _fit_64_bits(values)):
        return [pl.Series(name, values, _DTYPES[hint])]
    return [pl.Series(name, [None if value is None else str(value) for value in values], pl.String)]


def _fit_64_bits(numbers: Any) -> bool:
    """A user's seed need not."""
    return isinstance(numbers, np.ndarray) or max(map(abs, filter(None, numbers)), default=0) < 2**63


def _by_term(name: str, hint: Any, values: Any, terms: Sequence[list[str]]) -> list[pl.Series]:
    """The columns of a field that holds a `hint` for each term."""
    if get_origin(hint) is list:
        rows = [dict(zip(own, row, strict=True)) for own, matrix in zip(terms, values, strict=True) for row in matrix]
        return _cells(name, dict[str, float], rows)
    flat = values.ravel() if isinstance(values, np.ndarray) else [*chain.from_iterable(values)]
    return _cells("term" if name == "terms" else name, hint, flat)


def _owners(listed: Iterable[Sequence[Any]]) -> pl.Series:
    sizes = [len(items) for items in listed]
    return pl.Series(_OWNER, np.repeat(np.arange(len(sizes)), np.array(sizes, dtype=np.int64)))


def _joined(outer: pl.DataFrame, inner: pl.DataFrame) -> pl.DataFrame:
    numbered = outer.with_columns(pl.Series(_OWNER, np.arange(len(outer))))
    return numbered.join(inner, on=_OWNER, how="left", maintain_order="left_right").drop(_OWNER)


@cache
def _types(kind: type[BaseModel]) -> dict[str, Any]:
    return {name: _bare(field.annotation) for name, field in kind.model_fields.items()}


@cache
def _parts(kind: type[BaseModel]) -> list[str]:
    """The fields that list records."""
    listing = {name: hint for name, hint in _types(kind).items() if get_origin(hint) in (list, dict)}
    return [name for name, hint in listing.items() if _is_record(_bare(get_args(hint)[-1]))]


def _is_record(hint: Any) -> bool:
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, BaseModel)


def _bare(hint: Any) -> Any:
    """A type without its annotations and its None; of several, the first."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return _bare(next(each for each in get_args(hint) if each is not NoneType))
    return hint
