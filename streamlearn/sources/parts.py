"""Cuts a file into parts that can be read apart from each other, and give the records that `feed` would read.

Where parts end depends on the file's content alone. One pass finds that out, and hashes the content as a cursor does.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import xxhash

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError
from streamlearn.sources.blocks import Consumed, TextFormat, blocks
from streamlearn.sources.chunks import ChunkBuffer
from streamlearn.sources.files import FileReader, TableFile, after_text
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.sources.resume import Known, is_rewound, starting_cursor
from streamlearn.sources.sniffer import Sniffer
from streamlearn.sources.tables import from_frames
from streamlearn.sources.validation import Reads, RecordValidator

_CHUNK_BYTES = 2**22  # Parts end where blocks do, so another size would give other digests.
_FOOTER_BYTES = 2**16

Check = Callable[[Records], None]


@dataclass(frozen=True)
class Recipe:
    """All that decides how a file is read, besides its content."""

    options: Options
    types: Types
    part_bytes: int  # A part of text ends with the block that brings it to so many bytes;
    part_rows: int  # and one of Parquet, with the row group that brings it to so many rows.
    readers: Sequence[Reads]

    def validator(self, source: str) -> RecordValidator:
        return RecordValidator(source, self.options.missing, readers=self.readers)


class FilePart(NamedTuple):
    """A part holds the bytes of text, or the row groups of Parquet, from `start` and before `stop`."""

    start: int
    stop: int
    lines: int  # How many lines or rows lie before it
    hash: str  # The hash of its bytes; for a table, that of the file's size and footer


@dataclass(frozen=True)
class Plan:
    """What the pass over a file has found. It has no parts if there is no record after `start`."""

    start: Cursor
    end: Cursor
    parts: list[FilePart] = field(default_factory=list)
    apart: bool = False  # Whether a part can be reached without reading those before it
    questions: tuple[str, ...] = ()  # The conventions that later records may yet settle
    line_end: bytes | None = None


def reader_at(location: Location, options: Options, chunk_bytes: int = _CHUNK_BYTES) -> FileReader:
    return FileReader(location.name, location.open, options, chunk_bytes)


class PartedFile(ABC):
    """A file that is planned in one pass, and then read part by part."""

    def __init__(self, location: Location, reader: FileReader, recipe: Recipe) -> None:
        self._location, self._reader, self._recipe, self._name = location, reader, recipe, location.name

    @staticmethod
    def at(location: Location, recipe: Recipe) -> "PartedFile":
        reader = reader_at(location, recipe.options, min(_CHUNK_BYTES, recipe.part_bytes))
        return _Table(location, reader, recipe) if reader.table else _Text(location, reader, recipe)

    def plan(self, known: Known, again: bool, check: Check) -> Plan:
        """Plan the parts that have not been counted yet. `check` sees the first records of a new file."""
        reader = self._reader
        head = reader.start(HEAD_BYTES)[:HEAD_BYTES]
        start = starting_cursor(self._name, self._location.cursor_path, head, reader.chunks(), known, again)
        if is_rewound(start):
            raise InputError(f"The last line of {self._name} was half written when it was fed; feed it to read on.")
        return self._scan(start, None, None if start.size else check)

    def plan_again(self, start: Cursor, end: Cursor) -> Plan:
        """Plan what was read between these cursors, though the file may have grown since."""
        plan = self._scan(start, end.size, None)
        if (plan.end.size, plan.end.hash) != (end.size, end.hash):
            raise InputError(f"{self._name} has changed since it was backfilled; name a copy of it as it was.")
        return plan

    @abstractmethod
    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        """Plan from the cursor to the end, or to the `size` that the file once had."""

    @abstractmethod
    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        """Yield the records of each of the plan's parts, which must be adjacent and be read in order."""

    def _planned(
        self, start: Cursor, end: Cursor, parts: list[FilePart], sniffer: Sniffer, line_end: bytes | None = None
    ) -> Plan:
        questions = tuple(question.convention for question in sniffer.questions)
        return Plan(start, replace(end, conventions=sniffer.kept), parts, self._reader.seekable, questions, line_end)

    def _verify(self, found: str, part: FilePart) -> None:
        if found != part.hash:
            raise InputError(f"{self._name} changed while it was being read, so nothing was stored.")


