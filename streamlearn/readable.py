"""The text of single values as people read them, in a terminal or a notebook."""

from math import floor, log10
from typing import Any

_DIGITS = 6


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


def number(value: float | None, spread: float | None = None) -> str:
    """Write a number with six digits, or with as many more as it takes to show the first three of `spread`.

    >>> number(8503.0), number(0.190215202), number(1000000000.1666, spread=0.5), number(None)
    ('8503', '0.190215', '1000000000.167', '?')
    """
    if value is None:
        return "?"
    if value == round(value) and abs(value) < 1e15:
        return f"{value:.0f}"
    digits = floor(log10(abs(value))) - floor(log10(spread)) + 3 if spread else 0
    return f"{value:.{min(max(digits, _DIGITS), 15)}g}"


def cell(value: Any, spread: float | None = None) -> str:
    """Write a text, a truth value, a count, an interval or a number for a cell of a table."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, tuple):
        return f"[{', '.join(number(end, spread) for end in value)}]"
    return number(value, spread)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun.

    >>> counted(1, "event"), counted(1200, "event")
    ('1 event', '1,200 events')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
