"""The columns in which a key's regression is solved. They depend on how many levels it has seen, but not on which."""

from functools import lru_cache

import numpy as np

from streamlearn.families.regression.family import Regression
from streamlearn.families.terms import Feature


class Columns:
    """1, the indicators, the other features about their origins, and last the outcome about its origin.

    Indicators come early so that their exact dependence on the constant is met before any rounding. Block 0 is the
    dense part. Each factor then has a block for each level seen, and one more, without events, for any other level.
    """

    def __init__(self, family: Regression, levels: tuple[int, ...]) -> None:
        layout, features, self.intercept = family.layout, family.features, family.formula.intercept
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

        self.terms: list[tuple[Feature, int, int]] = []  # In the formula's order, each with its owner and block
        for feature in [Feature()] * self.intercept + features:
            owner = numbers[feature.factor]
            blocks_seen = range(self.starts[owner], self.starts[owner + 1] - bool(owner))
            self.terms += [(feature, owner, block) for block in blocks_seen]
        self.of_terms = np.array([self.places[b, layout.columns[f.monomial]] for f, _, b in self.terms], np.int64)


columns_of = lru_cache(maxsize=64)(Columns)
