"""Small samples of row hashes, which stand for all the rows of a file or of a stretch of a log.

A sample holds every hash up to a limit, so two samples agree on which rows they would hold (a bottom-k sketch).
Rows such as `blue,true` say little one by one, but their order does; so runs of 32 rows are hashed and sampled too.
Hashing text costs about as much as parsing it, so of a long source only some rows are hashed at all.
"""

from collections.abc import Sequence
from functools import cache
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from streamlearn.model.events import Events
from streamlearn.model.rowhash import HASH_VERSION, Detail, Hashes, hash_rows, mixed
from streamlearn.numerics import Mask

RUN_ROWS = 32
ALL = 2**64 - 1  # The limit of a sketch that holds every hash
FILE_HASHES = 2**13  # The most that a sketch of a whole file or backfill holds

_LEAST_HASHES = 256
_ROWS_A_HASH = 128
_END_ROWS = 32  # Exports often overlap by a few rows, so those at each end are all kept.
_BASE = 0x9E3779B97F4A7C15
_FIRST_ROWS = 2**15  # So many of a source's first rows are all hashed.
_SMALL_BATCH = 2**12
_SLICE_ROWS = 128
_ROWS_SHARE, _SLICES_SHARE = 1 / 16, 1 / 5
_MOSTLY_DISTINCT = 0.995


class Hashed(NamedTuple):
    """These are the hashes of some or all of a batch's rows and runs of rows, in order."""

    events: int
    rows: Hashes
    runs: Hashes
    detail: Detail

    @classmethod
    def joined(cls, batches: Sequence["Hashed"]) -> "Hashed":
        events, rows, runs, _ = zip(*batches, strict=True)
        detail = max(batches, key=lambda batch: batch.events).detail
        return cls(sum(events), np.concatenate(rows), np.concatenate(runs), detail)


