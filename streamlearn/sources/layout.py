"""Finds where each table of a CSV file begins, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.frames import distinct_names
from streamlearn.model.names import folded
from streamlearn.model.spec import POSITION
from streamlearn.sources.spreadsheet import unguarded

SEPARATORS = (",", ";", "\t", "|")
# The pattern of a cell, where at least two spaces or at least one stand between the columns
ALIGNED = {"  ": r'"(?:[^"]|"")*"|\S+(?: \S+)*', " ": r'"(?:[^"]|"")*"|\S+'}

_LINES, _BYTES = 100, 2**18  # A header is looked for in the first lines, and after each gap in the first bytes.
_WIDEST_FIXED = 1000
_DECLARED = re.compile(r'"?sep=([ -~\t])"?[,;\t|]*\s*', re.IGNORECASE)  # Excel's first line
_COMMENT = re.compile(r'\ufeff?"?#(?:[-=#\s,;|]|$)')
_RULE = re.compile(r"[+\s]*[-=]{2}[-=+\s]*")  # A line of dashes under a header
_QUOTED_CLOSELY = re.compile(r'^"[^"]*" "[^"]*"( |\s*$)')  # R's header: one space stands between all its cells.
_VALUE = re.compile(r"[\W_]*\d[\W\dTZEe]*|(?i:n/?a|nan|null|true|false|yes|no|--?)")


@dataclass(frozen=True)
class TableLayout:
    """How one table is written."""

    separator: str
    header_line: int
    names: list[str]  # An unnamed column has an empty one.
    width: int  # The cells of a row. The header may have more or fewer, if those are empty.
    extents: list[list[int]] = field(default_factory=list, repr=False)  # Where aligned columns begin and end
    is_read: bool = field(default=True, repr=False)
    title_lines: int = field(default=0, repr=False)  # The lines above a later table's header that belong to it

    @property
    def first_line(self) -> int:
        return self.header_line - self.title_lines

    @property
    def first_row_line(self) -> int:
        return self.header_line + 1 + sum(name.count("\n") for name in self.names)

    @property
    def description(self) -> str:
        """Name the table for a message."""
        names = ", ".join(repr(name) for name in self.names if name)
        return f"the table of {names if len(names) <= 80 else names[:77] + '...'} at line {self.header_line:,}"

    def column_names(self) -> list[str]:
        """Return a name for each cell that a row may have.

        >>> TableLayout(",", 1, ["", "x"], 3).column_names()
        ['column_1', 'x', 'column_3']
        """
        names = self.names + [""] * (self.width - len(self.names))
        return distinct_names([name or f"column_{place}" for place, name in enumerate(names, start=1)])


class TableHeader(NamedTuple):
    """The layout of the table to read first, the bytes up to its header's end, and the tables above it."""

    layout: TableLayout
    end: int
    above: list[TableLayout]


class _Candidate(NamedTuple):
    """A row that could be the header. The greatest candidate is the header."""

    fields: int  # How many of the models' fields it names
    is_table: bool
    fits: bool  # Whether the rows below have as many cells
    earliness: int  # The negative of its line's place
    filled: int  # How many of its cells are not empty
    preference: int  # That of its separator
    lines: int  # How many lines there are up to its end
    separator: str
    cells: list[str]
    width: int
    extents: Sequence[list[int]] = ()  # Those of columns that only their places tell apart


def find_header(
    source: str, data: bytes, separators: Sequence[str], fields: Collection[str], final: bool
) -> TableHeader | None:
    """Find the header that names most of the fields, or return None if that takes more of the source than `data`.

    >>> find_header("a.csv", b"Sales, by day\\n\\nday;Sum\\n1;2,5\\n", SEPARATORS, ["sum"], final=True)
    TableHeader(layout=TableLayout(separator=';', header_line=3, names=['day', 'Sum'], width=2), end=23, above=[])
    """
    *ended, rest = data.split(b"\n", max(3, data.count(b"\n", 0, _BYTES) + 1))
    raw = [line + b"\n" for line in ended]
    if final and rest and b"\n" not in rest:
        raw.append(rest)
    ends = list(accumulate(map(len, raw)))
    lines = [line.decode(errors="replace") for line in raw]
    complete = final or len(lines) >= _LINES or len(data) > _BYTES
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        lines[0] = "\n"
        separators = [declared[1]] if len(separators) > len(ALIGNED) else separators
    wanted = wanted_names(fields)
    present = [mark for mark in separators if any(mark in line for line in lines[:_LINES])]
    tried = [*present, *[mark for mark in separators if mark not in present][:1]]
    best = _best_candidate(lines, tried, separators, wanted)
    has_rows = best is not None and any(line.strip() for line in lines[best.lines :])
    if not complete and not (best and (best.fields or not wanted) and has_rows):
        return None
    first = next((place for place, line in enumerate(lines) if line.strip()), None)
    if first is None and final and len(lines) < _LINES:
        return None
    if best is None or not (best.fields or any(read_row(lines[first:], mark)[0] for mark in present or tried)):
        count = min(len(lines), _LINES)
        raise InputError(f"{source} has no valid CSV header in its first {count} lines; a quote may be stray.")
    place = -best.earliness
    if "\ufffd" in "".join(best.cells) and "\ufffd".encode() not in data[: ends[best.lines - 1]]:
        raise not_utf8(source, place + 1)
    names = [cell.strip() for cell in best.cells]
    if names[0] == POSITION:
        names = unguarded(pl.Series(names)).to_list()
    extents = list(best.extents)
    if best.separator in ALIGNED and not extents:
        extents = _extents(lines[place : place + _LINES], best.separator, best.width)
    layout = TableLayout(best.separator, place + 1, names, best.width, extents)
    return TableHeader(layout, ends[best.lines - 1], list(_tables(lines[:place], best.separator)))


