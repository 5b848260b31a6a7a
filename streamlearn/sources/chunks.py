"""The decompressed, UTF-8 bytes of a file or a pipe."""

import codecs
import fcntl
import io
import json
import os
import select
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from tempfile import TemporaryFile
from threading import Event
from typing import IO, Any, BinaryIO

from xopen import xopen

from streamlearn.errors import InputError

CHUNK_BYTES = 2**23

_GATHER_SECONDS = 0.03  # The longest that bytes from a pipe wait for more
_PAUSE_SECONDS = 0.002
_POLL_SECONDS = 0.05


@contextmanager
def read_errors(source: str) -> Iterator[None]:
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


def file_chunks(descriptor: int, size: int | None = None) -> Iterator[bytes]:
    """From the file's start. Several of these can be read in turns."""
    size = size or CHUNK_BYTES
    if is_compressed(descriptor):
        yield from decompressed(io.BufferedReader(_Positioned(descriptor)), size)
        return
    offset = 0
    while True:  # A chunk that ends with a line becomes a block without being copied.
        to_line_end = size + os.pread(descriptor, min(size, 2**14), offset + size).find(b"\n") + 1
        if not (chunk := os.pread(descriptor, to_line_end, offset)):
            return
        offset += len(chunk)
        yield chunk


def is_compressed(descriptor: int) -> bool:
    plain = io.BufferedReader(_Positioned(descriptor))
    with plain, xopen(plain, "rb", threads=0) as file:
        return file is not plain


def pipe_chunks(descriptor: int, stop: Event) -> Iterator[bytes]:
    """As soon as bytes arrive, until the pipe ends or `stop` is set."""
    with suppress(OSError, AttributeError):  # Fewer system calls, where Linux allows it
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
    return decompressed(io.BufferedReader(_Pipe(descriptor, stop)), method="read1")


def has_no_writer(descriptor: int) -> bool:
    watch = select.poll()
    watch.register(descriptor, select.POLLHUP)
    return bool(watch.poll(0)) or stat.S_ISREG(os.fstat(descriptor).st_mode)


def decompressed(packed: BinaryIO, size: int = CHUNK_BYTES, method: str = "read") -> Iterator[bytes]:
    try:
        with xopen(packed, "rb", threads=0) as file:
            while chunk := getattr(file, method)(size):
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
    rest, first = iter(chunks), b""
    while len(first) < 4 and b"\n" not in first and (chunk := next(rest, None)) is not None:
        first += chunk
    if encoding := encoding_of(first, encoding):
        rest = (text.encode() for text in codecs.iterdecode(chain([first], rest), encoding))
        first = next(rest, b"")
    yield first.removeprefix(codecs.BOM_UTF8)
    yield from rest


@contextmanager
def spooled(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Parquet and Arrow are read from their ends, so a compressed or piped one goes to a temporary file first."""
    with TemporaryFile() as file:
        file.writelines(chunks)
        file.seek(0)
        yield file


def alongside(file: IO[bytes]) -> IO[bytes]:
    """The same file from its start, with a position of its own."""
    return io.BufferedReader(_Positioned(file.fileno()))


class _Positioned(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._offset = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, os.fstat(self._descriptor).st_size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._descriptor, [buffer], self._offset)
        self._offset += size
        return size


class _Pipe(io.RawIOBase):
    """Gathers a burst into one read. Told to stop, it ends after the line that it is in, if the rest comes soon."""

    def __init__(self, descriptor: int, stop: Event) -> None:
        self._descriptor, self._stop = descriptor, stop
        self._in_line = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stop.is_set():
            if self._ready(_POLL_SECONDS):
                return self._gather(memoryview(buffer), _PAUSE_SECONDS)
        return self._gather(memoryview(buffer), _POLL_SECONDS) if self._in_line and self._ready(_POLL_SECONDS) else 0

    def _gather(self, buffer: memoryview, pause: float) -> int:
        size, deadline, stopping = 0, time.monotonic() + _GATHER_SECONDS, self._stop.is_set()
        while count := os.readv(self._descriptor, [buffer[size : size + 1 if stopping else None]]):
            size += count
            self._in_line = buffer[size - 1] != ord("\n")
            if (
                size == len(buffer)
                or (stopping and not self._in_line)
                or time.monotonic() > deadline
                or not self._ready(pause)
            ):
                break
        self._in_line &= not stopping
        return size

    def _ready(self, seconds: float) -> bool:
        return bool(select.select([self._descriptor], [], [], seconds)[0])
