"""One followed file, read in instalments."""

import codecs
import csv
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile
from typing import Any

from streamlearn.batch import Cursor
from streamlearn.errors import InputError
from streamlearn.model.names import folded
from streamlearn.sources.blocks import BlockCutter, Consumed, TextFormat
from streamlearn.sources.chunks import CHUNK_BYTES, as_utf8, encoding_of, file_chunks, is_compressed
from streamlearn.sources.files import advanced
from streamlearn.sources.follow.files import ListedFile
from streamlearn.sources.follow.samples import sample_of
from streamlearn.sources.formats import table_format, text_format
from streamlearn.sources.inputs import Part, ReadRequest, parsed
from streamlearn.sources.resume import is_rewound, matches, shown_path

_OVERLAP_BYTES = 1024  # So many are read twice, to notice a file that was emptied and has grown again.
_SAMPLE_BYTES = 2**15


class LogFile:
    """A followed file. While it is open, it stays the same one whatever becomes of its name."""

    def __init__(self, entry: ListedFile, encoding: str | None) -> None:
        self.entry, self._encoding = entry, encoding
        self.done: ListedFile | None = None  # How it stood when it was last dealt with
        self.listed = True
        self.may_grow = False  # Whether it must be read once more when it has become quiet
        self.cursor_name: str | None = None
        self.tail: Tail | None = None
        self.active = time.monotonic()  # When it last changed
        self.descriptor: int | None = None

    def open(self) -> int:
        if self.descriptor is None:
            self.descriptor = os.open(self.entry.name, os.O_RDONLY)
            if os.fstat(self.descriptor).st_ino != self.entry.inode:  # It was rotated since it was listed.
                self.close()
                raise FileNotFoundError
        return self.descriptor

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor = self.tail = None

    @property
    def is_deleted(self) -> bool:
        return self.descriptor is not None and os.fstat(self.descriptor).st_nlink == 0

    def content(self) -> Iterator[bytes]:
        """Yield its text, without the NULs that truncation leaves under a writer that is not in append mode."""
        chunks = dropwhile(lambda chunk: not chunk.strip(b"\0"), as_utf8(file_chunks(self.open()), self._encoding))
        yield next(chunks, b"").lstrip(b"\0")
        yield from chunks

    def begins_with(self, cursor: Cursor) -> bool:
        return any(matches(self.content(), [cursor]))


