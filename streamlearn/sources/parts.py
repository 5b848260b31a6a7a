"""A file cut into parts that can be read apart from each other, and give the records that `feed` would read.

Where parts end depends on the file's content alone. One pass finds that out, and hashes the content as a cursor does.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from io import BytesIO
from itertools import chain
from threading import Event
from typing import IO, NamedTuple

import xxhash
from xopen import xopen

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError
from streamlearn.sources.blocks import Consumed, TextFormat, blocks
from streamlearn.sources.chunks import alongside, as_utf8, decompressed, spooled
from streamlearn.sources.formats import TABLES, table_format
from streamlearn.sources.inputs import Request, advanced, surveyed_format
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.sources.resume import Known, head_hash, matches, starting_cursor
from streamlearn.sources.survey import WINDOW_BYTES, Survey
from streamlearn.sources.tables import from_frames, group_rows, parquet_frames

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


class PartedFile:
    def __init__(self, location: Location, recipe: Recipe) -> None:
        self._location, self._recipe, self._name = location, recipe, location.name

    @cached_property
    def _mark(self) -> bytes:
        with self._location.open() as file:
            return file.read(16)

    @cached_property
    def _compressed(self) -> bool:
        with BytesIO(self._mark) as plain, xopen(plain, "rb", threads=0) as file:
            return file is not plain

    @cached_property
    def _table(self) -> str | None:
        start = next(self._unpacked(HEAD_BYTES), b"") if self._compressed else self._mark
        return table_format(self._name, start, self._recipe.options)

    @property
    def _seekable(self) -> bool:
        return not self._compressed and bool(self._table or not self._recipe.options.encoding)

    def _unpacked(self, size: int, offset: int = 0) -> Iterator[bytes]:
        with self._location.open() as file:
            if offset:
                file.seek(offset)
            yield from decompressed(file, size) if self._compressed else iter(partial(file.read, size), b"")  # type: ignore[arg-type]

    def _content(self, size: int | None = None, offset: int = 0) -> Iterator[bytes]:
        """The bytes that a cursor counts."""
        size = size or min(_CHUNK_BYTES, self._recipe.part_bytes)
        if offset and self._seekable:
            order_mark = 0 if self._table else len(self._mark) - len(b"".join(as_utf8([self._mark], None)))
            return self._unpacked(size, offset + order_mark)
        chunks = self._unpacked(size)
        return _Tape(chunks if self._table else as_utf8(chunks, self._recipe.options.encoding)).after(offset)

    def head(self) -> bytes:
        return b"".join(_Tape(self._content(HEAD_BYTES)).take(HEAD_BYTES))

    def begins_with(self, cursor: Cursor) -> bool:
        return any(matches(self._content(), [cursor]))

    def plan(self, known: Known, again: bool, check: Check) -> Plan:
        """For what has not been counted yet. `check` sees the first records of a new file."""
        start = starting_cursor(self._name, self._location.cursor_path, self.head(), self._content(), known, again)
        if start.size and not self._table and not any(self._content(offset=start.size)):
            return Plan(start, start)
        return self._scan(start, None, None if start.size else check)

    def plan_again(self, start: Cursor, end: Cursor) -> Plan:
        """For what was read between these cursors, though the file may have grown since."""
        plan = self._scan(start, end.size, None)
        if (plan.end.size, plan.end.hash) != (end.size, end.hash):
            raise InputError(f"{self._name} has changed since it was backfilled; name a copy of it as it was.")
        return plan

    def _scan(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        return self._scan_table(start, size, check) if self._table else self._scan_text(start, size, check)

    def _scan_text(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        form, consumed, tape = self._form(start), _Counted(), _Tape(self._content())
        consumed.with_line_feeds(b"".join(_Tape(self._content(WINDOW_BYTES)).take(WINDOW_BYTES)))
        for chunk in tape.take(start.size):
            consumed.add(chunk)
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
        end = replace(advanced(start, consumed), open_line=consumed.open_line and form.line_based)
        return self._planned(start, end, parts, form.survey, consumed.line_end)

    def _scan_table(self, start: Cursor, size: int | None, check: Check | None) -> Plan:
        with self._whole() as opener:
            seal, end, survey = _seal(opener), start, self._survey(start, opener)
            with opener() as file:
                parquet = self._table == "parquet"
                groups = group_rows(file, self._name) if parquet else [sum(map(len, TABLES["arrow"](file, self._name)))]
            parts = [
                Part(first, stop, before, seal)
                for first, stop, before in _gathered(groups, start.lines, self._recipe.part_rows)
            ]
            if parts and (records := next(self._rows(opener, survey, start, parts[0]), None)) and check:
                check(records)
        if parts or size is not None:
            hasher, size = xxhash.xxh3_128(), 0
            for chunk in self._content():
                hasher.update(chunk)
                size += len(chunk)
            end = replace(start, size=size, hash=hasher.hexdigest(), head=head_hash(self.head()), lines=sum(groups))
        return self._planned(start, end, parts, survey)

    def _planned(
        self, start: Cursor, end: Cursor, parts: list[Part], survey: Survey, line_end: bytes | None = None
    ) -> Plan:
        questions = tuple(question.convention for question in survey.questions)
        return Plan(start, replace(end, conventions=survey.kept), parts, self._seekable, questions, line_end)

    def read(self, plan: Plan) -> Iterator[Iterator[Records]]:
        """The records of each of the plan's parts, which must be adjacent and be read in order."""
        if self._table:
            with self._whole() as opener:
                self._verify(_seal(opener), plan.parts[0])
                for part in plan.parts:
                    yield self._rows(opener, _narrowed(self._survey(plan.end, opener), plan), plan.start, part)
            return
        tape = _Tape(self._content(offset=plan.parts[0].start))
        for part in plan.parts:
            yield self._lines(tape, plan, part)

    def _lines(self, tape: "_Tape", plan: Plan, part: Part) -> Iterator[Records]:
        form, consumed = self._form(plan.end), Consumed(lines=part.lines, line_end=plan.line_end)
        _narrowed(form.survey, plan)
        for block in blocks(_closed(tape.take(part.stop - part.start), form), form, consumed):
            yield form.records(block, self._recipe.types)
        self._verify(consumed.hasher.hexdigest(), part)

    def _rows(self, opener: "_Opener", survey: Survey, start: Cursor, part: Part) -> Iterator[Records]:
        with opener() as file:
            if self._table == "parquet":
                frames = parquet_frames(file, self._name, range(part.start, part.stop))
            else:
                frames = TABLES["arrow"](file, self._name)
            for records in from_frames(frames, start.lines, first=part.lines):
                yield survey.read(partial(_as_they_are, records), self._recipe.types)

    def _verify(self, found: str, part: Part) -> None:
        if found != part.hash:
            raise InputError(f"{self._name} changed while it was being read, so nothing was stored.")

    def _form(self, cursor: Cursor) -> TextFormat:
        request = Request(self._recipe.options, lambda: self._recipe.types, Event())
        return surveyed_format(self._name, self._content, request, kept=cursor.conventions)

    def _survey(self, cursor: Cursor, opener: "_Opener") -> Survey:
        def ahead() -> Iterator[Callable[..., Records]]:
            with opener() as file:
                yield from (partial(_as_they_are, records) for records in from_frames(TABLES[table](file, self._name)))

        table = str(self._table)
        survey = Survey(self._name, self._recipe.options, cursor.conventions | {"format": table.title()})
        survey.ahead = ahead
        return survey

    @contextmanager
    def _whole(self) -> Iterator["_Opener"]:
        """A way to open a table for reading at any place."""
        if not self._compressed:
            yield self._location.open
            return
        with spooled(self._content()) as file:
            yield partial(alongside, file)


_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class _Tape:
    """Chunks that can be taken by the byte."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._held = filter(None, chunks), b""

    def take(self, size: int) -> Iterator[bytes]:
        while size > 0 and (held := self._held or next(self._chunks, b"")):
            chunk, self._held = held[:size], held[size:]
            size -= len(chunk)
            yield chunk

    def after(self, size: int) -> Iterator[bytes]:
        for _ in self.take(size):
            pass
        yield from self

    def __iter__(self) -> Iterator[bytes]:
        return chain([self._held] if self._held else [], self._chunks)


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


def _seal(opener: _Opener) -> str:
    """Parquet's footer has the place, size and range of every column of every row group."""
    with opener() as file:
        size = file.seek(0, 2)
        file.seek(max(size - _FOOTER_BYTES, 0))
        return f"{size}:{xxhash.xxh3_128_hexdigest(file.read())}"


def _narrowed(survey: Survey, plan: Plan) -> Survey:
    """Spare each part the search for answers that the file does not hold."""
    survey.questions = [question for question in survey.questions if question.convention in plan.questions]
    return survey


def _as_they_are(records: Records, *_: object) -> Records:
    return records
