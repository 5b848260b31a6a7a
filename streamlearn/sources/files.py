"""Reads files, for `feed`, `--dry-run`, HTTP bodies and backfills."""

import codecs
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import IO, Any

import polars as pl

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError, LimitError
from streamlearn.sources.blocks import Consumed, TextFormat, blocks
from streamlearn.sources.chunks import (
    ChunkBuffer,
    alongside,
    as_utf8,
    decompressed,
    encoding_of,
    is_packed,
    line_chunks,
    peek,
    spooled,
)
from streamlearn.sources.formats import table_format, text_format
from streamlearn.sources.options import Options
from streamlearn.sources.records import Parser, Types
from streamlearn.sources.resume import head_hash
from streamlearn.sources.sniffer import WINDOW_BYTES, Sniffer
from streamlearn.sources.tables import arrow_frames, from_frames, group_rows, parquet_frames

Opener = Callable[[], AbstractContextManager[IO[bytes]]]  # Each call gives the file from its start.


class FileReader:
    """A reader takes a file that can be opened many times.

    The file's content is its bytes, decompressed, and as UTF-8 if it is text. With `chunk_bytes` the chunks have
    exactly that size. Otherwise they end with a line, which saves copying them.
    """

    def __init__(self, name: str, opener: Opener, options: Options, chunk_bytes: int | None = None) -> None:
        self.name, self._open, self._options, self._chunk_bytes = name, opener, options, chunk_bytes

    @cached_property
    def _first_bytes(self) -> bytes:
        with self._open() as file:
            return file.read(16)

    @cached_property
    def is_compressed(self) -> bool:
        return is_packed(self._first_bytes)

    @cached_property
    def table(self) -> str | None:
        """The file's format, if that is "parquet" or "arrow"."""
        start = next(self.unpacked(HEAD_BYTES), b"") if self.is_compressed else self._first_bytes
        return table_format(self.name, start, self._options)

    @property
    def seekable(self) -> bool:
        """Whether a byte of the content can be reached without reading those before it."""
        return not self.is_compressed and bool(self.table or not encoding_of(self._first_bytes, self._options.encoding))

    def start(self, size: int = WINDOW_BYTES) -> bytes:
        """Return at least so many of the content's first bytes, or else all."""
        return peek(self.chunks(size), lambda start: len(start) >= size)[0]

    def unpacked(self, size: int | None = None, offset: int = 0) -> Iterator[bytes]:
        """Yield the file's bytes, decompressed but not decoded. Only a plain file may have an `offset`."""
        size = size or self._chunk_bytes
        with self._open() as file:
            if offset:
                file.seek(offset)
            if self.is_compressed:
                yield from decompressed(file, size)
            elif size and self._chunk_bytes:
                yield from iter(partial(file.read, size), b"")
            else:
                yield from line_chunks(file, size)

    def chunks(self, size: int | None = None, offset: int = 0) -> Iterator[bytes]:
        """Yield the content from `offset` on."""
        if offset and self.seekable:
            if not self.table and self._first_bytes.startswith(codecs.BOM_UTF8):
                offset += len(codecs.BOM_UTF8)
            return self.unpacked(size, offset)
        chunks = self.unpacked(size)
        return ChunkBuffer(chunks if self.table else as_utf8(chunks, self._options.encoding)).after(offset)

    def text_format(self, types: Types, kept: Mapping[str, Any] | None = None, live: bool = False) -> TextFormat:
        """Return the format of the text, with a sniffer that can look ahead in the file."""
        form = text_format(self.name, self.start(), self._options, live, types, kept)
        form.sniffer.ahead = partial(self._from_start, types, form.sniffer.kept)
        return form

    def _from_start(self, types: Types, kept: Mapping[str, Any]) -> Iterator[Parser]:
        """Yield all of the text in small blocks, for a sniffer."""
        form = text_format(self.name, b"", self._options, True, types, kept)
        with suppress(InputError, LimitError):  # Faults are left to the reading proper.
            for block in blocks(self.chunks(WINDOW_BYTES), form, Consumed()):
                if not block.fault:
                    yield partial(form.parse, block)

    def text_after(self, cursor: Cursor, consumed: Consumed) -> ChunkBuffer:
        """Return the text after a cursor, and add what comes before it to `consumed`."""
        consumed.with_line_feeds(self.start())
        rest = ChunkBuffer(self.chunks())
        for chunk in rest.take(cursor.size):
            consumed.add(chunk)
        return rest

    @contextmanager
    def open_table(self) -> Iterator["TableFile"]:
        """Open Parquet or Arrow. They are read from their ends, so a compressed file is unpacked to the disk first."""
        assert self.table is not None
        if self.is_compressed:
            with spooled(self.unpacked()) as file:
                yield TableFile(self.name, partial(alongside, file), self.table, self._options)
        else:
            yield TableFile(self.name, self._open, self.table, self._options)

    def table_cursor(self, cursor: Cursor) -> Cursor:
        """Return the cursor with the hash of all the content. A table's cursor counts its rows as lines."""
        rest = ChunkBuffer(self.chunks())
        whole = Consumed(head=b"".join(rest.take(HEAD_BYTES)), lines=cursor.lines)
        for chunk in chain([whole.head], rest):
            whole.hasher.update(chunk)
            whole.size += len(chunk)
        return advanced(cursor, whole)


class TableFile:
    """An uncompressed Parquet or Arrow file. An Arrow file counts as one row group."""

    def __init__(self, name: str, opener: Opener, table: str, options: Options) -> None:
        self._name, self.open, self._table, self._options = name, opener, table, options

    def frames(self, rules: int, groups: range | None = None) -> Iterator[pl.DataFrame]:
        with self.open() as file:
            if self._table == "arrow":
                yield from arrow_frames(file, self._name)
            else:
                yield from parquet_frames(file, self._name, groups, rules)

    def group_rows(self) -> list[int]:
        """Return how many rows each row group holds."""
        with self.open() as file:
            if self._table == "arrow":
                return [sum(map(len, arrow_frames(file, self._name)))]
            return group_rows(file, self._name)

    def sniffer(self, kept: Mapping[str, Any]) -> Sniffer:
        """Return a sniffer that can look ahead in the table."""
        sniffer = Sniffer(self._name, self._options, {**kept, "format": self._table.title()})
        frames = partial(self.frames, sniffer.rules)
        sniffer.ahead = lambda: (records.parser for records in from_frames(frames()))
        return sniffer


def advanced(cursor: Cursor, consumed: Consumed) -> Cursor:
    """Return the cursor at the end of what has been consumed."""
    digest, head = consumed.hasher.hexdigest(), head_hash(consumed.head)
    return replace(cursor, size=consumed.size, hash=digest, head=head, lines=consumed.lines, copied=False)


def after_text(cursor: Cursor, consumed: Consumed, form: TextFormat) -> Cursor:
    """Return the cursor at the end of the consumed text, whose last line may have been half written."""
    open_line = consumed.open_line and form.line_based
    return replace(advanced(cursor, consumed), open_line=open_line, open_start=consumed.open_start)
