"""Aligned text. Nothing is wrapped or cut to a terminal's width, so that a pipe gets what a screen does."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamlearn.families.contract import Entry
from streamlearn.readable import cell, printable

_SMALLEST_CHANCE = 1e-10  # The quadrature's error is absolute, so the digits of anything less mean nothing.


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


def by_key(entries: Sequence[Entry], names: Sequence[str]) -> str:
    """One row an entry: its key, and then the figures of these names."""
    by = list(max(entries, key=lambda entry: len(entry.key)).key)
    rows = ([*map(entry.key.get, by), *(_figure(entry, name) for name in names)] for entry in entries)
    return table([*by, *names], rows, left=len(by))


def _figure(entry: Entry, name: str) -> str:
    value = getattr(entry, name)
    if name == "lift":
        return _change(value)
    if name == "lift_interval":
        return f"[{', '.join(map(_change, value))}]"
    if name in ("p_best", "p_beats_control") and value is not None and value < _SMALLEST_CHANCE:
        return f"<{_SMALLEST_CHANCE:.0e}"
    return cell(value, _spread(entry) if name.endswith(("mean", "interval")) and "difference" not in name else None)


def _change(share: float | None) -> str:
    return "?" if share is None else f"{share:+.2%}"


def _spread(entry: Entry) -> float | None:
    """What decides how many digits of the entry's place are worth showing."""
    low, high = getattr(entry, "interval", None) or (None, None)
    quarter = None if low is None or high is None else high / 4 - low / 4
    return getattr(entry, "scale", None) or getattr(entry, "sd", quarter)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
