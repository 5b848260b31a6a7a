"""Reads JSON Lines, JSON arrays, and objects that follow each other over any number of lines.

Python's `json` defines what a line means. polars is ten times as fast, but drops the fields that it was not told of
and fails a whole block for one bad line, so it gets only lines whose result can be shown to be the same.
"""

import codecs
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError, LimitError
from streamlearn.model.conventions import COMMA, Conventions
from streamlearn.model.frames import from_records, is_exact, stacked
from streamlearn.model.names import folded
from streamlearn.model.spec import REST
from streamlearn.numerics import Ints
from streamlearn.sources.blocks import Block, Cut, TextFormat, count, has_long_line, too_long
from streamlearn.sources.records import (
    NOT_UTF8,
    TOO_DEEP,
    Records,
    Types,
    fault_of,
    kinds_by_folded_name,
    may_nest,
    with_nested_marked,
)
from streamlearn.sources.sniffer import Sniffer

Shape = dict[str, pl.DataType]  # The fields that polars is told of
SomeLines = tuple[Ints, pl.DataFrame | None]  # The places of some of a block's lines, and their records

_NO_LINES: SomeLines = np.zeros(0, np.int64), None
_FEWEST_LINES, _FEW_LINES = 4, 32  # For which polars is worth calling, and worth learning a shape for
_SAMPLES = 24

# Patterns for values that both parsers surely read alike. They leave out huge numbers, surrogates and escaped ASCII.
_SPACE = r"[ \t\r]*"
_INTEGER = r"-?(?:0|[1-9][0-9]{0,14})"
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE]-[0-9]{1,2})?"
_ESCAPE = r'\\["\\/bfnrt]|\\u(?i:[1-9a-cef][0-9a-f]{3}|0[1-9a-f][0-9a-f]{2}|00[4-9a-f][0-9a-f])'
_STRING = rf'"(?:[^"\\\x00-\x1f\x{{fffd}}]|{_ESCAPE})*"'
_PLAIN = {
    pl.Int64(): _INTEGER,
    pl.Float64(): _FRACTION,
    pl.Boolean(): "true|false",
    pl.String(): f"{_STRING}|{_FRACTION}|-?[1-9][0-9]{{15,30}}|true|false",
}


