"""Bytes that come in chunks, and are wanted up to a given one."""

from collections.abc import Iterable, Iterator
from itertools import chain


class Tape:
    """Chunks that can be taken by the byte."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._held = filter(None, chunks), b""

    def take(self, size: int) -> Iterator[bytes]:
        while size > 0 and (held := self._held or next(self._chunks, b"")):
            chunk, self._held = held[:size], held[size:]
            size -= len(chunk)
            yield chunk

    def after(self, size: int) -> Iterator[bytes]:
        for _ in self.take(size):
            pass
        yield from self

    def __iter__(self) -> Iterator[bytes]:
        return chain([self._held] if self._held else [], self._chunks)
