"""The levels of a model's factors, and the columns that each has in its sums."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Ints


class Levels:
    """A level takes its factor's width in columns, from `first` on, in order of appearance, while there is `room`."""

    def __init__(self, widths: Sequence[int], first: int, room: int) -> None:
        self._widths, self._first, self._room = widths, first, room
        self._columns: list[dict[str, int]] = [{} for _ in widths]
        self._vocabularies = [Vocabulary() for _ in widths]
        self._sorted: list[list[str]] | None = None
        self.size = 0  # In columns

    def extend(self, levels: Sequence[Sequence[str]]) -> None:
        for names, known, width in zip(levels, self._columns, self._widths, strict=False):
            for name in names:
                if name not in known:
                    self._sorted = None
                    known[name] = self._first + self.size
                    self.size += width

    def rename(self, levels: Sequence[Mapping[str, str]]) -> None:
        """Give some levels of each factor new names. They keep their columns."""
        factors = zip(levels, self._columns, strict=True)
        self._columns = [{new.get(name, name): column for name, column in known.items()} for new, known in factors]
        self._vocabularies, self._sorted = [Vocabulary() for _ in self._widths], None

    def fit(self, levels: Sequence[Sequence[str]]) -> bool:
        """Tell whether there is room for all of these that are new."""
        factors = zip(levels, self._columns, self._widths, strict=True)
        return self.size + sum(width for names, known, width in factors for n in names if n not in known) <= self._room

    def columns(self, values: list[pl.Series]) -> Ints:
        """Give each event's first column for each factor. One whose new levels do not all fit adds none, and has −1."""
        columns = self._find(values)
        new = (columns < 0).any(axis=0)
        if self.size + min(self._widths) > self._room or not new.any():
            return columns
        events = pl.DataFrame({str(factor): column for factor, column in enumerate(values)}).filter(np.asarray(new))
        firsts = events.filter(pl.any_horizontal(pl.all().is_first_distinct()))
        if self.size + firsts.height * sum(self._widths) <= self._room:  # All fit, so first sightings are enough.
            events = firsts
        for event in events.iter_rows():
            if self.fit(levels := [[name] for name in event]):
                self.extend(levels)
        return self._find(values)

    def places(self, names: Sequence[str]) -> list[int] | None:
        """Give all the columns of one event's levels, adding any that are new; or None if those do not fit."""
        places: list[int] = []
        for factor, name in enumerate(names):
            known = self._columns[factor]
            if name not in known:
                levels = [[each] for each in names]
                if not self.fit(levels):
                    return None
                self.extend(levels)
            places += range(known[name], known[name] + self._widths[factor])
        return places

    def find(self, names: Sequence[str | None]) -> list[int]:
        """Do as `places`, but add nothing. A level that is not known has columns below −1."""
        factors = zip(names, self._columns, self._widths, strict=True)
        return [known.get(name or "", -2 - width) + k for name, known, width in factors for k in range(width)]

    def known(self, factor: int) -> Collection[str]:
        """Give a factor's levels in order of appearance."""
        return self._columns[factor].keys()

    def any_new(self, names: Sequence[str | None]) -> bool:
        """Tell whether any factor has not had the level that is given for it."""
        for factor, name in enumerate(names):  # noqa: SIM110  # A generator would take twice as long.
            if name is not None and name not in self._columns[factor]:
                return True
        return False

    def spread(self, firsts: Ints) -> Ints:
        """Give all the columns that start at those from `columns`, one row each."""
        if max(self._widths) == 1:
            return firsts
        return np.stack([row + k for row, width in zip(firsts, self._widths, strict=True) for k in range(width)])

    def _find(self, values: list[pl.Series]) -> Ints:
        found = []
        for factor, known in enumerate(self._columns):
            if len(self._vocabularies[factor]) < len(known):
                self._vocabularies[factor] = Vocabulary(pl.Series(list(known), dtype=pl.String))
            found.append(np.array([*known.values(), -1])[self._vocabularies[factor].codes(values[factor])])
        return np.stack(found)

    def sorted(self) -> list[list[str]]:
        """Give each factor's levels in order. Callers share the result, and must not change it."""
        if self._sorted is None:
            self._sorted = [sorted(known) for known in self._columns]
        return self._sorted

    def order(self, levels: Sequence[Sequence[str]]) -> Ints:
        """Give all columns before the levels', then those of these levels."""
        factors = zip(levels, self._columns, self._widths, strict=True)
        found = [known[name] + k for names, known, width in factors for name in names for k in range(width)]
        return np.array([*range(self._first), *found], np.int64)
