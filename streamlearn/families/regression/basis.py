"""The columns in which one key's regression is solved, and their relation to the user's terms."""

from functools import cached_property

import numpy as np

from streamlearn.families.contract import SEPARATOR, Sums
from streamlearn.families.layout import Layout
from streamlearn.families.terms import Feature
from streamlearn.numerics import Floats, Ints, Mask, symmetric, transposed
from streamlearn.numerics.powers import expanded


class Basis:
    """1, the indicators, the other features about their origins, and last the outcome about its origin.

    Indicators come early so that their exact dependence on the constant is met before any rounding. Each factor has
    a block of columns for each level that this key has seen, and one more, without events, for any other level.
    The levels `ahead`, laid out as those of inputs are, get blocks as if they had been seen.
    """

    def __init__(
        self, layout: Layout, features: list[Feature], intercept: bool, sums: Sums, row: int, ahead: Ints | None = None
    ) -> None:
        self.layout, self.intercept, self._features, self._names = layout, intercept, features, sums.levels
        self.count = int(sums.counts[row])
        self.origins = np.stack([sums.origins[row], np.zeros(len(layout.variables))])
        self.zero = np.zeros_like(self.origins)
        stored = sums.gram(row)
        self.weight = float(stored[0, 0, 0])
        self.lifetime = (
            symmetric(sums.lifetime[row]) if sums.lifetime.size else stored[: layout.dense, :, : layout.dense]
        )

        # Block 0 is the dense part. Each factor's last block, which UNSEEN selects, lies past the stored columns.
        self._blocks: list[Ints] = []
        sources, owners = [layout.places()], [0]
        if sums.levels:
            stored = np.pad(stored, [(0, 1), (0, 0), (0, 1)])
            sizes = [len(names) for names in sums.levels]
            for owner, places in enumerate(np.split(layout.places(sizes), np.cumsum([1, *sizes])[:-1])[1:], 1):
                seen = np.append(stored[places, 0, places].any(axis=1), True)
                if ahead is not None:
                    seen[ahead[owner - 1]] = True
                self._blocks.append(len(owners) - 1 + np.where(seen, np.cumsum(seen), seen.sum()))
                sources.append(np.vstack([places, np.full(layout.dense, -1)])[seen])
                owners += [owner] * len(sources[-1])

        self._owners = {factor: owner for owner, factor in enumerate([(), *layout.blocks])}
        wanted = np.zeros((len(self._owners), layout.dense), dtype=bool)
        wanted[0, [0, -1]] = True
        wanted[[self._owners[f.factor] for f in features], [layout.columns[f.monomial] for f in features]] = True
        blocks, monomials = np.nonzero(wanted[owners])
        order = np.lexsort((monomials > 0, monomials == layout.dense - 1))
        self.block, self.monomial = blocks[order], monomials[order]  # Of each column
        self._owner = np.array(owners)[self.block]
        self.size = len(order)
        self._places = np.full((len(owners), layout.dense), -1)
        self._places[self.block, self.monomial] = np.arange(self.size)
        picked = np.concatenate(sources)[self.block, self.monomial]
        self.gram = stored.take(picked, axis=0).take(picked, axis=2)

    @cached_property
    def terms(self) -> list[tuple[str, int]]:
        """Each term's name and column, in the formula's order."""
        terms = [("1", 0)] if self.intercept else []
        for feature in self._features:
            places = self._places[:, self.layout.columns[feature.monomial]].tolist()
            if not (owner := self._owners[feature.factor]):
                terms.append((feature.name({}), places[0]))
                continue
            *blocks, unseen = self._blocks[owner - 1].tolist()
            terms += [
                (feature.name(dict(zip(feature.factor, level.split(SEPARATOR), strict=True))), places[block])
                for level, block in zip(self._names[owner - 1], blocks, strict=True)
                if block != unseen
            ]
        return terms

    def move(self, source: Floats, target: Floats) -> Floats:
        """The matrix M for which z·M is about the origins `target`, given a row z about the origins `source`."""
        return transposed(self.layout.move(source, target, self._places))

    def at(self, numbers: Floats, levels: Ints) -> tuple[Floats, Mask]:
        """One row for each point, with an outcome of 0, and which points have a level that the key has not seen."""
        values = np.array(numbers)
        values[-1] = 0
        rows = expanded(values, self.origins[0], self.layout.recipe).take(self.monomial, axis=2)
        chosen, unseen = [np.zeros(len(rows), np.int64)], np.zeros(len(rows), dtype=bool)
        for blocks, codes in zip(self._blocks, levels, strict=True):
            chosen.append(blocks[codes])
            unseen |= chosen[-1] == blocks[-1]
        if self._blocks:
            rows *= (np.stack(chosen, axis=1)[:, self._owner] == self.block)[:, np.newaxis]
        return rows, unseen
