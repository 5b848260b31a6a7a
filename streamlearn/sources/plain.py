"""The short way through validation, for a record that is a dict of plain values.

It uses the definitions of `model.values`, as columns do. Whatever it is unsure of, it leaves to `RecordValidator`.
"""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from streamlearn.families.contract import FieldType
from streamlearn.model.names import at_path, folded, splits
from streamlearn.model.numerals import CURRENCY, NUMBER_LIKE
from streamlearn.model.rows import EventRows
from streamlearn.model.spec import ARRIVAL, INVALID, POSITION, REST
from streamlearn.model.times import DATE_LIKE, MAY_NOT_BE_UNIX
from streamlearn.model.values import EXACT_INTEGERS, READERS, as_written
from streamlearn.sources.records import Types, fault_of
from streamlearn.sources.validation import RETRACTED

MOST_RECORDS = 64  # More than these are quicker in columns.

_RESERVED = (POSITION, ARRIVAL, REST, RETRACTED)
_NEEDS_A_CONVENTION = re.compile(f"(?=.*,){NUMBER_LIKE.pattern}|{DATE_LIKE.pattern}", re.DOTALL)
_SHAPES = 256


class _Field(NamedTuple):
    """A typed field, and where a record keeps it."""

    name: str
    kind: FieldType
    key: str | None  # The record's own spelling of the name, if it has one
    is_nested: bool


class _Shape(NamedTuple):
    """Where the records that have some list of keys keep each typed field, and which keys are left over."""

    fields: list[_Field]
    unread: list[str]


class PlainReader:
    """A reader turns records into rows for one stream's field types."""

    def __init__(self, types: Types, id_field: str | None, counts_seconds: bool = False) -> None:
        self._types, self._id_field, self._counts_seconds = types, id_field, counts_seconds
        self._shape_of = lru_cache(_SHAPES)(self._find_shape)

    def read(self, records: Iterable[Any]) -> EventRows | None:
        """Return the records as rows, or None if any of them might be rejected, mistyped or read by a convention.

        >>> reader = PlainReader({"x": "number", "shop": "text"}, None)
        >>> reader.read([{"X": 1, "shop": " a", "note": "hi"}])[1:]
        ([{'x': 1.0, 'shop': 'a'}], [{'note': 'hi'}])
        >>> reader.read([{"x": "1,5"}]) is None
        True
        """
        rows = EventRows(self._types, [], [])
        try:
            for record in records:
                shape = self._shape_of(tuple(record)) if type(record) is dict else None
                if shape is None:
                    return None
                rows.typed.append(self._typed(record, shape))
                rows.unread.append({key: _as_unread(record[key]) for key in shape.unread} if shape.unread else {})
        except (ValueError, RecursionError):
            return None
        return rows

    def _typed(self, record: dict[str, Any], shape: _Shape) -> dict[str, Any]:
        typed: dict[str, Any] = {}
        for name, kind, key, is_nested in shape.fields:
            value = at_path(record, name) if is_nested else record.get(key)  # type: ignore[arg-type]
            if type(value) is float and kind == "number":
                typed[name] = value if value == value else None  # NaN is missing.
                continue
            if kind == "time" and not self._counts_seconds and MAY_NOT_BE_UNIX.match((as_written(value) or "").strip()):
                raise ValueError(value)
            typed[name] = _as_typed(value, kind)
        if self._id_field and typed[self._id_field] is None:
            raise ValueError("no id")
        return typed

    def _find_shape(self, keys: tuple[Any, ...]) -> _Shape | None:
        """Return where records with these keys keep the typed fields, or None if that is not plain."""
        if not all(type(key) is str and key.isprintable() for key in keys):
            return None
        if any(key in _RESERVED or key.startswith(INVALID) for key in keys):
            return None
        fields, taken = [], set[str]()
        for name, kind in self._types.items():
            spellings = [key for key in keys if folded(key) == folded(name)]
            outer = {folded(head) for head, _ in splits(name)}
            is_nested = any(folded(key) in outer for key in keys)
            if len(spellings) + is_nested > 1 or any(key != name and key in self._types for key in spellings):
                return None
            fields.append(_Field(name, kind, spellings[0] if spellings else None, is_nested))
            taken.update(spellings)
        return _Shape(fields, [key for key in keys if key not in taken])


def _as_typed(value: Any, kind: FieldType) -> Any:
    """Return a value in its field's type, or raise a ValueError to leave its record to the validator."""
    if kind in ("number", "flag") and type(value) in (int, bool) and abs(value) < EXACT_INTEGERS:
        return float(value)
    if kind != "text" and isinstance(value, str) and _NEEDS_A_CONVENTION.match(value):
        raise ValueError(value)
    if kind in ("number", "flag") and isinstance(value, str) and CURRENCY.search(value):  # Others may be in another.
        raise ValueError(value)
    return READERS[kind](value)


def _as_unread(value: Any) -> Any:
    """Return an unread value as it is stored, or raise a ValueError to leave its record to the validator."""
    if value is None or type(value) in (float, bool) or (type(value) is int and abs(value) < EXACT_INTEGERS):
        return value
    if type(value) is not str:
        if fault_of({"": value}):
            raise ValueError("malformed")
        value = as_written(value)
    if value and _NEEDS_A_CONVENTION.match(value):
        raise ValueError(value)
    if value and not value.isascii():
        value.encode()  # Half a surrogate pair raises a ValueError.
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a field is given twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def plain_json(body: bytes) -> list[Any] | None:
    """Return the records of one JSON object or of a short array, or None if the body needs the full parser."""
    try:
        value = _DECODER.decode(body.decode())
    except (ValueError, RecursionError):
        return None
    records = value if type(value) is list else [value]
    return records if 0 < len(records) <= MOST_RECORDS else None
