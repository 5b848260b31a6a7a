"""Text as numbers.

`read_number` defines a plain number, and `read_quantity` one that may also be a percentage, an amount of money or a
duration. `read_numbers` and `read_quantities` do the same for a column, and leave null where they are unsure.
"""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from streamlearn.model.conventions import COMMA, EITHER, POINT, Doubt, Votes

_MINUS = "−"
_SPACES = " \u00a0\u2009\u202f"
_GAPS = _SPACES + "'’"  # These may stand between thousands, whatever the decimal mark.
_OTHER = {None: "", POINT: COMMA, COMMA: POINT}


def _grammar(decimal: str | None) -> str:
    mark = re.escape(decimal or POINT)
    grouped = [f"[1-9][0-9]{{0,2}}(?:[{gap}][0-9]{{3}})+" for gap in (_GAPS, _OTHER[decimal]) if gap]
    if decimal == POINT:
        grouped.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Lakhs and crores
    simple = f"(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"^[+-]?(?:{simple}|(?:{'|'.join(grouped)})(?:{mark}[0-9]*)?)$"


_GRAMMARS = {decimal: re.compile(_grammar(decimal)) for decimal in _OTHER}
_TO_PLAIN = {
    decimal: str.maketrans({**dict.fromkeys(_GAPS + other), decimal or POINT: POINT})
    for decimal, other in _OTHER.items()
}
_FROM_FULL_WIDTH = {ord(sign) + 0xFEE0: sign for sign in "0123456789.+-%$()"}  # As Japanese keyboards type them
_SPECIAL = re.compile("[+-]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)

# These are the codes of ISO 4217, and two more. Any three capitals would make a number of a product's code.
_CODES = (
    "AED|AFN|ALL|AMD|ANG|AOA|ARS|AUD|AWG|AZN|BAM|BBD|BDT|BGN|BHD|BIF|BMD|BND|BOB|BRL|BSD|BTC|BTN|BWP|BYN|BZD|CAD|CDF|"
    "CHF|CLP|CNY|COP|CRC|CUP|CVE|CZK|DJF|DKK|DOP|DZD|EGP|ERN|ETB|ETH|EUR|FJD|FKP|GBP|GEL|GHS|GIP|GMD|GNF|GTQ|GYD|HKD|"
    "HNL|HRK|HTG|HUF|IDR|ILS|INR|IQD|IRR|ISK|JMD|JOD|JPY|KES|KGS|KHR|KMF|KPW|KRW|KWD|KYD|KZT|LAK|LBP|LKR|LRD|LSL|LYD|"
    "MAD|MDL|MGA|MKD|MMK|MNT|MOP|MRU|MUR|MVR|MWK|MXN|MYR|MZN|NAD|NGN|NIO|NOK|NPR|NZD|OMR|PAB|PEN|PGK|PHP|PKR|PLN|PYG|"
    "QAR|RON|RSD|RUB|RWF|SAR|SBD|SCR|SDG|SEK|SGD|SHP|SLE|SOS|SRD|SSP|STN|SYP|SZL|THB|TJS|TMT|TND|TOP|TRY|TTD|TWD|TZS|"
    "UAH|UGX|USD|UYU|UZS|VES|VND|VUV|WST|XAF|XCD|XOF|XPF|YER|ZAR|ZMW|ZWG"
)
_SIGNS_BY_CODE = {
    "AUD": "A$ AU$", "BRL": "R$", "CAD": "C$ CA$ $CA", "CHF": "Fr Fr.", "CNY": "CN¥ 元 RMB", "CZK": "Kč", "EUR": "€",
    "GBP": "£", "HKD": "HK$", "HUF": "Ft", "IDR": "Rp Rp.", "ILS": "₪", "INR": "₹ Rs Rs.", "JPY": "¥ ￥ JP¥ 円",
    "KRW": "₩ 원", "KZT": "₸", "MXN": "MX$", "MYR": "RM", "NGN": "₦", "NZD": "NZ$", "PEN": "S/ S/.", "PHP": "₱",
    "PLN": "zł", "RON": "lei", "RUB": "₽ руб руб.", "SGD": "S$", "THB": "฿", "TRY": "₺ TL", "TWD": "NT$",
    "UAH": "₴ грн", "USD": "$ US$ $US", "VND": "₫", "ZAR": "R", "kr": "kr kr. Kr Kr.",
}  # fmt: skip
_CODE_OF = {sign: code for code, signs in _SIGNS_BY_CODE.items() for sign in signs.split()}
_SIGNS = "|".join(map(re.escape, sorted(_CODE_OF, key=len, reverse=True)))

# A numeral is the digits of a quantity. The point of "Rs.5" is no part of it, and that of "$.5" is.
_NUMERAL = re.compile(rf"(?:\B[.,])?[0-9](?:[0-9.,{_GAPS}]*[0-9])?", re.ASCII)
_NUMERAL_IN_POLARS = _NUMERAL.pattern.replace(r"\B", r"(?-u:\B)")
_LIKE_THOUSANDS = re.compile(r"^[1-9][0-9]{0,2}\.[0-9]{3}$")  # Money seldom has three decimals.
_AMBIGUOUS = "is ambiguous, as its mark may be for decimals or for thousands (see --decimal)"
_PLACE = "0"  # This stands for the numeral in a quantity's notation.
CURRENCY = re.compile(f"(?P<code>{_CODES})|(?P<sign>{_SIGNS})")
_SIGNED = re.compile(r"[+-]?¤?0¤?|¤[+-]0¤?|¤?0-¤?|0¤-|\(¤?0¤?\)|¤\(0\)|\(0\)¤")  # ¤ is a currency or a percent sign.
_ACCOUNTING_ZERO = re.compile(rf"(?:{_CODES}|{_SIGNS})\s*-|-\s*(?:{_CODES}|{_SIGNS})")  # Excel writes 0 as "$ -".

_SECONDS_FRACTION = "(?:[.,](?P<fraction>[0-9]{1,9}))?"
_DURATIONS = [
    re.compile(
        r"^(?:(?P<days>-?[0-9]{1,4}) days?,? \+?|(?P<minus>-))?"
        f"(?P<hours>[0-9]{{1,6}}):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9]){_SECONDS_FRACTION}$"
    ),
    re.compile(
        "^(?:PT)?(?:(?P<hours>[0-9]{1,6}) ?[hH] ?)?(?:(?P<minutes>[0-9]{1,6}) ?(?:m|min|M) ?)?"
        f"(?:(?P<seconds>[0-9]{{1,9}}){_SECONDS_FRACTION} ?[sS])?$"
    ),
]
_SURELY_A_DURATION = re.compile(":|[0-9] ?(?:[hHsS]|min)|^PT[0-9]")  # "5m" alone may be metres or millions.
_SHORT_CLOCK = re.compile("[0-9]+:[0-5][0-9]")
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}