class JsonLines(TextFormat):
    """This format has one JSON object on each line."""

    def __init__(self, sniffer: Sniffer) -> None:
        super().__init__(sniffer)
        # Hints from the last block. They change how fast a block is read, and never what it holds.
        self._learned: tuple[Shape, Types] = {}, {}
        self._clean = True

    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records:
        quick, frame = _NO_LINES
        is_for_polars = block.line_count > _FEWEST_LINES and conventions.decimal != COMMA
        if is_for_polars and not has_long_line(block.data, self.limit):
            quick, frame = self._read_with_polars(block, types)
        if frame is not None and len(frame) == block.line_count:
            return Records(frame, {}, lambda rows: block.locate(block.lines[rows]))

        slow = np.delete(np.arange(block.line_count), quick)
        texts = zip(slow.tolist(), (block.data[start:end] for start, end in block.lines[slow].tolist()), strict=True)
        loaded = {line: self._load(text, types) for line, text in texts if text.strip()}
        faults = {line: record for line, record in loaded.items() if isinstance(record, str)}
        others = from_records(
            [{} if isinstance(r, str) else r for r in loaded.values()], types, block.line_count, conventions
        )
        self._clean = len(loaded) == len(slow) and not faults
        if block.line_count > _FEWEST_LINES:
            self._learn(others, types, block)

        lines = np.append(quick, np.fromiter(loaded, np.int64))
        if frame is not None:
            others = others.with_columns(_like(column, frame, types) for column in others)
            others = stacked([frame, others])[np.argsort(lines, kind="stable")] if loaded else frame
        lines.sort(kind="stable")
        malformed = dict(zip(np.searchsorted(lines, list(faults)).tolist(), faults.values(), strict=True))
        return Records(others, malformed, lambda rows: block.locate(block.lines[lines[rows]]))

    def _read_with_polars(self, block: Block, types: Types) -> SomeLines:
        """Read all lines in the last block's shape, or else in that of a sample, or else read only the plain lines."""
        shape, learned_for = self._learned
        tried = shape if self._clean and learned_for == types and len(shape) <= _room(block, types) else {}
        frame = _read(block.data, block.line_count, tried, types)
        if frame is None and block.line_count > _FEW_LINES:
            sample = (self._load(line, types) for line in _sample(block.data))
            shape = self._learn(from_records([r for r in sample if isinstance(r, dict)], types), types, block)
            if self._clean and shape != tried:
                frame = _read(block.data, block.line_count, shape, types)
            if frame is None:
                lines, frame = _read_plain_lines(block, shape, types)
                self._clean = len(lines) == block.line_count
                return lines, frame
        return _NO_LINES if frame is None else (np.arange(block.line_count), frame)

    def _load(self, line: bytes, types: Types) -> dict[str, Any] | str:
        """Return the record, or why it is malformed."""
        if len(line) > self.limit:
            return too_long(self.limit)
        try:
            record = _DECODER.decode(line.removeprefix(codecs.BOM_UTF8).decode())
        except UnicodeDecodeError:
            return NOT_UTF8
        except RecursionError:
            return TOO_DEEP
        except ValueError:
            return "the record is not valid JSON"
        if type(record) is not dict:
            return "the record has a field twice" if isinstance(record, _Repeats) else "the record is not a JSON object"
        plain = b"[" not in line and b"\\u" not in line and line.count(b"{") == 1
        return record if plain else fault_of(record) or with_nested_marked(record, types)

    def _learn(self, seen: pl.DataFrame, types: Types, block: Block) -> Shape:
        """Add the columns of some records to the shape that is tried first, and return that shape."""
        (shape, learned_for), kinds = self._learned, kinds_by_folded_name(types)
        shape = dict(shape) if learned_for == types else {}
        for column in seen.get_columns():
            if column.name == REST:
                continue
            dtype = column.dtype if column.count() else shape.get(column.name)
            kind = kinds.get(folded(column.name))
            if kind in ("text", "time"):
                dtype = pl.String()
            elif kind and (dtype is None or dtype.is_numeric()):
                dtype = pl.Float64()
            shape[column.name] = dtype or pl.String()
        room = _room(block, types)
        shape = {name: shape[name] for place, name in enumerate(shape) if place < room or folded(name) in kinds}
        self._learned = shape, types
        return shape


class JsonObjects(JsonLines):
    """This format has objects that may span lines. Each is written again as one line, and then parsed."""

    line_based = False

    def cut(self, data: bytes, first_line: int, final: bool) -> Cut:
        from streamlearn.sources.json_splitter import split_values

        spans, lines = np.empty((len(data) + 1, 2), np.int64), np.empty(2 * len(data) + 1, np.uint8)
        found, used = split_values(np.frombuffer(data, np.uint8), spans, lines)
        if not found and len(data) > self.limit and len(data.lstrip(b" \t\r\n,[")) > self.limit:
            raise LimitError(f"In {self.source}, {too_long(self.limit)}, or one of its brackets is never closed.")
        return Cut(int(spans[found - 1, 1]) if found else 0, spans[:found].copy(), lines[:used].tobytes())

    def holds_record(self, rest: bytes) -> bool:
        return bool(rest.strip(b" \t\r\n,[]"))

    def check_end(self, rest: bytes) -> None:
        if self.holds_record(rest):
            raise InputError(f"{self.source} is cut off in its last JSON value; the whole records were read.")

    def parse(self, block: Block, types: Types, conventions: Conventions) -> Records:
        spans = block.spans
        assert spans is not None
        records = super().parse(Block(block.as_lines, 0, len(spans)), types, conventions)
        return replace(records, locate=lambda rows: block.locate(spans[rows]))


class JsonArray(JsonObjects):
    """This format has its objects in one array, which must be closed."""

    def check_end(self, rest: bytes) -> None:
        if self.holds_record(rest) or b"]" not in rest:
            raise InputError(f"{self.source} is cut off before the end of its JSON array; the whole records were read.")


