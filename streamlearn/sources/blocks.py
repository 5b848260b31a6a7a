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


def has_long_line(data: bytes, limit: int) -> bool:
    """Tell whether any line is longer than `limit` bytes, with one look for each stretch of that size."""
    start = 0
    while len(data) - start > limit:
        end = data.rfind(b"\n", start, start + limit + 1)
        if end < 0:
            return True
        start = end + 1
    return False


def too_long(limit: int) -> str:
    """Return the reason for rejecting a record of more than `limit` bytes."""
    return f"{_TOO_LONG} the {limit:,} bytes of STREAMLEARN_MAX_RECORD_BYTES"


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
        lines = self.with_line_feeds(data)
        newlines = count(lines, NEWLINE)
        self.size += len(data)
        self.lines += newlines
        self.head += data[: HEAD_BYTES - len(self.head)]
        self.hasher.update(data)
        if data:
            self.open_line, self.open_start = lines[-1] != NEWLINE, None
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
        """Return the line number and the text of the record in each span."""
        lines = self.first_line + np.searchsorted(self.lines[:, 1], spans[:, 0])
        texts = (self.data[start:end].removesuffix(b"\r") for start, end in spans[:, :2].tolist())
        return zip(lines.tolist(), texts, strict=True)


class TextFormat(ABC):
    """A format cuts and parses one source. Blocks are cut in order, and may be parsed side by side."""

    line_based = True

    def __init__(self, sniffer: Sniffer) -> None:
        self.sniffer, self.source = sniffer, sniffer.source
        self.faulty = False  # Whether much of the last block parsed was malformed
        self.limit = settings().max_record_bytes

    def cut(self, data: bytes, first_line: int, final: bool) -> Cut:
        """Find where the whole records at the start of `data` end. If it is `final`, no more bytes follow."""
        return Cut(len(data) if final else data.rfind(b"\n") + 1)

    def check_end(self, rest: bytes) -> None:  # noqa: B027
        """Raise if a source may not end with these bytes after its last record."""

    def holds_record(self, rest: bytes) -> bool:
        """Tell whether these bytes after the last whole record begin another."""
        return bool(rest.strip())

    @abstractmethod
    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records: ...

    def records(self, block: Block, types: Types) -> Records:
        """Parse a block under the conventions that hold for it."""
        if block.fault is None:
            if len(block.data) > 8 * WINDOW_BYTES:
                self.sniffer.settle_from_start(types)
            records = self.sniffer.read(partial(self.parse, block), types)
            self.faulty = 4 * len(records.malformed) > len(records.frame)
            return records

        def locate(rows: Sequence[int]) -> list[tuple[int, bytes]]:
            return [(block.first_line, block.data)]

        return Records(pl.DataFrame(height=1), {0: block.fault}, locate)


class BlockCutter:
    """A cutter turns the chunks of one source into blocks. As it yields each, `consumed` stands at that block's end."""

    def __init__(self, form: TextFormat, consumed: Consumed) -> None:
        self._form, self._consumed = form, consumed
        self._held = b""  # The bytes after the last block
        self._overlong: Block | None = None  # The start of a line that is too long, while its rest is passed over
        self._overlong_start = 0

    def add(self, chunk: bytes) -> Iterator[Block]:
        """Yield the blocks that this chunk completes."""
        form = self._form
        for piece in _pieces(chunk, form):
            self._held += piece
            while True:
                yield from self._pass_overlong(final=False)
                yield from self._whole_records(final=False)
                if len(self._held) <= form.limit + 1 or not form.line_based:
                    break
                self._overlong = Block(self._held[: form.limit], self._next_line, 0, fault=too_long(form.limit))
                self._overlong_start = self._consumed.size

    def finish(self) -> Iterator[Block]:
        """Yield what is left at the end of the source."""
        yield from self._pass_overlong(final=True)
        yield from self._whole_records(final=True)
        self._form.check_end(self._held)

    def stop(self) -> Iterator[Block]:
        """Yield what is left when the reading stops before the source has ended, as a record that is rejected."""
        yield from self._pass_overlong(final=True)
        if self._form.holds_record(self._held):
            yield Block(self._held, self._next_line, 0, fault=_STOPPED)

    @property
    def _next_line(self) -> int:
        return self._consumed.lines + 1

    def _take(self, size: int) -> tuple[bytes, int]:
        """Consume so many of the held bytes, and return them with the number of their line ends."""
        data, self._held = self._held[:size], self._held[size:]
        return data, self._consumed.add(data)

    def _pass_overlong(self, final: bool) -> Iterator[Block]:
        """Consume what is held of a line that is too long, and yield that line once it has ended."""
        if self._overlong is None:
            return
        end = self._consumed.with_line_feeds(self._held).find(b"\n") + 1
        self._take(end or len(self._held))
        if end or final:
            self._consumed.open_start = None if end else self._overlong_start
            overlong, self._overlong = self._overlong, None
            yield overlong

    def _whole_records(self, final: bool) -> Iterator[Block]:
        form, consumed = self._form, self._consumed
        while self._held:
            lines, line, start = consumed.with_line_feeds(self._held), self._next_line, consumed.size
            cut = form.cut(lines, line, final and not form.line_based)
            is_open = final and form.line_based and not cut.end  # The rest may be a record that is half written.
            if is_open:
                cut = form.cut(lines, line, True)
            if not cut.end:
                return
            data, newlines = self._take(cut.end)
            consumed.open_start = start if is_open else None
            if consumed.line_end == b"\r":
                data = lines[: cut.end]
            yield Block(data, line, newlines, cut.spans, cut.as_lines)


def blocks(
    chunks: Iterable[bytes], form: TextFormat, consumed: Consumed, stopped: Callable[[], bool] = lambda: False
) -> Iterator[Block]:
    """Cut all of a source's chunks into blocks. `stopped` tells whether the chunks ended before the source did."""
    cutter = BlockCutter(form, consumed)
    for chunk in chunks:
        yield from cutter.add(chunk)
    yield from cutter.stop() if stopped() else cutter.finish()


def _pieces(chunk: bytes, form: TextFormat) -> Iterator[bytes]:
    """Split a chunk whose block would hold too many lines, or more bytes than its destination takes."""
    line_bytes, start = _SAMPLE_BYTES // (chunk.count(b"\n", 0, _SAMPLE_BYTES) + 1) + 1, 0
    while start < len(chunk):
        size = _FEWER_LINES * line_bytes if form.faulty or line_bytes < _SHORT_LINE_BYTES else len(chunk)
        size = min(size, form.sniffer.block_bytes or size)
        yield chunk[start : start + size]
        start += size