def wanted_names(fields: Collection[str]) -> set[str]:
    """Return the folded names of the columns that could hold these fields."""
    return {folded(name) for whole in fields for name in (whole, whole.partition(".")[0])}


def not_utf8(source: str, line: int) -> InputError:
    return InputError(f"Line {line:,} of {source} is not UTF-8; name its encoding, as in --encoding latin-1.")


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_gap(line: str) -> bool:
    """Tell whether a line is blank or a comment, as the lines between two tables are."""
    return not line.strip(' \t\r\n,;|"\ufeff') or is_comment(line)


def are_names(cells: Sequence[str]) -> bool:
    """Tell whether a row has several cells, none of which looks like a number, a time or a missing value.

    >>> are_names(["Nth day", "30 days"]), are_names(["Mobile", "1,200"])
    (True, False)
    """
    return filled(cells) > 1 and not any(_VALUE.fullmatch(cell.strip()) for cell in cells)


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def read_row(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """Return the cells of the first row, if it is valid, and how many lines it takes."""
    if separator in ALIGNED:
        cells = re.findall(ALIGNED[separator], lines[0]) if lines and not _RULE.fullmatch(lines[0]) else []
        return [cell.strip('"') for cell in cells], 1
    padding = re.compile(f'" +(?={re.escape(separator)}|\\s*$)')
    trimmed = (padding.sub('"', line) for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return next(reader, []), reader.line_num
    return [], 1


def aligned_cells(line: str, layout: TableLayout) -> list[str]:
    """Split an aligned line by where its words stand, which finds empty cells and cells that hold spaces.

    >>> aligned_cells("New York      7", TableLayout(" ", 1, ["city", "x", "y"], 3, [[0, 8], [9, 11], [13, 15]]))
    ['New York', '', '7']
    """
    if _RULE.fullmatch(line):
        return []
    cells: list[list[str]] = [[] for _ in layout.extents]
    for word in re.finditer(ALIGNED[" "], line):
        places = [n for n, (start, end) in enumerate(layout.extents) if word.start() < end and start < word.end()]
        if len(places) != 1:
            return re.findall(ALIGNED[layout.separator], line)
        cells[places[0]].append(word[0])
    return [" ".join(words) for words in cells]


def _extents(lines: Sequence[str], separator: str, width: int) -> list[list[int]]:
    """Return where each aligned column begins and ends, or nothing if the columns overlap."""
    rows = [[cell.span() for cell in re.finditer(ALIGNED[separator], line)] for line in lines]
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    extents = [[min(start for start, _ in spans), max(end for _, end in spans)] for spans in columns]
    return extents if all(left[1] < right[0] for left, right in pairwise(extents)) else []


def _best_candidate(
    lines: list[str], tried: Sequence[str], separators: Sequence[str], wanted: set[str]
) -> _Candidate | None:
    found = [row for mark in tried for row in _candidates(lines, 0, mark, wanted, -separators.index(mark))]
    best = max(found, default=None)
    if best and best.fields == len(wanted):
        return best
    for mark in tried:  # A later table may begin at any line.
        for table in _tables(lines, mark):
            if len(wanted.intersection(map(folded, table.names))) > (best.fields if best else 0):
                best = max(_candidates(lines, table.header_line - 1, mark, wanted, 0), default=best)
    if len(separators) > len(ALIGNED):  # Spaces separate cells only where no mark does.
        marked = {row.earliness for row in found if row.is_table}
        spaced = [row for mark in ALIGNED for row in _candidates(lines, 0, mark, wanted, 2 * len(mark))]
        spaced += _fixed_candidates(lines[:_LINES], wanted)
        known = best.fields if best else 0
        if any(_QUOTED_CLOSELY.search(line) for line in lines[:_LINES]):
            spaced = [row for row in spaced if row.separator == " " or row.extents]
        spaced = [row for row in spaced if row.fields > known and row.is_table and row.earliness not in marked]
        best = max(spaced, key=lambda row: (row.fields, row.earliness, row.preference), default=best)
    return best


def _fixed_candidates(lines: list[str], wanted: set[str]) -> Iterator[_Candidate]:
    """Yield the headers of columns that keep their places, where counting the words of each line would mislead."""
    for place, header in enumerate(lines):
        if not any(name in folded(header) for name in wanted):
            continue
        rows = [line.rstrip() for line in lines[place + 1 :] if line.strip() and not _RULE.fullmatch(line)]
        if len({len(row.split()) for row in rows}) < 2 or max(map(len, rows)) > _WIDEST_FIXED:
            continue
        taken = "".join("x" if "".join(column).strip() else " " for column in zip_longest(header, *rows, fillvalue=""))
        extents: list[list[int]] = []
        for run in re.finditer("x+", taken):
            if extents and _is_one_column(header, rows, slice(*extents[-1]), slice(*run.span())):
                extents[-1][1] = run.end()
            else:
                extents.append(list(run.span()))
        cells = [header[start:end].strip() for start, end in extents]
        fields = len(wanted.intersection(map(folded, cells)))
        yield _Candidate(
            fields, len(cells) > 1, True, -place, filled(cells), 3, place + 1, "  ", cells, len(cells), extents
        )


def _is_one_column(header: str, rows: list[str], left: slice, right: slice) -> bool:
    """Tell whether the blank between two runs of text lies inside a name or a cell. Row names have no name."""
    if right.start > left.stop + 1:
        return False
    on_left, on_right = ([bool(row[side].strip()) for row in rows] for side in (left, right))
    are_row_names = left.start == 0 and all(on_left)
    is_unnamed = not header[right].strip() or not (header[left].strip() or are_row_names)
    return is_unnamed or not any(on_left) or not any(on_right)


def _tables(lines: Sequence[str], separator: str) -> Iterator[TableLayout]:
    """Yield the tables that begin the lines or follow a gap, and have names above a row of values."""
    after_gap = True
    for place, line in enumerate(lines[:-1]):
        if is_gap(line):
            after_gap = True
        elif after_gap and not is_gap(lines[place + 1]):
            names, below = read_row([line], separator)[0], read_row([lines[place + 1]], separator)[0]
            if are_names(names) and len(below) == len(names) and filled(below) > 1 and not are_names(below):
                yield TableLayout(separator, place + 1, [name.strip() for name in names], len(names))
            after_gap = filled(names) < 2  # A title may stand above the header.
        else:
            after_gap = False


def _candidates(
    lines: list[str], first: int, separator: str, wanted: set[str], preference: int
) -> Iterator[_Candidate]:
    """Yield only the rows that stand out from those above them, so that no record passes for a title."""
    lines = lines[first : first + _LINES]
    rows = [read_row(lines[place:], separator) for place in range(len(lines))]
    headers = [table.header_line - 1 for table in _tables(lines, separator)]
    widest, after_gap = 0, False
    for place, (cells, count) in enumerate(rows):
        size, commented = filled(cells), lines[place].startswith("#")
        if commented and cells and folded(cells[0].lstrip("#")) in wanted:  # As numpy writes a header
            cells = [cells[0].lstrip("#"), *cells[1:]]
        elif commented and separator in ALIGNED and cells[0] == "#":
            cells = cells[1:]
        fields = len(wanted.intersection(map(folded, cells)))
        if size and (size > widest or fields > 1 or (fields and (after_gap or place in headers))):
            stop = min((header for header in headers if header > place and fields), default=len(lines))
            places = [n for n in range(place + count, stop) if filled(rows[n][0]) and not is_comment(lines[n])]
            below = [rows[n][0] for n in places]
            if _has_row_names(cells, below, [lines[n] for n in places], separator):
                cells = ["", *cells]
            widths = Counter(len(row) for row in below if len(row) == len(cells) or _pads(row, cells))
            width = max(widths, key=lambda width: (widths[width], width == len(cells)), default=len(cells))
            fits = 2 * widths[width] >= len(below)
            is_table = fits and size > 1 and not (commented and not fields)
            start = first + place
            yield _Candidate(fields, is_table, fits, -start, size, preference, start + count, separator, cells, width)
        if not commented:
            widest = max(widest, size)
        after_gap = not size


def _has_row_names(header: list[str], rows: list[list[str]], lines: list[str], separator: str) -> bool:
    """Tell whether each row begins with a name of its own that the header has no cell for, as R writes tables."""
    longer = [row for row in rows if len(row) == len(header) + 1]
    last_name = max((place for place, name in enumerate(header) if name.strip()), default=0)
    if not longer or len(longer) < 0.9 * len(rows) or not any(row[last_name + 1].strip() for row in longer):
        return False
    if not are_names([*header, "name"]) or len({row[0] for row in longer}) < len(longer):
        return False
    if all(line.lstrip().startswith('"') for line in lines):
        return True
    # An unquoted decimal comma also gives each row one more cell.
    split_numbers = sum(bool(re.search(r"(^|,)-?\d+,\d+(,|\s*$)", line)) and "." not in line for line in lines)
    if len(longer) < 2 or (separator == "," and split_numbers >= len(longer)):
        return False
    return all(row[0].strip().isdigit() or not _VALUE.fullmatch(row[0].strip()) for row in longer)


def _pads(row: list[str], header: list[str]) -> bool:
    """Tell whether the widths of a row and its header differ by empty cells alone."""
    return not filled(row[len(header) :] + header[len(row) :])
