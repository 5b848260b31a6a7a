"""Every kind of source as a run of records."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import IO, Any, NamedTuple

import polars as pl

from streamlearn import forks
from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError, LimitError
from streamlearn.model.frames import from_frame, is_frame
from streamlearn.sources.blocks import Consumed, TextFormat, blocks
from streamlearn.sources.chunks import (
    alongside,
    as_utf8,
    file_chunks,
    has_no_writer,
    is_compressed,
    pipe_chunks,
    read_errors,
    spooled,
)
from streamlearn.sources.formats import TABLES, table_format, text_format
from streamlearn.sources.kafka.address import is_address
from streamlearn.sources.options import Options
from streamlearn.sources.records import Parser, Records, Types, from_dicts
from streamlearn.sources.resume import Known, cursor_path, head_hash, is_rewound, shown_path, starting_cursor
from streamlearn.sources.survey import WINDOW_BYTES, Survey
from streamlearn.sources.tables import from_frames, table_errors
from streamlearn.sources.tape import Tape

Content = Callable[..., Iterator[bytes]]  # A source's bytes from its start, in chunks of the size given, if one is
Frames = Callable[[], Iterable[pl.DataFrame]]  # A table's rows from its start

_LARGE_ROWS = 2**17
_TELLING_START = re.compile(rb"\s*(\[|\S.*[\r\n])")  # Enough to tell the format by


class Part(NamedTuple):
    parse: Callable[[Types], Records]
    cursor: Cursor | None = None  # After these records; its version is that from which the reading began
    share: float | None = None  # How much of the source has been read, from 0 to 1
    voids: bool = False  # The reading began at a record that had been stored half written.


@dataclass(frozen=True)
class Request:
    """What a reader of sources provides."""

    options: Options
    types: Callable[[], Types]
    stop: Event
    known: Callable[[str, bytes], Known] = lambda path, start: Known()
    again: bool = False


class Values:
    """Dicts or a data frame."""

    name = "the input"

    def __init__(self, values: Any) -> None:
        self._values = [values] if isinstance(values, Mapping) else values
        self.is_large_frame = is_frame(values) and isinstance(values, Sized) and len(values) > _LARGE_ROWS

    def parts(self, request: Request) -> Iterator[Part]:
        survey = Survey(self.name, request.options)
        if not is_frame(self._values):
            return (Part(partial(survey.read, parse)) for parse in from_dicts(self._values))
        with table_errors(self.name):
            frame = from_frame(self._values)
        return table_parts(survey, lambda: [frame])


class Pipe:
    """Standard input, or anything else that can be read only once. It has no cursor."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, "standard input" if path == "-" else shown_path(path)
        self._descriptor = 0

    def ended(self) -> bool:
        return has_no_writer(self._descriptor)

    def parts(self, request: Request) -> Iterator[Part]:
        with read_errors(self.name), nullcontext() if self._path == "-" else Path(self._path).open("rb", 0) as file:
            self._descriptor = file.fileno() if file else 0
            start, chunks = _peek(pipe_chunks(self._descriptor, request.stop), bytes.strip)
            if table := table_format(self._path, start, request.options):
                survey = table_survey(self.name, request.options, table, {})
                with spooled(chunks) as whole:
                    yield from table_parts(survey, lambda: TABLES[table](alongside(whole), self.name))
                return
            start, chunks = _peek(as_utf8(chunks, request.options.encoding), _TELLING_START.match)
            form = text_format(self.name, start, request.options, live=True, fields=request.types())
            for block in blocks(chunks, form, Consumed(), request.stop.is_set):
                yield Part(partial(form.records, block))


