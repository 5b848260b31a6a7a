"""What a value means as a number or as text.

The functions of one value are the definition. `convert` applies it to a column: polars handles the plain values, and
each distinct odd one goes through the definition.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from math import isnan
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.limits import MAX_KEY_BYTES

EXACT_INTEGERS = 2.0**53
PROBLEMS: dict[FieldType, str] = {
    "number": "is not a number",
    "flag": "is not a number, true or false",
    "time": "is not a time (ISO 8601 or Unix time)",
    "text": f"is not a key or level (text of at most {MAX_KEY_BYTES:,} bytes, or an exact number)",
}

_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)")
_WORDS = {"": None, "na": None, "n/a": None, "true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_FLAG_WORDS = _WORDS | {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}
_ODD_TEXT = {"[^!-~]": "[^ -~]|^ | $", "(?i)true|false": "^(?i:true|false)$"}


def as_written(value: Any) -> str | None:
    """Any value as text, spelt the same whatever its source.

    >>> [as_written(value) for value in (7, 7.0, "007", True, 1e-5, 2**70, float("nan"))]
    ['7', '7', '007', 'true', '0.00001', '1180591620717411303424', None]
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral):
        return f"{Decimal(int(value)):f}"  # str() refuses very long integers.
    if isinstance(value, Real):
        return None if value != value else np.format_float_positional(float(value), trim="-")
    if isinstance(value, Decimal):
        return None if value.is_nan() else re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{value:f}")
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=as_written, skipkeys=True)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = value.isoformat() if isinstance(value, date | time) else str(value)
    return None if text in ("<NA>", "NaT") else text  # pandas' missing values


def as_number(value: Any, words: Mapping[str, float | None] = _WORDS) -> float | None:
    """A value as a number, None if it is missing, or a ValueError.

    >>> [as_number(value) for value in (" 1e3", "Yes", False, "N/A", float("nan"))]
    [1000.0, 1.0, 0.0, None, None]
    """
    if type(value) is not float:
        text = (as_written(value) or "").strip().lower()
        if text in words:
            return words[text]
        if not _NUMBER.fullmatch(text):
            raise ValueError(text)
        value = float(text)
    return value if value == value else None


def as_text(value: Any) -> str | None:
    """A value as a key or level, None if it is missing, or a ValueError.

    >>> [as_text(value) for value in (" cafe\\u0301 ", "TRUE", "NA", " ")]
    ['café', 'true', 'NA', None]
    """
    text = unicodedata.normalize("NFC", (as_written(value) or "").strip())
    rounded = isinstance(value, float) and abs(value) >= EXACT_INTEGERS  # An id that has lost digits
    if rounded or isinstance(value, Mapping | list | tuple) or "\0" in text or len(text.encode()) > MAX_KEY_BYTES:
        raise ValueError(text)
    return text.lower() if text.lower() in ("true", "false") else text or None


def as_time(value: Any) -> datetime | None:
    """A value as an instant, None if it is missing, or a ValueError.

    >>> [str(as_time(value)) for value in ("2024-03-01 12:00+01:00", 86_400, "NA")]
    ['2024-03-01 11:00:00+00:00', '1970-01-02 00:00:00+00:00', 'None']
    """
    text = (as_written(value) or "").strip().upper()
    if text in ("", "NA", "N/A", "NAN"):
        return None
    try:
        if _NUMBER.fullmatch(text.lower()):
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(text))
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(text) from None


READERS: dict[FieldType, Callable[[Any], Any]] = {
    "number": as_number,
    "flag": lambda value: as_number(value, _FLAG_WORDS),
    "time": as_time,
    "text": as_text,
}


def dtype_of(kind: FieldType) -> pl.DataType:
    return pl.String() if kind == "text" else pl.Datetime("us", "UTC") if kind == "time" else pl.Float64()


def convert(column: pl.Series, kind: FieldType) -> tuple[pl.Series, pl.Series | None]:
    """A column in its field's type, with null for missing values, and a mask of those not of the type, if any.

    >>> values, wrong = convert(pl.Series(["1.5", "NA", "yes", "abc"]), "number")
    >>> values.to_list(), wrong.to_list()
    ([1.5, None, 1.0, None], [False, False, False, True])
    """
    if kind == "time":
        empty = pl.Series(column.name, dtype=dtype_of(kind)).clear(len(column))
        return (column, None) if column.dtype == empty.dtype else _patch(empty, column, column.is_not_null(), kind)
    if kind != "text" and column.dtype == pl.Float64:
        return _without_nan(column), None
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null) or (kind == "text" and _casts_to_text(column)):
        if column.dtype.is_integer():
            return column.cast(pl.String), None
        column = column.cast(pl.String)
    if kind != "text" and (column.dtype.is_float() or _casts_to_text(column)):
        return _without_nan(column.cast(pl.Float64)), None
    if column.dtype != pl.String:
        return _patch(
            pl.Series(column.name, dtype=dtype_of(kind)).clear(len(column)), column, column.is_not_null(), kind
        )
    if kind == "text":
        return _patch(column, column, _odd_text(column), kind)
    plain = column.cast(pl.Float64, strict=False)
    return _patch(_without_nan(plain), column, plain.is_null() & column.is_not_null(), kind)


def written(column: pl.Series) -> pl.Series:
    """A column as text, by `as_written`."""
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null) or _casts_to_text(column):
        return column.cast(pl.String)
    if column.dtype == pl.Float64:  # polars finds the same shortest digits, but spells some with an exponent.
        text = _without_nan(column).cast(pl.String).str.strip_suffix(".0")
        rows = text.str.contains("e", literal=True).arg_true()
        return text.scatter(rows, [as_written(value) for value in column.gather(rows)]) if len(rows) else text
    return pl.Series(column.name, [as_written(value) for value in column.to_list()], pl.String)


def _odd_text(column: pl.Series) -> pl.Series:
    """Where `as_text` might change a text, or refuse it."""
    lengths, joined = column.str.len_bytes(), column.str.join()
    odd = (lengths == 0) | (lengths > MAX_KEY_BYTES)
    for anywhere, in_value in _ODD_TEXT.items():  # One search through all is several times as fast as one in each.
        if joined.str.contains(anywhere).item():
            odd |= column.str.contains(in_value)
    return odd.fill_null(False)


def _casts_to_text(column: pl.Series) -> bool:
    return column.dtype.is_integer() or column.dtype == pl.Boolean


def _without_nan(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if isnan(column.sum()) else column


def _patch(plain: pl.Series, column: pl.Series, odd: pl.Series, kind: FieldType) -> tuple[pl.Series, pl.Series | None]:
    """`plain`, with the values of `column` read one by one where they are `odd`."""
    if not odd.any():
        return plain, None
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return plain.clear(len(plain)), odd
    values = column.filter(odd)
    distinct = values.unique()
    read, wrong = [], []
    for value in distinct.to_list():
        try:
            read.append(READERS[kind](value))
            wrong.append(False)
        except ValueError:
            read.append(None)
            wrong.append(True)
    places = values.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.UInt32)
    rows = odd.arg_true()
    patched = pl.Series(column.name, read, plain.dtype).gather(places)
    if len(rows) < len(plain):
        patched = plain.clone().scatter(rows, patched)
    return patched, odd.clone().scatter(rows, pl.Series(wrong).gather(places)) if any(wrong) else None
