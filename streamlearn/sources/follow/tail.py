"""One generation, read in instalments."""

import codecs
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from streamlearn.batch import Cursor
from streamlearn.errors import InputError
from streamlearn.sources.blocks import Block, Consumed, TextFormat, blocks
from streamlearn.sources.chunks import CHUNK_BYTES, file_chunks, is_compressed
from streamlearn.sources.follow.generations import Generation
from streamlearn.sources.formats import table_format, text_format
from streamlearn.sources.inputs import Part, Request, advanced, parsed
from streamlearn.sources.records import Records

_WITNESS_BYTES = 1024  # So many are read twice, to notice a file that was emptied and has grown again.
_NO_INODE = "deleted"  # The file system soon gives that of a deleted file to another.


def empty_part(cursor: Cursor) -> Part:
    return parsed(Records(pl.DataFrame(), {}, lambda rows: ()), cursor)


def closing_part(cursor: Cursor) -> Part:
    """No records, and a cursor that says that none will come."""
    return empty_part(replace(cursor, following=False))


class Tail:
    """The cursor moves by whole lines: the end of a half-written one is waited for."""

    def __init__(self, generation: Generation, cursor: Cursor, request: Request) -> None:
        self.generation, self._request = generation, request
        self.cursor = replace(cursor, inode=generation.inode, following=True, again=False, host=socket.gethostname())
        self.truncated = False
        self.active = time.monotonic()  # When it last grew, or was still the file that its writer has open
        self._consumed = Consumed()
        self._form: TextFormat | None = None
        self._archive = file_chunks(generation.descriptor) if is_compressed(generation.descriptor) else None
        self._decoder = codecs.getincrementaldecoder(request.options.encoding)() if request.options.encoding else None
        self._offset, self._witness, self._held = 0, b"", b""
        self._overlong: Block | None = None

    @property
    def lag_bytes(self) -> int:
        return 0 if self._archive else max(os.fstat(self.generation.descriptor).st_size - self._offset, 0)

    @property
    def has_begun(self) -> bool:
        return self._offset > 0 or self.cursor.size > 0

    def parts(self) -> Iterator[Part]:
        """Up to the file's present end. Each part must be committed before the next is asked for."""
        while not self._request.stop.is_set() and (chunk := self._read()):
            self.active = time.monotonic()
            self._held += self._decoder.decode(chunk).encode() if self._decoder else chunk
            yield from self._take(final=False)

    def finish(self) -> Iterator[Part]:
        """Nothing more will be written, so a last line without its end counts too."""
        yield from self._take(final=True)
        if self.cursor.size:
            yield closing_part(replace(self.cursor, inode=_NO_INODE) if self.generation.is_deleted else self.cursor)

    def _read(self) -> bytes:
        if self._archive:
            return next(self._archive, b"")
        size = len(self._witness) + min(self.lag_bytes, CHUNK_BYTES)
        data = os.pread(self.generation.descriptor, size, self._offset - len(self._witness))
        self.truncated |= not data.startswith(self._witness)
        if self.truncated:
            return b""
        chunk, self._witness = data[len(self._witness) :], data[-_WITNESS_BYTES:]
        self._offset += len(chunk)
        return chunk

    def _take(self, final: bool) -> Iterator[Part]:
        if not self._consumed.size:
            self._held = self._held.removeprefix(codecs.BOM_UTF8)
        if (form := self._form or self._open_form(final)) is None:
            return
        if (skip := self.cursor.size - self._consumed.size) > 0:
            self._consumed.add(self._held[:skip])
            self._held = self._held[skip:]
        if self.cursor.open_line and self._consumed.size == self.cursor.size and self._held[:1] not in b"\r\n":
            raise InputError(
                f"{self.generation.name} was fed while its line {self.cursor.lines + 1:,} was half written, and that "
                "has grown; move the lines after it to a new file."
            )
        for block in self._blocks(form, final):
            if len((records := form.records(block, self._request.types())).frame):
                cursor = replace(advanced(self.cursor, self._consumed), conventions=form.survey.kept)
                self.cursor = replace(cursor, modified=self.generation.modified, open_line=self._consumed.open_line)
                yield parsed(records, self.cursor)

    def _open_form(self, final: bool) -> TextFormat | None:
        """Once there is a whole line to tell the format by."""
        name, options, types = self.generation.name, self._request.options, self._request.types()
        if not self._held.strip() or not (final or b"\n" in self._held.lstrip() or len(self._held) >= CHUNK_BYTES):
            return None
        form = text_format(self.cursor.path, self._held, options, live=True, fields=types, kept=self.cursor.conventions)
        if table_format(name, self._held, options) or not form.line_based:
            raise InputError(f"{name} cannot be followed: that takes JSON Lines, CSV or TSV.")
        self._form = form
        return form

    def _blocks(self, form: TextFormat, final: bool) -> Iterator[Block]:
        consumed = self._consumed
        if self._overlong is None and len(self._held) > form.limit and b"\n" not in self._held:
            self._overlong = Block(self._held[: form.limit], consumed.lines + 1, 0, fault=form.too_long)
        if overlong := self._overlong:  # Only the start of an endless line is kept.
            end = self._held.find(b"\n") + 1
            consumed.add(self._held[: end or None])
            self._held = self._held[end:] if end else b""
            if end or final:
                self._overlong = None
                yield overlong
        data, before = self._held if final else self._held[: self._held.rfind(b"\n") + 1], consumed.size
        for block in blocks([data], form, consumed, stopped=lambda: not final):
            if consumed.size > before:  # Otherwise it is a quoted cell that is still open.
                self._held, before = self._held[consumed.size - before :], consumed.size
                yield block