_UNIT = rf"(?:{_CODES}|{_SIGNS}|[-+{_MINUS}%()\s]){{0,24}}"
_DIGITS = f"[0-9.,][-+0-9.,eE{_GAPS}]*"
PLAIN_NUMBER_LIKE = re.compile(rf"\s*[-+{_MINUS}]?{_DIGITS}$")
NUMBER_LIKE = re.compile(f"{_UNIT}{_DIGITS}{_UNIT}$")


class _Notation(NamedTuple):
    """A notation is what the text around a numeral says about it."""

    sign: float
    is_percent: bool
    currency: str | None


def read_number(text: str, decimal: str | None = None, exponent: str = "") -> float:
    """Return a trimmed text as a number, or raise a ValueError. An `exponent` such as "e-2" scales it exactly.

    >>> read_number("−1 200.5"), read_number("1,234", "."), read_number("1,234", ","), read_number("1.234,5", ",")
    (-1200.5, 1234.0, 1.234, 1234.5)
    """
    text = text.replace(_MINUS, "-")
    if decimal != EITHER and _GRAMMARS[decimal].fullmatch(text):
        return float(text.translate(_TO_PLAIN[decimal]) + exponent)
    if _SPECIAL.fullmatch(text):
        return float(text)
    readings = {float(text.translate(_TO_PLAIN[mark]) + exponent) for mark in EITHER if _GRAMMARS[mark].fullmatch(text)}
    if not readings:
        raise ValueError(text)
    if len(readings) > 1:
        raise Doubt(_AMBIGUOUS)
    if decimal != EITHER:
        raise Doubt("has another decimal mark than its source (see --decimal)")
    return readings.pop()


def read_numbers(texts: pl.Series, decimal: str | None = None, exponent: str = "") -> pl.Series:
    """Return texts as numbers, with null where `read_number` has to decide.

    >>> read_numbers(pl.Series(["1,5", " 1.200 ", "1.5"]), ",").to_list()
    [1.5, 1200.0, None]
    """

    def cast(plain: pl.Series) -> pl.Series:
        return (plain + exponent if exponent else plain).cast(pl.Float64, strict=False)

    if decimal in (None, POINT):
        numbers = cast(texts)
    else:
        marked = texts.str.replace(COMMA, POINT, literal=True) if decimal == COMMA else texts
        numbers = cast(marked).set(texts.str.contains(POINT, literal=True), None)
    if numbers.null_count() == texts.null_count() or decimal == EITHER:
        return numbers
    rows = _unread_rows(numbers, texts)
    rest = texts.gather(rows).str.strip_chars(" \t").str.replace_all(_MINUS, "-", literal=True)
    fits = rest.str.contains(_GRAMMARS[decimal].pattern)
    digits = rest.filter(fits).str.replace_many([*_GAPS, *_OTHER[decimal]], [""])
    return numbers.scatter(rows.filter(fits), cast(digits.str.replace(COMMA, POINT, literal=True)))


