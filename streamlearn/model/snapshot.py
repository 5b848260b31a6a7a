"""A model's state as bytes, and the digest of its statistics.

The statistics come in parts of sorted keys, so that one key can be loaded alone. A table of units follows them.
"""

import hashlib
import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.state import StateArrays
from streamlearn.model.arrow import from_arrow, to_arrow
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.closed import ClosedUnits
from streamlearn.model.units.codes import Codes
from streamlearn.model.units.state import ModelState, PartialFold, Units
from streamlearn.numerics import Floats

_PART_BYTES, _UNIT_PART_BYTES = 2**19, 2**23


@dataclass(frozen=True)
class Header:
    """What a snapshot holds besides its parts."""

    digest: str
    events: int
    keys: int
    levels: list[list[str]]
    skipped: dict[str, int]
    first_keys: list[str]  # Of each part
    newest: int | None = None
    ignored: int = 0
    unmet: list[str] = field(default_factory=list)  # The probes that no event has passed
    units: dict[str, Any] | None = None  # What a table of units holds besides its arrays, and the sizes of those

    def parts_for(self, only: str | None) -> range:
        if self.units:
            return range(len(self.first_keys) + sum(map(_unit_part_count, self.units["sizes"])))
        if only is None or not self.first_keys:
            return range(len(self.first_keys))
        part = max(bisect_right(self.first_keys, only) - 1, 0)
        return range(part, part + 1)


class _Digest:
    """The digest is SHA-256 of the levels, keys and state in canonical order. Where parts end makes no difference."""

    def __init__(self, statistics: Statistics) -> None:
        self._levels = hashlib.sha256(json.dumps(statistics.levels.sorted()).encode())
        self._columns = [hashlib.sha256() for _ in range(5)]

    def update(self, keys: pl.Series, state: StateArrays) -> None:
        arrays = (keys.str.len_bytes().to_numpy().astype("<u4"), state.counts, state.extras, state.values)
        self._columns[0].update(keys.str.join().item().encode())
        for column, array in zip(self._columns[1:], arrays, strict=True):
            column.update(array.astype(array.dtype.newbyteorder("<"), copy=False).ravel().data)
        for numbers in state.varying or ():
            self._columns[-1].update(np.append(len(numbers), numbers).astype("<f8", copy=False).data)

    def hex(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in (self._levels, *self._columns))).hexdigest()


def _parts(statistics: Statistics) -> Iterator[tuple[pl.Series, StateArrays]]:
    statistics.check_room()
    order = statistics.keys.order()
    sizes = np.broadcast_to(statistics.nbytes(keys=1) + statistics.state.varying_bytes(order), len(order))
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _PART_BYTES)) + 1
    for rows in filter(len, np.split(order, starts)):
        yield statistics.keys.texts.gather(rows), statistics.state.to_arrays(rows)


def digest(statistics: Statistics) -> str:
    result = _Digest(statistics)
    for keys, state in _parts(statistics):
        result.update(keys, state)
    return result.hex()


def pack(statistics: Statistics) -> tuple[Header, list[bytes]]:
    result, parts, first_keys, events = _Digest(statistics), [], [], 0
    for keys, state in _parts(statistics):
        result.update(keys, state)
        parts.append(to_arrow(pl.DataFrame({"key": keys, "n": state.counts, "numbers": _as_column(state)})))
        first_keys.append(keys[0])
        events += int(state.counts.sum())
    levels, skipped = statistics.levels.sorted(), dict(statistics.skipped)
    left_out = statistics.newest, statistics.ignored, statistics.probes.unmet
    return Header(result.hex(), events, len(statistics.keys), levels, skipped, first_keys, *left_out), parts


def _as_column(state: StateArrays) -> pl.Series:
    if state.varying is None:
        return pl.Series(np.hstack([state.values, state.extras]))
    return pl.Series([numbers.astype("<f8", copy=False).tobytes() for numbers in state.varying], dtype=pl.Binary)


def _from_column(column: pl.Series) -> Floats | list[Floats]:
    if column.dtype == pl.Binary:
        return [np.frombuffer(numbers, "<f8") for numbers in column.to_list()]
    return column.to_numpy()


