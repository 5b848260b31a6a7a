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

from streamlearn.batch import Cursor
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
from streamlearn.sources.formats import TABLES, table_format, text_format, uncompressed_name
from streamlearn.sources.kafka.address import is_address
from streamlearn.sources.options import Options
from streamlearn.sources.records import Parser, Records, Types, from_dicts
from streamlearn.sources.resume import Known, head_hash, starting_cursor
from streamlearn.sources.survey import WINDOW_BYTES, Survey
from streamlearn.sources.tables import from_frames, table_errors

Content = Callable[..., Iterator[bytes]]  # A source's bytes from its start, in chunks of the size given, if one is

_LARGE_ROWS = 2**17
_TELLING_START = re.compile(rb"\s*(\[|\S.*[\r\n])")  # Enough to tell the format by


class Part(NamedTuple):
    parse: Callable[[Types], Records]
    cursor: Cursor | None = None  # After these records; its version is that from which the reading began
    share: float | None = None  # How much of the source has been read, from 0 to 1


@dataclass(frozen=True)
class Request:
    """What a reader of sources provides."""

    options: Options
    types: Callable[[], Types]
    stop: Event
    known: Callable[[str, str], Known] = lambda path, head: Known()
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
        self._path, self.name = path, "standard input" if path == "-" else _printable(path)
        self._descriptor = 0

    def ended(self) -> bool:
        return has_no_writer(self._descriptor)

    def parts(self, request: Request) -> Iterator[Part]:
        with read_errors(self.name), nullcontext() if self._path == "-" else Path(self._path).open("rb", 0) as file:
            self._descriptor = file.fileno() if file else 0
            start, chunks = _peek(pipe_chunks(self._descriptor, request.stop), bytes.strip)
            if table := table_format(self._path, start, request.options):
                survey = Survey(self.name, request.options, {"format": table.title()})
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
        self._path, self.name = path, _printable(path)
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
        path = _printable(uncompressed_name(os.path.realpath(self._path)))
        known = request.known(path, head_hash(start))
        self.start = starting_cursor(self.name, path, start, content(), known, request.again)
        return self.start

    def _text(self, content: Content, size: int, request: Request) -> Iterator[Part]:
        cursor, consumed = self._resume(content, request), Consumed()
        form = surveyed_format(self.name, content, request, kept=cursor.conventions)
        cursor = replace(cursor, conventions=form.survey.kept)
        consumed.with_line_feeds(_start_of(content))
        for block in blocks(_after(content(), cursor.size, consumed), form, consumed):
            after = replace(advanced(cursor, consumed), open_line=consumed.open_line and form.line_based)
            yield Part(partial(form.records, block), after, min(consumed.size / max(size, 1), 1))

    def _rows(self, table: str, file: IO[bytes], content: Content, request: Request) -> Iterator[Part]:
        cursor, whole = self._resume(content, request), Consumed(line_end=b"\n")
        for chunk in content():
            whole.add(chunk)
        survey = Survey(self.name, request.options, cursor.conventions | {"format": table.title()})
        cursor = replace(advanced(cursor, whole), lines=cursor.lines, conventions=survey.kept)
        return table_parts(survey, lambda: TABLES[table](alongside(file), self.name), cursor)


Source = Values | Pipe | File


def source_of(events: Any) -> Source:
    """A path, "-" for standard input, one dict or many, or a data frame."""
    if not isinstance(events, str | os.PathLike):
        if isinstance(events, bytes) or not (isinstance(events, Iterable) or is_frame(events)):
            raise InputError(f"Events come as a path, dicts or a data frame, not as {type(events).__name__}.")
        return Values(events)
    if is_address(path := os.fspath(events)):
        raise InputError("A Kafka topic can only be fed.")
    with read_errors(path):
        return File(path) if path != "-" and stat.S_ISREG(Path(path).stat().st_mode) else Pipe(path)


def parsed(records: Records, cursor: Cursor | None = None, share: float | None = None) -> Part:
    return Part(lambda types: records, cursor, share)


def surveyed_format(
    name: str, content: Content, request: Request, live: bool = False, kept: Mapping[str, Any] | None = None
) -> TextFormat:
    """The format of text that can be read twice, so that its survey can look ahead."""
    start, types = _start_of(content), request.types()
    form = text_format(name, start, request.options, live, types, kept)

    def ahead() -> Iterator[Parser]:
        # The header is found anew, to pass it. Faults are left to the reading proper.
        layout = form.survey.kept["layout"] or {"separator": None, "names": ()}
        options = replace(request.options, separator=layout["separator"])
        fields: Types = {**dict.fromkeys(layout["names"], "text"), **types}
        scout = text_format(name, start, options, True, fields, {"format": form.survey.kept["format"]})
        with suppress(InputError, LimitError):
            for block in blocks(content(WINDOW_BYTES), scout, Consumed()):
                yield from [] if block.fault else [partial(scout.parse, block)]

    form.survey.ahead = ahead
    return form


def table_parts(
    survey: Survey, frames: Callable[[], Iterable[pl.DataFrame]], cursor: Cursor | None = None
) -> Iterator[Part]:
    """The rows after the cursor."""

    def parser(records: Records) -> Parser:
        return lambda types, conventions: records

    survey.ahead = lambda: map(parser, from_frames(frames()))
    for records in from_frames(frames(), cursor.lines if cursor else 0, survey.block_bytes):
        cursor = cursor and replace(cursor, lines=cursor.lines + len(records.frame))
        yield Part(partial(survey.read, parser(records)), cursor)


def advanced(cursor: Cursor, consumed: Consumed) -> Cursor:
    return replace(
        cursor,
        size=consumed.size,
        hash=consumed.hasher.hexdigest(),
        head=head_hash(consumed.head),
        lines=consumed.lines,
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


def _after(chunks: Iterable[bytes], size: int, consumed: Consumed) -> Iterator[bytes]:
    for chunk in chunks:
        if (skip := size - consumed.size) > 0:
            consumed.add(chunk[:skip])
        if rest := chunk[max(skip, 0) :]:
            size = 0
            yield rest


def _printable(path: str) -> str:
    text = os.fsencode(path).decode(errors="backslashreplace")
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
