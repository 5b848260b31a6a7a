"""Results as data frames, and as the tables that a notebook shows. docs/results.md describes the columns.

A nested result becomes rows by the types of its fields, so nothing here knows a family:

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
from html import escape
from itertools import chain
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

import numpy as np
import polars as pl
from pydantic import BaseModel

from streamlearn.errors import QueryError, needing
from streamlearn.readable import cell, printable, truncate

if TYPE_CHECKING:
    import pandas as pd

_KEY_PREFIX = "key."  # This marks a key field, whose name is the user's and may be that of a figure too.
_PARENT = ".parent"  # This column holds the number of the outer record to which a row belongs.
_DTYPES: dict[Any, Any] = {str: pl.String, int: pl.Int64, bool: pl.Boolean, datetime: pl.Datetime("us", "UTC")}

# A notebook stores what it shows, so these bound it.
_MAX_ROWS, _MAX_COLUMNS, _MAX_NOTES = 40, 30, 10
_CELL_CHARACTERS, _NOTE_CHARACTERS, _TEXT_CHARACTERS = 80, 400, 10_000
_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # Without these classes, a notebook would typeset a key such as $x^$.


class Tabular(BaseModel, frozen=True, defer_build=True):
    """A result, or a record within one, that can be a data frame and shows itself as a table in a notebook."""

    def to_polars(self, part: str | None = None) -> pl.DataFrame:
        """Return a frame with one plain value in each cell.

        `part` names a field that lists records, and gives a row for each of those.
        """
        return _with_final_names(self._rows() if part is None else _part_frame(self, part))

    def to_pandas(self, part: str | None = None) -> "pd.DataFrame":
        """Return the frame of `to_polars` for pandas, with NaN for an unknown number."""
        with needing("pandas", "to_pandas"):
            import pandas  # noqa: F401
        return self.to_polars(part).to_pandas()

    def _rows(self) -> pl.DataFrame:
        """Flatten this result. If its list of records is empty, it has no rows."""
        frame, parts = records_frame([self]), _parts(type(self))
        return frame.clear() if parts and not getattr(self, parts[-1]) else frame

    def _repr_html_(self) -> str:
        return _html_table(self.to_polars(), getattr(self, "notes", []))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Print the repr for IPython, with only the start of each long list."""
        long_lists = {name: value for name, value in self if isinstance(value, list) and len(value) > _MAX_ROWS}
        shortened = self.model_copy(update={name: [*value[:_MAX_ROWS], ...] for name, value in long_lists.items()})
        printer.text(truncate(repr(shortened), _TEXT_CHARACTERS))


def records_frame(records: Sequence[BaseModel], kind: type[BaseModel] | None = None, deep: bool = True) -> pl.DataFrame:
    """Flatten records of one class into rows.

    `kind` gives the columns if there are no records. Unless `deep`, the records' own lists of records are left out.
    """
    kind = type(records[0]) if records else kind or BaseModel
    given = {name for record in records for name in record.model_fields_set}
    columns = {
        name: [getattr(record, name) for record in records]
        for name, field in kind.model_fields.items()
        if name in given or field.default is not None
    }
    parts = {name: columns.pop(name) for name in _parts(kind) if name in columns}
    if not deep or not parts:
        return columns_frame(kind, columns)
    last_part, lists = parts.popitem()
    inner = _lists_frame(kind, last_part, lists)
    types = _field_types(kind)
    shared = {name: columns[name] for name in columns if name == "key" or get_origin(types[name]) is not dict}
    outer = columns_frame(kind, shared)
    return _join_to_parents(outer.drop(inner.columns, strict=False), inner)


def columns_frame(kind: type[BaseModel], columns: Mapping[str, Any], beside: Sequence[pl.Series] = ()) -> pl.DataFrame:
    """Flatten records of the class `kind` that are given as a list or an array for each of some fields.

    A number that is not finite becomes null. The columns `beside` them also have one value for each record.
    """
    by_record = list(beside)
    by_term: list[pl.Series] = []
    for name, values in columns.items():
        hint = _field_types(kind)[name]
        if "terms" in columns and name != "notes" and get_origin(hint) is list:
            by_term += _term_columns(name, _plain_type(get_args(hint)[0]), values, columns["terms"])
        else:
            by_record += _field_columns(name, hint, values)
    frame = pl.DataFrame(by_record)
    if by_term:
        frame = _join_to_parents(frame, pl.DataFrame([_parent_numbers(columns["terms"]), *by_term]))
        first = [name for name in frame.columns if name.startswith(_KEY_PREFIX) or name == "n"]
        order = dict.fromkeys([*first, *(column.name for column in by_term), *frame.columns])
        frame = pl.DataFrame([frame[name] for name in order])
    return frame


