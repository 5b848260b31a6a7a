"""A factorisation Uᵀ D U that follows events one at a time, and is solved at a point in between. Each takes O(d²)."""

from typing import NamedTuple

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import entry, put
from streamlearn.numerics.factor import rotate, solve
from streamlearn.numerics.jit import inline, kernel
from streamlearn.numerics.powers import expand
from streamlearn.numerics.ridge import best_shrinkage, effects

_LEAST_SHARE = 1e-14  # Of its column's sum of squares. A smaller pivot may be the rounding of dependent inputs.
_LEAST_RIDGE_SHARE = 1e-8  # The ridge works in float64, and loses half the digits of that share.
_MOST_CANCELLED = 1e3


class State(NamedTuple):
    """Of rows z that are `columns` of the `recipe`'s products of an event's values, and end with its outcome."""

    upper: Floats
    pivots: Floats
    figures: Floats  # Rows of: origins, the largest value of each, sums of squares, those about the mean, zeros
    recipe: Ints
    columns: Ints
    products: Floats  # Room for one event's
    row: Floats  # Room for one z


class Solution(NamedTuple):
    """At a point, with y = z·U⁻¹ for an outcome of 0. It is NaN if the factors cannot be trusted."""

    mean: float  # −y[last]
    mean_low: float  # The low part of that double-double number
    leverage: float  # Σ y[j]² / D[j] over the other columns
    residual: float  # D[last]
    weight: float  # Of the events that were added
    events: int


_NOTHING = np.nan, np.nan, np.nan, np.nan, np.nan, 0


@inline
def _fill(state: State, values: Floats, event: int) -> bool:
    """Put an event's z in `state.row`, and tell whether its values are within their bounds."""
    _, _, figures, recipe, columns, products, row = state
    expand(values, event, figures, 0, recipe, products, 0)
    for j in range(len(columns)):
        put(row, 0, j, entry(products, 0, columns[j]))
    within = True
    for variable in range(len(values) - 1):
        within &= abs(values[variable, event]) <= figures[1, variable]
    return within


@inline
def _is_clear(pivots: Floats, squares: Floats, first: int, stop: int, share: float) -> bool:
    clear = True
    for j in range(first, stop):
        clear &= pivots[0, 0, j] > share * squares[j]
    return clear


@kernel
def advance(state: State, values: Floats) -> Solution:
    """Add those events that are within bounds, and solve at a point.

    Each column of `values` is an event and then its weight; the last is the point.
    """
    upper, pivots, figures, _, _, _, row = state
    size, point, added, count = len(upper), values.shape[1] - 1, 0.0, 0
    squares, scatter, zeros = figures[2, :size], figures[3, :size], figures[4, :size]
    for event in range(point):
        weight, before = values[-1, event], pivots[0, 0, 0]
        if not (_fill(state, values, event) and 0 <= weight <= figures[1, len(values) - 1]):
            continue
        for j in range(size):
            squares[j] += weight * row[0, 0, j] ** 2
            scatter[j] += weight * before / (before + weight) * (row[0, 0, j] - upper[0, 0, j] - upper[0, 1, j]) ** 2
        rotate(upper, pivots, row, 0, (weight, 0.0), zeros)
        added, count = added + weight, count + 1
    if not (_fill(state, values, point) and _is_clear(pivots, squares, 0, size, _LEAST_SHARE)):
        return _NOTHING  # type: ignore[return-value]
    put(row, 0, size - 1, (-figures[0, len(values) - 2], 0.0))
    solve(upper, row, 0)
    leverage = 0.0
    for j in range(size - 1):
        leverage += row[0, 0, j] ** 2 / pivots[0, 0, j]
    return 0.0 - row[0, 0, -1], -row[0, 1, -1], leverage, pivots[0, 0, -1], added, count  # type: ignore[return-value]


@kernel
def shrink(state: State, leverage: float, problem: Floats, search: Floats) -> tuple[float, float, float]:
    """What the best ridge adds to the residual, and takes from the mean and the `leverage`, of the last `advance`.

    The ridge is on all columns but the constant and the outcome, each scaled by its standard deviation.
    """
    upper, pivots, figures, _, _, _, row = state
    size, weight = len(upper) - 2, pivots[0, 0, 0]
    for j in range(size):
        problem[size, 0, j] = np.sqrt(weight / figures[3, j + 1])
    for i in range(size):
        root = np.sqrt(pivots[0, 0, i + 1])
        for j in range(size):
            problem[i, 0, j + 1] = root * upper[i + 1, 0, j + 1] * problem[size, 0, j]
        problem[i, 0, 0], problem[i, 0, -1] = root * upper[i + 1, 0, -1], row[0, 0, i + 1] / root
    squares, mean, less, _ = effects(problem, best_shrinkage(problem, pivots[0, 0, -1], weight - 1, search))
    clear = _is_clear(pivots, figures[3], 1, size + 1, _LEAST_RIDGE_SHARE)
    return squares, mean, less if clear and leverage < _MOST_CANCELLED * (leverage - less) else np.nan
