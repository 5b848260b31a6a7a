"""Every kind of source as a run of records."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from streamlearn.batch import Cursor
from streamlearn.errors import InputError
from streamlearn.model.frames import from_frame, is_frame
from streamlearn.sources.blocks import Consumed, blocks
from streamlearn.sources.chunks import as_utf8, file_chunks, has_no_writer, is_compressed, pipe_chunks, read_errors
from streamlearn.sources.formats import TABLES, Options, spooled, table_format, text_format, uncompressed_name
from streamlearn.sources.records import Records, Types, from_dicts
from streamlearn.sources.resume import Known, head_hash, starting_cursor
from streamlearn.sources.tables import from_frames, table_errors


class Part(NamedTuple):
    parse: Callable[[Types], Records]  # Call it before asking for the next part, until one has had records.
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

    def parts(self, request: Request) -> Iterator[Part]:
        if is_frame(self._values):
            with table_errors(self.name):
                runs = from_frames([from_frame(self._values)])
        else:
            runs = from_dicts(self._values, request.types)
        return map(parsed, runs)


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
            start, chunks = _peek(pipe_chunks(self._descriptor, request.stop))
            if table := table_format(self._path, start, request.options):
                with spooled(chunks) as whole:
                    yield from map(parsed, from_frames(TABLES[table](whole, self.name)))
                return
            start, chunks = _peek(as_utf8(chunks, request.options.encoding), until=b"\n{[")
            form = text_format(self.name, start, request.options, live=True)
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
            if table := table_format(self._path, next(file_chunks(descriptor), b""), request.options):
                with spooled(file_chunks(descriptor)) if compressed else nullcontext(file) as whole:
                    yield from self._rows(TABLES[table](whole, self.name), lambda: file_chunks(descriptor), request)
            else:
                yield from self._text(lambda: as_utf8(file_chunks(descriptor), request.options.encoding), size, request)

    def _resume(self, content: Callable[[], Iterator[bytes]], request: Request) -> tuple[bytes, Cursor]:
        start, chunks = _peek(content())
        path = _printable(uncompressed_name(os.path.realpath(self._path)))
        self.start = starting_cursor(
            self.name, path, start, chunks, request.known(path, head_hash(start)), request.again
        )
        return start, self.start

    def _text(self, content: Callable[[], Iterator[bytes]], size: int, request: Request) -> Iterator[Part]:
        start, cursor = self._resume(content, request)
        form, consumed = text_format(self.name, start, request.options), Consumed()
        if cursor.size:  # The header, if there is one, lies before the cursor.
            form.records(next(blocks(content(), form, Consumed(), lambda: False)), request.types())
        for block in blocks(_after(content(), cursor.size, consumed), form, consumed, lambda: False):
            after = replace(_advanced(cursor, consumed), open_line=consumed.open_line and form.line_based)
            yield Part(partial(form.records, block), after, min(consumed.size / size, 1))

    def _rows(self, frames: Iterable[Any], content: Callable[[], Iterator[bytes]], request: Request) -> Iterator[Part]:
        _, cursor = self._resume(content, request)
        whole, rows = Consumed(), cursor.lines
        for chunk in content():
            whole.add(chunk)
        for records in from_frames(frames, skip=rows):
            rows += len(records.frame)
            yield parsed(records, replace(_advanced(cursor, whole), lines=rows))


Source = Values | Pipe | File


def source_of(events: Any) -> Source:
    """A path, "-" for standard input, one dict or many, or a data frame."""
    if not isinstance(events, str | os.PathLike):
        if isinstance(events, bytes) or not (isinstance(events, Iterable) or is_frame(events)):
            raise InputError(f"Events come as a path, dicts or a data frame, not as {type(events).__name__}.")
        return Values(events)
    path = os.fspath(events)
    with read_errors(path):
        return File(path) if path != "-" and stat.S_ISREG(Path(path).stat().st_mode) else Pipe(path)


def parsed(records: Records, cursor: Cursor | None = None, share: float | None = None) -> Part:
    return Part(lambda types: records, cursor, share)


def _advanced(cursor: Cursor, consumed: Consumed) -> Cursor:
    return replace(
        cursor,
        size=consumed.size,
        hash=consumed.hasher.hexdigest(),
        head=head_hash(consumed.head),
        lines=consumed.lines,
    )


def _peek(chunks: Iterator[bytes], until: bytes = b"") -> tuple[bytes, Iterator[bytes]]:
    """The first bytes that are not blank, up to one of `until` if given; and all the chunks, those bytes too."""
    start = b""
    for chunk in chunks:
        start += chunk
        text = start.lstrip()
        if len(start) > 2**20 or (text and (not until or any(byte in text for byte in until))):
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
    return os.fsencode(path).decode(errors="backslashreplace")
