"""A model's state: weighted sums for each key, and the one fold that grows them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from streamlearn.errors import LimitError
from streamlearn.families.contract import Sums
from streamlearn.limits import settings
from streamlearn.model.events import Events
from streamlearn.model.levels import Levels
from streamlearn.model.reading import Reading
from streamlearn.model.spec import Spec
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints, cells, row_starts

FOLD_VERSION = 1  # Raise it whenever the same events would give other bits. Older snapshots are then rebuilt.


class Statistics:
    """The sums of all keys, or, for a query that needs no more, of the key `only`."""

    def __init__(self, spec: Spec, levels: Sequence[Sequence[str]] = (), only: str | None = None) -> None:
        self.spec, self.only = spec, only
        self.skipped: Counter[str] = Counter()
        self.keys = Vocabulary()
        self._orders = np.array(spec.likelihood.orders or [], dtype=np.int64)
        self._dense = 1 + int(self._orders.sum()) if len(self._orders) else len(spec.likelihood.columns)
        self.levels = Levels(levels or [[] for _ in spec.parsed.factors], self._dense, spec.level_room)
        self._counts = np.zeros(0, np.int64)
        self._origins = np.zeros((0, len(self._orders)))
        self._sums = np.zeros((0, 2, 0))
        self._max_bytes = settings().max_model_bytes

    def fold(self, events: Events) -> Counter[str]:
        """Learn from the events, in order, and count those skipped by reason."""
        from streamlearn.numerics.accumulate import add_products, add_values

        spec, reading = self.spec, Reading(self.spec, events)
        ones = self._level_columns(reading)
        if self.only is not None:
            mine = (reading.keys() == self.only).fill_null(False).to_numpy()
            ones = ones[:, mine[reading.usable]]
            reading.usable &= mine
        if count := int(np.count_nonzero(reading.usable)):
            if spec.by:
                rows = self.rows(reading.usable_texts(reading.keys()))
            else:
                rows = np.zeros(count, np.int64)
                self._make_room(1)
                self.keys.texts = pl.Series([""])
            numbers = reading.usable_numbers()
            weights = np.array(numbers[spec.weight]) if spec.weight else np.ones(count)
            values = np.stack(spec.likelihood.observe(numbers))
            if len(self._orders):
                add_products(self._sums, self._counts, rows, weights, values, self._origins, self._orders, ones)
            else:
                add_values(self._sums, self._counts, rows, weights, values)
        skipped = reading.skipped()
        self.skipped += skipped
        return skipped

    def _level_columns(self, reading: Reading) -> Ints:
        if not self.spec.parsed.factors:
            return np.zeros((0, np.count_nonzero(reading.usable)), np.int64)
        columns = self.levels.columns(reading.factors())
        homeless = np.zeros_like(reading.usable)
        homeless[reading.usable] = lost = (columns < 0).any(axis=0)
        reading.exclude(f"a new level is past the limit of {self.spec.max_columns:,} columns", homeless)
        return columns[:, ~lost] if lost.any() else columns

    def rows(self, keys: pl.Series) -> Ints:
        """Where these keys' sums are, adding zeros for new ones."""
        rows = self.keys.codes(keys, add=True)
        self._make_room(len(self.keys))
        return rows

    def _width(self) -> int:
        return int(row_starts(self._dense + self.levels.count)[-1]) if len(self._orders) else self._dense

    def nbytes(self, keys: int | None = None) -> int:
        """The memory that the sums of so many keys take; by default, of all."""
        return (len(self.keys) if keys is None else keys) * 8 * (1 + len(self._orders) + 2 * self._width())

    def _make_room(self, keys: int) -> None:
        if self.nbytes(keys) > self._max_bytes:
            raise LimitError(
                f"With {keys:,} keys and {self.levels.count:,} levels, the statistics of {self.spec.formula!r} "
                f"pass the {self._max_bytes:,} bytes of STREAMLEARN_MAX_MODEL_BYTES; raise it, or drop the model."
            )
        (held, _, width), needed = self._sums.shape, self._width()
        if keys > held or needed > width:  # Growing by a part keeps the copying linear. Untouched zeros cost no memory.
            held = held if keys <= held else keys + keys // 2
            width = width if needed <= width else needed + (needed // 8 if self.levels.count else 0)
            self._counts = _grown(self._counts, (held,))
            self._origins = _grown(self._origins, (held, len(self._orders)))
            self._sums = _grown(self._sums, (held, 2, width))

    def _cells(self, levels: Sequence[Sequence[str]]) -> Ints:
        order = self.levels.order(levels)
        return cells(order) if len(self._orders) else order

    def read(self, rows: Ints) -> Sums:
        """These rows in canonical form. Row −1 stands for a key without events."""
        levels, known = self.levels.sorted(), rows >= 0
        places = self._cells(levels)
        size = len(rows)
        sums = Sums(
            np.zeros(size, np.int64), np.zeros((size, len(self._orders))), np.zeros((size, 2, len(places))), levels
        )
        if known.any():
            self._make_room(len(self.keys))
            found, into = rows[known], slice(None) if known.all() else known
            sums.counts[into] = self._counts[found]
            sums.origins[into] = self._origins[found] + 0.0  # Adding 0 turns −0 into 0.
            sums.values[into] = self._sums.take(found, axis=0).take(places, axis=2) + 0.0
        return sums

    def write(self, rows: Ints | slice, sums: Sums) -> None:
        """The reverse of `read`. The rows and levels must exist."""
        self._make_room(len(self.keys))
        values = np.zeros((len(sums.counts), *self._sums.shape[1:]))
        values[:, :, self._cells(sums.levels)] = sums.values
        self._counts[rows], self._origins[rows], self._sums[rows] = sums.counts, sums.origins, values


def _grown(array: Floats | Ints, shape: tuple[int, ...]) -> np.ndarray:
    grown = np.zeros(shape, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown
