"""Aligned text. Nothing is wrapped or cut to a terminal's width, so that a pipe gets what a screen does."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamlearn.readable import cell, printable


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
