"""The sums of some keys in the columns in which they are solved, and their relation to the user's terms."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from streamlearn.families.batches import Batch, batches, grouped
from streamlearn.families.borrowing import Outcomes
from streamlearn.families.contract import SEPARATOR, Sums
from streamlearn.families.regression.columns import columns_of
from streamlearn.families.regression.family import Regression
from streamlearn.families.terms import Feature
from streamlearn.numerics import Floats, Ints, Mask, identity, symmetric, transposed, widened
from streamlearn.numerics.powers import expanded


class Features(NamedTuple):
    """Along the last axis."""

    keys: Ints
    numbers: Floats  # The layout's variables
    levels: Ints  # As those of inputs

    def some(self, which: Ints | slice, keys: Ints) -> "Features":
        """These points, with their `keys` numbered anew."""
        return Features(keys, self.numbers[:, which], self.levels[:, which])


def alike(family: Regression, sums: Sums, ahead: Features | None = None) -> Iterator[Batch]:
    """Batches of keys that have seen equally many levels of each factor, counting those of the points `ahead`."""
    if not sums.levels:
        yield from batches(sums, family.width)
        return
    live, start, seen = sums.live(), family.width, list[Mask]()
    for factor, (names, block) in enumerate(zip(sums.levels, family.blocks.values(), strict=True)):
        own = live[:, start : (start := start + len(names) * len(block))]
        seen.append(np.asarray(own.reshape(len(live), len(names), len(block)).any(axis=2)))
        if ahead is not None:
            seen[-1][ahead.keys, ahead.levels[factor]] = True
    counts = [each.sum(axis=1) for each in seen]
    for rows in filter(len, grouped(*counts)):
        yield from batches(sums, columns_of(family, tuple(int(each[rows[0]]) for each in counts)).size, rows, seen)


class Basis:
    """Of one batch from `alike`. The first axis of each array runs over its keys."""

    def __init__(self, family: Regression, batch: Batch) -> None:
        (_, sums, seen), layout = batch, family.layout
        self.columns = columns = columns_of(family, tuple(int(each[0].sum()) for each in seen))
        self.layout, self.size, self.counts, self._names = layout, columns.size, sums.counts.copy(), sums.levels
        self.origins = widened(sums.origins)
        self.zero = np.zeros(self.origins.shape)
        stored, dense = sums.gram(), slice(layout.dense)
        self.weight = stored[:, 0, 0, 0].copy()
        self.lifetime = stored[:, dense, :, dense].copy()  # The dense columns, with nothing forgotten
        self.recent: Floats | None = None  # The same as they have faded, if the model forgets
        if sums.lifetime.size:
            self.lifetime, self.recent = symmetric(sums.lifetime), self.lifetime
        self.peers, self.constant = sums.peers, np.zeros(len(stored), dtype=bool)  # Which keys borrow from the peers
        if sums.peers is not None:
            self.constant = Outcomes.of(sums, layout.dense, 1).constant[:, 0]

        self._levels = np.full((len(stored), len(columns.places)), -1)  # Each block's level
        self._blocks: list[Ints] = []  # For each factor, each level's block; and last, for UNSEEN, the one for others
        for own, start, stop in zip(seen, columns.starts[1:], columns.starts[2:], strict=False):
            self._levels[:, start : stop - 1] = np.nonzero(own)[1].reshape(len(own), stop - 1 - start)
            self._blocks.append(np.full((len(own), own.shape[1] + 1), stop - 1))
            np.copyto(self._blocks[-1][:, :-1], start - 1 + np.cumsum(own, axis=1), where=own)
        self.gram = self._picked(stored)

    def _picked(self, stored: Floats) -> Floats:
        columns = self.columns
        if not self._names:
            whole = self.size == self.layout.dense
            return stored if whole else stored.take(columns.monomial, axis=1).take(columns.monomial, axis=3)
        sizes, levels = [len(names) for names in self._names], self._levels[:, columns.block]
        held, firsts = (levels >= 0) | (columns.owner == 0), np.cumsum([1, 0, *sizes])[columns.owner]
        picked = self.layout.places(sizes)[np.where(held, firsts + levels, 0), columns.monomial]
        keys = np.arange(len(stored))[:, np.newaxis]
        gram = transposed(stored[keys, picked])[keys, picked]
        gram[~held] = gram.swapaxes(1, 3)[~held] = 0
        return np.ascontiguousarray(gram)

    def terms(self) -> list[tuple[str, ...]]:
        """The names of each key's terms, in the formula's order."""

        @cache
        def name(feature: Feature, owner: int, level: int) -> str:
            return feature.name(dict(zip(feature.factor, self._names[owner - 1][level].split(SEPARATOR), strict=True)))

        names = np.empty((len(self.columns.terms), len(self.counts)), object)
        for row, (feature, owner, block) in zip(names, self.columns.terms, strict=True):
            row[:] = [name(feature, owner, n) for n in self._levels[:, block].tolist()] if owner else feature.name({})
        return list(map(tuple, names.T.tolist()))

    def move(self, source: Floats, target: Floats, rows: Floats | None = None) -> Floats:
        """Each key's `rows` z about the origins `target`, given them about `source`; by default, each column alone."""
        columns = identity(self.size, len(source)) if rows is None else rows.swapaxes(1, 3)
        return transposed(self.layout.move(columns, source, target, self.columns.places))

    def at(self, points: Features) -> tuple[Floats, Mask]:
        """One row for each point, with an outcome of 0, and which points have a level that their key has not seen."""
        values, columns = np.array(points.numbers, order="C"), self.columns
        values[-1] = 0
        rows = expanded(values, self.origins[:, 0], points.keys, self.layout.recipe).take(columns.monomial, axis=2)
        chosen, unseen = [np.zeros(len(rows), np.int64)], np.zeros(len(rows), dtype=bool)
        for blocks, codes in zip(self._blocks, points.levels, strict=True):
            chosen.append(blocks[points.keys, codes])
            unseen |= chosen[-1] == blocks[0, -1]
        if self._blocks:
            rows *= (np.array(chosen).T[:, columns.owner] == columns.block)[:, np.newaxis]
        return rows, unseen
