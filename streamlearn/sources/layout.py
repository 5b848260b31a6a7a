"""Where the table of a CSV file begins, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.frames import distinct_names
from streamlearn.model.names import folded
from streamlearn.model.spec import POSITION
from streamlearn.sources.spreadsheet import unguarded

SEPARATORS = ",;\t|"

_LINES, _BYTES = 100, 2**17  # The header is looked for in so many lines, or in fewer if they are long.
_DECLARED = re.compile(r'"?sep=([ -~\t])"?[,;\t|]*\s*', re.IGNORECASE)  # Excel's first line


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int
    names: list[str]  # Empty for an unnamed column
    width: int  # The cells of a row; the header may have more or fewer, if those are empty.


class _Candidate(NamedTuple):
    """A row that could be the header. The greatest is."""

    fields: int  # How many of the models' fields it names
    is_table: bool
    fits: bool  # Whether the rows below have as many cells
    earliness: int
    filled: int
    preference: int
    lines: int
    separator: str
    cells: list[str]
    width: int


def find_layout(
    source: str, data: bytes, separators: str, fields: Collection[str], final: bool
) -> tuple[Layout, int] | None:
    """The layout and the bytes up to the header's end, or None if that takes more of the source than `data`.

    >>> find_layout("a.csv", b"Sales, by day\\n\\nday;Sum\\n1;2,5\\n", SEPARATORS, ["sum"], final=True)
    (Layout(separator=';', header_line=3, names=['day', 'Sum'], width=2), 23)
    """
    *ended, rest = data.split(b"\n", _LINES)
    raw = [line + b"\n" for line in ended] + [rest] * bool(final and rest and len(ended) < _LINES)
    ends = list(accumulate(map(len, raw)))
    lines = [line.decode(errors="replace") for line in raw[: max(3, sum(end <= _BYTES for end in ends))]]
    complete = final or len(raw) >= _LINES or len(lines) < len(raw)
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        lines[0], separators = "\n", declared[1] if len(separators) > 1 else separators
    wanted = {folded(name) for field in fields for name in (field, field.partition(".")[0])}
    present = [mark for mark in separators if any(mark in line for line in lines)]
    tried = [*present, *[mark for mark in separators if mark not in present][:1]]
    found = [row for mark in tried for row in _candidates(lines, mark, wanted, -separators.index(mark))]
    best = max(found, default=None)
    if not complete and not (best and (best.fields or not wanted) and "".join(lines[best.lines :]).strip()):
        return None
    first = next((place for place, line in enumerate(lines) if line.strip()), None)
    if first is None and final and len(lines) == len(raw) < _LINES:
        return None
    if best is None or not (best.fields or any(_row(lines[first:], mark)[0] for mark in present or tried)):
        raise InputError(f"{source} has no valid CSV header in its first {len(lines)} lines; a quote may be stray.")
    if "\ufffd" in "".join(best.cells) and "\ufffd".encode() not in data[: ends[best.lines - 1]]:
        raise not_utf8(source, 1 - best.earliness)
    names = [cell.strip() for cell in best.cells]
    names = unguarded(pl.Series(names)).to_list() if names[0] == POSITION else names
    return Layout(best.separator, 1 - best.earliness, names, best.width), ends[best.lines - 1]


def column_names(layout: Layout) -> list[str]:
    """One for each cell that a row may have.

    >>> column_names(Layout(",", 1, ["", "x"], 3))
    ['column_1', 'x', 'column_3']
    """
    names = layout.names + [""] * (layout.width - len(layout.names))
    return distinct_names([name or f"column_{place}" for place, name in enumerate(names, start=1)])


def not_utf8(source: str, line: int) -> InputError:
    return InputError(f"Line {line:,} of {source} is not UTF-8; name its encoding, as in --encoding latin-1.")


def _candidates(lines: list[str], separator: str, wanted: set[str], preference: int) -> Iterator[_Candidate]:
    """Only a row that stands out from those above it can be the header, so that no record passes for a title."""
    rows = [_row(lines[place:], separator) for place in range(len(lines))]
    widest, after_gap = 0, False
    for place, (cells, count) in enumerate(rows):
        filled, commented = _filled(cells), lines[place].startswith("#")
        if commented and cells and folded(cells[0].lstrip("#")) in wanted:  # As numpy writes a header
            cells = [cells[0].lstrip("#"), *cells[1:]]
        fields = len(wanted.intersection(map(folded, cells)))
        if filled and (filled > widest or fields > 1 or (fields and after_gap)):
            below = [row for row, _ in rows[place + count :] if _filled(row)]
            widths = Counter(len(row) for row in below if len(row) == len(cells) or _pads(row, cells))
            width = max(widths, key=lambda width: (widths[width], width == len(cells)), default=len(cells))
            fits = 2 * widths[width] >= len(below)
            is_table = fits and filled > 1 and not (commented and not fields)
            yield _Candidate(fields, is_table, fits, -place, filled, preference, place + count, separator, cells, width)
        widest, after_gap = max(widest, 0 if commented else filled), not filled


def _row(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first row, if it is valid, and how many lines it takes."""
    padding = re.compile(f'" +(?={re.escape(separator)}|\\s*$)')
    trimmed = (padding.sub('"', line) for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return next(reader, []), reader.line_num
    return [], 1


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _pads(row: list[str], header: list[str]) -> bool:
    """Whether their widths differ by empty cells alone."""
    return not _filled(row[len(header) :] + header[len(row) :])