def unpack(
    spec: Spec, header: Header, parts: Iterable[bytes], only: str | None = None, without: pl.Series | None = None
) -> Statistics:
    """Restore what `pack` gave: all keys, the key `only`, or all but those in `without`."""
    frames = [from_arrow(part) for part in parts]
    if without is not None:
        frames = [frame.filter(~pl.col("key").is_in(without.implode())) for frame in frames]
    if only is not None:
        frames = [frame.filter(frame["key"] == only) for frame in frames]
    keys = pl.concat([pl.Series(dtype=pl.String), *(frame["key"] for frame in frames)], rechunk=True)
    statistics, start = Statistics(spec, header.levels, only, keys), 0
    statistics.skipped, statistics.newest = Counter(header.skipped), header.newest
    statistics.ignored, statistics.has_learned = header.ignored, header.events > 0
    statistics.probes.unmet = header.unmet
    statistics.probes.has_seen_events = bool(header.events or header.skipped or header.ignored)
    for frame in filter(len, frames):
        rows = slice(start, start + len(frame))
        statistics.state.from_arrays(rows, frame["n"].to_numpy(), _from_column(frame["numbers"]))
        start = rows.stop
    return statistics


def pack_state(state: ModelState) -> tuple[Header, list[bytes]]:
    if isinstance(state, Statistics):
        return pack(state)
    header, parts = pack(state.statistics())
    table, folded = state.table, state.folds[-1]
    texts = [to_arrow(vocabulary.texts.alias("text").to_frame()) for vocabulary in (table.ids, table.codes.texts)]
    buffers = [
        *(memoryview(text) for text in texts),
        *(array.reshape(-1).view(np.uint8).data for array in table.arrays()),
    ]
    closed = None
    if state.closed:
        closed_header, closed_parts = pack(state.closed.statistics)
        buffers += [state.closed.hashes.astype("<u8").view(np.uint8).data, *(memoryview(part) for part in closed_parts)]
        closed = {name: copy(getattr(state.closed, name)) for name in ("span", "left_out", "without_unit")}
        closed |= {"header": asdict(closed_header), "secret": state.closed.secret.hex()}
    for buffer in buffers:
        parts += [bytes(buffer[at : at + _UNIT_PART_BYTES]) for at in range(0, len(buffer), _UNIT_PART_BYTES)]
    units = {
        "sizes": [len(buffer) for buffer in buffers],
        "reasons": table.codes.reasons,
        "skipped": dict(state.skipped),
        "clock": state.clock,
        "folded": folded.stop,
        "closed": closed,
    }
    return replace(header, units=units), parts


def unpack_state(spec: Spec, header: Header, parts: Iterable[bytes], only: str | None = None) -> ModelState:
    """Restore what `pack_state` gave. A model with units holds all keys, whatever `only` says."""
    if header.units is None:
        return unpack(spec, header, parts, only)
    parts, state = iter(parts), Units(spec)
    statistics = unpack(spec, header, islice(parts, len(header.first_keys)))
    buffers = [bytearray().join(islice(parts, _unit_part_count(size))) for size in header.units["sizes"]]
    ids, texts = (from_arrow(bytes(buffer))["text"] for buffer in buffers[:2])
    table_end = 2 + len(state.table.arrays())
    state.table.restore(ids, Codes(texts, header.units["reasons"]), buffers[2:table_end])
    state.folds = [PartialFold(header.units["folded"], statistics)]
    if closed := header.units.get("closed"):
        state.closed = _unpack_closed(spec, closed, buffers[table_end:])
    state.skipped, state.clock = Counter(header.units["skipped"]), header.units["clock"]
    state.probes.unmet, state.probes.has_seen_events = header.unmet, True
    return state


def _unpack_closed(spec: Spec, closed: dict[str, Any], buffers: list[bytearray]) -> ClosedUnits:
    statistics = unpack(spec, Header(**closed["header"]), map(bytes, buffers[1:]))
    hashes, span = np.frombuffer(buffers[0], "<u8"), closed["span"] and tuple(closed["span"])
    secret = bytes.fromhex(closed["secret"])
    return ClosedUnits(statistics, secret, hashes, span, list(closed["left_out"]), closed["without_unit"])


def _unit_part_count(size: int) -> int:
    return -(-size // _UNIT_PART_BYTES)