def _room(block: Block, types: Types) -> int:
    """Return how many columns keep the table within a few times the block's size."""
    return len(types) + len(block.data) // (4 * block.line_count)


def _read(data: bytes, lines: int, shape: Shape, types: Types) -> pl.DataFrame | None:
    """Read all lines with polars, or return None if `json` might read any of them otherwise."""
    if not shape or not data[:64].lstrip().startswith(b"{"):
        return None
    try:
        frame = pl.read_ndjson(data, schema=shape).rechunk()
    except pl.exceptions.PolarsError:
        return None
    if len(frame) != lines or may_nest(frame, types):
        return None
    columns = frame.get_columns()
    texts = [column.alias("") for column in columns if column.dtype == pl.String]
    # polars turns half a surrogate pair into NUL, and an escaped colon would upset the count of colons.
    if b"\\" in data and (b"\\u003" in data or any(text.str.contains("\0", literal=True).any() for text in texts)):
        return None
    if not all(is_exact(column) for column in columns if column.name not in types):
        return None
    return frame if _holds_every_field(frame, data) else None


def _holds_every_field(frame: pl.DataFrame, data: bytes) -> bool:
    """Tell whether polars has dropped no field of these lines, be it unknown or repeated.

    Each field has one colon. So every colon must belong to a value in the frame, lie in a text, or precede a null.
    """
    columns = frame.get_columns()
    spare = count(data, ord(":")) - sum(column.count() for column in columns)
    if not spare:
        return True
    texts = [column.alias("") for column in columns if column.dtype == pl.String]
    joined = b"\0".join(text.str.join("\0").cast(pl.Binary).item() for text in texts)

    def in_names(token: bytes) -> int:
        return sum(column.count() * column.name.encode().count(token) for column in columns)

    spare -= count(joined, ord(":")) + in_names(b":")
    for null in (b":null", b": null"):
        if spare:
            spare -= data.count(null) - joined.count(null) - in_names(null)
    return not spare


def _read_plain_lines(block: Block, shape: Shape, types: Types) -> SomeLines:
    """Return the lines that hold nothing but known fields with plain values, and their frame."""
    members = []
    for dtype, value in _PLAIN.items():
        if names := [pl.escape_regex(json.dumps(name, ensure_ascii=False)) for name in shape if shape[name] == dtype]:
            members.append(f"(?:{'|'.join(names)}){_SPACE}:{_SPACE}(?:{value}|null)")
    member = f"{_SPACE}(?:{'|'.join(members)}){_SPACE}"
    lines = pl.Series([block.data.decode(errors="replace")]).str.split("\n").explode()
    plain = lines.str.contains(rf"^{_SPACE}\{{(?:{member},)*{member}\}}{_SPACE}$", strict=False).fill_null(False)
    frame = _read(lines.filter(plain).str.join("\n").item().encode(), int(plain.sum()), shape, types)
    return _NO_LINES if frame is None else (plain.arg_true().to_numpy().astype(np.int64), frame)


class _Repeats(dict[str, Any]):
    """An object that gives one field two values."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object. A field may be repeated if it has a value only once."""
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    values = [pair for pair in pairs if pair[1] is not None]
    return record | dict(values) if len(dict(values)) == len(values) else _Repeats(record)


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _sample(data: bytes) -> Iterator[bytes]:
    """Yield some lines from all over a block."""
    for place in range(0, len(data), len(data) // _SAMPLES + 1):
        start, end = data.rfind(b"\n", 0, place) + 1, data.find(b"\n", place)
        yield data[start : len(data) if end < 0 else end]


def _like(column: pl.Series, frame: pl.DataFrame, types: Types) -> pl.Series:
    """Cast a column to its type in `frame` where that loses nothing, which saves turning both into text."""
    dtype = frame.schema.get(column.name, column.dtype)
    widens = column.dtype == pl.Int64 and dtype == pl.Float64 and column.name in types
    return column.cast(dtype) if widens or not column.count() else column
