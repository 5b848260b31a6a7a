"""Reads CSV, TSV and columns that are aligned by spaces."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, POINT, Conventions
from streamlearn.model.names import folded
from streamlearn.model.spec import POSITION
from streamlearn.model.values import convert
from streamlearn.numerics import Ints, Mask
from streamlearn.readable import counted
from streamlearn.sources.blocks import NEWLINE, Block, Cut, TextFormat, count, has_long_line, line_spans, too_long
from streamlearn.sources.csv_rows import BAD_QUOTE, RowSplitter
from streamlearn.sources.layout import ALIGNED, TableLayout, are_names, find_header, is_comment, not_utf8
from streamlearn.sources.records import NOT_UTF8, Records, Types, kinds_by_folded_name
from streamlearn.sources.sniffer import WINDOW_BYTES, Sniffer
from streamlearn.sources.spreadsheet import unguarded
from streamlearn.sources.stacked import OTHER_TABLE, TableStack
from streamlearn.sources.totals import MAYBE_TOTAL, Totals, find_totals, leading_totals, may_hold_labels

_NO_ROWS = np.zeros((0, 3), np.int64)


class Delimited(TextFormat):
    """This format cuts text into blocks that each lie in one table.

    A header, with what lies above it, is a block without rows. The sniffer keeps the first table's layout, and in it
    the tables `above` and `below` that one.
    """

    def __init__(self, sniffer: Sniffer, separators: Sequence[str], fields: Types, start: bytes, live: bool) -> None:
        super().__init__(sniffer)
        self._separators, self._fields, self._start, self._live = separators, fields, start, live
        kept = dict(sniffer.kept["layout"] or {})
        self._above: list[str] = kept.pop("above", [])
        below = kept.pop("below", [])
        self._stack = self._stack_of([TableLayout(**table) for table in (kept, *below) if table])
        self._parsers: dict[int, _TableParser] = {}  # By the line of the header
        self._small_totals: dict[int, Totals] = {}  # By the line of the header

    def _stack_of(self, tables: Sequence[TableLayout]) -> TableStack:
        return TableStack(self.source, tables, self._fields, self.sniffer.kept["missing"] or ())

    def cut(self, data: bytes, first_line: int, final: bool) -> Cut:
        if not self._stack.tables:
            return self._cut_first_header(data, final)
        table = self._stack.table_at(first_line)
        if first_line < table.first_row_line:
            lines = line_spans(data if final else data[: data.rfind(b"\n") + 1])[: table.first_row_line - first_line]
            return Cut(min(int(lines[-1, 1]) + 1, len(data)) if len(lines) else 0, _NO_ROWS)
        splitter = self._parser(table).splitter
        cut = splitter.split(data, final) if b'"' in data else super().cut(data, first_line, final)
        if self.sniffer.rules < 2:
            return cut
        known = len(self._stack.tables)
        end = self._stack.table_end(data[: cut.end], first_line, cut.spans, final)
        if len(self._stack.tables) > known:
            self._keep_layout()
            if not end:
                return self.cut(data, first_line, final)
        return cut if end == cut.end else Cut(end)

    def _cut_first_header(self, data: bytes, final: bool) -> Cut:
        start = max(self._start, data, key=len)
        found = find_header(self.source, start, self._separators, self._fields, final or len(data) > self.limit)
        if (found.end if found else len(data)) > self.limit:
            raise InputError(f"{self.source} has no header, or {too_long(self.limit)}.")
        if found is None or found.end > len(data):
            return Cut(0)
        self._stack.tables.append(found.layout)
        self._above = [table.description for table in found.above[:10]]
        self._keep_layout()
        return Cut(found.end, _NO_ROWS)

    def _keep_layout(self) -> None:
        first, *below = map(asdict, self._stack.tables)
        self.sniffer.kept["layout"] = first | {"above": self._above, "below": below}

    def _parser(self, table: TableLayout) -> "_TableParser":
        if table.header_line not in self._parsers:
            self._parsers[table.header_line] = _TableParser(self.sniffer, table, self._fields, self.limit, self._live)
        return self._parsers[table.header_line]

    def holds_record(self, rest: bytes) -> bool:
        return bool(self._stack.tables) and super().holds_record(rest)

    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records:
        table = self._stack.table_at(block.first_line)
        parser = self._parser(table)
        records = parser.parse(block, types, conventions)
        notes = [f"Passed over {description} of {self.source}." for description in self._above]
        if not table.is_read:
            reason = f"{OTHER_TABLE} {table.description}, which is not read (if that is no header, feed its rows alone)"
            reasons = dict.fromkeys(range(len(records.frame)), reason)
            return replace(records, frame=pl.DataFrame(height=len(reasons)), malformed=reasons, notes=notes)
        if self.sniffer.rules < 2:
            return replace(records, malformed=leading_totals(records.frame, types) | records.malformed)
        if len(records.frame) and len(self._start) < WINDOW_BYTES and block.data in self._start:
            totals = self._totals_of_small_table(table, types, conventions)
        else:
            totals = parser.totals(block, records, types, is_whole=False)
        if not (totals.reasons or totals.doubtful):
            return replace(records, notes=notes)
        rows = {line: row for row, (line, _) in enumerate(records.locate(range(len(records.frame))))}
        reasons = {rows[line]: reason for line, reason in totals.reasons.items() if line in rows}
        for line in totals.doubtful:
            if line in rows:
                notes.append(
                    f"Line {line:,} of {self.source} reaches the sum of the other rows, and counts as an event; if it "
                    "is a total, find its position with export, and retract that."
                )
        return replace(records, malformed=records.malformed | reasons, notes=notes)

    def _totals_of_small_table(self, table: TableLayout, types: Types, conventions: Conventions) -> Totals:
        """Judge a table that lies within the source's start as a whole, however that is cut into blocks."""
        if table.header_line not in self._small_totals:
            line, parser = table.first_row_line, self._parser(table)
            data = b"".join(self._start.split(b"\n", line - 1)[line - 1 :])
            rows = parser.splitter.split(data, final=True).spans if b'"' in data else None
            stack = self._stack_of(self._stack.tables)
            data = data[: stack.table_end(data, line, rows, final=True)]
            block = Block(data, line, count(data, NEWLINE))
            records = parser.parse(block, types, conventions)
            self._small_totals[table.header_line] = parser.totals(block, records, types, is_whole=True)
        return self._small_totals[table.header_line]


