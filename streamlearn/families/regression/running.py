"""One key's fit, kept current event by event, for a loop that predicts and learns in turn.

It answers only while there is nothing to note: every term is determined, and no digits are in doubt.
"""

from math import isfinite
from typing import Any

import numpy as np

from streamlearn.families.contract import Running
from streamlearn.families.regression.fit import Fit, noise_scale
from streamlearn.families.student import standard
from streamlearn.limits import MAX_MAGNITUDE, largest
from streamlearn.numerics import Floats
from streamlearn.numerics.factor import factorise
from streamlearn.numerics.ridge import workspace
from streamlearn.numerics.running import State, advance, shrink


class RunningFit(Running):
    """The factors hold a fixed prior. `auto` changes with each event, so it is applied anew to those of the data."""

    def __init__(self, fit: Fit) -> None:
        basis, layout = fit.basis, fit.basis.layout
        self._prior, self._df, self._count = fit.prior, float(fit.df[0]), int(basis.counts[0])
        self._ridge = workspace(basis.size - 2) if fit.prior.kind == "auto" else None
        upper, pivots = factorise(basis.gram, basis.counts) if self._ridge else (fit.upper, fit.diagonal)
        upper, pivots = upper[0].copy(), pivots.copy()
        bounds = [largest(0 if each.function else layout.degrees[each.field]) for each in layout.variables]
        scatter = pivots[0, 0, 1:] @ upper[1:, 0] ** 2
        figures = np.zeros((5, layout.dense + 1))
        for row, values in zip(
            figures, [basis.origins[0, 0], [*bounds, MAX_MAGNITUDE], fit.extents[0] ** 2, scatter], strict=False
        ):
            row[: len(values)] = values
        room = np.empty((1, 2, layout.dense)), np.empty((1, 2, basis.size))
        self._state: Any = tuple(State(upper, pivots, figures, layout.recipe, np.array(basis.columns.monomial), *room))
        self.nbytes = sum(array.nbytes for array in (*self._state, *(self._ridge or ())))

    @staticmethod
    def serves(fit: Fit) -> bool:
        """`auto` centres a field before it takes powers or products, and only for plain terms is that left to U."""
        basis = fit.basis
        plain = basis.columns.intercept and 2 < basis.size == len(basis.layout.variables) + 1 == basis.layout.dense
        return bool(basis.weight[0] > 0 and fit.pivots.all()) and (plain or fit.prior.kind != "auto")

    def predict(self, values: Floats, outcome: float | None, level: float) -> dict[str, Any] | None:
        mean, low, leverage, residual, weight, count = advance(self._state, values)
        if not isfinite(leverage):
            return None
        if self._ridge:
            squares, lower, less = shrink(self._state, leverage, *self._ridge)
            residual, low, leverage = residual + squares, low - lower, leverage - less
        self._df, self._count = self._df + weight, self._count + count
        noise, error = noise_scale(self._prior, residual, self._df), None if outcome is None else outcome - mean - low
        fields = standard(self._prior.spread_df(self._df), level).prediction(mean + low, noise, noise * leverage, error)
        fields["n"] = self._count
        return fields if isfinite(mean + fields["variance"] + fields.get("log_density", 0)) else None
