"""Tables as text, with as many digits as are worth reading.

Nothing is wrapped or cut to a terminal's width, so that a pipe gets what a screen does.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from math import floor, log10
from typing import Any

from streamlearn.families.contract import Entry
from streamlearn.readable import cell, chance, number, percent, printable, spread_of

Writer = Callable[[Any, float | None], str]  # It takes a number and its spread, as `number` and `percent` do.

_ESTIMATES = {"mean", "median", "ml", "map", "mean_ml", "draw", "interval", "mean_interval"}
_SHARES = {"p_zero", "cdf", "propensity"}
_CHANCES = {"p_best", "p_beats_control"}
_FINEST_GAP = 0.01  # Rows that differ by less than this share of their spread may look alike.
_LOG_SPREAD = 0.01  # Logarithms of evidence are subtracted, so their last digits matter however large they are.


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1, ends_with_text: bool = False) -> str:
    """Lay out a table, with the first `left` columns aligned left and the others right.

    A last column of text is aligned left, and its rule is no longer than its heading.

    >>> print(table(["key", "n"], [["a", 1200], ["bcde", 7]]))
    key       n
    ────  ─────
    a     1,200
    bcde      7
    """
    cells = [[printable(heading) for heading in headings], *([cell(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if ends_with_text:
        widths[-1] = _width(cells[0][-1])
    cells.insert(1, ["─" * width for width in widths])
    lines = []
    for row in cells:
        padded = []
        for column, text in enumerate(row):
            gap = " " * (widths[column] - _width(text))
            padded.append(text + gap if column < left or (ends_with_text and column == len(row) - 1) else gap + text)
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _width(text: str) -> int:
    """Count the cells that a text takes in a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def key_table(entries: Sequence[Entry], names: Sequence[str], write: Writer = number) -> str:
    """Lay out a row for each entry: its key, and then the figures of these names. `write` spells the estimates."""
    by = list(max(entries, key=lambda entry: len(entry.key)).key)
    spreads = told_apart([getattr(entry, "mean", None) for entry in entries], list(map(_spread, entries)), write)
    rows = (
        [*map(entry.key.get, by), *(figure(entry, name, spread, write) for name in names)]
        for entry, spread in zip(entries, spreads, strict=True)
    )
    return table([*by, *names], rows, left=len(by))


def _spread(entry: Entry) -> float | None:
    """Return the spread of an entry's estimate, which decides how many of its digits are worth showing."""
    intervals = (getattr(entry, name, (None, None)) for name in ("mean_interval", "interval"))
    return next(filter(None, map(spread_of, intervals)), None)


def told_apart(
    values: Sequence[float | None], spreads: Sequence[float | None], write: Writer = number
) -> list[float | None]:
    """Return the spreads, made finer wherever neighbouring values differ and would be written alike.

    >>> values = [1.2341, 1.2347, 5.0]
    >>> list(map(number, values, told_apart(values, [0.02] * 3)))
    ['1.2341', '1.2347', '5.00']
    """
    finer = list(spreads)
    for row, (one, other) in enumerate(pairwise(values)):
        if one is None or other is None:
            continue
        gap, spread = abs(one - other), spreads[row] or _FINEST_GAP * abs(one)
        if gap > _FINEST_GAP * spread and write(one, spreads[row]) == write(other, spreads[row + 1]):
            finer[row], finer[row + 1] = min(finer[row] or gap, gap), gap
    return finer


def figure(entry: Entry, name: str, spread: float | None = None, write: Writer = number) -> str:
    """Write one of an entry's figures, in the way that suits what it is."""
    value = getattr(entry, name)
    if name in _CHANCES:
        return chance(value)
    if name == "expected_loss":
        return _loss(value, spread, write)
    if name in ("lift", "lift_interval"):
        return cell(value, spread_of(entry.lift_interval), signed_percent)
    if name == "log_evidence":
        return log_evidence(value)
    if name == "probability":
        return percent(value, spread)
    if name in _SHARES:
        return percent(value)
    if name == "interval" and hasattr(entry, "mean_interval"):  # It is of the next outcome, and so far wider.
        is_count = all(end is None or end.is_integer() for end in value)
        return f"[{', '.join(map(number, value))}]" if is_count else cell(value)
    if name in _ESTIMATES:
        return cell(value, spread, write)
    if name in ("difference", "difference_interval"):
        return cell(value, spread_of(entry.difference_interval), difference_writer(write))
    return cell(value, write=write if name == "sd" else number)


def _loss(value: float | None, spread: float | None, write: Writer) -> str:
    """Write an expected loss. One that is tiny beside the estimate's own spread is only said to be so."""
    least = 10.0 ** floor(log10(spread) - 1) if spread else 0
    if value is None or value >= least:
        return write(value, None)
    return "<" + re.sub(r"(\.\d*1)0+|\.0+(?!\d)", r"\1", write(least, None))


def signed_percent(share: float | None, spread: float | None = None) -> str:
    """Write a change, such as a lift.

    >>> signed_percent(0.1629), signed_percent(-0.0432)
    ('+16.3%', '-4.3%')
    """
    return ("+" if share and share > 0 else "") + percent(share, spread)


def difference_writer(write: Writer) -> Writer:
    return _points if write is percent else write


def _points(difference: float | None, spread: float | None = None) -> str:
    """Write a difference of two shares in percentage points, so that nobody takes it for a lift.

    >>> _points(0.0172)
    '+1.7 pt'
    """
    return signed_percent(difference, spread).replace("%", " pt")


def log_evidence(value: float | None) -> str:
    return number(value, _LOG_SPREAD)
