"""Reads Python's values, pipes, files and HTTP bodies as runs of records."""

import io
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import polars as pl

from streamlearn import forks
from streamlearn.batch import Cursor
from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError, LimitError
from streamlearn.limits import settings
from streamlearn.model.frames import from_frame, is_frame
from streamlearn.sources.blocks import NEWLINE, Block, Consumed, blocks, count
from streamlearn.sources.chunks import (
    alongside,
    as_utf8,
    decompressed,
    has_no_writer,
    is_packed,
    peek,
    pipe_chunks,
    read_errors,
    spooled,
)
from streamlearn.sources.files import FileReader, after_text
from streamlearn.sources.formats import table_format, text_format
from streamlearn.sources.jsonlines import JsonLines
from streamlearn.sources.kafka.address import is_address
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types, from_dicts
from streamlearn.sources.resume import Known, cursor_path, is_rewound, shown_path, starting_cursor
from streamlearn.sources.sniffer import Sniffer
from streamlearn.sources.tables import from_frames, table_errors, unpacked_bytes

_LARGE_ROWS = 2**17
_TELLING_START = re.compile(rb"\s*(\[|\S.*[\r\n])")  # Enough to tell the format by


class Part(NamedTuple):
    """Some records of a source, which are parsed once the types of their fields are known."""

    parse: Callable[[Types], Records]
    cursor: Cursor | None = None  # After these records; its version is that from which the reading began
    share: float | None = None  # How much of the source has been read, from 0 to 1
    voids: bool = False  # The reading began at a record that had been stored half written.


@dataclass(frozen=True)
class ReadRequest:
    """What a source needs to know in order to be read."""

    options: Options
    types: Callable[[], Types]
    stop: Event
    known: Callable[[str, bytes], Known] = lambda path, start: Known()
    again: bool = False
    # If parts are parsed after the last has been yielded, this keeps their file open, since parsing may look ahead.
    open_files: ExitStack | None = None

    @contextmanager
    def files(self) -> Iterator[ExitStack]:
        """Give the stack on which a source opens its files."""
        with ExitStack() as own:
            yield self.open_files or own


class Values:
    """A source of Python's own values: one dict, many dicts, or a data frame."""

    name = "the input"

    def __init__(self, values: Any) -> None:
        self._values = [values] if isinstance(values, Mapping) else values
        self.is_large_frame = is_frame(values) and isinstance(values, Sized) and len(values) > _LARGE_ROWS

    def parts(self, request: ReadRequest) -> Iterator[Part]:
        sniffer = Sniffer(self.name, request.options)
        if not is_frame(self._values):
            return (Part(partial(sniffer.read, parse)) for parse in from_dicts(self._values))
        with table_errors(self.name):
            frame = from_frame(self._values)
        sniffer.ahead = lambda: (records.parser for records in from_frames([frame]))
        return _table_parts(sniffer, [frame])


class Pipe:
    """Standard input, or anything else that can be read only once. It has no cursor."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, "standard input" if path == "-" else shown_path(path)
        self._descriptor = 0

    def ended(self) -> bool:
        return has_no_writer(self._descriptor)

    def parts(self, request: ReadRequest) -> Iterator[Part]:
        with read_errors(self.name), nullcontext() if self._path == "-" else Path(self._path).open("rb", 0) as file:
            self._descriptor = file.fileno() if file else 0
            start, chunks = peek(pipe_chunks(self._descriptor, request.stop), bytes.strip)
            if table := table_format(self._path, start, request.options):
                with request.files() as files:
                    whole = files.enter_context(spooled(chunks))
                    reader = FileReader(self.name, partial(alongside, whole), replace(request.options, format=table))
                    yield from _whole_file_parts(reader, request)
                return
            start, chunks = peek(as_utf8(chunks, request.options.encoding), _TELLING_START.match)
            form = text_format(self.name, start, request.options, live=True, fields=request.types())
            for block in blocks(chunks, form, Consumed(), request.stop.is_set):
                yield Part(partial(form.records, block))


class File:
    """A regular file, which is read from its cursor on."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, shown_path(path)
        self.start: Cursor | None = None  # Where the last reading began

    def parts(self, request: ReadRequest) -> Iterator[Part]:
        with read_errors(self.name), request.files() as files:
            file = files.enter_context(Path(self._path).open("rb"))  # noqa: SIM115
            reader = FileReader(self.name, partial(alongside, file), request.options)
            # A damaged archive shows only at its end, so that is reached before any of it is believed.
            size = sum(map(len, reader.unpacked())) if reader.is_compressed else os.fstat(file.fileno()).st_size
            start, path = reader.start(), cursor_path(self._path)
            known = request.known(path, start)
            self.start = cursor = starting_cursor(self.name, path, start, reader.chunks(), known, request.again)
            if reader.table:
                table = files.enter_context(reader.open_table())
                sniffer = table.sniffer(cursor.conventions)
                cursor = replace(reader.table_cursor(cursor), conventions=sniffer.kept)
                yield from _table_parts(sniffer, table.frames(sniffer.rules), cursor)
                return
            form, consumed = reader.text_format(request.types(), cursor.conventions), Consumed()
            cursor = replace(cursor, conventions=form.sniffer.kept)
            for block in blocks(reader.text_after(cursor, consumed), form, consumed):
                share = min(consumed.size / max(size, 1), 1)
                yield Part(partial(form.records, block), after_text(cursor, consumed, form), share, is_rewound(cursor))


