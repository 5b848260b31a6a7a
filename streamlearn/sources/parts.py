"""A file cut into parts that can be read apart from each other, and give the records that `feed` would read.

Where parts end depends on the file's content alone. One pass finds that out, and hashes the content as a cursor does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from threading import Event
from typing import NamedTuple

import polars as pl
import xxhash

from streamlearn.batch import Cursor
from streamlearn.errors import InputError
from streamlearn.sources.blocks import Consumed, TextFormat, blocks
from streamlearn.sources.content import CHUNK_BYTES, FileContent, Opener
from streamlearn.sources.inputs import (
    Request,
    after_text,
    as_parser,
    hashed_whole,
    rest_of,
    surveyed_format,
    table_parsers,
    table_survey,
)
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.sources.resume import Known, is_rewound, starting_cursor
from streamlearn.sources.survey import Survey
from streamlearn.sources.tables import arrow_frames, from_frames, group_rows, parquet_frames
from streamlearn.sources.tape import Tape
from streamlearn.sources.validation import Reads, RecordValidator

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


class Part(NamedTuple):
    """Bytes of text, or row groups of Parquet, from `start` and before `stop`."""

    start: int
    stop: int
    lines: int  # Or rows, before it
    hash: str  # Of its bytes; for a table, of the file's size and footer


@dataclass(frozen=True)
class Plan:
    """What the pass over a file has found. It has no parts if there is no record after `start`."""

    start: Cursor
    end: Cursor
    parts: list[Part] = field(default_factory=list)
    apart: bool = False  # Whether a part can be reached without reading those before it
    questions: tuple[str, ...] = ()  # The conventions that later records may yet settle
    line_end: bytes | None = None


class PartedFile(ABC):
    def __init__(self, content: FileContent, recipe: Recipe) -> None:
        self._content, self._recipe, self._name = content, recipe, content.location.name

    @staticmethod
    def at(location: Location, recipe: Recipe) -> "PartedFile":
        content = FileContent(location, recipe.options, min(CHUNK_BYTES, recipe.part_bytes))
        return _Table(content, recipe) if content.table else _Text(content, recipe)

    def plan(self, known: Known, again: bool, check: Check) -> Plan:
        """For what has not been counted yet. `check` sees the first records of a new file."""
        content = self._content
        start = starting_cursor(
            self._name, content.location.cursor_path, content.head(), content.chunks(), known, again
        )
        if is_rewound(start):
            raise InputError(f"The last line of {self._name} was half written when it was fed; feed it to read on.")
        return self._scan(start, None, None if start.size else check)

    def plan_again(self, start: Cursor, end: Cursor) -> Plan:
        """For what was read between these cursors, though the file may have grown since."""
        plan = self._scan(start, end.size, None)
        if (plan.end.size, plan.end.hash) != (end.size, end.hash):
            raise InputError(f"{self._name} has changed since it was backfilled; name a copy of it as it was.")
        return plan

    @abstractmethod
    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        """From the cursor to the end, or to the `size` that the file once had."""

    @abstractmethod
    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        """The records of each of the plan's parts, which must be adjacent and be read in order."""

    def _planned(
        self, start: Cursor, end: Cursor, parts: list[Part], survey: Survey, line_end: bytes | None = None
    ) -> Plan:
        questions = tuple(question.convention for question in survey.questions)
        return Plan(start, replace(end, conventions=survey.kept), parts, self._content.seekable, questions, line_end)

    def _verify(self, found: str, part: Part) -> None:
        if found != part.hash:
            raise InputError(f"{self._name} changed while it was being read, so nothing was stored.")


