"""The one spelling of a key, level or id, whichever format wrote it.

A column of whole numbers, times or UUIDs is typed in Parquet and text in CSV, where each program spells it its own way.
"""

import re
from datetime import UTC, datetime, time
from typing import cast

import numpy as np
import polars as pl

_FLOAT = r"-?(?:0|[1-9][0-9]{0,15})\.0|-?[1-9](?:\.[0-9]+)?e-[0-9]{1,2}"  # As pandas and polars print one
_TIME = (
    r"(?P<clock>[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.(?P<fraction>[0-9]{1,9}))?"
    r"(?: ?(?P<zone>Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?))?"
)
_UPPER_CASE_UUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"
_RESPELT = re.compile(f"^(?:(?P<float>{_FLOAT})|{_TIME}|{_UPPER_CASE_UUID})$")
_FEW = 64


def canonical(text: str) -> str:
    """Give the spelling under which a trimmed text is a key, a level or an id.

    >>> [canonical(text) for text in ("7.0", "007", "1.10", "2024-01-31 00:00:00", "2024-01-31 10:00:00.5+01")]
    ['7', '007', '1.10', '2024-01-31', '2024-01-31T09:00:00.500000+00:00']
    """
    match = _RESPELT.match(text)
    if match is None:
        return text
    if match["float"]:
        return text[:-2] if text.endswith(".0") else np.format_float_positional(float(text), trim="-")
    if match["clock"]:
        return _canonical_time(match)
    return text.lower()


def _canonical_time(match: re.Match[str]) -> str:
    zone = (match["zone"] or "").replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(match["clock"] + zone)
        if zone:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return match.string
    digits = (match["fraction"] or "").rstrip("0")
    if not (digits or zone) and moment.time() == time.min:  # pandas writes such a column to CSV as dates.
        return moment.date().isoformat()
    fraction = "." + digits.ljust(6 if len(digits) <= 6 else 9, "0") if digits else ""
    return moment.isoformat() + fraction + ("+00:00" if zone else "")


def canonical_column(texts: pl.Series) -> pl.Series:
    """Apply `canonical` to a column. Only the texts that might change go through it, and each of them once."""
    if len(texts) <= _FEW:
        given = texts.to_list()
        spelt = [text and canonical(text) for text in given]
        return texts if spelt == given else pl.Series(texts.name, spelt, pl.String)
    if cast(str, texts.min() or "G") >= "G":  # All that might change start with a sign or a hexadecimal digit.
        return texts
    rows = texts.str.contains(_RESPELT.pattern).arg_true()
    if not len(rows):
        return texts
    odd = texts.gather(rows)
    distinct = odd.unique()
    replacements = pl.Series([canonical(text) for text in distinct.to_list()])
    return texts.clone().scatter(rows, odd.replace_strict(distinct, replacements))
