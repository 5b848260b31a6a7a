"""Weighted sums for each key: the state of every conjugate family."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn.families.layout import Layout
from streamlearn.families.spans import Forgetting
from streamlearn.families.state import LevelColumns, Observations, State, StateArrays
from streamlearn.numerics import LANES, Floats, Ints, Mask, cells, kernels, row_starts, symmetric

FADED = 1e-270  # A smaller sum of squares has lost digits to underflow.
_LONGEST_JOURNAL = 256  # After so many events without a query, a new fit is about as quick.

Journal = list[tuple[float, Sequence[float]]]  # The weight and values of some events


class Peers(NamedTuple):
    """What all of a model's keys say of each outcome, for a key that must borrow its spread from them."""

    mean: tuple[float, ...]
    variance: tuple[float, ...]  # Within a key


@dataclass(frozen=True)
class Sums:
    """The statistics of some keys, one row a key, in canonical order.

    For a family with a layout, a row of `values` is the lower triangle of Σ w·zzᵀ. Otherwise it is Σ w·column for each
    observed column, then Σ w for each level. `epochs` and `lifetime` have no columns unless the model forgets.
    """

    counts: Ints
    origins: Floats
    values: Floats  # Double-double
    epochs: Floats
    lifetime: Floats  # As `values`, of the layout's dense columns alone, with nothing forgotten
    levels: list[list[str]]  # One sorted list for each of the family's factors
    peers: Peers | None = None  # Set by a query, if a key here may need them
    fits: Any = None  # Set by `Family.with_fits`

    @property
    def totals(self) -> Floats:
        """The values rounded to float64, with a row for each column and the keys along it."""
        return self.values[:, 0].T

    @property
    def table(self) -> tuple[Ints, Floats, Floats, Floats, Floats]:
        return self.counts, self.origins, self.values, self.epochs, self.lifetime

    def __getitem__(self, rows: slice | Ints | Mask) -> "Sums":
        arrays = self.counts[rows], self.origins[rows], self.values[rows], self.epochs[rows], self.lifetime[rows]
        return Sums(*arrays, self.levels, self.peers)

    @property
    def cells(self) -> int:
        """How many sums a key has."""
        return int(self.values.shape[-1])

    def moments(self, row: int, variable: int, column: int) -> tuple[float, float]:
        """Give the mean and variance of one key's variable, which has this column of z."""
        gram = self.gram(row)[:, 0]
        mean, square = gram[[0, column], column] / gram[0, 0]
        return self.origins[row, variable] + mean, max(square - mean**2, 0)

    def weightless(self) -> Mask:
        """Tell which keys of a family with a layout have never had an event of any weight."""
        return np.asarray((self.lifetime if self.lifetime.size else self.values)[:, 0, 0] == 0)

    def live(self) -> Mask:
        """Tell for each key the columns of z that have not always been 0, and have not been all but forgotten."""
        columns = np.arange(isqrt(2 * self.values.shape[2]))
        squares = self.values[:, 0, columns * (columns + 3) // 2]
        return squares >= FADED if self.epochs.size else squares > 0

    def gram(self, rows: int | slice = slice(None)) -> Floats:
        """Give one key's Σ w·zzᵀ, or a stack of them, with zeros for a column that has been all but forgotten."""
        gram = symmetric(self.values[rows])
        if self.epochs.size:
            faded = gram[..., 0, :].diagonal(axis1=-2, axis2=-1) < FADED
            gram[faded] = gram.swapaxes(-1, -3)[faded] = 0
        return gram


@dataclass(slots=True)
class KeyTotals:
    """One key's `Sums.totals` as plain floats; or those of a few keys, as an array."""

    totals: Any


class WeightedSums(State):
    """This state holds Σ w·column for each of `width` observed columns and each level; or with a layout, Σ w·zzᵀ.

    In memory, triangles are padded to whole lanes and levels stand in order of appearance. `Sums` has neither.
    """

    def __init__(
        self, width: int, layout: Layout | None, sources: list[int], levels: LevelColumns, forgetting: Forgetting | None
    ) -> None:
        self.levels, self.forgetting = levels, forgetting
        self._width, self._layout = width, layout
        self._sources = np.array(sources, np.int64)  # The column that each of an event's places repeats
        self._half_life = forgetting.half_life if forgetting else 0.0
        self._lifetime_cells = cells(np.arange(width)) if layout and forgetting else np.arange(0)
        self._held, self._level_size = self._zeros(1, self._cell_count()), levels.size  # The last row stays empty.
        self.counts = self._held.counts
        # A fit that follows a key event by event opens a journal here. It is dropped when it ceases to be complete.
        self.journals: dict[int, Journal] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _PREPARED} | {"journals": {}}

    def _cell_count(self) -> int:
        size = self._width + self.levels.size
        return int(row_starts(size)[-1]) if self._layout else size

    def _zeros(self, keys: int, cell_count: int) -> Sums:
        forgets, layout = self.forgetting is not None, self._layout
        return Sums(
            np.zeros(keys, np.int64),
            np.zeros((keys, len(layout.variables) if layout else 0)),
            np.zeros((keys, 2, cell_count)),
            np.zeros((keys, int(forgets))),
            np.zeros((keys, 2, int(row_starts(layout.dense)[-1]) if layout and forgets else 0)),
            [],
        )

    def bytes_per_key(self) -> int:
        held = self._held
        sums = self._cell_count() + held.lifetime.shape[2]
        return 8 * int(1 + held.origins.shape[1] + held.epochs.shape[1] + 2 * sums)

    def reserve(self, keys: int) -> None:
        if keys < len(self.counts) and self._level_size == self.levels.size:
            return
        for name in _PREPARED:
            vars(self).pop(name, None)
        self.journals.clear()
        (rows, _, room), needed = self._held.values.shape, self._cell_count()
        if keys >= rows or needed > room:  # Growing by a part keeps the copying linear. Untouched zeros cost no memory.
            rows = rows if keys < rows else keys + keys // 2 + 1
            room = room if needed <= room else needed + needed // 8
            larger = self._zeros(rows, room)
            for source, target in zip(self._held.table, larger.table, strict=True):
                target[tuple(map(slice, source.shape))] = source
            self._held, self.counts = larger, larger.counts
        self._level_size = self.levels.size

    def _fold_call(self, observations: Observations, trace: Sums, slots: Ints) -> tuple[Any, tuple[Any, ...]]:
        """Give the kernel that adds these observations, and its arguments."""
        accumulate, layout = kernels("accumulate"), self._layout
        arguments = self._held.table, trace.table, (*observations, self._half_life, slots)
        if layout is None:
            return accumulate.add_values, arguments
        steps = blocks = np.zeros((0, 3), np.int64)
        if self.forgetting:  # Origins move block by block, and the blocks are sorted since that decides the rounding.
            levels = self.levels.sorted()
            columns = np.append(self.levels.order(levels), -1)
            steps, blocks = layout.steps.reshape(-1, 3), columns[layout.places(list(map(len, levels)))]
        products = layout.recipe, layout.anchored, self._sources, steps, blocks
        starts, room = row_starts(self._width + self.levels.size), np.zeros((1, 2, layout.dense + LANES))
        return accumulate.add_products, (*arguments, products, starts, room)

    def update(self, observations: Observations) -> None:
        self.journals.clear()
        kernel, arguments = self._fold_call(observations, self._zeros(0, 0), np.arange(0))
        kernel(*arguments)

    def trace(self, observations: Observations, watched: Mask, nows: Floats) -> Sums:
        self.journals.clear()
        trace = self._zeros(int(watched.sum()), self._held.values.shape[2])
        kernel, arguments = self._fold_call(observations, trace, np.where(watched, np.cumsum(watched) - 1, -1))
        kernel(*arguments)
        return self._faded(self._canonical(trace), nows)

    def update_one(self, row: int, weight: float, values: Sequence[float], places: Sequence[int], time: float) -> None:
        pack, buffer, fold = self._one_event
        pack(buffer, 0, row, weight, time, *values, *places)
        journal = self.journals.pop(row, None)  # An interrupt must not leave it without an event that the sums have.
        fold()
        if journal is not None and len(journal) < _LONGEST_JOURNAL:
            journal.append((weight, values))
            self.journals[row] = journal

    @cached_property
    def _one_event(self) -> tuple[Callable[..., None], Floats, Callable[[], None]]:
        """The batch kernel, prepared for a batch of one event that lies in a buffer; and what fills that buffer."""
        count = len(self._layout.variables) if self._layout else self._width
        floats = np.zeros(3 + count + len(self._sources))
        integers, times = floats.view(np.int64), floats[2 : 3 if self.forgetting and self.forgetting.by_time else 2]
        values, places = floats[3 : 3 + count].reshape(-1, 1), integers[3 + count :].reshape(-1, 1)
        observations = Observations(integers[:1], floats[1:2], values, places, times)
        kernel, arguments = self._fold_call(observations, self._zeros(0, 0), np.arange(0))
        pack = struct.Struct(f"qdd{count}d{len(self._sources)}q").pack_into
        return pack, floats, kernels("jit").prepared(kernel, *arguments)

    def _cells(self, levels: Sequence[Sequence[str]]) -> Ints:
        order = self.levels.order(levels)
        return cells(order) if self._layout else order

    @cached_property
    def _sorted_cells(self) -> Ints:
        return self._cells(self.levels.sorted())

    def _canonical(self, held: Sums) -> Sums:
        values = held.values.take(self._sorted_cells, axis=2) + 0.0  # Adding 0 turns −0 into 0.
        lifetime = held.lifetime.take(self._lifetime_cells, axis=2) + 0.0
        return Sums(held.counts, held.origins + 0.0, values, held.epochs + 0.0, lifetime, self.levels.sorted())

    def _faded(self, sums: Sums, now: Floats | float) -> Sums:
        """Give the sums in which an event at `now` counts 1. Without times, a key's own last event does."""
        if not self.forgetting:
            return sums
        times = np.full(len(sums.counts), now if self.forgetting.by_time else sums.counts - 1, np.float64)
        return replace(sums, values=self._scaled(sums.values, sums.epochs[:, 0], times))

    def _scaled(self, values: Floats, exponents: Floats, times: Floats) -> Floats:
        """Multiply each key's values by 2^(exponent − time / half-life)."""
        result = values.copy()
        kernels("accumulate").fade(result, np.array(exponents), times, self._half_life)
        return result

    def at(self, rows: Ints, now: float) -> Sums:
        return self._faded(self._canonical(self._held[rows]), now)

    def columns_at(self, keys: int, columns: Ints, now: float) -> Sums:
        """Do as `at` for so many rows, but with the products of only these dense columns, which is less to copy."""
        held, places = self._held[:keys], cells(columns)
        lifetime = held.lifetime.take(places, axis=2) if self.forgetting else held.lifetime
        return self._faded(replace(held, values=held.values.take(places, axis=2), lifetime=lifetime), now)

    def one_at(self, row: int, now: float) -> Sums:
        """Do as `at` for one row. The result is one object, which each call overwrites until the state grows."""
        sums, read = self._one_key
        row %= len(self.counts)  # The kernel does not count from the end.
        read(row, now if self.forgetting is None or self.forgetting.by_time else self.counts.item(row) - 1.0)
        return sums

    @cached_property
    def _one_key(self) -> tuple[Sums, Callable[[int, float], None]]:
        sums = self._canonical(self._zeros(1, self._cell_count()))
        arguments = self._held.table, self._sorted_cells, self._lifetime_cells, self._half_life, sums.table
        return sums, kernels("jit").prepared(kernels("accumulate").read_key, *arguments, later=(0, 0.0))

    def key_totals(self, row: int, now: float) -> KeyTotals:
        """Give one row of plain sums. Unless they fade, that needs no kernel, and so spares a short command numba."""
        if self.forgetting:
            return KeyTotals(self.one_at(row, now).values[0, 0].tolist())
        totals = self._held.values[row, 0]
        return KeyTotals((totals.take(self._sorted_cells) if self._level_size else totals).tolist())

    def totals_at(self, rows: Ints, now: float) -> KeyTotals:
        """Give a few rows of plain sums without levels."""
        return KeyTotals(self.at(rows, now).totals if self.forgetting else self._held.values.take(rows, 0)[:, 0].T)

    def to_arrays(self, rows: Ints) -> StateArrays:
        sums = self._canonical(self._held[rows])
        values, lifetime = (np.hstack([each[:, 0], each[:, 1]]) for each in (sums.values, sums.lifetime))
        return StateArrays(sums.counts, values, np.hstack([sums.origins, sums.epochs, lifetime]))

    def from_arrays(self, rows: Ints | slice, counts: Ints, numbers: Floats) -> None:
        sizes = [2 * len(self._sorted_cells), self._held.origins.shape[1], self._held.epochs.shape[1]]
        values, origins, epochs, lifetime = np.split(numbers, np.cumsum(sizes), axis=1)
        values, lifetime = (each.reshape(len(counts), 2, each.shape[1] // 2) for each in (values, lifetime))
        self._write(rows, Sums(counts, origins, values, epochs, lifetime, self.levels.sorted()))

    def _write(self, rows: Ints | slice, sums: Sums) -> None:
        self.journals.clear()
        for source, target in zip(self._padded(sums).table, self._held.table, strict=True):
            target[rows] = source

    def _padded(self, sums: Sums) -> Sums:
        """Lay out canonical sums, which may lack some of the levels, as they are held."""
        padded = self._zeros(len(sums.counts), self._held.values.shape[2])
        padded.values[:, :, self._cells(sums.levels)] = sums.values
        padded.lifetime[:, :, self._lifetime_cells] = sums.lifetime
        return replace(sums, values=padded.values, lifetime=padded.lifetime)

    def merge(self, rows: Ints, other: Self) -> None:
        ours = self._canonical(self._held[rows])
        theirs = self._canonical(self._padded(other._canonical(other._held[: len(rows)])))
        if self._layout:
            ours, theirs = self._about_one_origin(self._layout, ours, theirs)
        if self.forgetting:
            ours, theirs = self._at_one_epoch(self.forgetting, ours, theirs)
        values, lifetime = _sum(ours.values, theirs.values), _sum(ours.lifetime, theirs.lifetime)
        self._write(rows, replace(ours, counts=ours.counts + theirs.counts, values=values, lifetime=lifetime))

    def _about_one_origin(self, layout: Layout, ours: Sums, theirs: Sums) -> tuple[Sums, Sums]:
        """Move both to our origins; or to theirs, where we have none or ours will be forgotten sooner."""
        use_theirs = ours.weightless()
        if self.forgetting:
            later = (theirs.epochs[:, 0] > ours.epochs[:, 0]) | (not self.forgetting.by_time)
            use_theirs |= later & ~theirs.weightless()
        origins = np.where(use_theirs[:, np.newaxis], theirs.origins, ours.origins)
        return _moved(layout, ours, origins), _moved(layout, theirs, origins)

    def _at_one_epoch(self, forgetting: Forgetting, ours: Sums, theirs: Sums) -> tuple[Sums, Sums]:
        """Move both to the later epoch. Where time is a count of events, theirs starts at the end of ours."""
        zero = np.zeros(len(ours.counts))
        delay = zero if forgetting.by_time else ours.counts + zero
        mine, other = np.where(ours.counts > 0, ours.epochs[:, 0], -np.inf), theirs.epochs[:, 0]
        epochs = np.maximum(mine, other + np.floor(delay / forgetting.half_life))
        return (
            replace(ours, values=self._scaled(ours.values, mine - epochs, zero), epochs=epochs[:, np.newaxis]),
            replace(theirs, values=self._scaled(theirs.values, other - epochs, -delay)),
        )


_PREPARED = ("_one_event", "_one_key", "_sorted_cells")  # These depend on the arrays and the levels as they are.


def _sum(ours: Floats, theirs: Floats) -> Floats:
    return np.stack(kernels("double").add((ours[:, 0], ours[:, 1]), (theirs[:, 0], theirs[:, 1])), axis=1)


def _moved(layout: Layout, sums: Sums, origins: Floats) -> Sums:
    values, lifetime, blocks = sums.values.copy(), sums.lifetime.copy(), layout.places(list(map(len, sums.levels)))
    starts = np.cumsum(np.arange(blocks.max() + 2))
    kernels("origins").move_all(
        (sums.origins.copy(), values, lifetime), origins.T.copy(), layout.steps.reshape(-1, 3), blocks, starts
    )
    return replace(sums, origins=origins, values=values, lifetime=lifetime)
