"""CSV and TSV."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, POINT, Conventions
from streamlearn.model.names import folded
from streamlearn.model.spec import POSITION
from streamlearn.model.values import convert
from streamlearn.numerics import Ints, Mask
from streamlearn.sources.blocks import NEWLINE, Block, Cut, TextFormat, count
from streamlearn.sources.layout import Layout, column_names, find_layout, not_utf8
from streamlearn.sources.records import NOT_UTF8, Records, Types, kinds_by_folded_name
from streamlearn.sources.spreadsheet import unguarded
from streamlearn.sources.survey import Survey

_TOTALS = [case(word) for word in ("Total", "Totals", "Grand Total", "Grand total") for case in (str, str.upper)]


class Delimited(TextFormat):
    """polars pads short rows and can lose rows after a stray quote, so it sees only rows known to be well formed.

    The first block is the header with what lies above it, unless the survey has the layout already.
    """

    def __init__(self, survey: Survey, separators: str, fields: Types, start: bytes, live: bool) -> None:
        super().__init__(survey)
        self._separators, self._fields, self._start, self._live = separators, fields, start, live
        self._layout, self._names = Layout(separators[0], 0, [], 0), list[str]()
        self._wordy: set[str] = set()  # Number fields that have held words, such as NA, and so are read as text
        if survey.kept["layout"]:
            self._adopt(Layout(**survey.kept["layout"]))

    def _adopt(self, layout: Layout) -> None:
        self._layout, self._names = layout, column_names(layout)
        self.survey.kept["layout"] = asdict(layout)
        kinds = kinds_by_folded_name(self._fields)  # No number or time spans lines, so there a quote must be stray.
        self._may_break = np.array([kinds.get(folded(name), "text") == "text" for name in self._names[: layout.width]])

    def cut(self, data: bytes, final: bool) -> Cut:
        if self._names:
            return Cut(*self._split(data, final)) if b'"' in data else super().cut(data, final)
        start = max(self._start, data, key=len)
        found = find_layout(self.source, start, self._separators, self._fields, final or len(data) > self.limit)
        if (found[1] if found else len(data)) > self.limit:
            raise InputError(f"{self.source} has no header, or {self.too_long}.")
        if found is None or found[1] > len(data):
            return Cut(0)
        self._adopt(found[0])
        return Cut(found[1], np.zeros((0, 3), np.int64))

    def holds_record(self, rest: bytes) -> bool:
        return bool(self._names) and super().holds_record(rest)

    def _split(self, data: bytes, final: bool) -> tuple[int, Ints]:
        from streamlearn.sources.splitter import split_rows

        spans, layout = np.empty((count(data, NEWLINE) + 1, 3), np.int64), self._layout
        values = np.frombuffer(data, np.uint8)
        found, end = split_rows(values, ord(layout.separator), self._may_break, self.limit, final, spans)
        return end, spans[:found]

    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records:
        numbers = self._numbers(block, types, conventions)
        frame = self._read_unquoted(block, numbers, conventions) if block.spans is None else None
        malformed: dict[int, str] = {}
        spans = None
        if frame is None:
            spans = self._split(block.data, final=True)[1] if block.spans is None else block.spans
            malformed = dict(self._faults(block, spans)) if len(spans) else {}  # The header needs no kernel.
            frame = self._read_sound(block, spans, malformed, numbers, conventions)
        malformed = dict(self._misfits(frame, types)) | malformed
        fillers = self._blank(frame) | self._repeats_header(frame, block)
        fillers[list(malformed)] = False
        kept = np.flatnonzero(~fillers)
        if len(kept) < len(frame):
            frame = frame[kept]
            malformed = dict(zip(np.searchsorted(kept, list(malformed)).tolist(), malformed.values(), strict=True))

        def locate(rows: Sequence[int]) -> Iterator[tuple[int, bytes]]:
            return block.locate((block.lines if spans is None else spans)[kept[rows]])

        unnamed = zip(frame, [*self._layout.names, *[""] * frame.width], strict=False)
        frame = frame.drop(column.name for column, name in unnamed if not name and not column.count())
        return Records(frame, malformed, locate, tabular=True)

    def _numbers(self, block: Block, types: Types, conventions: Conventions) -> set[str]:
        """The columns that polars may read as numbers. It takes any point for a decimal one."""
        if conventions.decimal != POINT and b"." in block.data:
            return set()
        kinds = kinds_by_folded_name(types)
        return {name for name in self._names if kinds.get(folded(name)) in ("number", "flag")} - self._wordy

    def _read_unquoted(self, block: Block, numbers: set[str], conventions: Conventions) -> pl.DataFrame | None:
        """All lines at once, if counting proves that each is a row of the right width."""
        separators = block.line_count * (self._layout.width - 1)
        if not separators or count(block.data, ord(self._layout.separator)) != separators:
            return None
        if self.has_long_line(block.data):
            return None
        try:
            frame = self._read(block.data, self._names[: self._layout.width], numbers, conventions)
        except pl.exceptions.PolarsError:
            return None
        # polars refuses a long row, unless by one empty cell. A short row would then make up for it, and end in null.
        if len(frame) != block.line_count or (frame[:, -1].has_nulls() and not self._all_rows_whole(block)):
            return None
        return frame

    def _all_rows_whole(self, block: Block) -> bool:
        marks = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord(self._layout.separator))
        rows = marks.reshape(block.line_count, -1)
        return bool((rows[:, 0] >= block.lines[:, 0]).all() and (rows[:, -1] < block.lines[:, 1]).all())

    def _faults(self, block: Block, spans: Ints) -> Iterator[tuple[int, str]]:
        from streamlearn.sources.splitter import BAD_QUOTE

        width, cells = self._layout.width, spans[:, 2]
        for row in np.flatnonzero((cells != width) & (cells != len(self._layout.names))).tolist():
            stray = cells[row] == BAD_QUOTE
            yield row, "a quote is stray or unclosed" if stray else f"the row has {cells[row]} cells, not {width}"
        if len(spans) and not _is_utf8(block.data):
            for row, (line, text) in enumerate(block.locate(spans)):
                if not _is_utf8(text):
                    if not self._live:  # A file can be fed again with the right encoding; a pipe cannot.
                        raise not_utf8(self.source, line)
                    yield row, NOT_UTF8
        for row in np.flatnonzero(spans[:, 1] - spans[:, 0] > self.limit).tolist():
            yield row, self.too_long

    def _read_sound(
        self, block: Block, spans: Ints, malformed: Collection[int], numbers: set[str], conventions: Conventions
    ) -> pl.DataFrame:
        """A row for each span, which is empty for the malformed ones."""
        sound = np.ones(len(spans), dtype=bool)
        sound[list(malformed)] = False
        if not sound.any():
            return pl.DataFrame(schema=dict.fromkeys(self._names, pl.String)).clear(len(spans))
        from streamlearn.sources.splitter import copy_rows

        rows = np.empty(len(block.data) + len(spans) * (len(self._names) - spans[sound, 2].min() + 3), np.uint8)
        size = copy_rows(
            np.frombuffer(block.data, np.uint8), spans[sound], ord(self._layout.separator), len(self._names), rows
        )
        frame = self._read(rows[:size].tobytes(), self._names, numbers, conventions)
        if len(frame) != sound.sum():
            raise InputError(f"The rows of {self.source} from line {block.first_line:,} on cannot be told apart.")
        return frame[pl.Series(np.cumsum(sound) - 1).scatter(list(malformed), None)] if malformed else frame

    def _read(self, data: bytes, names: list[str], numbers: set[str], conventions: Conventions) -> pl.DataFrame:
        separator = self._layout.separator
        # polars takes some first bytes for the mark of a compressed file or an encoding, so a line goes before them.
        padded = data[:1] in b"\x1f(x\xef"

        def read(numbers: Collection[str]) -> pl.DataFrame:
            return pl.read_csv(
                b"\n" + data if padded else data,
                has_header=False,
                schema={name: pl.Float64 if name in numbers else pl.String for name in names},
                separator=separator,
                skip_lines=int(padded),
                decimal_comma=conventions.decimal == COMMA != separator,
            ).rechunk()

        frame = None
        with suppress(pl.exceptions.ComputeError):
            frame = read(numbers)
        if frame is None:
            frame = read(())
            mark = POINT if conventions.decimal == POINT else COMMA  # One that is not settled yet makes no word.
            texts = (frame[name].str.replace(mark, POINT, literal=True) for name in numbers)
            self._wordy = self._wordy | {t.name for t in texts if t.cast(pl.Float64, strict=False).count() < t.count()}
        if names[0] == POSITION:  # One of our own exports
            frame = frame.with_columns(unguarded(column) for column in frame if column.dtype == pl.String)
        return frame

    def _misfits(self, frame: pl.DataFrame, types: Types) -> Iterator[tuple[int, str]]:
        """Rows of the right width that are still no events."""
        for column in frame.get_columns()[len(self._layout.names) :]:
            for row in (column.str.strip_chars() != "").arg_true():
                yield row, f"the row has {frame.width} cells, not {len(self._layout.names)}"
        first = frame.to_series()
        keys = {folded(name) for name, kind in types.items() if kind == "text"}
        if first.dtype == pl.String and frame.width > 1 and folded(first.name) not in keys:
            for row in first.alias("").is_in(_TOTALS).arg_true():
                yield row, "the row is a total of others"

    def _blank(self, frame: pl.DataFrame) -> Mask:
        """Rows of separators alone. Those without quotes are left out by the splitter already."""
        blank = np.full(len(frame), frame.width > 1)
        for column in sorted(frame, key=lambda column: column.dtype == pl.String):
            if blank.any():
                empty = (
                    column.alias("").str.strip_chars(" \t\r") == "" if column.dtype == pl.String else column.is_null()
                )
                blank &= empty.fill_null(True).to_numpy()
        return blank

    def _repeats_header(self, frame: pl.DataFrame, block: Block) -> Mask:
        """Where another file was appended. A header that reads as a record, such as `y` above y and n, is not one."""
        repeats, names = np.zeros(len(frame), dtype=bool), self._layout.names
        named = [column for column, name in zip(frame, names, strict=False) if name]
        if any(column.dtype != pl.String for column in named):
            return repeats
        spellings = {case(name) for name in names if name for case in (str, str.lower, str.upper, str.title)}
        header = [folded(name) for name in names if name]
        for row in named[-1].alias("").str.strip_chars(" \ufeff").is_in(spellings).arg_true():
            cells = [folded(column[row] or "") for column in named]
            if cells != header and sorted(cells) == sorted(header):
                raise InputError(
                    f"{self.source} has a second header with its columns in another order, at or after line "
                    f"{block.first_line:,}; feed the files that it was joined from."
                )
            repeats[row] = cells == header
        return repeats & (repeats.any() and convert(pl.Series(header), "flag")[1] is not None)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
