"""The levels of a model's `C()` terms, and the column that each has in its sums."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Ints


class Levels:
    """Columns are given out from `first` on, in order of appearance, while there is `room`."""

    def __init__(self, known: Sequence[Sequence[str]], first: int, room: int) -> None:
        self._first, self._room = first, room
        self._columns: list[dict[str, int]] = [{} for _ in known]
        self._vocabularies = [Vocabulary() for _ in known]
        self.count = 0
        self.extend(known)

    def extend(self, levels: Sequence[Sequence[str]]) -> None:
        for factor, names in enumerate(levels):
            for name in names:
                self._add(factor, name)

    def _add(self, factor: int, name: str) -> None:
        if name not in self._columns[factor]:
            self._columns[factor][name] = self._first + self.count
            self.count += 1

    def columns(self, values: list[pl.Series]) -> Ints:
        """Each event's column for each factor. An event whose new levels do not all fit adds none, and has a −1."""
        columns = self._find(values)
        new = (columns < 0).any(axis=0)
        if self.count == self._room or not new.any():
            return columns
        events = pl.DataFrame({str(factor): column for factor, column in enumerate(values)}).filter(np.asarray(new))
        firsts = events.filter(pl.any_horizontal(pl.all().is_first_distinct()))
        if self.count + firsts.height * firsts.width <= self._room:  # All will fit, so first sightings are enough.
            events = firsts
        for event in events.iter_rows():
            if (
                self.count + sum(name not in known for name, known in zip(event, self._columns, strict=True))
                <= self._room
            ):
                self.extend([[name] for name in event])
        return self._find(values)

    def _find(self, values: list[pl.Series]) -> Ints:
        found = []
        for factor, known in enumerate(self._columns):
            if len(self._vocabularies[factor]) < len(known):
                self._vocabularies[factor] = Vocabulary(pl.Series(list(known), dtype=pl.String))
            found.append(np.array([*known.values(), -1])[self._vocabularies[factor].codes(values[factor])])
        return np.stack(found)

    def sorted(self) -> list[list[str]]:
        return [sorted(known) for known in self._columns]

    def order(self, levels: Sequence[Sequence[str]]) -> Ints:
        """All columns before the levels', then those of these levels."""
        found = [known[name] for known, names in zip(self._columns, levels, strict=True) for name in names]
        return np.array([*range(self._first), *found])
