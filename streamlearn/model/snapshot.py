"""Statistics as bytes, in parts of sorted keys so that one key can be loaded alone; and their digest."""

import hashlib
import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import polars as pl

from streamlearn.families.contract import Sums
from streamlearn.model.arrow import from_arrow, to_arrow
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats

_PART_BYTES = 2**19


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

    def parts_for(self, only: str | None) -> range:
        if only is None or not self.first_keys:
            return range(len(self.first_keys))
        part = max(bisect_right(self.first_keys, only) - 1, 0)
        return range(part, part + 1)


class _Digest:
    """SHA-256 of the levels, keys and sums in canonical order. Where parts end makes no difference."""

    def __init__(self, statistics: Statistics) -> None:
        self._levels = hashlib.sha256(json.dumps(statistics.levels.sorted()).encode())
        self._columns = [hashlib.sha256() for _ in range(5)]

    def update(self, keys: pl.Series, sums: Sums) -> None:
        arrays = (
            keys.str.len_bytes().to_numpy().astype("<u4"),
            sums.counts,
            _side_by_side(sums.origins, sums.epochs, sums.lifetime),
            sums.values,
        )
        self._columns[0].update(keys.str.join().item().encode())
        for column, array in zip(self._columns[1:], arrays, strict=True):
            column.update(array.astype(array.dtype.newbyteorder("<"), copy=False).ravel().data)

    def hex(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in (self._levels, *self._columns))).hexdigest()


def _side_by_side(*arrays: Floats) -> Floats:
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _parts(statistics: Statistics) -> Iterator[tuple[pl.Series, Sums]]:
    order = statistics.keys.order()
    step = max(1, _PART_BYTES // statistics.nbytes(keys=1))
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        yield statistics.keys.texts.gather(rows), statistics.read(rows)


def digest(statistics: Statistics) -> str:
    result = _Digest(statistics)
    for keys, sums in _parts(statistics):
        result.update(keys, sums)
    return result.hex()


def pack(statistics: Statistics) -> tuple[Header, list[bytes]]:
    result, parts, first_keys, events = _Digest(statistics), [], [], 0
    for keys, sums in _parts(statistics):
        result.update(keys, sums)
        numbers = _side_by_side(sums.values, sums.origins, sums.epochs, sums.lifetime)
        parts.append(to_arrow(pl.DataFrame({"key": keys, "n": sums.counts, "numbers": pl.Series(numbers)})))
        first_keys.append(keys[0])
        events += int(sums.counts.sum())
    levels, skipped = statistics.levels.sorted(), dict(statistics.skipped)
    return Header(result.hex(), events, len(statistics.keys), levels, skipped, first_keys, statistics.newest), parts


def unpack(spec: Spec, header: Header, parts: Iterable[bytes], only: str | None = None) -> Statistics:
    statistics = Statistics(spec, header.levels, only)
    statistics.skipped, statistics.newest = Counter(header.skipped), header.newest
    blank = statistics.read(np.arange(0))
    shapes = [array.shape[1:] for array in (blank.values, blank.origins, blank.epochs, blank.lifetime)]
    frames = [from_arrow(part) for part in parts]
    if only is not None:
        frames = [frame.filter(frame["key"] == only) for frame in frames]
    statistics.keys.texts = pl.concat([statistics.keys.texts, *(frame["key"] for frame in frames)], rechunk=True)
    start, ends = 0, np.cumsum([prod(shape) for shape in shapes[:-1]])
    for frame in filter(len, frames):
        pieces = zip(np.split(frame["numbers"].to_numpy(), ends, axis=1), shapes, strict=True)
        values, origins, epochs, lifetime = (piece.reshape(len(frame), *shape) for piece, shape in pieces)
        sums = Sums(frame["n"].to_numpy(), origins, values, epochs, lifetime, header.levels)
        statistics.write(slice(start, start := start + len(frame)), sums)
    return statistics
