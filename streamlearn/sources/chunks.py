"""Reads the bytes of a file or a pipe in chunks, decompressed and as UTF-8."""

import codecs
import fcntl
import io
import json
import os
import select
import stat
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from tempfile import TemporaryFile
from threading import Event
from typing import IO, Any, BinaryIO, cast

from xopen import xopen

from streamlearn.errors import InputError

CHUNK_BYTES = 6 * 2**20  # Larger ones would take a feed of many texts past 600 MB.

_GATHER_SECONDS = 0.03  # The longest that bytes from a pipe wait for more
_PAUSE_SECONDS = 0.002
_POLL_SECONDS = 0.05


@contextmanager
def read_errors(source: str) -> Iterator[None]:
    """Turn the errors of reading into messages that name the source."""
    try:
        yield
    except EOFError:
        raise InputError(f"{source} is cut off before the end of its compressed data.") from None
    except UnicodeError as error:
        raise InputError(
            f"{source} is not text in the encoding that --encoding or its byte order mark names: {error}."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None


class ChunkBuffer:
    """A buffer gives out bytes that come in chunks, up to any byte."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._held = filter(None, chunks), b""

    def next_byte(self) -> bytes:
        """Return the byte that comes next without taking it, or nothing at the end."""
        self._held = self._held or next(self._chunks, b"")
        return self._held[:1]

    def take(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes."""
        while size > 0 and self.next_byte():
            chunk, self._held = self._held[:size], self._held[size:]
            size -= len(chunk)
            yield chunk

    def after(self, size: int) -> Iterator[bytes]:
        """Yield all but the next `size` bytes."""
        for _ in self.take(size):
            pass
        yield from self

    def __iter__(self) -> Iterator[bytes]:
        return chain([self._held] if self._held else [], self._chunks)


def peek(chunks: Iterator[bytes], enough: Callable[[bytes], object]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first bytes, and all the chunks with those bytes still among them."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) > 2**20 or enough(start):
            break
    return start, chain([start] if start else [], chunks)


def line_chunks(file: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """Yield chunks that end with a line where they can. Such a chunk becomes a block without being copied."""
    size = size or CHUNK_BYTES
    while True:
        offset = file.tell()
        file.seek(offset + size)
        to_line_end = size + file.read(min(size, 2**14)).find(b"\n") + 1
        file.seek(offset)
        if not (chunk := file.read(to_line_end)):
            return
        yield chunk


def file_chunks(descriptor: int) -> Iterator[bytes]:
    """Yield an open file's decompressed bytes from its start. Several of these can be read in turns."""
    file = io.BufferedReader(_OnDescriptor(descriptor))
    yield from decompressed(file) if is_compressed(descriptor) else line_chunks(file)


def is_compressed(descriptor: int) -> bool:
    return is_packed(os.pread(descriptor, 16, 0))


def is_packed(start: bytes) -> bool:
    """Tell whether a file that starts with these bytes is compressed."""
    with io.BytesIO(start) as plain, xopen(plain, "rb", threads=0) as file:
        return file is not plain


def pipe_chunks(descriptor: int, stop: Event) -> Iterator[bytes]:
    """Yield bytes as soon as they arrive, until the pipe ends or `stop` is set."""
    with suppress(OSError, AttributeError):  # Fewer system calls, where Linux allows it
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
    return decompressed(io.BufferedReader(_Pipe(descriptor, stop)), method="read1")


def has_no_writer(descriptor: int) -> bool:
    """Tell whether all that a pipe will ever hold has been written to it."""
    watch = select.poll()
    watch.register(descriptor, select.POLLHUP)
    return bool(watch.poll(0)) or stat.S_ISREG(os.fstat(descriptor).st_mode)


def decompressed(packed: IO[bytes], size: int | None = None, method: str = "read") -> Iterator[bytes]:
    """Yield a file's bytes, decompressed if need be. The `method` "read1" does not wait for a chunk to fill."""
    try:
        with xopen(cast("BinaryIO", packed), "rb", threads=0) as file:
            while chunk := getattr(file, method)(size or CHUNK_BYTES):
                yield chunk
    except (OSError, EOFError):
        raise
    except Exception as error:  # Each decompressor has an error class of its own.
        raise OSError(f"its compressed data is damaged ({error})") from error


def encoding_of(start: bytes, given: str | None) -> str | None:
    """Return the encoding that a byte order mark declares, or else the one given. None stands for UTF-8.

    >>> encoding_of("x".encode("utf-16"), None), encoding_of(b"x", "latin-1")
    ('utf-16', 'latin-1')
    """
    marked = {"utf-8-sig": None, "utf-16": "utf-16", "utf-32": "utf-32"}
    return marked.get(json.detect_encoding(start), given)


def as_utf8(chunks: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yield text as UTF-8 without a byte order mark."""
    start, rest = peek(iter(chunks), lambda start: len(start) >= 4 or b"\n" in start)
    if encoding := encoding_of(start, encoding):
        rest = (text.encode() for text in codecs.iterdecode(rest, encoding))
    yield next(rest, b"").removeprefix(codecs.BOM_UTF8)
    yield from rest


@contextmanager
def spooled(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Write the chunks to a temporary file, and give that from its start."""
    with TemporaryFile() as file:
        file.writelines(chunks)
        file.seek(0)
        yield file


def alongside(file: IO[bytes]) -> IO[bytes]:
    """Open the same file again from its start, with a position of its own."""
    return io.BufferedReader(_OnDescriptor(file.fileno()))


class Positioned(io.RawIOBase):
    """A reader with a position of its own, in a file that others read too. A subclass finds the bytes."""

    _offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._size()
        elif whence == os.SEEK_CUR:
            offset += self._offset
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        size = self._read_at(self._offset, buffer)
        self._offset += size
        return size

    @abstractmethod
    def _size(self) -> int: ...

    @abstractmethod
    def _read_at(self, offset: int, buffer: Any) -> int: ...


class _OnDescriptor(Positioned):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def _size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def _read_at(self, offset: int, buffer: Any) -> int:
        return os.preadv(self._descriptor, [buffer], offset)


class _Pipe(io.RawIOBase):
    """A reader that gathers a burst into one read. Told to stop, it finishes its line if the rest comes soon."""

    def __init__(self, descriptor: int, stop: Event) -> None:
        self._descriptor, self._stop = descriptor, stop
        self._in_line = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stop.is_set():
            if self._ready(_POLL_SECONDS):
                return self._gather(memoryview(buffer), _PAUSE_SECONDS)
        if self._in_line and self._ready(_POLL_SECONDS):
            return self._gather(memoryview(buffer), _POLL_SECONDS)
        return 0

    def _gather(self, buffer: memoryview, pause: float) -> int:
        size, deadline, stopping = 0, time.monotonic() + _GATHER_SECONDS, self._stop.is_set()
        step = 1 if stopping else len(buffer)  # A stop must leave the next line in the pipe.
        while count := os.readv(self._descriptor, [buffer[size : size + step]]):
            size += count
            self._in_line = buffer[size - 1] != ord("\n")
            is_done = size == len(buffer) or (stopping and not self._in_line)
            if is_done or time.monotonic() > deadline or not self._ready(pause):
                break
        if stopping:
            self._in_line = False
        return size

    def _ready(self, seconds: float) -> bool:
        return bool(select.select([self._descriptor], [], [], seconds)[0])
