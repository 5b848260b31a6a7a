"""Text as numbers. `read_number` is the definition, and `read_numbers` the same for a column."""

import re
from collections import Counter

import polars as pl

from streamlearn.model.conventions import COMMA, EITHER, POINT, Doubt, Votes

_MINUS = "−"
_GAPS = " \u00a0\u2009\u202f'’"  # Between thousands, whatever the decimal mark
_OTHER = {None: "", POINT: COMMA, COMMA: POINT}


def _grammar(decimal: str | None) -> str:
    mark = re.escape(decimal or POINT)
    grouped = [f"[1-9][0-9]{{0,2}}(?:[{gap}][0-9]{{3}})+" for gap in (_GAPS, _OTHER[decimal]) if gap]
    grouped += ["[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"] * (decimal == POINT)  # Lakhs and crores
    simple = f"(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"^[+-]?(?:{simple}|(?:{'|'.join(grouped)})(?:{mark}[0-9]*)?)$"


_GRAMMARS = {decimal: re.compile(_grammar(decimal)) for decimal in _OTHER}
_PLAIN = {
    decimal: str.maketrans({**dict.fromkeys(_GAPS + other), decimal or POINT: POINT})
    for decimal, other in _OTHER.items()
}
_SPECIAL = re.compile("[+-]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)
NUMBER_LIKE = re.compile(f"\\s*[-+{_MINUS}]?[0-9.,][-+0-9.,eE{_GAPS}]*$")


def read_number(text: str, decimal: str | None = None) -> float:
    """A trimmed text as a number, or a ValueError.

    >>> read_number("−1 200.5"), read_number("1,234", "."), read_number("1,234", ","), read_number("1.234,5", ",")
    (-1200.5, 1234.0, 1.234, 1234.5)
    """
    text = text.replace(_MINUS, "-")
    if decimal != EITHER and _GRAMMARS[decimal].fullmatch(text):
        return float(text.translate(_PLAIN[decimal]))
    if _SPECIAL.fullmatch(text):
        return float(text)
    readings = {float(text.translate(_PLAIN[mark])) for mark in EITHER if _GRAMMARS[mark].fullmatch(text)}
    if len(readings) > 1:
        raise Doubt("is ambiguous, as its mark may be for decimals or for thousands (see --decimal)")
    if readings and decimal == EITHER:
        return readings.pop()
    raise Doubt("has another decimal mark than its source (see --decimal)") if readings else ValueError(text)


def read_numbers(texts: pl.Series, decimal: str | None = None) -> pl.Series:
    """Null where `read_number` has to decide.

    >>> read_numbers(pl.Series(["1,5", " 1.200 ", "1.5"]), ",").to_list()
    [1.5, 1200.0, None]
    """
    if decimal in (None, POINT):
        numbers = texts.cast(pl.Float64, strict=False)
    else:
        marked = texts.str.replace(COMMA, POINT, literal=True) if decimal == COMMA else texts
        numbers = marked.cast(pl.Float64, strict=False).set(texts.str.contains(POINT, literal=True), None)
    if numbers.null_count() == texts.null_count() or decimal == EITHER:
        return numbers
    rows = (numbers.is_null() & texts.is_not_null()).arg_true()
    rest = texts.gather(rows).str.strip_chars(" \t").str.replace_all(_MINUS, "-", literal=True)
    digits = rest.str.replace_many([*_GAPS, *_OTHER[decimal]], [""]).str.replace(COMMA, POINT, literal=True)
    odd = ~rest.str.contains(_GRAMMARS[decimal].pattern)
    return numbers.scatter(rows, digits.cast(pl.Float64, strict=False).set(odd, None))


def decimal_votes(texts: pl.Series) -> Votes:
    """
    >>> decimal_votes(pl.Series(["7", "1,234", "0,125", "1.234,5"]))
    Votes(counts=Counter({',': 2}), doubtful='1,234')
    """
    texts = texts.filter(texts.str.contains("[.,][0-9]")).str.strip_chars().str.replace_all(_MINUS, "-", literal=True)
    point, comma = (texts.str.contains(_GRAMMARS[mark].pattern) for mark in EITHER)
    counts = Counter({POINT: int((point & ~comma).sum()), COMMA: int((comma & ~point).sum())})
    doubtful = texts.filter(point & comma)
    return Votes(+counts, max(doubtful.to_list(), key=lambda text: COMMA in text, default=None))
