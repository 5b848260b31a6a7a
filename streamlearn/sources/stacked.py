"""Follows the tables that stand one below another in a CSV file, as in the reports of Google Analytics."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamlearn.errors import LimitError
from streamlearn.model.conventions import EITHER, Doubt
from streamlearn.model.names import folded
from streamlearn.model.numerals import read_quantity
from streamlearn.numerics import Ints
from streamlearn.sources.blocks import line_spans
from streamlearn.sources.layout import TableLayout, are_names, filled, is_comment, is_gap, read_row, wanted_names
from streamlearn.sources.records import Types
from streamlearn.sources.totals import is_label

OTHER_TABLE = "the row is part of"

_HEADER_LINES = 5  # A header may take several lines, if its names hold line breaks.
# People and spreadsheets write these in place of a number.
_NO_NUMBER = re.compile(r"#[A-Z/0!?]+|(?i:none|unknown|missing|pending|tb[acd]|undefined|invalid|cancell?ed|n\.a\.)")
_MOST_TABLES = 500  # They are all stored with the file's cursor.


class TableStack:
    """The tables of a source that have been met so far, in the order of their lines.

    A later table is read if it has the columns of one that was read, or if it brings a field that the models have not
    had yet and repeats no number that they have had. A report breaks the same numbers down in several ways.
    """

    def __init__(self, source: str, tables: Sequence[TableLayout], fields: Types, missing: Sequence[str]) -> None:
        self.tables = list(tables)
        self._source, self._missing = source, set(missing)
        self._wanted = wanted_names(fields)
        self._numbers = wanted_names([name for name, kind in fields.items() if kind in ("number", "flag")])
        self._after_gap = (0, False)  # A line that follows a gap, and whether that gap held a comment

    def table_at(self, line: int) -> TableLayout:
        place = bisect_right(self.tables, line, key=lambda table: table.first_line)
        return self.tables[max(place - 1, 0)]

    def table_end(self, data: bytes, first_line: int, rows: Ints | None, final: bool) -> int:
        """Return how many bytes of these whole lines are sure to precede the next header, and note that header.

        `rows` holds the spans of the rows, if some of them may take several lines.
        """
        lines = line_spans(data)
        if following := [table.first_line - first_line for table in self.tables if table.first_line > first_line]:
            return int(lines[following[0], 0]) if following[0] < len(lines) else len(data)

        def text(place: int) -> str:
            return data[lines[place, 0] : lines[place, 1]].decode(errors="replace").lstrip("\ufeff")

        table, place = self.tables[-1], -1
        for start in self._possible_gaps(data, lines, first_line, rows):
            if start <= place:
                continue
            after_gap = first_line + start == self._after_gap[0]
            is_appended = data.startswith(codecs.BOM_UTF8, lines[start, 0])
            if table.is_read and not (after_gap or is_appended or is_gap(text(start))):
                continue
            commented = after_gap and self._after_gap[1]
            place, title, cells, height = start, None, list[str](), 1
            while place < len(lines):  # Find the first row of several cells.
                if is_gap(line := text(place)):
                    after_gap, commented = True, commented or is_comment(line)
                else:
                    ahead = (text(n) + "\n" for n in range(place, min(place + _HEADER_LINES, len(lines))))
                    cells, height = read_row(list(ahead) if line.count('"') % 2 else [line], table.separator)
                    cells = [cell.strip() for cell in cells]
                    if not (after_gap and table.width > 1 and filled(cells) == 1 and are_names([*cells, "name"])):
                        break
                    title = place if title is None else title
                place += 1
            first = place if title is None else title
            header = TableLayout(table.separator, first_line + place, cells, len(cells), title_lines=place - first)
            has_names = are_names([*cells, "name"] if table.width == 1 else cells)
            is_other = place < len(lines) and has_names and _in_order(header) != _in_order(table)
            is_unclosed = not cells and place + _HEADER_LINES > len(lines)
            needs_more = place == len(lines) or is_unclosed or (is_other and place + height == len(lines))
            if after_gap and needs_more and not final:
                self._after_gap = (first_line + first, commented)  # The lines that are yet to come will tell.
                return int(lines[first, 0]) if first < len(lines) else len(data)
            if is_other:
                below = text(place + height) if place + height < len(lines) else ""
                if self._is_known(header) or (after_gap and self._is_header(header, below, commented)):
                    self._add(header)
                    return int(lines[first, 0])
        return len(data)

    def _possible_gaps(self, data: bytes, lines: Ints, first_line: int, rows: Ints | None) -> Iterator[int]:
        """Yield the places of the lines from which to look for a header. Few bytes of a line rule out most."""
        table, values = self.tables[-1], np.frombuffer(data, np.uint8)
        if self._after_gap[0] == first_line and len(lines):
            yield 0
        filler = list(f" {table.separator}".encode())
        first = values[lines[:, 0]]
        places = np.flatnonzero(np.isin(first, [*b"\n\r#\xef", *filler]) | (not table.is_read))
        if table.is_read:
            ends = lines[places, 1]
            last = values[ends - 1 - (values[ends - 1] == ord("\r"))]
            places = places[~np.isin(first[places], filler) | np.isin(last, filler)]
        if rows is not None and len(rows):
            before = rows[np.maximum(np.searchsorted(rows[:, 0], lines[places, 0]) - 1, 0)]
            in_quotes = (before[:, 0] < lines[places, 0]) & (lines[places, 0] <= before[:, 1])
            places = places[~in_quotes]
        yield from places.tolist()

    def _is_header(self, header: TableLayout, below: str, commented: bool) -> bool:
        """Tell a header from a faulty record that happens to follow a gap."""
        table = self.tables[-1]
        shares_names = bool(_columns(header) & (self._wanted | _columns(table)))
        numbers = [cell for cell, name in zip(header.names, table.names, strict=False) if folded(name) in self._numbers]
        has_words = any(map(self._is_word, numbers))
        is_no_record = not table.is_read or header.width != table.width or has_words
        if not (is_no_record or (shares_names and commented)):
            return False
        if not shares_names and any(map(is_label, header.names)):
            return False
        if is_gap(below):
            return shares_names or commented
        return len(read_row([below], table.separator)[0]) == header.width

    def _is_word(self, cell: str) -> bool:
        """Tell whether a cell in a column of numbers is likelier a name than a value. One letter may be a flag."""
        if folded(cell) in self._wanted:
            return True
        if len(cell) < 2 or cell in self._missing or _NO_NUMBER.fullmatch(cell):
            return False
        try:
            read_quantity(cell, EITHER)
        except ValueError as error:
            return not isinstance(error, Doubt)
        return False

    def _is_known(self, header: TableLayout) -> bool:
        return any(_columns(header) == _columns(table) for table in self.tables)

    def _add(self, header: TableLayout) -> None:
        if len(self.tables) >= _MOST_TABLES:
            raise LimitError(f"{self._source} holds more than {_MOST_TABLES} tables; feed each from a file of its own.")
        read = [_columns(table) for table in self.tables if table.is_read]
        fields, had = _columns(header) & self._wanted, set[str]().union(*read)
        is_read = _columns(header) in read or (bool(fields - had) and not fields & had & self._numbers)
        self.tables.append(replace(header, is_read=is_read))


def _columns(table: TableLayout) -> set[str]:
    return set(_in_order(table))


def _in_order(table: TableLayout) -> list[str]:
    return [folded(name) for name in table.names if name]