class _TableParser:
    """A parser reads the blocks of one table. If that is `live`, it cannot be read again in another encoding."""

    def __init__(self, sniffer: Sniffer, layout: TableLayout, fields: Types, limit: int, live: bool) -> None:
        self._sniffer, self._layout, self._limit, self._live = sniffer, layout, limit, live
        self._names = layout.column_names()
        self._with_words: set[str] = set()  # Number fields that have held words, such as NA, and so are read as text
        kinds = {folded(name.partition(".")[0]): "text" for name in fields} | kinds_by_folded_name(fields)
        self._is_old = sniffer.rules < 2  # Rules 1 know no comments, other headers or quotes within cells.
        unread = "text" if self._is_old else None
        self.splitter = RowSplitter(layout, [kinds.get(folded(name), unread) for name in self._names], limit)

    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records:
        numbers = self._numbers(block, types, conventions)
        frame = self._read_unquoted(block, numbers, conventions) if block.spans is None else None
        malformed: dict[int, str] = {}
        spans, text = block.spans, block.as_lines
        if frame is None:
            if spans is None:
                _, spans, text = self.splitter.split(block.data, final=True)
            assert spans is not None
            malformed = dict(self._faults(block, spans))
            frame = self._read_sound(block, spans, text, numbers, conventions)
        malformed = dict(self._overfull(frame)) | malformed
        no_records = self._blank(frame) | self._repeats_header(frame, block, types)
        no_records[list(malformed)] = False
        if b"#" in block.data and not self._is_old:
            no_records[self._comments(block, block.lines if spans is None else spans, frame)] = True
            malformed = {row: reason for row, reason in malformed.items() if not no_records[row]}
        kept = np.flatnonzero(~no_records)
        if len(kept) < len(frame):
            frame = frame[kept]
            malformed = dict(zip(np.searchsorted(kept, list(malformed)).tolist(), malformed.values(), strict=True))

        def locate(rows: Sequence[int]) -> Iterator[tuple[int, bytes]]:
            return block.locate((block.lines if spans is None else spans)[kept[rows]])

        named = zip_longest(frame, self._layout.names[: frame.width])
        frame = frame.drop(column.name for column, name in named if not name and not column.count())
        return Records(frame, malformed, locate, tabular=True)

    def totals(self, block: Block, records: Records, types: Types, is_whole: bool) -> Totals:
        """Find the totals among a block's records, and give them by their lines."""
        frame = records.frame
        if POSITION in frame or not (is_whole or may_hold_labels(frame)):
            return Totals()
        sound = np.delete(np.arange(len(frame)), list(records.malformed))
        found = find_totals(
            frame[sound],
            types,
            self._sniffer.conventions.decimal,
            is_whole,
            is_last=not block.data.endswith(b"\n"),
        )
        rows = [*found.reasons, *found.doubtful]
        lines = dict(zip(rows, (line for line, _ in records.locate(sound[rows].tolist())), strict=True))
        reasons = {lines[row]: reason for row, reason in found.reasons.items()}
        for line, reason in reasons.items():
            if reason == MAYBE_TOTAL:
                reasons[line] += f", so line {line:,} may be a total; if it is an event, feed it alone"
        return Totals(reasons, [lines[row] for row in found.doubtful])

    def _numbers(self, block: Block, types: Types, conventions: Conventions) -> set[str]:
        """Return the columns that polars may read as numbers. It takes any point for a decimal one."""
        if conventions.decimal != POINT and b"." in block.data:
            return set()
        kinds = kinds_by_folded_name(types)
        return {name for name in self._names if kinds.get(folded(name)) in ("number", "flag")} - self._with_words

    def _read_unquoted(self, block: Block, numbers: set[str], conventions: Conventions) -> pl.DataFrame | None:
        """Read all lines at once, if counting proves that each is a row of the right width."""
        if self._layout.separator in ALIGNED or b'"' in block.data or has_long_line(block.data, self._limit):
            return None
        separators = block.line_count * (self._layout.width - 1)
        if not separators or count(block.data, ord(self._layout.separator)) != separators:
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
        """Tell whether each line has its own share of the block's separators."""
        marks = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord(self._layout.separator))
        rows = marks.reshape(block.line_count, -1)
        return bool((rows[:, 0] >= block.lines[:, 0]).all() and (rows[:, -1] < block.lines[:, 1]).all())

    def _faults(self, block: Block, spans: Ints) -> Iterator[tuple[int, str]]:
        """Yield each malformed row with its reason."""
        width, cells = self._layout.width, spans[:, 2]
        for row in np.flatnonzero(~self.splitter.is_sound(cells)).tolist():
            if cells[row] == BAD_QUOTE:
                yield row, "a quote is stray or unclosed"
            else:
                yield row, f"the row has {counted(int(cells[row]), 'cell')}, not {width}"
        if len(spans) and not _is_utf8(block.data):
            for row, (line, text) in enumerate(block.locate(spans)):
                if not _is_utf8(text):
                    if not self._live:  # A file can be fed again with the right encoding; a pipe cannot.
                        raise not_utf8(self._sniffer.source, line)
                    yield row, NOT_UTF8
        for row in np.flatnonzero(spans[:, 1] - spans[:, 0] > self._limit).tolist():
            yield row, too_long(self._limit)

    def _read_sound(
        self, block: Block, spans: Ints, text: bytes, numbers: set[str], conventions: Conventions
    ) -> pl.DataFrame:
        """Return a row for each span. `text` holds the sound rows, and the others are left empty."""
        sound = self.splitter.is_sound(spans[:, 2])
        if not sound.any():
            return pl.DataFrame(schema=dict.fromkeys(self._names, pl.String)).clear(len(spans))
        frame = self._read(text, self._names, numbers, conventions)
        if len(frame) != sound.sum():
            raise InputError(
                f"The rows of {self._sniffer.source} from line {block.first_line:,} on cannot be told apart."
            )
        if sound.all():
            return frame
        return frame[pl.Series(np.cumsum(sound) - 1).scatter(np.flatnonzero(~sound), None)]

    def _read(self, data: bytes, names: list[str], numbers: set[str], conventions: Conventions) -> pl.DataFrame:
        separator = self.splitter.separator
        # polars takes some first bytes for the mark of a compressed file or an encoding, so a line goes before them.
        padded = data[:1] in b"\x1f(x\xef"

        def read(numbers: Collection[str]) -> pl.DataFrame:
            return pl.read_csv(
                b"\n" + data if padded else data,
                has_header=False,
                schema={name: pl.Float64 if name in numbers else pl.String for name in names},
                separator=separator,
                skip_lines=int(padded),
                decimal_comma=conventions.decimal == COMMA and separator != COMMA,
            ).rechunk()

        try:
            frame = read(numbers)
        except pl.exceptions.ComputeError:
            frame = read(())
            mark = POINT if conventions.decimal == POINT else COMMA  # One that is not settled yet makes no word.
            texts = (frame[name].str.replace(mark, POINT, literal=True) for name in numbers)
            found = {text.name for text in texts if text.cast(pl.Float64, strict=False).count() < text.count()}
            self._with_words = self._with_words | found  # Another thread may be reading the old set.
        if names[0] == POSITION:  # One of our own exports
            frame = frame.with_columns(unguarded(column) for column in frame if column.dtype == pl.String)
        return frame

    def _overfull(self, frame: pl.DataFrame) -> Iterator[tuple[int, str]]:
        """Yield the rows that have a value past the header's end."""
        for column in frame.get_columns()[len(self._layout.names) :]:
            for row in (column.str.strip_chars() != "").arg_true():
                yield row, f"the row has {frame.width} cells, not {len(self._layout.names)}"

    def _comments(self, block: Block, spans: Ints, frame: pl.DataFrame) -> list[int]:
        """Return the rows that begin as comments do, and fill no second column."""
        rows = np.flatnonzero(np.frombuffer(block.data, np.uint8)[spans[:, 0]] == ord("#"))
        if frame.width < 2 or not len(rows):
            return []
        are_empty = [cells.alias("").is_null().to_numpy() for cells in frame[rows].get_columns()[1:]]
        rows = rows[np.logical_and.reduce(are_empty)]
        return [row for row in rows.tolist() if is_comment(block.data[slice(*spans[row, :2])].decode(errors="replace"))]

    def _blank(self, frame: pl.DataFrame) -> Mask:
        """Tell which rows hold separators alone."""
        blank = np.full(len(frame), frame.width > 1)
        for column in sorted(frame, key=lambda column: column.dtype == pl.String):
            if not blank.any():
                break
            if column.dtype == pl.String and str(column.min()) < "!":  # Spaces sort before all that can be seen.
                blank &= (column.alias("").str.strip_chars(" \t\r") == "").fill_null(True).to_numpy()
            else:
                blank &= column.alias("").is_null().to_numpy()
        return blank

    def _repeats_header(self, frame: pl.DataFrame, block: Block, types: Types) -> Mask:
        """Tell where another file was appended. A header that reads as a record, as `y` above y and n, is a record."""
        repeats, names = np.zeros(len(frame), dtype=bool), self._layout.names
        named = [column for column, name in zip(frame, names, strict=False) if name]
        if any(column.dtype != pl.String for column in named):
            return repeats
        spellings = {case(name) for name in names if name for case in (str, str.lower, str.upper, str.title)}
        header = [folded(name) for name in names if name]
        kinds = kinds_by_folded_name(types)
        has_numbers = any(kinds.get(name) == "number" for name in header)
        named_again = [column.alias("").str.strip_chars(" \ufeff").is_in(spellings) for column in (named[0], named[-1])]
        for row in (named_again[0] | named_again[1]).arg_true():
            cells = [folded(column[row] or "") for column in named]
            is_other = has_numbers and are_names(cells) and all(cells) and self._layout.is_read and not self._is_old
            if cells != header and (sorted(cells) == sorted(header) or is_other):
                columns = "its columns in another order" if sorted(cells) == sorted(header) else "other columns"
                raise InputError(
                    f"{self._sniffer.source} has a second header with {columns}, at or after line "
                    f"{block.first_line:,}; put a blank line above it, or feed the files that it was joined from."
                )
            repeats[row] = cells == header
        if repeats.any() and convert(pl.Series(header), "flag")[1] is None:
            repeats[:] = False
        return repeats


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
