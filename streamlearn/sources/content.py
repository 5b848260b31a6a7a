"""The bytes of a file at a location, as a cursor counts them: decompressed, and as UTF-8 unless it is a table."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from io import BytesIO
from typing import IO

from xopen import xopen

from streamlearn.batch import HEAD_BYTES
from streamlearn.sources.chunks import alongside, as_utf8, decompressed, encoding_of, spooled
from streamlearn.sources.formats import table_format
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.tape import Tape

CHUNK_BYTES = 2**22  # Parts end where blocks do, so another size would give other digests.

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class FileContent:
    def __init__(self, location: Location, options: Options, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.location, self._options, self._chunk_bytes = location, options, chunk_bytes

    @cached_property
    def _mark(self) -> bytes:
        with self.location.open() as file:
            return file.read(16)

    @cached_property
    def _compressed(self) -> bool:
        with BytesIO(self._mark) as plain, xopen(plain, "rb", threads=0) as file:
            return file is not plain

    @cached_property
    def table(self) -> str | None:
        start = next(self._unpacked(HEAD_BYTES), b"") if self._compressed else self._mark
        return table_format(self.location.name, start, self._options)

    @property
    def seekable(self) -> bool:
        """Whether a byte can be reached without reading those before it."""
        return not self._compressed and bool(self.table or not encoding_of(self._mark, self._options.encoding))

    def head(self) -> bytes:
        return b"".join(Tape(self.chunks(HEAD_BYTES)).take(HEAD_BYTES))

    def chunks(self, size: int | None = None, offset: int = 0) -> Iterator[bytes]:
        size = size or self._chunk_bytes
        if offset and self.seekable:
            order_mark = 0 if self.table else len(self._mark) - len(b"".join(as_utf8([self._mark], None)))
            return self._unpacked(size, offset + order_mark)
        chunks = self._unpacked(size)
        return Tape(chunks if self.table else as_utf8(chunks, self._options.encoding)).after(offset)

    @contextmanager
    def whole(self) -> Iterator[Opener]:
        """A way to open a table for reading at any place."""
        if not self._compressed:
            yield self.location.open
            return
        with spooled(self.chunks()) as file:
            yield partial(alongside, file)

    def _unpacked(self, size: int, offset: int = 0) -> Iterator[bytes]:
        with self.location.open() as file:
            if offset:
                file.seek(offset)
            yield from decompressed(file, size) if self._compressed else iter(partial(file.read, size), b"")  # type: ignore[arg-type]