class _Text(PartedFile):
    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        if start.size and not any(self._content.chunks(offset=start.size)):
            return Plan(start, start)
        form, consumed = self._form(start), _Counted()
        tape = rest_of(self._content.chunks, start, consumed)
        consumed.cut()
        parts, started = [], False
        for block in blocks(tape if size is None else _closed(tape.take(size - start.size), form), form, consumed):
            if not started and len((records := form.records(block, self._recipe.types)).frame):
                started = True
                if check:
                    check(records)
            if not started:  # The header, which is no part of any part
                consumed.cut()
            elif consumed.size - consumed.part_start >= self._recipe.part_bytes:
                parts.append(consumed.cut())
        parts += [consumed.cut()] if started and consumed.size > consumed.part_start else []
        end = replace(after_text(start, consumed, form), open_start=None)  # No backfilled event can be voided.
        return self._planned(start, end, parts, form.survey, consumed.line_end)

    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        tape = Tape(self._content.chunks(offset=plan.parts[0].start))
        return (self._lines(tape, plan, part) for part in plan.parts)

    def _lines(self, tape: Tape, plan: Plan, part: Part) -> Iterator[Records]:
        form, consumed = self._form(plan.end), Consumed(lines=part.lines, line_end=plan.line_end)
        _narrowed(form.survey, plan)
        for block in blocks(_closed(tape.take(part.stop - part.start), form), form, consumed):
            yield form.records(block, self._recipe.types)
        self._verify(consumed.hasher.hexdigest(), part)

    def _form(self, cursor: Cursor) -> TextFormat:
        request = Request(self._recipe.options, lambda: self._recipe.types, Event())
        return surveyed_format(self._name, self._content.chunks, request, kept=cursor.conventions)


class _Table(PartedFile):
    """An Arrow file counts as one row group."""

    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        with self._content.whole() as opener:
            seal, survey, groups = _seal(opener), self._survey(start, opener), self._groups(opener)
            parts = [Part(*run, seal) for run in _gathered(groups, start.lines, self._recipe.part_rows)]
            if parts and (records := next(self._rows(opener, survey, start, parts[0]), None)) and check:
                check(records)
        if not parts:
            return Plan(start, start)
        end = replace(hashed_whole(start, self._content.chunks()), lines=sum(groups))
        return self._planned(start, end, parts, survey)

    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        with self._content.whole() as opener:
            self._verify(_seal(opener), plan.parts[0])
            for part in plan.parts:
                yield self._rows(opener, _narrowed(self._survey(plan.end, opener), plan), plan.start, part)

    def _groups(self, opener: Opener) -> list[int]:
        if self._content.table == "arrow":
            return [sum(map(len, self._frames(opener)))]
        with opener() as file:
            return group_rows(file, self._name)

    def _frames(self, opener: Opener, groups: range | None = None) -> Iterator[pl.DataFrame]:
        with opener() as file:
            arrow = self._content.table == "arrow"
            yield from arrow_frames(file, self._name) if arrow else parquet_frames(file, self._name, groups)

    def _rows(self, opener: Opener, survey: Survey, start: Cursor, part: Part) -> Iterator[Records]:
        for records in from_frames(self._frames(opener, range(part.start, part.stop)), start.lines, first=part.lines):
            yield survey.read(as_parser(records), self._recipe.types)

    def _survey(self, cursor: Cursor, opener: Opener) -> Survey:
        survey = table_survey(self._name, self._recipe.options, str(self._content.table), cursor.conventions)
        survey.ahead = partial(table_parsers, partial(self._frames, opener))
        return survey


@dataclass
class _Counted(Consumed):
    """Also keeps account of the part that is under way."""

    part_start: int = 0
    part_lines: int = 0
    part_hasher: xxhash.xxh3_128 = field(default_factory=xxhash.xxh3_128)

    def add(self, data: bytes) -> int:
        self.part_hasher.update(data)
        return super().add(data)

    def cut(self) -> Part:
        part = Part(self.part_start, self.size, self.part_lines, self.part_hasher.hexdigest())
        self.part_start, self.part_lines, self.part_hasher = self.size, self.lines, xxhash.xxh3_128()
        return part


def _closed(chunks: Iterable[bytes], form: TextFormat) -> Iterable[bytes]:
    """Elements of a JSON array, as if it ended after them."""
    return chunks if form.line_based else chain(chunks, [b"]"])


def _gathered(groups: Sequence[int], skip: int, rows: int) -> Iterator[tuple[int, int, int]]:
    """Runs of row groups, with the rows before each, that hold the rows after the first `skip`.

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


def _seal(opener: Opener) -> str:
    """Parquet's footer has the place, size and range of every column of every row group."""
    with opener() as file:
        size = file.seek(0, 2)
        file.seek(max(size - _FOOTER_BYTES, 0))
        return f"{size}:{xxhash.xxh3_128_hexdigest(file.read())}"


def _narrowed(survey: Survey, plan: Plan) -> Survey:
    """Spare each part the search for answers that the file does not hold."""
    survey.questions = [question for question in survey.questions if question.convention in plan.questions]
    return survey
