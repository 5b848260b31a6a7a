"""Whether a file holds rows that a stream has counted, or only rows like them.

A *match* is a hash that occurs exactly once in the stream and once in the file. New data has matches by chance,
scattered among rows that have none. A second export has an unbroken series of them, in the stream's order or in the
file's. So a file is a repeat if its longest series is too long for chance. A value that recurs proves nothing.

The chance that the series goes on for one more row is taken as the greatest of these:

- For independent draws, 1/e, the most that a Poisson count is ever 1. It is less for detailed rows, and nears 1 with
  the share of values that occur several times.
- The share of matches just beside the series. The same users on two days, of whom few click, have matches everywhere.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.rowhash import Detail, Hashes, hash_rows
from streamlearn.model.samples import ALL, RUN_ROWS, Hashed, Hasher, Sample, Sketch
from streamlearn.model.values import convert
from streamlearn.numerics import Floats, Ints, Mask

Types = Mapping[str, FieldType]

EXPORT_ROWS = 2**16  # So many of an export's first rows are compared with the log.

_CHANCE = {Detail.PLAIN: exp(-1), Detail.MEASURED: exp(-3), Detail.TIMED: exp(-7)}
_WHOLE_EVIDENCE = 9.5  # As −log of the chance: for a series that is all of the file, or all of the stream
_PART_EVIDENCE = 14.0  # For any other, plus the log of the number of places where it could have begun
_MOST_ALIKE = 0.97  # Where more rows than this have matches, the others were edited.
_MOST_GROWTH = 4  # Beyond this, a chance pair among a few rows would excuse any number of matches.
_TELLING_POSITIONS = 32
_FILTER_BITS = 2**20


class _Counts:
    """How often each hash occurs in some sketches."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self.hashes = np.concatenate([sketch.hashes for sketch in (Sketch(), *sketches)])
        counts = np.concatenate([sketch.counts for sketch in (Sketch(), *sketches)])
        several = np.repeat(self.hashes, np.minimum(counts, 3))  # More than three are as good as three.
        self.distinct, self.totals = np.unique(several, return_counts=True)
        self._filter = np.zeros(_FILTER_BITS, dtype=bool)
        self._filter[_slots(self.distinct)] = True

    def places(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """Tell which of these hashes are among `distinct`, and where."""
        rows = np.flatnonzero(self._filter[_slots(hashes)])
        places = np.minimum(self.distinct.searchsorted(hashes[rows]), len(self.distinct) - 1)
        found = self.distinct[places] == hashes[rows]
        return rows[found], places[found]

    def of(self, hashes: Hashes) -> Ints:
        counts, (rows, places) = np.zeros(len(hashes), np.int64), self.places(hashes)
        counts[rows] = self.totals[places]
        return counts


def _slots(hashes: Hashes) -> Ints:
    return hashes.view(np.int64) & (_FILTER_BITS - 1)


class _Stored:
    """A stream's sketches of one kind, each of whose hashes covers `span` rows. Each is of so many `hashed` rows."""

    def __init__(self, sketches: Sequence[Sketch], hashed: Sequence[int], span: int) -> None:
        self._counts, self._span = _Counts(sketches), span
        limits = np.array([sketch.limit for sketch in sketches], np.uint64)
        self._limits = np.repeat(limits, [len(sketch.counts) for sketch in sketches])
        distinct, totals = self._counts.distinct, self._counts.totals
        order = np.argsort(limits)
        rows_above = np.append(np.cumsum(np.array(hashed, float)[order][::-1])[::-1], 0)
        covered = rows_above[limits[order].searchsorted(distinct)]  # For each hash, the rows that could have shown it
        is_pair = (totals == 2) & (covered > 0)
        self._pairs, self._pairs_covered = distinct[is_pair], covered[is_pair]
        self._is_single = totals == 1
        if 2 * is_pair.sum() > (self._is_single & (covered > 0)).sum() or (totals > 2).sum() > len(totals) / 10:
            self._is_single &= covered > 0  # Rows recur, so one that was kept only as an end is unlikely to be single.

    def no_counts(self) -> Ints:
        return np.zeros(len(self._counts.distinct), np.int64)

    def add_counts(self, occurrences: Ints, hashes: Hashes) -> None:
        """Count how often each stored hash occurs among these."""
        np.add.at(occurrences, self._counts.places(hashes)[1], 1)

    def is_suspicious(self, hashes: Hashes, rows: int, limit: int = ALL) -> bool:
        """Tell whether the hashes up to `limit` of so many rows have clearly more matches than new rows would.

        By Good and Turing, values seen once recur in as much data again twice as often as values were seen twice.
        """
        if not self._is_single.any():
            return False
        places = self._counts.places(hashes)[1]
        matches = int((np.unique(places[self._is_single[places]], return_counts=True)[1] == 1).sum())
        growth = rows / self._pairs_covered[self._pairs <= np.uint64(limit)]
        expected = 2 * float(np.minimum(growth, _MOST_GROWTH).sum())
        return matches >= 2 and matches > 2 * expected + 3 * expected**0.5

    def is_repeated_by(self, file: Sketch, detail: Detail, occurrences: Ints) -> bool:
        """Judge a file by its sketch, and by how often all its rows hold each stored hash."""
        counts, limits = self._counts, self._limits
        if ((occurrences == 1) & (counts.totals == 1)).sum() < 2:
            return False
        places = counts.distinct.searchsorted(counts.hashes)
        in_stream, in_file = counts.totals[places], occurrences[places]
        common = max(float((counts.totals > 1).mean()), float((file.counts > 1).mean()))
        chance = _CHANCE[detail] + (1 - _CHANCE[detail]) * common

        judged = (in_stream == 1) & (in_file <= 1)
        matches = judged & (in_file == 1)
        if _is_too_long(matches[judged], self._weights(limits[judged]), chance, detail):
            return True

        limit = min(limits[matches].min(), np.uint64(file.limit))
        found = counts.of(file.hashes[(file.hashes <= limit) & (file.counts == 1)])
        matches = found[found <= 1] == 1
        return _is_too_long(matches, self._weights(np.full(len(matches), limit)), chance, detail)

    def _weights(self, limits: Hashes) -> Floats:
        """Give the share of an independent trial that each hash is. Runs of rows that overlap share one."""
        return np.minimum(float(ALL) / (limits + 1.0) / self._span, 1)


def _is_too_long(matches: Mask, weights: Floats, chance: float, detail: Detail) -> bool:
    """Tell whether the longest unbroken series of matches is too long for chance."""
    if not matches.any():
        return False
    if matches.all():
        return bool(-log(chance) * weights.sum() >= _WHOLE_EVIDENCE)
    starts, stops = np.flatnonzero(np.diff(matches, prepend=False, append=False)).reshape(-1, 2).T
    longest = (stops - starts).argmax()
    start, stop = starts[longest], stops[longest]
    if detail < Detail.TIMED:  # No two events share a time and all else by chance, whatever lies beside them.
        length = stop - start
        for side in matches[:start][::-1][1 : length + 1], matches[stop:][1 : length + 1]:
            if side.any():
                chance = max(chance, min((side.sum() + 1) / (len(side) + 2), _MOST_ALIKE))
    return bool(-log(chance) * weights[start:stop].sum() >= _PART_EVIDENCE + log(len(starts)))


class StreamRows:
    """What a stream's samples tell of the rows that it has counted."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        hashed = [sample.hashed for sample in samples]
        self._rows = _Stored([sample.rows for sample in samples], hashed, 1)
        self._runs = _Stored([sample.runs for sample in samples], hashed, RUN_ROWS)

    def suspects_batch(self, batch: Hashed) -> bool:
        """Tell whether a batch is reason enough to judge its whole file. This is quick."""
        rows = len(batch.rows)
        return self._rows.is_suspicious(batch.rows, rows) or self._runs.is_suspicious(batch.runs, rows)

    def suspects_sample(self, file: Sample) -> bool:
        """Tell whether a file's sample is reason enough to judge the file."""
        return any(
            stored.is_suspicious(sketch.hashes[sketch.counts == 1], file.hashed, sketch.limit)
            for stored, sketch in [(self._rows, file.rows), (self._runs, file.runs)]
        )

    def is_repeated_by(self, batches: Iterable[Events]) -> bool:
        """Judge a file by all of its rows."""
        file, row_counts, run_counts = Sample(), self._rows.no_counts(), self._runs.no_counts()
        for batch in map(Hasher().whole, batches):
            self._rows.add_counts(row_counts, batch.rows)
            self._runs.add_counts(run_counts, batch.runs)
            file = Sample.joined([file, Sample.of(batch)])
        if self._rows.is_repeated_by(file.rows, file.detail, row_counts):
            return True
        return self._runs.is_repeated_by(file.runs, Detail.MEASURED, run_counts)


class Numbered(NamedTuple):
    """Rows with their positions, as a log or an export has them."""

    positions: Ints
    hashes: Hashes

    @classmethod
    def of(cls, positions: Ints, events: Events, types: Types) -> "Numbered":
        """An export drops its sources' conventions, so the rows are hashed as it spells them."""
        return cls(positions, hash_rows(Events.untyped(events.portable(types))).hashes)

    @classmethod
    def exported(cls, numbers: pl.Series, fields: Events, types: Types) -> "Numbered | None":
        """Give the first rows of what may be an export, by its column of positions; or None if that holds none."""
        positions = convert(numbers.head(EXPORT_ROWS), "number")[0].cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        valid = positions > 0
        return cls.of(positions[valid], fields.slice(0, EXPORT_ROWS).filter(valid), types) if valid.any() else None

    @property
    def span(self) -> tuple[int, int]:
        """The positions after which, and up to which, the log is to be compared with these rows."""
        start = int(self.positions.min()) - 1
        return start, min(int(self.positions.max()), start + EXPORT_ROWS)

    def is_exported_from(self, logged: "Numbered", live_events: int) -> bool:
        """Tell whether the log has these rows at these positions. A few could agree by chance, unless they are all."""
        _, ours, theirs = np.intersect1d(self.positions, logged.positions, return_indices=True)
        telling = len(ours) >= max(min(_TELLING_POSITIONS, live_events), 1)
        return telling and np.array_equal(self.hashes[ours], logged.hashes[theirs])


def refusal(source: str, cause: str, outcome: str = "none of it was stored", again: str = "all of it") -> InputError:
    return InputError(
        f"{source} {cause}, so {outcome}; leave those rows out, feed a stream created with --id, which drops repeats, "
        f"or name the file alone with --again to count {again} as new."
    )
