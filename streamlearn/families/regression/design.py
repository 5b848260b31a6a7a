"""The columns in which a key's regression is solved, and their relation to its sums and to the user's terms.

The columns depend on how many levels a key has seen, but not on which, so keys with as many are fitted together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from streamlearn.families.averages import FeatureRows
from streamlearn.families.batches import KeyBatch, batches, grouped
from streamlearn.families.contract import SEPARATOR, Points
from streamlearn.families.effects import LevelTerm, TreatmentCoding, treatment_coding
from streamlearn.families.layout import Layout
from streamlearn.families.sums import Sums
from streamlearn.families.terms import Feature
from streamlearn.numerics import Ints, Mask


@dataclass(frozen=True, eq=False)
class Terms:
    """What a regression fits: some of the features whose sums its layout keeps."""

    layout: Layout
    features: list[Feature]
    intercept: bool
    logged: bool


class Columns:
    """The columns are 1, the indicators, the other features about their origins, and last the outcome about its own.

    Indicators come early so that their exact dependence on the constant is met before any rounding. Block 0 is the
    dense part. Each factor then has a block for each level seen, and one more, without events, for any other level.
    """

    def __init__(self, terms: Terms, levels: tuple[int, ...]) -> None:
        layout, features, self.intercept = terms.layout, terms.features, terms.intercept
        numbers = {factor: owner for owner, factor in enumerate([(), *layout.blocks])}
        sizes = [1, *(count + 1 for count in levels)]
        owners, self.starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes]).tolist()

        wanted = np.zeros((len(sizes), layout.dense), dtype=bool)
        wanted[0, [0, -1]] = True
        wanted[[numbers[f.factor] for f in features], [layout.columns[f.monomial] for f in features]] = True
        blocks, monomials = np.nonzero(wanted[owners])
        order = np.lexsort((monomials > 0, monomials == layout.dense - 1))
        self.block, self.monomial, self.size = blocks[order], monomials[order], len(order)  # Of each column
        self.owner = owners[self.block]  # 0 for the dense part, then the factors
        self.places = np.full((len(owners), layout.dense), -1)
        self.places[self.block, self.monomial] = np.arange(self.size)
        products = list(layout.columns)
        self.is_power = np.array([len(set(products[each])) < len(products[each]) for each in self.monomial])

        self.table = np.array([self.monomial, self.block, self.owner])  # As the kernels take them

        self.terms: list[tuple[Feature, int, int]] = []  # In the formula's order, each with its owner and block
        for feature in [Feature(), *features] if self.intercept else features:
            owner = numbers[feature.factor]
            blocks_seen = range(self.starts[owner], self.starts[owner + 1] - 1) if owner else [0]
            self.terms += [(feature, owner, block) for block in blocks_seen]
        self.of_terms = np.array([self.places[b, layout.columns[f.monomial]] for f, _, b in self.terms], np.int64)


columns_of = lru_cache(maxsize=64)(Columns)


def seen_levels(layout: Layout, sums: Sums) -> list[Mask]:
    """Tell for each factor which levels each key has seen."""
    live, start, seen = sums.live(), layout.dense, []
    for names, block in zip(sums.levels, layout.blocks.values(), strict=True):
        stop = start + len(names) * len(block)
        seen.append(np.asarray(live[:, start:stop].reshape(len(live), len(names), len(block)).any(axis=2)))
        start = stop
    return seen


def alike(terms: Terms, sums: Sums, ahead: Points | FeatureRows | None = None) -> Iterator[KeyBatch]:
    """Give batches of keys that have seen equally many levels of each factor, counting those that lie `ahead`."""
    if not sums.levels:
        yield from batches(sums, terms.layout.dense)
        return
    seen = seen_levels(terms.layout, sums)
    if isinstance(ahead, FeatureRows):
        pairs = zip(seen, ahead.levels_used(), strict=True)
        seen = [np.pad(own, [(0, 0), (0, used.shape[1] - own.shape[1])]) | used for own, used in pairs]
    elif ahead is not None:
        for own, levels in zip(seen, ahead.levels, strict=True):
            own[ahead.rows, levels] = True
    counts = [each.sum(axis=1) for each in seen]
    for rows in filter(len, grouped(*counts)):
        yield from batches(sums, columns_of(terms, tuple(int(each[rows[0]]) for each in counts)).size, rows, seen)


class Design:
    """The columns of some keys that have seen equally many levels. The first axis of each array runs over the keys."""

    def __init__(self, terms: Terms, sums: Sums, seen: Sequence[Mask]) -> None:
        self.terms, self._names, keys = terms, sums.levels, len(sums.counts)
        self.columns = columns = columns_of(terms, tuple(int(each[0].sum()) for each in seen))
        self._levels = np.full((keys, len(columns.places)), -1)  # Each block's level
        self._blocks: list[Ints] = []  # For each factor, each level's block; and last, for UNSEEN, the one for others
        for own, start, stop in zip(seen, columns.starts[1:], columns.starts[2:], strict=False):
            self._levels[:, start : stop - 1] = np.nonzero(own)[1].reshape(keys, stop - 1 - start)
            self._blocks.append(np.full((keys, own.shape[1] + 1), stop - 1))
            np.copyto(self._blocks[-1][:, :-1], start - 1 + np.cumsum(own, axis=1), where=own)
        self.other_blocks = [stop - 1 for stop in columns.starts[2:]]

        self.picked = self.places_among([len(names) for names in self._names])  # In the sums

    def places_among(self, sizes: list[int]) -> Ints:
        """Give where each column stands in a z that has so many levels of each factor, or −1."""
        columns, levels = self.columns, self._levels[:, self.columns.block]
        held = (columns.owner == 0) | ((levels >= 0) & (levels < np.array([0, *sizes])[columns.owner]))
        firsts = np.cumsum([1, 0, *sizes])[columns.owner]
        places = self.terms.layout.places(sizes)[np.where(held, firsts + levels, 0), columns.monomial]
        return np.ascontiguousarray(np.where(held, places, -1))

    def blocks_at(self, points: Points) -> Ints:
        """Give each point's block of the dense part, and then of each factor."""
        chosen = [blocks[points.rows, codes] for blocks, codes in zip(self._blocks, points.levels, strict=True)]
        return np.array([np.zeros(len(points.rows), np.int64), *chosen])

    @cached_property
    def first_key_blocks(self) -> list[dict[str | None, int]]:
        """For each factor, the first key's block of each level."""
        pairs = zip(self._names, self._blocks, strict=True)
        return [dict(zip(names, blocks[0, :-1].tolist(), strict=True)) for names, blocks in pairs]

    @cached_property
    def codings(self) -> list[tuple[Ints, TreatmentCoding]]:
        """Groups of keys, each with its treatment coding. Only where factors cross does it matter which levels."""
        crossed = any(len(factor) > 1 for factor in self.terms.layout.blocks)
        groups = grouped(*self._levels.T) if crossed else [np.arange(len(self._levels))]
        return [(keys, treatment_coding(self._terms_of(keys[0]))) for keys in groups if len(keys)]

    def _terms_of(self, key: int) -> tuple[LevelTerm, ...]:
        levels = self._levels[key].tolist()
        return tuple(
            (feature, tuple(self._names[owner - 1][levels[block]].split(SEPARATOR)) if owner else ())
            for feature, owner, block in self.columns.terms
        )

    @cached_property
    def names(self) -> list[tuple[str, ...]]:
        """The names of each key's terms, in the formula's order."""

        @cache
        def name(feature: Feature, owner: int, level: int) -> str:
            return feature.name(dict(zip(feature.factor, self._names[owner - 1][level].split(SEPARATOR), strict=True)))

        names = np.empty((len(self.columns.terms), len(self._levels)), object)
        for row, (feature, owner, block) in zip(names, self.columns.terms, strict=True):
            row[:] = [name(feature, owner, n) for n in self._levels[:, block].tolist()] if owner else feature.name({})
        return list(map(tuple, names.T.tolist()))
