"""CSV and TSV."""

import csv
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.spec import POSITION
from streamlearn.numerics import Ints
from streamlearn.sources.blocks import NEWLINE, Block, Cut, TextFormat, count
from streamlearn.sources.records import NOT_UTF8, Records, Types
from streamlearn.sources.spreadsheet import unguarded


class Delimited(TextFormat):
    """polars pads short rows and can lose rows after a stray quote, so it sees only rows known to be well formed."""

    def __init__(self, source: str, separator: str, live: bool) -> None:
        super().__init__(source)
        self._separator, self._live = separator, live
        self._names: list[str] = []
        self._repeated: set[str] = set()
        self._wordy: set[str] = set()  # Number fields that have held words, such as NA, and so are read as text

    def cut(self, data: bytes, final: bool) -> Cut:
        if b'"' not in data:
            return super().cut(data, final)
        if self._names:
            return Cut(*self._split(data, len(self._names), final))
        end, spans = self._split(data, 0, final)  # The header alone, as it sets the width for the rest
        return Cut(min(int(spans[0, 1]) + 1, end), spans[:1]) if len(spans) else Cut(end, spans)

    def _split(self, data: bytes, width: int, final: bool) -> tuple[int, Ints]:
        from streamlearn.sources.splitter import split_rows

        spans = np.empty((count(data, NEWLINE) + 1, 3), np.int64)
        found, end = split_rows(np.frombuffer(data, np.uint8), ord(self._separator), width, self.limit, final, spans)
        return end, spans[:found]

    def parse(self, block: Block, types: Types) -> Records:
        if not self._names:
            block = self._after_header(block)
        for name in self._repeated & types.keys():
            raise InputError(f"{self.source} has two columns named {name!r}.")
        if block.spans is None and (frame := self._read_unquoted(block, types)) is not None:
            return Records(frame, {}, lambda rows: block.locate(block.lines[rows]))

        spans = self._split(block.data, len(self._names), final=True)[1] if block.spans is None else block.spans
        malformed = dict(self._faults(block, spans))
        sound = np.ones(len(spans), dtype=bool)
        sound[list(malformed)] = False
        frame = self._read(_only(block.data, spans[sound]), types) if sound.any() else pl.DataFrame()
        if len(frame) != sound.sum():
            raise InputError(f"The rows of {self.source} from line {block.first_line:,} on cannot be told apart.")
        if malformed:
            frame = (
                frame[pl.Series(np.cumsum(sound) - 1).scatter(list(malformed), None)]
                if len(frame)
                else pl.DataFrame(height=len(spans))
            )
        return Records(frame, malformed, lambda rows: block.locate(spans[rows]))

    def _after_header(self, block: Block) -> Block:
        start = len(block.data) - len(block.data.lstrip(b"\r\n"))
        end = len(block.data) if block.spans is not None else block.data.find(b"\n", start) + 1 or len(block.data)
        try:
            header = block.data[start:end].decode()
            names = next(csv.reader([header.rstrip("\r\n")], delimiter=self._separator, strict=True))
        except UnicodeDecodeError:
            raise self._not_utf8(block.first_line) from None
        except csv.Error as error:
            raise InputError(f"The header of {self.source} is not valid CSV: {str(error).split(' - ')[0]}.") from None
        if names[:1] == [POSITION]:
            names = unguarded(pl.Series(names)).to_list()
        for place, name in enumerate(names, start=1):
            name = name.strip() or f"column_{place}"
            while name in self._names:
                self._repeated.add(name)
                name = f"{name}_{place}"
            self._names.append(name)
        lines = block.data.count(b"\n", 0, end)
        return Block(block.data[end:], block.first_line + lines, block.newlines - lines)

    def _read_unquoted(self, block: Block, types: Types) -> pl.DataFrame | None:
        """All lines at once, if counting proves that each is a row of the right width."""
        separators = block.line_count * (len(self._names) - 1)
        if separators <= 0 or count(block.data, ord(self._separator)) != separators or self.has_long_line(block.data):
            return None
        try:
            frame = self._read(block.data, types)
        except pl.exceptions.PolarsError:
            return None
        # polars refuses a long row, unless by one empty cell. A short row would then make up for it, and end in null.
        if len(frame) != block.line_count or (frame[:, -1].has_nulls() and not self._all_rows_whole(block)):
            return None
        return frame

    def _all_rows_whole(self, block: Block) -> bool:
        last = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord(self._separator)).reshape(block.line_count, -1)
        return bool((last[:, 0] >= block.lines[:, 0]).all() and (last[:, -1] < block.lines[:, 1]).all())

    def _faults(self, block: Block, spans: Ints) -> Iterator[tuple[int, str]]:
        from streamlearn.sources.splitter import BAD_QUOTE

        width = len(self._names)
        for row in np.flatnonzero(spans[:, 2] != width).tolist():
            cells = spans[row, 2]
            yield (
                row,
                "a quote is stray or unclosed" if cells == BAD_QUOTE else f"the row has {cells} cells, not {width}",
            )
        if not _is_utf8(block.data):
            for row, (line, text) in enumerate(block.locate(spans)):
                if not _is_utf8(text):
                    if not self._live:  # A file can be fed again with the right encoding; a pipe cannot.
                        raise self._not_utf8(line)
                    yield row, NOT_UTF8
        for row in np.flatnonzero(spans[:, 1] - spans[:, 0] > self.limit).tolist():
            yield row, self.too_long

    def _not_utf8(self, line: int) -> InputError:
        return InputError(f"Line {line:,} of {self.source} is not UTF-8; name its encoding, as in --encoding latin-1.")

    def _read(self, data: bytes, types: Types) -> pl.DataFrame:
        numbers = {name for name in self._names if types.get(name) in ("number", "flag")} - self._wordy
        try:
            frame = self._read_as(data, numbers)
        except pl.exceptions.ComputeError:
            frame = self._read_as(data, ())
            plain = {name: frame[name].cast(pl.Float64, strict=False) for name in numbers}
            self._wordy = self._wordy | {
                name for name, column in plain.items() if column.null_count() > frame[name].null_count()
            }
        frame = frame.rechunk()
        if self._names[0] == POSITION:  # One of our own exports
            frame = frame.with_columns(unguarded(column) for column in frame if column.dtype == pl.String)
        return frame

    def _read_as(self, data: bytes, numbers: Sequence[str] | set[str]) -> pl.DataFrame:
        schema = {name: pl.Float64 if name in numbers else pl.String for name in self._names}
        # polars takes some first bytes for the mark of a compressed file or an encoding, so a line goes before them.
        padded = data[:1] in b"\x1f(x\xef"
        data = b"\n" + data if padded else data
        return pl.read_csv(data, has_header=False, schema=schema, separator=self._separator, skip_lines=int(padded))


def _only(data: bytes, spans: Ints) -> bytes:
    """These spans, each with its line end."""
    breaks = np.flatnonzero(spans[1:, 0] != spans[:-1, 1] + 1)
    starts, ends = spans[np.append(0, breaks + 1), 0], spans[np.append(breaks, -1), 1] + 1
    return b"".join(data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