def _part_frame(record: BaseModel, name: str) -> pl.DataFrame:
    parts = _parts(type(record))
    if name not in parts:
        known = f"its parts are {', '.join(parts)}" if parts else "it has none"
        raise QueryError(f"{name!r} is not a part of this result; {known}.")
    return _lists_frame(type(record), name, [getattr(record, name)], deep=False).drop(_PARENT)


def _with_final_names(frame: pl.DataFrame) -> pl.DataFrame:
    """Put the notes last, and give each key field its own name, unless a figure has that name."""
    frame = frame.select(sorted(frame, key=lambda column: column.name == "notes"))
    taken = set(frame.columns)
    names = [name.removeprefix(_KEY_PREFIX) for name in frame.columns]
    frame.columns = [marked if name in taken else name for marked, name in zip(frame.columns, names, strict=True)]
    return frame


def _lists_frame(kind: type[BaseModel], name: str, lists: Sequence[Any], deep: bool = True) -> pl.DataFrame:
    """Flatten the records in some values of the field `name`, and mark each row with the number of its value."""
    hint = _field_types(kind)[name]
    records: list[BaseModel] = []
    for listed in lists:
        records += listed.values() if isinstance(listed, dict) else listed
    frame = records_frame(records, _plain_type(get_args(hint)[-1]), deep)
    parents = _parent_numbers(lists)
    if len(frame) != len(records):
        parents = parents.gather(np.repeat(np.arange(len(records)), [_row_count(record, deep) for record in records]))
    if get_origin(hint) is dict:  # The keys of a dict name its records, so the field "models" gives a column "model".
        frame.insert_column(0, pl.Series(name.removesuffix("s"), list(chain.from_iterable(lists)), pl.String))
    return frame.with_columns(parents)


def _row_count(record: BaseModel, deep: bool) -> int:
    """Count the rows that a record takes. A record that lists nothing still has one."""
    parts = _parts(type(record))
    if deep and parts:
        return sum(_row_count(inner, deep) for inner in getattr(record, parts[-1])) or 1
    return len(getattr(record, "terms", ())) or 1


def _field_columns(name: str, hint: Any, values: Any) -> list[pl.Series]:
    """Make the columns of a field of the type `hint`, with one row for each value."""
    origin, arguments = get_origin(hint), [_plain_type(argument) for argument in get_args(hint)]
    if hint is float:
        numbers = np.asarray(values, dtype=np.float64)
        return [pl.Series(name, np.where(np.isfinite(numbers), numbers, np.nan), nan_to_null=True)]
    if origin is tuple and arguments == [float, float]:
        low, high = np.asarray(values, dtype=np.float64).reshape(-1, 2).T
        return _field_columns(f"{name}_low", float, low) + _field_columns(f"{name}_high", float, high)
    if origin in (list, tuple):
        separator = " " if name == "notes" else ", "
        return [pl.Series(name, [separator.join(map(str, items or ())) or None for items in values], pl.String)]
    if origin is dict:
        mappings = [mapping or {} for mapping in values]
        columns = []
        for entry in dict.fromkeys(chain.from_iterable(mappings)):
            column_name = _KEY_PREFIX + entry if name == "key" else f"{name}[{entry}]"
            columns += _field_columns(column_name, arguments[1], [mapping.get(entry) for mapping in mappings])
        return columns
    if _is_record(hint):
        return records_frame(values, hint).get_columns()
    if hint in _DTYPES and (hint is not int or _fit_64_bits(values)):
        return [pl.Series(name, values, _DTYPES[hint])]
    return [pl.Series(name, [None if value is None else str(value) for value in values], pl.String)]


