"""The columns in which one key's regression is solved, and their relation to the user's terms."""

import numpy as np

from streamlearn.families.contract import Formula, Sums
from streamlearn.numerics import Floats, Ints, symmetric, transposed
from streamlearn.numerics.double import add
from streamlearn.numerics.powers import basis, shift


class Basis:
    """1, the key's levels, the powers of each feature about its origin, and last the outcome about its origin.

    Levels come early so that their exact dependence on the constant is met before any rounding.
    """

    def __init__(self, formula: Formula, sums: Sums, row: int) -> None:
        self.formula = formula
        self.count = int(sums.counts[row])
        self.orders = np.array([*formula.powers.values(), 1])
        self.origins = np.stack([sums.origins[row], np.zeros(len(self.orders))])
        self.zero = np.zeros_like(self.origins)

        dense = 1 + int(self.orders.sum())
        stored = symmetric(sums.values[row], dense + sum(map(len, sums.levels)))
        seen = stored[0, 0, dense:] > 0
        order = np.concatenate([[0], dense + np.flatnonzero(seen), np.arange(1, dense)])
        self.gram = np.ascontiguousarray(stored[order][:, :, order])
        self.weight = float(stored[0, 0, 0])
        self.size = len(order)
        self.first_power = 1 + int(seen.sum())
        self.linear = self.first_power + np.cumsum(self.orders) - self.orders  # The column of each first power

        # For each factor, the column of each of the model's levels. −1, also appended, is one unseen by this key.
        columns = np.split(np.where(seen, np.cumsum(seen), -1), np.cumsum([len(names) for names in sums.levels]))
        self._levels = {name: np.append(found, -1) for name, found in zip(formula.factors, columns, strict=False)}
        self.terms = self._terms(dict(zip(formula.factors, sums.levels, strict=True)))

    def _terms(self, levels: dict[str, list[str]]) -> list[tuple[str, int]]:
        """Each term's name and column, in the formula's order."""
        terms = [("1", 0)] if self.formula.intercept else []
        linear = iter(self.linear.tolist())
        for name, order in self.formula.terms or ():
            if order is None:
                found = zip(levels[name], self._levels[name].tolist(), strict=False)
                terms += [(f"C({name})[{level}]", column) for level, column in found if column > 0]
            else:
                first = next(linear)
                terms += [(f"{name}^{k + 1}" if k else name, first + k) for k in range(order)]
        return terms

    def move(self, source: Floats, target: Floats) -> Floats:
        """The matrix M for which z·M is about the origins `target`, given a row z about the origins `source`."""
        distances = np.stack(add((source[0], source[1]), (-target[0], -target[1])))
        return transposed(shift(distances, self.orders, self.size, self.first_power))

    def at(self, numbers: Floats, levels: Ints) -> tuple[Floats, Ints]:
        """One row for each point, with an outcome of 0, and how many of the point's levels are unseen."""
        values = np.array(numbers, order="C")
        values[-1] = 0
        dense = np.empty((values.shape[1], 2, 1 + self.size - self.first_power))
        basis(values, self.origins, self.orders, dense)
        rows = np.zeros((len(dense), 2, self.size))
        rows[:, :, self.first_power :] = dense[:, :, 1:]
        unseen = np.zeros(len(rows), dtype=np.int64)
        for found, codes in zip(self._levels.values(), levels, strict=True):
            rows[np.arange(len(rows)), 0, np.maximum(found[codes], 0)] = 1
            unseen += found[codes] < 0
        rows[:, 0, 0] = 1  # Also under `- 1`: the origins' offsets ride on the constant.
        return rows, unseen
