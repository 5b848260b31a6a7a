"""The text of single values as people read them, in a terminal or a notebook."""

from collections.abc import Callable
from contextlib import suppress
from math import floor, isfinite, log10
from typing import Any

_DIGITS, _PERCENT_DIGITS, _MOST_DIGITS = 3, 2, 15
_SUFFIXES = {6: "M", 9: "B", 12: "T"}  # The keys are powers of ten.
_MOST_PLACES_WITH_SUFFIX = 3
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-9, 1e15  # Beyond these, an exponent is easier to read than the zeros.
_NEGLIGIBLE = 1e-6


def printable(text: str) -> str:
    r"""Spell as an escape whatever in a user's text could steer a terminal.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def truncate(text: str, characters: int) -> str:
    """Keep the first characters of a text, and mark the cut.

    >>> truncate("abc", 2), truncate("abc", 3)
    ('ab…', 'abc')
    """
    return text if len(text) <= characters else text[:characters] + "…"


def shared_start(texts: list[str]) -> str:
    """Give the characters with which all of these texts start.

    >>> shared_start(["gate_40", "gate_30", "gate_35"]), shared_start(["gate_40", "gate"])
    ('gate_', 'gate')
    """
    first, last = min(texts), max(texts)  # All texts that sort between two share what those two share.
    for place, character in enumerate(first):
        if character != last[place]:
            return first[:place]
    return first


def number(value: float | None, spread: float | None = None) -> str:
    """Write a number with three digits, or with as many more as it takes to show the first digit of `spread`.

    >>> [number(value) for value in (8503.0, 0.190215, 2525860.4, 5.47813e-7, None)]
    ['8,503', '0.190', '2.53M', '0.000000548', '?']
    >>> number(1000000000.1666, spread=0.05), number(3e-17, spread=0.5)
    ('1,000,000,000.17', '0')
    """
    if value is None or not isfinite(value):
        return "?"
    if abs(value) <= _NEGLIGIBLE * min(spread or 0, 1):
        return "0"
    places = _places(value, spread, _DIGITS)
    power = _power(float(f"{value:.{_power(value) + places}e}"))  # Rounding may carry, as from 999,999.7 to 1.00M.
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{_power(value) + places}e}"
    unit = power - power % 3
    if unit in _SUFFIXES and places + unit <= _MOST_PLACES_WITH_SUFFIX:
        return f"{value / 10**unit:.{max(places + unit, 0)}f}{_SUFFIXES[unit]}"
    is_exact = value == round(value) and not spread
    return f"{value:,.{0 if is_exact else max(places, 0)}f}"


def percent(share: float | None, spread: float | None = None) -> str:
    """Write a share with one decimal, or with as many more as it takes to show two digits and the first of `spread`.

    >>> percent(0.190215), percent(0.190215, spread=0.0004), percent(0.00052), percent(0.0)
    ('19.0%', '19.02%', '0.052%', '0%')
    """
    if share is None:
        return "?"
    value, spread = 100 * share, spread and 100 * spread
    if not _NEGLIGIBLE < abs(value) < 100:
        return f"{number(value, spread)}%"
    places = max(_places(value, spread, _PERCENT_DIGITS), _places(100 - abs(value), None, 1), 1)
    return f"{value:.{min(places, _MOST_DIGITS - 2)}f}%"


def _places(value: float, spread: float | None, digits: int) -> int:
    """Count the decimal places that show so many digits of a value, and the first of `spread`. It may be negative."""
    power = _power(value)
    wanted = max(digits, power - _power(spread) + 1) if spread and isfinite(spread) else digits
    return min(wanted, _MOST_DIGITS) - power - 1


def _power(value: float) -> int:
    return floor(log10(abs(value)))


def chance(probability: float | None) -> str:
    """Write an estimated probability, which is never quite 0 or 1.

    >>> [chance(probability) for probability in (0.125229, 0.99943, 1e-12)]
    ['12.5%', '>99.9%', '<0.1%']
    """
    if probability is None:
        return "?"
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def percentage(level: float) -> str:
    """Write a level as the user would have given it.

    >>> percentage(0.95), percentage(0.999)
    ('95%', '99.9%')
    """
    return f"{100 * level:.10g}%"


def from_percentage(given: Any) -> Any:
    """Read a percentage as a share, and leave anything else as it is.

    >>> from_percentage("99.9%"), from_percentage(0.9), from_percentage("most%")
    (0.999, 0.9, 'most%')
    """
    if isinstance(given, str) and given.endswith("%"):
        with suppress(ValueError):
            return float(f"{given[:-1].strip()}e-2")
    return given


def cell(value: Any, spread: float | None = None, write: Callable[[Any, float | None], str] = number) -> str:
    """Write a text, a truth value, a count, an interval or a number for a cell of a table."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, tuple):
        spread = spread or spread_of(value)
        return f"[{', '.join(write(end, spread) for end in value)}]"
    return write(value, spread)


def spread_of(interval: tuple[float | None, float | None]) -> float | None:
    """Return a quarter of an interval's width, which is about the standard deviation behind one that holds 95%."""
    low, high = interval
    return None if low is None or high is None else high / 4 - low / 4


def counted(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun.

    >>> counted(1, "event"), counted(1200, "event")
    ('1 event', '1,200 events')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