Source = Values | Pipe | File


def source_of(events: Any) -> Source:
    """Return the source for a path, "-" for standard input, one dict or many, or a data frame."""
    forks.check()
    if not isinstance(events, str | os.PathLike):
        if isinstance(events, bytes) or not (isinstance(events, Iterable) or is_frame(events)):
            raise InputError(f"Events come as a path, dicts or a data frame, not as {type(events).__name__}.")
        return Values(events)
    path = os.fspath(events)
    if is_address(path):
        raise InputError("A Kafka topic can only be fed.")
    if path == "-":
        refuse_database_file("/dev/fd/0", "Standard input")
        return Pipe(path)
    refuse_database_file(path)
    with read_errors(path):
        return File(path) if stat.S_ISREG(Path(path).stat().st_mode) else Pipe(path)


def parsed(records: Records, cursor: Cursor | None = None, share: float | None = None, voids: bool = False) -> Part:
    """Return a part for records that have been parsed already."""
    return Part(lambda types: records, cursor, share, voids)


def _table_parts(sniffer: Sniffer, frames: Iterable[pl.DataFrame], cursor: Cursor | None = None) -> Iterator[Part]:
    """Yield the rows after the cursor."""
    for records in from_frames(frames, cursor.lines if cursor else 0, sniffer.block_bytes):
        if cursor:
            cursor = replace(cursor, lines=cursor.lines + len(records.frame))
        yield Part(partial(sniffer.read, records.parser), cursor)


def _whole_file_parts(reader: FileReader, request: ReadRequest) -> Iterator[Part]:
    """Yield all of a file that has no cursor, and cannot be sent again with other options."""
    if reader.table:
        with reader.open_table() as table:
            sniffer = table.sniffer({})
            yield from _table_parts(sniffer, table.frames(sniffer.rules))
    else:
        form = reader.text_format(request.types(), live=True)
        for block in blocks(reader.chunks(), form, Consumed()):
            yield Part(partial(form.records, block))


class IndependentLines:
    """A reader of JSON Lines that come from different senders, so that no line may bear on how another is read."""

    def __init__(self, name: str, options: Options | None = None, kept: Mapping[str, Any] | None = None) -> None:
        sniffer = Sniffer(name, options or Options(), kept)
        sniffer.questions = []
        self._form, self.kept = JsonLines(sniffer), sniffer.kept

    def records(self, data: bytes, types: Types) -> Records:
        return self._form.records(Block(data, 1, count(data, NEWLINE)), types)


class Body:
    """The body of an HTTP request, which is read as a file is."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self._data = name, data

    def parts(self, request: ReadRequest) -> Iterator[Part]:
        with read_errors(self.name):
            chunks, size = [], 0
            for chunk in decompressed(io.BytesIO(self._data)) if is_packed(self._data[:16]) else [self._data]:
                size += len(chunk)
                self._check_size(size)
                chunks.append(chunk)
            data = b"".join(chunks)
            reader = FileReader(self.name, partial(io.BytesIO, data), request.options)
            reader.is_compressed = False  # Unpacking it twice would evade the limit.
            if reader.table:
                self._check_size(unpacked_bytes(reader.table, self.name, data))
            yield from _whole_file_parts(reader, request)

    def _check_size(self, size: int) -> None:
        limit = settings().max_body_bytes
        if size > limit:
            raise LimitError(f"Unpacked, {self.name} is larger than the {limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES.")