class File:
    """A regular file, read from its cursor on."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, shown_path(path)
        self.start: Cursor | None = None  # Where the last reading began

    def parts(self, request: Request) -> Iterator[Part]:
        with read_errors(self.name), Path(self._path).open("rb") as file:
            descriptor = file.fileno()
            # A damaged archive shows only at its end, so that is reached before any of it is believed.
            compressed = is_compressed(descriptor)
            size = sum(map(len, file_chunks(descriptor))) if compressed else os.fstat(descriptor).st_size
            packed = partial(file_chunks, descriptor)
            if table := table_format(self._path, next(packed(WINDOW_BYTES), b""), request.options):
                with spooled(packed()) if compressed else nullcontext(file) as whole:
                    yield from self._rows(table, whole, packed, request)
            else:
                yield from self._text(lambda *size: as_utf8(packed(*size), request.options.encoding), size, request)

    def _resume(self, content: Content, request: Request) -> Cursor:
        start = _start_of(content)
        path = cursor_path(self._path)
        known = request.known(path, start)
        self.start = starting_cursor(self.name, path, start, content(), known, request.again)
        return self.start

    def _text(self, content: Content, size: int, request: Request) -> Iterator[Part]:
        cursor, consumed = self._resume(content, request), Consumed()
        form = surveyed_format(self.name, content, request, kept=cursor.conventions)
        cursor = replace(cursor, conventions=form.survey.kept)
        for block in blocks(rest_of(content, cursor, consumed), form, consumed):
            after = after_text(cursor, consumed, form)
            yield Part(partial(form.records, block), after, min(consumed.size / max(size, 1), 1), is_rewound(cursor))

    def _rows(self, table: str, file: IO[bytes], content: Content, request: Request) -> Iterator[Part]:
        cursor = hashed_whole(self._resume(content, request), content())
        survey = table_survey(self.name, request.options, table, cursor.conventions)
        cursor = replace(cursor, conventions=survey.kept)
        return table_parts(survey, lambda: TABLES[table](alongside(file), self.name), cursor)


Source = Values | Pipe | File


def source_of(events: Any) -> Source:
    """A path, "-" for standard input, one dict or many, or a data frame."""
    forks.check()
    if not isinstance(events, str | os.PathLike):
        if isinstance(events, bytes) or not (isinstance(events, Iterable) or is_frame(events)):
            raise InputError(f"Events come as a path, dicts or a data frame, not as {type(events).__name__}.")
        return Values(events)
    if is_address(path := os.fspath(events)):
        raise InputError("A Kafka topic can only be fed.")
    if path == "-":
        refuse_database_file("/dev/fd/0", "Standard input")
    else:
        refuse_database_file(path)
    with read_errors(path):
        return File(path) if path != "-" and stat.S_ISREG(Path(path).stat().st_mode) else Pipe(path)


def parsed(records: Records, cursor: Cursor | None = None, share: float | None = None, voids: bool = False) -> Part:
    return Part(lambda types: records, cursor, share, voids)


def surveyed_format(
    name: str, content: Content, request: Request, live: bool = False, kept: Mapping[str, Any] | None = None
) -> TextFormat:
    """The format of text that can be read twice, so that its survey can look ahead."""
    start, types = _start_of(content), request.types()
    form = text_format(name, start, request.options, live, types, kept)

    def ahead() -> Iterator[Parser]:
        # Faults are left to the reading proper.
        scout = text_format(name, b"", request.options, True, types, form.survey.kept)
        with suppress(InputError, LimitError):
            for block in blocks(content(WINDOW_BYTES), scout, Consumed()):
                yield from [] if block.fault else [partial(scout.parse, block)]

    form.survey.ahead = ahead
    return form


def table_survey(name: str, options: Options, table: str, kept: Mapping[str, Any]) -> Survey:
    return Survey(name, options, {**kept, "format": table.title()})


def table_parts(survey: Survey, frames: Frames, cursor: Cursor | None = None) -> Iterator[Part]:
    """The rows after the cursor."""
    survey.ahead = partial(table_parsers, frames)
    for records in from_frames(frames(), cursor.lines if cursor else 0, survey.block_bytes):
        cursor = cursor and replace(cursor, lines=cursor.lines + len(records.frame))
        yield Part(partial(survey.read, as_parser(records)), cursor)


def table_parsers(frames: Frames) -> Iterator[Parser]:
    return map(as_parser, from_frames(frames()))


def as_parser(records: Records) -> Parser:
    return lambda types, conventions: records


def rest_of(content: Content, cursor: Cursor, consumed: Consumed) -> Tape:
    """The text after a cursor. `consumed` takes in what comes before."""
    consumed.with_line_feeds(_start_of(content))
    tape = Tape(content())
    for chunk in tape.take(cursor.size):
        consumed.add(chunk)
    return tape


def after_text(cursor: Cursor, consumed: Consumed, form: TextFormat) -> Cursor:
    open_line = consumed.open_line and form.line_based
    return replace(advanced(cursor, consumed), open_line=open_line, open_start=consumed.open_start)


def hashed_whole(cursor: Cursor, chunks: Iterable[bytes]) -> Cursor:
    """A table's cursor covers all its bytes, and counts its rows as lines."""
    whole = Consumed(head=b"".join((tape := Tape(chunks)).take(HEAD_BYTES)))
    for chunk in chain([whole.head], tape):
        whole.hasher.update(chunk)
        whole.size += len(chunk)
    return replace(advanced(cursor, whole), lines=cursor.lines)


def advanced(cursor: Cursor, consumed: Consumed) -> Cursor:
    return replace(
        cursor,
        size=consumed.size,
        hash=consumed.hasher.hexdigest(),
        head=head_hash(consumed.head),
        lines=consumed.lines,
        copied=False,
    )


def _start_of(content: Content) -> bytes:
    return _peek(content(WINDOW_BYTES), lambda start: len(start) >= WINDOW_BYTES)[0]


def _peek(chunks: Iterator[bytes], enough: Callable[[bytes], object]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes; and all the chunks, those bytes too."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) > 2**20 or enough(start):
            break
    return start, chain([start] if start else [], chunks)
