"""Aligned text. Nothing is wrapped or cut to a terminal's width, so that a pipe gets what a screen does."""

from collections.abc import Iterable, Sequence
from math import floor, log10
from typing import Any

_DIGITS = 6


def printable(text: str) -> str:
    r"""Users' text, with whatever could steer a terminal spelt as an escape.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float | None, spread: float | None = None) -> str:
    """Six digits, or as many more as it takes to show the first three of `spread`.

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
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, tuple):
        return f"[{', '.join(number(end, spread) for end in value)}]"
    return number(value, spread)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right.

    >>> print(table(["key", "n"], [["a", 1200], ["bcde", 7]]))
    key       n
    ────  ─────
    a     1,200
    bcde      7
    """
    cells = [[printable(heading) for heading in headings], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - _width(text))
        return text + gap if column < left else gap + text

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
