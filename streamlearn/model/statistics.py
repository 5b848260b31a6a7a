"""A model's state: weighted sums for each key, and the one fold that grows them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import LimitError, QueryError
from streamlearn.families.contract import Sums
from streamlearn.families.layout import Layout
from streamlearn.limits import settings
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.levels import Levels
from streamlearn.model.spec import Spec
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints, Mask, cells, row_starts

FOLD_VERSION = 1  # Raise it whenever the same events would give other bits. Older snapshots are then rebuilt.
_NO_MOVES = np.zeros((0, 3), np.int64)


class Statistics:
    """The sums of all keys, or, for a query that needs no more, of the key `only`."""

    def __init__(self, spec: Spec, levels: Sequence[Sequence[str]] = (), only: str | None = None) -> None:
        self.spec, self.only = spec, only
        self.skipped: Counter[str] = Counter()
        self.newest: int | None = None  # The latest time of any key's events, in microseconds since 1970
        self.folds = 0  # How many have taken effect. One that an error ended before it did can be tried again.
        self.keys = Vocabulary()
        family, self._layout = spec.likelihood, spec.likelihood.layout
        self.levels = Levels([len(block) for block in family.blocks.values()], family.width, spec.level_room)
        self.levels.extend(levels)
        self._sources = np.array([column for block in family.blocks.values() for column in block], np.int64)
        self._lifetime_cells = cells(np.arange(family.width)) if self._layout and spec.forgetting else np.arange(0)
        self._held = self._nothing = self._zeros(0, 0)  # Triangles are padded here, and levels in order of appearance.
        self._max_bytes = settings().max_model_bytes

    def fold(self, events: Events, arrivals: Ints | None = None) -> dict[str, Mask]:
        """Learn from the events, in order, and tell which were skipped, by reason.

        `arrivals` has rows of (how many events, when they arrived in microseconds since 1970).
        """
        inputs = ModelInputs(self.spec, events, arrivals=arrivals)
        self._fold(inputs)
        return inputs.faults

    def fold_one(self, record: Mapping[str, Any], arrival: int) -> str | None:
        """Learn from one event, given under the model's exact field names, and tell why it was skipped, if it was."""
        fields = {name: record.get(name) for name, _ in self.spec.reads}
        events = Events.untyped(from_records([fields], fields))
        return next(iter(self.fold(events, np.array([[1, arrival]]))), None)

    def faults(self, events: Events, arrivals: Ints) -> dict[str, Mask]:
        """Tell which of some events that have been folded already were skipped, by reason."""
        inputs = ModelInputs(self.spec, events, arrivals=arrivals)
        self.admit(inputs)
        return inputs.faults

    def trace(self, inputs: ModelInputs, watch: Mask | None = None) -> Sums:
        """Fold, and give for each usable event its key's sums as a query would have seen them just before it.

        `watch`, over the events that are usable at the call, keeps only some. Levels are those known afterwards.
        """
        watched = inputs.usable.copy()
        if watch is not None:
            watched[inputs.usable] = watch
        newest = self.newest
        sums = self._canonical(self._fold(inputs, watched))
        if not self.spec.forgetting:
            return sums
        by_time = self.spec.forgetting.by_time
        return self.spec.forgetting.faded(sums, _nows(inputs, newest)[watched[inputs.usable]] if by_time else 0.0)

    def clock(self, inputs: ModelInputs) -> tuple[Floats, Floats]:
        """Each usable event's time, and its key's "now" just before it, in the half-life's unit. Nothing is folded."""
        if self.spec.forgetting and self.spec.forgetting.by_time:
            return inputs.usable_times(), _nows(inputs, self.newest)
        times = self.ranks(inputs).astype(np.float64)
        return times, times - 1

    def ranks(self, inputs: ModelInputs) -> Ints:
        """For each usable event, how many of its key's events come before it. Nothing is folded."""
        if not self.spec.by:
            return np.arange(np.count_nonzero(inputs.usable)) + int(self._held.counts.sum())
        keys = inputs.usable_texts(inputs.keys()).alias("key")
        within = keys.to_frame().select(pl.int_range(pl.len()).over("key")).to_numpy()[:, 0]
        return np.asarray(np.append(self._held.counts, 0)[self.keys.codes(keys)] + within)

    def _fold(self, inputs: ModelInputs, watched: Mask | None = None) -> Sums:
        from streamlearn.numerics.accumulate import Products, Rows, add_products, add_values

        spec, forgetting = self.spec, self.spec.forgetting
        places = self.admit(inputs)
        skipped = inputs.skipped()
        if spec.time and inputs.usable.any():
            latest = int(inputs.usable_times().max())
            self.newest = latest if self.newest is None else max(latest, self.newest)
        if self.only is not None:
            mine = (inputs.keys() == self.only).fill_null(False).to_numpy()
            places = places[:, mine[inputs.usable]]
            inputs.usable &= mine
        slots, trace = np.arange(0), self._nothing
        if watched is not None:
            watched = watched[inputs.usable]
            slots = np.where(watched, np.cumsum(watched) - 1, -1)
        if not (count := int(np.count_nonzero(inputs.usable))):
            self._count_fold(skipped)
            return self._zeros(0, self._width())

        numbers = inputs.usable_numbers()
        rows = Rows(
            self._key_rows(inputs, count),
            np.array(numbers[spec.weight]) if spec.weight else np.ones(count),
            np.array(spec.likelihood.observe(numbers)).reshape(-1, count),
            np.ascontiguousarray(places),
            np.array(inputs.usable_times() if forgetting and forgetting.by_time else ()),
            forgetting.half_life if forgetting else 0.0,
            slots,
        )
        if watched is not None:
            trace = self._zeros(int(watched.sum()), self._held.values.shape[2])
        before = self._held.counts[rows.keys[0]]
        try:
            if layout := self._layout:
                products = Products(layout.recipe, layout.anchored, self._sources, *self._moves(layout))
                add_products(self._held.table, trace.table, rows, products)
            else:
                add_values(self._held.table, trace.table, rows)
        finally:  # An interrupt comes before a kernel starts, as while it compiles, or else after it has ended.
            if self._held.counts[rows.keys[0]] != before:
                self._count_fold(skipped)
        return trace

    def _count_fold(self, skipped: Counter[str]) -> None:
        self.folds += 1
        self.skipped.update(skipped)

    def _moves(self, layout: Layout) -> tuple[Ints, Ints]:
        """The steps and blocks by which origins move. The blocks are sorted, since their order decides the rounding."""
        if not self.spec.forgetting:
            return _NO_MOVES, _NO_MOVES
        levels = self.levels.sorted()
        columns = np.append(self.levels.order(levels), -1)
        return layout.steps.reshape(-1, 3), columns[layout.places(list(map(len, levels)))]

    def admit(self, inputs: ModelInputs) -> Ints:
        """The columns of the usable events' levels. An event whose new levels do not fit becomes unusable."""
        if not len(self._sources):
            return np.zeros((0, np.count_nonzero(inputs.usable)), np.int64)
        columns = self.levels.columns(inputs.factors())
        homeless = np.zeros_like(inputs.usable)
        homeless[inputs.usable] = lost = (columns < 0).any(axis=0)
        inputs.exclude(f"a new level is past the limit of {self.spec.max_columns:,} columns", homeless)
        return self.levels.spread(columns[:, ~lost] if lost.any() else columns)

    def _key_rows(self, inputs: ModelInputs, count: int) -> Ints:
        if self.spec.by:
            return self.rows(inputs.usable_texts(inputs.keys()))
        self._make_room(1)
        if not len(self.keys):
            self.keys.texts = pl.Series([""])
        return np.zeros(count, np.int64)

    def rows(self, keys: pl.Series) -> Ints:
        """Where these keys' sums are, adding zeros for new ones."""
        rows = self.keys.codes(keys, add=True)
        self._make_room(len(self.keys))
        return rows

    def _width(self) -> int:
        size = self.spec.likelihood.width + self.levels.size
        return int(row_starts(size)[-1]) if self._layout else size

    def _zeros(self, keys: int, width: int) -> Sums:
        forgets, layout = self.spec.forgetting is not None, self._layout
        return Sums(
            np.zeros(keys, np.int64),
            np.zeros((keys, len(layout.variables) if layout else 0)),
            np.zeros((keys, 2, width)),
            np.zeros((keys, int(forgets))),
            np.zeros((keys, 2, int(row_starts(layout.dense)[-1]) if layout and forgets else 0)),
            [],
        )

    def nbytes(self, keys: int | None = None) -> int:
        """The memory that the sums of so many keys take; by default, of all."""
        held = self._held
        numbers = 1 + held.origins.shape[1] + held.epochs.shape[1] + 2 * (self._width() + held.lifetime.shape[2])
        return (len(self.keys) if keys is None else keys) * 8 * int(numbers)

    def _make_room(self, keys: int) -> None:
        if self.nbytes(keys) > self._max_bytes:
            raise LimitError(
                f"With {keys:,} keys and {self.levels.size:,} columns for levels, the statistics of "
                f"{self.spec.formula!r} pass the {self._max_bytes:,} bytes of STREAMLEARN_MAX_MODEL_BYTES; "
                "raise it, or drop the model."
            )
        (held, _, width), needed = self._held.values.shape, self._width()
        if keys > held or needed > width:  # Growing by a part keeps the copying linear. Untouched zeros cost no memory.
            held = held if keys <= held else keys + keys // 2
            width = width if needed <= width else needed + (needed // 8 if self.levels.size else 0)
            larger = self._zeros(held, width)
            for source, target in zip(self._held.table, larger.table, strict=True):
                target[tuple(map(slice, source.shape))] = source
            self._held = larger

    def _cells(self, levels: Sequence[Sequence[str]]) -> Ints:
        order = self.levels.order(levels)
        return cells(order) if self._layout else order

    def _canonical(self, held: Sums) -> Sums:
        levels = self.levels.sorted()
        values, lifetime = (
            held.values.take(self._cells(levels), axis=2),
            held.lifetime.take(self._lifetime_cells, axis=2),
        )
        # Adding 0 turns −0 into 0.
        return Sums(held.counts, held.origins + 0.0, values + 0.0, held.epochs + 0.0, lifetime + 0.0, levels)

    def read(self, rows: Ints) -> Sums:
        """These rows in canonical form, as they are stored. Row −1 stands for a key without events."""
        if not len(self.keys):
            return self._canonical(self._zeros(len(rows), self._width()))
        self._make_room(len(self.keys))
        held = self._held[rows]
        if len(unknown := np.flatnonzero(rows < 0)):
            for array in held.table:
                array[unknown] = 0
        return self._canonical(held)

    def at(self, rows: Ints, now: int | None = None) -> Sums:
        """These rows as a family is to see them: with the weights that events have at `now`, or at the newest time."""
        return self._faded(self.read(rows), now)

    def columns_at(self, columns: Ints, now: int | None = None) -> Sums:
        """As `at` for all keys, but with the products of only these dense columns, which is far less to copy."""
        self._make_room(len(self.keys))
        held, places = self._held[: len(self.keys)], cells(columns)
        lifetime = held.lifetime.take(places, axis=2) if self.spec.forgetting else held.lifetime
        return self._faded(replace(held, values=held.values.take(places, axis=2), lifetime=lifetime), now)

    def _faded(self, sums: Sums, now: int | None) -> Sums:
        forgetting, newest = self.spec.forgetting, self.newest
        if forgetting and forgetting.by_time and now is not None and newest is not None and now < newest:
            raise QueryError("The model has learned from events that are later than the time asked for.")
        return forgetting.faded(sums, (newest or 0) if now is None else now) if forgetting else sums

    def write(self, rows: Ints | slice, sums: Sums) -> None:
        """The reverse of `read`. The rows and levels must exist."""
        self._make_room(len(self.keys))
        padded = self._zeros(len(sums.counts), self._held.values.shape[2])
        padded.values[:, :, self._cells(sums.levels)] = sums.values
        padded.lifetime[:, :, self._lifetime_cells] = sums.lifetime
        sums = replace(sums, values=padded.values, lifetime=padded.lifetime)
        for source, target in zip(sums.table, self._held.table, strict=True):
            target[rows] = source


def _nows(inputs: ModelInputs, newest: int | None) -> Floats:
    """The newest time before each usable event; for the very first, its own."""
    times = inputs.usable_times()
    return np.maximum.accumulate(np.append(times[:1] if newest is None else newest, times))[: len(times)]
