"""What a value means as a number, a time or text.

The functions of one value are the definition. `convert` applies it to a column: polars handles the plain values, and
each distinct odd one goes through the definition.
"""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache
from math import isnan, nan
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.limits import MAX_KEY_BYTES
from streamlearn.model.conventions import COMMA, PLAIN, POINT, Conventions, Doubt
from streamlearn.model.names import whatever_its_name
from streamlearn.model.numerals import read_number, read_numbers, read_quantities, read_quantity
from streamlearn.model.times import EPOCH, MICROSECOND, read_time, read_times

EXACT_INTEGERS = 2.0**53
FEW = 16  # Python gets through so many values before polars has planned its work on them.
PROBLEMS: dict[FieldType, str] = {
    "number": "is not a number",
    "flag": "is not a number, true or false",
    "time": "is not a time (see --time-format)",
    "text": f"is not a key or level (text of at most {MAX_KEY_BYTES:,} bytes, or an exact number)",
}

DASHES = ("-", "--", "–", "—")  # Since rules 2, these are a missing number or time.

_GLANCE = 64
_PLAIN_SECONDS = 1e11  # A larger Unix time is in a smaller unit.
_MISSING = ("", "na", "n/a", "nan")
_WORDS = dict.fromkeys(_MISSING) | {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_FLAG_WORDS = _WORDS | {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}
_BOOLEANS = ("true", "false")
_PLAIN_TEXT = re.compile(f"(?!(?i:true|false)$)[!-~]{{1,{MAX_KEY_BYTES}}}")  # Such a text is a key as it stands.


def as_written(value: Any, conventions: Conventions = PLAIN) -> str | None:
    """Return any value as text, spelt the same whatever its source.

    >>> [as_written(value) for value in (7, 7.0, "007", True, 1e-5, 2**70, float("nan"))]
    ['7', '7', '007', 'true', '0.00001', '1180591620717411303424', None]
    """
    if value is None or isinstance(value, str):
        return value
    if value is np.ma.masked:
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, np.timedelta64):  # numpy counts it among the integers, whatever its unit.
        return None if np.isnat(value) else str(value)
    if isinstance(value, Integral):
        return f"{Decimal(int(value)):f}"  # str() refuses very long integers.
    if isinstance(value, Real):
        return None if value != value else conventions.marked(np.format_float_positional(float(value), trim="-"))
    if isinstance(value, Decimal):
        return None if value.is_nan() else conventions.marked(re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{value:f}"))
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=as_written, skipkeys=True)
    if isinstance(value, np.ndarray) and value.dtype == object:  # pandas holds Parquet's lists so.
        return as_written(value.tolist(), conventions)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = value.isoformat() if isinstance(value, date | time) else str(value)
    return None if text in ("<NA>", "NaT") else text  # pandas' missing values


def as_number(value: Any, conventions: Conventions = PLAIN, words: Mapping[str, float | None] = _WORDS) -> float | None:
    """Return a value as a number, or None if it is missing; raise a ValueError if it is neither.

    >>> [as_number(value) for value in (" 1e3", "Yes", False, "5%", "N/A", "--", float("nan"))]
    [1000.0, 1.0, 0.0, 0.05, None, None, None]
    """
    if type(value) is not float:
        text = (as_written(value, conventions) or "").strip()
        if text.lower() in words:
            return words[text.lower()]
        if _is_dash(text, conventions):
            return None
        read = read_quantity if conventions.rules >= 2 else read_number
        value = read(text, conventions.decimal)
    return value if value == value else None


def _is_dash(text: str, conventions: Conventions) -> bool:
    return text in DASHES and conventions.rules >= 2


def as_flag(value: Any, conventions: Conventions = PLAIN) -> float | None:
    """Return what `as_number` does, but also read t, f, y and n."""
    return as_number(value, conventions, _FLAG_WORDS)


def as_text(value: Any, conventions: Conventions = PLAIN) -> str | None:
    """Return a value as a key or level, or None if it is missing; raise a ValueError if it is neither.

    >>> [as_text(value) for value in (" cafe\\u0301 ", "TRUE", "NA", " ")]
    ['café', 'true', 'NA', None]
    """
    if type(value) is str and _PLAIN_TEXT.fullmatch(value):
        return value
    text = unicodedata.normalize("NFC", (as_written(value) or "").strip())
    rounded = isinstance(value, float) and abs(value) >= EXACT_INTEGERS  # An id that has lost digits
    if rounded or isinstance(value, Mapping | list | tuple) or "\0" in text or len(text.encode()) > MAX_KEY_BYTES:
        raise ValueError(text)
    return text.lower() if text.lower() in _BOOLEANS else text or None


