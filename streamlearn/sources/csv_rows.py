"""Finds the rows of CSV text, and writes the well-formed ones again as plain CSV for polars.

polars pads short rows, and can lose rows after a stray quote, so it may see only rows that are known to be sound.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.numerics import Ints, Mask
from streamlearn.sources.blocks import Cut, line_spans
from streamlearn.sources.layout import ALIGNED, TableLayout, aligned_cells

BAD_QUOTE = -1  # This stands for the number of cells in a row with a stray or unclosed quote.


class _Row(NamedTuple):
    """A row's cells as plain CSV writes them, their number or BAD_QUOTE, and the number of lines that it takes."""

    cells: list[str]
    width: int
    lines: int


class RowSplitter:
    """A splitter finds the rows of one table. A faulty row ends with its first line, so that it costs no other row.

    `kinds` has the type in which the models read each column, or None. A quote in the middle of an unread cell is
    text. No number or time spans lines, so there an unclosed quote is stray.
    """

    def __init__(self, layout: TableLayout, kinds: Sequence[str | None], limit: int) -> None:
        self._layout, self._kinds, self._limit = layout, kinds, limit
        self._is_aligned = layout.separator in ALIGNED
        self.separator = "\t" if self._is_aligned else layout.separator  # That of the plain CSV
        mark = f"\\x{ord(self.separator):02x}"
        plain = f'(?:"(?:[^"\n]|"")*"|[^"{mark}\n]*)'
        self._plain_row = f"{plain}(?:{mark}{plain}){{{layout.width - 1}}}\r?"
        inside = '"[^"]*+(?:""[^"]*+)*+'
        self._cell = re.compile(f'(?: *({inside}")[ \r]*|([^{mark}\n]*))({mark}|\n|\\Z)')
        self._unclosed = re.compile(f' *{inside}(?:"[ \r]*)?\\Z')

    def split(self, data: bytes, final: bool) -> Cut:
        """Return the whole rows that `data` begins with. Each span has a third entry, the number of the row's cells."""
        data = data if final else data[: data.rfind(b"\n") + 1]
        spans, text = line_spans(data), data.decode(errors="replace")
        if self._is_all_plain(text):
            return Cut(len(data), np.column_stack([spans, np.full(len(spans), self._layout.width)]), data)
        lines = pl.Series([text]).str.split("\n").explode().head(len(spans))
        if self._is_aligned or "\ufeff" in text:
            lines = lines.str.strip_prefix("\ufeff")  # A file that was appended may begin with a byte order mark.
            lines = self._tabbed(lines) if self._is_aligned else lines
            text = "".join(lines + "\n")
        is_row = (lines.str.strip_chars(f"{self.separator} \t\r") != "").to_numpy(writable=True)
        is_plain = lines.str.contains(f"^{self._plain_row}$", strict=False).fill_null(False).to_numpy()
        widths = np.full(len(lines), self._layout.width)
        starts = np.append(0, np.cumsum(lines.str.len_chars().to_numpy() + 1, dtype=np.int64))
        rewritten, end = dict[int, str](), len(data)
        for line in np.flatnonzero(is_row & ~is_plain).tolist():
            if not is_row[line]:
                continue
            row = self._row(text, int(starts[line]), int(starts[line + 1]), final)
            if row is None:
                is_row[line:], end = False, int(spans[line, 0])
                break
            is_row[line + 1 : line + row.lines] = False
            widths[line], spans[line, 1] = row.width, spans[line + row.lines - 1, 1]
            rewritten[line] = self.separator.join(row.cells + [""] * (len(self._kinds) - len(row.cells)))
        if len(self._kinds) > self._layout.width:
            lines = lines.str.strip_suffix("\r") + self.separator * (len(self._kinds) - self._layout.width)
        if rewritten:
            lines = lines.scatter(list(rewritten), list(rewritten.values()))
        sound = lines.filter(is_row & self.is_sound(widths)) + "\n"
        return Cut(end, np.column_stack([spans, widths])[is_row], sound.str.join().cast(pl.Binary).item())

    def is_sound(self, widths: Ints) -> Mask:
        """Tell which of these numbers of cells a row may have."""
        return np.isin(widths, [self._layout.width, len(self._layout.names)])

    def _is_all_plain(self, text: str) -> bool:
        """Tell whether polars can read all the lines as they are, each as one row."""
        if self._is_aligned or not 1 < self._layout.width == len(self._kinds) or "\ufeff" in text or "\ufffd" in text:
            return False
        return bool(pl.Series([text]).str.contains(f"^(?:{self._plain_row}\n)*$", strict=False).item())

    def _tabbed(self, lines: pl.Series) -> pl.Series:
        """Return lines that are aligned by spaces with tabs between their cells."""
        cells = lines.str.extract_all(ALIGNED[self._layout.separator])
        tabbed = cells.list.join("\t")
        odd = ((cells.list.len() != self._layout.width) | lines.str.contains("^[-=+ \r]*$")).arg_true()
        if len(odd):
            tabbed = tabbed.scatter(odd, ["\t".join(aligned_cells(line, self._layout)) for line in lines[odd]])
        return tabbed

    def _row(self, text: str, start: int, next_line: int, final: bool) -> _Row | None:
        """Read the row at `start`, or return None if it takes more text to tell where the row ends."""
        stop = min(len(text), max(next_line, start + self._limit))
        can_grow = not final and stop == len(text)
        row = self._cells(text, start, stop, can_grow)
        if row is None or row.lines == 1 or row.width == self._layout.width:
            return row
        alone = self._cells(text, start, min(next_line, len(text)), can_grow=False)
        assert alone is not None
        return alone if alone.width == self._layout.width else _Row([], BAD_QUOTE, 1)

    def _cells(self, text: str, start: int, stop: int, can_grow: bool) -> _Row | None:
        cells, lines, is_stray = list[str](), 1, False
        for match in self._cell.finditer(text, start, stop):
            quoted, bare, end = match.groups()
            kind = self._kinds[len(cells)] if len(cells) < len(self._kinds) else "number"
            may_break = kind in (None, "text") and not self._is_aligned
            if quoted is not None:
                lines += quoted.count("\n")
                is_stray = is_stray or ("\n" in quoted and not may_break)
                cells.append(quoted)
            else:
                bare = bare if end == self.separator else bare.removesuffix("\r")
                if '"' in bare:
                    if can_grow and may_break and not is_stray and self._unclosed.match(text, match.start(), stop):
                        return None
                    is_stray = is_stray or kind is not None or lines > 1
                    bare = '"' + bare.replace('"', '""') + '"'
                cells.append(bare)
            if end != self.separator:
                if not end and lines > 1 and not is_stray and can_grow:
                    return None
                is_stray = is_stray or (not end and stop < len(text))
                break
        return _Row(cells, BAD_QUOTE if is_stray else len(cells), lines)