class Sampled(Consumed):
    """The consumed part of a file, which keeps enough of both its ends for a sample."""

    first = last = b""

    def add(self, data: bytes) -> int:
        self.first += data[: _SAMPLE_BYTES - len(self.first)]
        self.last = (self.last + data[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
        return super().add(data)

    def cursor(self, start: Cursor, entry: ListedFile) -> Cursor:
        cursor = replace(advanced(start, self), open_line=self.open_line, open_start=self.open_start, again=False)
        return placed(replace(cursor, sample=sample_of(cursor, self.first, self.last)), entry)


def placed(cursor: Cursor, entry: ListedFile) -> Cursor:
    return replace(cursor, inode=str(entry.inode), modified=entry.modified, host=socket.gethostname())


def _decoder(encoding: str | None) -> Callable[[bytes], bytes]:
    """Return a function that turns each next piece of a text into UTF-8."""
    if encoding is None:
        return bytes
    decoder = codecs.getincrementaldecoder(encoding)()
    return lambda chunk: decoder.decode(chunk).encode()


class Tail:
    """A tail reads a file on from a cursor, which moves by whole lines. It waits for a half-written line's end."""

    def __init__(
        self, file: LogFile, cursor: Cursor, request: ReadRequest, find_predecessor: Callable[[], Cursor | None]
    ) -> None:
        self._file, self.cursor, self._request, self._find_predecessor = file, cursor, request, find_predecessor
        self.truncated = False
        self._consumed = Sampled()
        self._form: TextFormat | None = None  # The first whole line chooses it.
        self._cutter: BlockCutter | None = None
        self.is_compressed = is_compressed(file.open())
        self._archive = file_chunks(file.open()) if self.is_compressed else None
        self._decode: Callable[[bytes], bytes] | None = None  # The file's first bytes choose it.
        self._offset, self._overlap = 0, b""
        self._held = b""  # The text that the cutter has not had yet

    @property
    def lag_bytes(self) -> int:
        return 0 if self._archive else max(self._file.entry.size - self._offset, 0)

    def parts(self, final: bool = False) -> Iterator[Part]:
        """Read as far as the file reached when it was listed. If that is `final`, a line without its end counts."""
        while not self._request.stop.is_set() and (chunk := self._read()):
            self._decode = self._decode or _decoder(encoding_of(chunk, self._request.options.encoding))
            self._held += self._decode(chunk)
            yield from self._take(final=False)
        if self._request.stop.is_set() or self.truncated:
            return
        if final:
            yield from self._take(final=True)
        if self._consumed.size == self.cursor.size > 0 and not is_rewound(self.cursor):
            here = self._consumed.cursor(self.cursor, self._file.entry)
            self.cursor = replace(here, open_start=self.cursor.open_start)

    def _read(self) -> bytes:
        if self._archive:
            return next(self._archive, b"")
        size = len(self._overlap) + min(self.lag_bytes, CHUNK_BYTES)
        data = os.pread(self._file.open(), size, self._offset - len(self._overlap))
        self.truncated |= not data.startswith(self._overlap)
        if self.truncated:
            return b""
        chunk, self._overlap = data[len(self._overlap) :], data[-_OVERLAP_BYTES:]
        self._offset += len(chunk)
        return chunk

    def _take(self, final: bool) -> Iterator[Part]:
        if not self._consumed.size:
            self._held = self._held.removeprefix(codecs.BOM_UTF8).lstrip(b"\0")
        form = self._form = self._form or self._open_form(final)
        if form is None:
            return
        cutter = self._cutter = self._cutter or BlockCutter(form, self._consumed)
        skip = self.cursor.size - self._consumed.size
        if skip > 0:
            self._consumed.add(self._held[:skip])
            self._held = self._held[skip:]
            if self._consumed.size == self.cursor.size and not is_rewound(self.cursor):
                self.truncated = self._consumed.hasher.hexdigest() != self.cursor.hash
        if self.truncated:
            return
        text, self._held = self._held, b""
        for block in chain(cutter.add(text), cutter.finish() if final else ()):
            records = form.records(block, self._request.types())
            if len(records.frame):
                start = replace(self.cursor, conventions=form.sniffer.kept, following=True)
                self.cursor = self._consumed.cursor(start, self._file.entry)
                yield parsed(records, self.cursor, voids=is_rewound(start))

    def _open_form(self, final: bool) -> TextFormat | None:
        """Settle the format, once there is a whole line to tell it by."""
        name, options, types = shown_path(self._file.entry.name), self._request.options, self._request.types()
        has_line = b"\n" in Consumed().with_line_feeds(self._held).lstrip()
        whole = final or self.cursor.size or has_line or len(self._held) >= CHUNK_BYTES
        if not (whole and self._held.strip()):
            return None
        kept = self.cursor.conventions
        if not self.cursor.size:
            kept = {**self._inherited_conventions(), **kept}
        form = text_format(self.cursor.path, self._held, options, live=True, fields=types, kept=kept)
        if table_format(name, self._held, options) or not form.line_based:
            raise InputError(f"{name} cannot be followed: that takes JSON Lines, CSV or TSV.")
        return form

    def _inherited_conventions(self) -> dict[str, Any]:
        """Return the conventions of the file before this one, if this goes on with its rows and has no header.

        A writer whose file is truncated under it does not write the header again.
        """
        predecessor = None if self._held.startswith(b"{") else self._find_predecessor()
        layout = predecessor and predecessor.conventions.get("layout")
        if not predecessor or not layout or layout["header_line"] > 1:  # Otherwise a title might pass for a row.
            return {}
        try:
            line = self._held.lstrip().splitlines()[0].decode(errors="replace")
            cells = next(csv.reader([line], delimiter=layout["separator"], skipinitialspace=True))
        except csv.Error:
            return {}
        names = {folded(name) for name in (*layout["names"], *self._request.types()) if name}
        if len(cells) != layout["width"] or names.intersection(map(folded, cells)):
            return {}
        return {**predecessor.conventions, "layout": {**layout, "header_line": 0}}