class Sketch(BaseModel, frozen=True, defer_build=True):
    """A sketch holds distinct hashes in the order in which they first occur, and how often each does, up to 255."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    limit: int = ALL
    packed_hashes: bytes = b""
    packed_counts: bytes = b""

    @property
    def hashes(self) -> Hashes:
        return np.frombuffer(self.packed_hashes, "<u8")

    @property
    def counts(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.packed_counts, np.uint8)

    @classmethod
    def of(cls, hashes: Hashes, size: int, ends: int) -> Self:
        """Keep the `size` least of the distinct hashes, and those of so many rows at each end."""
        distinct, counts = np.unique(hashes, return_counts=True)
        limit = int(distinct[size - 1]) if len(distinct) > size else ALL
        if counts[:size].min(initial=2) > 1:  # Only hashes that occur once need their order.
            return cls._packed(limit, distinct[:size], counts[:size])
        chosen = hashes <= np.uint64(limit)
        if ends:
            chosen[:ends] = chosen[-ends:] = True
        kept = hashes[chosen]
        return cls._thinned(limit, kept, np.ones(len(kept)), size, ends)

    @classmethod
    def joined(cls, sketches: Sequence["Sketch"], size: int, ends: int) -> Self:
        hashes = np.concatenate([sketch.hashes for sketch in sketches])
        counts = np.concatenate([sketch.counts for sketch in sketches])
        return cls._thinned(min(sketch.limit for sketch in sketches), hashes, counts, size, ends)

    @classmethod
    def _thinned(cls, limit: int, hashes: Hashes, counts: NDArray[np.number], size: int, ends: int) -> Self:
        distinct, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
        totals, order = np.bincount(places, counts, len(distinct)), np.argsort(firsts)
        if len(distinct) > size:
            limit = min(limit, int(distinct[size - 1]))
        kept = distinct[order] <= np.uint64(limit)
        if ends:
            kept[:ends] = kept[-ends:] = True
        return cls._packed(limit, distinct[order[kept]], totals[order[kept]])

    @classmethod
    def _packed(cls, limit: int, hashes: Hashes, counts: NDArray[np.number]) -> Self:
        packed_counts = np.minimum(counts, 255).astype(np.uint8).tobytes()
        return cls(limit=limit, packed_hashes=hashes.astype("<u8").tobytes(), packed_counts=packed_counts)


class Sample(BaseModel, frozen=True, defer_build=True):
    """A sample holds the sketches of some consecutive events: of single rows, and of runs of them."""

    version: int = HASH_VERSION
    events: int = 0
    hashed: int = 0  # How many of them were hashed
    detail: Detail = Detail.PLAIN
    rows: Sketch = Sketch()
    runs: Sketch = Sketch()

    @classmethod
    def of(cls, batch: Hashed) -> Self:
        size = _size(batch.events, FILE_HASHES)
        rows, runs = Sketch.of(batch.rows, size, _END_ROWS), Sketch.of(batch.runs, size, 0)
        return cls(events=batch.events, hashed=len(batch.rows), detail=batch.detail, rows=rows, runs=runs)

    @classmethod
    def joined(cls, samples: Sequence["Sample"], most: int = FILE_HASHES) -> "Sample":
        """Join consecutive samples into one, with at most about so many hashes in each sketch."""
        samples = [sample for sample in samples if sample.events]
        if not samples:
            return Sample()
        if len(samples) == 1 and len(samples[0].rows.counts) <= most:
            return samples[0]
        size = min(most, sum(_size(sample.events, most) for sample in samples))
        return Sample(
            events=sum(sample.events for sample in samples),
            hashed=sum(sample.hashed for sample in samples),
            detail=max(samples, key=lambda sample: sample.events).detail,
            rows=Sketch.joined([sample.rows for sample in samples], size, _END_ROWS),
            runs=Sketch.joined([sample.runs for sample in samples], size, 0),
        )


def _size(events: int, most: int) -> int:
    return min(max(events // _ROWS_A_HASH, _LEAST_HASHES), most)


class Hasher:
    """This hashes a source that comes in batches: all of its start, and a share of the rest."""

    def __init__(self, from_start: bool = True) -> None:
        self._rows_left = _FIRST_ROWS if from_start else 0
        self._tail: Hashes = np.zeros(0, np.uint64)  # The rows with which the next batch's first runs begin
        self._rows_recur = False

    @property
    def is_at_start(self) -> bool:
        return self._rows_left == _FIRST_ROWS

    def whole(self, events: Events) -> Hashed:
        rows, detail = hash_rows(events)
        hashes = np.concatenate([self._tail, rows])
        self._tail = hashes[1 - RUN_ROWS :].copy()
        self._rows_left -= events.count
        return Hashed(events.count, rows, _runs(hashes), detail)

    def enough(self, events: Events) -> Hashed:
        """Hash scattered rows while these are distinct. Rows that recur tell only by their runs, so hash slices."""
        first = max(self._rows_left, 0)
        if events.count <= first + _SMALL_BATCH:
            return self.whole(events)
        if first:
            return Hashed.joined([self.whole(events.slice(0, first)), self.enough(events.slice(first, events.count))])
        self._tail = self._tail[:0]
        if not self._rows_recur:
            chosen = _scattered(events.count, _ROWS_SHARE, _END_ROWS)
            rows, detail = hash_rows(events.filter(chosen))
            if np.count_nonzero(np.diff(np.sort(rows))) + 1 >= _MOSTLY_DISTINCT * len(rows):
                return Hashed(events.count, rows, rows[:0], detail)
            self._rows_recur = True
        slices = _scattered(ceil(events.count / _SLICE_ROWS), _SLICES_SHARE, 1)
        rows, detail = hash_rows(events.filter(slices.repeat(_SLICE_ROWS)[: events.count]))
        runs = _runs(rows)
        within_a_slice = (np.arange(len(runs)) & (_SLICE_ROWS - 1)) <= _SLICE_ROWS - RUN_ROWS
        return Hashed(events.count, rows, runs[within_a_slice], detail)


def _scattered(count: int, share: float, ends: int) -> Mask:
    """Choose about a share of so many places, and those at each end. A regular pattern could miss its shifted self."""
    chosen = np.zeros(count, dtype=bool)
    draws = mixed(np.arange(int(count * share), dtype=np.uint64) * np.uint64(_BASE))
    chosen[draws % np.uint64(count)] = chosen[:ends] = chosen[-ends:] = True
    return chosen


def _runs(hashes: Hashes) -> Hashes:
    """Hash each run of `RUN_ROWS` rows. A run and its reverse hash alike."""
    if len(hashes) < RUN_ROWS:
        return hashes[:0]
    powers, inverses = _powers(len(hashes).bit_length())
    forward, backward = (_polynomials(each, powers, inverses) for each in (hashes, hashes[::-1]))
    return mixed(np.minimum(forward, backward[::-1]))


def _polynomials(hashes: Hashes, powers: Hashes, inverses: Hashes) -> Hashes:
    """Return the rolling hash Σ hashes[i + j] × base^j over j < RUN_ROWS, modulo 2⁶⁴, for each i."""
    sums = np.cumsum(hashes * powers[: len(hashes)])
    runs = sums[RUN_ROWS - 1 :].copy()
    runs[1:] -= sums[:-RUN_ROWS]
    runs *= inverses[: len(runs)]
    return runs


@cache
def _powers(bits: int) -> tuple[Hashes, Hashes]:
    """Return the first 2^bits powers of the base, and their inverses modulo 2⁶⁴."""
    return np.full(2**bits, _BASE, np.uint64).cumprod(), np.full(2**bits, pow(_BASE, -1, 2**64), np.uint64).cumprod()