def read_quantity(text: str, decimal: str | None = None) -> float:
    """Return a trimmed text as a number, however a report writes it, or raise a ValueError. Durations are in seconds.

    >>> [read_quantity(text, ".") for text in ("7", "1.1%", "US$2.50", "(1,200.00 €)", "0:13:29", "1m 05s")]
    [7.0, 0.011, 2.5, -1200.0, 809.0, 65.0]
    """
    text = text if text.isascii() else text.translate(_FROM_FULL_WIDTH)
    try:
        return read_number(text, decimal)
    except Doubt:
        raise
    except ValueError:
        numeral = _NUMERAL.search(text)
    if numeral and (notation := _notation(_NUMERAL.sub(_PLACE, text, count=1))):
        if decimal is None and notation.currency and _LIKE_THOUSANDS.match(numeral[0]):
            raise Doubt(_AMBIGUOUS)
        return notation.sign * read_number(numeral[0], decimal, "e-2" if notation.is_percent else "")
    if _ACCOUNTING_ZERO.fullmatch(text):
        return 0.0
    return _read_duration(text)


def read_quantities(texts: pl.Series, decimal: str | None = None) -> pl.Series:
    """Return texts as numbers, with null where `read_quantity` has to decide.

    >>> read_quantities(pl.Series(["7", "1.1%", "($2.50)", "0:13:29", "7 kg"])).to_list()
    [7.0, 0.011, -2.5, 809.0, None]
    """
    numbers = read_numbers(texts, decimal)
    for read in (lambda rest: _read_notations(rest, decimal), _read_durations):
        if numbers.null_count() > texts.null_count():
            rows = _unread_rows(numbers, texts)
            numbers = numbers.scatter(rows, read(texts.gather(rows).str.strip_chars(" ")))
    return numbers


def _unread_rows(numbers: pl.Series, texts: pl.Series) -> pl.Series:
    return (numbers.is_null() & texts.is_not_null()).arg_true()


@lru_cache(2**10)
def _notation(text: str) -> _Notation | None:
    """Return the meaning of a quantity's text in which `_PLACE` stands for the numeral, or None if it has none."""
    text = "".join(text.replace(_MINUS, "-").split())
    units = list(CURRENCY.finditer(text))
    codes = [unit["code"] for unit in units if unit["code"]]
    signs = [_CODE_OF[unit["sign"]] for unit in units if unit["sign"]]
    percents = text.count("%")
    if "¤" in text or len(codes) + percents > 1 or len(signs) + percents > 1:  # "$5 CAD" has one of each.
        return None
    if not _SIGNED.fullmatch(CURRENCY.sub("¤", text).replace("%", "¤").replace("¤¤", "¤")):
        return None
    is_negative = "-" in text or "(" in text
    return _Notation(-1.0 if is_negative else 1.0, percents > 0, next(iter(codes + signs), None))


def _notations(texts: pl.Series) -> tuple[pl.Series, dict[str, _Notation]]:
    """Return each text with `_PLACE` for its numeral, and the meanings of those that have one, in order."""
    shapes = texts.str.replace(_NUMERAL_IN_POLARS, _PLACE)
    candidates = shapes.filter(shapes.str.contains(f"^[^0-9]{{0,24}}{_PLACE}[^0-9]{{0,24}}$"))
    meanings = {shape: _notation(shape) for shape in candidates.unique(maintain_order=True).head(2**10)}
    return shapes, {shape: meaning for shape, meaning in meanings.items() if meaning}


def _read_notations(texts: pl.Series, decimal: str | None) -> pl.Series:
    shapes, notations = _notations(texts)
    numbers = pl.Series(dtype=pl.Float64).clear(len(texts))
    for sign, is_percent in {(notation.sign, notation.is_percent) for notation in notations.values()}:
        alike = shapes.is_in([shape for shape, found in notations.items() if found[:2] == (sign, is_percent)])
        numerals = texts.filter(alike).str.extract(_NUMERAL_IN_POLARS, 0)
        numbers.scatter(alike.arg_true(), sign * read_numbers(numerals, decimal, "e-2" if is_percent else ""))
    if decimal is None and (amounts := [shape for shape, found in notations.items() if found.currency]):
        is_doubtful = texts.str.extract(_NUMERAL_IN_POLARS, 0).str.contains(_LIKE_THOUSANDS.pattern)
        return numbers.set((shapes.is_in(amounts) & is_doubtful).fill_null(False), None)
    return numbers