def _fit_64_bits(numbers: Any) -> bool:
    """Tell whether whole numbers fit an Int64 column, which a user's seed need not."""
    return isinstance(numbers, np.ndarray) or all(abs(number) < 2**63 for number in numbers if number)


def _term_columns(name: str, hint: Any, values: Any, terms: Sequence[list[str]]) -> list[pl.Series]:
    """Make the columns of a field that holds one `hint` for each term, with one row for each term of each record."""
    if get_origin(hint) is list:
        rows = [dict(zip(own, row, strict=True)) for own, matrix in zip(terms, values, strict=True) for row in matrix]
        return _field_columns(name, dict[str, float], rows)
    flat = values.ravel() if isinstance(values, np.ndarray) else list(chain.from_iterable(values))
    return _field_columns("term" if name == "terms" else name, hint, flat)


def _parent_numbers(lists: Iterable[Sequence[Any]]) -> pl.Series:
    """Give each item of some lists the number of its list."""
    sizes = [len(items) for items in lists]
    return pl.Series(_PARENT, np.repeat(np.arange(len(sizes)), np.array(sizes, dtype=np.int64)))


def _join_to_parents(outer: pl.DataFrame, inner: pl.DataFrame) -> pl.DataFrame:
    numbered = outer.with_columns(pl.Series(_PARENT, np.arange(len(outer))))
    return numbered.join(inner, on=_PARENT, how="left", maintain_order="left_right").drop(_PARENT)


@cache
def _field_types(kind: type[BaseModel]) -> dict[str, Any]:
    return {name: _plain_type(field.annotation) for name, field in kind.model_fields.items()}


@cache
def _parts(kind: type[BaseModel]) -> list[str]:
    """Name the fields of a class that list records."""
    containers = {name: hint for name, hint in _field_types(kind).items() if get_origin(hint) in (list, dict)}
    return [name for name, hint in containers.items() if _is_record(_plain_type(get_args(hint)[-1]))]


def _is_record(hint: Any) -> bool:
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, BaseModel)


def _plain_type(hint: Any) -> Any:
    """Strip a type of its annotations and its None. Of a union of several types, take the first."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return _plain_type(next(argument for argument in get_args(hint) if argument is not NoneType))
    return hint


def _html_table(frame: pl.DataFrame, notes: Sequence[str]) -> str:
    """Write the start of a frame as an HTML table, with the notes below it and not in it."""
    frame = frame.drop("notes", strict=False)
    names = frame.columns[:_MAX_COLUMNS]
    head = "".join(f"<th>{_html_text(name, _CELL_CHARACTERS)}</th>" for name in names)
    body = ""
    for row in frame.head(_MAX_ROWS).iter_rows(named=True):
        cells = "".join(f"<td>{_html_cell(name, row, frame.schema[name].is_numeric())}</td>" for name in names)
        body += f"<tr>{cells}</tr>"
    lines = [_html_text(note, _NOTE_CHARACTERS) for note in notes[:_MAX_NOTES]]
    if frame.height > _MAX_ROWS or frame.width > _MAX_COLUMNS:
        lines.insert(0, f"The start of {frame.height:,} rows and {frame.width:,} columns; to_pandas() has them all.")
    table = f'<table class="dataframe"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    below = "".join(f"<p><small>{line}</small></p>" for line in lines)
    return f'<div class="{_NO_MATHS}">{table}{below}</div>'


def _html_cell(name: str, row: dict[str, Any], numeric: bool) -> str:
    if not numeric:
        return "" if row[name] is None else _html_text(str(row[name]), _CELL_CHARACTERS)
    spread = row.get("scale") or row.get("sd")
    if isinstance(spread, float) and name.endswith(("mean", "_low", "_high")):
        return cell(row[name], spread)
    return cell(row[name])


def _html_text(text: str, limit: int) -> str:
    """Escape a user's text, and isolate it so that right-to-left text does not carry its neighbours along."""
    return f"<bdi>{escape(printable(truncate(text, limit)))}</bdi>"


class Result(Tabular, frozen=True):
    notes: list[str]

    @property
    def exit_status(self) -> int:
        """The status is 0 if all went well, 1 if a check failed, 3 if some records were of no use."""
        return 0
