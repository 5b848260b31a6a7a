"""Cuts bytes at the ends of records, in bounded memory."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl
import xxhash

from streamlearn.batch import HEAD_BYTES
from streamlearn.limits import settings
from streamlearn.model.conventions import Conventions
from streamlearn.numerics import Ints
from streamlearn.sources.records import Records, Types
from streamlearn.sources.sniffer import WINDOW_BYTES, Sniffer

NEWLINE = ord("\n")
_TOO_LONG, _STOPPED = "the record is longer than", "the feed was stopped before the record's end"
INCOMPLETE = (_TOO_LONG, _STOPPED)  # How the reasons begin for which only a part of the record may have been kept

# A reject takes some 500 bytes however short its line, so short lines and faulty ones come in smaller blocks.
_SHORT_LINE_BYTES = 16
_FEWER_LINES = 2**16
_SAMPLE_BYTES = 2**14
_PIECE_BYTES = 2**19  # A piece of this size stays in the processor's cache.


def count(data: bytes, byte: int) -> int:
    """Count a byte, ten times as fast as `bytes.count` does."""
    values, piece = np.frombuffer(data, np.uint8), _PIECE_BYTES
    return sum(int(np.count_nonzero(values[start : start + piece] == byte)) for start in range(0, len(data), piece))


def line_spans(data: bytes) -> Ints:
    """Return where each line starts, and where it ends before its line feed."""
    values, last = np.frombuffer(data, np.uint8), [len(data)] if data and not data.endswith(b"\n") else []
    starts = range(0, len(data), _PIECE_BYTES)
    pieces = [start + np.flatnonzero(values[start : start + _PIECE_BYTES] == NEWLINE) for start in starts]
    ends = np.concatenate([*pieces, np.array(last, np.int64)])
    return np.column_stack([np.append(0, ends + 1)[:-1], ends])


@dataclass
class Consumed:
    """The part of a source that has been cut into blocks."""

    size: int = 0
    lines: int = 0
    head: bytes = b""
    open_line: bool = False
    open_start: int | None = None  # Where the last block began, if only the end of the source has ended it
    hasher: xxhash.xxh3_128 = field(default_factory=xxhash.xxh3_128)
    line_end: bytes | None = None  # CR if the first line ends in that alone, else LF

    def with_line_feeds(self, data: bytes) -> bytes:
        """Return the next bytes, with lines that end in LF however the source ends them."""
        if self.line_end is None and (end := re.search(rb"\n|\r(?=[^\n])", data)):
            self.line_end = end[0]
        return data.replace(b"\r", b"\n") if self.line_end == b"\r" else data

    def add(self, data: bytes) -> int:
        """Take these bytes in, and count their line ends."""
        newlines = count(lines := self.with_line_feeds(data), NEWLINE)
        self.size += len(data)
        self.open_start = None if data else self.open_start
        self.lines += newlines
        self.head += data[: HEAD_BYTES - len(self.head)]
        self.open_line = lines[-1] != NEWLINE if data else self.open_line
        self.hasher.update(data)
        return newlines


class Cut(NamedTuple):
    """The end of the whole records in some bytes, and what else the search for that end has shown."""

    end: int
    spans: Ints | None = None  # Rows that start with a record's first byte and its end
    as_lines: bytes = b""  # The records, one a line, if they were not written so


@dataclass(frozen=True)
class Block:
    """Some whole records, as their source wrote them."""

    data: bytes
    first_line: int
    newlines: int
    spans: Ints | None = None
    as_lines: bytes = b""
    fault: str | None = None  # Set if the block is one record that cannot be parsed

    @property
    def line_count(self) -> int:
        has_open_line = bool(self.data) and not self.data.endswith(b"\n")
        return self.newlines + 1 if has_open_line else self.newlines

    @cached_property
    def lines(self) -> Ints:
        """The start and the end of each line."""
        return line_spans(self.data)

    def locate(self, spans: Ints) -> Iterator[tuple[int, bytes]]:
        lines = self.first_line + np.searchsorted(self.lines[:, 1], spans[:, 0])
        texts = (self.data[start:end].removesuffix(b"\r") for start, end in spans[:, :2].tolist())
        return zip(lines.tolist(), texts, strict=True)


class TextFormat(ABC):
    """Cuts and parses one source. Blocks are cut in order, and may be parsed side by side."""

    line_based = True

    def __init__(self, sniffer: Sniffer) -> None:
        self.sniffer, self.source = sniffer, sniffer.source
        self.faulty = False  # Whether much of the last block parsed was malformed
        self.limit = settings().max_record_bytes
        self.too_long = f"{_TOO_LONG} the {self.limit:,} bytes of STREAMLEARN_MAX_RECORD_BYTES"

    def cut(self, data: bytes, first_line: int, final: bool) -> Cut:
        return Cut(len(data) if final else data.rfind(b"\n") + 1)

    def check_end(self, rest: bytes) -> None:  # noqa: B027
        """Raise if a source may not end with these bytes after its last record."""

    def holds_record(self, rest: bytes) -> bool:
        """Tell whether these bytes after the last whole record begin another."""
        return bool(rest.strip())

    @abstractmethod
    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records: ...

    def records(self, block: Block, types: Types) -> Records:
        if block.fault is None:
            if len(block.data) > 8 * WINDOW_BYTES:
                self.sniffer.glance(types)
            records = self.sniffer.read(partial(self.parse, block), types)
            self.faulty = 4 * len(records.malformed) > len(records.frame)
            return records

        def locate(rows: Sequence[int]) -> list[tuple[int, bytes]]:
            return [(block.first_line, block.data)]

        return Records(pl.DataFrame(height=1), {0: block.fault}, locate)

    def has_long_line(self, data: bytes) -> bool:
        start = 0
        while len(data) - start > self.limit:
            if (end := data.rfind(b"\n", start, start + self.limit + 1)) < 0:
                return True
            start = end + 1
        return False


def blocks(
    chunks: Iterable[bytes], form: TextFormat, consumed: Consumed, stopped: Callable[[], bool] = lambda: False
) -> Iterator[Block]:
    """Cut chunks into blocks. As each is yielded, `consumed` stands at its end.

    `stopped` tells whether the chunks ended before the source did.
    """
    held, rest = b"", (piece for chunk in chunks for piece in _pieces(chunk, form))

    def take(final: bool) -> Iterator[Block]:
        nonlocal held
        while held:
            lines = consumed.with_line_feeds(held)
            cut = form.cut(lines, consumed.lines + 1, final and not form.line_based)
            is_open = final and form.line_based and not cut.end  # The rest may be a record that is half written.
            if is_open:
                cut = form.cut(lines, consumed.lines + 1, True)
            if not cut.end:
                return
            data, held, line, start = held[: cut.end], held[cut.end :], consumed.lines + 1, consumed.size
            newlines = consumed.add(data)
            consumed.open_start = start if is_open else None
            yield Block(data if consumed.line_end != b"\r" else lines[: cut.end], line, newlines, *cut[1:])

    for chunk in rest:
        held += chunk
        yield from take(final=False)
        while len(held) > form.limit + 1 and form.line_based:  # Only the start of an endless line is kept.
            overlong, start = Block(held[: form.limit], consumed.lines + 1, 0, fault=form.too_long), consumed.size
            while held and not (end := consumed.with_line_feeds(held).find(b"\n") + 1):
                consumed.add(held)
                held = next(rest, b"")
            consumed.add(held[:end])
            held, consumed.open_start = held[end:], None if end else start
            yield overlong
            yield from take(final=False)
    if not stopped():
        yield from take(final=True)
        form.check_end(held)
    elif form.holds_record(held):
        yield Block(held, consumed.lines + 1, 0, fault=_STOPPED)


def _pieces(chunk: bytes, form: TextFormat) -> Iterator[bytes]:
    line_bytes, start = _SAMPLE_BYTES // (chunk.count(b"\n", 0, _SAMPLE_BYTES) + 1) + 1, 0
    while start < len(chunk):
        size = _FEWER_LINES * line_bytes if form.faulty or line_bytes < _SHORT_LINE_BYTES else len(chunk)
        size = min(size, form.sniffer.block_bytes or size)
        yield chunk[start : start + size]
        start += size