def as_time(value: Any, conventions: Conventions = PLAIN) -> datetime | None:
    """Return a value as an instant, or None if it is missing; raise a ValueError if it is neither.

    >>> [str(as_time(value)) for value in ("2024-03-01 12:00+01:00", 86_400, "NA")]
    ['2024-03-01 11:00:00+00:00', '1970-01-02 00:00:00+00:00', 'None']
    """
    if type(value) is datetime and value.tzinfo is UTC and conventions is PLAIN:
        return value
    text = (as_written(value, conventions) or "").strip()
    if text.lower() in _MISSING or _is_dash(text, conventions):
        return None
    return read_time(text, conventions)


def as_microseconds(value: Any) -> float:
    """Return a time in microseconds since 1970, or NaN if it is missing; raise a ValueError if it is neither."""
    if (type(value) is float or type(value) is int) and 0 <= value < _PLAIN_SECONDS:
        return float(round(value * 1e6))
    moment = None if value is None else as_time(value)
    return nan if moment is None else float((moment - EPOCH) // MICROSECOND)


class Reader(Protocol):
    def __call__(self, value: Any, conventions: Conventions = PLAIN) -> Any: ...


READERS: dict[FieldType, Reader] = {"number": as_number, "flag": as_flag, "time": as_time, "text": as_text}


def problem(value: Any, kind: FieldType, conventions: Conventions = PLAIN) -> str:
    """Say what is wrong with a value that is not of its type, in words that follow the field's name.

    >>> problem("abc", "number"), problem("1,234", "number")
    ('is not a number', 'is ambiguous, as its mark may be for decimals or for thousands (see --decimal)')
    """
    try:
        READERS[kind](value, conventions)
    except ValueError as error:
        return str(error) if isinstance(error, Doubt) else PROBLEMS[kind]
    return PROBLEMS[kind]


@cache
def dtype_of(kind: FieldType) -> pl.DataType:
    """Return the type of the column in which a field is stored."""
    if kind == "text":
        return pl.String()
    return pl.Datetime("us", "UTC") if kind == "time" else pl.Float64()


def kind_of(dtype: pl.DataType) -> FieldType:
    """Return the type of the field that a stored column holds. A stored flag is a number."""
    if dtype == pl.String:
        return "text"
    return "time" if dtype == pl.Datetime else "number"


def convert(column: pl.Series, kind: FieldType, conventions: Conventions = PLAIN) -> tuple[pl.Series, pl.Series | None]:
    """Return a column in its field's type, with null for missing values, and a mask of those not of the type, if any.

    >>> values, wrong = convert(pl.Series(["1.5", "NA", "yes", "abc"]), "number")
    >>> values.to_list(), wrong.to_list()
    ([1.5, None, 1.0, None], [False, False, False, True])
    """
    dtype = column.dtype
    if kind in ("number", "flag") and (dtype.is_float() or _casts_to_text(dtype)):
        return _without_nan(column if dtype == pl.Float64 else column.cast(pl.Float64)), None
    if kind in ("number", "flag") and dtype == pl.Duration and conventions.rules >= 2:
        seconds = column.dt.total_microseconds().to_numpy() / 1e6  # polars would multiply by 1e-6, which rounds.
        return pl.Series(column.name, seconds, nan_to_null=True), None
    if kind == "text" and _casts_to_text(dtype):
        return column.cast(pl.String), None
    if dtype.is_nested() or dtype == pl.Object:
        return _nulls(column, kind), column.is_not_null() if column.count() else None
    if len(column) <= FEW and dtype == pl.String:
        values, wrong = _one_by_one(column, kind, conventions)
        return values, pl.Series(wrong) if any(wrong) else None
    if (kind == "text" and dtype.is_float()) or (kind in ("number", "flag") and _starts_with_words(column)):
        return _patch(_nulls(column, kind), column, column.is_not_null(), kind, conventions)
    if not (kind == "time" and (dtype.is_float() or dtype.is_integer() or dtype in (pl.Datetime, pl.Date))):
        column = written(column, replace(conventions, decimal=None) if kind == "text" else conventions)
    if kind == "text":
        return _patch(column, column, _odd_text(column), kind, conventions)
    if kind == "time":
        plain = read_times(column, conventions).cast(dtype_of(kind))
    else:
        read = read_quantities if conventions.rules >= 2 else read_numbers
        plain = _without_nan(read(column, conventions.decimal))
    if plain.null_count() == column.null_count():
        return plain, None
    column = written(column, conventions)
    return _patch(plain, column, plain.is_null() & column.is_not_null(), kind, conventions)


@whatever_its_name
def written(column: pl.Series, conventions: Conventions = PLAIN) -> pl.Series:
    """Return a column as text, with each value as `as_written` spells it."""
    dtype = column.dtype
    if dtype == pl.String:
        return column
    if dtype in (pl.Categorical, pl.Enum, pl.Null) or _casts_to_text(dtype):
        return column.cast(pl.String)
    if dtype in (pl.Datetime, pl.Date):
        return _written_times(column, conventions)
    if dtype.is_float():  # polars finds the same shortest digits, but spells some with an exponent.
        text = _without_nan(column.cast(pl.Float64)).cast(pl.String).str.strip_suffix(".0")
        rows = text.str.contains("e", literal=True).arg_true()
        if len(rows):
            text.scatter(rows, [as_written(value) for value in column.gather(rows)])
    elif dtype.is_decimal():
        text = column.cast(pl.String).str.replace(r"\.0*$|(\.\d*?)0+$", "${1}")
    else:
        return pl.Series(column.name, [as_written(value) for value in column.to_list()], pl.String)
    return text.str.replace(POINT, COMMA, literal=True) if conventions.decimal == COMMA else text


def _written_times(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Return times as `isoformat` spells them, but also past the year 9999."""
    if column.dtype == pl.Date:
        return column.cast(pl.String)
    zone = "%:z" if getattr(column.dtype, "time_zone", None) else ""
    if getattr(column.dtype, "time_unit", None) == "ns" and conventions.rules >= 2:
        texts = column.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.9f{zone}").str.replace(r"(\.[0-9]{6})000", "${1}")
    else:
        texts = column.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.6f{zone}")
    return texts.str.replace(r"\.000000\b", "")


def _starts_with_words(column: pl.Series) -> bool:
    """Tell whether a column starts with words for true and false, in which it would be a waste to look for numerals."""
    first = column.head(_GLANCE).drop_nulls().to_list() if column.dtype == pl.String else []
    return bool(first) and all(_FLAG_WORDS.get(text.lower()) is not None for text in first)


def _odd_text(column: pl.Series) -> pl.Series:
    """Return a mask of the texts that `as_text` might change or refuse."""
    lengths, joined = column.str.len_bytes(), column.str.join()
    odd = (lengths == 0) | (lengths > MAX_KEY_BYTES)
    # One search through all is several times as fast as one in each.
    for anywhere, in_value in [("[^!-~]", "[^ -~]|^ | $"), ("(?i-u)true|false", "^(?i:true|false)$")]:
        if joined.str.contains(anywhere).item():
            odd |= column.str.contains(in_value)
    return odd.fill_null(False)


def _casts_to_text(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype == pl.Boolean


def _without_nan(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if isnan(column.sum()) else column


def _nulls(column: pl.Series, kind: FieldType) -> pl.Series:
    return pl.Series(column.name, dtype=dtype_of(kind)).clear(len(column))


def _one_by_one(column: pl.Series, kind: FieldType, conventions: Conventions) -> tuple[pl.Series, list[bool]]:
    read, wrong = [], []
    for value in column.to_list():
        try:
            read.append(READERS[kind](value, conventions))
            wrong.append(False)
        except ValueError:
            read.append(None)
            wrong.append(True)
    return column_of(column.name, read, kind), wrong


def column_of(name: str, values: Sequence[Any], kind: FieldType) -> pl.Series:
    """Return the column for values that have already been read as this type."""
    if kind != "time":
        return pl.Series(name, values, dtype_of(kind))
    counts = [moment and (moment - EPOCH) // MICROSECOND for moment in values]  # Several times as fast as by polars
    return pl.Series(name, counts, pl.Int64).cast(dtype_of(kind))


def _patch(
    plain: pl.Series, column: pl.Series, odd: pl.Series, kind: FieldType, conventions: Conventions
) -> tuple[pl.Series, pl.Series | None]:
    """Return `plain`, with the values of `column` read one by one where they are `odd`."""
    if not odd.any():
        return plain, None
    values = column.filter(odd)
    distinct = values.unique()
    read, wrong = _one_by_one(distinct, kind, conventions)
    places = values.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.UInt32)
    rows = odd.arg_true()
    patched = read.gather(places)
    if len(rows) < len(plain):
        patched = plain.clone().scatter(rows, patched)
    return patched, odd.clone().scatter(rows, pl.Series(wrong).gather(places)) if any(wrong) else None