class _Text(PartedFile):
    """A text file, whose parts are runs of bytes."""

    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        if start.size and not any(self._reader.chunks(offset=start.size)):
            return Plan(start, start)
        form, consumed = self._form(start), _PartCounter()
        text = self._reader.text_after(start, consumed)
        consumed.cut()
        parts, started = [], False
        chunks = text if size is None else _closed(text.take(size - start.size), form)
        for block in blocks(chunks, form, consumed):
            if not started:
                records = form.records(block, self._recipe.types)
                started = len(records.frame) > 0
                if started and check:
                    check(records)
            if not started:  # The header, which is no part of any part
                consumed.cut()
            elif consumed.size - consumed.part_start >= self._recipe.part_bytes:
                parts.append(consumed.cut())
        if started and consumed.size > consumed.part_start:
            parts.append(consumed.cut())
        end = replace(after_text(start, consumed, form), open_start=None)  # No backfilled event can be voided.
        return self._planned(start, end, parts, form.sniffer, consumed.line_end)

    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        text = ChunkBuffer(self._reader.chunks(offset=plan.parts[0].start))
        return (self._lines(text, plan, part) for part in plan.parts)

    def _lines(self, text: ChunkBuffer, plan: Plan, part: FilePart) -> Iterator[Records]:
        form, consumed = self._form(plan.end), Consumed(lines=part.lines, line_end=plan.line_end)
        _narrowed(form.sniffer, plan)
        for block in blocks(_closed(text.take(part.stop - part.start), form), form, consumed):
            yield form.records(block, self._recipe.types)
        self._verify(consumed.hasher.hexdigest(), part)

    def _form(self, cursor: Cursor) -> TextFormat:
        return self._reader.text_format(self._recipe.types, cursor.conventions)


class _Table(PartedFile):
    """A Parquet or Arrow file, whose parts are runs of row groups."""

    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        with self._reader.open_table() as table:
            footer, sniffer, groups = _footer_hash(table), table.sniffer(start.conventions), table.group_rows()
            parts = [FilePart(*run, footer) for run in _gathered(groups, start.lines, self._recipe.part_rows)]
            if not parts:
                return Plan(start, start)
            records = next(self._rows(table, sniffer, start, parts[0]), None)
            if records and check:
                check(records)
        return self._planned(start, replace(self._reader.table_cursor(start), lines=sum(groups)), parts, sniffer)

    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        with self._reader.open_table() as table:
            self._verify(_footer_hash(table), plan.parts[0])
            for part in plan.parts:
                yield self._rows(table, _narrowed(table.sniffer(plan.end.conventions), plan), plan.start, part)

    def _rows(self, table: TableFile, sniffer: Sniffer, start: Cursor, part: FilePart) -> Iterator[Records]:
        frames = table.frames(sniffer.rules, range(part.start, part.stop))
        for records in from_frames(frames, start.lines, first=part.lines):
            yield sniffer.read(records.parser, self._recipe.types)


@dataclass
class _PartCounter(Consumed):
    """The consumed bytes of a file, with an account of the part that is under way."""

    part_start: int = 0
    part_lines: int = 0
    part_hasher: xxhash.xxh3_128 = field(default_factory=xxhash.xxh3_128)

    def add(self, data: bytes) -> int:
        self.part_hasher.update(data)
        return super().add(data)

    def cut(self) -> FilePart:
        """End the part that is under way, and return it."""
        part = FilePart(self.part_start, self.size, self.part_lines, self.part_hasher.hexdigest())
        self.part_start, self.part_lines, self.part_hasher = self.size, self.lines, xxhash.xxh3_128()
        return part


def _closed(chunks: Iterable[bytes], form: TextFormat) -> Iterable[bytes]:
    """Close a JSON array after these chunks, as if it ended there."""
    return chunks if form.line_based else chain(chunks, [b"]"])


def _gathered(groups: Sequence[int], skip: int, rows: int) -> Iterator[tuple[int, int, int]]:
    """Yield the runs of row groups that hold the rows after the first `skip`, each with the rows before it.

    >>> list(_gathered([4, 4, 4, 4, 0, 1], skip=5, rows=8))
    [(1, 3, 4), (3, 6, 12)]
    """
    first = before = total = 0
    for stop, size in enumerate(groups, start=1):
        total += size
        if total > max(skip, before) and (total - before >= rows or stop == len(groups)):
            yield first, stop, before
        if total <= skip or total - before >= rows:
            first, before = stop, total


def _footer_hash(table: TableFile) -> str:
    """Hash a table's size and end. Parquet's footer has the place, size and range of every column of every group."""
    with table.open() as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _FOOTER_BYTES, 0))
        return f"{size}:{xxhash.xxh3_128_hexdigest(file.read())}"


def _narrowed(sniffer: Sniffer, plan: Plan) -> Sniffer:
    """Spare each part the search for answers that the file does not hold."""
    sniffer.questions = [question for question in sniffer.questions if question.convention in plan.questions]
    return sniffer