def currencies(texts: pl.Series) -> dict[str, pl.Series]:
    """Return a mask of the amounts in each currency, in the order in which the currencies first appear.

    >>> {code: mask.to_list() for code, mask in currencies(pl.Series(["2 €", "US$3", "4", "EUR 5"])).items()}
    {'EUR': [True, False, False, True], 'USD': [False, True, False, False]}
    """
    if texts.dtype in (pl.Categorical, pl.Enum):
        texts = texts.cast(pl.String)
    if texts.dtype != pl.String or not texts.str.contains(CURRENCY.pattern).any():
        return {}
    shapes, notations = _notations(texts)
    by_code: dict[str, list[str]] = {}
    for shape, notation in notations.items():
        if notation.currency:
            by_code.setdefault(notation.currency, []).append(shape)
    return {code: shapes.is_in(spellings).fill_null(False) for code, spellings in by_code.items()}


def currency_of(text: str) -> str | None:
    """Return the code of the currency that an amount is written in, if it names one."""
    notation = _notation(_NUMERAL.sub(_PLACE, text, count=1))
    return notation.currency if notation else None


def two_currencies(first: str, second: str) -> str:
    """Say what is wrong with a field that holds both currencies, in words that follow its name."""
    return f"is ambiguous, as it holds amounts in both {first} and {second}; convert them to one currency"


def _read_duration(text: str) -> float:
    if _SHORT_CLOCK.fullmatch(text):
        raise Doubt("is ambiguous, as it may be minutes:seconds or hours:minutes (write hours:minutes:seconds)")
    for grammar in _DURATIONS:
        if (match := grammar.fullmatch(text)) and _SURELY_A_DURATION.search(text):
            parts = match.groupdict()
            seconds = sum(int(parts.get(unit) or 0) * size for unit, size in _SECONDS_IN.items())
            nanoseconds = seconds * 10**9 + int((parts["fraction"] or "").ljust(9, "0"))
            return float(-nanoseconds if parts.get("minus") else nanoseconds) / 1e9
    raise ValueError(text)


def _read_durations(texts: pl.Series) -> pl.Series:
    numbers = pl.Series(dtype=pl.Float64).clear(len(texts))
    for grammar in _DURATIONS:
        fits = texts.str.contains(grammar.pattern) & texts.str.contains(_SURELY_A_DURATION.pattern)
        if not fits.any():
            continue
        parts = texts.filter(fits).str.extract_groups(grammar.pattern).struct.unnest()
        nanoseconds = parts["fraction"].str.pad_end(9, "0").cast(pl.Int64).fill_null(0)
        for unit in _SECONDS_IN.keys() & parts.columns:
            nanoseconds += parts[unit].cast(pl.Int64).fill_null(0) * (_SECONDS_IN[unit] * 10**9)
        if "minus" in parts:
            nanoseconds = nanoseconds.zip_with(parts["minus"].is_null(), -nanoseconds)
        numbers.scatter(fits.arg_true(), nanoseconds.to_numpy() / 1e9)  # polars would multiply by 1e-9, which rounds.
    return numbers


def decimal_votes(texts: pl.Series, in_quantities: bool = True) -> Votes:
    """Count the texts that can be read with only one of the decimal marks, and find one that can be read with both.

    >>> decimal_votes(pl.Series(["7", "1,234", "0,125%", "1.234,5 €"]))
    Votes(counts=Counter({',': 2}), doubtful='1,234')
    """
    texts = texts.filter(texts.str.contains("[.,][0-9]")).str.strip_chars()
    numerals = texts.str.replace_all(_MINUS, "-", literal=True)
    if in_quantities and texts.str.contains("[^-0-9.,]").any():
        shapes, notations = _notations(texts)
        numerals = texts.str.extract(_NUMERAL_IN_POLARS, 0).zip_with(shapes.is_in(list(notations)), numerals)
    point, comma = (numerals.str.contains(_GRAMMARS[mark].pattern) for mark in EITHER)
    counts = Counter({POINT: int((point & ~comma).sum()), COMMA: int((comma & ~point).sum())})
    doubtful = texts.filter(point & comma)
    return Votes(+counts, max(doubtful.to_list(), key=lambda text: COMMA in text, default=None))
